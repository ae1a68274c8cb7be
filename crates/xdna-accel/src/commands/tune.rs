//! `tune`: searches tilings and fusions, and writes the winner as a plan.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use xdna_compiler::Options;
use xdna_graph::Graph;

use crate::device::DeviceArgs;
use crate::files::Outputs;
use crate::memory::ensure_memory;
use crate::program::{CompileArgs, GraphFile, Settings};
use crate::simulator::Pages;
use crate::speed::{Comparison, Job, RepeatArgs, Spread, Verdict};
use crate::terminal::{counted, say};
use crate::tuning::{Cache, Plan, digest};

/// The quickest plans of the first round that are timed again.
const FINALISTS: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An ONNX model, a TOSA flatbuffer, or TOSA-dialect MLIR
    graph: PathBuf,
    /// The plan to write, for `--plan`
    #[arg(short, long, value_name = "FILE.json")]
    output: PathBuf,
    /// The most distinct plans to run, the default one included
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..))]
    budget: u16,
    /// Write what the search found, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    repeat: RepeatArgs,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

struct Candidate {
    options: Options,
    artifact: Vec<u8>,
    seconds: Vec<f64>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let inputs = || args.compile.files(&args.graph);
    let written = || [&args.output].into_iter().chain(&args.report).map(PathBuf::as_path);
    let mut outputs = Outputs::sparing(inputs());
    outputs.check(written())?;
    let file = GraphFile::read(&args.graph, &args.compile)?;
    outputs.spare(&file.external_files);
    let base = file.settings(&args.compile)?;
    let graph = base.prepare(&file.graph);
    let default = Plan::new(
        &file.graph,
        base.clone(),
        &file.clone().compile(&args.compile)?.compiled.artifact.to_bytes()?,
    );
    let (device, label) =
        if args.device.simulates() { ("sim", "simulated") } else { ("npu", "measured") };
    // The default plan stands for the graph, the options and the compiler.
    let mut simulator = args.device.simulator.options(false);
    (simulator.threads, simulator.progress) = (0, None);
    let search_settings = (args.budget, args.repeat.reps, args.repeat.threshold);
    let pages = if args.device.simulator.pages == Pages::Small { " on small pages" } else { "" };
    let key = format!(
        "{} {} {device}{pages} {simulator:?} {search_settings:?}",
        env!("CARGO_PKG_VERSION"),
        default.to_json()
    );
    let (key, cache) = (digest(key.as_bytes()), Cache::locate().ok());
    let replay = |options: &Options| compile(&graph, options);
    let cached = cache.as_ref().and_then(|cache| cache.get(&key, &default, replay));
    let mut worth_keeping = false;

    let mut report = json!({ "device": device, "cached": true, "plans_run": 0 });
    let plan = if let Some(plan) = cached {
        say!("took the plan from the cache, and ran none");
        plan
    } else {
        let earlier = cache.iter().flat_map(|cache| cache.earlier_picks(&default, replay));
        let mut ranked = search(args, &graph, &base.options, earlier.collect())
            .with_context(|| args.graph.display().to_string())?;
        say!(
            "ran {} on device {device}, and checked each result",
            counted(ranked.len(), "distinct plan")
        );
        (report["cached"], report["plans_run"]) = (false.into(), ranked.len().into());
        let baseline = ranked.remove(0);
        let mut verdict = Verdict::NotFaster;
        let mut winner = &baseline;
        if let Some(best) = ranked.first() {
            let comparison =
                Comparison::new(&baseline.seconds, &best.seconds, args.repeat.threshold);
            say!("{}", comparison.words("the default", "the best other plan"));
            (verdict, report["best_other"]) = (comparison.verdict, comparison.to_json());
            winner = if verdict == Verdict::Faster { best } else { winner };
        }
        let seconds = Spread::of(&winner.seconds);
        let which = if verdict == Verdict::Faster { "that plan" } else { "the default" };
        say!("chose {which}: {:.0} µs {label}", seconds.median * 1e6);
        report["seconds"] = seconds.to_json();
        worth_keeping = !matches!(verdict, Verdict::Withheld { .. });
        let settings = Settings { options: winner.options.clone(), ..base };
        Plan::new(&file.graph, settings, &winner.artifact)
    };
    outputs.add_json(&args.output, &plan.to_json());
    if let Some(path) = &args.report {
        outputs.add_json(path, &report);
    }
    outputs.commit()?;
    if let Some(cache) = cache.filter(|_| worth_keeping) {
        cache.put(&key, &plan, Outputs::sparing(inputs().chain(written())));
    }
    Ok(())
}

