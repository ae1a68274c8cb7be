//! Graph in, XDNA2 artifact out: fusion, tiling, dataflow and the MLIR of each core program.
//!
//! May depend on `xdna-graph`, `xdna-array` and `xdna-codegen`; never on the simulator, the driver
//! or the backend.

mod core_memory;
mod error;
mod ir;
mod lanes;
mod options;
mod passes;
mod pattern;
mod program;
mod report;
mod routines;
mod script;
mod stage;
mod work;

use std::fmt::Display;

use xdna_array::artifact::Indices;
use xdna_graph::Graph;

use crate::ir::Ir;
use crate::ir::function::Function;
use crate::ir::schedule::Schedule;

pub use error::Error;
pub use options::{Options, ProductOptions};
pub use report::{Compiled, CoreProgram, StageReport};
pub use xdna_array::artifact::Numerics;

/// Compiles an admitted graph. The same graph and options give the same bytes anywhere.
///
/// The cores compute every operator of the graph, so fold its constants first if that is wanted.
/// Likewise [`Numerics::Bf16`] only labels the artifact, for a graph from [`Graph::in_bf16`].
pub fn compile(graph: &Graph, options: &Options) -> Result<Compiled, Error> {
    compile_showing(graph, options, &mut |_, _| {})
}

/// The names of the passes that leave an IR, in order. Later releases may have others.
pub const PASSES: &[&str] = &[
    "import",
    "simplify",
    "decompose",
    "fold_views",
    "layout",
    "fuse",
    "tile",
    "segment",
    "place",
    "dma",
    "sync",
];

/// [`compile`], which calls `show` with the name of each pass and the IR that it leaves.
pub fn compile_showing(
    graph: &Graph,
    options: &Options,
    show: &mut dyn FnMut(&str, &dyn Display),
) -> Result<Compiled, Error> {
    options.check()?;
    let mut after = |pass: &str, ir: &dyn Ir| {
        show(pass, ir);
        ir.verify().map_err(|problem| Error::Internal(format!("after {pass}: {problem}")))
    };
    let mut programs = program::Programs::new(options.conservative)?;

    let (mut work, mut nodes, slots) = passes::import::run(graph, options)?;
    let packings = work
        .inputs
        .iter()
        .enumerate()
        .filter_map(|(slot, &id)| Some((slot, work[id].packing?)))
        .collect();
    after("import", &Function::Nodes(&work, &nodes))?;
    nodes = passes::simplify::run(&mut work, nodes, options);
    after("simplify", &Function::Nodes(&work, &nodes))?;
    nodes = passes::decompose::run(&mut work, nodes, options)?;
    after("decompose", &Function::Nodes(&work, &nodes))?;
    nodes = passes::fold_views::run(&work, nodes, options);
    after("fold_views", &Function::Nodes(&work, &nodes))?;
    nodes = passes::layout::run(&mut work, nodes, options)?;
    after("layout", &Function::Nodes(&work, &nodes))?;
    let kernels = passes::fuse::run(&work, nodes, options);
    after("fuse", &Function::Kernels(&work, &kernels))?;

    let (stages, state_stages) = passes::tile::run(&mut work, &kernels, options, &mut programs)?;
    let reports = stages.iter().map(StageReport::of).collect();
    let mut schedule = Schedule { state_stages, ..Schedule::new(work, stages)? };
    after("tile", &schedule)?;
    passes::segment::run(&mut schedule, &mut programs)?;
    after("segment", &schedule)?;
    passes::place::run(&mut schedule, options.fuse)?;
    after("place", &schedule)?;
    passes::dma::run(&mut schedule)?;
    after("dma", &schedule)?;
    passes::sync::run(&mut schedule)?;
    after("sync", &schedule)?;
    let mut emitted = passes::emit::run(schedule, &mut programs)?;
    emitted.artifact.indices.extend(graph.index_ranges().into_iter().map(|range| Indices {
        slot: slots[range.input],
        first: range.elements.start as u32,
        count: range.elements.len() as u32,
        rows: range.rows as u32,
    }));
    Ok(Compiled::new(emitted, reports, options.numerics, packings))
}
