//! Running cores ahead of the array, many at a time.
//!
//! A core that has a long run before it waits in a batch while the array goes on for up to
//! [`WINDOW`] cycles, so that others can join it. What is in a batch, and when it runs, depends on
//! simulated time alone. Its cores share nothing, so the number of threads changes no result.

use std::iter::from_fn;
use std::sync::Mutex;

use xdna_array::Tile;

use super::processor::{Processor, State, core_index};
use super::{Machine, Unit};
use crate::core::{DataMemory, Memories, Stop};

/// A run of up to this many cycles, such as lies between two lock requests, is made at once.
const SHORT_RUN: u64 = 64;
/// The longest run. A core that polls its memory sees a change at most this late.
const LONG_RUN: u64 = 16_384;
/// How far the array may pass a core that waits in the batch. Locks keep their own times, so this
/// can only change the order in which DDR and arbiters serve requests that lie this close.
const WINDOW: u64 = 256;
/// Core cycles that pay for starting a thread.
const CYCLES_PER_THREAD: u64 = 12_000;

/// The cores that wait to run.
#[derive(Default)]
pub(super) struct Batch {
    /// A bit for each tile.
    tiles: u64,
    /// The earliest of their clocks.
    earliest: u64,
}

impl Batch {
    fn contains(&self, tile: Tile) -> bool {
        self.tiles >> tile.index() & 1 != 0
    }

    fn add(&mut self, tile: Tile, clock: u64) {
        self.earliest = if self.tiles == 0 { clock } else { self.earliest.min(clock) };
        self.tiles |= 1 << tile.index();
    }

    pub(super) fn remove(&mut self, tile: Tile) {
        self.tiles &= !(1 << tile.index());
    }

    /// Whether the batch must run before this event. Firmware never passes a core.
    pub(super) fn is_due(&self, event: Option<(u64, Unit)>) -> bool {
        let passes = |(cycle, unit)| match unit {
            Unit::FIRMWARE => cycle >= self.earliest,
            _ => cycle >= self.earliest + WINDOW,
        };
        self.tiles != 0 && event.is_none_or(passes)
    }
}

/// Decides how many threads run a batch. On a busy host a new thread may come only after the work is
/// done, and must still be waited for, so the next batches then run alone.
pub(super) struct Crew {
    most: usize,
    /// Batches still to run alone.
    alone: u32,
    /// How many will after the next disappointment.
    penalty: u32,
}

impl Crew {
    /// At most `threads`, or with 0, one for each processor.
    pub(super) fn new(threads: usize) -> Self {
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        Self { most: if threads == 0 { processors() } else { threads }, alone: 0, penalty: 0 }
    }

    fn size(&mut self, useful: usize) -> usize {
        let alone = self.alone > 0;
        self.alone -= u32::from(alone && useful > 1);
        if alone { 1 } else { self.most.min(useful) }
    }

    fn judge(&mut self, helped: bool) {
        self.alone = if helped { 0 } else { self.penalty };
        self.penalty = if helped { self.penalty / 2 } else { (2 * self.penalty + 1).min(63) };
    }
}

fn data_memory(bytes: &mut [u8]) -> &mut DataMemory {
    bytes.try_into().expect("a core tile has 64 KiB")
}

fn run(processor: &mut Processor, memories: Memories<'_>, cycles: u64) {
    let bound = processor.core.clock() + cycles;
    processor.state = State::Ahead(processor.core.run(memories, bound));
}

fn run_long(processor: &mut Processor, memory: &mut [u8]) {
    let start = processor.core.clock();
    run(processor, Memories::own(data_memory(memory)), LONG_RUN);
    processor.last_run = processor.core.clock() - start;
}

impl Machine<'_> {
    /// Runs a core to its next stop, or a little way and then leaves it in the batch.
    pub(super) fn run_core(&mut self, tile: Tile) {
        let array = &mut *self.array;
        let processor = &mut array.processors[core_index(tile)];
        if processor.shares_memory {
            let mut sides = [None, None, None, None];
            let windows = [0, 1, 2, 3].map(|window| tile.core_window(window));
            for (owner, memory) in Tile::all().zip(&mut array.memories) {
                if let Some(side) = windows.iter().position(|&window| window == Some(owner)) {
                    sides[side] = Some(data_memory(memory));
                }
            }
            let [south, west, north, own] = sides;
            let own = own.expect("the tile is a core's");
            run(processor, Memories::all(own, [south, west, north]), LONG_RUN);
        } else {
            run(
                processor,
                Memories::own(data_memory(&mut array.memories[tile.index()])),
                SHORT_RUN,
            );
            if processor.state == State::Ahead(Ok(Stop::Bound)) {
                processor.state = State::Ready;
                return array.batch.add(tile, processor.core.clock());
            }
        }
        array.agenda.wake(Unit::core(tile), processor.core.clock());
    }

    pub(super) fn run_batch(&mut self) {
        let array = &mut *self.array;
        let batch = std::mem::take(&mut array.batch);
        let memories = Tile::all().zip(&mut array.memories).filter(|(tile, _)| tile.row() >= 2);
        let cores = memories.zip(&mut array.processors);
        let jobs: Vec<_> = cores.filter(|((tile, _), _)| batch.contains(*tile)).collect();
        let expected: u64 = jobs.iter().map(|(_, processor)| processor.last_run).sum();
        let count = jobs.len();
        let threads = array.crew.size(count.min((expected / CYCLES_PER_THREAD) as usize));
        let jobs = Mutex::new(jobs.into_iter());
        let next = || jobs.lock().ok()?.next();
        let work =
            || from_fn(next).map(|((_, memory), processor)| run_long(processor, memory)).count();
        let own_share = std::thread::scope(|scope| {
            for _ in 1..threads {
                // A thread that cannot be started leaves its share to the others.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work()
        });
        if threads > 1 {
            array.crew.judge(own_share < count);
        }
        for tile in Tile::all().filter(|&tile| batch.contains(tile)) {
            array.agenda.wake(Unit::core(tile), array.processors[core_index(tile)].core.clock());
        }
    }
}
