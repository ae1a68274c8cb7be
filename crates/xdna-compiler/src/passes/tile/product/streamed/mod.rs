//! Products whose A and B both stream past the cores, which multiply them in their rings.
//!
//! Memory tiles cut both into steps. That costs firmware more than a held product does, and the cores
//! less, so it serves large matrices.

mod choice;
mod odd;
mod operands;
mod script;
mod tiling;

use std::collections::BTreeMap;
use std::ops::Range;
use xdna_array::packing::SIDE;

pub(crate) use self::odd::{odd_operands, takes_odd_rows, term_unit};
use self::operands::{Panels, carries_operands};
use self::tiling::{Tiling, Turn};
use super::{Placed, Product, Sink, TILE_COLUMNS};
use crate::error::Result;
use crate::passes::tile::Context;
use crate::passes::tile::cost::{DDR_RATE, MAX_STAGE_CYCLES, check_transfers, strided_rate};
use crate::passes::tile::round::MAX_STAGE_STEPS;
use crate::passes::tile::tiles::region;
use crate::pattern::Pattern;
use crate::routines::Routine;
use crate::script::{STAGE_BYTES, size};
use crate::stage::{Drain, Feed, Fill, Stage, words};
use crate::work::Work;

/// The script memory that each kind of tile may need beside its epilogue, and that the rest may.
const TILE_SCRIPT_BYTES: usize = 96;
const LOOP_SCRIPT_BYTES: usize = 192;

pub(super) struct Plan {
    /// The least estimate of any way to stream the product.
    pub cycles: usize,
    tiling: Tiling,
    /// For whole tiles, and then for shared ones if there are any.
    epilogues: Vec<Placed>,
}

impl Plan {
    /// The quickest tiling that leaves the epilogue room. `None` if the product cannot stream.
    pub fn new(context: &Context, product: &Product) -> Option<Self> {
        let contraction = product.contraction;
        if contraction.window.is_some() || contraction.terms.len() > 1 || !carries_operands(product)
// The last step of A reaches back, and that of packed weights does not.
|| product.problem.packing.is_some() && !product.problem.k.is_multiple_of(SIDE)
        {
            return None;
        }
        let choices = choice::choices(context, product);
        choices.iter().enumerate().find_map(|(rank, choice)| {
            let tiling = choice.tiling;
            let place = |ways| {
                product.epilogue.place(tiling.sums(ways), tiling.free_memory(ways), Sink::Out)
            };
            let ways = [1].into_iter().chain((tiling.ways > 1).then_some(tiling.ways));
            let epilogues: Vec<Placed> = ways.map(place).collect::<Option<_>>()?;
            // The last tile on an odd axis has shifts of its own.
            let kinds = 1 << tiling.problem.odd.iter().filter(|&&is_odd| is_odd).count();
            let each = epilogues.iter().map(|one| size(&one.steps) + kinds * TILE_SCRIPT_BYTES);
            let cycles = choices[rank..].iter().map(|choice| choice.cycles).min()?;
            (each.sum::<usize>() + LOOP_SCRIPT_BYTES <= STAGE_BYTES).then_some(Self {
                cycles,
                tiling,
                epilogues,
            })
        })
    }

    pub fn stages(self, work: &mut Work, product: &Product) -> Result<Vec<Stage>> {
        let Self { tiling, epilogues, .. } = self;
        let each_round = tiling.a_lines + tiling.b_lines + tiling.a_lines.max(tiling.b_lines);
        check_transfers(
            &product.name,
            each_round * product.problem.batches * tiling.passes() * tiling.bands(),
        )?;
        let (panels, routine) = (Panels::new(work, product, tiling)?, script::routine(&tiling));
        Tiled { product, tiling, panels, routine, epilogues }.stages(work)
    }
}

struct Tiled<'a> {
    product: &'a Product<'a>,
    tiling: Tiling,
    panels: Panels<'a>,
    routine: Routine,
    epilogues: Vec<Placed>,
}

/// The batches, passes and bands of a stage.
type Share = [Range<usize>; 3];

