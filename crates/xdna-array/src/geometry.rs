//! Tiles, and what each kind holds.

use std::fmt;

/// Columns of the array.
pub const COLUMNS: u8 = 8;
/// Rows of the array: the shim, the memory tile, and the cores.
pub const ROWS: u8 = 6;
/// Cores in a column.
pub const CORE_ROWS: u8 = 4;
/// Program memory of a core.
pub const PROGRAM_BYTES: u32 = 16 << 10;
/// Data memory of a core tile.
pub const CORE_DATA_BYTES: u32 = 64 << 10;
/// Data memory of a memory tile.
pub const MEMORY_TILE_BYTES: u32 = 512 << 10;
/// Where a core's four data windows start: south, west, north, then its own.
pub const CORE_WINDOWS: u32 = 0x4_0000;
/// Where a core sees its own data memory. Its tile's DMA sees it at 0.
pub const OWN_CORE_MEMORY: u32 = 0x7_0000;
/// The id by which a core names its own lock 0. Its tile's DMA names it 0.
pub const OWN_CORE_LOCKS: u8 = 48;
/// Where a memory tile's DMA sees its own memory, between its west and east neighbours'.
pub const OWN_TILE_MEMORY: u32 = 0x8_0000;
/// The id by which a memory tile's DMA names its own lock 0.
pub const OWN_TILE_LOCKS: u8 = 64;
/// The greatest value that a lock holds.
pub const LOCK_MAX: u8 = 63;
/// What a shim descriptor adds to a host address (documented: XRT's `elf_patcher.cpp`).
pub const DDR_BIAS: u64 = 0x8000_0000;
/// Firmware adds [`DDR_BIAS`] when it patches in one of this many first arguments. For later ones
/// the patch's offset must hold it (documented: mlir-aie's `AIETargetNPU.cpp`).
pub const FIRMWARE_BIASED_ARGUMENTS: u32 = 5;

/// What a tile is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TileKind {
    /// Row 0: DMA to and from DDR.
    Shim,
    /// Row 1: 512 KiB and its DMA.
    Memory,
    /// Rows 2 to 5: a core, 64 KiB and its DMA.
    Core,
}

impl TileKind {
    /// Picks the value for this kind from `[shim, memory, core]`.
    pub(crate) const fn pick<T: Copy>(self, values: [T; 3]) -> T {
        values[self as usize]
    }

    /// Bytes of data memory.
    pub const fn data_bytes(self) -> u32 {
        self.pick([0, MEMORY_TILE_BYTES, CORE_DATA_BYTES])
    }

    /// DMA channels in each direction.
    pub const fn channels(self) -> u8 {
        self.pick([2, 6, 2])
    }

    /// Buffer descriptors.
    pub const fn descriptors(self) -> u8 {
        self.pick([16, 48, 16])
    }

    /// Words in a buffer descriptor.
    pub const fn descriptor_words(self) -> u8 {
        self.pick([8, 8, 6])
    }

    /// Locks.
    pub const fn locks(self) -> u8 {
        self.pick([16, 64, 16])
    }
}

impl fmt::Display for TileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick(["shim", "memory tile", "core tile"]))
    }
}

/// A tile of the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tile {
    column: u8,
    row: u8,
}

impl Tile {
    /// Tiles in the array.
    pub const COUNT: usize = COLUMNS as usize * ROWS as usize;

    /// The tile at this place, if the array has one.
    pub const fn new(column: u8, row: u8) -> Option<Self> {
        if column < COLUMNS && row < ROWS { Some(Self { column, row }) } else { None }
    }

    /// The shim of a column. Panics past the last column.
    pub const fn shim(column: u8) -> Self {
        Self::new(column, 0).expect("the array has 8 columns")
    }

    /// The memory tile of a column. Panics past the last column.
    pub const fn memory(column: u8) -> Self {
        Self { row: 1, ..Self::shim(column) }
    }

    /// Core `index` (0 to 3, so row `index + 2`) of a column. Panics outside the array.
    pub const fn core(column: u8, index: u8) -> Self {
        assert!(index < CORE_ROWS, "a column has 4 cores");
        Self { row: index + 2, ..Self::shim(column) }
    }

    /// Every tile, in the order of [`Tile::index`].
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..COLUMNS).flat_map(|column| (0..ROWS).map(move |row| Self { column, row }))
    }

    /// The column, from the west.
    pub const fn column(self) -> u8 {
        self.column
    }

    /// The row, from the shim.
    pub const fn row(self) -> u8 {
        self.row
    }

    /// A dense index below [`Tile::COUNT`], column by column.
    pub const fn index(self) -> usize {
        (self.column * ROWS + self.row) as usize
    }

    /// What the tile is.
    pub const fn kind(self) -> TileKind {
        match self.row {
            0 => TileKind::Shim,
            1 => TileKind::Memory,
            _ => TileKind::Core,
        }
    }

    /// The tile so many columns east and rows north.
    pub fn offset(self, east: i8, north: i8) -> Option<Self> {
        Self::new(self.column.checked_add_signed(east)?, self.row.checked_add_signed(north)?)
    }

    /// The core tile behind a core's window 0 to 3: south, west, north, its own.
    pub fn core_window(self, window: u8) -> Option<Self> {
        let &(east, north) = [(0, -1), (-1, 0), (0, 1), (0, 0)].get(usize::from(window))?;
        self.offset(east, north).filter(|tile| tile.kind() == TileKind::Core)
    }

    /// The address of the tile's offset 0.
    pub const fn base(self) -> u32 {
        (self.column as u32) << 25 | (self.row as u32) << 20
    }

    /// The tile that an address is in, and the offset there.
    pub fn locate(address: u32) -> Option<(Self, u32)> {
        let tile = Self::new((address >> 25) as u8, (address >> 20 & 0x1F) as u8)?;
        Some((tile, address & 0xF_FFFF))
    }

    /// The packet id by which the tile's completion tokens reach firmware (documented: mlir-aie's
    /// `AIETargetModel.cpp`).
    pub const fn controller_id(self) -> u8 {
        [15, 26, 27, 29, 30, 31][self.row as usize]
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({},{})", self.kind(), self.column, self.row)
    }
}
