"""Operators that work element by element."""

import numpy as np
from drawing import Drawing
from graphs import (
    BOOL,
    CASTS,
    FUNCTIONS,
    I8,
    I16,
    I32,
    INTEGERS,
    LARGEST,
    WIDE,
    Tensor,
    leaf,
    scalar,
)


class Elementwise(Drawing):
    def grow_binary(self, x: Tensor) -> Tensor | None:
        op = self.pick(["ADD", "ADD", "SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM"])
        x = self.among(x, [I32, *WIDE] + [I8, I16] * (op == "MUL"))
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
                I32 if x.dtype in INTEGERS else None,
                bound=(x.bound * y.bound >> shift) + 1,
            )
        if op in ("ADD", "SUB"):
            return self.add(op, pair, shape, bound=x.bound + y.bound)
        return self.add(op, pair, shape, nan_mode=self.nan_mode(x))

    def grow_unary(self, x: Tensor) -> Tensor | None:
        op = self.pick(
            ["ABS", "NEGATE", "CLAMP", "CLAMP", "CEIL", "FLOOR", *self.random.sample(FUNCTIONS, 4)]
        )
        integers = {"ABS": [I32], "NEGATE": INTEGERS, "CLAMP": [I8, I16]}.get(op, [])
        x = self.among(x, integers + WIDE)
        # TOSA leaves the result for the least INT32 open.
        if x.dtype == I32 and x.bound >= (1 << 31) - 1:
            return None
        if op == "CLAMP":
            ends: list[float] = (
                [-128, -5, 0, 3, 100, 127]
                if x.dtype in INTEGERS
                else [-np.inf, -2.5, 0, 0, 0.3, 6, np.inf]
            )
            low, high = sorted(self.random.sample(ends, 2))
            return self.clamp(x, low, high, self.nan_mode(x))
        if op in ("RSQRT", "LOG") and self.chance(0.8):
            x = self.add("ABS", [x]) or x
        return self.add(
            op, [x] + [self.zero_point(x.dtype) for _ in range(2 * (op == "NEGATE"))], bound=x.bound
        )

    def grow_cast(self, x: Tensor) -> Tensor | None:
        return self.cast(x, self.pick(CASTS[x.dtype]))

    def grow_rescale(self, x: Tensor) -> Tensor | None:
        if x.dtype not in INTEGERS or x.bound >= 1 << 30:
            return None
        dtype, each = self.pick([I8, I8, I16, I32]), bool(x.shape) and self.chance(0.5)
        # TOSA allows one unsigned side at most, and none with INT32.
        unsigned = self.pick(["", "", "input", "output"]) if I32 not in (x.dtype, dtype) else ""
        scale32 = self.chance(0.8)
        width, reach = 31 if scale32 else 15, (2 * x.bound + 256).bit_length()
        least = max(reach + 2, self.pick([2, *(reach + width - n for n in (17, 11, 8))]))
        count, spread = x.shape[-1] if each else 1, self.pick([0, 3, 3, 30])
        shifts = np.minimum(self.numbers.integers(least, least + spread + 1, count), 62)
        multipliers = self.numbers.integers(self.pick([0, 1 << width - 1]), 1 << width, count)
        operands = [
            x,
            leaf(multipliers, I32 if scale32 else I16, True),
            leaf(shifts, I8, True),
            self.zero_point(x.dtype),
            self.zero_point(dtype),
        ]
        return self.add(
            "RESCALE",
            operands,
            dtype=dtype,
            bound=(1 << reach + width >> int(shifts.min())) + 129,
            scale32=scale32,
            rounding_mode="DOUBLE_ROUND" if scale32 and self.chance(0.4) else "SINGLE_ROUND",
            per_channel=each,
            input_unsigned=unsigned == "input",
            output_unsigned=unsigned == "output",
        )

    def grow_power(self, x: Tensor) -> Tensor | None:
        x = self.among(x, WIDE)
        # TOSA defines it only for a finite exponent and a base that is not negative.
        base, ones = self.clamp(x, 0.05, 9), [1] * len(x.shape)
        exponent = (
            leaf(
                np.full(ones, self.pick([2, 2, 3, 4, 1, 0, 0.5, -0.5, -1, -2, 1.7])), x.dtype, True
            )
            if self.chance(0.6)
            else self.clamp(self.broadcast(x, x.dtype), -3, 3)
        )
        return self.add("POW", [base, exponent]) if base and exponent else None

    def grow_bits(self, x: Tensor) -> Tensor | None:
        shifts = ["LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"]
        bitwise = [f"BITWISE_{name}" for name in ("AND", "OR", "XOR", "NOT")]
        op = self.pick([*shifts, *bitwise, "CLZ", "INTDIV"])
        x = self.among(x, [I32] if op in ("CLZ", "INTDIV") else INTEGERS)
        shape, most = self.pick([x.shape, [1] * len(x.shape)]), LARGEST[x.dtype]
        if op == "CLZ":
            return self.add(op, [x], bound=32)
        if op == "INTDIV":
            ends = self.pick([(1, 9), (1, 1 << 20), (-300, -2)])
            return self.add(op, [x, self.within(shape, I32, *ends)])
        if op in shifts:
            pair = [x, self.within(shape, x.dtype, 0, most.bit_length() - 1)]
            if op == "ARITHMETIC_RIGHT_SHIFT":
                return self.add(op, pair, round=self.chance(0.5))
            return self.add(op, pair, bound=most - 1)
        others = [self.broadcast(x, x.dtype)] if op != "BITWISE_NOT" else []
        return self.add(op, [x, *others], bound=most - 1)

    def grow_logic(self, x: Tensor) -> Tensor | None:
        if x.dtype != BOOL:
            x = self.among(x, [I32, *WIDE])
            pair = self.random.sample([x, self.broadcast(x, x.dtype)], 2)
            return self.add(self.pick(["EQUAL", "GREATER", "GREATER_EQUAL"]), pair, x.shape, BOOL)
        op = self.pick(["AND", "OR", "XOR", "NOT"])
        return self.add(f"LOGICAL_{op}", [x] + [self.broadcast(x, BOOL)] * (op != "NOT"))

    def grow_select(self, x: Tensor) -> Tensor | None:
        x = self.among(x, [BOOL, *INTEGERS, *WIDE])
        condition = self.grow_logic(x) if self.chance(0.5) else self.broadcast(x, BOOL)
        pair = self.random.sample([x, self.broadcast(x, x.dtype)], 2)
        return condition and self.add("SELECT", [condition, *pair], x.shape, x.dtype)

    def grow_table(self, x: Tensor) -> Tensor | None:
        x = self.among(x, [I8, I16])
        if x.dtype == I8:
            return self.add("TABLE", [x, leaf(self.numbers.integers(-128, 128, 256), I8, True)])
        # Neighbouring entries must differ by less than 2^15.
        entries = leaf(self.numbers.integers(-16384, 16384, 513), I16, True)
        return self.add("TABLE", [x, entries], dtype=I32, bound=1 << 22)
