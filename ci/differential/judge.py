"""Holds each operator to Arm's reference model, on the operands that the product gave it."""

import math
import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from graphs import (
    BF,
    CONVOLUTIONS,
    F32,
    FLOATS,
    FUNCTIONS,
    I32,
    I48,
    LIMITS,
    MOVES,
    NUMPY,
    SUMS,
    Array,
    Graph,
    Operand,
    Tensor,
    leaf,
    stored,
)
from tosa_tools import tosa_reference_model as model

Values = dict[Tensor, Array]
# A function is computed on its operands, and a sum on their magnitudes too.
CHANGES: list[Callable[[Array], Array]] = [np.array, np.abs]


class Fault(Exception):
    """Its arguments are a kind and a description."""


def reference(graph: Graph) -> list[Array]:
    """Arm's results, from a child process, since the model aborts on some errors."""

    def child() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        raw = [stored(t) for t in graph.inputs]
        outputs, status = model.run(graph.flatbuffer(), raw)
        sender.send((str(status), [output.tobytes() for output in outputs]))

    receiver, sender = multiprocessing.Pipe(False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        status, outputs = receiver.recv()
    except EOFError:
        status = "crashed"
    process.join()
    # OpenMP registers each process there, and a forked child never takes its entry out.
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{process.pid}_{os.getuid()}").unlink(missing_ok=True)
    if not status.endswith("TOSA_VALID"):
        raise Fault("reference", f"Arm's model says {status}")
    return [
        np.frombuffer(data, NUMPY[t.dtype]).reshape(t.shape)
        for data, t in zip(outputs, graph.outputs, strict=True)
    ]


def alone(t: Tensor, values: Values, change: Callable[[Array], Array] | None = None) -> Tensor:
    """One operator on the given operands. With `change`, in FP32 on what that makes of them."""

    def operand(x: Operand) -> Operand:
        if isinstance(x, list):
            return x
        if x.op and x.dtype == I48:
            return alone(x, values)
        value = values.get(x, x.value)
        return (
            leaf(change(value.astype("f4")), F32, x.constant)
            if change
            else leaf(value, x.dtype, x.constant)
        )

    attributes = {k: F32 if change and k == "acc_type" else v for k, v in t.attributes.items()}
    return Tensor(
        t.shape, F32 if change else t.dtype, t.op, [operand(x) for x in t.operands], attributes
    )


def is_sum(t: Tensor) -> bool:
    return t.op in SUMS or t.attributes.get("mode") == "BILINEAR"


def terms_of(t: Tensor) -> int:
    """How many numbers each element of a sum or a product is made from."""
    first = t.tensors[0]
    if t.op in CONVOLUTIONS:
        return t.tensors[1].size // t.shape[-1]
    known = {"MATMUL": first.shape[-1], "RESIZE": 4}
    return known.get(t.op) or math.prod(t.attributes.get("kernel", [first.size // t.size]))


def acceptable(
    t: Tensor, operands: list[Array], got: Array, want: Array, magnitudes: Array
) -> Array:
    """Which elements of a float result are close enough to Arm's. All arrays are FP64."""
    info = LIMITS[t.dtype]
    epsilon, tiny, largest = float(info.eps), float(info.tiny), float(info.max)
    same: Array = (got == want) | np.isnan(got) & np.isnan(want)
    if t.op in [*MOVES, "SELECT", "GATHER", "SCATTER"] or t.attributes.get("mode") == "NEAREST":
        return np.asarray(same & ((np.signbit(got) == np.signbit(want)) | np.isnan(want)))
    if is_sum(t):
        terms = terms_of(t)
        flushed = sum(abs(x[np.isfinite(x)]).max(initial=0) for x in operands) * terms * 2.0**-125
        allowed = epsilon * abs(want) + (terms + 2) * 2.0**-22 * magnitudes + flushed + tiny
        # TOSA sets no limit where the bound overflows, but a NaN must stay one.
        unbounded = ~(magnitudes + allowed < largest) & (np.isnan(got) | ~np.isnan(magnitudes))
        return np.asarray(same | (abs(got - want) <= allowed) | unbounded)
    if t.op == "REDUCE_PRODUCT":
        return np.asarray(abs(got - want) <= (epsilon + terms_of(t) * 2.0**-23) * abs(want))
    if t.op in [*FUNCTIONS, "POW"]:
        x = operands[0]
        # How much a rounding of the argument is magnified.
        steepness = {"EXP": x, "SIGMOID": x, "POW": operands[-1] * np.log(x)}.get(t.op, 0 * want)
        floor = {"TANH": 2, "SIN": 2 * abs(x), "COS": 2 * abs(x)}.get(t.op, 0)
        allowed = epsilon * ((8 + 4 * abs(np.nan_to_num(steepness))) * abs(want) + floor)
        same |= (
            abs(np.clip(got, -largest, largest) - np.clip(want, -largest, largest))
            <= np.nan_to_num(allowed, posinf=0) + tiny
        )
        return np.asarray(same | (x != 0) & (abs(x) < tiny))
    if t.dtype in (BF, F32):  # subnormals may be flushed, in operands and in results
        same |= (got == 0) & (abs(want) <= tiny)
        for x in operands[:2] if t.op in ("ADD", "SUB", "MUL") else []:
            same |= (x != 0) & (abs(x) < tiny)
    return same


def pads_non_finite(t: Tensor, values: Values) -> bool:
    """Arm's model skips padding, but TOSA lets it be multiplied (tosa_extra_multiplies): 0 x Inf is NaN."""
    if t.op not in CONVOLUTIONS or t.dtype == I32 or not any(t.attributes.get("pad", [1])):
        return False
    return not np.isfinite(values.get(t.tensors[1], t.tensors[1].value)).all()


def judge(graph: Graph, values: Values) -> None:
    """Holds each operator's result in `values` to Arm's model."""
    singles = {}
    # Arm's Python binding cannot return INT48, so that is judged with the RESCALE that reads it.
    for t in (t for t in graph.results if t.dtype != I48):
        if t.dtype in FLOATS and (is_sum(t) or t.op in [*FUNCTIONS, "POW", "REDUCE_PRODUCT"]):
            singles[t] = [alone(t, values, change) for change in CHANGES[: 1 + is_sum(t)]]
        else:
            singles[t] = [alone(t, values)]
        if t.op == "CAST" and t.dtype not in FLOATS and t.tensors[0].dtype in FLOATS:
            source = singles[t][0].tensors[0].value
            source[np.isnan(source)] = 0
    together = Graph(single for each in singles.values() for single in each)
    answers = dict(zip(together.outputs, reference(together), strict=True))
    for t, each in singles.items():
        operands = [values.get(x, x.value).astype("f8") for x in t.tensors]
        got, want, magnitudes = (
            array.astype("f8") for array in (values[t], answers[each[0]], answers[each[-1]])
        )
        if t.dtype in FLOATS:
            right = acceptable(t, operands, got, want, magnitudes) | np.isnan(
                got
            ) & pads_non_finite(t, values)
        else:
            right = (got == want) | (t.op == "CAST" and np.isnan(operands[0]))
        if not right.all():
            at = tuple(np.argwhere(~right)[0].tolist())
            raise Fault(
                f"wrong {t.op}",
                f"{graph.names[t]} {t.dtype}{list(t.shape)}: {(~right).sum()} wrong; "
                f"{list(at)} is {got[at]}, and Arm's model gives {want[at]}",
            )
