"""Holds each graph of slow-cases/ to a multiple of its floor. Their shapes suit the array badly.

Usage: slow_cases.py XDNA_ACCEL [NAME...]. A floor is the larger of DDR's and the multipliers', plus
one submission.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_models import bench

MAX_TIMES_THE_FLOOR = 6
# An exact FP32 product takes this many BF16 products.
FP32_PRODUCTS = 8
FP32_PRODUCT = r"tosa\.(matmul|conv2d).*: \(tensor<[\dx]+f32>"
# These move over a GiB, which takes too long to simulate and to check. Each is timed with its long
# axis cut to this length, and the whole of it is only compiled.
CUTS = {
    "conv_4k_64": (2160, 72),
    "gemv_256000x3072_bf16": (256_000, 8_000),
    "tall": (100_000_000, 3_125_000),
}


def times_its_floor(program: str, graph: Path) -> float | None:
    result = bench(program, graph)
    if result is None:
        return None
    floor = result["floor_seconds"]
    products = FP32_PRODUCTS if re.search(FP32_PRODUCT, graph.read_text()) else 1
    least = max(products * floor["macs"], floor["ddr"]) + floor["submission"]
    return float(result["fused"]["seconds"]["median"] / least)


def times_its_tensors(program: str, graph: Path, folder: Path) -> float | None:
    """The DDR traffic of a verified artifact, over the size of its inputs and outputs."""
    report = folder / "report.json"
    command = [program, "compile", str(graph), "-o", "/dev/null", "--report", str(report)]
    if subprocess.run(command, check=False).returncode:
        return None
    stages = json.loads(report.read_text())["stages"]
    slots = subprocess.check_output([program, "check", graph], text=True)
    tensors = sum(map(int, re.findall(r"^(?:in|out)put .*, (\d+) bytes$", slots, re.MULTILINE)))
    return float(sum(stage["read_bytes"] + stage["write_bytes"] for stage in stages) / tensors)


def main() -> None:
    program, names = sys.argv[1], sys.argv[2:]
    cases = Path(__file__).parent / "slow-cases"
    findings = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or sorted(path.stem for path in cases.glob("*.mlir")):
            graph = cases / f"{name}.mlir"
            if name in CUTS:
                ratio = times_its_tensors(program, graph, Path(folder))
                findings.append((f"{name}, whole", ratio, "its tensors through DDR, not run"))
                whole, cut = CUTS[name]
                text = re.sub(rf"(?<=x){whole}(?=x)", str(cut), graph.read_text())
                name, graph = f"{name}, cut from {whole} to {cut}", Path(folder, graph.name)
                graph.write_text(text)
            findings.append((name, times_its_floor(program, graph), "its floor, simulated"))
    for name, ratio, words in findings:
        print(f"{name}: " + ("refused or wrong" if ratio is None else f"{ratio:.1f} times {words}"))
    missed = [name for name, ratio, _ in findings if ratio is None or ratio > MAX_TIMES_THE_FLOOR]
    if missed:
        sys.exit(f"not within {MAX_TIMES_THE_FLOOR} times: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
