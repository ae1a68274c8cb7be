//! Runs a graph on a strict simulator, with no driver between.

use xdna_array::artifact::{Buffer, Executable, Role, Setup};
use xdna_compiler::{Compiled, Numerics, Options};
use xdna_graph::{Graph, Rules, Value};
use xdna_sim::{Buffers, Mode, Report, Simulator};

/// What an output holds before the run, so that an unwritten element shows.
const MARKER: u8 = 0xa5;

pub struct Run {
    pub compiled: Compiled,
    pub outputs: Vec<Value>,
    /// Of the submission, without loading the PDI.
    pub report: Report,
}

pub fn simulator(mode: Mode) -> xdna_sim::Options {
    xdna_sim::Options { mode, strict: true, threads: 1, ..Default::default() }
}

/// Each buffer is exactly as long as its slot, so the simulator faults any access outside it.
#[track_caller]
pub fn run(
    graph: &Graph,
    inputs: &[Value],
    options: &Options,
    simulator: xdna_sim::Options,
) -> Run {
    let compiled = xdna_compiler::compile(graph, options).unwrap_or_else(|error| panic!("{error}"));
    let stages: Vec<&str> = compiled.stages.iter().map(|stage| &stage.name[..]).collect();
    let artifact = &compiled.artifact;
    let executable =
        Executable::new(artifact.clone()).unwrap_or_else(|e| panic!("{e}\n{stages:#?}"));
    let mut buffers = Buffers(Vec::new());
    for argument in executable.arguments() {
        let mut bytes = match argument.buffer {
            Buffer::Slot(slot) if artifact.slots[usize::from(slot)].role == Role::Input => {
                inputs[usize::from(slot)].bytes().to_vec()
            }
            Buffer::Constants => artifact.constants.clone(),
            _ => Vec::new(),
        };
        bytes.resize(argument.bytes as usize, MARKER);
        buffers.0.push(bytes);
    }
    let (mut simulator, mut report) = (Simulator::new(simulator), Report::default());
    simulator.load_pdi(&executable.pdi(), &mut buffers).unwrap();
    let choices = executable.choose(|slot, check| check(inputs[slot].bytes())).unwrap();
    for command in 0..artifact.commands.len() {
        let stream = executable
            .stream_with(command, Setup::Pdi, &choices, |at| Some(buffers.addresses()[at]));
        let result = simulator.run(&stream, &[], &mut buffers);
        report.append(result.unwrap_or_else(|fault| panic!("{fault}\n{stages:#?}")));
    }
    assert_eq!(report.warnings, [""; 0]);
    let outputs = graph.outputs().iter().zip(&buffers.0[inputs.len()..]).map(|(&id, bytes)| {
        let tensor = &graph[id];
        Value::new(tensor.dtype, &tensor.shape, bytes[..tensor.byte_len()].to_vec()).unwrap()
    });
    Run { outputs: outputs.collect(), compiled, report }
}

/// Runs the graph, and holds every operator to its accuracy rule.
#[track_caller]
pub fn check_on(graph: &Graph, inputs: &[Value], options: &Options, mode: Mode) -> Run {
    let whole = run(graph, inputs, options, simulator(mode));
    let rules =
        if options.numerics == Numerics::Exact { Rules::Backend } else { Rules::BlockFloat };
    let audit = graph.audit(inputs, &whole.outputs, rules, |piece, inputs| {
        Ok::<_, String>(run(piece, inputs, options, simulator(mode)).outputs)
    });
    if let Err(fault) = audit.unwrap().passed() {
        let stages: Vec<&str> = whole.compiled.stages.iter().map(|stage| &stage.name[..]).collect();
        panic!("{fault}\n{stages:#?}");
    }
    whole
}

/// [`check_on`] random inputs and the hostile simulator.
#[track_caller]
pub fn check(graph: &Graph, seed: u64) -> Run {
    check_on(graph, &graph.random_inputs(seed), &Options::default(), Mode::Hostile(seed))
}

/// [`check`]s the graph, and gives its array cycles without the hostile simulator's random stalls.
#[track_caller]
pub fn cycles(graph: &Graph) -> u64 {
    check(graph, 1);
    run(graph, &graph.random_inputs(1), &Options::default(), simulator(Mode::Exact))
        .report
        .array_cycles
}

/// The first `count` seeds, or those that `XDNA_SEEDS=FIRST..END` names.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let chosen = std::env::var("XDNA_SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("XDNA_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    chosen.unwrap_or(0..count).inspect(|seed| eprintln!("seed {seed}"))
}

/// Checks the graph on some columns and tile heights, and requires the bits that it gives unfused
/// on the whole array.
#[track_caller]
pub fn check_against_unfused(graph: &Graph, seed: u64) -> Run {
    let (mut random, inputs) = (fastrand::Rng::with_seed(seed), graph.random_inputs(seed));
    let [mut varied, mut unfused] = [Options::default(), Options::default()];
    varied.columns = [1, 3, 8, 8][random.usize(..4)];
    varied.products.tile_rows = [8, 40, 128, 128][random.usize(..4)];
    unfused.fuse = false;
    let fused = check_on(graph, &inputs, &varied, Mode::Hostile(seed));
    let apart = run(graph, &inputs, &unfused, simulator(Mode::Exact));
    assert!(fused.outputs == apart.outputs, "seed {seed}: fusing changed the bits");
    fused
}
