//! Brings a product's operands from DDR to the cores.

use std::ops::Range;

use super::tiling::{Problem, TILE_COLUMNS, Tiling};
use crate::error::Result;
use crate::pattern::Pattern;
use crate::stage::{Inlet, REPLAYED_SLOTS, Region};
use crate::work::{Id, Work};

/// Matrices within a tensor. Each stride is in elements, and a whole number of words.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrices {
    pub tensor: Id,
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub batch_stride: usize,
    /// Bytes in an element.
    pub size: usize,
}

impl Matrices {
    /// All of a tensor of rank 3.
    pub fn dense(work: &Work, tensor: Id) -> Self {
        let (rows, columns) = (work[tensor].shape[1], work[tensor].shape[2]);
        let size = work[tensor].dtype.size();
        Self { tensor, rows, columns, row_stride: columns, batch_stride: rows * columns, size }
    }

    pub fn region(&self, batch: usize, rows: Range<usize>, columns: Range<usize>) -> Region {
        let words = |elements: usize| elements * self.size / 4;
        let first = batch * self.batch_stride + rows.start * self.row_stride + columns.start;
        let row = Pattern::run(words(first), words(columns.len()));
        Region { tensor: self.tensor, pattern: row.times(rows.len(), words(self.row_stride)) }
    }
}

/// How `rows` rows of `row_words` words, of elements of `size` bytes, go from a memory tile to the
/// cores: as they are, or as squares of 8 x 8.
fn delivery(problem: &Problem, rows: usize, row_words: usize, size: usize) -> Pattern {
    if !problem.in_squares() {
        return Pattern::run(0, rows * row_words);
    }
    let side = 2 * size;
    Pattern::run(0, side)
        .times(8, row_words)
        .times(row_words / side, side)
        .times(rows / 8, 8 * row_words)
}

/// A slot holds one step of one tile. What A does not fill is garbage, and so are its sums.
pub(super) fn a_inlet(tiling: &Tiling, a: &Matrices) -> Inlet {
    let (problem, row_words) = (&tiling.problem, tiling.row_bytes() / 4);
    let row = Pattern::run(0, problem.k.min(problem.depth()) * a.size / 4);
    Inlet::Slots {
        write: row.times(tiling.rows.min(problem.m), row_words),
        read: delivery(problem, tiling.step_bytes() / tiling.row_bytes(), row_words, a.size),
        replay: 1,
    }
}

/// Every step of the tile that computes `rows`.
pub(super) fn a_regions(
    tiling: &Tiling,
    a: &Matrices,
    batch: usize,
    rows: &Range<usize>,
) -> Vec<Region> {
    let Problem { m, k, .. } = tiling.problem;
    let (depth, first) = (tiling.problem.depth(), tiling.first_row(rows));
    let rows = first..first + tiling.rows.min(m);
    let mut regions = Vec::new();
    if k >= depth {
        let Region { tensor, pattern } = a.region(batch, rows.clone(), 0..depth);
        regions.push(Region { tensor, pattern: pattern.times(k / depth, tiling.row_bytes() / 4) });
    }
    if !k.is_multiple_of(depth) {
        regions.push(a.region(batch, rows, k.saturating_sub(depth)..k));
    }
    regions
}

/// An epilogue's other operands, in the order in which it takes them. Each has an element for each
/// column, or else is one number, and comes as 64 elements.
#[derive(Clone, Default)]
pub(super) struct Carried {
    pub constants: Vec<xdna_graph::Value>,
    pub tensors: Vec<Id>,
}

impl Carried {
    /// The constants for the 64 columns from `first` on.
    fn constant_bytes(&self, first: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for values in &self.constants {
            let size = values.dtype().size();
            let rest = values.bytes()[first * size..].iter().chain(std::iter::repeat(&0));
            bytes.extend(rest.take(TILE_COLUMNS * size));
        }
        bytes
    }

