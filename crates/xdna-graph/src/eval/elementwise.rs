//! Operators whose every result depends on one element of each operand.

use super::{Step, integers, movement};
use crate::{Comparison, NanMode, Op, Value, any};

/// For each element of the result, the index that it reads in the first and the last operand.
pub(super) fn operand_indices(step: Step) -> impl Iterator<Item = (usize, usize)> {
    let indices = |operand: usize| movement::broadcast(step.operands[operand], step.shape);
    indices(0).zip(indices(step.operands.len() - 1))
}

pub(super) fn result(step: Step) -> Value {
    let last = step.operands[step.operands.len() - 1];
    if step.operands[0].shape() == last.shape() {
        return from_indices(step, (0..step.elements()).map(|index| (index, index)));
    }
    from_indices(step, operand_indices(step))
}

fn from_indices(step: Step, mut indices: impl Iterator<Item = (usize, usize)>) -> Value {
    let (first, last) = (step.operands[0], step.operands[step.operands.len() - 1]);
    let mut operands = || indices.next().map_or([0.0; 2], |(a, b)| [first.get(a), last.get(b)]);
    if first.dtype().is_float() || step.dtype.is_float() {
        return Value::from_fn(step.dtype, step.shape, |_| {
            let [a, b] = operands();
            real(step.op, a, b)
        });
    }
    Value::from_integers(step.dtype, step.shape, |index| {
        integers::result(step, operands().map(|operand| operand as i64), index)
    })
}

fn maximum(a: f64, b: f64, nan: NanMode) -> f64 {
    match nan {
        NanMode::Propagate if a.is_nan() || b.is_nan() => f64::NAN,
        _ if a >= b || b.is_nan() => a,
        NanMode::Propagate | NanMode::Ignore => b,
    }
}

fn minimum(a: f64, b: f64, nan: NanMode) -> f64 {
    -maximum(-a, -b, nan)
}

/// The result before rounding. An operator of one operand ignores `b`.
///
/// The functions are `libm`'s, so that folding gives the same bits on every host.
pub(super) fn real(op: &Op, a: f64, b: f64) -> f64 {
    match *op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul { .. } => a * b,
        Op::Maximum(nan) => maximum(a, b, nan),
        Op::Minimum(nan) => minimum(a, b, nan),
        Op::Abs => a.abs(),
        Op::Negate { .. } => -a,
        Op::Clamp { min, max, nan } => minimum(maximum(a, min, nan), max, nan),
        Op::Exp => libm::exp(a),
        Op::Reciprocal => 1.0 / a,
        Op::Rsqrt => 1.0 / a.sqrt(),
        Op::Erf => libm::erf(a),
        Op::Tanh => libm::tanh(a),
        Op::Sigmoid => 1.0 / (1.0 + libm::exp(-a)),
        Op::Log => libm::log(a),
        Op::Sin => libm::sin(a),
        Op::Cos => libm::cos(a),
        Op::Pow => libm::pow(a, b),
        Op::Ceil => a.ceil(),
        Op::Floor => a.floor(),
        Op::Compare(Comparison::Equal) => (a == b).into(),
        Op::Compare(Comparison::Greater) => (a > b).into(),
        Op::Compare(Comparison::GreaterEqual) => (a >= b).into(),
        Op::Cast { .. } => a,
        // Admission refuses these in floats, but a graph may be evaluated without it.
        integers::only!() => f64::NAN,
        any!(Product | Pool | Reduction | Movement | Choice | Resampling) => {
            unreachable!("{} is no function of real numbers", op.name())
        }
    }
}
