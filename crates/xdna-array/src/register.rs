//! The register map, as one table.

use std::fmt;

use crate::Direction::{self, Mm2s, S2mm};
use crate::TileKind::{Core, Memory, Shim};
use crate::{FieldError, PROGRAM_BYTES, Tile, TileKind};

/// One word of a tile's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Register {
    /// Data memory, at this byte offset.
    Data(u32),
    /// Program memory, at this byte offset.
    Program(u32),
    /// A buffer descriptor, and a word of it.
    Descriptor(u8, u8),
    /// A lock's value.
    Lock(u8),
    /// A channel's control register.
    Control(Direction, u8),
    /// A channel's task queue.
    Queue(Direction, u8),
    /// A channel's status.
    Status(Direction, u8),
    /// The word that a memory tile's sending channel pads with.
    PadValue(u8),
    /// A switch output, by its index.
    Master(u8),
    /// A switch input, by its index.
    Slave(u8),
    /// A switch input, and one of its four packet rules.
    Slot(u8, u8),
    /// Chooses what feeds a shim's south inputs.
    ShimMux,
    /// Chooses what a shim's south outputs feed.
    ShimDemux,
    /// Enables and resets a core.
    CoreControl,
    /// Says whether a core is done.
    CoreStatus,
    /// A core's program counter.
    ProgramCounter,
    /// Lets a core reach its tile's registers.
    ProcessorBus,
    /// The directions of a core's cascade.
    Cascade,
    /// A counter, timer, event or trace register, at this offset. These observe the array.
    Monitor(u32),
    /// A clock, reset, isolation, debug, error or interrupt register, at this offset.
    System(u32),
}

/// `count` groups of `words` registers, `stride` bytes apart.
struct Bank {
    base: u32,
    count: u32,
    stride: u32,
    words: u32,
    /// Names a word from its group, and its place in the group.
    name: fn(u32, u32) -> Register,
}

const fn bank(
    base: u32,
    count: u8,
    stride: u32,
    words: u8,
    name: fn(u32, u32) -> Register,
) -> Bank {
    Bank { base, count: count as u32, stride, words: words as u32, name }
}

const fn single(base: u32, name: fn(u32, u32) -> Register) -> Bank {
    bank(base, 1, 4, 1, name)
}

/// The words of `start..end`, named by their offset from `start`.
const fn span(start: u32, end: u32, name: fn(u32, u32) -> Register) -> Bank {
    Bank { base: start, count: (end - start) / 4, stride: 4, words: 1, name }
}

const fn monitor<const START: u32>(end: u32) -> Bank {
    span(START, end, |word, _| Register::Monitor(START + 4 * word))
}

const fn system<const START: u32>(end: u32) -> Bank {
    span(START, end, |word, _| Register::System(START + 4 * word))
}

/// The banks that every kind of tile has, each at its own base.
const fn common(kind: TileKind) -> [Bank; 12] {
    use Register as R;
    let descriptors = kind.pick([0x1D000, 0xA0000, 0x1D000]);
    let locks = kind.pick([0x14000, 0xC0000, 0x1F000]);
    let s2mm = kind.pick([0x1D200, 0xA0600, 0x1DE00]);
    let mm2s = kind.pick([0x1D210, 0xA0630, 0x1DE10]);
    let s2mm_status = kind.pick([0x1D220, 0xA0660, 0x1DF00]);
    let mm2s_status = kind.pick([0x1D228, 0xA0680, 0x1DF10]);
    let switch = kind.pick([0x3F000, 0xB0000, 0x3F000]);
    let (channels, words) = (kind.channels(), kind.descriptor_words());
    [
        span(0, kind.data_bytes(), |word, _| R::Data(4 * word)),
        bank(descriptors, kind.descriptors(), 0x20, words, |n, w| R::Descriptor(n as u8, w as u8)),
        bank(locks, kind.locks(), 0x10, 1, |n, _| R::Lock(n as u8)),
        bank(s2mm, channels, 8, 1, |n, _| R::Control(S2mm, n as u8)),
        bank(mm2s, channels, 8, 1, |n, _| R::Control(Mm2s, n as u8)),
        bank(s2mm + 4, channels, 8, 1, |n, _| R::Queue(S2mm, n as u8)),
        bank(mm2s + 4, channels, 8, 1, |n, _| R::Queue(Mm2s, n as u8)),
        bank(s2mm_status, channels, 4, 1, |n, _| R::Status(S2mm, n as u8)),
        bank(mm2s_status, channels, 4, 1, |n, _| R::Status(Mm2s, n as u8)),
        bank(switch, kind.masters(), 4, 1, |n, _| R::Master(n as u8)),
        bank(switch + 0x100, kind.slaves(), 4, 1, |n, _| R::Slave(n as u8)),
        bank(switch + 0x200, kind.slaves(), 0x10, 4, |n, slot| R::Slot(n as u8, slot as u8)),
    ]
}

static COMMON: [[Bank; 12]; 3] = [common(Shim), common(Memory), common(Core)];

