//! FP32 and FP16 values as BF16 parts, which the multiplier takes.
//!
//! A value is the sum of three terms, each the truncation of what those before it leave. Two
//! suffice for FP16. The later terms of a value below 2^-103 can be too small for BF16, so those
//! are raised by a power of two, and the sum of their products is lowered by as much.

use std::ops::Range;

use xdna_graph::DType::{Bf16, Fp32};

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
            rest = self.binary("times_f32", rest, factor, &[]);
        }
        for _ in 0..part.term() {
            rest = self.unary("truncation_error_f32", rest, Fp32, &[]);
        }
        let specials = if part == Part::Leading { 0xffff } else { 0 };
        let term = self.unary("truncate_f32_bf16", rest, Bf16, &[specials]);
        part.band().map_or(term, |(kept, addend)| {
            self.unary("band_bf16", term, Bf16, &[kept.start, kept.end - kept.start, addend])
        })
    }
}
