//! Narrows weights as they are read.

use std::fmt;
use std::str::FromStr;

use super::floats::{from_bf16, to_bf16, to_e4m3};
use super::{Block, Codes, Rows, Storage};
use crate::Error;
use crate::error::{Cause, ensure};

/// A narrow form for weights that are stored in 16 or 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantize {
    /// E4M3, with a power of two as each row's scale.
    Fp8,
    /// -127 to 127, with a scale for each row.
    Int8,
    /// -8 to 7, with a scale for each 32 columns, as in GGML's Q4_0.
    Int4,
}

impl Quantize {
    /// Every form.
    pub const ALL: [Self; 3] = [Self::Fp8, Self::Int8, Self::Int4];

    /// The storage of a matrix in this form.
    pub fn storage(self) -> Storage {
        let by_row = |codes| Storage { has_row_scales: true, ..Storage::plain(codes) };
        match self {
            Self::Fp8 => by_row(Codes::Fp8E4M3),
            Self::Int8 => by_row(Codes::Integers { lowest: i8::MIN, highest: i8::MAX }),
            Self::Int4 => Block::Q4_0.storage(),
        }
    }

    /// Appends one row.
    pub(super) fn narrow(self, row: &[f32], into: &mut Rows) -> Result<(), Cause> {
        match self {
            Self::Fp8 => {
                let least = (extreme(row)?.abs() / 448.0).max(f32::MIN_POSITIVE);
                let scale = f32::from_bits((least.to_bits() + 0x7f_ffff) & 0x7f80_0000);
                let inverse = scale.recip();
                into.row_scales.push(to_bf16(scale));
                into.codes.extend(row.iter().map(|weight| to_e4m3(weight * inverse)));
            }
            Self::Int8 => {
                let scale = usable(extreme(row)?.abs() / 127.0);
                into.row_scales.push(scale);
                into.codes.extend(row.iter().map(|&weight| integer(weight, scale, 127.0)));
            }
            Self::Int4 => {
                for group in row.as_chunks::<32>().0 {
                    let scale = usable(extreme(group)? / -8.0);
                    into.scales.push(scale);
                    into.codes.extend(group.iter().map(|&weight| integer(weight, scale, 7.0)));
                }
            }
        }
        Ok(())
    }
}

/// The weight of the largest magnitude.
#[inline]
fn extreme(weights: &[f32]) -> Result<f32, Cause> {
    // With the sign last, integers order floats by magnitude, and NaN is the largest.
    let key = weights.iter().fold(0, |key, weight| weight.to_bits().rotate_left(1).max(key));
    let weight = f32::from_bits(key.rotate_right(1));
    ensure!(weight.is_finite(), "holds {weight}, which cannot be quantised");
    Ok(weight)
}

/// The scale in BF16, made large enough to divide by.
#[inline]
fn usable(scale: f32) -> u16 {
    to_bf16(scale.abs().max(f32::MIN_POSITIVE).copysign(scale))
}

/// The nearest code. The choice of scale already keeps it above the lowest.
#[inline]
fn integer(weight: f32, scale: u16, highest: f32) -> u8 {
    // Adding this leaves the nearest integer in the low bits.
    const ALIGN: f32 = (3 << 22) as f32;
    let code = weight / from_bf16(scale);
    ((if code < highest { code } else { highest }) + ALIGN).to_bits() as u8
}

impl fmt::Display for Quantize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Fp8 => "fp8",
            Self::Int8 => "int8",
            Self::Int4 => "int4",
        })
    }
}

impl FromStr for Quantize {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|known| known.to_string() == name);
        known.ok_or_else(|| Error(format!("{name:?} is not one of fp8, int8 and int4")))
    }
}
