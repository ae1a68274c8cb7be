//! Element types, and the numbers that their bits stand for.

#![expect(clippy::wildcard_enum_match_arm, reason = "these follow from the layout of any type")]

use std::fmt;

/// The type of a tensor's elements. All are stored little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// Signed 8-bit integer.
    Int8,
    /// Signed 16-bit integer.
    Int16,
    /// Signed 32-bit integer.
    Int32,
    /// OCP 8-bit float with 4 exponent bits: no infinities, and one NaN of each sign.
    Fp8E4M3,
    /// OCP 8-bit float with 5 exponent bits.
    Fp8E5M2,
    /// The top half of an FP32.
    Bf16,
    /// IEEE binary16.
    Fp16,
    /// IEEE binary32.
    Fp32,
    /// Signed 4-bit integer. A [`Value`](super::Value) gives each a byte, and a binding packs them.
    Int4,
    /// Signed 48-bit integer, in 8 bytes.
    Int48,
    /// Signed 64-bit integer: only an input or an output, which is computed as INT32.
    Int64,
    /// IEEE binary64: only an input or an output, which is computed as FP32.
    Fp64,
}

/// 2 to a power within the normal range of `f64`.
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The floor of the base-2 logarithm of a normal number's magnitude.
pub(crate) fn exponent_of(value: f64) -> i32 {
    ((value.to_bits() >> 52) & 0x7ff) as i32 - 1023
}

