//! A stage: what the planners hand to the linker.
//!
//! The routes never change. Each column has a pipe from DDR through its memory tile to all of its
//! cores, and each row has one to all of its cores. Each column also has a pipe out, through which
//! its cores' blocks return to DDR. A stage lists what goes through each pipe, and each core's
//! script. It starts when the stage before it has written everything.

use std::collections::BTreeMap;

use crate::core_memory::Rings;
use crate::pattern::Pattern;
use crate::script::Step;
use crate::work::Id;

/// Words of a memory tile that buffer a column pipe.
pub(crate) const COLUMN_BUFFER_WORDS: usize = 64 << 10;
/// Words of a memory tile that buffer a row pipe.
pub(crate) const ROW_BUFFER_WORDS: usize = 16 << 10;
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub tensor: Id,
    pub pattern: Pattern,
}

/// How a memory tile rearranges what passes through an input pipe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Inlet {
    /// The words pass in order. The linker fills up the last message, and has the cores discard that.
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
    /// Steps do not go backwards on a pipe.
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
        self.fills.iter().map(|fill| words(&fill.regions)).sum()
    }
}

/// The words in some regions.
pub(crate) fn words<'a>(regions: impl IntoIterator<Item = &'a Region>) -> usize {
    regions.into_iter().map(|region| region.pattern.words()).sum()
}

/// One block from each of some cores of a column, and where its words go.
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
}

impl Stage {
    pub fn new(name: String, rings: Rings) -> Self {
        let (columns, rows, drains, scripts) = Default::default();
        Self { name, rings, columns, rows, drains, scripts, core_cycles: 0, macs: 0 }
    }

    /// Every region that the stage reads.
    pub fn reads(&self) -> impl Iterator<Item = &Region> {
        let feeds = self.columns.values().chain(self.rows.values());
        feeds.flat_map(|feed| &feed.fills).flat_map(|fill| &fill.regions)
    }

    /// Every region that the stage writes.
    pub fn writes(&self) -> impl Iterator<Item = &Region> {
        self.drains.values().flatten().flat_map(|drain| &drain.regions)
    }
}
