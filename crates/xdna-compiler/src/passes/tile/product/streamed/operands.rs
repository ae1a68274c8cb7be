//! Brings a streamed product's operands from DDR to the cores.

use std::ops::Range;

use super::super::packed;
use super::Tiled;
use super::odd::Windows;
use super::tiling::Tiling;
use crate::error::Result;
use crate::ir::tensor::Method;
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::passes::tile::body::Port;
use crate::passes::tile::product::weights::{self, Panel, Run, delivery};
use crate::passes::tile::product::{Epilogue, Product, TILE_COLUMNS};
use crate::passes::tile::tiles::region;
use crate::pattern::Pattern;
use crate::stage::{Inlet, REPLAYED_SLOTS, Region};
use crate::work::{Id, Work, ZERO_BYTES};

/// Each 64 columns of an epilogue's operands take a whole message, so past this they are not fused.
const MAX_COLUMNS_WITH_OPERANDS: usize = 1 << 18;

/// Where an element of one matrix of a batch is.
pub(super) fn locate(view: &View, batch: usize, row: usize, column: usize) -> usize {
    let ([height, width], [down, _]) = view.inner();
    view.locate(batch * height * width) + row * down + column
}

impl Tiled<'_> {
    /// A slot holds some steps of one tile. What A does not fill is garbage, and so are its sums.
    pub(super) fn a_inlet(&self) -> Inlet {
        let Tiling { problem, rows, slot_steps, .. } = &self.tiling;
        let (row_words, step_words) = (problem.row_bytes()[0] / 4, self.tiling.step_bytes() / 4);
        let missing = problem.step_depth.saturating_sub(problem.k) * problem.a.size() / 4;
        let row = Pattern::run(0, row_words - missing).times(*slot_steps, step_words);
        let read = match problem.odd[0] {
            true => Pattern::run(0, slot_steps * step_words),
            false => {
                delivery(problem, slot_steps * step_words / row_words, row_words, problem.a.size())
            }
        };
        Inlet::Slots {
            write: row.times(problem.m.min(*rows), row_words).simplified(),
            read,
            replay: 1,
        }
    }

    /// For odd rows: the windows of the first step of the tile that computes `rows`, and of its last.
    pub(super) fn a_windows(&self, batch: usize, rows: &Range<usize>) -> Option<[Windows<'_>; 2]> {
        let (a, problem) = (&self.product.inputs[0], &self.tiling.problem);
        let (first_row, is_last) = (self.tiling.first_row(rows), rows.end == problem.m);
        let at = |column| Windows::new(a, locate(a, batch, first_row, column), is_last);
        problem.odd[0].then(|| [0, problem.k - problem.step_depth].map(at))
    }

    /// Every step of the tile that computes `rows`.
    pub(super) fn a_regions(&self, batch: usize, rows: &Range<usize>) -> Vec<Region> {
        let (a, tiling) = (&self.product.inputs[0], &self.tiling);
        let (height, steps) = (tiling.rows.min(tiling.problem.m), tiling.problem.steps());
        if let Some([first, last]) = self.a_windows(batch, rows) {
            return vec![first.region(height, steps - 1), last.region(height, 1)];
        }
        let top = locate(a, batch, tiling.first_row(rows), 0);
        runs_of_rows(a, top, height, tiling.slot_steps * tiling.problem.step_depth)
    }
}

/// `height` rows from element `top` on, a run of each at a time. The last run ends with its row.
fn runs_of_rows(view: &View, top: usize, height: usize, run: usize) -> Vec<Region> {
    let (([_, k], [down, _]), mut regions) = (view.inner(), Vec::new());
    if k >= run {
        regions.push(region(view, top, run, &[(height, down), (k / run, run)]));
    }
    if !k.is_multiple_of(run) {
        regions.push(region(view, top + k.saturating_sub(run), k.min(run), &[(height, down)]));
    }
    regions
}

impl Tiling {
    /// The bytes that a core receives down B's pipe for one tile.
    pub(super) fn panel_bytes(&self, product: &Product) -> usize {
        let message = self.rings.column;
        self.problem.steps() * message + product.epilogue.operand_bytes().next_multiple_of(message)
    }
}