impl Tiled<'_> {
    fn stages(&self, work: &mut Work) -> Result<Vec<Stage>> {
        let counts = [self.tiling.problem.batches, self.tiling.passes(), self.tiling.bands()];
        // A loop is cut only when the loops inside it are whole.
        let slowest = self.tile_cycles(1) * self.tiling.rings.layout.slowdown();
        let mut room = (MAX_STAGE_CYCLES / slowest).clamp(1, MAX_STAGE_STEPS);
        room = room.next_multiple_of(self.tiling.replay);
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

    fn epilogue(&self, ways: usize) -> &Placed {
        &self.epilogues[usize::from(ways > 1)]
    }

    fn tile_cycles(&self, ways: usize) -> usize {
        let finishing = self.epilogue(ways).cycles.max(self.block_bytes(ways) / 8);
        self.tiling.problem.steps() * self.tiling.step_cycles(ways) + finishing
    }

    fn block_bytes(&self, ways: usize) -> usize {
        self.product.epilogue.block_bytes(self.tiling.sums(ways).rows.max(self.tiling.rings.sums))
    }

    fn stage(&self, work: &mut Work, share: &Share) -> Result<Stage> {
        let (tiling, size) = (&self.tiling, self.product.epilogue.output.size());
        let mut stage = Stage::new(self.product.name.clone(), tiling.rings);
        let [batches, passes, bands] = share.clone();
        let rounds = batches.flat_map(|batch| passes.clone().map(move |pass| (batch, pass)));
        let rounds =
            rounds.flat_map(|(batch, pass)| bands.clone().map(move |band| (batch, pass, band)));
        // Crossed, all columns would then write to one DRAM channel, so each starts with another core.
        let [down, _] = self.product.epilogue.output.inner().1;
        let is_aliased = strided_rate(TILE_COLUMNS * size, down * size) < DDR_RATE;
        let (mut a_feeds, mut b_feeds) = (BTreeMap::new(), BTreeMap::new());
        for (step, (batch, pass, band)) in rounds.enumerate() {
            let all_rows = (0..tiling.a_lines).map(|line| tiling.rows_of(band, line));
            let all_rows: Vec<_> = all_rows.take_while(|rows| !rows.is_empty()).collect();
            let turns: Vec<_> =
                (0..tiling.b_lines).map_while(|line| tiling.turn(pass, line)).collect();
            for (line, rows) in (0..).zip(&all_rows) {
                let empty = || Feed { inlet: self.a_inlet(), fills: Vec::new() };
                let regions = self.a_regions(batch, rows);
                a_feeds.entry(line).or_insert_with(empty).fills.push(Fill { step, regions });
            }
            for (line, turn) in (0..).zip(&turns).filter(|_| band.is_multiple_of(tiling.replay)) {
                let empty = || Feed { inlet: self.panels.inlet(), fills: Vec::new() };
                let regions = self.panels.regions(work, batch, turn.columns.start)?;
                b_feeds.entry(line).or_insert_with(empty).fills.push(Fill { step, regions });
            }
            let lines = turns.len();
            let by_column: Vec<Drain> = if tiling.rings.crossed {
                let drain = |(column, rows)| {
                    let mut turns = turns.clone();
                    turns.rotate_left(if is_aliased { column % lines } else { 0 });
                    self.drain(step, batch, rows, &turns)
                };
                all_rows.chunks(1).enumerate().map(drain).collect()
            } else {
                turns.chunks(1).map(|turns| self.drain(step, batch, &all_rows, turns)).collect()
            };
            for (column, drain) in (0..).zip(by_column) {
                stage.macs += (words(&drain.regions) * 4 / size * self.product.depth) as u64;
                stage.drains.entry(column).or_default().push(drain);
            }
            stage.core_cycles += self.tile_cycles(turns[0].ways) as u64;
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
    /// or past the edge. One of the two lists has one item.
    fn drain(&self, step: usize, batch: usize, all_rows: &[Range<usize>], turns: &[Turn]) -> Drain {
        let result = &self.product.epilogue.output;
        let words = |elements: usize| elements * result.size() / 4;
        let (mut takes, mut regions) = (Vec::new(), Vec::new());
        for Turn { line, columns, ways, way } in turns {
            // The first row and the number of rows, of each run of tiles that follow on evenly.
            let mut runs: Vec<(usize, usize)> = Vec::new();
            for (a_line, rows) in all_rows.iter().enumerate() {
                let core = if self.tiling.rings.crossed { *line } else { a_line };
                let first = self.tiling.first_row(rows) + way;
                let [top, end] =
                    [rows.start, rows.end].map(|row| row.saturating_sub(first).div_ceil(*ways));
                let left = columns.start - self.product.first_column(columns.start);
                let row = Pattern::run(words(top * TILE_COLUMNS + left), words(columns.len()));
                takes.push((core as u8, row.times(end - top, words(TILE_COLUMNS))));
                match runs.last_mut() {
                    Some((start, count)) if *start + *count * ways == first + top * ways => {
                        *count += end - top;
                    }
                    _ => runs.push((first + top * ways, end - top)),
                }
            }
            regions.extend(runs.into_iter().map(|(start, count)| {
                let first = operands::locate(result, batch, start, columns.start);
                region(result, first, columns.len(), &[(count, ways * result.inner::<2>().1[0])])
            }));
        }
        let block_words = self.block_bytes(turns[0].ways) / 4;
        Drain { step, block_words, takes, regions }
    }
}
