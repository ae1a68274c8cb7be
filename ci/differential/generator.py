"""One valid graph and its inputs for each seed."""

import math
import random
from collections.abc import Sequence

import numpy as np
from graphs import (
    BF,
    BOOL,
    CASTS,
    E4,
    E5,
    F16,
    F32,
    FLOATS,
    FUNCTIONS,
    I8,
    I16,
    I32,
    LARGEST,
    LIMITS,
    MOVES,
    NUMPY,
    WIDE,
    Array,
    Graph,
    Operand,
    Tensor,
    bits,
    leaf,
    scalar,
)

Shape = Sequence[int]


class Generator:
    """Each `grow_` method adds an operator on `x`, with whatever it needs, or returns None."""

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

    def grow_binary(self, x: Tensor) -> Tensor | None:
        op = self.pick(["ADD", "ADD", "SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM"])
        x = self.among(x, [I32, *WIDE] + [I8] * (op == "MUL"))
        fits = [
            t
            for t in self.pool
            if t.dtype == x.dtype
            and len(t.shape) == len(x.shape)
            and all(m == n or 1 in (m, n) for m, n in zip(t.shape, x.shape, strict=True))
        ]
        keep = self.pick([0, 0.5, 0.5, 1])
        shape = [n if self.chance(keep) else 1 for n in x.shape]
        if shape and self.chance(0.3):
            shape[-1] = x.shape[-1]
        if 1 in x.shape and self.chance(0.3):
            shape[self.pick([i for i, n in enumerate(x.shape) if n == 1])] = self.extent(
                self.limit // x.size
            )
        y = self.pick(fits) if fits and self.chance(0.4) else self.operand(shape, x.dtype)
        pair, shape = self.random.sample([x, y], 2), list(np.broadcast_shapes(x.shape, y.shape))
        if op == "MUL":
            shift = self.pick([0, 0, 1, 8, 31, self.between(0, 63)]) if x.dtype == I32 else 0
            return self.add(
                op,
                [*pair, scalar(shift, I8)],
                shape,
                I32 if x.dtype == I8 else None,
                bound=(x.bound * y.bound >> shift) + 1,
            )
        if op in ("ADD", "SUB"):
            return self.add(op, pair, shape, bound=x.bound + y.bound)
        return self.add(op, pair, shape, nan_mode=self.nan_mode(x))

    def grow_unary(self, x: Tensor) -> Tensor | None:
        op = self.pick(
            ["ABS", "NEGATE", "CLAMP", "CLAMP", self.pick(FUNCTIONS), self.pick(FUNCTIONS)]
        )
        x = self.among(
            x,
            {"ABS": [I32, *WIDE], "NEGATE": [I8, I32, *WIDE], "CLAMP": [I8, *WIDE]}.get(
                op, [BF, F32]
            ),
        )
        if op == "CLAMP":
            ends: list[float] = (
                [-128, -5, 0, 3, 100, 127]
                if x.dtype == I8
                else [-np.inf, -2.5, 0, 0, 0.3, 6, np.inf]
            )
            low, high = (
                np.array([end]).astype(NUMPY[x.dtype])
                for end in sorted(self.random.sample(ends, 2))
            )
            return self.add(op, [x], min_val=low, max_val=high, nan_mode=self.nan_mode(x))
        if op == "RSQRT" and self.chance(0.8):
            x = self.add("ABS", [x]) or x
        return self.add(
            op, [x] + [self.zero_point(x.dtype) for _ in range(2 * (op == "NEGATE"))], bound=x.bound
        )

    def grow_cast(self, x: Tensor) -> Tensor | None:
        return self.cast(x, self.pick(CASTS[x.dtype]))

    def grow_rescale(self, x: Tensor) -> Tensor | None:
        if x.dtype not in (I8, I32) or x.bound >= 1 << 30:
            return None
        dtype, each = self.pick([I8, I8, I32]), bool(x.shape) and self.chance(0.5)
        reach = (x.bound + 128).bit_length()
        least = max(reach + 2, self.pick([2, reach + 14, reach + 20, reach + 23]))
        count, spread = x.shape[-1] if each else 1, self.pick([0, 3, 3, 30])
        shifts = np.minimum(self.numbers.integers(least, least + spread + 1, count), 62)
        multipliers = self.numbers.integers(self.pick([0, 1 << 30]), 1 << 31, count)
        operands = [
            x,
            leaf(multipliers, I32, True),
            leaf(shifts, I8, True),
            self.zero_point(x.dtype),
            self.zero_point(dtype),
        ]
        return self.add(
            "RESCALE",
            operands,
            dtype=dtype,
            bound=(1 << reach + 31 >> int(shifts.min())) + 129,
            scale32=True,
            rounding_mode="SINGLE_ROUND",
            per_channel=each,
            input_unsigned=False,
            output_unsigned=False,
        )

    def grow_reduce(self, x: Tensor) -> Tensor | None:
        op = self.pick(["REDUCE_SUM", "REDUCE_MAX"])
        x = self.among(
            self.ranked(x, len(x.shape) or 1), [I32, BF, F32] + [I8] * (op == "REDUCE_MAX")
        )
        axis = self.pick([len(x.shape) - 1, self.between(0, len(x.shape) - 1)])
        shape = [1 if i == axis else n for i, n in enumerate(x.shape)]
        if op == "REDUCE_SUM":
            return self.add(op, [x], shape, bound=x.bound * x.shape[axis], axis=axis)
        return self.add(op, [x], shape, axis=axis, nan_mode=self.nan_mode(x))

    def grow_move(self, x: Tensor) -> Tensor | None:
        op, rank = self.pick(MOVES + MOVES[:-1]), len(x.shape)
        if op == "IDENTITY":
            return self.add(op, [x])
        if op == "RESHAPE" or not rank:
            return (
                self.reshape(x, ()) if x.size == 1 and rank else self.ranked(x, self.between(1, 6))
            )
        if op == "TRANSPOSE":
            order = self.random.sample(range(rank), rank)
            return self.add(op, [x], [x.shape[axis] for axis in order], perms=order)
        if op == "SLICE":
            size = [n if self.chance(0.5) else self.between(1, n) for n in x.shape]
            return self.add(
                op,
                [x, [self.between(0, n - s) for n, s in zip(x.shape, size, strict=True)], size],
                size,
            )
        if op == "PAD":
            pads = [
                self.pick([0, 0, 0, 0, 1, 1, 2, 3, 8][: 9 - rank // 2]) for _ in range(2 * rank)
            ]
            fill = leaf(self.data((1,), x.dtype) if self.chance(0.6) else [0], x.dtype, True)
            return self.add(
                op,
                [x, pads, fill],
                [n + sum(pads[2 * i : 2 * i + 2]) for i, n in enumerate(x.shape)],
            )
        x, axis = self.among(x, [t for t in NUMPY if t != I16]), self.between(0, rank - 1)

        def resized(extent: int) -> list[int]:
            return [*x.shape[:axis], extent, *x.shape[axis + 1 :]]

        parts = [x] + [
            x
            if self.chance(0.25)
            else self.operand(resized(self.extent(x.shape[axis] + 3)), x.dtype)
            for _ in range(self.pick([0, 1, 1, 1, 2, 3, 7]))
        ]
        self.random.shuffle(parts)
        return self.add(op, parts, resized(sum(part.shape[axis] for part in parts)), axis=axis)

    def grow_matmul(self, x: Tensor) -> Tensor | None:
        x = self.among(self.ranked(x, 3), [I8, *FLOATS])
        if x.dtype in (E4, E5) and self.chance(0.6):
            x = self.cast(x, self.pick([BF, BF, F16, F32]))
        batch, rows, columns = x.shape
        if batch > 24:
            return None
        other = self.extent(2 * self.limit // batch // max(rows, columns))
        if self.chance(0.1):
            a, b = x, self.move("TRANSPOSE", [x], [batch, columns, rows], perms=[0, 2, 1])
        elif self.chance(0.7):
            a, b = x, self.operand([batch, columns, other], x.dtype)
        else:
            a, b = self.operand([batch, other, rows], x.dtype), x
        dtype = {I8: I32, E4: F16, E5: F16, F16: self.pick([F16, F32])}.get(x.dtype, F32)
        operands = [a, b, self.zero_point(x.dtype), self.zero_point(x.dtype)]
        return self.add(
            "MATMUL", operands, [batch, a.shape[1], b.shape[2]], dtype, bound=a.shape[2] << 16
        )

    def window(self, extent: int, is_pool: bool) -> tuple[int, ...]:
        """Kernel, stride, dilation, the two paddings and the result's extent, along one axis."""
        while True:
            kernel = self.pick([1, 1, 2, 3, 3, 3, 4, 5, 7, 8] + [min(extent, 64)] * is_pool)
            stride, dilation = (
                self.pick([1, 1, 1, 2, 2, 3, 4]),
                1 if is_pool else self.pick([1, 1, 1, 2, 3]),
            )
            before, after = (
                self.pick([0, self.between(0, kernel - 1 if is_pool else 4)]) for _ in range(2)
            )
            span = extent + before + after - (kernel - 1) * dilation - 1
            if span >= 0 and span % stride == 0:
                return kernel, stride, dilation, before, after, span // stride + 1

    def grow_window(self, x: Tensor) -> Tensor | None:
        op = self.pick(["CONV2D", "CONV2D", "MAX_POOL2D", "AVG_POOL2D"])
        x = self.among(self.ranked(x, 4), [I8, BF, F32])
        kernel, stride, dilation, before, after, extents = map(
            list, zip(*(self.window(n, op != "CONV2D") for n in x.shape[1:3]), strict=True)
        )
        pad, accumulator = [before[0], after[0], before[1], after[1]], I32 if x.dtype == I8 else F32
        shape, zeros = (
            [x.shape[0], *extents, x.shape[3]],
            [self.zero_point(x.dtype) for _ in range(2)],
        )
        if op == "MAX_POOL2D":
            return self.add(
                op, [x], shape, kernel=kernel, stride=stride, pad=pad, nan_mode=self.nan_mode(x)
            )
        if op == "AVG_POOL2D":
            return self.add(
                op, [x, *zeros], shape, kernel=kernel, stride=stride, pad=pad, acc_type=accumulator
            )
        terms, dtype = math.prod(kernel) * x.shape[3], I32 if x.dtype == I8 else x.dtype
        if terms * math.prod(shape[:3]) > 20 * self.limit:
            return None
        shape[3] = self.extent(2 * self.limit // max(terms, math.prod(shape[:3])))
        weights = self.operand([shape[3], *kernel, x.shape[3]], x.dtype)
        bias = self.operand([self.pick([1, shape[3], shape[3]])], dtype)
        return self.add(
            op,
            [x, weights, bias, *zeros],
            shape,
            dtype,
            bound=(terms << 16) + bias.bound,
            pad=pad,
            stride=stride,
            dilation=dilation,
            local_bound=self.chance(0.5),
            acc_type=accumulator,
        )

    def graph(self) -> Graph:
        growers = [
            self.grow_binary,
            self.grow_unary,
            self.grow_cast,
            self.grow_rescale,
            self.grow_reduce,
            self.grow_move,
            self.grow_matmul,
            self.grow_window,
        ]
        weights = [usual * self.pick([0.2, 1, 1, 4]) for usual in (4, 2, 1.5, 3, 1.5, 4, 2.5, 2.5)]
        dtype = self.pick([*NUMPY, I8, I8, BF, BF, F32])
        x = leaf(
            self.data(
                tuple(self.dimensions(self.pick([0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6]))), dtype
            ),
            dtype,
        )
        self.pool.append(x)
        grown: list[Tensor] = []
        steps = self.pick([2, 3, 4, 5, 6, 8, 10, 14, 24])
        while len(grown) < steps:
            source = x if self.chance(0.8) else self.pick(self.pool)
            result = self.random.choices(growers, weights)[0](source)
            if result and result.op:
                grown.append(x := result)
        used = {operand for t in Graph(grown).tensors for operand in t.tensors}
        outputs = [t for t in grown if t is x or self.chance(0.12 if t in used else 0.8)]
        outputs += [self.pick(self.pool) for _ in range(2) if self.chance(0.15)]
        self.random.shuffle(outputs)
        unused = (
            [self.pick(self.pool), leaf(self.data((3,), F32), F32)] if self.chance(0.15) else []
        )
        return Graph(dict.fromkeys(outputs), unused)
