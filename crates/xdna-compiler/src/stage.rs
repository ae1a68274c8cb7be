//! A stage: what the planners hand to the schedule.
//!
//! The routes never change. Each column has a pipe from DDR through its memory tile to all of its
//! cores, and each row has one to all of its cores. Each column also has a pipe out, through which
//! its cores' blocks return to DDR. A stage lists what goes through each pipe, and each core's
//! script. It sees all that earlier stages wrote, and never reads what it writes itself.

use std::collections::BTreeMap;

use xdna_array::Task;

use crate::core_memory::{Pipe, Rings};
use crate::pattern::Pattern;
use crate::script::Step;
use crate::work::Id;

/// Words of a memory tile that the slots of a column pipe take, unless those replayed need more.
pub(crate) const COLUMN_BUFFER_WORDS: usize = 64 << 10;
/// Words of a memory tile that the slots of a row pipe may take.
pub(crate) const ROW_BUFFER_WORDS: usize = 8 << 10;
/// The most words of one slot, on either pipe. A row pipe's buffer grows to hold two.
pub(crate) const MAX_SLOT_WORDS: usize = 16 << 10;
/// Words of a memory tile that buffer one core's blocks. Blocks of half as many, or fewer, leave
/// while the next arrives.
pub(crate) const BLOCK_BUFFER_WORDS: usize = (12 << 10) - 256;
/// The most times that a column pipe may send the same slots.
pub(crate) const MAX_REPLAY: usize = 8;
/// The slots that are replayed together. Each is refilled as soon as it has been sent for the last
/// time, so more of them hide more of the refilling.
pub(crate) const REPLAYED_SLOTS: usize = 4;
/// The most takes of one [`Drain`].
pub(crate) const MAX_TAKES: usize = 8;

/// Words of a tensor in DDR. The pattern may have any loops, and stays within the tensor's bytes
/// rounded up to a word. Three loops over runs of at least 16 words cost least.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub tensor: Id,
    pub pattern: Pattern,
}

/// How a memory tile rearranges what passes through an input pipe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Inlet {
    /// The words pass in order. The schedule fills up the last message, and has the cores discard that.
    Stream,
    /// The words fill one slot after another by `write`, and go on to the cores by `read`, as whole
    /// messages. Each pattern must fit one descriptor, and two slots the buffer. A column pipe may
    /// send every [`REPLAYED_SLOTS`] slots `replay` times.
    Slots { write: Pattern, read: Pattern, replay: usize },
}

/// Data that enters a pipe.
#[derive(Clone, Debug)]
pub(crate) struct Fill {
    /// Orders the work of all pipes: a drain needs only the fills of its own and earlier steps.
    /// Steps do not go backwards on a pipe. Within a step, cores take both pipes at an even pace,
    /// to within half a ring, unless one pipe's share fits its ring or four shim tasks.
    pub step: usize,
    pub regions: Vec<Region>,
}

/// An input pipe in one stage. Consecutive fills that differ by constant offsets share descriptors.
#[derive(Clone, Debug)]
pub(crate) struct Feed {
    pub inlet: Inlet,
    pub fills: Vec<Fill>,
}

impl Feed {
    /// The words that enter it.
    pub fn words(&self) -> usize {
        words(self.regions())
    }

    pub fn regions(&self) -> impl DoubleEndedIterator<Item = &Region> {
        self.fills.iter().flat_map(|fill| &fill.regions)
    }

    /// The words that each core on the pipe receives, without padding.
    pub fn delivered(&self) -> usize {
        match &self.inlet {
            Inlet::Stream => self.words(),
            Inlet::Slots { write, read, replay } => {
                self.words() / write.words() * read.words() * replay
            }
        }
    }

    /// The words that would fill up its last message.
    pub fn padding(&self, message_words: usize) -> usize {
        self.delivered().next_multiple_of(message_words) - self.delivered()
    }

    /// The last step in which it sends anything to the cores.
    pub fn last_step(&self) -> Option<usize> {
        let replay = if let Inlet::Slots { replay, .. } = self.inlet { replay } else { 1 };
        Some(self.fills.last()?.step + replay - 1)
    }
}

/// The words in some regions.
pub(crate) fn words<'a>(regions: impl IntoIterator<Item = &'a Region>) -> usize {
    regions.into_iter().map(|region| region.pattern.words()).sum()
}

