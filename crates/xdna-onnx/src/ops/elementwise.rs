//! Arithmetic, logic and casts.

use xdna_graph::{Logic, Op, Shift};

use super::{Operator, elementwise, many};
use crate::Element::{self, Bool, Fp32, Int32};
use crate::call::{Call, unsupported};
use crate::emit::{Emitter, Tensor};
use crate::error::{Result, refusal, require};

const CAST: &str = "to saturate round_mode";

pub(super) const OPERATORS: &[Operator] = &[
    elementwise("Abs", |c| c.abs(c.x()?)),
    elementwise("Add", |c| binary(c, Op::Add)),
    elementwise("And", |c| binary(c, Op::Logical(Logic::And))),
    elementwise("BitShift", shift).attributes("direction"),
    elementwise("BitwiseAnd", |c| binary(c, Op::Bitwise(Logic::And))),
    elementwise("BitwiseNot", |c| c.map(Op::BitwiseNot, &[c.x()?])),
    elementwise("BitwiseOr", |c| binary(c, Op::Bitwise(Logic::Or))),
    elementwise("BitwiseXor", |c| binary(c, Op::Bitwise(Logic::Xor))),
    elementwise("Cast", |c| cast(c, Element::from_code(c.int("to", 0)?)?)).attributes(CAST),
    elementwise("CastLike", |c| cast(c, c.input(1)?.element)).attributes(CAST),
    elementwise("Ceil", |c| c.map(Op::Ceil, &[&c.for_rounding(c.x()?)?])),
    elementwise("Clip", clip).attributes("min max"),
    elementwise("Div", |c| c.div(c.x()?, c.input(1)?)).wide(),
    many("Dropout", dropout).attributes("seed ratio").constants(&[2]),
    elementwise("Equal", |c| c.equal(c.x()?, c.input(1)?)),
    elementwise("Floor", |c| c.map(Op::Floor, &[&c.for_rounding(c.x()?)?])),
    elementwise("Greater", |c| c.greater(c.x()?, c.input(1)?)),
    elementwise("GreaterOrEqual", |c| c.at_least(c.x()?, c.input(1)?)),
    elementwise("Identity", |c| c.x().cloned()),
    elementwise("IsInf", is_infinite).attributes("detect_negative detect_positive").wide(),
    elementwise("IsNaN", |c| c.not(&c.equal(c.x()?, c.x()?)?)),
    elementwise("Less", |c| c.greater(c.input(1)?, c.x()?)),
    elementwise("LessOrEqual", |c| c.at_least(c.input(1)?, c.x()?)),
    elementwise("Max", |c| joined(c, Emitter::max)),
    elementwise("Mean", |c| c.times(&joined(c, Emitter::add)?, 1.0 / c.inputs.len() as f64)).wide(),
    elementwise("Min", |c| joined(c, Emitter::min)),
    elementwise("Mod", modulo).attributes("fmod"),
    elementwise("Mul", |c| c.mul(c.x()?, c.input(1)?)),
    elementwise("Neg", |c| c.neg(c.x()?)),
    elementwise("Not", |c| c.not(c.x()?)),
    elementwise("Or", |c| binary(c, Op::Logical(Logic::Or))),
    elementwise("Pow", power).wide(),
    elementwise("Round", round).wide(),
    elementwise("Sign", sign),
    elementwise("Sub", |c| binary(c, Op::Sub)),
    elementwise("Sum", |c| joined(c, Emitter::add)),
    elementwise("Where", |c| c.select(c.x()?, c.input(1)?, c.input(2)?)),
    elementwise("Xor", |c| binary(c, Op::Logical(Logic::Xor))),
];

fn binary(c: &Call, op: Op) -> Result<Tensor> {
    c.map(op, &[c.x()?, c.input(1)?])
}

