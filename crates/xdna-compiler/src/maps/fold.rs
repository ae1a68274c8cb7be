//! The stages of a fold. Each tap of a tile is a row of a block, which is reduced downwards.

use super::block;
use super::crew::{Crew, Demand};
use super::job::{Job, ROW_CYCLES, Rows};
use super::task::Fold;
use super::tiles::{Tiles, View, piece};
use crate::error::Result;
use crate::lanes::{Expression, Kind, LANES};
use crate::plan::Context;
use crate::stage::Stage;

/// The most taps of which a core holds a vector each, staged and widened. It is a 7x7 window.
pub(super) const MAX_TAPS: usize = 49;
/// The most rows of taps that one chain of descriptors fetches.
const MAX_CHAINED: usize = 6;
/// More elements than a core holds.
const MAX_COLUMNS: usize = 32 << 10;

pub(super) fn stages(context: &mut Context, fold: &Fold) -> Result<Vec<Stage>> {
    let Fold { phase, shape, source, taps: [outer, inner], output, .. } = fold;
    let (dtype, out_size) = (context.work[source.tensor].dtype, context.work[*output].dtype.size());
    let (size, taps, last) = (dtype.size(), outer.0 * inner.0, shape.len() - 1);
    let program = |columns: usize| {
        let mut expression = Expression::new(columns);
        let x = expression.input(dtype, Kind::Block);
        let result = phase.apply(&mut expression, x, |expression, terms| {
            let reduction = phase.reduction;
            let start = expression.constant(reduction.state_type(), reduction.identity());
            expression.down(reduction, start, terms)
        });
        let result = expression.output(result);
        let emitted = block::emit(&expression, taps, taps * expression.pitch() * size)?;
        Some((emitted.address(x), emitted.address(result), emitted))
    };
    let name = super::name(context.work, [fold.origin], &[*output]);
    let unfit = || super::unfit(&name);
    let fits = |vectors: usize| program(vectors * LANES).is_some();
    let most = block::greatest(MAX_COLUMNS / LANES, fits).ok_or_else(unfit)? * LANES;

    let elements: usize = shape.iter().product();
    let cycles = program(most).ok_or_else(unfit)?.2.cycles as usize + taps * ROW_CYCLES;
    let demand = Demand {
        read_bytes: elements * taps * size,
        tiles: elements.div_ceil(LANES),
        ..Demand::moving(elements * out_size, cycles * elements / most)
    };
    let crew = Crew::for_demand(demand, context.options.columns);
    let most = crew.share(elements, most).next_multiple_of(LANES);
    // A tile is some of a row, for some indices of the longest other axis.
    let axis = (0..last).max_by_key(|&axis| shape[axis]).expect("a fold has an outer axis");
    let mut extent = vec![1; shape.len()];
    extent[last] = piece(shape[last], most, LANES);
    extent[axis] = piece(shape[axis], most / extent[last], 1);
    let columns = extent[axis] * extent[last];
    let (from, to, emitted) = program(columns).ok_or_else(unfit)?;

    let target = View { offset: fold.skipped * out_size, ..View::dense(*output, shape, out_size) };
    let job = |tiles: &Tiles| {
        let (mut job, run) = (Job::new(tiles), tiles.extent[last]);
        let chained = if outer.0 <= MAX_CHAINED { outer.0 } else { 1 };
        let walks = (0..chained).map(|first| {
            let mut walk = source.walk(tiles, run * size, &[axis]);
            let row = walk.region.pattern.times(inner.0, inner.1 / 4);
            walk.region.pattern = row.times(outer.0 / chained, outer.1 / 4);
            walk.region.pattern.offset += first * outer.1 / 4;
            walk
        });
        let (bytes, pitch) =
            (tiles.extent[axis] * run * size, columns.next_multiple_of(LANES) * size);
        job.read_rows(walks.collect(), from, Rows { count: taps, bytes, pitch });
        block::compute(&mut job, &emitted);
        job.write(target.walk(tiles, run * out_size, &[axis]), to);
        job
    };
    let jobs: Vec<Job> = Tiles::cover(shape, &extent).iter().map(job).collect();
    crew.stages(&name, &jobs)?.ok_or_else(unfit)
}
