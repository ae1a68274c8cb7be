//! A verified artifact, and the bytes that firmware gets from it.

use std::collections::HashMap;

use super::loader::{Additions, starts_work};
use super::{
    Artifact, BadInput, Buffer, Command, Element, Inspect, MAX_RESTORE_BYTES, Role, Slot, Stage,
    clearing,
};
use crate::verify::{self, Rule, Violation};
use crate::{COLUMNS, DDR_BIAS, FIRMWARE_BIASED_ARGUMENTS, Op, Register, Tile, pdi, stream};

/// An artifact with the loader's additions, which the verifier has passed.
#[derive(Clone, Debug)]
pub struct Executable {
    artifact: Artifact,
    arguments: Vec<Argument>,
    resident_bytes: u64,
    working_set_bytes: u64,
    exclusive: bool,
}

/// A buffer that commands are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument {
    /// Which buffer.
    pub buffer: Buffer,
    /// The bytes that DMA may touch: a whole number of words.
    pub bytes: u64,
    /// Whether DMA may write them.
    pub writable: bool,
}

/// The rows that one submission's inputs choose, as the host has copied and checked them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices(Vec<u32>);

/// Where a command's set-up comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    /// From [`Executable::pdi`], which the hardware context holds.
    Pdi,
    /// From the head of the stream, so that any context can run it.
    Stream,
}

impl Executable {
    /// Adds the clearing of stale state to an artifact, and verifies the result.
    pub fn new(artifact: Artifact) -> Result<Self, Violation> {
        Self::with_additions(artifact, false)
    }

    /// The same, but each command ends by zeroing the tile memory that it could have written. The program
    /// is charged no more for that.
    pub fn clearing(mut artifact: Artifact) -> Result<Self, Violation> {
        let constants = std::mem::take(&mut artifact.constants);
        // Verified alone too, so that the added stage makes nothing pass. Untouched zeros take no memory.
        let plain =
            Self::new(Artifact { constants: vec![0; constants.len()], ..artifact.clone() })?;
        if plain.exclusive {
            // Putting back the routes that clearing changes would stop what a PDI has started.
            let [command] = &mut artifact.commands[..] else {
                let problem =
                    "its set-up starts work that clearing ends, so it may have only one command";
                return Err(Violation {
                    rule: Rule::Limit,
                    place: "the artifact".into(),
                    problem: problem.into(),
                });
            };
            let ops = std::mem::take(&mut artifact.setup);
            command.stages.insert(0, Stage { name: "set-up".into(), ops, ..Stage::default() });
        }
        artifact.constants = constants;
        let columns = clearing::reached(&artifact);
        clearing::append(&mut artifact, &columns);
        let Self { resident_bytes, working_set_bytes, exclusive, .. } = plain;
        Ok(Self {
            resident_bytes,
            working_set_bytes,
            exclusive,
            ..Self::with_additions(artifact, true)?
        })
    }

    /// A program that only zeroes all tile memory. Its one slot is a word, which it leaves alone.
    pub fn clearing_all() -> Self {
        let slot = Slot {
            name: "unused".into(),
            role: Role::Output,
            element: Element::Int32,
            shape: vec![1],
        };
        let mut artifact = Artifact {
            slots: vec![slot],
            commands: vec![Command::default()],
            ..Artifact::default()
        };
        clearing::append(&mut artifact, &(0..COLUMNS).collect());
        Self::with_additions(artifact, true).expect("clearing is safe")
    }

    fn with_additions(mut artifact: Artifact, clears: bool) -> Result<Self, Violation> {
        verify::sizes(&artifact)?;
        let additions = Additions::of(&artifact, clears);
        let restores = restores(&artifact, &additions).ok_or_else(|| Violation {
            rule: Rule::Limit,
            place: "the artifact".into(),
            problem: format!(
                "restoring the set-up for its commands takes over {MAX_RESTORE_BYTES} bytes"
            ),
        })?;
        let resident_bytes = charge(&artifact, &additions, &restores);
        for (command, ops) in
            artifact.commands.iter_mut().zip(restores).filter(|(_, ops)| !ops.is_empty())
        {
            command.stages.insert(0, Stage { name: "restore".into(), ops, ..Stage::default() });
        }
        artifact.setup = additions.setup;
        verify::verify(&artifact)?;
        // Spare capacity would be memory that `resident_bytes` does not count.
        let stages = artifact.commands.iter_mut().flat_map(|command| &mut command.stages);
        stages
            .map(|stage| &mut stage.ops)
            .chain([&mut artifact.setup])
            .for_each(Vec::shrink_to_fit);
        let (arguments, working_set_bytes) = (arguments(&artifact), artifact.working_set_bytes());
        let exclusive = artifact.setup.iter().any(starts_work);
        Ok(Self { artifact, arguments, resident_bytes, working_set_bytes, exclusive })
    }

