//! Conversions between formats of float, written so that loops over them vectorise.

/// A format of 16 or 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// Replaces the contents of `into`.
    pub fn widen(self, bytes: &[u8], into: &mut Vec<f32>) {
        into.clear();
        let halves = bytes.as_chunks().0.iter().map(|&half| u16::from_le_bytes(half));
        match self {
            Self::F32 => into.extend(bytes.as_chunks().0.iter().map(|&b| f32::from_le_bytes(b))),
            Self::F16 => into.extend(halves.map(from_f16)),
            Self::Bf16 => into.extend(halves.map(from_bf16)),
        }
    }
}

#[inline]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Rounds to nearest even.
#[inline]
pub fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    // The signed shift lets SSE2 narrow with one instruction.
    ((if value.is_nan() { bits | 1 << 22 } else { rounded }) as i32 >> 16) as u16
}

#[inline]
pub fn from_f16(bits: u16) -> f32 {
    let shifted = i32::from(bits & 0x7fff) << 13;
    let with_bias = |bias: i32| f32::from_bits((shifted + (bias << 23)) as u32);
    let magnitude = if shifted < 1 << 23 {
        // Multiplying a subnormal FP32 would be shorter, but is slow on many processors.
        with_bias(113) - 1.0 / 16384.0
    } else {
        with_bias(if shifted < 31 << 23 { 112 } else { 224 })
    };
    f32::from_bits(magnitude.to_bits() | u32::from(bits & 0x8000) << 16)
}

pub fn from_e4m3(code: u8) -> f32 {
    let (sign, magnitude) = (u16::from(code & 0x80), u16::from(code & 0x7f));
    if magnitude == 0x7f { f32::NAN } else { from_f16(sign << 8 | magnitude << 7) * 256.0 }
}

/// Rounds to nearest even. The magnitude must be at most 448.
#[inline]
pub fn to_e4m3(value: f32) -> u8 {
    // The last place of this is worth 2^-9, as a subnormal's is.
    const ALIGN: f32 = 16384.0;
    let bits = value.abs().to_bits();
    let normal = ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20).wrapping_sub(120 << 3);
    let subnormal = (value.abs() + ALIGN).to_bits();
    let magnitude = if value.abs() < 1.0 / 64.0 { subnormal } else { normal };
    (magnitude | value.to_bits() >> 24 & 0x80) as u8
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for bits in 0..=u16::MAX {
            let (ours, theirs) = (from_f16(bits), f16::from_bits(bits).to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan());
        }
    }

    #[test]
    fn bf16_rounds_to_nearest_even() {
        for high in 0..=0xffff {
            for low in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
                let value = f32::from_bits(high << 16 | low);
                assert_eq!(to_bf16(value), bf16::from_f32(value).to_bits());
            }
        }
    }

    #[test]
    fn e4m3_rounds_to_nearest_even() {
        assert_eq!([1, 0x38, 0xfe].map(from_e4m3), [1.0 / 512.0, 1.0, -448.0]);
        for code in (0..0x7e).chain(0x80..0xfe) {
            let middle = ((from_e4m3(code) + from_e4m3(code + 1)) / 2.0).to_bits();
            let around = [middle - 1, middle, middle + 1].map(|b| to_e4m3(f32::from_bits(b)));
            assert_eq!(around, [code, code + code % 2, code + 1]);
            assert_eq!(to_e4m3(from_e4m3(code + 1)), code + 1);
        }
    }
}
