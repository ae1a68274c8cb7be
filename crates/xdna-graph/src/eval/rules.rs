//! The accuracy rule of one operator, on operands that are known.
//!
//! TOSA's rules are those of 1.0.2: "Precision Requirements" of each operator, and "Dot product
//! accuracy requirements". `docs/verification.md` lists them beside the backend's own.

use super::interval::Interval;
use super::{Step, dot_products, elementwise, movement, sums};
use crate::ir::{exponent_of, power_of_two};
use crate::{DType, Op, Value, any};

/// What each operator is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rules {
    /// TOSA's bounds, with narrowing to nearest and the local bound for a convolution.
    Tosa,
    /// TOSA's bounds, tightened where this backend promises more.
    Backend,
    /// As `Backend`, but a product may first round its operands to block floating point.
    BlockFloat,
}

/// What became of one operator's result.
#[derive(Default)]
pub(super) struct Finding {
    /// What is wrong with it.
    pub fault: Option<String>,
    /// The elements on which TOSA sets no limit.
    pub unlimited: usize,
    /// Those of them that were held to nothing at all.
    pub unjudged: usize,
    /// Whether it was judged as a product of block floats.
    pub block_float: bool,
}

impl Finding {
    /// `allowed` describes what an element may be, if it is not that.
    pub fn of(result: &Value, mut allowed: impl FnMut(usize) -> Option<Interval>) -> Self {
        let total = result.elements();
        let mut wrong = (0..total).filter_map(|index| Some((index, allowed(index)?)));
        let fault = wrong.next().map(|(index, allowed)| {
            let (count, place) = (1 + wrong.count(), movement::coordinates(index, result.shape()));
            let value = result.get(index);
            format!(
                "{count} of {total} elements are wrong: {place:?} is {value:e}, and should be {allowed}"
            )
        });
        Self { fault, ..Self::default() }
    }

    /// The elements of `result` that are not those of `expected`, but for the payload of a NaN.
    pub fn of_copy(result: &Value, expected: &Value) -> Self {
        if result == expected {
            return Self::default();
        }
        Self::of(result, |index| {
            let (got, wanted) = (result.get(index), expected.get(index));
            (!is_same(got, wanted)).then_some(Interval::point(wanted))
        })
    }
}

fn is_same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

/// Whether right results of the step can differ by more than the flushing of a subnormal.
pub(super) fn is_approximate(op: &Op, dtype: DType) -> bool {
    dtype.is_float() && (sums::is_sum(op) || is_function(op))
}

/// Whether an operator is elementwise, and need not be correctly rounded.
fn is_function(op: &Op) -> bool {
    match op {
        Op::Exp | Op::Reciprocal | Op::Rsqrt | Op::Erf | Op::Tanh | Op::Sigmoid => true,
        Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Abs
        | Op::Negate { .. }
        | Op::Clamp { .. }
        | Op::Cast { .. }
        | Op::Rescale(_) => false,
        any!(Product | Pool | Reduction | Movement) => false,
    }
}

/// Holds `result` to the step's rule.
pub(super) fn check(step: Step, result: &Value, rules: Rules) -> Finding {
    let from = step.operands[0].dtype();
    match step.op {
        _ if !from.is_float() => Finding::of_copy(result, &step.result()),
        any!(Movement) => Finding::of_copy(result, &step.result()),
        any!(Product) | Op::AvgPool2d { .. } | Op::ReduceSum { .. } => {
            dot_products::check(step, result, rules)
        }
        Op::MaxPool2d { .. } | Op::ReduceMax { .. } => {
            let expected = step.result();
            Finding::of(result, |index| {
                let (got, wanted) = (result.get(index), expected.get(index));
                let is_right =
                    is_same(got, wanted) || got == wanted || got == flushed(wanted, from);
                (!is_right).then_some(Interval::point(wanted))
            })
        }
        any!(Unary | Binary) => check_elementwise(step, result, rules),
    }
}

/// Zero for a subnormal that TOSA lets be flushed.
pub(super) fn flushed(value: f64, dtype: DType) -> f64 {
    let may_flush = dtype.is_float() && !dtype.is_fp8() && value.abs() < dtype.min_normal();
    if may_flush { 0f64.copysign(value) } else { value }
}