    /// The artifact as it runs, with the loader's additions.
    pub fn artifact(&self) -> &Artifact {
        &self.artifact
    }

    /// Moves the constants out, so that a loader need not keep two copies.
    pub fn take_constants(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.artifact.constants)
    }

    /// [`Artifact::resident_bytes`] of the original.
    pub fn resident_bytes(&self) -> u64 {
        self.resident_bytes
    }

    /// [`Artifact::working_set_bytes`] of the original.
    pub fn working_set_bytes(&self) -> u64 {
        self.working_set_bytes
    }

    /// The slots, then the constants and the scratch unless they are empty.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    /// Whether firmware can relocate the slots, so that the streams never change. It can among five
    /// arguments.
    pub fn firmware_relocates(&self) -> bool {
        self.arguments.len() <= FIRMWARE_BIASED_ARGUMENTS as usize
    }

    /// Whether its set-up starts cores or channels, as those of AMD's toolchain do. They never stop,
    /// and a waiting core's lock request outlives a reset (measured by hrx-system),
    /// so such a program cannot share a hardware context.
    pub fn is_exclusive(&self) -> bool {
        self.exclusive
    }

    /// The set-up as a PDI.
    pub fn pdi(&self) -> Vec<u8> {
        pdi::write(&self.artifact.setup).expect("a verified set-up is short, and only writes")
    }

    /// The operations of a command's stream, by stage, if firmware relocates so many of the first slots.
    ///
    /// # Panics
    ///
    /// If there is no such command.
    pub fn streamed(
        &self,
        command: usize,
        setup: Setup,
        relocated_slots: usize,
    ) -> impl Iterator<Item = (&str, impl Iterator<Item = &Op>)> {
        let is_streamed = move |op: &&Op| {
            let Op::Patch { argument, .. } = op else { return true };
            let buffer = match Buffer::from_argument(*argument) {
                Some(Buffer::Row(row)) => {
                    self.artifact.chosen_rows[usize::from(row)].table.argument()
                }
                _ => *argument,
            };
            // The host has written every other address into its descriptor.
            (buffer as usize) < relocated_slots
        };
        let head = (setup == Setup::Stream).then_some(("set-up", &self.artifact.setup));
        let own = self.artifact.commands[command]
            .stages
            .iter()
            .map(|stage| (&stage.name[..], &stage.ops));
        head.into_iter().chain(own).map(move |(name, ops)| (name, ops.iter().filter(is_streamed)))
    }

    /// Checks a submission's inputs, and gives the rows that they choose. `lend` calls what it is
    /// given on the bytes of the slot at a position.
    pub fn choose(
        &self,
        lend: impl FnMut(usize, Inspect) -> Result<(), BadInput>,
    ) -> Result<Choices, BadInput> {
        self.artifact.chosen_indices(lend).map(Choices)
    }

    /// One command as a stream, in which each index is 0. Firmware relocates it, unless
    /// the arguments' `addresses` are given.
    ///
    /// # Panics
    ///
    /// If there is no such command, or `addresses` is shorter than [`Self::arguments`].
    pub fn stream(&self, command: usize, setup: Setup, addresses: Option<&[u64]>) -> Vec<u8> {
        self.stream_with(command, setup, &Choices::default(), |argument| {
            addresses.map(|all| all[argument])
        })
    }

    /// One command as a stream, which holds the address of each argument that `address_of` knows by
    /// its position. Those cost firmware nothing, and it relocates the others.
    ///
    /// # Panics
    ///
    /// If there is no such command.
    pub fn stream_with(
        &self,
        command: usize,
        setup: Setup,
        choices: &Choices,
        address_of: impl Fn(usize) -> Option<u64>,
    ) -> Vec<u8> {
        let head = if setup == Setup::Stream { &self.artifact.setup[..] } else { &[] };
        let mut ops = head.to_vec();
        // For the address word of each shim descriptor: the last write of it, and its place there.
        let mut written: HashMap<u32, (usize, usize)> = HashMap::new();
        for op in self.artifact.commands[command].ops() {
            let &Op::Patch { address, argument, offset } = op else {
                written.extend(shim_addresses(op).map(|(word, at)| (word, (ops.len(), at))));
                ops.push(op.clone());
                continue;
            };
            let (argument, offset) = match Buffer::from_argument(argument) {
                Some(Buffer::Row(number)) => {
                    let row = self.artifact.chosen_rows[usize::from(number)];
                    // Choices made for another program must not pass the proven range.
                    let index = choices
                        .0
                        .get(usize::from(number))
                        .map_or(0, |&index| index.min(row.index.rows - 1));
                    if let (Some(cut), Some(&(write, at @ 1..))) = (row.cut, written.get(&address))
                        && let Op::BlockWrite { words, .. } = &mut ops[write]
                    {
                        // A descriptor's length comes before its address.
                        words[at - 1] = cut.length(words[at - 1], index);
                    }
                    (row.table.argument(), offset + u64::from(index) * u64::from(row.step))
                }
                _ => (argument, offset),
            };
            let position =
                self.arguments.binary_search_by_key(&argument, |known| known.buffer.argument());
            let position = position.expect("a verified relocation names an argument");
            if let Some(buffer) = address_of(position) {
                // The verifier has seen that nothing ran the descriptor since it was written, and
                // that the rest of these two words is zero.
                let (target, (write, at)) = (buffer + offset + DDR_BIAS, written[&address]);
                if let Op::BlockWrite { words, .. } = &mut ops[write] {
                    words[at..at + 2].copy_from_slice(&[target as u32, (target >> 32) as u32]);
                }
            } else {
                let argument = position as u32;
                let bias = if argument < FIRMWARE_BIASED_ARGUMENTS { 0 } else { DDR_BIAS };
                ops.push(Op::Patch { address, argument, offset: offset + bias });
            }
        }
        stream::write(&ops).expect("a verified command is short")
    }
}

