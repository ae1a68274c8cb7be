"""The execution provider, in the stock ONNX Runtime."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import xdna_accel
from models import agree, model, normal, on_cpu

MIXED = model(
    """(float[n, 3, 3] x) => (float[n] y, int64[] places) {
    a = Tanh(x) b = MatMul(a, w) d = Det(b) e = ReduceSum<keepdims=0>(b, axes) y = Add(d, e)
    r = Relu(y) found = NonZero(r) places = Add(found, found) }""",
    w=normal(3, 3),
    axes=[1, 2],
)
PLAIN = model("(float[n] x) => (float[n] y) { y = Exp(x) }")


def session(parsed, **options):
    return xdna_accel.ort.session(parsed.SerializeToString(), "sim", **options)


def test_the_cpu_runs_what_is_left_and_the_log_says_why(tmp_path, capfd):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    mixed = session(MIXED, sess_options=options)
    log = capfd.readouterr().err
    assert "3 of 8 nodes are left to the CPU" in log and "Det 'd': Det is not supported" in log
    for x in normal(4, 3, 3), normal(7, 3, 3):
        agree(mixed.run(None, {"x": x}), on_cpu(MIXED, {"x": x}), 1e-4)
    with open(mixed.end_profiling()) as file:
        ran = [event["args"]["provider"] for event in json.load(file) if event["cat"] == "Node"]
    assert (ran.count(xdna_accel.ort.NAME), ran.count("CPUExecutionProvider")) == (2 * 2, 2 * 3)


def test_without_fallback_what_is_left_is_an_error():
    with pytest.raises(Exception, match=r"(?s)fallback is off.*Det is not supported"):
        session(MIXED, fallback=False)


def test_a_loop_stays_on_the_cpu_in_order():
    parsed = model(
        """(float[4] x) => (float[4] y) { a = Exp(x)
        b = Loop(three, , x) <body = body (int64 i, bool go, float[4] sum) => (bool on, float[4] next) {
            on = Identity(go) next = Add(sum, a) }>
        y = Mul(a, b) }""",
        three=np.int64(3),
    )
    inputs = {"x": normal(4)}
    agree(session(parsed).run(None, inputs), on_cpu(parsed, inputs))
    with pytest.raises(Exception, match="Loop is not supported"):
        session(parsed, fallback=False)


def test_options_reach_the_provider():
    x = normal(64)
    exact, rough = (
        session(PLAIN, numerics=name).run(None, {"x": x})[0] for name in ("exact", "bf16")
    )
    assert np.abs(exact / np.exp(x) - 1).max() < 1e-6 < np.abs(rough / np.exp(x) - 1).max() < 0.03
    with pytest.raises(Exception, match='numerics is "fast"'):
        session(PLAIN, numerics="fast")
    assert session(PLAIN, dims={"n": 5}).get_inputs()[0].shape == [5]


def test_a_failed_run_is_an_error_and_the_next_works():
    parsed = model("(int64[1] ids) => (float[] y) { y = Gather(table, ids) }", table=normal(9, 4))
    embedding = session(parsed)
    with pytest.raises(Exception, match='xdna-accel: .*"ids"'):
        embedding.run(None, {"ids": np.array([9])})
    agree(embedding.run(None, {"ids": np.array([8])}), on_cpu(parsed, {"ids": np.array([8])}))


def test_the_plain_calls_need_nothing_of_the_package(tmp_path):
    (tmp_path / "plain.onnx").write_bytes(PLAIN.SerializeToString())
    script = """import numpy, onnxruntime as ort, sys
ort.register_execution_provider_library("any name", sys.argv[1])
options, devices = ort.SessionOptions(), ort.get_ep_devices()
ours = [device for device in devices if device.ep_name == "XdnaExecutionProvider"]
options.add_provider_for_devices(ours, {"device": "sim", "fallback": "0"})
session = ort.InferenceSession(sys.argv[2], options)
assert session.get_providers()[0] == "XdnaExecutionProvider"
assert session.run(None, {"x": numpy.zeros(3, "f4")})[0].tolist() == [1, 1, 1]
del session, options, ours, devices
ort.unregister_execution_provider_library("any name")"""
    library = xdna_accel.ort.library_path()
    subprocess.run([sys.executable, "-c", script, library, tmp_path / "plain.onnx"], check=True)
    linked = subprocess.run(["ldd", "-r", library], check=True, capture_output=True, text=True)
    assert "undefined" not in linked.stdout + linked.stderr and "libpython" not in linked.stdout
