//! A memory tile's part of the pipes: rings that buffer the inputs, and tasks that join the blocks.
//!
//! Even channels reach descriptors 0 to 23, and odd ones 24 to 47.

use xdna_array::{
    CORE_ROWS, Channel, Descriptor, Iteration, LOCK_MAX, OWN_TILE_LOCKS, OWN_TILE_MEMORY, Op, Task,
    Tile, TileKind,
};

use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::pattern::Pattern;
use crate::stage::{
    BLOCK_BUFFER_WORDS, COLUMN_BUFFER_WORDS, Drain, MAX_REPLAY, MAX_TAKES, REPLAYED_SLOTS,
    ROW_BUFFER_WORDS,
};

/// Receives the blocks of row 0; the other rows follow.
pub(super) const FIRST_JOIN_CHANNEL: u8 = 2;
pub(super) const DRAIN_CHANNEL: u8 = 3;
/// Sets of descriptors for drains, which are used in turn.
pub(super) const DRAIN_SETS: usize = 2;

/// Past word 0, which firmware overwrites in column 0 (measured: hipfire).
const COLUMN_BUFFER: usize = 64;
const ROW_BUFFER: usize = COLUMN_BUFFER + COLUMN_BUFFER_WORDS;
const BLOCK_BUFFERS: usize = ROW_BUFFER + ROW_BUFFER_WORDS;
const HALF_BLOCK_BUFFER: usize = BLOCK_BUFFER_WORDS / 2;
const FIRST_TAKE_DESCRIPTOR: u8 = 32;
const FIRST_JOIN_LOCK: u8 = 4;

/// An input pipe's ring, as [`crate::stage::Inlet::Slots`] describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ring {
    pub write: Pattern,
    pub read: Pattern,
    pub replay: usize,
}

impl Ring {
    /// Replaces whatever ring the pipe had, which must be empty.
    pub fn start(&self, column: u8, pipe: Pipe) -> Result<Vec<Op>> {
        let (tile, index) = (Tile::memory(column), pipe as u8);
        let (base, capacity, writer, readers) = match pipe {
            Pipe::Column => (COLUMN_BUFFER, COLUMN_BUFFER_WORDS, 0, MAX_REPLAY),
            _ => (ROW_BUFFER, ROW_BUFFER_WORDS, 24, 1),
        };
        let slot_words = self.write.end().max(self.read.end());
        let (fewest, most) =
            if self.replay == 1 { (2, LOCK_MAX.into()) } else { (REPLAYED_SLOTS, REPLAYED_SLOTS) };
        let slots = (capacity / slot_words).min(most);
        if slots < fewest || self.replay > readers {
            return Err(Error::Internal(format!("{self:?} does not fit a memory tile")));
        }
        let (empty, full) = (OWN_TILE_LOCKS + 2 * index, OWN_TILE_LOCKS + 2 * index + 1);
        let circling = |pattern, take, give, index| -> Result<Op> {
            let descriptor = descriptor(base, pattern)?.acquiring(take, 1).releasing(give, 1);
            Ok(Op::descriptor(
                tile,
                index,
                &descriptor.iterating(slots as u32, slot_words as u32).then(index),
            )?)
        };
        let (receive, send) = (Channel::s2mm(tile, index), Channel::mm2s(tile, index));
        let mut ops = [super::reset(receive)?, super::reset(send)?].concat();
        ops.push(Op::lock(tile, empty - OWN_TILE_LOCKS, slots as u8)?);
        ops.push(Op::lock(tile, full - OWN_TILE_LOCKS, 0)?);
        ops.push(circling(&self.write, empty, full, writer)?);
        let reader = writer + 1;
        if self.replay == 1 {
            ops.push(circling(&self.read, full, empty, reader)?);
        } else {
            // The first reading of a slot waits for it, and the last frees it for the next panel.
            let (mut first, mut last) = (Vec::new(), Vec::new());
            for slot in 0..slots {
                let read = descriptor(base + slot * slot_words, &self.read)?;
                first.push(read.acquiring(full, 1));
                last.push(read.releasing(empty, 1));
            }
            let whole = descriptor(base, &self.read.clone().times(slots, slot_words))?;
            let reads = [first, vec![whole; self.replay - 2], last].concat();
            for (at, read) in reads.iter().enumerate() {
                let next = reader + ((at + 1) % reads.len()) as u8;
                ops.push(Op::descriptor(tile, reader + at as u8, &read.then(next))?);
            }
        }
        ops.extend([Op::push(receive, Task::once(writer))?, Op::push(send, Task::once(reader))?]);
        Ok(ops)
    }
}

