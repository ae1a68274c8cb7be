//! `check`: would a graph run, as what, and if not, why.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xdna_graph::{Graph, limits::MAX_FILE_BYTES};

use crate::files;
use crate::terminal::{counted, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A TOSA flatbuffer, or TOSA-dialect MLIR text
    graph: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let graph = Graph::parse(files::read(&args.graph, MAX_FILE_BYTES)?)
        .with_context(|| args.graph.display().to_string())?;
    say!("{}: {}", args.graph.display(), counted(graph.nodes().len(), "operator"));
    for (role, ids) in [("input", graph.inputs()), ("output", graph.outputs())] {
        for (index, &id) in ids.iter().enumerate() {
            say!("{role} {index}: {}, {}", graph[id], size(graph[id].byte_len() as u64));
        }
    }
    Ok(())
}
