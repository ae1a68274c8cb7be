//! Brings a streamed product's operands from DDR to the cores.

use std::ops::Range;

use super::tiling::Tiling;
use crate::error::Result;
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::passes::tile::body::Port;
use crate::passes::tile::product::weights::{self, Panel, Run, delivery};
use crate::passes::tile::product::{Epilogue, Problem, Product, TILE_COLUMNS};
use crate::passes::tile::tiles::region;
use crate::pattern::Pattern;
use crate::stage::{Inlet, REPLAYED_SLOTS, Region};
use crate::work::{Id, Work};

/// Each 64 columns of an epilogue's operands take a whole message, so past this they are not fused.
const MAX_COLUMNS_WITH_OPERANDS: usize = 1 << 18;

/// Some rows and columns of one matrix of a batch.
pub(super) fn block(
    view: &View,
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
) -> Region {
    let ([height, width], [down, _]) = view.inner();
    let first = view.locate(batch * height * width) + rows.start * down + columns.start;
    region(view, first, columns.len(), &[(rows.len(), down)])
}

/// A slot holds one step of one tile. What A does not fill is garbage, and so are its sums.
pub(super) fn a_inlet(tiling: &Tiling) -> Inlet {
    let (problem, row_words) = (&tiling.problem, tiling.row_bytes() / 4);
    let row = Pattern::run(0, problem.k.min(problem.step_depth()) * problem.a.size() / 4);
    Inlet::Slots {
        write: row.times(tiling.rows.min(problem.m), row_words),
        read: delivery(
            problem,
            tiling.step_bytes() / tiling.row_bytes(),
            row_words,
            problem.a.size(),
        ),
        replay: 1,
    }
}

/// Every step of the tile that computes `rows`.
pub(super) fn a_regions(
    tiling: &Tiling,
    a: &View,
    batch: usize,
    rows: &Range<usize>,
) -> Vec<Region> {
    let Problem { m, k, .. } = tiling.problem;
    let (depth, first) = (tiling.problem.step_depth(), tiling.first_row(rows));
    let rows = first..first + tiling.rows.min(m);
    let mut regions = Vec::new();
    if k >= depth {
        let Region { tensor, pattern } = block(a, batch, rows.clone(), 0..depth);
        regions.push(Region { tensor, pattern: pattern.times(k / depth, tiling.row_bytes() / 4) });
    }
    if !k.is_multiple_of(depth) {
        regions.push(block(a, batch, rows, k.saturating_sub(depth)..k));
    }
    regions
}

/// Whether the epilogue's operands can follow B down its pipe, where they need whole rows of a tile.
pub(super) fn carries_operands(product: &Product) -> bool {
    let Product { problem, packs, epilogue, .. } = product;
    let by_column = (*packs || problem.n >= TILE_COLUMNS) && problem.n <= MAX_COLUMNS_WITH_OPERANDS;
    // Only constants can be laid out to undo the memory tile's cutting of B into squares. A tile may
    // start at any even column, and DMA at any word.
    let is_carried = |port: &Port| {
        (*packs || !problem.in_squares())
            && port.view.compact().elements() <= problem.n
            && (port.kind == Kind::Scalar && port.view.compact().elements() == 1
                || port.kind == Kind::Column && port.view.size() > 1)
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
    pub replay: usize,
}

impl<'a> Panels<'a> {
    pub fn new(work: &mut Work, product: &'a Product, tiling: Tiling) -> Result<Self> {
        let (Product { problem, packs, epilogue, .. }, message) = (product, tiling.rings.column);
        let (b_bytes, constant_bytes) = (problem.steps() * message, epilogue.constant_bytes());
        let operand_bytes: usize =
            epilogue.operands.iter().map(|port| Epilogue::bytes(port, 1)).sum();
        let bytes = b_bytes + operand_bytes.next_multiple_of(message);
        // Whatever comes last fills up the message.
        let value_bytes =
            if operand_bytes == constant_bytes { bytes - b_bytes } else { constant_bytes };
        let packed_bytes = if *packs { b_bytes + value_bytes } else { value_bytes };
        let (b, [down, _]) = (product.b(), product.b().inner().1);
        let long_rows = down * b.size() / 4 > xdna_array::TileKind::Shim.limits().step as usize;
        let replay = if long_rows && !packs { 1 } else { tiling.replay(bytes) };
        let tensor_words = (bytes - b_bytes - value_bytes) / 4;
        let mut panels =
            Self { product, tiling, tensor_words, packed: None, packed_bytes, bytes, replay };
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
                } else if problem.in_squares() {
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

    /// The rows of all steps. The last step's repeated terms meet rows of zeros.
    fn runs(&self) -> [Run; 2] {
        let (problem, [rows, _]) = (self.tiling.problem, self.product.b().inner().0);
        let (last, depth) = (problem.last_terms(), problem.step_depth());
        let whole_steps = if last.start == 0 { problem.steps() } else { problem.steps() - 1 };
        let before = (whole_steps * depth).min(rows);
        [(0..before, last.start), (before..rows, problem.steps() * depth - rows - last.start)]
    }

    pub fn inlet(&self) -> Inlet {
        let (message, replay) = (self.tiling.rings.column, self.replay);
        let slot_bytes = if replay > 1 { self.bytes / REPLAYED_SLOTS } else { message };
        if !self.product.packs {
            return weights::inlet(&self.tiling.problem, self.product.b(), slot_bytes, replay);
        }
        let whole = Pattern::run(0, slot_bytes / 4);
        Inlet::Slots { write: whole.clone(), read: whole, replay }
    }

    /// Everything for the tile that computes the columns from `start` on.
    pub fn regions(&self, work: &mut Work, batch: usize, start: usize) -> Result<Vec<Region>> {
        let (product, mut panel) = (self.product, start / TILE_COLUMNS);
        let (first_column, mut regions) = (product.first_column(start), Vec::new());
        if product.packs {
            panel += batch * product.problem.n.div_ceil(TILE_COLUMNS);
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
            if zeros > 0 {
                regions.push(Region { tensor: work.zeros()?, pattern: Pattern::run(0, zeros) });
            }
            left -= whole;
        }
        Ok(regions)
    }
}
