//! Block floating point: a lane is its signed byte times `2^(exponent - 133)`.
//!
//! Blocks of 8 are measured (virtio-accel 0.4.1, `amdxdna-bfp16ebs8-characterization.md`); blocks of
//! 16 are inferred from them.

use super::each;
use super::float::{Addend, accumulate, accumulate_quickly, sign, weight};
use super::mode::{Mode, NEGATE_PRODUCT, SECOND, WIDE_Y};
use super::rounding;
use crate::core::machine::{Call, Machine};
use crate::core::registers::LINE;
use crate::core::simd::PairProducts;

/// What the exponents of a product add up to when its scale is one.
const BIAS: u32 = 2 * 133;

/// Shifts each lane right by its block's largest exponent less its own, and by `spare` bits more.
/// Writes `mantissas, exponents`, with an exponent for every 8 lanes.
#[inline(always)]
fn quantise(m: &mut Machine, call: &Call, values: [i32; 64], exponents: [u32; 64], spare: u32) {
    let Some(mode) = rounding::Mode::read(m, call, 1) else { return };
    // Every lane is aligned for one shift, with the bits that it loses kept as a sticky bit.
    const SHIFT: u32 = 23;
    let rounding = mode.shifting_by(SHIFT);
    let block = call.variant as usize;
    let mut shared = [0; 64];
    for (shared, exponents) in shared.chunks_exact_mut(block).zip(exponents.chunks_exact(block)) {
        shared.fill(exponents.iter().fold(0, |most, &exponent| most.max(exponent)));
    }
    loop {
        let mantissas: [i32; 64] = each(|i| {
            let (value, by) = (values[i] << (SHIFT - spare), (shared[i] - exponents[i]).min(31));
            rounding.apply_32(value >> by | i32::from(value >> by << by != value))
        });
        if mantissas.iter().fold(0, |most, &mantissa| most.max(mantissa)) <= 127 {
            m.output::<[u8; 64]>(call, 0, each(|i| mantissas[i] as u8));
            return m.output::<[u8; 8]>(call, 1, each(|i| shared[8 * i].min(255) as u8));
        }
        // A mantissa that rounds up to 128 moves its block to the next exponent.
        for (shared, mantissas) in shared.chunks_exact_mut(block).zip(mantissas.chunks_exact(block))
        {
            shared.fill(shared[0] + u32::from(mantissas.contains(&128)));
        }
    }
}

/// `accumulator, crrnd -> mantissas, exponents`. The variant is the lanes in a block.
#[inline(always)]
pub(in crate::core) fn from_accumulator(m: &mut Machine, call: &Call) {
    let lanes: [i32; 64] = m.input(call, 0);
    let exponents: [u32; 64] = each(|i| lanes[i] as u32 >> 23 & 0xFF);
    let magnitude = |i: usize| if exponents[i] == 0 { 0 } else { lanes[i] & 0x7F_FFFF | 1 << 23 };
    quantise(
        m,
        call,
        each(|i| if lanes[i] < 0 { -magnitude(i) } else { magnitude(i) }),
        exponents,
        17,
    );
}

/// `mantissas, crrnd, exponents -> mantissas, exponents`: from blocks of 8 to the variant's.
pub(in crate::core) fn regroup(m: &mut Machine, call: &Call) {
    let (mantissas, exponents): ([i8; 64], [u8; 8]) = (m.input(call, 0), m.input(call, 2));
    quantise(m, call, mantissas.map(i32::from), each(|i| exponents[i / 8].into()), 0);
}

/// `exponents -> exponents`: the first of each pair, as memory holds those of blocks of 16.
pub(in crate::core) fn halve_exponents(m: &mut Machine, call: &Call) {
    m.output(call, 0, m.input::<[[u8; 2]; 4]>(call, 0).map(|pair| pair[0]));
}

/// `exponents -> exponents`: the reverse of [`halve_exponents`].
pub(in crate::core) fn double_exponents(m: &mut Machine, call: &Call) {
    m.output(call, 0, m.input::<[u8; 4]>(call, 0).map(|exponent| [exponent; 2]));
}

/// The sums of mantissa products of each block of `x` with each block of one half of `y`.
#[inline(always)]
fn products(m: &Machine, call: &Call, half: u16, pair_products: impl PairProducts) -> [i32; 64] {
    let (x, pairs): ([i8; 64], [u16; 32]) =
        (m.input(call, 0), m.read(call.inputs[1] + half * LINE));
    let y: [i8; 64] = bytemuck::cast::<[u16; 32], _>(each(|i| pairs[i % 8 * 4 + i / 8]));
    pair_products(each(|i| x[i].into()), each(|i| y[i].into()))
}

/// Rows of `x` times rows of `y`, each a block of 8: 8 by 8 of them, or 4 by 16. The number of
/// the second mode is inferred.
#[inline(always)]
pub(in crate::core) fn multiply(m: &mut Machine, call: &Call, pair_products: impl PairProducts) {
    let mode = Mode::read(m, call);
    let (x_exponents, y_exponents): ([u8; 8], [u8; 16]) = (m.input(call, 5), m.input(call, 6));
    let exponent =
        |row: usize, column: usize| u32::from(x_exponents[row]) + u32::from(y_exponents[column]);
    let (sums, exponents): ([i32; 64], [u32; 64]) = match mode.shape() {
        (2, 1, 0) => (products(m, call, 0, &pair_products), each(|i| exponent(i / 8, i % 8))),
        (2, 1, 1) if mode.form_has(WIDE_Y) => {
            let halves =
                [products(m, call, 0, &pair_products), products(m, call, 1, &pair_products)];
            (each(|i| halves[i / 8 % 2][i / 16 * 8 + i % 8]), each(|i| exponent(i / 16, i % 16)))
        }
        _ => return mode.refuse(m, call),
    };
    let sign = sign(mode, NEGATE_PRODUCT);
    let quick_term = |i: usize| {
        // An exponent out of range gives a NaN, which is never trusted, unless the sum is zero.
        let in_range = exponents[i].wrapping_sub(BIAS - 100) <= 200 || sums[i] == 0;
        let scale =
            f32::from_bits(sign | (exponents[i].clamp(BIAS - 100, BIAS + 100) + 127 - BIAS) << 23);
        let term = if in_range { sums[i] as f32 * scale } else { f32::NAN };
        (term, weight(term))
    };
    if mode.form_has(SECOND) || !accumulate_quickly(m, call, mode, 64, quick_term) {
        let scale =
            |i: usize| f64::from_bits(u64::from(sign | (exponents[i] + 1023 - BIAS) << 20) << 32);
        accumulate(
            m,
            call,
            mode,
            #[inline(always)]
            |i| Addend::exact(f64::from(sums[i]) * scale(i)),
        );
    }
}
