//! Carries TOSA's accuracy rules through a graph, as an interval for each element.
//!
//! The rules are those of TOSA 1.0.2 ("Precision Requirements" of each operator, and "Dot product
//! accuracy requirements"), tightened where the backend promises more: every result is rounded to
//! its stated type, to nearest even, and a convolution meets the local bound.

use super::interval::Interval;
use super::{Step, elementwise, movement, sums, windows};
use crate::ir::{exponent_of, power_of_two};
use crate::{DType, Graph, Node, Op, Value};

/// What the host knows of a tensor on a correct device.
pub(super) struct Known {
    /// The host evaluator's result.
    pub value: Value,
    /// `None` if the device must have `value`, but for a NaN's payload and a zero's sign.
    pub intervals: Option<Vec<Interval>>,
    /// Whether each zero must have the sign that it has in `value`.
    pub signed_zeros: bool,
    /// Whether the intervals are worst cases over many terms or many operators, and so may be
    /// much wider than any real error.
    pub compounded: bool,
    /// Whether a NaN was cast to an integer on the way here. TOSA leaves that result open, so
    /// `value` is then only one of many.
    pub unpredictable: bool,
    /// For a dot product of operands that are known exactly, the rule for its errors together.
    pub variance: Option<Variance>,
}

/// TOSA's limit on the mean square of a dot product's errors.
pub(super) struct Variance {
    /// For each element, the FP64 result and the unit in which its error is counted.
    pub references: Vec<(f64, f64)>,
    pub limit: f64,
}

impl Known {
    pub fn exact(value: Value) -> Self {
        Self {
            value,
            intervals: None,
            signed_zeros: true,
            compounded: false,
            unpredictable: false,
            variance: None,
        }
    }

    fn within(value: Value, intervals: Vec<Interval>) -> Self {
        let intervals = intervals.iter().any(|each| !each.is_point()).then_some(intervals);
        Self { intervals, signed_zeros: false, compounded: true, ..Self::exact(value) }
    }

    pub fn interval(&self, index: usize) -> Interval {
        self.intervals
            .as_ref()
            .map_or_else(|| Interval::point(self.value.get(index)), |all| all[index])
    }

    /// An element as arithmetic may read it.
    fn operand(&self, index: usize) -> Interval {
        self.interval(index).or_flushed(self.value.dtype())
    }

    fn each<T>(&self, element: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.value.elements()).map(element).collect()
    }
}

/// What is known of a node's result.
pub(super) fn propagate(graph: &Graph, node: &Node, operands: &[&Known]) -> Known {
    let first = &operands[0].value;
    let casts_nan = matches!(node.op, Op::Cast { to } if !to.is_float())
        && (0..first.elements()).any(|index| first.get(index).is_nan());
    let unpredictable = casts_nan || operands.iter().any(|operand| operand.unpredictable);
    Known { unpredictable, ..bound(graph, node, operands) }
}

fn bound(graph: &Graph, node: &Node, operands: &[&Known]) -> Known {
    let values: Vec<&Value> = operands.iter().map(|operand| &operand.value).collect();
    let step = Step::new(graph, node, &values);
    let from = values[0].dtype();
    let all_exact = operands.iter().all(|operand| operand.intervals.is_none());
    let never_rounds = step.op.is_movement()
        || matches!(step.op, Op::Cast { to } if from.is_fp8() && to.is_float());
    if all_exact && (never_rounds || !from.is_float()) {
        let signed_zeros = operands.iter().all(|operand| operand.signed_zeros);
        return Known { signed_zeros, ..Known::exact(step.result()) };
    }
    let intervals = match *step.op {
        _ if step.op.is_movement() => {
            let bits = if let Op::Pad { bits, .. } = *step.op { bits } else { 0 };
            let operands: Vec<_> =
                operands.iter().map(|o| o.each(|index| o.interval(index))).collect();
            let operands: Vec<_> = operands.iter().map(Vec::as_slice).collect();
            movement::rearrange(step, &operands, Interval::point(from.decode(bits)))
        }
        // Integers wrap, so the ends of an interval say nothing of what lies between.
        _ if !from.is_float() && !step.dtype.is_float() => vec![Interval::ANY; step.elements()],
        _ if sums::is_sum(step.op) => return dot_product(step, operands),
        Op::MaxPool2d { nan, .. } | Op::ReduceMax { nan, .. } => {
            let elements = operands[0].each(|index| operands[0].operand(index));
            windows::fold(step, &elements, |a, b| arithmetic(&Op::Maximum(nan), from, a, b))
        }
        _ => {
            let (first, last) = (operands[0], operands[operands.len() - 1]);
            let has_pole = matches!(step.op, Op::Reciprocal | Op::Rsqrt);
            let element = |(index, other)| match first.operand(index) {
                a if has_pole && a.contains(0.0) && !(a.is_point() && first.signed_zeros) => {
                    Interval::ANY
                }
                a => arithmetic(step.op, from, a, last.operand(other)).rounded(step.dtype),
            };
            elementwise::operand_indices(step).map(element).collect()
        }
    };
    Known { compounded: !all_exact, ..Known::within(step.result(), intervals) }
}

