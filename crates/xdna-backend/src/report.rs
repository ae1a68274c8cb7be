//! What a submission cost.

use std::time::Duration;

use serde_json::{Value, json};
use xdna_array::artifact::Setup;
use xdna_driver::Run;

use crate::device::Device;
use crate::{Numerics, Program, Simulated};

/// The account of one completed submission.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// `"npu"`, `"sim"` or `"virtio"`.
    pub device: &'static str,
    /// What the host of a virtio device runs on: `"npu"` or `"sim"`.
    pub host_device: Option<&'static str>,
    /// The contract that the results meet.
    pub numerics: Numerics,
    /// The driver's commands that the submission took.
    pub commands: usize,
    /// Tensor bytes resident in DDR: bindings, constants and scratch.
    pub ddr_working_set_bytes: u64,
    /// The time from graph bytes to artifact, if the backend compiled the program.
    pub compile_seconds: Option<f64>,
    /// Measured on the host's clock, from the job's turn to its end. On the simulator this is the
    /// time that simulating took.
    pub wall_seconds: f64,
    /// Whether the set-up went in each stream, because the hardware context did not list the program.
    pub self_contained: bool,
    /// The simulator's figures. Silicon gives none, and neither does a virtio device.
    pub simulated: Option<Simulated>,
}

impl Report {
    pub(crate) fn of(device: &Device, program: &Program, commands: usize) -> Self {
        let executable = program.loaded.executable();
        Self {
            device: device.name(),
            host_device: device.host_name(),
            numerics: executable.artifact().numerics,
            commands,
            ddr_working_set_bytes: executable.working_set_bytes(),
            compile_seconds: program.compile_time.as_ref().map(Duration::as_secs_f64),
            wall_seconds: 0.0,
            self_contained: false,
            simulated: None,
        }
    }

    pub(crate) fn finished(self, run: Option<Run>, wall: Duration) -> Self {
        Self {
            wall_seconds: wall.as_secs_f64(),
            self_contained: run.as_ref().is_some_and(|run| run.setup == Setup::Stream),
            simulated: run.and_then(|run| run.simulated),
            ..self
        }
    }

    /// The object that `--report` writes.
    pub fn to_json(&self) -> Value {
        let mut report = self.simulated.as_ref().map_or_else(|| json!({}), Simulated::to_json);
        report["device"] = self.device.into();
        if let Some(host) = self.host_device {
            report["host_device"] = host.into();
        }
        report["submissions"] = 1.into();
        report["commands"] = self.commands.into();
        report["numerics"] = self.numerics.to_string().into();
        report["ddr_working_set_bytes"] = self.ddr_working_set_bytes.into();
        report["wall_seconds"] = self.wall_seconds.into();
        report["self_contained"] = self.self_contained.into();
        if let Some(seconds) = self.compile_seconds {
            report["compile_seconds"] = seconds.into();
        }
        report
    }
}
