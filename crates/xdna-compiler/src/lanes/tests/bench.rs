//! Runs expressions on the strict single-core bench.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use xdna_graph::{Graph, Op, TensorId, Value as Tensor};
use xdna_sim::core::{Bench, FloatModel, Program, Stop};

use crate::core_memory::{FREE, ROW_RING, SCRIPT};
use crate::lanes::{Emitted, Expression, Kind, Value};
use crate::program::{Programs, Routines};
use crate::script::{Call, Encoder, Step};

thread_local! {
    /// For the default schedule, and for the conservative one.
    static PROGRAMS: [RefCell<Programs>; 2] =
        [false, true].map(|conservative| Programs::unlimited(conservative).into());
}

/// The first KiB is left for arrays that a test places.
pub const MEMORY: &[Range<u32>] = slice::from_ref(&(FREE + 1024..ROW_RING));

fn program(routines: &Routines, conservative: bool) -> Arc<Program> {
    let linked = PROGRAMS
        .with(|both| both[usize::from(conservative)].borrow_mut().link(routines, &Routines::new()));
    Program::new(&linked.unwrap().code.text)
}

/// One core, whose memory and registers last from call to call.
pub struct Core {
    bench: Bench,
    conservative: bool,
}

impl Core {
    pub fn new(conservative: bool, model: FloatModel) -> Self {
        Self { bench: Bench::with(program(&Routines::new(), conservative), 7, model), conservative }
    }

    pub fn run(&mut self, calls: &[Call]) {
        // A long chain would not fit one script, or one program.
        calls.chunks(4).for_each(|calls| _ = self.repeat(calls, 1));
    }

    /// The cycles that `calls` add to a script.
    pub fn time(&mut self, calls: &[Call]) -> u64 {
        self.repeat(calls, 2) - self.repeat(calls, 1)
    }

    /// Runs the calls so many times in one script, and returns its cycles.
    fn repeat(&mut self, calls: &[Call], times: usize) -> u64 {
        // With these beside them, the interpreter dispatches through a table, as in any model.
        let others = ["pass", "fill_words"].map(Into::into);
        let routines: Routines =
            calls.iter().map(|call| call.routine.clone()).chain(others).collect();
        let steps = calls.iter().cycle().take(times * calls.len()).cloned().map(Step::Call);
        let mut script = Encoder::default();
        script.stage(&Vec::from_iter(steps), &Vec::from_iter(routines.clone()));
        self.bench.set_memory(SCRIPT, &script.finish());
        self.bench.core.start(program(&routines, self.conservative), 0);
        let start = self.bench.core.clock();
        let stop = self.bench.run(10_000_000).unwrap_or_else(|fault| panic!("{calls:x?}: {fault}"));
        assert_eq!(stop, Stop::Done, "{calls:x?}");
        self.bench.core.clock() - start
    }

    /// Runs `expression` on as many blocks as `inputs` take, and returns each of `outputs`.
    pub fn evaluate(
        &mut self,
        expression: &Expression,
        inputs: &[(Value, &Tensor)],
        outputs: &[Value],
    ) -> Vec<Tensor> {
        let rows = inputs.iter().map(|(_, tensor)| tensor.shape()[0]).max().unwrap();
        let mut results = vec![Vec::new(); outputs.len()];
        let mut first = 0;
        while first < rows {
            // Odd sizes and single rows are where loops go wrong.
            let wanted = if first == 0 && rows > 40 { 1 } else { (rows - first).min(67) };
            let emit = |block| Some((block, expression.emit(block, MEMORY, &[])?));
            let (block, emitted) = (1..=wanted).rev().find_map(emit).expect("one row fits");
            for (value, tensor) in inputs.iter().copied().chain(expression.tables()) {
                self.write(expression, &emitted, value, tensor, first..first + block);
            }
            self.run(&emitted.calls);
            for (&output, result) in outputs.iter().zip(&mut results) {
                if !has_rows(expression.kind(output)) {
                    result.clear();
                }
                for (address, bytes) in runs(expression, &emitted, output, block) {
                    result.extend(self.bench.memory(address, bytes));
                }
            }
            first += block;
        }
        let tensor = |(&output, bytes): (&Value, Vec<u8>)| {
            let (dtype, kind) = (expression.dtype(output), expression.kind(output));
            let rows = if has_rows(kind) { rows } else { 1 };
            Tensor::new(dtype, &[rows, bytes.len() / dtype.size() / rows], bytes).unwrap()
        };
        outputs.iter().zip(results).map(tensor).collect()
    }

    pub fn write(
        &mut self,
        expression: &Expression,
        emitted: &Emitted,
        value: Value,
        tensor: &Tensor,
        rows: Range<usize>,
    ) {
        let skipped = if has_rows(expression.kind(value)) { rows.start } else { 0 };
        for (row, (address, bytes)) in (skipped..).zip(runs(expression, emitted, value, rows.len()))
        {
            self.bench.set_memory(address, &tensor.bytes()[row * bytes..][..bytes]);
        }
    }

