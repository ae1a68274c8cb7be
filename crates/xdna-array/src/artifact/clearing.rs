//! The stage that zeroes tile memory at the end of a command.
//!
//! Tile memory outlives a reset (measured: artlite-project/artlite), and the driver may give the array to
//! another process after any command.

use std::collections::BTreeSet;
use std::time::Duration;

use super::loader::{clean_slate, quiesce};
use super::{Artifact, Buffer, Command, Stage};
use crate::{
    CORE_DATA_BYTES, CORE_ROWS, Channel, Descriptor, FieldError, MEMORY_TILE_BYTES,
    OWN_TILE_MEMORY, Op, Port, Task, Tile,
};

/// The zeros that each shim reads again and again.
const ZERO_BYTES: u32 = 4096;
/// A memory tile's channels that each take the column's stream, for a part of its memory.
const PARTS: u8 = 4;
const STREAM_BYTES: u32 = MEMORY_TILE_BYTES / PARTS as u32;

/// The columns that an artifact configures, and their neighbours, which its cores and channels reach too.
pub(super) fn reached(artifact: &Artifact) -> BTreeSet<u8> {
    let ops = artifact.setup.iter().chain(artifact.commands.iter().flat_map(Command::ops));
    let tiles = ops.filter_map(|op| Some(Tile::locate(super::loader::writes(op).next()?.0)?.0));
    let beside = |tile: Tile| [-1, 0, 1].map(|east| tile.offset(east, 0)).into_iter().flatten();
    tiles.flat_map(beside).map(Tile::column).collect()
}

/// Ends each command with the clearing of some columns.
pub(super) fn append(artifact: &mut Artifact, columns: &BTreeSet<u8>) {
    let zeros = artifact.constants.len().next_multiple_of(ZERO_BYTES as usize);
    artifact.constants.reserve_exact(zeros + ZERO_BYTES as usize - artifact.constants.len());
    artifact.constants.resize(zeros + ZERO_BYTES as usize, 0);
    let started = columns.iter().map(|&column| start(column, zeros as u64));
    let mut ops = started.collect::<Result<Vec<_>, _>>().expect("every column has these").concat();
    // A token takes far longer to arrive than the last words take to reach the top core.
    ops.extend(columns.iter().map(|&column| Op::wait(Channel::mm2s(Tile::shim(column), 0))));
    let stage = Stage { name: "clearing tile memory".into(), estimate: Duration::ZERO, ops };
    artifact.commands.iter_mut().for_each(|command| command.stages.push(stage.clone()));
}

/// Stops a column, and sends one stream of zeros to all of its tiles.
fn start(column: u8, zeros: u64) -> Result<Vec<Op>, FieldError> {
    let (shim, memory) = (Tile::shim(column), Tile::memory(column));
    let tiles = Tile::all().filter(|tile| tile.column() == column);
    let mut ops = Vec::from_iter(tiles.clone().flat_map(quiesce));
    for tile in tiles {
        ops.extend(clean_slate(tile)?);
    }
    ops.extend(Op::connect(shim, Port::Dma(0), Port::North(0))?);
    let mut receive = |channel: Channel, descriptor: Descriptor, runs| {
        let index = channel.descriptors().end - 1 - channel.index / 2;
        ops.extend(Op::connect(channel.tile, Port::South(0), Port::Dma(channel.index))?);
        ops.push(Op::descriptor(channel.tile, index, &descriptor)?);
        ops.push(Op::push(channel, Task { runs, ..Task::once(index) })?);
        Ok::<_, FieldError>(())
    };
    for part in 0..PARTS {
        let address = OWN_TILE_MEMORY + u32::from(part) * STREAM_BYTES;
        receive(
            Channel::s2mm(memory, part),
            Descriptor::linear(address.into(), STREAM_BYTES / 4),
            1,
        )?;
    }
    // A core tile's descriptor is one word too short for all of its memory.
    let half = CORE_DATA_BYTES / 2;
    for row in 0..CORE_ROWS {
        let halves = Descriptor::linear(0, half / 4).iterating(2, half / 4);
        receive(Channel::s2mm(Tile::core(column, row), 0), halves, STREAM_BYTES / half)?;
    }
    for tile in [memory].into_iter().chain((0..CORE_ROWS - 1).map(|row| Tile::core(column, row))) {
        ops.extend(Op::connect(tile, Port::South(0), Port::North(0))?);
    }
    let task = Task { descriptor: 0, runs: STREAM_BYTES / ZERO_BYTES, token: true };
    ops.push(Op::descriptor(shim, 0, &Descriptor::linear(0, ZERO_BYTES / 4))?);
    ops.push(Buffer::Constants.relocate(column, 0, zeros)?);
    ops.push(Op::push(Channel::mm2s(shim, 0), task)?);
    Ok(ops)
}
