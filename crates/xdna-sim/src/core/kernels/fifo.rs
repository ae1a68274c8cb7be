//! The FIFOs that load and store vectors at any byte address.
//!
//! A load FIFO holds the `position` bytes that precede its pointer, and the store FIFO the
//! `position` bytes that belong at its pointer. That a position counts bytes is documented
//! (ROCm/hrx-system `core_fifo_descriptors.py`); when a line is fetched is inferred from `aie_api`'s
//! use, and changes only bank conflicts. Pointers and positions move at issue and data moves later,
//! so each instruction has two kernels.

use bytemuck::{Pod, Zeroable};

use crate::core::FaultKind;
use crate::core::machine::{Call, Machine};

const LINE: usize = 64;
const CAPACITY: usize = 2 * LINE;

/// What the address half of a load hands to its data half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Fetch {
    line: [u8; LINE],
    /// Bytes that the FIFO held before.
    held: u32,
    /// Bytes at the start of the line that are not wanted.
    skipped: u32,
}

/// The words of a [`Fetch`].
pub(in crate::core) const FETCH_WORDS: u16 = size_of::<Fetch>() as u16 / 4;

/// `pointer, position -> pointer, position, fetch`. The variant is the bytes to pop. If the
/// immediate is 1, the FIFO is then emptied, and the pointer left at the next byte to pop.
pub(in crate::core) fn fetch(m: &mut Machine, call: &Call) {
    let (mut pointer, held, popped) = (m.scalar(call, 0), m.scalar(call, 1), call.variant);
    let mut fetch = Fetch { line: [0; LINE], held, skipped: LINE as u32 };
    if held > CAPACITY as u32 {
        return m.fault(call, FaultKind::Fifo("position is past its 128 bytes"));
    }
    if held < CAPACITY as u32 && held + LINE as u32 <= CAPACITY as u32 + popped {
        fetch.skipped = pointer % LINE as u32;
        match m.prefetch(call, pointer - fetch.skipped) {
            Some(line) => fetch.line = line,
            None if held < popped => return m.fault(call, FaultKind::OutOfMap(pointer)),
            None => {}
        }
    }
    let fetched = LINE as u32 - fetch.skipped;
    let Some(mut position) = (held + fetched).checked_sub(popped) else {
        return m.fault(call, FaultKind::Fifo("underflow: a pop needs a fill before it"));
    };
    pointer += fetched;
    if call.immediate != 0 {
        (pointer, position) = (pointer.wrapping_sub(position), 0);
    }
    m.output(call, 0, pointer);
    m.output(call, 1, position);
    m.output(call, 2, fetch);
}

/// `fifo, fetch -> fifo, popped`. The variant is the bytes to pop.
#[inline(always)]
pub(in crate::core) fn pop(m: &mut Machine, call: &Call) {
    let fetch: Fetch = m.input(call, 1);
    let mut bytes = [0; 2 * CAPACITY];
    bytes[..CAPACITY].copy_from_slice(m.bytes(call.inputs[0], CAPACITY));
    let line = [fetch.line, [0; LINE]];
    bytes[fetch.held as usize..][..LINE]
        .copy_from_slice(&line.as_flattened()[fetch.skipped as usize..][..LINE]);
    m.bytes_mut(call.outputs[0], CAPACITY)
        .copy_from_slice(&bytes[call.variant as usize..][..CAPACITY]);
    m.bytes_mut(call.outputs[1], CAPACITY).copy_from_slice(&bytes[..CAPACITY]);
}

/// `pointer, position -> pointer, position, d`: the sliding-window pop, as a plain unaligned load.
pub(in crate::core) fn pop_window(m: &mut Machine, call: &Call) {
    let start = m.scalar(call, 0).wrapping_sub(m.scalar(call, 1));
    let skipped = start % LINE as u32;
    let lines = [0, LINE as u32]
        .map(|line| m.prefetch(call, (start - skipped).wrapping_add(line)).unwrap_or([0; LINE]));
    m.output(call, 0, start.wrapping_add(LINE as u32));
    m.output(call, 1, 0u32);
    m.bytes_mut(call.outputs[2], LINE)
        .copy_from_slice(&lines.as_flattened()[skipped as usize..][..LINE]);
}

/// How many bytes go to memory: a push fills the pointer's line, and a flush writes all that is left.
fn written(pointer: u32, held: u32, pushed: u32) -> u32 {
    if pushed == 0 { held } else { LINE as u32 - pointer % LINE as u32 }
}

/// `pointer, position -> pointer, position`. The variant is the bytes to push, or zero for a flush.
pub(in crate::core) fn advance(m: &mut Machine, call: &Call) {
    let (pointer, held) = (m.scalar(call, 0), m.scalar(call, 1));
    let written = written(pointer, held, call.variant);
    let position = held.wrapping_add(call.variant).wrapping_sub(written);
    if held.max(position) > CAPACITY as u32 {
        return m.fault(call, FaultKind::Fifo("overflow: a push needs a flush before it"));
    }
    m.output(call, 0, pointer + written);
    m.output(call, 1, position);
}

/// `pointer, position, fifo, vector, exponents -> fifo`, with the variant and inputs of [`advance`].
pub(in crate::core) fn push(m: &mut Machine, call: &Call) {
    let (pointer, held) = (m.scalar(call, 0), m.scalar(call, 1).min(CAPACITY as u32));
    let written = written(pointer, held, call.variant) as usize;
    let mut bytes = [0; 2 * CAPACITY];
    bytes[..CAPACITY].copy_from_slice(m.bytes(call.inputs[2], CAPACITY));
    bytes[held as usize..][..LINE].copy_from_slice(m.bytes(call.inputs[3], LINE));
    bytes[held as usize + LINE..][..8].copy_from_slice(m.bytes(call.inputs[4], 8));
    let mut done = 0;
    while done < written {
        let address = pointer as usize + done;
        let length = (LINE - address % LINE).min(written - done);
        let Some(line) = m.memory_to_write(call, (address - address % LINE) as u32, LINE) else {
            return;
        };
        line[address % LINE..][..length].copy_from_slice(&bytes[done..][..length]);
        done += length;
    }
    m.bytes_mut(call.outputs[0], CAPACITY).copy_from_slice(&bytes[written..][..CAPACITY]);
}
