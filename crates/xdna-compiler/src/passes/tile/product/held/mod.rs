//! Products whose A is held in the cores, a patch at a time, while B passes along the rows.
//!
//! Each column of cores has a share of the result's pixels, cut into cells. Its four cores take
//! different cells, or different tiles of 64 columns of one cell. In a *round* each core has one cell,
//! and in each *pass* of it one tile. The summed axis is cut into *slabs* whose patches fit.

mod buffers;
mod rounds;
mod tape;

use std::collections::HashSet;

use xdna_graph::DType;

use self::buffers::Buffers;
use super::packed;
use super::weights::Run;
use super::{MAX_TILE_ROWS, Product, TILE_COLUMNS};
use crate::core_memory::Rings;
use crate::ir::tensor::{Method, Window};
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::passes::tile::Context;
use crate::passes::tile::cost::{CALL_CYCLES, INTAKE_RATE, Load, PIPE_RATE};
use crate::passes::tile::job::{BY_COLUMN, BY_ROW, spread_cycles};
use crate::passes::tile::patch::{BLOCK_BYTES, Patch, Shares};
use crate::passes::tile::round::CORES;

/// Each run of terms that follow each other in a patch is padded to a multiple of this.
pub(super) const PIECE: usize = 32;
/// The bytes in a message of B.
const MESSAGE: usize = Rings::STANDARD.message(BY_ROW);
/// The most tilings that are tried, should their epilogues or scripts not fit.
const MAX_TRIES: usize = 48;

/// Whether the cores make a window's padding. A line of the kernel then serves as a slab, and few
/// kinds of cell meet an edge, so the scripts are short.
pub(crate) fn fills_border(window: &Window, pixel_bytes: usize) -> bool {
    let line = (7 * window.stride[1] + window.kernel[1]) * pixel_bytes;
    window.dilation == [1; 2]
        && window.kernel.iter().all(|&taps| taps <= 7)
        && window.pad.iter().all(|&pad| pad <= 3)
        && line <= 12 << 10
}

#[derive(Clone, Debug)]
pub(super) struct Tiling {
    /// The estimate by which it was chosen.
    pub load: Load,
    shares: Shares,
    /// How many columns of cores, and how many rows, have the same cell and different tiles.
    split: [usize; 2],
    /// A slab has so many taps on each axis, and so many channels. Each kind comes with the number
    /// that follow each other for one tap.
    slabs: Vec<(Patch, usize)>,
    buffers: Buffers,
}

/// The tilings that a core has room for, quickest first.
pub(super) fn tilings(context: &Context, product: &Product) -> Vec<Tiling> {
    let problem = product.problem;
    let last = product.last_first_column();
    let mut operands = product.epilogue.operands.iter().skip(product.taped_constants());
    if problem.method != Method::Exact
        || problem.odd.contains(&true)
        || operands.any(|port| port.kind != Kind::Scalar && !port.view.is_words(last))
    {
        return Vec::new();
    }
    let (columns, tiles) = (usize::from(context.columns), problem.n.div_ceil(TILE_COLUMNS));
    let most_rows = usize::from(context.options.products.tile_rows).max(problem.row_unit());
    let (shape, epilogue) =
        ([problem.batches, problem.lines, problem.m], product.epilogue.estimator());
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for split in
        [1, 2, 4, 8].into_iter().flat_map(|across| [1, 2, CORES].map(|down| [across, down]))
    {
        let is_wide = split[0] > 1;
        if split[0] * split[1] >= 2 * tiles
            || split[0] > columns
            || is_wide && !product.packs && problem.packing.is_none()
        {
            continue;
        }
        let whole = match product.contraction.window {
            Some(_) => Shares::of_images(shape, columns / split[0]),
            None => Shares::of_matrices(shape, columns / split[0], product.contraction.line),
        };
        for rows in [MAX_TILE_ROWS, 96, 64, 48, 32, 16, 8] {
            let shares = whole.cut(rows.min(most_rows) / 8 * 8, CORES / split[1]);
            if seen.insert((split, shares.cell)) {
                let cuts = product.cuts(shares.cell).into_iter();
                found.extend(
                    cuts.filter_map(|slabs| Tiling::new(product, shares, split, slabs, &epilogue)),
                );
            }
        }
    }
    found.sort_by_key(|tiling| tiling.load.cycles());
    // The lowest tiles leave the most room, so some of those stay.
    let lowest = found.iter().map(|tiling| tiling.buffers.sums.rows).min();
    let kept = found
        .into_iter()
        .enumerate()
        .filter(|(rank, tiling)| *rank < MAX_TRIES || Some(tiling.buffers.sums.rows) == lowest);
    kept.map(|(_, tiling)| tiling).collect()
}

