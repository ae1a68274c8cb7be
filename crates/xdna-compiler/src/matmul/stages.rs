//! The stages of one tiled product.

use std::collections::BTreeMap;
use std::ops::Range;

use super::epilogue::Epilogue;
use super::operands::{Matrices, Panels, a_inlet, a_regions};
use super::tiling::{TILE_COLUMNS, Tiling, format};
use crate::core_memory::{OUT_MESSAGE, Pipe};
use crate::error::{Error, Result};
use crate::pattern::Pattern;
use crate::script::{Step, append_run};
use crate::stage::{Drain, Feed, Fill, Stage, words};
use crate::work::Work;

/// A stage stays well inside the job timeout, and its stream inside a command.
const MAX_STAGE_CYCLES: usize = 400_000_000;
const MAX_STAGE_TILES: usize = 1024;
/// Bounds the time and memory of compiling.
const MAX_TRANSFERS: usize = 1 << 21;

pub(super) struct Tiled {
    pub name: String,
    pub tiling: Tiling,
    pub a: Matrices,
    pub panels: Panels,
    pub epilogue: Epilogue,
    pub result: Matrices,
}

/// The batches, passes and bands of a stage.
type Share = [Range<usize>; 3];

impl Tiled {
    pub fn stages(&self, work: &mut Work) -> Result<Vec<Stage>> {
        let counts = [self.tiling.problem.batches, self.tiling.passes(), self.tiling.bands()];
        let each_round = self.tiling.a_lines
            + self.tiling.b_lines
            + self.tiling.a_lines.max(self.tiling.b_lines);
        let transfers = each_round * counts.iter().product::<usize>();
        if transfers > MAX_TRANSFERS {
            return Err(Error::TooLarge(format!(
                "{} takes {transfers} DMA transfers, and the limit is {MAX_TRANSFERS}; split the batch",
                self.name
            )));
        }
        // A loop is cut only when the loops inside it are whole.
        let mut room = (MAX_STAGE_CYCLES / self.tile_cycles()).clamp(1, MAX_STAGE_TILES);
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
        (self.tiling.rows * TILE_COLUMNS * self.result.size).next_multiple_of(OUT_MESSAGE)
    }

    fn stage(&self, work: &mut Work, share: &Share) -> Result<Stage> {
        let tiling = &self.tiling;
        let mut stage = Stage::new(self.name.clone(), tiling.rings);
        let [batches, passes, bands] = share.clone();
        let rounds = batches.flat_map(|batch| passes.clone().map(move |pass| (batch, pass)));
        let rounds =
            rounds.flat_map(|(batch, pass)| bands.clone().map(move |band| (batch, pass, band)));
        let (mut a_feeds, mut b_feeds) = (BTreeMap::new(), BTreeMap::new());
        for (step, (batch, pass, band)) in rounds.enumerate() {
            let all_rows = lines(tiling.a_lines, |line| tiling.rows_of(band, line));
            let all_columns = lines(tiling.b_lines, |line| tiling.columns_of(pass, line));
            for (line, rows) in (0..).zip(&all_rows) {
                let empty = || Feed { inlet: a_inlet(tiling, &self.a), fills: Vec::new() };
                let regions = a_regions(tiling, &self.a, batch, rows);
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
                stage.macs +=
                    (words(&drain.regions) * 4 / self.result.size * tiling.problem.k) as u64;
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
        let words = |elements: usize| elements * self.result.size / 4;
        let take = |rows: &Range<usize>, columns: &Range<usize>| {
            let top = rows.start - self.tiling.first_row(rows);
            let left = columns.start - self.panels.first_column(columns.start);
            let row = Pattern::run(words(top * TILE_COLUMNS + left), words(columns.len()));
            row.times(rows.len(), words(TILE_COLUMNS))
        };
        let takes =
            all_columns.iter().flat_map(|columns| all_rows.iter().map(|rows| take(rows, columns)));
        let rows = all_rows[0].start..all_rows[all_rows.len() - 1].end;
        let regions = all_columns
            .iter()
            .map(|columns| self.result.region(batch, rows.clone(), columns.clone()));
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
        let (problem, rows) = (self.tiling.problem, self.tiling.rows as u32);
        let (steps, last) = (problem.steps() as u32, problem.last_terms());
        let product = match (problem.is_integer(), problem.block_float) {
            (true, _) => vec![self.tiling.message_rows()],
            (_, true) => vec![format(problem.a), format(problem.b)],
            _ => vec![last.start, last.end],
        };
        let args = [steps, rows].into_iter().chain(product.into_iter().map(|word| word as u32));
        let product = Step::call(problem.routine(), args.collect::<Vec<_>>());
        let unused = self.block_bytes() - self.tiling.rows * TILE_COLUMNS * self.result.size;
        let padding = (unused > 0).then(|| Step::skip(Pipe::Out, unused));
        [product].into_iter().chain(self.epilogue.steps.clone()).chain(padding).collect()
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
