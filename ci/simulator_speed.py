"""Times the simulator against Arm's reference model on the fused FP8 matmul at 1024^3.

The simulator's time is that of the whole `xdna-accel run` process on a compiled artifact. The
reference model runs inside this process, so it pays for no start-up and no files.
"""

import argparse
import resource
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from tosa_tools import tosa_reference_model

EXAMPLE = Path(__file__).parent.parent / "examples/fp8_matmul.tosa"
EXAMPLE_SIZE = 512
SIZE = 1024
MOST_TIMES_SLOWER = 5


def enlarged_example() -> bytes:
    """The example with every matrix resized. A flatbuffer holds a shape as plain words."""
    old, new = (struct.pack("<4i", 3, 1, size, size) for size in (EXAMPLE_SIZE, SIZE))
    graph = EXAMPLE.read_bytes()
    if old not in graph:
        sys.exit(f"{EXAMPLE} no longer has {EXAMPLE_SIZE} x {EXAMPLE_SIZE} matrices")
    return graph.replace(old, new)


def processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall seconds and processor seconds."""
    wall, processor = time.perf_counter(), processor_seconds()
    work()
    return time.perf_counter() - wall, processor_seconds() - processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of xdna-accel")
    parser.add_argument("--reps", type=int, default=5)
    options = parser.parse_args()
    graph = enlarged_example()
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(1, SIZE, SIZE)).astype(ml_dtypes.float8_e4m3fn) for _ in range(2))

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "graph.tosa").write_bytes(graph)
        np.save(folder / "a.npy", a)
        np.save(folder / "b.npy", b)

        def command(arguments: str) -> None:
            call = [options.binary.resolve(), *arguments.split()]
            process = subprocess.run(call, cwd=folder, capture_output=True, text=True, check=False)
            if process.returncode != 0:
                sys.exit(process.stderr)

        def simulator() -> NDArray[np.float32]:
            command("run graph.xdna a.npy b.npy --device sim --out .")
            return np.asarray(np.load(folder / "output-0.npy"))

        def reference() -> NDArray[np.float32]:
            outputs, _ = tosa_reference_model.run(graph, [a.view("u1"), b.view("u1")])
            return np.asarray(outputs[0])

        command("compile graph.tosa -o graph.xdna")
        if not np.allclose(simulator(), reference(), rtol=0, atol=1e-3):
            sys.exit("the two results differ, so neither is timed")
        runs = [(timed(simulator), timed(reference)) for _ in range(options.reps)]

    ratios = []
    for index, clock in enumerate(("wall", "processor")):
        ours, theirs = ([run[side][index] for run in runs] for side in range(2))
        ratios.append(statistics.median(ours) / statistics.median(theirs))
        for name, seconds in (("simulator", ours), ("reference model", theirs)):
            spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
            print(f"{name}, {clock} time: {statistics.median(seconds):.2f} s ({spread})")
        print(f"ratio of {clock} times: {ratios[-1]:.2f}")
    if ratios[0] > MOST_TIMES_SLOWER:
        sys.exit(f"the simulator takes more than {MOST_TIMES_SLOWER} times the reference's time")


if __name__ == "__main__":
    main()
