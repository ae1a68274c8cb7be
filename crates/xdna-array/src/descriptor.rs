//! Buffer descriptors: what one DMA transfer moves, and the locks around it.

use std::fmt;

use crate::error::in_range;
use crate::{FieldError, TileKind};

/// One dimension of a transfer's address pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    /// Words between two indices. At least 1.
    pub step: u32,
    /// Indices before the next dimension advances, padding apart. 0 never wraps.
    pub wrap: u32,
    /// Indices of padding before the data. Only a memory tile's sending channels pad.
    pub pad_before: u32,
    /// Indices of padding after the data.
    pub pad_after: u32,
}

impl Dim {
    /// Consecutive words without end: what an unused dimension holds.
    pub const LINEAR: Self = Self::new(0, 1);

    /// `wrap` indices, `step` words apart.
    pub const fn new(wrap: u32, step: u32) -> Self {
        Self { step, wrap, pad_before: 0, pad_after: 0 }
    }

    /// The same, with padding.
    pub const fn padded(self, pad_before: u32, pad_after: u32) -> Self {
        Self { pad_before, pad_after, ..self }
    }

    /// Indices sent, padding included.
    pub const fn extent(self) -> u64 {
        self.pad_before as u64 + self.wrap as u64 + self.pad_after as u64
    }
}

/// An offset that advances each time that the descriptor runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Iteration {
    /// Words between two runs. At least 1.
    pub step: u32,
    /// Runs before the offset returns to 0: 1 to 64.
    pub wrap: u32,
    /// The index of the next run. The channel updates it in the register.
    pub current: u32,
}

impl Iteration {
    /// Every run starts at the same address.
    pub const NONE: Self = Self { step: 1, wrap: 1, current: 0 };
}

/// A request to a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockOp {
    /// The lock, as the tile's DMA names it.
    pub id: u8,
    /// A release adds this. An acquire of `-n` waits for at least `n` and takes them; one of `n`,
    /// not negative, waits until the lock equals `n` and leaves it.
    pub value: i8,
}

/// The header that a sending channel puts before the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packet {
    /// The id that switches route by, 5 bits.
    pub id: u8,
    /// The packet's type, 3 bits.
    pub kind: u8,
}

/// How a shim descriptor uses the memory bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bus {
    /// Bursts are `64 << burst` bytes (documented: mlir-aie's `AIETargetModel.cpp`).
    pub burst: u8,
    /// The AXI cache attributes.
    pub cache: u8,
    /// The AXI priority. 15 wedged an NPU until it was rebooted (measured: hipfire).
    pub qos: u8,
    /// The stream id given to the IOMMU.
    pub smid: u8,
    /// Whether the access is secure.
    pub secure: bool,
}

impl Bus {
    /// What every known toolchain uses.
    pub const STANDARD: Self = Self { burst: 3, cache: 2, qos: 0, smid: 0, secure: false };
}

/// A buffer descriptor of any kind of tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Descriptor {
    /// The first byte, as the tile's DMA sees it. A multiple of 4.
    pub address: u64,
    /// Words that one run moves, padding included.
    pub words: u32,
    /// The address pattern, innermost first. The tile's last dimension has only a step.
    pub dims: [Dim; 4],
    /// The offset from run to run.
    pub iteration: Iteration,
    /// The lock taken before the transfer.
    pub acquire: Option<LockOp>,
    /// The lock changed after it.
    pub release: Option<LockOp>,
    /// The descriptor that follows.
    pub next: Option<u8>,
    /// The packet header to send.
    pub packet: Option<Packet>,
    /// The descriptor that an out-of-order receiver is to use.
    pub out_of_order_id: u8,
    /// Leaves the packet open after the last word.
    pub suppress_last: bool,
    /// Compresses the data.
    pub compress: bool,
    /// A channel stops with an error at a descriptor that is not valid.
    pub valid: bool,
    /// Bus attributes. Only a shim has them.
    pub bus: Bus,
}

