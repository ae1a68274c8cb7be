//! The FP32 accumulator, which is not IEEE 754.
//!
//! Each addend is first rounded, to nearest even, onto the 24-bit grid of the largest exponent; the
//! exact sum of those is then rounded again. A BF16 product counts with the sum of its factors'
//! exponents. The rule is AIE2's. It reproduces the block-float probes that virtio-accel measured on
//! this chip, and is inferred for BF16.

use super::each;
use super::mode::{Mode, NEGATE_FIRST, NEGATE_PRODUCT, NEGATE_SECOND, SECOND, WIDE_X, operand};
use crate::core::FloatModel;
use crate::core::machine::{Call, Machine};

const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xFF << 23;
/// Measured as BF16 0x7f81 (1bit-MONSTER `AIE2P-FACTS.md`).
const CHIP_NAN: u32 = EXPONENT | 1;
const QUIET_NAN: u32 = EXPONENT | 1 << 22;
/// What a 32-lane multiply leaves in the other lanes, which is not published.
const POISON: u32 = 0x4BAD_BAD0;

/// A term of a lane's sum, and the power of two that it counts as when the grid is chosen.
#[derive(Clone, Copy)]
pub(super) struct Addend {
    value: f64,
    weight: f64,
}

impl Addend {
    /// A value that counts with its own exponent.
    #[inline(always)]
    pub fn exact(value: f64) -> Self {
        Self { value, weight: f64::from_bits(value.to_bits() & 0x7FF << 52) }
    }

    #[inline(always)]
    fn from_bits(bits: u32, model: FloatModel) -> Self {
        let bits = if model.flush_inputs && bits & EXPONENT == 0 { bits & SIGN } else { bits };
        let weight = if bits & !SIGN == 0 { 0 } else { (bits & EXPONENT).max(1 << 23) };
        Self { value: f32::from_bits(bits).into(), weight: f32::from_bits(weight).into() }
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self { value: self.value * other.value, weight: self.weight * other.weight }
    }
}

#[inline(always)]
fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// The rule, for any operands.
#[inline(always)]
fn sum(terms: [Addend; 3], model: FloatModel) -> u32 {
    let [a, b, c] = terms;
    // Adding this to a term leaves a double whose last place is one step of the grid.
    let rounder = larger(larger(a.weight, b.weight), c.weight) * f64::from(3 << 28);
    let on_grid = |term: Addend| (term.value + rounder) - rounder;
    let plain = a.value + b.value + c.value;
    let exact = on_grid(a) + on_grid(b) + on_grid(c);
    let total = if plain.abs() < f64::INFINITY { exact } else { plain };
    let smallest_normal = f64::from(f32::MIN_POSITIVE) * (1.0 - 0.5f64.powi(25));
    let vanishes = total == 0.0 || !model.keep_subnormal_results && total.abs() < smallest_normal;
    let zero = if model.negative_zero { (plain.to_bits() >> 32) as u32 & SIGN } else { 0 };
    let nan = if model.quiet_nan { QUIET_NAN } else { CHIP_NAN };
    let bits = if vanishes { zero } else { (total as f32).to_bits() };
    if total.is_nan() { nan } else { bits }
}

#[inline(always)]
pub(super) fn weight(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & EXPONENT)
}

/// The rule in single precision, for two terms. The second word is not 0 if that may not have been
/// enough.
#[inline(always)]
fn quick_sum(a: f32, a_weight: f32, b: f32) -> (u32, u32) {
    let weight = larger(a_weight, weight(b));
    let (small, large) = if a.abs() < b.abs() { (a, b) } else { (b, a) };
    // The larger term is on the grid already, and so is any that reaches the weight.
    let rounder = weight.copysign(small);
    let small = if small.abs() < weight { (small + rounder) - rounder } else { small };
    let sum = large + small + 0.0;
    let with_subnormal_factor = if a_weight == 0.0 { a } else { 0.0 };
    let tiny = if weight < 0.5f32.powi(100) { large } else { 0.0 };
    let not_finite = sum * 0.0;
    let doubt = with_subnormal_factor.to_bits() | tiny.to_bits() | not_finite.to_bits();
    (sum.to_bits(), doubt & !SIGN)
}

#[inline(always)]
pub(super) fn sign(mode: Mode, bit: u32) -> u32 {
    if mode.has(bit) { SIGN } else { 0 }
}

/// An accumulator operand, negated as the mode says. One that is absent is -0, which changes no sum.
#[inline(always)]
fn accumulator(m: &Machine, call: &Call, mode: Mode, second: bool) -> [u32; 64] {
    let (present, input, negate) = if second {
        (mode.form_has(SECOND), 3, NEGATE_SECOND)
    } else {
        (mode.adds_first(), 2, NEGATE_FIRST)
    };
    let (lanes, sign): ([u32; 64], _) = (m.input(call, input), sign(mode, negate));
    if present { each(|i| lanes[i] ^ sign) } else { [SIGN; 64] }
}

