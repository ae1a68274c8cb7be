//! The timing model: one set of parameters for every design.
//!
//! `docs/simulator.md` gives the evidence for each, and how the whole compares with measurements.

use xdna_array::{Direction, Op, stream};

/// The array's clock (measured: hipfire).
pub const CLOCK_HZ: u64 = 1_800_000_000;
/// Cycles in a microsecond.
pub const MICROSECOND: u64 = CLOCK_HZ / 1_000_000;

/// Bytes that a stream carries in a cycle (measured: strix-halo-maxx).
pub const STREAM_BYTES_PER_CYCLE: u64 = 8;
/// Bytes a microsecond through one shim channel (measured: hipfire, 12.8 to 13.5 GB/s).
pub const SHIM_BYTES_PER_MICROSECOND: u64 = 13_000;
/// Bytes a microsecond from DDR, or to it (measured: hipfire).
pub const DDR_ONE_WAY_BYTES_PER_MICROSECOND: u64 = 55_000;
/// Bytes a microsecond both ways together (measured: hipfire, and mlir-aie for a copy).
pub const DDR_TOTAL_BYTES_PER_MICROSECOND: u64 = 67_000;
/// A shorter run of consecutive DDR bytes costs this many (inferred).
pub const DDR_SHORTEST_RUN_BYTES: u64 = 64;

/// Bytes of stream or PDI that firmware runs in a microsecond (measured: hipfire, 340 and 382).
pub const FIRMWARE_BYTES_PER_MICROSECOND: u64 = 350;
/// What firmware spends on a token after it arrives. A task with its token takes about 2 µs
/// (measured: 1bit-MONSTER); that the token takes what the bytes do not explain is inferred.
pub const TOKEN_CYCLES: u64 = 14 * MICROSECOND / 10;
/// From submission to completion of an empty command (measured: 59 µs by hipfire, 72 µs or more
/// with a small task by virtio-accel).
pub const SUBMISSION_CYCLES: u64 = 64 * MICROSECOND;

/// From a descriptor's lock to its first word (inferred from xdna-emu's model of XDNA1).
pub const DESCRIPTOR_CYCLES: u64 = 4;
/// Latency of one switch (documented for AIE-ML v2: AM027, chapter 2).
pub const HOP_CYCLES: u64 = 4;
/// Words that one switch buffers (documented for AIE-ML v2: AM027, chapter 2).
pub(crate) const HOP_WORDS: usize = 16;
/// Values that the cascade between two cores holds (documented for AIE-ML v2: AM027).
pub(crate) const CASCADE_DEPTH: usize = 4;
/// Cycles that a core loses for each word that DMA moves through a bank that it is using
/// (measured: strix-halo-maxx, 0.72 for 32 bytes).
pub(crate) const STOLEN_CYCLES_PER_WORD: f64 = 0.72 / 8.0;
/// Cycles between two reads of a polled register (inferred: about one register operation).
pub(crate) const POLL_CYCLES: u64 = 128;
/// DDR is shared out in pieces that cost at most this many bytes.
pub(crate) const DDR_PIECE_BYTES: u64 = 2048;

/// Cycles that firmware takes over so many bytes of stream or PDI.
pub const fn configuration_cycles(bytes: u64) -> u64 {
    (bytes * MICROSECOND).div_ceil(FIRMWARE_BYTES_PER_MICROSECOND)
}

/// Cycles that firmware takes over an operation of a stream, apart from waiting.
pub fn firmware_cycles(op: &Op) -> u64 {
    let tokens = match *op {
        Op::WaitToken { columns, rows, .. } => u64::from(columns) * u64::from(rows),
        _ => 0,
    };
    configuration_cycles(stream::size(op) as u64) + tokens * TOKEN_CYCLES
}

/// Cycles that a stream takes over so many words.
pub(crate) const fn stream_cycles(words: usize) -> u64 {
    (4 * words as u64).div_ceil(STREAM_BYTES_PER_CYCLE)
}

/// Cycles that a shim channel takes over bytes that cost so many.
pub(crate) const fn shim_cycles(cost: u64) -> u64 {
    (cost * MICROSECOND).div_ceil(SHIM_BYTES_PER_MICROSECOND)
}

/// The memory controller: three limits, each serving requests in their order.
#[derive(Default)]
pub(crate) struct Ddr {
    /// When the write limit, the read limit and the total limit are next free, in ticks.
    free_at: [u64; 3],
}

impl Ddr {
    /// Ticks in a cycle. Rounding small pieces up to whole cycles would lose bandwidth.
    const TICKS: u64 = 1024;

    /// Serves `cost` bytes asked for at cycle `now`, and says when they are done.
    pub(crate) fn serve(&mut self, direction: Direction, now: u64, cost: u64) -> u64 {
        let mut done = 0;
        for (limit, rate) in [
            (direction as usize, DDR_ONE_WAY_BYTES_PER_MICROSECOND),
            (2, DDR_TOTAL_BYTES_PER_MICROSECOND),
        ] {
            let free_at = &mut self.free_at[limit];
            *free_at = (*free_at).max(now * Self::TICKS)
                + (cost * MICROSECOND * Self::TICKS).div_ceil(rate);
            done = done.max(*free_at);
        }
        done.div_ceil(Self::TICKS)
    }
}

/// The least time in which DDR serves these costs of writing and reading.
pub(crate) fn ddr_cycles([write, read]: [u64; 2]) -> u64 {
    let one_way = write.max(read) * MICROSECOND / DDR_ONE_WAY_BYTES_PER_MICROSECOND;
    one_way.max((write + read) * MICROSECOND / DDR_TOTAL_BYTES_PER_MICROSECOND)
}
