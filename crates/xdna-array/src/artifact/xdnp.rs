//! The precompiled container of `virtio-accel-xdna` 0.4.1 (documented in its `artifact.rs`): an xclbin
//! and a stream that AMD's toolchain built.
//!
//! Such a design expects a freshly reset array, and waits only for its outputs. The import makes
//! both explicit. It grants nothing: the result passes the same verifier as any other artifact.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::file::{count, long};
use super::loader::writes;
use super::{Artifact, Command, Element, MAX_NAME_BYTES, Role, Slot, Stage};
use crate::bytes::Reader;
use crate::{
    Channel, Descriptor, FormatError, Op, QUEUE_DEPTH, Register, Task, Tile, TileKind, pdi, stream,
    xclbin,
};

const MAGIC: &[u8; 4] = b"XDNP";
const VERSION: u32 = 2;
const MAX_SLOTS: usize = 256;
const TOKEN: u32 = 1 << 31;

impl Artifact {
    /// Whether `bytes` start as an XDNP container does.
    pub fn recognise_xdnp(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// Imports an XDNP container. It gives only sizes, so each slot is a vector of bytes.
    pub fn from_xdnp(bytes: &[u8]) -> Result<Self, FormatError> {
        let mut reader = Reader::new("XDNP container", bytes);
        if reader.take(4)? != MAGIC || reader.word()? != VERSION {
            return Err(reader
                .at(0)
                .error(format!("it does not start with XDNP and version {VERSION}")));
        }
        let inputs = count(&mut reader, "inputs", MAX_SLOTS)?;
        let outputs = count(&mut reader, "outputs", MAX_SLOTS - inputs)?;
        let entry_bytes = count(&mut reader, "bytes in a name", MAX_NAME_BYTES)?;
        let (xclbin_bytes, stream_bytes) = (long(&mut reader)?, long(&mut reader)?);
        let mut slots = Vec::new();
        for (role, name, count) in
            [(Role::Input, "input", inputs), (Role::Output, "output", outputs)]
        {
            for index in 0..count {
                let shape = vec![long(&mut reader)?];
                slots.push(Slot {
                    name: format!("{name}-{index}"),
                    role,
                    element: Element::Int8,
                    shape,
                });
            }
        }
        reader.take(entry_bytes)?;
        let mut configuration =
            pdi::parse(xclbin::parse(reader.take(xclbin_bytes as usize)?)?.pdi)?;
        // aie-rt still "enables" each channel, through a field that this generation does not have.
        configuration.retain(|op| !matches!(op, Op::MaskWrite { mask: 0, .. }));
        let transfers = stream::parse(reader.take(stream_bytes as usize)?)?;
        if reader.remaining() > 0 {
            return Err(reader.error("bytes follow the stream"));
        }
        let setup = [cleared_locks(&configuration), configuration].concat();
        let stage =
            Stage { name: "transfers".into(), ops: with_waits(transfers), ..Stage::default() };
        let commands = vec![Command { stages: vec![stage] }];
        Ok(Self { slots, setup, commands, ..Self::default() }.without_unused_steps())
    }
}

/// Clears the locks of each tile that the design configures.
fn cleared_locks(configuration: &[Op]) -> Vec<Op> {
    let addresses = configuration.iter().filter_map(|op| writes(op).next());
    let tiles: BTreeSet<Tile> =
        addresses.filter_map(|(address, ..)| Some(Tile::locate(address)?.0)).collect();
    let locks =
        |tile: Tile| (0..tile.kind().locks()).filter_map(move |lock| Op::lock(tile, lock, 0).ok());
    tiles.into_iter().flat_map(locks).collect()
}

/// A shim task that no wait has covered yet.
struct Open {
    /// The descriptors of its chain, a bit each.
    descriptors: u16,
    /// Whether the design itself asked for its token.
    own_token: bool,
}

#[derive(Default)]
struct Waits {
    ops: Vec<Op>,
    open: BTreeMap<Channel, VecDeque<Open>>,
    /// The design's own tokens that were collected before it came to wait for them.
    collected: BTreeMap<Channel, usize>,
    /// Each shim descriptor's latest whole write: its position in `ops`, and its link.
    written: BTreeMap<(Tile, u8), (usize, Option<u8>)>,
}

/// Gives every shim task a token, and waits for it as late as is safe.
fn with_waits(transfers: Vec<Op>) -> Vec<Op> {
    let mut waits = Waits::default();
    transfers.into_iter().for_each(|op| waits.add(op));
    let open = waits
        .open
        .iter()
        .flat_map(|(&channel, tasks)| tasks.iter().map(move |_| Op::wait(channel)));
    waits.ops.extend(open);
    waits.ops
}

impl Waits {
    fn add(&mut self, mut op: Op) {
        let address = if let Op::Patch { address, .. } = op {
            Some(address)
        } else {
            writes(&op).next().map(|w| w.0)
        };
        let target =
            address.and_then(Register::decode).filter(|(tile, _)| tile.kind() == TileKind::Shim);
        match (&mut op, target) {
            (&mut Op::WaitToken { channel, columns, rows: 1 }, _)
                if channel.tile.kind() == TileKind::Shim =>
            {
                let tiles = (0..columns).filter_map(|east| channel.tile.offset(east as i8, 0));
                return tiles.for_each(|tile| self.wait_for_own_token(Channel { tile, ..channel }));
            }
            (Op::Write { value, .. }, Some((tile, Register::Queue(direction, index)))) => {
                self.queue(Channel { tile, direction, index }, Task::decode(*value));
                *value |= TOKEN;
            }
            (op, Some((tile, Register::Descriptor(index, word)))) => {
                for channel in Channel::all(tile) {
                    while self.tasks(channel).iter().any(|task| task.descriptors >> index & 1 != 0)
                    {
                        self.collect(channel);
                    }
                }
                match (op, word) {
                    (Op::BlockWrite { words, .. }, 0) if words.len() == 8 => {
                        let next = Descriptor::decode(TileKind::Shim, words).next;
                        self.written.insert((tile, index), (self.ops.len(), next));
                    }
                    (&mut Op::Patch { offset, .. }, 1) => {
                        self.drop_repeated_offset(tile, index, offset)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        self.ops.push(op);
    }

    /// AMD's toolchain puts a transfer's offset in the descriptor as well as in its patch.
    fn drop_repeated_offset(&mut self, tile: Tile, descriptor: u8, offset: u64) {
        if let Some(&(position, _)) = self.written.get(&(tile, descriptor))
            && let Op::BlockWrite { words, .. } = &mut self.ops[position]
            && u64::from(words[1]) == offset
        {
            words[1] = 0;
        }
    }

    fn tasks(&mut self, channel: Channel) -> &mut VecDeque<Open> {
        self.open.entry(channel).or_default()
    }

    fn queue(&mut self, channel: Channel, task: Task) {
        if self.tasks(channel).len() == QUEUE_DEPTH {
            self.collect(channel);
        }
        let next = |index: &u8| self.written.get(&(channel.tile, *index))?.1;
        let chain = std::iter::successors(Some(task.descriptor), next).take(16);
        let descriptors = chain.fold(0, |bits, index| bits | 1u16.unbounded_shl(index.into()));
        self.tasks(channel).push_back(Open { descriptors, own_token: task.token });
    }

    /// Waits for a channel's oldest task.
    fn collect(&mut self, channel: Channel) {
        self.ops.push(Op::wait(channel));
        // With no task open the wait stays as the design wrote it, for the verifier to refuse.
        let own_token = self.tasks(channel).pop_front().is_none_or(|task| task.own_token);
        *self.collected.entry(channel).or_default() += usize::from(own_token);
    }

    fn wait_for_own_token(&mut self, channel: Channel) {
        while self.collected.get(&channel).is_none_or(|&tokens| tokens == 0) {
            self.collect(channel);
        }
        self.collected.entry(channel).and_modify(|tokens| *tokens -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::artifact::{Buffer, Executable};

    /// AMD's streams reuse input descriptors, and queue many tasks, on the strength of an output's token.
    #[test]
    fn added_waits_satisfy_the_verifier_and_keep_the_designs_own() {
        let shim = Tile::shim(1);
        let (input, output) = (Channel::mm2s(shim, 0), Channel::s2mm(shim, 0));
        let task = |channel, descriptor, slot, token| {
            let written = Op::descriptor(shim, descriptor, &Descriptor::linear(4, 1));
            let queued = Op::push(channel, Task { token, ..Task::once(descriptor) });
            [written, Buffer::Slot(slot).relocate(1, descriptor, 4), queued].map(Result::unwrap)
        };
        let mut round: Vec<Op> =
            (0..6).flat_map(|descriptor| task(input, descriptor, 0, descriptor == 0)).collect();
        round.extend(task(output, 8, 1, false).into_iter().chain(task(output, 9, 1, true)));
        round.extend([Op::wait(output), Op::wait(input)]);
        let transfers = [round.clone(), round].concat();

        let verdict = |ops| {
            let mut artifact = Artifact::loopback(8).unwrap();
            artifact.commands[0].stages[0].ops = ops;
            Executable::new(artifact).is_ok()
        };
        let completed = with_waits(transfers.clone());
        let waits = |channel| completed.iter().filter(|op| **op == Op::wait(channel)).count();
        assert_eq!((waits(input), waits(output)), (12, 4));
        assert!(!verdict(transfers.clone()) && verdict(completed));
        assert!(
            !verdict(with_waits([transfers, vec![Op::wait(output)]].concat())),
            "a wait with no token stays"
        );
    }
}
