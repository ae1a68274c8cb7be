//! Moves of lanes within and between vectors. The variant is the bytes in a lane.

use super::each;
use crate::core::FaultKind;
use crate::core::machine::{Call, Machine, from_bytes};
use crate::core::simd::{self, Kernels, vectorised};

/// The source of each byte of a transposition of matrices with `rows` by `columns` elements. A
/// matrix of 1024 bits gives one `half` of its result; smaller ones are repeated across a vector.
const fn transposition(bits: usize, rows: usize, columns: usize, half: usize) -> [u8; 64] {
    let (size, mut sources, mut byte) = (bits / 8, [0; 64], 0);
    while byte < 64 {
        let element = (64 * half + byte) / size;
        let within = element % (rows * columns);
        sources[byte] = ((element - within + within % rows * columns + within / rows) * size
            + byte % size) as u8;
        byte += 1;
    }
    sources
}

/// The source of each byte when each group of `count` elements is reversed.
const fn reversal(bits: usize, count: usize) -> [u8; 64] {
    let (mut sources, mut byte) = ([0; 64], 0);
    while byte < 64 {
        sources[byte] = (byte ^ ((count - 1) * bits / 8)) as u8;
        byte += 1;
    }
    sources
}

/// The shuffle modes (documented by their names: llvm-aie `aie2p_enums.h` at 3ec7f3f4).
#[rustfmt::skip]
static SHUFFLES: [[u8; 64]; 56] = {
    use transposition as t;
    [
        t(8, 64, 2, 0), t(8, 64, 2, 1), t(16, 32, 2, 0), t(16, 32, 2, 1), t(32, 16, 2, 0), t(32, 16, 2, 1),
        t(64, 8, 2, 0), t(64, 8, 2, 1), t(128, 4, 2, 0), t(128, 4, 2, 1), t(256, 2, 2, 0), t(256, 2, 2, 1),
        t(128, 2, 4, 0), t(128, 2, 4, 1), t(64, 2, 8, 0), t(64, 2, 8, 1), t(32, 2, 16, 0), t(32, 2, 16, 1),
        t(16, 2, 32, 0), t(16, 2, 32, 1), t(8, 2, 64, 0), t(8, 2, 64, 1), t(512, 1, 2, 0), t(512, 1, 2, 1),
        t(16, 16, 4, 0), t(16, 16, 4, 1), t(16, 4, 16, 0), t(16, 4, 16, 1), t(16, 8, 4, 0), t(16, 4, 8, 0),
        t(32, 8, 4, 0), t(32, 8, 4, 1), t(32, 4, 8, 0), t(32, 4, 8, 1), t(32, 4, 4, 0), t(8, 8, 8, 0),
        t(8, 16, 4, 0), t(8, 4, 16, 0), reversal(16, 2), t(16, 4, 4, 0), t(16, 4, 2, 0), t(16, 2, 4, 0),
        t(16, 8, 2, 0), t(16, 2, 8, 0), t(16, 16, 2, 0), t(16, 2, 16, 0), t(8, 8, 4, 0), t(8, 4, 8, 0),
        t(32, 8, 2, 0), t(32, 2, 8, 0), t(64, 4, 2, 0), t(64, 2, 4, 0), t(16, 8, 8, 0), t(16, 8, 8, 1),
        reversal(32, 16), reversal(8, 4),
    ]
};

/// The shuffles of exponents, by bits 8 to 11 of the mode: `(bits, rows, columns)`, each low then high.
const EXPONENT_SHUFFLES: [(usize, usize, usize); 6] =
    [(64, 1, 2), (32, 2, 2), (16, 4, 2), (8, 8, 2), (16, 2, 4), (8, 2, 8)];

#[inline(always)]
fn shuffle_by(
    m: &mut Machine,
    call: &Call,
    permute: impl Fn([u8; 64], [u8; 64], &[u8; 64]) -> [u8; 64],
) {
    let mode = m.scalar(call, 2) % 64;
    let Some(sources) = SHUFFLES.get(mode as usize) else {
        return m.fault(call, FaultKind::UnknownMode("shuffle", mode));
    };
    m.output(call, 0, permute(m.input(call, 0), m.input(call, 1), sources));
}

/// `a, b, mode -> d`.
pub(in crate::core) const SHUFFLE: Kernels = vectorised!(
    |m, call| shuffle_by(m, call, simd::permute),
    |m, call| shuffle_by(m, call, simd::permute),
    |m, call| shuffle_by(m, call, |low, high, sources| simd::permute_avx512(low, high, sources))
);

