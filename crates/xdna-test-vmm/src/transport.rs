//! A `virtio-drivers` transport over vhost-user, so that the real guest driver runs in a test.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use virtio_drivers::transport::{DeviceStatus, DeviceType, InterruptStatus, Transport};
use virtio_drivers::{Error, PhysAddr};
use xdna_guest::{Device, Wait};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::GuestHal;
use crate::vmm::Line;
use crate::{PATIENCE, Ring, Vmm};

/// The guest driver, on this transport.
pub type Driver<W, const QUEUE: usize = 64> = Device<GuestHal, VmmTransport, W, QUEUE>;

/// What a test has the device seem to do, and what it sees the driver do.
#[derive(Default)]
pub struct Tampering {
    /// Replaces the configuration space.
    pub config: Option<Vec<u8>>,
    /// Features to offer beyond the device's own.
    pub extra_features: u64,
    /// Sets `DEVICE_NEEDS_RESET` in the status, until the next reset.
    pub needs_reset: bool,
    /// Makes [`Polling`] give up on a response.
    pub give_up: bool,
    /// Takes the place of each kick.
    #[expect(clippy::type_complexity, reason = "it is only ever given a closure")]
    pub notify: Option<Box<dyn FnMut(&Vmm, Ring) + Send>>,
    /// The features that the driver accepted.
    pub accepted_features: u64,
    /// How often the driver wrote the status.
    pub status_writes: u32,
}

/// The registers that a VMM would emulate.
pub struct VmmTransport {
    vmm: Vmm,
    config: Vec<u8>,
    status: DeviceStatus,
    ring: Option<Ring>,
    /// Stays with the test once the driver has taken the transport.
    pub tampering: Arc<Mutex<Tampering>>,
}

impl VmmTransport {
    /// Connects to a device.
    pub fn connect(socket: &Path) -> Self {
        let mut vmm = Vmm::connect(socket);
        let (config, status) = (vmm.config(16), DeviceStatus::empty());
        Self { vmm, config, status, ring: None, tampering: Arc::default() }
    }

    /// A way to wait for this device's interrupt.
    pub fn sleeping(&self) -> Sleeping {
        Sleeping(self.vmm.line.clone())
    }

    /// A way to poll this device.
    pub fn polling(&self) -> Polling {
        Polling { tampering: self.tampering.clone(), start: Instant::now() }
    }

    /// Connects the guest driver to a device, with interrupts.
    pub fn driver(socket: &Path) -> Driver<Sleeping> {
        let transport = Self::connect(socket);
        let wait = transport.sleeping();
        Driver::new(transport, wait).unwrap()
    }
}

impl Transport for VmmTransport {
    fn device_type(&self) -> DeviceType {
        DeviceType::Block
    }

    fn read_device_features(&mut self) -> u64 {
        self.vmm.features | self.tampering.lock().unwrap().extra_features
    }

    fn write_driver_features(&mut self, features: u64) {
        self.tampering.lock().unwrap().accepted_features = features;
    }

    fn max_queue_size(&mut self, _: u16) -> u32 {
        256
    }

    fn notify(&mut self, _: u16) {
        match &mut self.tampering.lock().unwrap().notify {
            Some(notify) => notify(&self.vmm, self.ring.unwrap()),
            None => self.vmm.kick(),
        }
    }

    fn get_status(&self) -> DeviceStatus {
        let mut status = self.status;
        let tampering = self.tampering.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        status.set(DeviceStatus::DEVICE_NEEDS_RESET, tampering.needs_reset);
        status
    }

    fn set_status(&mut self, status: DeviceStatus) {
        let mut tampering = self.tampering.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        tampering.status_writes += 1;
        if status.is_empty() {
            tampering.needs_reset = false;
            if self.ring.take().is_some() {
                self.vmm.reset();
            }
        } else if status.contains(DeviceStatus::DRIVER_OK) {
            self.vmm.start(self.ring.unwrap(), 0);
        }
        self.status = status;
    }

    fn set_guest_page_size(&mut self, _: u32) {}

    fn requires_legacy_layout(&self) -> bool {
        false
    }

    fn queue_set(
        &mut self,
        _: u16,
        size: u32,
        table: PhysAddr,
        driver: PhysAddr,
        device: PhysAddr,
    ) {
        let size = size as u16;
        self.ring = Some(Ring { size, descriptors: table, available: driver, used: device });
    }

    fn queue_unset(&mut self, _: u16) {}

    fn queue_used(&mut self, _: u16) -> bool {
        self.ring.is_some()
    }

    fn ack_interrupt(&mut self) -> InterruptStatus {
        InterruptStatus::from_bits_truncate(self.vmm.interrupted().into())
    }

    fn read_config_generation(&self) -> u32 {
        0
    }

    fn read_config_space<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, Error> {
        let tampering = self.tampering.lock().unwrap();
        let config = tampering.config.as_ref().unwrap_or(&self.config);
        T::read_from_prefix(&config[offset..])
            .map(|read| read.0)
            .or(Err(Error::ConfigSpaceTooSmall))
    }

    fn write_config_space<T: IntoBytes + Immutable>(
        &mut self,
        _: usize,
        _: T,
    ) -> Result<(), Error> {
        Err(Error::Unsupported)
    }
}

/// Sleeps until the device interrupts.
pub struct Sleeping(Arc<Line>);

impl Wait for Sleeping {
    const INTERRUPTS: bool = true;

    fn response(&mut self, _: u64) -> ControlFlow<()> {
        self.0.sleep();
        ControlFlow::Continue(())
    }

    fn job(&mut self, round: u64) {
        let pause = Duration::from_millis(2);
        assert!(pause * (round as u32) < PATIENCE, "the job does not end");
        std::thread::sleep(pause);
    }
}

/// Polls, until a test has it give up.
pub struct Polling {
    tampering: Arc<Mutex<Tampering>>,
    start: Instant,
}

impl Wait for Polling {
    fn response(&mut self, round: u64) -> ControlFlow<()> {
        if round == 0 {
            self.start = Instant::now();
        }
        assert!(self.start.elapsed() < PATIENCE, "the device does not answer");
        if self.tampering.lock().unwrap().give_up {
            return ControlFlow::Break(());
        }
        std::thread::yield_now();
        ControlFlow::Continue(())
    }

    fn job(&mut self, _: u64) {
        std::thread::yield_now();
    }
}
