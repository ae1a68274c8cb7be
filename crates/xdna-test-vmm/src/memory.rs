//! Guest memory. `Hal` has no `self`, so all guests of a process allocate from one region.

#![expect(unsafe_code, reason = "`Hal` is an unsafe trait")]

use std::collections::BTreeMap;
use std::fs::File;
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex};

use rustix::fs::{MemfdFlags, memfd_create};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};
use vm_memory::{ByteValued, Bytes, FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryMmap};

/// The guest's first physical address.
pub const START: u64 = 1 << 20;
/// The end of the guest's memory.
pub const END: u64 = 1 << 30;

pub(crate) static MEMORY: LazyLock<GuestMemoryMmap> = LazyLock::new(|| {
    let file = File::from(memfd_create("test-guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(END - START).unwrap();
    let region = (GuestAddress(START), (END - START) as usize, Some(FileOffset::new(file, 0)));
    GuestMemoryMmap::from_ranges_with_files([region]).unwrap()
});

/// The end of each allocation, by its start.
static ALLOCATED: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

fn allocate(bytes: usize) -> u64 {
    let bytes = bytes.max(1).next_multiple_of(PAGE_SIZE) as u64;
    let mut allocated = ALLOCATED.lock().unwrap();
    let mut at = START;
    for (&start, &end) in allocated.iter() {
        if start - at >= bytes {
            break;
        }
        at = end;
    }
    assert!(at + bytes <= END, "the guest is out of memory");
    allocated.insert(at, at + bytes);
    at
}

fn release(address: u64) {
    ALLOCATED.lock().unwrap().remove(&address);
}

pub(crate) fn host_address(address: u64) -> NonNull<u8> {
    NonNull::new(MEMORY.get_host_address(GuestAddress(address)).unwrap()).unwrap()
}

/// Writes to guest memory.
pub fn write(address: u64, bytes: &[u8]) {
    MEMORY.write_slice(bytes, GuestAddress(address)).unwrap();
}

/// Reads from guest memory.
pub fn read(address: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    MEMORY.read_slice(&mut bytes, GuestAddress(address)).unwrap();
    bytes
}

pub(crate) fn get<T: ByteValued>(address: u64) -> T {
    MEMORY.read_obj(GuestAddress(address)).unwrap()
}

/// Pages of guest memory, freed on drop.
pub struct Block {
    /// Its guest physical address.
    pub address: u64,
    bytes: usize,
}

impl Block {
    /// A block that holds `contents`.
    pub fn new(contents: &[u8]) -> Self {
        let address = allocate(contents.len());
        write(address, contents);
        Self { address, bytes: contents.len() }
    }

    /// The block's bytes, which [`GuestHal`] shares with no copy.
    ///
    /// # Safety
    ///
    /// While the slice lives, the block must be reached only through it.
    pub unsafe fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is never removed, and the caller rules out other access.
        unsafe { NonNull::slice_from_raw_parts(host_address(self.address), self.bytes).as_mut() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        release(self.address);
    }
}

/// Shares guest memory in place, as a kernel would, and anything else through a copy.
pub struct GuestHal;

fn in_guest_memory(buffer: NonNull<[u8]>) -> Option<u64> {
    let offset = buffer.addr().get().checked_sub(host_address(START).addr().get())? as u64;
    (offset < END - START).then(|| START + offset)
}

// SAFETY: allocations are whole pages that do not overlap, in a mapping that is never removed.
unsafe impl Hal for GuestHal {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let address = allocate(pages * PAGE_SIZE);
        write(address, &vec![0; pages * PAGE_SIZE]);
        (address, host_address(address))
    }

    unsafe fn dma_dealloc(address: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        release(address);
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only the PCI transport maps registers")
    }

    unsafe fn share(buffer: NonNull<[u8]>, direction: BufferDirection) -> PhysAddr {
        in_guest_memory(buffer).unwrap_or_else(|| {
            let address = allocate(buffer.len());
            if direction != BufferDirection::DeviceToDriver {
                // SAFETY: the caller passes a valid buffer.
                write(address, unsafe { buffer.as_ref() });
            }
            address
        })
    }

    unsafe fn unshare(address: PhysAddr, mut buffer: NonNull<[u8]>, direction: BufferDirection) {
        if in_guest_memory(buffer).is_none() {
            if direction != BufferDirection::DriverToDevice {
                // SAFETY: the caller passes a valid buffer that nothing else uses.
                MEMORY.read_slice(unsafe { buffer.as_mut() }, GuestAddress(address)).unwrap();
            }
            release(address);
        }
    }
}