fn joined(c: &Call, join: fn(&Emitter, &Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    c.all()?[1..].iter().try_fold(c.x()?.clone(), |so_far, next| join(c, &so_far, next))
}

fn cast(c: &Call, to: Element) -> Result<Tensor> {
    if to.is_fp8() && !c.flag("saturate", true)? {
        return c.convert(&c.cast(c.x()?, Fp32)?, to);
    }
    c.cast(c.x()?, to)
}

/// A Clip's bounds, if both are known.
pub(super) fn clip_bounds(c: &Call) -> Result<Option<[f64; 2]>> {
    let bound = |name, place, default| -> Result<_> {
        Ok(c.optional(place).map_or(Some(c.float(name, default)?), Tensor::number))
    };
    Ok(bound("min", 1, f64::NEG_INFINITY)?.zip(bound("max", 2, f64::INFINITY)?).map(Into::into))
}

fn clip(c: &Call) -> Result<Tensor> {
    if let Some(bounds) = clip_bounds(c)? {
        return c.clamp(c.x()?, bounds);
    }
    let raised = c.optional(1).map_or(c.x().cloned(), |min| c.max(c.x()?, min))?;
    c.optional(2).map_or(Ok(raised.clone()), |max| c.min(&raised, max))
}

fn dropout(c: &Call) -> Result<Vec<Tensor>> {
    require!(c.optional(2).is_none() || c.number(2)? == 0.0, "training is not supported");
    let kept = c.wants(1).then(|| c.expand(&Tensor::scalar(Bool, 1.0), &c.x()?.shape));
    [c.x().cloned()].into_iter().chain(kept).collect()
}

fn is_infinite(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let infinity = match (c.flag("detect_negative", true)?, c.flag("detect_positive", true)?) {
        (true, true) => return c.equal(&c.abs(x)?, &x.like(f64::INFINITY)),
        (true, false) => f64::NEG_INFINITY,
        (false, true) => f64::INFINITY,
        (false, false) => f64::NAN,
    };
    c.equal(x, &x.like(infinity))
}

fn modulo(c: &Call) -> Result<Tensor> {
    let (a, b, truncates) = (c.x()?, c.input(1)?, c.flag("fmod", false)?);
    if a.element.is_float() {
        let exact = c.on_host([a, b], |[a, b]| a % b).filter(|_| truncates);
        return exact.ok_or_else(|| refusal!("Mod of floats is not supported"));
    }
    let rest = c.sub(a, &c.mul(&c.div(a, b)?, b)?)?;
    if truncates {
        return Ok(rest);
    }
    let differs = c.select(&c.below(b, 0.0)?, &c.above(&rest, 0.0)?, &c.below(&rest, 0.0)?)?;
    c.select(&differs, &c.add(&rest, b)?, &rest)
}

/// An amount outside the type's width leaves only the sign.
fn shift(c: &Call) -> Result<Tensor> {
    let element = c.x()?.element;
    require!(
        element != Element::Int64,
        "a shift of INT64 is not supported, since it is computed in 32 bits"
    );
    let (x, amount) = (c.cast(c.x()?, Int32)?, c.cast(c.input(1)?, Int32)?);
    let (most, zero) = (amount.like(31.0), amount.like(0.0));
    let is_inside = c.and(&c.at_least(&amount, &zero)?, &c.at_least(&most, &amount)?)?;
    let amount = c.select(&is_inside, &amount, &most)?;
    let shifted = match c.text("direction", "")? {
        "RIGHT" => c.map(Op::Shift(Shift::ArithmeticRight { round: false }), &[&x, &amount])?,
        "LEFT" => c.select(&is_inside, &c.map(Op::Shift(Shift::Left), &[&x, &amount])?, &zero)?,
        other => return Err(unsupported("direction", other)),
    };
    c.cast(&shifted, element)
}

fn power(c: &Call) -> Result<Tensor> {
    let (x, exponent) = (c.x()?, c.input(1)?);
    match exponent.number() {
        Some(1.0) => c.expand(x, &exponent.shape),
        Some(2.0) => c.expand(&c.square(x)?, &exponent.shape),
        Some(3.0) => c.expand(&c.mul(&c.square(x)?, x)?, &exponent.shape),
        _ => c.map(Op::Pow, &[x, &c.cast(exponent, x.element)?]),
    }
}

fn round(c: &Call) -> Result<Tensor> {
    let x = c.for_rounding(c.x()?)?;
    let whole = c.convert(&c.convert(&x, Int32)?, x.element)?;
    c.select(&c.below(&c.abs(&x)?, f64::from(1 << 23))?, &whole, &x)
}

fn sign(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    c.select(&c.above(x, 0.0)?, &x.like(1.0), &c.select(&c.below(x, 0.0)?, &x.like(-1.0), x)?)
}
