//! The stages of a fold. Each tap of a tile is a row of a block, which is reduced downwards.

use super::Context;
use super::body::Downwards;
use super::deal::{Demand, Grid};
use super::job::{Job, ROW_CYCLES, Rows};
use super::memory::greatest;
use super::tiles::{Tiles, Walk, piece};
use crate::error::Result;
use crate::ir::tensor::{Node, Phase};
use crate::ir::view::View;
use crate::lanes::LANES;
use crate::stage::Stage;

/// The most taps of which a core holds a vector each, staged and widened. It is a 7x7 window.
pub(crate) const MAX_TAPS: usize = 49;
/// The most rows of taps that one chain of descriptors fetches.
const MAX_CHAINED: usize = 6;
/// More elements than a core holds.
const MAX_COLUMNS: usize = 32 << 10;

pub(super) fn stages(context: &Context, node: &Node, phase: &Phase) -> Result<Option<Vec<Stage>>> {
    let Some((grid, jobs)) = plan(node, phase, context.options.columns) else { return Ok(None) };
    let name = super::name(context.work, std::slice::from_ref(node), &[&node.output]);
    grid.stages(&name, &jobs)
}

fn plan(node: &Node, phase: &Phase, columns_of_cores: u8) -> Option<(Grid, Vec<Job>)> {
    let (input, target) = (&node.inputs[0], &node.output);
    let [outer, inner] =
        [0, 1].map(|axis| (input.shape[axis], input.strides[axis] * input.size() / 4));
    let (shape, taps, last) = (&target.shape, outer.0 * inner.0, target.rank() - 1);
    let source =
        View { shape: shape.clone(), strides: input.strides[2..].to_vec(), ..input.clone() };
    let pitch = |columns: usize| columns.next_multiple_of(LANES) * source.size();
    let program = |columns| Downwards::new(phase, input, [taps, columns], taps * pitch(columns));
    let most = greatest(MAX_COLUMNS / LANES, |vectors| program(vectors * LANES).is_some())? * LANES;

    let elements = target.elements();
    let cycles = program(most)?.emitted.cycles as usize + taps * ROW_CYCLES;
    let demand = Demand {
        read_bytes: elements * taps * source.size(),
        tiles: elements.div_ceil(LANES),
        ..Demand::moving(elements * target.size(), cycles * elements / most)
    };
    let grid = Grid::for_demand(demand, columns_of_cores);
    let most = grid.share(elements, most).next_multiple_of(LANES);
    // A tile is some of a row, for some indices of the longest other axis.
    let axis = (0..last).max_by_key(|&axis| shape[axis])?;
    let mut extent = vec![1; shape.len()];
    extent[last] = piece(shape[last], most, LANES);
    extent[axis] = piece(shape[axis], most / extent[last], 1);
    let columns = extent[axis] * extent[last];
    let Downwards { emitted, from, to } = program(columns)?;

    let job = |tiles: &Tiles| {
        let (mut job, run) = (Job::new(tiles), tiles.extent[last]);
        let chained = if outer.0 <= MAX_CHAINED { outer.0 } else { 1 };
        let walks = (0..chained).map(|first| {
            let mut walk = Walk::of(&source, tiles, run * source.size(), &[axis]);
            let row = walk.region.pattern.times(inner.0, inner.1);
            walk.region.pattern = row.times(outer.0 / chained, outer.1);
            walk.region.pattern.offset += first * outer.1;
            walk
        });
        let bytes = tiles.extent[axis] * run * source.size();
        job.read_rows(walks.collect(), from, Rows { count: taps, bytes, pitch: pitch(columns) });
        job.compute(&emitted);
        job.write(Walk::of(target, tiles, run * target.size(), &[axis]), to);
        job
    };
    Some((grid, Tiles::cover(shape, &extent).iter().map(job).collect()))
}
