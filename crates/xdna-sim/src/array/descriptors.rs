//! A tile's descriptor registers, and the checks on a descriptor that is about to run.

use xdna_array::{Channel, Descriptor, Direction, LockOp, OWN_TILE_LOCKS, Tile, TileKind};

use super::lock::LockId;
use super::{Array, Machine};
use crate::FaultKind;
use crate::fault::{Step, fault};

/// The registers of one descriptor.
#[derive(Clone, Default)]
pub(super) struct Stored {
    pub(super) words: [u32; 8],
    /// A bit for each word that has been written.
    written: u8,
    decoded: Option<Descriptor>,
    /// Runs since the iteration's word was written.
    runs: u32,
}

impl Stored {
    /// The descriptor, if all its words have been written.
    pub(super) fn get(&self, kind: TileKind) -> Option<Descriptor> {
        let whole = self.written.count_ones() == u32::from(kind.descriptor_words());
        self.decoded.or_else(|| whole.then(|| Descriptor::decode(kind, &self.words)))
    }
}

/// The lock that a channel's descriptor names, if the channel reaches it.
pub(super) fn lock_of(channel: Channel, op: LockOp) -> Option<LockId> {
    let tile = match channel.tile.kind() {
        TileKind::Memory => memory_neighbour(channel, (op.id / OWN_TILE_LOCKS).into())?,
        _ => channel.tile,
    };
    Some(LockId { tile, number: op.id % OWN_TILE_LOCKS })
}

/// The tile in a memory-tile channel's window 0 (west), 1 (its own) or 2 (east).
pub(super) fn memory_neighbour(channel: Channel, window: u64) -> Option<Tile> {
    match window {
        1 => Some(channel.tile),
        0 | 2 if channel.reaches_neighbours() => channel.tile.offset(window as i8 - 1, 0),
        _ => None,
    }
}

impl Array {
    fn stored(&self, tile: Tile, index: u8) -> Option<&Stored> {
        self.tiles[tile.index()].descriptors.get(usize::from(index))
    }

    /// The descriptors that a channel is running or will run.
    pub(super) fn reachable(&self, channel: Channel) -> Vec<(u8, Descriptor)> {
        let mut found: Vec<(u8, Descriptor)> = Vec::new();
        for first in self.engine(channel).chains() {
            let mut next = Some(first);
            while let Some(index) = next.filter(|&next| found.iter().all(|seen| seen.0 != next)) {
                let stored = self.stored(channel.tile, index);
                let descriptor = stored.and_then(|stored| stored.get(channel.tile.kind()));
                found.extend(descriptor.map(|descriptor| (index, descriptor)));
                next = descriptor.and_then(|descriptor| descriptor.next);
            }
        }
        found
    }
}

impl Machine<'_> {
    pub(super) fn write_descriptor(&mut self, tile: Tile, index: u8, word: u8, value: u32) -> Step {
        let stored = &self.array.tiles[tile.index()].descriptors[usize::from(index)];
        let is_iteration = word == if tile.kind() == TileKind::Core { 4 } else { 6 };
        let changes =
            stored.words[usize::from(word)] != value || (is_iteration && stored.runs != 0);
        if !changes && stored.written >> word & 1 != 0 {
            return Ok(());
        }
        let uses = |&channel: &Channel| self.array.reachable(channel).iter().any(|d| d.0 == index);
        if let Some(channel) = Channel::all(tile).find(uses) {
            let message =
                format!("word {word} of descriptor {index} changes while {channel} uses it");
            self.overlook(FaultKind::DescriptorInUse, message)?;
        }
        let stored = &mut self.array.tiles[tile.index()].descriptors[usize::from(index)];
        stored.words[usize::from(word)] = value;
        stored.written |= 1 << word;
        stored.decoded = None;
        if is_iteration {
            stored.runs = 0;
        }
        Ok(())
    }

    /// Reads and checks a descriptor for one run, and gives that run's offset in words.
    pub(super) fn fetch(&mut self, channel: Channel, index: u8) -> Step<(Descriptor, u64)> {
        let fail = |kind, why: &str| fault(kind, format!("{channel}: descriptor {index} {why}"));
        let bad = |why: &str| fail(FaultKind::BadDescriptor, why);
        let (kind, range) = (channel.tile.kind(), channel.descriptors());
        if !range.contains(&index) {
            return bad(&format!("is outside its {} to {}", range.start, range.end - 1));
        }
        let stored = &mut self.array.tiles[channel.tile.index()].descriptors[usize::from(index)];
        stored.decoded = stored.get(kind);
        let Some(descriptor) = stored.decoded else {
            return bad("was never written, or only in part");
        };
        let sends = channel.direction == Direction::Mm2s;
        let mut locks = descriptor.acquire.iter().chain(&descriptor.release);
        if !descriptor.valid {
            return bad("is not marked valid");
        } else if let Some(lock) = locks.find(|&&op| lock_of(channel, op).is_none()) {
            return bad(&format!("names lock {}, which the channel does not reach", lock.id));
        } else if !sends && descriptor.dims.iter().any(|dim| dim.pad_before + dim.pad_after != 0) {
            return bad("has padding, which only a sending channel adds");
        } else if sends && descriptor.words == 0 && descriptor.packet.is_some() {
            return bad("is a packet of no words, whose effect AMD leaves undefined");
        } else if descriptor.compress {
            return fail(FaultKind::Unsupported, "asks for compression");
        } else if descriptor.bus.qos == 15 {
            return fail(FaultKind::BusPriority, "has QoS 15, which wedges the NPU until a reboot");
        }
        let iteration = descriptor.iteration;
        let current = (iteration.current + stored.runs) % iteration.wrap;
        stored.runs = (stored.runs + 1) % iteration.wrap;
        Ok((descriptor, u64::from(current) * u64::from(iteration.step)))
    }
}
