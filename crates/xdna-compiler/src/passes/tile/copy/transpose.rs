//! Transposes short runs in the cores, so that DMA reads and writes long ones.
//!
//! A tile is a matrix of such runs. Its rows follow the output's innermost axis, and its columns
//! the source's, for one index or more of a third axis.

use super::{Move, Way};
use crate::core_memory::{BANK, FREE};
use crate::lanes::VECTOR_BYTES;
use crate::passes::tile::deal::{Demand, Grid};
use crate::passes::tile::job::{Job, Rows, fill};
use crate::passes::tile::tiles::{Tiles, Walk, piece, word_period};
use crate::pattern::Pattern;
use crate::script::Step;

/// For runs of 1, 2, 4, 8 and 16 bytes, the shuffle that interleaves the low halves of two vectors
/// (documented by their names: llvm-aie `aie2p_enums.h` at 3ec7f3f4).
const INTERLEAVE: [u32; 5] = [20, 18, 16, 14, 12];
/// The bytes of a run at which DDR is at its quickest, and the most that a descriptor's loop holds.
const GOOD_RUN: usize = 64;
const MAX_RUN: usize = 2 << 10;
/// The most columns of a matrix that a descriptor can count when it is one of several.
const MAX_BATCHED_COLUMNS: usize = 512;
/// Roughly what all passes take, in bytes a cycle.
const RATE: usize = 6;

/// Whether runs of so many bytes can be transposed.
pub(super) fn takes(run: usize) -> bool {
    run.is_power_of_two() && (run.ilog2() as usize) < INTERLEAVE.len()
}

/// Transposes 64 rows of so many elements of `size` bytes at the first address. It spoils the second.
pub(crate) fn transpose_64_rows(arrays: [u32; 2], columns: usize, size: usize) -> Step {
    let (half, mode) = (32 * columns * size, INTERLEAVE[size.ilog2() as usize]);
    Step::call("transpose", [arrays[0], arrays[1], half as u32, mode, 6])
}

/// `movement` is in bytes. The source's rows start on words, and its border only fills up the last
/// word of each row of the output.
pub(super) fn plan(movement: &Move, across: usize, columns: u8) -> Way {
    let (source, target) = (&movement.pieces[0].source, &movement.output);
    let shape = &source.shape;
    let (last, total) = (shape.len() - 1, shape.iter().product());
    let (unit, down) = (shape[last], last - 1);
    let grid = Grid::for_demand(Demand::moving(total, total / RATE), columns);
    let most = grid.share(total, BANK as usize).next_power_of_two().max(GOOD_RUN * GOOD_RUN);
    let granule = word_period(unit);
    // Short rows that follow each other in the source are one long run, unless matrices take turns.
    let is_one_run = source.strides[down] == shape[across] * unit
        && shape[across] * unit < GOOD_RUN
        && shape[down] * unit >= GOOD_RUN;
    let others = (0..down).filter(|&axis| axis != across && !is_one_run);
    let batch = others.max_by_key(|&axis| shape[axis]);

    // The rows are a power of two: enough for a good run, or more if they are short.
    let row = (shape[across] * unit).next_multiple_of(if is_one_run { 4 } else { VECTOR_BYTES });
    let tallest = (most / row).clamp(GOOD_RUN / unit, MAX_RUN / unit);
    let mut extent = vec![1; shape.len()];
    extent[last] = unit;
    extent[down] = shape[down].min(1 << tallest.ilog2());
    let height = extent[down].next_power_of_two().max(granule);
    let widest = most / height / unit;
    extent[across] = piece(shape[across], widest.min(MAX_RUN / unit), granule);
    if let Some(axis) = batch.filter(|_| extent[across] <= MAX_BATCHED_COLUMNS) {
        extent[axis] = piece(shape[axis], widest / extent[across].next_multiple_of(granule), 1);
    }

    let job = |tiles: &Tiles| {
        let (rows, columns) = (tiles.extent[down], tiles.extent[across]);
        let (matrices, width) =
            (batch.map_or(1, |at| tiles.extent[at]), columns.next_multiple_of(granule));
        let bytes = matrices * width * unit;
        let halves_on_vectors = (height / 2 * bytes).is_multiple_of(VECTOR_BYTES);
        let pitch = if halves_on_vectors { bytes } else { bytes.next_multiple_of(VECTOR_BYTES) };
        let (mut job, arrays) = (Job::new(tiles), [FREE + BANK, FREE]);
        let fetched = Walk::of(
            source,
            tiles,
            columns * unit,
            &Vec::from_iter(batch.into_iter().chain([down])),
        );
        let border = movement.border.filter(|_| !rows.is_multiple_of(granule));
        job.intake.extend(border.map(|word| fill(arrays[0], height * pitch, word)));
        job.read_rows(vec![fetched], arrays[0], Rows { count: rows, bytes, pitch });
        let (half, mode, passes) =
            (height / 2 * pitch, INTERLEAVE[unit.ilog2() as usize], height.ilog2());
        job.work.push(Step::call("transpose", [arrays[0], arrays[1], half as u32, mode, passes]));
        job.cycles = height * pitch / RATE;
        let line = height * unit / 4;
        let valid = Pattern::run(0, (rows * unit).div_ceil(4)).times(columns, line);
        let stored = Walk::of(
            target,
            tiles,
            rows * unit,
            &Vec::from_iter([across].into_iter().chain(batch)),
        );
        let result = arrays[passes as usize % 2];
        job.write_part(stored, result, height * bytes, valid.times(matrices, width * line));
        job
    };
    (grid, Tiles::cover(shape, &extent).iter().map(job).collect())
}
