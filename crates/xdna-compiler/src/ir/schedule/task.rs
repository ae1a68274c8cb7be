//! The work of the DMA channels in shims and memory tiles, and firmware's part in it.

use std::ops::Range;

use xdna_array::{CORE_ROWS, Channel, Iteration, Tile, TileKind, artifact};

use crate::core_memory::Pipe;
use crate::pattern::Pattern;

/// A channel of a column, by its job. Tasks are first queued in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dma {
    /// The memory tile stores what the shim reads for an input pipe.
    Receive(Pipe),
    /// The memory tile sends an input pipe to the cores.
    Send(Pipe),
    /// The shim reads DDR for an input pipe.
    Read(Pipe),
    /// The memory tile stores the blocks of this row's core.
    Join(u8),
    /// The memory tile sends parts of blocks to the shim.
    Take,
    /// The shim writes DDR.
    Write,
}

impl Dma {
    pub fn channel(self, column: u8) -> Channel {
        let (shim, tile) = (Tile::shim(column), Tile::memory(column));
        match self {
            Self::Receive(route) => Channel::s2mm(tile, route as u8),
            Self::Send(route) => Channel::mm2s(tile, route as u8),
            Self::Read(route) => Channel::mm2s(shim, route as u8),
            Self::Join(row) => Channel::s2mm(tile, 2 + row),
            Self::Take => Channel::mm2s(tile, 3),
            Self::Write => Channel::s2mm(shim, 0),
        }
    }

    pub fn kind(self) -> TileKind {
        self.channel(0).tile.kind()
    }

    /// The descriptors that belong to it. A memory tile's even channels reach only the first 24,
    /// and its odd ones the rest.
    pub fn descriptors(self) -> Range<u8> {
        match self {
            Self::Read(Pipe::Column) => 0..6,
            Self::Read(_) => 6..10,
            Self::Write => 10..16,

            Self::Receive(Pipe::Column) => 0..2,
            Self::Send(Pipe::Column) => 2..16,
            Self::Join(0) => 16..20,
            Self::Join(2) => 20..24,

            Self::Receive(_) => 24..26,
            Self::Send(_) => 26..28,
            Self::Join(1) => 28..32,
            Self::Join(_) => 32..36,
            Self::Take => 36..48,
        }
    }
}

/// A lock of a memory tile, by what it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lock {
    /// The empty slots of an input pipe's ring.
    Empty(Pipe),
    /// Its full slots.
    Full(Pipe),
    /// The free halves of a row's part of the block area.
    Free(u8),
    /// The blocks there.
    Blocks(u8),
    /// The pages of script in their own area.
    Page,
    /// The rows that have written their part of the buffer with this pair of locks.
    Stored(u8),
    /// How often the first descriptor that reads that buffer may still run.
    Ready(u8),
}

impl Lock {
    const FIRST_OF_ROWS: u8 = 4;
    const PAGE: u8 = Self::FIRST_OF_ROWS + 2 * CORE_ROWS;
    /// How many pairs there are for buffers.
    pub const PAIRS: u8 = (TileKind::Memory.locks() - Self::PAGE - 1) / 2;

    /// Its number in the tile.
    pub fn number(self) -> u8 {
        match self {
            Self::Empty(route) => 2 * route as u8,
            Self::Full(route) => 2 * route as u8 + 1,
            Self::Free(row) => Self::FIRST_OF_ROWS + 2 * row,
            Self::Blocks(row) => Self::FIRST_OF_ROWS + 2 * row + 1,
            Self::Page => Self::PAGE,
            Self::Stored(pair) => Self::PAGE + 1 + 2 * pair,
            Self::Ready(pair) => Self::PAGE + 2 + 2 * pair,
        }
    }
}

/// What one descriptor does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    /// The DDR that a shim's descriptor addresses. A memory tile's addresses the tile.
    pub buffer: Option<artifact::Buffer>,
    pub pattern: Pattern,
    pub iteration: Iteration,
    /// What it takes from a lock before each run.
    pub acquire: Option<(Lock, u8)>,
    /// What it adds to a lock after each run.
    pub release: Option<(Lock, u8)>,
}

impl Transfer {
    /// Words of a memory tile.
    pub fn new(pattern: Pattern) -> Self {
        Self { buffer: None, pattern, iteration: Iteration::NONE, acquire: None, release: None }
    }

    pub fn acquiring(self, lock: Lock, count: u8) -> Self {
        Self { acquire: Some((lock, count)), ..self }
    }

    pub fn releasing(self, lock: Lock, count: u8) -> Self {
        Self { release: Some((lock, count)), ..self }
    }

    /// Starts each run `step` words after the one before, and over again after `wrap` runs.
    pub fn iterating(self, wrap: usize, step: usize) -> Self {
        if wrap == 1 || step == 0 {
            return self;
        }
        Self { iteration: Iteration { step: step as u32, wrap: wrap as u32, current: 0 }, ..self }
    }

    /// What its descriptor holds after so many runs.
    pub fn after(&self, runs: usize) -> Self {
        let Iteration { wrap, current, .. } = self.iteration;
        let current = ((current as usize + runs) % wrap as usize) as u32;
        Self { iteration: Iteration { current, ..self.iteration }, ..self.clone() }
    }

    /// From the first word of any run to the last.
    pub fn extent(&self) -> Range<usize> {
        let Iteration { step, wrap, .. } = self.iteration;
        self.pattern.offset..self.pattern.end() + (wrap - 1) as usize * step as usize
    }
}

/// A chain of descriptors, queued on a channel.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub column: u8,
    pub dma: Dma,
    /// The first stage of its phase that needs it.
    pub stage: usize,
    pub transfers: Vec<Transfer>,
    /// How often the chain runs. `None` goes round until the channel is reset.
    pub runs: Option<usize>,
    /// A task of the memory tile that must have finished before this is queued.
    pub after: Option<usize>,
    pub end: End,
}

/// How firmware can learn that a task has finished. Only a shim gives tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// By its own token. It can finish once every task that ends earlier has.
    At(Time),
    /// It has finished when this shim task has.
    With(usize),
    /// Only by the end of the phase.
    Phase,
}

/// A point in the order of a phase's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time {
    pub stage: usize,
    /// [`Time::STEP`] for each of the stage's steps.
    pub tick: u64,
}

impl Time {
    pub const STEP: u64 = 1_000_000;
    /// The part of a step over which its fills are spread. Its drains follow.
    pub const FILLS: u64 = 900_000;
}

/// What firmware does for a task, which is named by its place in the phase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Writes its transfers to these descriptors.
    Write { task: usize, descriptors: Vec<u8> },
    /// Queues it, from a descriptor that holds its first transfer.
    Push { task: usize, descriptor: u8, token: bool },
    /// Waits for its token.
    Wait { task: usize },
}

impl Action {
    pub fn task(&self) -> usize {
        let (Self::Write { task, .. } | Self::Push { task, .. } | Self::Wait { task }) = self;
        *task
    }
}
