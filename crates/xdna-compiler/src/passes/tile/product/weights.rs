//! B, 64 columns at a time: packed if it is a constant, and otherwise cut by DMA.

use std::ops::Range;
use xdna_array::packing::{Codes, Packing, SIDE};

use xdna_graph::DType;

use super::{Problem, TILE_COLUMNS};
use crate::error::Result;
use crate::ir::tensor::Method;
use crate::ir::view::View;
use crate::lanes::Part;
use crate::passes::tile::tiles::region;
use crate::pattern::Pattern;
use crate::stage::{Inlet, Region};
use crate::work::Id;
use crate::work::Work;

/// Rows of B, and the rows of zeros after them.
pub(super) type Run = (Range<usize>, usize);

/// Whether B is a constant that keeps its size, roughly, when it is padded to whole steps and tiles.
pub(crate) fn packs(work: &Work, b: &View) -> bool {
    const SMALL: usize = 1 << 20;
    let [rows, columns] = b.inner().0;
    let depth = if b.size() == 1 { 128 } else { 64 };
    let each = rows.next_multiple_of(depth) * columns.next_multiple_of(TILE_COLUMNS);
    work[b.tensor].constant.is_some()
        && work[b.tensor].packing.is_none()
        && b.elements() / (rows * columns) * each <= SMALL + 2 * b.elements()
}

/// A matrix as packed weights, which it may be already. Otherwise it is a constant of BF16 or FP8.
pub(crate) fn in_panels(work: &mut Work, b: &View) -> Result<(Id, Packing)> {
    if let Some(packing) = work[b.tensor].packing {
        return Ok((b.tensor, packing));
    }
    let codes = match b.dtype {
        DType::Fp8E4M3 => Codes::Fp8E4M3,
        DType::Fp8E5M2 => Codes::Fp8E5M2,
        _ => Codes::Bf16,
    };
    let [depth, columns] = b.inner().0;
    let (packing, runs) =
        (Packing::plain(depth, columns, codes), [(0..depth, depth.next_multiple_of(SIDE) - depth)]);
    let mut packed = Vec::with_capacity(packing.bytes());
    for first_column in (0..columns).step_by(SIDE) {
        Panel { b, batch: 0, first_column }.pack_rows(work, b.size(), None, &runs, &mut packed);
    }
    Ok((work.bytes(&work[b.tensor].name.clone(), packed)?, packing))
}

/// 64 columns of one matrix of B.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub b: &'a View,
    pub batch: usize,
    pub first_column: usize,
}