impl DType {
    /// Every type.
    pub const ALL: [Self; 13] = [
        Self::Bool,
        Self::Int8,
        Self::Int16,
        Self::Int32,
        Self::Fp8E4M3,
        Self::Fp8E5M2,
        Self::Bf16,
        Self::Fp16,
        Self::Fp32,
        Self::Int4,
        Self::Int48,
        Self::Int64,
        Self::Fp64,
    ];

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::Int4 | Self::Int8 | Self::Fp8E4M3 | Self::Fp8E5M2 => 1,
            Self::Int16 | Self::Bf16 | Self::Fp16 => 2,
            Self::Int32 | Self::Fp32 => 4,
            Self::Int48 | Self::Int64 | Self::Fp64 => 8,
        }
    }

    /// The bits of an element that count.
    pub const fn width(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::Int4 => 4,
            Self::Int48 => 48,
            _ => 8 * self.size() as u32,
        }
    }

    /// The type in which the cores compute a tensor of this one.
    pub const fn computed(self) -> Self {
        match self {
            Self::Int64 => Self::Int32,
            Self::Fp64 => Self::Fp32,
            _ => self,
        }
    }

    /// TOSA's name for the type.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Int8 => "INT8",
            Self::Int16 => "INT16",
            Self::Int32 => "INT32",
            Self::Fp8E4M3 => "FP8E4M3",
            Self::Fp8E5M2 => "FP8E5M2",
            Self::Bf16 => "BF16",
            Self::Fp16 => "FP16",
            Self::Fp32 => "FP32",
            Self::Int4 => "INT4",
            Self::Int48 => "INT48",
            Self::Int64 => "INT64",
            Self::Fp64 => "FP64",
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        self.fraction_bits() != 0
    }

    /// Whether this is one of the two 8-bit floats.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::Fp8E4M3 | Self::Fp8E5M2)
    }

    /// Whether `wider` is another float type of the cores that holds every value of this one exactly.
    pub const fn widens_to(self, wider: Self) -> bool {
        self.is_float() && wider.is_float() && self.size() < wider.size() && wider.size() <= 4
    }

    /// Stored bits of the significand; 0 for an integer.
    pub const fn fraction_bits(self) -> i32 {
        match self {
            Self::Bool | Self::Int8 | Self::Int16 | Self::Int32 => 0,
            Self::Int4 | Self::Int48 | Self::Int64 => 0,
            Self::Fp8E4M3 => 3,
            Self::Fp8E5M2 => 2,
            Self::Bf16 => 7,
            Self::Fp16 => 10,
            Self::Fp32 => 23,
            Self::Fp64 => 52,
        }
    }

    const fn sign_bit(self) -> u32 {
        1 << (self.size() * 8 - 1)
    }

    /// The exponent of a float's smallest normal number.
    const fn min_exponent(self) -> i32 {
        let exponent_bits = self.size() as i32 * 8 - 1 - self.fraction_bits();
        2 - (1 << (exponent_bits - 1))
    }

    /// A float's smallest normal number.
    pub(crate) fn min_normal(self) -> f64 {
        power_of_two(self.min_exponent())
    }

    /// A float's first code past the finite ones: infinity, or NaN for E4M3.
    const fn overflow_code(self) -> u32 {
        match self {
            Self::Fp8E4M3 => 0x7f,
            _ => self.sign_bit() - (1 << self.fraction_bits()),
        }
    }

    /// The largest finite value.
    pub fn highest(self) -> f64 {
        match self {
            Self::Bool => 1.0,
            Self::Fp64 => f64::MAX,
            _ if self.is_float() => self.decode(self.overflow_code() - 1),
            _ => power_of_two(self.width() as i32 - 1) - 1.0,
        }
    }

    /// The smallest finite value.
    pub fn lowest(self) -> f64 {
        match self {
            Self::Bool => 0.0,
            _ if self.is_float() => -self.highest(),
            _ => -power_of_two(self.width() as i32 - 1),
        }
    }

    /// The exact value of an element of up to 4 bytes, given in the low bits.
    #[inline]
    pub fn decode(self, bits: u32) -> f64 {
        self.decode_long(bits.into())
    }

    /// The same for any element. An INT64 past 2^53 is rounded.
    #[inline]
    pub(crate) fn decode_long(self, long: u64) -> f64 {
        let bits = long as u32;
        match self {
            Self::Int4 | Self::Int48 | Self::Int64 => self.wrap(long as i64) as f64,
            Self::Fp64 => f64::from_bits(long),
            Self::Bool => f64::from(bits as u8 != 0),
            Self::Int8 => f64::from(bits as i8),
            Self::Int16 => f64::from(bits as i16),
            Self::Int32 => f64::from(bits as i32),
            Self::Bf16 => f64::from(f32::from_bits(bits << 16)),
            Self::Fp32 => f64::from(f32::from_bits(bits)),
            Self::Fp8E4M3 | Self::Fp8E5M2 | Self::Fp16 => {
                let code = bits & (self.sign_bit() - 1);
                let fraction_bits = self.fraction_bits();
                let magnitude = if code < self.overflow_code() {
                    let binade = (code >> fraction_bits).saturating_sub(1);
                    let step = power_of_two(self.min_exponent() + binade as i32 - fraction_bits);
                    f64::from(code - (binade << fraction_bits)) * step
                } else if code == self.overflow_code() && self != Self::Fp8E4M3 {
                    f64::INFINITY
                } else {
                    f64::NAN
                };
                if bits & self.sign_bit() == 0 { magnitude } else { -magnitude }
            }
        }
    }

    /// The element nearest to `value`, ties to even, as TOSA's CAST gives it: floats overflow to
    /// infinity (NaN for E4M3), and integers saturate. Of 8 bytes, it gives the low word.
    #[inline]
    pub fn encode(self, value: f64) -> u32 {
        match self {
            Self::Int4 => u32::from(value.round_ties_even().clamp(-8.0, 7.0) as i8 as u8),
            Self::Int48 | Self::Int64 | Self::Fp64 => self.encode_long(value) as u32,
            Self::Bool => u32::from(value != 0.0),
            Self::Int8 => u32::from(value.round_ties_even() as i8 as u8),
            Self::Int16 => u32::from(value.round_ties_even() as i16 as u16),
            Self::Int32 => value.round_ties_even() as i32 as u32,
            Self::Fp32 => (value as f32).to_bits(),
            Self::Fp8E4M3 | Self::Fp8E5M2 | Self::Bf16 | Self::Fp16 => {
                let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
                let fraction_bits = self.fraction_bits();
                if value.is_nan() {
                    return sign | self.overflow_code() | 1 << (fraction_bits - 1);
                }
                let exponent = exponent_of(value).clamp(self.min_exponent(), 128);
                let steps = value.abs() * power_of_two(fraction_bits - exponent);
                // Adding 2^52 leaves no room for a fraction, so the sum rounds to nearest even.
                let steps = (steps + power_of_two(52) - power_of_two(52)) as u32;
                let binade = ((exponent - self.min_exponent()) as u32) << fraction_bits;
                sign | binade.saturating_add(steps).min(self.overflow_code())
            }
        }
    }

    /// The same, with all the bits of any element.
    #[inline]
    pub(crate) fn encode_long(self, value: f64) -> u64 {
        match self {
            Self::Int48 | Self::Int64 => {
                value.round_ties_even().clamp(self.lowest(), self.highest()) as i64 as u64
            }
            Self::Fp64 => value.to_bits(),
            _ => self.encode(value).into(),
        }
    }

    /// The signed integer of this type that has the same low bits.
    pub(crate) const fn wrap(self, value: i64) -> i64 {
        let spare = 64 - self.width();
        value << spare >> spare
    }

    /// `value` rounded to this type.
    #[inline]
    pub fn round(self, value: f64) -> f64 {
        self.decode_long(self.encode_long(value))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