impl Product<'_> {
    fn window(&self) -> Window {
        self.contraction.window.unwrap_or(Window::POINT)
    }

    /// An input that is an A, as a view that ends in lines, pixels and channels.
    fn image(&self, input: usize) -> View {
        let a = self.inputs[input].clone();
        match self.contraction.window {
            Some(_) => a,
            None => a.with_axis(self.inputs[input].rank() - 2, 1, 0),
        }
    }

    /// How many of the epilogue's operands come with B.
    fn taped_constants(&self) -> usize {
        if self.packs { self.epilogue.constants } else { 0 }
    }

    /// The rows of B in a message.
    fn message_rows(&self) -> usize {
        MESSAGE / (TILE_COLUMNS * self.problem.b.size())
    }

    /// The bytes of those rows. Narrow packed weights pass as a stream, whatever its messages.
    fn message_bytes(&self) -> usize {
        self.problem.packing.map_or(MESSAGE, |packing| packing.step_bytes())
    }

    /// The ways to cut the summed axis: not at all, by lines of the kernel, or by taps and channels.
    /// Each keeps the terms in their order.
    fn cuts(&self, cell: [usize; 2]) -> Vec<Vec<(Patch, usize)>> {
        let (window, channels) = (self.window(), self.problem.k);
        let image = &self.inputs[self.contraction.terms[0].a];
        let is_plain = self.contraction.window.is_none() && self.problem.a == DType::Bf16;
        let slab = |taps, channels: usize, count| {
            let mut patch = Patch::new(image, window, taps, channels, cell);
            // Blocks are short runs in DDR, which only a low cell can afford.
            let is_cheap = cell[1] <= 32 || patch.pitch[1] == BLOCK_BYTES;
            patch.in_blocks = is_plain && is_cheap && patch.pitch[1].is_multiple_of(BLOCK_BYTES);
            (patch, count)
        };
        let mut taps = vec![window.kernel, [1, window.kernel[1]], [1; 2]];
        taps.retain(|taps| taps[1] == 1 || window.dilation[1] == 1);
        taps.dedup();
        let mut cuts: Vec<_> = taps.into_iter().map(|taps| vec![slab(taps, channels, 1)]).collect();
        let chunks = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32].map(|count| count * self.message_rows());
        for chunk in chunks.into_iter().filter(|&chunk| chunk < channels) {
            let rest = (channels % chunk > 0).then(|| slab([1; 2], channels % chunk, 1));
            cuts.push([slab([1; 2], chunk, channels / chunk)].into_iter().chain(rest).collect());
        }
        cuts
    }

    /// The pieces in each run of a slab.
    fn run_pieces(patch: &Patch) -> usize {
        (patch.taps[1] * patch.channels).div_ceil(PIECE)
    }

    fn messages(&self, patch: &Patch) -> usize {
        (patch.taps[0] * Self::run_pieces(patch) * PIECE).div_ceil(self.message_rows())
    }
}

impl Tiling {
    fn new(
        product: &Product,
        shares: Shares,
        split: [usize; 2],
        slabs: Vec<(Patch, usize)>,
        epilogue: &impl Fn(usize, usize) -> usize,
    ) -> Option<Self> {
        let passes = product.problem.n.div_ceil(TILE_COLUMNS * split[0] * split[1]);
        let buffers = Buffers::new(product, shares.cell, &slabs, passes)?;
        let mut tiling = Self { load: Load::default(), shares, split, slabs, buffers };
        tiling.load = tiling.load(product, epilogue);
        Some(tiling)
    }

    /// The columns of cores that it uses.
    pub fn columns(&self) -> usize {
        self.shares.count() * self.split[0]
    }

    /// The cells that a column has in a round.
    fn cells_in_round(&self) -> usize {
        CORES / self.split[1]
    }

    fn passes(&self, product: &Product) -> usize {
        product.problem.n.div_ceil(TILE_COLUMNS * self.split[0] * self.split[1])
    }

    /// How many slabs the kernel's taps make, apart from cutting channels.
    fn tap_groups(&self, product: &Product) -> [usize; 2] {
        [0, 1].map(|axis| product.window().kernel[axis] / self.slabs[0].0.taps[axis])
    }

    /// Each slab's first tap and channel, its kind, and how many follow each other.
    fn each_slab(
        &self,
        product: &Product,
    ) -> impl Iterator<Item = (([usize; 2], usize), usize, usize)> {
        let [down, across] = self.tap_groups(product);
        let kinds = move |group: usize| {
            self.slabs.iter().enumerate().map(move |(kind, (_, count))| {
                let channel = kind * self.slabs[0].0.channels * self.slabs[0].1;
                (([group / across, group % across], channel), kind, *count)
            })
        };
        (0..down * across).flat_map(kinds)
    }

