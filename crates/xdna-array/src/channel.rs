//! DMA channels, and their control and queue words.

use std::fmt;
use std::ops::Range;

use crate::error::in_range;
use crate::{FieldError, Register, Tile, TileKind};

/// Tasks that a channel's queue holds. The chip drops a further one.
pub const QUEUE_DEPTH: usize = 4;

/// Which way a channel moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    /// Stream to memory: the channel receives.
    S2mm,
    /// Memory to stream: the channel sends.
    Mm2s,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["S2MM", "MM2S"][*self as usize])
    }
}

/// One DMA channel of the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Channel {
    /// Its tile.
    pub tile: Tile,
    /// Its direction.
    pub direction: Direction,
    /// Its number among the tile's channels of that direction.
    pub index: u8,
}

impl Channel {
    /// A receiving channel.
    pub const fn s2mm(tile: Tile, index: u8) -> Self {
        Self { tile, direction: Direction::S2mm, index }
    }

    /// A sending channel.
    pub const fn mm2s(tile: Tile, index: u8) -> Self {
        Self { tile, direction: Direction::Mm2s, index }
    }

    /// Every channel of a tile, the receiving ones first.
    pub fn all(tile: Tile) -> impl Iterator<Item = Self> + Clone {
        let indices = 0..tile.kind().channels();
        let receivers = indices.clone().map(move |index| Self::s2mm(tile, index));
        receivers.chain(indices.map(move |index| Self::mm2s(tile, index)))
    }

    /// The descriptors that the channel can run. A memory tile's even channels reach the first 24
    /// and its odd ones the rest (documented: mlir-aie's `AIETargetModel.h`).
    pub fn descriptors(self) -> Range<u8> {
        match self.tile.kind() {
            TileKind::Memory => self.index % 2 * 24..self.index % 2 * 24 + 24,
            kind => 0..kind.descriptors(),
        }
    }

    /// Whether the channel reaches the memory and locks of the tiles to its west and east
    /// (documented for AIE-ML: AM020, chapter 5).
    pub fn reaches_neighbours(self) -> bool {
        self.tile.kind() == TileKind::Memory && self.index < 4
    }

    /// Its control register.
    pub const fn control(self) -> Register {
        Register::Control(self.direction, self.index)
    }

    /// Its task queue.
    pub const fn queue(self) -> Register {
        Register::Queue(self.direction, self.index)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.tile, self.direction, self.index)
    }
}

/// A word pushed on a channel's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    /// The first descriptor of the chain.
    pub descriptor: u8,
    /// How many times the chain runs: 1 to [`Task::MAX_RUNS`].
    pub runs: u32,
    /// Whether a completion token follows the last run.
    pub token: bool,
}

impl Task {
    /// The most runs of one task.
    pub const MAX_RUNS: u32 = 256;

    /// One run of a chain, with no token.
    pub const fn once(descriptor: u8) -> Self {
        Self { descriptor, runs: 1, token: false }
    }

    /// The queue word, for a channel that can reach the descriptor.
    pub fn encode(self, channel: Channel) -> Result<u32, FieldError> {
        let Range { start, end } = channel.descriptors();
        in_range("first descriptor", self.descriptor, start.into(), i64::from(end) - 1)?;
        in_range("run count", self.runs, 1, Self::MAX_RUNS.into())?;
        Ok(u32::from(self.token) << 31 | (self.runs - 1) << 16 | u32::from(self.descriptor))
    }

    /// Reads a queue word. The descriptor's number is not cut to the tile's field.
    pub const fn decode(word: u32) -> Self {
        Self { descriptor: word as u8, runs: (word >> 16 & 0xFF) + 1, token: word >> 31 != 0 }
    }
}

/// A channel's control register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelControl {
    /// Holds the channel in reset. A shim channel has no reset: there it pauses the channel.
    pub reset: bool,
    /// Pauses a shim channel's stream side.
    pub pause_stream: bool,
    /// Lets arriving packets choose the descriptor.
    pub out_of_order: bool,
    /// Compresses or decompresses.
    pub compress: bool,
    /// The packet id of the channel's completion tokens.
    pub controller: u8,
    /// When not 0, the end of a packet ends a receiving descriptor.
    pub finish_on_last: u8,
}

impl ChannelControl {
    /// The bit of [`ChannelControl::reset`].
    pub const RESET: u32 = 1 << 1;
    /// The bits of [`ChannelControl::controller`] that a packet id fills.
    pub const CONTROLLER: u32 = 0x1F00;

    /// The register's word.
    pub fn encode(self) -> Result<u32, FieldError> {
        in_range("finish-on-last mode", self.finish_on_last, 0, 3)?;
        let flags = [self.reset, self.pause_stream, self.out_of_order, self.compress];
        let flags: u32 = flags.iter().zip(1..).map(|(&set, bit)| u32::from(set) << bit).sum();
        Ok(flags | u32::from(self.controller) << 8 | u32::from(self.finish_on_last) << 16)
    }

    /// Reads the register's word.
    pub const fn decode(word: u32) -> Self {
        Self {
            reset: word & Self::RESET != 0,
            pause_stream: word & 4 != 0,
            out_of_order: word & 8 != 0,
            compress: word & 16 != 0,
            controller: (word >> 8) as u8,
            finish_on_last: (word >> 16 & 3) as u8,
        }
    }
}
