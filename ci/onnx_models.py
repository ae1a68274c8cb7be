"""Runs whole ONNX models by the command line, by `load` and by the provider, each against a judge.

Usage: onnx_models.py XDNA_ACCEL FAMILIES [CHECK...]. Every time for the NPU is simulated.
"""

import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import xdna_accel
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime import quantization
from safetensors.numpy import load_file
from tokenizers import Tokenizer

Array = NDArray[Any]
# What was looked at, what was found, and whether that is good.
Finding = tuple[str, str, bool]

BINARY, FAMILIES = sys.argv[1], Path(sys.argv[2])
HEADER = '<ir_version: 10, opset_import: ["": 20]> graph'
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums a musical instrument.",
    "The central bank raised interest rates.",
    "Borrowing money just became more expensive.",
]


def error(found: Array, wanted: Array) -> float:
    if found.shape != wanted.shape:
        return np.inf
    return float(np.linalg.norm(found.astype("f8") - wanted) / np.linalg.norm(wanted))


def on_cpu(model: Path | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Without this, its INT8 sums saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def by_command_line(model: Path, inputs: dict[str, Array]) -> tuple[list[Array], dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        for index, array in enumerate(inputs.values()):
            np.save(f"{scratch}/{index}.npy", array)
        files = [f"{name}={scratch}/{index}.npy" for index, name in enumerate(inputs)]
        flags = ["--device", "sim", "--out", scratch, "--report", f"{scratch}/report.json"]
        subprocess.run([BINARY, "run", model, *files, *flags], check=True, capture_output=True)
        outputs = sorted(Path(scratch).glob("output-*"), key=lambda path: int(path.stem[7:]))
        return list(map(np.load, outputs)), json.loads(Path(scratch, "report.json").read_text())


def families() -> Iterator[Finding]:
    """Each within 0.1% of PyTorch, and whole on the device."""
    if not FAMILIES.exists():
        print(f"ignored, needs {FAMILIES}: the exported families")
        return
    paths = sorted(FAMILIES.glob("onnx/*.onnx"))
    yield "families", f"{len(paths)} models", bool(paths)
    for path in paths:
        data = np.load(FAMILIES / "data" / f"{path.stem}.npz")
        given, wanted = ([data[n] for n in data if n.startswith(stem)] for stem in ("in", "out"))
        model = xdna_accel.load(path, "sim")
        inputs = {
            each.name: x.astype(each.dtype) for each, x in zip(model.inputs, given, strict=True)
        }
        session = xdna_accel.ort.session(path, "sim", fallback=False)
        routes = by_command_line(path, inputs)[0], model.run(**inputs), session.run(None, inputs)
        errors = [max(map(error, outputs, wanted)) for outputs in routes]
        is_whole = all(len(outputs) == len(wanted) for outputs in routes)
        yield path.stem, ", ".join(f"{e:.1e}" for e in errors), is_whole and max(errors) <= 1e-3


def cosines(tokens: Array, mask: Array) -> Array:
    means = (tokens * mask[..., None]).sum(1)
    units = means / np.linalg.norm(means, axis=1, keepdims=True)
    return np.asarray(units @ units.T)


def minilm() -> Iterator[Finding]:
    """The published file, with its dynamic dimensions."""
    path = hf_hub_download(MINILM, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    ids = np.array([encoding.ids for encoding in tokenizer.encode_batch(SENTENCES)])
    assert ids.shape == (4, 128)
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    wanted = cosines(on_cpu(path).run(None, inputs)[0], np.sign(ids))

    def differs(tokens: Array) -> tuple[str, bool]:
        difference = np.abs(cosines(tokens, np.sign(ids[:, : tokens.shape[1]])) - wanted).max()
        return f"cosines differ by {difference:.1e}", difference <= 0.01

    short = {name: array[:, :12] for name, array in inputs.items()}
    yield "MiniLM, exact", *differs(xdna_accel.load(path, "sim").run(**short)[0])
    session = xdna_accel.ort.session(path, "sim", "bf16", fallback=False)
    yield "MiniLM, bf16, by the provider", *differs(session.run(None, short)[0])
    model = xdna_accel.load(path, "sim", "bf16")
    each = [model.run(**{name: x[[row]] for name, x in inputs.items()})[0] for row in range(4)]
    yield "MiniLM, bf16", *differs(np.concatenate(each))
    seconds = (model.report or {})["estimated_warm_seconds"]
    yield "MiniLM, bf16, 128 tokens", f"{1e3 * seconds:.2f} ms simulated", seconds <= 1.5e-3


def resnet_18() -> onnx.ModelProto:
    """With timm's weights, and each batch normalisation folded into its convolution."""
    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    constants = {"fc.w": stored["fc.weight"], "fc.b": stored["fc.bias"]}
    lines: list[str] = []

    def add(op: str, *inputs: str) -> str:
        lines.append(f"t{len(lines)} = {op}({', '.join(inputs)})".replace(".", "_"))
        return f"t{len(lines) - 1}"

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        factor = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        weights = constants[f"{name}.w"] = stored[f"{name}.weight"] * factor[:, None, None, None]
        constants[f"{name}.b"] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * factor
        op = f"Conv<strides={[stride] * 2}, pads={[weights.shape[2] // 2] * 4}>"
        return add(op, x, f"{name}.w", f"{name}.b")

    x = add("Relu", conv("x", "conv1", "bn1", 2))
    x = add("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>", x)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        stride = 1 + (f"{block}.downsample.0.weight" in stored)
        y = add("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = x if stride == 1 else conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", conv(y, f"{block}.conv2", f"{block}.bn2"), x))
    y = add("Gemm<transB=1>", add("Flatten", add("GlobalAveragePool", x)), "fc.w", "fc.b")
    text = f"{HEADER} (float[1, 3, 224, 224] x) => (float[1, 1000] {y}) {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(text)
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name.replace(".", "_")))
    return model


