//! How a streamed product is cut into tiles.
//!
//! The cores of a column share 64 columns of B, and the cores of a row share their rows of A; or the
//! other way round, when the rings are crossed. A *band* is the rows that the array covers at once,
//! and a *pass* the columns.

use std::ops::Range;

use xdna_array::CORE_ROWS;
use xdna_graph::DType;

use crate::core_memory::{BANK, Rings};
use crate::options::Options;
use crate::passes::tile::cost::{DDR_RATE, Load, RESTART_CYCLES};
use crate::passes::tile::memory::Memory;
use crate::passes::tile::product::{Problem, Sums, TILE_COLUMNS, format};
use crate::script::Step;
use crate::stage::{COLUMN_BUFFER_WORDS, MAX_REPLAY};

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

impl Problem {
    pub(super) fn steps(&self) -> usize {
        self.k.div_ceil(self.step_depth())
    }

    /// The terms of the last step that count. That step ends with A's rows, so that it reads
    /// nothing past them, and may begin with terms that the step before has summed.
    pub(super) fn last_terms(&self) -> Range<usize> {
        let depth = self.step_depth();
        if self.k < depth { 0..self.k } else { self.steps() * depth - self.k..depth }
    }
}

impl Tiling {
    /// The quicker way round with tiles no higher than `max_rows`, and its cycles. Unless it
    /// `is_alone`, it pays for rings that are not the standard ones.
    pub fn choose(
        problem: Problem,
        max_rows: usize,
        options: &Options,
        is_alone: bool,
    ) -> (Self, usize) {
        let max_rows = max_rows.min(options.products.tile_rows.into());
        let [straight, crossed] = [false, true].map(|crossed| {
            let tiling = Self::new(problem, max_rows, crossed, options);
            let restarts = !is_alone && tiling.rings != Rings::STANDARD;
            (tiling, tiling.load().cycles() + usize::from(restarts) * RESTART_CYCLES)
        });
        // Only the straight way can replay B, so it wins a near tie.
        let repays = 20 * crossed.1 < 19 * straight.1;
        if options.products.crossed.unwrap_or(repays) { crossed } else { straight }
    }

    /// The fewest bands and passes, each about as large as the others.
    fn new(problem: Problem, max_rows: usize, crossed: bool, options: &Options) -> Self {
        /// From here on, INT8's short steps repay the change to longer messages.
        const LARGE: usize = 1 << 30;
        let (unit, lines) = (problem.row_unit(), [CORE_ROWS, options.columns].map(usize::from));
        let (cores, columns) = (lines[usize::from(crossed)], lines[usize::from(!crossed)]);
        let bands = problem.m.div_ceil(cores * (max_rows / unit).max(1) * unit);
        let rows = problem.m.div_ceil(cores * bands).next_multiple_of(unit);
        // With FP8, what each ring leaves of its bank holds the operand widened.
        let column = problem.step_depth() * TILE_COLUMNS * problem.b.size();
        let is_large =
            [problem.batches, problem.m, problem.k, problem.n].iter().product::<usize>() >= LARGE;
        let has_long_messages = !problem.a.is_fp8()
            && (crossed || problem.block_float || problem.is_integer() && is_large);
        let rings =
            Rings { column, row: if has_long_messages { 4 << 10 } else { 2 << 10 }, crossed };
        let tiles = problem.n.div_ceil(TILE_COLUMNS);
        let b_lines = tiles.div_ceil(tiles.div_ceil(columns));
        let a_lines = problem.m.div_ceil(rows).min(cores);
        Self { problem, rows, a_lines, b_lines, rings, forced_replay: options.products.replay }
    }

    fn load(&self) -> Load {
        let (steps, rounds) =
            (self.problem.steps(), self.problem.batches * self.passes() * self.bands());
        let result_bytes = 4 * self.rows * TILE_COLUMNS * self.a_lines * self.b_lines;
        let read_bytes = steps * self.step_ddr_bytes(self.replay(steps * self.rings.column));
        Load {
            core: rounds * (steps * self.step_cycles() + 32 * self.rows),
            pipe_bytes: rounds * steps * self.step_bytes().max(self.rings.column),
            ddr_bytes: rounds * (read_bytes + result_bytes / 2),
            transfers: (rounds + 4) * (self.a_lines + self.b_lines),
        }
    }

    /// The call that sums a tile.
    pub fn multiply(&self) -> Step {
        const FLOAT: [[&str; 3]; 3] = [
            ["product_bf16_bf16", "product_bf16_e4m3", "product_bf16_e5m2"],
            ["product_e4m3_bf16", "product_e4m3_e4m3", "product_e4m3_e5m2"],
            ["product_e5m2_bf16", "product_e5m2_e4m3", "product_e5m2_e5m2"],
        ];
        let (problem, last) = (self.problem, self.problem.last_terms());
        let [steps, rows, message_rows] =
            [problem.steps(), self.rows, self.message_rows()].map(|n| n as u32);
        let [a, b] = [problem.a, problem.b].map(format);
        if problem.is_integer() {
            Step::call("product_int8", [steps, rows, message_rows])
        } else if problem.block_float {
            Step::call("product_block", [steps, rows, a, b])
        } else {
            Step::call(
                FLOAT[a as usize][b as usize],
                [steps, rows, message_rows, last.start as u32, last.end as u32],
            )
        }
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
        self.problem.step_depth() * self.problem.a.size()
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
        // The result's writes take the rest of DDR's rate.
        let binds = self.step_ddr_bytes(1) > (DDR_RATE - 4) * self.step_cycles();
        let fits = !self.rings.crossed && panel_bytes <= 4 * COLUMN_BUFFER_WORDS;
        if !(fits && self.forced_replay.unwrap_or(binds)) {
            return 1;
        }
        (1..=MAX_REPLAY).rev().find(|&replay| self.bands().is_multiple_of(replay)).unwrap_or(1)
    }

    pub fn sums(&self) -> Sums {
        Sums { rows: self.rows, distance: BANK, in_squares: self.problem.in_squares() }
    }

    /// The core memory that an epilogue may use.
    pub fn free_memory(&self) -> Memory {
        let banks = self.sums().halves(self.rows).map(|sums| sums.end..sums.start + BANK);
        Memory(
            banks.into_iter().chain(self.rings.spare()).filter(|range| !range.is_empty()).collect(),
        )
    }
}