impl Panel<'_> {
    fn corner(&self) -> usize {
        let ([rows, columns], [_, across]) = self.b.inner();
        self.b.locate(self.batch * rows * columns) + self.first_column * across
    }

    /// Appends `runs` of a constant, or of one part of it, as the cores take them. Columns past B's
    /// are zero.
    pub fn pack(
        &self,
        work: &Work,
        problem: &Problem,
        part: Option<Part>,
        runs: &[Run],
        packed: &mut Vec<u8>,
    ) {
        let (start, size) = (packed.len(), problem.b.size());
        let row_bytes = TILE_COLUMNS * size;
        self.pack_rows(work, size, part, runs, packed);
        if problem.method == Method::BlockParts {
            packed[start..].chunks_mut(TILE_COLUMNS * row_bytes).for_each(transpose_step);
        }
        for rows in packed[start..].chunks_mut(8 * row_bytes).filter(|_| problem.in_squares()) {
            let plain = rows.to_vec();
            for (at, target) in rows.chunks_mut(8 * size).enumerate() {
                target
                    .copy_from_slice(&plain[at % 8 * row_bytes + at / 8 * 8 * size..][..8 * size]);
            }
        }
    }

    /// The same as plain rows, of elements of `size` bytes.
    fn pack_rows(
        &self,
        work: &Work,
        size: usize,
        part: Option<Part>,
        runs: &[Run],
        packed: &mut Vec<u8>,
    ) {
        let value = work[self.b.tensor].constant.as_ref().expect("only a constant is packed");
        let ([_, columns], [down, across]) = self.b.inner();
        let width = columns.saturating_sub(self.first_column).min(TILE_COLUMNS);
        let (corner, row_bytes) = (self.corner(), TILE_COLUMNS * size);
        for (rows, zeros) in runs {
            let top = packed.len();
            packed.resize(top + (rows.len() + zeros) * row_bytes, 0);
            for (row, target) in
                rows.clone().zip(packed[top..].chunks_mut(row_bytes)).filter(|_| width > 0)
            {
                let (first, target) = (corner + row * down, &mut target[..width * size]);
                match part {
                    None if across == 1 => {
                        target.copy_from_slice(&value.bytes()[first * size..][..width * size])
                    }
                    None if size == 1 => gather::<1>(target, value.bytes(), first, across),
                    None => gather::<2>(target, value.bytes(), first, across),
                    Some(part) => {
                        for (column, target) in target.as_chunks_mut().0.iter_mut().enumerate() {
                            let number = match value.dtype() {
                                DType::Fp32 => f32::from_bits(value.bits(first + column * across)),
                                _ => value.get(first + column * across) as f32,
                            };
                            *target = (part.of(number) as u16).to_le_bytes();
                        }
                    }
                }
            }
        }
    }

    /// What DMA reads for `runs`, on their way through an [`inlet`].
    pub fn regions(&self, work: &mut Work, runs: &[Run]) -> Result<Vec<Region>> {
        let ([_, columns], [down, _]) = self.b.inner();
        let (width, mut regions) = (columns.min(TILE_COLUMNS), Vec::new());
        for (rows, zeros) in runs {
            if !rows.is_empty() {
                regions.push(region(
                    self.b,
                    self.corner() + rows.start * down,
                    width,
                    &[(rows.len(), down)],
                ));
            }
            if *zeros > 0 {
                let pattern = Pattern::run(0, zeros * width * self.b.size() / 4);
                regions.push(Region { tensor: work.zeros()?, pattern });
            }
        }
        Ok(regions)
    }
}

/// Transposes 64 x 64 elements of one or two bytes.
fn transpose_step(step: &mut [u8]) {
    let (plain, row_bytes) = (step.to_vec(), step.len() / TILE_COLUMNS);
    let column = if row_bytes == TILE_COLUMNS { gather::<1> } else { gather::<2> };
    for (first, row) in step.chunks_mut(row_bytes).enumerate() {
        column(row, &plain, first, TILE_COLUMNS);
    }
}

fn gather<const SIZE: usize>(target: &mut [u8], source: &[u8], first: usize, step: usize) {
    let (target, source) = (target.as_chunks_mut::<SIZE>().0, source.as_chunks::<SIZE>().0);
    let mut column = 0;
    // Tests pack whole models unoptimised, where iterators are several times slower.
    while column < target.len() {
        target[column] = source[first + column * step];
        column += 1;
    }
}

/// How a memory tile widens the rows of a B that is not packed to a tile's, `slot_bytes` at a time.
pub(super) fn inlet(problem: &Problem, b: &View, slot_bytes: usize, replay: usize) -> Inlet {
    let row_words = TILE_COLUMNS * b.size() / 4;
    let (rows, [columns]) = (slot_bytes / 4 / row_words, b.inner().0);
    let write = Pattern::run(0, columns.min(TILE_COLUMNS) * b.size() / 4).times(rows, row_words);
    Inlet::Slots {
        write: write.simplified(),
        read: delivery(problem, rows, row_words, b.size()),
        replay,
    }
}

/// How `rows` rows of `row_words` words, of elements of `size` bytes, go from a memory tile to the
/// cores: as they are, or as squares of 8 x 8.
pub(super) fn delivery(problem: &Problem, rows: usize, row_words: usize, size: usize) -> Pattern {
    if !problem.in_squares() {
        return Pattern::run(0, rows * row_words);
    }
    let side = 2 * size;
    Pattern::run(0, side)
        .times(8, row_words)
        .times(row_words / side, side)
        .times(rows / 8, 8 * row_words)
}
