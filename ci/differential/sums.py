"""Reductions, products, pools and convolutions."""

import math

from drawing import Drawing
from graphs import (
    BF,
    BOOL,
    CONVOLUTIONS,
    E4,
    E5,
    F16,
    F32,
    FLOATS,
    I8,
    I16,
    I32,
    I48,
    INTEGERS,
    PIXELS,
    WIDE,
    Tensor,
)


class Sums(Drawing):
    def grow_reduce(self, x: Tensor) -> Tensor | None:
        types = {
            "REDUCE_SUM": [I32, *WIDE],
            "REDUCE_MAX": INTEGERS + WIDE,
            "REDUCE_MIN": INTEGERS + WIDE,
            "REDUCE_PRODUCT": WIDE,
            "REDUCE_ALL": [BOOL],
            "REDUCE_ANY": [BOOL],
            "ARGMAX": PIXELS,
        }
        op = self.pick([*types, "REDUCE_SUM", "REDUCE_SUM", "REDUCE_MAX"])
        x = self.among(self.ranked(x, len(x.shape) or 1), types[op])
        axis = self.pick([len(x.shape) - 1, self.between(0, len(x.shape) - 1)])
        shape, extent = [1 if i == axis else n for i, n in enumerate(x.shape)], x.shape[axis]
        if op == "REDUCE_SUM":
            return self.add(op, [x], shape, bound=x.bound * extent, axis=axis)
        if op == "REDUCE_PRODUCT":
            # Whether a product overflows on the way would depend on its order.
            factors = self.clamp(x, 2 ** (-8 / extent), 2 ** (8 / extent))
            return factors and self.add(op, [factors], shape, axis=axis)
        if x.dtype == BOOL:
            return self.add(op, [x], shape, axis=axis)
        if op == "ARGMAX":
            del shape[axis]
            return self.add(op, [x], shape, I32, extent, axis=axis, nan_mode=self.nan_mode(x))
        return self.add(op, [x], shape, axis=axis, nan_mode=self.nan_mode(x))

    def grow_matmul(self, x: Tensor) -> Tensor | None:
        x = self.among(self.ranked(x, 3), PIXELS)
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
        dtype = {I8: I32, I16: I48, E4: F16, E5: F16, F16: self.pick([F16, F32])}.get(x.dtype, F32)
        operands = [a, b, self.zero_point(x.dtype), self.zero_point(x.dtype)]
        shape = [batch, a.shape[1], b.shape[2]]
        return self.narrowed(self.add("MATMUL", operands, shape, dtype, bound=a.shape[2] << 16))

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

    def spreading(self, extent: int) -> tuple[int, ...]:
        """The same for a transposed convolution, which has no dilation."""
        while True:
            kernel, stride = self.between(1, 4), self.pick([1, 2, 2, 3])
            before, after = (self.between(1 - kernel, 2) for _ in range(2))
            result = (extent - 1) * stride + before + after + kernel
            if result > 0:
                return kernel, stride, 1, before, after, result

    def grow_pool(self, x: Tensor) -> Tensor | None:
        x = self.among(self.ranked(x, 4), [*PIXELS, I8, BF])
        kernel, stride, _, before, after, extents = map(
            list, zip(*(self.window(n, True) for n in x.shape[1:3]), strict=True)
        )
        pad, shape = [before[0], after[0], before[1], after[1]], [x.shape[0], *extents, x.shape[3]]
        if self.chance(0.5):
            mode = self.nan_mode(x)
            return self.add(
                "MAX_POOL2D", [x], shape, kernel=kernel, stride=stride, pad=pad, nan_mode=mode
            )
        operands = [x, self.zero_point(x.dtype), self.zero_point(x.dtype)]
        sums = {I8: I32, I16: I32, E4: F16, E5: F16}.get(x.dtype, F32)
        return self.add(
            "AVG_POOL2D", operands, shape, kernel=kernel, stride=stride, pad=pad, acc_type=sums
        )

    def grow_convolution(self, x: Tensor) -> Tensor | None:
        op = self.pick([*CONVOLUTIONS, "CONV2D", "CONV2D", "DEPTHWISE_CONV2D"])
        x = self.among(self.ranked(x, 5 if op == "CONV3D" else 4), [I8, I8, BF, *FLOATS])
        is_transposed, channels = op == "TRANSPOSE_CONV2D", x.shape[-1]
        axes = [
            self.spreading(n) if is_transposed else self.window(n, False) for n in x.shape[1:-1]
        ]
        kernel, stride, dilation, before, after, extents = map(list, zip(*axes, strict=True))
        terms, pixels = math.prod(kernel) * channels, x.shape[0] * math.prod(extents)
        if terms * pixels > 20 * self.limit:
            return None
        if op == "DEPTHWISE_CONV2D":
            multiplier = self.pick([1, 1, 1, 2, 3])
            outputs, filters = channels * multiplier, [*kernel, channels, multiplier]
        else:
            outputs = self.extent(2 * self.limit // max(terms, pixels))
            filters = [outputs, *kernel, channels]
        dtype = {I8: I32, E4: F16, E5: F16}.get(x.dtype, x.dtype)
        weights = self.operand(filters, x.dtype)
        bias = self.operand([self.pick([1, outputs, outputs])], dtype)
        pad = [n for pair in zip(before, after, strict=True) for n in pair]
        geometry = {"out_pad" if is_transposed else "pad": pad, "stride": stride}
        return self.add(
            op,
            [x, weights, bias, self.zero_point(x.dtype), self.zero_point(x.dtype)],
            [x.shape[0], *extents, outputs],
            dtype,
            (terms << 16) + bias.bound,
            **geometry | ({} if is_transposed else {"dilation": dilation}),
            local_bound=self.chance(0.5),
            acc_type=F32 if x.dtype in WIDE else dtype,
        )
