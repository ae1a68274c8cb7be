//! The map of a core's data memory.
//!
//! | Bank | Holds |
//! |---|---|
//! | 0, 1 | free; a product's sums |
//! | 2 | the column ring |
//! | 3 | the row ring; then the stack, frames, pipe states, script and out ring |
//!
//! A [`Layout`] may place the rings otherwise. What is fixed lies last, so a loop that reads past an
//! array stays inside the core's memory.

use std::ops::Range;

use xdna_array::OWN_CORE_MEMORY;

/// Bytes in a bank.
pub(crate) const BANK: u32 = 16 << 10;
/// The start of the free banks.
pub(crate) const FREE: u32 = OWN_CORE_MEMORY;
const COLUMN_RING: u32 = OWN_CORE_MEMORY + 2 * BANK;
pub(crate) const ROW_RING: u32 = OWN_CORE_MEMORY + 3 * BANK;
/// 64 rows of 64 widened values.
const WIDE_BYTES: u32 = 8 << 10;
/// The bytes from the stack to the end of memory.
pub(crate) const FIXED_BYTES: u32 = 5 << 10;
pub(crate) const STACK: u32 = ROW_RING + BANK - FIXED_BYTES;
pub(crate) const STACK_BYTES: u32 = 0x340;
/// Under [`Layout::Parts`]: the block-float parts of 64 rows of B and of 32 of A, a word of marks for
/// each 8 of those rows, and their BF16 values.
const B_PARTS: u32 = COLUMN_RING;
const A_PARTS: u32 = B_PARTS + 64 * PARTS_ROW_BYTES;
const B_MARKS: u32 = A_PARTS + 32 * PARTS_ROW_BYTES;
const A_MARKS: u32 = B_MARKS + 32;
const B_VALUES: u32 = A_VALUES - WIDE_BYTES;
const A_VALUES: u32 = STACK - WIDE_BYTES / 2;
const PARTS_ROW_BYTES: u32 = 144;
/// Odd rows of BF16 arrive in a longer slot, which moves both operands' values down by as much.
const ODD_EXCESS: u32 = 512;
const _: () = assert!(A_MARKS + 16 <= B_VALUES - ODD_EXCESS);
/// The interpreter's frames, three words each.
const FRAMES: u32 = STACK + STACK_BYTES;
/// The state of each [`Pipe`].
pub(crate) const PIPES: u32 = FRAMES + 0x60;
const PIPE_STATE_BYTES: u32 = 0x20;
pub(crate) const SCRIPT: u32 = PIPES + 3 * PIPE_STATE_BYTES;
pub(crate) const SCRIPT_BYTES: usize = 2 << 10;
/// The start of the script memory, which stays while pages of script are loaded after it.
pub(crate) const BOOT_BYTES: usize = 64;
const OUT_RING: u32 = SCRIPT + SCRIPT_BYTES as u32;
/// Bytes in a message of the out pipe.
pub(crate) const OUT_MESSAGE: usize = 1 << 10;
/// The most rows of sums in a slot of the out pipe, and the bytes of a row.
pub(crate) const SLOT_ROWS: usize = 64;
pub(crate) const SUMS_ROW_BYTES: usize = 256;
const _: () = assert!(OUT_RING + 2 * OUT_MESSAGE as u32 == STACK + FIXED_BYTES);

/// What kernels name, as in `arith.constant #SCRIPT`.
pub(crate) const ADDRESSES: &[(&str, u32)] = &[
    ("SCRIPT", SCRIPT),
    ("PAGE", SCRIPT + BOOT_BYTES as u32),
    ("FRAMES", FRAMES),
    // The next instruction and the frame, and the instruction that follows a whole script.
    ("INTERPRETER", Pipe::Row.address() + 0x18),
    ("STOP", Pipe::Row.address() + 0x14),
    ("COLUMN_PIPE", Pipe::Column.address()),
    ("ROW_PIPE", Pipe::Row.address()),
    ("OUT_PIPE", Pipe::Out.address()),
    ("OUT_MESSAGE", OUT_MESSAGE as u32),
    ("BANK", BANK),
    // A product's sums, and how many of them have been read.
    ("SUMS", FREE),
    ("SUMS_CURSOR", Pipe::Out.address() + 0x18),
    ("A_PARTS", A_PARTS),
    ("B_PARTS", B_PARTS),
    ("A_MARKS", A_MARKS),
    ("B_MARKS", B_MARKS),
];

