"""Holds language models to their simulated times, and to the host's measured ones.

Arguments: the time_model example, a folder for the models, and optionally a pattern that picks rows.
"""

import json
import re
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import llm_models as models

POSITION = 500
LAYERS_1B = 16


@dataclass(frozen=True)
class Figure:
    name: str
    found: float
    target: float
    unit: str
    # Where the target is missed, this keeps the figure from getting worse.
    held: float | None = None

    def passes(self) -> bool:
        return self.found <= (self.held or self.target)

    def __str__(self) -> str:
        verdict = "FAILED" if not self.passes() else "missed" if self.found > self.target else ""
        return f"{self.name:48} {self.found:7.2f} of {self.target:5g} {self.unit:13} {verdict}"


Timer = Callable[..., dict[str, Any]]
Row = tuple[str, Callable[[str], Iterator[Figure]]]


def time_model(program: str, *arguments: object) -> dict[str, Any]:
    output = subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.PIPE)
    report: dict[str, Any] = json.loads(output.stdout)
    return report


def smollm2_token(
    timer: Timer, quantize: str, target: float, held: float | None, name: str
) -> Iterator[Figure]:
    report = timer(models.download(), quantize, "token", POSITION)
    yield Figure(name, report["step_seconds"] * 1e3, target, "ms simulated", held)
    yield Figure("  ready", report["ready_seconds"], 3, "s measured")
    yield Figure("  simulating it", report["last_run"]["wall_seconds"], 1.5, "s measured")


def smollm2_prompt(timer: Timer, name: str) -> Iterator[Figure]:
    report = timer(models.download(), "none", "exact", 512)
    yield Figure(name, prompt_ms(report), 25, "ms simulated", 45.5)


def large_token(
    timer: Timer, path: Path, kind: str, quantize: str, target: float, name: str
) -> Iterator[Figure]:
    report = timer(large(path, kind, LAYERS_1B), quantize, "token", POSITION)
    yield Figure(name, report["step_seconds"] * 1e3, target, "ms simulated")
    yield Figure("  ready", report["ready_seconds"], 15, "s measured")


def large_prompt(timer: Timer, folder: Path, name: str) -> Iterator[Figure]:
    """A chunk leaves out most of the last layer, so the third layer costs what any other does."""
    two, three = (
        prompt_ms(timer(large(folder / f"1b-{n}.gguf", "q4_0", n), "none", "block-float", 1024))
        for n in (2, 3)
    )
    yield Figure(name, two + (three - two) * (LAYERS_1B - 2), 110, "ms simulated", 278)


def largest(timer: Timer, folder: Path, name: str) -> Iterator[Figure]:
    """The simulator's DDR is the host's memory, so this counts the device's copy."""
    path = large(folder / "8gib.fp8", "fp8", 34, widening=2)
    timer(path, "fp8", "token", 0)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    size = sum(file.stat().st_size for file in path.glob("*.safetensors"))
    yield Figure(name, peak / size, 1.25, "copies")


def large(path: Path, kind: str, layers: int, widening: int = 1) -> Path:
    return path if path.exists() else models.shaped_like_llama_1b(path, kind, layers, widening)


def prompt_ms(report: dict[str, Any]) -> float:
    return float(report["chunk_seconds"] + report["step_seconds"]) * 1e3


def rows(timer: Timer, folder: Path) -> Iterator[Row]:
    token = partial(smollm2_token, timer)
    yield "SmolLM2, a token in BF16", partial(token, "none", 5.8, None)
    yield "SmolLM2, a token in FP8", partial(token, "fp8", 3.2, 3.7)
    yield "SmolLM2, a token in INT8", partial(token, "int8", 3.2, 3.62)
    yield "SmolLM2, a token in 4 bits", partial(token, "int4", 2.1, 3.07)
    yield "1B, a token in FP8", partial(large_token, timer, folder / "1b.fp8", "fp8", "fp8", 24.5)
    file = folder / "1b.Q4_0.gguf"
    yield "1B, a token in Q4_0", partial(large_token, timer, file, "q4_0", "none", 14.0)
    yield "SmolLM2, a prompt of 512", partial(smollm2_prompt, timer)
    yield "1B, a prompt of 1,024 in block float", partial(large_prompt, timer, folder)
    yield "8 GiB of weights, in the host's memory", partial(largest, timer, folder)


def main(program: str, folder: str, pattern: str = "") -> int:
    Path(folder).mkdir(parents=True, exist_ok=True)
    failures = 0
    for name, figures in rows(partial(time_model, program), Path(folder)):
        for figure in figures(name) if re.search(pattern, name) else ():
            print(figure, flush=True)
            failures += not figure.passes()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
