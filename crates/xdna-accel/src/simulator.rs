//! The simulator's settings, which several commands share.

use xdna_backend::{SimulatorMode, SimulatorOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Simulator options")]
pub(crate) struct SimulatorArgs {
    /// Vary all timing wildly and scramble state that the driver may lose. Results must not change
    #[arg(long, value_name = "SEED")]
    hostile: Option<u64>,
}

impl SimulatorArgs {
    pub(crate) fn options(&self, trace: bool) -> SimulatorOptions {
        let mode = self.hostile.map_or(SimulatorMode::Exact, SimulatorMode::Hostile);
        SimulatorOptions { mode, trace, ..SimulatorOptions::default() }
    }
}
