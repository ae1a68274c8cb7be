"""The options that `load` and the ONNX Runtime provider share."""

import operator
from collections.abc import Mapping
from typing import Literal

Device = Literal["auto", "npu", "sim", "virtio"]
Numerics = Literal["exact", "bf16", "block-float"]


def settings(**options: str | int) -> dict[str, str]:
    """As text, which the native code checks."""
    return {
        name: str(int(value) if isinstance(value, bool) else value)
        for name, value in options.items()
    }


def sizes(dims: Mapping[str, int] | None) -> dict[str, int]:
    found = {name: operator.index(size) for name, size in (dims or {}).items()}
    for name, size in found.items():
        if not 0 <= size < 2**31:
            raise ValueError(f"the dimension {name!r} cannot be {size}")
    return found
