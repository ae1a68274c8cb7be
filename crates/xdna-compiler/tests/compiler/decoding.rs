//! One step of a decoder, written as PyTorch's exporters write it.

use xdna_array::artifact::State;
use xdna_compiler::Options;
use xdna_graph::DType::{self, Bf16, Fp32, Int32};
use xdna_graph::{Builder, Comparison, Graph, NanMode, Op, TensorId, Value};
use xdna_sim::Mode;

use crate::harness::{Run, check_on, run, simulator};

const HIDDEN: usize = 128;
const MUL: Op = Op::Mul { shift: 0 };

#[derive(Clone, Copy, Debug)]
struct Step {
    kv_heads: usize,
    group: usize,
    head_size: usize,
    rows: usize,
    softmax: DType,
    /// The score of a key that is masked.
    masked: f64,
}

const STEP: Step =
    Step { kv_heads: 2, group: 3, head_size: 64, rows: 256, softmax: Bf16, masked: -1e4 };

struct Writer(Builder, u64);

impl Writer {
    fn op(&mut self, op: Op, inputs: &[TensorId]) -> TensorId {
        self.0.op(op, inputs).unwrap()
    }

    fn reshape(&mut self, x: TensorId, shape: &[usize]) -> TensorId {
        self.0.reshape(x, shape).unwrap()
    }

    fn cast(&mut self, x: TensorId, to: DType) -> TensorId {
        if self.0[x].dtype == to { x } else { self.0.cast(x, to).unwrap() }
    }

    fn matmul(&mut self, a: TensorId, b: TensorId) -> TensorId {
        let sums = self.0.matmul(a, b, Fp32).unwrap();
        self.cast(sums, Bf16)
    }

    fn linear(&mut self, x: TensorId, columns: usize) -> TensorId {
        self.1 += 1;
        let depth = self.0[x].elements();
        let random = Value::random(Bf16, &[1, depth, columns], self.1);
        let weights =
            self.0.constant("w", Value::from_fn(Bf16, random.shape(), |at| random.get(at) / 8.0));
        let row = self.reshape(x, &[1, 1, depth]);
        self.matmul(row, weights)
    }
}

impl Step {
    fn graph(self) -> Graph {
        let Self { kv_heads, group, head_size, rows, .. } = self;
        let (mut w, heads) = (Writer(Builder::new(), 0), kv_heads * group);
        let x = w.0.input("x", Bf16, &[1, 1, HIDDEN]).unwrap();
        let position = w.0.input("position", Int32, &[1, 1]).unwrap();
        let squares = w.op(MUL, &[x, x]);
        let sum = w.op(Op::ReduceSum { axis: 2 }, &[squares]);
        let factor = w.op(Op::Rsqrt, &[sum]);
        let normal = w.op(MUL, &[x, factor]);
        let queries = w.linear(normal, heads * head_size);
        let [(keys, key_cache), (values, value_cache)] = [[0, 2, 1], [0, 1, 2]].map(|order| {
            let old = w.0.input("cache", Bf16, &[1, rows, kv_heads * head_size]).unwrap();
            let new = w.linear(normal, kv_heads * head_size);
            let cache = w.op(Op::Scatter, &[old, position, new]);
            let split = w.reshape(cache, &[rows, kv_heads, 1, head_size]);
            let by_head = w.op(Op::Transpose { perms: vec![1, 2, 0, 3] }, &[split]);
            let repeated = w.op(Op::Tile { multiples: vec![1, group, 1, 1] }, &[by_head]);
            let all = w.reshape(repeated, &[heads, rows, head_size]);
            (w.op(Op::Transpose { perms: order.into() }, &[all]), cache)
        });
        let queries = w.reshape(queries, &[heads, 1, head_size]);
        let scores = w.matmul(queries, keys);
        let (last, places) = (
            w.reshape(position, &[1; 3]),
            w.0.constant("places", Value::from_bits(Int32, &[1, 1, rows], |at| at as u32)),
        );
        let mask = w.op(Op::Compare(Comparison::GreaterEqual), &[last, places]);
        let masked = w.0.constant("masked", Value::from_fn(Bf16, &[1; 3], |_| self.masked));
        let scores = w.op(Op::Select, &[mask, scores, masked]);
        let scores = w.cast(scores, self.softmax);
        let largest = w.op(Op::ReduceMax { axis: 2, nan: NanMode::Propagate }, &[scores]);
        let differences = w.op(Op::Sub, &[scores, largest]);
        let powers = w.op(Op::Exp, &[differences]);
        let sums = w.op(Op::ReduceSum { axis: 2 }, &[powers]);
        let factors = w.op(Op::Reciprocal, &[sums]);
        let weights = w.op(MUL, &[powers, factors]);
        let weights = w.cast(weights, Bf16);
        let attended = w.matmul(weights, values);
        let output = w.linear(attended, HIDDEN);
        let result = w.op(Op::Add, &[output, x]);
        w.0.finish(&[result, key_cache, value_cache]).unwrap()
    }
}

