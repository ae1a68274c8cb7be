"""Follows the manual's recipes for TFLite and ONNX, and compares each result with that format's runtime.

The exporter's tools and xdna-accel must be on PATH.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]

TFLITE = "tosa-converter-for-tflite model.tflite -o model.mlirbc"
ONNX = """
    python examples/fix_onnx_shapes.py model.onnx fixed.onnx batch_size=1 sequence_length=32
    torch-mlir-import-onnx fixed.onnx -o torch.mlir
    torch-mlir-opt torch.mlir --torch-onnx-to-torch-backend-pipeline \
        --torch-backend-to-tosa-backend-pipeline --emit-bytecode -o model.mlirbc
"""
RANDOM = np.random.default_rng(0)


def filled(table: object, **fields: object) -> object:
    vars(table).update(fields)
    return table


def tflite(folder: Path) -> tuple[list[Array], Array]:
    """Writes a fully connected layer and a softmax. Gives inputs, and LiteRT's result."""
    x, weights, bias = (RANDOM.normal(size=n).astype("f4") for n in ((4, 32), (16, 32), 16))
    buffers = [filled(schema.BufferT(), data=data.ravel().view("u1")) for data in (weights, bias)]
    shapes = [(x.shape, 0), (weights.shape, 1), (bias.shape, 2), ((4, 16), 0), ((4, 16), 0)]
    tensors = [
        filled(schema.TensorT(), shape=shape, buffer=buffer, name=f"t{index}", hasRank=True)
        for index, (shape, buffer) in enumerate(shapes)
    ]
    kinds, options = schema.BuiltinOperator, schema.BuiltinOptions
    codes = [
        filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code)
        for code in (kinds.FULLY_CONNECTED, kinds.SOFTMAX)
    ]
    layer = filled(schema.OperatorT(), inputs=[0, 1, 2], outputs=[3])
    filled(layer, builtinOptionsType=options.FullyConnectedOptions)
    filled(layer, builtinOptions=schema.FullyConnectedOptionsT())
    softmax = filled(schema.OperatorT(), opcodeIndex=1, inputs=[3], outputs=[4])
    filled(softmax, builtinOptionsType=options.SoftmaxOptions)
    filled(softmax, builtinOptions=filled(schema.SoftmaxOptionsT(), beta=1.0))
    graph = filled(schema.SubGraphT(), tensors=tensors, operators=[layer, softmax])
    model, builder = schema.ModelT(), flatbuffers.Builder()
    filled(model, version=3, operatorCodes=codes, buffers=[schema.BufferT(), *buffers])
    filled(model, subgraphs=[filled(graph, inputs=[0], outputs=[4])])
    builder.Finish(model.Pack(builder), b"TFL3")
    (folder / "model.tflite").write_bytes(builder.Output())

    runtime = Interpreter(str(folder / "model.tflite"))
    runtime.allocate_tensors()
    runtime.set_tensor(0, x)
    runtime.invoke()
    return [x], runtime.get_tensor(4)


def onnx(folder: Path) -> tuple[list[Array], Array]:
    """Fetches MiniLM, of opset 11 and with dynamic shapes. Gives inputs, and ONNX's own result."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copy(path, folder / "model.onnx")
    ids = RANDOM.integers(1000, 20000, (1, 32))
    inputs = [ids, (np.arange(32)[None] < 25).astype("i8"), 0 * ids]
    runtime = ReferenceEvaluator(str(folder / "model.onnx"))
    return inputs, runtime.run(None, dict(zip(runtime.input_names, inputs, strict=True)))[0]


def main() -> int:
    errors = []
    for prepare, recipe in ((tflite, TFLITE), (onnx, ONNX)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "examples").symlink_to(Path("examples").resolve())
            inputs, wanted = prepare(folder)
            for index, value in enumerate(inputs):
                np.save(folder / f"input-{index}.npy", value)
            run = "xdna-accel run model.mlirbc input-*.npy --device sim --out ."
            subprocess.run(["sh", "-ec", f"{recipe}\n{run}"], cwd=folder, check=True)
            got = np.load(folder / "output-0.npy")
        errors.append(float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)))
        print(f"{prepare.__name__}: relative L2 error {errors[-1]:.1e}")
    return 0 if all(error < 1e-3 for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
