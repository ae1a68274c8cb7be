//! The device as one VMM sees it: features, configuration, and service of the command queue.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use vhost::vhost_user::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{VhostUserBackend, VringMutex, VringState, VringT};
use virtio_accel_proto::WireConfig;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_queue::QueueT;
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};
use vmm_sys_util::eventfd::EventFd;
use zerocopy::IntoBytes;

use crate::chain::Chain;
use crate::engine::{Commands, Next};
use crate::ring::{self, Broken, Position};

pub(crate) const MAX_QUEUE_SIZE: usize = 1024;
/// The event of a compile that has ended. The queue and the exit have those below.
pub(crate) const BELL: u16 = 2;

pub(crate) type Memory = GuestMemoryAtomic<GuestMemoryMmap>;
pub(crate) type SharedEngine = Arc<Mutex<dyn Commands>>;

/// The engine catches the accelerator's panics, so a poisoned lock guards nothing half-changed.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks are taken in the order vring, `progress`, `engine`.
pub(crate) struct Connection {
    engine: SharedEngine,
    config: WireConfig,
    bell: Arc<EventFd>,
    memory: Memory,
    abandoned: Arc<AtomicBool>,
    progress: Mutex<Progress>,
    exit: Mutex<Option<(EventConsumer, EventNotifier)>>,
}

#[derive(Default)]
struct Progress {
    /// Where the last command left the ring.
    position: Option<Position>,
    stopped: bool,
    broken: bool,
}

impl Connection {
    pub fn new(
        engine: SharedEngine,
        config: WireConfig,
        bell: Arc<EventFd>,
        memory: Memory,
        abandoned: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let exit = new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC)?;
        Ok(Self {
            engine,
            config,
            bell,
            memory,
            abandoned,
            progress: Mutex::default(),
            exit: Some(exit).into(),
        })
    }

    /// Serves one chain, and says whether there may be another.
    ///
    /// The vring stays locked throughout, so once the VMM has stopped it, nothing more is written.
    fn step(&self, vring: &mut VringState) -> bool {
        let mut progress = lock(&self.progress);
        if !vring.get_queue().ready() || !vring.is_enabled() {
            return false;
        }
        let memory = self.memory.memory();
        // Some VMMs only stop the ring for a reset, just as they do for a pause.
        if std::mem::take(&mut progress.stopped)
            && progress.position != Some(Position::of(&memory, vring.get_queue()))
        {
            *progress = Progress::default();
            lock(&self.engine).reset(Next::SameGuest);
        }
        if progress.broken {
            return false;
        }
        let more = self.serve(&memory, vring).unwrap_or_else(|error| {
            log::error!("the command queue is broken until the guest resets the device: {error}");
            progress.broken = true;
            false
        });
        progress.position = Some(Position::of(&memory, vring.get_queue()));
        more
    }

    fn serve(&self, memory: &GuestMemoryMmap, vring: &mut VringState) -> Result<bool, Broken> {
        let (queue, mut engine) = (vring.get_queue_mut(), lock(&self.engine));
        let (head, used) = match engine.resume(memory) {
            Some(answer) => answer,
            None => {
                let Some(head) = ring::pop(memory, queue)? else {
                    return Ok(queue.enable_notification(memory)?);
                };
                if head >= queue.size() {
                    log::warn!(
                        "a chain was dropped: its head, {head}, is outside the descriptor table"
                    );
                    return Ok(true);
                }
                queue.disable_notification(memory)?;
                let used =
                    match Chain::walk(memory, queue, head, self.config.max_chain_descriptors.get())
                    {
                        Ok(chain) => engine.execute(memory, chain),
                        Err(malformed) => {
                            log::warn!("a chain was returned unused: {malformed}");
                            Some(0)
                        }
                    };
                let Some(used) = used else { return Ok(true) };
                (head, used)
            }
        };
        queue.add_used(memory, head, used)?;
        if ring::wants_interrupt(memory, queue)? {
            vring.signal_used_queue()?;
        }
        Ok(true)
    }
}

/// QEMU restarts a ring just before it supplies the interrupt, and a chain served in between would
/// wake nobody. A VMM that polls supplies none, so the wait is short.
fn await_interrupt_line(vring: &VringMutex) {
    for _ in 0..100 {
        if vring.get_ref().get_call().is_some() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl VhostUserBackend for Connection {
    type Bitmap = ();
    type Vring = VringMutex;

    fn num_queues(&self) -> usize {
        1
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        1 << VIRTIO_F_VERSION_1 | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        use VhostUserProtocolFeatures as Features;
        Features::CONFIG | Features::MQ | Features::RESET_DEVICE
    }

    fn set_event_idx(&self, _never_offered: bool) {}

    /// A borrowed device type may have a longer configuration than ours, which reads as zeros.
    fn get_config(&self, offset: u32, size: u32) -> Vec<u8> {
        let padded = self.config.as_bytes().iter().copied().chain(std::iter::repeat(0));
        padded.skip(offset as usize).take(size as usize).collect()
    }

    /// The daemon swaps the new regions into the same `Memory` that this connection holds.
    fn update_memory(&self, _same: Memory) -> io::Result<()> {
        Ok(())
    }

    fn reset_device(&self) {
        let mut progress = lock(&self.progress);
        *progress = Progress::default();
        lock(&self.engine).reset(Next::SameGuest);
    }

    fn stop_vring(&self, _queue: u32) -> io::Result<()> {
        lock(&self.progress).stopped = true;
        Ok(())
    }

    fn exit_event(&self, _thread: usize) -> Option<(EventConsumer, EventNotifier)> {
        lock(&self.exit).take()
    }

    /// Never fails: an error would end the worker thread, and leave the guest waiting for ever.
    fn handle_event(
        &self,
        event: u16,
        _: EventSet,
        vrings: &[VringMutex],
        _: usize,
    ) -> io::Result<()> {
        if event == BELL {
            // It is refused only if it is lowered already.
            let _ = self.bell.read();
        }
        let vring = &vrings[0];
        if lock(&self.progress).stopped {
            await_interrupt_line(vring);
        }
        while !self.abandoned.load(Ordering::Relaxed) && self.step(&mut vring.get_mut()) {}
        Ok(())
    }
}
