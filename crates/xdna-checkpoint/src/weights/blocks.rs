//! Unpacks GGML's quantised blocks.
//!
//! Every code comes out signed. Where GGML counts up from a minimum, the minimum moves to the middle of the
//! range. Weights lie about zero, so BF16 then rounds no large terms that would cancel.

use std::array::from_fn;

use super::floats::{from_f16, to_bf16};
use super::{Codes, Rows, Storage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(non_camel_case_types, reason = "messages give GGML's names")]
pub enum Block {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q4_K,
    Q5_K,
    Q6_K,
}

impl Block {
    /// The weights in a block, and its bytes.
    pub fn size(self) -> (usize, usize) {
        match self {
            Self::Q4_0 => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q8_0 => (32, 34),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
        }
    }

    pub fn storage(self) -> Storage {
        let (lowest, highest, group) = match self {
            Self::Q4_0 | Self::Q4_1 | Self::Q4_K => (-8, 7, 32),
            Self::Q5_0 | Self::Q5_1 | Self::Q5_K => (-16, 15, 32),
            Self::Q8_0 => (-128, 127, 32),
            Self::Q6_K => (-32, 31, 16),
        };
        let codes = Codes::Integers { lowest, highest };
        let has_minima = matches!(self, Self::Q4_1 | Self::Q5_1 | Self::Q4_K | Self::Q5_K);
        Storage { group: Some(group), has_minima, ..Storage::plain(codes) }
    }

    /// Appends whole blocks.
    pub fn unpack(self, bytes: &[u8], into: &mut Rows) {
        match self {
            Self::Q4_0 => small::<18, false, false>(bytes, into),
            Self::Q4_1 => small::<20, true, false>(bytes, into),
            Self::Q5_0 => small::<22, false, true>(bytes, into),
            Self::Q5_1 => small::<24, true, true>(bytes, into),
            Self::Q8_0 => q8(bytes, into),
            Self::Q4_K => large::<144, false>(bytes, into),
            Self::Q5_K => large::<176, true>(bytes, into),
            Self::Q6_K => q6(bytes, into),
        }
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    from_f16(u16::from_le_bytes([block[at], block[at + 1]]))
}

/// A scale, and 32 signed bytes.
fn q8(bytes: &[u8], into: &mut Rows) {
    for block in bytes.as_chunks::<34>().0 {
        into.scales.push(to_bf16(half(block, 0)));
        into.codes.extend_from_slice(&block[2..]);
    }
}

/// A scale, perhaps a minimum, perhaps 32 fifth bits, and nibbles whose low halves come first.
fn small<const BYTES: usize, const MINIMUM: bool, const FIVE: bool>(bytes: &[u8], into: &mut Rows) {
    let zero = 8u8 << u8::from(FIVE);
    for block in bytes.as_chunks::<BYTES>().0 {
        into.scales.push(to_bf16(half(block, 0)));
        if MINIMUM {
            into.minima.push(to_bf16(half(block, 2) + f32::from(zero) * half(block, 0)));
        }
        for side in 0..2 {
            let codes: [u8; 16] = from_fn(|i| {
                let fifth = FIVE && block[BYTES - 20 + 2 * side + i / 8] & 1 << (i % 8) != 0;
                let nibble = block[BYTES - 16 + i] >> (4 * side) & 15;
                (nibble | u8::from(fifth) << 4).wrapping_sub(zero)
            });
            into.codes.extend_from_slice(&codes);
        }
    }
}

/// Two factors, eight pairs of a 6-bit scale and minimum, perhaps fifth bits, and nibbles.
fn large<const BYTES: usize, const FIVE: bool>(bytes: &[u8], into: &mut Rows) {
    let zero = 8u8 << u8::from(FIVE);
    for block in bytes.as_chunks::<BYTES>().0 {
        let (scale, minimum, packed) = (half(block, 0), -half(block, 2), &block[4..16]);
        let six_bits = |group: usize, field: usize| match group {
            0..4 => packed[group + 4 * field] & 63,
            _ => packed[group + 4] >> (4 * field) & 15 | packed[group - 4 + 4 * field] >> 6 << 4,
        };
        for group in 0..8 {
            let scale = scale * f32::from(six_bits(group, 0));
            let minimum = minimum * f32::from(six_bits(group, 1));
            into.scales.push(to_bf16(scale));
            into.minima.push(to_bf16(minimum + f32::from(zero) * scale));
            let nibbles = &block[BYTES - 128 + group / 2 * 32..][..32];
            let codes: [u8; 32] = from_fn(|i| {
                let fifth = FIVE && block[16 + i] & 1 << group != 0;
                (nibbles[i] >> (group % 2 * 4) & 15 | u8::from(fifth) << 4).wrapping_sub(zero)
            });
            into.codes.extend_from_slice(&codes);
        }
    }
}

/// Nibbles, pairs of high bits, sixteen signed scales, and their factor.
fn q6(bytes: &[u8], into: &mut Rows) {
    for block in bytes.as_chunks::<210>().0 {
        let factor = half(block, 208);
        into.scales.extend(block[192..208].iter().map(|&s| to_bf16(factor * f32::from(s as i8))));
        for side in 0..2 {
            let high = &block[128 + side * 32..][..32];
            for quarter in 0..4 {
                let low = &block[side * 64 + quarter % 2 * 32..][..32];
                let codes: [u8; 32] = from_fn(|i| {
                    let nibble = low[i] >> (quarter / 2 * 4) & 15;
                    (nibble | (high[i] >> (2 * quarter) & 3) << 4).wrapping_sub(32)
                });
                into.codes.extend_from_slice(&codes);
            }
        }
    }
}
