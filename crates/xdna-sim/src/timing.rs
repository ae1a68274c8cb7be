//! The timing model's parameters: one set for every design.
//!
//! `docs/timing.md` gives the evidence for each, and how the whole compares with measurements.

use xdna_array::{Op, Register};

/// The array's clock (measured: hipfire).
pub const CLOCK_HZ: u64 = 1_800_000_000;
/// Cycles in a microsecond.
pub const MICROSECOND: u64 = CLOCK_HZ / 1_000_000;

const fn nanoseconds(count: u64) -> u64 {
    (count * MICROSECOND).div_ceil(1000)
}

/// Bytes that a stream carries in a cycle (measured: strix-halo-maxx).
pub const STREAM_BYTES_PER_CYCLE: u64 = 8;
/// Bytes a microsecond through one shim channel (measured: hipfire, 12.8 to 13.5 GB/s).
pub const SHIM_BYTES_PER_MICROSECOND: u64 = 13_000;
/// Bytes a microsecond from DDR, or to it (measured: hipfire).
pub const DDR_ONE_WAY_BYTES_PER_MICROSECOND: u64 = 55_000;
/// Bytes a microsecond both ways together (measured: hipfire, and mlir-aie for a copy).
pub const DDR_TOTAL_BYTES_PER_MICROSECOND: u64 = 67_000;
/// From a task's push on an idle channel to its first word from DDR (measured on XDNA1: xdna-emu).
pub const DDR_LATENCY_CYCLES: u64 = 747;

/// A cache line. A shorter run of consecutive DDR bytes is a short run.
pub const DDR_SHORTEST_RUN_BYTES: u64 = 64;
/// What the part of a line at either end of a longer run costs, at least (fitted to artlite's rows
/// of 132 bytes).
pub(crate) const PART_LINE_BYTES: u64 = 56;
/// What a short run costs its channel, in bytes of a linear stream: 16 ns (fitted to 1bit-MONSTER's
/// designs). It costs DDR a line.
pub(crate) const SHORT_RUN_BYTES: u64 = 208;
/// The same, if it is in another 4 KiB than the run before it: 20 ns (fitted likewise).
pub(crate) const FAR_SHORT_RUN_BYTES: u64 = 260;
/// What it costs DDR in a line that another channel is taking short runs from (fitted likewise).
pub(crate) const SHARED_SHORT_RUN_BYTES: u64 = 432;
/// For how long a line counts as that other channel's (inferred).
pub(crate) const SHARED_LINE_CYCLES: u64 = 20 * MICROSECOND;

/// Addresses go round this many DRAM channels (measured: artlite; they repeat every 4 KiB).
pub(crate) const DRAM_CHANNELS: usize = 16;
/// Consecutive bytes on one DRAM channel (measured: artlite).
pub(crate) const DRAM_BLOCK_BYTES: u64 = 256;
/// Bytes a microsecond through one DRAM channel (fitted to artlite's 15.6 GB/s, whose rows move on
/// to the next channel now and then).
pub(crate) const DRAM_BYTES_PER_MICROSECOND: u64 = 14_800;
/// Bytes that may wait for one DRAM channel before the port stalls (inferred: the order of what is
/// in flight at DDR's rate and latency).
pub(crate) const DRAM_QUEUE_BYTES: u64 = 16 << 10;