    /// The tensors for those columns, with zeros after them up to `words`.
    fn tensor_regions(
        &self,
        work: &mut Work,
        first: usize,
        mut words: usize,
    ) -> Result<Vec<Region>> {
        let mut regions = Vec::new();
        for (index, &tensor) in self.tensors.iter().enumerate() {
            let (elements, size) = (work[tensor].elements(), work[tensor].dtype.size());
            let first = if elements == 1 { 0 } else { first };
            let valid = ((elements - first).min(TILE_COLUMNS) * size).div_ceil(4);
            regions.push(Region { tensor, pattern: Pattern::run(first * size / 4, valid) });
            let whole =
                if index + 1 == self.tensors.len() { words } else { TILE_COLUMNS * size / 4 };
            if whole > valid {
                regions.push(Region {
                    tensor: work.zeros()?,
                    pattern: Pattern::run(0, whole - valid),
                });
            }
            words -= whole;
        }
        Ok(regions)
    }
}

/// B, with the epilogue's values for the same columns after each 64 columns of it.
pub(super) struct Panels {
    tiling: Tiling,
    b: Matrices,
    carried: Carried,
    /// What the carried tensors take of a tile's messages.
    tensor_words: usize,
    /// A constant B, and the epilogue's constants, in the order in which the cores take them.
    packed: Option<Id>,
    /// The bytes of that for each 64 columns.
    packed_bytes: usize,
    /// Whether that holds B.
    packs: bool,
    /// The bytes that a core receives for one tile.
    pub bytes: usize,
    pub replay: usize,
}

impl Panels {
    pub fn new(
        work: &mut Work,
        tiling: Tiling,
        b: Matrices,
        packs: bool,
        carried: &Carried,
    ) -> Result<Self> {
        let (problem, message) = (tiling.problem, tiling.rings.column);
        let constant = work[b.tensor].constant.clone().filter(|_| packs);
        let (b_bytes, constant_bytes) =
            (problem.steps() * message, carried.constant_bytes(0).len());
        let tensor_bytes: usize =
            carried.tensors.iter().map(|&id| TILE_COLUMNS * work[id].dtype.size()).sum();
        let bytes = b_bytes + (constant_bytes + tensor_bytes).next_multiple_of(message);
        // Whatever comes last fills up the message.
        let value_bytes = if tensor_bytes == 0 { bytes - b_bytes } else { constant_bytes };
        let packed_bytes = if packs { b_bytes + value_bytes } else { value_bytes };
        let long_rows =
            b.row_stride * b.size / 4 > xdna_array::TileKind::Shim.limits().step as usize;
        let replay = if long_rows && !packs { 1 } else { tiling.replay(bytes) };
        let mut panels = Self {
            tiling,
            b,
            carried: carried.clone(),
            tensor_words: (bytes - b_bytes - value_bytes) / 4,
            packed: None,
            packed_bytes,
            packs,
            bytes,
            replay,
        };
        if packed_bytes == 0 {
            return Ok(panels);
        }
        let row_words = TILE_COLUMNS * b.size / 4;
        let order = |bytes: usize| delivery(&problem, bytes / 4 / row_words, row_words, b.size);
        let batches = if packs { problem.batches } else { 1 };
        let mut packed =
            Vec::with_capacity(batches * problem.n.div_ceil(TILE_COLUMNS) * packed_bytes);
        for batch in 0..batches {
            for start in (0..problem.n).step_by(TILE_COLUMNS) {
                let first = panels.first_column(start);
                let mut values = carried.constant_bytes(first);
                values.resize(value_bytes, 0);
                if let Some(constant) = &constant {
                    let panel = panels.rows(constant.bytes(), batch, first);
                    packed.extend(if problem.in_squares() {
                        order(b_bytes).gather(&panel)
                    } else {
                        panel
                    });
                    packed.extend(values);
                } else if problem.in_squares() {
                    // These pass through the memory tile's pattern for B, which this undoes.
                    packed.extend(order(value_bytes).scatter(&values));
                } else {
                    packed.extend(values);
                }
            }
        }
        panels.packed = Some(work.bytes(&work[b.tensor].name.clone(), packed)?);
        Ok(panels)
    }

