//! Between floats and quantised numbers.

use super::quantised::{Scaled, requantised};
use super::{Operator, many, one};
use crate::Element::{self, Fp32, Int32, Uint8};
use crate::call::Call;
use crate::emit::{Emitter, Tensor, with};
use crate::error::{Result, require};

pub(super) const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", dequantise).attributes("axis block_size output_dtype"),
    many("DynamicQuantizeLinear", dynamic),
    one("QuantizeLinear", quantise).attributes("axis block_size output_dtype precision saturate"),
    one("com.microsoft.DequantizeLinear", dequantise).attributes("axis"),
    one("com.microsoft.QuantizeLinear", quantise).attributes("axis"),
];

/// A scale or a zero point, so that it broadcasts over the first operand.
fn spread(c: &Call, numbers: &Tensor) -> Result<Tensor> {
    let x = c.x()?;
    if numbers.elements() == 1 {
        return c.reshape(numbers, &[]);
    }
    let axis = c.axis(1, x.rank())?;
    if c.int("block_size", 0)? == 0 {
        require!(
            numbers.shape == [x.shape[axis]],
            "its scale or zero point has the shape {:?}",
            numbers.shape
        );
        return c.along(numbers, axis, x.rank());
    }
    require!(
        numbers.rank() == x.rank(),
        "its scale or zero point has the shape {:?}",
        numbers.shape
    );
    let ([outer, blocks, inner], block) = (numbers.around(axis), c.count("block_size", 0)?);
    let repeated = c.tile(&c.reshape(numbers, &[outer, blocks, 1, inner])?, &[1, 1, block, 1])?;
    c.slice(
        &c.reshape(&repeated, &with(&numbers.shape, axis, blocks * block))?,
        axis,
        0,
        x.shape[axis],
    )
}

/// The scales and the one zero point, if they are such constants.
fn known(c: &Call) -> Option<(Vec<f64>, f64)> {
    let scales = c.known(c.optional(1).filter(|_| c.int("block_size", 0) == Ok(0))?)?;
    let zeros = c.optional(2).map_or(Some(vec![0.0]), |zeros| c.known(zeros))?;
    let (zero, is_usual) = (*zeros.first()?, |scale: &f64| scale.is_normal() && *scale > 0.0);
    (!scales.is_empty() && scales.iter().all(is_usual) && zeros.iter().all(|&other| other == zero))
        .then_some((scales, zero))
}

pub(super) fn dequantise(c: &Call) -> Result<Tensor> {
    let (x, scale) = (c.x()?, spread(c, c.input(1)?)?);
    let element = c.element("output_dtype", scale.element)?;
    require!(
        c.optional(2).is_none_or(|zero| zero.element == x.element),
        "its zero point is not {}",
        x.element
    );
    if let Some((scales, zero)) = known(c).filter(|(_, zero)| !x.element.is_float() || *zero == 0.0)
    {
        let axis = if scales.len() == 1 { 0 } else { c.axis(1, x.rank())? };
        let zero = (zero - x.element.offset()) as i32;
        return Scaled { integers: x.clone(), zero, scales, axis }.floats(c, element);
    }
    let mut centred = c.cast(x, Fp32)?;
    if let Some(zero) = c.optional(2) {
        centred = c.sub(&centred, &c.cast(&spread(c, zero)?, Fp32)?)?;
    }
    c.cast(&c.mul(&centred, &c.cast(&scale, Fp32)?)?, element)
}

/// The nearest integers to `quotients`, plus `zero`, within the range of its type.
fn rounded(e: &Emitter, quotients: &Tensor, zero: &Tensor) -> Result<Tensor> {
    let (to, limit) = (zero.element, f64::from(1 << 30));
    let integers = e.convert(&e.clamp(&e.for_rounding(quotients)?, [-limit, limit])?, Int32)?;
    let integers = e.clamp(&e.add(&integers, &e.cast(zero, Int32)?)?, to.range())?;
    if to.is_nibble() { e.convert(&integers, to) } else { e.cast(&integers, to) }
}

pub(super) fn quantise(c: &Call) -> Result<Tensor> {
    let to = c.optional(2).map_or(c.element("output_dtype", Uint8), |zero| Ok(zero.element))?;
    let zero = c.optional(2).map_or(Ok(Tensor::scalar(to, 0.0)), |zero| spread(c, zero))?;
    let scale = c.cast(&spread(c, c.input(1)?)?, Fp32)?;
    let by_floats = |x: &Tensor| {
        let quotients = c.div(&c.cast(x, Fp32)?, &scale)?;
        if !to.is_fp8() {
            return rounded(c, &quotients, &zero);
        }
        let numbers = c.add(&c.for_rounding(&quotients)?, &c.cast(&zero, Fp32)?)?;
        if c.flag("saturate", true)? { c.cast(&numbers, to) } else { c.convert(&numbers, to) }
    };
    if let (Some((scales, zero)), Element::Int8 | Uint8) = (known(c), to)
        && let [scale] = scales[..]
        && let Some(bytes) = requantised(c, c.x()?, (scale, zero, to), by_floats)?
    {
        return Ok(bytes);
    }
    by_floats(c.x()?)
}

fn dynamic(c: &Call) -> Result<Vec<Tensor>> {
    let (x, axes) = (c.x()?, Vec::from_iter(0..c.x()?.rank()));
    let least = c.min(&c.reshape(&c.smallest(x, &axes)?, &[])?, &x.like(0.0))?;
    let most = c.max(&c.reshape(&c.largest(x, &axes)?, &[])?, &x.like(0.0))?;
    let range = c.sub(&most, &least)?;
    let range = c.select(&c.above(&range, 0.0)?, &range, &x.like(255.0))?;
    let scale = c.for_rounding(&c.div(&range, &x.like(255.0))?)?;
    let zero = rounded(c, &c.div(&c.neg(&least)?, &scale)?, &Tensor::scalar(Uint8, 0.0))?;
    Ok(vec![rounded(c, &c.div(x, &scale)?, &zero)?, scale, zero])
}