/// An ordinary page.
pub const SMALL_PAGE_BYTES: u64 = 4 << 10;
/// A huge page.
pub const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// Pages whose translations the NPU keeps (measured: artlite, 500 to 1,000).
pub(crate) const CACHED_PAGES: usize = 512;
/// Picoseconds to translate another page for a write, and for a read (fitted to artlite's 140 and
/// 170 million pages a second).
pub(crate) const WALK_PICOSECONDS: [u64; 2] = [6_700, 5_500];
/// What a translation adds if its entry is in another cache line of the page table than the
/// channel's last (fitted to artlite's rows 64 KiB apart).
pub(crate) const FAR_WALK_PICOSECONDS: u64 = 3_400;
/// Entries in a cache line of the page table (documented for x86-64).
pub(crate) const PAGES_PER_TABLE_LINE: u64 = 8;
/// What each further row adds that is written to a page just translated, and for how many rows
/// (fitted to artlite's 2 to 16 rows a page).
pub(crate) const COLD_ROW_PICOSECONDS: u64 = 4_000;
pub(crate) const COLD_ROWS: u8 = 11;
/// The least time between two translations for one channel (measured: artlite, 50 million a second).
pub(crate) const CHANNEL_WALK_CYCLES: u64 = nanoseconds(20);

/// Bytes of PDI that firmware loads in a microsecond (measured: hipfire, 340 and 382).
pub const FIRMWARE_BYTES_PER_MICROSECOND: u64 = 350;
/// A register's write, or a descriptor's (measured: 0.08 µs by artlite, 0.06 by strix-halo-maxx).
pub const WRITE_CYCLES: u64 = nanoseconds(80);
/// Bytes of a longer block write in a microsecond (measured: artlite, 1.5 µs a KB).
pub const BLOCK_BYTES_PER_MICROSECOND: u64 = 667;
/// A poll, or a write under a mask, which reads first (measured: strix-halo-maxx, for a poll).
pub const POLL_CYCLES: u64 = nanoseconds(110);
/// A push on a channel's queue (measured: artlite).
pub const PUSH_CYCLES: u64 = nanoseconds(150);
/// An address patch (fitted to 1bit-MONSTER's designs, which rule out the 0.21 µs that
/// strix-halo-maxx's task of 0.55 µs would leave for it).
pub const PATCH_CYCLES: u64 = nanoseconds(500);
/// What firmware spends on a token once it is there (measured: artlite).
pub const WAIT_CYCLES: u64 = nanoseconds(300);
/// From a task's end to its token's arrival, during which firmware and the channel go on. It is
/// what the other costs leave of a round trip's 2.3 µs (measured: artlite).
pub const TOKEN_CYCLES: u64 = nanoseconds(1350);
/// From submission to completion of an empty command (measured: 49 to 56 µs by artlite, 59 by
/// hipfire, and 72 or more with a small task by virtio-accel).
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
/// DDR is shared out in pieces of this many bytes, a short run counting as a line.
pub(crate) const DDR_PIECE_BYTES: u64 = 2048;

/// Cycles that firmware takes over so many bytes of a PDI.
pub const fn configuration_cycles(bytes: u64) -> u64 {
    (bytes * MICROSECOND).div_ceil(FIRMWARE_BYTES_PER_MICROSECOND)
}

/// Cycles that firmware takes over an operation of a stream, apart from waiting.
pub fn firmware_cycles(op: &Op) -> u64 {
    match *op {
        Op::Write { address, .. } if is_queue(address) => PUSH_CYCLES,
        Op::Write { .. } | Op::Nop | Op::Preempt { .. } | Op::LoadPdi { .. } => WRITE_CYCLES,
        Op::BlockWrite { ref words, .. } => {
            let bytes = size_of_val(&words[..]) as u64;
            (bytes * MICROSECOND).div_ceil(BLOCK_BYTES_PER_MICROSECOND).max(WRITE_CYCLES)
        }
        Op::MaskWrite { .. } | Op::Poll { .. } => POLL_CYCLES,
        Op::Patch { .. } => PATCH_CYCLES,
        Op::WaitToken { columns, rows, .. } => u64::from(columns) * u64::from(rows) * WAIT_CYCLES,
    }
}

fn is_queue(address: u32) -> bool {
    matches!(Register::decode(address), Some((_, Register::Queue(..))))
}

/// Cycles that a stream takes over so many words.
pub(crate) const fn stream_cycles(words: usize) -> u64 {
    (4 * words as u64).div_ceil(STREAM_BYTES_PER_CYCLE)
}
