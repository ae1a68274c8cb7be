//! Encodes firmware's work on shims and memory tiles.

use std::collections::BTreeSet;

use xdna_array::{Descriptor, OWN_TILE_LOCKS, OWN_TILE_MEMORY, Op, Task as Push, Tile};

use super::reset;
use crate::error::{Error, Result};
use crate::ir::schedule::{Action, Area, Dma, Lock, Phase, Task, Transfer};
use crate::passes::dma::FREE_HALVES;

/// Empties each column's way out, whatever it was left doing. Every phase leaves it empty.
pub(super) fn start_command(area: Area) -> Result<Vec<Op>> {
    let mut ops = Vec::new();
    for column in 0..area.columns {
        let tile = Tile::memory(column);
        ops.extend(reset(Dma::Take.channel(column))?);
        for row in 0..area.rows {
            ops.extend(reset(Dma::Join(row).channel(column))?);
            ops.push(Op::lock(tile, Lock::Free(row).number(), FREE_HALVES)?);
            ops.push(Op::lock(tile, Lock::Blocks(row).number(), 0)?);
        }
    }
    Ok(ops)
}

/// Encodes the actions of a phase, in order.
pub(super) struct Encoder<'a> {
    tasks: &'a [Task],
    /// Each lock is set when the first descriptor names it, so that the first stage starts sooner.
    unset: Vec<(u8, Lock, u8)>,
}

impl<'a> Encoder<'a> {
    /// Stops the rings that earlier phases left going round.
    pub fn start(phase: &'a Phase, ops: &mut Vec<Op>) -> Result<Self> {
        let inlets =
            phase.tasks.iter().filter(|task| matches!(task.dma, Dma::Receive(_) | Dma::Send(_)));
        for channel in inlets.map(|task| task.dma.channel(task.column)).collect::<BTreeSet<_>>() {
            ops.extend(reset(channel)?);
        }
        Ok(Self { tasks: &phase.tasks, unset: phase.locks.clone() })
    }

    pub fn add(&mut self, action: &Action, ops: &mut Vec<Op>) -> Result<()> {
        let task = &self.tasks[action.task()];
        let channel = task.dma.channel(task.column);
        match *action {
            Action::Write { ref descriptors, .. } => {
                let requests =
                    || task.transfers.iter().flat_map(|t| t.acquire.iter().chain(&t.release));
                let is_named = |&mut (column, lock, _): &mut (u8, Lock, u8)| {
                    column == task.column && requests().any(|request| request.0 == lock)
                };
                for (column, lock, value) in self.unset.extract_if(.., is_named) {
                    ops.push(Op::lock(Tile::memory(column), lock.number(), value)?);
                }
                ops.extend(write(task, descriptors)?);
            }
            Action::Push { descriptor, token, .. } => {
                let runs = task.runs.unwrap_or(1) as u32;
                ops.push(Op::push(channel, Push { descriptor, runs, token })?);
            }
            Action::Wait { .. } => ops.push(Op::wait(channel)),
        }
        Ok(())
    }
}

/// Consecutive descriptors share one write, and the relocations follow.
fn write(task: &Task, numbers: &[u8]) -> Result<Vec<Op>> {
    let tile = task.dma.channel(task.column).tile;
    let (mut writes, mut relocations) = (Vec::new(), Vec::new());
    for (at, (transfer, &number)) in task.transfers.iter().zip(numbers).enumerate() {
        let next = numbers.get(at + 1).or(numbers.first().filter(|_| task.runs.is_none()));
        let descriptor = Descriptor { next: next.copied(), ..descriptor(transfer, tile)? };
        match (writes.last_mut(), Op::descriptor(tile, number, &descriptor)?) {
            (Some(Op::BlockWrite { words, .. }), Op::BlockWrite { words: more, .. })
                if numbers[at - 1] + 1 == number =>
            {
                words.extend(more);
            }
            (_, write) => writes.push(write),
        }
        if let Some(buffer) = transfer.buffer {
            relocations.push(buffer.relocate(
                task.column,
                number,
                4 * transfer.pattern.offset as u64,
            )?);
        }
    }
    Ok([writes, relocations].concat())
}

fn descriptor(transfer: &Transfer, tile: Tile) -> Result<Descriptor> {
    let Transfer { buffer, pattern, iteration, acquire, release } = transfer;
    let unfit = || Error::Internal(format!("{pattern:?} does not fit a descriptor of {tile}"));
    let dims = pattern.fit(tile.kind().limits()).ok_or_else(unfit)?;
    let in_tile = u64::from(OWN_TILE_MEMORY) + 4 * pattern.offset as u64;
    let address = if buffer.is_some() { 0 } else { in_tile };
    let mut descriptor =
        Descriptor { iteration: *iteration, ..Descriptor::strided(address, &dims)? };
    if let Some((lock, count)) = *acquire {
        descriptor = descriptor.acquiring(OWN_TILE_LOCKS + lock.number(), count as i8);
    }
    if let Some((lock, count)) = *release {
        descriptor = descriptor.releasing(OWN_TILE_LOCKS + lock.number(), count as i8);
    }
    Ok(descriptor)
}
