//! Memory that the device can reach, from user space: huge pages, which are never swapped out and
//! are physically contiguous. Buffers are copied through them. This takes root, and no IOMMU.

#![expect(unsafe_code, reason = "`Hal` is an unsafe trait")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};
use xdna_guest::SEGMENT_BYTES;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// One is cut into ordinary pages for rings and headers. The rest hold the 16 segments that the
/// driver may share at once, and a long list of bindings.
const HUGE_PAGES: usize = 10;
/// A `pagemap` entry's page frame number (Linux, `Documentation/admin-guide/mm/pagemap.rst`).
const FRAME_MASK: u64 = (1 << 55) - 1;

struct Slot {
    physical: PhysAddr,
    mapping: usize,
    bytes: usize,
    free: bool,
}

/// The smallest first.
static SLOTS: Mutex<Vec<Slot>> = Mutex::new(Vec::new());

fn slots() -> MutexGuard<'static, Vec<Slot>> {
    SLOTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes all the memory that the driver will need, since `Hal` cannot report a shortage.
pub(crate) fn reserve() -> Result<()> {
    let flags = MapFlags::SHARED | MapFlags::HUGETLB | MapFlags::HUGE_2MB | MapFlags::POPULATE;
    let (bytes, access) = (HUGE_PAGES * HUGE_PAGE_BYTES, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: a new mapping, at an address of the kernel's choice, that is never removed.
    let mapping = unsafe { mmap_anonymous(ptr::null_mut(), bytes, access, flags) };
    let mapping = mapping.with_context(|| {
        format!("cannot get {HUGE_PAGES} huge pages; boot with hugepages={HUGE_PAGES}, or set vm.nr_hugepages")
    })?;
    let pagemap = File::open("/proc/self/pagemap").context("cannot open /proc/self/pagemap")?;
    for page in 0..HUGE_PAGES {
        let mapping = mapping.expose_provenance() + page * HUGE_PAGE_BYTES;
        let mut entry = [0; 8];
        pagemap.read_exact_at(&mut entry, (mapping / PAGE_SIZE * size_of::<u64>()) as u64)?;
        let physical = (u64::from_ne_bytes(entry) & FRAME_MASK) * PAGE_SIZE as u64;
        ensure!(physical != 0, "cannot learn physical addresses, which takes root");
        let bytes = if page == 0 { PAGE_SIZE } else { SEGMENT_BYTES };
        slots().extend((0..HUGE_PAGE_BYTES).step_by(bytes).map(|offset| Slot {
            physical: physical + offset as u64,
            mapping: mapping + offset,
            bytes,
            free: true,
        }));
    }
    Ok(())
}

fn take(bytes: usize) -> (PhysAddr, *mut u8) {
    let mut slots = slots();
    let slot = slots.iter_mut().find(|slot| slot.free && slot.bytes >= bytes);
    let slot = slot.expect("`reserve` covers what the driver shares with a device like ours");
    slot.free = false;
    (slot.physical, ptr::with_exposed_provenance_mut(slot.mapping))
}

/// Frees a slot. Its contents last until the next `take`.
fn give_back(physical: PhysAddr) -> *mut u8 {
    let mut slots = slots();
    let slot = slots.iter_mut().find(|slot| slot.physical == physical);
    let slot = slot.expect("the address came from `take`");
    slot.free = true;
    ptr::with_exposed_provenance_mut(slot.mapping)
}

pub(crate) struct HugePages;

// SAFETY: slots are page-aligned, do not overlap, and are handed out one holder at a time. The
// program has one thread.
unsafe impl Hal for HugePages {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let (physical, mapping) = take(pages * PAGE_SIZE);
        // SAFETY: the slot is mapped, ours, and at least this long.
        unsafe {
            mapping.write_bytes(0, pages * PAGE_SIZE);
            (physical, NonNull::new_unchecked(mapping))
        }
    }

    unsafe fn dma_dealloc(physical: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        give_back(physical);
        0
    }

    unsafe fn mmio_phys_to_virt(physical: PhysAddr, bytes: usize) -> NonNull<u8> {
        crate::pci::mapped(physical, bytes).expect("every memory BAR was mapped")
    }

    unsafe fn share(buffer: NonNull<[u8]>, direction: BufferDirection) -> PhysAddr {
        let (physical, mapping) = take(buffer.len());
        if direction != BufferDirection::DeviceToDriver {
            // SAFETY: the caller's buffer is valid, and the slot is ours and at least as long.
            unsafe { mapping.copy_from_nonoverlapping(buffer.as_ptr().cast(), buffer.len()) };
        }
        physical
    }

    unsafe fn unshare(physical: PhysAddr, buffer: NonNull<[u8]>, direction: BufferDirection) {
        let mapping = give_back(physical);
        if direction != BufferDirection::DriverToDevice {
            // SAFETY: as in `share`, and no other thread can have taken the slot since.
            unsafe { mapping.copy_to_nonoverlapping(buffer.as_ptr().cast(), buffer.len()) };
        }
    }
}
