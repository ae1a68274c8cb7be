//! Reductions, running totals and ranks.

use xdna_graph::{NanMode, Op};

use super::functions::log_of_exponentials;
use super::{Operator, many, one};
use crate::Element::{Int8, Int32, Int64};
use crate::call::{Call, axes_of, axis_of};
use crate::emit::{Emitter, Origin, Tensor, with};
use crate::error::{Result, require};

const INFINITY: f64 = f64::INFINITY;
/// Each takes several stages.
const MAX_TOP: usize = 1024;

const fn reduction(name: &'static str, lower: fn(&Call) -> Result<Tensor>) -> Operator {
    one(name, lower).attributes("axes keepdims noop_with_empty_axes").constants(&[1])
}

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", |c| extreme_place(c, true)).attributes("axis keepdims select_last_index"),
    one("ArgMin", |c| extreme_place(c, false)).attributes("axis keepdims select_last_index"),
    one("CumProd", |c| running(c, 1.0, Emitter::mul))
        .attributes("exclusive reverse")
        .constants(&[1])
        .wide(),
    one("CumSum", |c| running(c, 0.0, Emitter::add))
        .attributes("exclusive reverse")
        .constants(&[1])
        .wide(),
    reduction("ReduceL1", |c| reduced(c, 0.0, |e, x, axes| e.sum(&e.abs(x)?, axes))),
    reduction("ReduceL2", |c| reduced(c, 0.0, |e, x, axes| e.sqrt(&e.sum(&e.square(x)?, axes)?)))
        .wide(),
    reduction("ReduceLogSum", |c| reduced(c, -INFINITY, |e, x, axes| e.log(&e.sum(x, axes)?)))
        .wide(),
    reduction("ReduceLogSumExp", |c| reduced(c, -INFINITY, log_sum_exp)).wide(),
    reduction("ReduceMax", |c| reduced(c, -INFINITY, Emitter::largest)),
    reduction("ReduceMean", |c| reduced(c, f64::NAN, Emitter::mean)).wide(),
    reduction("ReduceMin", |c| reduced(c, INFINITY, Emitter::smallest)),
    reduction("ReduceProd", |c| reduced(c, 1.0, product)).wide(),
    reduction("ReduceSum", sum),
    reduction("ReduceSumSquare", |c| reduced(c, 0.0, |e, x, axes| e.sum(&e.square(x)?, axes)))
        .wide(),
    many("TopK", top).attributes("axis largest sorted").constants(&[1]),
];

fn reduced_axes(c: &Call) -> Result<Vec<usize>> {
    let (rank, named) = (c.x()?.rank(), c.list("axes", 1)?.unwrap_or_default());
    let is_all = named.is_empty() && !c.flag("noop_with_empty_axes", false)?;
    if is_all { Ok((0..rank).collect()) } else { axes_of(&named, rank) }
}

