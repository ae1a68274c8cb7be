//! `run`: a graph or an artifact, on the NPU or the simulator.

mod inputs;
mod profile;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use inputs::{Early, Port};
use profile::{Planned, Products, Profile};
use xdna_array::artifact::{Artifact, Indices};
use xdna_backend::{Numerics, Report, Runtime, Session};
use xdna_graph::{TensorId, Value};
use xdna_sim::timing::CLOCK_HZ;

use crate::device::DeviceArgs;
use crate::files::Outputs;
use crate::memory::ensure_memory;
use crate::onnx::ModelFile;
use crate::program::{Built, CompileArgs, GraphFile, is_compiled, read_program};
use crate::speed::Floor;
use crate::terminal::counted;
use crate::{simulator, verification};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An ONNX model, a TOSA flatbuffer, TOSA-dialect MLIR, or an artifact
    #[arg(value_name = "GRAPH|ARTIFACT")]
    program: PathBuf,
    /// The inputs in the graph's order, or as NAME=FILE. With none, they are seeded random numbers
    #[arg(value_name = "INPUT.npy")]
    inputs: Vec<OsString>,
    /// Write the outputs here, as output-0.npy and so on
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Judge every operator by TOSA's accuracy rules, on the operands that the device gave it
    #[arg(long)]
    verify: bool,
    /// Round input arrays of another type, such as float32, to the type that the graph takes
    #[arg(long)]
    convert: bool,
    /// The seed of the random inputs
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "inputs")]
    seed: u64,
    /// Write the inputs here, as input-0.npy and so on
    #[arg(long, value_name = "DIR")]
    save_inputs: Option<PathBuf>,
    /// Write what the run cost, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the simulator's timeline, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print each layer's simulated time, its share of the floor, and what binds it
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    device: DeviceArgs<true>,
    #[command(flatten)]
    compile: CompileArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let name = args.program.display();
    let file = read_program(&args.program)?;
    ensure!(
        args.trace.is_none() || args.device.simulates(),
        "only the simulator keeps a trace; add --device sim"
    );
    ensure!(
        !args.profile || args.device.simulates(),
        "--profile needs the simulator, since an NPU does not say when a layer ends; add --device sim"
    );
    let runtime = Runtime::new(args.device.open(args.trace.is_some())?)?;
    if is_compiled(&file) {
        ensure!(!args.verify, "{name}: --verify needs the graph, which an artifact does not hold");
        ensure!(
            args.compile == CompileArgs::default(),
            "{name}: this is compiled already; give compiler options to `compile`"
        );
        // Only random inputs need these, and loading reports a damaged file.
        let artifact = args.inputs.is_empty().then(|| Artifact::parse(&file).ok()).flatten();
        let indices = artifact.map_or(Vec::new(), |artifact| artifact.indices);
        let session = runtime.load(&file).with_context(|| name.to_string())?;
        drop(file);
        let mut ports: Ports = [session.inputs(), session.outputs()]
            .map(|slots| slots.iter().map(Port::of_slot).collect());
        for Indices { slot, rows, .. } in indices {
            let fewest = &mut ports[0][usize::from(slot)].rows;
            *fewest = Some(fewest.unwrap_or(usize::MAX).min(rows as usize));
        }
        return execute(args, &session, &ports, &input_values(args, &ports, Vec::new())?, None);
    }
    let (file, early) = parse(args, file)?;
    let graph = &file.graph;
    let rows = graph.rows_indexed();
    let port = |&id: &TensorId| Port {
        rows: rows[id.index()],
        is_unsigned: file.unsigned.contains(&id),
        ..Port::of_tensor(&graph[id])
    };
    let ports = [graph.inputs(), graph.outputs()].map(|ids| Vec::from_iter(ids.iter().map(port)));
    if args.verify {
        ensure_memory(graph.verification_bytes(), "--verify").with_context(|| name.to_string())?;
    }
    // Before compiling, so that a wrong file is refused at once.
    let inputs = input_values(args, &ports, early)?;
    let external_files = file.external_files.clone();
    let (products, to_verify) = (Products::of(graph), args.verify.then(|| file.clone()));
    let Built { compiled, seconds, floor } = file.compile(&args.compile)?;
    let stages = counted(compiled.stages.len(), "stage");
    log::info!("compiled {name} to {stages} in {seconds:.2} s");
    let session = runtime.load_compiled(compiled.artifact, Duration::from_secs_f64(seconds));
    let session = session.with_context(|| name.to_string())?;
    let planned = Planned { stages: compiled.stages, products };
    let source = Source { to_verify, external_files, floor, planned };
    execute(args, &session, &ports, &inputs, Some(&source))
}

/// The inputs, and the outputs.
type Ports = [Vec<Port>; 2];

/// An ONNX model takes its dynamic dimensions from the inputs, so those are read first.
fn parse(args: &Args, file: Vec<u8>) -> Result<(GraphFile<'_>, Vec<Early<'_>>)> {
    if !xdna_onnx::Model::is_file(&file, Some(&args.program)) {
        return Ok((GraphFile::parse(&args.program, file, &args.compile)?, Vec::new()));
    }
    let file = ModelFile::read(&args.program, file, &args.compile)?;
    let early = Early::read(&file.model.inputs, &args.inputs)?;
    let shapes = Vec::from_iter(early.iter().map(|input| Some(&input.shape[..])));
    Ok((file.import(&args.compile, &shapes)?, early))
}

