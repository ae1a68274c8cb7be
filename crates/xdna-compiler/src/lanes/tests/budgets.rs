//! Simulated cycles and program bytes, which are deterministic. `--nocapture` prints them.

use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8, Int32};
use xdna_graph::{Builder, Graph, NanMode, Op, Rescale, TensorId, Value as Tensor, Window};
use xdna_sim::core::FloatModel;

use super::bench::{self, Core, MEMORY};
use super::graph;
use super::structure::{gelu, layer_norm, softmax};
use crate::lanes::{Expression, Kind, Reduction};
use crate::program::Programs;

/// A graph on a block and two per-column vectors.
struct Chain {
    inputs: [Tensor; 3],
    graph: Graph,
}

impl Chain {
    fn new(
        dtype: DType,
        [rows, columns]: [usize; 2],
        build: impl FnOnce(&mut Builder, &[TensorId]) -> TensorId,
    ) -> Self {
        let inputs = [rows, 1, 1].map(|rows| Tensor::random(dtype, &[rows, columns], 1));
        Self { graph: graph(&inputs, build), inputs }
    }

    /// Each operator takes the result of the last, and a vector if it is binary.
    fn of(dtype: DType, shape: [usize; 2], ops: &[Op]) -> Self {
        Self::new(dtype, shape, |builder, ids| {
            ops.iter().fold(ids[0], |x, op| {
                builder.op(op.clone(), &[x, ids[1]][..1 + usize::from(op.is_binary())]).unwrap()
            })
        })
    }

    fn expression(&self) -> Expression {
        bench::lower(&self.graph).0
    }
}

fn rescale(channels: usize, to: DType) -> Op {
    let (multipliers, shifts) = ((1 << 30..).take(channels).collect(), vec![38; channels]);
    Op::Rescale(Rescale {
        multipliers,
        shifts,
        input_zp: 0,
        output_zp: 0,
        to,
        mode: Default::default(),
    })
}

const RELU: Op = Op::Clamp { min: 0.0, max: 127.0, nan: NanMode::Propagate };

/// The end of a quantised residual block.
fn residual(shape: [usize; 2]) -> Chain {
    let inputs = [1, 2, 3].map(|seed| Tensor::random(Int8, &shape, seed));
    let graph = graph(&inputs, |builder, ids| {
        let mut op = |op, operands: &[TensorId]| builder.op(op, operands).unwrap();
        let widen = |shift| {
            Op::Rescale(Rescale {
                multipliers: vec![1_500_000_000],
                shifts: vec![shift],
                input_zp: -3,
                output_zp: 0,
                to: Int32,
                mode: Default::default(),
            })
        };
        let terms = [op(widen(21), &ids[..1]), op(widen(22), &ids[1..2])];
        let sum = op(Op::Add, &terms);
        let narrow = op(rescale(1, Int8), &[sum]);
        op(RELU, &[narrow])
    });
    Chain { inputs, graph }
}

/// A product's epilogue.
fn gelu_of_sums(shape: [usize; 2]) -> Chain {
    Chain::new(Fp32, shape, |builder, ids| {
        let narrow = builder.cast(ids[0], Bf16).unwrap();
        gelu(builder, narrow, Bf16)
    })
}

