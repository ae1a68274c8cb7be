//! How a streamed product is cut into tiles.
//!
//! The cores of a column share 64 columns of B, and the cores of a row share their rows of A; or the
//! other way round, when the rings are crossed. A *band* is the rows that the array covers at once,
//! and a *pass* the columns. If the last pass would leave half of the lines idle, several take the
//! same columns and share the rows.

use std::ops::Range;

use xdna_array::CORE_ROWS;

use super::odd::SPARE_BYTES;
use crate::core_memory::{BANK, Layout, Rings};
use crate::ir::tensor::Method;
use crate::passes::tile::memory::Memory;
use crate::passes::tile::product::{Problem, Sums, TILE_COLUMNS};

/// The most lines of cores that share rows. Each then has at least 8 rows of a message.
const MAX_WAYS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub problem: Problem,
    /// Rows of a tile.
    pub rows: usize,
    /// The lines of cores that have rows of A of their own.
    pub a_lines: usize,
    /// The lines across those, which have columns of B of their own.
    pub b_lines: usize,
    /// How many of those share the rows in the last pass.
    pub ways: usize,
    pub rings: Rings,
    /// The steps of A that a memory tile reads at once.
    pub slot_steps: usize,
    /// How many bands share one reading of a pass's B.
    pub replay: usize,
}

/// What a line of cores computes in a pass: some columns, of every `ways`th row from `way` on.
#[derive(Clone, Debug)]
pub(super) struct Turn {
    pub line: usize,
    pub columns: Range<usize>,
    pub ways: usize,
    pub way: usize,
}

impl Problem {
    pub(super) fn steps(&self) -> usize {
        self.k.div_ceil(self.step_depth)
    }

    /// The terms of the last step that count. That step ends with A's rows, so that it reads
    /// nothing past them, and may begin with terms that the step before has summed.
    pub(super) fn last_terms(&self) -> Range<usize> {
        let depth = self.step_depth;
        if self.k < depth { 0..self.k } else { self.steps() * depth - self.k..depth }
    }

    /// Whether the cores move the last step's own terms to its start, to share exponents as they would
    /// in a padded row.
    pub(super) fn drops_repeated_terms(&self) -> bool {
        self.odd[0] && self.method != Method::Exact
    }

    /// The bytes of a row of A in one step, and of a row of B, as they arrive.
    pub(super) fn row_bytes(&self) -> [usize; 2] {
        let spare = self.odd.map(|is_odd| usize::from(is_odd) * SPARE_BYTES);
        let b = self
            .packing
            .map_or(TILE_COLUMNS * self.b.size(), |packing| packing.step_bytes() / self.step_depth);
        [self.step_depth * self.a.size() + spare[0], b + spare[1]]
    }

    /// The same in rings of its own. Each message holds up a row pipe for a while, so INT8, which
    /// waits for that pipe, takes shorter steps with a whole tile's rows in one message.
    pub(super) fn in_own_rings(self) -> Self {
        Self { step_depth: 64, ..self }
    }

    fn own_layout(&self) -> Layout {
        match [self.a.is_fp8(), self.b.is_fp8() || self.narrow_packing().is_some()] {
            _ if self.method == Method::BlockParts => Layout::Parts,
            _ if self.is_integer() => Layout::Tall,
            [false, false] => Layout::Banked,
            [true, false] => Layout::WideRow,
            [false, true] => Layout::WideColumn,
            [true, true] => Layout::WideBoth,
        }
    }

    /// The rings that suit tiles of `rows`.
    fn own_rings(&self, rows: usize, crossed: bool) -> Rings {
        let ([a, b], layout) = (self.row_bytes(), self.own_layout());
        let row = a * layout.message_rows().unwrap_or(rows);
        Rings { column: self.step_depth * b, row, crossed, layout, sums: 0 }
    }

    /// Whether its steps and rows fill the messages of the standard rings.
    pub(super) fn suits_standard_rings(&self) -> bool {
        let [a, b] = self.row_bytes();
        self.method != Method::BlockParts
            && (32 * a, self.step_depth * b) == (Rings::STANDARD.row, Rings::STANDARD.column)
    }

    /// The least height of a tile that holds `rows`.
    fn height(&self, rows: usize) -> usize {
        if self.in_squares() {
            return rows.next_multiple_of(self.row_unit());
        }
        // Rows go in blocks of 4, and a message has at least two.
        let rows = rows.next_multiple_of(4);
        let message_rows = self.own_layout().message_rows();
        if message_rows.is_some_and(|each| rows % each == 4) { rows + 4 } else { rows }
    }
}

/// The most lines of cores for A, and for B.
fn lines(columns: u8, crossed: bool) -> [usize; 2] {
    if crossed { [columns, CORE_ROWS] } else { [CORE_ROWS, columns] }.map(usize::from)
}