fn inputs(graph: &Graph, position: usize) -> Vec<Value> {
    let mut inputs = graph.random_inputs(position as u64);
    inputs[1] = Value::from_bits(Int32, &[1, 1], |_| position as u32);
    inputs
}

/// Requires the bits that the operators give one by one, which read and write whole caches.
#[track_caller]
fn check(step: Step, position: usize, columns: u8) -> Run {
    let (graph, [mut fused, mut unfused]) =
        (step.graph(), [Options::default(), Options::default()]);
    (fused.columns, unfused.fuse) = (columns, false);
    let found =
        run(&graph, &inputs(&graph, position), &fused, simulator(Mode::Hostile(position as u64)));
    let wanted = run(&graph, &inputs(&graph, position), &unfused, simulator(Mode::Exact));
    assert!(found.outputs == wanted.outputs, "{step:?} at {position}");
    found
}

fn is_cut(run: &Run) -> bool {
    run.compiled.artifact.chosen_rows.iter().any(|row| row.cut.is_some())
}

#[test]
fn a_step_meets_the_bounds_and_its_caches_are_states() {
    let graph = STEP.graph();
    let artifact =
        check_on(&graph, &inputs(&graph, 70), &Options::default(), Mode::Exact).compiled.artifact;
    assert_eq!(artifact.states, [State { input: 2, output: 5 }, State { input: 3, output: 6 }]);
    assert_eq!((artifact.state_commands, artifact.commands.len()), (1, 2));
}

#[test]
fn attention_reads_the_blocks_up_to_the_position() {
    let [first, same, second, last] =
        [0, 63, 64, 255].map(|position| check(STEP, position, 8).report.ddr_read_bytes);
    let block = (64 * 2 * STEP.kv_heads * STEP.head_size * 2) as u64;
    assert_eq!([same, second, last], [first, first + block, first + 3 * block]);
}

#[test]
fn every_arrangement_of_heads_gives_the_same_bits() {
    let cases = [
        (Step { kv_heads: 5, group: 1, softmax: Fp32, ..STEP }, 100, 8),
        (Step { kv_heads: 1, group: 10, head_size: 128, rows: 128, ..STEP }, 5, 8),
        (Step { masked: f64::NEG_INFINITY, ..STEP }, 200, 2),
        (Step { rows: 4096, group: 1, ..STEP }, 2100, 8),
    ];
    for (step, position, columns) in cases {
        assert!(is_cut(&check(step, position, columns)), "{step:?}");
    }
}

#[test]
fn keys_that_keep_some_weight_are_all_read() {
    assert!(!is_cut(&check(Step { masked: -2.0, ..STEP }, 10, 8)));
}

#[test]
fn short_heads_and_ragged_caches_are_read_up_to_the_position() {
    // The rows of each band that fill whole messages, for the first and the last position.
    for (head_size, rows, left_out) in
        [(16, 1024, 768 * 16), (80, 600, 512 * 64 + 256 * 16), (64, 202, 128 * 64), (24, 50, 0)]
    {
        let step = Step { head_size, rows, ..STEP };
        let [first, _, last] = [0, rows / 2, rows - 1].map(|position| check(step, position, 8));
        assert_eq!(first.compiled.artifact.states.len(), 2);
        let saved = last.report.ddr_read_bytes - first.report.ddr_read_bytes;
        assert_eq!(saved, (2 * 2 * step.kv_heads * left_out) as u64, "{step:?}");
    }
}
