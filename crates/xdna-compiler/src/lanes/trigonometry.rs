//! SIN and COS of FP32. The angle becomes a word that counts 2^32 to the turn, so whole turns wrap away.

use xdna_graph::Comparison;
use xdna_graph::DType::{Fp32, Int32};

use super::arithmetic::TIMES_F32;
use super::polynomials::SINC_F32;
use super::vectorise::Test;
use super::{Expression, Value};

/// 2^32 / 2 pi: the whole part, and 31 bits of the fraction.
const PER_RADIAN: [u32; 2] = [683_565_275, 1_237_877_413];
const QUARTER_TURN: u32 = 1 << 30;
/// With 30 fraction bits.
const HALF_PI: u32 = 1_686_629_713;

impl Expression {
    pub(super) fn sine_f32(&mut self, x: Value, is_cosine: bool) -> Option<Value> {
        let quarters = self.quarter_turns(x, if is_cosine { QUARTER_TURN } else { 0 })?;
        let square = self.multiply_rounding(quarters, quarters, 30);
        let ratio = self.polynomial(square, &SINC_F32);
        let half_pi = self.constant(Int32, HALF_PI);
        let angle = self.multiply_rounding(quarters, half_pi, 30);
        let fixed = self.multiply_rounding(angle, ratio, 30);
        let mut sine = self.f32_from_fixed(fixed, 30);
        let magnitude = self.abs(x)?;
        if !is_cosine {
            // Fixed point would lose a small angle's bits.
            let (ratio, limit) = (self.f32_from_fixed(ratio, 30), self.number(Fp32, 1.5));
            let near_zero = self.binary(TIMES_F32, ratio, x, &[]);
            let is_small = self.compare(limit, magnitude, Comparison::Greater);
            sine = self.select(is_small, near_zero, sine);
        }
        let [infinity, nan] = [f64::INFINITY, f64::NAN].map(|number| self.number(Fp32, number));
        let is_finite = self.compare(infinity, magnitude, Comparison::Greater);
        Some(self.select(is_finite, sine, nan))
    }

    /// The angle within a quarter turn of zero that has the sine of `x` plus `phase`, in quarter
    /// turns with 30 fraction bits.
    fn quarter_turns(&mut self, x: Value, phase: u32) -> Option<Value> {
        let whole = self.fixed_from_f32(x, 0);
        let rounded = self.f32_from_fixed(whole, 0);
        let rest = self.add(x, rounded, true)?;
        let fraction = self.fixed_from_f32(rest, 30);
        let [high, low] = PER_RADIAN.map(|bits| self.constant(Int32, bits));
        let mut angle = self.constant(Int32, phase);
        for (radians, factor, shift) in [(whole, high, 0), (whole, low, 31), (fraction, high, 30)] {
            let term = self.multiply_words(radians, factor, shift);
            angle = self.add(angle, term, false)?;
        }
        Some(self.map("reflect", Int32, [angle], |body, angle| {
            body.by_register(angle, |body, [angle]| {
                let ahead = body.each_with("arith.addi", angle, QUARTER_TURN);
                let is_far = body.test_with(ahead, Test::Less, 0);
                let half_turn = body.fixed(body.ty(angle), 2 * QUARTER_TURN);
                let reflected = body.each("arith.subi", half_turn, angle);
                body.select(is_far, reflected, angle)
            })
        }))
    }
}