/// The results that an elementwise operator may give before rounding. Each but ABS is monotonic in
/// each operand, away from a pole, so the ends of the intervals decide.
fn arithmetic(op: &Op, dtype: DType, a: Interval, b: Interval) -> Interval {
    if a.is_any() || b.is_any() {
        return Interval::ANY;
    }
    let at = |a: f64, b: f64| {
        let exact = elementwise::real(op, a, b);
        Interval::around(exact, permitted_error(op, dtype, a, exact))
    };
    let ends = |interval: Interval| {
        [interval.low, interval.high].into_iter().take(if interval.is_point() { 1 } else { 2 })
    };
    let b = if op.is_binary() { b } else { Interval::point(0.0) };
    let corners = ends(a).flat_map(|a| ends(b).map(move |b| at(a, b)));
    let valley = (*op == Op::Abs && a.contains(0.0)).then_some(Interval::point(0.0));
    corners.chain(valley).reduce(Interval::hull).unwrap_or(Interval::ANY)
}

/// How far from `exact` TOSA lets a function of `x` be.
fn permitted_error(op: &Op, dtype: DType, x: f64, exact: f64) -> f64 {
    let epsilon = power_of_two(-dtype.fraction_bits());
    let magnitude = || exact.abs().max(dtype.min_normal());
    let ulp = || power_of_two(exponent_of(magnitude())) * epsilon;
    let exponential = || (if dtype == DType::Fp32 { 3.0 } else { 1.0 }) + 2.0 * x.abs();
    match op {
        _ if !x.is_finite() || !exact.is_finite() => 0.0,
        Op::Reciprocal => ulp(),
        Op::Rsqrt => 2.0 * ulp(),
        Op::Erf => 5.0 * ulp(),
        Op::Exp => exponential() * magnitude() * epsilon,
        Op::Sigmoid => 2.0 * (1.0 + x.abs()) * magnitude() * epsilon,
        Op::Tanh => (4.0 * exponential() * magnitude()).max(0.5) * epsilon,
        _ => 0.0,
    }
}

fn dot_product(step: Step, operands: &[&Known]) -> Known {
    let precise = sums::precise(step);
    let over = |element: &dyn Fn(&Known, usize) -> f64| {
        sums::over(step, operands.iter().map(|o| o.each(|index| element(o, index))).collect())
    };
    let magnitude = |operand: &Known, index| operand.value.get(index).abs();
    let radius = |operand: &Known, index| {
        let (interval, centre) = (operand.operand(index), operand.value.get(index));
        if interval.is_point() { 0.0 } else { (interval.high - centre).max(centre - interval.low) }
    };
    let exact_operands = operands.iter().all(|operand| operand.intervals.is_none());
    let unmoved = operands.iter().all(|o| (0..o.value.elements()).all(|i| o.operand(i).is_point()));

    let bound = over(&|operand, index| {
        operand.operand(index).magnitude().max(operand.value.dtype().min_normal())
    });
    // The most by which operands anywhere in their intervals can move each sum.
    let drift = (!unmoved).then(|| {
        let widest = over(&|operand, index| magnitude(operand, index) + radius(operand, index));
        widest
            .into_iter()
            .zip(over(&magnitude))
            .map(|(widest, own)| widest - own)
            .collect::<Vec<_>>()
    });

    let accumulator = match *step.op {
        Op::Conv2d(conv) => conv.accumulator,
        Op::AvgPool2d { accumulator, .. } => accumulator,
        Op::ReduceSum { .. } if step.dtype == DType::Bf16 => DType::Fp32,
        _ => step.dtype,
    };
    let spare_bits = (accumulator.fraction_bits() - step.dtype.fraction_bits()).max(0) / 2;
    let has_bias = matches!(step.op, Op::Conv2d(_));
    let steps = (sums::terms(step.op, step.operands).div_ceil(1 << spare_bits)
        + usize::from(has_bias)) as f64;
    let half_epsilon = power_of_two(-1 - step.dtype.fraction_bits());

    let mut references = Vec::new();
    let intervals = (0..step.elements()).map(|index| {
        let unit = (bound[index] * half_epsilon).max(step.dtype.min_normal());
        let error = 2.0 * steps * unit + drift.as_ref().map_or(0.0, |drift| drift[index]);
        // No limit applies where a partial sum may overflow.
        let bounded = step.dtype.round(bound[index] + error).is_finite();
        if exact_operands {
            references.push((precise[index], if bounded { unit } else { f64::INFINITY }));
        }
        if precise[index].is_nan() && exact_operands {
            Interval::point(f64::NAN)
        } else if bounded && precise[index].is_finite() {
            Interval::around(precise[index], error).rounded(step.dtype)
        } else {
            Interval::ANY
        }
    });
    let known = Known::within(sums::rounded(step, &precise), intervals.collect());
    Known {
        variance: exact_operands.then_some(Variance { references, limit: 1.6 * steps }),
        ..known
    }
}
