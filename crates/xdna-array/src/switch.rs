//! The stream switch: its ports, and the words that join them.
//!
//! A master is an output of a tile's switch, and a slave is an input.

use std::fmt;

use crate::Port::{Control, Core, Dma, East, Fifo, North, South, Trace, West};
use crate::error::in_range;
use crate::{Direction, FieldError, Register, Tile, TileKind};

const ENABLE: u32 = 1 << 31;
const PACKET: u32 = 1 << 30;

/// A port of a switch, by what it faces and its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Port {
    /// The core's own stream.
    Core(u8),
    /// A DMA channel. A shim's are behind south ports: see [`shim_dma_port`].
    Dma(u8),
    /// The tile's register access, and the source of its tokens.
    Control(u8),
    /// A small queue that leads back into the switch.
    Fifo(u8),
    /// The tile to the south.
    South(u8),
    /// The tile to the west.
    West(u8),
    /// The tile to the north.
    North(u8),
    /// The tile to the east.
    East(u8),
    /// A trace unit.
    Trace(u8),
}

/// The sides of a switch, in index order.
const SIDES: [fn(u8) -> Port; 9] = [Core, Dma, Control, Fifo, South, West, North, East, Trace];
/// Lanes on each side of a shim, a memory tile and a core tile.
type Lanes = [[u8; 9]; 3];
const MASTERS: Lanes =
    [[0, 0, 1, 1, 6, 4, 6, 4, 0], [0, 6, 1, 0, 4, 0, 6, 0, 0], [1, 2, 1, 1, 4, 4, 6, 4, 0]];
const SLAVES: Lanes =
    [[0, 0, 1, 1, 8, 4, 4, 4, 1], [0, 6, 1, 0, 6, 0, 4, 0, 1], [1, 2, 1, 1, 6, 4, 4, 4, 2]];

fn ports(lanes: [u8; 9]) -> impl Iterator<Item = Port> {
    SIDES.into_iter().zip(lanes).flat_map(|(side, count)| (0..count).map(side))
}

const fn total(mut lanes: &[u8]) -> u8 {
    let mut sum = 0;
    while let [first, rest @ ..] = lanes {
        (sum, lanes) = (sum + *first, rest);
    }
    sum
}

impl TileKind {
    /// Outputs of the tile's switch.
    pub const fn masters(self) -> u8 {
        total(&self.pick(MASTERS))
    }

    /// Inputs of the tile's switch.
    pub const fn slaves(self) -> u8 {
        total(&self.pick(SLAVES))
    }
}

impl Port {
    /// The output with this index.
    pub fn master(kind: TileKind, index: u8) -> Option<Self> {
        ports(kind.pick(MASTERS)).nth(index.into())
    }

    /// The input with this index.
    pub fn slave(kind: TileKind, index: u8) -> Option<Self> {
        ports(kind.pick(SLAVES)).nth(index.into())
    }

    /// This port's index as an output.
    pub fn master_index(self, kind: TileKind) -> Result<u8, FieldError> {
        self.index(kind, MASTERS, "output")
    }

    /// This port's index as an input.
    pub fn slave_index(self, kind: TileKind) -> Result<u8, FieldError> {
        self.index(kind, SLAVES, "input")
    }

    fn index(self, kind: TileKind, lanes: Lanes, role: &str) -> Result<u8, FieldError> {
        let index = ports(kind.pick(lanes)).position(|port| port == self);
        let absent = || FieldError::Absent(format!("a {kind}'s switch has no {role} {self}"));
        index.map(|index| index as u8).ok_or_else(absent)
    }

    /// The tile and port at the other end of this port's wire, if it leads to another switch.
    pub fn across(self, tile: Tile) -> Option<(Tile, Self)> {
        let (east, north, facing) = match self {
            South(lane) => (0, -1, North(lane)),
            North(lane) => (0, 1, South(lane)),
            West(lane) => (-1, 0, East(lane)),
            East(lane) => (1, 0, West(lane)),
            _ => return None,
        };
        Some((tile.offset(east, north)?, facing))
    }

