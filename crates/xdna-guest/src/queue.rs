//! A `virtio-drivers` transport and virtqueue, as the queue that the protocol's client drives.

#![expect(unsafe_code, reason = "`VirtQueue` cannot check that buffers outlive their use")]

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::{Ordering, fence};

use virtio_accel_guest::GuestConfigError;
use virtio_accel_proto::{COMMAND_QUEUE, WireConfig, read_exact};
use virtio_accel_transport::{
    ChainId, DriverQueue, NotificationHint, NotificationRecheck, PublishError, PublishErrorKind,
    PublishedChain, QueueControl, QueueEpoch, QueueError, QueuePort, QueueSize, QueueState,
    ReclaimedChain, UsedChain, UsedLength,
};
use virtio_drivers::Hal;
use virtio_drivers::device::common::Feature;
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::{DeviceStatus, Transport};

use crate::Error;
use crate::chain::Chain;

/// Reading the device's status traps to the VMM, so a polling driver does it only this often.
const POLLS_PER_STATUS_READ: u32 = 1024;

pub(crate) struct Queue<H: Hal, T: Transport, const SIZE: usize> {
    transport: T,
    config: WireConfig,
    ring: Option<VirtQueue<H, SIZE>>,
    ready: bool,
    epoch: QueueEpoch,
    /// The chains that the device owns, by head.
    published: BTreeMap<u16, Chain>,
    empty_polls: u32,
}

impl<H: Hal, T: Transport, const SIZE: usize> Queue<H, T, SIZE> {
    pub const SIZE: QueueSize = QueueSize::new(SIZE as u16).unwrap();

    /// Checks what the device is before touching it: its ID is borrowed, so it may be a disk.
    pub fn new(transport: T) -> Result<Self, Error> {
        let config = read_config(&transport)?;
        let (epoch, published) = (QueueEpoch::INITIAL, BTreeMap::new());
        Ok(Self { transport, config, ring: None, ready: false, epoch, published, empty_polls: 0 })
    }

    pub fn config(&self) -> WireConfig {
        self.config
    }

    fn start(&mut self) -> Result<(), Error> {
        self.stop();
        // Accepts no feature of the device's own, as protocol 1.0 requires.
        self.transport.begin_init(Feature::VERSION_1 | Feature::ACCESS_PLATFORM);
        if !self.transport.get_status().contains(DeviceStatus::FEATURES_OK) {
            return Err(Error::Setup(GuestConfigError::Features));
        }
        if read_config(&self.transport)? != self.config {
            return Err(Error::NeedsReset);
        }
        if self.transport.max_queue_size(COMMAND_QUEUE) < SIZE as u32 {
            return Err(Error::Setup(GuestConfigError::QueueSize));
        }
        let ring = VirtQueue::new(&mut self.transport, COMMAND_QUEUE, false, false)?;
        self.ring.insert(ring).set_dev_notify(false);
        Ok(())
    }

    /// Resets the device, after which it touches none of our memory.
    fn stop(&mut self) {
        self.transport.set_status(DeviceStatus::empty());
        while !self.transport.get_status().is_empty() {
            core::hint::spin_loop();
        }
        if self.ring.is_some() {
            self.transport.queue_unset(COMMAND_QUEUE);
        }
        (self.ring, self.ready) = (None, false);
    }

    fn check_status(&self) -> Result<(), QueueError<Error>> {
        if self.transport.get_status().contains(DeviceStatus::DEVICE_NEEDS_RESET) {
            return Err(QueueError::Transport(Error::NeedsReset));
        }
        Ok(())
    }
}

fn read_config(transport: &impl Transport) -> Result<WireConfig, Error> {
    // Transports allow no wider access than 32 bits.
    let bytes = transport.read_consistent(|| {
        let mut bytes = [0; size_of::<WireConfig>()];
        for (index, word) in bytes.chunks_mut(4).enumerate() {
            word.copy_from_slice(&transport.read_config_space::<u32>(4 * index)?.to_ne_bytes());
        }
        Ok(bytes)
    })?;
    let config: WireConfig =
        read_exact(&bytes).map_err(|_| virtio_drivers::Error::ConfigSpaceTooSmall)?;
    config.validate().map_err(Error::Config)?;
    Ok(config)
}

