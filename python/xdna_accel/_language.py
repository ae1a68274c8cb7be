"""Language models."""

import json
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._options import Device, Numerics, settings

Prompt = str | Sequence[Mapping[str, str]]


def natural(name: str, value: int, bits: int = 32) -> int:
    if not 0 <= operator.index(value) < 2**bits:
        raise ValueError(f"{name} cannot be {value}")
    return operator.index(value)


class Generation(Iterator[str]):
    """An answer, a piece of text at a time. Each piece is computed when it is asked for."""

    def __init__(self, native: _native.Generation) -> None:
        self._native = native

    def __next__(self) -> str:
        while (text := self._native.next()) == "":
            pass
        if text is None:
            raise StopIteration
        return text

    @property
    def report(self) -> dict[str, Any]:
        """The tokens so far and what they cost, as `generate --report` writes it."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report


class LanguageModel:
    """A Hugging Face folder, a name in the Hugging Face cache, or a GGUF file, on a device.

    It keeps its cache from call to call, so a prompt that goes on from the last costs only what
    is new.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        device: Device = "auto",
        numerics: Numerics = "exact",
        *,
        quantize: Literal["fp8", "int8", "int4"] | None = None,
        context: int | None = None,
    ) -> None:
        options = settings(device=device, numerics=numerics)
        context = None if context is None else natural("context", context)
        self._native = _native.LanguageModel(os.fsdecode(model), options, quantize, context)

    def encode(self, prompt: Prompt, *, raw: bool = False) -> list[int]:
        """The tokens of a user's text, or of messages that each have a "role" and a "content".

        They pass through the model's chat template, unless the text is `raw`.
        """
        if isinstance(prompt, str):
            return (
                self._native.encode(prompt) if raw else self._native.encode_chat([("user", prompt)])
            )
        if raw:
            raise ValueError("a raw prompt is one string")
        if not all(
            isinstance(one, Mapping) and {"role", "content"} <= one.keys() for one in prompt
        ):
            raise ValueError('each message needs a "role" and a "content"')
        return self._native.encode_chat([(one["role"], one["content"]) for one in prompt])

    def generate(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> Generation:
        """Answers a prompt, as `encode` takes it. A temperature of 0 takes the likeliest token."""
        most = None if max_tokens is None else natural("max_tokens", max_tokens)
        tokens, seed = self.encode(prompt, raw=raw), natural("seed", seed, 64)
        return Generation(self._native.generate(tokens, most, temperature, top_p, seed))

    def logits(self, tokens: Sequence[int], *, last: bool = False) -> NDArray[np.float32]:
        """A row of logits for what follows each token, or only for what follows the `last`."""
        ids = [natural("a token", token) for token in tokens]
        found = np.frombuffer(self._native.logits(ids, not last), "<f4")
        return found if last else found.reshape(len(ids), -1)
