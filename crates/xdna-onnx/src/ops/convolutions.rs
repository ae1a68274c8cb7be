//! Convolutions, which TOSA takes with their channels last.

use xdna_graph::{Conv2d, DType, Depth, Op};

use super::products::{Zeros, accumulator, without_zero_points};
use super::quantised::Scaled;
use super::window::{self, Axis, channels_first, channels_last, with_height};
use super::{Operator, one};
use crate::Element::{self, Int32};
use crate::call::{Call, unsupported};
use crate::emit::{Tensor, with};
use crate::error::{Result, refusal, require};

pub(super) const ATTRIBUTES: &str = "auto_pad dilations group kernel_shape pads strides";

pub(super) const OPERATORS: &[Operator] = &[
    one("Conv", convolution).attributes(ATTRIBUTES),
    one("ConvInteger", of_integers).attributes(ATTRIBUTES),
    one("ConvTranspose", transposed).attributes(
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
    ),
];

fn convolution(c: &Call) -> Result<Tensor> {
    let (x, weights) = (c.x()?, c.input(1)?);
    if let Some(result) = quantised(c)? {
        return Ok(result);
    }
    require!(
        x.element.is_float() && x.element == weights.element,
        "its operands are {} and {}",
        x.element,
        weights.element
    );
    convolve(c, x, weights, &c.optional(2).cloned().unwrap_or(x.like(0.0)), [0; 2])
}

/// The same on the integers behind both operands, if there are any.
fn quantised(c: &Call) -> Result<Option<Tensor>> {
    let (Some(x), Some(weights)) =
        (Scaled::bytes(c.x()?, None), Scaled::bytes(c.input(1)?, Some(0)))
    else {
        return Ok(None);
    };
    let (scales, element) = (x.times(&weights), c.x()?.element);
    let (bias, none) = (Scaled::bias(c, c.optional(2), &scales)?, Tensor::scalar(Int32, 0.0));
    let integers = convolve(
        c,
        &x.integers,
        &weights.integers,
        bias.as_ref().unwrap_or(&none),
        [x.zero, weights.zero],
    )?;
    let floats = Scaled { integers, zero: 0, scales, axis: 1 }.floats(c, element)?;
    Ok(Some(if bias.is_some() {
        floats
    } else {
        c.add(&floats, &c.along(c.input(2)?, 1, floats.rank())?)?
    }))
}

fn of_integers(c: &Call) -> Result<Tensor> {
    let (x, weights, none) = (c.x()?, c.input(1)?, Tensor::scalar(Int32, 0.0));
    let by_channel = c.optional(3).map(|zeros| c.along(zeros, 1, x.rank())).transpose()?;
    let zeros = [c.optional(2), by_channel.as_ref()];
    without_zero_points(c, [x, weights], zeros, [&x.shape, &weights.shape], |x, w, zeros| {
        convolve(c, x, w, &none, zeros)
    })
}

fn kernel(weights: &Tensor) -> Result<&[usize]> {
    weights.shape.get(2..).ok_or_else(|| refusal!("its weights have the shape {:?}", weights.shape))
}

/// `weights` have their filters first. `op` gives each group's result.
fn by_groups(
    c: &Call,
    [image, weights, bias]: [&Tensor; 3],
    op: impl Fn([&Tensor; 3]) -> Result<Tensor>,
) -> Result<Tensor> {
    let (groups, last) = (c.count("group", 1)?, image.rank() - 1);
    let (channels, filters) = (weights.shape[last], weights.shape[0] / groups);
    let fits = channels * groups == image.shape[last] && filters * groups == weights.shape[0];
    require!(fits, "its weights do not suit {} channels in {groups} groups", image.shape[last]);
    let group = |group: usize| {
        let own = |x| c.slice(x, 0, group * filters, filters);
        op([&c.slice(image, last, group * channels, channels)?, &own(weights)?, &own(bias)?])
    };
    c.concat(&(0..groups).map(group).collect::<Result<Vec<_>>>()?, last)
}

fn attributes(
    element: Element,
    [down, across]: [&Axis; 2],
    [input_zp, weight_zp]: Zeros,
) -> Conv2d {
    let (stride, dilation) = ([down.stride, across.stride], [down.dilation, across.dilation]);
    let accumulator: DType = accumulator(element).stored();
    Conv2d {
        stride,
        dilation,
        input_zp,
        weight_zp,
        local_bound: false,
        ..Conv2d::plain(accumulator)
    }
}

