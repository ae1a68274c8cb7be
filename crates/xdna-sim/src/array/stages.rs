//! Reads the counters whenever firmware passes the end of a stage.

use xdna_array::{Channel, Tile};

use super::{Machine, core_tiles};
use crate::{Report, Stage, StageTime};

/// Firmware's place among the stages.
#[derive(Default)]
pub(super) struct Stages<'a> {
    ahead: &'a [Stage],
    /// The operations of those behind it.
    passed: usize,
    /// The counters at the end of the last.
    counters: Report,
}

impl<'a> Machine<'a> {
    pub(crate) fn in_stages(mut self, stages: &'a [Stage]) -> Self {
        self.stages.ahead = stages;
        self
    }

    /// Ends each stage whose operations are all done.
    pub(super) fn end_stages(&mut self) {
        while let [stage, later @ ..] = self.stages.ahead
            && self.firmware.done - self.stages.passed >= stage.operations
        {
            let counters = self.counters();
            let time = StageTime::between(&stage.name, &self.stages.counters, &counters);
            self.report.stages.push(time);
            let passed = self.stages.passed + stage.operations;
            self.stages = Stages { ahead: later, passed, counters };
        }
    }

    /// What the command has counted so far.
    fn counters(&self) -> Report {
        let mut counters = Report {
            cycles: self.elapsed().max(self.stages.counters.cycles),
            firmware_cycles: self.firmware.worked,
            ddr_read_bytes: self.report.ddr_read_bytes,
            ddr_write_bytes: self.report.ddr_write_bytes,
            ddr_load: self.report.ddr_load,
            core_times: self.report.core_times.clone(),
            channel_times: self.report.channel_times.clone(),
            ..Report::default()
        };
        for (tile, processor) in core_tiles().zip(&self.array.processors) {
            counters.core_times.entry(tile).or_default().add(&processor.time());
        }
        for channel in Tile::all().flat_map(Channel::all) {
            let busy = self.engine(channel).time.busy;
            if busy > 0 {
                counters.channel_times.entry(channel).or_default().busy += busy;
            }
        }
        counters
    }
}
