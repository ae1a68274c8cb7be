//! Elements of 8 bytes, which lie in memory as a low and a high word: the CASTs of INT64 and FP64.

use xdna_graph::{Comparison, DType, Op, Shift};

use super::Decomposer;
use crate::ir::builder::Builder;
use crate::ir::view::View;

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
/// In the high word of an FP64: one binade, infinity, and the difference from FP32's exponents.
const BINADE: u32 = 1 << 20;
const WIDE_INFINITY: u32 = 2047 * BINADE;
const REBIAS: u32 = (1023 - 127) * BINADE;
/// The bits that FP32 has in the low word.
const SHARED: i32 = 3;
const AT_LEAST: Op = Op::Compare(Comparison::GreaterEqual);

impl Decomposer<'_> {
    /// The low and the high words of a dense view.
    pub(super) fn words(&mut self, view: &View) -> [View; 2] {
        let pairs = view.read_as(DType::Int32, &[view.elements(), 2]);
        let planes = self.builder.dense(&pairs.permuted(&[1, 0]));
        [0, 1]
            .map(|plane| View { offset: plane * view.elements(), ..planes.with_shape(&view.shape) })
    }

    /// The reverse, as words.
    pub(super) fn of_words(&mut self, words: [&View; 2]) -> View {
        let count = words[0].elements();
        let plane =
            |at: usize| (vec![at, 0], self.builder.dense(words[at]).with_shape(&[1, count]));
        let planes = [0, 1].map(plane).into();
        self.builder.assembled(planes, &[2, count]).permuted(&[1, 0])
    }

    pub(super) fn wide_cast(&mut self, x: &View, to: DType) -> View {
        let x = x.with_shape(&[x.elements()]);
        match to {
            // The host has checked that it fits.
            DType::Int32 => x.read_as(to, &[x.elements(), 2]).along(1, 0, 1, 1),
            DType::Int64 => {
                let signs = self.builder.shifted(&x, -31);
                self.of_words([&x, &signs])
            }
            DType::Fp32 => self.narrow_double(&x).read_as(to, &x.shape),
            _ => self.widen_to_double(&x.read_as(DType::Int32, &x.shape)),
        }
    }

    /// To nearest even. What would be subnormal is flushed.
    fn narrow_double(&mut self, x: &View) -> View {
        let [low, high] = self.words(x);
        let builder = &mut self.builder;
        let top = |builder: &mut Builder, x: &View| {
            builder.with(Op::Shift(Shift::LogicalRight), x, 32 - SHARED as u32)
        };
        let magnitude = builder.masked(&high, !SIGN);
        let rebiased = builder.with(Op::Sub, &magnitude, REBIAS);
        let (upper, lower) = (builder.shifted(&rebiased, SHARED), top(builder, &low));
        let truncated = builder.either(&upper, &lower);
        let (dropped, odd) =
            (builder.masked(&low, u32::MAX >> SHARED), builder.masked(&truncated, 1));
        let nudged = builder.map(Op::Add, &[&dropped, &odd]);
        let raised = builder.with(Op::Add, &nudged, u32::MAX >> (SHARED + 1));
        let carry = top(builder, &raised);
        let mut result = builder.map(Op::Add, &[&truncated, &carry]);

        let is_normal = builder.with(AT_LEAST, &magnitude, REBIAS + BINADE);
        let zero = builder.number(&result, 0.0);
        result = builder.select(&is_normal, &result, &zero);
        let has_low = builder.cast(&low, DType::Bool);
        let mark = builder.cast(&has_low, DType::Int32);
        let marked = builder.either(&magnitude, &mark);
        for (least, bits) in
            [(REBIAS + 255 * BINADE, INFINITY), (WIDE_INFINITY + 1, f32::NAN.to_bits())]
        {
            let (is_special, special) =
                (builder.with(AT_LEAST, &marked, least), builder.number(&result, bits.into()));
            result = builder.select(&is_special, &special, &result);
        }
        let sign = builder.masked(&high, SIGN);
        builder.either(&result, &sign)
    }

    /// Of an FP32's bits. A subnormal is flushed.
    fn widen_to_double(&mut self, bits: &View) -> View {
        let builder = &mut self.builder;
        let (magnitude, sign) = (builder.masked(bits, !SIGN), builder.masked(bits, SIGN));
        let [zero, finite, special] =
            [0, REBIAS, WIDE_INFINITY - 255 * BINADE].map(|bias| builder.number(bits, bias.into()));
        let is_normal = builder.with(AT_LEAST, &magnitude, f32::MIN_POSITIVE.to_bits());
        let is_special = builder.with(AT_LEAST, &magnitude, INFINITY);
        let (kept, bias) = (
            builder.select(&is_normal, &magnitude, &zero),
            builder.select(&is_normal, &finite, &zero),
        );
        let (upper, bias) =
            (builder.shifted(&kept, -SHARED), builder.select(&is_special, &special, &bias));
        let unsigned = builder.map(Op::Add, &[&upper, &bias]);
        let (low, high) = (builder.shifted(&kept, 32 - SHARED), builder.either(&unsigned, &sign));
        self.of_words([&low, &high])
    }
}
