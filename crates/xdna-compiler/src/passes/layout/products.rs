//! The operands of contractions.

use std::collections::BTreeSet;

use super::Layout;
use crate::ir::kernel::GOOD_RUN_BYTES;
use crate::ir::tensor::{Contraction, Method, Node, Operation, Window};
use crate::ir::view::View;
use crate::passes::tile::{
    DEPTHWISE_LANES, fills_border, odd_operands, packs, takes_odd_rows, term_unit, word_period,
};

/// The cores cut an operand's windows into squares again for each tile of the other operand. If that has
/// a longer side than this, padding once in DDR is quicker.
const MAX_SIDE_FOR_SQUARES: usize = 1536;

impl Layout<'_> {
    pub(super) fn contraction(&mut self, mut node: Node) {
        let Node { operation: Operation::Contract(contraction), inputs, .. } = &mut node else {
            return self.builder.nodes.push(node);
        };
        let firsts: BTreeSet<usize> = contraction.terms.iter().map(|term| term.a).collect();
        let first = inputs[contraction.terms[0].a].clone();
        let [channels] = first.inner().0;
        let wanted = channels.next_multiple_of(term_unit(contraction.method, &first));
        let operands = [&first, &inputs[contraction.terms[0].b]];
        let is_in_panels = self.builder.work[operands[1].tensor].packing.is_some();
        let has_windows = match contraction.method {
            _ if is_in_panels => false,
            Method::Exact => self.is_worth_streaming(operands),
            Method::BlockFloat => true,
            // A core has no room for windows of both.
            Method::BlockParts => packs(self.builder.work, operands[1]),
        };
        let is_odd = odd_operands(contraction.method, operands);
        let others = [operands[1].inner::<1>().0[0], operands[0].inner::<2>().0[0]];
        let in_squares = contraction.method != Method::Exact || !first.dtype.is_float();
        let is_quicker = others.map(|side| !in_squares || side <= MAX_SIDE_FOR_SQUARES);
        let mut stays_odd = [0, 1].map(|side| {
            is_odd[side]
                && has_windows
                && is_quicker[side]
                && takes_odd_rows(contraction, operands, operands[side])
        });
        // B would need rows of zeros for the terms that A gains.
        stays_odd[1] &= stays_odd[0] || wanted == channels;

        let mut border = [[0; 2]; 2];
        if let Some(window) = &mut contraction.window
            && !fills_border(window, wanted * first.size())
        {
            let [top, bottom, left, right] = std::mem::take(&mut window.pad);
            border = [[top, bottom], [left, right]];
        }
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = match (firsts.contains(&index), &contraction.window) {
                (true, Some(window)) => self.image(input, window, border, wanted),
                (true, None) if stays_odd[0] => continue,
                (true, None) => self.matrices(input, wanted),
                (false, None) if stays_odd[1] => continue,
                (false, window) => {
                    let b = match window {
                        Some(window) => self.with_channels(input, window.taps(), wanted),
                        None => input.clone(),
                    };
                    let is_packed = is_in_panels
                        || contraction.terms[0].part.is_some()
                        || packs(self.builder.work, &b);
                    let columns = b.inner::<1>().0[0].next_multiple_of(word_period(b.size()));
                    match contraction.method {
                        _ if is_packed => b,
                        // It is read as A is, with its terms along each row.
                        Method::BlockParts => {
                            self.matrices(&b.permuted(&[0, 2, 1]), wanted).permuted(&[0, 2, 1])
                        }
                        _ => self.matrices(&b, columns),
                    }
                }
            };
        }
        self.builder.nodes.push(node);
    }

    /// Whether reading odd rows where they lie beats padding them. It rules out a held product, which
    /// is better for small ones, and among other products it restarts the cores.
    fn is_worth_streaming(&self, [a, b]: [&View; 2]) -> bool {
        let ([m, k], [_, n]) = (a.inner().0, b.inner().0);
        let least_macs: usize = if self.products == 1 { 1 << 27 } else { 1 << 32 };
        self.options.products.forces_streaming()
            || m.min(k).min(n) >= 256 && a.elements().saturating_mul(n) >= least_macs
    }

    /// Both operands get at least a vector of channels, in a number that is whole words of any type.
    pub(super) fn depthwise(&mut self, mut node: Node) {
        if let Operation::Contract(Contraction { terms, window: Some(window), .. }) =
            &mut node.operation
        {
            let channels = node.output.shape[3].next_multiple_of(4).max(DEPTHWISE_LANES);
            let mut border = [[0; 2]; 2];
            if !fills_border(window, 0) {
                let [top, bottom, left, right] = std::mem::take(&mut window.pad);
                border = [[top, bottom], [left, right]];
            }
            for (index, input) in node.inputs.iter_mut().enumerate() {
                *input = match terms.iter().any(|term| term.a == index) {
                    true => self.image(input, window, border, channels),
                    false => self.matrices(input, channels),
                };
            }
        }
        self.builder.nodes.push(node);
    }

    /// Matrices with rows of `columns` elements, which DMA can read.
    fn matrices(&mut self, view: &View, columns: usize) -> View {
        if view.inner::<1>().0 != [columns] {
            self.with_columns(view, columns)
        } else if is_readable(view) {
            view.clone()
        } else {
            self.dense(view)
        }
    }

    /// An image inside `border`, whose lines are runs of pixels of `channels` elements.
    fn image(
        &mut self,
        view: &View,
        window: &Window,
        border: [[usize; 2]; 2],
        channels: usize,
    ) -> View {
        let ([pixels, own], [step, _]) = view.inner();
        if border != [[0; 2]; 2] {
            let padding = [[0; 2], border[0], border[1], [0, channels - own]];
            self.padded(view, &padding, window.border)
        } else if own == channels && is_readable(view) && (pixels == 1 || step == channels) {
            view.clone()
        } else {
            self.with_columns(view, channels)
        }
    }

    /// A convolution's weights, with rows of zeros for the channels that the image has gained.
    fn with_channels(&mut self, b: &View, taps: usize, channels: usize) -> View {
        let [depth, columns] = b.inner().0;
        if depth == taps * channels {
            return b.clone();
        }
        let shape = [taps, depth / taps, columns];
        let by_tap = b.reshaped(&shape).expect("splitting an axis needs no copy");
        let padded = self.padded(&by_tap, &[[0; 2], [0, channels - shape[1]], [0; 2]], 0);
        View::dense(padded.tensor, padded.dtype, &[1, taps * channels, columns])
    }
}

fn is_readable(view: &View) -> bool {
    let ([columns], [step]) = view.inner();
    let has_good_runs = view.run_bytes() >= GOOD_RUN_BYTES || view.is_dense();
    (columns == 1 || step == 1)
        && view.has_aligned_rows()
        && has_good_runs
        && view.compact().shape == view.shape
}