/// A column's way out, during one stage.
pub(super) struct Outlet {
    tile: Tile,
    /// The halves of its buffer that one block takes.
    halves: i8,
    /// Blocks so far, by row.
    blocks: [u32; CORE_ROWS as usize],
    groups: usize,
}

impl Outlet {
    /// Empties the outlet of a column with so many rows, whatever it was left doing.
    pub fn reset(column: u8, rows: u8) -> Result<Vec<Op>> {
        let tile = Tile::memory(column);
        let mut ops = super::reset(Channel::mm2s(tile, DRAIN_CHANNEL))?.to_vec();
        for row in 0..rows {
            ops.extend(super::reset(Channel::s2mm(tile, FIRST_JOIN_CHANNEL + row))?);
            let (empty, full) = join_locks(row);
            ops.extend([Op::lock(tile, empty, 2)?, Op::lock(tile, full, 0)?]);
        }
        Ok(ops)
    }

    pub fn new(column: u8, drains: &[Drain]) -> Self {
        let small = drains.iter().all(|drain| drain.block_words <= HALF_BLOCK_BUFFER);
        let halves = if small { 1 } else { 2 };
        Self { tile: Tile::memory(column), halves, blocks: Default::default(), groups: 0 }
    }

    /// Queues `runs` drains like this one. The group [`DRAIN_SETS`] before it must have finished.
    pub fn group(&mut self, drain: &Drain, runs: u32) -> Result<Vec<Op>> {
        if drain.takes.len() > MAX_TAKES || drain.block_words > BLOCK_BUFFER_WORDS {
            return Err(Error::Internal(format!("{drain:?} does not fit a memory tile")));
        }
        let (tile, set) = (self.tile, (self.groups % DRAIN_SETS) as u8);
        let in_block = |row: u8, pattern: &Pattern| -> Result<Descriptor> {
            let base = BLOCK_BUFFERS + usize::from(row) * BLOCK_BUFFER_WORDS;
            let mut descriptor = descriptor(base, pattern)?;
            if self.halves == 1 {
                let current = self.blocks[usize::from(row)] % 2;
                descriptor.iteration =
                    Iteration { step: HALF_BLOCK_BUFFER as u32, wrap: 2, current };
            }
            Ok(descriptor)
        };
        let (mut ops, mut senders) = (Vec::new(), Vec::new());
        let first = FIRST_TAKE_DESCRIPTOR + set * MAX_TAKES as u8;
        for (at, (row, pattern)) in drain.takes.iter().enumerate() {
            let (empty, full) = join_locks(*row);
            let (empty, full) = (OWN_TILE_LOCKS + empty, OWN_TILE_LOCKS + full);
            let mut take = in_block(*row, pattern)?;
            if !senders.contains(row) {
                senders.push(*row);
                take = take.acquiring(full, 1);
                let join = in_block(*row, &Pattern::run(0, drain.block_words))?;
                let join = join.acquiring(empty, self.halves).releasing(full, 1);
                let descriptor = [18, 26][usize::from(row % 2)] + row / 2 * 2 + set;
                ops.push(Op::descriptor(tile, descriptor, &join)?);
                let channel = Channel::s2mm(tile, FIRST_JOIN_CHANNEL + row);
                ops.push(Op::push(channel, Task { descriptor, runs, token: false })?);
            }
            let later = &drain.takes[at + 1..];
            if later.iter().all(|(other, _)| other != row) {
                take = take.releasing(empty, self.halves);
            }
            take.next = (!later.is_empty()).then_some(first + at as u8 + 1);
            ops.push(Op::descriptor(tile, first + at as u8, &take)?);
        }
        let task = Task { descriptor: first, runs, token: false };
        ops.push(Op::push(Channel::mm2s(tile, DRAIN_CHANNEL), task)?);
        senders.into_iter().for_each(|row| self.blocks[usize::from(row)] += runs);
        self.groups += 1;
        Ok(ops)
    }
}

/// The locks that count a row's empty halves and its full blocks.
fn join_locks(row: u8) -> (u8, u8) {
    (FIRST_JOIN_LOCK + 2 * row, FIRST_JOIN_LOCK + 2 * row + 1)
}

fn descriptor(base: usize, pattern: &Pattern) -> Result<Descriptor> {
    let unfit = || Error::Internal(format!("{pattern:?} does not fit a memory tile's descriptor"));
    let dims = pattern.fit(TileKind::Memory.limits()).ok_or_else(unfit)?;
    let address = u64::from(OWN_TILE_MEMORY) + 4 * (base + pattern.offset) as u64;
    Ok(Descriptor::strided(address, &dims)?)
}
