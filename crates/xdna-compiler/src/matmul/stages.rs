//! The stages of one tiled product.

use std::ops::Range;

use super::epilogue::Epilogue;
use super::operands::{Matrices, Panels, a_inlet, a_regions};
use super::tiling::{TILE_COLUMNS, Tiling, format};
use crate::core_memory::{OUT_MESSAGE, Pipe};
use crate::error::{Error, Result};
use crate::pattern::Pattern;
use crate::script::{Step, append_run};
use crate::stage::{Drain, Feed, Fill, Stage};
use crate::work::Work;

/// A stage stays well inside the job timeout, and its stream inside a command.
const MAX_STAGE_CYCLES: usize = 400_000_000;
const MAX_STAGE_TILES: usize = 1024;
/// Bounds the time and memory of compiling.
const MAX_TILES: usize = 1 << 16;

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
        let tiles: usize = counts.iter().product();
        if tiles > MAX_TILES {
            return Err(Error::TooLarge(format!(
                "{} takes {tiles} rounds of the array, and the limit is {MAX_TILES}; split the batch",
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
        for (step, (batch, pass, band)) in rounds.enumerate() {
            let all_rows = (0..tiling.core_rows).map(|row| tiling.rows_of(band, row));
            let all_rows: Vec<Range<usize>> =
                all_rows.take_while(|rows| !rows.is_empty()).collect();
            for (row, rows) in (0..).zip(&all_rows) {
                let empty = || Feed { inlet: a_inlet(tiling, &self.a), fills: Vec::new() };
                let regions = a_regions(tiling, &self.a, batch, rows);
                stage.rows.entry(row).or_insert_with(empty).fills.push(Fill { step, regions });
            }
            let all_columns =
                (0..tiling.core_columns).map(|column| tiling.columns_of(pass, column));
            for (column, columns) in
                (0..).zip(all_columns.take_while(|columns| !columns.is_empty()))
            {
                if band.is_multiple_of(self.panels.replay) {
                    let empty = || Feed { inlet: self.panels.inlet(), fills: Vec::new() };
                    let regions = self.panels.regions(work, batch, columns.start)?;
                    stage
                        .columns
                        .entry(column)
                        .or_insert_with(empty)
                        .fills
                        .push(Fill { step, regions });
                }
                let drain = self.drain(step, batch, &all_rows, columns);
                stage.macs += (drain.regions[0].pattern.words() * 4 / self.result.size
                    * tiling.problem.k) as u64;
                stage.drains.entry(column).or_default().push(drain);
            }
            stage.core_cycles += self.tile_cycles() as u64;
        }
        for &column in stage.columns.keys() {
            for &row in stage.rows.keys() {
                stage.scripts.insert((column, row), self.script(column.into(), row.into(), share));
            }
        }
        Ok(stage)
    }

    /// The part of each core's tile that is its own, and not reached back to or past the edge.
    fn drain(
        &self,
        step: usize,
        batch: usize,
        all_rows: &[Range<usize>],
        columns: Range<usize>,
    ) -> Drain {
        let words = |elements: usize| elements * self.result.size / 4;
        let left = columns.start - self.panels.first_column(columns.start);
        let take = |rows: &Range<usize>| {
            let top = rows.start - self.tiling.first_row(rows);
            let row = Pattern::run(words(top * TILE_COLUMNS + left), words(columns.len()));
            row.times(rows.len(), words(TILE_COLUMNS))
        };
        let takes = (0..).zip(all_rows.iter().map(take)).collect();
        let rows = all_rows[0].start..all_rows[all_rows.len() - 1].end;
        let regions = vec![self.result.region(batch, rows, columns)];
        Drain { step, block_words: self.block_bytes() / 4, takes, regions }
    }

    /// In a round that has no tile for it, a core still clears the pipe that feeds its neighbours.
    fn script(&self, column: usize, row: usize, [batches, passes, bands]: &Share) -> Vec<Step> {
        let tiling = &self.tiling;
        let tile = self.tile_script();
        let one_pass = |has_columns: bool| {
            let mut steps = Vec::new();
            for band in bands.clone() {
                let round = match (has_columns, !tiling.rows_of(band, row).is_empty()) {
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
            passes.clone().filter(|&pass| !tiling.columns_of(pass, column).is_empty()).count();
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
