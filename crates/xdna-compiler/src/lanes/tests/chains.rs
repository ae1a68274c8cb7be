//! Seeded chains of operators, fused and apart.

use xdna_graph::DType::{self, Bf16, Fp32, Int8, Int32};
use xdna_graph::{Builder, Graph, NanMode, Op, Rescale, TensorId, Value as Tensor};

use super::bench::{self, MEMORY, float_models};
use super::structure::layer_norm;
use super::{edges, graph};
use crate::program::{Programs, Routines};

const NAN: NanMode = NanMode::Propagate;
const MUL: Op = Op::Mul { shift: 0 };

fn rescale(random: &mut fastrand::Rng, columns: usize, [from, to]: [DType; 2]) -> Op {
    let channels = if random.bool() { 1 } else { columns };
    let multipliers = (0..channels).map(|_| random.i32(1 << 30..)).collect();
    let shifts = (0..channels).map(|_| if to == Int8 { 33 } else { 20 } + random.u8(..8)).collect();
    let [input_zp, output_zp] =
        [from, to].map(|dtype| i32::from(dtype == Int8) * random.i32(-9..9));
    Op::Rescale(Rescale { multipliers, shifts, input_zp, output_zp, to, mode: Default::default() })
}

fn operator(random: &mut fastrand::Rng, dtype: DType, columns: usize) -> Op {
    let clamp = Op::Clamp { min: -3.0, max: 100.0, nan: NAN };
    let negate = Op::Negate { input_zp: 0, output_zp: 0 };
    let choices = match dtype {
        Bf16 if random.u8(..3) > 0 => vec![Op::Add, Op::Sub, MUL],
        Bf16 => {
            let functions = [Op::Exp, Op::Erf, Op::Tanh, Op::Sigmoid, Op::Rsqrt, Op::Reciprocal];
            let reductions = [Op::ReduceSum { axis: 1 }, Op::ReduceMax { axis: 1, nan: NAN }];
            let others = [Op::Maximum(NAN), Op::Abs, negate, clamp, Op::Cast { to: Fp32 }];
            [&functions[..], &reductions, &others].concat()
        }
        Fp32 => vec![Op::Cast { to: Bf16 }, Op::Minimum(NanMode::Ignore), Op::Add, negate, clamp],
        Int8 => vec![
            clamp,
            rescale(random, columns, [Int8, Int32]),
            rescale(random, columns, [Int8, Int8]),
        ],
        _ => vec![
            Op::Add,
            Op::Sub,
            Op::Maximum(NAN),
            Op::Abs,
            rescale(random, columns, [Int32, Int8]),
        ],
    };
    random.choice(choices).unwrap()
}

