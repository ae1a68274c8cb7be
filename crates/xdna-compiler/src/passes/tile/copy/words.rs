//! Moves whole words by the patterns of DMA alone. The cores pass them on as they come.

use std::cmp::Reverse;

use xdna_array::TileKind;

use super::{Move, Piece, Way};
use crate::core_memory::{BANK, FREE};
use crate::ir::view::View;
use crate::passes::tile::deal::{Demand, Grid};
use crate::passes::tile::job::{Job, fill};
use crate::passes::tile::tiles::{Tiles, Walk, piece};

/// Tiles of this size are as quick as larger ones.
const AMPLE_BYTES: usize = 2 << 10;

/// `movement` is in bytes, and whole words.
pub(super) fn plan(movement: &Move, columns: u8) -> Way {
    let (target, total) = (&movement.output, movement.output.elements());
    let grid = Grid::for_demand(Demand::moving(total, 0), columns);
    let most = grid.share(total, BANK as usize).max(AMPLE_BYTES);
    let mut jobs = Vec::new();
    for Piece { start, source } in &movement.pieces {
        let (target, shape) = (target.at(start), &source.shape);
        let (extent, axes) = tile(shape, &[source, &target], most);
        for tiles in Tiles::cover(shape, &extent) {
            let (mut job, run) = (Job::new(&tiles), tiles.extent[shape.len() - 1]);
            job.read(vec![Walk::of(source, &tiles, run, &axes)], FREE);
            job.write(Walk::of(&target, &tiles, run, &axes), FREE);
            jobs.push(job);
        }
    }
    let Some(word) = movement.border else { return (grid, jobs) };
    for (start, shape) in borders(&target.shape, &movement.pieces[0]) {
        let target = target.at(&start);
        let (extent, axes) = tile(&shape, &[&target], most);
        for tiles in Tiles::cover(&shape, &extent) {
            let mut job = Job::new(&tiles);
            job.setup.push(fill(FREE, tiles.extent.iter().product(), word));
            job.write(Walk::of(&target, &tiles, tiles.extent[shape.len() - 1], &axes), FREE);
            jobs.push(job);
        }
    }
    (grid, jobs)
}

/// The start and shape of boxes that cover all of `shape` but `inside`.
fn borders(shape: &[usize], inside: &Piece) -> Vec<(Vec<usize>, Vec<usize>)> {
    let mut boxes = Vec::new();
    for axis in 0..shape.len() {
        let (before, end) = (inside.start[axis], inside.start[axis] + inside.source.shape[axis]);
        for (first, length) in [(0, before), (end, shape[axis] - end)] {
            let start = [&inside.start[..axis], &[first]].concat();
            let size = [&inside.source.shape[..axis], &[length], &shape[axis + 1..]].concat();
            boxes.extend((length > 0).then_some((start, size)));
        }
    }
    boxes
}

/// The extent of tiles of at most `most` bytes that one descriptor of each view can hold, and the
/// axes that they span besides the last, innermost first.
fn tile(shape: &[usize], views: &[&View], most: usize) -> (Vec<usize>, Vec<usize>) {
    let (limits, last) = (TileKind::Shim.limits(), shape.len() - 1);
    let steps = 1..=4 * limits.step as usize;
    let is_reachable = |axis: usize| views.iter().all(|view| steps.contains(&view.strides[axis]));
    let grow = |axes: &[usize]| {
        let (mut extent, axes) = (vec![1; shape.len()], &axes[..axes.len().min(limits.dims - 1)]);
        extent[last] = piece(shape[last], most, 4);
        for (at, &axis) in axes.iter().enumerate() {
            let room = most / extent.iter().product::<usize>();
            let is_outermost = at + 1 == axes.len();
            let room = if is_outermost { room } else { room.min(limits.wrap as usize) };
            extent[axis] = piece(shape[axis], room, 1);
        }
        (extent, axes.to_vec())
    };
    let mut axes: Vec<usize> =
        (0..last).rev().filter(|&axis| shape[axis] > 1 && is_reachable(axis)).collect();
    let innermost = grow(&axes);
    axes.sort_by_key(|&axis| Reverse(shape[axis]));
    let (longest, bytes) = (grow(&axes), |extent: &[usize]| extent.iter().product::<usize>());
    if bytes(&innermost.0) >= bytes(&longest.0).min(AMPLE_BYTES) { innermost } else { longest }
}
