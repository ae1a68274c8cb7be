//! Elementary functions. Those that TOSA lacks are made from those that it has.

use std::f64::consts::{FRAC_PI_2, LN_2};

use xdna_graph::Op;

use super::{Operator, elementwise};
use crate::Element::{Fp32, Fp64};
use crate::emit::{Emitter, Origin, Tensor};
use crate::error::{Result, require};

pub(super) const OPERATORS: &[Operator] = &[
    elementwise("Acos", |c| acos(c, c.x()?)).wide(),
    elementwise("Asin", |c| asin(c, c.x()?)).wide(),
    elementwise("Atan", |c| atan(c, c.x()?)).wide(),
    elementwise("Atanh", |c| odd_part(c, c.x()?, log1p)).wide(),
    elementwise("Cos", |c| c.map(Op::Cos, &[c.x()?])),
    elementwise("Cosh", |c| cosh(c, c.x()?)).wide(),
    elementwise("Erf", |c| c.map(Op::Erf, &[c.x()?])),
    elementwise("Exp", |c| Ok(c.exp(c.x()?)?.made_by(Origin::Exponential(c.x()?.bare())))),
    elementwise("Expm1", |c| expm1(c, c.x()?)).wide(),
    elementwise("Log", |c| log(c, c.x()?)),
    elementwise("Log1p", |c| {
        require!(
            c.x()?.element != Fp64,
            "Log1p of DOUBLE is not supported: as FLOAT, numbers near -1 would be lost"
        );
        log1p(c, c.x()?)
    })
    .wide(),
    elementwise("Reciprocal", |c| c.reciprocal(c.x()?)),
    elementwise("Sin", |c| c.map(Op::Sin, &[c.x()?])),
    elementwise("Sinh", |c| odd_part(c, c.x()?, expm1)).wide(),
    elementwise("Sqrt", |c| c.sqrt(c.x()?)).wide(),
    elementwise("Tan", |c| c.div(&c.map(Op::Sin, &[c.x()?])?, &c.map(Op::Cos, &[c.x()?])?)).wide(),
];

/// The polynomial with these coefficients, the highest first.
fn polynomial(e: &Emitter, x: &Tensor, coefficients: &[f64]) -> Result<Tensor> {
    coefficients[1..]
        .iter()
        .try_fold(x.like(coefficients[0]), |sum, &next| e.plus(&e.mul(&sum, x)?, next))
}

/// `near` where `x` is so small that `far` would lose it.
fn near_zero(e: &Emitter, x: &Tensor, near: &[f64], far: &Tensor) -> Result<Tensor> {
    e.select(&e.below(&e.abs(x)?, 1.0 / 64.0)?, &e.mul(x, &polynomial(e, x, near)?)?, far)
}

pub(super) fn expm1(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    near_zero(e, x, &[1.0 / 6.0, 0.5, 1.0], &e.plus(&e.exp(x)?, -1.0)?)
}

pub(super) fn log1p(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    near_zero(e, x, &[1.0 / 3.0, -0.5, 1.0], &e.log(&e.plus(x, 1.0)?)?)
}

/// `log(sum(exp(x)))`. A term of 1 is kept apart from the others, which it would swamp. A likely
/// class then has a small log-probability, and not 0.
pub(super) fn log_of_exponentials(e: &Emitter, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let (is_one, zero) = (e.equal(x, &x.like(0.0))?, x.like(0.0));
    let ones = e.sum(&e.select(&is_one, &x.like(1.0), &zero)?, axes)?;
    let others = e.sum(&e.select(&is_one, &zero, &e.exp(x)?)?, axes)?;
    e.select(&e.equal(&ones, &x.like(1.0))?, &log1p(e, &others)?, &e.log(&e.add(&ones, &others)?)?)
}

fn log(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    let Some(Origin::SumOfExponentials(terms, axes)) = x.origin.as_deref() else { return e.log(x) };
    e.cast(&e.reshape(&log_of_exponentials(e, &e.cast(terms, Fp32)?, axes)?, &x.shape)?, x.element)
}

fn odd_part(
    e: &Emitter,
    x: &Tensor,
    function: fn(&Emitter, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    e.times(&e.sub(&function(e, x)?, &function(e, &e.neg(x)?)?)?, 0.5)
}

fn cosh(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    e.add(&e.exp(&e.plus(x, -LN_2)?)?, &e.exp(&e.plus(&e.neg(x)?, -LN_2)?)?)
}

/// Inverting a large tangent, and halving the angle, leave at most 0.42 for the series.
fn atan(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    let magnitude = e.abs(x)?;
    let small = e.min(&magnitude, &e.reciprocal(&magnitude)?)?;
    let half = e.div(&small, &e.plus(&e.sqrt(&e.plus(&e.square(&small)?, 1.0)?)?, 1.0)?)?;
    let series: Vec<f64> =
        (0..8).rev().map(|n| 2.0 * (-1f64).powi(n) / f64::from(2 * n + 1)).collect();
    let angle = e.mul(&half, &polynomial(e, &e.square(&half)?, &series)?)?;
    let angle =
        e.select(&e.above(&magnitude, 1.0)?, &e.sub(&x.like(FRAC_PI_2), &angle)?, &angle)?;
    e.select(&e.below(x, 0.0)?, &e.neg(&angle)?, &angle)
}

fn asin(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    let cosine_squared = e.mul(&e.sub(&x.like(1.0), x)?, &e.plus(x, 1.0)?)?;
    atan(e, &e.mul(x, &e.rsqrt(&cosine_squared)?)?)
}

fn acos(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    let half_tangent = e.sqrt(&e.div(&e.sub(&x.like(1.0), x)?, &e.plus(x, 1.0)?)?)?;
    e.times(&atan(e, &half_tangent)?, 2.0)
}