fn check_elementwise(step: Step, result: &Value, rules: Rules) -> Finding {
    let (first, last) = (step.operands[0], step.operands[step.operands.len() - 1]);
    let (from, to) = (first.dtype(), step.dtype);
    let (mut indices, mut unlimited) = (elementwise::operand_indices(step), 0);
    let finding = Finding::of(result, |index| {
        let (a, b) = indices.next().map(|(a, b)| (first.get(a), last.get(b)))?;
        let got = result.get(index);
        if a.is_nan() && !to.is_float() {
            unlimited += 1;
            let is_right = rules == Rules::Tosa || got == to.lowest() || got == to.highest();
            return (!is_right).then_some(Interval::point(to.highest()));
        }
        let refusal = |a, b| refusal(step.op, [from, to], [a, b], got, rules);
        let allowed = refusal(a, b)?;
        let (low_a, low_b) = (flushed(a, from), flushed(b, from));
        refusal(low_a, b).and(refusal(a, low_b)).and(refusal(low_a, low_b)).map(|_| allowed)
    });
    Finding { unlimited, ..finding }
}

/// What an elementwise operator may give for these operands, if `got` is not among it.
fn refusal(
    op: &Op,
    [from, to]: [DType; 2],
    [a, b]: [f64; 2],
    got: f64,
    rules: Rules,
) -> Option<Interval> {
    let exact = elementwise::real(op, a, b);
    let nearest = to.round(exact);
    if is_same(got, nearest) {
        return None;
    }
    if got == 0.0 && (nearest == 0.0 || flushed(exact, to) == 0.0) {
        let has_any_sign = rules == Rules::Tosa
            || matches!(op, Op::Maximum(_) | Op::Minimum(_) | Op::Clamp { .. })
            || matches!(op, Op::Add | Op::Sub) && exact != 0.0;
        let zero = 0f64.copysign(exact);
        return (!has_any_sign && !is_same(got, zero)).then_some(Interval::point(zero));
    }
    let error = permitted_error(op, from, a, exact, rules);
    if error == 0.0 {
        return Some(Interval::point(nearest));
    }
    let allowed = Interval::around(exact, error).or_flushed(to).or_overflowed(to);
    (!allowed.contains(got) || got.is_nan()).then_some(allowed)
}

/// How far from `exact` a function of `x` may be.
pub(super) fn permitted_error(op: &Op, dtype: DType, x: f64, exact: f64, rules: Rules) -> f64 {
    if !is_function(op) || !x.is_finite() || !exact.is_finite() {
        return 0.0;
    }
    let epsilon = power_of_two(-dtype.fraction_bits());
    let magnitude = exact.abs().max(dtype.min_normal());
    let ulp = power_of_two(exponent_of(magnitude)) * epsilon;
    let exponential = (if dtype == DType::Fp32 { 3.0 } else { 1.0 }) + 2.0 * x.abs();
    let tosa = match op {
        Op::Reciprocal => ulp,
        Op::Rsqrt => 2.0 * ulp,
        Op::Erf => 5.0 * ulp,
        Op::Exp => exponential * magnitude * epsilon,
        Op::Sigmoid => 2.0 * (1.0 + x.abs()) * magnitude * epsilon,
        Op::Tanh => (4.0 * exponential * magnitude).max(0.5) * epsilon,
        Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Abs
        | Op::Negate { .. }
        | Op::Clamp { .. }
        | Op::Cast { .. }
        | Op::Rescale(_) => 0.0,
        any!(Product | Pool | Reduction | Movement) => 0.0,
    };
    // TOSA's bounds grow with the operand, and in BF16 they soon pass a tenth of the result.
    let own = match (op, dtype) {
        _ if rules == Rules::Tosa => tosa,
        (Op::Tanh, DType::Fp32) => 2.0 * epsilon,
        (Op::Sigmoid, _) | (_, DType::Fp32) => 3.0 * ulp,
        _ => ulp,
    };
    tosa.min(own)
}
