"""Small ONNX models from text, and ONNX Runtime's CPU provider as their judge."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import xdna_accel

EXAMPLES = Path(__file__).parents[2] / "examples"
DICE = np.random.default_rng(16)


def normal(*shape):
    return DICE.normal(size=shape).astype("f4")


def model(text, opset=21, **constants):
    """`text` is a graph in ONNX's own syntax, and perhaps functions after it."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>'
    parsed = onnx.parser.parse_model(f"{header} graph {text}")
    for name, value in constants.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return parsed


def load(parsed, **options):
    return xdna_accel.load(parsed.SerializeToString(), "sim", **options)


def on_cpu(parsed, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(parsed.SerializeToString(), options).run(None, inputs)


def agree(found, wanted, atol=1e-5):
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), 1e-4, atol)


def check(parsed, atol=1e-5, **inputs):
    """By `load` and by the provider."""
    wanted = on_cpu(parsed, inputs)
    agree(load(parsed).run(**inputs), wanted, atol)
    session = xdna_accel.ort.session(parsed.SerializeToString(), "sim", fallback=False)
    agree(session.run(None, inputs), wanted, atol)