/// One of a core's three streams of messages. Each passes through a ring of one or two slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pipe {
    /// In, and the same for every core of a column.
    Column,
    /// In, and the same for every core of a row.
    Row,
    /// Out.
    Out,
}

impl Pipe {
    pub const ALL: [Self; 3] = [Self::Column, Self::Row, Self::Out];

    /// The address of its state, by which routines name it.
    pub const fn address(self) -> u32 {
        PIPES + self as u32 * PIPE_STATE_BYTES
    }

    /// The lock that counts the slots that the core may take, and the one for the DMA. Kernels
    /// work these out from the state's address.
    pub const fn locks(self) -> (u8, u8) {
        (2 * self as u8, 2 * self as u8 + 1)
    }
}

/// The bytes in a message of each input pipe. Stages with equal rings follow each other cheaply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rings {
    pub column: usize,
    pub row: usize,
    /// Whether the column's route feeds the cores' row pipe, and the row's route their column pipe.
    pub crossed: bool,
    pub layout: Layout,
    /// If it is not 0, the out pipe has no ring: DMA sends so many rows of a product's sums from
    /// where they lie. It is a multiple of 8.
    pub sums: usize,
}

/// Where the input rings lie. DMA that fills a slot slows loads from its bank.
///
/// A pipe of FP8 that is widened as it arrives has one slot, which refills while the core multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The column ring has a slot in each bank, for weights that arrive all the time. The row ring
    /// lies between them.
    Split,
    /// Each ring has a bank, for a product that loads from both.
    Banked,
    /// The same, but the row ring is the large one, and has bank 2.
    Tall,
    /// As `Banked`, with the row pipe widened.
    WideRow,
    /// The widened column pipe has bank 3 to itself.
    WideColumn,
    /// The same, with the row pipe widened too.
    WideBoth,
    /// Both pipes are split into block-float parts, which have bank 2 to themselves. Each has one
    /// slot, which ends where its BF16 values do, so that FP8 widens in place.
    Parts,
}

impl Layout {
    #[cfg(test)]
    pub const ALL: [Self; 7] = [
        Self::Split,
        Self::Banked,
        Self::Tall,
        Self::WideRow,
        Self::WideColumn,
        Self::WideBoth,
        Self::Parts,
    ];

    /// What follows the rings' sizes in a schedule's text.
    pub const fn keyword(self) -> Option<&'static str> {
        match self {
            Self::Split => Some("split"),
            Self::Banked => None,
            Self::Tall => Some("tall"),
            Self::WideRow => Some("wide_row"),
            Self::WideColumn => Some("wide_column"),
            Self::WideBoth => Some("wide_both"),
            Self::Parts => Some("parts"),
        }
    }

    /// The address of a pipe's widened values, if it has any.
    const fn wide(self, pipe: Pipe) -> Option<u32> {
        match (self, pipe) {
            (Self::WideRow, Pipe::Row) => Some(STACK - WIDE_BYTES / 2),
            (Self::WideColumn | Self::WideBoth, Pipe::Column) => Some(STACK - WIDE_BYTES),
            (Self::WideBoth, Pipe::Row) => Some(COLUMN_RING),
            (Self::Parts, Pipe::Column) => Some(B_VALUES),
            (Self::Parts, Pipe::Row) => Some(A_VALUES),
            _ => None,
        }
    }

    /// The rows of a product's A in a message, unless that is all of a tile's: as many as leave room
    /// for them widened.
    pub const fn message_rows(self) -> Option<usize> {
        match self {
            Self::Tall => None,
            Self::WideBoth => Some(64),
            _ => Some(32),
        }
    }

    /// How many times longer than usual the cores can take: with parts, if every row is extreme.
    pub const fn slowdown(self) -> usize {
        if matches!(self, Self::Parts) { 32 } else { 1 }
    }

    pub const fn slots(self, pipe: Pipe) -> u8 {
        if self.wide(pipe).is_some() { 1 } else { 2 }
    }
}

impl Rings {
    pub const STANDARD: Self =
        Self { column: 8 << 10, row: 4 << 10, crossed: true, layout: Layout::Split, sums: 0 };

