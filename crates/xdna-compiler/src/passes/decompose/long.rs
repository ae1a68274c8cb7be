//! INT48, in two words of lanes. An INT16 product is a sum of products of bytes.

use xdna_graph::{Conv2d, DType, Logic, Op, Quoted, Rescale, RescaleMode, Shift, Value};

use super::Decomposer;
use crate::error::{Error, Result};
use crate::ir::view::View;

/// So many products of bytes, less their zero points, fit INT32.
const MAX_TERMS: usize = 1 << 15;
/// The zero point that makes an unsigned byte signed.
const LOW_ZERO_POINT: i32 = -128;

/// `high * 2^16 + low`. `low` is not negative, and may hold a carry.
pub(super) struct Long {
    pub high: View,
    pub low: View,
}

impl Decomposer<'_> {
    /// Of INT48 or INT32, with no carry.
    fn load_long(&mut self, x: &View) -> Long {
        if x.dtype == DType::Int32 {
            return self.long(x, 0);
        }
        let [low, high] = self.words(x);
        let middle = self.builder.with(Op::Shift(Shift::LogicalRight), &low, 16);
        let top = self.builder.shifted(&high, 16);
        Long { high: self.builder.either(&top, &middle), low: self.builder.masked(&low, 0xffff) }
    }

    pub(super) fn store_long(&mut self, long: &Long) -> View {
        let Long { high, low } = self.carried(long);
        let middle = self.builder.shifted(&high, 16);
        let (low, high) = (self.builder.either(&middle, &low), self.builder.shifted(&high, -16));
        self.of_words([&low, &high])
    }

    fn carried(&mut self, long: &Long) -> Long {
        let Long { high: carry, low } = self.long(&long.low, 0);
        Long { high: self.builder.map(Op::Add, &[&long.high, &carry]), low }
    }

    /// `x * 2^shift`, for a shift of at most 16.
    fn long(&mut self, x: &View, shift: i32) -> Long {
        let rest = self.builder.masked(x, 0xffff >> shift);
        Long { high: self.builder.shifted(x, shift - 16), low: self.builder.shifted(&rest, shift) }
    }

    fn add_long(&mut self, sum: Option<Long>, term: Long) -> Long {
        let Some(sum) = sum else { return term };
        let high = self.builder.map(Op::Add, &[&sum.high, &term.high]);
        let low = self.builder.map(Op::Add, &[&sum.low, &term.low]);
        self.carried(&Long { high, low })
    }

    /// The bytes of INT16, each with its zero point and its place.
    fn bytes(&mut self, x: &View) -> [(View, i32, i32); 2] {
        let (high, low) =
            (self.builder.shifted(x, -8), self.builder.with(Op::Bitwise(Logic::Xor), x, 0x80));
        [(high, 0, 8), (low, LOW_ZERO_POINT, 0)].map(|(part, zero_point, place)| {
            (self.builder.cast(&part, DType::Int8), zero_point, place)
        })
    }

    pub(super) fn long_matmul(&mut self, inputs: &[View]) -> View {
        let (depth, mut sum) = (inputs[0].shape[2], None);
        for first in (0..depth).step_by(MAX_TERMS) {
            let [a, b] = [(0, 2), (1, 1)].map(|(operand, axis)| {
                let some = self.builder.dense(&inputs[operand].along(
                    axis,
                    first,
                    MAX_TERMS.min(depth - first),
                    1,
                ));
                self.bytes(&some)
            });
            for ((a, a_zp, a_place), (b, b_zp, b_place)) in
                a.iter().flat_map(|a| b.iter().map(move |b| (a, b)))
            {
                let product = self.matmul(&[a.clone(), b.clone()], [*a_zp, *b_zp], DType::Int32);
                let term = self.long(&product, a_place + b_place);
                sum = Some(self.add_long(sum, term));
            }
        }
        self.store_long(&sum.expect("no axis is empty"))
    }

    pub(super) fn long_convolution(
        &mut self,
        op: &Op,
        inputs: &[View],
        output: &View,
    ) -> Result<View> {
        let (last, is_depthwise) = (output.rank() - 1, matches!(op, Op::DepthwiseConv2d(_)));
        let (channels, terms) =
            (inputs[0].shape[last], op.product_terms(&inputs[1].shape).unwrap_or(1));
        let taps = if is_depthwise { terms } else { terms / channels };
        if taps > MAX_TERMS {
            return Err(Error::TooLarge(format!(
                "the INT16 {} that makes {} has {taps} taps, and the limit is {MAX_TERMS}; split \
                 its kernel",
                op.name(),
                Quoted(&self.builder.work[output.tensor].name)
            )));
        }
        let mut by_channel = vec![1; output.rank()];
        by_channel[last] = inputs[2].elements();
        let mut sum = self.load_long(&inputs[2].with_shape(&by_channel));
        let most = if is_depthwise { channels } else { MAX_TERMS / taps };
        for first in (0..channels).step_by(most) {
            let mut some = |view: &View| match most < channels {
                true => self.builder.dense(&view.along(last, first, most.min(channels - first), 1)),
                false => view.clone(),
            };
            let (image, weights) = (some(&inputs[0]), some(&inputs[1]));
            for (part, input_zp, place) in self.bytes(&image) {
                let (op, operands) = (with_zero_point(op, input_zp), [part, weights.clone()]);
                let product = self.convolution(&op, &operands, &output.shape, DType::Int32);
                let term = self.long(&product, place);
                sum = self.add_long(Some(sum), term);
            }
        }
        Ok(self.store_long(&sum))
    }

    /// A RESCALE by 16-bit multipliers, whose product is worked out in two words.
    pub(super) fn long_rescale(&mut self, rescale: &Rescale, x: &View) -> View {
        let channels = rescale.shifts.len();
        let Long { high, low } =
            self.load_long(&x.with_shape(&[x.elements() / channels, channels]));
        let multipliers =
            self.by_channel(DType::Int32, channels, |at| rescale.multipliers[at] as u32);
        let Long { high: top, low: middle } = self.long(&high, 0);
        let mut carry = None;
        let [low, middle, top] = [low, middle, top].map(|half| {
            let mut product = self.builder.map(Op::Mul { shift: 0 }, &[&half, &multipliers]);
            if let Some(carry) = &carry {
                product = self.builder.map(Op::Add, &[&product, carry]);
            }
            carry = Some(self.builder.shifted(&product, -16));
            product
        });
        let (low, middle) = (self.builder.masked(&low, 0xffff), self.builder.shifted(&middle, 16));
        let product = [self.builder.either(&middle, &low), top];
        let [whole, doubled] = [0, 1].map(|less| {
            self.word_from(
                &product,
                &Vec::from_iter(rescale.shifts.iter().map(|&s| u32::from(s) - less)),
            )
        });
        let half = self.builder.masked(&doubled, 1);
        let scaled = self.builder.map(Op::Add, &[&whole, &half]);
        let (multipliers, shifts) = (vec![1 << 30], vec![30]);
        let saturate = Rescale { multipliers, shifts, mode: RescaleMode::default(), ..*rescale };
        self.builder.apply(Op::Rescale(saturate), &[&scaled], rescale.to)
    }

    /// The word of a signed pair that starts at each channel's bit, which is from 1 to 63.
    fn word_from(&mut self, [low, high]: &[View; 2], bits: &[u32]) -> View {
        let mut shift = |shift: Shift, x: &View, amount: fn(u32) -> u32| {
            let amounts = self.by_channel(DType::Int32, bits.len(), |at| amount(bits[at]) % 32);
            self.builder.map(Op::Shift(shift), &[x, &amounts])
        };
        let lower = shift(Shift::LogicalRight, low, |bit| bit);
        let upper = shift(Shift::Left, high, |bit| 64 - bit);
        let above = shift(Shift::ArithmeticRight { round: false }, high, |bit| bit);
        let across = self.builder.either(&upper, &lower);
        let is_low = self.by_channel(DType::Bool, bits.len(), |at| u32::from(bits[at] < 32));
        self.builder.select(&is_low, &across, &above)
    }

    fn by_channel(&mut self, dtype: DType, channels: usize, bits: impl Fn(usize) -> u32) -> View {
        self.builder.constant(Value::from_bits(dtype, &[1, channels], bits))
    }
}

fn with_zero_point(op: &Op, input_zp: i32) -> Op {
    let mut op = op.clone();
    if let Op::Conv2d(conv)
    | Op::DepthwiseConv2d(conv)
    | Op::Conv3d { conv, .. }
    | Op::TransposeConv2d { conv, .. } = &mut op
    {
        *conv = Conv2d { input_zp, accumulator: DType::Int32, ..*conv };
    }
    op
}
