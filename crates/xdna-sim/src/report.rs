//! What a command took, and where the time went.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Value, json};
use xdna_array::{Channel, Direction, Tile, TileKind};

use crate::StageTime;
use crate::array::Load;
use crate::timing::CLOCK_HZ;
use crate::trace::Timeline;

/// Where one core's cycles went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoreTime {
    /// Bundles with a vector multiply.
    pub mac: u64,
    /// Other bundles.
    pub other_issue: u64,
    /// Waiting for locks, from the first DDR transfer on.
    pub lock: u64,
    /// Waiting for memory banks.
    pub bank: u64,
    /// Waiting for streams.
    pub stream: u64,
}

impl CoreTime {
    pub(crate) fn add(&mut self, other: &Self) {
        self.mac += other.mac;
        self.other_issue += other.other_issue;
        self.lock += other.lock;
        self.bank += other.bank;
        self.stream += other.stream;
    }

    /// Cycles in which the core waited for nobody else.
    pub fn busy(&self) -> u64 {
        self.mac + self.other_issue + self.bank
    }

    /// The cycles by cause, with what is left of `available` as idle.
    pub fn causes(&self, available: u64) -> [(&'static str, u64); 6] {
        [
            ("mac", self.mac),
            ("other_issue", self.other_issue),
            ("lock", self.lock),
            ("bank", self.bank),
            ("stream", self.stream),
            ("idle", available.saturating_sub(self.busy() + self.lock + self.stream)),
        ]
    }

    fn to_json(self, available: u64) -> Value {
        Value::from_iter(self.causes(available))
    }
}

/// What one DMA channel did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelTime {
    /// Bytes moved, padding included.
    pub bytes: u64,
    /// Cycles that they take at the channel's own speed.
    pub busy: u64,
}

/// The simulated cost of a command, or of several in a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Cycles from firmware's first operation to its last.
    pub cycles: u64,
    /// Cycles that submission and completion add to those.
    pub submission_cycles: u64,
    /// Cycles from the first DDR transfer to the last completion token.
    pub array_cycles: u64,
    /// The part of `cycles` before the first DDR transfer.
    pub setup_cycles: u64,
    /// The part of `array_cycles` in which firmware was working rather than waiting.
    pub firmware_cycles: u64,
    /// Bytes that the shims read.
    pub ddr_read_bytes: u64,
    /// Bytes that the shims wrote.
    pub ddr_write_bytes: u64,
    /// Each core that multiplied, took a lock or used a stream.
    pub core_times: BTreeMap<Tile, CoreTime>,
    /// Each channel that moved data.
    pub channel_times: BTreeMap<Channel, ChannelTime>,
    /// Each stage that the caller named, in order.
    pub stages: Vec<StageTime>,
    /// What the chip may do differently, each said once.
    pub warnings: Vec<String>,
    pub(crate) ddr_load: Load,
    pub(crate) timeline: Timeline,
}

impl Report {
    /// Adds a command that ran after these.
    pub fn append(&mut self, next: Self) {
        let delay = self.cycles + self.submission_cycles;
        self.timeline.append(next.timeline, delay);
        for stage in next.stages {
            let cycles = stage.cycles.start + delay..stage.cycles.end + delay;
            self.stages.push(StageTime { cycles, ..stage });
        }
        self.cycles += next.cycles;
        self.submission_cycles += next.submission_cycles;
        self.array_cycles += next.array_cycles;
        self.setup_cycles += next.setup_cycles;
        self.firmware_cycles += next.firmware_cycles;
        self.ddr_read_bytes += next.ddr_read_bytes;
        self.ddr_write_bytes += next.ddr_write_bytes;
        self.ddr_load.add(&next.ddr_load);
        for (tile, time) in &next.core_times {
            self.core_times.entry(*tile).or_default().add(time);
        }
        for (channel, time) in next.channel_times {
            let sum = self.channel_times.entry(channel).or_default();
            sum.bytes += time.bytes;
            sum.busy += time.busy;
        }
        next.warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(crate) fn count_ddr(&mut self, direction: Direction, bytes: u64, load: &Load) {
        self.ddr_load.add(load);
        match direction {
            Direction::Mm2s => self.ddr_read_bytes += bytes,
            Direction::S2mm => self.ddr_write_bytes += bytes,
        }
    }

    /// Cores that did work.
    pub fn cores(&self) -> usize {
        self.core_times.len()
    }

    /// Simulated seconds from submission to completion.
    pub fn seconds(&self) -> f64 {
        (self.cycles + self.submission_cycles) as f64 / CLOCK_HZ as f64
    }

    /// The busiest part of each kind, with the share of `array_cycles` that it was busy, the
    /// busiest first. The first is what binds.
    pub fn loads(&self) -> Vec<(String, f64)> {
        let share = |busy: u64| (busy as f64 / self.array_cycles.max(1) as f64).min(1.0);
        self.busy_cycles().into_iter().map(|(name, busy)| (name, share(busy))).collect()
    }

    /// The same in cycles. It is never empty.
    pub(crate) fn busy_cycles(&self) -> Vec<(String, u64)> {
        let mut loads = vec![
            ("DDR".to_owned(), self.ddr_load.port_cycles()),
            ("address translation".into(), self.ddr_load.translation_cycles()),
            ("firmware".into(), self.firmware_cycles),
        ];
        let core = self.core_times.iter().max_by_key(|(_, time)| time.busy());
        loads.extend(core.map(|(tile, time)| (tile.to_string(), time.busy())));
        for shim in [true, false] {
            let channels = self.channel_times.iter();
            let channel = channels
                .filter(|(channel, _)| (channel.tile.kind() == TileKind::Shim) == shim)
                .max_by_key(|(_, time)| time.busy);
            loads.extend(channel.map(|(channel, time)| (channel.to_string(), time.busy)));
        }
        loads.sort_by_key(|&(_, busy)| std::cmp::Reverse(busy));
        loads
    }

    /// The sum of the working cores' times.
    pub fn core_total(&self) -> CoreTime {
        let mut total = CoreTime::default();
        self.core_times.values().for_each(|time| total.add(time));
        total
    }

    /// The report as a JSON object. `docs/simulator.md` describes its keys.
    pub fn to_json(&self) -> Value {
        let loads = self.loads();
        let cores = self.core_times.iter();
        let cores = cores.map(|(tile, time)| (tile.to_string(), time.to_json(self.array_cycles)));
        let channels = self.channel_times.iter().map(|(channel, time)| {
            (channel.to_string(), json!({ "bytes": time.bytes, "busy": time.busy }))
        });
        json!({
            "device": "sim",
            "cores": self.cores(),
            "array_cycles": self.array_cycles,
            "estimated_seconds": self.seconds(),
            "ddr_read_bytes": self.ddr_read_bytes,
            "ddr_write_bytes": self.ddr_write_bytes,
            "setup_cycles": self.setup_cycles,
            "binds": loads[0].0,
            "busy_share": Value::from_iter(loads),
            "core_cycles": self.core_total().to_json(self.array_cycles * self.cores() as u64),
            "by_core": Value::from_iter(cores),
            "by_channel": Value::from_iter(channels),
            "warnings": self.warnings,
        })
    }

    /// Writes the timeline as JSON that Perfetto opens. It is empty unless
    /// [`Options::trace`](crate::Options::trace) was set.
    pub fn write_trace(&self, out: impl io::Write) -> io::Result<()> {
        self.timeline.write(&self.stages, out)
    }
}
