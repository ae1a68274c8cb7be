"""Operators that move elements."""

from drawing import Drawing
from graphs import FLOATS, I8, I16, I32, I48, INTEGERS, MOVES, WIDE, Operand, Tensor, leaf


class Movement(Drawing):
    def grow_move(self, x: Tensor) -> Tensor | None:
        op, rank = self.pick(MOVES + MOVES[:5]), len(x.shape)
        if op == "IDENTITY":
            return self.add(op, [x])
        if op == "RESHAPE" or not rank:
            return (
                self.reshape(x, ()) if x.size == 1 and rank else self.ranked(x, self.between(1, 6))
            )
        if op == "TRANSPOSE":
            order = self.random.sample(range(rank), rank)
            return self.add(op, [x], [x.shape[axis] for axis in order], perms=order)
        if op == "REVERSE":
            return self.add(op, [x], axis=self.between(0, rank - 1))
        if op == "TILE":
            multiples = [self.pick([1, 1, 1, 2, 3, 8 if n == 1 else 1]) for n in x.shape]
            shape = [n * times for n, times in zip(x.shape, multiples, strict=True)]
            return self.add(op, [x, multiples], shape)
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
        axis = self.between(0, rank - 1)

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

    def grow_gather(self, x: Tensor) -> Tensor | None:
        x = self.among(self.ranked(x, 3), INTEGERS + FLOATS)
        batch, rows, channels = x.shape
        if self.chance(0.3):
            count = self.between(1, min(rows, 40))
            # TOSA forbids writing a row twice.
            orders = [self.numbers.permutation(rows)[:count] for _ in range(batch)]
            places = leaf(orders, I32, self.chance(self.constants))
            return self.add("SCATTER", [x, places, self.operand([batch, count, channels], x.dtype)])
        count = self.extent(self.limit // batch // channels)
        indices: Tensor | None = self.within([batch, count], I32, 0, rows - 1)
        if self.chance(0.3) and batch * count * rows <= self.limit:
            scores = self.operand([batch, count, rows], I8)
            indices = self.add(
                "ARGMAX", [scores], [batch, count], I32, rows, axis=2, nan_mode="PROPAGATE"
            )
        return indices and self.add("GATHER", [x, indices], [batch, count, channels])

    def scaling(self, extent: int) -> tuple[int, ...]:
        """Numerator, denominator, offset, border and the result's extent, along one axis."""
        while True:
            up, down = self.pick([1, 2, 2, 3, 4, 4, 8]), self.pick([1, 1, 2, 2, 3])
            offset, border = self.between(-up, up), self.between(-up, up - 1)
            span = (extent - 1) * up - offset + border
            if span >= 0 and span % down == 0:
                return up, down, offset, border, span // down + 1

    def grow_resize(self, x: Tensor) -> Tensor | None:
        x = self.among(self.ranked(x, 4), [I8, I16, *WIDE])
        up, down, offset, border, extents = map(
            list, zip(*map(self.scaling, x.shape[1:3]), strict=True)
        )
        if max(*extents, *x.shape[1:3]) >= 1 << 14:
            return None
        mode = self.pick(["NEAREST", "BILINEAR"])
        dtype = {I8: I32, I16: I48}.get(x.dtype) if mode == "BILINEAR" else None
        operands: list[Operand] = [x, [up[0], down[0], up[1], down[1]], offset, border]
        shape = [x.shape[0], *extents, x.shape[3]]
        return self.narrowed(self.add("RESIZE", operands, shape, dtype, 1 << 21, mode=mode))
