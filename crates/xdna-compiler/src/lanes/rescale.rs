//! RESCALE. Lanes cannot shift by different amounts, so a multiplication makes up the difference.

use xdna_graph::DType::{Int8, Int16, Int32};
use xdna_graph::Rescale;

use super::{Arg, Expression, Kind, Origin, Value};

/// The last shift of `@rescale`.
const FINAL_SHIFT: u32 = 33;
/// The least that `@rescale` leaves for its second step, so that the power of two fits a word.
const LEAST_LEFT: u32 = 3;
/// The most that it may leave when its first step can saturate: a saturated word still shifts to
/// beyond INT8's range and any zero point.
const MOST_LEFT: u32 = 22;

/// The operands of one call of `@rescale`.
#[derive(Clone, Copy, Debug)]
pub(super) struct ToInt8 {
    words: Value,
    bias: Option<Value>,
    /// The high and low halves of the multipliers, and then of the powers of two.
    planes: [Value; 4],
    first_shift: u32,
    zero_point: i32,
    bounds: [i32; 2],
}

impl ToInt8 {
    pub fn clamped(self, min: i32, max: i32) -> Self {
        Self { bounds: self.bounds.map(|bound| bound.max(min).min(max)), ..self }
    }
}

impl Expression {
    pub(super) fn rescale(&mut self, x: Value, rescale: &Rescale) -> Option<Value> {
        let words = match self.dtype(x) {
            Int8 => self.widen_int8(x, -rescale.input_zp),
            Int32 => x,
            _ => return None,
        };
        let scales: Vec<_> = std::iter::zip(&rescale.multipliers, &rescale.shifts)
            .map(|(&multiplier, &shift)| (multiplier as u32, u32::from(shift)))
            .collect();
        match rescale.to {
            Int8 => Some(self.scale_to_int8(words, &scales, Kind::Column, rescale.output_zp)),
            Int32 => Some(self.scale(words, &scales, Kind::Column)),
            _ => None,
        }
    }

    /// TOSA's `apply_scale_32`, with a multiplier and a shift for each index of `kind`.
    fn scale(&mut self, x: Value, scales: &[(u32, u32)], kind: Kind) -> Value {
        let mut table = |entry: fn(u32, u32) -> u32| {
            let bits: Vec<_> = scales.iter().map(|&(factor, shift)| entry(factor, shift)).collect();
            self.table(Int32, kind, &bits)
        };
        let multipliers = table(|multiplier, _| multiplier);
        if scales.iter().all(|scale| scale.1 == scales[0].1) {
            return self.multiply_rounding(x, multipliers, scales[0].1);
        }
        // Short shifts become 32 by first shifting left, for which TOSA requires room.
        let before = table(|_, shift| 1 << 32u32.saturating_sub(shift));
        let after = table(|_, shift| 1 << (62 - shift.max(32)));
        let raised = self.multiply_rounding(x, before, 0);
        let coarse = self.multiply_words(raised, multipliers, 31);
        self.multiply_rounding(coarse, after, 31)
    }

    /// [`scale`](Self::scale), plus a zero point, saturated to INT8.
    pub(super) fn scale_to_int8(
        &mut self,
        x: Value,
        scales: &[(u32, u32)],
        kind: Kind,
        zero_point: i32,
    ) -> Value {
        let shifts = scales.iter().map(|scale| scale.1);
        let (least, most) = (shifts.clone().fold(u32::MAX, u32::min), shifts.fold(0, u32::max));
        let first_shift = least.saturating_sub(LEAST_LEFT).min(31);
        let fits = least >= LEAST_LEFT && (first_shift == 31 || most - first_shift <= MOST_LEFT);
        let is_uniform = scales.iter().all(|scale| *scale == scales[0]);
        if !fits || !is_uniform && kind != Kind::Column {
            let scaled = self.scale(x, scales, kind);
            return self.scale_to_int8(scaled, &[(1 << 30, 30)], kind, zero_point);
        }
        let planes = [0, 1, 2, 3].map(|plane| {
            let halves = scales.iter().map(|&(multiplier, shift)| {
                let word = [multiplier, 1 << (FINAL_SHIFT + first_shift - shift)][plane / 2];
                if plane % 2 == 0 { word >> 16 } else { word & 0xffff }
            });
            let halves: Vec<_> = halves.collect();
            match is_uniform {
                true => self.constant(Int16, halves[0]),
                false => self.varying_table(Int16, kind, &halves),
            }
        });
        let (words, bias) = match *self.origin(x) {
            Origin::Biased(block, bias) => (block, Some(bias)),
            _ => (x, None),
        };
        let bounds = [i8::MIN.into(), i8::MAX.into()];
        self.rescale_to_int8(ToInt8 { words, bias, planes, first_shift, zero_point, bounds })
    }

    pub(super) fn rescale_to_int8(&mut self, rescale: ToInt8) -> Value {
        let ToInt8 { words, bias, planes, first_shift, zero_point, bounds } = rescale;
        let per_column = self.kind(planes[0]) == Kind::Column;
        let words = self.expand(words, if per_column { Kind::Column } else { Kind::Scalar });
        let out = self.node(Int8, self.kind(words), Origin::Rescaled(rescale));
        let mut args = vec![Arg::Write(out), Arg::Read(words), Arg::Count(out)];
        let period = self.pitch() as i32;
        let scalars = [period, first_shift as i32, 2 * zero_point + 1, bounds[0], bounds[1]];
        args.extend(scalars.map(|scalar| Arg::Word(scalar as u32)));
        args.extend(
            planes.map(|plane| self.constant_bits(plane).map_or(Arg::Held(plane, 0), Arg::Word)),
        );
        args.push(bias.map_or(Arg::Word(0), |bias| Arg::Held(bias, 0)));
        let routine = match (per_column, bias.is_some()) {
            (false, false) => "rescale_tensor",
            (false, true) => "rescale_tensor_biased",
            (true, false) => "rescale_columns",
            (true, true) => "rescale_columns_biased",
        };
        self.call(routine, &args, &[]);
        out
    }
}
