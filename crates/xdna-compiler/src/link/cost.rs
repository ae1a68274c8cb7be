//! Estimates what stages cost, and cuts them into commands that end before the job timeout.

use std::time::Duration;

use xdna_array::artifact::{MAX_COMMAND_BYTES, MAX_COMMAND_DURATION};

use super::traffic::{self, Traffic};
use crate::error::{Error, Result};
use crate::stage::{Stage, words};

/// What a stage adds to a command, roughly.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub time: Duration,
    stream_bytes: usize,
}

impl Cost {
    pub(super) fn of(stage: &Stage, traffic: &[Traffic]) -> Self {
        let transfers = || traffic.iter().flat_map(|traffic| &traffic.transfers);
        let bytes = |transfer: &traffic::Transfer| {
            40 + 96 * transfer.chain.links.len()
                + 48 * transfer.opening.as_ref().map_or(0, Vec::len)
        };
        let stream_bytes = transfers().map(bytes).sum::<usize>() + 300 * traffic.len();
        let channel = |traffic: &Traffic| traffic.transfers.iter().map(|t| t.chain.words()).sum();
        let busiest: usize = traffic.iter().map(channel).max().unwrap_or(0);
        let ddr_bytes = 4 * words(stage.reads().chain(stage.writes()));
        let cycles = stage.core_cycles.max(ddr_bytes as u64 / 28).max(4 * busiest as u64 / 7);
        let firmware = stream_bytes as f64 / 350.0 + 0.8 * transfers().count() as f64;
        Self {
            time: Duration::from_secs_f64((cycles as f64 / 1800.0 + firmware) / 1e6),
            stream_bytes,
        }
    }
}

/// Whether each stage begins a command. Commands stay within half of each limit.
pub(super) fn command_starts(stages: &[Stage], costs: &[Cost]) -> Result<Vec<bool>> {
    /// What loading every core adds to a stream, at most.
    const LOAD_BYTES: usize = 640 << 10;
    let mut sum = None::<Cost>;
    let mut starts = Vec::new();
    for (stage, cost) in stages.iter().zip(costs) {
        if cost.time > MAX_COMMAND_DURATION || cost.stream_bytes + LOAD_BYTES > MAX_COMMAND_BYTES {
            return Err(Error::TooLarge(format!(
                "{} takes about {:.1?} and {} bytes of DMA commands, and the limits for one job are \
                 {MAX_COMMAND_DURATION:?} and {MAX_COMMAND_BYTES} bytes; split the tensor",
                stage.name, cost.time, cost.stream_bytes
            )));
        }
        let stream_bytes = cost.stream_bytes + LOAD_BYTES / 16;
        let joined = sum
            .map(|sum| Cost {
                time: sum.time + cost.time,
                stream_bytes: sum.stream_bytes + stream_bytes,
            })
            .filter(|sum| {
                2 * sum.time <= MAX_COMMAND_DURATION && 2 * sum.stream_bytes <= MAX_COMMAND_BYTES
            });
        starts.push(joined.is_none());
        sum = Some(joined.unwrap_or(*cost));
    }
    Ok(starts)
}
