//! An input pipe: the shim's reads, and the memory tile's ring or buffers on the way to the cores.

use xdna_array::{LOCK_MAX, Task as Push, TileKind, artifact};

use super::clock::Clock;
use super::replay::{LEAD, Panel};
use super::{Tasks, chains};
use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::ir::schedule::{Areas, Dma, End, Lock, Phase, Ring, Task, Time, Transfer};
use crate::passes::place::PREFETCH_LEAD;
use crate::pattern::Pattern;
use crate::stage::{Feed, MAX_REPLAY, Prefetch, REPLAYED_SLOTS, Region, Stage, words};

pub(super) struct Inlet<'a> {
    route: Pipe,
    ring: Ring,
    areas: &'a Areas,
    /// The ring's work for the channel that fills it, and for the one that empties it.
    sides: [Side; 2],
    /// Each task that sends from a buffer, with its stage.
    buffer_reads: Vec<(usize, usize)>,
}

/// One channel's work on a ring. Its tasks are counted out only if the channel has other work to do
/// afterwards, since a ring that goes round for ever costs firmware nothing more.
struct Side {
    dma: Dma,
    /// The slots that counted tasks have passed.
    passed: usize,
    /// The stage, the slots and the end of each feed that has no task yet.
    waiting: Vec<(usize, usize, End)>,
}

impl<'a> Inlet<'a> {
    /// The pipe that enters at a column, if the phase uses it.
    pub fn new(phase: &'a Phase, route: Pipe, column: u8) -> Option<Self> {
        let side = |dma| Side { dma, passed: 0, waiting: Vec::new() };
        let sides = [Dma::Receive(route), Dma::Send(route)].map(side);
        let (ring, areas) = (phase.ring(route, column)?, &phase.tiles[&column]);
        Some(Self { route, ring, areas, sides, buffer_reads: Vec::new() })
    }

    /// Adds a stage's tasks. `end` shows that the stage has emptied the column pipe.
    pub fn feed(&mut self, tasks: &mut Tasks, stage: &Stage, end: End) -> Result<()> {
        let (column, is_row) = (tasks.column, self.route == Pipe::Row);
        if let Some(page) = stage.pages.get(&column).filter(|_| is_row) {
            self.page(tasks, page)?;
        }
        if let Some(prefetch) = stage.prefetches.get(&column).filter(|_| !is_row) {
            self.prefetch(tasks, prefetch, end)?;
        }
        match if is_row { &stage.rows } else { &stage.columns }.get(&column) {
            None => Ok(()),
            Some(feed) if feed.regions().all(|region| tasks.buffers.in_tile(region)) => {
                self.send_buffers(tasks, feed, end)
            }
            Some(feed) => self.stream(tasks, feed, end),
        }
    }

    /// Leaves the ring going round, if it has work left.
    pub fn finish(self, tasks: &mut Tasks) -> Result<()> {
        for side in &self.sides {
            if let Some(&(stage, ..)) = side.waiting.first() {
                let transfers = self.circle(tasks, side)?;
                tasks.push(Task {
                    stage,
                    runs: None,
                    ..tasks.task(side.dma, transfers, 1, End::Phase)
                });
            }
        }
        Ok(())
    }

    fn page(&mut self, tasks: &mut Tasks, page: &Region) -> Result<()> {
        if self.areas.page.is_empty() {
            self.pass(tasks, page.pattern.words(), End::Phase);
        } else {
            let whole = Transfer::new(Pattern::run(self.areas.page.start, page.pattern.words()));
            let ends = [whole.clone().releasing(Lock::Page, 1), whole.acquiring(Lock::Page, 1)];
            for (side, transfer) in self.sides.iter().zip(ends) {
                tasks.push(tasks.task(side.dma, vec![transfer], 1, End::Phase));
            }
            tasks.set(Lock::Page, 0);
        }
        self.read(tasks, [page].into_iter(), |_| 0)
    }

    fn prefetch(&mut self, tasks: &mut Tasks, prefetch: &Prefetch, end: End) -> Result<()> {
        self.count_out(tasks, 0)?;
        let whole = Pattern::run(tasks.in_tile(prefetch.buffer)?.0, words(&prefetch.regions));
        // Whatever had its memory and its lock before was last read that long ago.
        let before = self.buffer_reads.iter().rfind(|read| read.0 + PREFETCH_LEAD < tasks.stage);
        let task = tasks.task(self.sides[0].dma, vec![Transfer::new(whole)], 1, end);
        let task = tasks.push(Task { after: before.map(|read| read.1), ..task });
        tasks.unread.insert(prefetch.buffer, task);
        self.read(tasks, prefetch.regions.iter(), |_| 0)
    }

    /// The first descriptor that reads each buffer waits until that is complete.
    fn send_buffers(&mut self, tasks: &mut Tasks, feed: &Feed, end: End) -> Result<()> {
        self.count_out(tasks, 1)?;
        let dma = self.sides[1].dma;
        for chain in chains::of(dma, feed.regions(), tasks.rings.start_cold()) {
            let mut task = tasks.chained(dma, &chain, end)?;
            for (link, transfer) in chain.links.iter().zip(&mut task.transfers) {
                if let Some(writer) = tasks.unread.remove(&link.tensor) {
                    let ready = Lock::Ready(tasks.in_tile(link.tensor)?.1);
                    tasks.all[writer].transfers[0].release = Some((ready, chain.runs as u8));
                    transfer.acquire = Some((ready, 1));
                    tasks.set(ready, 0);
                }
            }
            self.buffer_reads.push((tasks.stage, tasks.push(task)));
        }
        Ok(())
    }

