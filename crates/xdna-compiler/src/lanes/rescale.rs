//! RESCALE. Lanes cannot shift by different amounts, so a multiplication makes up the difference.

use xdna_graph::DType::{Int8, Int16, Int32};
use xdna_graph::{Comparison, Rescale};

use super::arithmetic::{HALF_UP, LARGEST_SHIFT};
use super::vectorise::{Body, Planes, Reg, Type, mode};
use super::{Expression, Kind, Origin, Value, element_mask};

/// The second shift of a RESCALE by channel.
const FINAL_SHIFT: u32 = 33;
/// The least that its first shift leaves for the second, so that the power of two fits a word.
const LEAST_LEFT: u32 = 3;
/// The most that it may leave when its first step can saturate: a saturated word still shifts to
/// beyond INT8's range and any zero point.
const MOST_LEFT: u32 = 22;

/// The multiplier and the shift that change nothing.
const UNITY: (u32, u32) = (1 << 30, 30);

/// Each channel's multiplier and shift. One of 16 bits is moved to the top of its word, which leaves
/// room for all but the largest results.
pub(crate) fn scales(rescale: &Rescale) -> Vec<(u32, u32)> {
    let scale = |(&multiplier, &shift): (&i32, &u8)| {
        let (multiplier, shift) = (multiplier as u32, u32::from(shift));
        let room = (multiplier.leading_zeros().max(1) - 1).min(62 - shift);
        let moved = if rescale.mode.scale16 { room } else { 0 };
        (multiplier << moved, shift + moved)
    };
    std::iter::zip(&rescale.multipliers, &rescale.shifts).map(scale).collect()
}

/// A RESCALE to INT8, with the CLAMP after it.
#[derive(Clone, Copy, Debug)]
pub(super) struct ToInt8 {
    x: Value,
    factors: Factors,
    /// For channels that differ, the odd shift that all take first.
    shift: u32,
    zero_point: i32,
    bounds: [i32; 2],
}

#[derive(Clone, Copy, Debug)]
enum Factors {
    Tensor(Value),
    /// The high and low halves of the multipliers, and then of the powers of two.
    Channels([Value; 4]),
}

impl ToInt8 {
    pub fn clamped(self, min: i32, max: i32) -> Self {
        Self { bounds: self.bounds.map(|bound| bound.max(min).min(max)), ..self }
    }

    /// Shifts a product right, adds the zero point and clamps.
    fn finish(self, body: &mut Body, product: Reg, shift: Reg) -> Reg {
        let scaled = body.shift_round(product, shift, Type::Halves, HALF_UP);
        let mut halves = |number: i32| body.parameter(Type::Halves, number as u32);
        let bounds = self.bounds.map(|bound| halves(bound - self.zero_point));
        let zero_point = halves(self.zero_point);
        let clamped = body.clamp(scaled, bounds);
        body.each("arith.addi", clamped, zero_point)
    }

    /// All lanes shift right by one amount, rounding down. Each is then multiplied by its own power
    /// of two, and all shift again, rounding halves up.
    fn by_channel(self, body: &mut Body, x: Reg, [multiplier, power]: [Planes; 2]) -> Reg {
        let product = body.long_product(x, multiplier);
        // A loop has one rounding mode, so half a unit comes off first.
        let root = body.parameter(Type::Halves, 1 << (self.shift / 2));
        let lowered = body.multiply_subtract(product, root, root, mode::LONGS);
        let first = body.parameter(Type::Scalar, self.shift);
        let coarse = body.shift_round(lowered, first, Type::Words, HALF_UP);
        let (aligned, last) =
            (body.long_product(coarse, power), body.fixed(Type::Scalar, FINAL_SHIFT));
        self.finish(body, aligned, last)
    }
}

impl Expression {
    pub(super) fn rescale(&mut self, x: Value, rescale: &Rescale) -> Option<Value> {
        let (dtype, mode) = (self.dtype(x), rescale.mode);
        let words = match dtype {
            Int8 | Int16 if mode.input_unsigned => {
                let wide = self.cast(x, Int32);
                let unsigned = self.masked(wide, element_mask(dtype));
                let zero_point = self.constant(Int32, rescale.input_zp as u32);
                self.add(unsigned, zero_point, true)?
            }
            Int8 => self.offset_int8(x, -rescale.input_zp),
            Int16 | Int32 => x,
            _ => return None,
        };
        let scales = scales(rescale);
        let rounds_twice = mode.double_round && scales.iter().any(|scale| scale.1 > 31);
        let is_signed_int8 = rescale.to == Int8 && !mode.output_unsigned;
        if is_signed_int8 && !rounds_twice {
            return Some(self.scale_to_int8(words, &scales, Kind::Column, rescale.output_zp));
        }
        let scaled = match rounds_twice {
            true => self.scale_twice(words, &scales)?,
            false => self.scale(words, &scales, Kind::Column),
        };
        if is_signed_int8 {
            return Some(self.scale_to_int8(scaled, &[UNITY], Kind::Column, rescale.output_zp));
        } else if rescale.to == Int32 {
            return Some(scaled);
        }
        let [least, greatest] =
            rescale.bounds().map(|bound| bound as f64 - f64::from(rescale.output_zp));
        let clamped = self.clamp_integers(scaled, least, greatest);
        let zero_point = self.constant(Int32, rescale.output_zp as u32);
        let moved = self.add(clamped, zero_point, false)?;
        Some(self.cast(moved, rescale.to))
    }