/// The most that a kind of tile's descriptors hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Dimensions.
    pub dims: usize,
    /// Words in one run.
    pub words: u32,
    /// A step, of a dimension or of the iteration.
    pub step: u32,
    /// A dimension's wrap.
    pub wrap: u32,
    /// Padding on each side of the three inner dimensions.
    pub padding: [u32; 3],
    /// The iteration's wrap.
    pub iterations: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Address,
    AddressHigh,
    Words,
    Step(usize),
    Wrap(usize),
    PadBefore(usize),
    PadAfter(usize),
    IterationStep,
    IterationWrap,
    IterationCurrent,
    UseAcquire,
    AcquireId,
    AcquireValue,
    ReleaseId,
    ReleaseValue,
    UseNext,
    Next,
    UsePacket,
    PacketId,
    PacketKind,
    OutOfOrderId,
    SuppressLast,
    Compress,
    Valid,
    Burst,
    Cache,
    Qos,
    Smid,
    Secure,
}
use Field as F;

/// A field's word, lowest bit and width.
type Place = (usize, u32, u32);
/// The place of a field that a tile lacks: it holds only 0.
const NO: Place = (0, 0, 0);

/// Each field's name, and its place in a shim, a memory tile and a core tile.
const LAYOUT: [(Field, &str, [Place; 3]); 41] = [
    (F::Address, "word address", [(1, 2, 30), (1, 0, 19), (0, 14, 14)]),
    (F::AddressHigh, "address above 4 GiB", [(2, 0, 16), NO, NO]),
    (F::Words, "length in words", [(0, 0, 32), (0, 0, 17), (0, 0, 14)]),
    (F::Step(0), "step of dimension 0", [(3, 0, 20), (2, 0, 17), (2, 0, 13)]),
    (F::Step(1), "step of dimension 1", [(4, 0, 20), (3, 0, 17), (2, 13, 13)]),
    (F::Step(2), "step of dimension 2", [(5, 0, 20), (4, 0, 17), (3, 0, 13)]),
    (F::Step(3), "step of dimension 3", [NO, (5, 0, 17), NO]),
    (F::Wrap(0), "wrap of dimension 0", [(3, 20, 10), (2, 17, 10), (3, 13, 8)]),
    (F::Wrap(1), "wrap of dimension 1", [(4, 20, 10), (3, 17, 10), (3, 21, 8)]),
    (F::Wrap(2), "wrap of dimension 2", [NO, (4, 17, 10), NO]),
    (F::Wrap(3), "wrap of dimension 3", [NO, NO, NO]),
    (F::PadBefore(0), "padding before dimension 0", [NO, (1, 26, 6), NO]),
    (F::PadBefore(1), "padding before dimension 1", [NO, (3, 27, 5), NO]),
    (F::PadBefore(2), "padding before dimension 2", [NO, (4, 27, 4), NO]),
    (F::PadBefore(3), "padding before dimension 3", [NO, NO, NO]),
    (F::PadAfter(0), "padding after dimension 0", [NO, (5, 17, 6), NO]),
    (F::PadAfter(1), "padding after dimension 1", [NO, (5, 23, 5), NO]),
    (F::PadAfter(2), "padding after dimension 2", [NO, (5, 28, 4), NO]),
    (F::PadAfter(3), "padding after dimension 3", [NO, NO, NO]),
    (F::IterationStep, "iteration step", [(6, 0, 20), (6, 0, 17), (4, 0, 13)]),
    (F::IterationWrap, "iteration wrap", [(6, 20, 6), (6, 17, 6), (4, 13, 6)]),
    (F::IterationCurrent, "current iteration", [(6, 26, 6), (6, 23, 6), (4, 19, 6)]),
    (F::UseAcquire, "acquire flag", [(7, 12, 1), (7, 15, 1), (5, 12, 1)]),
    (F::AcquireId, "acquired lock", [(7, 0, 4), (7, 0, 8), (5, 0, 4)]),
    (F::AcquireValue, "acquire value", [(7, 5, 7), (7, 8, 7), (5, 5, 7)]),
    (F::ReleaseId, "released lock", [(7, 13, 4), (7, 16, 8), (5, 13, 4)]),
    (F::ReleaseValue, "release value", [(7, 18, 7), (7, 24, 7), (5, 18, 7)]),
    (F::UseNext, "chain flag", [(7, 26, 1), (1, 19, 1), (5, 26, 1)]),
    (F::Next, "next descriptor", [(7, 27, 4), (1, 20, 6), (5, 27, 4)]),
    (F::UsePacket, "packet flag", [(2, 30, 1), (0, 31, 1), (1, 30, 1)]),
    (F::PacketId, "packet id", [(2, 19, 5), (0, 23, 5), (1, 19, 5)]),
    (F::PacketKind, "packet type", [(2, 16, 3), (0, 28, 3), (1, 16, 3)]),
    (F::OutOfOrderId, "out-of-order descriptor", [(2, 24, 6), (0, 17, 6), (1, 24, 6)]),
    (F::SuppressLast, "open-packet flag", [(7, 31, 1), (2, 31, 1), (5, 31, 1)]),
    (F::Compress, "compression flag", [NO, (4, 31, 1), (1, 31, 1)]),
    (F::Valid, "valid flag", [(7, 25, 1), (7, 31, 1), (5, 25, 1)]),
    (F::Burst, "burst code", [(4, 30, 2), NO, NO]),
    (F::Cache, "cache attributes", [(5, 24, 4), NO, NO]),
    (F::Qos, "bus priority", [(5, 20, 4), NO, NO]),
    (F::Smid, "IOMMU stream id", [(5, 28, 4), NO, NO]),
    (F::Secure, "secure flag", [(3, 30, 1), NO, NO]),
];

