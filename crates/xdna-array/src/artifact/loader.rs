//! What the loader adds to an artifact, so that no command depends on what ran before it.
//!
//! The array holds anything when a set-up is applied. After that, firmware skips a PDI that is
//! already loaded, so a command finds whatever the last one left.

use std::collections::{BTreeMap, BTreeSet};

use super::{Artifact, Command};
use crate::{
    CORE_ENABLE, CORE_RESET, Channel, ChannelControl, Direction, FieldError, Op, Register, Tile,
    TileKind, shim_mux_field,
};

/// Words by address.
type Words = BTreeMap<u32, u32>;

pub(super) struct Additions {
    /// Replaces the artifact's set-up.
    pub setup: Vec<Op>,
    /// The words of the set-up that some command changes.
    disturbed: Words,
}

impl Additions {
    /// If its commands `clear` tile memory, each must bring what the set-up keeps there.
    pub fn of(artifact: &Artifact, clear: bool) -> Self {
        let mut setup: Vec<Op> = Tile::all().flat_map(quiesce).collect();
        for tile in Tile::all() {
            setup.extend(clean_slate(tile).expect("every tile has these registers"));
        }
        let mut configured = Words::new();
        for op in setup.iter().chain(&artifact.setup) {
            for (address, mask, value) in lasting_writes(op) {
                let word = configured.entry(address).or_default();
                *word = *word & !mask | value;
            }
        }
        let is_cleared =
            |address| clear && matches!(Register::decode(address), Some((_, Register::Data(_))));
        let mut disturbed = Words::from_iter(
            configured.iter().filter(|word| is_cleared(*word.0)).map(|(&at, &word)| (at, word)),
        );
        for (address, mask, value) in
            artifact.commands.iter().flat_map(Command::ops).flat_map(lasting_writes)
        {
            if let Some(&word) =
                configured.get(&address).filter(|&&word| word & !mask | value != word)
            {
                disturbed.insert(address, word);
            }
        }
        // Memory that every command reloads need not be in the PDI as well.
        for op in &artifact.setup {
            let reloaded = |(address, ..): &(u32, u32, u32)| disturbed.contains_key(address);
            if matches!(op, Op::BlockWrite { address, .. } if is_memory(*address))
                && writes(op).any(|w| reloaded(&w))
            {
                setup.extend(blocks(
                    writes(op).filter(|w| !reloaded(w)).map(|(address, _, value)| (address, value)),
                ));
            } else {
                setup.push(op.clone());
            }
        }
        Self { setup, disturbed }
    }

    /// Puts back what any command may have changed, unless this one writes it before it starts anything.
    pub fn restore(&self, command: &Command) -> Vec<Op> {
        let mut words = self.disturbed.clone();
        for (address, mask, _) in
            command.ops().take_while(|op| !starts_work(op)).flat_map(lasting_writes)
        {
            if mask == u32::MAX {
                words.remove(&address);
            }
        }
        // Cores and channels that the last command left waiting must not see their state change.
        let tiles: BTreeSet<Tile> =
            words.keys().filter_map(|&address| Some(Tile::locate(address)?.0)).collect();
        tiles.into_iter().flat_map(quiesce).chain(blocks(words)).collect()
    }
}

/// Holds a tile's core in reset, and empties its channels.
pub(super) fn quiesce(tile: Tile) -> Vec<Op> {
    let mut writes = Vec::new();
    if tile.kind() == TileKind::Core {
        writes.push((Register::CoreControl, CORE_RESET));
    }
    if tile.kind() != TileKind::Shim {
        writes.extend(
            Channel::all(tile)
                .flat_map(|channel| [ChannelControl::RESET, 0].map(|v| (channel.control(), v))),
        );
    }
    writes
        .into_iter()
        .filter_map(|(register, value)| Op::write(tile, register, value).ok())
        .collect()
}

/// Clears a tile's routes, and readies a shim for DMA and tokens.
pub(super) fn clean_slate(tile: Tile) -> Result<Vec<Op>, FieldError> {
    let zeros = |first: Register, count: u8| {
        Ok::<_, FieldError>(Op::BlockWrite {
            address: first.address(tile)?,
            words: vec![0; count.into()],
        })
    };
    let kind = tile.kind();
    let mut ops = vec![
        zeros(Register::Master(0), kind.masters())?,
        zeros(Register::Slave(0), kind.slaves())?,
    ];
    if kind == TileKind::Core {
        ops.push(Op::write(tile, Register::ProcessorBus, 0)?);
    }
    if kind == TileKind::Shim {
        ops.push(zeros(Register::Slot(0, 0), 4)?);
        ops.extend(Op::token_route(tile.column())?);
        for direction in [Direction::S2mm, Direction::Mm2s] {
            let [(selector, first), (_, second)] =
                [false, true].map(|second| shim_mux_field(direction, second));
            ops.push(Op::write(tile, selector, 1 << first | 1 << second)?);
        }
        for channel in Channel::all(tile) {
            let control = ChannelControl { controller: tile.controller_id(), ..Default::default() };
            ops.push(Op::write(tile, channel.control(), control.encode()?)?);
        }
    }
    Ok(ops)
}

/// Each word that an operation writes, as address, mask and value.
pub(super) fn writes(op: &Op) -> impl Iterator<Item = (u32, u32, u32)> {
    let (address, mask, words) = match op {
        Op::Write { address, value } => (*address, u32::MAX, std::slice::from_ref(value)),
        Op::BlockWrite { address, words } => (*address, u32::MAX, &words[..]),
        Op::MaskWrite { address, mask, value } => (*address, *mask, std::slice::from_ref(value)),
        _ => (0, 0, &[][..]),
    };
    (0u32..)
        .zip(words)
        .map(move |(index, &value)| (address.wrapping_add(index.wrapping_mul(4)), mask, value))
}

/// The writes of configuration, as opposed to the state that running changes anyway.
fn lasting_writes(op: &Op) -> impl Iterator<Item = (u32, u32, u32)> {
    let first = writes(op).next().and_then(|(address, ..)| Register::decode(address));
    let lasting = first.is_some_and(|(tile, register)| match register {
        Register::Lock(_)
        | Register::Queue(..)
        | Register::CoreControl
        | Register::ProgramCounter => false,
        Register::Descriptor(..) => tile.kind() != TileKind::Shim,
        Register::Control(..) => tile.kind() == TileKind::Shim,
        _ => true,
    });
    writes(op).take_while(move |_| lasting)
}

fn is_memory(address: u32) -> bool {
    matches!(Register::decode(address), Some((_, Register::Data(_) | Register::Program(_))))
}

pub(super) fn starts_work(op: &Op) -> bool {
    writes(op).next().is_some_and(|(address, _, value)| match Register::decode(address) {
        Some((_, Register::Queue(..))) => true,
        Some((_, Register::CoreControl)) => value & CORE_ENABLE != 0,
        _ => false,
    })
}

/// One block write for each run of consecutive words.
fn blocks(words: impl IntoIterator<Item = (u32, u32)>) -> Vec<Op> {
    let mut ops = Vec::new();
    for (next, value) in words {
        match ops.last_mut() {
            Some(Op::BlockWrite { address, words })
                if next.wrapping_sub(*address) as usize == 4 * words.len() =>
            {
                words.push(value);
            }
            _ => ops.push(Op::BlockWrite { address: next, words: vec![value] }),
        }
    }
    ops
}
