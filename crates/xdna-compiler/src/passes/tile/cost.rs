//! The cost model, by which every kind of kernel chooses its tiling.
//!
//! It only ranks choices. Its rates are rounded from the simulator's, and no reported time uses them.

use crate::error::{Error, Result};

/// Bytes a cycle: through DDR, through one pipe, and from a pipe's message into a core's memory.
pub(super) const DDR_RATE: usize = 30;
pub(super) const PIPE_RATE: usize = 7;
pub(super) const INTAKE_RATE: usize = 24;
/// What firmware spends on a transfer: its descriptor, its push and its share of a wait.
pub(super) const TRANSFER_CYCLES: usize = 450;
/// What a column's tasks cost it in any stage, with those of the memory tile, in transfers.
pub(super) const COLUMN_TRANSFERS: usize = 5;
/// A call through the interpreter, with its loop's start and end.
pub(super) const CALL_CYCLES: usize = 100;
/// Other slots in the memory tiles need a barrier before a stage and after it, and its tensors in DDR.
pub(super) const BARRIER_CYCLES: usize = 80_000;
/// Other rings restart the cores, before a stage and after it.
pub(super) const RESTART_CYCLES: usize = 160_000;

/// A stage stays well inside the job timeout.
pub(super) const MAX_STAGE_CYCLES: usize = 300_000_000;
/// Bounds the time and memory of compiling. The largest tensors need half as many to be added.
const MAX_TRANSFERS: usize = 1 << 21;

/// DRAM's channels take turns with so many bytes, and each gives this many a cycle.
const CHANNELS: usize = 16;
const CHANNEL_BYTES: usize = 256;
const CHANNEL_RATE: usize = 8;

/// The bytes a cycle from rows of `run` bytes that are `stride` apart. Strides that are multiples
/// of a large power of two meet few channels.
pub(super) fn strided_rate(run: usize, stride: usize) -> usize {
    let apart = 1 << (stride | (CHANNELS * CHANNEL_BYTES)).trailing_zeros();
    let channels = CHANNELS * CHANNEL_BYTES / apart * run.div_ceil(CHANNEL_BYTES);
    (channels * CHANNEL_RATE).min(DDR_RATE)
}

/// What DDR wastes on average at the two ends of a run, if runs are `stride` bytes apart.
pub(super) fn part_line_bytes(stride: usize) -> usize {
    if stride.is_multiple_of(64) { 0 } else { 48 }
}

/// What a tiling asks of each part of the chip.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// The cycles of the busiest core.
    pub core: usize,
    /// The bytes through the busiest pipe.
    pub pipe_bytes: usize,
    pub ddr_bytes: usize,
    pub transfers: usize,
}

impl Load {
    /// The busiest part binds, and the others never overlap it perfectly.
    pub fn cycles(self) -> usize {
        self.with_share_of_others(8)
    }

    /// The same for long runs of equal steps, in which they overlap better.
    pub fn steady_cycles(self) -> usize {
        self.with_share_of_others(64)
    }

    fn with_share_of_others(self, divisor: usize) -> usize {
        let moving = (self.pipe_bytes / PIPE_RATE).max(self.ddr_bytes / DDR_RATE);
        let parts = [self.core, moving, self.transfers * TRANSFER_CYCLES];
        let busiest = parts.into_iter().max().unwrap_or(0);
        busiest + (parts.iter().sum::<usize>() - busiest) / divisor
    }
}

pub(super) fn check_transfers(name: &str, transfers: usize) -> Result<()> {
    if transfers <= MAX_TRANSFERS {
        return Ok(());
    }
    Err(Error::TooLarge(format!(
        "{name} takes {transfers} DMA transfers, and the limit is {MAX_TRANSFERS}; split the tensor \
         or its batch"
    )))
}