def patterns() -> list[Array]:
    """Pictures that a classifier tells apart: stripes, checks, rings, dots and rays."""
    y, x = np.mgrid[-1:1:224j, -1:1:224j]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    waves = [
        np.sin(30 * x),
        np.sin(12 * x) * np.sin(12 * y),
        np.sin(25 * radius),
        np.sin(16 * angle),
    ]
    waves += [np.cos(40 * x) + np.cos(40 * y) - 1, np.sin(20 * radius + 3 * angle), 0.6 - radius]
    tints = np.random.default_rng(16).uniform(0.5, 2, (len(waves), 1, 3, 1, 1))
    return [(np.sign(wave) * tint).astype("f4") for wave, tint in zip(waves, tints, strict=True)]


def quantised() -> Iterator[Finding]:
    """In both of ONNX Runtime's forms."""
    logging.disable(logging.WARNING)
    pictures = [{"x": picture} for picture in patterns()]
    kinds, forms = quantization.QuantType, quantization.QuantFormat
    for form, activations, per_channel in [
        (forms.QDQ, kinds.QInt8, False),
        (forms.QOperator, kinds.QUInt8, True),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            path, samples = Path(scratch, "quantised.onnx"), iter(pictures)
            reader = type("Reader", (), {"get_next": lambda _, rest=samples: next(rest, None)})()
            quantization.quantize_static(
                resnet_18(),
                path,
                reader,
                form,
                per_channel=per_channel,
                activation_type=activations,
            )
            report = by_command_line(path, pictures[0])[1]
            model, judge = xdna_accel.load(path, "sim"), on_cpu(path)
            pairs = [(model.run(**x)[0], judge.run(None, x)[0]) for x in pictures]
        products = [layer["name"] for layer in report["layers"] if " x " in layer["name"]]
        in_int8 = sum(name.count("INT8[") >= 2 for name in products)
        same = sum(found.argmax() == wanted.argmax() for found, wanted in pairs)
        words = (
            f"{in_int8} of {len(products)} products in INT8; {same} of {len(pairs)} the same class"
        )
        classes = len({wanted.argmax() for _, wanted in pairs})
        words += f", of {classes} seen"
        words += f"; error {max(error(*pair) for pair in pairs):.1%}"
        words += f"; {1e3 * report['estimated_warm_seconds']:.2f} ms simulated"
        is_good = 0 < in_int8 == len(products) and same == len(pairs) and classes > 2
        yield f"ResNet, {form}, {activations}", words, is_good


def overhead() -> Iterator[Finding]:
    """All that the calling thread does in a run, Rust's part included. Waiting is not counted."""
    text = HEADER + "(float[8] x) => (float[8] y) { y = Neg(x) }"
    model = xdna_accel.load(onnx.parser.parse_model(text).SerializeToString(), "sim")
    x, times = np.ones(8, "f4"), []
    for _ in range(200):
        start = time.thread_time()
        outputs = model.run(x)
        times.append(time.thread_time() - start)
        assert (outputs[0] == -1).all()
    seconds = statistics.median(times)
    yield "A warm run", f"{1e6 * seconds:.0f} µs of host time, measured", seconds <= 50e-6


def main() -> int:
    checks = {check.__name__: check for check in (families, minilm, quantised, overhead)}
    failures = 0
    for name in sys.argv[3:] or checks:
        for subject, words, is_good in checks[name]():
            print(f"{'ok' if is_good else 'FAILED'}: {subject}: {words}", flush=True)
            failures += not is_good
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