impl Field {
    /// The values that `width` bits hold, and what is subtracted before they are stored.
    fn range(self, width: u32) -> (i64, i64, i64) {
        let count = 1 << width;
        match self {
            F::Step(_) | F::IterationStep | F::IterationWrap => (1, count, 1),
            F::AcquireValue | F::ReleaseValue => (-count / 2, count / 2 - 1, 0),
            _ => (0, count - 1, 0),
        }
    }

    fn is_bus(self) -> bool {
        matches!(self, F::Burst | F::Cache | F::Qos | F::Smid | F::Secure)
    }
}

impl TileKind {
    /// The most that the tile's descriptors hold.
    pub fn limits(self) -> Limits {
        let most = |wanted: Field| {
            let row = LAYOUT.iter().find(|row| row.0 == wanted);
            row.map_or(0, |row| wanted.range(self.pick(row.2).2).1 as u32)
        };
        Limits {
            dims: self.pick([3, 4, 3]),
            words: most(F::Words),
            step: most(F::Step(0)),
            wrap: most(F::Wrap(0)),
            padding: [0, 1, 2].map(|dim| most(F::PadBefore(dim))),
            iterations: most(F::IterationWrap),
        }
    }
}

impl Descriptor {
    /// Moves consecutive words, with no locks and no successor.
    pub const fn linear(address: u64, words: u32) -> Self {
        Self {
            address,
            words,
            dims: [Dim::LINEAR; 4],
            iteration: Iteration::NONE,
            acquire: None,
            release: None,
            next: None,
            packet: None,
            out_of_order_id: 0,
            suppress_last: false,
            compress: false,
            valid: true,
            bus: Bus::STANDARD,
        }
    }

    /// Moves one whole pass over up to four dimensions, innermost first. Unless it is padded, the
    /// outermost is bounded by the length alone, so its count is not limited by the wrap field.
    pub fn strided(address: u64, dims: &[Dim]) -> Result<Self, FieldError> {
        in_range("number of dimensions", dims.len() as u64, 1, 4)?;
        let mut descriptor = Self::linear(address, 1);
        for (slot, dim) in descriptor.dims.iter_mut().zip(dims) {
            in_range("count of a dimension", dim.wrap, 1, u32::MAX.into())?;
            let words = i128::from(descriptor.words) * i128::from(dim.extent());
            in_range("length in words", words, 1, u32::MAX.into())?;
            (*slot, descriptor.words) = (*dim, words as u32);
        }
        let outermost = &mut descriptor.dims[dims.len() - 1];
        if outermost.extent() == u64::from(outermost.wrap) {
            outermost.wrap = 0;
        }
        Ok(descriptor)
    }

