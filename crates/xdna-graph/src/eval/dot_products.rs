//! The accuracy rule of MATMUL, the convolutions, REDUCE_SUM and AVG_POOL2D on floats.

use super::interval::Interval;
use super::rules::{Finding, Rules, flushed};
use super::{Step, sums};
use crate::ir::{exponent_of, power_of_two};
use crate::{DType, Op, Value, any};

/// TOSA's limit on a sum's error.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    /// The type in whose last place errors are counted.
    dtype: DType,
    /// TOSA's `ksb`.
    steps: f64,
    /// How much larger than the sum of magnitudes a partial sum can be: an average's count.
    headroom: f64,
}

impl Limit {
    /// For a result of the step's own type.
    pub fn tosa(step: Step) -> Self {
        let accumulator = match *step.op {
            any!(Convolution) => step.op.convolution().map_or(step.dtype, |conv| conv.accumulator),
            Op::AvgPool2d { accumulator, .. } => accumulator,
            Op::ReduceSum { .. } if step.dtype == DType::Bf16 => DType::Fp32,
            Op::MatMul { .. } | Op::ReduceSum { .. } => step.dtype,
            sums::not_a_sum!() => unreachable!("{} is no sum", step.op.name()),
        };
        Self::new(step, accumulator, step.dtype)
    }

    fn new(step: Step, accumulator: DType, dtype: DType) -> Self {
        let spare_bits = (accumulator.fraction_bits() - dtype.fraction_bits()).max(0) / 2;
        let (terms, has_bias) =
            (sums::terms(step.op, step.operands), step.op.convolution().is_some());
        Self {
            dtype,
            steps: (terms.div_ceil(1 << spare_bits) + usize::from(has_bias)) as f64,
            headroom: if matches!(step.op, Op::AvgPool2d { .. }) { terms as f64 } else { 1.0 },
        }
    }

    /// The unit of error, for terms whose magnitudes add up to `bound`.
    fn unit(self, bound: f64) -> f64 {
        (bound * power_of_two(-1 - self.dtype.fraction_bits())).max(self.dtype.min_normal())
    }

    pub fn error(self, bound: f64) -> f64 {
        2.0 * self.steps * self.unit(bound)
    }

    /// Whether a partial sum may overflow, in which case TOSA sets no limit.
    pub fn overflows(self, bound: f64) -> bool {
        !self.dtype.round(self.headroom * (bound + self.error(bound))).is_finite()
    }
}

/// TOSA's limit on the mean square of a dot product's errors.
///
/// TOSA states it for its own test data. Terms of one sign can round the same way at each step
/// on any right device, so only sums whose terms cancel are counted. The limit on a single
/// element is loosest for those.
pub(super) struct Variance {
    limit: Limit,
    squares: f64,
    count: usize,
}

impl Variance {
    /// TOSA applies the rule only to tests of at least this many results.
    const MIN_DOT_PRODUCTS: usize = 1000;

    pub fn new(limit: Limit) -> Self {
        Self { limit, squares: 0.0, count: 0 }
    }

    /// Counts a result. `drift` is the error that its operands can explain.
    pub fn add(&mut self, got: f64, precise: f64, bound: f64, drift: f64) {
        if precise.abs() <= bound / 2.0 && got.is_finite() && !self.limit.overflows(bound) {
            let error = ((got - precise).abs() - drift).max(0.0);
            self.squares += (error / self.limit.unit(bound)).powi(2);
            self.count += 1;
        }
    }

    pub fn fault(&self) -> Option<String> {
        let (mean, limit) = (self.squares / self.count as f64, 1.6 * self.limit.steps);
        (self.count >= Self::MIN_DOT_PRODUCTS && mean > limit)
            .then(|| format!("the mean square error is {mean:.3}, past TOSA's limit of {limit:.3}"))
    }
}

pub(super) fn check(step: Step, result: &Value, rules: Rules) -> Finding {
    let fits_bf16 = |operand: &&Value| {
        let fits = |value: f64| value.is_nan() || DType::Bf16.round(value) == value;
        (0..operand.elements()).all(|index| fits(operand.get(index)))
    };
    let may_be_blocks = rules == Rules::BlockFloat
        && matches!(step.op, Op::MatMul { .. } | Op::Conv2d(_))
        && step.operands[..2].iter().all(fits_bf16);
    if !may_be_blocks {
        return check_as(step, result, rules, false);
    }
    // The compiler is free to leave a product exact.
    let in_blocks = check_as(step, result, rules, true);
    let exact = in_blocks.fault.is_some().then(|| check_as(step, result, rules, false));
    exact.filter(|exact| exact.fault.is_none()).unwrap_or(in_blocks)
}

