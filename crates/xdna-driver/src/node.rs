//! The boundary between the driver and a device node: one method for each system call.

use std::io;
use std::ops::Range;

use xdna_array::artifact::{Executable, Setup};

use crate::Simulated;

/// An open `amdxdna` device node.
pub(crate) trait Node: Send + Sync {
    /// `ioctl`. Every pointer inside `argument` points into `indirect`.
    fn ioctl(&self, number: u32, argument: &mut [u8], indirect: &mut [u8]) -> io::Result<()>;

    /// `mmap` of inaccessible address space.
    fn reserve(&self, bytes: u64) -> io::Result<Box<dyn Reservation>>;

    /// `clock_gettime(CLOCK_MONOTONIC)`, in nanoseconds.
    fn now(&self) -> i64;

    /// Tells a simulator whose commands come next, so that its figures can name their stages.
    /// The last argument is the number of slots that firmware relocates.
    fn announce(&self, _: &Executable, _: Setup, _: usize, _commands: Range<usize>) {}

    /// What a simulator saw since the last call. Silicon tells nothing.
    fn take_observations(&self) -> Observations {
        Observations::default()
    }

    /// Makes a simulator fail what it is running. Silicon has no such call.
    fn interrupt(&self) {}
}

/// Address space that is returned on drop.
pub(crate) trait Reservation {
    fn address(&self) -> u64;

    /// `mmap` of the object at `offset`, shared and fixed, `skip` bytes into the reservation.
    fn map(self: Box<Self>, skip: u64, offset: u64, bytes: usize) -> io::Result<Box<dyn Pages>>;

    /// `mmap` of the process's own zeros, and `madvise` for huge pages. `skip` and `bytes` must
    /// make whole huge pages. It fails where transparent huge pages are off.
    fn map_huge(self: Box<Self>, skip: u64, bytes: usize) -> io::Result<Box<dyn Pages>>;
}

/// The CPU's view of a mapped object. The NPU does not snoop the CPU's caches.
pub(crate) trait Pages: Send {
    fn bytes(&self, range: Range<usize>) -> &[u8];

    fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8];

    /// `CLFLUSH` between fences: writes changed lines back, and forgets all of them.
    fn flush(&mut self, range: Range<usize>);
}

pub(crate) const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(crate) struct Observations {
    pub figures: Option<Simulated>,
    pub fault: Option<String>,
}