/// Adds the first accumulator to a term and its weight for each lane, and says whether the first
/// `lanes` are sure to be right.
#[inline(always)]
pub(super) fn accumulate_quickly(
    m: &mut Machine,
    call: &Call,
    mode: Mode,
    lanes: u32,
    term: impl Fn(usize) -> (f32, f32),
) -> bool {
    let first = accumulator(m, call, mode, false);
    let (mut sums, mut doubts) = ([0; 64], [0; 64]);
    for i in 0..64 {
        let (value, weight) = term(i);
        (sums[i], doubts[i]) = quick_sum(value, weight, f32::from_bits(first[i]));
    }
    m.output(call, 0, sums);
    let any = |doubts: &[u32]| doubts.iter().fold(0, |all, doubt| all | doubt);
    let upper = if lanes == 64 { any(&doubts[32..]) } else { 0 };
    any(&doubts[..32]) | upper == 0 && !m.surroundings.float.negative_zero
}

/// Passes the first accumulator on if every product is 0, as those of padding are, and says whether
/// that is sure to be right.
#[inline(always)]
fn skip_zeros(m: &mut Machine, call: &Call, mode: Mode, [x, y]: [&[u16; 64]; 2]) -> bool {
    let largest = |lanes: &[u16; 64]| lanes.iter().fold(0, |most, lane| most.max(lane & 0x7FFF));
    let is_zero = |lanes: &[u16; 64]| lanes.iter().fold(0, |all, lane| all | lane) & 0x7FFF == 0;
    if !(is_zero(x) || is_zero(y)) || largest(x) | largest(y) >= (EXPONENT >> 16) as u16 {
        return false;
    }
    let first = accumulator(m, call, mode, false);
    let sums: [u32; 64] = each(|i| if first[i] == SIGN { 0 } else { first[i] });
    // Less 1, a zero is the largest number of all.
    let least = sums.iter().fold(u32::MAX, |least, sum| least.min((sum & !SIGN).wrapping_sub(1)));
    let most = sums.iter().fold(0, |most, sum| most.max(sum & !SIGN));
    m.output(call, 0, sums);
    least >= f32::MIN_POSITIVE.to_bits() && most < EXPONENT && !m.surroundings.float.negative_zero
}

/// Adds the accumulators to a term for each lane.
#[inline(always)]
pub(super) fn accumulate(m: &mut Machine, call: &Call, mode: Mode, term: impl Fn(usize) -> Addend) {
    let model = m.surroundings.float;
    let (first, second) = (accumulator(m, call, mode, false), accumulator(m, call, mode, true));
    let mut sums = [0; 64];
    for i in 0..64 {
        let addend = |bits| Addend::from_bits(bits, model);
        sums[i] = sum([term(i), addend(first[i]), addend(second[i])], model);
    }
    m.output(call, 0, sums);
}

/// The elementwise BF16 multiply, of 32 or 64 lanes.
#[inline(always)]
pub(in crate::core) fn multiply(m: &mut Machine, call: &Call) {
    let mode = Mode::read(m, call);
    if mode.shape() != (2, 3, 1) {
        return mode.refuse(m, call);
    }
    let (x, y): ([u16; 64], [u16; 64]) = (operand(m, call, mode, 0), operand(m, call, mode, 1));
    let negation = sign(mode, NEGATE_PRODUCT);
    let factors = |i: usize| (u32::from(x[i]) << 16 ^ negation, u32::from(y[i]) << 16);
    let quick_product = |i: usize| {
        let (x, y) = factors(i);
        let (x, y) = (f32::from_bits(x), f32::from_bits(y));
        (x * y, weight(x) * weight(y))
    };
    let lanes = if mode.form_has(WIDE_X) { 64 } else { 32 };
    let is_done = !mode.form_has(SECOND)
        && (skip_zeros(m, call, mode, [&x, &y])
            || accumulate_quickly(m, call, mode, lanes, quick_product));
    if !is_done {
        let model = m.surroundings.float;
        accumulate(
            m,
            call,
            mode,
            #[inline(always)]
            |i| {
                Addend::from_bits(factors(i).0, model).times(Addend::from_bits(factors(i).1, model))
            },
        );
    }
    if lanes == 32 {
        m.write(call.outputs[0] + 32, [POISON; 32]);
    }
}

/// The sum or negation of accumulators.
#[inline(always)]
pub(in crate::core) fn add(m: &mut Machine, call: &Call) {
    let mode = Mode::read(m, call);
    if mode.shape().0 != 2 {
        return mode.refuse(m, call);
    }
    let second: [f32; 64] = bytemuck::cast(accumulator(m, call, mode, true));
    if !accumulate_quickly(m, call, mode, 64, |i| (second[i], weight(second[i]))) {
        accumulate(m, call, mode, |_| Addend::exact(-0.0));
    }
}