static SHIM: &[Bank] = &[
    single(0x1F000, |_, _| Register::ShimMux),
    single(0x1F004, |_, _| Register::ShimDemux),
    monitor::<0x14100>(0x1412C),
    monitor::<0x31000>(0x31088),
    monitor::<0x34000>(0x34518),
    monitor::<0x3FF00>(0x3FF08),
    system::<0x15000>(0x15014),
    system::<0x1E008>(0x1E024),
    system::<0x33000>(0x33010),
    system::<0x35000>(0x35054),
    system::<0xFFF00>(0xFFF44),
];

static MEMORY: &[Bank] = &[
    bank(0xA06E0, 6, 4, 1, |n, _| Register::PadValue(n as u8)),
    monitor::<0x91000>(0x91090),
    monitor::<0x94000>(0x94524),
    monitor::<0xA06A0>(0xA06A4),
    monitor::<0xB0F00>(0xB0F08),
    monitor::<0xC0400>(0xC0430),
    system::<0x92000>(0x92124),
    system::<0x96000>(0x9604C),
    system::<0xFFF00>(0xFFF24),
];

static CORE: &[Bank] = &[
    span(0x20000, 0x20000 + PROGRAM_BYTES, |word, _| Register::Program(4 * word)),
    single(0x32000, |_, _| Register::CoreControl),
    single(0x32004, |_, _| Register::CoreStatus),
    single(0x30E00, |_, _| Register::ProgramCounter),
    single(0x32038, |_, _| Register::ProcessorBus),
    single(0x36060, |_, _| Register::Cascade),
    monitor::<0x11000>(0x11088),
    monitor::<0x14000>(0x14520),
    monitor::<0x1F100>(0x1F12C),
    monitor::<0x31500>(0x31590),
    monitor::<0x34000>(0x34524),
    monitor::<0x3FF00>(0x3FF08),
    system::<0x12000>(0x12128),
    system::<0x16000>(0x16014),
    system::<0x32008>(0x32038),
    system::<0x32100>(0x32124),
    system::<0x36070>(0x36074),
    system::<0x60000>(0x60024),
];

fn banks(kind: TileKind) -> impl Iterator<Item = &'static Bank> {
    COMMON[kind as usize].iter().chain(kind.pick([SHIM, MEMORY, CORE]))
}

impl Register {
    /// The register at an offset in a kind of tile.
    pub fn at(kind: TileKind, offset: u32) -> Option<Self> {
        banks(kind).find_map(|bank| {
            let within = offset.checked_sub(bank.base).filter(|within| within % 4 == 0)?;
            let (group, word) = (within / bank.stride, within % bank.stride / 4);
            (group < bank.count && word < bank.words).then(|| (bank.name)(group, word))
        })
    }

    /// The tile and register at an address.
    pub fn decode(address: u32) -> Option<(Tile, Self)> {
        let (tile, offset) = Tile::locate(address)?;
        Some((tile, Self::at(tile.kind(), offset)?))
    }

    /// The register's address in a tile that has it.
    pub fn address(self, tile: Tile) -> Result<u32, FieldError> {
        let offset = banks(tile.kind()).find_map(|bank| {
            let (group, word) = self.place(bank.base);
            let found = group < bank.count && word < bank.words && (bank.name)(group, word) == self;
            found.then(|| bank.base + group * bank.stride + 4 * word)
        });
        let absent = || FieldError::Absent(format!("{tile} has no {self}"));
        Ok(tile.base() + offset.ok_or_else(absent)?)
    }

    /// The group and word that the register would be in a bank at `base`.
    fn place(self, base: u32) -> (u32, u32) {
        match self {
            Self::Data(offset) | Self::Program(offset) => (offset / 4, 0),
            Self::Monitor(offset) | Self::System(offset) => (offset.wrapping_sub(base) / 4, 0),
            Self::Descriptor(n, word) | Self::Slot(n, word) => (n.into(), word.into()),
            Self::Control(_, n) | Self::Queue(_, n) | Self::Status(_, n) => (n.into(), 0),
            Self::Lock(n) | Self::PadValue(n) | Self::Master(n) | Self::Slave(n) => (n.into(), 0),
            _ => (0, 0),
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(offset) => write!(f, "data word at {offset:#x}"),
            Self::Program(offset) => write!(f, "program word at {offset:#x}"),
            Self::Descriptor(n, word) => write!(f, "descriptor {n} word {word}"),
            Self::Lock(n) => write!(f, "lock {n}"),
            Self::Control(direction, n) => write!(f, "{direction} {n} control"),
            Self::Queue(direction, n) => write!(f, "{direction} {n} queue"),
            Self::Status(direction, n) => write!(f, "{direction} {n} status"),
            Self::PadValue(n) => write!(f, "MM2S {n} pad value"),
            Self::Master(n) => write!(f, "switch output {n}"),
            Self::Slave(n) => write!(f, "switch input {n}"),
            Self::Slot(n, slot) => write!(f, "switch input {n} rule {slot}"),
            Self::ShimMux => f.write_str("input selector"),
            Self::ShimDemux => f.write_str("output selector"),
            Self::CoreControl => f.write_str("core control"),
            Self::CoreStatus => f.write_str("core status"),
            Self::ProgramCounter => f.write_str("program counter"),
            Self::ProcessorBus => f.write_str("processor bus enable"),
            Self::Cascade => f.write_str("cascade direction"),
            Self::Monitor(offset) => write!(f, "monitor register {offset:#x}"),
            Self::System(offset) => write!(f, "system register {offset:#x}"),
        }
    }
}
