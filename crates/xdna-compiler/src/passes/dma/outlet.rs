//! A column's way out: blocks that pass through the memory tile to DDR, and blocks that stay there.

use std::ops::Range;

use xdna_array::CORE_ROWS;

use super::clock::Clock;
use super::{Tasks, chains};
use crate::core_memory::{OUT_MESSAGE, Rings, SLOT_ROWS, SUMS_ROW_BYTES};
use crate::error::{Error, Result};
use crate::ir::schedule::{Areas, Dma, End, Lock, Time, Transfer};
use crate::pattern::Pattern;
use crate::stage::{Drain, groups, words};

/// What each [`Lock::Free`] holds when no block is on its way.
pub(crate) const FREE_HALVES: u8 = 2;

pub(super) struct Outlet {
    area: Range<usize>,
    /// The blocks so far that took one half, by row.
    blocks: [usize; CORE_ROWS as usize],
}

impl Outlet {
    pub fn new(areas: &Areas) -> Self {
        Self { area: areas.blocks.clone(), blocks: Default::default() }
    }

    /// Adds the tasks of a stage's drains.
    pub fn drain(&mut self, tasks: &mut Tasks, mut drains: &[Drain]) -> Result<()> {
        let mut time = Time { stage: tasks.stage, tick: 0 };
        while !drains.is_empty() {
            let stays = |drain: &&Drain| tasks.buffers.in_tile(&drain.regions[0]);
            let (kept, rest) = drains.split_at(drains.iter().take_while(stays).count());
            if kept.is_empty() {
                let group = groups(drains).next().expect("there is a drain");
                let end = write(tasks, group, &mut time)?;
                self.pass(tasks, &group[0], group.len(), end)?;
                drains = &drains[group.len()..];
            } else {
                let end = write(tasks, &rest[..1], &mut time)?;
                keep(tasks, kept, end)?;
                drains = &rest[1..];
            }
        }
        Ok(())
    }

    /// Brings `runs` drains like this one to the shim. A block that fits half of its row's part of
    /// the area leaves while the next arrives.
    fn pass(&mut self, tasks: &mut Tasks, drain: &Drain, runs: usize, end: End) -> Result<()> {
        let part = self.area.len() / usize::from(CORE_ROWS);
        if drain.block_words > part {
            return Err(Error::Internal(format!("{drain:?} does not fit a memory tile")));
        }
        let halves = if drain.block_words <= part / 2 { 1 } else { FREE_HALVES };
        let in_block = |row: u8, pattern: &Pattern| {
            let start = self.area.start + usize::from(row) * part + pattern.offset;
            let transfer = Transfer::new(pattern.simplified().at(start));
            let turns = usize::from(FREE_HALVES / halves);
            transfer.iterating(turns, part / 2).after(self.blocks[usize::from(row)])
        };
        let (mut takes, mut rows) = (Vec::new(), Vec::new());
        for (at, (row, pattern)) in drain.takes.iter().enumerate() {
            let (free, full) = (Lock::Free(*row), Lock::Blocks(*row));
            let mut take = in_block(*row, pattern);
            if !rows.contains(row) {
                rows.push(*row);
                // The shim starts on a large first block when half of it has come.
                let whole = Pattern::run(0, drain.block_words);
                let is_split = at == 0 && halves > 1 && pattern.simplified() == whole;
                let pieces = arrivals(tasks.rings, drain.block_words, is_split);
                let mut joins = Vec::from_iter(pieces.iter().map(|piece| in_block(*row, piece)));
                joins[0].acquire = Some((free, halves));
                if let ([first, second], true) = (&pieces[..], is_split) {
                    let run = |piece: &Pattern| Pattern::run(piece.offset, piece.words());
                    takes.push(in_block(*row, &run(first)).acquiring(full, 1));
                    take = in_block(*row, &run(second));
                    joins[0].release = Some((full, 1));
                }
                joins[pieces.len() - 1].release = Some((full, 1));
                take = take.acquiring(full, 1);
                tasks.extend(tasks.task(Dma::Join(*row), joins, runs, end));
            }
            if drain.takes[at + 1..].iter().all(|(later, _)| later != row) {
                take = take.releasing(free, halves);
            }
            takes.push(take);
        }
        tasks.extend(tasks.task(Dma::Take, takes, runs, end));
        if halves == 1 {
            rows.into_iter().for_each(|row| self.blocks[usize::from(row)] += runs);
        }
        Ok(())
    }
}