#[test]
fn operators_keep_their_cycle_budgets() {
    const BLOCK: [usize; 2] = [16, 128];
    let one = |dtype, op| Chain::of(dtype, BLOCK, &[op]);
    let epilogue = |channels| Chain::of(Int32, [16, 64], &[Op::Add, rescale(channels, Int8), RELU]);
    let mut cases = vec![
        ("E4M3 to BF16".into(), Chain::of(Fp8E4M3, [64, 128], &[Op::Cast { to: Bf16 }]), 0.2),
        ("E5M2 to BF16".into(), Chain::of(Fp8E5M2, [64, 128], &[Op::Cast { to: Bf16 }]), 0.2),
        ("FP32 to BF16".into(), one(Fp32, Op::Cast { to: Bf16 }), 0.16),
        ("epilogue for the tensor".into(), epilogue(1), 0.34),
        ("epilogue for each channel".into(), epilogue(64), 0.5),
        ("INT8 to INT32 RESCALE".into(), one(Int8, rescale(1, Int32)), 0.15),
        ("INT8 residual sum".into(), residual([16, 64]), 0.5),
        (
            "BF16 LayerNorm of 4 rows".into(),
            Chain::new(Bf16, [4, 384], |builder, ids| layer_norm(builder, ids, Bf16)),
            0.9,
        ),
        ("GELU of sums".into(), gelu_of_sums([64, 64]), 0.7),
    ];
    let budgets = [
        (Bf16, [0.19, 0.19, 0.42, 0.38, 0.6, 0.8, 0.68, 0.82, 1.05, 0.32, 0.3, 0.9, 0.7, 1.2, 0.8]),
        (
            Fp32,
            [5.0, 3.2, 0.8, 13.0, 13.0, 16.0, 21.0, 40.0, 31.0, 0.8, 1.4, 1.4, 35.0, 25.0, 22.0],
        ),
    ];
    for (dtype, budgets) in budgets {
        let arithmetic = [Op::Add, Op::Mul { shift: 0 }, RELU];
        let functions = [Op::Exp, Op::Reciprocal, Op::Rsqrt, Op::Erf, Op::Tanh, Op::Sigmoid];
        let maximum = |nan| one(dtype, Op::ReduceMax { axis: 1, nan });
        let ops = arithmetic.into_iter().chain(functions).chain([Op::ReduceSum { axis: 1 }]);
        let layers = [
            ("REDUCE_MAX", maximum(NanMode::Propagate)),
            ("REDUCE_MAX that ignores NaN", maximum(NanMode::Ignore)),
            ("GELU", Chain::new(dtype, BLOCK, |builder, ids| gelu(builder, ids[0], dtype))),
            ("softmax", Chain::new(dtype, BLOCK, |builder, ids| softmax(builder, ids[0]))),
            (
                "LayerNorm",
                Chain::new(dtype, [8, 384], |builder, ids| layer_norm(builder, ids, dtype)),
            ),
        ];
        let chains = ops.map(|op| (op.name(), one(dtype, op))).chain(layers);
        let named = |((name, chain), budget)| (format!("{dtype} {name}"), chain, budget);
        cases.extend(chains.zip(budgets).map(named));
    }
    let mut missed = Vec::new();
    for (name, chain, budget) in cases {
        bench::check(&chain.graph, &chain.inputs);
        let emitted = chain.expression().emit(chain.inputs[0].shape()[0], MEMORY, &[]).unwrap();
        let cycles = Core::new(false, FloatModel::default()).time(&emitted.calls) as f64;
        let (each, estimate) = (cycles / chain.inputs[0].elements() as f64, emitted.cycles as f64);
        println!(
            "{name}: {each:.2} cycles an element, estimated at {:.0}%",
            100.0 * estimate / cycles
        );
        if each > budget || !(0.7..1.4).contains(&(estimate / cycles)) {
            missed.push(name);
        }
    }
    assert!(missed.is_empty(), "{missed:?}");
}

/// The routines of a transformer layer whose norms and softmax are in `dtype`.
fn transformer(dtype: DType) -> Vec<Expression> {
    let shape = [4, 384];
    let chains = [
        Chain::new(dtype, shape, |builder, ids| layer_norm(builder, ids, dtype)),
        Chain::new(dtype, shape, |builder, ids| softmax(builder, ids[0])),
        Chain::new(Bf16, shape, |builder, ids| gelu(builder, ids[0], Bf16)),
        Chain::of(Bf16, shape, &[Op::Add, Op::Cast { to: Fp32 }, Op::Cast { to: Bf16 }]),
    ];
    chains.iter().map(Chain::expression).collect()
}

fn quantised_residual_network() -> Vec<Expression> {
    let chains = [
        Chain::of(Int32, [4, 64], &[Op::Add, rescale(64, Int8), RELU]),
        Chain::of(Int8, [4, 64], &[RELU, rescale(1, Int32), rescale(1, Int8)]),
        Chain::of(Int32, [4, 64], &[Op::Add]),
        residual([4, 64]),
    ];
    let window = Window { kernel: [3, 3], stride: [1, 1], pad: [0; 4] };
    let pools = [
        Op::MaxPool2d { window, nan: NanMode::Propagate },
        Op::AvgPool2d { window, input_zp: 0, output_zp: 0, accumulator: Int32 },
    ];
    let mut pooling = Expression::new(64);
    for op in pools {
        let (reduction, x) = (Reduction::of(&op, Int8).unwrap(), pooling.input(Int8, Kind::Block));
        let state = pooling.lift(reduction, x);
        let start = pooling.input(reduction.state_type(), Kind::Column);
        let joined = pooling.down(reduction, start, state);
        pooling.output(joined);
    }
    chains.iter().map(Chain::expression).chain([pooling]).collect()
}

#[test]
fn a_model_leaves_half_of_program_memory_free() {
    let mut programs = Programs::new(false).unwrap();
    let models = [
        ("BF16 transformer", transformer(Bf16)),
        ("transformer with FP32 norms", transformer(Fp32)),
        ("INT8 residual network", quantised_residual_network()),
    ];
    for (name, expressions) in models {
        let calls = expressions.iter().flat_map(|each| each.emit(4, MEMORY, &[]).unwrap().calls);
        let bytes = programs.bytes(&calls.map(|call| call.routine).collect()).unwrap();
        println!("{name}: {bytes} bytes");
        assert!(bytes <= 8 << 10, "{name} takes {bytes} bytes");
    }
}
