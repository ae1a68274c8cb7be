//! The things that act on their own: channels, cores and firmware.

use std::fmt;

use xdna_array::{COLUMNS, Channel, Direction, ROWS, Tile};

/// Places in a tile: six receiving channels, six sending ones, and the core.
const PLACES: u16 = 13;
const CORE: u16 = 12;

/// A channel, a core or firmware, as a dense index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unit(u16);

/// What a unit is.
pub(super) enum Role {
    Channel(Channel),
    Core(Tile),
    Firmware,
}

impl Unit {
    pub(crate) const FIRMWARE: Self = Self(Tile::COUNT as u16 * PLACES);
    pub(super) const COUNT: usize = Self::FIRMWARE.index() + 1;

    pub(super) fn channel(channel: Channel) -> Self {
        let place = 6 * channel.direction as u16 + u16::from(channel.index);
        Self(channel.tile.index() as u16 * PLACES + place)
    }

    pub(super) fn core(tile: Tile) -> Self {
        Self(tile.index() as u16 * PLACES + CORE)
    }

    pub(crate) const fn index(self) -> usize {
        self.0 as usize
    }

    /// The unit's tile. Firmware counts as being at the first shim.
    pub(crate) fn tile(self) -> Tile {
        let index = (self.0 / PLACES) as u8;
        Tile::new(index / ROWS % COLUMNS, index % ROWS).expect("both are in range")
    }

    pub(super) fn role(self) -> Role {
        match self.0 % PLACES {
            _ if self == Self::FIRMWARE => Role::Firmware,
            CORE => Role::Core(self.tile()),
            place => {
                let direction = if place < 6 { Direction::S2mm } else { Direction::Mm2s };
                Role::Channel(Channel { tile: self.tile(), direction, index: place as u8 % 6 })
            }
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role() {
            Role::Channel(channel) => channel.fmt(f),
            Role::Core(tile) => write!(f, "core ({},{})", tile.column(), tile.row()),
            Role::Firmware => f.write_str("firmware"),
        }
    }
}
