//! The real node: the system calls, and all that `cfg(va_xdna)` leaves out.
#![allow(unsafe_code)]

use std::arch::x86_64::{_mm_clflush, _mm_mfence};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use crate::huge_pages;
use crate::node::{CACHE_LINE, Node, Pages, Reservation};

pub(crate) fn open(path: &Path) -> io::Result<Arc<dyn Node>> {
    Ok(Arc::new(KernelNode(Arc::new(File::options().read(true).write(true).open(path)?))))
}

struct KernelNode(Arc<File>);

impl Node for KernelNode {
    fn ioctl(&self, number: u32, argument: &mut [u8], _indirect: &mut [u8]) -> io::Result<()> {
        assert_eq!(argument.len(), (number >> 16 & 0x3FFF) as usize);
        // SAFETY: `argument` has the size that the number declares, and its pointers lead into
        // `_indirect`, which is borrowed for the whole call.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), number as _, argument.as_mut_ptr()) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    fn reserve(&self, bytes: u64) -> io::Result<Box<dyn Reservation>> {
        let (bytes, flags) = (bytes as usize, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks a free range, so no existing memory changes.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Box::new(Space { file: self.0.clone(), start: start.cast(), bytes }))
    }

    fn now(&self) -> i64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for writing, and this clock always exists.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }
}

struct Space {
    file: Arc<File>,
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the range belongs to this value alone, and to no thread in particular.
unsafe impl Send for Space {}

impl Drop for Space {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and no borrow of it outlives the value.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}

impl Reservation for Space {
    fn address(&self) -> u64 {
        self.start as u64
    }

    fn map(self: Box<Self>, skip: u64, offset: u64, bytes: usize) -> io::Result<Box<dyn Pages>> {
        // No MAP_LOCKED: the driver pins these pages itself, and locking the heap would pass the
        // usual RLIMIT_MEMLOCK of 8 MiB.
        let file = self.file.as_raw_fd();
        Ok(Box::new(self.fill(skip as usize, bytes, libc::MAP_SHARED, (file, offset as i64))?))
    }

    fn map_huge(self: Box<Self>, skip: u64, bytes: usize) -> io::Result<Box<dyn Pages>> {
        // `madvise` succeeds even so, and the pages would count against memlock for nothing.
        if huge_pages::why_off(Path::new("/")).is_some() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let mapping = self.fill(skip as usize, bytes, flags, (-1, 0))?;
        // A fork must not make the pages copy-on-write under the device.
        for advice in [libc::MADV_HUGEPAGE, libc::MADV_DONTFORK] {
            // SAFETY: the range is this mapping's, and neither advice changes its contents.
            if unsafe { libc::madvise(mapping.start_of(&(0..bytes)).cast(), bytes, advice) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(Box::new(mapping))
    }
}

impl Space {
    /// Maps part of the reservation for reading and writing.
    fn fill(
        self,
        skip: usize,
        bytes: usize,
        flags: i32,
        (file, offset): (i32, i64),
    ) -> io::Result<Mapping> {
        assert!(skip <= self.bytes && bytes <= self.bytes - skip);
        let (start, flags) = (self.start.wrapping_add(skip), flags | libc::MAP_FIXED);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the fixed range lies inside the reservation, which nothing else uses.
        if unsafe { libc::mmap(start.cast(), bytes, access, flags, file, offset) }
            == libc::MAP_FAILED
        {
            return Err(io::Error::last_os_error());
        }
        Ok(Mapping { space: self, skip, bytes })
    }
}

struct Mapping {
    space: Space,
    skip: usize,
    bytes: usize,
}

impl Mapping {
    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.bytes);
        self.space.start.wrapping_add(self.skip + range.start)
    }
}

impl Pages for Mapping {
    fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is mapped. `Buffer` lends no bytes while a command may write them.
        unsafe { std::slice::from_raw_parts(self.start_of(&range), range.len()) }
    }

    fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start_of(&range), range.len()) }
    }

    fn flush(&mut self, range: Range<usize>) {
        let lines = range.start / CACHE_LINE * CACHE_LINE..range.end;
        let first = self.start_of(&lines);
        // SAFETY: every line is mapped, and x86-64 always has these instructions.
        unsafe {
            _mm_mfence();
            (0..lines.len()).step_by(CACHE_LINE).for_each(|line| _mm_clflush(first.add(line)));
            _mm_mfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Client;
    use crate::uapi::HEAP_BYTES;
    use std::os::unix::fs::FileExt;

    #[test]
    fn a_plain_file_maps_aligned_and_refuses_ioctls() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(8192).unwrap();
        let client = Client::new(open(file.path()).unwrap());
        let mut pages = client.map(4096, 4096, HEAP_BYTES).unwrap();
        assert_eq!(pages.bytes(0..1).as_ptr() as u64 % HEAP_BYTES, 0);
        pages.bytes_mut(4093..4096).copy_from_slice(b"npu");
        pages.flush(4093..4096);
        let mut read = [0; 3];
        file.as_file().read_exact_at(&mut read, 8189).unwrap();
        assert_eq!((&read[..], pages.bytes(4093..4096)), (&b"npu"[..], &b"npu"[..]));
        assert_eq!(client.array().unwrap_err().errno(), Some(libc::ENOTTY));
    }

    #[test]
    fn own_memory_is_advised_onto_huge_pages_where_linux_has_them() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mapped = Client::new(open(file.path()).unwrap()).map_huge(3 << 20, 4096);
        assert_eq!(mapped.is_ok(), huge_pages::why_off(Path::new("/")).is_none());
        if let Ok((address, pages)) = mapped {
            assert_eq!((address % (2 << 20), pages.bytes(0..1).as_ptr() as u64), (0, address));
            assert_eq!(pages.bytes((4 << 20) - 1..4 << 20), [0]);
            let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
            let own = maps.split_once(&format!("\n{address:x}-")).unwrap().1;
            let flags = own.lines().find(|line| line.starts_with("VmFlags")).unwrap();
            assert!(flags.contains(" hg") && flags.contains(" dc"), "{flags}");
        }
    }
}
