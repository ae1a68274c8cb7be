//! What a submission cost.

use std::time::Duration;

use serde_json::{Value, json};
use xdna_array::artifact::Setup;
use xdna_driver::Run;

use crate::{Numerics, Program, Simulated};

/// The account of one completed submission.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// `"npu"` or `"sim"`.
    pub device: &'static str,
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
    /// The simulator's figures. Silicon gives none.
    pub simulated: Option<Simulated>,
}

impl Report {
    pub(crate) fn of(device: &'static str, program: &Program, commands: usize) -> Self {
        let executable = program.loaded.executable();
        Self {
            device,
            numerics: executable.artifact().numerics,
            commands,
            ddr_working_set_bytes: executable.working_set_bytes(),
            compile_seconds: program.compile_time.as_ref().map(Duration::as_secs_f64),
            wall_seconds: 0.0,
            self_contained: false,
            simulated: None,
        }
    }

    pub(crate) fn finished(self, run: Run, wall: Duration) -> Self {
        Self {
            wall_seconds: wall.as_secs_f64(),
            self_contained: run.setup == Setup::Stream,
            simulated: run.simulated,
            ..self
        }
    }

    /// The object that `--report` writes.
    pub fn to_json(&self) -> Value {
        let mut report = self.simulated.as_ref().map_or_else(|| json!({}), Simulated::to_json);
        report["device"] = self.device.into();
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
