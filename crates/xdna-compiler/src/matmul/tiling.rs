//! How a product is cut into the tiles that cores compute.
//!
//! A core sums a tile of up to 128 rows by 64 columns. The cores of a column share 64 columns of B,
//! and the cores of a row share their rows of A; or the other way round, when the rings are crossed.
//! A *band* is the rows that the array covers at once, and a *pass* the columns.

use std::ops::Range;

use xdna_array::CORE_ROWS;
use xdna_graph::DType;

use crate::core_memory::{BANK, FREE, Rings};
use crate::options::Options;
use crate::stage::{COLUMN_BUFFER_WORDS, MAX_REPLAY};

pub(super) const TILE_COLUMNS: usize = 64;
pub(crate) const MAX_TILE_ROWS: usize = 128;

/// What DDR gives in reads beside a product's writes.
const DDR_BYTES_A_CYCLE: usize = 26;

/// The sizes and types of a product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub batches: usize,
    pub m: usize,
    /// A's columns. B may have fewer rows; A is zero past them.
    pub k: usize,
    /// The result's columns. B may have more.
    pub n: usize,
    pub a: DType,
    pub b: DType,
    /// Whether floats go through the matrix unit, eight to an exponent.
    pub block_float: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub problem: Problem,
    /// Rows of a tile.
    pub rows: usize,
    /// The lines of cores that have rows of A of their own.
    pub a_lines: usize,
    /// The lines across those, which have columns of B of their own.
    pub b_lines: usize,
    pub rings: Rings,
    forced_replay: Option<bool>,
}

/// The number by which the kernels know a float's storage.
pub(super) fn format(dtype: DType) -> usize {
    match dtype {
        DType::Fp8E4M3 => 1,
        DType::Fp8E5M2 => 2,
        _ => 0,
    }
}

impl Problem {
    pub fn is_integer(&self) -> bool {
        self.a == DType::Int8
    }

    /// Whether it runs on the matrix unit, whose operands and sums are squares of 8 x 8.
    pub fn in_squares(&self) -> bool {
        self.is_integer() || self.block_float
    }

    /// The routine that sums a tile.
    pub fn routine(&self) -> &'static str {
        const FLOAT: [[&str; 3]; 3] = [
            ["product_bf16_bf16", "product_bf16_e4m3", "product_bf16_e5m2"],
            ["product_e4m3_bf16", "product_e4m3_e4m3", "product_e4m3_e5m2"],
            ["product_e5m2_bf16", "product_e5m2_e4m3", "product_e5m2_e5m2"],
        ];
        match (self.is_integer(), self.block_float) {
            (true, _) => "product_int8",
            (_, true) => "product_block",
            _ => FLOAT[format(self.a)][format(self.b)],
        }
    }

    /// The terms of a sum in one step.
    pub fn depth(&self) -> usize {
        if self.is_integer() { 128 } else { 64 }
    }

    pub fn steps(&self) -> usize {
        self.k.div_ceil(self.depth())
    }

    /// The terms of the last step that count. That step ends with A's rows, so that it reads
    /// nothing past them, and may begin with terms that the step before has summed.
    pub fn last_terms(&self) -> Range<usize> {
        let depth = self.depth();
        if self.k < depth { 0..self.k } else { self.steps() * depth - self.k..depth }
    }

    /// A tile's rows are a multiple of this.
    pub fn row_unit(&self) -> usize {
        if self.in_squares() { 16 } else { 8 }
    }

    /// Whether a constant B keeps its size, roughly, when it is padded to whole steps and tiles.
    pub fn is_worth_packing(&self) -> bool {
        const SMALL: usize = 1 << 20;
        let padded = self.steps() * self.depth() * self.n.next_multiple_of(TILE_COLUMNS);
        self.batches * padded <= SMALL + 2 * self.batches * self.k * self.n
    }

    pub fn macs(&self) -> u64 {
        [self.batches, self.m, self.k, self.n].iter().map(|&size| size as u64).product()
    }
}

impl Tiling {
    /// The quicker way round, with tiles no higher than `max_rows`.
    pub fn choose(problem: Problem, max_rows: usize, options: &Options) -> Self {
        /// Crossed rings restart the cores, before the product and after it.
        const RESTART_CYCLES: usize = 160_000;
        let max_rows = max_rows.min(options.products.tile_rows.into());
        let [straight, crossed] =
            [false, true].map(|crossed| Self::new(problem, max_rows, crossed, options));
        let repays =
            crossed.cycles() + RESTART_CYCLES.min(straight.cycles() / 2) < straight.cycles();
        let repays = repays && 2 * straight.cycles() > RESTART_CYCLES;
        if options.products.crossed.unwrap_or(repays) { crossed } else { straight }
    }

