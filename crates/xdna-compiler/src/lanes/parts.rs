//! FP32 and FP16 values as BF16 parts, which the multiplier takes.
//!
//! A value is the sum of three terms, each the truncation of what those before it leave. Two
//! suffice for FP16. The later terms of a value below 2^-103 can be too small for BF16, so those
//! are raised by a power of two, and the sum of their products is lowered by as much.

use std::ops::Range;

use xdna_graph::DType::{Bf16, Fp32};

use super::arithmetic::TIMES_F32;
use super::vectorise::{Body, Planes, Reg, Test, Type, mode};
use super::{Expression, Value};

/// The last place of the smallest normal FP32 is normal once it is raised by so many binades.
const BINADES: u32 = 24;
const RAISE: f32 = (1 << BINADES) as f32;
/// The BF16 codes in a binade, and so the code of the smallest normal.
const BINADE: u32 = 1 << Bf16.fraction_bits();
const INFINITY: u32 = 255 * BINADE;

/// A BF16 taken from a float. Terms are numbered from the largest. Every part of an infinity or a
/// NaN is 0, except `Leading`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Part {
    /// Term 0, or the infinity or NaN.
    Leading,
    /// A term. Terms 1 and 2 are 0 if they would be subnormal.
    Term(u8),
    /// What `Term` leaves out of term 1 or 2, times 2^24.
    Raised(u8),
}

impl Part {
    /// The number of the term.
    pub fn term(self) -> u8 {
        match self {
            Self::Leading => 0,
            Self::Term(term) | Self::Raised(term) => term,
        }
    }

    /// The magnitudes of the term that are kept, as codes, and what is added to those codes.
    fn band(self) -> Option<(Range<u32>, u32)> {
        let edge = (BINADES + 1) * BINADE;
        match self {
            Self::Leading | Self::Term(0) => None,
            Self::Term(_) => Some((BINADE..INFINITY, 0)),
            Self::Raised(_) => Some((BINADE..edge, 0)),
        }
    }

    /// The bits of this part of a constant, as the cores would give them.
    pub fn of(self, value: f32) -> u32 {
        let value = match self {
            Self::Raised(_) if value.is_subnormal() => 0.0,
            Self::Raised(_) => value * RAISE,
            _ => value,
        };
        if !value.is_finite() {
            let quiet = if value.is_nan() { 0x40 } else { 0 };
            return if self == Self::Leading { value.to_bits() >> 16 | quiet } else { 0 };
        }
        let leading = |value: f32| f32::from_bits(value.to_bits() & 0xffff_0000);
        let bits = (0..self.term()).fold(value, |rest, _| rest - leading(rest)).to_bits() >> 16;
        match self.band() {
            Some((kept, addend)) if kept.contains(&(bits & 0x7fff)) => bits.wrapping_add(addend),
            Some(_) => 0,
            None => bits,
        }
    }
}

impl Expression {
    /// A part of the float `x`.
    pub fn part(&mut self, x: Value, part: Part) -> Value {
        let mut rest = self.cast(x, Fp32);
        if let Part::Raised(_) = part {
            let factor = self.number(Fp32, RAISE.into());
            rest = self.binary(TIMES_F32, rest, factor, &[]);
        }
        for _ in 0..part.term() {
            rest = self.map("remainder", Fp32, [rest], |body, [x]| truncation_error(body, x));
        }
        self.map("part", Bf16, [rest], move |body, [x]| {
            let Planes { high, low } = body.planes(x);
            // A NaN may show only in the low half.
            let any_low = body.each_with("arith.minui", low, 1);
            let marked = body.each("arith.ori", high, any_low);
            let special = if part == Part::Leading { marked } else { body.halves(0) };
            let is_special = is_special(body, high);
            let term = body.select(is_special, special, high);
            part.band().map_or(term, |(kept, addend)| band(body, term, kept, addend))
        })
    }
}

/// Which BF16 lanes are infinite or NaN.
fn is_special(body: &mut Body, x: Reg) -> Reg {
    let exponent = body.each_with("arith.andi", x, INFINITY);
    body.test_with(exponent, Test::NotBelow, INFINITY)
}

/// What truncating FP32 to BF16 drops, exactly; 0 for infinity and NaN.
fn truncation_error(body: &mut Body, x: Reg) -> Reg {
    let planes = body.planes(x);
    let is_special = is_special(body, planes.high);
    let [high, low] = [planes.high, planes.low].map(|plane| body.replace(is_special, 0, plane));
    let (finite, one) = (body.join(Planes { high, low }), body.bf16(1.0));
    body.multiply_subtract(finite, high, one, mode::FLOAT)
}

/// Adds to the code of each BF16 whose magnitude is `kept`, and gives 0 for the others.
fn band(body: &mut Body, x: Reg, kept: Range<u32>, addend: u32) -> Reg {
    let [low, span, addend] =
        [kept.start, kept.end - kept.start, addend].map(|bits| body.parameter(Type::Halves, bits));
    let magnitude = body.each_with("arith.andi", x, 0x7fff);
    let offset = body.each("arith.subi", magnitude, low);
    let is_outside = body.test(offset, Test::NotBelow, span);
    let moved = body.each("arith.addi", x, addend);
    body.replace(is_outside, 0, moved)
}
