//! The VMM's side of the vhost-user socket.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use vhost::vhost_user::message::{VhostUserConfigFlags, VhostUserHeaderFlag};
use vhost::vhost_user::{Frontend, VhostUserFrontend};
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::PATIENCE;
use crate::memory::{self, MEMORY};

/// Where a split ring lies in guest memory.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// The number of descriptors.
    pub size: u16,
    /// The descriptor table.
    pub descriptors: u64,
    /// The available ring.
    pub available: u64,
    /// The used ring.
    pub used: u64,
}

impl Ring {
    /// The available ring's index.
    pub fn available_index(&self) -> u16 {
        memory::get(self.available + 2)
    }

    /// The used ring's index.
    pub fn used_index(&self) -> u16 {
        MEMORY.load(GuestAddress(self.used + 2), Ordering::Acquire).unwrap()
    }

    /// The address of a used element: a 32-bit head, then a 32-bit length.
    pub fn used_element(&self, index: u16) -> u64 {
        self.used + 4 + 8 * u64::from(index % self.size)
    }
}

/// The device's interrupt.
pub(crate) struct Line {
    event: EventFd,
    epoll: Epoll,
}

impl Line {
    /// Sleeps until the line is raised, and leaves it so.
    pub fn sleep(&self) {
        let woken = self.epoll.wait(PATIENCE.as_millis() as i32, &mut [EpollEvent::default()]);
        assert!(!matches!(woken, Ok(0)), "the device sent no interrupt");
    }

    /// Lowers the line, and says whether it was raised.
    pub fn take(&self) -> bool {
        self.event.read().is_ok()
    }
}

/// One connection to a device. Dropping it is what a killed VMM does.
pub struct Vmm {
    frontend: Frontend,
    kick: EventFd,
    pub(crate) line: Arc<Line>,
    /// The virtio features that the device offers.
    pub features: u64,
}

impl Vmm {
    /// Connects, and shares guest memory. Every message waits for the device's answer.
    pub fn connect(socket: &Path) -> Self {
        let mut frontend = Frontend::connect(socket, 1).unwrap();
        frontend.set_owner().unwrap();
        let features = frontend.get_features().unwrap();
        let protocol = frontend.get_protocol_features().unwrap();
        frontend.set_protocol_features(protocol).unwrap();
        frontend.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
        let region = VhostUserMemoryRegionInfo::from_guest_region(MEMORY.iter().next().unwrap());
        frontend.set_mem_table(&[region.unwrap()]).unwrap();

        let event = || EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).unwrap();
        let line = Line { event: event(), epoll: Epoll::new().unwrap() };
        let readable = EpollEvent::new(EventSet::IN, 0);
        line.epoll.ctl(ControlOperation::Add, line.event.as_raw_fd(), readable).unwrap();
        Self { frontend, kick: event(), line: Arc::new(line), features }
    }

    /// The first `bytes` of the configuration space.
    pub fn config(&mut self, bytes: u32) -> Vec<u8> {
        let room = vec![0; bytes as usize];
        self.frontend.get_config(0, bytes, VhostUserConfigFlags::empty(), &room).unwrap().1
    }

    /// Starts the ring at available index `base`, with messages in QEMU's order.
    pub fn start(&mut self, ring: Ring, base: u16) {
        let host = |address| memory::host_address(address).addr().get() as u64;
        let addresses = VringConfigData {
            queue_max_size: ring.size,
            queue_size: ring.size,
            flags: 0,
            desc_table_addr: host(ring.descriptors),
            used_ring_addr: host(ring.used),
            avail_ring_addr: host(ring.available),
            log_addr: None,
        };
        self.frontend.set_features(self.features).unwrap();
        self.frontend.set_vring_num(0, ring.size).unwrap();
        self.frontend.set_vring_base(0, base).unwrap();
        self.frontend.set_vring_addr(0, &addresses).unwrap();
        self.frontend.set_vring_kick(0, &self.kick).unwrap();
        self.frontend.set_vring_call(0, &self.line.event).unwrap();
        self.frontend.set_vring_enable(0, true).unwrap();
    }

    /// Stops the ring, and returns the index to resume at. QEMU 7.2 does no more for a reset.
    pub fn stop(&mut self) -> u16 {
        self.frontend.get_vring_base(0).unwrap() as u16
    }

    /// Tells the device of a reset, as newer QEMUs do.
    pub fn reset(&mut self) {
        self.stop();
        self.frontend.reset_device().unwrap();
    }

    /// Tells the device that chains are available.
    pub fn kick(&self) {
        self.kick.write(1).unwrap();
    }

    /// Whether the device has interrupted since this was last asked.
    pub fn interrupted(&self) -> bool {
        self.line.take()
    }
}
