//! Where a command's time went, by the parts of its stream that the caller has named.

use std::ops::Range;

use crate::{ChannelTime, CoreTime, Report};

/// Consecutive operations of a stream. It is only a label, and changes nothing that is simulated.
#[derive(Clone, Debug)]
pub struct Stage {
    /// What the report and the timeline call it.
    pub name: String,
    /// How many operations it has.
    pub operations: usize,
}

/// What the array did from when firmware passed the last operation of the stage before, to when
/// it passed this one's last.
///
/// A core is simulated up to 16,384 cycles ahead of firmware, so where stages overlap on the
/// cores, that much of its work can count for the earlier one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StageTime {
    /// The name that it was given.
    pub name: String,
    /// Its place on the report's timeline.
    pub cycles: Range<u64>,
    /// Bytes that the shims read.
    pub ddr_read_bytes: u64,
    /// Bytes that the shims wrote.
    pub ddr_write_bytes: u64,
    /// Bundles with a vector multiply, over all cores.
    pub mac_cycles: u64,
    /// The busiest part, as [`Report::loads`] names it.
    pub binds: String,
    /// The cycles in which that part was busy.
    pub busy_cycles: u64,
}

impl StageTime {
    /// The difference between two readings of one command's counters.
    pub(crate) fn between(name: &str, before: &Report, after: &Report) -> Self {
        let mut part = Report {
            firmware_cycles: after.firmware_cycles - before.firmware_cycles,
            ddr_load: after.ddr_load.since(&before.ddr_load),
            ..Report::default()
        };
        for (tile, time) in &after.core_times {
            let earlier = before.core_times.get(tile).copied().unwrap_or_default();
            let time = CoreTime {
                mac: time.mac.saturating_sub(earlier.mac),
                other_issue: time.other_issue.saturating_sub(earlier.other_issue),
                bank: time.bank.saturating_sub(earlier.bank),
                ..CoreTime::default()
            };
            part.core_times.insert(*tile, time);
        }
        for (channel, time) in &after.channel_times {
            let earlier = before.channel_times.get(channel).map_or(0, |earlier| earlier.busy);
            let busy = time.busy.saturating_sub(earlier);
            part.channel_times.insert(*channel, ChannelTime { busy, ..ChannelTime::default() });
        }
        let (binds, busy_cycles) = part.busy_cycles().swap_remove(0);
        Self {
            name: name.into(),
            cycles: before.cycles..after.cycles,
            ddr_read_bytes: after.ddr_read_bytes - before.ddr_read_bytes,
            ddr_write_bytes: after.ddr_write_bytes - before.ddr_write_bytes,
            mac_cycles: part.core_total().mac,
            binds,
            busy_cycles: busy_cycles.min(after.cycles - before.cycles),
        }
    }
}
