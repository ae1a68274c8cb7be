//! The choice of device, which several commands share.

use anyhow::Result;
use xdna_backend::Backend;

use crate::simulator::SimulatorArgs;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Device {
    /// The NPU if there is one, or else the simulator
    Auto,
    /// The NPU
    Npu,
    /// The simulator
    Sim,
}

#[derive(clap::Args)]
pub(crate) struct DeviceArgs {
    /// What to run on
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    pub(crate) device: Device,
    #[command(flatten)]
    pub(crate) simulator: SimulatorArgs,
}

impl DeviceArgs {
    /// Whether the choice comes to the simulator. An NPU that is there but cannot be used is an
    /// error, never a reason to simulate.
    pub(crate) fn simulates(&self) -> bool {
        self.device == Device::Sim || self.device == Device::Auto && !Backend::has_npu()
    }

    /// Opens the device. With `trace`, a simulator's reports keep their timelines.
    pub(crate) fn open(&self, trace: bool) -> Result<Backend> {
        Ok(if self.simulates() {
            Backend::simulator(self.simulator.options(trace))?
        } else {
            Backend::npu()?
        })
    }
}