    /// First waits until lock `id` holds `count`, and takes that much.
    pub const fn acquiring(self, id: u8, count: i8) -> Self {
        Self { acquire: Some(LockOp { id, value: count.saturating_neg() }), ..self }
    }

    /// Afterwards adds `count` to lock `id`.
    pub const fn releasing(self, id: u8, count: i8) -> Self {
        Self { release: Some(LockOp { id, value: count }), ..self }
    }

    /// Goes on to descriptor `next`.
    pub const fn then(self, next: u8) -> Self {
        Self { next: Some(next), ..self }
    }

    /// Starts each run `step` words after the one before, and over again after `wrap` runs.
    pub const fn iterating(self, wrap: u32, step: u32) -> Self {
        Self { iteration: Iteration { step, wrap, current: 0 }, ..self }
    }

    /// The descriptor's words in a kind of tile.
    pub fn encode(&self, kind: TileKind) -> Result<Vec<u32>, FieldError> {
        if !self.address.is_multiple_of(4) {
            return Err(FieldError::Unaligned(self.address));
        }
        let lock_ids = kind.pick([16, 192, 16]);
        for lock in self.acquire.iter().chain(&self.release) {
            in_range("lock", lock.id, 0, lock_ids - 1)?;
        }
        in_range("next descriptor", self.next.unwrap_or(0), 0, i64::from(kind.descriptors()) - 1)?;
        let mut words = vec![0; kind.descriptor_words().into()];
        for (field, name, places) in LAYOUT {
            if field.is_bus() && kind != TileKind::Shim {
                continue;
            }
            let (word, shift, width) = kind.pick(places);
            let (value, (min, max, bias)) = (self.get(field), field.range(width));
            in_range(name, value, min, max)?;
            words[word] |= ((value - bias).rem_euclid(1 << width) as u32) << shift;
        }
        Ok(words)
    }

    /// Reads a descriptor's words. Missing words read as 0, and reserved bits are ignored.
    pub fn decode(kind: TileKind, words: &[u32]) -> Self {
        let mut descriptor = Self::linear(0, 0);
        for (field, _, places) in LAYOUT {
            if field.is_bus() && kind != TileKind::Shim {
                continue;
            }
            let (word, shift, width) = kind.pick(places);
            let (_, max, bias) = field.range(width);
            let stored = words.get(word).map_or(0, |&word| i64::from(word >> shift));
            let value = (stored & ((1 << width) - 1)) + bias;
            descriptor.set(field, if value > max { value - (1 << width) } else { value });
        }
        descriptor.release = descriptor.release.filter(|release| release.value != 0);
        descriptor
    }

    fn get(&self, field: Field) -> i64 {
        match field {
            F::Address => (self.address as u32 / 4).into(),
            F::AddressHigh => (self.address >> 32) as i64,
            F::Words => self.words.into(),
            F::Step(dim) => self.dims[dim].step.into(),
            F::Wrap(dim) => self.dims[dim].wrap.into(),
            F::PadBefore(dim) => self.dims[dim].pad_before.into(),
            F::PadAfter(dim) => self.dims[dim].pad_after.into(),
            F::IterationStep => self.iteration.step.into(),
            F::IterationWrap => self.iteration.wrap.into(),
            F::IterationCurrent => self.iteration.current.into(),
            F::UseAcquire => self.acquire.is_some().into(),
            F::AcquireId => self.acquire.map_or(0, |lock| lock.id.into()),
            F::AcquireValue => self.acquire.map_or(0, |lock| lock.value.into()),
            F::ReleaseId => self.release.map_or(0, |lock| lock.id.into()),
            F::ReleaseValue => self.release.map_or(0, |lock| lock.value.into()),
            F::UseNext => self.next.is_some().into(),
            F::Next => self.next.unwrap_or(0).into(),
            F::UsePacket => self.packet.is_some().into(),
            F::PacketId => self.packet.map_or(0, |packet| packet.id.into()),
            F::PacketKind => self.packet.map_or(0, |packet| packet.kind.into()),
            F::OutOfOrderId => self.out_of_order_id.into(),
            F::SuppressLast => self.suppress_last.into(),
            F::Compress => self.compress.into(),
            F::Valid => self.valid.into(),
            F::Burst => self.bus.burst.into(),
            F::Cache => self.bus.cache.into(),
            F::Qos => self.bus.qos.into(),
            F::Smid => self.bus.smid.into(),
            F::Secure => self.bus.secure.into(),
        }
    }