    /// The fewest bands and passes, each about as large as the others.
    fn new(problem: Problem, max_rows: usize, crossed: bool, options: &Options) -> Self {
        /// From here on, INT8's short steps repay the change to longer messages.
        const LARGE: u64 = 1 << 30;
        let (unit, lines) = (problem.row_unit(), [CORE_ROWS, options.columns].map(usize::from));
        let (cores, columns) = (lines[usize::from(crossed)], lines[usize::from(!crossed)]);
        let bands = problem.m.div_ceil(cores * (max_rows / unit).max(1) * unit);
        let rows = problem.m.div_ceil(cores * bands).next_multiple_of(unit);
        let mut rings = Rings { crossed, ..Rings::STANDARD };
        // Half of the column ring's bank then holds B widened.
        rings.column = problem.depth() * TILE_COLUMNS * problem.b.size();
        if problem.is_integer() && problem.macs() >= LARGE
            || problem.block_float && problem.a == DType::Bf16
        {
            rings.row *= 2;
        }
        let tiles = problem.n.div_ceil(TILE_COLUMNS);
        let b_lines = tiles.div_ceil(tiles.div_ceil(columns));
        let a_lines = problem.m.div_ceil(rows).min(cores);
        Self { problem, rows, a_lines, b_lines, rings, forced_replay: options.products.replay }
    }

    /// Roughly the cycles of the whole product.
    fn cycles(&self) -> usize {
        let steps = self.problem.steps();
        let reading =
            self.step_ddr_bytes(self.replay(steps * self.rings.column)) / DDR_BYTES_A_CYCLE;
        let round = steps * self.step_cycles().max(reading) + 32 * self.rows;
        self.problem.batches * self.passes() * self.bands() * round
    }

    fn step_ddr_bytes(&self, replay: usize) -> usize {
        self.a_lines * self.step_bytes() + self.b_lines * self.rings.column / replay
    }

    pub fn bands(&self) -> usize {
        self.problem.m.div_ceil(self.a_lines * self.rows)
    }

    pub fn passes(&self) -> usize {
        self.problem.n.div_ceil(self.b_lines * TILE_COLUMNS)
    }

    /// The result's rows that a line of cores computes in a band; none past the end.
    pub fn rows_of(&self, band: usize, line: usize) -> Range<usize> {
        let start = ((band * self.a_lines + line) * self.rows).min(self.problem.m);
        start..(start + self.rows).min(self.problem.m)
    }

    /// The result's columns that a line of cores computes in a pass; none past the end.
    pub fn columns_of(&self, pass: usize, line: usize) -> Range<usize> {
        let start = ((pass * self.b_lines + line) * TILE_COLUMNS).min(self.problem.n);
        start..(start + TILE_COLUMNS).min(self.problem.n)
    }

    /// The row of A at the top of a tile. The last tile reaches back, so that it too is whole.
    pub fn first_row(&self, rows: &Range<usize>) -> usize {
        rows.start.min(self.problem.m.saturating_sub(self.rows))
    }

    /// The bytes of one row of A in one step.
    pub fn row_bytes(&self) -> usize {
        self.problem.depth() * self.problem.a.size()
    }

    pub fn message_rows(&self) -> usize {
        self.rings.row / self.row_bytes()
    }

    /// The bytes that a row pipe brings for one step.
    pub fn step_bytes(&self) -> usize {
        self.rows.div_ceil(self.message_rows()) * self.rings.row
    }

    /// Roughly the cycles that a core needs for one step.
    pub fn step_cycles(&self) -> usize {
        let widened = |dtype: DType, rows| if dtype.is_fp8() { 7 * rows } else { 0 };
        let per_row = if self.problem.in_squares() { 22 } else { 70 };
        let computing =
            per_row * self.rows + widened(self.problem.a, self.rows) + widened(self.problem.b, 64);
        (computing + 100).max(self.step_bytes().max(self.rings.column) / 7)
    }

    /// How many bands share one reading of a pass's B, which takes `panel_bytes` in a memory tile.
    /// The cores idle while the first panel arrives, so this is for when DDR would bind.
    pub fn replay(&self, panel_bytes: usize) -> usize {
        let binds = self.step_ddr_bytes(1) > DDR_BYTES_A_CYCLE * self.step_cycles();
        let fits = !self.rings.crossed && panel_bytes <= 4 * COLUMN_BUFFER_WORDS;
        if !(fits && self.forced_replay.unwrap_or(binds)) {
            return 1;
        }
        (1..=MAX_REPLAY).rev().find(|&replay| self.bands().is_multiple_of(replay)).unwrap_or(1)
    }

    /// The core memory that the first `rows` rows of sums take, half in each of two banks.
    pub fn sums_memory(rows: usize) -> [Range<u32>; 2] {
        [FREE, FREE + BANK].map(|bank| bank..bank + (rows * TILE_COLUMNS * 2) as u32)
    }

    /// The core memory that an epilogue may use.
    pub fn free_memory(&self) -> Vec<Range<u32>> {
        let banks = Self::sums_memory(self.rows).map(|sums| sums.end..sums.start + BANK);
        banks.into_iter().chain(self.rings.spare()).filter(|range| !range.is_empty()).collect()
    }
}