/// `nothing` is the result for no elements.
pub(super) fn reduced(
    c: &Call,
    nothing: f64,
    reduce: fn(&Emitter, &Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let (x, axes) = (c.x()?, reduced_axes(c)?);
    let keeps = c.flag("keepdims", true)?;
    let size = |axis| if axes.contains(&axis) { keeps.then_some(1) } else { Some(x.shape[axis]) };
    let shape: Vec<usize> = (0..x.rank()).filter_map(size).collect();
    if x.elements() == 0 {
        require!(
            x.element != Int64 || nothing.is_finite(),
            "the limit of INT64 does not fit in 32 bits"
        );
        let [least, most] =
            if x.element.is_float() { [-INFINITY, INFINITY] } else { x.element.range() };
        return c.expand(&x.like(nothing.clamp(least, most)), &shape);
    }
    c.reshape(&reduce(c, x, &axes)?, &shape)
}

fn sum(c: &Call) -> Result<Tensor> {
    let sum = reduced(c, 0.0, Emitter::sum)?;
    Ok(match c.x()?.origin.as_deref() {
        Some(Origin::Exponential(x)) if x.elements() > 0 => {
            sum.made_by(Origin::SumOfExponentials(x.clone(), reduced_axes(c)?))
        }
        _ => sum,
    })
}

fn log_sum_exp(e: &Emitter, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    // Infinity less itself would be NaN.
    let largest = e.clamp(&e.largest(x, axes)?, x.element.range())?;
    e.add(&log_of_exponentials(e, &e.sub(x, &largest)?, axes)?, &largest)
}

fn product(e: &Emitter, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if x.element.is_float() {
        return e.reduce(x, axes, |axis| Op::ReduceProduct { axis });
    }
    let last = |x: Tensor, &axis: &usize| {
        e.slice(&scan(e, &x, axis, 1.0, Emitter::mul)?, axis, x.shape[axis] - 1, 1)
    };
    axes.iter().try_fold(x.clone(), last)
}

type Join = fn(&Emitter, &Tensor, &Tensor) -> Result<Tensor>;

fn shifted(e: &Emitter, x: &Tensor, axis: usize, by: usize, nothing: f64) -> Result<Tensor> {
    e.slice(&e.pad(x, axis, [by, 0], nothing)?, axis, 0, x.shape[axis])
}

/// Each step doubles how many elements a total covers.
fn scan(e: &Emitter, x: &Tensor, axis: usize, nothing: f64, join: Join) -> Result<Tensor> {
    let mut steps = (0..).map(|step| 1 << step).take_while(|&by| by < x.shape[axis]);
    steps.try_fold(x.clone(), |x, by| join(e, &x, &shifted(e, &x, axis, by, nothing)?))
}

fn running(c: &Call, nothing: f64, join: Join) -> Result<Tensor> {
    let (axis, is_reversed) =
        (axis_of(c.number(1)? as i64, c.x()?.rank())?, c.flag("reverse", false)?);
    let turned = |x: &Tensor| if is_reversed { c.reverse(x, axis) } else { Ok(x.clone()) };
    let x = shifted(c, &turned(c.x()?)?, axis, c.flag("exclusive", false)?.into(), nothing)?;
    turned(&scan(c, &x, axis, nothing, join)?)
}

/// The index of the first largest element, or smallest. The axis stays.
pub(super) fn first_extreme(
    e: &Emitter,
    x: &Tensor,
    axis: usize,
    is_largest: bool,
) -> Result<Tensor> {
    let keys = match (x.element.is_float(), is_largest) {
        (true, true) => x.clone(),
        (true, false) => e.neg(x)?,
        (false, true) => e.cast(&e.equal(x, &e.largest(x, &[axis])?)?, Int8)?,
        (false, false) => e.cast(&e.equal(x, &e.smallest(x, &[axis])?)?, Int8)?,
    };
    let place = e.op(Op::ArgMax { axis, nan: NanMode::Propagate }, &[&keys], Int32)?;
    e.reshape(&place, &with(&x.shape, axis, 1))
}

fn extreme_place(c: &Call, is_largest: bool) -> Result<Tensor> {
    let (x, axis) = (c.x()?, c.axis(0, c.x()?.rank())?);
    let place = if c.flag("select_last_index", false)? {
        let from_end = first_extreme(c, &c.reverse(x, axis)?, axis, is_largest)?;
        c.sub(&from_end.like(x.shape[axis] as f64 - 1.0), &from_end)?
    } else {
        first_extreme(c, x, axis, is_largest)?
    };
    let mut shape = place.shape.clone();
    if !c.flag("keepdims", true)? {
        shape.remove(axis);
    }
    c.cast(&c.reshape(&place, &shape)?, Int64)
}

/// Takes the best element that is left, again and again.
fn top(c: &Call) -> Result<Vec<Tensor>> {
    let (x, count, is_largest) = (c.x()?, c.number(1)? as usize, c.flag("largest", true)?);
    let axis = c.axis(-1, x.rank())?;
    let most = x.shape[axis].min(MAX_TOP);
    require!((1..=most).contains(&count), "its K is {count}, and must be from 1 to {most}");
    let [least, most] =
        if x.element.is_float() { [-INFINITY, INFINITY] } else { x.element.range() };
    let places = c.along(&c.count_to(Int32, x.shape[axis])?, axis, x.rank())?;
    let (mut is_left, mut values, mut indices) =
        (c.equal(&places, &places)?, Vec::new(), Vec::new());
    for _ in 0..count {
        let left = c.select(&is_left, x, &x.like(if is_largest { least } else { most }))?;
        let best = if is_largest { c.largest(&left, &[axis]) } else { c.smallest(&left, &[axis]) }?;
        let is_best = c.select(&c.equal(x, x)?, &c.equal(x, &best)?, &is_left)?;
        let place = first_extreme(c, &c.cast(&c.and(&is_left, &is_best)?, Int8)?, axis, true)?;
        is_left = c.and(&is_left, &c.not(&c.equal(&places, &place)?)?)?;
        values.push(best);
        indices.push(place);
    }
    Ok(vec![c.concat(&values, axis)?, c.cast(&c.concat(&indices, axis)?, Int64)?])
}
