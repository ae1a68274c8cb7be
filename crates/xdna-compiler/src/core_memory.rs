//! The map of a core's data memory.
//!
//! | Bank | Holds |
//! |---|---|
//! | 0, 1 | free; a product's sums |
//! | 2 | the column ring |
//! | 3 | the row ring; then the stack, frames, pipe states, script and out ring |
//!
//! The standard rings trade the column ring's second slot for the row ring. What is fixed lies last, so a loop that reads past an array stays inside the core's memory.

use std::ops::Range;

use xdna_array::OWN_CORE_MEMORY;

/// Bytes in a bank.
pub(crate) const BANK: u32 = 16 << 10;
/// The start of the free banks.
pub(crate) const FREE: u32 = OWN_CORE_MEMORY;
const COLUMN_RING: u32 = OWN_CORE_MEMORY + 2 * BANK;
pub(crate) const ROW_RING: u32 = OWN_CORE_MEMORY + 3 * BANK;
/// The bytes from the stack to the end of memory.
pub(crate) const FIXED_BYTES: u32 = 5 << 10;
pub(crate) const STACK: u32 = ROW_RING + BANK - FIXED_BYTES;
pub(crate) const STACK_BYTES: u32 = 0x340;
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
    // A product's widened FP8 operands, in what their rings leave of each bank.
    ("WIDE_B", ROW_RING - (8 << 10)),
    ("WIDE_A", STACK - (4 << 10)),
];

/// One of a core's three streams of messages. Each passes through a ring of two slots.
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
    /// At most 8 KiB.
    pub column: usize,
    /// At most 4 KiB.
    pub row: usize,
    /// Whether the column's route feeds the cores' row pipe, and the row's route their column pipe.
    pub crossed: bool,
}

impl Rings {
    pub const STANDARD: Self = Self { column: 8 << 10, row: 4 << 10, crossed: true };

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

    /// The addresses of a pipe's two slots.
    pub const fn slots(self, pipe: Pipe) -> [u32; 2] {
        // DMA that fills a slot slows loads from its bank, and weights arrive all the time. So where
        // no ring leaves room for widening, the column ring has a slot in each bank.
        let is_split =
            self.column == Self::STANDARD.column && self.row == Self::STANDARD.row && self.crossed;
        let first = match pipe {
            Pipe::Column if is_split => return [COLUMN_RING, ROW_RING],
            Pipe::Row if is_split => COLUMN_RING + self.column as u32,
            Pipe::Column => COLUMN_RING,
            Pipe::Row => ROW_RING,
            Pipe::Out => OUT_RING,
        };
        [first, first + self.message(pipe) as u32]
    }

    /// What the rings leave of banks 2 and 3.
    pub fn spare(self) -> [Range<u32>; 2] {
        [COLUMN_RING + 2 * self.column as u32..ROW_RING, ROW_RING + 2 * self.row as u32..STACK]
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
