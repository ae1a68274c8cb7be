//! The stages of a depthwise convolution.
//!
//! A core holds the patch of one cell for one *band* of 32 or 64 channels, a channel in each lane. Each
//! column of cores has a share of the cells, and in a round its cores take different cells or
//! different bands. Weights and the epilogue's constants come along the rows. A kernel with many
//! taps is cut into *slabs*, in the order of its taps.

use std::ops::Range;

use super::{MAX_TILE_ROWS, Placed, Product, Sink, Sums, TILE_COLUMNS, Tile};
use crate::error::Result;
use crate::ir::kernel::GOOD_RUN_BYTES;
use crate::ir::tensor::Window;
use crate::lanes::Kind;
use crate::passes::tile::Context;
use crate::passes::tile::cost::{CALL_CYCLES, INTAKE_RATE, Load, check_transfers};
use crate::passes::tile::fold::MAX_TAPS;
use crate::passes::tile::job::{BY_ROW, fill, take};
use crate::passes::tile::patch::{Cell, Patch, Shares};
use crate::passes::tile::round::{CORES, Round, Stages};
use crate::passes::tile::tiles::{joined, region};
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Feed, Fill, Inlet, Region, Stage};
use crate::work::Work;

/// The channels in a vector.
pub(crate) const DEPTHWISE_LANES: usize = 32;
/// The pixels that the kernel sums at once.
const BLOCK_PIXELS: usize = 4;
/// The INT8 kernel takes so many taps at least. Further ones have weights of zero.
const LEAST_INT8_TAPS: usize = 6;
/// What the tasks and the token of one round cost firmware, in transfers.
const ROUND_TRANSFERS: usize = 4;
/// Bytes in a weight: INT16 or BF16.
const WEIGHT_BYTES: usize = 2;
/// A band's constants are stored again for each round if they are this small, so that each row of
/// cores reads one run.
const MAX_REPEATED_BYTES: usize = 4 << 10;

/// Channels that a core computes together. The last band reaches back, so DMA stays inside a pixel.
#[derive(Clone)]
struct Band {
    loaded: Range<usize>,
    /// Those that are its own.
    columns: Range<usize>,
}

struct Tiling {
    shares: Shares,
    /// How many rows of cores have the same cell and different bands.
    split: usize,
    /// A slab's, on each axis.
    taps: [usize; 2],
    sums: Sums,
    patch_address: u32,
    weights_address: u32,
    load: Load,
}

struct Planner<'a> {
    product: &'a Product<'a>,
    window: Window,
    bands: Vec<Band>,
}

/// The load and the columns of the quickest tiling.
pub(super) fn estimate(context: &Context, product: &Product) -> Option<(Load, usize)> {
    let tilings = Planner::new(product)?.tilings(context);
    tilings.first().map(|tiling| (tiling.load, tiling.shares.count()))
}

pub(super) fn stages(context: &mut Context, product: &Product) -> Result<Option<Vec<Stage>>> {
    let Some(planner) = Planner::new(product) else { return Ok(None) };
    for tiling in planner.tilings(context) {
        let memory = Sums::beside(tiling.sums.rows);
        if let Some(placed) = product.epilogue.place(tiling.sums, memory, Sink::Out)
            && let Some(stages) = planner.stages(context.work, &tiling, &placed)?
        {
            return Ok(Some(stages));
        }
    }
    Ok(None)
}

impl<'a> Planner<'a> {
    fn new(product: &'a Product<'a>) -> Option<Self> {
        let problem = product.problem;
        let band = |start: usize| {
            // A band is a run in DDR, where a short one costs more than the lanes that it saves.
            let width = (problem.k - start).max(GOOD_RUN_BYTES / problem.a.size());
            let width = width.next_multiple_of(DEPTHWISE_LANES).min(TILE_COLUMNS);
            let width = if width > problem.k { DEPTHWISE_LANES } else { width };
            let first = start.min(problem.k - width);
            Band { loaded: first..first + width, columns: start..problem.n.min(first + width) }
        };
        let next = |last: &Band| (last.columns.end < problem.n).then(|| band(last.columns.end));
        let bands = std::iter::successors(Some(band(0)), next).collect();
        Some(Self { product, window: product.contraction.window?, bands })
    }

