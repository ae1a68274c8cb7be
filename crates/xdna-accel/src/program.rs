//! From a user's file to a graph, and from a graph to an artifact.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xdna_array::artifact::{self, Artifact, Numerics};
use xdna_compiler::{Compiled, Options};
use xdna_graph::limits::MAX_FILE_BYTES;
use xdna_graph::{Graph, TensorId};

use crate::speed::Floor;
use crate::tuning::Plan;
use crate::{files, onnx};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Contract {
    /// TOSA's accuracy rules
    #[default]
    Exact,
    /// Faster products in which eight values share an exponent, outside TOSA's rules
    BlockFloat,
    /// Store FP32 weights and intermediates as BF16, and sum in FP32, outside TOSA's rules
    Bf16,
}

#[derive(Default, PartialEq, Eq, clap::Args)]
#[command(next_help_heading = "Compiler options")]
pub(crate) struct CompileArgs {
    /// Take this function of an MLIR file, and not the only one or `main`
    #[arg(long, value_name = "NAME")]
    pub(crate) function: Option<String>,
    /// Give a dynamic dimension of an ONNX model this size
    #[arg(long = "dim", value_name = "NAME=N", value_parser = onnx::parse_dimension)]
    pub(crate) dims: Vec<(String, usize)>,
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
    /// Take every option from a plan that `tune` wrote
    #[arg(long, value_name = "FILE.json", conflicts_with_all = ["numerics", "columns", "conservative", "no_fold", "no_fuse"])]
    pub(crate) plan: Option<PathBuf>,
}

/// All that decides which artifact a graph compiles to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) options: Options,
    pub(crate) fold: bool,
}

impl Settings {
    /// The graph that the compiler is to be given.
    pub(crate) fn prepare<'a>(&self, graph: &'a Graph) -> Cow<'a, Graph> {
        self.narrow(self.fold(graph))
    }

    pub(crate) fn fold<'a>(&self, graph: &'a Graph) -> Cow<'a, Graph> {
        if self.fold { Cow::Owned(graph.folded()) } else { Cow::Borrowed(graph) }
    }

    pub(crate) fn narrow<'a>(&self, graph: Cow<'a, Graph>) -> Cow<'a, Graph> {
        if self.options.numerics == Numerics::Bf16 { Cow::Owned(graph.in_bf16()) } else { graph }
    }
}

impl From<Contract> for Numerics {
    fn from(contract: Contract) -> Self {
        match contract {
            Contract::Exact => Self::Exact,
            Contract::BlockFloat => Self::BlockFloat,
            Contract::Bf16 => Self::Bf16,
        }
    }
}

impl CompileArgs {
    /// The files that compiling `graph` reads.
    pub(crate) fn files<'a>(&'a self, graph: &'a Path) -> impl Iterator<Item = &'a Path> {
        [graph].into_iter().chain(self.plan.as_deref())
    }

    /// What the flags say, apart from any plan.
    pub(crate) fn settings(&self) -> Settings {
        let mut options = Options::default();
        options.numerics = self.numerics.into();
        options.columns = self.columns.unwrap_or(options.columns);
        options.conservative = self.conservative;
        options.fuse = !self.no_fuse;
        Settings { options, fold: !self.no_fold }
    }
}

/// Whether a file is ready to load: our artifact, or a container of `virtio-accel-xdna`.
pub(crate) fn is_compiled(file: &[u8]) -> bool {
    Artifact::recognise(file) || Artifact::recognise_xdnp(file)
}

/// Reads a graph or a compiled program, each up to its own limit of size.
pub(crate) fn read_program(path: &Path) -> Result<Vec<u8>> {
    let limit = |head: &[u8]| match is_compiled(head) {
        true => artifact::MAX_FILE_BYTES as usize,
        false => MAX_FILE_BYTES,
    };
    files::read_by_format(path, limit)
}