/// One block from each of some cores of a column, and where its words go.
///
/// After `place`, a drain may go to a buffer in the memory tile. It then takes whole blocks, each
/// take to one region. A drain with no takes follows such drains, and writes one word to DDR when
/// they have finished.
#[derive(Clone, Debug)]
pub(crate) struct Drain {
    /// As [`Fill::step`].
    pub step: usize,
    /// The size of each block: whole out messages, and at most [`BLOCK_BUFFER_WORDS`].
    pub block_words: usize,
    /// A core's row, and words of its block that fit one descriptor. A core that is not named sends
    /// no block.
    pub takes: Vec<(u8, Pattern)>,
    /// Where the taken words go, in order.
    pub regions: Vec<Region>,
}

/// The runs of drains that differ only in their regions, and so share the memory tile's tasks.
pub(crate) fn groups(drains: &[Drain]) -> impl Iterator<Item = &[Drain]> {
    let alike = drains.chunk_by(|a, b| a.block_words == b.block_words && a.takes == b.takes);
    alike.flat_map(|alike| alike.chunks(Task::MAX_RUNS as usize))
}

/// A copy from DDR to a buffer in a memory tile, for a column pipe that reads only from there.
#[derive(Clone, Debug)]
pub(crate) struct Prefetch {
    pub buffer: Id,
    /// They fill the buffer from its start.
    pub regions: Vec<Region>,
}

/// One pass of the array over some tensors.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    /// What it computes, in words: the fused operators and the result's name and shape.
    pub name: String,
    pub rings: Rings,
    /// The column pipes in use, by column.
    pub columns: BTreeMap<u8, Feed>,
    /// The row pipes in use, by row.
    pub rows: BTreeMap<u8, Feed>,
    /// By column.
    pub drains: BTreeMap<u8, Vec<Drain>>,
    /// The script of each working core, by column and row. It consumes all that its column and row
    /// are fed, and sends whole blocks. A core with one fed pipe and no script discards what comes.
    /// The fewer columns and rows an artifact's stages use, the less it has to load.
    pub scripts: BTreeMap<(u8, u8), Vec<Step>>,
    /// Roughly how many cycles the busiest core computes.
    pub core_cycles: u64,
    /// The multiply-accumulates that the graph asks of it.
    pub macs: u64,
    /// From `segment`, by row: the scripts of this stage and some later ones, which its row pipe
    /// carries first.
    pub pages: BTreeMap<u8, Region>,
    /// From `place`, by column.
    pub prefetches: BTreeMap<u8, Prefetch>,
}

impl Stage {
    pub fn new(name: String, rings: Rings) -> Self {
        let (columns, rows, drains, scripts, pages, prefetches) = Default::default();
        Self {
            name,
            rings,
            columns,
            rows,
            drains,
            scripts,
            core_cycles: 0,
            macs: 0,
            pages,
            prefetches,
        }
    }

    /// Each feed, with its route and the column or row that it serves.
    pub fn feeds(&self) -> impl Iterator<Item = (Pipe, u8, &Feed)> {
        let rows = self.rows.iter().map(|(&row, feed)| (Pipe::Row, row, feed));
        rows.chain(self.columns.iter().map(|(&column, feed)| (Pipe::Column, column, feed)))
    }

    /// The feeds that reach a core, each with its route.
    pub fn feeds_of(&self, (column, row): (u8, u8)) -> impl Iterator<Item = (Pipe, &Feed)> {
        let feeds = [(Pipe::Column, self.columns.get(&column)), (Pipe::Row, self.rows.get(&row))];
        feeds.into_iter().filter_map(|(route, feed)| Some((route, feed?)))
    }

    /// Every region that the stage reads.
    pub fn reads(&self) -> impl Iterator<Item = &Region> {
        let prefetched = self.prefetches.values().flat_map(|prefetch| &prefetch.regions);
        let fed = self.feeds().flat_map(|(.., feed)| feed.regions());
        self.pages.values().chain(prefetched).chain(fed)
    }

    /// Every region that the stage writes.
    pub fn writes(&self) -> impl Iterator<Item = &Region> {
        self.drains.values().flatten().flat_map(|drain| &drain.regions)
    }

    /// Every region that the stage reads or writes.
    pub fn regions_mut(&mut self) -> impl Iterator<Item = &mut Region> {
        let fills = self.columns.values_mut().chain(self.rows.values_mut());
        let fills = fills.flat_map(|feed| &mut feed.fills).map(|fill| &mut fill.regions);
        let drains = self.drains.values_mut().flatten().map(|drain| &mut drain.regions);
        let prefetches = self.prefetches.values_mut().map(|prefetch| &mut prefetch.regions);
        fills.chain(drains).chain(prefetches).flatten().chain(self.pages.values_mut())
    }
}
