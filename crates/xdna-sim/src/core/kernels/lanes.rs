//! Arithmetic and comparison on the lanes of a 512-bit vector. Bit `i` of a mask belongs to lane `i`.

use std::ops::{BitXor, Not};

use bytemuck::Pod;
use xdna_isa::{Attributes, Op};

use super::each;
use crate::core::machine::{Call, Machine};
use crate::core::simd::{Kernels, vectorised};

trait Lane: Pod + Ord + Not<Output = Self> + BitXor<Output = Self> {
    const SIGN: Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! lanes {
    ($($lane:ty),*) => {$(
        impl Lane for $lane {
            const SIGN: Self = 1 << (<$lane>::BITS - 1);

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}
lanes!(u8, u16, u32);

/// The kernel of a lane operation, and its variant. Comparisons take `a, b, sign -> d, mask`, the
/// others `a, b, mask -> d`; an operation with one operand has zero as `b`.
pub(in crate::core) fn kernel(op: Op, attributes: &Attributes) -> Option<(Kernels, u32)> {
    macro_rules! by_width {
        ($function:ident) => {
            match attributes.bits {
                8 => vectorised!($function::<u8, 64>),
                16 => vectorised!($function::<u16, 32>),
                _ => vectorised!($function::<u32, 16>),
            }
        };
    }
    let comparison = |test: u32, result: u32| {
        let kernels = if attributes.float { vectorised!(compare_bf16) } else { by_width!(compare) };
        (kernels, test | result)
    };
    Some(match op {
        Op::VAnd => (vectorised!(bitwise), 0),
        Op::VOr => (vectorised!(bitwise), 1),
        Op::VAdd => (by_width!(add_or_subtract), 0),
        Op::VSub => (by_width!(add_or_subtract), 1),
        Op::VAddSub => (by_width!(add_and_subtract), 0),
        Op::VSelect => (by_width!(select), 0),
        Op::VEqZero => comparison(EQUAL, PICK),
        Op::VLt | Op::VMaxLt => comparison(LESS, PICK),
        Op::VGe | Op::VMinGe => comparison(NOT_LESS, PICK),
        Op::VSubLt => comparison(LESS, DIFFERENCE),
        Op::VSubGe => comparison(NOT_LESS, DIFFERENCE),
        Op::VMaxDiffLt => comparison(LESS, EXCESS),
        Op::VAbsGtZero => comparison(GREATER, DISTANCE),
        Op::VNegGtZero => comparison(GREATER, NEGATION | ALWAYS_SIGNED),
        Op::VNotLtZero => comparison(LESS, COMPLEMENT | ALWAYS_SIGNED),
        _ => return None,
    })
}

// The variant of a comparison: what the mask tests, and what the lanes become.
const TEST: u32 = 3;
const LESS: u32 = 0;
const NOT_LESS: u32 = 1;
const GREATER: u32 = 2;
const EQUAL: u32 = 3;
const RESULT: u32 = 7 << 2;
const PICK: u32 = 0;
const DIFFERENCE: u32 = 1 << 2;
const EXCESS: u32 = 2 << 2;
const DISTANCE: u32 = 3 << 2;
const NEGATION: u32 = 4 << 2;
const COMPLEMENT: u32 = 5 << 2;
const ALWAYS_SIGNED: u32 = 1 << 5;

#[inline(always)]
fn bitwise(m: &mut Machine, call: &Call) {
    let (a, b): ([u32; 16], [u32; 16]) = (m.input(call, 0), m.input(call, 1));
    m.output::<[u32; 16]>(
        call,
        0,
        if call.variant == 0 { each(|i| a[i] & b[i]) } else { each(|i| a[i] | b[i]) },
    );
}

#[inline(always)]
fn add_or_subtract<T: Lane, const N: usize>(m: &mut Machine, call: &Call) {
    let (a, b): ([T; N], [T; N]) = (m.input(call, 0), m.input(call, 1));
    m.output::<[T; N]>(
        call,
        0,
        if call.variant == 0 { each(|i| a[i].plus(b[i])) } else { each(|i| a[i].minus(b[i])) },
    );
}

/// Takes `set` where the mask has a one, and `clear` elsewhere.
#[inline(always)]
fn blend<T: Lane, const N: usize>(mask: u64, clear: [T; N], set: [T; N]) -> [T; N] {
    let bytes = mask.to_le_bytes();
    let spread: [u8; N] = each(|i| bytes[i / 8] & 1 << (i % 8));
    each(|i| if spread[i] != 0 { set[i] } else { clear[i] })
}

#[inline(always)]
fn select<T: Lane, const N: usize>(m: &mut Machine, call: &Call) {
    m.output(call, 0, blend::<T, N>(m.input(call, 2), m.input(call, 0), m.input(call, 1)));
}

#[inline(always)]
fn add_and_subtract<T: Lane, const N: usize>(m: &mut Machine, call: &Call) {
    let (a, b): ([T; N], [T; N]) = (m.input(call, 0), m.input(call, 1));
    m.output(
        call,
        0,
        blend::<T, N>(m.input(call, 2), each(|i| a[i].plus(b[i])), each(|i| a[i].minus(b[i]))),
    );
}

/// Packs bytes that are 0 or 1 into a mask.
#[inline(always)]
fn mask<const N: usize>(flags: &[u8; N]) -> u64 {
    let mut mask = 0;
    for (index, eight) in flags.as_chunks().0.iter().enumerate() {
        mask |= u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * index);
    }
    mask
}

#[inline(always)]
fn compare<T: Lane, const N: usize>(m: &mut Machine, call: &Call) {
    let (a, b): ([T; N], [T; N]) = (m.input(call, 0), m.input(call, 1));
    let signed = m.scalar(call, 2) != 0 || call.variant & ALWAYS_SIGNED != 0;
    let bias = if signed { T::SIGN } else { T::zeroed() };
    let less = |a: T, b: T| a ^ bias < b ^ bias;
    let flags: [u8; N] = match call.variant & TEST {
        LESS => each(|i| less(a[i], b[i]).into()),
        NOT_LESS => each(|i| (!less(a[i], b[i])).into()),
        GREATER => each(|i| less(b[i], a[i]).into()),
        _ => each(|i| (a[i] == b[i]).into()),
    };
    let result: [T; N] = match call.variant & RESULT {
        PICK => each(|i| if flags[i] != 0 { b[i] } else { a[i] }),
        DIFFERENCE => each(|i| a[i].minus(b[i])),
        EXCESS => each(|i| if flags[i] != 0 { T::zeroed() } else { a[i].minus(b[i]) }),
        DISTANCE => each(|i| if flags[i] != 0 { a[i] } else { b[i].minus(a[i]) }),
        NEGATION => each(|i| b[i].minus(a[i])),
        _ => each(|i| !a[i]),
    };
    m.output(call, 0, result);
    m.output(call, 1, mask(&flags));
}

/// Orders by sign and magnitude, so -0 is below +0, and is false for a NaN, which leaves `a` (AIE2).
#[inline(always)]
fn compare_bf16(m: &mut Machine, call: &Call) {
    let (a, b): ([i16; 32], [i16; 32]) = (m.input(call, 0), m.input(call, 1));
    let key = |bits: i16| bits ^ (bits >> 15 & 0x7FFF);
    let is_number = |bits: i16| bits & 0x7FFF <= 0x7F80;
    let wanted = call.variant & TEST == LESS;
    let flags: [u8; 32] =
        each(|i| (is_number(a[i]) & is_number(b[i]) & ((key(a[i]) < key(b[i])) == wanted)).into());
    m.output::<[i16; 32]>(call, 0, each(|i| if flags[i] != 0 { b[i] } else { a[i] }));
    m.output(call, 1, mask(&flags));
}
