//! The stages of a held product.

use std::ops::Range;

use super::tape::Tape;
use super::{MESSAGE, Tiling};
use crate::error::Result;
use crate::lanes::VECTOR_BYTES;
use crate::passes::tile::cost::{MAX_STAGE_CYCLES, check_transfers};
use crate::passes::tile::job::{BY_ROW, take};
use crate::passes::tile::patch::Cell;
use crate::passes::tile::product::{Placed, Product, Sink, TILE_COLUMNS, Tile};
use crate::passes::tile::round::{CORES, MAX_STAGE_STEPS, Round, Stages};
use crate::script::Step;
use crate::stage::{Feed, Fill, Stage};
use crate::work::Work;

struct Rounds<'a> {
    product: &'a Product<'a>,
    tiling: &'a Tiling,
    tape: &'a Tape<'a>,
    placed: Placed,
    /// For each kind of slab: what readies its patch, and what multiplies it.
    slabs: Vec<(Vec<Step>, Step)>,
}

/// One column of cores in one round.
struct Column<'a> {
    /// Its place among the columns that share its cells.
    across: usize,
    cells: &'a [Cell],
    /// The cells that any column has. The rows of cores beyond get nothing from their pipe.
    busy: usize,
}

impl Tiling {
    /// `None` if the epilogue or a script does not fit.
    pub fn stages(&self, work: &mut Work, product: &Product) -> Result<Option<Vec<Stage>>> {
        let Some(placed) =
            product.epilogue.place(self.buffers.sums, self.buffers.after.clone(), Sink::Out)
        else {
            return Ok(None);
        };
        let (each, passes, [down, across]) =
            (self.cells_in_round(), self.passes(product), self.tap_groups(product));
        let count = self.shares.cells_each().div_ceil(each);
        let fetches = product.contraction.terms.len() * down * across * self.slabs.len();
        let columns = self.columns();
        check_transfers(
            &product.name,
            (count * passes).saturating_mul(columns * (fetches + 1) + CORES),
        )?;

        let mut tape = Tape::new(product, self);
        tape.declare(work);
        let between = (self.split[0] - 1) * product.message_bytes();
        let calls = |(patch, _): &(_, usize)| {
            (self.buffers.prepare(product, patch), self.buffers.multiply(product, patch, between))
        };
        let rounds = Rounds {
            product,
            tiling: self,
            tape: &tape,
            placed,
            slabs: self.slabs.iter().map(calls).collect(),
        };
        let Some(stages) = rounds.stages(work, self.load.cycles().div_ceil(count * passes))? else {
            return Ok(None);
        };
        tape.pack(work)?;
        Ok(Some(stages))
    }
}

