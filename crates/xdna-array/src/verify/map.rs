//! The allow-list: every word that an artifact may write.
//!
//! Documented: aie-rt's `xaie2pgbl_params.h`. Clocks, module resets, isolation, interrupts, debug,
//! tracing and event actions are absent on purpose.

pub(super) const COLUMNS: usize = 8;
const ROWS: usize = 6;
pub(super) const TILES: usize = COLUMNS * ROWS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Shim,
    Memory,
    Core,
}

/// A tile, counted up each column in turn.
#[derive(Clone, Copy)]
pub(super) struct Site(pub usize);

impl Site {
    pub fn column(self) -> usize {
        self.0 / ROWS
    }

    pub fn kind(self) -> Kind {
        [Kind::Shim, Kind::Memory, Kind::Core][(self.0 % ROWS).min(2)]
    }

    pub fn layout(self) -> &'static Layout {
        &LAYOUTS[self.kind() as usize]
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "tile ({},{})", self.column(), self.0 % ROWS)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Word {
    /// Data or program memory, with the words that are left from here on.
    Memory(usize),
    /// A register whose value reaches nothing outside its tile, with the bits that it has.
    Local(u32),
    /// A descriptor, and a word of it.
    Descriptor(usize, usize),
    /// A channel's control register. S2MM channels come first.
    Control(usize),
    Queue(usize),
    Master(usize),
    Slave(usize),
    /// One of the four packet rules of a shim's control port.
    TokenRule(usize),
    Mux,
    Demux,
    CoreControl,
    ProcessorBus,
}

/// The count of distinct values of [`Word::tracked`].
pub(super) const TRACKED: usize = 464;

impl Word {
    /// Where the replay keeps this word's value, if a rule depends on it.
    pub fn tracked(self) -> Option<usize> {
        Some(match self {
            Self::Descriptor(index, word) => 8 * index + word,
            Self::Control(channel) => 384 + channel,
            Self::Master(port) => 396 + port,
            Self::Slave(port) => 424 + port,
            Self::TokenRule(rule) => 452 + rule,
            Self::Mux => 456,
            Self::Demux => 457,
            Self::ProcessorBus => 458,
            Self::Memory(_) | Self::Local(_) | Self::Queue(_) | Self::CoreControl => return None,
        })
    }
}

pub(super) struct Layout {
    data_bytes: u32,
    descriptor_base: u32,
    pub descriptors: usize,
    pub descriptor_words: usize,
    lock_base: u32,
    locks: usize,
    channel_base: u32,
    /// Both directions together.
    pub channels: usize,
    switch_base: u32,
    pub masters: usize,
    pub slaves: usize,
    /// The first slave that carries a trace.
    pub trace_slave: usize,
    /// The control port's index, among both masters and slaves.
    pub control_port: usize,
}

#[rustfmt::skip]
static LAYOUTS: [Layout; 3] = [
    Layout {
        data_bytes: 0, descriptor_base: 0x1D000, descriptors: 16, descriptor_words: 8,
        lock_base: 0x14000, locks: 16, channel_base: 0x1D200, channels: 4,
        switch_base: 0x3F000, masters: 22, slaves: 23, trace_slave: 22, control_port: 0,
    },
    Layout {
        data_bytes: 0x80000, descriptor_base: 0xA0000, descriptors: 48, descriptor_words: 8,
        lock_base: 0xC0000, locks: 64, channel_base: 0xA0600, channels: 12,
        switch_base: 0xB0000, masters: 17, slaves: 18, trace_slave: 17, control_port: 6,
    },
    Layout {
        data_bytes: 0x10000, descriptor_base: 0x1D000, descriptors: 16, descriptor_words: 6,
        lock_base: 0x1F000, locks: 16, channel_base: 0x1DE00, channels: 4,
        switch_base: 0x3F000, masters: 23, slaves: 25, trace_slave: 23, control_port: 3,
    },
];

/// The word at an address, if it is on the allow-list.
pub(super) fn allowed(address: u64) -> Option<(Site, Word)> {
    let (column, row) = ((address >> 25) as usize, (address >> 20) as usize % 32);
    if column >= COLUMNS || row >= ROWS || !address.is_multiple_of(4) {
        return None;
    }
    let (site, offset) = (Site(column * ROWS + row), address as u32 % (1 << 20));
    let layout = site.layout();
    // The position of `offset` among `count` groups that are `stride` words apart.
    let within = |base: u32, count: usize, stride: usize| {
        let word = offset.checked_sub(base)? as usize / 4;
        (word < count * stride).then_some((word / stride, word % stride))
    };
    let word = match (site.kind(), offset) {
        (_, offset) if offset < layout.data_bytes => {
            Word::Memory((layout.data_bytes - offset) as usize / 4)
        }
        (Kind::Core, 0x20000..0x24000) => Word::Memory((0x24000 - offset) as usize / 4),
        (Kind::Core, 0x30E00) => Word::Local(0xF_FFFF), // program counter
        (Kind::Core, 0x32000) => Word::CoreControl,
        (Kind::Core, 0x32038) => Word::ProcessorBus,
        (Kind::Core, 0x36060) => Word::Local(3), // cascade direction
        (Kind::Memory, 0xA06E0..0xA06F8) => Word::Local(u32::MAX), // padding values
        (Kind::Shim, 0x1F000) => Word::Mux,
        (Kind::Shim, 0x1F004) => Word::Demux,
        (Kind::Shim, 0x3F200..0x3F210) => Word::TokenRule((offset - 0x3F200) as usize / 4),
        _ => {
            if let Some((index, word)) = within(layout.descriptor_base, layout.descriptors, 8) {
                (word < layout.descriptor_words).then_some(Word::Descriptor(index, word))?
            } else if let Some((_, 0)) = within(layout.lock_base, layout.locks, 4) {
                Word::Local(0x3F)
            } else if let Some((channel, word)) = within(layout.channel_base, layout.channels, 2) {
                [Word::Control(channel), Word::Queue(channel)][word]
            } else if let Some((port, _)) = within(layout.switch_base, layout.masters, 1) {
                Word::Master(port)
            } else {
                Word::Slave(within(layout.switch_base + 0x100, layout.slaves, 1)?.0)
            }
        }
    };
    Some((site, word))
}