    /// Sets fields in the order of [`LAYOUT`], where a flag comes before what it turns on.
    fn set(&mut self, field: Field, value: i64) {
        let (flag, byte, word) = (value != 0, value as u8, value as u32);
        match field {
            F::Address => self.address = 4 * u64::from(word),
            F::AddressHigh => self.address |= u64::from(word) << 32,
            F::Words => self.words = word,
            F::Step(dim) => self.dims[dim].step = word,
            F::Wrap(dim) => self.dims[dim].wrap = word,
            F::PadBefore(dim) => self.dims[dim].pad_before = word,
            F::PadAfter(dim) => self.dims[dim].pad_after = word,
            F::IterationStep => self.iteration.step = word,
            F::IterationWrap => self.iteration.wrap = word,
            F::IterationCurrent => self.iteration.current = word,
            F::UseAcquire => self.acquire = flag.then_some(LockOp { id: 0, value: 0 }),
            F::AcquireId => self.acquire.iter_mut().for_each(|lock| lock.id = byte),
            F::AcquireValue => self.acquire.iter_mut().for_each(|lock| lock.value = byte as i8),
            F::ReleaseId => self.release = Some(LockOp { id: byte, value: 0 }),
            F::ReleaseValue => self.release.iter_mut().for_each(|lock| lock.value = byte as i8),
            F::UseNext => self.next = flag.then_some(0),
            F::Next => self.next = self.next.and(Some(byte)),
            F::UsePacket => self.packet = flag.then_some(Packet { id: 0, kind: 0 }),
            F::PacketId => self.packet.iter_mut().for_each(|packet| packet.id = byte),
            F::PacketKind => self.packet.iter_mut().for_each(|packet| packet.kind = byte),
            F::OutOfOrderId => self.out_of_order_id = byte,
            F::SuppressLast => self.suppress_last = flag,
            F::Compress => self.compress = flag,
            F::Valid => self.valid = flag,
            F::Burst => self.bus.burst = byte,
            F::Cache => self.bus.cache = byte,
            F::Qos => self.bus.qos = byte,
            F::Smid => self.bus.smid = byte,
            F::Secure => self.bus.secure = flag,
        }
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} words at {:#x}", self.words, self.address)?;
        let used = self.dims.iter().position(|dim| dim.wrap == 0).map_or(4, |last| last + 1);
        if self.dims[0] != Dim::LINEAR {
            for dim in &self.dims[..used] {
                match dim.wrap {
                    0 => write!(f, ", then by {}", dim.step)?,
                    wrap => write!(f, ", {wrap} by {}", dim.step)?,
                }
                if dim.extent() != u64::from(dim.wrap) {
                    write!(f, " padded {}+{}", dim.pad_before, dim.pad_after)?;
                }
            }
        }
        if self.iteration.wrap > 1 {
            write!(f, "; {} iterations by {}", self.iteration.wrap, self.iteration.step)?;
        }
        for (verb, lock) in [("acquire", self.acquire), ("release", self.release)] {
            if let Some(LockOp { id, value }) = lock {
                write!(f, "; {verb} lock {id} {value:+}")?;
            }
        }
        if let Some(packet) = self.packet {
            write!(f, "; packet {}", packet.id)?;
        }
        if let Some(next) = self.next {
            write!(f, "; next {next}")?;
        }
        if self.valid { Ok(()) } else { f.write_str("; not valid") }
    }
}
