//! Broadcasts, reductions, chains and the placing of arrays.

use xdna_graph::DType::{self, Bf16, Fp32, Int8, Int32};
use xdna_graph::{Builder, NanMode, Op, TensorId, Value as Tensor, Window};
use xdna_sim::core::FloatModel;

use super::bench::{self, Core, MEMORY};
use super::{check, graph};
use crate::core_memory::FREE;
use crate::lanes::{Expression, Kind, Reduction};

const SUM: Op = Op::ReduceSum { axis: 1 };
const MAX: Op = Op::ReduceMax { axis: 1, nan: NanMode::Propagate };
const MUL: Op = Op::Mul { shift: 0 };

fn scalar(builder: &mut Builder, dtype: DType, number: f64) -> TensorId {
    builder.constant(&format!("{number}"), Tensor::from_fn(dtype, &[1, 1], |_| number))
}

pub fn gelu(builder: &mut Builder, x: TensorId, dtype: DType) -> TensorId {
    let [root, one, half] = [0.5f64.sqrt(), 1.0, 0.5].map(|number| scalar(builder, dtype, number));
    let mut op = |op, operands: &[TensorId]| builder.op(op, operands).unwrap();
    let scaled = op(MUL, &[x, root]);
    let erf = op(Op::Erf, &[scaled]);
    let (gate, halved) = (op(Op::Add, &[erf, one]), op(MUL, &[x, half]));
    op(MUL, &[halved, gate])
}

pub fn softmax(builder: &mut Builder, x: TensorId) -> TensorId {
    let mut op = |op, operands: &[TensorId]| builder.op(op, operands).unwrap();
    let largest = op(MAX, &[x]);
    let shifted = op(Op::Sub, &[x, largest]);
    let powers = op(Op::Exp, &[shifted]);
    let total = op(SUM, &[powers]);
    let share = op(Op::Reciprocal, &[total]);
    op(MUL, &[powers, share])
}

/// Takes the block, a weight and a bias.
pub fn layer_norm(builder: &mut Builder, inputs: &[TensorId], dtype: DType) -> TensorId {
    let [share, epsilon] = [1.0 / 384.0, 1e-5].map(|number| scalar(builder, dtype, number));
    let mut op = |op, operands: &[TensorId]| builder.op(op, operands).unwrap();
    let total = op(SUM, &inputs[..1]);
    let mean = op(MUL, &[total, share]);
    let centred = op(Op::Sub, &[inputs[0], mean]);
    let squares = op(MUL, &[centred, centred]);
    let square_total = op(SUM, &[squares]);
    let variance = op(MUL, &[square_total, share]);
    let padded = op(Op::Add, &[variance, epsilon]);
    let scale = op(Op::Rsqrt, &[padded]);
    let normal = op(MUL, &[centred, scale]);
    let weighted = op(MUL, &[normal, inputs[1]]);
    op(Op::Add, &[weighted, inputs[2]])
}

#[test]
fn every_pair_of_kinds_broadcasts() {
    let shapes = [[5, 130], [1, 130], [5, 1], [1, 1]];
    for (dtype, op) in
        [(Bf16, Op::Sub), (Fp32, Op::Sub), (Int32, Op::Sub), (Bf16, MUL), (Int8, MUL)]
    {
        for first in shapes {
            let a = Tensor::random(dtype, &first, 1);
            for second in shapes {
                check(op.clone(), &[a.clone(), Tensor::random(dtype, &second, 2)]);
            }
            for side in [0, 1] {
                let inputs = [a.clone()];
                let graph = graph(&inputs, |builder, ids| {
                    let mut operands = [ids[0]; 2];
                    operands[side] = scalar(builder, dtype, -3.0);
                    builder.op(op.clone(), &operands).unwrap()
                });
                bench::check(&graph, &inputs);
            }
        }
    }
}

/// Seeded and negative, so that padding would show in a maximum, with NaN in the first two rows.
fn terms(dtype: DType, shape: [usize; 2]) -> Tensor {
    let random = Tensor::random(dtype, &shape, 3);
    Tensor::from_fn(dtype, &shape, |index| match index <= shape[1] && dtype.is_float() {
        true => f64::NAN,
        false => -random.get(index).abs(),
    })
}

fn reductions(axis: usize) -> Vec<(Op, DType)> {
    let maxima = [NanMode::Propagate, NanMode::Ignore].map(|nan| Op::ReduceMax { axis, nan });
    let ops = maxima.into_iter().chain([Op::ReduceSum { axis }]);
    let all = ops.flat_map(|op| [Int8, Int32, Bf16, Fp32].map(|dtype| (op.clone(), dtype)));
    all.filter(|(op, dtype)| Reduction::of(op, *dtype).is_some()).collect()
}

#[test]
fn rows_reduce_without_their_padding() {
    for (op, dtype) in reductions(1) {
        for shape in [[3, 1], [70, 15], [2, 16], [33, 33], [4, 64], [5, 65], [3, 384], [2, 1001]] {
            check(op.clone(), &[terms(dtype, shape)]);
        }
    }
}

