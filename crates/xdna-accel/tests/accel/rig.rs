//! Runs graphs through `Accelerator`, with guard bytes around every binding.

use std::fmt::Display;
use std::path::Path;

use virtio_accel_core::{
    Accelerator, AccessMode, ArtifactRef, BackendError, BindingRef, BufferDesc, BufferRange,
    BufferUsage, ContextDesc, MemoryDomain, QueueDesc, SubmitFailure, Timeout, TransportByteSink,
    TransportByteSource,
};
use xdna_backend::{
    ARTIFACT_FORMAT, Backend, Buffer, Context, Event, Program, Queue, Report, Role, SimulatorMode,
    SimulatorOptions, last_error,
};
use xdna_compiler::{Numerics, Options};
use xdna_driver::{Device, SimulatedNode};
use xdna_graph::{DType, Graph, Rules, Target, Value};

/// What every buffer holds before a run. In each type it is a number far from any result.
const MARKER: u8 = 0x6b;
/// The bytes around a binding. It is a multiple of a word, and of nothing larger.
const GUARD: usize = 68;

fn reason(code: BackendError) -> String {
    last_error().map_or_else(|| format!("{code:?}"), |error| format!("{code:?}: {error}"))
}

pub fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

pub struct Run {
    pub outputs: Vec<Value>,
    pub report: Report,
}

/// One simulated NPU, which is never reset between runs.
pub struct Rig {
    queue: Queue,
    context: Context,
    pub backend: Backend,
    pub node: SimulatedNode,
}

impl Rig {
    pub fn new() -> Self {
        Self::in_mode(SimulatorMode::Exact)
    }

    pub fn hostile(seed: u64) -> Self {
        Self::in_mode(SimulatorMode::Hostile(seed))
    }

    fn in_mode(mode: SimulatorMode) -> Self {
        // Tests already run side by side.
        let options = SimulatorOptions { mode, strict: true, threads: 1, ..Default::default() };
        let node = SimulatedNode::new(options);
        let backend = Backend::on(Device::simulated(&node).unwrap()).unwrap();
        let context = backend.create_context(ContextDesc::default()).unwrap();
        let queue = backend.create_queue(&context, QueueDesc::default()).unwrap();
        Self { queue, context, backend, node }
    }

    /// Loads the graph's flatbuffer, as a guest would.
    pub fn load(&self, graph: &Graph, target: Target) -> Result<Program, String> {
        self.load_bytes(virtio_accel_tosa::ARTIFACT_FORMAT, target.identity(), graph.to_tosa())
    }

    /// Compiles the graph with nothing folded, so that the cores compute every operator.
    pub fn compile(&self, graph: &Graph, options: &Options) -> Result<Program, String> {
        let read = Graph::from_tosa(graph.to_tosa()).map_err(|error| error.to_string())?;
        let compiled = xdna_compiler::compile(&read, options).map_err(|error| error.to_string())?;
        let target = match options.numerics {
            Numerics::Exact => Target::Full.identity(),
            Numerics::Bf16 => xdna_backend::BF16_NUMERICS_TARGET,
            _ => xdna_backend::BLOCK_FLOAT_TARGET,
        };
        self.load_bytes(ARTIFACT_FORMAT, target, compiled.artifact.to_bytes().unwrap())
    }

    fn load_bytes(
        &self,
        format: virtio_accel_core::ArtifactFormat,
        target: virtio_accel_core::TargetIdentity,
        bytes: Vec<u8>,
    ) -> Result<Program, String> {
        let payload = &TransportByteSource::new(&bytes[..]);
        let artifact = ArtifactRef { format, target, payload, resident_bytes: 1 << 31 };
        self.backend.load_program(&self.context, artifact).map_err(reason)
    }

    /// Submits a job whose every slot lies between guards, which begin at `start` in its buffer.
    pub fn submit(
        &self,
        program: &Program,
        inputs: &[Value],
        start: u64,
    ) -> Result<(Event, Vec<Buffer>), String> {
        let mut buffers = Vec::new();
        for (index, slot) in program.slots().iter().enumerate() {
            let mut bytes = vec![MARKER; slot.span() as usize + 2 * GUARD];
            if let Some(input) = inputs.get(index).map(Value::to_binding) {
                bytes[GUARD..][..input.len()].copy_from_slice(&input);
            }
            let usage = BufferUsage::TRANSFER_SOURCE
                | BufferUsage::TRANSFER_DESTINATION
                | BufferUsage::PROGRAM_INPUT
                | BufferUsage::PROGRAM_OUTPUT;
            let desc = BufferDesc::new(start + bytes.len() as u64, 4, MemoryDomain::Shared, usage)
                .unwrap();
            let mut buffer =
                self.backend.allocate_buffer(&self.context, desc).unwrap().into_parts().0;
            self.backend
                .write_buffer(&mut buffer, start, &TransportByteSource::new(&bytes[..]))
                .unwrap();
            buffers.push(buffer);
        }
        let bindings =
            (0..).zip(program.slots()).zip(&buffers).map(|((number, slot), buffer)| BindingRef {
                slot: number,
                buffer,
                range: BufferRange::new(start + GUARD as u64, slot.span()).unwrap(),
                access: if slot.role == Role::Input { AccessMode::Read } else { AccessMode::Write },
            });
        match self.backend.submit(
            &self.queue,
            program,
            &bindings.collect::<Vec<_>>(),
            Timeout::Infinite,
        ) {
            Ok(event) => Ok((event, buffers)),
            Err(
                SubmitFailure::Rejected(code) | SubmitFailure::Indeterminate { error: code, .. },
            ) => Err(reason(code)),
        }
    }

