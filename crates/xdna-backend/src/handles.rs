//! The protocol's simple handles, and the count of all that are alive.

use std::sync::{Arc, Mutex};

use virtio_accel_core::BufferDesc;

use crate::device::Memory;
use crate::lock;

/// What a backend holds now, and what it has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Live contexts.
    pub contexts: u64,
    /// Live buffers.
    pub buffers: u64,
    /// Live programs.
    pub programs: u64,
    /// Live queues.
    pub queues: u64,
    /// Live events.
    pub events: u64,
    /// Bindings that submissions have made. All are direct: nothing is ever staged.
    pub bindings: u64,
    /// Bytes that `write_buffer` and `read_buffer` have copied.
    pub transferred_bytes: u64,
    /// Buffers that have been allocated, live or not.
    pub allocations: u64,
}

/// Counts a handle for as long as it lives, whether it is released or just dropped.
#[derive(Debug)]
pub(crate) struct Counted {
    counters: Arc<Mutex<Counters>>,
    count: fn(&mut Counters) -> &mut u64,
}

impl Counted {
    pub fn new(counters: &Arc<Mutex<Counters>>, count: fn(&mut Counters) -> &mut u64) -> Self {
        *count(&mut lock(counters)) += 1;
        Self { counters: counters.clone(), count }
    }

    /// Whether the handle is of the backend with these counters.
    pub fn is_in(&self, counters: &Arc<Mutex<Counters>>) -> bool {
        Arc::ptr_eq(&self.counters, counters)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *(self.count)(&mut lock(&self.counters)) -= 1;
    }
}

/// A protocol context. It is not a hardware context: all of a backend's share one.
#[derive(Debug)]
pub struct Context {
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) counted: Counted,
}

/// Memory that the CPU and the NPU share.
#[derive(Debug)]
pub struct Buffer {
    pub(crate) context: u64,
    pub(crate) desc: BufferDesc,
    pub(crate) memory: Memory,
    pub(crate) _counted: Counted,
}

/// An execution queue. The jobs of all a backend's queues run in the order of submission.
#[derive(Debug)]
pub struct Queue {
    pub(crate) context: u64,
    pub(crate) counted: Counted,
}