    /// The column of B at the left of the tile that computes the columns from `start` on. The last
    /// tile reaches back, unless B is packed.
    pub fn first_column(&self, start: usize) -> usize {
        if self.packs { start } else { start.min(self.b.columns.saturating_sub(TILE_COLUMNS)) }
    }

    fn width(&self) -> usize {
        if self.packs { TILE_COLUMNS } else { self.b.columns.min(TILE_COLUMNS) }
    }

    /// The rows of all steps, as runs of zero rows each followed by rows of B.
    fn row_runs(&self) -> [(usize, Range<usize>); 3] {
        let problem = self.tiling.problem;
        let (last, depth) = (problem.last_terms(), problem.depth());
        let whole_steps = if last.start == 0 { problem.steps() } else { problem.steps() - 1 };
        let before = (whole_steps * depth).min(self.b.rows);
        let sent = self.b.rows + last.start;
        [(0, 0..before), (last.start, before..self.b.rows), (problem.steps() * depth - sent, 0..0)]
    }

    /// All steps of 64 columns of a constant B.
    fn rows(&self, bytes: &[u8], batch: usize, first: usize) -> Vec<u8> {
        let Matrices { size, row_stride, batch_stride, columns, .. } = self.b;
        let (row_bytes, valid) = (TILE_COLUMNS * size, (columns - first).min(TILE_COLUMNS) * size);
        let mut panel = Vec::with_capacity(self.bytes);
        for (zeros, rows) in self.row_runs() {
            panel.resize(panel.len() + zeros * row_bytes, 0);
            for row in rows {
                let start = (batch * batch_stride + row * row_stride + first) * size;
                panel.extend_from_slice(&bytes[start..start + valid]);
                panel.resize(panel.len() + row_bytes - valid, 0);
            }
        }
        panel
    }

    pub fn inlet(&self) -> Inlet {
        let (message, replay) = (self.tiling.rings.column, self.replay);
        let slot_words = if replay > 1 { self.bytes / REPLAYED_SLOTS } else { message } / 4;
        if self.packs {
            let whole = Pattern::run(0, slot_words);
            return Inlet::Slots { write: whole.clone(), read: whole, replay };
        }
        let row_words = TILE_COLUMNS * self.b.size / 4;
        let rows = slot_words / row_words;
        let write = Pattern::run(0, self.width() * self.b.size / 4).times(rows, row_words);
        let read = delivery(&self.tiling.problem, rows, row_words, self.b.size);
        Inlet::Slots { write: write.simplified(), read, replay }
    }

    /// Everything for the tile that computes the columns from `start` on.
    pub fn regions(&self, work: &mut Work, batch: usize, start: usize) -> Result<Vec<Region>> {
        let mut regions = Vec::new();
        let mut panel = start / TILE_COLUMNS;
        if self.packs {
            panel += batch * self.tiling.problem.n.div_ceil(TILE_COLUMNS);
        } else {
            let first = self.first_column(start);
            for (zeros, rows) in self.row_runs() {
                if zeros > 0 {
                    let pattern = Pattern::run(0, zeros * self.width() * self.b.size / 4);
                    regions.push(Region { tensor: work.zeros()?, pattern });
                }
                if !rows.is_empty() {
                    regions.push(self.b.region(batch, rows, first..first + self.width()));
                }
            }
        }
        if let Some(tensor) = self.packed {
            let words = self.packed_bytes / 4;
            regions.push(Region { tensor, pattern: Pattern::run(panel * words, words) });
        }
        regions.extend(self.carried.tensor_regions(
            work,
            self.first_column(start),
            self.tensor_words,
        )?);
        Ok(regions)
    }
}
