//! Reads the available ring and the driver's flags, none of which can be trusted.

use std::sync::atomic::{Ordering, fence};

use virtio_bindings::virtio_ring::VRING_AVAIL_F_NO_INTERRUPT;
use virtio_queue::{Queue, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

/// Both rings start with 16-bit flags and a 16-bit index.
const RING_HEADER_BYTES: u64 = 4;

/// A ring that cannot be served again until the driver sets it up anew.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Broken {
    #[error("the driver offers {0} chains in a queue of {1}")]
    Overfull(u16, u16),
    #[error("it lies outside guest memory")]
    Unmapped,
    #[error(transparent)]
    Queue(#[from] virtio_queue::Error),
    #[error("cannot interrupt the guest: {0}")]
    Interrupt(#[from] std::io::Error),
}

/// Takes the next head from the available ring.
pub(crate) fn pop(memory: &GuestMemoryMmap, queue: &mut Queue) -> Result<Option<u16>, Broken> {
    let next = queue.next_avail();
    match queue.avail_idx(memory, Ordering::Acquire)?.0.wrapping_sub(next) {
        0 => return Ok(None),
        offered if offered > queue.size() => return Err(Broken::Overfull(offered, queue.size())),
        _ => queue.set_next_avail(next.wrapping_add(1)),
    }
    available_field(memory, queue, RING_HEADER_BYTES + 2 * u64::from(next % queue.size())).map(Some)
}

/// Whether the driver wants an interrupt. `virtio-queue` ignores this flag.
pub(crate) fn wants_interrupt(memory: &GuestMemoryMmap, queue: &Queue) -> Result<bool, Broken> {
    // The used index must be visible before the flag is read, or a wake-up could be lost.
    fence(Ordering::SeqCst);
    Ok(u32::from(available_field(memory, queue, 0)?) & VRING_AVAIL_F_NO_INTERRUPT == 0)
}

fn available_field(memory: &GuestMemoryMmap, queue: &Queue, offset: u64) -> Result<u16, Broken> {
    let at = queue.avail_ring().checked_add(offset).ok_or(Broken::Unmapped)?;
    memory.load(GuestAddress(at), Ordering::Acquire).map(u16::from_le).map_err(|_| Broken::Unmapped)
}

/// Where a ring stands. A paused VM resumes at the same place; a reset driver starts elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    addresses: [u64; 3],
    next_available: u16,
    /// Tells a new ring from an old one whose 16-bit index has come round to zero.
    last_used_element: Option<u64>,
}

impl Position {
    pub fn of(memory: &GuestMemoryMmap, queue: &Queue) -> Self {
        let slot = u64::from(queue.next_used().wrapping_sub(1) % queue.size());
        let element = queue.used_ring().checked_add(RING_HEADER_BYTES + 8 * slot);
        Self {
            addresses: [queue.desc_table(), queue.avail_ring(), queue.used_ring()],
            next_available: queue.next_avail(),
            last_used_element: element.and_then(|at| memory.read_obj(GuestAddress(at)).ok()),
        }
    }
}
