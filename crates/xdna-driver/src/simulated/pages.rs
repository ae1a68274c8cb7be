//! Memory with two views, as a device that does not snoop the CPU's caches has.
//!
//! The CPU's cache is as unhelpful as one may be: it holds every line, and writes one back or
//! forgets it only when told to. Only a large buffer that the CPU has just filled leaves it, so that a
//! model's weights are held once.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use super::Machine;
use super::kernel::{Kernel, refuse, require};
use crate::node::{CACHE_LINE, Pages, Reservation};
use crate::uapi::HUGE_PAGE_BYTES;
use crate::{Mishap, lock};

/// From this size on, a buffer leaves the cache when the CPU's first writes have all been flushed.
const EVICTED_BYTES: usize = 4 << 20;

/// What the device sees of an object.
pub(super) type Memory = Arc<Mutex<Box<[u8]>>>;

/// Zeros that cost nothing until they are touched.
pub(super) fn zeroed<T: bytemuck::Zeroable>(count: usize) -> io::Result<Box<[T]>> {
    bytemuck::allocation::try_zeroed_slice_box(count).or(refuse(libc::ENOMEM))
}

pub(super) struct Space {
    pub machine: Arc<Machine>,
    pub kernel: Arc<Mutex<Kernel>>,
    pub range: Range<u64>,
}

impl Reservation for Space {
    fn address(&self) -> u64 {
        self.range.start
    }

    fn map(self: Box<Self>, skip: u64, offset: u64, bytes: usize) -> io::Result<Box<dyn Pages>> {
        self.fill(skip, bytes, |kernel, address| kernel.map(offset, address, bytes as u64))
    }

    fn map_huge(self: Box<Self>, skip: u64, bytes: usize) -> io::Result<Box<dyn Pages>> {
        require(!self.machine.suffers(Mishap::NoHugePages), libc::EINVAL)?;
        self.fill(skip, bytes, |kernel, address| {
            let whole = (address | bytes as u64).is_multiple_of(HUGE_PAGE_BYTES);
            assert!(whole, "Linux would give part of this mapping small pages");
            kernel.map_own(address, bytes)
        })
    }
}

impl Space {
    fn fill(
        self,
        skip: u64,
        bytes: usize,
        map: impl FnOnce(&mut Kernel, u64) -> io::Result<Memory>,
    ) -> io::Result<Box<dyn Pages>> {
        let address = self.range.start + skip;
        assert!(address + bytes as u64 <= self.range.end, "a fixed mapping leaves its reservation");
        self.machine.admit("mmap")?;
        let (cached, states) = (OnceLock::from(zeroed(bytes)?), zeroed(bytes / CACHE_LINE)?);
        let (memory, may_leave) = (map(&mut lock(&self.kernel), address)?, bytes >= EVICTED_BYTES);
        Ok(Box::new(Mapping {
            kernel: self.kernel,
            address,
            memory,
            cached,
            states,
            written: 0,
            may_leave,
        }))
    }
}

/// A line's states. It starts dirty, from the kernel's zeroing.
const ZEROED: u8 = 0;
const WRITTEN: u8 = 1;
const CLEAN: u8 = 2;

struct Mapping {
    kernel: Arc<Mutex<Kernel>>,
    address: u64,
    memory: Memory,
    /// Empty from the buffer's leaving the cache until the CPU next uses it.
    cached: OnceLock<Box<[u8]>>,
    states: Box<[u8]>,
    /// How many lines are [`WRITTEN`].
    written: usize,
    may_leave: bool,
}

fn lines(range: &Range<usize>) -> Range<usize> {
    range.start / CACHE_LINE..range.end.div_ceil(CACHE_LINE)
}

impl Mapping {
    /// The CPU's view, once it has left. Lines that were never flushed stay untouched, as most of a heap is.
    fn fetch(&self) -> Box<[u8]> {
        let memory = lock(&self.memory);
        let mut cached = vec![0; memory.len()].into_boxed_slice();
        let lines = cached.chunks_mut(CACHE_LINE).zip(memory.chunks(CACHE_LINE));
        for ((to, from), _) in lines.zip(&self.states).filter(|(_, state)| **state != ZEROED) {
            to.copy_from_slice(from);
        }
        cached
    }

    /// Whether this is a large buffer's first flush, and holds every written line.
    fn leaves_whole(&self, lines: Range<usize>) -> bool {
        let written = || self.states[lines].iter().filter(|&&state| state == WRITTEN).count();
        self.may_leave
            && self.written > 0
            && written() == self.written
            && !self.states.contains(&CLEAN)
    }
}

impl Pages for Mapping {
    fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.cached.get_or_init(|| self.fetch())[range]
    }

    fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        self.bytes(0..0);
        let states = &mut self.states[lines(&range)];
        self.written += states.iter().filter(|&&state| state != WRITTEN).count();
        states.fill(WRITTEN);
        &mut self.cached.get_mut().expect("it has just been read")[range]
    }

    fn flush(&mut self, range: Range<usize>) {
        let (mut memory, written) = (lock(&self.memory), self.written);
        // Handing the view over saves copying a model's weights.
        if self.leaves_whole(lines(&range))
            && let Some(cached) = self.cached.take()
        {
            (*memory, self.written, self.may_leave) = (cached, 0, false);
            return self.states[lines(&range)].fill(CLEAN);
        }
        for line in lines(&range) {
            let bytes = line * CACHE_LINE..(line + 1) * CACHE_LINE;
            match (std::mem::replace(&mut self.states[line], CLEAN), self.cached.get_mut()) {
                (ZEROED, _) => memory[bytes].fill(0),
                (WRITTEN, Some(cached)) => {
                    memory[bytes.clone()].copy_from_slice(&cached[bytes]);
                    self.written -= 1;
                }
                (_, Some(cached)) => cached[bytes.clone()].copy_from_slice(&memory[bytes]),
                (_, None) => {}
            }
        }
        if written > 0 && self.written == 0 && std::mem::take(&mut self.may_leave) {
            self.cached.take();
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        lock(&self.kernel).unmap(self.address);
    }
}
