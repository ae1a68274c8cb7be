"""work.py DEVICE OUT: the part of work.sh that is in Python."""

import sys
from pathlib import Path
from typing import Literal

import numpy as np
import xdna_accel

device: Literal["sim", "virtio"] = "sim" if sys.argv[1] == "sim" else "virtio"
out = Path(sys.argv[2])

model = xdna_accel.load("model.onnx", device=device)
x = np.random.default_rng(0).integers(-99, 99, (8, 512)).astype("f4")
np.save(out / "load.npy", model.run(x)[0])

# The provider is a library of its own, which must share the device that the model has open.
session = xdna_accel.ort.session("model.onnx", device=device, fallback=False)
np.save(out / "provider.npy", session.run(None, {"x": x})[0])

language = xdna_accel.LanguageModel("language-model", device=device, quantize="fp8")
np.save(out / "logits.npy", language.logits(range(1, 9), last=True))
print(f"Python ran a model, the provider and a language model on {model.device}")
