//! Float products so thin that a tile of 8 x 64 sums would be almost empty, as maps in FP32.
//!
//! Their lanes run along whichever axis is long. BF16 and FP8 terms are added in the accumulator, as a
//! tile adds them. Wider ones are correctly rounded at each step.

use xdna_graph::{DType, Op};

use super::Decomposer;
use super::product::Shape;
use crate::ir::tensor::{Action, Ending, Operation, Phase, Window};
use crate::ir::view::{View, inverse};

/// An axis is long from here on.
const LONG: usize = 4096;
const LEAST_BLOCK: usize = 256;
/// A tile's row costs about as much as so many multiply-adds by maps.
pub(super) const MAX_TERMS_IN_A_ROW: usize = 9;
/// The same for a whole tile, which each matrix of a batch takes.
const MAX_TERMS_IN_A_MATRIX: usize = 128;
/// The most sums of a matrix for which it is quicker to reduce along rows.
const MAX_DOT_PRODUCTS: usize = 4;

impl Decomposer<'_> {
    /// `None` unless the product is thin.
    pub(super) fn thin_product(&mut self, a: &View, b: &View, shape: &Shape) -> Option<View> {
        let [batches, depth, columns] = b.inner().0;
        if let Some(window) = &shape.window {
            let is_long = shape.output.iter().product::<usize>() >= LONG;
            return (is_stencil(window, a.shape[3], columns) && is_long)
                .then(|| self.stencil(a, b, window, &shape.output));
        }
        let (rows, is_narrow) = (a.shape[1], is_narrow(a, b));
        if rows * columns <= MAX_DOT_PRODUCTS && depth >= 2 * LONG {
            Some(self.dot_products(a, b))
        } else if rows >= LONG && depth * columns <= MAX_TERMS_IN_A_ROW {
            // Blocks of rows keep DMA's strides short.
            let mut lengths = (LEAST_BLOCK..=LONG).rev().filter(|length| length.is_multiple_of(4));
            let block = lengths.find(|&length| rows.is_multiple_of(length)).unwrap_or(rows);
            let a = a.reshaped(&[batches, rows / block, block, depth])?;
            // Each number of B is then a word, which DMA can fetch.
            let b = self.builder.cast(b, DType::Fp32).with_axis(1, 1, 0);
            self.along([0, 1, 3, 2], a, b, is_narrow).reshaped(&shape.output)
        } else if batches >= LONG && rows * depth * columns <= MAX_TERMS_IN_A_MATRIX {
            let [a, b] = [a, b].map(|operand| operand.clone().with_axis(0, 1, 0));
            self.along([0, 2, 3, 1], a, b, is_narrow).reshaped(&shape.output)
        } else {
            None
        }
    }

    /// Multiplies along the summed axis, and reduces that.
    fn dot_products(&mut self, a: &View, b: &View) -> View {
        let shape = [a.shape[0], a.shape[1], b.shape[2], a.shape[2]];
        let b = self.builder.copy(&b.permuted(&[0, 2, 1]));
        let factors = [a.clone().with_axis(2, 1, 0), b.clone().with_axis(1, 1, 0)];
        let factors = factors.map(|factor| factor.broadcast(&shape));
        let products = self.sum_of_products([factors].into_iter(), is_narrow(a, &b));
        let op = Op::ReduceSum { axis: 3 };
        let phase = Phase { op, dtype: DType::Fp32, is_first: true, ending: Ending::Result };
        let sums = self.across(&phase, &products, shape[3], DType::Fp32);
        View::dense(sums.tensor, sums.dtype, &shape[..3])
    }

    /// Computes the result with its axes in `order`, one term after another. Each operand has two
    /// axes before its matrices.
    fn along(&mut self, order: [usize; 4], a: View, b: View, is_narrow: bool) -> View {
        let result = [a.shape[0], a.shape[1], a.shape[2], b.shape[3]];
        let (shape, depth) = (order.map(|axis| result[axis]), a.shape[3]);
        // Each with the result's axes and then the summed one, which is stored after the first two.
        let stored = [order[0], order[1], 4, order[2], order[3]];
        let factors = [a.with_axis(3, 1, 0), b.permuted(&[0, 1, 3, 2]).with_axis(2, 1, 0)]
            .map(|factor| self.builder.copy(&factor.permuted(&stored)).permuted(&[2, 0, 1, 3, 4]));
        let term = |index: usize| {
            factors.each_ref().map(|factor| {
                let (sizes, strides) = factor.inner::<4>();
                let one =
                    View { shape: sizes.into(), strides: strides.into(), ..factor.at(&[index]) };
                one.broadcast(&shape)
            })
        };
        let sums = self.sum_of_products((0..depth).map(term), is_narrow);
        self.builder.copy(&sums.permuted(&inverse(&order)))
    }

    /// A convolution from one channel to one: shifted copies of the image, each times a number.
    fn stencil(&mut self, image: &View, weights: &View, window: &Window, shape: &[usize]) -> View {
        let is_narrow = is_narrow(image, weights);
        // As FP32, a shift by one pixel is whole words.
        let wide = self.builder.cast(image, DType::Fp32);
        let [top, bottom, left, right] = window.pad;
        let padded = self.builder.padded(&wide, &[[0; 2], [top, bottom], [left, right], [0; 2]], 0);
        let weights = self.builder.cast(weights, DType::Fp32);
        let tap = |index: usize| {
            let (down, across) = (index / window.kernel[1], index % window.kernel[1]);
            let start = [0, down * window.dilation[0], across * window.dilation[1], 0];
            let weight = weights.sliced(&[0, index], &[1; 3]).with_axis(0, 1, 0);
            [padded.sliced(&start, shape), weight.broadcast(shape)]
        };
        self.sum_of_products((0..window.taps()).map(tap), is_narrow)
    }

    fn sum_of_products(&mut self, terms: impl Iterator<Item = [View; 2]>, is_narrow: bool) -> View {
        let mut sum = None;
        for factors in terms {
            sum = Some(if is_narrow {
                let output = self.builder.temporary(DType::Fp32, &factors[0].shape);
                let inputs = factors.into_iter().chain(sum).collect();
                self.builder.push(Operation::Map(Action::MultiplyAdd), inputs, output)
            } else {
                let product = self.multiply(factors);
                let added =
                    sum.map(|sum| self.builder.apply(Op::Add, &[&sum, &product], DType::Fp32));
                added.unwrap_or(product)
            });
        }
        sum.expect("no axis is empty")
    }

    fn multiply(&mut self, factors: [View; 2]) -> View {
        let [a, b] = factors.map(|factor| self.builder.cast(&factor, DType::Fp32));
        self.builder.apply(Op::Mul { shift: 0 }, &[&a, &b], DType::Fp32)
    }
}

/// Whether a convolution is a few shifted copies of its image.
pub(super) fn is_stencil(window: &Window, channels: usize, filters: usize) -> bool {
    [channels, filters] == [1; 2] && window.stride == [1; 2] && window.taps() <= MAX_TERMS_IN_A_ROW
}

/// Whether the multiplier takes both operands as they are.
pub(super) fn is_narrow(a: &View, b: &View) -> bool {
    [a, b].iter().all(|operand| operand.dtype == DType::Bf16 || operand.dtype.is_fp8())
}
