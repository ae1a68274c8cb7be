//! The data memories that a core can address.

use std::fmt;

/// Bytes of data memory in a compute tile (documented: aie-rt `xaie2pgbl_reginit.c`).
pub const DATA_BYTES: usize = 0x1_0000;
/// Banks in one data memory (measured: strix-halo-maxx `MACHINE.md`, M4).
pub const BANKS: usize = 4;
/// Bytes in one bank.
pub const BANK_BYTES: usize = DATA_BYTES / BANKS;

/// The data memory of one compute tile.
pub type DataMemory = [u8; DATA_BYTES];

/// A tile whose memory and locks a core reaches, in the order of addresses and lock ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The tile below: addresses from 0x40000, lock ids from 0.
    South,
    /// The tile to the left: addresses from 0x50000, lock ids from 16.
    West,
    /// The tile above: addresses from 0x60000, lock ids from 32.
    North,
    /// The core's own tile: addresses from 0x70000, lock ids from 48.
    Own,
}

impl Side {
    /// All sides, in the order of addresses and lock ids.
    pub const ALL: [Side; 4] = [Side::South, Side::West, Side::North, Side::Own];
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["south", "west", "north", "own"][*self as usize])
    }
}

/// The memories lent to a core for one call of [`Core::run`](super::Core::run).
pub struct Memories<'a> {
    pub(super) own: &'a mut DataMemory,
    pub(super) neighbours: Option<[Option<&'a mut DataMemory>; 3]>,
}

impl<'a> Memories<'a> {
    /// Lends only the core's own memory, so that other cores can run at the same time. Touching a
    /// neighbour stops the core with [`Stop::NeedsNeighbours`](super::Stop::NeedsNeighbours).
    pub fn own(own: &'a mut DataMemory) -> Self {
        Self { own, neighbours: None }
    }

    /// Lends the south, west and north memories too. `None` is a side with no compute tile, and
    /// touching it is a fault.
    pub fn all(own: &'a mut DataMemory, neighbours: [Option<&'a mut DataMemory>; 3]) -> Self {
        Self { own, neighbours: Some(neighbours) }
    }
}
