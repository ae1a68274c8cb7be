//! The integer multiplier and accumulator. Lanes wrap.

use super::each;
use super::mode::{
    Mode, NEGATE_FIRST, NEGATE_PRODUCT, NEGATE_SECOND, NEGATE_TERMS, SECOND, SHIFT_FIRST, SIGNED_X,
    SIGNED_Y, operand,
};
use crate::core::machine::{Call, Machine};
use crate::core::simd::PairProducts;

/// Which elements of `x` and `y` meet in a lane.
#[derive(Clone, Copy)]
enum Pattern {
    /// Row-major matrices: `x` has `terms` columns, and `y` and the result have `columns`.
    Matrix { terms: usize, columns: usize },
    /// Four products of 4 by 4 matrices, whose elements are interleaved (the layout is inferred).
    FourMatrices,
    /// Lane by lane. Each further term comes from the next as many lanes.
    Elementwise { terms: usize },
    /// `y` holds the taps of each channel, and slides over `x`.
    Convolution { terms: usize, channels: usize },
}

/// The bits of `x` and `y`, and the pattern, of each dense real mode (documented: llvm-aie `aie2p_vmult.h` at 07ff079b).
fn shape(mode: Mode) -> Option<(usize, usize, Pattern)> {
    use Pattern::{Convolution, Elementwise, FourMatrices, Matrix};
    Some(match mode.shape() {
        (0, 1, 0) => (8, 8, Matrix { terms: 8, columns: 8 }),
        (0, 1, 1) => (8, 8, Elementwise { terms: 2 }),
        (0, 1, 2) => (8, 8, Convolution { terms: 8, channels: 8 }),
        (0, 1, 4) => (8, 8, Convolution { terms: 8, channels: 1 }),
        (0, 2, 1) => (16, 8, FourMatrices),
        (0, 3, 0) => (16, 16, Matrix { terms: 2, columns: 8 }),
        (0, 3, 1) => (16, 16, Elementwise { terms: 1 }),
        (1, 3, 0) => (16, 16, Matrix { terms: 4, columns: 8 }),
        (1, 3, 1) => (16, 16, Convolution { terms: 4, channels: 8 }),
        (1, 3, 2) => (16, 16, Elementwise { terms: 2 }),
        (1, 3, 3) => (16, 16, Convolution { terms: 4, channels: 1 }),
        // `aie_api` has these shapes. Their numbers are inferred from AIE2's.
        (0, 0, 0) => (8, 4, Matrix { terms: 16, columns: 16 }),
        (0, 2, 0) => (16, 8, Matrix { terms: 4, columns: 8 }),
        (1, 0, 0) => (32, 16, Matrix { terms: 2, columns: 8 }),
        (1, 2, 0) => (16, 8, Matrix { terms: 8, columns: 8 }),
        _ => return None,
    })
}

/// All that is left of a sign-extended element of `bits`, if the mode does not say that it is signed.
#[inline(always)]
fn kept(mode: Mode, input: usize, bits: usize) -> i64 {
    if mode.has([SIGNED_X, SIGNED_Y][input]) { -1 } else { (1 << bits) - 1 }
}

/// Any mode, a term at a time.
fn general_products(
    m: &Machine,
    call: &Call,
    mode: Mode,
    shape: (usize, usize, Pattern),
    lanes: usize,
) -> [i64; 64] {
    let elements = |input: usize, bits: usize| -> [i64; 256] {
        let words: [i32; 32] = operand(m, call, mode, input);
        let element =
            |at: usize| i64::from(words[at / 32 % 32] << (32 - bits - at % 32) >> (32 - bits));
        let kept = kept(mode, input, bits);
        each(|i| element(i * bits) & kept)
    };
    let (x, y) = (elements(0, shape.0), elements(1, shape.1));
    let sum = |terms: usize, pair: &dyn Fn(usize) -> (usize, usize)| -> i64 {
        (0..terms).map(pair).map(|(i, j)| x[i] * y[j]).sum()
    };
    let lane = |lane: usize| match shape.2 {
        Pattern::Matrix { terms, columns } => {
            sum(terms, &|t| (lane / columns * terms + t, t * columns + lane % columns))
        }
        Pattern::Elementwise { terms } => sum(terms, &|t| (t * lanes + lane, t * lanes + lane)),
        Pattern::Convolution { terms, channels } => {
            sum(terms, &|t| (t * channels + lane, t * channels + lane % channels))
        }
        Pattern::FourMatrices => {
            sum(4, &|t| (lane / 16 * 16 + 4 * t + lane % 4, 16 * t + lane % 16))
        }
    };
    each(|i| if i < lanes { lane(i) } else { 0 })
}

