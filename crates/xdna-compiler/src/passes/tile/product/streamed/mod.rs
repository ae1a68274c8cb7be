//! Products whose A and B both stream past the cores, which multiply them in their rings.
//!
//! Memory tiles cut both into steps. That costs firmware more than a held product does, and the cores
//! less, so it serves large matrices.

mod operands;
mod tiling;

use std::collections::BTreeMap;
use std::ops::Range;

use self::operands::{Panels, a_inlet, a_regions, block, carries_operands};
use self::tiling::Tiling;
use super::{Epilogue, MAX_TILE_ROWS, Placed, Product, Sink, TILE_COLUMNS};
use crate::core_memory::Pipe;
use crate::error::Result;
use crate::passes::tile::Context;
use crate::passes::tile::cost::{MAX_STAGE_CYCLES, check_transfers};
use crate::passes::tile::round::MAX_STAGE_STEPS;
use crate::pattern::Pattern;
use crate::script::{self, STAGE_BYTES, Step, append_run};
use crate::stage::{Drain, Feed, Fill, Stage, words};
use crate::work::Work;

/// The script memory that the product itself may need.
const PRODUCT_SCRIPT_BYTES: usize = 256;

pub(super) struct Plan {
    /// The estimate by which it was chosen.
    pub cycles: usize,
    tiling: Tiling,
    epilogue: Placed,
}

impl Plan {
    /// With the highest tiles that leave the epilogue room. `None` if the product cannot stream.
    pub fn new(context: &Context, product: &Product) -> Option<Self> {
        let contraction = product.contraction;
        if contraction.window.is_some() || contraction.terms.len() > 1 || !carries_operands(product)
        {
            return None;
        }
        let estimate = product.epilogue.estimator();
        [MAX_TILE_ROWS, 96, 64, 32].into_iter().find_map(|rows| {
            let (tiling, cycles) =
                Tiling::choose(product.problem, rows, context.options, context.is_alone);
            let epilogue =
                product.epilogue.place(tiling.sums(), tiling.free_memory(), Sink::Out)?;
            let tiles = product.problem.batches * tiling.passes() * tiling.bands();
            let cycles = cycles + tiles * estimate(tiling.rows, tiling.free_memory().largest());
            (script::size(&epilogue.steps) + PRODUCT_SCRIPT_BYTES <= STAGE_BYTES).then_some(Self {
                cycles,
                tiling,
                epilogue,
            })
        })
    }

    pub fn stages(self, work: &mut Work, product: &Product) -> Result<Vec<Stage>> {
        let Self { tiling, epilogue, .. } = self;
        let each_round = tiling.a_lines + tiling.b_lines + tiling.a_lines.max(tiling.b_lines);
        check_transfers(
            &product.name,
            each_round * product.problem.batches * tiling.passes() * tiling.bands(),
        )?;
        Tiled { product, tiling, panels: Panels::new(work, product, tiling)?, epilogue }
            .stages(work)
    }
}

struct Tiled<'a> {
    product: &'a Product<'a>,
    tiling: Tiling,
    panels: Panels<'a>,
    epilogue: Placed,
}

/// The batches, passes and bands of a stage.
type Share = [Range<usize>; 3];

