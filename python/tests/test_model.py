"""`load` and `run`."""

import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import xdna_accel
from models import EXAMPLES, agree, load, model, normal, on_cpu

PAIR = model("""(float[n, 4] x, int64[n] k) => (float[n, 4] sum, int64[n] twice) {
    twice = Add(k, k) sum = Add(x, x) }""")
SLOW = model("(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")


def test_inputs_and_outputs_by_position_and_by_name():
    loaded, x, k = load(PAIR), normal(3, 4), np.arange(3)
    assert loaded.inputs == (("x", np.float32, ("n", 4)), ("k", np.int64, ("n",)))
    assert (loaded.output_names, loaded.device, loaded.report) == (("sum", "twice"), "sim", None)
    for outputs in loaded.run(x, k), loaded.run(k=k, x=x), loaded.run(x, k=[0, 1, 2]):
        agree(outputs, [2 * x, 2 * k])
        assert outputs["twice"] is outputs[1] is dict(outputs)["twice"]
    assert loaded.report["estimated_warm_seconds"] > 0 and not loaded.report["cold"]
    assert pickle.loads(pickle.dumps(outputs)).names == outputs.names
    with pytest.raises(KeyError, match="'sum', 'twice'"):
        outputs["other"]


def test_any_layout_of_an_array_will_do_and_outputs_are_the_callers():
    loaded, x, k = load(PAIR), normal(4, 6).T[::2], np.arange(3)
    first = loaded.run(x, k.astype(">i8"))
    first[0][0, 0] += 1
    loaded.run(0 * x, k)
    agree([first[0][1:], first[1]], [2 * x[1:], 2 * k])


@pytest.mark.parametrize(
    ("arguments", "names", "kind", "words"),
    [
        ([normal(3, 4)], {}, TypeError, "input 'k' is missing"),
        ([normal(3, 4), [1], [2]], {}, TypeError, "got 3 arrays"),
        ([normal(1, 4), [1]], {"x": 1}, TypeError, "'x' is given twice"),
        ([normal(1, 4), [1]], {"y": 1}, TypeError, "no input 'y'"),
        ([np.zeros((1, 4)), [1]], {}, TypeError, "'x' takes float32, not float64"),
        ([normal(1, 4), [1.5]], {}, TypeError, "'k' takes int64"),
        ([[[1], [1, 2]], [1]], {}, ValueError, "input 'x'"),
        ([normal(1, 5), [1]], {}, ValueError, r"'x': the array has shape \[1, 5\], not \[n, 4\]"),
        ([normal(1, 4), [2**40]], {}, ValueError, '"k"'),
    ],
)
def test_a_wrong_input_is_named(arguments, names, kind, words):
    with pytest.raises(kind, match=words):
        load(PAIR).run(*arguments, **names)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"numerics": "fast"}, 'numerics is "fast"'),
        ({"columns": 9}, "from 1 to 8"),
        ({"max_shapes": 0}, "1 or more"),
        ({"dims": {"m": 1}}, "no dimension 'm'; it has n"),
        ({"dims": {"n": -1}}, "cannot be -1"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        load(PAIR, **options)


def test_files_that_are_not_models(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        xdna_accel.load(tmp_path / "absent.onnx")
    (tmp_path / "cut.onnx").write_bytes(PAIR.SerializeToString()[:40])
    with pytest.raises(xdna_accel.ModelError, match="cut.onnx: .* cut short"):
        xdna_accel.load(tmp_path / "cut.onnx")
    with open(tmp_path / "huge.onnx", "wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(xdna_accel.ModelError, match="past the limit"):
        xdna_accel.load(tmp_path / "huge.onnx")


def test_every_reason_is_listed_before_any_shape_is_known():
    text = "(float[n] x) => (float[n] y) { a = Det(x) b = Det(a) c = Relu<odd=1>(b) y = Unique(c) }"
    with pytest.raises(xdna_accel.ModelError) as raised:
        load(model(text))
    assert str(raised.value).splitlines() == [
        "the model does not run, for 3 reasons:",
        "  Det 'a': Det is not supported (and 1 more)",
        "  Relu 'c': the attribute 'odd' of Relu is not supported",
        "  Unique 'y': Unique is not supported",
    ]


def test_only_the_latest_shapes_stay_compiled():
    loaded, is_cold = load(PAIR, max_shapes=2), []
    for rows in 1, 1, 2, 1, 3, 1, 2:
        loaded.run(normal(rows, 4), np.arange(rows))
        is_cold.append(loaded.report["compile_seconds"])
    one, again, two, *later = is_cold
    assert one == again == later[0] == later[2] and later[3] != two


def test_dims_fix_a_shape():
    loaded = load(PAIR, dims={"n": 2})
    assert loaded.inputs[0].shape == (2, 4)
    with pytest.raises(ValueError, match=r"'x'.*\[3, 4\], not \[2, 4\]"):
        loaded.run(normal(3, 4), np.arange(3))


def test_an_input_that_decides_a_shape_is_compiled_in():
    parsed = model("(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    loaded = load(parsed)
    for shape in [2, 3], [-1, 2], [2, 3]:
        inputs = {"x": normal(6), "s": np.array(shape)}
        agree(loaded.run(**inputs), on_cpu(parsed, inputs))


def test_tosa_and_artifacts_with_narrow_floats(tmp_path):
    source, artifact = EXAMPLES / "fp8_matmul.tosa", tmp_path / "product.xdna"
    subprocess.run(["xdna-accel", "compile", source, "-o", artifact], check=True)
    a, b = normal(2, 1, 512, 512).astype(ml_dtypes.float8_e4m3fn)
    for path in source, artifact:
        agree(xdna_accel.load(path, "sim").run(a, b), [a.astype("f4") @ b.astype("f4")], 1e-3)
    with pytest.raises(ValueError, match="compiled already"):
        xdna_accel.load(artifact, numerics="bf16")
    x = normal(5).astype(ml_dtypes.bfloat16)
    agree(load(model("(bfloat16[5] x) => (bfloat16[5] y) { y = Neg(x) }")).run(x), [-x])


def test_threads_share_a_model():
    loaded = load(PAIR)
    inputs = [(normal(1 + run % 2, 4), np.arange(1 + run % 2)) for run in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for (x, k), outputs in zip(
            inputs, pool.map(lambda xs: loaded.run(*xs), inputs), strict=True
        ):
            agree(outputs, [2 * x, 2 * k])


def test_other_threads_go_on_during_a_run():
    loaded, ticks = load(SLOW, dims={"n": 256}), 0
    thread = threading.Thread(target=loaded.run, args=[normal(256, 256)])
    thread.start()
    while thread.is_alive():
        ticks += 1
        time.sleep(0.001)
    assert ticks > 20


def test_ctrl_c_ends_a_run_that_would_take_minutes(tmp_path):
    (tmp_path / "slow.onnx").write_bytes(SLOW.SerializeToString())
    script = """import numpy, signal, sys, xdna_accel
# A shell starts its background jobs with this signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
model, x = xdna_accel.load(sys.argv[1], "sim", dims={"n": 2048}), numpy.ones((2048, 2048), "f4")
print(flush=True)
model.run(x)"""
    command = [sys.executable, "-c", script, tmp_path / "slow.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        try:
            assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()