fn check_as(step: Step, result: &Value, rules: Rules, block_float: bool) -> Finding {
    // TOSA's limit for a BF16 result can be larger than the result. The cores sum in FP32 and
    // round once.
    let limit = match rules {
        Rules::Tosa => Limit::tosa(step),
        Rules::Backend | Rules::BlockFloat => Limit::new(step, DType::Fp32, DType::Fp32),
    };
    let over = |element: &dyn Fn(f64, DType) -> f64, blocks: Option<sums::Blocks>| {
        let each = |operand: &&Value| {
            (0..operand.elements()).map(|at| element(operand.get(at), operand.dtype())).collect()
        };
        sums::over_blocks(step, step.operands.iter().map(each).collect(), blocks)
    };
    let in_parts = !block_float && rules != Rules::Tosa && step.multiplies_parts();
    let precise = over(&|value, _| value, block_float.then_some(share_exponent));
    let bound = if block_float {
        let magnitudes = |block: &mut [f64]| {
            share_exponent(block);
            block.iter_mut().for_each(|term| *term = term.abs());
        };
        let mut bound = over(&|value, _| value, Some(magnitudes));
        if let [_, _, bias] = step.operands {
            // The bias was added with its sign.
            let negative = |index: usize| bias.get(index % bias.elements()).min(0.0);
            bound.iter_mut().enumerate().for_each(|(at, sum)| *sum -= 2.0 * negative(at));
        }
        bound
    } else if rules == Rules::Tosa {
        tosa_bound(step, |operand, index| step.operands[operand].get(index).abs())
    } else {
        over(&|value, _| value.abs(), in_parts.then_some(raise_to_largest))
    };
    let has_subnormals = step.operands.iter().any(|operand| {
        let is_flushed = |value: f64| value != 0.0 && flushed(value, operand.dtype()) == 0.0;
        (0..operand.elements()).any(|index| is_flushed(operand.get(index)))
    });
    // The most by which flushing operands can move each sum.
    let drift = has_subnormals.then(|| {
        let kept = over(&|value, dtype| flushed(value, dtype).abs(), None);
        let all = over(&|value, _| value.abs(), None);
        all.iter().zip(kept).map(|(all, kept)| (all - kept).max(0.0)).collect::<Vec<_>>()
    });

    let (mut variance, mut unlimited, mut unjudged) = (Variance::new(limit), 0, 0);
    let finding = Finding::of(result, |index| {
        let (got, precise, bound) = (result.get(index), precise[index], bound[index]);
        if precise.is_nan() && !block_float {
            return (!got.is_nan()).then_some(Interval::point(precise));
        }
        if limit.overflows(bound) {
            unlimited += 1;
            // A sum that has overflowed stays infinite or NaN, and one that has not is as close
            // as any other. What a block that is not finite gives is not known.
            let is_open = rules == Rules::Tosa || block_float && !precise.is_finite();
            unjudged += usize::from(is_open);
            if is_open || !got.is_finite() {
                return None;
            }
        }
        let drift = drift.as_ref().map_or(0.0, |drift| drift[index]);
        if limit.dtype == step.dtype {
            variance.add(got, precise, bound, drift);
        }
        let error = limit.error(bound) + drift + if in_parts { PARTS_ERROR * bound } else { 0.0 };
        let allowed = Interval::around(precise, error).rounded(step.dtype);
        (!allowed.contains(got)).then_some(allowed)
    });
    Finding { fault: finding.fault.or_else(|| variance.fault()), unlimited, unjudged, block_float }
}

/// The sums by which TOSA scales its limit, from the magnitude of each element of each operand. Only
/// a product of parts needs the largest input to stand for all, so any other is held to its own.
pub(super) fn tosa_bound(step: Step, magnitude: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let each = |(operand, value): (usize, &&Value)| -> Vec<f64> {
        let least = value.dtype().min_normal();
        (0..value.elements()).map(|index| magnitude(operand, index).max(least)).collect()
    };
    let mut magnitudes: Vec<_> = step.operands.iter().enumerate().map(each).collect();
    if step.multiplies_parts() {
        let largest = magnitudes[0].iter().copied().fold(0.0, f64::max);
        magnitudes[0].fill(largest);
    }
    sums::over(step, magnitudes)
}

/// The most that a product of parts loses of a term, over the product of its two blocks' largest.
/// `docs/numerics.md` derives it.
const PARTS_ERROR: f64 = 3.02 / (1 << 14) as f64;

/// Replaces each magnitude by the largest, from which the error of its parts follows. A low part
/// below 2^-126 is flushed, so a block that is not zero counts as at least 2^14 times that.
fn raise_to_largest(block: &mut [f64]) {
    let largest = block.iter().copied().fold(0.0, f64::max);
    block.fill(if largest == 0.0 { 0.0 } else { largest.max(power_of_two(-112)) });
}

/// Rounds each term, to nearest even, to a signed byte times a power of two that they share.
fn share_exponent(block: &mut [f64]) {
    block.iter_mut().for_each(|term| *term = flushed(*term, DType::Fp32));
    let largest = block.iter().fold(0.0, |most: f64, term| most.max(term.abs()));
    if largest == 0.0 || largest.is_infinite() {
        return;
    }
    let mut unit = power_of_two(exponent_of(largest) - 6);
    if block.iter().any(|term| (term / unit).round_ties_even() > 127.0) {
        unit *= 2.0;
    }
    block
        .iter_mut()
        .for_each(|term| *term = DType::Fp32.round((*term / unit).round_ties_even() * unit));
}
