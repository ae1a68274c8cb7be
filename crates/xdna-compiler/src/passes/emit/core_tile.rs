//! Sets a core's rings going, and starts the core.

use xdna_array::{
    CORE_ENABLE, CORE_RESET, Channel, Descriptor, Dim, OWN_CORE_MEMORY, Op, Task, Tile,
};

use crate::core_memory::{BANK, PIPES, Pipe, Rings, SCRIPT, SUMS_ROW_BYTES};
use crate::error::Result;

/// The descriptors of the three rings: two each, which name each other.
pub(super) fn rings(tile: Tile, rings: Rings) -> Result<Vec<Op>> {
    let mut ops = Vec::new();
    for pipe in Pipe::ALL {
        let (core_lock, dma_lock) = pipe.locks();
        for (slot, address) in (0..).zip(rings.slots(pipe)) {
            let descriptor = whole_slot(rings, pipe, slot, (address - OWN_CORE_MEMORY).into())
                .acquiring(dma_lock, 1)
                .releasing(core_lock, 1)
                .then(first_descriptor(pipe) + 1 - slot);
            ops.push(Op::descriptor(tile, first_descriptor(pipe) + slot, &descriptor)?);
        }
    }
    Ok(ops)
}

fn whole_slot(rings: Rings, pipe: Pipe, slot: u8, address: u64) -> Descriptor {
    if pipe != Pipe::Out || rings.sums == 0 {
        return Descriptor::linear(address, rings.message(pipe) as u32 / 4);
    }
    // One bank's blocks and then the other's, since a core's descriptor cannot count to a whole block.
    const RUN_WORDS: u32 = 128;
    let words = (rings.slot_rows()[usize::from(slot)] * SUMS_ROW_BYTES / 4) as u32;
    let mut descriptor = Descriptor::linear(address, words);
    let dims = [(RUN_WORDS, 1), (words / 2 / RUN_WORDS, RUN_WORDS), (0, BANK / 4)];
    descriptor.dims[..3].copy_from_slice(&dims.map(|(wrap, step)| Dim {
        wrap,
        step,
        pad_before: 0,
        pad_after: 0,
    }));
    descriptor
}

pub(super) fn script(tile: Tile, bytes: &[u8]) -> Result<Op> {
    Ok(Op::data(tile, SCRIPT - OWN_CORE_MEMORY, bytes)?)
}

/// Stops the core and the channels of `routes`, whatever they were left doing.
pub(super) fn stop(tile: Tile, routes: &[Pipe]) -> Result<Vec<Op>> {
    let mut ops = vec![Op::core_control(tile, CORE_RESET)?];
    for &route in routes {
        ops.extend(super::reset(channel(tile, route))?);
    }
    Ok(ops)
}

/// Starts the pipes of `routes` empty, and the core at its script's beginning.
pub(super) fn start(tile: Tile, rings: Rings, routes: &[Pipe]) -> Result<Vec<Op>> {
    let states: Vec<u8> = rings.states().flat_map(u32::to_le_bytes).collect();
    let mut ops = vec![Op::data(tile, PIPES - OWN_CORE_MEMORY, &states)?];
    for &route in routes {
        let pipe = rings.across(route);
        let (core_lock, dma_lock) = pipe.locks();
        let for_core = if pipe == Pipe::Out { 2 } else { 0 };
        ops.push(Op::lock(tile, core_lock, for_core)?);
        ops.push(Op::lock(tile, dma_lock, rings.layout.slots(pipe) - for_core)?);
        ops.push(Op::push(channel(tile, route), Task::once(first_descriptor(pipe)))?);
    }
    ops.extend([Op::core_control(tile, 0)?, Op::core_control(tile, CORE_ENABLE)?]);
    Ok(ops)
}

fn first_descriptor(pipe: Pipe) -> u8 {
    2 * pipe as u8
}

fn channel(tile: Tile, route: Pipe) -> Channel {
    match route {
        Pipe::Column => Channel::s2mm(tile, 0),
        Pipe::Row => Channel::s2mm(tile, 1),
        Pipe::Out => Channel::mm2s(tile, 0),
    }
}
