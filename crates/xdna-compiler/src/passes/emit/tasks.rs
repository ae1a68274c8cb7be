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

/// Stops the rings that earlier phases left going round, and sets the locks.
pub(super) fn start_phase(phase: &Phase) -> Result<Vec<Op>> {
    let inlets =
        phase.tasks.iter().filter(|task| matches!(task.dma, Dma::Receive(_) | Dma::Send(_)));
    let channels: BTreeSet<_> = inlets.map(|task| task.dma.channel(task.column)).collect();
    let mut ops = Vec::new();
    for channel in channels {
        ops.extend(reset(channel)?);
    }
    for &(column, lock, value) in &phase.locks {
        ops.push(Op::lock(Tile::memory(column), lock.number(), value)?);
    }
    Ok(ops)
}

pub(super) fn action(action: &Action, tasks: &[Task]) -> Result<Vec<Op>> {
    let channel = |task: usize| tasks[task].dma.channel(tasks[task].column);
    Ok(match *action {
        Action::Write { task, ref descriptors } => write(&tasks[task], descriptors)?,
        Action::Push { task, descriptor, token } => {
            let runs = tasks[task].runs.unwrap_or(1) as u32;
            vec![Op::push(channel(task), Push { descriptor, runs, token })?]
        }
        Action::Wait { task } => vec![Op::wait(channel(task))],
    })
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
