//! Operators whose every result depends on one element of each operand.

use super::{Step, movement};
use crate::{DType, NanMode, Op, Value, any};

/// For each element of the result, the index that it reads in the first and the last operand.
pub(super) fn operand_indices(step: Step) -> impl Iterator<Item = (usize, usize)> {
    let indices = |operand: &Value| {
        let mut strides = movement::strides(operand.shape());
        for (stride, &extent) in strides.iter_mut().zip(operand.shape()) {
            *stride *= usize::from(extent > 1);
        }
        movement::offsets(step.shape, strides)
    };
    indices(step.operands[0]).zip(indices(step.operands[step.operands.len() - 1]))
}

pub(super) fn result(step: Step) -> Value {
    let (first, last) = (step.operands[0], step.operands[step.operands.len() - 1]);
    let integers = !first.dtype().is_float() && !step.dtype.is_float();
    let element = |(index, other)| {
        let (a, b) = (first.get(index), last.get(other));
        if integers {
            integer(step, a as i64, b as i64, index) as u32
        } else {
            step.dtype.encode(real(step.op, a, b))
        }
    };
    if first.shape() == last.shape() {
        return Value::from_bits(step.dtype, step.shape, |index| element((index, index)));
    }
    let mut elements = operand_indices(step).map(element);
    Value::from_bits(step.dtype, step.shape, |_| elements.next().unwrap_or_default())
}

pub(super) fn maximum(a: f64, b: f64, nan: NanMode) -> f64 {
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
        Op::Cast { .. } => a,
        Op::Rescale(_) | any!(Product | Pool | Reduction | Movement) => {
            unreachable!("{} is no function of real numbers", op.name())
        }
    }
}

/// `value / 2^shift`, with halves rounded up.
pub(super) fn rounding_shift(value: i64, shift: u32) -> i64 {
    if shift == 0 { value } else { ((value >> (shift - 1)) + 1) >> 1 }
}

pub(super) fn saturate(value: i64, dtype: DType) -> i64 {
    value.clamp(dtype.lowest() as i64, dtype.highest() as i64)
}

/// The result for the element at `index`; its type keeps the low bits.
fn integer(step: Step, a: i64, b: i64, index: usize) -> i64 {
    match *step.op {
        Op::Mul { shift } => rounding_shift(a * b, shift.into()),
        Op::Negate { input_zp, output_zp } => {
            saturate(i64::from(input_zp) - a + i64::from(output_zp), step.dtype)
        }
        Op::Rescale(ref rescale) => {
            let channel = index % rescale.shifts.len();
            let product =
                (a - i64::from(rescale.input_zp)) * i64::from(rescale.multipliers[channel]);
            let scaled = rounding_shift(product, rescale.shifts[channel].into());
            saturate(scaled + i64::from(rescale.output_zp), step.dtype)
        }
        Op::Cast { to: DType::Bool } => (a != 0).into(),
        // FP64 holds these exactly.
        Op::Add
        | Op::Sub
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Abs
        | Op::Clamp { .. }
        | Op::Cast { .. } => real(step.op, a as f64, b as f64) as i64,
        // Admission refuses these in integers, but a graph may be evaluated without it.
        Op::Exp | Op::Reciprocal | Op::Rsqrt | Op::Erf | Op::Tanh | Op::Sigmoid => {
            real(step.op, a as f64, b as f64) as i64
        }
        any!(Product | Pool | Reduction | Movement) => {
            unreachable!("{} is not elementwise", step.op.name())
        }
    }
}