#[test]
fn columns_reduce_alike_in_blocks_of_any_size() {
    for (op, dtype) in reductions(0) {
        let x = [terms(dtype, [12, 100])];
        let reduction = Reduction::of(&op, dtype).unwrap();
        let mut step = Expression::new(100);
        let block = step.input(dtype, Kind::Block);
        let state = step.input(reduction.state_type(), Kind::Column);
        let lifted = step.lift(reduction, block);
        let next = step.down(reduction, state, lifted);
        let result = step.finish(reduction, next);
        let [next, result] = [next, result].map(|value| step.output(value));
        let [whole, others @ ..] = [12, 1, 4].map(|rows| {
            let placed = [(state, FREE), (next, FREE)];
            let emitted = step.emit(rows, MEMORY, &placed).unwrap();
            let mut core = Core::new(false, FloatModel::default());
            let start =
                Tensor::from_bits(reduction.state_type(), &[1, 100], |_| reduction.identity());
            core.write(&step, &emitted, state, &start, 0..1);
            for first in (0..12).step_by(rows) {
                core.write(&step, &emitted, block, &x[0], first..first + rows);
                core.run(&emitted.calls);
            }
            core.memory(emitted.address(result), 100 * dtype.size()).to_vec()
        });
        assert!(others.iter().all(|other| *other == whole), "{op:?} in {dtype}");
        let graph = graph(&x, |builder, ids| builder.op(op.clone(), ids).unwrap());
        let verdict =
            &graph.verify(&x, &[Tensor::new(dtype, &[1, 100], whole).unwrap()]).unwrap()[0];
        assert!(verdict.passed, "{op:?} in {dtype}: {verdict}");
    }
}

/// Three taps down five rows, padded at both ends or not at all.
#[test]
fn pools_ignore_their_padding() {
    const CHANNELS: usize = 20;
    for (dtype, pad) in [Int8, Bf16, Fp32].into_iter().flat_map(|dtype| [(dtype, 0), (dtype, 2)]) {
        let window = Window { kernel: [3, 1], stride: [1, 1], pad: [pad, pad, 0, 0] };
        let (input_zp, output_zp, accumulator) =
            if dtype == Int8 { (-7, 9, Int32) } else { (0, 0, Fp32) };
        let average = Op::AvgPool2d { window, input_zp, output_zp, accumulator };
        let maxima = [NanMode::Propagate, NanMode::Ignore].map(|nan| Op::MaxPool2d { window, nan });
        for op in maxima.into_iter().chain([average]) {
            let (x, rows) = (terms(dtype, [5, CHANNELS]), 3 + 2 * pad);
            let source = |row: usize, tap: usize| (row + tap).checked_sub(pad).filter(|&at| at < 5);
            let reduction = Reduction::of(&op, dtype).unwrap();
            // Each output element is a row, whose columns are its taps.
            let taps = Tensor::from_bits(dtype, &[rows * CHANNELS, 3], |index| {
                let element = |row| x.bits(row * CHANNELS + index / 3 % CHANNELS);
                source(index / 3 / CHANNELS, index % 3).map_or(reduction.padding(), element)
            });
            let mut expression = Expression::new(3);
            let inputs = [(expression.input(dtype, Kind::Block), &taps)];
            let lifted = expression.lift(reduction, inputs[0].0);
            let state = expression.across(reduction, lifted);
            let count = |output| (0..3).filter_map(|tap| source(output / CHANNELS, tap)).count();
            let counts: Vec<_> = (0..rows * CHANNELS).map(|output| count(output) as u32).collect();
            let result = match op {
                Op::AvgPool2d { .. } => expression.average(reduction, state, &counts, Kind::Row),
                _ => expression.finish(reduction, state),
            };
            let output = [expression.output(result)];
            let y = Core::new(false, FloatModel::default()).evaluate(&expression, &inputs, &output);
            let image = |of: &Tensor| {
                let shape = [1, of.elements() / CHANNELS, 1, CHANNELS];
                [Tensor::new(dtype, &shape, of.bytes().clone()).unwrap()]
            };
            let graph = graph(&image(&x), |builder, ids| builder.op(op.clone(), ids).unwrap());
            let verdict = &graph.verify(&image(&x), &image(&y[0])).unwrap()[0];
            assert!(verdict.passed, "{op:?} in {dtype}: {verdict}");
        }
    }
}

#[test]
fn a_fused_chain_gives_the_bits_of_its_operators_run_apart() {
    for dtype in [Bf16, Fp32] {
        let inputs = [[5, 384], [1, 384], [1, 384]].map(|shape| Tensor::random(dtype, &shape, 4));
        let chain = graph(&inputs, |builder, ids| {
            let normal = layer_norm(builder, ids, dtype);
            let gated = gelu(builder, normal, dtype);
            softmax(builder, gated)
        });
        let apart = bench::apart(&chain, &inputs, |op, operands| check(op.clone(), operands));
        assert_eq!(bench::check(&chain, &inputs).bytes(), apart[&chain.outputs()[0]].bytes());
    }
}

#[test]
fn an_output_may_replace_an_input_that_is_read_later() {
    let mut expression = Expression::new(64);
    let x = expression.input(Int32, Kind::Block);
    let doubled = expression.apply(&Op::Add, &[x, x]).unwrap();
    let tripled = expression.apply(&Op::Add, &[doubled, x]).unwrap();
    let [doubled, tripled] = [doubled, tripled].map(|value| expression.output(value));
    let emitted = expression.emit(1, MEMORY, &[(x, FREE), (doubled, FREE)]).unwrap();
    let mut core = Core::new(false, FloatModel::default());
    core.write(&expression, &emitted, x, &Tensor::from_fn(Int32, &[1, 64], |_| 5.0), 0..1);
    core.run(&emitted.calls);
    assert_eq!([doubled, tripled].map(|value| core.memory(emitted.address(value), 1)[0]), [10, 15]);
}

#[test]
fn a_long_chain_reuses_one_block() {
    let mut expression = Expression::new(64);
    let x = expression.input(Bf16, Kind::Block);
    let last = (0..200).fold(x, |value, _| expression.apply(&Op::Abs, &[value]).unwrap());
    expression.output(last);
    assert!(expression.emit(8, &[0..1024, 2048..2112], &[]).is_some());
    assert!(expression.emit(9, &[0..1024, 2048..2112], &[]).is_none());
}
