//! From a user's file to a graph, and from a graph to an artifact.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xdna_array::artifact::{Artifact, Numerics};
use xdna_compiler::{Compiled, Options};
use xdna_graph::Graph;
use xdna_graph::limits::MAX_FILE_BYTES;

use crate::files;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Contract {
    /// TOSA's accuracy rules
    #[default]
    Exact,
    /// Faster products in which eight values share an exponent, outside TOSA's rules
    BlockFloat,
}

#[derive(Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Compiler options")]
pub(crate) struct CompileArgs {
    /// The numerical contract
    #[arg(long, value_enum, default_value_t)]
    numerics: Contract,
    /// Compute on at most N of the 8 columns of cores
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=8))]
    columns: Option<u8>,
    /// Use the plainest schedule: slower, with the same bits. Try it first when a chip disagrees
    #[arg(long)]
    conservative: bool,
    /// Compute operators of constants on the cores, not while compiling
    #[arg(long)]
    no_fold: bool,
    /// Give each operator a stage of its own: slower, with the same bits
    #[arg(long)]
    no_fuse: bool,
}

impl CompileArgs {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.numerics = match self.numerics {
            Contract::Exact => Numerics::Exact,
            Contract::BlockFloat => Numerics::BlockFloat,
        };
        options.columns = self.columns.unwrap_or(options.columns);
        options.conservative = self.conservative;
        options.fuse = !self.no_fuse;
        options
    }
}

/// Whether a file is ready to load: our artifact, or a container of `virtio-accel-xdna`.
pub(crate) fn is_compiled(file: &[u8]) -> bool {
    Artifact::recognise(file) || Artifact::recognise_xdnp(file)
}

/// An admitted graph, and where it came from.
pub(crate) struct GraphFile<'a> {
    pub(crate) path: &'a Path,
    pub(crate) graph: Graph,
    parse_seconds: f64,
}

impl<'a> GraphFile<'a> {
    pub(crate) fn read(path: &'a Path) -> Result<Self> {
        Self::parse(path, files::read(path, MAX_FILE_BYTES)?)
    }

    pub(crate) fn parse(path: &'a Path, file: Vec<u8>) -> Result<Self> {
        let name = path.display();
        ensure!(!is_compiled(&file), "{name}: this is compiled already; `run` or `inspect` it");
        let start = Instant::now();
        let graph = Graph::parse(file).with_context(|| name.to_string())?;
        Ok(Self { path, graph, parse_seconds: start.elapsed().as_secs_f64() })
    }

    /// Compiles the graph. Also gives the seconds taken from its bytes to the artifact.
    pub(crate) fn compile(&self, args: &CompileArgs) -> Result<(Compiled, f64)> {
        let start = Instant::now();
        let folded = (!args.no_fold).then(|| self.graph.folded());
        let compiled =
            xdna_compiler::compile(folded.as_ref().unwrap_or(&self.graph), &args.options())
                .with_context(|| self.path.display().to_string())?;
        Ok((compiled, self.parse_seconds + start.elapsed().as_secs_f64()))
    }
}