    /// Those that a core has room for, quickest first.
    fn tilings(&self, context: &Context) -> Vec<Tiling> {
        let (problem, [down, across]) = (self.product.problem, self.window.kernel);
        let divisors = |count: usize| {
            (1..=count.min(MAX_TAPS)).rev().filter(move |&d| count.is_multiple_of(d))
        };
        let lines = divisors(down).map(|lines| [lines, across]);
        let slabs = Vec::from_iter(lines.chain(divisors(across).map(|taps| [1, taps])));
        let shape = [problem.batches, problem.lines, problem.m];
        let whole = Shares::of_images(shape, context.columns.into());
        let (epilogue, mut found) = (self.product.epilogue.estimator(), Vec::new());
        for split in [1, 2, CORES].into_iter().filter(|&split| split < 2 * self.bands.len()) {
            for rows in [MAX_TILE_ROWS * 3 / 4, 64, 48, 32, 16, 8] {
                let shares = whole.cut(rows, CORES / split);
                found.extend(
                    slabs.iter().find_map(|&taps| self.tiling(shares, split, taps, &epilogue)),
                );
            }
        }
        found.sort_by_key(|tiling| tiling.load.cycles());
        found
    }

    fn patch(&self, shares: &Shares, taps: [usize; 2], band: &Band) -> Patch {
        let image = &self.product.inputs[self.product.contraction.terms[0].a];
        Patch::new(image, self.window, taps, band.loaded.len(), [shares.cell[0], line_rows(shares)])
    }

    fn tiling(
        &self,
        shares: Shares,
        split: usize,
        taps: [usize; 2],
        epilogue: &impl Fn(usize, usize) -> usize,
    ) -> Option<Tiling> {
        let (count, patch) = (taps[0] * taps[1], self.patch(&shares, taps, &self.bands[0]));
        let sums =
            Sums::at_the_ends((shares.cell[0] * line_rows(&shares)).next_multiple_of(8), false);
        let mut memory = Sums::beside(sums.rows);
        let finishing = epilogue(sums.rows, memory.largest()) + 4 * sums.rows;
        let patch_address = memory.take(patch.bytes()).filter(|_| count <= MAX_TAPS)?;
        let weights_address = memory.take(self.padded(count) * patch.channels * WEIGHT_BYTES)?;

        let slabs = self.product.depth / count;
        let blocks = sums.rows / BLOCK_PIXELS * patch.channels / DEPTHWISE_LANES;
        let each = blocks * (if self.product.problem.is_integer() { 20 } else { 60 } + 6 * count)
            + (4 + patch.size[0]) * CALL_CYCLES
            + patch.bytes() / INTAKE_RATE;
        let rounds = shares.cells_each().div_ceil(CORES / split) * self.bands.len().div_ceil(split);
        let cells = (CORES / split).min(shares.cells_each());
        let lines = patch.lines_read(&shares, cells);
        // A run that straddles cache lines costs both.
        let pixel = self.product.problem.k * self.product.problem.a.size();
        let straddles = self.bands.len() > 1 && !pixel.is_multiple_of(GOOD_RUN_BYTES);
        let runs = shares.cells_each().div_ceil(cells) * self.bands.len() * slabs;
        let pipe_bytes = runs * lines * patch.pitch[0] * if straddles { 2 } else { 1 };
        // Rounds that are alike share their tasks.
        let is_even =
            shares.cells_each().is_multiple_of(cells) && shares.cell[1] >= shares.shape[2];
        let unlike = if is_even { self.bands.len().div_ceil(split) } else { rounds };
        let load = Load {
            core: rounds * (slabs * each + finishing),
            pipe_bytes,
            ddr_bytes: shares.count() * pipe_bytes,
            transfers: shares.count() * (rounds * slabs + unlike * ROUND_TRANSFERS),
        };
        Some(Tiling { shares, split, taps, sums, patch_address, weights_address, load })
    }

    /// The taps that the kernel sums, for a slab of so many.
    fn padded(&self, taps: usize) -> usize {
        if self.product.problem.is_integer() { taps.max(LEAST_INT8_TAPS) } else { taps }
    }

    /// Each slab's first tap.
    fn slabs(&self, tiling: &Tiling) -> impl Iterator<Item = [usize; 2]> + use<> {
        let ([down, across], taps) = (self.window.kernel, tiling.taps);
        (0..down)
            .step_by(taps[0])
            .flat_map(move |y| (0..across).step_by(taps[1]).map(move |x| [y, x]))
    }

