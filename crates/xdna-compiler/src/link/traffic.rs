//! The shim tasks of a stage, each with the time at which it ends.

use std::collections::VecDeque;

use xdna_array::{Op, Task};

use super::memory_tile::{Outlet, Ring};
use super::sweep::{Chain, Chains};
use crate::core_memory::Pipe;
use crate::error::Result;
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Drain, Feed, Inlet, Region, Stage, words};
use crate::work::Work;

/// One shim task.
pub(super) struct Transfer {
    pub chain: Chain,
    /// In steps. It can finish once everything that ends earlier has.
    pub end: f64,
    /// For the first task of a group of drains, what queues the group in the memory tile.
    pub opening: Option<Vec<Op>>,
    /// Whether it is the last task of such a group.
    pub closing: bool,
}

/// What one shim channel does in a stage.
pub(super) struct Traffic {
    pub column: u8,
    pub pipe: Pipe,
    /// For an input pipe, what the memory tile must be running.
    pub ring: Option<Ring>,
    pub transfers: VecDeque<Transfer>,
}

/// The shim descriptors that belong to a pipe.
pub(super) fn descriptors(pipe: Pipe) -> std::ops::Range<u8> {
    match pipe {
        Pipe::Column => 0..6,
        Pipe::Row => 6..10,
        Pipe::Out => 10..16,
    }
}

/// Fills up the last message of each stream, and has the scripts discard that.
pub(super) fn pad_streams(stage: &mut Stage, work: &mut Work) -> Result<()> {
    for (pipe, feeds) in [(Pipe::Column, &mut stage.columns), (Pipe::Row, &mut stage.rows)] {
        let message = stage.rings.message(stage.rings.across(pipe));
        for (&line, feed) in feeds.iter_mut().filter(|(_, feed)| feed.inlet == Inlet::Stream) {
            let bytes = 4 * feed.words();
            let missing = bytes.next_multiple_of(message) - bytes;
            let Some(step) = feed.fills.last().map(|fill| fill.step).filter(|_| missing > 0) else {
                continue;
            };
            let regions =
                vec![Region { tensor: work.zeros()?, pattern: Pattern::run(0, missing / 4) }];
            feed.fills.push(crate::stage::Fill { step, regions });
            for (&(column, row), script) in &mut stage.scripts {
                if line == if pipe == Pipe::Column { column } else { row } {
                    script.push(Step::skip(stage.rings.across(pipe), missing));
                }
            }
        }
    }
    Ok(())
}

/// The bytes that each core on a pipe receives.
pub(super) fn delivered(feed: &Feed) -> usize {
    4 * match &feed.inlet {
        Inlet::Stream => feed.words(),
        Inlet::Slots { write, read, replay } => {
            feed.words() / write.words() * read.words() * replay
        }
    }
}

/// The fills first, since nothing moves until they start.
pub(super) fn of(stage: &Stage) -> Result<Vec<Traffic>> {
    let mut all = Vec::new();
    for (pipe, feeds) in [(Pipe::Row, &stage.rows), (Pipe::Column, &stage.columns)] {
        let message = stage.rings.message(stage.rings.across(pipe)) / 4;
        all.extend(feeds.iter().map(|(&column, feed)| fills(column, pipe, feed, message)));
    }
    for (&column, list) in &stage.drains {
        all.push(drains(column, list)?);
    }
    Ok(all)
}

fn fills(column: u8, pipe: Pipe, feed: &Feed, message: usize) -> Traffic {
    let ring = match feed.inlet.clone() {
        Inlet::Slots { write, read, replay } => Ring { write, read, replay },
        Inlet::Stream => {
            Ring { write: Pattern::run(0, message), read: Pattern::run(0, message), replay: 1 }
        }
    };
    let mut chains = Chains::new(descriptors(pipe).len());
    chains.lists(&feed.fills.iter().map(|fill| &fill.regions[..]).collect::<Vec<_>>());
    let clock = Clock::new(feed.fills.iter().map(|fill| (fill.step, words(&fill.regions))));
    let (slot, mut moved) = (ring.write.words(), 0);
    let transfers = chains.chains.into_iter().map(|chain| {
        moved += chain.words();
        // Nothing in a slot reaches a core until it is full, so the first step in it waits for all.
        let first_in_slot = clock.at((moved - 1) / slot * slot + 1).ceil();
        Transfer { chain, end: clock.at(moved).min(first_in_slot), opening: None, closing: false }
    });
    Traffic { column, pipe, transfers: transfers.collect(), ring: Some(ring) }
}

fn drains(column: u8, drains: &[Drain]) -> Result<Traffic> {
    let clock = Clock::new(drains.iter().map(|drain| (drain.step, words(&drain.regions))));
    let (mut outlet, mut transfers, mut moved) = (Outlet::new(column, drains), VecDeque::new(), 0);
    let alike = drains.chunk_by(|a, b| a.block_words == b.block_words && a.takes == b.takes);
    for group in alike.flat_map(|alike| alike.chunks(Task::MAX_RUNS as usize)) {
        let mut opening = Some(outlet.group(&group[0], group.len() as u32)?);
        let mut chains = Chains::new(descriptors(Pipe::Out).len());
        chains.lists(&group.iter().map(|drain| &drain.regions[..]).collect::<Vec<_>>());
        let count = chains.chains.len();
        for (at, chain) in chains.chains.into_iter().enumerate() {
            moved += chain.words();
            // Just after every fill of the step.
            let end = clock.at(moved).ceil().next_up();
            transfers.push_back(Transfer {
                chain,
                end,
                opening: opening.take(),
                closing: at + 1 == count,
            });
        }
    }
    Ok(Traffic { column, pipe: Pipe::Out, ring: None, transfers })
}

/// Tells the time, in steps, from the words that a pipe has moved.
struct Clock {
    /// Each step, with the words moved before and after it.
    steps: Vec<(usize, usize, usize)>,
}

impl Clock {
    fn new(moves: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut steps: Vec<(usize, usize, usize)> = Vec::new();
        for (step, words) in moves {
            let moved = steps.last().map_or(0, |last| last.2);
            match steps.last_mut() {
                Some(last) if last.0 == step => last.2 += words,
                _ => steps.push((step, moved, moved + words)),
            }
        }
        Self { steps }
    }

    fn at(&self, moved: usize) -> f64 {
        let (step, before, after) = self.steps[self.steps.partition_point(|step| step.2 < moved)];
        step as f64 + (moved - before) as f64 / (after - before) as f64
    }
}
