//! `plan`: what a graph needs with its weights in each precision, and which fits a memory budget.

mod model;
mod weights;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};
use xdna_compiler::Options;
use xdna_graph::{DType, Graph};
use xdna_llm::Checkpoint;
use xdna_sim::timing::{CLOCK_HZ, SUBMISSION_CYCLES};

use crate::files::Outputs;
use crate::program::{CompileArgs, GraphFile};
use crate::terminal::{say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An ONNX model, a TOSA flatbuffer, TOSA-dialect MLIR, or a language model as `generate` takes it
    #[arg(value_name = "GRAPH|MODEL")]
    graph: PathBuf,
    /// The DDR that its tensors may take, such as 64MiB
    #[arg(long, visible_alias = "budget", value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    memory: u64,
    /// The share of that memory to leave free
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(..100))]
    headroom: u8,
    /// The tokens that a language model's cache holds [default: 4096, or the model's own if less]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Write every figure as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    compile: CompileArgs,
}

struct Need {
    bytes: u64,
    seconds: f64,
}

impl Args {
    fn fits(&self, bytes: u64) -> bool {
        u128::from(bytes) <= u128::from(self.memory) * u128::from(100 - self.headroom) / 100
    }

    fn report(&self, variants: &[Json], chosen: Option<&str>) -> Json {
        json!({ "memory_bytes": self.memory, "headroom_percent": self.headroom, "variants": variants, "highest_that_fits": chosen })
    }

    /// The `choice` is a precision, its bytes, and how to get it.
    fn conclude(&self, choice: Option<(&str, u64, &str)>) {
        let budget = format!("{} with {}% headroom", size(self.memory), self.headroom);
        match choice {
            None => say!("no precision fits in {budget}"),
            Some((name, bytes, how)) => say!(
                "the highest precision that fits in {budget} is {name}, leaving {} free: {how}",
                size(self.memory - bytes)
            ),
        }
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if Checkpoint::is_named_by(&args.graph) {
        return model::run(args);
    }
    ensure!(
        args.context.is_none(),
        "--context is for a language model, and {} is none",
        args.graph.display()
    );
    let mut outputs = Outputs::sparing(args.compile.files(&args.graph));
    outputs.check(&args.report)?;
    let file = GraphFile::read(&args.graph, &args.compile)?;
    outputs.spare(&file.external_files);
    let settings = file.settings(&args.compile)?;
    if args.compile.plan.is_some() {
        // For the note, if the plan's code has changed.
        file.clone().compile(&args.compile)?;
    }
    let graph = settings.prepare(&file.graph);
    let weights = weights::find(&graph);
    let is_given = |bytes| weights.iter().all(|weight| weight.stored_as(&graph).size() == bytes);
    // From the highest precision down. The graph's own storage has its place among them.
    let mut variants: Vec<(&str, Option<DType>)> = Vec::new();
    if weights.is_empty() || weights.iter().any(|weight| weight.stored_as(&graph).size() > 2) {
        variants.push(("as given", None));
    }
    for (name, storage) in [("BF16", DType::Bf16), ("FP8", DType::Fp8E4M3)] {
        variants.extend(
            (!weights.is_empty())
                .then_some((name, Some(storage).filter(|_| !is_given(storage.size())))),
        );
    }

    let (mut lines, mut rows, mut choice) = (Vec::new(), Vec::new(), None);
    for (name, storage) in variants {
        let variant =
            storage.map(|storage| weights::restored(&graph, &weights, storage)).transpose()?;
        let need = |fuse| need(variant.as_ref().unwrap_or(&graph), &settings.options, fuse);
        let context = || args.graph.display().to_string();
        let (fused, unfused) =
            (need(true).with_context(context)?, need(false).with_context(context)?);
        let fits = args.fits(fused.bytes);
        lines.push(format!(
            "{name:9} {:24} {:24} {}",
            fused.words(),
            unfused.words(),
            if fits { "yes" } else { "no" }
        ));
        rows.push(json!({ "weights": name, "as_given": storage.is_none(), "fused": fused.to_json(), "unfused": unfused.to_json(), "fits": fits }));
        choice = choice.or(fits.then_some((name, fused.bytes, storage.is_none())));
    }
    if let Some(path) = &args.report {
        outputs.add_json(path, &args.report(&rows, choice.map(|(name, ..)| name)));
    }

    say!("DDR working set, and time by the compiler's cost model (neither simulated nor measured)");
    say!("{:9} {:24} {:24} fits", "weights", "fused", "unfused");
    lines.iter().for_each(|line| say!("{line}"));
    let ways = ["export the graph so to get it; this one is unchanged", "the graph has it already"];
    args.conclude(choice.map(|(name, bytes, as_given)| (name, bytes, ways[usize::from(as_given)])));
    outputs.commit()
}

fn need(graph: &Graph, options: &Options, fuse: bool) -> Result<Need> {
    let mut options = options.clone();
    options.fuse = fuse;
    let artifact = xdna_compiler::compile(graph, &options)?.artifact;
    let submission = SUBMISSION_CYCLES as f64 / CLOCK_HZ as f64;
    let seconds =
        artifact.commands.iter().map(|command| command.estimate().as_secs_f64() + submission).sum();
    Ok(Need { bytes: artifact.working_set_bytes(), seconds })
}

impl Need {
    fn words(&self) -> String {
        format!("{}, {:.0} µs", size(self.bytes), self.seconds * 1e6)
    }

    fn to_json(&self) -> Json {
        json!({ "ddr_working_set_bytes": self.bytes, "modelled_seconds": self.seconds })
    }
}
