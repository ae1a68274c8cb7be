//! The scalar unit.

use xdna_isa::{Attributes, Op};

use crate::core::machine::{Call, Machine};
use crate::core::simd::Kernels;

/// The kernel of an operation that takes `a, b, c -> d`, where `b` may be an immediate.
pub(in crate::core) fn simple(op: Op, attributes: &Attributes) -> Option<Kernels> {
    macro_rules! kernel {
        (|$a:pat_param, $b:pat_param, $c:pat_param| $result:expr) => {
            Kernels::portable(|m, call| {
                let ($a, $b, $c) =
                    (m.scalar(call, 0), m.scalar_or_immediate(call, 1), m.scalar(call, 2));
                m.output::<u32>(call, 0, $result);
            })
        };
    }
    Some(match (op, attributes.signed) {
        (Op::And, _) => kernel!(|a, b, _| a & b),
        (Op::Or, _) => kernel!(|a, b, _| a | b),
        (Op::Xor, _) => kernel!(|a, b, _| a ^ b),
        (Op::Shift, false) => kernel!(|a, b, _| shift(a, b, u32::wrapping_shr)),
        (Op::Shift, true) => {
            kernel!(|a, b, _| shift(a, b, |a, by| (a as i32).wrapping_shr(by) as u32))
        }
        (Op::Mul, _) => kernel!(|a, b, _| a.wrapping_mul(b)),
        (Op::MulAdd, _) => kernel!(|sum, a, b| sum.wrapping_add(a.wrapping_mul(b))),
        (Op::MulSub, _) => kernel!(|sum, a, b| sum.wrapping_sub(a.wrapping_mul(b))),
        (Op::CountLeadingBits, _) => kernel!(|a, _, _| a.leading_zeros().max(a.leading_ones())),
        (Op::CountLeadingZeros, _) => kernel!(|a, _, _| a.leading_zeros()),
        (Op::PopCount, _) => kernel!(|a, _, _| a.count_ones()),
        (Op::Eq | Op::EqZero, _) => kernel!(|a, b, _| (a == b).into()),
        (Op::Ne | Op::NeZero, _) => kernel!(|a, b, _| (a != b).into()),
        (Op::Lt, false) => kernel!(|a, b, _| (a < b).into()),
        (Op::Lt, true) => kernel!(|a, b, _| ((a as i32) < b as i32).into()),
        (Op::Ge, false) => kernel!(|a, b, _| (a >= b).into()),
        (Op::Ge, true) => kernel!(|a, b, _| (a as i32 >= b as i32).into()),
        (Op::Extend, false) if attributes.bits == 8 => kernel!(|a, _, _| a & 0xFF),
        (Op::Extend, false) => kernel!(|a, _, _| a & 0xFFFF),
        (Op::Extend, true) if attributes.bits == 8 => kernel!(|a, _, _| a as i8 as u32),
        (Op::Extend, true) => kernel!(|a, _, _| a as i16 as u32),
        (Op::SelectZero, _) => kernel!(|a, b, test| if test == 0 { a } else { b }),
        (Op::SelectNonZero, _) => kernel!(|a, b, test| if test != 0 { a } else { b }),
        (Op::FloatToFixed, _) => {
            kernel!(|a, by, _| (float(a) * scale(by)).round_ties_even() as i32 as u32)
        }
        (Op::FixedToFloat, _) => {
            kernel!(|a, by, _| ((f64::from(a as i32) / scale(by)) as f32).to_bits())
        }
        _ => return None,
    })
}

/// A negative count shifts right. Its magnitude is taken modulo 32 (AIE2).
fn shift(value: u32, count: u32, right: impl Fn(u32, u32) -> u32) -> u32 {
    if (count as i32) < 0 { right(value, count.wrapping_neg()) } else { value.wrapping_shl(count) }
}

fn float(bits: u32) -> f64 {
    f32::from_bits(bits).into()
}

/// Two to the power of a shift register, read as a signed 6-bit number (AIE2).
pub(super) fn scale(shift: u32) -> f64 {
    2f64.powi(((shift as i32) << 26) >> 26)
}

/// `a, b, carry -> d, carry`. A subtraction leaves the carry set if it did not borrow.
pub(in crate::core) fn add_with_carry<const SUBTRACT: bool, const CHAINED: bool>(
    m: &mut Machine,
    call: &Call,
) {
    let b = m.scalar_or_immediate(call, 1);
    let carry = if CHAINED { m.scalar(call, 2) & 1 != 0 } else { SUBTRACT };
    let (sum, carry) = m.scalar(call, 0).carrying_add(if SUBTRACT { !b } else { b }, carry);
    m.output(call, 0, sum);
    m.output(call, 1, u32::from(carry));
}

/// `a -> d, carry`. The carry says that `a` was negative (AIE2).
pub(in crate::core) fn absolute(m: &mut Machine, call: &Call) {
    let a: i32 = m.input(call, 0);
    m.output(call, 0, a.wrapping_abs());
    m.output(call, 1, u32::from(a < 0));
}

/// `quotient, remainder, divisor -> remainder, quotient`: one step of a restoring division, whose
/// dividend starts in place of the quotient (AIE2).
pub(in crate::core) fn division_step(m: &mut Machine, call: &Call) {
    let (quotient, divisor) = (m.scalar(call, 0), m.scalar(call, 2));
    let remainder = m.scalar(call, 1) << 1 | quotient >> 31;
    let fits = remainder >= divisor;
    m.output(call, 0, if fits { remainder - divisor } else { remainder });
    m.output(call, 1, quotient << 1 | u32::from(fits));
}

/// Bits of the variant of [`non_linear`].
pub(in crate::core) const ROOT: u32 = 1;
pub(in crate::core) const INVERT: u32 = 2;
pub(in crate::core) const FIXED_IN: u32 = 4;
pub(in crate::core) const FIXED_OUT: u32 = 8;

/// `a, input shift, output shift -> d`. The chip's result is cruder, and not public.
pub(in crate::core) fn non_linear(m: &mut Machine, call: &Call) {
    let has = |bit| call.variant & bit != 0;
    let a = m.scalar(call, 0);
    let a = if has(FIXED_IN) { f64::from(a as i32) / scale(m.scalar(call, 1)) } else { float(a) };
    let a = if has(ROOT) { a.sqrt() } else { a };
    let a = if has(INVERT) { a.recip() } else { a };
    let fixed = (a * scale(m.scalar(call, 2))).round_ties_even() as i32 as u32;
    m.output(call, 0, if has(FIXED_OUT) { fixed } else { (a as f32).to_bits() });
}

/// `-> pair`.
pub(in crate::core) fn read_clock(m: &mut Machine, call: &Call) {
    m.output(call, 0, m.surroundings.clock);
}
