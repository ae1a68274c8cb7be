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
const _: () = assert!(A_MARKS + 16 <= B_VALUES);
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
    ("BANK", BANK),
    // A product's sums, and how many of them have been read.
    ("SUMS", FREE),
    ("SUMS_CURSOR", Pipe::Out.address() + 0x18),
    ("A_PARTS", A_PARTS),
    ("B_PARTS", B_PARTS),
    ("A_MARKS", A_MARKS),
    ("B_MARKS", B_MARKS),
    ("A_VALUES", A_VALUES),
    ("B_VALUES", B_VALUES),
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
    /// About 8 KiB at most.
    pub column: usize,
    /// About 4 KiB at most.
    pub row: usize,
    /// Whether the column's route feeds the cores' row pipe, and the row's route their column pipe.
    pub crossed: bool,
    pub layout: Layout,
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
    /// The same, with the row pipe widened.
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
    pub const ALL: [Self; 6] =
        [Self::Split, Self::Banked, Self::WideRow, Self::WideColumn, Self::WideBoth, Self::Parts];

    /// What follows the rings' sizes in a schedule's text.
    pub const fn keyword(self) -> Option<&'static str> {
        match self {
            Self::Split => Some("split"),
            Self::Banked => None,
            Self::WideRow => Some("wide_row"),
            Self::WideColumn => Some("wide_column"),
            Self::WideBoth => Some("wide_both"),
            Self::Parts => Some("parts"),
        }
    }

    /// The address of a pipe's widened values, if it has any.
    pub const fn wide(self, pipe: Pipe) -> Option<u32> {
        match (self, pipe) {
            (Self::WideRow, Pipe::Row) => Some(STACK - WIDE_BYTES / 2),
            (Self::WideColumn | Self::WideBoth, Pipe::Column) => Some(STACK - WIDE_BYTES),
            (Self::WideBoth, Pipe::Row) => Some(COLUMN_RING),
            (Self::Parts, Pipe::Column) => Some(B_VALUES),
            (Self::Parts, Pipe::Row) => Some(A_VALUES),
            _ => None,
        }
    }

    /// How many times longer than usual the cores can take: with parts, if every row is extreme.
    pub const fn slowdown(self) -> usize {
        if matches!(self, Self::Parts) { 24 } else { 1 }
    }

    pub const fn slots(self, pipe: Pipe) -> u8 {
        if self.wide(pipe).is_some() { 1 } else { 2 }
    }
}

impl Rings {
    pub const STANDARD: Self =
        Self { column: 8 << 10, row: 4 << 10, crossed: true, layout: Layout::Split };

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
            (Pipe::Column, Layout::Parts) => A_VALUES - self.column as u32,
            (Pipe::Column, _) => COLUMN_RING,
            (Pipe::Row, Layout::Parts) => STACK - self.row as u32,
            (Pipe::Row, Layout::Split) => COLUMN_RING + self.column as u32,
            (Pipe::Row, Layout::Banked | Layout::WideRow) => ROW_RING.max(self.end(Pipe::Column)),
            (Pipe::Row, Layout::WideColumn | Layout::WideBoth) => self.end(Pipe::Column),
            (Pipe::Out, _) => OUT_RING,
        };
        [first, first + u32::from(self.layout.slots(pipe) - 1) * self.message(pipe) as u32]
    }

    fn end(self, pipe: Pipe) -> u32 {
        self.slots(pipe)[1] + self.message(pipe) as u32
    }

    /// What the rings leave of banks 2 and 3.
    pub fn spare(self) -> Vec<Range<u32>> {
        let (column, row) = (self.end(Pipe::Column), self.end(Pipe::Row));
        let before = COLUMN_RING..self.slots(Pipe::Column)[0];
        let gaps = [before, column..self.slots(Pipe::Row)[0], column.max(row)..STACK];
        gaps.into_iter().filter(|gap| !gap.is_empty()).collect()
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