/// Inputs of every kind, in which zeros, infinities and NaN are common, and a graph on them.
fn chain(seed: u64) -> (Graph, Vec<Tensor>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (rows, columns) = (random.usize(2..7), random.choice([40, 64, 130]).unwrap());
    let dtype = random.choice([Bf16, Bf16, Bf16, Int32]).unwrap();
    let shapes = [[rows, columns], [rows, columns], [1, columns], [1, columns], [rows, 1], [1, 1]];
    let special: Vec<u32> = if dtype == Bf16 { edges(dtype) } else { vec![0, u32::MAX] };
    let element = |random: &mut fastrand::Rng| match random.u8(..8) {
        0 => *random.choice(&special).unwrap(),
        1 => dtype.encode(random.choice([0.0, -0.0, 1.0, -1.0]).unwrap()),
        _ => dtype.encode((random.f64() - 0.5) * if dtype == Bf16 { 6.0 } else { 9000.0 }),
    };
    let inputs = shapes.map(|shape| {
        let bits: Vec<_> = (0..shape[0] * shape[1]).map(|_| element(&mut random)).collect();
        Tensor::from_bits(dtype, &shape, |index| bits[index])
    });
    let mut builder = Builder::new();
    let declare = |(at, input): (usize, &Tensor)| {
        (builder.input(&format!("x{at}"), dtype, input.shape()).unwrap(), dtype, input.shape()[1])
    };
    let mut values: Vec<(TensorId, DType, usize)> =
        inputs.iter().enumerate().map(declare).collect();
    let mut outputs = Vec::new();
    let mut last = values[0];
    for step in 0..random.usize(3..14) {
        let (x, dtype, width) =
            if random.u8(..6) == 0 { *random.choice(&values).unwrap() } else { last };
        let op = operator(&mut random, dtype, width);
        let (mut operands, mut width) = (vec![x], width);
        if op.is_binary() && random.u8(..4) == 0 {
            let number = random.choice([-2.0, -0.0, 0.0, 3.0]).unwrap();
            operands.push(
                builder.constant(&format!("c{step}"), Tensor::from_fn(dtype, &[1, 1], |_| number)),
            );
        } else if op.is_binary() {
            let others: Vec<_> = values.iter().filter(|other| other.1 == dtype).collect();
            let other = random.choice(others).unwrap();
            (operands, width) = (vec![x, other.0], width.max(other.2));
        }
        random.shuffle(&mut operands);
        let (dtype, width) = match &op {
            Op::Cast { to } | Op::Rescale(Rescale { to, .. }) => (*to, width),
            Op::ReduceSum { .. } | Op::ReduceMax { .. } if width < columns => continue,
            Op::ReduceSum { .. } | Op::ReduceMax { .. } => (dtype, 1),
            _ => (dtype, width),
        };
        outputs.extend((random.u8(..6) == 0 && step > 0).then_some(last.0));
        last = (builder.op(op, &operands).unwrap(), dtype, width);
        values.push(last);
    }
    outputs.push(last.0);
    outputs.dedup();
    (builder.finish(&outputs).unwrap(), inputs.into())
}

fn check_chains(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let (chain, inputs) = chain(seed);
        let model = float_models()[seed as usize % 5];
        let apart = bench::apart(&chain, &inputs, |op, operands| {
            let one = graph(operands, |builder, ids| builder.op(op.clone(), ids).unwrap());
            bench::run(&one, operands, false, model).remove(0)
        });
        for conservative in [false, true] {
            let fused = bench::run(&chain, &inputs, conservative, model);
            for (output, result) in chain.outputs().iter().zip(fused) {
                // A reduction of a column's values is the same for each row.
                let expected = apart[output].bytes().iter().cycle().take(result.bytes().len());
                assert!(result.bytes().iter().eq(expected), "seed {seed}: {}", chain[*output].name);
            }
        }
    }
}

#[test]
fn seeded_chains_give_the_bits_of_their_operators_run_apart() {
    check_chains(0..30);
}

#[test]
#[ignore = "takes minutes; `make numerics` runs it"]
fn many_more_chains_do_too() {
    check_chains(30..600);
}

#[test]
fn chains_of_one_shape_share_their_routines() {
    let routines = |rows: usize, columns: usize| -> Routines {
        let inputs = [rows, 1, 1].map(|rows| Tensor::random(Bf16, &[rows, columns], 1));
        let graph = graph(&inputs, |builder, ids| layer_norm(builder, ids, Bf16));
        let emitted = bench::lower(&graph).0.emit(rows, MEMORY, &[]).unwrap();
        emitted.calls.into_iter().map(|call| call.routine).collect()
    };
    assert_eq!(routines(4, 384), routines(5, 1024));
}

#[test]
fn only_the_first_loops_of_a_graph_are_pipelined() {
    let mut programs = Programs::new(false).unwrap();
    let stages = |number: usize| {
        let inputs = [1, 2].map(|seed| Tensor::random(Int32, &[2, 64], seed));
        let graph = graph(&inputs, |builder, ids| {
            let op = |bit: usize| [Op::Maximum(NAN), Op::Add][number >> bit & 1].clone();
            (0..6).fold(ids[0], |x, bit| builder.op(op(bit), &[x, ids[1]]).unwrap())
        });
        let calls = bench::lower(&graph).0.emit(2, MEMORY, &[]).unwrap().calls;
        let routines = calls.into_iter().map(|call| call.routine).collect();
        programs.link(&routines, &Routines::new()).unwrap().code.loops[0].stages
    };
    let pipelined: Vec<bool> = (0..64).map(stages).map(|stages| stages > 1).collect();
    assert_eq!(pipelined, [[true; 48].as_slice(), &[false; 16]].concat());
}
