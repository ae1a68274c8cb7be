//! The stages of a graph that takes one row through many matrices, as a language model does for a token.
//!
//! DDR binds such a graph, so the column pipes carry nothing but weights, and read ahead through every wait.
//! All else is small. It comes along the rows, and each core that needs a small result computes it
//! [`local`]ly.

mod attention;
mod cache;
mod local;
mod mask;
mod product;
mod small;

use std::collections::HashMap;

use xdna_array::COLUMNS;
use xdna_graph::DType;

use super::Context;
use super::round::CORES;
use crate::core_memory::OUT_MESSAGE;
use crate::error::Result;
use crate::ir::kernel::Kernel;
use crate::ir::tensor::Node;
use crate::ir::view::View;
use crate::pattern::Pattern;
use crate::program::Routines;
use crate::script;
use crate::stage::{Drain, Feed, Fill, Inlet, Region, Stage, words};
use crate::work::Id;

/// With so many products of one row, what lies between them is worth keeping off the column pipes.
const LEAST_PRODUCTS: usize = 4;
/// The words of each column's part of the sink.
const SINK_WORDS: usize = CORES * OUT_MESSAGE / 4;

struct Planner<'a, 'c> {
    context: &'a mut Context<'c>,
    kernels: &'a [Kernel],
    /// The kernel and the node that make each tensor.
    makers: HashMap<Id, (usize, &'a Node)>,
    planned: Vec<Planned>,
    /// Takes what cores with no result send.
    sink: Option<Id>,
    /// The first column for the next product that does not need all.
    turn: usize,
}

/// How many of a kernel's nodes have been planned, and the stages that stand in its place.
pub(super) type Planned = (usize, Vec<Stage>);

/// Plans the kernels that it can. The stages of a later one may compute an earlier one too.
pub(super) fn plan(context: &mut Context, kernels: &[Kernel]) -> Result<Vec<Planned>> {
    let products = kernels
        .iter()
        .filter(|kernel| product::has_one_row(context.work, &kernel.nodes[0]))
        .count();
    let others = kernels.iter().filter(|kernel| kernel.contractions() > 0).count() - products;
    let is_decoder = products >= LEAST_PRODUCTS.max(others);
    let nodes = kernels
        .iter()
        .enumerate()
        .flat_map(|(at, kernel)| kernel.nodes.iter().map(move |node| (at, node)));
    let makers = nodes.map(|(at, node)| (node.output.tensor, (at, node))).collect();
    let mut planner = Planner {
        context,
        kernels,
        makers,
        planned: vec![Planned::default(); kernels.len()],
        sink: None,
        turn: 0,
    };
    let fuses = planner.context.options.fuse;
    for at in (0..kernels.len()).rev() {
        let first = &kernels[at].nodes[0];
        let is_packed =
            first.inputs.iter().any(|input| planner.context.work[input.tensor].packing.is_some());
        if !planner.is_open(at) || kernels[at].contractions() == 0 {
            continue;
        } else if (is_decoder || is_packed) && product::has_one_row(planner.context.work, first) {
            planner.product(at)?;
        } else if fuses && (is_decoder || !planner.context.work.states.is_empty()) {
            planner.attention(at)?;
        }
    }
    let mut at = 0;
    while fuses && is_decoder && at < kernels.len() {
        at += planner.small(at)?.max(1);
    }
    Ok(planner.planned)
}

impl<'a> Planner<'a, '_> {
    fn is_open(&self, kernel: usize) -> bool {
        self.planned[kernel].0 == 0
    }

    fn maker(&self, view: &View) -> Option<(usize, &'a Node)> {
        self.makers.get(&view.tensor).copied()
    }

    /// Notes that a later kernel's stage computes these.
    fn absorb(&mut self, kernels: impl IntoIterator<Item = usize>) {
        kernels.into_iter().for_each(|at| self.planned[at].0 = self.kernels[at].nodes.len());
    }

    /// Whether each core has room for its script, and one program for all their routines.
    fn fits(&mut self, stage: &Stage) -> Result<bool> {
        let mut routines = Routines::new();
        let mut scripts = Vec::from_iter(stage.scripts.values());
        scripts.dedup();
        scripts.iter().for_each(|steps| script::routines(steps, &mut routines));
        Ok(scripts.iter().all(|steps| script::size(steps) <= script::STAGE_BYTES)
            && self.context.programs.fit_a_stage(&routines)?)
    }

    /// Takes `each` words from every core of a column. Those past `regions` go to the sink, so that the memory
    /// tile's tasks are the same in every stage, and firmware starts them only once.
    fn drain(
        &mut self,
        column: usize,
        step: usize,
        each: usize,
        mut regions: Vec<Region>,
    ) -> Drain {
        let work = &mut self.context.work;
        let tensor = *self.sink.get_or_insert_with(|| {
            work.tensor("sink", DType::Int32, &[usize::from(COLUMNS) * SINK_WORDS])
        });
        let unused = CORES * each - words(&regions);
        regions.extend(
            (unused > 0)
                .then(|| Region { tensor, pattern: Pattern::run(column * SINK_WORDS, unused) }),
        );
        let takes = (0..CORES as u8).map(|row| (row, Pattern::run(0, each))).collect();
        Drain { step, block_words: OUT_MESSAGE / 4, takes, regions }
    }
}

/// Adds to what a pipe brings in a step.
fn feed(
    feeds: &mut std::collections::BTreeMap<u8, Feed>,
    line: usize,
    step: usize,
    regions: Vec<Region>,
) {
    if !regions.is_empty() {
        let empty = || Feed { inlet: Inlet::Stream, fills: Vec::new() };
        feeds.entry(line as u8).or_insert_with(empty).fills.push(Fill { step, regions });
    }
}
