//! Cuts the stages into commands that end before the job timeout.

use std::time::Duration;

use xdna_array::artifact::{JOB_TIMEOUT, MAX_COMMAND_BYTES};

use crate::error::{Error, Result};
use crate::ir::schedule::{Buffers, Dma};
use crate::passes::dma::chains;
use crate::passes::emit::CYCLES_PER_SECOND;
use crate::stage::{Stage, groups};

/// Estimates are for 1.8 GHz, and the clock falls to 792 MHz to save power (documented: `npu4_regs.c` in
/// amd/xdna-driver).
const MAX_TIME: Duration = JOB_TIMEOUT.checked_div(4).unwrap();
/// What loading every core's program adds to a stream, at most.
const PROGRAM_LOAD_BYTES: usize = 640 << 10;
/// What restarting every core and memory tile adds, at most.
const RESTART_BYTES: usize = 40 << 10;

/// What stages add to a command, at most.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    time: Duration,
    stream_bytes: usize,
}

impl Cost {
    /// Fails if the stage would not fit a command of its own.
    pub fn of(stage: &Stage, buffers: &Buffers) -> Result<Self> {
        /// Bytes of stream: for a push and a wait, and for a descriptor and its relocation.
        const TASK_BYTES: usize = 40;
        const DESCRIPTOR_BYTES: usize = 96;
        let (mut all, mut takes) = (Vec::new(), 0);
        for (route, _, feed) in stage.feeds() {
            all.extend(chains::of(Dma::Read(route), feed.regions(), stage.rings.start_cold()));
        }
        for group in stage.drains.values().flat_map(|drains| groups(drains)) {
            let regions = group.iter().flat_map(|drain| &drain.regions);
            all.extend(chains::of(Dma::Write, regions, stage.rings.start_cold()));
            takes += group[0].takes.len();
        }
        let descriptors: usize = all.iter().map(|chain| chain.links.len()).sum();
        let stream_bytes =
            (all.len() + takes) * TASK_BYTES + (descriptors + takes) * DESCRIPTOR_BYTES;
        let firmware_microseconds = stream_bytes as f64 / 350.0 + 0.8 * all.len() as f64;
        let slowest = stage.core_cycles * stage.rings.layout.slowdown() as u64;
        let cycles = buffers.cycles(stage).max(slowest);
        let seconds = cycles as f64 / CYCLES_PER_SECOND + firmware_microseconds / 1e6;
        let time = Duration::from_secs_f64(seconds);
        if time > MAX_TIME || stream_bytes + PROGRAM_LOAD_BYTES + RESTART_BYTES > MAX_COMMAND_BYTES
        {
            return Err(Error::TooLarge(format!(
                "{} takes about {time:.1?} and {stream_bytes} bytes of DMA commands, and the limits \
                 for one job are {MAX_TIME:?} and {MAX_COMMAND_BYTES} bytes; split the tensor",
                stage.name
            )));
        }
        Ok(Self { time, stream_bytes })
    }

    /// With a further stage, if the command stays within its time, and half of its size.
    pub fn and(self, stage: Self, restarts: bool, reloads: bool) -> Option<Self> {
        let loading =
            usize::from(restarts) * RESTART_BYTES + usize::from(reloads) * PROGRAM_LOAD_BYTES;
        let time = self.time + stage.time;
        let stream_bytes = self.stream_bytes + stage.stream_bytes + loading;
        (time <= MAX_TIME && 2 * stream_bytes <= MAX_COMMAND_BYTES)
            .then_some(Self { time, stream_bytes })
    }
}
