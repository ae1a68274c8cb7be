"""A model that takes and gives NumPy's arrays."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, SupportsIndex, overload

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._options import Device, Numerics, settings, sizes

Array = NDArray[Any]

# By ONNX's code.
_DTYPES: dict[int, np.dtype[Any]] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.uint8),
    3: np.dtype(np.int8),
    5: np.dtype(np.int16),
    6: np.dtype(np.int32),
    7: np.dtype(np.int64),
    9: np.dtype(np.bool_),
    10: np.dtype(np.float16),
    11: np.dtype(np.float64),
    16: np.dtype(ml_dtypes.bfloat16),
    17: np.dtype(ml_dtypes.float8_e4m3fn),
    19: np.dtype(ml_dtypes.float8_e5m2),
}


class Input(NamedTuple):
    """A dynamic dimension is its name. The shape is None if even the rank is open."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None


class Outputs(tuple[Array, ...]):
    """A run's arrays, in the model's order. Take one by position or by name."""

    names: tuple[str, ...]

    def __new__(cls, arrays: Iterable[Array] = (), names: tuple[str, ...] = ()) -> Self:
        outputs = super().__new__(cls, arrays)
        outputs.names = names
        return outputs

    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> Array: ...
    @overload
    def __getitem__(self, key: slice, /) -> tuple[Array, ...]: ...
    def __getitem__(self, key: SupportsIndex | str | slice, /) -> Array | tuple[Array, ...]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"there is no output {key!r}; the outputs are {list(self.names)}")
        return super().__getitem__(self.names.index(key))

    def keys(self) -> tuple[str, ...]:
        """So that `dict(outputs)` works."""
        return self.names


def _array(wanted: Input, value: ArrayLike) -> Array:
    """An array keeps its type. Python's own numbers take the input's, if that holds them."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"input {wanted.name!r}: {error}") from None
    if array.dtype == wanted.dtype:
        return array
    is_swapped = not array.dtype.isnative and array.dtype.newbyteorder() == wanted.dtype
    if is_swapped or not hasattr(value, "dtype") and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(wanted.dtype)
        if wanted.dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise TypeError(
        f"input {wanted.name!r} takes {wanted.dtype}, not {array.dtype}; convert it with `astype`"
    )


class Model:
    """What `load` gives. Any thread may run it."""

    inputs: tuple[Input, ...]
    output_names: tuple[str, ...]
    device: str
    """One of "npu", "sim" and "virtio"."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self._report: _native.Report | None = None
        inputs = []
        for name, code, shape in native.inputs():
            if code not in _DTYPES:
                raise _native.ModelError(f"input {name!r}: 4-bit integers cannot be bound")
            inputs.append(Input(name, _DTYPES[code], None if shape is None else tuple(shape)))
        self.inputs = tuple(inputs)
        self.output_names = tuple(native.output_names())
        self.device = native.device()

    def run(self, /, *by_position: ArrayLike, **by_name: ArrayLike) -> Outputs:
        """Runs one submission. New shapes are compiled first."""
        values = by_position
        if by_name or len(values) != len(self.inputs):
            values = self._in_order(by_position, by_name)
        arrays = map(_array, self.inputs, values)
        outputs, self._report = self._native.run([(x.shape, x.tobytes()) for x in arrays])
        results: list[Array] = [
            np.ndarray(shape, _DTYPES[code], data) for code, shape, data in outputs
        ]
        return Outputs(results, self.output_names)

    def _in_order(
        self, by_position: tuple[ArrayLike, ...], by_name: dict[str, ArrayLike]
    ) -> tuple[ArrayLike, ...]:
        names = [each.name for each in self.inputs]
        given, rest = names[: len(by_position)], names[len(by_position) :]
        faults = [f"got {len(by_position)} arrays"] if len(by_position) > len(names) else []
        faults += [f"input {name!r} is given twice" for name in by_name if name in given]
        faults += [f"there is no input {name!r}" for name in by_name if name not in names]
        faults += [f"input {name!r} is missing" for name in rest if name not in by_name]
        if faults:
            raise TypeError(f"{faults[0]}; the inputs are {names}")
        return by_position + tuple(by_name[name] for name in rest)

    @property
    def report(self) -> dict[str, Any] | None:
        """What the last run cost, with the keys of `xdna-accel run --report`."""
        report: dict[str, Any] | None = self._report and json.loads(self._report.json())
        return report

    def __repr__(self) -> str:
        inputs = ", ".join(each.name for each in self.inputs)
        return (
            f"<xdna_accel.Model on {self.device}: ({inputs}) -> ({', '.join(self.output_names)})>"
        )


def load(
    model: str | os.PathLike[str] | bytes,
    device: Device = "auto",
    numerics: Numerics = "exact",
    *,
    dims: Mapping[str, int] | None = None,
    columns: int = 8,
    conservative: bool = False,
    max_shapes: int = 4,
) -> Model:
    """Loads an ONNX model, a TOSA graph or an artifact, from a path or from its bytes.

    `dims` fixes dynamic dimensions by name. While any is left, each new shape is compiled when it
    is first run, and the last `max_shapes` are kept.
    """
    options = settings(
        device=device,
        numerics=numerics,
        columns=columns,
        conservative=conservative,
        max_shapes=max_shapes,
    )
    source = model if isinstance(model, bytes) else os.fsdecode(model)
    return Model(_native.Model(source, options, sizes(dims)))