    /// Runs a program, and checks that it wrote nothing but its outputs.
    pub fn run(&self, program: &Program, inputs: &[Value]) -> Result<Run, String> {
        let (event, buffers) = self.submit(program, inputs, 0)?;
        let report = self.backend.wait(&event).map_err(|error| error.to_string())?;
        let mut values = Vec::new();
        for (slot, buffer) in program.slots().iter().zip(&buffers) {
            let mut host = vec![0; slot.span() as usize + 2 * GUARD];
            self.backend
                .read_buffer(buffer, 0, &mut TransportByteSink::new(&mut host[..]))
                .unwrap();
            let (before, rest) = host.split_at(GUARD);
            if before.iter().chain(&rest[slot.span() as usize..]).any(|&byte| byte != MARKER) {
                return Err(format!("bytes outside the binding of {:?} were written", slot.name));
            }
            let shape: Vec<usize> = slot.shape.iter().map(|&extent| extent as usize).collect();
            let bytes = rest[..slot.bytes() as usize].to_vec();
            values.push(
                Value::from_binding(DType::ALL[slot.element as usize], &shape, bytes).unwrap(),
            );
        }
        let outputs = values.split_off(inputs.len());
        if values == inputs {
            Ok(Run { outputs, report })
        } else {
            Err("an input was written".into())
        }
    }

    /// Runs a program of the default options, and judges its outputs as `--verify` does.
    pub fn judged(
        &self,
        program: &Program,
        graph: &Graph,
        inputs: &[Value],
    ) -> Result<Run, String> {
        self.judged_with(program, graph, inputs, &Options::default())
    }

    fn judged_with(
        &self,
        program: &Program,
        graph: &Graph,
        inputs: &[Value],
        options: &Options,
    ) -> Result<Run, String> {
        let run = self.run(program, inputs)?;
        // On an NPU of its own, so that the audit is no part of what a test does to this one.
        let audit = graph.audit(inputs, &run.outputs, Rules::Backend, |piece, inputs| {
            Self::new().outputs(piece, inputs, options)
        });
        audit.map_err(|error| error.to_string())?.passed().map(|_| run)
    }

    /// Compiles a graph and runs it.
    pub fn outputs(
        &self,
        graph: &Graph,
        inputs: &[Value],
        options: &Options,
    ) -> Result<Vec<Value>, String> {
        Ok(self.run(&self.compile(graph, options)?, inputs)?.outputs)
    }

    /// Compiles a graph, and judges it on the inputs that `run` draws by default.
    pub fn check_with(&self, graph: &Graph, options: &Options) -> Result<Run, String> {
        self.judged_with(&self.compile(graph, options)?, graph, &graph.random_inputs(0), options)
    }

    #[track_caller]
    pub fn check(&self, graph: &Graph) -> Run {
        expect(graph, self.check_with(graph, &Options::default()))
    }

    /// The first output for these inputs, once it has been judged.
    #[track_caller]
    pub fn output(&self, graph: &Graph, inputs: &[Value]) -> Value {
        let program = expect(graph, self.compile(graph, &Options::default()));
        expect(graph, self.judged(&program, graph, inputs)).outputs.remove(0)
    }

    /// Checks a graph under the default options and under these, which must give the same bytes.
    pub fn check_same(&self, graph: &Graph, options: &Options) -> Result<(), String> {
        let usual = self.check_with(graph, &Options::default())?;
        let other = self
            .outputs(graph, &graph.random_inputs(0), options)
            .map_err(|error| format!("{options:?}: {error}"))?;
        if usual.outputs == other { Ok(()) } else { Err(format!("{options:?} changes the bits")) }
    }
}

/// Saves a graph that failed, and describes it, so that `xdna-accel run --verify` can repeat it.
fn account(graph: &Graph, failure: impl Display) -> String {
    let file = graph.to_tosa();
    let hash =
        file.iter().fold(0_u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("failed-{hash:08x}.tosa"));
    std::fs::write(&path, file).unwrap();
    let node = |node: &xdna_graph::Node| {
        let operand = &graph[node.inputs[0]];
        format!("{}({}{:?})", node.op.name(), operand.dtype, operand.shape)
    };
    let nodes: Vec<_> = graph.nodes().iter().take(10).map(node).collect();
    format!("{}: {}: {failure}", path.display(), nodes.join(" "))
}

#[track_caller]
pub fn expect<T>(graph: &Graph, result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(failure) => panic!("{}", account(graph, failure)),
    }
}

/// Tries every graph, each with its place in the list, and reports all that fail.
#[track_caller]
pub fn sweep<T>(
    graphs: impl IntoIterator<Item = Graph>,
    attempt: impl Fn(&Rig, &Graph, u64) -> Result<T, String>,
) {
    let (mut rig, mut failures, mut tried) = (Rig::new(), Vec::new(), 0);
    for graph in graphs {
        let attempt = std::panic::AssertUnwindSafe(|| attempt(&rig, &graph, tried));
        if let Err(failure) = std::panic::catch_unwind(attempt).unwrap_or(Err("panicked".into())) {
            failures.push(account(&graph, failure));
            rig = Rig::new();
        }
        tried += 1;
    }
    assert!(tried > 0);
    let first = failures[..failures.len().min(20)].join("\n");
    assert!(failures.is_empty(), "{} of {tried} failed:\n{first}", failures.len());
}

/// [`Rig::check`] of every graph.
#[track_caller]
pub fn check_all(graphs: impl IntoIterator<Item = Graph>) {
    sweep(graphs, |rig, graph, _| rig.check_with(graph, &Options::default()));
}
