"""Models that ONNX Runtime's own tools have quantised."""

import re
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import agree, check, load, model, normal
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

NETWORK = """(float[1, 4, 12, 12] x) => (float[1, 10] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1) s = Sigmoid(a) silu = Mul(a, s)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(silu)
    d = Conv<group=8, pads=[1, 1, 1, 1]>(p, w2) r = Relu(d) sum = Add(r, p)
    both = Concat<axis=1>(sum, r) mean = GlobalAveragePool(both) flat = Flatten(mean)
    y = Gemm<transB=1>(flat, w3, b3) }"""
WEIGHTS = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (10, 16), "b3": (10,)}


def products(path):
    """The types of both operands of each product."""
    text = subprocess.run(["xdna-accel", "check", path], check=True, capture_output=True).stdout
    return re.findall(r"(\w+)\[[^]]*\] x (\w+)\[", text.decode())


def network():
    return model(NETWORK, **{name: normal(*shape) / 4 for name, shape in WEIGHTS.items()})


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, True),
    ],
)
def test_static_forms_multiply_integers(tmp_path, form, activations, per_channel):
    path, x = tmp_path / "quantised.onnx", normal(1, 4, 12, 12)
    samples = iter([{"x": x}])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    quantization.quantize_static(
        network(), path, reader, form, per_channel=per_channel, activation_type=activations
    )
    parsed = onnx.load(path)
    [step] = [each for each in parsed.graph.initializer if each.name == "y_scale"]
    check(parsed, 1.01 * onnx.numpy_helper.to_array(step), x=x)
    # The cores keep a depthwise filter as INT16.
    assert products(path) == [("INT8", "INT8"), ("INT8", "INT16"), ("INT8", "INT8")]


def test_dynamic_quantisation_multiplies_integers(tmp_path):
    text = "(float[1, 3, 6, 6] x) => (float[] y) { c = Conv<pads=[1, 1, 1, 1]>(x, w) y = MatMul(c, v) }"
    path = tmp_path / "quantised.onnx"
    source = model(text, w=normal(4, 3, 3, 3), v=normal(6, 5))
    quantization.quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    check(onnx.load(path), 1e-3, x=normal(1, 3, 6, 6))
    assert set(products(path)) == {("INT8", "INT8")}


def test_fp8_operands_stay_narrow(tmp_path):
    text = """(float8e4m3fn[64, 256] x) => (float[] y) {
        a = DequantizeLinear(x, half) b = DequantizeLinear<axis=1>(w, scales) y = MatMul(a, b) }"""
    x, w = (normal(*shape).astype(ml_dtypes.float8_e4m3fn) for shape in [(64, 256), (256, 320)])
    scales = np.abs(normal(320)) + 1
    parsed = model(text, half=np.float32(0.5), w=w, scales=scales)
    agree(load(parsed).run(x), [x.astype("f4") @ w.astype("f4") * scales / 2], 1e-4)
    onnx.save(parsed, tmp_path / "fp8.onnx")
    assert products(tmp_path / "fp8.onnx") == [("FP8E4M3", "FP8E4M3")]
