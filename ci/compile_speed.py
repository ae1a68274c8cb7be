"""Measures the time and memory of compiling, and fails past their limits.

Usage: compile_speed.py XDNA_ACCEL [GRAPHS]. GRAPHS is the folder of exported models.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = ["executorch/minilm_encoder_bf16.tosa", "executorch/resnet18_int8.tosa"]
MAX_SECONDS, MAX_TIMES_THE_FILE = 3, 10
# Ten times the operators may take a little more than ten times as long.
MAX_GROWTH = 15


def cost(program: str, graph: Path) -> tuple[float, int]:
    """Seconds of processor time, and the peak of resident bytes."""
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen([program, "compile", graph, "-o", f"{folder}/out.xdna"])
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{graph} did not compile")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    print(f"{graph.name}: {seconds:.2f} s and {peak / 2**20:.0f} MiB, measured")
    return seconds, peak


def chain(folder: Path, length: int) -> Path:
    kind = "tensor<64x256xbf16>"
    lines = [f"func.func @main(%v0: {kind}, %k: {kind}) -> {kind} {{"]
    for at in range(length):
        name = ["add", "maximum", "sub"][at % 3]
        lines.append(f"%v{at + 1} = tosa.{name} %v{at}, %k : ({kind}, {kind}) -> {kind}")
    path = folder / f"chain-{length}.mlir"
    path.write_text("\n".join([*lines, f"return %v{length} : {kind}", "}"]))
    return path


def main() -> None:
    program, graphs = sys.argv[1], sys.argv[2:]
    if not graphs:
        print(f"ignored, needs the exported models: {' '.join(MODELS)}")
    missed = []
    for model in [Path(folder, name) for folder in graphs for name in MODELS]:
        seconds, peak = cost(program, model)
        if seconds > MAX_SECONDS or peak > MAX_TIMES_THE_FILE * model.stat().st_size:
            missed.append(f"{model.name} takes too long, or too much memory")
    with tempfile.TemporaryDirectory() as folder:
        short, long = (cost(program, chain(Path(folder), length)) for length in (1000, 10_000))
    if any(large > MAX_GROWTH * small for small, large in zip(short, long, strict=True)):
        missed.append("ten times the operators take out of proportion")
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