fn convolve(c: &Call, x: &Tensor, weights: &Tensor, bias: &Tensor, zeros: Zeros) -> Result<Tensor> {
    let axes = with_height(&window::axes(c, kernel(weights)?)?);
    let (mut image, weights, mut pads) =
        (channels_last(c, x)?, channels_last(c, weights)?, Vec::new());
    for (window, axis) in axes.iter().zip(1..) {
        let (fitted, pad) = window.fit(c, &image, axis)?;
        image = fitted;
        pads.push(pad);
    }
    let ([.., down, across], &[.., [top, bottom], [left, right]], ..=3) =
        (&axes[..], &pads[..], axes.len())
    else {
        return Err(refusal!("a convolution of over 3 axes is not supported"));
    };
    let conv =
        Conv2d { pad: [top, bottom, left, right], ..attributes(x.element, [down, across], zeros) };
    let bias = c.expand(&c.reshape(bias, &[bias.elements()])?, &weights.shape[..1])?;
    let emit = |op: Op, operands: [&Tensor; 3]| c.op(op, &operands, bias.element);
    let groups = c.count("group", 1)?;
    let result = match weights.shape[..] {
        [filters, height, width, 1] if groups > 1 => {
            let taps = c.reshape(
                &c.move_axis(&weights, 0, 3)?,
                &[height, width, groups, filters / groups],
            )?;
            emit(Op::DepthwiseConv2d(conv), [&image, &taps, &bias])?
        }
        [_, _, _, _] => {
            by_groups(c, [&image, &weights, &bias], |group| emit(Op::Conv2d(conv), group))?
        }
        _ => {
            let depth = Depth { pad: pads[0], stride: axes[0].stride, dilation: axes[0].dilation };
            by_groups(c, [&image, &weights, &bias], |group| {
                emit(Op::Conv3d { depth, conv }, group)
            })?
        }
    };
    channels_first(c, &result, x.rank())
}

/// Each axis, with what is cut from the start of the whole result, and the size that is kept.
fn transposed_axes(c: &Call) -> Result<Vec<(Axis, i64, usize)>> {
    let (axes, x) = (window::stated(c, kernel(c.input(1)?)?)?, c.x()?);
    let (extra, mode) = (c.sizes("output_padding", axes.len(), 0)?, c.text("auto_pad", "NOTSET")?);
    let wanted =
        c.attribute("output_shape").map(|_| c.sizes("output_shape", axes.len(), 1)).transpose()?;
    let each = |(at, axis): (usize, Axis)| {
        let size = x.shape[at + 2];
        let whole = (Axis { places: size, ..axis }.reach() + extra[at]) as i64;
        let kept = match (&wanted, mode) {
            (Some(wanted), _) => wanted[at],
            (None, "SAME_UPPER" | "SAME_LOWER") => size * axis.stride,
            (None, "VALID") => whole as usize,
            (None, "NOTSET" | "") => {
                let kept = (whole as usize).saturating_sub(axis.pad[0] + axis.pad[1]);
                return Ok((axis, axis.pad[0] as i64, kept));
            }
            (None, other) => return Err(unsupported("auto_pad", other)),
        };
        let cut = (whole - kept as i64).max(0);
        Ok((axis, if mode == "SAME_UPPER" { cut / 2 } else { cut - cut / 2 }, kept))
    };
    axes.into_iter().enumerate().map(each).collect()
}

fn transposed(c: &Call) -> Result<Tensor> {
    let (x, groups, mut axes) = (c.x()?, c.count("group", 1)?, transposed_axes(c)?);
    if axes.len() == 1 {
        axes.insert(0, (Axis::SINGLE, 0, 1));
    }
    let [(down, ..), (across, ..)] = axes[..] else {
        return Err(refusal!("a transposed convolution of over 2 axes is not supported"));
    };
    let [channels, height, width, filters] = channels_last(c, c.input(1)?)?.dimensions()?;
    let each = c.reshape(
        &channels_last(c, c.input(1)?)?,
        &[groups, channels / groups, height, width, filters],
    )?;
    let each = c.transpose(&each, &[0, 4, 2, 3, 1])?;
    let mut weights = c.reshape(&each, &[groups * filters, height, width, channels / groups])?;
    let (image, mut out_pad) = (channels_last(c, x)?, [0; 4]);
    for (&(window, cut, kept), axis) in axes.iter().zip(1..) {
        // TOSA has no dilation here, so zeros go between the taps.
        let [outer, taps, inner] = weights.around(axis);
        let apart = c.pad(
            &c.reshape(&weights, &[outer, taps, 1, inner])?,
            2,
            [0, window.dilation - 1],
            0.0,
        )?;
        let apart = c.reshape(&apart, &with(&weights.shape, axis, taps * window.dilation))?;
        weights = c.slice(&apart, axis, 0, window.span())?;
        out_pad[2 * axis - 1] = (cut + kept as i64
            - Axis { places: image.shape[axis], ..window }.reach() as i64)
            .max(0);
    }
    let conv = Conv2d { dilation: [1; 2], ..attributes(x.element, [&down, &across], [0; 2]) };
    let bias = c.expand(c.optional(2).unwrap_or(&x.like(0.0)), &weights.shape[..1])?;
    let op = |group: [&Tensor; 3]| c.op(Op::TransposeConv2d { out_pad, conv }, &group, x.element);
    let mut result = by_groups(c, [&image, &weights, &bias], op)?;
    for (&(_, cut, kept), axis) in axes.iter().zip(1..) {
        result = c.slice(&result, axis, cut as usize, kept)?;
    }
    channels_first(c, &result, x.rank())
}