/// What is known of a program that was compiled in this run.
struct Source<'a> {
    to_verify: Option<GraphFile<'a>>,
    external_files: Vec<PathBuf>,
    floor: Floor,
    planned: Planned,
}

fn input_values(args: &Args, [inputs, outputs]: &Ports, early: Vec<Early>) -> Result<Vec<Value>> {
    // A tensor is held as a value, in a buffer, in the device's view of that, and as a file.
    const COPIES: usize = 4;
    let bytes = inputs.iter().chain(outputs).map(|port| port.elements() * port.dtype.size());
    ensure_memory(COPIES * bytes.sum::<usize>(), "running it")
        .with_context(|| args.program.display().to_string())?;
    if !early.is_empty() {
        return Early::values(early, inputs, args.convert);
    } else if !args.inputs.is_empty() || inputs.is_empty() {
        return inputs::read(inputs, &args.inputs, args.convert);
    }
    log::info!("no inputs were given, so they are random, with seed {}", args.seed);
    let tensors = inputs.iter().map(|port| (port.dtype, port.shape.as_slice(), port.rows));
    Ok(Value::random_each(tensors, args.seed))
}

fn submit(session: &Session, inputs: &[Value]) -> Result<(Vec<Vec<u8>>, Report)> {
    let mut each = inputs.iter().enumerate();
    let finished = each
        .try_fold(session.start(), |run, (at, input)| run.input(at, &input.to_binding()))?
        .finish()?;
    let mut outputs: Vec<_> =
        session.outputs().iter().map(|slot| vec![0; slot.bytes() as usize]).collect();
    outputs.iter_mut().enumerate().try_for_each(|(at, output)| finished.read(at, output))?;
    Ok((outputs, finished.into_report()))
}

/// Runs the model, checks it if asked, and writes the files.
fn execute(
    args: &Args,
    session: &Session,
    ports: &Ports,
    inputs: &[Value],
    source: Option<&Source>,
) -> Result<()> {
    let (results, report) =
        submit(session, inputs).with_context(|| args.program.display().to_string())?;
    say_cost(&report);

    let mut values = Vec::new();
    for (index, (port, bytes)) in ports[1].iter().zip(results).enumerate() {
        let value = Value::from_binding(port.dtype, &port.shape, bytes)?;
        log::info!("output {index}: {port} = {}", preview(port, &value));
        values.push(value);
    }
    let mut json = report.to_json();
    if let Some(file) = source.and_then(|source| source.to_verify.as_ref()) {
        let settings = file.settings(&args.compile)?;
        verification::verify(&file.graph, &settings, &args.device, inputs, &values)
            .with_context(|| args.program.display().to_string())?
            .add_to(&mut json);
    }
    if let Some(source) = source {
        json["floor_seconds"] = (source.floor.cycles() / CLOCK_HZ as f64).into();
    }
    let planned = source.map(|source| &source.planned);
    let profile = Profile::of(&report, planned);
    if let Some(profile) = &profile {
        json["layers"] = profile.to_json();
    }

    let mut outputs = Outputs::sparing(
        args.compile.files(&args.program).chain(args.inputs.iter().flat_map(inputs::files_in)),
    );
    outputs.spare(source.iter().flat_map(|source| &source.external_files));
    add_arrays(&mut outputs, args.save_inputs.as_deref(), "input", &ports[0], inputs);
    add_arrays(&mut outputs, args.out.as_deref(), "output", &ports[1], &values);
    if let Some(path) = &args.report {
        outputs.add_json(path, &json);
    }
    if let (Some(path), Some(simulated)) = (&args.trace, &report.simulated) {
        outputs.add(path, simulator::trace_file(&simulated.report)?);
    }
    outputs.commit()?;
    profile.filter(|_| args.profile).inspect(Profile::say);
    Ok(())
}

fn add_arrays(
    outputs: &mut Outputs,
    folder: Option<&Path>,
    stem: &str,
    ports: &[Port],
    values: &[Value],
) {
    let Some(folder) = folder else { return };
    for (index, (port, value)) in ports.iter().zip(values).enumerate() {
        outputs.add(folder.join(format!("{stem}-{index}.npy")), port.write(value));
    }
}

fn say_cost(report: &Report) {
    if let Some(simulated) = &report.simulated {
        simulator::say_cost(&simulated.report);
    } else if let Some(host) = report.host_device {
        let (place, what) = if host == "sim" { ("simulator", " to simulate") } else { ("NPU", "") };
        log::info!(
            "ran on the host's {place} (device virtio): {:.0} µs{what}, measured",
            report.wall_seconds * 1e6
        );
    } else {
        log::info!("ran on the NPU (device npu): {:.0} µs measured", report.wall_seconds * 1e6);
    }
    if report.numerics != Numerics::Exact {
        log::warn!("the results have {} numerics, outside TOSA's accuracy rules", report.numerics);
    }
}

/// The first few elements.
fn preview(port: &Port, value: &Value) -> String {
    const SHOWN: usize = 4;
    let element = |index| match value.get(index) {
        _ if port.is_unsigned => value.bits(index).to_string(),
        integer if !value.dtype().is_float() => integer.to_string(),
        float => format!("{:?}", float as f32),
    };
    let mut shown: Vec<_> = (0..value.elements().min(SHOWN)).map(element).collect();
    shown.extend((value.elements() > SHOWN).then(|| "...".into()));
    format!("[{}]", shown.join(", "))
}
