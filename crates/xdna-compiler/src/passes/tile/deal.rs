//! Chooses the cores for some jobs, and deals the tiles out to them as stages.
//!
//! A column works in rounds. Its pipe brings one tile for each of its cores, which takes its own
//! and passes over the others. Then each sends a block.

use std::cmp::Reverse;
use std::ops::Range;

use xdna_array::{CORE_ROWS, TileKind};

use super::cost::{INTAKE_RATE, Load, MAX_STAGE_CYCLES, PIPE_RATE, check_transfers};
use super::job::{BY_COLUMN, Job};
use super::tiles::{Walk, joined};
use crate::core_memory::{OUT_MESSAGE, Pipe, Rings};
use crate::error::Result;
use crate::script::{self, Step};
use crate::stage::{Drain, Feed, Fill, Inlet, MAX_TAKES, Stage};

/// Keeps a stage's stream inside a command.
const MAX_STAGE_DESCRIPTORS: usize = 32 << 10;

/// What some jobs ask for in all.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub read_bytes: usize,
    pub write_bytes: usize,
    pub cycles: usize,
    /// The tensors that a tile writes.
    pub results: usize,
    /// The most tiles that there could be.
    pub tiles: usize,
}

impl Demand {
    /// To write one tensor of `bytes`, from as many.
    pub fn moving(bytes: usize, cycles: usize) -> Self {
        Self { read_bytes: bytes, write_bytes: bytes, cycles, results: 1, tiles: usize::MAX }
    }
}

/// The cores of a stage: a rectangle from the south-west corner.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    columns: usize,
    rows: usize,
}

impl Grid {
    /// The quickest grid on at most `columns`. Powers of two divide the usual shapes evenly.
    pub fn for_demand(demand: Demand, columns: u8) -> Self {
        Self::quickest(demand, 1, columns)
    }

    /// The same for a map among other kernels. Unless it is tiny it takes every column, so that each
    /// keeps the rows that it had, in its memory tile.
    pub fn keeping_rows(demand: Demand, columns: u8) -> Self {
        let is_worthwhile = demand.tiles >= columns.into() && demand.read_bytes >= 16 << 10;
        Self::quickest(demand, if is_worthwhile { columns } else { 1 }, columns)
    }

    fn quickest(demand: Demand, fewest: u8, columns: u8) -> Self {
        let Demand { read_bytes, write_bytes, cycles, results, tiles } = demand;
        let time = |grid: &Self| {
            let in_cores = cycles + read_bytes / INTAKE_RATE + write_bytes / PIPE_RATE;
            let load = Load {
                core: in_cores / grid.cores().min(tiles),
                pipe_bytes: read_bytes.max(write_bytes) / grid.columns.min(tiles),
                ddr_bytes: read_bytes + write_bytes,
                transfers: grid.columns * (1 + grid.rows * results / 4),
            };
            load.cycles()
        };
        let up_to = |most: usize| [1, 2, 4, 8].map(|count: usize| count.min(most));
        let rows = up_to(usize::from(CORE_ROWS).min(MAX_TAKES / results));
        let grids = up_to(columns.into()).map(|columns| rows.map(|rows| Self { columns, rows }));
        grids
            .into_iter()
            .flatten()
            .filter(|grid| grid.columns >= fewest.into())
            .min_by_key(time)
            .expect("one core is a grid")
    }

    fn cores(self) -> usize {
        self.columns * self.rows
    }

    /// The size of tile, at most `most`, that spreads `total` evenly over the fewest rounds.
    pub fn share(self, total: usize, most: usize) -> usize {
        total.div_ceil(total.div_ceil(most * self.cores()) * self.cores())
    }

    /// The stages that do `jobs`, unless the script of one alone is too long.
    pub fn stages(self, name: &str, jobs: &[Job]) -> Result<Option<Vec<Stage>>> {
        let all: usize = jobs.iter().map(|job| job.tiles().saturating_mul(descriptors(job))).sum();
        check_transfers(name, all)?;
        let mut stages = Vec::new();
        let mut dealer = Dealer::new(self, name);
        for job in jobs {
            let rounds = (MAX_STAGE_CYCLES / tile_cycles(job)).max(1);
            let most = (MAX_STAGE_DESCRIPTORS / descriptors(job)).clamp(1, rounds * self.cores());
            for first in (0..job.tiles()).step_by(most) {
                let tiles = first..job.tiles().min(first + most);
                if !dealer.deal(job, tiles.clone()) {
                    stages.push(std::mem::replace(&mut dealer, Dealer::new(self, name)).stage);
                    if !dealer.deal(job, tiles) {
                        return Ok(None);
                    }
                }
            }
        }
        stages.push(dealer.stage);
        Ok(Some(stages))
    }
}

fn tile_bytes(job: &Job) -> usize {
    4 * job.reads.iter().map(|walk| walk.region.pattern.words()).sum::<usize>()
}

fn tile_cycles(job: &Job) -> usize {
    job.cycles + tile_bytes(job) / INTAKE_RATE + job.sent / PIPE_RATE
}

/// The most shim descriptors that a tile takes: a loop that one cannot hold is unrolled.
fn descriptors(job: &Job) -> usize {
    let each = |walk: &Walk| {
        let (mut pattern, mut count) = (walk.region.pattern.simplified(), 1);
        while pattern.fit(TileKind::Shim.limits()).is_none() {
            count *= pattern.dims.pop().expect("one word fits a descriptor").0;
        }
        count
    };
    job.reads.iter().chain(job.writes.iter().map(|(walk, _)| walk)).map(each).sum()
}

