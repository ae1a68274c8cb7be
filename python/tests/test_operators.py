"""What ONNX's node tests leave out: constant operands, groups, functions and whole layers."""

import numpy as np
import pytest
from models import DICE, agree, check, load, model, normal, on_cpu

END = np.array([2**63 - 1])


@pytest.mark.parametrize(
    ("op", "image", "weights", "attributes"),
    [
        ("Conv", (1, 6, 9, 8), (4, 3, 3, 2), "group=2, strides=[2, 3], pads=[1, 0, 2, 1]"),
        ("Conv", (2, 3, 9, 8), (6, 1, 3, 3), 'group=3, auto_pad="SAME_LOWER", strides=[2, 2]'),
        ("Conv", (1, 4, 20), (5, 4, 3), "dilations=[3], pads=[3, 2]"),
        ("Conv", (1, 2, 4, 5, 6), (4, 1, 2, 3, 1), "group=2, strides=[2, 1, 2]"),
        ("ConvTranspose", (1, 4, 5, 4), (4, 3, 3, 4), "group=2, strides=[2, 2], pads=[1, 3, 0, 1]"),
        ("ConvTranspose", (1, 2, 7), (2, 3, 3), "strides=[3], dilations=[2], output_padding=[2]"),
    ],
)
def test_convolutions(op, image, weights, attributes):
    text = f"(float{list(image)} x) => (float[] y) {{ y = {op}<{attributes}>(x, w) }}"
    check(model(text, w=normal(*weights)), x=normal(*image))


def test_shape_arithmetic_is_folded():
    text = """(float[n, 6] x) => (float[] y, int64[] size) {
        size = Shape(x) rows = Slice(size, zero, one) last = Slice(size, one, end)
        half = Div(last, two) shape = Concat<axis=0>(half, rows, minus) z = Reshape(x, shape)
        y = Slice(z, minus, start, zero, back) }"""
    numbers = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "back": [-2]}
    check(model(text, end=END, start=-END, **numbers), x=normal(5, 6))


def test_a_constant_past_32_bits_is_never_computed_with():
    with pytest.raises(ValueError, match="does not fit in 32 bits"):
        load(model("(int64[1] x) => (int64[1] y) { z = Div(end, end) y = Add(x, z) }", end=END))


def test_a_quotient_that_is_whole_is_floored_to_itself():
    b = np.arange(1, 301, dtype="f4")
    text = "(float[300] a, float[300] b) => (float[300] y) { q = Div(a, b) y = Floor(q) }"
    check(model(text), a=b * DICE.integers(1, 999, 300).astype("f4"), b=b)


def test_a_cache_may_start_empty():
    text = """(float[1, 2, p, 4] past, float[1, 2, n, 4] new) => (float[] all, float[] y) {
        all = Concat<axis=2>(past, new) y = Softmax<axis=2>(all) }"""
    for length in 0, 3:
        check(model(text), past=normal(1, 2, length, 4), new=normal(1, 2, 2, 4))


def test_an_embedding_checks_its_indices():
    parsed = model("(int64[3] ids) => (float[] y) { y = Gather(table, ids) }", table=normal(50, 8))
    check(parsed, ids=np.array([49, 0, 7]))
    for wrong in 50, -1:
        with pytest.raises(ValueError, match=f'"ids".*{wrong}'):
            load(parsed).run([1, wrong, 2])


def test_functions_and_branches_are_inlined():
    text = """(float[n] x) => (float[n] y) {
        size = Size(x) long = Greater(size, two)
        y = If(long) <then_branch = a () => (float[n] t) { t = own.Leak<slope=0.5>(x) },
                      else_branch = b () => (float[n] e) { e = Neg(x) }> }
        <domain: "own", opset_import: ["": 21]>
        Leak<slope>(i) => (o) { o = LeakyRelu<alpha: float = @slope>(i) }"""
    parsed = model(text, two=np.int64(2))
    for x in normal(2), normal(8):
        agree(load(parsed).run(x), on_cpu(parsed, {"x": x}))


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_layers_with_lengths(op, gates):
    text = f"""(float[4, 3, 5] x, int32[3] lengths, float[2, 3, 6] h) => (float[] y, float[] last) {{
        y, last = {op}<hidden_size=6, direction="bidirectional">(x, w, r, b, lengths, h) }}"""
    weights = {
        "w": normal(2, 6 * gates, 5),
        "r": normal(2, 6 * gates, 6),
        "b": normal(2, 12 * gates),
    }
    inputs = {"x": normal(4, 3, 5), "lengths": np.array([4, 1, 2], "i4"), "h": normal(2, 3, 6)}
    check(model(text, **weights), **inputs)


def test_a_detectors_best_boxes():
    text = """(float[1, 40] scores, float[1, 40, 4] boxes) => (float[] best, float[] chosen) {
        best, places = TopK(scores, k) column = Unsqueeze(places, last) each = Tile(column, four)
        chosen = GatherElements<axis=1>(boxes, each) }"""
    parsed = model(text, k=[5], last=[-1], four=[1, 1, 4])
    check(parsed, scores=normal(1, 40), boxes=normal(1, 40, 4))