    pub fn memory(&self, address: u32, bytes: usize) -> &[u8] {
        self.bench.memory(address, bytes)
    }
}

fn has_rows(kind: Kind) -> bool {
    matches!(kind, Kind::Row | Kind::Block)
}

/// The address and the valid bytes of each row of `value`.
fn runs(
    expression: &Expression,
    emitted: &Emitted,
    value: Value,
    rows: usize,
) -> Vec<(u32, usize)> {
    let (size, kind) = (expression.dtype(value).size(), expression.kind(value));
    let (valid, pitch) = match kind {
        Kind::Column | Kind::Block => (expression.columns, expression.pitch()),
        Kind::Scalar | Kind::Row => (1, 1),
    };
    let run = |row| (emitted.address(value) + (row * pitch * size) as u32, valid * size);
    (0..if has_rows(kind) { rows } else { 1 }).map(run).collect()
}

/// Settings of the four float switches, in which every two switches take all four combinations.
pub fn float_models() -> [FloatModel; 5] {
    [0b0000, 0b0111, 0b1011, 0b1101, 0b1110].map(|bits: u8| FloatModel {
        flush_inputs: bits & 1 != 0,
        keep_subnormal_results: bits & 2 != 0,
        quiet_nan: bits & 4 != 0,
        negative_zero: bits & 8 != 0,
    })
}

/// A graph of matrices as an expression, with its inputs and outputs. Its constants are scalars.
pub fn lower(graph: &Graph) -> (Expression, Vec<Value>, Vec<Value>) {
    let columns = graph.inputs().iter().map(|&input| graph[input].shape[1]).max().unwrap();
    let mut expression = Expression::new(columns);
    let mut values: HashMap<TensorId, Value> = HashMap::new();
    for id in graph.tensor_ids().filter(|&id| graph.producer(id).is_none()) {
        let tensor = &graph[id];
        let kind = match tensor.shape[..] {
            [1, 1] => Kind::Scalar,
            [1, _] => Kind::Column,
            [_, 1] if columns > 1 => Kind::Row,
            _ => Kind::Block,
        };
        let value = match &tensor.constant {
            Some(constant) => expression.constant(tensor.dtype, constant.bits(0)),
            None => expression.input(tensor.dtype, kind),
        };
        values.insert(id, value);
    }
    for node in graph.nodes() {
        let operands: Vec<_> = node.inputs.iter().map(|input| values[input]).collect();
        let result = expression.apply(&node.op, &operands);
        values.insert(node.output, result.unwrap_or_else(|| panic!("{}", graph.describe(node))));
    }
    let outputs = graph.outputs().iter().map(|output| expression.output(values[output])).collect();
    (expression, graph.inputs().iter().map(|input| values[input]).collect(), outputs)
}

/// Every tensor of `graph`, with each operator given to `run` on its own.
pub fn apart(
    graph: &Graph,
    inputs: &[Tensor],
    mut run: impl FnMut(&Op, &[Tensor]) -> Tensor,
) -> HashMap<TensorId, Tensor> {
    let mut known: HashMap<_, _> = graph.inputs().iter().copied().zip(inputs.to_vec()).collect();
    for node in graph.nodes() {
        let operand =
            |id: &TensorId| graph[*id].constant.clone().unwrap_or_else(|| known[id].clone());
        let operands: Vec<_> = node.inputs.iter().map(operand).collect();
        known.insert(node.output, run(&node.op, &operands));
    }
    known
}

/// The outputs of `graph` as one expression.
pub fn run(graph: &Graph, inputs: &[Tensor], conservative: bool, model: FloatModel) -> Vec<Tensor> {
    let (expression, values, outputs) = lower(graph);
    let bound: Vec<_> = values.into_iter().zip(inputs).collect();
    Core::new(conservative, model).evaluate(&expression, &bound, &outputs)
}

/// Runs `graph` under each float model, and conservatively, which must give the same bits as the
/// default. Returns the default's result.
pub fn check(graph: &Graph, inputs: &[Tensor]) -> Tensor {
    let name = graph.describe(graph.nodes().last().unwrap());
    let is_float = graph.tensor_ids().any(|id| graph[id].dtype.is_float());
    let conservative = run(graph, inputs, true, FloatModel::default());
    for model in float_models().into_iter().take(if is_float { 5 } else { 1 }) {
        let outputs = run(graph, inputs, false, model);
        let audit = graph.audit(inputs, &outputs, xdna_graph::Rules::Backend, |piece, inputs| {
            Ok::<_, String>(run(piece, inputs, false, model))
        });
        if let Err(fault) = audit.unwrap().passed() {
            panic!("of {} under {model:?}: {fault}", inputs[0].dtype());
        }
        let is_same = outputs[0].bytes() == conservative[0].bytes();
        assert!(is_same || model != FloatModel::default(), "{name} differs when conservative");
    }
    conservative[0].clone()
}
