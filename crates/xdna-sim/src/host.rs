//! Host memory, as shim DMA sees it.

/// The memory behind the shims. An access outside every region is a fault.
///
/// Addresses are the host's: the simulator has taken [`xdna_array::DDR_BIAS`] off.
pub trait HostMemory {
    /// The region that holds `address`, if the device may read it: its start and its bytes.
    fn readable(&self, address: u64) -> Option<(u64, &[u8])>;

    /// The region that holds `address`, if the device may write it.
    fn writable(&mut self, address: u64) -> Option<(u64, &mut [u8])>;

    /// The size of the pages under `address`: a power of two, of at least 4 KiB.
    fn page_bytes(&self, _address: u64) -> u64 {
        crate::timing::HUGE_PAGE_BYTES
    }
}

/// The simplest host memory: a list of buffers, far apart and on huge pages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Buffers(pub Vec<Vec<u8>>);

impl Buffers {
    const SPACING_BITS: u32 = 36;

    /// The address of each buffer: the arguments of a command that takes them in order.
    pub fn addresses(&self) -> Vec<u64> {
        (1..=self.0.len() as u64).map(|number| number << Self::SPACING_BITS).collect()
    }

    fn locate(address: u64) -> Option<(u64, usize)> {
        let number = address >> Self::SPACING_BITS;
        Some((number << Self::SPACING_BITS, number.checked_sub(1)? as usize))
    }
}

impl HostMemory for Buffers {
    fn readable(&self, address: u64) -> Option<(u64, &[u8])> {
        let (start, index) = Self::locate(address)?;
        Some((start, self.0.get(index)?))
    }

    fn writable(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        let (start, index) = Self::locate(address)?;
        Some((start, self.0.get_mut(index)?))
    }
}
