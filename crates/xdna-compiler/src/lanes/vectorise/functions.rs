//! The BF16 functions. Each reduces its argument to a fixed-point `t`, and evaluates a polynomial on
//! 16-bit lanes.

use xdna_graph::DType::Bf16;

use super::bf16::{INFINITY, NAN, SIGN, Sign, Signed};
use super::body::mode::{FLOAT, SIGNED, WORDS};
use super::body::{Body, Modes, Reg, Rounding, Test, Type};
use crate::lanes::polynomials::{self, Odd, Polynomial};

/// The fraction bits of a BF16, and so the code of its smallest normal.
const FRACTION_BITS: u32 = 7;
const BINADE: u32 = 1 << FRACTION_BITS;

impl Body {
    /// The low half of a word shifted right, to nearest.
    fn rounded(&mut self, sum: Reg, shift: u32) -> Reg {
        let shift = self.fixed(Type::Scalar, shift);
        let modes =
            Modes { rounding: Some(Rounding::HalfEven), saturates: Some(false), long: None };
        self.shift_round(sum, shift, Type::Halves, modes)
    }

    /// `x * factor >> shift`, for unsigned halves.
    fn scaled(&mut self, x: Reg, factor: u32, shift: u32) -> Reg {
        let factor = self.halves(factor);
        let product = self.multiply_add(None, x, factor, WORDS);
        self.rounded(product, shift)
    }

    /// The polynomial, with `bits` fraction bits. Horner's rule in t² halves the chain of latencies.
    fn polynomial(&mut self, t: Reg, polynomial: &Polynomial, bits: u32) -> Reg {
        let t_bits = polynomial.t_bits;
        let wide_square = self.multiply_add(None, t, t, WORDS | SIGNED);
        let square = self.rounded(wide_square, t_bits);
        let (odd_one, pairs) = polynomial.coefficients.as_rchunks();
        let mut higher = odd_one.first().map(|&leading| self.halves(leading as u32));
        for (at, pair) in pairs.iter().enumerate() {
            let [slope, constant] = pair.map(|coefficient| self.halves(coefficient as u32));
            let start = self.upshift(constant, t_bits);
            let mut sum = self.multiply_add(Some(start), t, slope, WORDS | SIGNED);
            if let Some(higher) = higher {
                sum = self.multiply_add(Some(sum), square, higher, WORDS | SIGNED);
            }
            let kept = if at + 1 == pairs.len() { bits } else { polynomial.bits };
            higher = Some(self.rounded(sum, t_bits + polynomial.bits - kept));
        }
        higher.expect("a polynomial has coefficients")
    }

    /// For `x * log2(e) = n + t`, the code of 2^n plus the fraction of 2^t.
    pub fn exp_bf16(&mut self, x: Reg) -> Reg {
        // Twice log2(e), in two terms.
        const FACTORS: [f64; 2] = [2.890625, -0.0052490234375];
        let x = self.signed(x).value;
        // The bits of the sum with 768 hold t in the last 15, and n + 128 in the 8 above.
        let origin = self.bf16(768.0);
        let mut sum = self.widen(origin);
        for factor in FACTORS.map(|factor| self.bf16(factor)) {
            sum = self.multiply_add(Some(sum), x, factor, FLOAT);
        }
        let low = self.rounded(sum, 0);
        let (t, one) = (self.each_with("arith.andi", low, 0x7fff), self.halves(1));
        let whole = self.multiply_subtract(sum, t, one, WORDS);
        let power = self.rounded(whole, 15 - FRACTION_BITS);
        let fraction = self.polynomial(t, &polynomials::EXP_BF16, FRACTION_BITS);
        let normal = self.each("arith.addi", power, fraction);

        let underflows = self.test_with(x, Test::NotBelow, Bf16.encode(-87.5));
        let largest = self.bf16(88.5);
        let (overflows, is_nan) = (self.test(largest, Test::Less, x), self.is_nan(x, Bf16));
        let finite = self.replace(underflows, 0, normal);
        let number = self.replace(overflows, INFINITY, finite);
        let value = self.replace(is_nan, NAN, number);
        self.with_sign(Signed { value, sign: Sign::All(false) }, Sign::All(false))
    }

