//! `bench`: checked timings of a graph or of the standard workloads, fused beside unfused.

mod workloads;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use serde_json::{Value as Json, json};
use workloads::{MODELS, Measure, WORKLOADS, Workload};
use xdna_compiler::Options;
use xdna_graph::Graph;
use xdna_sim::timing::{CLOCK_HZ, SUBMISSION_CYCLES};

use crate::device::DeviceArgs;
use crate::files::Outputs;
use crate::memory::ensure_memory;
use crate::program::{Built, CompileArgs, GraphFile};
use crate::simulator::Pages;
use crate::speed::{Comparison, Floor, Job, RepeatArgs, Spread, Timing};
use crate::terminal::{counted, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An ONNX model, a TOSA flatbuffer, or TOSA-dialect MLIR [default: the standard workloads]
    graph: Option<PathBuf>,
    /// Run only these of the standard workloads, or these whole models with seeded weights
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with_all = ["graph", "plan"],
          value_parser = PossibleValuesParser::new(WORKLOADS.iter().chain(&MODELS).map(|workload| workload.name)))]
    only: Vec<String>,
    /// Leave out the run in which each operator is a program of its own
    #[arg(long)]
    fused_only: bool,
    /// Also time the fused program with every buffer on 4 KiB pages
    #[arg(long)]
    small_pages: bool,
    /// Write every figure as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    repeat: RepeatArgs,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

/// A graph, compiled.
struct Subject<'a> {
    title: String,
    graph: &'a Graph,
    options: Options,
    artifact: Vec<u8>,
    compile_seconds: f64,
    workload: Option<&'a Workload>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut outputs =
        Outputs::sparing(args.graph.iter().flat_map(|graph| args.compile.files(graph)));
    outputs.check(&args.report)?;
    let (device, label) =
        if args.device.simulates() { ("sim", "simulated") } else { ("npu", "measured") };
    log::info!(
        "running on device {device}: every time but the compiler's is {label}, with the program loaded"
    );
    let mut results = Vec::new();
    if let Some(path) = &args.graph {
        let file = GraphFile::read(path, &args.compile)?;
        outputs.spare(&file.external_files);
        let Built { compiled, seconds: compile_seconds, .. } =
            file.clone().compile(&args.compile)?;
        let settings = file.settings(&args.compile)?;
        let (graph, artifact) = (&settings.prepare(&file.graph), compiled.artifact.to_bytes()?);
        let title = path.display().to_string();
        let subject = Subject {
            title,
            graph,
            options: settings.options,
            artifact,
            compile_seconds,
            workload: None,
        };
        results.push(bench(args, subject, label)?);
    }
    let is_named = |workload: &&Workload| args.only.iter().any(|name| name == workload.name);
    let standard = WORKLOADS.iter().filter(|workload| args.only.is_empty() || is_named(workload));
    let chosen = standard.chain(MODELS.iter().filter(is_named));
    for workload in chosen.filter(|_| args.graph.is_none()) {
        let (given, settings) = ((workload.graph)()?, args.compile.settings());
        let start = Instant::now();
        let (graph, mut options) = (&settings.prepare(&given), settings.options);
        options.numerics = workload.numerics;
        let compiled = xdna_compiler::compile(graph, &options)?;
        let (title, compile_seconds) = (workload.title.to_owned(), start.elapsed().as_secs_f64());
        let artifact = compiled.artifact.to_bytes()?;
        let subject =
            Subject { title, graph, options, artifact, compile_seconds, workload: Some(workload) };
        results.push(bench(args, subject, label)?);
    }
    if let Some(path) = &args.report {
        outputs.add_json(
            path,
            &json!({ "device": device, "reps": args.repeat.reps, "results": results }),
        );
    }
    outputs.commit()
}

