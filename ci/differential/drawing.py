"""Random tensors, and operands of a given shape and type."""

import math
import random
from collections.abc import Sequence

import numpy as np
from graphs import (
    BOOL,
    CASTS,
    F32,
    FLOATS,
    I8,
    I16,
    I32,
    I48,
    LARGEST,
    LIMITS,
    NUMPY,
    Array,
    Operand,
    Tensor,
    bits,
    leaf,
    scalar,
)

Shape = Sequence[int]


class Drawing:
    """The tensors drawn so far, and the ways to draw another."""

    def __init__(self, seed: int) -> None:
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pool: list[Tensor] = []
        self.pick, self.between = self.random.choice, self.random.randint
        self.style = self.pick(["normal", "normal", "whole", "special", "codes"])
        self.limit = self.pick([300, 2000, 2000, 8000, 8000, 40000])
        self.constants = self.pick([0, 0.3, 0.5, 0.8])

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def extent(self, most: int) -> int:
        sizes = self.pick(
            [
                [1, 1, 2, 3, 4],
                [2, 3, 4, 5, 6, 7, 8, 9],
                [8, 16, 32, 64, 128, 256, 512],
                [11, 12, 13, 15, 17, 20, 24, 31, 33, 49, 50, 63, 65, 67, 97, 100, 127, 129],
                [1, self.between(1, max(1, most)), 257, 513, 1023, 1025, 2048, 2049, 2112, 4099],
            ]
        )
        return self.pick([n for n in sizes if n <= most] or [self.between(1, max(1, most))])

    def dimensions(self, rank: int) -> list[int]:
        shape: list[int] = []
        for _ in range(rank):
            shape.append(
                self.extent(self.limit // math.prod(shape) // 2 ** (rank - len(shape) - 1))
            )
        self.random.shuffle(shape)
        return shape

    def data(self, shape: tuple[int, ...], dtype: str) -> Array:
        if dtype not in FLOATS:
            top = min(LARGEST[dtype], self.pick([4, 128, 128, 1 << 15, 1 << 20, 1 << 29]))
            return self.numbers.integers(*((0, 2) if dtype == BOOL else (-top, top)), shape)
        if self.style == "whole":
            return self.numbers.integers(-3, 4, shape).astype("f4")
        value = np.asarray(self.numbers.normal(size=shape) * self.pick([0.1, 1, 1, 4])).astype(
            NUMPY[dtype]
        )
        info, rare = (
            LIMITS[dtype],
            self.numbers.random(shape) < self.pick([0, 0.002, 0.02, 0.3]),
        )
        if self.style == "special":
            odd = np.array(
                [
                    np.nan,
                    np.inf,
                    0,
                    0,
                    float(info.smallest_subnormal),
                    float(info.tiny) / 2,
                    float(info.tiny),
                    float(info.max),
                ]
            )
            value[rare] = (
                self.numbers.choice(odd, rare.sum()) * self.numbers.choice([-1, 1], rare.sum())
            ).astype(value.dtype)
        elif self.style == "codes":
            bits(value)[rare] = self.numbers.integers(0, 1 << 8 * value.itemsize, rare.sum())
        return value

    def fresh(self, shape: Shape, dtype: str) -> Tensor:
        tensor = leaf(self.data(tuple(shape), dtype), dtype, self.chance(self.constants))
        self.pool.append(tensor)
        return tensor

    def operand(self, shape: Shape, dtype: str) -> Tensor:
        """An existing tensor, or a new one that may come through a CAST, TRANSPOSE, SLICE or RESHAPE."""
        shape = tuple(shape)
        known = [t for t in self.pool if t.size == math.prod(shape) and t.dtype == dtype]
        if known and self.chance(0.5):
            return self.reshape(self.pick(known), shape)
        if self.chance(0.25):
            sources = [source for source in CASTS if dtype in CASTS[source]]
            return self.cast(self.operand(shape, self.pick(sources)), dtype)
        if len(shape) > 1 and self.chance(0.2):
            order = self.random.sample(range(len(shape)), len(shape))
            source = self.operand([shape[order.index(axis)] for axis in range(len(shape))], dtype)
            return self.move("TRANSPOSE", [source], shape, perms=order)
        if shape and self.chance(0.08):
            start = [self.between(0, 1) for _ in shape]
            source = self.fresh(
                [n + s + self.between(0, 1) * s for n, s in zip(shape, start, strict=True)], dtype
            )
            return self.move("SLICE", [source, start, list(shape)], shape)
        return self.fresh(shape, dtype)

    def add(
        self,
        op: str,
        operands: Sequence[Operand],
        shape: Shape | None = None,
        dtype: str | None = None,
        bound: int | None = None,
        **attributes: object,
    ) -> Tensor | None:
        """Adds an operator, unless its result is too large or could overflow."""
        x = operands[0]
        assert isinstance(x, Tensor)
        result = Tensor(
            tuple(x.shape if shape is None else shape),
            dtype or x.dtype,
            op,
            list(operands),
            attributes,
        )
        if result.dtype not in FLOATS:
            inherited = (
                max(t.bound for t in result.tensors)
                if x.dtype not in FLOATS
                else LARGEST[result.dtype]
            )
            result.bound = min(inherited if bound is None else bound, LARGEST[result.dtype])
            if result.dtype != I32:
                result.bound = LARGEST[result.dtype]
            elif (bound or 0) >= 1 << 31:
                return None
        if result.size > 4 * self.limit:
            return result if op in ("CAST", "RESHAPE", "TRANSPOSE", "SLICE") else None
        self.pool.append(result)
        return result

    def move(
        self,
        op: str,
        operands: Sequence[Operand],
        shape: Shape,
        dtype: str | None = None,
        **attributes: object,
    ) -> Tensor:
        """Adds a CAST, RESHAPE, TRANSPOSE or SLICE, which is never refused."""
        result = self.add(op, operands, shape, dtype, None, **attributes)
        assert result
        return result

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype != dtype and dtype not in CASTS[x.dtype]:
            x = self.cast(x, I8 if x.dtype == BOOL else I32 if dtype == BOOL else F32)
            return self.cast(x, dtype)
        return x if x.dtype == dtype else self.move("CAST", [x], x.shape, dtype)

    def among(self, x: Tensor, dtypes: list[str]) -> Tensor:
        return x if x.dtype in dtypes else self.cast(x, self.pick(dtypes))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == tuple(shape) else self.move("RESHAPE", [x, list(shape)], shape)

    def ranked(self, x: Tensor, rank: int) -> Tensor:
        if len(x.shape) == rank:
            return x
        if len(x.shape) < rank and self.chance(0.5):
            return self.reshape(x, [1] * (rank - len(x.shape)) + list(x.shape))
        shape, rest = [1] * rank, x.size
        for factor in range(2, x.size + 1):
            while rest % factor == 0:
                shape[self.between(0, rank - 1)] *= factor
                rest //= factor
            if rest == 1:
                break
        return self.reshape(x, shape)

    def zero_point(self, dtype: str) -> Tensor:
        return scalar(
            self.pick([0, 0, -128, 127, self.between(-128, 127)]) if dtype == I8 else 0, dtype
        )

    def nan_mode(self, x: Tensor) -> str:
        return "IGNORE" if x.dtype in FLOATS and self.chance(0.4) else "PROPAGATE"

    def broadcast(self, x: Tensor, dtype: str) -> Tensor:
        """A tensor that broadcasts to the shape of `x`."""
        keep = self.pick([0, 0.5, 1])
        return self.operand([n if self.chance(keep) else 1 for n in x.shape], dtype)

    def within(self, shape: Shape, dtype: str, low: int, high: int) -> Tensor:
        """An input or a constant of whole numbers from `low` to `high`."""
        values = self.numbers.integers(low, high + 1, tuple(shape))
        return leaf(values, dtype, self.chance(self.constants))

    def clamp(self, x: Tensor, low: float, high: float, nan_mode: str = "IGNORE") -> Tensor | None:
        ends = [np.array([end]).astype(NUMPY[x.dtype]) for end in (low, high)]
        return self.add("CLAMP", [x], min_val=ends[0], max_val=ends[1], nan_mode=nan_mode)

    def narrowed(self, x: Tensor | None) -> Tensor | None:
        """Only RESCALE reads INT48, so one follows at once."""
        if x is None or x.dtype != I48:
            return x
        self.pool.remove(x)
        dtype = self.pick([I8, I16, I32])
        scale = [scalar(self.between(0, 32767), I16), scalar(self.between(32, 40), I8)]
        return self.add(
            "RESCALE",
            [x, *scale, scalar(0, I48), self.zero_point(dtype)],
            dtype=dtype,
            bound=1 << 30,
            scale32=False,
            rounding_mode="SINGLE_ROUND",
            per_channel=False,
            input_unsigned=False,
            output_unsigned=False,
        )
