//! Branches, and what the core asks of the array.

use xdna_isa::BRANCH_ALIGNMENT;

use crate::core::machine::{Call, Machine};
use crate::core::{CascadeData, FaultKind, Request, Side};

const LOCKS_IN_A_TILE: u32 = 16;

/// Where the core sees the registers of its tile (AIE2).
const TILE_REGISTERS: u32 = 0x8_0000;

/// `test, target ->`. Branches if `test` is zero, or if it is not.
pub(in crate::core) fn branch<const IF_ZERO: bool>(m: &mut Machine, call: &Call) {
    let target = m.scalar_or_immediate(call, 1);
    let taken = (m.scalar(call, 0) == 0) == IF_ZERO;
    if taken && !target.is_multiple_of(BRANCH_ALIGNMENT) {
        return m.fault(call, FaultKind::UnalignedBranch(target));
    }
    m.surroundings.branch = taken.then_some(target);
}

/// `lock, value, condition ->`. The variant is 1 if there is no condition. Only bit 0 of a
/// condition counts (measured: strix-halo-maxx `machine.md`).
pub(in crate::core) fn lock<const ACQUIRE: bool>(m: &mut Machine, call: &Call) {
    if (m.scalar(call, 2) | call.variant) & 1 == 0 {
        return;
    }
    let id = m.scalar_or_immediate(call, 0);
    let Some(&side) = Side::ALL.get((id / LOCKS_IN_A_TILE) as usize) else {
        return m.fault(call, FaultKind::UnknownLock(id));
    };
    let (lock, value) = ((id % LOCKS_IN_A_TILE) as u8, m.input(call, 1));
    m.granted(
        call,
        if ACQUIRE {
            Request::Acquire { side, lock, value }
        } else {
            Request::Release { side, lock, value }
        },
    );
}

/// `-> word, status`. The status has the end-of-packet flag in bit 0 and success in bit 1.
pub(in crate::core) fn stream_read(m: &mut Machine, call: &Call) {
    if m.granted(call, Request::StreamRead) {
        let (word, last) = m.surroundings.received;
        m.output(call, 0, word);
        m.output(call, 1, 2 | u32::from(last));
    }
}

/// `word, last -> status`. The variant is 1 if the word ends its packet whatever `last` holds.
pub(in crate::core) fn stream_write(m: &mut Machine, call: &Call) {
    let last = (m.scalar(call, 1) | call.variant) & 1 != 0;
    if m.granted(call, Request::StreamWrite { word: m.scalar(call, 0), last }) {
        m.output(call, 0, 1u32);
    }
}

/// `enabled -> accumulator`: zeros, but for the 512 bits that the variant numbers.
pub(in crate::core) fn cascade_read(m: &mut Machine, call: &Call) {
    let mut parts = [CascadeData::default(); 4];
    if m.scalar(call, 0) != 0 && m.granted(call, Request::CascadeRead) {
        parts[call.variant as usize] = m.surroundings.cascade_input;
    }
    m.output(call, 0, parts);
}

/// `enabled, a ->`.
pub(in crate::core) fn cascade_write(m: &mut Machine, call: &Call) {
    if m.scalar(call, 0) != 0 {
        m.surroundings.cascade_output = m.input(call, 1);
        m.granted(call, Request::CascadeWrite);
    }
}

/// `pointer, offset, word -> word`: reads a register of the tile, or writes it if the variant is 1.
pub(in crate::core) fn tile_register(m: &mut Machine, call: &Call) {
    let address = m.scalar(call, 0).wrapping_add(m.scalar_or_immediate(call, 1));
    let Some(address) = m.aligned(call, address, 4) else { return };
    let Some(offset) = address.checked_sub(TILE_REGISTERS) else {
        return m.fault(call, FaultKind::OutOfMap(address));
    };
    let word = m.scalar(call, 2);
    m.granted(
        call,
        if call.variant == 1 {
            Request::TileWrite { offset, word }
        } else {
            Request::TileRead { offset }
        },
    );
    m.output(call, 0, m.surroundings.received.0);
}

/// Sets bit 31 so that the word has odd parity.
fn with_parity(word: u32) -> u32 {
    word | (!word.count_ones() & 1) << 31
}

/// `id, core id -> header`; the immediate is the packet's type (documented: AM020, "Packet header").
pub(in crate::core) fn packet_header(m: &mut Machine, call: &Call) {
    let core = m.scalar(call, 1);
    let source = (core >> 16 & 0x7F) << 21 | (core & 0x1F) << 16;
    m.output(call, 0, with_parity(source | call.immediate << 12 | m.scalar(call, 0) & 0x1F));
}

/// `address, reply id -> header`; the immediate holds the count and operation fields in place
/// (documented: mlir-aie `AIETargetNPU.cpp`).
pub(in crate::core) fn control_packet_header(m: &mut Machine, call: &Call) {
    m.output(
        call,
        0,
        with_parity((m.scalar(call, 1) & 0x1F) << 24 | call.immediate | m.scalar(call, 0)),
    );
}
