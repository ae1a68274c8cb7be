//! Runs a graph, and counts a time only when the result is right.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use xdna_backend::Backend;
use xdna_compiler::Options;
use xdna_graph::{Builder, Bytes, Graph, Node, Op, TensorId, Value};
use xdna_sim::Mode;

use crate::device::DeviceArgs;
use crate::simulator::Pages;
use crate::verification::rules;

/// One artifact, and the graph's tensors that it binds.
struct Program {
    artifact: Vec<u8>,
    inputs: Vec<TensorId>,
    outputs: Vec<TensorId>,
}

/// A graph, as the programs that compute it in turn.
pub(crate) struct Job<'a> {
    graph: &'a Graph,
    options: Options,
    by_operator: bool,
    programs: Vec<Program>,
    /// For each reshaped tensor, the one whose buffer it shares.
    views: HashMap<TensorId, TensorId>,
}

/// What one run of a job cost. The counts are the simulator's, and 0 on the NPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    /// From each submission to its completion, with the program already on the device.
    pub(crate) seconds: f64,
    pub(crate) array_cycles: u64,
    pub(crate) ddr_bytes: u64,
    pub(crate) cores: usize,
    pub(crate) submissions: usize,
}

impl<'a> Job<'a> {
    /// The whole graph, already compiled to one artifact.
    pub(crate) fn whole(graph: &'a Graph, artifact: Vec<u8>, options: &Options) -> Self {
        let program = Program {
            artifact,
            inputs: graph.inputs().to_vec(),
            outputs: graph.outputs().to_vec(),
        };
        Self { programs: vec![program], ..Self::empty(graph, options) }
    }

    fn empty(graph: &'a Graph, options: &Options) -> Self {
        let (programs, views) = Default::default();
        Self { graph, options: options.clone(), by_operator: false, programs, views }
    }

    /// Each operator as a program of its own.
    pub(crate) fn by_operator(graph: &'a Graph, options: &Options) -> Result<Self> {
        let mut job = Self { by_operator: true, ..Self::empty(graph, options) };
        for node in graph.nodes() {
            let first = node.inputs[0];
            if matches!(node.op, Op::Reshape { .. }) && graph[first].constant.is_none() {
                job.views.insert(node.output, job.buffer(first));
            } else {
                job.programs
                    .push(alone(graph, node, options).with_context(|| graph.describe(node))?);
            }
        }
        Ok(job)
    }

