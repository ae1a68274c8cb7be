//! Pools. TOSA's have two axes and no dilation, so any other is made of shifted slices.

use xdna_graph::{DType, NanMode, Op, Window};

use super::window::{self, Axis, channels_first, channels_last, with_height};
use super::{Operator, one};
use crate::call::Call;
use crate::emit::{Emitter, Tensor};
use crate::error::{Result, require};

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", average)
        .attributes("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    one("GlobalAveragePool", |c| global(c, Emitter::mean)).wide(),
    one("GlobalMaxPool", |c| global(c, Emitter::largest)),
    one("MaxPool", maximum)
        .attributes("auto_pad ceil_mode dilations kernel_shape pads storage_order strides"),
];

pub(super) fn global(
    c: &Call,
    reduce: fn(&Emitter, &Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = c.x()?;
    require!(x.elements() > 0, "an operand with no elements is not supported");
    if x.rank() <= 2 {
        return Ok(x.clone());
    }
    // The channels are last where a convolution has left them.
    let pooled = reduce(c, &c.move_axis(x, 1, x.rank() - 1)?, &Vec::from_iter(1..x.rank() - 1))?;
    c.move_axis(&pooled, x.rank() - 1, 1)
}

fn axes(c: &Call) -> Result<Vec<Axis>> {
    window::axes(c, &c.sizes("kernel_shape", c.x()?.rank().saturating_sub(2), 1)?)
}

/// Joins the taps of every window along one axis, which is padded with `nothing`.
pub(super) fn slide(
    e: &Emitter,
    x: &Tensor,
    axis: usize,
    window: &Axis,
    nothing: f64,
    join: fn(&Emitter, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    require!(x.elements() > 0, "an operand with no elements is not supported");
    let (x, pad) = window.fit(e, x, axis)?;
    let padded = e.pad(&x, axis, pad, nothing)?;
    let tap = |tap| e.strided(&padded, axis, tap * window.dilation, window.places, window.stride);
    (1..window.kernel).try_fold(tap(0)?, |so_far, next| join(e, &so_far, &tap(next)?))
}

/// The pool as TOSA's, if it is one.
fn plain(
    e: &Emitter,
    x: &Tensor,
    axes: &[Axis],
    op: impl Fn(Window) -> Op,
) -> Result<Option<Tensor>> {
    let [down, across] = with_height(axes)[..] else { return Ok(None) };
    let (image, [top, bottom]) = down.fit(e, &channels_last(e, x)?, 1)?;
    let (image, [left, right]) = across.fit(e, &image, 2)?;
    if down.dilation.max(across.dilation) > 1
        || top.max(bottom) >= down.kernel
        || left.max(right) >= across.kernel
    {
        return Ok(None);
    }
    let (kernel, stride) = ([down.kernel, across.kernel], [down.stride, across.stride]);
    let pooled =
        e.op(op(Window { kernel, stride, pad: [top, bottom, left, right] }), &[&image], x.element)?;
    channels_first(e, &pooled, x.rank()).map(Some)
}

fn maximum(c: &Call) -> Result<Tensor> {
    let (x, axes) = (c.x()?, axes(c)?);
    if let Some(pooled) =
        plain(c, x, &axes, |window| Op::MaxPool2d { window, nan: NanMode::Propagate })?
    {
        return Ok(pooled);
    }
    let mut each = axes.iter().zip(2..);
    each.try_fold(x.clone(), |x, (window, axis)| {
        slide(c, &x, axis, window, f64::NEG_INFINITY, Emitter::max)
    })
}

fn average(c: &Call) -> Result<Tensor> {
    let (mut x, mut axes) = (c.x()?.clone(), axes(c)?);
    require!(x.element.is_float(), "its operand is {}", x.element);
    if c.flag("count_include_pad", false)? {
        for (window, axis) in axes.iter_mut().zip(2..) {
            let overhangs = window.reach() > x.shape[axis] + window.pad[0] + window.pad[1];
            require!(
                !overhangs || window.dilation == 1,
                "count_include_pad with ceil_mode and dilations is not supported: ONNX and ONNX Runtime count it differently"
            );
            x = c.pad(&x, axis, std::mem::take(&mut window.pad), 0.0)?;
        }
    }
    let op = |window| Op::AvgPool2d { window, input_zp: 0, output_zp: 0, accumulator: DType::Fp32 };
    if let Some(pooled) = plain(c, &x, &axes, op)? {
        return Ok(pooled);
    }
    for (window, axis) in axes.iter().zip(2..) {
        let ones = c.along(&c.expand(&x.like(1.0), &[x.shape[axis]])?, axis, x.rank())?;
        let [sums, counts] = [&x, &ones].map(|x| slide(c, x, axis, window, 0.0, Emitter::add));
        x = c.div(&sums?, &counts?)?;
    }
    Ok(x)
}
