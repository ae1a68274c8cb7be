"""Measures the time and memory of compiling, and fails past their limits.

Usage: compile_speed.py XDNA_ACCEL [GRAPHS]. GRAPHS is the folder of exported models. The example
`seeded_model` must have been built beside XDNA_ACCEL.
"""

import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

MIB = 2**20
# Each seeded model, its export, and the seconds that either may take.
MODELS = [
    ("minilm", "executorch/minilm_encoder_bf16.tosa", 1),
    ("resnet-18", "executorch/resnet18_int8.tosa", 3),
]
MAX_TIMES_THE_FILE, MAX_FIXED_BYTES = 3, 200 * MIB
MAX_FP32_ARTIFACT_TIMES_THE_FILE = 1.6
# Ten times the operators may take a little more than ten times as long.
MAX_GROWTH = 15
# Layers of 25 MiB, and 300 MiB in all.
WIDTH, LAYERS = 2560, 12
CAPS_IN_MIB = [512, 768, 1024]


def cost(program: str, graph: Path, artifact: Path) -> tuple[float, int]:
    """Seconds of processor time, and the peak of resident bytes."""
    child = subprocess.Popen([program, "compile", graph, "-o", artifact])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{graph} did not compile")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    print(f"{graph.name}: {seconds:.2f} s and {peak / MIB:.0f} MiB, measured")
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


def fp32_layers(path: Path, transposed: bool) -> None:
    """Writes Linear layers in FP32. Weights that are `transposed` give folding a copy to make."""
    row, matrix = f"tensor<1x1x{WIDTH}xf32>", f"tensor<1x{WIDTH}x{WIDTH}xf32>"
    one = "tensor<1xf32>"

    def constant(name: str, value: float, kind: str) -> str:
        return f'%{name} = "tosa.const"() <{{values = dense<{value}> : {kind}}}> : () -> {kind}'

    lines = [f"func.func @main(%v0: {row}) -> {row} {{", constant("zero", 0.0, one)]
    for at in range(LAYERS):
        lines += [constant(f"w{at}", at + 1.0, matrix), constant(f"b{at}", -1.0 - at, row)]
        turn = f'"tosa.transpose"(%w{at}) <{{perms = array<i32: 0, 2, 1>}}>'
        lines += [f"%t{at} = {turn} : ({matrix}) -> {matrix}"] * transposed
        product = f'"tosa.matmul"(%v{at}, %{"t" if transposed else "w"}{at}, %zero, %zero)'
        lines.append(f"%p{at} = {product} : ({row}, {matrix}, {one}, {one}) -> {row}")
        lines.append(f"%v{at + 1} = tosa.add %p{at}, %b{at} : ({row}, {row}) -> {row}")
    text = "\n".join([*lines, f"return %v{LAYERS} : {row}", "}"])
    subprocess.run(["tosa-translate", "--serialize", "-o", path], input=text.encode(), check=True)
    # Text is slow to make and to read, so the real weights replace the repeated numbers here.
    file, random = bytearray(path.read_bytes()), np.random.default_rng(0)
    for at in range(LAYERS):
        start = file.index(struct.pack("<f", at + 1.0) * 64)
        weights = random.standard_normal(WIDTH * WIDTH, np.float32) * np.float32(WIDTH**-0.5)
        file[start : start + weights.nbytes] = weights.tobytes()
    path.write_bytes(file)


def model_misses(program: str, model: Path, artifact: Path, most_seconds: float) -> Iterator[str]:
    seconds, peak = cost(program, model, artifact)
    allowed = MAX_TIMES_THE_FILE * model.stat().st_size + MAX_FIXED_BYTES
    if seconds > most_seconds:
        yield f"{model.name} takes more than {most_seconds} s"
    if peak > allowed:
        yield f"{model.name} takes more than {allowed / MIB:.0f} MiB"


def cap_misses(program: str, *arguments: str | Path) -> Iterator[str]:
    """Under a cap on its address space, a command must work, or fail with a message."""
    for cap in CAPS_IN_MIB:
        script = f'ulimit -c 0 && ulimit -v {cap << 10} && exec "$@"'
        command = ["sh", "-c", script, "sh", program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode and not (done.returncode == 1 and "error: " in done.stderr):
            yield f"`{arguments[0]}` in {cap} MiB ends with {done.returncode}: {done.stderr}"


def large_model_misses(program: str, model: Path, artifact: Path) -> Iterator[str]:
    yield from model_misses(program, model, artifact, float("inf"))
    ratio = artifact.stat().st_size / model.stat().st_size
    print(f"{model.name}: the artifact is {ratio:.2f} times the graph")
    if ratio > MAX_FP32_ARTIFACT_TIMES_THE_FILE:
        yield f"the artifact of {model.name} is too large"


def misses(program: str, graphs: list[str], folder: Path) -> Iterator[str]:
    artifact, model = folder / "out.xdna", folder / "fp32.tosa"
    for name, export, most_seconds in MODELS:
        seeded = folder / f"{name}.tosa"
        subprocess.run([Path(program).parent / "examples/seeded_model", name, seeded], check=True)
        for path in [seeded, *(Path(exports, export) for exports in graphs)]:
            yield from model_misses(program, path, artifact, most_seconds)
    short, long = (cost(program, chain(folder, length), artifact) for length in (1000, 10_000))
    if any(large > MAX_GROWTH * small for small, large in zip(short, long, strict=True)):
        yield "ten times the operators take out of proportion"
    for path in (folder / "fp32-transposed.tosa", model):
        # A child's peak starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as other:
            other.submit(fp32_layers, path, path != model).result()
        yield from large_model_misses(program, path, artifact)
    if subprocess.run([program, "run", artifact, "--device", "sim"], check=False).returncode:
        yield "`run` refuses what `compile` wrote"
    yield from cap_misses(program, "check", Path(__file__).parent / "slow-cases/tall.mlir")
    yield from cap_misses(program, "compile", model, "-o", "/dev/null")
    yield from cap_misses(program, "run", artifact, "--device", "sim")


def main() -> None:
    program, graphs = sys.argv[1], sys.argv[2:]
    if not graphs:
        print("ignored, needs ../shared/graphs: the exported models")
    with tempfile.TemporaryDirectory() as folder:
        missed = list(misses(program, graphs, Path(folder)))
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