/// Whether the epilogue's operands can follow B down its pipe, where they need whole rows of a tile.
pub(super) fn carries_operands(product: &Product) -> bool {
    let Product { problem, packs, epilogue, .. } = product;
    let is_packed = *packs || problem.packing.is_some();
    let by_column =
        (is_packed || problem.n >= TILE_COLUMNS) && problem.n <= MAX_COLUMNS_WITH_OPERANDS;
    // Only constants can be laid out to undo the memory tile's cutting of B into squares. A tile may
    // start at any column, and DMA at any word.
    let last = product.last_first_column();
    let is_carried = |port: &Port| {
        (is_packed || !problem.in_squares())
            && port.view.compact().elements() <= problem.n
            && (port.kind == Kind::Scalar && port.view.compact().elements() == 1
                || port.kind == Kind::Column && port.view.size() > 1 && port.view.is_words(last))
    };
    epilogue.operands.is_empty()
        || by_column && epilogue.operands[epilogue.constants..].iter().all(is_carried)
}

/// B, with the epilogue's operands for the same columns after each 64 columns of it.
pub(super) struct Panels<'a> {
    product: &'a Product<'a>,
    tiling: Tiling,
    /// What the operands that are not constants take of a tile's messages.
    tensor_words: usize,
    /// A constant B, and the epilogue's constants, in the order in which the cores take them.
    packed: Option<Id>,
    /// The bytes of that for each 64 columns.
    packed_bytes: usize,
    /// The bytes that a core receives for one tile.
    pub bytes: usize,
}

impl<'a> Panels<'a> {
    pub fn new(work: &mut Work, product: &'a Product, tiling: Tiling) -> Result<Self> {
        let (Product { packs, epilogue, .. }, problem) = (product, &tiling.problem);
        let (b_bytes, constant_bytes) =
            (problem.steps() * tiling.rings.column, epilogue.constant_bytes());
        let (bytes, operand_bytes) = (tiling.panel_bytes(product), epilogue.operand_bytes());
        // Whatever comes last fills up the message.
        let value_bytes =
            if operand_bytes == constant_bytes { bytes - b_bytes } else { constant_bytes };
        let packed_bytes = if *packs { b_bytes + value_bytes } else { value_bytes };
        let b = product.b();
        let tensor_words = (bytes - b_bytes - value_bytes) / 4;
        let mut panels = Self { product, tiling, tensor_words, packed: None, packed_bytes, bytes };
        if packed_bytes == 0 {
            return Ok(panels);
        }
        let batches = if *packs { problem.batches } else { 1 };
        let mut packed =
            Vec::with_capacity(batches * problem.n.div_ceil(TILE_COLUMNS) * packed_bytes);
        for batch in 0..batches {
            for start in (0..problem.n).step_by(TILE_COLUMNS) {
                let (first_column, mut values) = (product.first_column(start), Vec::new());
                epilogue.pack_constants(work, first_column, &mut values);
                values.resize(value_bytes, 0);
                if *packs {
                    Panel { b, batch, first_column }.pack(
                        work,
                        problem,
                        None,
                        &panels.runs(),
                        &mut packed,
                    );
                } else if problem.in_squares() && !problem.odd[1] && problem.packing.is_none() {
                    // These pass through the memory tile's pattern for B, which this undoes.
                    let row_words = TILE_COLUMNS * b.size() / 4;
                    values = delivery(problem, value_bytes / 4 / row_words, row_words, b.size())
                        .scatter(&values);
                }
                packed.extend(values);
            }
        }
        panels.packed = Some(work.bytes(&work[b.tensor].name.clone(), packed)?);
        Ok(panels)
    }

