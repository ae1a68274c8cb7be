//! Walks a descriptor chain, trusting nothing in it.
//!
//! `virtio-queue`'s own iterator follows indirect tables, and ends in silence at a loop or a bad
//! index. The protocol requires refusing all three.

use virtio_accel_device::{ChainRegion, RegionDirection};
use virtio_queue::desc::split::Descriptor;
use virtio_queue::{Queue, QueueT};
use vm_memory::{Address, Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap};

const KNOWN_FLAGS: u16 = {
    use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
    (VRING_DESC_F_NEXT | VRING_DESC_F_WRITE) as u16
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("descriptor {0} is outside the descriptor table")]
    Index(u16),
    #[error("the chain loops, or is longer than {0} descriptors")]
    Endless(u16),
    #[error("descriptor {0} is indirect, which was not negotiated")]
    Indirect(u16),
    #[error("descriptor {0} has unknown flags {1:#x}")]
    Flags(u16, u16),
    #[error("{1} bytes at {0:#x} are outside guest memory")]
    Address(u64, u32),
}

/// A copy of a chain's descriptors, all of which lie in guest memory.
#[derive(Debug, Default)]
pub(crate) struct Chain {
    pub head: u16,
    pub regions: Vec<ChainRegion>,
    addresses: Vec<GuestAddress>,
}

impl Chain {
    /// Reads each descriptor once, so that the guest cannot change it after the check.
    pub fn walk(
        memory: &GuestMemoryMmap,
        queue: &Queue,
        head: u16,
        limit: u16,
    ) -> Result<Self, Malformed> {
        let mut chain = Self { head, ..Self::default() };
        let mut index = head;
        for _ in 0..limit {
            let descriptor: Descriptor = GuestAddress(queue.desc_table())
                .checked_add(u64::from(index) * size_of::<Descriptor>() as u64)
                .filter(|_| index < queue.size())
                .and_then(|at| memory.read_obj(at).ok())
                .ok_or(Malformed::Index(index))?;
            if descriptor.refers_to_indirect_table() {
                return Err(Malformed::Indirect(index));
            }
            if descriptor.flags() & !KNOWN_FLAGS != 0 {
                return Err(Malformed::Flags(index, descriptor.flags()));
            }
            let (address, bytes) = (descriptor.addr(), descriptor.len());
            if address.checked_add(bytes.into()).is_none()
                || !memory.check_range(address, bytes as usize)
            {
                return Err(Malformed::Address(address.0, bytes));
            }
            chain.addresses.push(address);
            chain.regions.push(if descriptor.is_write_only() {
                ChainRegion::writable(bytes.into())
            } else {
                ChainRegion::readable(bytes.into())
            });
            if !descriptor.has_next() {
                return Ok(chain);
            }
            index = descriptor.next();
        }
        Err(Malformed::Endless(limit))
    }

    /// The address and length of each descriptor that points one way, in order.
    pub fn spans(&self, direction: RegionDirection) -> impl Iterator<Item = (GuestAddress, u64)> {
        let all = self.addresses.iter().zip(&self.regions);
        all.filter(move |(_, region)| region.direction == direction)
            .map(|(address, region)| (*address, region.bytes))
    }
}