    fn stages(
        &self,
        work: &mut Work,
        tiling: &Tiling,
        placed: &Placed,
    ) -> Result<Option<Vec<Stage>>> {
        let (product, each) = (self.product, CORES / tiling.split);
        let operands = product.epilogue.operands.iter().skip(product.epilogue.constants);
        let mut by_column = operands.filter(|port| port.kind != Kind::Scalar);
        if by_column
            .any(|port| self.bands.iter().any(|band| !port.view.is_words(band.loaded.start)))
        {
            return Ok(None);
        }
        let shares =
            Vec::from_iter((0..tiling.shares.count()).map(|share| tiling.shares.cells(share)));
        let rounds = shares.iter().map(|cells| cells.len().div_ceil(each)).max().unwrap_or(0);
        let (passes, slabs) = (
            self.bands.len().div_ceil(tiling.split),
            product.depth / (tiling.taps[0] * tiling.taps[1]),
        );
        check_transfers(
            &product.name,
            (rounds * passes).saturating_mul(shares.len() * CORES * (slabs + 1)),
        )?;

        let mut stages = Stages::new(&product.name);
        for bands in self.bands.chunks(tiling.split) {
            let mut weights = Vec::new();
            for band in bands {
                weights.push(self.weights(work, tiling, band, rounds)?);
            }
            for index in 0..rounds {
                let cells = Vec::from_iter(
                    shares.iter().map(|all| all.chunks(each).nth(index).unwrap_or(&[])),
                );
                let busy = cells.iter().map(|cells| cells.len()).max().unwrap_or(0) * tiling.split;
                let fed = Vec::from_iter((0..busy).filter(|row| row % tiling.split < bands.len()));
                let feed = |&row: &usize| {
                    let regions = weights[row % tiling.split](row, index);
                    (
                        row as u8,
                        Feed { inlet: Inlet::Stream, fills: vec![Fill { step: 0, regions }] },
                    )
                };
                let columns =
                    cells.iter().map(|cells| self.round(tiling, placed, cells, bands, &fed));
                let pixels: usize =
                    cells.concat().iter().map(|cell| cell.lines.len() * cell.pixels.len()).sum();
                let channels: usize = bands.iter().map(|band| band.columns.len()).sum();
                let (cycles, macs) =
                    (tiling.load.cycles() / (rounds * passes), pixels * channels * product.depth);
                if stages
                    .add(columns.collect(), fed.iter().map(feed).collect(), cycles, macs as u64)
                    .is_none()
                {
                    return Ok(None);
                }
            }
        }
        Ok(Some(stages.finish()))
    }

    /// The bytes that a row's pipe brings for a band in a round.
    fn row_bytes(&self, band: &Band) -> usize {
        self.product.depth * band.loaded.len() * WEIGHT_BYTES
            + self.product.epilogue.constant_bytes()
    }

    /// Those bytes, by row of cores and round: each term's weights, and the epilogue's constants.
    fn weights(
        &self,
        work: &mut Work,
        tiling: &Tiling,
        band: &Band,
        rounds: usize,
    ) -> Result<impl Fn(usize, usize) -> Vec<Region> + use<>> {
        let (product, bytes) = (self.product, self.row_bytes(band));
        let views =
            product.contraction.terms.iter().map(|term| {
                product.inputs[term.b].along(2, band.loaded.start, band.loaded.len(), 1)
            });
        let values: Option<Vec<_>> = views.clone().map(|view| work.value(&view)).collect();
        let values = values.filter(|_| bytes <= MAX_REPEATED_BYTES);
        let mut packed: Vec<u8> =
            values.iter().flatten().flat_map(|value| value.bytes()).copied().collect();
        product.epilogue.pack_constants(work, band.loaded.start, &mut packed);
        let (copies, words) =
            (if values.is_some() { rounds * CORES / tiling.split } else { 1 }, packed.len() / 4);
        let stored = (words > 0)
            .then(|| work.bytes("depthwise weights", packed.repeat(copies)))
            .transpose()?;
        let unpacked = views.filter(|_| values.is_none()).map(|view| {
            region(&view, view.offset, band.loaded.len(), &[(view.shape[1], view.strides[1])])
        });
        let (unpacked, split) = (joined(unpacked.collect()), tiling.split);
        Ok(move |row: usize, round: usize| {
            let pattern = Pattern::run((row / split * rounds + round) % copies * words, words);
            unpacked
                .iter()
                .cloned()
                .chain(stored.map(|tensor| Region { tensor, pattern }))
                .collect()
        })
    }

