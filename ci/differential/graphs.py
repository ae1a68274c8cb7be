"""TOSA graphs, and their two file formats."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes as md
import numpy as np
from numpy.typing import ArrayLike, NDArray
from tosa_tools import tosa_serializer as ts

Array = NDArray[Any]

BOOL, I8, I16, I32, I48 = "BOOL", "INT8", "INT16", "INT32", "INT48"
E4, E5, BF, F16, F32 = "FP8E4M3", "FP8E5M2", "BF16", "FP16", "FP32"
NUMPY: dict[str, Any] = {
    BOOL: np.bool_,
    I8: np.int8,
    I16: np.int16,
    I32: np.int32,
    I48: np.int64,
    E4: md.float8_e4m3fn,
    E5: md.float8_e5m2,
    BF: md.bfloat16,
    F16: np.float16,
    F32: np.float32,
}
MLIR = {
    BOOL: "i1",
    I8: "i8",
    I16: "i16",
    I32: "i32",
    I48: "i48",
    E4: "f8E4M3FN",
    E5: "f8E5M2",
    BF: "bf16",
    F16: "f16",
    F32: "f32",
}
WIDE = [BF, F16, F32]
FLOATS = [E4, E5, *WIDE]
INTEGERS = [I8, I16, I32]
PIXELS = [I8, I16, *FLOATS]
TYPES = [BOOL, *INTEGERS, *FLOATS]
LIMITS = {dtype: md.finfo(NUMPY[dtype]) for dtype in FLOATS}  # type: ignore[no-untyped-call]
CASTS = {
    BOOL: [I8, I16, I32],
    I8: [BOOL, I16, I32, *WIDE],
    I16: [BOOL, I8, I32, *WIDE],
    I32: [BOOL, I8, I16, *WIDE],
    E4: WIDE,
    E5: WIDE,
    BF: [I8, I16, I32, E4, E5, F32],
    F16: [I8, I16, I32, E4, E5, F32],
    F32: [I8, I16, I32, E4, E5, BF, F16],
}
LARGEST = {BOOL: 1, I8: 128, I16: 1 << 15, I32: 1 << 31, I48: 1 << 47}
FUNCTIONS = ["EXP", "RECIPROCAL", "RSQRT", "ERF", "TANH", "SIGMOID", "LOG", "SIN", "COS"]
CONVOLUTIONS = ["CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "CONV3D"]
SUMS = ["MATMUL", *CONVOLUTIONS, "REDUCE_SUM", "AVG_POOL2D"]
MOVES = ["TRANSPOSE", "RESHAPE", "SLICE", "CONCAT", "PAD", "IDENTITY", "REVERSE", "TILE"]


@dataclass(eq=False)
class Tensor:
    """An input (`value`), a constant (`value` and `constant`), or the result of an operator."""

    shape: tuple[int, ...]
    dtype: str
    op: str = ""
    operands: list["Operand"] = field(default_factory=list)  # tensors, and lists for shape operands
    attributes: dict[str, Any] = field(default_factory=dict)
    value: Array = field(default_factory=lambda: np.empty(0))
    constant: bool = False
    bound: int = 0  # of an integer's magnitude, so that no INT32 overflows

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def tensors(self) -> list["Tensor"]:
        return [operand for operand in self.operands if isinstance(operand, Tensor)]


Operand = Tensor | list[int]


def leaf(value: ArrayLike, dtype: str, constant: bool = False) -> Tensor:
    value = np.asarray(value).astype(NUMPY[dtype])
    bound = 0 if dtype in FLOATS else int(abs(value.astype("i8")).max())
    return Tensor(value.shape, dtype, value=value, constant=constant, bound=bound)


def scalar(number: int, dtype: str) -> Tensor:
    return leaf([number], dtype, True)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def stored(t: Tensor) -> Array:
    """A value as files hold it: as bits, where NumPy lacks the type."""
    return bits(t.value) if t.dtype in (E4, E5, BF) else t.value


class Graph:
    def __init__(self, outputs: Iterable[Tensor], unused: Iterable[Tensor] = ()) -> None:
        self.outputs, self.unused = list(outputs), list(unused)
        self.tensors: list[Tensor] = []
        seen, stack = set(), [(tensor, False) for tensor in reversed(self.unused + self.outputs)]
        while stack:
            tensor, ready = stack.pop()
            if ready:
                self.tensors.append(tensor)
            elif tensor not in seen:
                seen.add(tensor)
                stack += [(tensor, True), *((each, False) for each in reversed(tensor.tensors))]
        self.names = {tensor: f"t{index}" for index, tensor in enumerate(self.tensors)}
        self.inputs = [t for t in self.tensors if not t.op and not t.constant]
        self.results = [t for t in self.tensors if t.op]

    def mlir(self) -> bytes:
        def kind(t: Operand) -> str:
            if isinstance(t, list):
                return f"!tosa.shape<{len(t)}>"
            return "tensor<" + "".join(f"{n}x" for n in t.shape) + MLIR[t.dtype] + ">"

        def attribute(t: Tensor, key: str, value: object) -> str:
            if isinstance(value, np.ndarray):
                number = f"0x{bits(value)[0]:X}" if t.dtype in FLOATS else value[0]
                return f"{number} : {MLIR[t.dtype]}"
            if isinstance(value, list):
                return f"array<{'i32' if key == 'perms' else 'i64'}: {str(value)[1:-1]}>"
            if isinstance(value, bool):
                return str(value).lower()
            if isinstance(value, int):
                return f"{value} : i32"
            if key == "mode":
                return f"#tosa.resize_mode<{str(value).replace('NEAREST', 'NEAREST_NEIGHBOR')}>"
            return MLIR.get(str(value)) or f"#tosa.{key}<{value}>"

        def listed(tensors: list[Tensor]) -> tuple[str, str]:
            return ", ".join(f"%{self.names[t]}" for t in tensors), ", ".join(map(kind, tensors))

        arguments = ", ".join(f"%{self.names[t]}: {kind(t)}" for t in self.inputs)
        lines = [f"func.func @main({arguments}) -> ({listed(self.outputs)[1]}) {{"]
        for t, name in self.names.items():
            if t.constant:
                data = f'"0x{t.value.tobytes().hex()}"'
                if t.dtype == BOOL or t.dtype not in FLOATS and t.size <= 8:
                    data = str(t.value.tolist()).lower()
                lines.append(
                    f'  %{name} = "tosa.const"() <{{values = dense<{data}> : {kind(t)}}}> : () -> {kind(t)}'
                )
            elif t.op:
                operands = []
                for index, operand in enumerate(t.operands):
                    operands.append(
                        f"%{name}_{index}"
                        if isinstance(operand, list)
                        else f"%{self.names[operand]}"
                    )
                    if isinstance(operand, list):
                        values = f"dense<{operand or ''}> : tensor<{len(operand)}xindex>"
                        lines.append(
                            f'  {operands[-1]} = "tosa.const_shape"() <{{values = {values}}}> : () -> {kind(operand)}'
                        )
                pairs = ", ".join(
                    f"{key} = {attribute(t, key, value)}" for key, value in t.attributes.items()
                )
                lines.append(
                    f'  %{name} = "tosa.{t.op.lower()}"({", ".join(operands)}) {pairs and f"<{{{pairs}}}> "}'
                    f": ({', '.join(map(kind, t.operands))}) -> {kind(t)}"
                )
        return "\n".join([*lines, "  return " + " : ".join(listed(self.outputs)), "}\n"]).encode()

    def flatbuffer(self) -> bytes:
        def argument(key: str, value: object) -> object:
            if isinstance(value, np.ndarray):
                return list(value.tobytes())
            enums = {
                "nan_mode": ts.NanPropagationMode,
                "rounding_mode": ts.RoundingMode,
                "acc_type": ts.DType,
                "mode": ts.ResizeMode,
            }
            return getattr(enums[key], str(value)) if key in enums else value

        serializer = ts.TosaSerializer("", ts.ConstMode.EMBED, 1, 0, 0, False)
        block, made = serializer.currRegion.currBasicBlock, {}
        for t, name in self.names.items():
            if t.constant:
                made[t] = serializer.addConst(
                    list(t.shape), getattr(ts.DType, t.dtype), t.value.reshape(-1), name
                )
                continue
            made[t] = block.addTensor(name, list(t.shape), getattr(ts.DType, t.dtype))
            if not t.op:
                serializer.addInputTensor(made[t])
                continue
            operands = []
            for index, operand in enumerate(t.operands):
                operands.append(
                    f"{name}_{index}" if isinstance(operand, list) else self.names[operand]
                )
                if isinstance(operand, list):
                    serializer.addConst(
                        [len(operand)], ts.DType.SHAPE, np.array(operand, "i8"), operands[-1]
                    )
            attributes = ts.TosaSerializerAttribute()
            method = next(
                m for m in dir(attributes) if m.upper() == t.op.replace("_", "") + "ATTRIBUTE"
            )
            getattr(attributes, method)(*(argument(*pair) for pair in t.attributes.items()))
            serializer.addOperator(getattr(ts.Op, t.op), operands, [name], attributes)
        for t in self.outputs:
            serializer.addOutputTensor(made[t])
        return bytes(serializer.serialize())
