"""Exports well-known models whole, with their real weights, and runs each against PyTorch.

Each runs in FP32 as it was exported, and with `--numerics bf16`. The exit status is 1 if one takes more
than a submission or is too far from PyTorch, or if BF16 takes over 4 times its floor.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from torch_mlir import fx

Example = tuple[torch.nn.Module, dict[str, torch.Tensor]]

# Relative L2 errors against PyTorch in FP32.
TOLERANCES = {"exact": 1e-3, "bf16": 5e-2}
MOST_TIMES_FLOOR = 4
TOKENS = 128
TEXT = (
    "The river rose all night, and by morning the lower fields were under water. The farmers moved "
    "their sheep to the hill, mended the fences, and waited for the weather to turn. "
)


def token_ids(name: str, sentences: int) -> dict[str, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    padding = "max_length" if tokenizer.pad_token else False
    tokens = tokenizer(
        TEXT * sentences, padding=padding, truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    return {key: tokens[key] for key in ("input_ids", "attention_mask")}


def picture() -> dict[str, torch.Tensor]:
    """Seeded blotches with a little noise, in the range of a normalised photograph."""
    blotches = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), 224, mode="bicubic")
    return {"pixel_values": blotches + 0.1 * torch.randn(1, 3, 224, 224)}


def sentence_encoder(name: str) -> Example:
    return transformers.AutoModel.from_pretrained(name), token_ids(name, 2)


def language_model(name: str) -> Example:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return model, token_ids(name, 5)


def classifier(name: str) -> Example:
    return transformers.AutoModelForImageClassification.from_pretrained(name), picture()


def speech_encoder(name: str) -> Example:
    seconds = np.arange(30 * 16000) / 16000
    chirp = np.sin(2 * np.pi * (200 + 40 * seconds) * seconds) * np.sin(3 * seconds) / 4
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = extract(chirp, sampling_rate=16000, return_tensors="pt")["input_features"]
    return transformers.AutoModel.from_pretrained(name).encoder, {"input_features": features}


MODELS: dict[str, Callable[[str], Example]] = {
    "sentence-transformers/all-MiniLM-L6-v2": sentence_encoder,
    "distilbert/distilgpt2": language_model,
    "google/vit-base-patch16-224": classifier,
    "openai/whisper-tiny": speech_encoder,
    "microsoft/resnet-50": classifier,
}


class FirstOutput(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A Hugging Face model with inputs by position, and one tensor as its result."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(name: str, folder: Path) -> None:
    """Writes the inputs, PyTorch's result, and last the graph."""
    torch.manual_seed(0)
    inner, inputs = MODELS[name](name)
    model = FirstOutput(inner, list(inputs)).eval()
    # torch-mlir looks for every buffer in the state dictionary.
    for part in model.modules():
        part._non_persistent_buffers_set.clear()
    folder.mkdir(parents=True, exist_ok=True)
    for index, value in enumerate(inputs.values()):
        np.save(folder / f"input-{index}.npy", value.numpy())
    with torch.no_grad():
        np.save(folder / "pytorch.npy", model(*inputs.values()).numpy())
        module = fx.export_and_import(model, *inputs.values(), output_type="tosa")
    with (folder / "unfinished").open("wb") as file:
        module.operation.write_bytecode(file)
    (folder / "unfinished").replace(folder / "model.mlirbc")


def run(binary: str, name: str, folder: Path, numerics: str) -> list[str]:
    """Prints a row of the table, and gives what is wrong."""
    inputs, out = sorted(folder.glob("input-*.npy")), folder / numerics
    command: list[str | Path] = [
        binary,
        "run",
        folder / "model.mlirbc",
        *inputs,
        "--numerics",
        numerics,
    ]
    command += ["--device", "sim", "--out", out, "--report", out / "report.json"]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode:
        return [done.stderr.strip()]
    got, wanted = np.load(out / "output-0.npy"), np.load(folder / "pytorch.npy")
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    report = json.loads((out / "report.json").read_text())
    time, floor = report["estimated_warm_seconds"], report["floor_seconds"]
    print(
        f"| {name} | {numerics} | {error:.1e} | {time * 1e3:.2f} ms | {floor * 1e3:.2f} ms "
        f"| {time / floor:.1f} | {report['compile_seconds']:.1f} s |",
        flush=True,
    )
    checks = {
        "too far from PyTorch": error <= TOLERANCES[numerics],
        "more than one submission": report["submissions"] == 1,
        "too slow": numerics == "exact" or time <= MOST_TIMES_FLOOR * floor,
    }
    return [fault for fault, passed in checks.items() if not passed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path, help="where exports are kept for the next run")
    parser.add_argument("--match", default="", help="only models whose name has this text")
    parser.add_argument("--numerics", nargs="*", default=list(TOLERANCES), choices=TOLERANCES)
    options = parser.parse_args()
    names = [name for name in MODELS if options.match in name]
    print(
        "| Model | Numerics | Error | Simulated, warm | Floor | Times floor | Compiling, measured |"
    )
    print("|---|---|---:|---:|---:|---:|---:|")
    faults = []
    for name in names:
        folder = options.folder / name.split("/")[1]
        if not (folder / "model.mlirbc").exists():
            export(name, folder)
        for numerics in options.numerics:
            found = run(options.binary, name, folder, numerics)
            faults += [f"{name}, {numerics}: {fault}" for fault in found]
    print(*faults, sep="\n", file=sys.stderr)
    return int(bool(faults) or not names)


if __name__ == "__main__":
    sys.exit(main())
