//! Sends commands, several at a time, and waits for their responses.

#![expect(unsafe_code, reason = "this module keeps the promise that `Lent::into_chain` asks for")]

use alloc::collections::VecDeque;

use virtio_accel_guest::{
    ClientHealth, ClientInitError, Completion, GuestClient, GuestConfig, GuestConfigError,
    Operation, Pending, QueueSetupError, RequestPoll, StartErrorKind, StartResult,
};
use virtio_accel_proto::{StatusCode, WireConfig};
use virtio_accel_transport::{NotificationRecheck, QueueControl, QueueEpoch, QueueError};
use virtio_drivers::Hal;
use virtio_drivers::transport::Transport;

use crate::chain::{Chain, Lent};
use crate::queue::Queue;
use crate::{Error, Wait};

const MAX_IN_FLIGHT: usize = 4;

type Client<H, T, const SIZE: usize> = GuestClient<Queue<H, T, SIZE>>;

pub(crate) struct Link<H: Hal, T: Transport, W, const SIZE: usize> {
    client: Client<H, T, SIZE>,
    pub wait: W,
}

impl<H: Hal, T: Transport, W: Wait, const SIZE: usize> Link<H, T, W, SIZE> {
    /// A transfer takes up to six descriptors, so this many always fit the queue.
    const IN_FLIGHT: usize = if SIZE >= 32 { MAX_IN_FLIGHT } else { 1 };

    pub fn new(transport: T, wait: W) -> Result<Self, Error> {
        let mut queue = Queue::new(transport)?;
        // The client refuses a device that allows longer chains than the queue holds.
        let mut wire = queue.config();
        wire.max_chain_descriptors = wire.max_chain_descriptors.get().min(SIZE as u16).into();
        let config = GuestConfig::new(wire, 0, Self::IN_FLIGHT as u16).map_err(Error::Setup)?;
        queue.configure(Queue::<H, T, SIZE>::SIZE).map_err(queue_error)?;
        queue.set_ready(true).map_err(queue_error)?;
        let client = GuestClient::new(queue, config).map_err(|error| match error {
            ClientInitError::Config(error) => Error::Setup(error),
            ClientInitError::AllocationFailed => Error::Setup(GuestConfigError::InflightLimit),
        })?;
        Ok(Self { client, wait })
    }

    pub fn config(&self) -> WireConfig {
        self.client.config().wire()
    }

    /// The descriptors of a chain that its two headers leave free.
    pub fn spare_descriptors(&self) -> usize {
        usize::from(self.config().max_chain_descriptors.get()) - 2
    }

    /// Resets the device and drops every chain. All handles become stale.
    fn stop(&mut self) {
        let epoch = self.client.queue_state().epoch().checked_next();
        // Our queue's reset cannot fail.
        drop(self.client.reset(epoch.unwrap_or(QueueEpoch::INITIAL)));
        while self.client.pop_recovered_completion().is_some() {}
        drop(self.client.take_unexpected_completion());
    }

    pub fn restart(&mut self) -> Result<(), Error> {
        self.stop();
        self.client.reconfigure_queue(Queue::<H, T, SIZE>::SIZE).map_err(|error| match error {
            QueueSetupError::Config(error) => Error::Setup(error),
            QueueSetupError::Queue(error) => queue_error(error),
        })
    }

    /// Runs one command.
    pub fn call<O: Operation>(
        &mut self,
        chain: Lent<'_>,
        start: impl FnOnce(&mut Client<H, T, SIZE>, Chain) -> StartResult<Queue<H, T, SIZE>, O>,
    ) -> Result<O::Output, Error> {
        let mut flight = Flight { link: self, pending: VecDeque::new(), owed: 0 };
        flight.start(chain, start)?;
        flight.finish_oldest()
    }

