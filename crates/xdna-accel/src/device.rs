//! The choice of device, which several commands share.

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use xdna_backend::{Backend, SimulatorOptions};
use xdna_driver::SimulatedNode;

use crate::simulator::{Pages, SimulatorArgs};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Device {
    /// The NPU if there is one, or else the simulator. `run` and `generate` look for a virtio device too
    Auto,
    /// The NPU
    Npu,
    /// The simulator
    Sim,
    /// In a virtual machine, the device that its host serves
    Virtio,
}

/// Only a command that needs nothing but results can work `IN_A_GUEST`.
#[derive(clap::Args)]
pub(crate) struct DeviceArgs<const IN_A_GUEST: bool = false> {
    /// What to run on
    #[arg(long, default_value = "auto", value_parser = devices(IN_A_GUEST))]
    pub(crate) device: Device,
    #[command(flatten)]
    pub(crate) simulator: SimulatorArgs,
}

fn devices(with_virtio: bool) -> impl TypedValueParser<Value = Device> {
    let offered =
        Device::value_variants().iter().filter(|&&one| with_virtio || one != Device::Virtio);
    PossibleValuesParser::new(offered.filter_map(Device::to_possible_value))
        .try_map(|name| Device::from_str(&name, false))
}

impl<const IN_A_GUEST: bool> DeviceArgs<IN_A_GUEST> {
    /// What the choice comes to. A device that is there but cannot be used is an error, never a reason to
    /// simulate.
    pub(crate) fn chosen(&self) -> Device {
        match self.device {
            Device::Auto if Backend::has_npu() => Device::Npu,
            Device::Auto if IN_A_GUEST && Backend::has_virtio() => Device::Virtio,
            Device::Auto => Device::Sim,
            named => named,
        }
    }

    pub(crate) fn simulates(&self) -> bool {
        self.chosen() == Device::Sim
    }

    /// Opens the device. With `trace`, a simulator's reports keep their timelines.
    pub(crate) fn open(&self, trace: bool) -> Result<Backend> {
        self.open_with(self.simulator.options(trace), self.simulator.pages)
    }

    /// The same, with settings other than the user's.
    pub(crate) fn open_with(&self, options: SimulatorOptions, pages: Pages) -> Result<Backend> {
        Ok(match self.chosen() {
            Device::Virtio => Backend::virtio(),
            Device::Sim => Backend::on(open(Some(&SimulatedNode::new(options)), pages)?),
            _ => Backend::on(open(None, pages)?),
        }?)
    }
}

/// Opens a simulated node if it is given one, and otherwise the NPU.
pub(crate) fn open(node: Option<&SimulatedNode>, pages: Pages) -> Result<xdna_driver::Device> {
    let device = node.map_or_else(xdna_driver::Device::open, xdna_driver::Device::simulated)?;
    Ok(if pages == Pages::Small { device.on_small_pages() } else { device })
}
