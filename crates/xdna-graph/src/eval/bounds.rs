//! Carries TOSA's accuracy rules through a graph, as an interval for each element.

use super::dot_products::{Limit, tosa_bound};
use super::interval::Interval;
use super::rules::{Rules, blends, permitted_error};
use super::{Step, elementwise, integers, movement, sums, windows};
use crate::{Comparison, DType, Graph, Node, Op, Value, any};

/// What the host knows of a tensor on a correct device.
pub(super) struct Known {
    /// The host evaluator's result.
    pub value: Value,
    /// `None` if the device must have `value`, but for a NaN's payload and a zero's sign.
    pub intervals: Option<Vec<Interval>>,
    /// Whether each zero must have the sign that it has in `value`.
    pub signed_zeros: bool,
    /// Whether the intervals are worst cases over many operators, and so may be much wider than
    /// any real error.
    pub compounded: bool,
    /// Whether a NaN was cast to an integer on the way here. TOSA leaves that result open, so
    /// `value` is then only one of many.
    pub unpredictable: bool,
    /// For a dot product of operands that are known exactly, what its variance is taken from.
    pub sums: Option<Sums>,
}

/// A dot product's limit, and for each element its FP64 result, bound and drift.
pub(super) struct Sums {
    pub limit: Limit,
    pub references: Vec<[f64; 3]>,
}

impl Known {
    pub fn exact(value: Value) -> Self {
        Self {
            value,
            intervals: None,
            signed_zeros: true,
            compounded: false,
            unpredictable: false,
            sums: None,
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
    let never_rounds = matches!(step.op, any!(Movement | Choice))
        || matches!(step.op, Op::Cast { to } if from.is_fp8() && to.is_float());
    if all_exact && (never_rounds || !from.is_float()) {
        let signed_zeros = operands.iter().all(|operand| operand.signed_zeros);
        return Known { signed_zeros, ..Known::exact(step.result()) };
    }
    let intervals = match *step.op {
        any!(Choice) if operands[usize::from(*step.op != Op::Select)].intervals.is_some() => {
            vec![Interval::ANY; step.elements()]
        }
        any!(Movement | Choice) => {
            let bits = if let Op::Pad { bits, .. } = *step.op { bits } else { 0 };
            let operands: Vec<_> =
                operands.iter().map(|o| o.each(|index| o.interval(index))).collect();
            let operands: Vec<_> = operands.iter().map(Vec::as_slice).collect();
            movement::rearrange(step, &operands, Interval::point(from.decode(bits)))
        }
        // Integers wrap, so the ends of an interval say nothing of what lies between.
        _ if !from.is_float() && !step.dtype.is_float() => vec![Interval::ANY; step.elements()],
        any!(Product) | Op::AvgPool2d { .. } | Op::ReduceSum { .. } => {
            return dot_product(step, operands);
        }
        Op::MaxPool2d { .. } | any!(Extreme) => {
            let (elements, op) =
                (operands[0].each(|at| operands[0].operand(at)), windows::joining(step.op));
            windows::fold(step, &elements, |a, b| arithmetic(&op, from, a, b))
        }
        Op::ReduceProduct { .. } | any!(Resampling) if all_exact => blends(step, Rules::Tosa),
        Op::ArgMax { .. } if all_exact => return Known::exact(step.result()),
        Op::ReduceProduct { .. } | Op::ArgMax { .. } | any!(Resampling) | integers::only!() => {
            vec![Interval::ANY; step.elements()]
        }
        // An operator belongs here only if `arithmetic` knows where it turns.
        Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Compare(_)
        | Op::Pow
        | Op::Abs
        | Op::Negate { .. }
        | Op::Clamp { .. }
        | Op::Ceil
        | Op::Floor
        | Op::Cast { .. }
        | any!(Function) => {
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

/// The results that an elementwise operator may give before rounding. Most are monotonic in each
/// operand, away from a pole, so the ends of the intervals decide.
fn arithmetic(op: &Op, dtype: DType, a: Interval, b: Interval) -> Interval {
    let has_gaps = *op == Op::Pow && !(a.low > 0.0 || a.is_point() && b.is_point());
    if a.is_any() || b.is_any() || has_gaps {
        return Interval::ANY;
    }
    let at = |a: f64, b: f64| {
        let exact = elementwise::real(op, a, b);
        Interval::around(exact, permitted_error(op, dtype, [a, b], exact, Rules::Tosa))
    };
    let ends = |interval: Interval| {
        [interval.low, interval.high].into_iter().take(if interval.is_point() { 1 } else { 2 })
    };
    let b = if op.is_binary() { b } else { Interval::point(0.0) };
    let corners = ends(a).flat_map(|a| ends(b).map(move |b| at(a, b)));
    let overlap = a.low <= b.high && b.low <= a.high;
    let turn = if *op == Op::Abs && a.contains(0.0) {
        Some(Interval::point(0.0))
    } else if *op == Op::Compare(Comparison::Equal) && overlap {
        Some(Interval::point(1.0))
    } else if matches!(op, Op::Sin | Op::Cos) && !a.is_point() {
        // No slope is steeper than 1.
        let (Interval { low, high }, reach) =
            (at(a.magnitude().copysign(a.low + a.high), 0.0), a.high - a.low);
        Some(Interval { low: low - reach, high: high + reach })
    } else {
        None
    };
    corners.chain(turn).reduce(Interval::hull).unwrap_or(Interval::ANY)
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

    let bound = tosa_bound(step, |operand, index| operands[operand].operand(index).magnitude());
    // The most by which operands anywhere in their intervals can move each sum.
    let drift = (!unmoved).then(|| {
        let widest = over(&|operand, index| magnitude(operand, index) + radius(operand, index));
        widest
            .into_iter()
            .zip(over(&magnitude))
            .map(|(widest, own)| widest - own)
            .collect::<Vec<_>>()
    });

    let limit = Limit::tosa(step);
    let mut references = Vec::new();
    let intervals = (0..step.elements()).map(|index| {
        let (precise, bound) = (precise[index], bound[index]);
        let drift = drift.as_ref().map_or(0.0, |drift| drift[index]);
        references.extend(exact_operands.then_some([precise, bound, drift]));
        if precise.is_nan() && exact_operands {
            Interval::point(f64::NAN)
        } else if precise.is_finite() && !limit.overflows(bound + drift) {
            Interval::around(precise, limit.error(bound) + drift).rounded(step.dtype)
        } else {
            Interval::ANY
        }
    });
    let known = Known::within(sums::rounded(step, &precise), intervals.collect());
    let sums = exact_operands.then_some(Sums { limit, references });
    Known { compounded: !exact_operands, sums, ..known }
}
