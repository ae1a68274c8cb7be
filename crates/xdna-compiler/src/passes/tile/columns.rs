//! Chooses how many columns of cores the layers over one size of image use.
//!
//! Firmware spends as long on a column's part of a stage however little that is, so fewer columns can
//! be quicker. The layers choose together: a tensor stays on the chip only if each column keeps its
//! share.

use xdna_array::CORE_ROWS;

use super::cost::{COLUMN_TRANSFERS, Load};
use super::{Context, product};
use crate::ir::kernel::Kernel;

/// Firmware hides behind fewer layers than this, by working ahead.
const LEAST_LAYERS: usize = 3;
/// The rows' pipes pass through these anyway.
const FEWEST_COLUMNS: u8 = CORE_ROWS;

/// For each kernel, the most columns that it should use.
pub(super) fn choose(context: &mut Context, kernels: &[Kernel]) -> Vec<u8> {
    let (all, mut chosen) = (context.options.columns, Vec::new());
    for layers in kernels.chunk_by(|a, b| pixels(a) == pixels(b)) {
        let is_open = layers.len() >= LEAST_LAYERS && pixels(&layers[0]).is_some();
        let timed = (FEWEST_COLUMNS..=all).rev().filter(|_| is_open).filter_map(|columns| {
            context.columns = columns;
            Some((load(context, layers)?.cycles(), columns))
        });
        let best = timed.min_by_key(|&(cycles, _)| cycles).map_or(all, |(_, columns)| columns);
        chosen.extend(layers.iter().map(|_| best));
    }
    chosen
}

/// Those of the result, if the kernel is one convolution.
fn pixels(kernel: &Kernel) -> Option<usize> {
    let first = &kernel.nodes[0];
    let is_image = first.contraction().is_some_and(|it| it.window.is_some() || it.line > 1);
    let channels = first.output.shape.last().filter(|_| is_image && kernel.contractions() == 1)?;
    Some(first.output.elements() / channels)
}

/// The layers follow each other on the array, while firmware works through all of them.
fn load(context: &mut Context, layers: &[Kernel]) -> Option<Load> {
    layers.iter().try_fold(Load::default(), |all, layer| {
        let (own, columns) = product::estimate(context, &layer.nodes)?;
        let core = all.core + Load { transfers: 0, ..own }.cycles();
        Some(Load { core, transfers: all.transfers + columns * COLUMN_TRANSFERS, ..all })
    })
}