impl Tiled<'_> {
    fn stages(&self, work: &mut Work) -> Result<Vec<Stage>> {
        let counts = [self.tiling.problem.batches, self.tiling.passes(), self.tiling.bands()];
        // A loop is cut only when the loops inside it are whole.
        let mut room = (MAX_STAGE_CYCLES / self.tile_cycles()).clamp(1, MAX_STAGE_STEPS);
        room = room.next_multiple_of(self.panels.replay);
        let mut cuts: [Vec<Range<usize>>; 3] = Default::default();
        for (cut, &count) in cuts.iter_mut().zip(&counts).rev() {
            *cut = (0..count).step_by(room).map(|start| start..count.min(start + room)).collect();
            room = (room / count).max(1);
        }
        let mut stages = Vec::new();
        for batches in &cuts[0] {
            for passes in &cuts[1] {
                for bands in &cuts[2] {
                    stages
                        .push(self.stage(work, &[batches.clone(), passes.clone(), bands.clone()])?);
                }
            }
        }
        Ok(stages)
    }

    fn tile_cycles(&self) -> usize {
        let sending = self.block_bytes() / 8;
        self.tiling.problem.steps() * self.tiling.step_cycles() + sending.max(self.epilogue.cycles)
    }

    fn block_bytes(&self) -> usize {
        self.product.epilogue.block_bytes(self.tiling.rows)
    }

    fn stage(&self, work: &mut Work, share: &Share) -> Result<Stage> {
        let (tiling, size) = (&self.tiling, self.product.epilogue.output.size());
        let mut stage = Stage::new(self.product.name.clone(), tiling.rings);
        let [batches, passes, bands] = share.clone();
        let rounds = batches.flat_map(|batch| passes.clone().map(move |pass| (batch, pass)));
        let rounds =
            rounds.flat_map(|(batch, pass)| bands.clone().map(move |band| (batch, pass, band)));
        let (mut a_feeds, mut b_feeds) = (BTreeMap::new(), BTreeMap::new());
        for (step, (batch, pass, band)) in rounds.enumerate() {
            let all_rows = lines(tiling.a_lines, |line| tiling.rows_of(band, line));
            let all_columns = lines(tiling.b_lines, |line| tiling.columns_of(pass, line));
            for (line, rows) in (0..).zip(&all_rows) {
                let empty = || Feed { inlet: a_inlet(tiling), fills: Vec::new() };
                let regions = a_regions(tiling, &self.product.inputs[0], batch, rows);
                a_feeds.entry(line).or_insert_with(empty).fills.push(Fill { step, regions });
            }
            for (line, columns) in
                (0..).zip(&all_columns).filter(|_| band.is_multiple_of(self.panels.replay))
            {
                let empty = || Feed { inlet: self.panels.inlet(), fills: Vec::new() };
                let regions = self.panels.regions(work, batch, columns.start)?;
                b_feeds.entry(line).or_insert_with(empty).fills.push(Fill { step, regions });
            }
            let by_column: Vec<Drain> = if tiling.rings.crossed {
                all_rows.chunks(1).map(|rows| self.drain(step, batch, rows, &all_columns)).collect()
            } else {
                all_columns
                    .chunks(1)
                    .map(|columns| self.drain(step, batch, &all_rows, columns))
                    .collect()
            };
            for (column, drain) in (0..).zip(by_column) {
                stage.macs += (words(&drain.regions) * 4 / size * self.product.depth) as u64;
                stage.drains.entry(column).or_default().push(drain);
            }
            stage.core_cycles += self.tile_cycles() as u64;
        }
        for &a_line in a_feeds.keys() {
            for &b_line in b_feeds.keys() {
                let core = if tiling.rings.crossed { (a_line, b_line) } else { (b_line, a_line) };
                stage.scripts.insert(core, self.script(b_line.into(), a_line.into(), share));
            }
        }
        (stage.columns, stage.rows) =
            if tiling.rings.crossed { (a_feeds, b_feeds) } else { (b_feeds, a_feeds) };
        Ok(stage)
    }

    /// The tiles of one column of cores: of each, the part that is its own, and not reached back to
    /// or past the edge. One of the two lists has one range.
    fn drain(
        &self,
        step: usize,
        batch: usize,
        all_rows: &[Range<usize>],
        all_columns: &[Range<usize>],
    ) -> Drain {
        let result = &self.product.epilogue.output;
        let words = |elements: usize| elements * result.size() / 4;
        let take = |rows: &Range<usize>, columns: &Range<usize>| {
            let top = rows.start - self.tiling.first_row(rows);
            let left = columns.start - self.product.first_column(columns.start);
            let row = Pattern::run(words(top * TILE_COLUMNS + left), words(columns.len()));
            row.times(rows.len(), words(TILE_COLUMNS))
        };
        let takes =
            all_columns.iter().flat_map(|columns| all_rows.iter().map(|rows| take(rows, columns)));
        let rows = all_rows[0].start..all_rows[all_rows.len() - 1].end;
        let regions =
            all_columns.iter().map(|columns| block(result, batch, rows.clone(), columns.clone()));
        Drain {
            step,
            block_words: self.block_bytes() / 4,
            takes: (0..).zip(takes).collect(),
            regions: regions.collect(),
        }
    }

    /// In a round that has no tile for it, a core still clears the pipe that feeds its neighbours.
    fn script(&self, b_line: usize, a_line: usize, [batches, passes, bands]: &Share) -> Vec<Step> {
        let tiling = &self.tiling;
        let tile = self.tile_script();
        let one_pass = |has_columns: bool| {
            let mut steps = Vec::new();
            for band in bands.clone() {
                let round = match (has_columns, !tiling.rows_of(band, a_line).is_empty()) {
                    (true, true) => tile.clone(),
                    (true, false) => vec![Step::skip(Pipe::Column, self.panels.bytes)],
                    (false, true) => {
                        vec![Step::skip(Pipe::Row, tiling.problem.steps() * tiling.step_bytes())]
                    }
                    (false, false) => Vec::new(),
                };
                append_run(&mut steps, round);
            }
            steps
        };
        let working =
            passes.clone().filter(|&pass| !tiling.columns_of(pass, b_line).is_empty()).count();
        let one_batch =
            [repeat(working, one_pass(true)), repeat(passes.len() - working, one_pass(false))];
        repeat(batches.len(), one_batch.concat())
    }

    fn tile_script(&self) -> Vec<Step> {
        let operands = &self.product.epilogue.operands;
        let bytes: usize = operands.iter().map(|port| Epilogue::bytes(port, 1)).sum();
        let unused = bytes.next_multiple_of(self.tiling.rings.column) - bytes;
        let mut steps = vec![self.tiling.multiply()];
        steps.extend(
            self.epilogue.addresses.first().map(|&first| Step::pass(Pipe::Column, first, bytes)),
        );
        steps.extend((unused > 0).then(|| Step::skip(Pipe::Column, unused)));
        [steps, self.epilogue.steps.clone()].concat()
    }
}

/// The share of each of `count` lines of cores, as far as they have one.
fn lines(count: usize, share: impl Fn(usize) -> Range<usize>) -> Vec<Range<usize>> {
    (0..count).map(share).take_while(|share| !share.is_empty()).collect()
}

/// `body`, `runs` times, in as few levels of repeats as there can be.
fn repeat(runs: usize, mut body: Vec<Step>) -> Vec<Step> {
    match (runs, &mut body[..]) {
        (0, _) => Vec::new(),
        (1, _) => body,
        (_, [Step::Repeat(inner, _)]) => {
            *inner *= runs as u32;
            body
        }
        _ => vec![Step::Repeat(runs as u32, body)],
    }
}
