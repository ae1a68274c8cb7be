//! Cuts each kernel into tiles, deals them to the cores, and so makes the stages of a schedule.
//!
//! Every kind of kernel gets its arithmetic from a [`body::Body`], and takes the tiling that
//! [`cost::Load`] finds quickest. Nearly all use the standard rings: each column of cores has an
//! eighth of the rows and its own pipe for them, and weights come along the rows of cores.

mod attention;
mod body;
mod columns;
mod copy;
mod cost;
mod deal;
mod fold;
mod job;
mod map;
mod memory;
mod patch;
mod pool;
mod product;
mod round;
mod rows;
mod tiles;
mod vector;

use xdna_graph::DType;
use xdna_graph::Quoted;

pub(crate) use self::copy::{Move, Piece};
pub(crate) use self::fold::MAX_TAPS;
pub(crate) use self::map::has_tiles;
pub(crate) use self::pool::pools_patches;
pub(crate) use self::product::{
    DEPTHWISE_LANES, MAX_TILE_ROWS, fills_border, odd_operands, packs, takes_odd_rows, term_unit,
};
pub(crate) use self::rows::{MAX_SCATTERED, prefers_descriptors};
pub(crate) use self::tiles::{piece, word_period};
use crate::error::{Error, Result};
use crate::ir::kernel::{Kernel, Readings};
use crate::ir::tensor::{Node, Operation};
use crate::ir::view::View;
use crate::options::Options;
use crate::program::Programs;
use crate::stage::Stage;
use crate::work::Work;

/// What tiling works with. It may add constants.
struct Context<'a> {
    work: &'a mut Work,
    options: &'a Options,
    programs: &'a mut Programs,
    readings: Readings,
    /// Whether the artifact has one kernel, which may then have any rings at no cost.
    is_alone: bool,
    /// The most columns of cores for a convolution.
    columns: u8,
}

/// The stages, and how many of the first only copy the states.
pub(crate) fn run(
    work: &mut Work,
    kernels: &[Kernel],
    options: &Options,
    programs: &mut Programs,
) -> Result<(Vec<Stage>, usize)> {
    let readings = Readings::of(work, kernels.iter().flat_map(|kernel| &kernel.nodes));
    let (is_alone, columns) = (kernels.len() == 1, options.columns);
    let mut context = Context { work, options, programs, readings, is_alone, columns };
    let mut stages = Vec::new();
    for (input, output) in context.work.states.clone() {
        let [from, to] = [input, output]
            .map(|id| View::dense(id, DType::Int32, &[context.work[id].bytes() / 4]));
        stages.extend(longest_prefix(&mut context, &[Node::copy(from, &to, "copy of a state")])?.1);
    }
    let state_stages = stages.len();
    let planned = vector::plan(&mut context, kernels)?;
    for ((kernel, columns), (done, own)) in
        kernels.iter().zip(columns::choose(&mut context, kernels)).zip(planned)
    {
        context.columns = columns;
        stages.extend(own);
        if done == 0
            && kernel.contractions() > 1
            && let Some(whole) = attention::stages(&mut context, &kernel.nodes)?
        {
            stages.extend(whole);
            continue;
        }
        let mut rest = &kernel.nodes[done..];
        while !rest.is_empty() {
            let (count, more) = longest_prefix(&mut context, rest)?;
            stages.extend(more);
            rest = &rest[count..];
        }
    }
    Ok((stages, state_stages))
}

/// The stages of as many of the first nodes as a core holds, and their number.
fn longest_prefix(context: &mut Context, nodes: &[Node]) -> Result<(usize, Vec<Stage>)> {
    let first = &nodes[0];
    let is_on_lanes =
        |node: &&Node| matches!(node.operation, Operation::Map(_) | Operation::Reduce { .. });
    let mut count = 1 + nodes[1..].iter().take_while(is_on_lanes).count();
    while count > 0 {
        let some = &nodes[..count];
        let (count_done, stages) = match &first.operation {
            Operation::Map(_) | Operation::Reduce { .. } => (count, map::stages(context, some)?),
            Operation::Contract(_) => (count, product::stages(context, some)?),
            Operation::Copy { .. } => (1, copy::stages(context, first)?),
            Operation::Fold(phase) => (1, fold::stages(context, first, phase)?),
            Operation::Pool { phase, window } => (1, pool::stages(context, first, phase, window)?),
            Operation::Gather(_) | Operation::Scatter(_) => (1, rows::stages(context, first)?),
            Operation::Composite(_) => break,
        };
        if let Some(stages) = stages {
            return Ok((count_done, stages));
        }
        count -= if first.contraction().is_some() { 1 } else { count.div_ceil(8) };
    }
    let name = name(context.work, &nodes[..1], &[&first.output]);
    Err(Error::Internal(format!("{name}: no tile fits a core")))
}

/// The operators of `nodes`, each run of one named once.
fn operators(nodes: &[Node]) -> String {
    let mut origins: Vec<&str> = nodes.iter().map(|node| node.origin).collect();
    origins.dedup();
    origins.join(" + ")
}

/// The name of a stage that computes `nodes`.
fn name(work: &Work, nodes: &[Node], results: &[&View]) -> String {
    let result = |view: &&View| {
        let tensor = &work[view.tensor];
        format!("{}{:?} {}", tensor.dtype, tensor.shape, Quoted(&tensor.name))
    };
    format!("{} -> {}", operators(nodes), Vec::from_iter(results.iter().map(result)).join(", "))
}
