//! The accuracy rule of one operator, on operands that are known.
//!
//! TOSA's rules are those of 1.0.2: "Precision Requirements" of each operator, and "Dot product
//! accuracy requirements". `docs/verification.md` lists them beside the backend's own.

use std::f64::consts::PI;

use super::interval::Interval;
use super::{Step, dot_products, elementwise, integers, movement, resize, sums, windows};
use crate::ir::{exponent_of, power_of_two};
use crate::{DType, Op, Resize, Value, any};

/// What each operator is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rules {
    /// TOSA's bounds, with narrowing to nearest. A convolution has the local bound, unless it is a
    /// large BF16 one of 1 x 1 that asks only for the global one.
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
    let is_blend =
        matches!(op, Op::ReduceProduct { .. } | Op::Resize(Resize { bilinear: true, .. }));
    dtype.is_float() && (sums::is_sum(op) || is_function(op) || is_blend)
}

/// Whether an operator is elementwise, and need not be correctly rounded.
fn is_function(op: &Op) -> bool {
    matches!(op, Op::Pow | any!(Function))
}

/// Holds `result` to the step's rule.
pub(super) fn check(step: Step, result: &Value, rules: Rules) -> Finding {
    let from = step.operands[0].dtype();
    match step.op {
        _ if !from.is_float() => Finding::of_copy(result, &step.result()),
        any!(Movement | Choice) => Finding::of_copy(result, &step.result()),
        any!(Product) | Op::AvgPool2d { .. } | Op::ReduceSum { .. } => {
            dot_products::check(step, result, rules)
        }
        Op::ArgMax { .. } => {
            let input = step.operands[0];
            let flushed = Value::from_fn(from, input.shape(), |at| flushed(input.get(at), from));
            let of_flushed = Step { operands: &[&flushed], ..step }.result();
            Finding::of_copy(
                result,
                &if *result == of_flushed { of_flushed } else { step.result() },
            )
        }
        Op::ReduceProduct { .. } | any!(Resampling) => {
            let allowed = blends(step, rules);
            let unlimited = allowed.iter().filter(|allowed| allowed.is_any()).count();
            let wrong = |at: usize| (!allowed[at].contains(result.get(at))).then_some(allowed[at]);
            Finding { unlimited, ..Finding::of(result, wrong) }
        }
        Op::MaxPool2d { .. } | any!(Extreme) => {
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

/// What each result of a REDUCE_PRODUCT or a RESIZE of floats may be.
pub(super) fn blends(step: Step, rules: Rules) -> Vec<Interval> {
    let (dtype, input) = (step.dtype, step.operands[0].to_f64());
    let (epsilon, tiny) = (power_of_two(-dtype.fraction_bits()), dtype.min_normal());
    let each = |change: &dyn Fn(f64) -> f64| Vec::from_iter(input.iter().map(|&x| change(x)));
    if let Op::Resize(resize) = step.op {
        let largest = input.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        let magnitudes = resize::precise(step, resize, &each(&f64::abs));
        let around = |(exact, magnitude): (f64, f64)| {
            let error = match rules {
                Rules::Tosa => largest * (20.0 * epsilon).max(0.006),
                // The cores blend in FP32, and round once.
                Rules::Backend | Rules::BlockFloat => 4.0 * magnitude * f64::from(f32::EPSILON),
            };
            let error = if resize.bilinear { error + 4.0 * tiny } else { 0.0 };
            Interval::around(exact, error).rounded(dtype)
        };
        return resize::precise(step, resize, &input)
            .into_iter()
            .zip(magnitudes)
            .map(around)
            .collect();
    }
    let product = |change: &dyn Fn(f64) -> f64| windows::fold(step, &each(change), |a, b| a * b);
    let growth = (1.0 + epsilon / 2.0).powf(sums::terms(step.op, step.operands) as f64) - 1.0;
    let (highest, lowest) = (
        product(&|x| if x.is_finite() { x.abs().max(1.0) } else { 1.0 }),
        product(&|x| if x == 0.0 { 1.0 } else { x.abs().min(1.0) }),
    );
    let range = if rules == Rules::Tosa { dtype } else { DType::Fp32 };
    let around = |(at, exact): (usize, f64)| {
        // The order is open, and in some order a partial product leaves the type's range.
        if highest[at] * (1.0 + growth) > range.highest() || lowest[at] < 2.0 * range.min_normal() {
            return Interval::ANY;
        }
        Interval::around(exact, exact.abs().max(tiny) * growth).rounded(dtype)
    };
    product(&|x| x).into_iter().enumerate().map(around).collect()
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
        if *step.op == Op::Pow && !(a.is_finite() && b.is_finite()) {
            unlimited += 1;
            return None;
        }
        if a.is_nan() && matches!(step.op, Op::Cast { .. }) && !to.is_float() {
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
    let error = permitted_error(op, from, [a, b], exact, rules);
    if error == 0.0 {
        return Some(Interval::point(nearest));
    }
    let allowed = Interval::around(exact, error).or_flushed(to).or_overflowed(to);
    (!allowed.contains(got) || got.is_nan()).then_some(allowed)
}

/// How far from `exact` a function of `x`, or the power `x^y`, may be.
pub(super) fn permitted_error(
    op: &Op,
    dtype: DType,
    [x, y]: [f64; 2],
    exact: f64,
    rules: Rules,
) -> f64 {
    if !is_function(op) || !x.is_finite() || !exact.is_finite() {
        return 0.0;
    }
    let epsilon = power_of_two(-dtype.fraction_bits());
    let magnitude = exact.abs().max(dtype.min_normal());
    let ulp = power_of_two(exponent_of(magnitude)) * epsilon;
    let base = if dtype == DType::Fp32 { 3.0 } else { 1.0 };
    let exponential = base + 2.0 * x.abs();
    let tosa = match op {
        Op::Reciprocal => ulp,
        Op::Rsqrt => 2.0 * ulp,
        Op::Erf => 5.0 * ulp,
        Op::Exp => exponential * magnitude * epsilon,
        Op::Sigmoid => 2.0 * (1.0 + x.abs()) * magnitude * epsilon,
        Op::Tanh => (4.0 * exponential * magnitude).max(0.5) * epsilon,
        Op::Log => (5.0 * magnitude).max(0.5) * epsilon,
        Op::Sin => (2.0 * x.abs() * epsilon.sqrt()).max(PI * dtype.min_normal()),
        Op::Cos => (1.0 + x.abs()) * epsilon.sqrt(),
        Op::Pow if x == 0.0 || y == 0.0 => 0.0,
        Op::Pow => {
            let logarithm = (y * libm::log(x.abs())).abs();
            let drift = (5.5 * logarithm).max(0.55 * y.abs()) * epsilon;
            magnitude * (libm::expm1(drift) + (base + 2.0 * (logarithm + drift)) * epsilon)
        }
        Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Compare(_)
        | Op::Abs
        | Op::Negate { .. }
        | Op::Clamp { .. }
        | Op::Ceil
        | Op::Floor
        | Op::Cast { .. }
        | integers::only!() => 0.0,
        any!(Product | Pool | Reduction | Movement | Choice | Resampling) => 0.0,
    };
    // TOSA's bounds grow with the operand, and in BF16 they soon pass a tenth of the result.
    let own = match (op, dtype) {
        _ if rules == Rules::Tosa => tosa,
        (Op::Pow, _) => tosa,
        // Past 2^31 the cores lose the angle.
        (Op::Sin | Op::Cos, _) if x.abs() >= power_of_two(31) => tosa,
        (Op::Sin, _) if x.abs() < 1.0 => 2.0 * ulp,
        (Op::Sin | Op::Cos, _) => ulp.max(f32::EPSILON.into()),
        (Op::Tanh, DType::Fp32) => 2.0 * epsilon,
        (Op::Sigmoid, _) | (_, DType::Fp32) => 3.0 * ulp,
        _ => ulp,
    };
    tosa.min(own)
}