    fn stream(&mut self, tasks: &mut Tasks, feed: &Feed, end: End) -> Result<()> {
        self.pass(tasks, feed.words(), end);
        let clock = Clock::new(feed.fills.iter().map(|fill| (fill.step, words(&fill.regions))));
        let (slot, slots) = (self.ring.write.words(), self.slots());
        // Nothing in a slot reaches a core until it is full, so it is due with its first word.
        let is_in_place = self.ring.replay > 1 && slots == REPLAYED_SLOTS;
        let ahead = if is_in_place { LEAD } else { slots.saturating_sub(1) };
        let tick = |moved: usize| clock.due((moved - 1) / slot * slot, ahead * slot);
        self.read(tasks, feed.regions(), tick)
    }

    /// Notes words that pass through the ring.
    fn pass(&mut self, tasks: &Tasks, words: usize, end: End) {
        let slots = words / self.ring.write.words();
        self.sides.iter_mut().for_each(|side| side.waiting.push((tasks.stage, slots, end)));
    }

    /// Adds the shim's tasks. `tick` tells when so many words will have moved.
    fn read<'r>(
        &self,
        tasks: &mut Tasks,
        regions: impl Iterator<Item = &'r Region>,
        tick: impl Fn(usize) -> u64,
    ) -> Result<()> {
        let (dma, mut moved) = (Dma::Read(self.route), 0);
        for chain in chains::of(dma, regions, tasks.rings.start_cold()) {
            moved += chain.words();
            let end = End::At(Time { stage: tasks.stage, tick: tick(moved) });
            let task = tasks.chained(dma, &chain, end)?;
            // One task reads constants for as long as they are consecutive, whatever their stages.
            if let Some(last) = tasks.last.get(&dma).map(|&last| &mut tasks.all[last])
                && let (Some(first), Some(second)) = (only_constants(last), only_constants(&task))
                && let Some(both) = chains::joined(first, second, TileKind::Shim.limits())
            {
                (last.transfers[0].pattern, last.end) = (both, end);
            } else {
                tasks.push(task);
            }
        }
        Ok(())
    }

    /// Makes tasks for exactly the slots that one side has waiting.
    fn count_out(&mut self, tasks: &mut Tasks, side: usize) -> Result<()> {
        for (stage, mut slots, end) in std::mem::take(&mut self.sides[side].waiting) {
            while slots > 0 {
                let runs = slots.min(Push::MAX_RUNS as usize);
                let transfers = self.circle(tasks, &self.sides[side])?;
                tasks.extend(Task {
                    stage,
                    ..tasks.task(self.sides[side].dma, transfers, runs, end)
                });
                self.sides[side].passed += runs;
                slots -= runs;
            }
        }
        Ok(())
    }

    /// How many slots the ring has.
    fn slots(&self) -> usize {
        let room = self.areas.rings[self.route as usize].len() / self.ring.slot_words();
        match self.ring.replay {
            1 => room.min(LOCK_MAX.into()),
            _ => (room / REPLAYED_SLOTS).min(2) * REPLAYED_SLOTS,
        }
    }

    /// The chain with which a side goes on round the ring.
    fn circle(&self, tasks: &mut Tasks, side: &Side) -> Result<Vec<Transfer>> {
        let Ring { write, read, replay } = &self.ring;
        let (start, slot) = (self.areas.rings[self.route as usize].start, self.ring.slot_words());
        let (slots, fewest) = (self.slots(), if *replay == 1 { 2 } else { REPLAYED_SLOTS });
        if slots < fewest || *replay > if self.route == Pipe::Column { MAX_REPLAY } else { 1 } {
            return Err(Error::Internal(format!("{:?} does not fit a memory tile", self.ring)));
        }
        let (empty, full) = (Lock::Empty(self.route), Lock::Full(self.route));
        let credits = match (replay, slots) {
            (1, _) => slots,
            (_, REPLAYED_SLOTS) => LEAD,
            _ => REPLAYED_SLOTS,
        };
        tasks.set(empty, credits as u8);
        tasks.set(full, 0);
        let in_slot = |pattern: &Pattern, index: usize| {
            Transfer::new(pattern.simplified().at(start + index * slot + pattern.offset))
        };
        let circling = |pattern, take, give| {
            let transfer = in_slot(pattern, 0).acquiring(take, 1).releasing(give, 1);
            vec![transfer.iterating(slots, slot).after(side.passed)]
        };
        Ok(match side.dma {
            Dma::Receive(_) => circling(write, empty, full),
            _ if *replay == 1 => circling(read, full, empty),
            _ => {
                let panel = Panel { ring: &self.ring, start, empty, full };
                if slots == REPLAYED_SLOTS {
                    panel.in_place(tasks.column)
                } else {
                    panel.in_turns()
                }
            }
        })
    }
}

/// What a task reads, if that is one pattern of the constants, once.
fn only_constants(task: &Task) -> Option<&Pattern> {
    match (&task.transfers[..], task.runs) {
        ([Transfer { buffer: Some(artifact::Buffer::Constants), pattern, .. }], Some(1)) => {
            Some(pattern)
        }
        _ => None,
    }
}