fn bench(args: &Args, subject: Subject, label: &str) -> Result<Json> {
    let Subject { title, graph, options, artifact, compile_seconds, workload } = subject;
    ensure_memory(graph.verification_bytes(), "checking its result")
        .with_context(|| title.clone())?;
    let (inputs, mut checked) = (graph.random_inputs(0), None);
    let mut time = |job: &Job, pages| {
        let timings = job.time_on(&args.device, pages, &inputs, args.repeat.reps, &mut checked);
        timings.context(title.clone())
    };
    let (whole, pages) = (Job::whole(graph, artifact, &options), args.device.simulator.pages);
    let fused = time(&whole, pages)?;
    let on_small_pages = args.small_pages.then(|| time(&whole, Pages::Small)).transpose()?;
    let unfused = match !args.fused_only && graph.nodes().len() > 1 {
        true => Some(time(&Job::by_operator(graph, &options)?, pages)?),
        false => None,
    };

    let floor = Floor::of(graph, options.numerics);
    let microseconds = |cycles: f64| cycles * 1e6 / CLOCK_HZ as f64;
    say!(
        "{title} ({} numerics; result checked; compiled in {compile_seconds:.2} s)",
        options.numerics
    );
    let mut json = json!({
        "title": title,
        "numerics": options.numerics.to_string(),
        "compile_seconds": compile_seconds,
        "macs": floor.macs,
        "floor_cycles": { "macs": floor.mac_cycles, "ddr": floor.ddr_cycles },
        "floor_seconds": {
            "macs": floor.mac_cycles / CLOCK_HZ as f64,
            "ddr": floor.ddr_cycles / CLOCK_HZ as f64,
            "submission": SUBMISSION_CYCLES as f64 / CLOCK_HZ as f64,
        },
        "fused": line("fused", &fused, &floor, label),
    });
    if let Some(timings) = &on_small_pages {
        json["fused_on_small_pages"] = line("on 4 KiB", timings, &floor, label);
    }
    if let Some(unfused) = &unfused {
        json["unfused"] = line("unfused", unfused, &floor, label);
        let comparison =
            Comparison::new(&seconds(unfused), &seconds(&fused), args.repeat.threshold);
        say!("  {}", comparison.words("unfused", "fused"));
        json["fusing"] = comparison.to_json();
    }
    say!(
        "  floor    {:.1} µs for the MACs, {:.1} µs for DDR",
        microseconds(floor.mac_cycles),
        microseconds(floor.ddr_cycles)
    );
    if let Some(extra) = floor.extra_at_32_lanes(fused[0].cores).map(microseconds) {
        say!("  at least {extra:.1} µs more if the chip multiplies only 32 lanes a cycle, not 64");
        json["extra_seconds_at_32_lanes"] = (extra / 1e6).into();
    }
    if let Some(workload) = workload {
        json["name"] = workload.name.into();
    }
    if let Some(target) = workload.and_then(|workload| workload.target) {
        json["rate"] = rate(target, graph, &floor, &fused);
    }
    Ok(json)
}

fn seconds(timings: &[Timing]) -> Vec<f64> {
    timings.iter().map(|timing| timing.seconds).collect()
}

/// The median of the simulator's cycles, or what the NPU's time comes to at its top clock.
fn cycles(timings: &[Timing]) -> f64 {
    let of = |timing: &Timing| match timing.array_cycles {
        0 => timing.seconds * CLOCK_HZ as f64,
        cycles => cycles as f64,
    };
    Spread::of(&timings.iter().map(of).collect::<Vec<_>>()).median
}

fn line(name: &str, timings: &[Timing], floor: &Floor, label: &str) -> Json {
    let (spread, Timing { array_cycles, ddr_bytes, submissions, .. }) =
        (Spread::of(&seconds(timings)), timings[0]);
    let share = floor.cycles() / cycles(timings);
    let [least, median, most] =
        [spread.least, spread.median, spread.most].map(|seconds| seconds * 1e6);
    let counts = match array_cycles {
        0 => String::new(),
        _ => format!("{:.0} array cycles, DDR {}, ", cycles(timings), size(ddr_bytes)),
    };
    say!(
        "  {name:8} {median:.0} µs {label} ({least:.0} to {most:.0}), {counts}{}, {:.0}% of the limit",
        counted(submissions, "submission"),
        100.0 * share
    );
    let mut json =
        json!({ "seconds": spread.to_json(), "submissions": submissions, "share_of_limit": share });
    if array_cycles > 0 {
        (json["array_cycles"], json["ddr_bytes"]) = (cycles(timings).into(), ddr_bytes.into());
    }
    json
}

fn rate(
    (target, measure): (f64, Measure),
    graph: &Graph,
    floor: &Floor,
    timings: &[Timing],
) -> Json {
    let boundary = graph.inputs().iter().chain(graph.outputs());
    let amount = match measure {
        Measure::Macs | Measure::WeightBytes => floor.macs as f64,
        Measure::TensorBytes => boundary.map(|&id| graph[id].byte_len() as f64).sum(),
    };
    let (rate, limit, unit) = (amount / cycles(timings), amount / floor.cycles(), measure.unit());
    let mut json = json!({ "unit": unit, "value": rate, "target": target, "limit": limit });
    let mut words = format!("{rate:.1} {unit}; the target is {target}, and the limit {limit:.1}");
    if let Some(extra) = floor.extra_at_32_lanes(timings[0].cores) {
        let slower = amount / (cycles(timings) + extra);
        words += &format!("; {slower:.1} if the chip multiplies only 32 lanes a cycle");
        json["at_32_lanes"] = slower.into();
    }
    say!("  rate     {words}");
    json
}
