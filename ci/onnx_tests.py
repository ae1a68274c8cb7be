"""Runs ONNX's node tests on the simulator, through the Python package.

Each must pass within the tolerance that it states, or be refused with a reason. An input whose
values decide a shape is compiled in as a constant, as `load` does for any model.
"""

import argparse
import collections
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

Array = NDArray[Any]

LEAST_PASSED = 1000

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node")}


def plain(value: object) -> Array:
    is_proto = isinstance(value, onnx.TensorProto)
    return np.asarray(onnx.numpy_helper.to_array(value) if is_proto else value)


def compare(found: Array, wanted: Array, case: TestCase) -> None:
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (found.dtype, found.shape)
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(found, wanted)
    else:
        # As ONNX's own runner does.
        rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(found.astype("f8"), wanted.astype("f8"), rtol, case.atol)


def judge(name: str) -> tuple[str, str, str]:
    """The name, the verdict and its reason."""
    # `--save` needs no package.
    import xdna_accel

    case = CASES[name]
    try:
        model = xdna_accel.load(case.model.SerializeToString(), device="sim")
        for inputs, outputs in case.data_sets:
            for found, wanted in zip(model.run(*map(plain, inputs)), outputs, strict=True):
                compare(found, plain(wanted), case)
    except ValueError as error:
        return name, "refused", str(error)
    except (AssertionError, RuntimeError, TypeError) as error:
        return name, "WRONG", " ".join(str(error).split())[:400]
    return name, "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the names that match this")
    parser.add_argument("--every", type=int, default=1, help="only every Nth")
    parser.add_argument("--log", type=Path, help="write each verdict here")
    parser.add_argument(
        "--save", type=Path, help="run nothing, and write the models to this folder"
    )
    options = parser.parse_args()
    names = sorted(name for name in CASES if re.search(options.pattern, name))[:: options.every]
    if options.save:
        for name in names:
            onnx.save(CASES[name].model, options.save / f"{name}.onnx")
        return 0
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        verdicts = sorted(pool.imap_unordered(judge, names, 4))
    lines = [f"{name}: {verdict} {' '.join(reason.split())}" for name, verdict, reason in verdicts]
    if options.log:
        options.log.write_text("\n".join(lines) + "\n")
    print(*(line for line in lines if ": WRONG" in line), sep="\n")
    counts = collections.Counter(verdict for _, verdict, _ in verdicts)
    print(f"of {len(names)}: {counts['passed']} passed, {counts['refused']} refused,", end=" ")
    print(f"{counts['WRONG']} wrong")
    least = 1 if options.pattern else LEAST_PASSED // options.every
    return int(counts["WRONG"] > 0 or counts["passed"] < least)


if __name__ == "__main__":
    sys.exit(main())
