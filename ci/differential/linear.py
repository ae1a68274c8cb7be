"""Attacks the Linear layers that multiply block-float parts, and has Arm's verifier judge each.

Usage: linear.py XDNA_ACCEL [CASE...]. Every case must also pass `--verify`, and give the same bits
with constant weights on another tiling.
"""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tosa_tools
from graphs import BF, F32, NUMPY, Array, Graph, Tensor, leaf, scalar
from tosa_tools.generator.datagenerator import GenerateLibrary

ARM = Path(tosa_tools.__path__[0])
# The fewest terms that are split, where TOSA's limits are tightest; and a long sum with a short step.
SHAPES = [(2048, 264, 2000), (528, 4104, 512)]

Shape = tuple[int, int, int]
Dice = np.random.Generator
Case = Callable[[Dice, Shape], tuple[Array, Array]]


def normal(dice: Dice, shape: Shape) -> tuple[Array, Array]:
    m, k, n = shape
    return dice.standard_normal((m, k)), dice.standard_normal((n, k))


def spread(low: int, high: int, by: int) -> Case:
    """Each run of `by` terms has an exponent of its own."""

    def case(dice: Dice, shape: Shape) -> tuple[Array, Array]:
        def scaled(x: Array) -> Array:
            exponents = dice.integers(low, high, (len(x), -(-x.shape[1] // by)))
            return np.asarray(x * np.repeat(2.0**exponents, by, axis=1)[:, : x.shape[1]])

        x, w = normal(dice, shape)
        return scaled(x), scaled(w)

    return case


def scaled_by(x_exponent: int, w_exponent: int) -> Case:
    def case(dice: Dice, shape: Shape) -> tuple[Array, Array]:
        x, w = spread(-10, 1, 1)(dice, shape)
        return x * 2.0**x_exponent, w * 2.0**w_exponent

    return case


def cancelling(dice: Dice, shape: Shape) -> tuple[Array, Array]:
    """The second half of each sum undoes the first, but for one term, in other blocks of 8."""
    (x, w), half = spread(-12, 1, 1)(dice, shape), shape[1] // 2
    order = dice.permutation(half)
    x[:, half:], w[:, half:] = x[:, order], -w[:, order]
    w[:, -1] = 0
    return x, w


def worst_roundings(x_exponent: int, w_exponent: int) -> Case:
    """One term sets each block's exponent. The others just miss its grid, all to the same side."""

    def case(dice: Dice, shape: Shape) -> tuple[Array, Array]:
        m, k, n = shape
        x = 1 + (2 * dice.integers(0, 4, (m, k)) * 2 + 3) / 128
        w = np.full((n, k), 255 / 256 / 128)
        w[:, 1::8] *= 1 / 128
        w[:, ::8] = 1
        return x * 2.0**x_exponent, w * 2.0**w_exponent

    return case


def subnormal_remainders(_: Dice, shape: Shape) -> tuple[Array, Array]:
    """Every weight is normal, and most are too far from their high parts to do without the rest."""
    m, k, n = shape
    w = np.full((n, k), 191 / 128 * 2.0**-126)
    w[:, ::8] = 2.0**-119
    return np.full((m, k), 2.0**40), w


def largest_mantissas(dice: Dice, shape: Shape) -> tuple[Array, Array]:
    """Rounding these to even would give a mantissa of 128, of either sign."""
    x, w = (np.clip(each, -1, 1) for each in normal(dice, shape))
    for each in (x, w):
        each[:, ::8] = dice.choice([-255 / 128, 255 / 128], each[:, ::8].shape)
    return x, w


def sparse(dice: Dice, shape: Shape) -> tuple[Array, Array]:
    """Most steps of most rows are all zeros."""
    x, w = normal(dice, shape)
    return x * (dice.random(x.shape) < 0.01), w * (dice.random(w.shape) < 0.01)


def sprinkled(in_x: list[float], in_w: list[float]) -> Case:
    def case(dice: Dice, shape: Shape) -> tuple[Array, Array]:
        x, w = normal(dice, shape)
        for each, values in ((x, in_x), (w, in_w)):
            for value in values:
                each[dice.integers(len(each), size=20), dice.integers(shape[1], size=20)] = value
                # Where the last step reaches back, and at its end.
                each[dice.integers(len(each), size=2), [-20, -1]] = value
        return x, w

    return case


CASES: dict[str, Case] = {
    "normal": normal,
    "wide": spread(-40, 40, 1),
    "wide-blocks": spread(-60, 55, 8),
    "wide-steps": spread(-125, 52, 64),
    "cancelling": cancelling,
    "worst": worst_roundings(0, 0),
    "worst-tiny-inputs": worst_roundings(-126, 100),
    "worst-tiny-weights": subnormal_remainders,
    "worst-near-tiny": worst_roundings(-96, 47),
    "mantissas": largest_mantissas,
    "tiny-inputs": scaled_by(-120, 100),
    "tiny-weights": scaled_by(40, -118),
    "tiny-both": scaled_by(-90, -90),
    "near-overflow": scaled_by(47, 70),
    "sparse": sparse,
    "infinite-inputs": sprinkled([math.inf, -math.inf], [0]),
    "infinite-weights": sprinkled([0], [math.inf, -math.inf]),
    "nan": sprinkled([math.nan, 3e38], [math.nan]),
}
DATA_SETS = [f"set-{number}" for number in range(6)]


def data_set(number: int, shape: Shape) -> list[Array]:
    """One of the six that TOSA defines, from Arm's generator."""
    m, k, n = shape
    info = {"s": number, "ks": k, "out_type": BF, "kernel": [1, 1]}
    common = {"generator": "DOT_PRODUCT", "data_type": BF, "op": "CONV2D", "input_type": "VARIABLE"}
    tensors = {
        f"t{place}": common | {"shape": sizes, "input_pos": place, "dot_product_info": info}
        for place, sizes in enumerate([[1, m, 1, k], [n, 1, 1, k], [n]])
    }
    library = GenerateLibrary(ARM / "tosa_reference_model/libtosa_reference_generate_lib.so")
    config = {"version": "1.2", "tensors": tensors}
    return [library.get_tensor_data(name, config) for name in tensors]


def linear(x: Array, w: Array, bias: Array, constant: bool) -> Graph:
    operands = [leaf(x, BF), leaf(w, BF, constant), leaf(bias, BF, constant)]
    attributes = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    result = Tensor((*x.shape[:3], len(w)), BF, "CONV2D", [*operands, scalar(0, BF), scalar(0, BF)])
    result.attributes = {**attributes, "local_bound": False, "acc_type": F32}
    return Graph([result])


def call(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), check=False, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{Path(str(command[0])).name}: {(done.stdout + done.stderr)[-600:]}")


def run(binary: str, graph: Graph, folder: Path, *flags: object) -> Path:
    folder.mkdir()
    (folder / "test.tosa").write_bytes(graph.flatbuffer())
    files = [folder / f"{graph.names[each]}.npy" for each in graph.inputs]
    for file, each in zip(files, graph.inputs, strict=True):
        np.save(file, each.value)
    call(binary, "run", folder / "test.tosa", *files, "--device", "sim", "--out", folder, *flags)
    return folder / "output-0.npy"


def floats(result: Path) -> Array:
    return np.asarray(np.load(result).view(NUMPY[BF]).astype("f4"))


def judge(graph: Graph, result: Path, number: int) -> None:
    """`number` is the data set. Sets 3 to 5 also have a limit on the errors' mean."""
    [output], (_, w, bias), folder = graph.outputs, graph.inputs, result.parent
    names, name = [graph.names[each] for each in graph.inputs], graph.names[output]
    steps = math.ceil(w.shape[3] / 256) + int(bias.value.any())
    # TOSA allows `steps` times these two limits.
    info = {"s": number, "ksb": steps, "abs_bound": 2, "variance_error_bound": 1.6}
    rule = {"mode": "DOT_PRODUCT", "data_type": BF, "shape": output.shape, "dot_product_info": info}
    description = {
        "tosa_file": "test.tosa",
        "ifm_name": names,
        "ifm_file": [f"{each}.npy" for each in names],
        "ofm_name": [name],
        "ofm_file": ["reference.npy"],
        "expected_failure": False,
        "version": "1.2",
        "meta": {"compliance": {"version": "1.2", "tensors": {name: rule}}},
        "test_requirements": {"profiles_supported": ["tosa-pro-fp"], "bounds_file_required": True},
    }
    test = ("--test_desc", folder / "desc.json")
    test[1].write_text(json.dumps(description))
    call(ARM / "bin/tosa_reference_model", *test, "--precise_mode", 1, "--output_dir", folder)
    reference, bounds = folder / "reference.npy", folder / "bounds_reference.npy"
    results = ("--imp_result_file", result, "--ref_result_file", reference)
    call(ARM / "bin/tosa_verify", *test, *results, "--bnd_result_file", bounds)
    # TOSA lets an infinite sum be anything, and the exact path does not.
    wanted, found = np.load(reference), floats(result)
    if not np.array_equal(found[np.isinf(wanted)], wanted[np.isinf(wanted)]):
        raise RuntimeError("an infinite sum is not that infinity")


def attack(binary: str, name: str, shape: Shape) -> str | None:
    """What is wrong, if anything."""
    m, k, n = shape
    number = DATA_SETS.index(name) if name in DATA_SETS else 0
    if name in DATA_SETS:
        x, w, bias = data_set(number, shape)
    else:
        x, w = CASES[name](np.random.default_rng(15), shape)
        x, w, bias = x.reshape(1, m, 1, k), w.reshape(n, 1, 1, k), np.zeros(n)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            graph = linear(x, w, bias, constant=False)
            result = run(binary, graph, Path(scratch, "inputs"), "--verify")
            judge(graph, result, number)
            other = run(
                binary, linear(x, w, bias, True), Path(scratch, "constants"), "--columns", 3
            )
        except RuntimeError as error:
            return str(error)
        is_same = np.array_equal(floats(result), floats(other), equal_nan=True)
    return None if is_same else "the tiling changed the bits"


def main() -> int:
    binary, names = sys.argv[1], sys.argv[2:] or [*CASES, *DATA_SETS]
    if unknown := set(names) - {*CASES, *DATA_SETS}:
        sys.exit(f"there is no case {unknown.pop()}; choose from {', '.join([*CASES, *DATA_SETS])}")
    jobs, faults = [(name, shape) for name in names for shape in SHAPES], 0
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda job: attack(binary, *job), jobs)
        for (name, shape), fault in zip(jobs, found, strict=True):
            print(f"{name}, {'x'.join(map(str, shape))}: {fault or 'passed'}", flush=True)
            faults += fault is not None
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