/// The address words of the shim descriptors that an operation writes, each with its place in it.
fn shim_addresses(op: &Op) -> impl Iterator<Item = (u32, usize)> {
    let in_shim = |address| Tile::locate(address).is_some_and(|(tile, _)| tile.row() == 0);
    let (first, count) = match op {
        Op::BlockWrite { address, words } if in_shim(*address) => (*address, words.len()),
        _ => (0, 0),
    };
    let words = (0..count).map(move |at| (first + 4 * at as u32, at));
    words.filter(|&(word, _)| {
        matches!(Register::decode(word), Some((_, Register::Descriptor(_, 1))))
    })
}

fn arguments(artifact: &Artifact) -> Vec<Argument> {
    let slots = (0..)
        .zip(&artifact.slots)
        .map(|(at, slot)| (Buffer::Slot(at), slot.span(), slot.role == Role::Output));
    let own = [
        (Buffer::Constants, artifact.constants.len() as u64, false),
        (Buffer::Scratch, artifact.scratch_bytes, true),
    ];
    let present = slots.chain(own).filter(|&(_, bytes, _)| bytes > 0);
    present
        .map(|(buffer, bytes, writable)| Argument {
            buffer,
            bytes: bytes.next_multiple_of(4),
            writable,
        })
        .collect()
}

/// The head of each command. A small artifact could ask for a great many, so they have a limit.
fn restores(artifact: &Artifact, additions: &Additions) -> Option<Vec<Vec<Op>>> {
    let mut room = MAX_RESTORE_BYTES;
    let restores = artifact.commands.iter().map(|command| {
        let ops = additions.restore(command);
        room = room.checked_sub(ops.iter().map(stream::size).sum())?;
        Some(ops)
    });
    restores.collect()
}

pub(super) fn resident_bytes(artifact: &Artifact) -> u64 {
    let additions = Additions::of(artifact, false);
    restores(artifact, &additions)
        .map_or(u64::MAX, |restores| charge(artifact, &additions, &restores))
}

/// Operations stay on the host. The device heap holds a PDI and a self-contained stream of each command.
fn charge(artifact: &Artifact, additions: &Additions, restores: &[Vec<Op>]) -> u64 {
    /// What an operation takes in memory, beyond its size in a stream, at most.
    const OP_BYTES: usize = 32;
    /// The same for a stage or a slot, beyond its name.
    const RECORD_BYTES: usize = 256;
    const PAGE_BYTES: u64 = 4096;
    const HEAP_GRANULE: usize = 32 << 10;

    let streamed = |ops: &[Op]| ops.iter().map(stream::size).sum::<usize>();
    let kept = |ops: &[Op]| streamed(ops) + OP_BYTES * ops.len();
    let in_heap = |bytes: usize| (bytes + PAGE_BYTES as usize).next_multiple_of(HEAP_GRANULE);
    let setup = streamed(&additions.setup);
    let mut code = kept(&additions.setup) + in_heap(setup);
    code += OP_BYTES
        * (artifact.indices.len() + 2 * artifact.chosen_rows.len() + artifact.states.len());
    code += artifact.slots.iter().map(|slot| RECORD_BYTES + slot.name.len()).sum::<usize>();
    for (command, restore) in artifact.commands.iter().zip(restores) {
        let stages = command.stages.iter();
        code += kept(restore)
            + stages.map(|stage| RECORD_BYTES + stage.name.len() + kept(&stage.ops)).sum::<usize>();
        code += in_heap(setup + streamed(restore) + command.ops().map(stream::size).sum::<usize>());
    }
    let pages = |bytes: u64| bytes.checked_next_multiple_of(PAGE_BYTES).unwrap_or(u64::MAX);
    pages(artifact.scratch_bytes)
        .saturating_add(pages(artifact.constants.len() as u64) + code as u64)
}