impl<H: Hal, T: Transport, const SIZE: usize> Drop for Queue<H, T, SIZE> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<H: Hal, T: Transport, const SIZE: usize> QueuePort for Queue<H, T, SIZE> {
    fn state(&self) -> QueueState {
        let size = self.ring.is_some().then_some(Self::SIZE);
        QueueState::new(Self::SIZE, size, self.ready, self.epoch)
            .unwrap_or(QueueState::unconfigured(Self::SIZE, self.epoch))
    }
}

impl<H: Hal, T: Transport, const SIZE: usize> QueueControl for Queue<H, T, SIZE> {
    type Error = Error;

    fn configure(&mut self, _always_size: QueueSize) -> Result<(), QueueError<Error>> {
        self.start().map_err(QueueError::Transport)
    }

    fn set_ready(&mut self, ready: bool) -> Result<(), QueueError<Error>> {
        if ready {
            self.transport.finish_init();
        }
        self.ready = ready;
        Ok(())
    }
}

impl<H: Hal, T: Transport, const SIZE: usize> DriverQueue for Queue<H, T, SIZE> {
    type Chain = Chain;
    type Reclaimed = Vec<ReclaimedChain<Chain>>;
    type Error = Error;

    fn publish(&mut self, mut chain: Chain) -> Result<PublishedChain, PublishError<Chain, Error>> {
        let Some(ring) = &mut self.ring else {
            return Err(PublishError::new(chain, PublishErrorKind::NotReady));
        };
        let (readable, mut writable) = chain.buffers();
        // SAFETY: the buffers are on the heap or borrowed, so moving the chain does not move them.
        // It stays untouched in `published` until the device returns it or has been reset.
        let Ok(head) = (unsafe { ring.add(&readable, &mut writable) }) else {
            return Err(PublishError::new(chain, PublishErrorKind::QueueFull));
        };
        self.published.insert(head, chain);
        // The new index must be visible before the device's flag is read, or a kick could be lost.
        fence(Ordering::SeqCst);
        if ring.should_notify() {
            self.transport.notify(COMMAND_QUEUE);
        }
        Ok(PublishedChain::new(ChainId::new(self.epoch, head.into()), NotificationHint::Suppressed))
    }

    fn pop_used(&mut self) -> Result<Option<UsedChain<Chain>>, QueueError<Error>> {
        let ring = self.ring.as_mut().ok_or(QueueError::NotReady)?;
        let Some(head) = ring.peek_used() else {
            self.empty_polls = self.empty_polls.wrapping_add(1);
            if self.empty_polls.is_multiple_of(POLLS_PER_STATUS_READ) {
                self.check_status()?;
            }
            return Ok(None);
        };
        let unknown = QueueError::Transport(Error::NeedsReset);
        let (readable, mut writable) = self.published.get_mut(&head).ok_or(unknown)?.buffers();
        // SAFETY: these are the buffers that `publish` added under this head.
        let used = unsafe { ring.pop_used(head, &readable, &mut writable) }.map_err(|_| unknown)?;
        let id = ChainId::new(self.epoch, head.into());
        Ok(self
            .published
            .remove(&head)
            .map(|chain| UsedChain::new(id, UsedLength::new(used), chain)))
    }

    fn disable_used_notifications(&mut self) -> Result<(), QueueError<Error>> {
        self.ring.as_mut().ok_or(QueueError::NotReady)?.set_dev_notify(false);
        self.transport.ack_interrupt();
        Ok(())
    }

    fn enable_used_notifications(&mut self) -> Result<NotificationRecheck, QueueError<Error>> {
        self.check_status()?;
        let ring = self.ring.as_mut().ok_or(QueueError::NotReady)?;
        ring.set_dev_notify(true);
        // The flag must be visible before the used index is read, or a wake-up could be lost.
        fence(Ordering::SeqCst);
        Ok(if ring.can_pop() {
            NotificationRecheck::WorkPending
        } else {
            NotificationRecheck::Idle
        })
    }

    fn reset(&mut self, next_epoch: QueueEpoch) -> Result<Self::Reclaimed, QueueError<Error>> {
        self.stop();
        let epoch = core::mem::replace(&mut self.epoch, next_epoch);
        let chains = core::mem::take(&mut self.published).into_iter();
        Ok(chains
            .map(|(head, chain)| ReclaimedChain::new(ChainId::new(epoch, head.into()), chain))
            .collect())
    }
}