    fn table_of(&mut self, scales: &[(u32, u32)], kind: Kind, entry: fn(u32, u32) -> u32) -> Value {
        let bits: Vec<_> = scales.iter().map(|&(factor, shift)| entry(factor, shift)).collect();
        self.table(Int32, kind, &bits)
    }

    /// TOSA's `apply_scale_32`, with a multiplier and a shift for each index of `kind`.
    pub(super) fn scale(&mut self, x: Value, scales: &[(u32, u32)], kind: Kind) -> Value {
        let multipliers = self.table_of(scales, kind, |multiplier, _| multiplier);
        if scales.iter().all(|scale| scale.1 == scales[0].1) {
            return self.multiply_rounding(x, multipliers, scales[0].1);
        }
        let [before, after] = self.powers(scales, kind);
        let raised = self.multiply_rounding(x, before, 0);
        let coarse = self.multiply_words(raised, multipliers, 31);
        self.multiply_rounding(coarse, after, 31)
    }

    /// The factors that make every shift two of 31. A short one first shifts left, for which TOSA
    /// requires room.
    fn powers(&mut self, scales: &[(u32, u32)], kind: Kind) -> [Value; 2] {
        let before = self.table_of(scales, kind, |_, shift| 1 << 32u32.saturating_sub(shift));
        [before, self.table_of(scales, kind, |_, shift| 1 << (62 - shift.max(32)))]
    }

    /// The same with DOUBLE_ROUND, whose 2^30 rounds the first shift, less one below zero.
    fn scale_twice(&mut self, x: Value, scales: &[(u32, u32)]) -> Option<Value> {
        let multipliers = self.table_of(scales, Kind::Column, |multiplier, _| multiplier);
        let (x, zero) = (self.cast(x, Int32), self.constant(Int32, 0));
        let is_negative = self.compare(zero, x, Comparison::Greater);
        let (step, rounded) =
            (self.cast(is_negative, Int32), self.multiply_rounding(x, multipliers, 31));
        let mut coarse = self.add(rounded, step, true)?;
        let [before, after] = self.powers(scales, Kind::Column);
        if scales.iter().any(|scale| scale.1 <= 31) {
            let raised = self.multiply_rounding(x, before, 0);
            let once = self.multiply_words(raised, multipliers, 31);
            let one = self.constant(Int32, 1);
            let is_short = self.compare(before, one, Comparison::Greater);
            coarse = self.select(is_short, once, coarse);
        }
        Some(self.multiply_rounding(coarse, after, 31))
    }

    /// [`scale`](Self::scale), plus a zero point, saturated to INT8.
    pub(super) fn scale_to_int8(
        &mut self,
        x: Value,
        scales: &[(u32, u32)],
        kind: Kind,
        zero_point: i32,
    ) -> Value {
        let bounds = [i8::MIN.into(), i8::MAX.into()];
        let (multiplier, shift) = scales[0];
        if scales.iter().all(|scale| *scale == scales[0]) && shift <= LARGEST_SHIFT {
            let factors = Factors::Tensor(self.constant(Int32, multiplier));
            return self.rescale_to_int8(ToInt8 { x, factors, shift, zero_point, bounds });
        }
        let shifts = scales.iter().map(|scale| scale.1);
        let (least, most) = (shifts.clone().fold(u32::MAX, u32::min), shifts.fold(0, u32::max));
        let shift = (least.saturating_sub(LEAST_LEFT + 1) | 1).min(31);
        let fits = least > LEAST_LEFT && (shift == 31 || most - shift <= MOST_LEFT);
        if !fits || kind != Kind::Column || scales.iter().all(|scale| *scale == scales[0]) {
            let scaled = self.scale(x, scales, kind);
            return self.scale_to_int8(scaled, &[UNITY], kind, zero_point);
        }
        let factors = Factors::Channels([0, 1, 2, 3].map(|plane| {
            let halves = scales.iter().map(|&(multiplier, own)| {
                let word = [multiplier, 1 << (FINAL_SHIFT + shift - own)][plane / 2];
                if plane % 2 == 0 { word >> 16 } else { word & 0xffff }
            });
            self.varying_table(Int16, kind, &halves.collect::<Vec<_>>())
        }));
        self.rescale_to_int8(ToInt8 { x, factors, shift, zero_point, bounds })
    }

    pub(super) fn rescale_to_int8(&mut self, rescale: ToInt8) -> Value {
        let out = match rescale.factors {
            Factors::Tensor(multiplier) => {
                self.map("rescale", Int8, [rescale.x, multiplier], move |body, [x, multiplier]| {
                    let multiplier = body.planes(multiplier);
                    let product = body.long_product(x, multiplier);
                    let shift = body.parameter(Type::Scalar, rescale.shift);
                    rescale.finish(body, product, shift)
                })
            }
            Factors::Channels([a, b, c, d]) => {
                self.map("rescale", Int8, [rescale.x, a, b, c, d], move |body, [x, a, b, c, d]| {
                    let factors = [(a, b), (c, d)].map(|(high, low)| Planes { high, low });
                    rescale.by_channel(body, x, factors)
                })
            }
        };
        self.nodes[out.0].origin = Origin::Rescaled(rescale);
        out
    }
}