    /// For `x = m * 2^e` with m from 1 to 2, the code of 2^-e plus the fraction of 1 / m.
    pub fn reciprocal_bf16(&mut self, x: Reg) -> Reg {
        let Signed { value: x, sign } = self.signed(x);
        let fraction = self.each_with("arith.andi", x, BINADE - 1);
        let centred = self.each_with("arith.subi", fraction, BINADE / 2);
        let t = self.scaled(centred, 1 << 8, 0);
        let significand = self.polynomial(t, &polynomials::RECIPROCAL_BF16, FRACTION_BITS + 1);
        let exponent = self.each_with("arith.andi", x, INFINITY);
        let origin = self.halves((2 * 127 - 2) * BINADE);
        let power = self.each("arith.subi", origin, exponent);
        let normal = self.each("arith.addi", power, significand);

        let underflows = self.test_with(normal, Test::Less, BINADE);
        let (is_zero, is_nan) = (self.test_with(exponent, Test::Equal, 0), self.is_nan(x, Bf16));
        let finite = self.replace(underflows, 0, normal);
        let number = self.replace(is_zero, INFINITY, finite);
        let magnitude = self.replace(is_nan, NAN, number);
        let value = self.with_sign(Signed { value: magnitude, sign }, sign);
        self.with_sign(Signed { value, sign }, Sign::All(false))
    }

    /// For `x = m * 4^e` with m from 1 to 4, the code of 2^-e plus the fraction of 1 / sqrt(m).
    pub fn rsqrt_bf16(&mut self, x: Reg) -> Reg {
        let fraction = self.each_with("arith.andi", x, BINADE - 1);
        let single = self.each_with("arith.ori", fraction, BINADE);
        let double = self.each("arith.addi", single, single);
        let parity = self.each_with("arith.andi", x, BINADE);
        let is_even = self.test_with(parity, Test::Equal, 0);
        let m = self.select(is_even, double, single);
        let centred = self.each_with("arith.subi", m, 5 * BINADE / 2);
        let t = self.scaled(centred, 1 << 7, 0);
        let significand = self.polynomial(t, &polynomials::RSQRT_BF16, FRACTION_BITS + 1);
        let exponent = self.each_with("arith.andi", x, INFINITY);
        let origin = self.halves((3 * 127 + 1 - 4) * BINADE);
        let negated = self.each("arith.subi", origin, exponent);
        let even = self.each_with("arith.andi", negated, !(2 * BINADE - 1));
        let power = self.scaled(even, 1 << 14, 15);
        let normal = self.each("arith.addi", power, significand);

        let is_infinite = self.test_with(x, Test::NotBelow, INFINITY);
        let infinity = self.halves(INFINITY);
        let is_undefined = self.test(infinity, Test::Below, x);
        let is_zero = self.test_with(exponent, Test::Equal, 0);
        let sign = self.each_with("arith.andi", x, SIGN);
        let pole = self.each("arith.ori", sign, infinity);
        let finite = self.replace(is_infinite, 0, normal);
        let number = self.replace(is_undefined, NAN, finite);
        self.select(is_zero, pole, number)
    }

    /// `x` within the limits at which an odd function is 1 and -1. A NaN becomes one of those.
    fn limited(&mut self, x: Reg, odd: &Odd) -> Reg {
        // As signed integers the positive floats are in order, and as unsigned ones the negative.
        let below = self.each_with("arith.minsi", x, Bf16.encode(odd.limit));
        self.each_with("arith.minui", below, Bf16.encode(-odd.limit))
    }

    /// An odd function of `x`, divided by `x`, with 15 fraction bits.
    pub fn odd_ratio(&mut self, x: Reg, odd: &Odd) -> Reg {
        let x = self.signed(x).value;
        let x = self.limited(x, odd);
        // The low half of a sum with a power of two is the other term, in fixed point.
        let origin = self.bf16(f64::from(1 << (23 - odd.square_bits)));
        let wide_origin = self.widen(origin);
        let sum = self.multiply_add(Some(wide_origin), x, x, FLOAT);
        let square = self.rounded(sum, 0);
        let t = self.each_with("arith.subi", square, odd.centre);
        self.polynomial(t, &odd.polynomial, 15)
    }

    /// The function itself, from its [ratio](Self::odd_ratio).
    pub fn odd_bf16(&mut self, x: Reg, fixed: Reg, odd: &Odd) -> Reg {
        let Signed { value: x, sign } = self.signed(x);
        let within = self.limited(x, odd);
        // As the low half of 256 the ratio is a float, and two BF16 terms hold that exactly.
        let (origin, unit, one) = (self.bf16(256.0), self.halves(1), self.bf16(1.0));
        let wide_origin = self.widen(origin);
        let biased = self.multiply_add(Some(wide_origin), fixed, unit, WORDS);
        let ratio = self.multiply_subtract(biased, origin, one, FLOAT);
        let high = self.narrow(ratio);
        let rest = self.multiply_subtract(ratio, high, one, FLOAT);
        let low = self.narrow(rest);
        let is_nan = self.is_nan(x, Bf16);
        let x = self.replace(is_nan, NAN, within);
        let coarse = self.multiply_add(None, x, high, FLOAT);
        let product = self.multiply_add(Some(coarse), x, low, FLOAT);
        let value = self.narrow(product);
        self.with_sign(Signed { value, sign }, sign)
    }
}