    /// The rows of B for one term, with each run and each slab padded.
    fn runs(&self, product: &Product) -> Vec<Run> {
        let ([rows, _], channels) = (product.b().inner().0, product.problem.k);
        let mut runs: Vec<Run> = Vec::new();
        for ((tap, channel), kind, count) in self.each_slab(product) {
            let patch = &self.slabs[kind].0;
            let (length, pieces) =
                (count * patch.taps[1] * patch.channels, Product::run_pieces(patch));
            let padding =
                product.messages(patch) * product.message_rows() - patch.taps[0] * pieces * PIECE;
            for line in 0..patch.taps[0] {
                let start =
                    ((tap[0] + line) * product.window().kernel[1] + tap[1]) * channels + channel;
                let own = start.min(rows)..(start + length).min(rows);
                let zeros = count * pieces * PIECE - own.len()
                    + if line + 1 == patch.taps[0] { padding } else { 0 };
                match runs.last_mut() {
                    Some((last, none @ 0)) if last.end == own.start => {
                        (last.end, *none) = (own.end, zeros)
                    }
                    _ => runs.push((own, zeros)),
                }
            }
        }
        runs
    }

    /// The messages of B for one term of one tile.
    fn messages(&self, product: &Product) -> usize {
        let [down, across] = self.tap_groups(product);
        down * across
            * self.slabs.iter().map(|(patch, count)| count * product.messages(patch)).sum::<usize>()
    }

    fn load(&self, product: &Product, epilogue: &impl Fn(usize, usize) -> usize) -> Load {
        let (problem, Buffers { sums, block_rows, keeps_patch, .. }) =
            (product.problem, &self.buffers);
        let (rows, [down, across], terms) =
            (sums.rows, self.tap_groups(product), product.contraction.terms.len());
        let cells = self.cells_in_round().min(self.shares.cells_each());
        let (rounds, passes) = (self.shares.cells_each().div_ceil(cells), self.passes(product));

        // For one term of one tile: multiplying, and getting the patches.
        let (mut multiplying, mut fetching, mut column_bytes) = (0, 0, 0);
        for (patch, count) in &self.slabs {
            let (slabs, pieces) =
                (down * across * count, patch.taps[0] * Product::run_pieces(patch));
            let steps = (pieces * PIECE).div_ceil(problem.step_depth);
            let (each_piece, each_step, each_block) = match (problem.is_integer(), patch.in_blocks)
            {
                (true, _) => (4, 10, 220),
                (false, false) => (33, 9, 160),
                (false, true) => (33, 4, 90),
            };
            let widening = match problem.narrow_packing() {
                Some(packing) => 3 * CALL_CYCLES + packed::widening_cycles(packing),
                None if problem.b.is_fp8() => 420,
                None => 0,
            };
            let calls = steps * (100 + widening + each_block * rows.div_ceil(*block_rows));
            multiplying += slabs
                * (rows * (pieces * each_piece + steps * each_step) + calls + 2 * CALL_CYCLES);

            let lines = patch.lines_read(&self.shares, cells);
            let waiting =
                (lines * patch.pitch[0]).saturating_sub(2 * Rings::STANDARD.message(BY_COLUMN));
            let aligning = match Buffers::aligned_run(product, patch) {
                Some(run) => spread_cycles(run, self.shares.cell[1], patch.size[0]),
                None => 0,
            };
            let widening = if problem.a.is_fp8() { patch.bytes() / 9 + CALL_CYCLES } else { 0 };
            let taking = (waiting / PIPE_RATE).max(patch.bytes() / INTAKE_RATE)
                + (2 + patch.size[0]) * CALL_CYCLES;
            fetching += slabs * (taking + aligning + widening);
            column_bytes += slabs * lines * patch.pitch[0];
        }
        let fetches = if *keeps_patch { 1 } else { passes * terms };
        let row_bytes = self.split[0] * product.message_bytes() * terms * self.messages(product);
        // A core that shares its row's pipe holds that up while it computes on a message.
        let stalls =
            if self.split[0] > 1 && !problem.b.is_fp8() && problem.narrow_packing().is_none() {
                terms * multiplying * self.split[0] / 2
            } else {
                0
            };
        let summing = (terms * multiplying).max(row_bytes / 8).max(stalls + row_bytes / 16);
        let pass =
            summing + 4 * rows + 3 * CALL_CYCLES + epilogue(rows, self.buffers.after.largest());
        let constants = usize::from(product.taped_constants() > 0)
            * passes.div_ceil(self.buffers.stored_passes);
        let row_bytes = rounds * (passes * row_bytes + constants * self.split[0] * MESSAGE);
        let column_bytes = rounds * fetches * column_bytes;

        let columns = self.columns();
        let slab_transfers =
            if *keeps_patch { 1 } else { passes * terms * down * across * self.slabs.len() };
        let operands = product.epilogue.operands.len() - product.taped_constants();
        Load {
            core: rounds * (passes * pass + fetches * fetching),
            pipe_bytes: row_bytes.max(column_bytes),
            ddr_bytes: cells * self.split[1] * row_bytes
                + columns * column_bytes
                + product.epilogue.output.elements() * product.epilogue.output.size(),
            transfers: columns * (slab_transfers.max(rounds) + 3 + operands) + CORES * rounds,
        }
    }
}
