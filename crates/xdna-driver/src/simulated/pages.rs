//! Memory with two views, as a device that does not snoop the CPU's caches has.
//!
//! The CPU's cache is as unhelpful as one may be: it holds every line, and writes one back or
//! forgets it only when told to.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Machine;
use super::kernel::{Kernel, refuse, require};
use crate::node::{CACHE_LINE, Pages, Reservation};
use crate::uapi::HUGE_PAGE_BYTES;
use crate::{Mishap, lock};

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
        let (cached, clean) = (zeroed(bytes)?, zeroed(bytes / CACHE_LINE)?);
        let memory = map(&mut lock(&self.kernel), address)?;
        Ok(Box::new(Mapping { kernel: self.kernel, address, memory, cached, clean }))
    }
}

struct Mapping {
    kernel: Arc<Mutex<Kernel>>,
    address: u64,
    memory: Memory,
    cached: Box<[u8]>,
    /// For each line. All start dirty, from the kernel's zeroing.
    clean: Box<[bool]>,
}

fn lines(range: &Range<usize>) -> Range<usize> {
    range.start / CACHE_LINE..range.end.div_ceil(CACHE_LINE)
}

impl Pages for Mapping {
    fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.cached[range]
    }

    fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        self.clean[lines(&range)].fill(false);
        &mut self.cached[range]
    }

    fn flush(&mut self, range: Range<usize>) {
        let mut memory = lock(&self.memory);
        for line in lines(&range) {
            let bytes = line * CACHE_LINE..(line + 1) * CACHE_LINE;
            match std::mem::replace(&mut self.clean[line], true) {
                true => self.cached[bytes.clone()].copy_from_slice(&memory[bytes]),
                false => memory[bytes.clone()].copy_from_slice(&self.cached[bytes]),
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        lock(&self.kernel).unmap(self.address);
    }
}