/// `a, b, mode -> d`, for the exponents of block-float vectors.
pub(in crate::core) fn shuffle_exponents(m: &mut Machine, call: &Call) {
    let mode = m.scalar(call, 2);
    let Some(&(bits, rows, columns)) = EXPONENT_SHUFFLES.get((mode >> 9 & 7) as usize) else {
        return m.fault(call, FaultKind::UnknownMode("shuffle", mode));
    };
    let sources = &transposition(bits, rows, columns, 0)[8 * (mode >> 8 & 1) as usize..];
    let both: [[u8; 8]; 2] = [m.input(call, 0), m.input(call, 1)];
    m.output::<[u8; 8]>(call, 0, each(|i| both.as_flattened()[usize::from(sources[i])]));
}

/// `a, lane -> d`: every lane becomes that lane of `a`. A scalar is lane 0 of its own storage.
pub(in crate::core) fn broadcast(bytes: u8) -> Kernels {
    #[inline(always)]
    fn repeat<T: bytemuck::Pod, const N: usize>(m: &mut Machine, call: &Call) {
        let lane = m.scalar_or_immediate(call, 1) as usize % N;
        let value: T =
            from_bytes(&m.bytes(call.inputs[0], 64)[lane * size_of::<T>()..][..size_of::<T>()]);
        m.output(call, 0, [value; N]);
    }
    match bytes {
        1 => vectorised!(repeat::<u8, 64>),
        2 => vectorised!(repeat::<u16, 32>),
        4 => vectorised!(repeat::<u32, 16>),
        8 => vectorised!(repeat::<u64, 8>),
        _ => vectorised!(repeat::<[u32; 4], 4>),
    }
}

fn lane_bytes(call: &Call, lane: u32) -> std::ops::Range<usize> {
    let start = (lane.wrapping_mul(call.variant) % 64) as usize;
    start..start + call.variant as usize
}

/// `a, lane, sign -> scalar`.
pub(in crate::core) fn extract(m: &mut Machine, call: &Call) {
    let lane = &m.bytes(call.inputs[0], 64)[lane_bytes(call, m.scalar_or_immediate(call, 1))];
    let negative = m.scalar(call, 2) != 0 && lane[lane.len() - 1] >= 0x80;
    let mut value = [if negative { 0xFF } else { 0u8 }; 8];
    value[..lane.len()].copy_from_slice(lane);
    m.output(call, 0, value);
}

/// `a, lane, scalar -> d`.
pub(in crate::core) fn insert(m: &mut Machine, call: &Call) {
    let mut vector: [u8; 64] = m.input(call, 0);
    vector[lane_bytes(call, m.scalar(call, 1))]
        .copy_from_slice(m.bytes(call.inputs[2], call.variant as usize));
    m.output(call, 0, vector);
}

/// The 64 bytes from `start` of `low` followed by `high`, and then by zeros.
#[inline(always)]
fn window(low: [u8; 64], high: [u8; 64], start: usize) -> [u8; 64] {
    from_bytes(&[low, high, [0; 64]].as_flattened()[start..][..64])
}

/// `a, scalar -> d`: the lanes move down, and the scalar becomes the last.
pub(in crate::core) fn push_high(m: &mut Machine, call: &Call) {
    m.output(call, 0, window(m.input(call, 0), m.input(call, 1), call.variant as usize));
}

/// `scalar, a -> d`: the lanes move up, and the scalar becomes the first.
pub(in crate::core) fn push_low(m: &mut Machine, call: &Call) {
    let size = call.variant as usize;
    let mut vector = window([0; 64], m.input(call, 1), 64 - size);
    vector[..size].copy_from_slice(m.bytes(call.inputs[0], size));
    m.output(call, 0, vector);
}

/// `a, b, bytes -> d`. A count of 64 or more leaves nothing of `a` (AIE2).
#[inline(always)]
pub(in crate::core) fn shift(m: &mut Machine, call: &Call) {
    m.output(call, 0, window(m.input(call, 0), m.input(call, 1), m.scalar(call, 2) as usize % 128));
}

/// `a, step, b, bytes -> d`. As [`shift`], but a step of 1 to 4 moves `a` down by 4 to 32 bytes instead (AIE2).
pub(in crate::core) fn shift_align(m: &mut Machine, call: &Call) {
    let (a, step, count) =
        (m.input(call, 0), m.scalar(call, 1) % 8, m.scalar(call, 3) as usize % 128);
    let mut vector = window(a, m.input(call, 2), count);
    if (1..=4).contains(&step) && count < 64 {
        vector[..64 - count].copy_from_slice(&window(a, [0; 64], 2 << step)[..64 - count]);
    }
    m.output(call, 0, vector);
}
