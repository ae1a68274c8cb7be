"""Runs each exported model of ../shared/graphs/families unmodified, and compares it with its judge.

ExecuTorch's are judged by Arm's reference model, on the inputs that `run` draws. The others are judged
by what PyTorch or LiteRT gave, in data/. The exit status is 1 if any is refused or too far off.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from tosa_tools import tosa_reference_model

Array = NDArray[Any]

# Relative L2 errors, by the name's last word. Integers must be equal.
TOLERANCES = {"fp32": 1e-3, "bf16": 5e-2, "int8": 0.0}
# A decoder's step has keys and values for each of two layers.
CACHES = 4
ROW_BYTES = 2 * 16 * 2
# A head's rows are read in parts of one message.
LONG_ROWS, PART_ROWS = 2048, 256


def numbers(array: Array) -> Array:
    """Files hold BF16 as raw bits."""
    return array.view(ml_dtypes.bfloat16).astype("f4") if array.dtype.kind == "V" else array


def arrays(folder: Path, stem: str) -> list[Array]:
    count = len(list(folder.glob(f"{stem}-*.npy")))
    return [np.load(folder / f"{stem}-{index}.npy") for index in range(count)]


def error(got: Array, wanted: Array) -> float:
    if got.size != wanted.size:
        return np.inf
    if got.dtype.kind != "f":
        return 0.0 if np.array_equal(got.ravel(), wanted.ravel()) else np.inf
    difference = got.astype("f8").ravel() - wanted.ravel()
    return float(np.linalg.norm(difference) / max(float(np.linalg.norm(wanted)), 1e-30))


def compare(graph: Path, options: argparse.Namespace, scratch: Path) -> float:
    """The largest error of any output."""
    command = [options.binary, "run", graph, "--device", "sim", "--out", scratch, *options.flags]
    if graph.parent.name == "executorch":
        subprocess.run([*command, "--save-inputs", scratch], check=True, capture_output=True)
        inputs = [x.view("u2") if x.dtype.kind == "V" else x for x in arrays(scratch, "input")]
        wanted, _ = tosa_reference_model.run(graph.read_bytes(), inputs)
    else:
        data = np.load(options.families / "data" / f"{graph.stem}.npz")
        names = {stem: [name for name in data if name.startswith(stem)] for stem in ("in", "out")}
        for name in names["in"]:
            np.save(scratch / name, data[name])
        files = [scratch / f"{name}.npy" for name in names["in"]]
        subprocess.run([*command, "--convert", *files], check=True, capture_output=True)
        wanted = [data[name] for name in names["out"]]
    pairs = zip(arrays(scratch, "output"), wanted, strict=True)
    return float(np.max([error(numbers(got), numbers(each)) for got, each in pairs]))


def states(graph: Path, binary: str, scratch: Path) -> int:
    """How many of its outputs may be written over their inputs."""
    artifact = scratch / "graph.xdna"
    subprocess.run([binary, "compile", graph, "-o", artifact], check=True, capture_output=True)
    return subprocess.check_output([binary, "inspect", artifact], text=True).count("\nstate: ")


def lengthened(text: str, rows: int) -> str:
    """torch-mlir's decoder with longer caches. Its own 32 rows are less than a pipe's message."""
    sizes = ["{}x2x16x", "x{}x16x", "1x{}x32x", "6x16x{}x", "6x1x{}x", "1x{}xi", "[1, {}, 32]"]
    for size in [*sizes, "[{}, 2, 16]", ", {}, 16]"]:
        text = text.replace(size.format(32), size.format(rows))
    shape = f"{{values = dense<[1, 1, {rows}]> : tensor<3xindex>}} : () -> !tosa.shape<3>"
    mask = rf"%mask = tosa.const_shape {shape}\n \1%mask\2"
    text = re.sub(r"(%\d+ = tosa.reshape %\d+, )%\d+( : .*xi1>)", mask, text)
    angles, places = r'(_32_16_\S+ "0x\w{8})(\w+)', r'(_32_torch.int32: "0x\w{8})\w+'
    text = re.sub(angles, lambda found: found[1] + found[2] * (rows // 32), text)
    return re.sub(places, lambda found: found[1] + np.arange(rows, dtype="<i4").data.hex(), text)


def unread_rows(graph: Path, binary: str, scratch: Path) -> int:
    """How many fewer rows of each lengthened cache the first position reads than the last."""
    longer, report, read = scratch / "longer.mlir", scratch / "report.json", []
    longer.write_text(lengthened(graph.read_text(), LONG_ROWS))
    run: list[str | Path] = [binary, "run", longer, "--device", "sim"]
    subprocess.run([*run, "--save-inputs", scratch], check=True, capture_output=True)
    for position in [0, LONG_ROWS - 1]:
        np.save(scratch / "input-1.npy", np.array([position], "i4"))
        files = sorted(scratch.glob("input-*.npy"))
        checked = [*run, *files, "--verify", "--report", report]
        subprocess.run(checked, check=True, capture_output=True)
        read.append(int(json.loads(report.read_text())["ddr_read_bytes"]))
    return (read[1] - read[0]) // (CACHES * ROW_BYTES)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("families", type=Path)
    parser.add_argument("--match", default="", help="only graphs whose path has this text")
    parser.add_argument("flags", nargs="*", help="more options for `run`, after --")
    options = parser.parse_intermixed_args()
    graphs = sorted(options.families.glob("*/*.tosa")) + sorted(options.families.glob("*/*.mlir*"))
    graphs = [graph for graph in graphs if options.match in str(graph)]
    failures = 0
    for graph in graphs:
        model = graph.name.split(".")[0]
        tolerance = TOLERANCES[model.rsplit("_", 1)[1]]
        with tempfile.TemporaryDirectory() as scratch:
            try:
                worst = compare(graph, options, Path(scratch))
                passed, words = worst <= tolerance, f"{worst:.1e}, of {tolerance:g} allowed"
                if "step_decode" in model:
                    found = states(graph, options.binary, Path(scratch))
                    passed, words = passed and found == CACHES, f"{words}; {found} states"
                if graph.name == "llama_step_decode_bf16.mlir":
                    unread = unread_rows(graph, options.binary, Path(scratch))
                    passed = passed and unread == LONG_ROWS - PART_ROWS
                    words += f"; with {LONG_ROWS} rows, position 0 leaves {unread} unread"
            except subprocess.CalledProcessError as failure:
                passed, words = False, failure.stderr.decode().strip().splitlines()[-1]
        failures += not passed
        print(
            f"{'ok' if passed else 'FAILED'}: {graph.parent.name}/{graph.name}: {words}", flush=True
        )
    print(f"{len(graphs)} graphs: {failures} failed")
    return int(failures > 0 or not graphs)


if __name__ == "__main__":
    sys.exit(main())