    /// Runs commands with several in flight, and stops starting them at the first error.
    pub fn pipeline<'a, O: Operation, F>(
        &mut self,
        mut commands: impl Iterator<Item = (Lent<'a>, F)>,
    ) -> Result<(), Error>
    where
        F: FnOnce(&mut Client<H, T, SIZE>, Chain) -> StartResult<Queue<H, T, SIZE>, O>,
    {
        let mut flight = Flight { link: self, pending: VecDeque::new(), owed: 0 };
        let mut result = commands.try_for_each(|(chain, start)| {
            if flight.pending.len() == Self::IN_FLIGHT {
                flight.finish_oldest()?;
            }
            flight.start(chain, start)
        });
        while result != Err(Error::NeedsReset) && !flight.pending.is_empty() {
            result = match flight.finish_oldest() {
                Err(Error::NeedsReset) => Err(Error::NeedsReset),
                finished => result.and(finished.map(drop)),
            };
        }
        result
    }

    fn idle(&mut self, round: u64) -> Result<(), Error> {
        let sleep = !W::INTERRUPTS
            || self.client.enable_used_notifications().map_err(queue_error)?
                == NotificationRecheck::Idle;
        if sleep && self.wait.response(round).is_break() {
            return Err(Error::NeedsReset);
        }
        if W::INTERRUPTS {
            self.client.disable_used_notifications().map_err(queue_error)?;
        }
        Ok(())
    }
}

/// Commands that the device has. However this is left, a panic included, the device is done with
/// their memory by then.
struct Flight<'l, H: Hal, T: Transport, W: Wait, O, const SIZE: usize> {
    link: &'l mut Link<H, T, W, SIZE>,
    pending: VecDeque<Pending<O>>,
    /// Chains that were handed over and have not come back.
    owed: usize,
}

impl<H: Hal, T: Transport, W: Wait, O: Operation, const SIZE: usize> Flight<'_, H, T, W, O, SIZE> {
    fn start(
        &mut self,
        chain: Lent<'_>,
        start: impl FnOnce(&mut Client<H, T, SIZE>, Chain) -> StartResult<Queue<H, T, SIZE>, O>,
    ) -> Result<(), Error> {
        let client = &mut self.link.client;
        if client.health() == ClientHealth::NeedsReset || !client.queue_state().ready() {
            return Err(Error::NeedsReset);
        }
        self.owed += 1;
        // SAFETY: a flight lives within `call` or `pipeline`, which the borrow outlives. By its
        // end the chain has come back and been dropped, or `drop` stops the device and drops it.
        match start(client, unsafe { chain.into_chain() }) {
            Ok(pending) => self.pending.push_back(pending),
            Err(error) => {
                self.owed -= 1;
                return Err(match error.kind() {
                    StartErrorKind::StaleHandle => Error::Stale,
                    StartErrorKind::NeedsReset | StartErrorKind::DiscoveryRequired => {
                        Error::NeedsReset
                    }
                    StartErrorKind::Publish(_) | StartErrorKind::InflightLimit => {
                        Error::Transport(virtio_drivers::Error::QueueFull)
                    }
                    _ => Error::InvalidArgument,
                });
            }
        }
        Ok(())
    }

    fn finish_oldest(&mut self) -> Result<O::Output, Error> {
        let mut pending = self.pending.pop_front().ok_or(Error::InvalidArgument)?;
        let mut round = 0;
        let completion = loop {
            pending = match self.link.client.poll(pending) {
                RequestPoll::Ready(completion) => break completion,
                RequestPoll::Pending(pending) => pending,
                _ => return Err(Error::NeedsReset),
            };
            self.link.idle(round)?;
            round += 1;
        };
        self.owed -= 1;
        match completion {
            Completion::Success { output, chain } => {
                chain.finish();
                Ok(output)
            }
            Completion::DeviceError { status: StatusCode::DEVICE_LOST, .. }
            | Completion::InvalidResponse { .. } => Err(Error::NeedsReset),
            Completion::DeviceError { status, .. } => Err(Error::Refused(status)),
        }
    }
}

impl<H: Hal, T: Transport, W: Wait, O, const SIZE: usize> Drop for Flight<'_, H, T, W, O, SIZE> {
    fn drop(&mut self) {
        if self.owed > 0 {
            self.link.stop();
        }
    }
}

fn queue_error(error: QueueError<Error>) -> Error {
    if let QueueError::Transport(error) = error { error } else { Error::NeedsReset }
}
