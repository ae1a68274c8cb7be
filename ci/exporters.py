"""Follows the manual's recipe for TFLite, and compares the result with LiteRT's.

The exporter's tools and xdna-accel must be on PATH.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

Array = NDArray[Any]

TFLITE = "tosa-converter-for-tflite model.tflite -o model.mlirbc"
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


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inputs, wanted = tflite(folder)
        for index, value in enumerate(inputs):
            np.save(folder / f"input-{index}.npy", value)
        run = "xdna-accel run model.mlirbc input-*.npy --device sim --out ."
        subprocess.run(["sh", "-ec", f"{TFLITE}\n{run}"], cwd=folder, check=True)
        got = np.load(folder / "output-0.npy")
    error = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
    print(f"relative L2 error {error:.1e}")
    return 0 if error < 1e-3 else 1


if __name__ == "__main__":
    sys.exit(main())
