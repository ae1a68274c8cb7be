//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use xdna_graph::Op;

use super::functions::{expm1, log1p};
use super::{Operator, elementwise};
use crate::call::{Call, unsupported};
use crate::emit::{Emitter, Tensor};
use crate::error::Result;

pub(super) const POSITIVE: [f64; 2] = [0.0, f64::INFINITY];

pub(super) const OPERATORS: &[Operator] = &[
    elementwise("Celu", celu).attributes("alpha").wide(),
    elementwise("Elu", |c| elu(c, c.x()?, c.float("alpha", 1.0)?)).attributes("alpha").wide(),
    elementwise("GeGLU", |c| c.mul(&gelu(c)?, c.input(1)?)).attributes("approximate").wide(),
    elementwise("Gelu", gelu).attributes("approximate").wide(),
    elementwise("HardSigmoid", |c| hard_sigmoid(c, c.float("alpha", 0.2)?, c.float("beta", 0.5)?))
        .attributes("alpha beta")
        .wide(),
    elementwise("HardSwish", |c| c.mul(c.x()?, &hard_sigmoid(c, 1.0 / 6.0, 0.5)?)).wide(),
    elementwise("LeakyRelu", leaky_relu).attributes("alpha").wide(),
    elementwise("Mish", |c| c.mul(c.x()?, &c.tanh(&softplus(c)?)?)).wide(),
    elementwise("PRelu", |c| below_zero(c, c.x()?, &c.mul(c.x()?, c.input(1)?)?)),
    elementwise("Relu", |c| c.clamp(c.x()?, POSITIVE)),
    elementwise("Selu", selu).attributes("alpha gamma").wide(),
    elementwise("Shrink", shrink).attributes("bias lambd"),
    elementwise("Sigmoid", |c| c.sigmoid(c.x()?)),
    elementwise("Softplus", softplus).wide(),
    elementwise("Softsign", |c| c.div(c.x()?, &c.plus(&c.abs(c.x()?)?, 1.0)?)).wide(),
    elementwise("SwiGLU", |c| c.mul(&swish(c)?, c.input(1)?)).attributes("alpha").wide(),
    elementwise("Swish", swish).attributes("alpha").wide(),
    elementwise("Tanh", |c| c.tanh(c.x()?)),
    elementwise("ThresholdedRelu", thresholded).attributes("alpha"),
    elementwise("com.microsoft.Gelu", gelu).wide(),
];

/// `x`, or `negative` where that is below zero.
fn below_zero(e: &Emitter, x: &Tensor, negative: &Tensor) -> Result<Tensor> {
    e.select(&e.below(x, 0.0)?, negative, x)
}

fn leaky_relu(c: &Call) -> Result<Tensor> {
    below_zero(c, c.x()?, &c.times(c.x()?, c.float("alpha", 0.01)?)?)
}

fn elu(e: &Emitter, x: &Tensor, alpha: f64) -> Result<Tensor> {
    below_zero(e, x, &e.times(&expm1(e, x)?, alpha)?)
}

fn celu(c: &Call) -> Result<Tensor> {
    let (x, alpha) = (c.x()?, c.float("alpha", 1.0)?);
    below_zero(c, x, &c.times(&expm1(c, &c.times(x, 1.0 / alpha)?)?, alpha)?)
}

fn selu(c: &Call) -> Result<Tensor> {
    c.times(&elu(c, c.x()?, c.float("alpha", 1.673_263_2)?)?, c.float("gamma", 1.050_701)?)
}

fn gelu(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let curve = match c.text("approximate", "none")? {
        "none" => c.map(Op::Erf, &[&c.times(x, FRAC_1_SQRT_2)?])?,
        "tanh" => {
            let slope = FRAC_2_PI.sqrt();
            c.tanh(&c.mul(x, &c.plus(&c.times(&c.square(x)?, 0.044_715 * slope)?, slope)?)?)?
        }
        other => return Err(unsupported("approximate", other)),
    };
    c.mul(&c.times(x, 0.5)?, &c.plus(&curve, 1.0)?)
}

fn hard_sigmoid(c: &Call, alpha: f64, beta: f64) -> Result<Tensor> {
    c.clamp(&c.plus(&c.times(c.x()?, alpha)?, beta)?, [0.0, 1.0])
}

fn shrink(c: &Call) -> Result<Tensor> {
    let (x, bias, limit) = (c.x()?, c.float("bias", 0.0)?, c.float("lambd", 0.5)?);
    let upper = c.select(&c.above(x, limit)?, &c.plus(x, -bias)?, &x.like(0.0))?;
    c.select(&c.below(x, -limit)?, &c.plus(x, bias)?, &upper)
}

/// In this form, no exponential overflows.
fn softplus(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    c.add(&c.clamp(x, POSITIVE)?, &log1p(c, &c.exp(&c.neg(&c.abs(x)?)?)?)?)
}

fn swish(c: &Call) -> Result<Tensor> {
    c.mul(c.x()?, &c.sigmoid(&c.times(c.x()?, c.float("alpha", 1.0)?)?)?)
}

fn thresholded(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    c.select(&c.above(x, c.float("alpha", 1.0)?)?, x, &x.like(0.0))
}