/// Where the words of a block go as they arrive, in one piece or two. Sums that are sent in place
/// come a slot at a time, with its even blocks before its odd ones.
fn arrivals(rings: Rings, words: usize, is_split: bool) -> Vec<Pattern> {
    const BLOCK_WORDS: usize = OUT_MESSAGE / 4;
    if rings.sums == 0 {
        let count = 1 + usize::from(is_split);
        return (0..count).map(|at| Pattern::run(at * words / count, words / count)).collect();
    }
    let slot = |(at, rows): (usize, usize)| {
        let first = Pattern::run(at * SLOT_ROWS * SUMS_ROW_BYTES / 4, BLOCK_WORDS);
        first.times(rows / 8, 2 * BLOCK_WORDS).times(2, BLOCK_WORDS)
    };
    rings.slot_rows().into_iter().enumerate().take(rings.least_block().0).map(slot).collect()
}

/// Adds the shim's tasks for some drains, and returns what shows that they have finished.
fn write(tasks: &mut Tasks, drains: &[Drain], time: &mut Time) -> Result<End> {
    let clock = Clock::new(drains.iter().map(|drain| (drain.step, words(&drain.regions))));
    let (mut moved, mut end) = (0, End::Phase);
    let regions = drains.iter().flat_map(|drain| &drain.regions);
    for chain in chains::of(Dma::Write, regions, tasks.rings.start_cold()) {
        moved += chain.words();
        // After every fill of its step, and after the column's earlier drains.
        let fills_end = clock.fills_end(moved);
        time.tick = (time.tick.max(fills_end) + 1).min(fills_end - Time::FILLS + Time::STEP - 1);
        end = End::With(tasks.push(tasks.chained(Dma::Write, &chain, End::At(*time))?));
    }
    Ok(end)
}

/// Stores blocks in a buffer of the memory tile. Each row reports to one lock. When all have, a word
/// goes to the shim, so that firmware can learn of it, and the buffer may be read.
fn keep(tasks: &mut Tasks, drains: &[Drain], end: End) -> Result<()> {
    let buffer = drains[0].regions[0].tensor;
    let ((base, locks), mut rows) = (tasks.in_tile(buffer)?, 0);
    for row in 0..CORE_ROWS {
        let patterns = stores(drains, row).into_iter();
        let mut joins: Vec<Transfer> =
            patterns.map(|pattern| Transfer::new(pattern.at(base + pattern.offset))).collect();
        if let Some(last) = joins.last_mut() {
            last.release = Some((Lock::Stored(locks), 1));
            tasks.push(tasks.task(Dma::Join(row), joins, 1, end));
            rows += 1;
        }
    }
    let signal = Transfer::new(Pattern::run(base, 1)).acquiring(Lock::Stored(locks), rows);
    let signal = tasks.push(tasks.task(Dma::Take, vec![signal], 1, end));
    tasks.unread.insert(buffer, signal);
    tasks.set(Lock::Stored(locks), 0);
    Ok(())
}

/// Where a row's blocks go, for drains to a buffer in the memory tile.
pub(crate) fn stores(drains: &[Drain], row: u8) -> Vec<Pattern> {
    let takes = drains.iter().flat_map(|drain| drain.takes.iter().zip(&drain.regions));
    let own = takes.filter(|(take, _)| take.0 == row);
    Pattern::rolled(own.map(|(_, region)| region.pattern.simplified()).collect())
}