impl Tiling {
    /// The fewest bands and passes on `columns` of cores, each about as large as the others, in rings
    /// of the problem's own.
    pub fn new(problem: Problem, max_rows: usize, columns: u8, crossed: bool) -> Self {
        let (unit, lines) = (problem.row_unit(), lines(columns, crossed));
        // Two messages of a whole tile's rows share a bank.
        let in_a_bank = BANK as usize / 2 / problem.row_bytes()[0];
        let max_rows =
            if problem.is_integer() && problem.odd[0] { max_rows.min(in_a_bank) } else { max_rows };
        let bands = problem.m.div_ceil(lines[0] * (max_rows / unit).max(1) * unit);
        let rows = problem.height(problem.m.div_ceil(lines[0] * bands));
        let tiles = problem.n.div_ceil(TILE_COLUMNS);
        let b_lines = tiles.div_ceil(tiles.div_ceil(lines[1]));
        let a_lines = problem.m.div_ceil(rows).min(lines[0]);
        let rings = problem.own_rings(rows, crossed);
        Self { problem, rows, a_lines, b_lines, ways: 1, rings, slot_steps: 1, replay: 1 }
    }

    /// The same on all lines for B, with the rows of the last pass shared, if they can be.
    pub fn shared(self, columns: u8) -> Option<Self> {
        let [_, b_lines] = lines(columns, self.rings.crossed);
        let tiles = self.problem.n.div_ceil(TILE_COLUMNS);
        let left = tiles % b_lines;
        let ways = [MAX_WAYS, 2].into_iter().find(|ways| (1..=b_lines).contains(&(ways * left)))?;
        let lowest = (self.problem.m - 1) % self.rows + 1;
        (!self.problem.in_squares() && tiles > b_lines && lowest >= ways).then_some(Self {
            b_lines,
            ways,
            ..self
        })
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

    /// `None` if the line is idle.
    pub fn turn(&self, pass: usize, line: usize) -> Option<Turn> {
        let whole_passes = self.problem.n.div_ceil(TILE_COLUMNS) / self.b_lines;
        let (tile, ways) = if pass < whole_passes {
            // Lines that are far apart read and write different DRAM channels.
            (line * whole_passes + pass, 1)
        } else {
            (pass * self.b_lines + line / self.ways, self.ways)
        };
        let start = tile * TILE_COLUMNS;
        let columns = start..(start + TILE_COLUMNS).min(self.problem.n);
        (!columns.is_empty()).then_some(Turn { line, columns, ways, way: line % ways })
    }

    /// The row of A at the top of a tile. The last tile reaches back, so that it too is whole.
    pub fn first_row(&self, rows: &Range<usize>) -> usize {
        rows.start.min(self.problem.m.saturating_sub(self.rows))
    }

    /// The rows that each of `ways` cores sums.
    pub fn own_rows(&self, ways: usize) -> usize {
        self.rows.div_ceil(ways).next_multiple_of(4)
    }

    /// The rows of A in a message.
    pub fn message_rows(&self) -> usize {
        self.rings.row / self.problem.row_bytes()[0]
    }

    /// The messages of A in one step.
    pub fn messages(&self) -> usize {
        self.rows.div_ceil(self.message_rows())
    }

    /// The bytes that a row pipe brings for one step.
    pub fn step_bytes(&self) -> usize {
        self.messages() * self.rings.row
    }

    pub fn sums(&self, ways: usize) -> Sums {
        let rows = self.own_rows(ways).next_multiple_of(8);
        Sums { rows, distance: BANK, in_squares: self.problem.in_squares() }
    }

    /// The core memory that an epilogue may use.
    pub fn free_memory(&self, ways: usize) -> Memory {
        let sums = self.sums(ways);
        let banks = sums.halves(sums.rows).map(|sums| sums.end..sums.start + BANK);
        Memory(
            banks.into_iter().chain(self.rings.spare()).filter(|range| !range.is_empty()).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use xdna_graph::DType::{Bf16, Fp8E4M3};

    use super::*;
    use crate::core_memory::{FREE, Pipe, STACK};

    #[test]
    fn rings_and_widened_rows_fit_beside_each_other() {
        for kind in 0..16 {
            let [a, b] = [1, 2].map(|bit| if kind & bit > 0 { Fp8E4M3 } else { Bf16 });
            let odd = [4, 8].map(|bit| kind & bit > 0);
            let (batches, lines, method) = (1, 1, Method::Exact);
            let problem = Problem {
                packing: None,
                batches,
                lines,
                m: 512,
                k: 512,
                n: 512,
                a,
                b,
                method,
                odd,
                step_depth: 64,
            };
            let (rings, mut taken) = (problem.own_rings(128, false), Vec::new());
            for (pipe, rows) in
                [(Pipe::Row, rings.row / problem.row_bytes()[0]), (Pipe::Column, 64)]
            {
                let [first, last] = rings.slots(pipe);
                taken.push(first..last + rings.message(pipe) as u32);
                taken.extend(rings.wide(pipe).map(|wide| wide..wide + 128 * rows as u32));
            }
            taken.extend([FREE..FREE + 2 * BANK, STACK..STACK + 1]);
            taken.sort_by_key(|range| range.start);
            assert!(taken.windows(2).all(|pair| pair[0].end <= pair[1].start), "{problem:?}");
            assert_eq!(taken.last().unwrap().start, STACK, "{problem:?}");
        }
    }
}
