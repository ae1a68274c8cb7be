//! Softmax, and the normalisations.

use super::functions::log_of_exponentials;
use super::pools::slide;
use super::reductions::first_extreme;
use super::shapes::flatten;
use super::window::Axis;
use super::{Operator, many, one};
use crate::Element::{Fp16, Fp32, Int32};
use crate::call::Call;
use crate::emit::{Emitter, Tensor};
use crate::error::{Result, refusal, require};

pub(super) const OPERATORS: &[Operator] = &[
    one("BatchNormalization", batch).attributes("epsilon momentum training_mode").wide(),
    one("GroupNormalization", |c| grouped(c, c.count("num_groups", 0)?))
        .attributes("epsilon num_groups stash_type")
        .wide(),
    one("Hardmax", |c| by_rows(c, hardmax)).attributes("axis"),
    one("InstanceNormalization", |c| grouped(c, channels(c.x()?)?)).attributes("epsilon").wide(),
    one("LRN", local_response).attributes("alpha beta bias size").wide(),
    many("LayerNormalization", layer).attributes("axis epsilon stash_type").wide(),
    one("LogSoftmax", |c| by_rows(c, log_softmax)).attributes("axis").wide(),
    one("LpNormalization", unit_length).attributes("axis p").wide(),
    one("RMSNormalization", root_mean_square).attributes("axis epsilon stash_type").wide(),
    one("Softmax", |c| by_rows(c, softmax)).attributes("axis"),
];

/// Before opset 13, a row is all the axes from `axis` on.
fn by_rows(c: &Call, each: fn(&Emitter, &Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    let x = c.x()?;
    let axis = c.axis(if c.opset < 13 { 1 } else { -1 }, x.rank())?;
    match x.elements() {
        0 => Ok(x.clone()),
        _ if c.opset >= 13 || axis + 1 == x.rank() => each(c, x, axis),
        _ => c.reshape(&each(c, &flatten(c, x, axis as i64)?, 1)?, &x.shape),
    }
}

/// Each step rounds to the operand's type, as ONNX defines it.
pub(super) fn softmax(e: &Emitter, x: &Tensor, axis: usize) -> Result<Tensor> {
    if x.shape[axis] as f64 > x.element.range()[1] {
        return e.cast(&softmax(e, &e.cast(x, Fp32)?, axis)?, x.element);
    }
    let powers = e.exp(&e.sub(x, &e.largest(x, &[axis])?)?)?;
    let sums = e.sum(&powers, &[axis])?;
    // The reciprocal of a large FP16 would be subnormal.
    let wide = |x| e.cast(x, if powers.element == Fp16 { Fp32 } else { powers.element });
    e.cast(&e.mul(&wide(&powers)?, &e.reciprocal(&wide(&sums)?)?)?, x.element)
}

fn log_softmax(e: &Emitter, x: &Tensor, axis: usize) -> Result<Tensor> {
    let lowered = e.sub(x, &e.largest(x, &[axis])?)?;
    e.sub(&lowered, &log_of_exponentials(e, &lowered, &[axis])?)
}

fn hardmax(e: &Emitter, x: &Tensor, axis: usize) -> Result<Tensor> {
    let places = e.along(&e.count_to(Int32, x.shape[axis])?, axis, x.rank())?;
    e.select(&e.equal(&places, &first_extreme(e, x, axis, true)?)?, &x.like(1.0), &x.like(0.0))
}

fn channels(x: &Tensor) -> Result<usize> {
    x.shape.get(1).copied().ok_or_else(|| refusal!("its operand has no channels"))
}

fn inverse_deviation(c: &Call, variance: &Tensor) -> Result<Tensor> {
    c.rsqrt(&c.plus(variance, c.float("epsilon", 1e-5)?)?)
}

/// `x` with a mean of 0 and a variance of 1 over the axes from `first` on; its mean; and its factor.
fn standardised(c: &Call, x: &Tensor, first: usize) -> Result<[Tensor; 3]> {
    let axes = Vec::from_iter(first..x.rank());
    let mean = c.mean(x, &axes)?;
    let centred = c.sub(x, &mean)?;
    let factor = inverse_deviation(c, &c.mean(&c.square(&centred)?, &axes)?)?;
    Ok([c.mul(&centred, &factor)?, mean, factor])
}

fn layer(c: &Call) -> Result<Vec<Tensor>> {
    let [standard, mean, factor] = standardised(c, c.x()?, c.axis(-1, c.x()?.rank())?)?;
    let scaled = c.mul(&standard, c.input(1)?)?;
    let result = c.optional(2).map_or(Ok(scaled.clone()), |bias| c.add(&scaled, bias))?;
    let stash = c.element("stash_type", Fp32)?;
    Ok(vec![result, c.cast(&mean, stash)?, c.cast(&factor, stash)?])
}

fn root_mean_square(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let axes = Vec::from_iter(c.axis(-1, x.rank())?..x.rank());
    c.mul(&c.mul(x, &inverse_deviation(c, &c.mean(&c.square(x)?, &axes)?)?)?, c.input(1)?)
}

fn grouped(c: &Call, groups: usize) -> Result<Tensor> {
    let x = c.x()?;
    require!(
        groups > 0 && channels(x)?.is_multiple_of(groups),
        "its channels are not {groups} groups"
    );
    let rows = c.reshape(x, &[x.shape[0], groups, x.around(0)[2] / groups])?;
    let [standard, ..] = standardised(c, &rows, 2)?;
    // Opset 18 has a scale for each group, and later ones for each channel.
    let standard =
        if c.input(1)?.elements() == groups { standard } else { c.reshape(&standard, &x.shape)? };
    let [scale, bias] = [1, 2].map(|place| c.along(c.input(place)?, 1, standard.rank()));
    c.reshape(&c.add(&c.mul(&standard, &scale?)?, &bias?)?, &x.shape)
}

fn batch(c: &Call) -> Result<Tensor> {
    require!(!c.flag("training_mode", false)?, "training is not supported");
    let x = c.x()?;
    let by_channel =
        |place| c.along(&c.cast(c.input(place)?, x.element)?, x.rank().min(2) / 2, x.rank());
    let factor = c.mul(&by_channel(1)?, &inverse_deviation(c, &by_channel(4)?)?)?;
    c.add(&c.mul(x, &factor)?, &c.sub(&by_channel(2)?, &c.mul(&by_channel(3)?, &factor)?)?)
}

fn local_response(c: &Call) -> Result<Tensor> {
    let (x, size) = (c.x()?, c.count("size", 0)?);
    let window = Axis {
        kernel: size,
        stride: 1,
        dilation: 1,
        pad: [(size - 1) / 2, size / 2],
        places: channels(x)?,
    };
    let sums = slide(c, &c.square(x)?, 1, &window, 0.0, Emitter::add)?;
    let base =
        c.plus(&c.times(&sums, c.float("alpha", 1e-4)? / size as f64)?, c.float("bias", 1.0)?)?;
    c.mul(x, &c.map(xdna_graph::Op::Pow, &[&base, &x.like(-c.float("beta", 0.75)?)])?)
}

fn unit_length(c: &Call) -> Result<Tensor> {
    let (x, axes) = (c.x()?, [c.axis(-1, c.x()?.rank())?]);
    let length = match c.int("p", 2)? {
        1 => c.sum(&c.abs(x)?, &axes)?,
        2 => c.sqrt(&c.sum(&c.square(x)?, &axes)?)?,
        p => return Err(refusal!("p is {p}, not 1 or 2")),
    };
    c.select(&c.equal(&length, &x.like(0.0))?, &x.like(0.0), &c.div(x, &length)?)
}