    /// Whether a switch can join this input to the output `to` (documented: aie-rt's
    /// `xaie_ss_aieml.c`). A U-turn, a DMA loop and a memory tile's pass-through keep their lane.
    pub fn reaches(self, to: Self, kind: TileKind) -> bool {
        use TileKind as K;
        match (kind, self, to) {
            (_, Trace(_), South(_) | Fifo(_))
            | (K::Core, Trace(_), Dma(0))
            | (K::Memory, Trace(_) | Control(_), Dma(5))
            | (K::Shim, Trace(_), West(0) | East(0))
            | (K::Shim, South(_), _) => true,
            (_, Trace(_), _) | (_, Core(_), Core(_)) | (_, Control(_), Control(_) | Dma(_)) => {
                false
            }
            (K::Memory, South(a) | North(a), South(b) | North(b))
            | (_, Dma(a), Dma(b))
            | (_, South(a), South(b))
            | (_, West(a), West(b))
            | (_, North(a), North(b))
            | (_, East(a), East(b)) => a == b,
            _ => true,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (side, lane) = match self {
            Core(lane) => ("core", lane),
            Dma(lane) => ("DMA", lane),
            Control(lane) => ("control", lane),
            Fifo(lane) => ("FIFO", lane),
            South(lane) => ("south", lane),
            West(lane) => ("west", lane),
            North(lane) => ("north", lane),
            East(lane) => ("east", lane),
            Trace(lane) => ("trace", lane),
        };
        write!(f, "{side} {lane}")
    }
}

/// The south port of a shim's switch that its DMA channel 0 or 1 stands behind (documented:
/// iree-amd-aie's `aie_runtime`).
pub const fn shim_dma_port(direction: Direction, second: bool) -> Port {
    match direction {
        Direction::Mm2s => South(if second { 7 } else { 3 }),
        Direction::S2mm => South(if second { 3 } else { 2 }),
    }
}

/// The selector, and the lowest of its two bits, that must hold 1 to join a shim's DMA channel 0 or
/// 1 to [`shim_dma_port`].
pub const fn shim_mux_field(direction: Direction, second: bool) -> (Register, u32) {
    match direction {
        Direction::Mm2s => (Register::ShimMux, if second { 14 } else { 10 }),
        Direction::S2mm => (Register::ShimDemux, if second { 6 } else { 4 }),
    }
}

/// What a switch output carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Master {
    /// Nothing.
    Off,
    /// Everything from the input with this index.
    Circuit(u8),
    /// Packets that rules send to an arbiter.
    Packet {
        /// The arbiter, 0 to 5.
        arbiter: u8,
        /// One bit for each [`Slot::select`] that this output takes.
        selects: u8,
        /// Whether each packet loses its header word.
        drop_header: bool,
    },
}

impl Master {
    /// The register's word.
    pub fn encode(self) -> Result<u32, FieldError> {
        match self {
            Self::Off => Ok(0),
            Self::Circuit(slave) => {
                in_range("switch input", slave, 0, 0x7F)?;
                Ok(ENABLE | u32::from(slave))
            }
            Self::Packet { arbiter, selects, drop_header } => {
                in_range("arbiter", arbiter, 0, 5)?;
                in_range("select mask", selects, 0, 15)?;
                Ok(ENABLE | PACKET | u32::from(u8::from(drop_header) << 7 | selects << 3 | arbiter))
            }
        }
    }

    /// Reads the register's word.
    pub const fn decode(word: u32) -> Self {
        let low = word as u8;
        match Slave::decode(word) {
            Slave::Off => Self::Off,
            Slave::Circuit => Self::Circuit(low & 0x7F),
            Slave::Packet => {
                Self::Packet { arbiter: low & 7, selects: low >> 3 & 15, drop_header: low > 0x7F }
            }
        }
    }
}

/// How a switch input is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slave {
    /// It takes nothing.
    Off,
    /// It feeds every output that names it.
    Circuit,
    /// Its rules route each packet.
    Packet,
}

impl Slave {
    /// The register's word.
    pub const fn encode(self) -> u32 {
        [0, ENABLE, ENABLE | PACKET][self as usize]
    }

    /// Reads the register's word.
    pub const fn decode(word: u32) -> Self {
        [Self::Off, Self::Off, Self::Circuit, Self::Packet][(word >> 30) as usize]
    }
}

/// A rule of a packet input: ids that equal `id` under `mask` go to an arbiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The packet id, 5 bits.
    pub id: u8,
    /// The bits of the id that count.
    pub mask: u8,
    /// Chooses among the arbiter's outputs, 0 to 3.
    pub select: u8,
    /// The arbiter, 0 to 5.
    pub arbiter: u8,
}

impl Slot {
    const ENABLE: u32 = 1 << 8;

    /// The register's word.
    pub fn encode(self) -> Result<u32, FieldError> {
        in_range("packet id", self.id, 0, 31)?;
        in_range("packet id mask", self.mask, 0, 31)?;
        in_range("select", self.select, 0, 3)?;
        in_range("arbiter", self.arbiter, 0, 5)?;
        let low = self.select << 4 | self.arbiter;
        Ok(u32::from_be_bytes([self.id, self.mask, 0, low]) | Self::ENABLE)
    }

    /// Reads the register's word, if the rule is on.
    pub fn decode(word: u32) -> Option<Self> {
        let [id, mask, _, low] = word.to_be_bytes();
        let slot = Self { id: id & 31, mask: mask & 31, select: low >> 4 & 3, arbiter: low & 7 };
        (word & Self::ENABLE != 0).then_some(slot)
    }

    /// Whether the rule takes packets with this id.
    pub const fn matches(self, id: u8) -> bool {
        (id ^ self.id) & self.mask == 0
    }
}
