"""Runs Arm's TOSA 1.0.2 conformance tests, and judges each result with Arm's verifier.

Tests are generated once for each operator, and kept under --tests. Graphs run with --no-fold, so
the cores compute every result. The exit status is 1 if any test failed.
"""

import argparse
import collections
import concurrent.futures
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tosa_tools

# The wrappers on PATH would start another Python for each call.
ARM_TOOLS = Path(tosa_tools.__path__[0]) / "bin"
SECONDS_FOR_A_STEP = 600

EXTENSIONS = ["bf16", "fp8e4m3", "fp8e5m2", "int16", "int4", "doubleround"]
# Kept apart from the backend's table, so that dropping an operator there shows.
OPERATORS = """
    abs add argmax arithmetic_right_shift avg_pool2d bitwise_and bitwise_not bitwise_or bitwise_xor
    cast ceil clamp clz concat const conv2d conv3d cos depthwise_conv2d equal erf exp floor gather
    greater greater_equal identity intdiv log logical_and logical_left_shift logical_not logical_or
    logical_right_shift logical_xor matmul max_pool2d maximum minimum mul negate pad pow reciprocal
    reduce_all reduce_any reduce_max reduce_min reduce_product reduce_sum rescale reshape resize
    reverse rsqrt scatter select sigmoid sin slice sub table tanh tile transpose transpose_conv2d
""".split()  # noqa: SIM905

PASSED, NEGATIVE, FAILED = OUTCOMES = ("Passed", "Negative, refused", "Failed")


def call(*command: object) -> subprocess.CompletedProcess[str]:
    """Runs a program. One that outlasts the limit counts as killed."""
    words = [str(word) for word in command]
    try:
        return subprocess.run(
            words,
            check=False,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS_FOR_A_STEP,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, -9, "", "timed out")


def last_words(process: subprocess.CompletedProcess[str]) -> str:
    lines = (process.stdout + process.stderr).strip().splitlines()
    return f"exit {process.returncode}: " + " | ".join(lines[-3:])[:600]


def generate(operator: str, tests: Path) -> list[Path]:
    """The folder of each of the operator's tests. They appear only when all are complete."""
    folder = tests / "-".join(EXTENSIONS) / operator
    if not folder.exists():
        print(f"generating the tests of {operator}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=tests) as scratch:
            generator = call(
                *("tosa_verif_conformance_generator", "--tosa-version", "1.0.2", "-j", 1),
                *("--operators", operator, "--profile", "tosa-pro-int", "tosa-pro-fp"),
                *("--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS)),
                *("--test-type", "both", "--output-type", "binary"),
                *("--build-directory", f"{scratch}/build", "--output-directory", f"{scratch}/out"),
            )
            if generator.returncode != 0:
                sys.exit(f"the generator failed for {operator}, {last_words(generator)}")
            shutil.move(f"{scratch}/out", folder)
    found = [path.parent for path in sorted(folder.rglob("desc.json"))]
    if not found:
        sys.exit(f"{folder} holds no tests; remove it")
    return found


def judge(test: Path, result: Path, needs_bounds: bool) -> tuple[str, str]:
    description, scratch = test / "desc.json", result.parent
    reference = call(
        *(ARM_TOOLS / "tosa_reference_model", "--test_desc", description),
        *("--precise_mode", 1, "--output_dir", scratch),
    )
    if reference.returncode != 0:
        return FAILED, f"the reference model, {last_words(reference)}"
    name = json.loads(description.read_text())["ofm_file"][0]
    bounds = ("--bnd_result_file", scratch / f"bounds_{name}") if needs_bounds else ()
    verifier = call(
        *(ARM_TOOLS / "tosa_verify", "--test_desc", description, "--imp_result_file", result),
        *("--ref_result_file", scratch / name, *bounds),
    )
    return (PASSED, "") if verifier.returncode == 0 else (FAILED, last_words(verifier))


def run(test: Path, options: argparse.Namespace) -> tuple[str, str]:
    """The test's outcome, and the reason for it."""
    description = json.loads((test / "desc.json").read_text())
    graph = test / description["tosa_file"]
    inputs = [test / name for name in description["ifm_file"]]
    with tempfile.TemporaryDirectory() as scratch:
        if options.evaluator:
            process = call(options.evaluator, scratch, graph, *inputs)
        elif description["expected_failure"]:
            process = call(options.binary, "check", graph)
        else:
            command = (options.binary, "run", graph, *inputs, "--no-fold", "--out", scratch)
            process = call(*command, "--device", options.device)
        if description["expected_failure"]:
            return NEGATIVE if process.returncode == 1 else FAILED, last_words(process)
        if process.returncode == 0:
            needs_bounds = description["test_requirements"]["bounds_file_required"]
            return judge(test, Path(scratch, "output-0.npy"), needs_bounds)
    return FAILED, last_words(process)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "operators", nargs="*", help=f"any of {', '.join(OPERATORS)} (default: all)"
    )
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--binary", type=os.path.abspath, help="the xdna-accel to test")
    subject.add_argument(
        "--evaluator", type=os.path.abspath, help="test xdna-graph's example `evaluate`"
    )
    parser.add_argument("--tests", type=Path, required=True, help="where the tests are kept")
    parser.add_argument("--device", default="sim", choices=["sim", "npu"])
    parser.add_argument("--match", default="", help="only tests whose name has this pattern")
    parser.add_argument("--sample", type=int, help="at most this many tests of each operator")
    parser.add_argument("--seed", type=int, default=1, help="which sample to draw")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="print every test's outcome")
    options = parser.parse_args()
    if unknown := set(options.operators) - set(OPERATORS):
        parser.error(f"unknown operators: {', '.join(sorted(unknown))}")
    return options


def main() -> int:
    options = arguments()
    totals: collections.Counter[str] = collections.Counter()

    def print_row(title: str, counts: collections.Counter[str]) -> None:
        print("|", " | ".join([title, *(str(counts[each]) for each in OUTCOMES)]), "|", flush=True)

    print("| Operator |", " | ".join(OUTCOMES), "|\n|---|---:|---:|---:|")
    for operator in options.operators or OPERATORS:
        tests = generate(operator, options.tests.resolve())
        tests = [test for test in tests if re.search(options.match, test.name)]
        if options.sample is not None and options.sample < len(tests):
            tests = random.Random(options.seed).sample(tests, options.sample)
        counts: collections.Counter[str] = collections.Counter()
        with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
            outcomes = pool.map(lambda test: run(test, options), tests)
            for test, (outcome, reason) in zip(tests, outcomes, strict=True):
                counts[outcome] += 1
                if outcome == FAILED or options.verbose:
                    print(f"{outcome}: {test}: {reason}", file=sys.stderr)
        print_row(operator.upper(), counts)
        totals += counts
    print_row("All", totals)
    return 1 if totals[FAILED] or not totals else 0


if __name__ == "__main__":
    sys.exit(main())