/// Defines a function that adds the accumulators to the products, as the mode says.
macro_rules! accumulator {
    ($name:ident, $lane:ty, $lanes:literal) => {
        #[inline(always)]
        fn $name(m: &mut Machine, call: &Call, mode: Mode, products: [$lane; $lanes]) {
            let signed = |value: $lane, bit: u32| {
                let negate = -<$lane>::from(mode.has(bit));
                (value ^ negate).wrapping_sub(negate)
            };
            let mut sums: [$lane; $lanes] = each(|i| signed(products[i], NEGATE_PRODUCT));
            if mode.adds_first() {
                let (first, by): ([$lane; $lanes], _) =
                    (m.input(call, 2), if mode.has(SHIFT_FIRST) { 16 } else { 0 });
                sums = each(|i| sums[i].wrapping_add(signed(first[i] << by, NEGATE_FIRST)));
            }
            if mode.form_has(SECOND) {
                let second: [$lane; $lanes] = m.input(call, 3);
                sums = each(|i| sums[i].wrapping_add(signed(second[i], NEGATE_SECOND)));
            }
            m.output(call, 0, sums);
        }
    };
}
accumulator!(accumulate_32, i32, 64);
accumulator!(accumulate_64, i64, 32);

/// Every multiply. The modes that kernels use most have their own vector code.
#[inline(always)]
pub(in crate::core) fn multiply(m: &mut Machine, call: &Call, pair_products: impl PairProducts) {
    let mode = Mode::read(m, call);
    if mode.has(NEGATE_TERMS) {
        return mode.refuse(m, call);
    }
    let bytes = |input: usize| -> [i32; 128] {
        let (lanes, kept): ([i8; 128], _) =
            (operand(m, call, mode, input), kept(mode, input, 8) as i32);
        each(|i| i32::from(lanes[i]) & kept)
    };
    let halves = |input: usize| -> [i32; 64] {
        let (lanes, kept): ([i16; 64], _) =
            (operand(m, call, mode, input), kept(mode, input, 16) as i32);
        each(|i| i32::from(lanes[i]) & kept)
    };
    let products = match mode.shape() {
        (0, 1, 0) => {
            let (x, y): ([i8; 64], [i8; 64]) = (m.input(call, 0), m.input(call, 1));
            let y: [i8; 64] = each(|i| y[i / 16 * 16 + i % 2 * 8 + i / 2 % 8]);
            let kept = [kept(mode, 0, 8) as i16, kept(mode, 1, 8) as i16];
            pair_products(each(|i| i16::from(x[i]) & kept[0]), each(|i| i16::from(y[i]) & kept[1]))
        }
        (0, 1, 1) => {
            let (x, y) = (bytes(0), bytes(1));
            each(|i| x[i] * y[i] + x[64 + i] * y[64 + i])
        }
        (0, 3, 1) => {
            let (x, y) = (halves(0), halves(1));
            each(|i| x[i].wrapping_mul(y[i]))
        }
        (1, 3, 2) => {
            let (x, y) = (halves(0), halves(1));
            let product = |i: usize| i64::from(x[i]) * i64::from(y[i]);
            return accumulate_64(m, call, mode, each(|i| product(i) + product(32 + i)));
        }
        _ => return multiply_slowly(m, call, mode),
    };
    accumulate_32(m, call, mode, products);
}

#[inline(never)]
fn multiply_slowly(m: &mut Machine, call: &Call, mode: Mode) {
    let Some(shape) = shape(mode) else { return mode.refuse(m, call) };
    if mode.shape().0 == 0 {
        let products = general_products(m, call, mode, shape, 64);
        accumulate_32(m, call, mode, each(|i| products[i] as i32));
    } else {
        let products = general_products(m, call, mode, shape, 32);
        accumulate_64(m, call, mode, each(|i| products[i]));
    }
}

/// The sum or negation of accumulators.
#[inline(always)]
pub(in crate::core) fn add(m: &mut Machine, call: &Call) {
    let mode = Mode::read(m, call);
    match mode.shape().0 {
        0 => accumulate_32(m, call, mode, [0; 64]),
        1 => accumulate_64(m, call, mode, [0; 32]),
        _ => mode.refuse(m, call),
    }
}
