"""Holds language models to transformers, and to llama.cpp on the same GGUF file.

Arguments: a folder for the models, and optionally a pattern that picks rows.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import llm_models as models
import numpy as np
import torch
import transformers
import xdna_accel
from llm_models import Array

Row = tuple[str, Callable[[], tuple[str, bool]]]
Quantize = Literal["fp8", "int8", "int4"] | None

# The opening of Pride and Prejudice, by Jane Austen, which is in the public domain.
TEXT = """It is a truth universally acknowledged, that a single man in possession of a good \
fortune, must be in want of a wife.

However little known the feelings or views of such a man may be on his first entering a \
neighbourhood, this truth is so well fixed in the minds of the surrounding families, that he is \
considered as the rightful property of some one or other of their daughters.

"My dear Mr. Bennet," said his lady to him one day, "have you heard that Netherfield Park is let \
at last?"

Mr. Bennet replied that he had not.

"But it is," returned she; "for Mrs. Long has just been here, and she told me all about it."

Mr. Bennet made no answer.

"Do not you want to know who has taken it?" cried his wife impatiently.

"You want to tell me, and I have no objection to hearing it."

This was invitation enough.

"Why, my dear, you must know, Mrs. Long says that Netherfield is taken by a young man of large \
fortune from the north of England; that he came down on Monday in a chaise and four to see the \
place, and was so much delighted with it that he agreed with Mr. Morris immediately."
"""
PROMPTS = [TEXT[:200], "In 2024,  café au lait cost 3.50\n€!"]
POSITIONS = 256
# The most mean KL divergence. Those of quantised forms only catch a change for the worse.
DIVERGENCES: dict[Quantize, float] = {None: 0.005, "int8": 0.02, "fp8": 0.03, "int4": 0.35}
MOST_ERROR = 0.03


def relative_error(found: Array, wanted: Array) -> float:
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def divergence(found: Array, wanted: Array) -> float:
    ours, theirs = (torch.from_numpy(x).double().log_softmax(-1) for x in (found, wanted))
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())


def by_transformers(folder: Path, tokens: list[int]) -> Array:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits: Array = model(torch.tensor([tokens])).logits[0].numpy()
    return logits


def by_llama_cpp(file: Path, prompt: str) -> tuple[list[int], Array]:
    """The prompt's tokens, and the logits after the last."""
    with tempfile.TemporaryDirectory() as folder:
        saving = ["--save-logits", "--logits-output-dir", folder]
        command = [models.llama_cpp("llama-debug"), "-m", str(file), "-p", prompt, *saving]
        subprocess.run(command, check=True, capture_output=True)
        stem = f"{folder}/llamacpp-{file.stem}"
        return np.fromfile(f"{stem}-tokens.bin", "<i4").tolist(), np.fromfile(f"{stem}.bin", "<f4")


def smollm2(quantize: Quantize) -> tuple[str, bool]:
    folder = models.download()
    model = xdna_accel.LanguageModel(folder, "sim", quantize=quantize)
    tokens = model.encode(TEXT, raw=True)[:POSITIONS]
    found = divergence(model.logits(tokens), by_transformers(folder, tokens))
    words = f"mean KL divergence {found:.4f} over {len(tokens)} positions"
    return words, found <= DIVERGENCES[quantize] and len(tokens) == POSITIONS


def small(folder: Path) -> tuple[str, bool]:
    model = xdna_accel.LanguageModel(folder, "sim")
    chat = [{"role": "user", "content": PROMPTS[0]}]
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    wanted = by_transformers(folder, tokens)
    last = relative_error(model.logits(tokens, last=True), wanted[-1])
    found = max(last, relative_error(model.logits(tokens), wanted))
    return f"logits within {found:.2%}", found <= MOST_ERROR and model.encode(chat) == tokens


def gguf(file: Path, quantized: Callable[[], Path]) -> tuple[str, bool]:
    """llama.cpp rounds activations to 8 bits for narrow weights. So the file is also widened to
    FP32 for it, and its distance from itself is what rounding allows."""
    file = file if file.exists() else quantized()
    model, errors, own = xdna_accel.LanguageModel(file, "sim"), [], []
    with tempfile.TemporaryDirectory() as folder:
        wide = f"{folder}/wide.gguf"
        widen = [models.llama_cpp("llama-quantize"), "--allow-requantize", str(file), wide, "F32"]
        subprocess.run(widen, check=True, capture_output=True)
        for prompt in PROMPTS:
            (tokens, theirs), exact = (
                by_llama_cpp(file, prompt),
                by_llama_cpp(Path(wide), prompt)[1],
            )
            if model.encode(prompt, raw=True) != tokens:
                return f"other tokens for {prompt!r}", False
            ours = model.logits(tokens, last=True)
            errors.append([relative_error(ours, theirs), relative_error(ours, exact)])
            own.append(relative_error(theirs, exact))
    (direct, widened), allowed = np.max(errors, axis=0), max(own)
    words = f"the same tokens; logits within {direct:.2%}, and {widened:.2%} of its FP32"
    return f"{words}, from which it is {allowed:.2%}", widened <= MOST_ERROR >= direct - allowed


def rows(folder: Path) -> Iterator[Row]:
    for architecture in models.ARCHITECTURES:
        model = models.small(architecture, folder / architecture)
        yield f"small {architecture}", partial(small, model)
        wide = models.to_gguf(model, folder / f"{architecture}.F16.gguf")
        for kind in ("F16", "BF16", *models.KINDS, "Q4_K_M"):
            file = folder / f"{architecture}.{kind}.gguf"
            make = partial(models.quantized, wide, kind)
            make = partial(models.to_gguf, model, file, kind) if kind == "BF16" else make
            yield file.name, partial(gguf, file, make)
    wide = folder / "smollm2.F16.gguf"
    wide = wide if wide.exists() else models.to_gguf(models.download(), wide)
    file = folder / "smollm2.Q4_K_M.gguf"
    yield file.name, partial(gguf, file, partial(models.quantized, wide, "Q4_K_M"))
    for quantize in DIVERGENCES:
        yield f"SmolLM2 in {quantize or 'bf16'}", partial(smollm2, quantize)


def main(folder: str, pattern: str = "") -> int:
    transformers.logging.disable_progress_bar()
    failures = 0
    for name, check in rows(Path(folder)):
        if re.search(pattern, name):
            words, passed = check()
            print(f"{name:22} {words}{'' if passed else ': FAILED'}", flush=True)
            failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