    /// Another graph, compiled as this one was.
    fn of_piece<'p>(&self, piece: &'p Graph) -> Result<Job<'p>> {
        if self.by_operator {
            return Job::by_operator(piece, &self.options);
        }
        let artifact = xdna_compiler::compile(piece, &self.options)?.artifact.to_bytes()?;
        Ok(Job::whole(piece, artifact, &self.options))
    }

    fn buffer(&self, tensor: TensorId) -> TensorId {
        *self.views.get(&tensor).unwrap_or(&tensor)
    }

    /// Times `reps` runs. `checked` holds outputs already known to be right for these inputs, and
    /// any others must pass verification first.
    pub(crate) fn time(
        &self,
        device: &DeviceArgs,
        inputs: &[Value],
        reps: u16,
        checked: &mut Option<Vec<Value>>,
    ) -> Result<Vec<Timing>> {
        self.time_on(device, device.simulator.pages, inputs, reps, checked)
    }

    /// The same, on other pages than the user's.
    pub(crate) fn time_on(
        &self,
        device: &DeviceArgs,
        pages: Pages,
        inputs: &[Value],
        reps: u16,
        checked: &mut Option<Vec<Value>>,
    ) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        for rep in 0..reps {
            let (outputs, timing) = self.run(&open(device, pages, rep)?, inputs)?;
            if checked.as_ref() != Some(&outputs) {
                let run = |piece: &Graph, inputs: &[Value]| {
                    anyhow::Ok(self.of_piece(piece)?.run(&device.open(false)?, inputs)?.0)
                };
                let audit =
                    self.graph.audit(inputs, &outputs, rules(self.options.numerics), run)?;
                audit.passed().map_err(|reason| {
                    anyhow!("the result is unproven or wrong, so it is not timed: {reason}")
                })?;
                *checked = Some(outputs);
            }
            timings.push(timing);
        }
        Ok(timings)
    }

    fn run(&self, backend: &Backend, inputs: &[Value]) -> Result<(Vec<Value>, Timing)> {
        let given = inputs.iter().map(Value::to_binding);
        let mut buffers: HashMap<TensorId, Bytes> =
            self.graph.inputs().iter().copied().zip(given).collect();
        let mut timing = Timing { submissions: self.programs.len(), ..Timing::default() };
        for program in &self.programs {
            let model = backend.load(&program.artifact)?;
            model.warm_up()?;
            let bound: Vec<&Bytes> =
                program.inputs.iter().map(|&id| &buffers[&self.buffer(id)]).collect();
            let outcome = model.run(&bound)?;
            match &outcome.report.simulated {
                Some(simulated) => {
                    let report = &simulated.report;
                    timing.seconds += simulated.warm_seconds;
                    timing.array_cycles += report.array_cycles;
                    timing.ddr_bytes += report.ddr_read_bytes + report.ddr_write_bytes;
                    timing.cores = timing.cores.max(report.cores());
                }
                None => timing.seconds += outcome.report.wall_seconds,
            }
            buffers.extend(
                program.outputs.iter().copied().zip(outcome.outputs.into_iter().map(Bytes::from)),
            );
        }
        let output = |&id: &TensorId| {
            Value::from_binding(
                self.graph[id].dtype,
                &self.graph[id].shape,
                buffers[&self.buffer(id)].clone(),
            )
        };
        Ok((self.graph.outputs().iter().map(output).collect::<Result<_, _>>()?, timing))
    }
}

fn open(device: &DeviceArgs, pages: Pages, rep: u16) -> Result<Backend> {
    let mut options = device.simulator.options(false);
    options.mode = match options.mode {
        mode if rep == 0 => mode,
        Mode::Hostile(seed) => Mode::Hostile(seed.wrapping_add(rep.into())),
        _ => Mode::Jitter(rep.into()),
    };
    device.open_with(options, pages)
}

fn alone(graph: &Graph, node: &Node, options: &Options) -> Result<Program> {
    let (mut builder, mut inputs, mut operands) = (Builder::new(), Vec::new(), Vec::new());
    for (index, &id) in node.inputs.iter().enumerate() {
        let (tensor, name) = (&graph[id], format!("operand-{index}"));
        operands.push(match &tensor.constant {
            Some(value) => builder.constant(&name, value.clone()),
            None => {
                inputs.push(id);
                builder.input(&name, tensor.dtype, &tensor.shape)?
            }
        });
    }
    let output = builder.op(node.op.clone(), &operands)?;
    let artifact =
        xdna_compiler::compile(&builder.finish(&[output])?, options)?.artifact.to_bytes()?;
    Ok(Program { artifact, inputs, outputs: vec![node.output] })
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use xdna_graph::DType;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        device: DeviceArgs,
    }

    #[test]
    fn a_wrong_result_is_not_timed() {
        let [sum, difference] = [Op::Add, Op::Sub].map(|op| {
            let mut builder = Builder::new();
            let operands = ["a", "b"].map(|name| builder.input(name, DType::Int32, &[8]).unwrap());
            let output = builder.op(op, &operands).unwrap();
            builder.finish(&[output]).unwrap()
        });
        let artifact = xdna_compiler::compile(&difference, &Options::default()).unwrap().artifact;
        let device = Line::parse_from(["", "--device", "sim"]).device;
        let time = |graph| {
            let job = Job::whole(graph, artifact.to_bytes().unwrap(), &Options::default());
            job.time(&device, &graph.random_inputs(0), 1, &mut None)
        };
        assert!(time(&difference).is_ok());
        assert!(time(&sum).unwrap_err().to_string().contains("wrong, so it is not timed"));
    }
}