    /// One column's round. `fed` lists the rows of cores whose pipes bring anything.
    fn round(
        &self,
        tiling: &Tiling,
        placed: &Placed,
        cells: &[Cell],
        bands: &[Band],
        fed: &[usize],
    ) -> Round {
        let (mut round, epilogue) = (Round::default(), &self.product.epilogue);
        let (mut tiles, mut idle) = (Vec::new(), Vec::new());
        for &row in fed {
            let Band { loaded, columns } = bands[row % tiling.split].clone();
            let (left, line_rows) = (columns.start - loaded.start, line_rows(&tiling.shares));
            match cells.get(row / tiling.split) {
                Some(cell) => tiles.push(Tile { row, cell, columns, left, line_rows }),
                None => idle.push(row),
            }
        }
        let each_core = |round: &mut Round, step: Step| {
            tiles.iter().for_each(|tile| round.run(tile.row, [step.clone()]))
        };
        tiles.iter().for_each(|tile| round.prepare(tile.row, tiling.sums.clear()));
        for (number, term) in self.product.contraction.terms.iter().enumerate() {
            if number > 0 && number == self.product.contraction.raised {
                each_core(&mut round, tiling.sums.lower());
            }
            round.body(|round| {
                for tap in self.slabs(tiling) {
                    round.body(|round| {
                        self.slab(round, tiling, (term.a, tap), &tiles, &idle, bands)
                    });
                }
            });
        }
        epilogue.fetch(&mut round, placed, epilogue.constants, &tiles);
        if epilogue.constants > 0 {
            let bytes = epilogue.constant_bytes();
            each_core(&mut round, take(BY_ROW, placed.addresses[0], bytes));
            idle.iter().for_each(|&row| round.run(row, [Step::skip(BY_ROW, bytes)]));
        }
        each_core(&mut round, Step::Repeat(1, placed.steps.clone()));
        let blocks = tiles.iter().map(|tile| epilogue.block(tile)).collect();
        round.end_step(epilogue.block_bytes(tiling.sums.rows), blocks);
        round
    }

    /// Brings the cores a slab of one input, and adds its taps to their sums. Those of the `idle`
    /// rows skip its weights.
    fn slab(
        &self,
        round: &mut Round,
        tiling: &Tiling,
        (input, tap): (usize, [usize; 2]),
        tiles: &[Tile],
        idle: &[usize],
        bands: &[Band],
    ) {
        let image = &self.product.inputs[input];
        let patches =
            Vec::from_iter(bands.iter().map(|band| self.patch(&tiling.shares, tiling.taps, band)));
        for (place, (band, patch)) in bands.iter().zip(&patches).enumerate() {
            let own = tiles.iter().filter(|tile| tile.row % tiling.split == place);
            let cells = Vec::from_iter(own.map(|tile| (tile.row, tile.cell)));
            patch.fetch(round, image, (tap, band.loaded.start), &cells, tiling.patch_address);
        }
        let count = tiling.taps[0] * tiling.taps[1];
        for &row in idle {
            let bytes = count * patches[row % tiling.split].channels * WEIGHT_BYTES;
            round.run(row, [Step::skip(BY_ROW, bytes)]);
        }
        for tile in tiles {
            let patch = &patches[tile.row % tiling.split];
            let [bytes, all] =
                [count, self.padded(count)].map(|taps| taps * patch.channels * WEIGHT_BYTES);
            round.run(tile.row, (all > bytes).then(|| fill(tiling.weights_address, all, 0)));
            let multiply = Step::Repeat(1, vec![self.multiply(tiling, patch)]);
            round.run(tile.row, [take(BY_ROW, tiling.weights_address, bytes), multiply]);
        }
    }

    fn multiply(&self, tiling: &Tiling, patch: &Patch) -> Step {
        let ([line, pixel], [down, across]) = (patch.pitch, tiling.taps);
        let (dilation, dtype) = (self.window.dilation, self.product.problem.a);
        let walk = [
            tiling.shares.cell[0],
            patch.stride(0) * line,
            line_rows(&tiling.shares) / BLOCK_PIXELS,
            patch.stride(1) * pixel,
        ];
        let mut args = vec![
            tiling.patch_address,
            tiling.weights_address,
            patch.channels as u32,
            tiling.sums.distance,
        ];
        args.extend(walk.map(|size| size as u32));
        args.extend((!dtype.is_float()).then_some(self.window.border as i8 as u32));
        let place =
            |tap: usize| tap / across * dilation[0] * line + tap % across * dilation[1] * pixel;
        let taps = 0..self.padded(down * across);
        args.push(taps.len() as u32);
        args.extend(taps.map(|tap| (place(tap % (down * across)) / dtype.size()) as u32));
        Step::call(if dtype.is_float() { "depthwise_bf16" } else { "depthwise_int8" }, args)
    }
}

/// The rows of sums from one line of a cell to the next.
fn line_rows(shares: &Shares) -> usize {
    shares.cell[1].next_multiple_of(BLOCK_PIXELS)
}