    /// Whether firmware sets their stage up with no earlier one to hide behind.
    pub fn start_cold(self) -> bool {
        self != Self::STANDARD
    }

    /// The core's pipe at the end of a route, or the route at the start of a core's pipe.
    pub const fn across(self, pipe: Pipe) -> Pipe {
        match (self.crossed, pipe) {
            (true, Pipe::Column) => Pipe::Row,
            (true, Pipe::Row) => Pipe::Column,
            _ => pipe,
        }
    }

    pub const fn message(self, pipe: Pipe) -> usize {
        match pipe {
            Pipe::Column => self.column,
            Pipe::Row => self.row,
            Pipe::Out => OUT_MESSAGE,
        }
    }

    /// The words in a message of a route.
    pub const fn route_words(self, route: Pipe) -> usize {
        self.message(self.across(route)) / 4
    }

    /// The addresses of a pipe's two slots, which are equal if it has one.
    pub fn slots(self, pipe: Pipe) -> [u32; 2] {
        let first = match (pipe, self.layout) {
            (Pipe::Column, Layout::Split) => return [COLUMN_RING, ROW_RING],
            (Pipe::Column, Layout::WideBoth) => COLUMN_RING + WIDE_BYTES,
            (Pipe::Column, Layout::Parts) => A_VALUES - self.excess() - self.column as u32,
            (Pipe::Column, Layout::Tall) => ROW_RING,
            (Pipe::Column, _) | (Pipe::Row, Layout::Tall) => COLUMN_RING,
            (Pipe::Row, Layout::Parts) => STACK - self.row as u32,
            (Pipe::Row, Layout::Split) => COLUMN_RING + self.column as u32,
            (Pipe::Row, Layout::Banked | Layout::WideRow) => ROW_RING.max(self.end(Pipe::Column)),
            (Pipe::Row, Layout::WideColumn | Layout::WideBoth) => self.end(Pipe::Column),
            (Pipe::Out, _) if self.sums > 0 => return [FREE, FREE + BANK / 2],
            (Pipe::Out, _) => OUT_RING,
        };
        [first, first + u32::from(self.layout.slots(pipe) - 1) * self.message(pipe) as u32]
    }

    /// The address of a pipe's BF16 values, if they are not simply its messages.
    pub fn wide(self, pipe: Pipe) -> Option<u32> {
        Some(self.layout.wide(pipe)? - self.excess())
    }

    fn excess(self) -> u32 {
        let is_longer = self.layout == Layout::Parts && self.row as u32 > WIDE_BYTES / 2;
        if is_longer { ODD_EXCESS } else { 0 }
    }

    /// The rows in each slot of sums that are sent in place. A tile that fits one takes them in turns.
    pub fn slot_rows(self) -> [usize; 2] {
        let first = self.sums.min(SLOT_ROWS);
        [first, if self.sums > first { self.sums - first } else { first }]
    }

    /// The messages that a core sends for the least block, and the bytes that those bring.
    pub fn least_block(self) -> (usize, usize) {
        match self.sums {
            0 => (1, OUT_MESSAGE),
            rows => (rows.div_ceil(SLOT_ROWS), rows * SUMS_ROW_BYTES),
        }
    }

    fn end(self, pipe: Pipe) -> u32 {
        self.slots(pipe)[1] + self.message(pipe) as u32
    }

    /// What the rings leave of banks 2 and 3.
    pub fn spare(self) -> Vec<Range<u32>> {
        let slots = |pipe| self.slots(pipe).map(|slot| slot..slot + self.message(pipe) as u32);
        let mut taken = [slots(Pipe::Column), slots(Pipe::Row)].concat();
        taken.extend([COLUMN_RING..COLUMN_RING, STACK..STACK]);
        taken.sort_by_key(|range| (range.start, range.end));
        let gaps = taken.windows(2).map(|pair| pair[0].end..pair[1].start);
        gaps.filter(|gap| !gap.is_empty()).collect()
    }

    /// The words at [`PIPES`] before a script starts: for each pipe the slot to open next, what
    /// toggles that, the message's size, the position in it, and four words for routines to use.
    pub fn states(self) -> impl Iterator<Item = u32> {
        Pipe::ALL.into_iter().flat_map(move |pipe| {
            let [first, second] = self.slots(pipe);
            [first, first ^ second, self.message(pipe) as u32, 0, 0, 0, 0, 0]
        })
    }
}
