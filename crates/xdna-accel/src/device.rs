//! The choice of device, which several commands share.

use anyhow::Result;
use xdna_backend::{Backend, SimulatorOptions};
use xdna_driver::SimulatedNode;

use crate::simulator::{Pages, SimulatorArgs};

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
        self.open_with(self.simulator.options(trace), self.simulator.pages)
    }

    /// The same, with settings other than the user's.
    pub(crate) fn open_with(&self, options: SimulatorOptions, pages: Pages) -> Result<Backend> {
        open(self.simulates().then_some(options), pages)
    }
}

/// Opens a simulator if it is given options, and otherwise the NPU.
pub(crate) fn open(simulator: Option<SimulatorOptions>, pages: Pages) -> Result<Backend> {
    let device = match simulator {
        Some(options) => xdna_driver::Device::simulated(&SimulatedNode::new(options)),
        None => xdna_driver::Device::open(),
    }?;
    Ok(Backend::on(if pages == Pages::Small { device.on_small_pages() } else { device })?)
}
