"""Differential test of xdna-accel on seeded random TOSA graphs.

usage: python3 ci/differential BINARY FIRST_SEED COUNT

Each seed gives one valid graph of the operators and types in docs/operators.md, and its inputs.

1. The graph runs with every result as an output. Arm's reference model then judges each operator on
   the operands that the product itself gave it, so no error compounds and the tolerances are tight.
2. The graph runs as it is: by default (with --verify), and with --no-fuse, --columns 1, --conservative
   and --strict --hostile, in two random pairs. Every output must have the bits of step 1. One step
   reads MLIR text and the other a flatbuffer, by the seed's parity.

A faulty graph is cut down and kept, with its inputs, under $FAULTS (default: ./faults).
The exit status is 1 if there was any fault. The last line is a summary.
"""

import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from generator import Generator
from graphs import (
    FLOATS,
    NUMPY,
    Graph,
    Tensor,
    bits,
    leaf,
    stored,
)
from judge import Fault, Values, judge

SECONDS = 120


def execute(binary: str, graph: Graph, folder: Path, as_text: bool, flags: list[str]) -> Values:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    path = folder / ("graph.mlir" if as_text else "graph.tosa")
    path.write_bytes(graph.mlir() if as_text else graph.flatbuffer())
    inputs = [folder / f"input-{index}.npy" for index in range(len(graph.inputs))]
    for file, t in zip(inputs, graph.inputs, strict=True):
        np.save(file, stored(t))
    command: list[str | Path] = [
        binary,
        "run",
        path,
        *inputs,
        "--out",
        folder,
        "--device",
        "sim",
        "--threads",
        "1",
        *flags,
    ]
    try:
        done = subprocess.run(
            command, check=False, capture_output=True, text=True, errors="replace", timeout=SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Fault("hang", f"{flags}: no end in {SECONDS} s") from None
    if done.returncode:
        kind = (
            "crash"
            if done.returncode != 1
            else "verify"
            if "ran on the" in done.stderr + done.stdout
            else "refusal"
        )
        raise Fault(
            kind,
            f"{path.name} {flags}: exit {done.returncode}: {' '.join(done.stderr.split())[-400:]}",
        )
    return {
        t: np.frombuffer(np.load(folder / f"output-{index}.npy").tobytes(), NUMPY[t.dtype]).reshape(
            t.shape
        )
        for index, t in enumerate(graph.outputs)
    }


def check(binary: str, graph: Graph, seed: int, folder: Path, values: Values) -> None:
    """Raises a Fault, or returns. It leaves each result in `values`."""
    values.update(
        execute(
            binary, Graph(dict.fromkeys(graph.results + graph.outputs)), folder, seed % 2 == 1, []
        )
    )
    judge(graph, values)
    variants = random.Random(seed).sample(
        [
            ["--no-fuse"],
            ["--columns", "1"],
            ["--conservative"],
            ["--strict", "--hostile", str(seed)],
        ],
        4,
    )
    for flags in (variants[0] + variants[1], variants[2] + variants[3], ["--verify"]):
        try:
            outputs = execute(binary, graph, folder, not seed % 2, flags)
        except Fault as fault:
            # That is the right verdict on a graph that gives nothing but NaN.
            is_all_nan = all(np.isnan(values[t].astype("f8")).all() for t in graph.outputs)
            if "nothing could be judged" not in fault.args[1] or not is_all_nan:
                raise
            outputs = execute(binary, graph, folder, not seed % 2, [])
        for t, got in outputs.items():
            unlike = bits(got) != bits(values[t])
            if unlike.any():
                at = tuple(np.argwhere(unlike)[0].tolist())
                only_nan = (
                    t.dtype in FLOATS
                    and np.isnan(got[unlike]).all()
                    and np.isnan(values[t][unlike]).all()
                )
                raise Fault(
                    "NaN bits differ" if only_nan else "bits differ",
                    f"{flags}: {graph.names[t]} {t.op} {t.dtype}{list(t.shape)}: {unlike.sum()} differ; {list(at)} is {got[at]} "
                    f"({bits(got)[at]:#x}), but {values[t][at]} ({bits(values[t])[at]:#x}) with every result as an output",
                )


def smaller(graph: Graph, values: Values) -> Iterator[Graph]:
    """Graphs with fewer outputs, or with a result turned into an input."""
    if len(graph.outputs) > 1 or graph.unused:
        yield from (Graph([t]) for t in graph.outputs if t.op)
    for t in graph.outputs:
        rest = [other for other in graph.outputs if other is not t]
        if rest:
            yield Graph(rest)
        if t.op:
            yield Graph(dict.fromkeys(rest + [x for x in t.tensors if x.op] or t.tensors[:1]))
    for cut in reversed([t for t in graph.results if t not in graph.outputs]):
        copies = {cut: leaf(values.get(cut, np.ones(cut.shape)), cut.dtype)}
        for t in graph.results:
            operands = [x if isinstance(x, list) else copies.get(x, x) for x in t.operands]
            copies.setdefault(t, Tensor(t.shape, t.dtype, t.op, operands, t.attributes))
        yield Graph(copies.get(t, t) for t in graph.outputs)


def attempt(binary: str, graph: Graph, seed: int, folder: Path) -> tuple[Fault | None, Values]:
    values: Values = {}
    try:
        check(binary, graph, seed, folder, values)
    except Fault as fault:
        return fault, values
    return None, values


def keep(binary: str, graph: Graph, seed: int, folder: Path, fault: Fault, values: Values) -> str:
    """Cuts a faulty graph down for some seconds, and saves it. Returns its description."""
    deadline, candidates = (
        time.monotonic() + float(os.environ.get("REDUCE_SECONDS", "20")),
        smaller(graph, values),
    )
    while time.monotonic() < deadline and (candidate := next(candidates, None)):
        found, values = (
            attempt(binary, candidate, seed, folder) if candidate.results else (None, {})
        )
        if found and found.args[0] == fault.args[0]:
            graph, fault, candidates = candidate, found, smaller(candidate, values)
    kept = Path(os.environ.get("FAULTS", "faults")) / str(seed)
    kept.mkdir(parents=True, exist_ok=True)
    (kept / "graph.mlir").write_bytes(graph.mlir())
    (kept / "graph.tosa").write_bytes(graph.flatbuffer())
    for index, t in enumerate(graph.inputs):
        np.save(kept / f"input-{index}.npy", stored(t))
    return f"{fault.args[0]}: {fault.args[1]} ({' '.join(t.op for t in graph.results)}; kept in {kept})"


def try_seed(binary: str, seed: int) -> tuple[int, str | None]:
    """The number of operators in a seed's graph, and the description of its fault if it has one."""
    np.seterr(all="ignore")
    with tempfile.TemporaryDirectory() as scratch:
        graph, folder = Generator(seed).graph(), Path(scratch) / "case"
        fault, values = attempt(binary, graph, seed, folder)
        return len(graph.results), keep(
            binary, graph, seed, folder, fault, values
        ) if fault else None


def main() -> int:
    if len(sys.argv) != 4:
        print(__doc__, file=sys.stderr)
        return 2
    binary, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    seeds, faults, operators = range(first, first + count), 0, 0
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        outcomes = pool.map(try_seed, [binary] * count, seeds)
        for seed, (size, fault) in zip(seeds, outcomes, strict=True):
            operators += size
            if fault:
                faults += 1
                print(f"seed {seed}: {fault}", flush=True)
    print(
        f"{count} graphs of {operators} operators, seeds {first} to {first + count - 1}: {faults} with a fault"
    )
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
