"""Runs ONNX and TOSA models on the AMD XDNA2 NPU, or on its simulator.

model = xdna_accel.load("model.onnx", numerics="bf16")
outputs = model.run(x)

`xdna_accel.ort` does the same through ONNX Runtime, and `LanguageModel` generates text.
"""

from . import ort
from ._language import Generation, LanguageModel
from ._model import Input, Model, Outputs, load
from ._native import DeviceError, ModelError, __version__

__all__ = [
    "DeviceError",
    "Generation",
    "Input",
    "LanguageModel",
    "Model",
    "ModelError",
    "Outputs",
    "__version__",
    "load",
    "ort",
]