    /// The rows of all steps. The last step's repeated terms meet rows of zeros, which take a
    /// descriptor of their own unless the cores make them.
    fn runs(&self) -> [Run; 2] {
        let (problem, [rows, _]) = (self.tiling.problem, self.product.b().inner().0);
        let (last, depth) = (problem.last_terms(), problem.step_depth);
        if problem.drops_repeated_terms() {
            return [(0..rows, problem.steps() * depth - rows), (rows..rows, 0)];
        }
        let whole_steps = if last.start == 0 { problem.steps() } else { problem.steps() - 1 };
        let before = (whole_steps * depth).min(rows);
        if !(problem.in_squares() || self.product.packs) && last.start > 0 {
            return [(0..before, 0), (problem.k - depth..rows, problem.k - rows)];
        }
        [(0..before, last.start), (before..rows, problem.steps() * depth - rows - last.start)]
    }

    pub fn inlet(&self) -> Inlet {
        let (message, replay) = (self.tiling.rings.column, self.tiling.replay);
        let slot_bytes = if replay > 1 { self.bytes / REPLAYED_SLOTS } else { message };
        if !self.product.packs
            && !self.tiling.problem.odd[1]
            && self.tiling.problem.packing.is_none()
        {
            return weights::inlet(&self.tiling.problem, self.product.b(), slot_bytes, replay);
        }
        let whole = Pattern::run(0, slot_bytes / 4);
        Inlet::Slots { write: whole.clone(), read: whole, replay }
    }

    /// For odd rows: the windows of the first step from a column on, and of the last.
    pub fn windows(&self, batch: usize, column: usize) -> Option<[Windows<'_>; 2]> {
        let (b, problem) = (self.product.b(), &self.tiling.problem);
        let at = |row| Windows::new(b, locate(b, batch, row, column), row > 0);
        problem.odd[1].then(|| [0, problem.k - problem.step_depth].map(at))
    }

    /// Everything for the tile that computes the columns from `start` on.
    pub fn regions(&self, work: &mut Work, batch: usize, start: usize) -> Result<Vec<Region>> {
        let (product, mut panel) = (self.product, start / TILE_COLUMNS);
        let (first_column, mut regions) = (product.first_column(start), Vec::new());
        if product.packs {
            panel += batch * product.problem.n.div_ceil(TILE_COLUMNS);
        } else if let Some(packing) = &product.problem.packing {
            regions.push(packed::region(
                product.b().tensor,
                packing,
                panel..panel + 1,
                0..packing.steps(),
            ));
        } else if let Some([first, last]) = self.windows(batch, first_column) {
            let (steps, depth) = (self.tiling.problem.steps(), self.tiling.problem.step_depth);
            regions = vec![first.region((steps - 1) * depth, 1), last.region(depth, 1)];
        } else if product.problem.method == Method::BlockParts {
            let columns = product.b().permuted(&[0, 2, 1]);
            let top = locate(&columns, batch, first_column, 0);
            regions = runs_of_rows(&columns, top, TILE_COLUMNS, self.tiling.problem.step_depth);
        } else {
            regions = Panel { b: product.b(), batch, first_column }.regions(work, &self.runs())?;
        }
        if let Some(tensor) = self.packed {
            let words = self.packed_bytes / 4;
            regions.push(Region { tensor, pattern: Pattern::run(panel * words, words) });
        }
        let (tensors, mut left) =
            (&product.epilogue.operands[product.epilogue.constants..], self.tensor_words);
        for (index, port @ Port { kind, view, .. }) in tensors.iter().enumerate() {
            let columns = first_column..product.problem.n.min(first_column + TILE_COLUMNS);
            let columns = if *kind == Kind::Scalar { 0..1 } else { columns };
            let valid = region(view, view.offset + columns.start, columns.len(), &[]);
            let whole =
                if index + 1 == tensors.len() { left } else { Epilogue::bytes(port, 1) / 4 };
            let zeros = whole - valid.pattern.words();
            regions.push(valid);
            for done in (0..zeros).step_by(ZERO_BYTES / 4) {
                let pattern = Pattern::run(0, (zeros - done).min(ZERO_BYTES / 4));
                regions.push(Region { tensor: work.zeros()?, pattern });
            }
            left -= whole;
        }
        Ok(regions)
    }
}
