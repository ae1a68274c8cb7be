//! `run`: a graph or an artifact, on the NPU or the simulator.

mod inputs;
mod profile;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use inputs::Port;
use profile::{Planned, Products, Profile};
use xdna_array::artifact::{Artifact, Indices};
use xdna_backend::{Backend, Model, Numerics, Report, Role};
use xdna_graph::{TensorId, Value, npy};
use xdna_sim::timing::CLOCK_HZ;

use crate::device::DeviceArgs;
use crate::files::Outputs;
use crate::memory::ensure_memory;
use crate::program::{Built, CompileArgs, GraphFile, is_compiled, read_program};
use crate::speed::Floor;
use crate::terminal::counted;
use crate::{simulator, verification};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A TOSA flatbuffer, TOSA-dialect MLIR, or an artifact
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
    device: DeviceArgs,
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
    let backend = args.device.open(args.trace.is_some())?;
    if is_compiled(&file) {
        ensure!(!args.verify, "{name}: --verify needs the graph, which an artifact does not hold");
        ensure!(
            args.compile == CompileArgs::default(),
            "{name}: this is compiled already; give compiler options to `compile`"
        );
        // Only random inputs need these, and loading reports a damaged file.
        let artifact = args.inputs.is_empty().then(|| Artifact::parse(&file).ok()).flatten();
        let indices = artifact.map_or(Vec::new(), |artifact| artifact.indices);
        let model = load(args, &backend, file)?;
        let (mut inputs, outputs) = (ports(&model, Role::Input), ports(&model, Role::Output));
        for Indices { slot, rows, .. } in indices {
            let fewest = &mut inputs[usize::from(slot)].rows;
            *fewest = Some(fewest.unwrap_or(usize::MAX).min(rows as usize));
        }
        return execute(args, &model, &input_values(args, &inputs, &outputs)?, None);
    }
    let file = GraphFile::parse(&args.program, file, &args.compile)?;
    let graph = &file.graph;
    let rows = graph.rows_indexed();
    let port = |&id: &TensorId| Port { rows: rows[id.index()], ..Port::of_tensor(&graph[id]) };
    let [inputs, outputs] =
        [graph.inputs(), graph.outputs()].map(|ids| Vec::from_iter(ids.iter().map(port)));
    if args.verify {
        ensure_memory(graph.verification_bytes(), "--verify").with_context(|| name.to_string())?;
    }
    // Before compiling, so that a wrong file is refused at once.
    let inputs = input_values(args, &inputs, &outputs)?;
    let (products, to_verify) = (Products::of(graph), args.verify.then(|| file.clone()));
    let Built { compiled, seconds, floor } = file.compile(&args.compile)?;
    let stages = counted(compiled.stages.len(), "stage");
    log::info!("compiled {name} to {stages} in {seconds:.2} s");
    let artifact = compiled.artifact.to_bytes()?;
    drop(compiled.artifact);
    let planned = Planned { stages: compiled.stages, products };
    let source = Source { to_verify, seconds, floor, planned };
    execute(args, &load(args, &backend, artifact)?, &inputs, Some(&source))
}

/// What is known of a program that was compiled in this run.
struct Source<'a> {
    to_verify: Option<GraphFile<'a>>,
    seconds: f64,
    floor: Floor,
    planned: Planned,
}

fn load<'a>(args: &Args, backend: &'a Backend, artifact: Vec<u8>) -> Result<Model<'a>> {
    backend.load(&artifact).with_context(|| args.program.display().to_string())
}

fn ports(model: &Model, role: Role) -> Vec<Port> {
    model.slots().iter().filter(|slot| slot.role == role).map(Port::of_slot).collect()
}

fn input_values(args: &Args, inputs: &[Port], outputs: &[Port]) -> Result<Vec<Value>> {
    // A tensor is held as a value, in a buffer, in the device's view of that, and as a file.
    const COPIES: usize = 4;
    let bytes = inputs.iter().chain(outputs).map(|port| port.elements() * port.dtype.size());
    ensure_memory(COPIES * bytes.sum::<usize>(), "running it")
        .with_context(|| args.program.display().to_string())?;
    if !args.inputs.is_empty() || inputs.is_empty() {
        return inputs::read(inputs, &args.inputs, args.convert);
    }
    log::info!("no inputs were given, so they are random, with seed {}", args.seed);
    let tensors = inputs.iter().map(|port| (port.dtype, port.shape.as_slice(), port.rows));
    Ok(Value::random_each(tensors, args.seed))
}

/// Runs the model, checks it if asked, and writes the files.
fn execute(args: &Args, model: &Model, inputs: &[Value], source: Option<&Source>) -> Result<()> {
    let bytes: Vec<_> = inputs.iter().map(Value::to_binding).collect();
    let outcome = model.run(&bytes).with_context(|| args.program.display().to_string())?;
    let mut report = outcome.report;
    report.compile_seconds = source.map(|source| source.seconds);
    say_cost(&report);

    let ports = ports(model, Role::Output);
    let mut values = Vec::new();
    for (index, (port, bytes)) in ports.iter().zip(outcome.outputs).enumerate() {
        let value = Value::from_binding(port.dtype, &port.shape, bytes)?;
        log::info!("output {index}: {port} = {}", preview(&value));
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
    add_arrays(&mut outputs, args.save_inputs.as_deref(), "input", inputs);
    add_arrays(&mut outputs, args.out.as_deref(), "output", &values);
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

fn add_arrays(outputs: &mut Outputs, folder: Option<&Path>, stem: &str, values: &[Value]) {
    let Some(folder) = folder else { return };
    for (index, value) in values.iter().enumerate() {
        outputs.add(folder.join(format!("{stem}-{index}.npy")), npy::write(value));
    }
}

fn say_cost(report: &Report) {
    if let Some(simulated) = &report.simulated {
        simulator::say_cost(&simulated.report);
    } else {
        log::info!("ran on the NPU (device npu): {:.0} µs measured", report.wall_seconds * 1e6);
    }
    if report.numerics != Numerics::Exact {
        log::warn!("the results have {} numerics, outside TOSA's accuracy rules", report.numerics);
    }
}

/// The first few elements.
fn preview(value: &Value) -> String {
    const SHOWN: usize = 4;
    let element = |index| match value.get(index) {
        integer if !value.dtype().is_float() => integer.to_string(),
        float => format!("{:?}", float as f32),
    };
    let mut shown: Vec<_> = (0..value.elements().min(SHOWN)).map(element).collect();
    shown.extend((value.elements() > SHOWN).then(|| "...".into()));
    format!("[{}]", shown.join(", "))
}
