//! Memory that both the CPU and the NPU address, and the flushes that keep their views equal.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::client::{Client, Object};
use crate::node::Pages;
use crate::uapi::{HEAP_BYTES, HUGE_PAGE_BYTES, OBJECT_SHARED, PAGE_BYTES};
use crate::{Error, lock};

const PAGE: usize = PAGE_BYTES as usize;

/// Zeroed memory that programs bind directly. Clones share it.
#[derive(Clone)]
pub struct Buffer(Arc<Shared>);

struct Shared {
    view: Mutex<View>,
    object: Object,
    address: u64,
    bytes: u64,
    on_huge_pages: bool,
}

struct View {
    pages: Box<dyn Pages>,
    states: Vec<Page>,
    readers: usize,
    writers: usize,
}

/// How the CPU's cache stands to a page.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Clean,
    /// The CPU has written it since its last flush.
    Dirty,
    /// The device may have.
    Stale,
}

impl Buffer {
    /// The size of the largest buffer.
    pub const MAX_BYTES: u64 = 16 << 30;
    /// The largest alignment of a buffer.
    pub const MAX_ALIGNMENT: u64 = HEAP_BYTES;
    /// From this size on a buffer gets 2 MiB pages if it can, and so wastes at most half of them.
    pub const LARGE_BYTES: u64 = HUGE_PAGE_BYTES / 2;

    pub(crate) fn allocate(client: &Client, bytes: u64, alignment: u64) -> Result<Self, Error> {
        if !(1..=Self::MAX_BYTES).contains(&bytes)
            || !alignment.is_power_of_two()
            || alignment > Self::MAX_ALIGNMENT
        {
            return Err(Error::Misfit(format!(
                "a buffer of {bytes} bytes aligned to {alignment}: the limits are 16 GiB, and a power of two up to 64 MiB"
            )));
        }
        let bytes = bytes.next_multiple_of(4);
        let huge = (client.huge_pages && bytes >= Self::LARGE_BYTES)
            .then(|| Object::on_huge_pages(client, bytes, alignment))
            .and_then(|tried| {
                tried
                    .inspect_err(|error| log::debug!("{bytes} bytes get small pages: {error}"))
                    .ok()
            });
        let on_huge_pages = huge.is_some();
        let (pages, object, address) = match huge {
            Some(huge) => huge,
            None => {
                let alignment = alignment.max(PAGE_BYTES);
                let (pages, object) = Object::mapped(client, OBJECT_SHARED, bytes, alignment)?;
                let address = object.device_address()?;
                (pages, object, address)
            }
        };
        // The kernel's zeros may still be in the cache, from where they would overwrite results.
        let view = View {
            pages,
            states: vec![Page::Dirty; (bytes as usize).div_ceil(PAGE)],
            readers: 0,
            writers: 0,
        };
        Ok(Self(Arc::new(Shared { view: Mutex::new(view), object, address, bytes, on_huge_pages })))
    }

    /// Its size, rounded up to whole words.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// Whether it was given 2 MiB pages. Linux still uses small ones where it finds none free.
    pub fn is_on_huge_pages(&self) -> bool {
        self.0.on_huge_pages
    }

    /// Lends a range for reading. Fails with [`Error::Busy`] while a command may write the buffer.
    pub fn read<T>(&self, range: Range<u64>, read: impl FnOnce(&[u8]) -> T) -> Result<T, Error> {
        let (range, mut view) = (self.check(range)?, lock(&self.0.view));
        if view.writers > 0 {
            return Err(Error::Busy);
        }
        view.flush(&range, Page::Stale);
        Ok(read(view.pages.bytes(range)))
    }

    /// Lends a range for writing. Fails with [`Error::Busy`] while a command may use the buffer.
    pub fn write<T>(
        &self,
        range: Range<u64>,
        write: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, Error> {
        let (range, mut view) = (self.check(range)?, lock(&self.0.view));
        if view.readers + view.writers > 0 {
            return Err(Error::Busy);
        }
        view.flush(&range, Page::Stale);
        view.states[pages_of(&range)].fill(Page::Dirty);
        Ok(write(view.pages.bytes_mut(range)))
    }

    fn check(&self, range: Range<u64>) -> Result<Range<usize>, Error> {
        if range.start > range.end || range.end > self.0.bytes {
            return Err(Error::Misfit(format!(
                "bytes {range:?} are outside a buffer of {}",
                self.0.bytes
            )));
        }
        Ok(range.start as usize..range.end as usize)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes at {:#x})", self.0.bytes, self.0.address)
    }
}

fn pages_of(range: &Range<usize>) -> Range<usize> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// A range that the device may use. It keeps the memory alive and the CPU out of it.
pub(crate) struct Claim {
    buffer: Buffer,
    range: Range<usize>,
    writes: bool,
}

impl Claim {
    pub fn new(buffer: &Buffer, offset: u64, bytes: u64, writes: bool) -> Result<Self, Error> {
        let range = buffer.check(offset..offset.saturating_add(bytes))?;
        *lock(&buffer.0.view).users(writes) += 1;
        Ok(Self { buffer: buffer.clone(), range, writes })
    }

    pub fn address(&self) -> u64 {
        self.buffer.0.address + self.range.start as u64
    }

    pub fn handle(&self) -> u32 {
        self.buffer.0.object.handle
    }

    /// Lends the first `bytes` of a range that the device only reads.
    pub fn read<T>(&self, bytes: u64, read: impl FnOnce(&[u8]) -> T) -> T {
        let (range, mut view) =
            (self.range.start..self.range.start + bytes as usize, lock(&self.buffer.0.view));
        view.flush(&range, Page::Stale);
        read(view.pages.bytes(range))
    }

    /// Whether one of the two may write what the other uses.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && Arc::ptr_eq(&self.buffer.0, &other.buffer.0)
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }

    /// Shows the device what the CPU wrote, and leaves no dirty line to land on its results.
    pub fn give_to_device(&self) {
        lock(&self.buffer.0.view).flush(&self.range, Page::Dirty);
    }

    /// Shows the CPU what the device wrote, once it looks. It seldom looks at a state.
    pub fn give_to_cpu(&self) {
        if self.writes {
            // A job that never started leaves its pages dirty.
            let states = &mut lock(&self.buffer.0.view).states[pages_of(&self.range)];
            states
                .iter_mut()
                .filter(|state| **state == Page::Clean)
                .for_each(|state| *state = Page::Stale);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *lock(&self.buffer.0.view).users(self.writes) -= 1;
    }
}

impl View {
    /// Flushes the pages of a range that are in a state.
    fn flush(&mut self, range: &Range<usize>, state: Page) {
        let pages = pages_of(range);
        let mut start = pages.start * PAGE;
        for run in self.states[pages].chunk_by_mut(|a, b| a == b) {
            let end = start + run.len() * PAGE;
            if run[0] == state {
                run.fill(Page::Clean);
                self.pages.flush(start..end);
            }
            start = end;
        }
    }

    fn users(&mut self, writes: bool) -> &mut usize {
        if writes { &mut self.writers } else { &mut self.readers }
    }
}
