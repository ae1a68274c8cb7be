//! Loads, stores and address arithmetic. An address is `pointer + offset + immediate`.

use crate::core::FaultKind;
use crate::core::machine::{Call, Machine, from_bytes};

#[inline(always)]
fn address(m: &Machine, call: &Call) -> u32 {
    m.scalar(call, 0).wrapping_add(m.scalar_or_immediate(call, 1))
}

/// `pointer, offset -> d`.
#[inline(always)]
pub(in crate::core) fn load<const BYTES: usize>(m: &mut Machine, call: &Call) {
    if let Some(bytes) = m.memory(call, address(m, call), BYTES) {
        let value: [u8; BYTES] = from_bytes(bytes);
        m.output(call, 0, value);
    }
}

/// `pointer, offset -> d`, extended to a word. The variant is 1 if it is signed.
pub(in crate::core) fn load_part<const BYTES: usize>(m: &mut Machine, call: &Call) {
    if let Some(bytes) = m.memory(call, address(m, call), BYTES) {
        let negative = call.variant != 0 && bytes[BYTES - 1] >= 0x80;
        let mut word = [if negative { 0xFF } else { 0u8 }; 4];
        word[..BYTES].copy_from_slice(bytes);
        m.output(call, 0, word);
    }
}

/// `pointer, offset, value ->`.
#[inline(always)]
pub(in crate::core) fn store<const BYTES: usize>(m: &mut Machine, call: &Call) {
    let value: [u8; BYTES] = m.input(call, 2);
    if let Some(bytes) = m.memory_to_write(call, address(m, call), BYTES) {
        bytes.copy_from_slice(&value);
    }
}

/// `pointer, offset -> word`: the first half of [`store_part`], which pays for the bank.
pub(in crate::core) fn load_surrounding_word(m: &mut Machine, call: &Call) {
    let bank_loads = m.bank_loads;
    if let Some(bytes) = m.memory(call, address(m, call) & !3, 4) {
        let word: [u8; 4] = from_bytes(bytes);
        m.output(call, 0, word);
    }
    m.bank_loads = bank_loads;
}

/// `pointer, offset, value, word ->`. Writes back the whole word that was loaded, with the value in it.
pub(in crate::core) fn store_part<const BYTES: usize>(m: &mut Machine, call: &Call) {
    let Some(address) = m.aligned(call, address(m, call), BYTES) else { return };
    let value: [u8; BYTES] = m.input(call, 2);
    let merge = |mut word: [u8; 4]| {
        word[address as usize % 4..][..BYTES].copy_from_slice(&value);
        word
    };
    let word = merge(m.input(call, 3));
    let Some(bytes) = m.memory_to_write(call, address & !3, 4) else { return };
    let meant = merge(from_bytes(bytes));
    bytes.copy_from_slice(&word);
    if word != meant {
        m.overlook(call, FaultKind::LostWrite(address & !3));
    }
}

/// `addresses -> d`: four look-ups of 64 bits. The immediate says which half holds the addresses,
/// and the variant is their alignment. Odd look-ups use the odd 16 bytes of their row, so that a
/// table is stored twice, interleaved (AIE2).
pub(in crate::core) fn gather(m: &mut Machine, call: &Call) {
    let addresses = m.input::<[[u32; 4]; 2]>(call, 0)[call.immediate as usize];
    let before = m.bank_loads;
    let mut values = [[0u8; 8]; 4];
    for (index, value) in values.iter_mut().enumerate() {
        let address = addresses[index] & !(call.variant - 1) | (index as u32 & 1) << 4;
        let Some(row) = m.memory(call, address & !15, 16) else { return };
        *value = std::array::from_fn(|byte| row[(address as usize + byte) % 16]);
    }
    // An even and an odd look-up share one access to their bank.
    let added = m.bank_loads - before;
    m.bank_loads -= added >> 1 & 0x7777_7777_7777_7777;
    m.output(call, 0, values);
}

/// Advances one dimension's counter, and says whether it wrapped.
fn advance(m: &mut Machine, call: &Call, size: usize, output: usize) -> bool {
    let count = m.scalar(call, size + 2);
    let wraps = count >= m.scalar(call, size);
    m.output(call, output, if wraps { 0 } else { count + 1 });
    wraps
}

/// `pointer, m, dn, dj, dc -> pointer, dc`. Steps by `dj` until `dc` reaches `dn`, and then by `m`.
pub(in crate::core) fn step_2d(m: &mut Machine, call: &Call) {
    let step = if advance(m, call, 2, 1) { 1 } else { 3 };
    m.output(call, 0, m.scalar(call, 0).wrapping_add(m.scalar(call, step)));
}

/// `pointer, m, dn, dj, dc, outer dn, outer dj, outer dc -> pointer, dc, outer dc`.
pub(in crate::core) fn step_3d(m: &mut Machine, call: &Call) {
    m.output(call, 2, m.scalar(call, 7));
    let step = if !advance(m, call, 2, 1) {
        3
    } else if !advance(m, call, 5, 2) {
        6
    } else {
        1
    };
    m.output(call, 0, m.scalar(call, 0).wrapping_add(m.scalar(call, step)));
}

/// `a -> d`, as many words as the variant says.
pub(in crate::core) fn copy(m: &mut Machine, call: &Call) {
    let from = 4 * usize::from(call.inputs[0]);
    m.storage.copy_within(from..from + 4 * call.variant as usize, 4 * usize::from(call.outputs[0]));
}

/// `a -> d`.
#[inline(always)]
pub(in crate::core) fn copy_fixed<const BYTES: usize>(m: &mut Machine, call: &Call) {
    m.output(call, 0, m.input::<[u8; BYTES]>(call, 0));
}
