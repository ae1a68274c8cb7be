//! Opening a backend, and what it offers beyond the protocol.

use std::fmt;
use std::sync::{Arc, Mutex};

use xdna_driver::{Host, SimulatedNode};

use crate::device::Device;
use crate::error::demand;
use crate::handles::Counted;
use crate::worker::Worker;
use crate::{Counters, Error, Event, Program, Report, SimulatorOptions, guest, lock};

/// An XDNA2 NPU, real, simulated or served by a virtual machine's host, as a [`virtio_accel_core::Accelerator`].
///
/// One backend serves one guest: its programs share a hardware context, and so the array's memory.
/// Dropping it cancels queued jobs, and stops the running one or waits for it.
pub struct Backend {
    pub(crate) worker: Worker,
    pub(crate) counters: Arc<Mutex<Counters>>,
}

impl Backend {
    /// Opens this machine's NPU. This path has not yet run on silicon.
    pub fn npu() -> Result<Self, Error> {
        Self::on(xdna_driver::Device::open()?)
    }

    /// Starts a simulated NPU, which executes the same bytes.
    pub fn simulator(options: SimulatorOptions) -> Result<Self, Error> {
        Self::on(xdna_driver::Device::simulated(&SimulatedNode::new(options))?)
    }

    /// Uses a device that the caller opened, such as a simulated one with injected faults. It is for this
    /// project's tests, and may change in any release.
    #[doc(hidden)]
    pub fn on(device: xdna_driver::Device) -> Result<Self, Error> {
        Self::start(Device::Driver(device.into()))
    }

    /// In a virtual machine, opens the device that its host serves, through `/dev/virtio-accelN`.
    pub fn virtio() -> Result<Self, Error> {
        Self::start(Device::Guest(guest::Device::open()?))
    }

    /// The same through something other than a node. It is for this project's tests, and may change in any
    /// release.
    #[doc(hidden)]
    pub fn over(link: impl xdna_virtio::Link + 'static) -> Result<Self, Error> {
        Self::start(Device::Guest(guest::Device::over(link)?))
    }

    fn start(device: Device) -> Result<Self, Error> {
        Ok(Self { worker: Worker::start(device)?, counters: Arc::default() })
    }

    /// Whether this machine has an XDNA2 NPU. If it cannot be used, [`Self::npu`] says why.
    pub fn has_npu() -> bool {
        Host::this().has_npu()
    }

    /// Whether this machine has a virtio-accel node. If it cannot be used, [`Self::virtio`] says why.
    pub fn has_virtio() -> bool {
        !xdna_virtio::nodes().is_empty()
    }

    /// `"npu"`, `"sim"` or `"virtio"`.
    pub fn device_name(&self) -> &'static str {
        self.worker.device().name()
    }

    /// What the host of a virtio device runs on: `"npu"` or `"sim"`.
    pub fn host_device_name(&self) -> Option<&'static str> {
        self.worker.device().host_name()
    }

    /// Pays a program's first-run cost now: the hardware context, and the loading of its cores.
    ///
    /// The loading is paid again after another program, another process or 5 s of idleness.
    pub fn warm_up(&self, program: &Program) -> Result<(), Error> {
        self.owns(&program.counted, "program")?;
        self.worker.device().warm_up(&program.loaded)
    }

    /// Blocks until a submission ends, and gives its report or the reason that it failed.
    pub fn wait(&self, event: &Event) -> Result<Report, Error> {
        event.progress.wait().inspect_err(|_| self.worker.withdraw(&event.progress))
    }

    /// What the backend holds now, and what it has done so far.
    pub fn counters(&self) -> Counters {
        *lock(&self.counters)
    }

    pub(crate) fn count(&self, count: fn(&mut Counters) -> &mut u64) -> Counted {
        Counted::new(&self.counters, count)
    }

    pub(crate) fn owns(&self, handle: &Counted, kind: &str) -> Result<(), Error> {
        demand!(handle.is_in(&self.counters), InvalidArgument, "the {kind} is of another backend");
        Ok(())
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.device_name()).finish()
    }
}
