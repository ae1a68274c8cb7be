//! Arithmetic and comparison on the lanes of a 512-bit vector. Bit `i` of a mask belongs to lane `i`.

use std::ops::{BitXor, Not};

use bytemuck::Pod;
use xdna_isa::{Attributes, Op};

use super::each;
use crate::core::machine::{Call, Machine};
use crate::core::simd::{Kernels, top_bits, vectorised};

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
    let comparison = |variant: u32| {
        let kernels = if attributes.float { vectorised!(compare_bf16) } else { by_width!(compare) };
        (kernels, variant)
    };
    Some(match op {
        Op::VAnd => (vectorised!(bitwise), 0),
        Op::VOr => (vectorised!(bitwise), 1),
        Op::VAdd => (by_width!(add_or_subtract), 0),
        Op::VSub => (by_width!(add_or_subtract), 1),
        Op::VAddSub => (by_width!(add_and_subtract), 0),
        Op::VSelect => (by_width!(select), 0),
        Op::VEqZero => comparison(EQUAL),
        Op::VLt | Op::VMaxLt => comparison(MAXIMUM),
        Op::VGe | Op::VMinGe => comparison(MINIMUM),
        Op::VSubLt => comparison(SUBTRACT_LESS),
        Op::VSubGe => comparison(SUBTRACT_NOT_LESS),
        Op::VMaxDiffLt => comparison(EXCESS),
        Op::VAbsGtZero => comparison(MAGNITUDE),
        Op::VNegGtZero => comparison(NEGATION | ALWAYS_SIGNED),
        Op::VNotLtZero => comparison(COMPLEMENT | ALWAYS_SIGNED),
        _ => return None,
    })
}

// The variants of a comparison.
const MAXIMUM: u32 = 0;
const MINIMUM: u32 = 1;
const EQUAL: u32 = 2;
const SUBTRACT_LESS: u32 = 3;
const SUBTRACT_NOT_LESS: u32 = 4;
const EXCESS: u32 = 5;
const MAGNITUDE: u32 = 6;
const NEGATION: u32 = 7;
const COMPLEMENT: u32 = 8;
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
    // For the mask bits of 64 bits of lanes, those lanes all ones or all zeros.
    let spread: &[u64; 256] = &const {
        let (mut spread, mut bits) = ([0; 256], 1usize);
        while bits < 1 << (N / 8) {
            let lane = u64::MAX >> (64 - 512 / N) << (512 / N * bits.trailing_zeros() as usize);
            spread[bits] = spread[bits & (bits - 1)] | lane;
            bits += 1;
        }
        spread
    };
    let (clear, set): ([u64; 8], [u64; 8]) = (bytemuck::cast(clear), bytemuck::cast(set));
    let chosen = |group: usize| spread[(mask >> (N / 8 * group)) as usize % (1 << (N / 8))];
    bytemuck::cast::<[u64; 8], _>(each(|i| clear[i] & !chosen(i) | set[i] & chosen(i)))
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

/// A flag of a comparison: all ones or all zeros.
#[inline(always)]
fn flag(holds: bool) -> u8 {
    0u8.wrapping_sub(holds.into())
}

#[inline(always)]
fn compare<T: Lane, const N: usize>(m: &mut Machine, call: &Call) {
    let (a, b): ([T; N], [T; N]) = (m.input(call, 0), m.input(call, 1));
    let signed = m.scalar(call, 2) != 0 || call.variant & ALWAYS_SIGNED != 0;
    let bias = if signed { T::SIGN } else { T::zeroed() };
    let less = |a: T, b: T| a ^ bias < b ^ bias;
    // One loop of constant shape for each case, so that each is vectorised on its own.
    macro_rules! lanes {
        (|$a:ident, $b:ident| $test:expr, $if_true:expr, $if_false:expr) => {{
            let (mut result, mut flags) = ([T::zeroed(); N], [0; N]);
            for i in 0..N {
                let ($a, $b) = (a[i], b[i]);
                (result[i], flags[i]) = (if $test { $if_true } else { $if_false }, flag($test));
            }
            m.output(call, 0, result);
            m.output(call, 1, top_bits(&flags));
        }};
    }
    match call.variant & !ALWAYS_SIGNED {
        MAXIMUM => lanes!(|a, b| less(a, b), b, a),
        MINIMUM => lanes!(|a, b| !less(a, b), b, a),
        EQUAL => lanes!(|a, b| a == b, a, a),
        SUBTRACT_LESS => lanes!(|a, b| less(a, b), a.minus(b), a.minus(b)),
        SUBTRACT_NOT_LESS => lanes!(|a, b| !less(a, b), a.minus(b), a.minus(b)),
        EXCESS => lanes!(|a, b| less(a, b), T::zeroed(), a.minus(b)),
        MAGNITUDE => lanes!(|a, b| less(b, a), a, b.minus(a)),
        NEGATION => lanes!(|a, b| less(b, a), b.minus(a), b.minus(a)),
        _ => lanes!(|a, b| less(a, b), !a, !a),
    }
}

/// Orders by sign and magnitude, so -0 is below +0, and is false for a NaN, which leaves `a` (AIE2).
#[inline(always)]
fn compare_bf16(m: &mut Machine, call: &Call) {
    let (a, b): ([i16; 32], [i16; 32]) = (m.input(call, 0), m.input(call, 1));
    let key = |bits: i16| bits ^ (bits >> 15 & 0x7FFF);
    let is_number = |bits: i16| bits & 0x7FFF <= 0x7F80;
    let wanted = call.variant == MAXIMUM;
    let (mut result, mut flags) = ([0; 32], [0; 32]);
    for i in 0..32 {
        let holds = is_number(a[i]) & is_number(b[i]) & ((key(a[i]) < key(b[i])) == wanted);
        (result[i], flags[i]) = (if holds { b[i] } else { a[i] }, flag(holds));
    }
    m.output(call, 0, result);
    m.output(call, 1, top_bits(&flags));
}
