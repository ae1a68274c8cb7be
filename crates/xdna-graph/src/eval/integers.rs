//! Elementwise operators on integers, bit for bit.

use super::{Step, elementwise};
use crate::{DType, Logic, Op, Rescale, Shift, any};

/// The pattern of the elementwise operators that take no floats.
macro_rules! only {
    () => {
        Op::IntDiv
            | Op::Bitwise(_)
            | Op::Logical(_)
            | Op::Shift(_)
            | Op::BitwiseNot
            | Op::LogicalNot
            | Op::Clz
            | Op::Table(_)
            | Op::Rescale(_)
    };
}
pub(super) use only;

/// `value / 2^shift`, with halves rounded up.
pub(super) fn rounding_shift(value: i64, shift: u32) -> i64 {
    if shift == 0 { value } else { ((value >> (shift - 1)) + 1) >> 1 }
}

pub(super) fn saturate(value: i64, dtype: DType) -> i64 {
    value.clamp(dtype.lowest() as i64, dtype.highest() as i64)
}

fn unsigned(value: i64, dtype: DType) -> i64 {
    value & (u64::MAX >> (64 - dtype.width())) as i64
}

/// The result for the element at `index`; its type keeps the low bits.
pub(super) fn result(step: Step, [a, b]: [i64; 2], index: usize) -> i64 {
    let from = step.operands[0].dtype();
    match *step.op {
        Op::Mul { shift } => rounding_shift(a.wrapping_mul(b), shift.into()),
        Op::IntDiv => a.checked_div(b).unwrap_or(0),
        // TOSA leaves the least INT32 open. It wraps on the cores, as in ABS and SUB.
        Op::Negate { .. } if from == DType::Int32 => -a,
        Op::Negate { input_zp, output_zp } => {
            saturate(i64::from(input_zp + output_zp).saturating_sub(a), step.dtype)
        }
        Op::Bitwise(logic) | Op::Logical(logic) => match logic {
            Logic::And => a & b,
            Logic::Or => a | b,
            Logic::Xor => a ^ b,
        },
        Op::BitwiseNot | Op::LogicalNot => !a,
        Op::Shift(shift) => {
            let amount = b as u32 % from.width();
            match shift {
                Shift::Left => a << amount,
                Shift::LogicalRight => unsigned(a, from) >> amount,
                Shift::ArithmeticRight { round: false } => a >> amount,
                Shift::ArithmeticRight { round: true } => rounding_shift(a, amount),
            }
        }
        Op::Clz => (a as u32).leading_zeros().into(),
        Op::Table(ref entries) if from == DType::Int16 => {
            let [base, next] = [256, 257].map(|at| i64::from(entries[((a >> 7) + at) as usize]));
            (base << 7) + (next - base) * (a & 0x7f)
        }
        Op::Table(ref entries) => entries[usize::from(a as u8 ^ 0x80)].into(),
        Op::Rescale(ref rescale) => rescaled(rescale, a, from, index % rescale.shifts.len()),
        Op::Cast { to: DType::Bool } => (a != 0).into(),
        // FP64 holds these exactly.
        Op::Add
        | Op::Sub
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Compare(_)
        | Op::Abs
        | Op::Clamp { .. }
        | Op::Cast { .. } => elementwise::real(step.op, a as f64, b as f64) as i64,
        // Admission refuses these in integers, but a graph may be evaluated without it.
        Op::Pow | Op::Ceil | Op::Floor | any!(Function) => {
            elementwise::real(step.op, a as f64, b as f64) as i64
        }
        any!(Product | Pool | Reduction | Movement | Choice | Resampling) => {
            unreachable!("{} is not elementwise", step.op.name())
        }
    }
}

fn rescaled(rescale: &Rescale, x: i64, from: DType, channel: usize) -> i64 {
    let x = if rescale.mode.input_unsigned { unsigned(x, from) } else { x };
    let (centred, shift) = (x.wrapping_sub(rescale.input_zp.into()), rescale.shifts[channel]);
    let mut product = centred.wrapping_mul(rescale.multipliers[channel].into());
    if rescale.mode.double_round && shift > 31 {
        product = product.wrapping_add(if centred < 0 { -(1 << 30) } else { 1 << 30 });
    }
    let [least, greatest] = rescale.bounds();
    (rounding_shift(product, shift.into()) + i64::from(rescale.output_zp)).clamp(least, greatest)
}
