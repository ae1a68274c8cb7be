//! Where a core's cycles went.

use super::BANKS;

/// Why a core stood still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// Waiting for a lock.
    Lock,
    /// Waiting for a memory bank, held by the core's own bundle or by DMA.
    Bank,
    /// Waiting for a stream or the cascade.
    Stream,
}

/// Running totals since the core was made. A reset does not clear them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bundles issued, one cycle each.
    pub bundles: u64,
    /// Bundles that held a vector multiply.
    pub mac_cycles: u64,
    /// Cycles of [`Stall::Lock`].
    pub lock_stalls: u64,
    /// Cycles of [`Stall::Bank`].
    pub bank_stalls: u64,
    /// Cycles of [`Stall::Stream`].
    pub stream_stalls: u64,
    /// Cycles in which the core used each bank of its own memory.
    pub bank_accesses: [u64; BANKS],
}

impl Counters {
    /// Bundles that held no vector multiply.
    pub fn other_issue(&self) -> u64 {
        self.bundles - self.mac_cycles
    }

    /// Bundles and stalls together.
    pub fn cycles(&self) -> u64 {
        self.bundles + self.lock_stalls + self.bank_stalls + self.stream_stalls
    }
}

/// An executed `event` instruction, which kernels use to bracket the work to be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mark {
    /// The event's number: 0 or 1.
    pub event: u8,
    /// The core's clock when it issued.
    pub cycle: u64,
    /// [`Counters::bundles`] when it issued.
    pub bundles: u64,
}