/// A stage that is being filled.
struct Dealer {
    grid: Grid,
    stage: Stage,
    descriptors: usize,
    /// The cycles that each column has been given.
    loads: Vec<usize>,
}

impl Dealer {
    fn new(grid: Grid, name: &str) -> Self {
        let stage = Stage::new(name.to_owned(), Rings::STANDARD);
        Self { grid, stage, descriptors: 0, loads: vec![0; grid.columns] }
    }

    /// Adds consecutive tiles of a job, if there is room.
    fn deal(&mut self, job: &Job, tiles: Range<usize>) -> bool {
        let rows = self.grid.rows;
        let mut columns: Vec<usize> = (0..self.grid.columns).collect();
        columns.sort_by_key(|&column| self.loads[column]);
        let (rounds, count) = (tiles.len().div_ceil(rows), columns.len());
        let edge = |at: usize| tiles.end.min(tiles.start + (rounds * at).div_ceil(count) * rows);
        let shares = (0..count).map(|at| edge(at)..edge(at + 1)).filter(|share| !share.is_empty());
        let shares: Vec<(usize, Range<usize>)> = columns.into_iter().zip(shares).collect();

        let (mut scripts, mut loads) = (Vec::new(), self.loads.clone());
        for (column, share) in &shares {
            loads[*column] += share.len().div_ceil(rows) * tile_cycles(job);
            for row in 0..rows {
                let core = (*column as u8, row as u8);
                let mut script = self.stage.scripts.get(&core).cloned().unwrap_or_default();
                script.extend(core_script(job, share.len(), rows, row));
                scripts.push((core, script));
            }
        }
        let busiest = loads.iter().copied().max().unwrap_or(0);
        let descriptors = self.descriptors + tiles.len() * descriptors(job);
        let is_full = descriptors > MAX_STAGE_DESCRIPTORS || busiest > MAX_STAGE_CYCLES;
        if is_full && self.descriptors > 0
            || scripts.iter().any(|(_, script)| script::size(script) > script::STAGE_BYTES)
        {
            return false;
        }
        self.stage.scripts.extend(scripts);
        self.stage.core_cycles = busiest as u64;
        (self.descriptors, self.loads) = (descriptors, loads);
        for (column, share) in shares {
            self.route(job, column as u8, share);
        }
        true
    }

    /// Adds the fills and drains of one column's tiles.
    fn route(&mut self, job: &Job, column: u8, tiles: Range<usize>) {
        // The longest loop goes innermost, where its tiles share descriptors.
        let mut axes: Vec<usize> = (0..job.counts.len()).collect();
        axes.sort_by_key(|&axis| Reverse((job.counts[axis], axis)));
        let region = |walk: &Walk, mut tile: usize| {
            let mut region = walk.region.clone();
            for &axis in &axes {
                region.pattern.offset += tile % job.counts[axis] * walk.steps[axis];
                tile /= job.counts[axis];
            }
            region
        };
        let drains = self.stage.drains.entry(column).or_default();
        let mut fills = vec![Fill { step: drains.len(), regions: job.shared.clone() }];
        for first in tiles.clone().step_by(self.grid.rows) {
            let (step, round) = (drains.len(), first..tiles.end.min(first + self.grid.rows));
            let reads = |tile| job.reads.iter().map(|walk| region(walk, tile)).collect();
            fills.extend(round.clone().map(|tile| Fill { step, regions: reads(tile) }));
            let block_words = job.sent.next_multiple_of(OUT_MESSAGE) / 4;
            let mut drain = Drain { step, block_words, takes: Vec::new(), regions: Vec::new() };
            for (walk, valid) in &job.writes {
                drain.takes.extend((0..round.len() as u8).map(|row| (row, valid.clone())));
                drain
                    .regions
                    .extend(joined(round.clone().map(|tile| region(walk, tile)).collect()));
            }
            drains.push(drain);
        }
        fills.retain(|fill| !fill.regions.is_empty());
        if !fills.is_empty() {
            let empty = || Feed { inlet: Inlet::Stream, fills: Vec::new() };
            self.stage.columns.entry(column).or_insert_with(empty).fills.extend(fills);
        }
    }
}

/// What the core in `row` does when a column of `rows` cores has so many tiles of a job.
fn core_script(job: &Job, tiles: usize, rows: usize, row: usize) -> Vec<Step> {
    let skip = |pipe, bytes: usize| (bytes > 0).then(|| Step::skip(pipe, bytes));
    let pass_over = |tiles: usize| skip(BY_COLUMN, tiles * tile_bytes(job));
    // Work that is a body of its own is stored once for the whole rounds and the last.
    let works_in_both = tiles > rows && row < tiles % rows;
    let round = |tiles: usize| -> Vec<Step> {
        if row >= tiles {
            return Vec::from_iter(pass_over(tiles));
        }
        let mut work = job.work.clone();
        work.extend(skip(Pipe::Out, job.sent.next_multiple_of(OUT_MESSAGE) - job.sent));
        let work = if works_in_both { vec![Step::Repeat(1, work)] } else { work };
        let after = pass_over(tiles - row - 1).into_iter().chain(work);
        pass_over(row).into_iter().chain(job.intake.iter().cloned()).chain(after).collect()
    };
    let whole = match tiles / rows {
        1 => round(rows),
        rounds => vec![Step::Repeat(rounds as u32, round(rows))],
    };
    [job.setup.clone(), whole, round(tiles % rows)].concat()
}
