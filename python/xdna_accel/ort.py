"""The execution provider for the stock `onnxruntime` package, 1.24 or later.

session = xdna_accel.ort.session("model.onnx")  # an ordinary InferenceSession
"""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ._options import Device, Numerics, settings, sizes

if TYPE_CHECKING:
    import onnxruntime

__all__ = ["NAME", "devices", "library_path", "session"]

NAME = "XdnaExecutionProvider"
_registering = threading.Lock()


def library_path() -> str:
    """The plugin, for `register_execution_provider_library`. It needs no Python."""
    return str(next(Path(__file__).parent.glob("_provider*.so")))


def devices() -> "list[onnxruntime.OrtEpDevice]":
    """Registers the plugin if need be, and gives what `add_provider_for_devices` takes."""
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError("xdna_accel.ort needs `pip install onnxruntime`") from error
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24):
        raise ImportError(f"xdna_accel.ort needs onnxruntime 1.24, not {onnxruntime.__version__}")

    def ours() -> "list[onnxruntime.OrtEpDevice]":
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]

    with _registering:
        if not ours():
            onnxruntime.register_execution_provider_library(NAME, library_path())
    return ours()


def session(
    model: str | os.PathLike[str] | bytes,
    device: Device = "auto",
    numerics: Numerics = "exact",
    *,
    fallback: bool = True,
    dims: Mapping[str, int] | None = None,
    columns: int = 8,
    conservative: bool = False,
    max_shapes: int = 4,
    sess_options: "onnxruntime.SessionOptions | None" = None,
) -> "onnxruntime.InferenceSession":
    """A session that runs all it can on the device, and logs what is left to the CPU.

    With `fallback=False`, anything left is an error. The other options are those of `load`.
    """
    found = devices()
    import onnxruntime

    options = sess_options or onnxruntime.SessionOptions()
    for name, size in sizes(dims).items():
        options.add_free_dimension_override_by_name(name, size)
    chosen = settings(
        device=device,
        numerics=numerics,
        fallback=fallback,
        columns=columns,
        conservative=conservative,
        max_shapes=max_shapes,
    )
    options.add_provider_for_devices(found[:1], chosen)
    # ONNX Runtime would answer any failure by starting again on the CPU alone.
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)
