//! Transposes short runs in the cores, so that DMA reads and writes long ones.
//!
//! A tile is a matrix of such runs. Its rows follow the output's innermost axis, and its columns
//! the source's, for one index or more of a third axis.

use super::{Way, deal};
use crate::core_memory::{BANK, FREE};
use crate::error::Result;
use crate::lanes::VECTOR_BYTES;
use crate::maps::crew::{Crew, Demand};
use crate::maps::job::{Job, Rows};
use crate::maps::task::{Move, Piece};
use crate::maps::tiles::{Tiles, View, piece, word_period};
use crate::pattern::Pattern;
use crate::plan::Context;
use crate::script::Step;
use crate::stage::Stage;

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

/// `None` unless `movement`, which is in bytes, permutes the axes of a tensor of short runs.
pub(super) fn stages(
    context: &mut Context,
    movement: &Move,
    size: usize,
) -> Result<Option<Vec<Stage>>> {
    let Some(order) = permutation(context, movement) else { return Ok(None) };
    let (shape, mut source) = (&movement.shape, movement.pieces[0].source.clone());
    let (unit, down, across) = (shape[shape.len() - 1], shape.len() - 2, order[order.len() - 2]);
    // Rows that are not whole words are padded on the way in, and cut on the way out.
    let aligned = |axis: usize| shape[axis].next_multiple_of(word_period(unit));
    let like = context.work[movement.output].clone();
    let mut temporary = |rows: usize, length: usize| {
        let shape = [rows, length * unit / size];
        (context.work.tensor(&like.name, like.dtype, &shape), shape)
    };
    let matrix = |axis: usize| [like.bytes() / (shape[axis] * unit), shape[axis] * unit / size];
    let (mut before, mut after, mut target) = (None, None, movement.target());
    if aligned(across) != shape[across] {
        let (narrow, (padded, wide)) =
            (matrix(across), temporary(matrix(across)[0], aligned(across)));
        let whole =
            Move::of(View::dense(source.tensor, &narrow, size), &narrow, padded, movement.origin);
        before = Some(whole.padded(&[[0, 0], [0, wide[1] - narrow[1]]], 0));
        source.tensor = padded;
        for &axis in &order[..order.len() - 2] {
            source.strides[axis] = source.strides[axis] / shape[across] * aligned(across);
        }
    }
    if aligned(down) != shape[down] {
        let (narrow, (padded, wide)) = (matrix(down), temporary(matrix(down)[0], aligned(down)));
        after = Some(Move::of(
            View::dense(padded, &wide, size),
            &narrow,
            movement.output,
            movement.origin,
        ));
        target = View::dense(padded, &[&shape[..down], &[aligned(down), unit]].concat(), 1);
    }
    let mut all = Vec::new();
    if let Some(padding) = before {
        all.extend(super::stages(context, &padding)?);
    }
    let way = plan(shape, &source, &target, across, context.options.columns);
    all.extend(deal(context, movement, way)?);
    if let Some(cutting) = after {
        all.extend(super::stages(context, &cutting)?);
    }
    Ok(Some(all))
}

/// The axes in the order of the source, if this module takes the move.
fn permutation(context: &Context, movement: &Move) -> Option<Vec<usize>> {
    let [Piece { shape, source, .. }] = &movement.pieces[..] else { return None };
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(source.strides[axis]));
    let dense = |bytes, &axis: &usize| (source.strides[axis] == bytes).then(|| bytes * shape[axis]);
    let is_whole =
        order.iter().rev().try_fold(1, dense) == Some(context.work[source.tensor].bytes());
    let unit = shape[shape.len() - 1];
    let is_short = unit.is_power_of_two() && (unit.ilog2() as usize) < INTERLEAVE.len();
    (is_whole && is_short && *shape == movement.shape && shape.len() > 2).then_some(order)
}

fn plan(shape: &[usize], source: &View, target: &View, across: usize, columns: u8) -> Way {
    let (last, total) = (shape.len() - 1, shape.iter().product());
    let (unit, down) = (shape[last], last - 1);
    let crew = Crew::for_demand(Demand::moving(total, total / RATE), columns);
    let most = crew.share(total, BANK as usize).next_power_of_two().max(GOOD_RUN * GOOD_RUN);
    let granule = word_period(unit);
    let batch = (0..down).filter(|&axis| axis != across).max_by_key(|&axis| shape[axis]);

    // The rows are a power of two: enough for a good run, or more if they are short.
    let row = (shape[across] * unit).next_multiple_of(VECTOR_BYTES);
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
        let fetched =
            source.walk(tiles, columns * unit, &Vec::from_iter(batch.into_iter().chain([down])));
        job.read_rows(vec![fetched], arrays[0], Rows { count: rows, bytes, pitch });
        let (half, mode, passes) =
            (height / 2 * pitch, INTERLEAVE[unit.ilog2() as usize], height.ilog2());
        job.work.push(Step::call("transpose", [arrays[0], arrays[1], half as u32, mode, passes]));
        job.cycles = height * pitch / RATE;
        let line = height * unit / 4;
        let valid = Pattern::run(0, (rows * unit).div_ceil(4)).times(columns, line);
        let stored =
            target.walk(tiles, rows * unit, &Vec::from_iter([across].into_iter().chain(batch)));
        let result = arrays[passes as usize % 2];
        job.write_part(stored, result, height * bytes, valid.times(matrices, width * line));
        job
    };
    (crew, Tiles::cover(shape, &extent).iter().map(job).collect())
}