/// An admitted graph, and where it came from. Clones share its constants.
#[derive(Clone)]
pub(crate) struct GraphFile<'a> {
    pub(crate) path: &'a Path,
    pub(crate) graph: Graph,
    /// The other files that it was read from.
    pub(crate) external_files: Vec<PathBuf>,
    /// The inputs and outputs that are INT8 in the graph, and hold the bits of UINT8.
    pub(crate) unsigned: Vec<TensorId>,
    pub(crate) parse_seconds: f64,
}

impl<'a> GraphFile<'a> {
    pub(crate) fn read(path: &'a Path, args: &CompileArgs) -> Result<Self> {
        Self::parse(path, files::read(path, MAX_FILE_BYTES)?, args)
    }

    pub(crate) fn parse(path: &'a Path, file: Vec<u8>, args: &CompileArgs) -> Result<Self> {
        let name = path.display();
        ensure!(!is_compiled(&file), "{name}: this is compiled already; `run` or `inspect` it");
        if xdna_onnx::Model::is_file(&file, Some(path)) {
            return onnx::ModelFile::read(path, file, args)?.import(args, &[]);
        }
        ensure!(args.dims.is_empty(), "{name}: only an ONNX model has dimensions for --dim");
        let start = Instant::now();
        let graph = Graph::parse_function(file, args.function.as_deref());
        let graph = graph.with_context(|| name.to_string())?;
        let (external_files, unsigned) = Default::default();
        Ok(Self {
            path,
            graph,
            external_files,
            unsigned,
            parse_seconds: start.elapsed().as_secs_f64(),
        })
    }

    pub(crate) fn settings(&self, args: &CompileArgs) -> Result<Settings> {
        Ok(self.plan(args)?.map_or_else(|| args.settings(), |(_, plan)| plan.settings))
    }

    fn plan<'p>(&self, args: &'p CompileArgs) -> Result<Option<(&'p Path, Plan)>> {
        let Some(path) = &args.plan else { return Ok(None) };
        let plan = Plan::read(path)?;
        plan.ensure_graph(&self.graph).with_context(|| path.display().to_string())?;
        Ok(Some((path, plan)))
    }

    /// Compiles the graph. It takes the graph, so that the file is freed as soon as nothing needs it.
    pub(crate) fn compile(self, args: &CompileArgs) -> Result<Built> {
        self.compile_showing(args, &mut |_, _| {})
    }

    /// The same, which calls `show` with each pass's name and the IR that it leaves.
    pub(crate) fn compile_showing(
        self,
        args: &CompileArgs,
        show: &mut dyn FnMut(&str, &dyn std::fmt::Display),
    ) -> Result<Built> {
        let start = Instant::now();
        let plan = self.plan(args)?;
        let settings =
            plan.as_ref().map_or_else(|| args.settings(), |(_, plan)| plan.settings.clone());
        let name = || match &args.plan {
            Some(plan) => format!("{}, with the plan {}", self.path.display(), plan.display()),
            None => self.path.display().to_string(),
        };
        let graph = if settings.fold { self.graph.into_folded() } else { self.graph };
        let graph = settings.narrow(Cow::Owned(graph));
        let compiled =
            xdna_compiler::compile_showing(&graph, &settings.options, show).with_context(name)?;
        let floor = Floor::of(&graph, settings.options.numerics);
        drop(graph);
        if let Some((path, plan)) = plan {
            let parts = [&compiled.artifact.head()?[..], &compiled.artifact.constants];
            plan.note_other_code(path, &parts, "run `tune` again");
        }
        Ok(Built { compiled, seconds: self.parse_seconds + start.elapsed().as_secs_f64(), floor })
    }
}

pub(crate) struct Built {
    pub(crate) compiled: Compiled,
    /// From the graph's bytes to the artifact.
    pub(crate) seconds: f64,
    /// Of the graph as it was compiled: folded, and in the types of its numerics.
    pub(crate) floor: Floor,
}
