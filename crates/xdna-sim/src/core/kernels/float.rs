//! The FP32 accumulator, which is not IEEE 754.
//!
//! Each addend is first rounded, to nearest even, onto the 24-bit grid of the largest exponent; the
//! exact sum of those is then rounded again. A BF16 product counts with the sum of its factors'
//! exponents. The rule is AIE2's. It reproduces the block-float probes that virtio-accel measured on
//! this chip, and is inferred for BF16.

use super::each;
use super::mode::{Mode, NEGATE_FIRST, NEGATE_PRODUCT, NEGATE_SECOND, SECOND};
use crate::core::FloatModel;
use crate::core::machine::{Call, Machine};

const SIGN: u32 = 1 << 31;
const EXPONENT: u32 = 0xFF << 23;
/// Measured as BF16 0x7f81 (1bit-MONSTER `AIE2P-FACTS.md`).
const CHIP_NAN: u32 = EXPONENT | 1;
const QUIET_NAN: u32 = EXPONENT | 1 << 22;
/// What a 32-lane multiply leaves in the other lanes, which is not published.
const POISON: u32 = 0x7FBA_DBAD;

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

/// The rule in single precision, for two terms whose sum can neither overflow nor be subnormal.
#[inline(always)]
fn quick_sum(a: f32, a_weight: f32, b: f32, zero: f32) -> u32 {
    let weight = larger(a_weight, weight(b));
    let (small, large) = if a.abs() < b.abs() { (a, b) } else { (b, a) };
    // The larger term is on the grid already, and so is any that reaches the weight.
    let rounder = weight.copysign(small);
    let small = if small.abs() < weight { (small + rounder) - rounder } else { small };
    (large + small + zero).to_bits()
}

#[inline(always)]
fn weight(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & EXPONENT)
}

/// Whether each lane is zero, or has a magnitude from `2^-limit` up to `2^limit`.
macro_rules! moderate {
    ($lanes:expr, $lane:ty, $limit:expr) => {{
        let power = |exponent: i32| ((127 + exponent) as $lane) << (<$lane>::BITS - 8);
        let (mut least, mut most) = (<$lane>::MAX, 0);
        for lane in $lanes {
            least = least.min((lane << 1).wrapping_sub(1));
            most = most.max(lane << 1);
        }
        (least >= power(-$limit) - 1) & (most < power($limit))
    }};
}

#[inline(always)]
fn sign(mode: Mode, bit: u32) -> u32 {
    if mode.has(bit) { SIGN } else { 0 }
}

/// An accumulator operand, negated as the mode says. One that is absent is -0, which changes no sum.
#[inline(always)]
fn accumulator<const N: usize>(m: &Machine, call: &Call, mode: Mode, second: bool) -> [u32; N] {
    let (present, input, negate) = if second {
        (mode.form_has(SECOND), 3, NEGATE_SECOND)
    } else {
        (mode.adds_first(), 2, NEGATE_FIRST)
    };
    let (lanes, sign): ([u32; N], _) = (m.input(call, input), sign(mode, negate));
    if present { each(|i| lanes[i] ^ sign) } else { [SIGN; N] }
}

/// Adds the accumulators to a term for each lane.
#[inline(always)]
pub(super) fn accumulate<const N: usize>(
    m: &mut Machine,
    call: &Call,
    mode: Mode,
    term: impl Fn(usize) -> Addend,
) {
    let model = m.surroundings.float;
    let (first, second) =
        (accumulator::<N>(m, call, mode, false), accumulator::<N>(m, call, mode, true));
    let mut sums = [0; N];
    for i in 0..N {
        sums[i] = sum(
            [term(i), Addend::from_bits(first[i], model), Addend::from_bits(second[i], model)],
            model,
        );
    }
    m.output(call, 0, sums);
}

#[inline(always)]
fn zero(m: &Machine) -> f32 {
    if m.surroundings.float.negative_zero { -0.0 } else { 0.0 }
}

/// The elementwise BF16 multiply of `N` lanes.
#[inline(always)]
pub(in crate::core) fn multiply<const N: usize>(m: &mut Machine, call: &Call) {
    let mode = Mode::read(m, call);
    if mode.shape() != (2, 3, 1) {
        return mode.refuse(m, call);
    }
    let (x, y): ([u16; N], [u16; N]) = (m.input(call, 0), m.input(call, 1));
    let negation = (sign(mode, NEGATE_PRODUCT) >> 16) as u16;
    let x: [u16; N] = each(|i| x[i] ^ negation);
    let widen = |lane: u16| u32::from(lane) << 16;
    let first = accumulator::<N>(m, call, mode, false);
    if moderate!(x, u16, 50)
        & moderate!(y, u16, 50)
        & moderate!(first, u32, 102)
        & !mode.form_has(SECOND)
    {
        let (zero, mut sums) = (zero(m), [0; N]);
        for i in 0..N {
            let (x, y) = (f32::from_bits(widen(x[i])), f32::from_bits(widen(y[i])));
            sums[i] = quick_sum(x * y, weight(x) * weight(y), f32::from_bits(first[i]), zero);
        }
        m.output(call, 0, sums);
    } else {
        let model = m.surroundings.float;
        accumulate::<N>(
            m,
            call,
            mode,
            #[inline(always)]
            |i| Addend::from_bits(widen(x[i]), model).times(Addend::from_bits(widen(y[i]), model)),
        );
    }
    if N < 64 {
        m.write(call.outputs[0] + N as u16, [POISON; N]);
    }
}

/// The sum or negation of accumulators.
#[inline(always)]
pub(in crate::core) fn add(m: &mut Machine, call: &Call) {
    let mode = Mode::read(m, call);
    if mode.shape().0 != 2 {
        return mode.refuse(m, call);
    }
    let (first, second) =
        (accumulator::<64>(m, call, mode, false), accumulator::<64>(m, call, mode, true));
    if moderate!(first, u32, 102) & moderate!(second, u32, 102) {
        let (zero, mut sums) = (zero(m), [0; 64]);
        for i in 0..64 {
            let a = f32::from_bits(first[i]);
            sums[i] = quick_sum(a, weight(a), f32::from_bits(second[i]), zero);
        }
        m.output(call, 0, sums);
    } else {
        accumulate::<64>(m, call, mode, |_| Addend::exact(-0.0));
    }
}