impl Rounds<'_> {
    fn stages(&self, work: &mut Work, pass_cycles: usize) -> Result<Option<Vec<Stage>>> {
        let (tiling, each) = (self.tiling, self.tiling.cells_in_round());
        let shares: Vec<_> =
            (0..tiling.shares.count()).map(|share| tiling.shares.cells(share)).collect();
        // A round of very many passes is cut, where its constants are.
        let most = (MAX_STAGE_CYCLES / pass_cycles).clamp(1, MAX_STAGE_STEPS / 2);
        let (passes, most) =
            (tiling.passes(self.product), most.next_multiple_of(tiling.buffers.stored_passes));
        let mut stages = Stages::new(&self.product.name);
        for index in 0..shares.iter().map(|cells| cells.len().div_ceil(each)).max().unwrap_or(0) {
            let cells: Vec<&[Cell]> =
                shares.iter().map(|all| all.chunks(each).nth(index).unwrap_or(&[])).collect();
            // Each column has the same matrices in a round, so any says which B is needed.
            let fullest = cells.iter().copied().max_by_key(|cells| cells.len()).unwrap_or(&[]);
            let pixels: usize =
                cells.concat().iter().map(|cell| cell.lines.len() * cell.pixels.len()).sum();
            for passes in (0..passes).step_by(most).map(|first| first..passes.min(first + most)) {
                let columns = cells.iter().flat_map(|&cells| {
                    (0..tiling.split[0]).map(move |across| Column {
                        across,
                        cells,
                        busy: fullest.len(),
                    })
                });
                let columns = columns.map(|column| self.round(&column, passes.clone())).collect();
                let rows = self.feeds(work, fullest, passes.clone())?;
                let [first, end] = [passes.start, passes.end]
                    .map(|pass| self.tape.start(pass, [0, 0]).min(self.product.problem.n));
                let macs = (pixels * (end - first)) as u64 * self.product.depth as u64;
                if stages.add(columns, rows, passes.len() * pass_cycles, macs).is_none() {
                    return Ok(None);
                }
            }
        }
        Ok(Some(stages.finish()))
    }

    /// The number of a row's cell in a round, and its place among the rows that share that.
    fn role(&self, row: usize) -> (usize, usize) {
        (row / self.tiling.split[1], row % self.tiling.split[1])
    }

    fn feeds(
        &self,
        work: &mut Work,
        cells: &[Cell],
        passes: Range<usize>,
    ) -> Result<Vec<(u8, Feed)>> {
        let mut feeds = Vec::new();
        for row in 0..cells.len() * self.tiling.split[1] {
            let ((cell, line), mut fills) = (self.role(row), Vec::new());
            for (step, pass) in (passes.start..passes.end.min(self.tape.passes(line))).enumerate() {
                fills.push(Fill {
                    step,
                    regions: self.tape.regions(work, cells[cell].image, line, pass)?,
                });
            }
            feeds.push((row as u8, Feed { inlet: self.tape.inlet(), fills }));
        }
        Ok(feeds)
    }

    fn tiles<'c>(&self, column: &Column<'c>, pass: usize) -> Vec<Tile<'c>> {
        let tile = |row: usize| {
            let (cell, line) = self.role(row);
            let start = self.tape.start(pass, [column.across, line]);
            let columns = start..self.product.problem.n.min(start + TILE_COLUMNS);
            let (left, line_rows) =
                (start - self.product.first_column(start), self.tiling.buffers.line_rows());
            let cell = column.cells.get(cell).filter(|_| !columns.is_empty())?;
            Some(Tile { row, cell, columns, left, line_rows })
        };
        (0..CORES).filter_map(tile).collect()
    }

    fn round(&self, column: &Column, passes: Range<usize>) -> Round {
        let (mut round, buffers) = (Round::default(), &self.tiling.buffers);
        if buffers.keeps_patch {
            self.fetch(&mut round, &self.tiles(column, passes.start), 0, ([0; 2], 0), 0);
        }
        for first in passes.clone().step_by(buffers.stored_passes) {
            round.body(|round| {
                self.take_constants(round, column, first);
                for pass in first..passes.end.min(first + buffers.stored_passes) {
                    round.body(|round| self.pass(round, column, pass));
                }
            });
        }
        round
    }

    /// Has each core whose row's pipe brings `bytes` in a pass run its `own` steps, or skip them all.
    fn along_rows(
        &self,
        round: &mut Round,
        column: &Column,
        pass: usize,
        bytes: usize,
        own: &[Step],
    ) {
        let tiles = self.tiles(column, pass);
        let skip = |messages: usize| {
            (messages > 0).then(|| Step::skip(BY_ROW, messages * self.product.message_bytes()))
        };
        for row in 0..column.busy * self.tiling.split[1] {
            if tiles.iter().any(|tile| tile.row == row) {
                let after = skip(self.tiling.split[0] - 1 - column.across);
                round.run(
                    row,
                    skip(column.across).into_iter().chain(own.iter().cloned()).chain(after),
                );
            } else if pass < self.tape.passes(self.role(row).1) {
                round.run(row, [Step::skip(BY_ROW, bytes)]);
            }
        }
    }

    fn take_constants(&self, round: &mut Round, column: &Column, pass: usize) {
        let (buffers, all) = (&self.tiling.buffers, self.tape.constant_bytes(pass));
        if all > 0 {
            let bytes =
                VECTOR_BYTES + buffers.stored_passes * self.product.epilogue.constant_bytes();
            let own = [take(BY_ROW, buffers.store, bytes), Step::skip(BY_ROW, MESSAGE - bytes)];
            self.along_rows(round, column, pass, all, &own);
        }
    }

    /// Brings the cores of `tiles` a slab's patch of one term, and readies it.
    fn fetch(
        &self,
        round: &mut Round,
        tiles: &[Tile],
        term: usize,
        first: ([usize; 2], usize),
        kind: usize,
    ) {
        let (product, patch) = (self.product, &self.tiling.slabs[kind].0);
        let cells: Vec<_> = tiles.iter().map(|tile| (tile.row, tile.cell)).collect();
        let image = product.image(product.contraction.terms[term].a);
        patch.fetch(round, &image, first, &cells, self.tiling.buffers.arrival(product, patch));
        tiles.iter().for_each(|tile| round.run(tile.row, self.slabs[kind].0.clone()));
    }

    fn pass(&self, round: &mut Round, column: &Column, pass: usize) {
        let (product, buffers, tiles) =
            (self.product, &self.tiling.buffers, self.tiles(column, pass));
        let each_core = |round: &mut Round, steps: &[Step]| {
            tiles.iter().for_each(|tile| round.run(tile.row, steps.to_vec()));
        };
        each_core(round, &[buffers.sums.clear()]);
        let terms = product.contraction.terms.len();
        for term in 0..terms {
            if term > 0 && term == product.contraction.raised {
                each_core(round, &[buffers.sums.lower()]);
            }
            match terms {
                1 => self.term(round, column, pass, term),
                _ => round.body(|round| self.term(round, column, pass, term)),
            }
        }

        let epilogue = &product.epilogue;
        epilogue.fetch(round, &self.placed, product.taped_constants(), &tiles);
        if product.taped_constants() > 0 {
            let args = [buffers.store, self.placed.addresses[0], epilogue.constant_bytes() as u32];
            each_core(round, &[Step::call("copy_next", args)]);
        }
        each_core(round, &[Step::Repeat(1, self.placed.steps.clone())]);
        round.end_step(
            epilogue.block_bytes(buffers.sums.rows),
            tiles.iter().map(|tile| epilogue.block(tile)).collect(),
        );
    }

    fn term(&self, round: &mut Round, column: &Column, pass: usize, term: usize) {
        for (first, kind, count) in self.tiling.each_slab(self.product) {
            let patch = &self.tiling.slabs[kind].0;
            let bytes =
                self.tiling.split[0] * self.product.messages(patch) * self.product.message_bytes();
            let multiply = |round: &mut Round| {
                self.along_rows(
                    round,
                    column,
                    pass,
                    bytes,
                    std::slice::from_ref(&self.slabs[kind].1),
                );
            };
            if self.tiling.buffers.keeps_patch {
                return multiply(round);
            }
            round.repeat(count, patch.pitch[1] / 4, |round| {
                self.fetch(round, &self.tiles(column, pass), term, first, kind);
                multiply(round);
            });
        }
    }
}
