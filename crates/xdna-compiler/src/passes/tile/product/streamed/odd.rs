//! Reads rows that do not start on words, with no pass through DDR to pad them.
//!
//! DMA steps by whole words. So it reads a *window* around each row, a little longer than the row,
//! and the core shifts the row out of that. The shifts repeat every four rows.

use xdna_array::TileKind;

use crate::ir::tensor::{Contraction, Method};
use crate::ir::view::View;
use crate::passes::tile::product::{BLOCK_FLOAT_DEPTH, BLOCK_TERMS};
use crate::passes::tile::product::{MAX_TILE_ROWS, TILE_COLUMNS};
use crate::passes::tile::word_period;
use crate::pattern::Pattern;
use crate::stage::Region;

/// The bytes by which a window is longer than its row.
pub(super) const SPARE_BYTES: usize = 16;

/// What a row of A must be a multiple of, to be read with no window. An exponent is shared among
/// eight terms, so block floats cannot be zeroed after the fact.
pub(crate) fn term_unit(method: Method, a: &View) -> usize {
    match method {
        Method::Exact => word_period(a.size()),
        Method::BlockFloat => BLOCK_FLOAT_DEPTH,
        Method::BlockParts => BLOCK_TERMS,
    }
}

/// Whether A, and B, must be padded or read through windows. Under parts, B is always padded.
pub(crate) fn odd_operands(method: Method, [a, b]: [&View; 2]) -> [bool; 2] {
    let is_ragged = !a.inner::<1>().0[0].is_multiple_of(term_unit(method, a));
    [a.has_odd_rows() || is_ragged, method != Method::BlockParts && b.has_odd_rows()]
}

/// Whether a product of `a` and `b` can read `operand`, which is one of them, through windows.
pub(crate) fn takes_odd_rows(product: &Contraction, [a, b]: [&View; 2], operand: &View) -> bool {
    let ([m, k], [depth, n]) = (a.inner().0, b.inner().0);
    let is_plain =
        product.window.is_none() && matches!(product.terms[..], [term] if term.part.is_none());
    // A descriptor steps over four rows at a time.
    let [down, across] = operand.inner().1;
    // One script serves all matrices of a batch, so their shifts must be equal.
    let mut batches = operand.axes().rev().skip(2);
    is_plain
        && m > MAX_TILE_ROWS
        && k == depth
        && k.min(n) >= 2 * TILE_COLUMNS
        && across == 1
        && down * operand.size() <= TileKind::Shim.limits().step as usize
        && operand.compact().shape == operand.shape
        && batches.all(|(count, stride)| count == 1 || operand.is_words(stride))
}

/// The windows around 64 elements of each row of a view, from one element on.
pub(super) struct Windows<'a> {
    view: &'a View,
    /// The first word of the first, and the bytes from there to its row.
    word: usize,
    lead: usize,
    /// The bytes between rows.
    stride: usize,
}

impl<'a> Windows<'a> {
    /// Windows start with their rows, unless they are `early`: the last then ends with its row, so
    /// that it does not leave the tensor.
    pub fn new(view: &'a View, first: usize, early: bool) -> Self {
        let (byte, stride) = (first * view.size(), view.inner::<2>().1[0] * view.size());
        let slack = SPARE_BYTES - byte % 4 - 3 * (stride % 4);
        let words = if early { slack / 4 } else { 0 };
        Self { view, word: byte / 4 - words, lead: byte % 4 + 4 * words, stride }
    }

    /// The bytes before rows 0 to 3 in their windows, as `@align_rows` takes them.
    pub fn shifts(&self) -> u32 {
        u32::from_le_bytes([0, 1, 2, 3].map(|row| (self.lead + row * (self.stride % 4)) as u8))
    }

    /// What DMA reads for a multiple of four rows, for each of `steps` sets of 64 columns.
    pub fn region(&self, rows: usize, steps: usize) -> Region {
        let row_words = TILE_COLUMNS * self.view.size() / 4;
        let pattern = Pattern::run(self.word, row_words + SPARE_BYTES / 4)
            .times(4, self.stride / 4)
            .times(rows / 4, self.stride)
            .times(steps, row_words);
        Region { tensor: self.view.tensor, pattern: pattern.simplified() }
    }
}