fn compile(graph: &Graph, options: &Options) -> Result<Vec<u8>> {
    Ok(xdna_compiler::compile(graph, options)?.artifact.to_bytes()?)
}

/// Every plan that ran: the default, then the others from the quickest. `earlier` are tried first.
fn search(
    args: &Args,
    graph: &Graph,
    base: &Options,
    earlier: Vec<Options>,
) -> Result<Vec<Candidate>> {
    ensure_memory(graph.verification_bytes(), "checking its result")?;
    let (inputs, mut checked) = (graph.random_inputs(0), None);
    let mut time = |artifact: &[u8], options: &Options, reps| -> Result<Vec<f64>> {
        let job = Job::whole(graph, artifact.to_vec(), options);
        Ok(job
            .time(&args.device, &inputs, reps, &mut checked)?
            .iter()
            .map(|timing| timing.seconds)
            .collect())
    };
    let (mut seen, mut ran) = (HashSet::new(), Vec::new());
    for options in [base.clone()].into_iter().chain(earlier).chain(variations(base)) {
        if ran.len() == usize::from(args.budget) {
            break;
        }
        let artifact = match compile(graph, &options) {
            Ok(artifact) => artifact,
            Err(error) if ran.is_empty() => return Err(error),
            // Small tiles can take a large product past a limit.
            Err(error) => {
                log::debug!("passed over a plan: {error}");
                continue;
            }
        };
        if seen.insert(digest(&artifact)) {
            ran.push(Candidate { seconds: time(&artifact, &options, 1)?, options, artifact });
        }
    }
    let median = |candidate: &Candidate| Spread::of(&candidate.seconds).median;
    ran[1..].sort_by(|a, b| median(a).total_cmp(&median(b)));
    let finalists = ran.len().min(1 + FINALISTS);
    for candidate in ran[..finalists].iter_mut().filter(|_| args.repeat.reps > 1) {
        candidate.seconds = time(&candidate.artifact, &candidate.options, args.repeat.reps)?;
    }
    ran[1..finalists].sort_by(|a, b| median(a).total_cmp(&median(b)));
    Ok(ran)
}

/// The base first, then those that change the fewest settings.
fn variations(base: &Options) -> Vec<Options> {
    type Change = fn(&mut Options);
    const SETTINGS: [&[Change]; 7] = [
        &[|o| o.products.crossed = Some(true), |o| o.products.crossed = Some(false)],
        &[|o| o.products.replay = Some(true), |o| o.products.replay = Some(false)],
        &[
            |o| o.products.tile_rows = 64,
            |o| o.products.tile_rows = 96,
            |o| o.products.tile_rows = 32,
        ],
        &[|o| o.products.shared_rows = Some(true), |o| o.products.shared_rows = Some(false)],
        &[|o| o.products.sums_in_place = false],
        &[|o| o.columns = o.columns.div_ceil(2), |o| o.columns = o.columns.div_ceil(4)],
        &[|o| o.products.epilogues = false],
    ];
    let mut all = vec![(0, base.clone())];
    for changes in SETTINGS {
        for (count, options) in all.clone() {
            all.extend(changes.iter().map(|change| {
                let mut options = options.clone();
                change(&mut options);
                (count + 1, options)
            }));
        }
    }
    all.sort_by_key(|&(count, _)| count);
    all.into_iter().map(|(_, options)| options).collect()
}
