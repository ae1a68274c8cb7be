//! The operators that models spend time in share a stage with their neighbours.

use xdna_graph::DType::{self, Bf16, Bool, Int8, Int32};
use xdna_graph::{Builder, Comparison, Conv2d, NanMode, Op, Rescale, RescaleMode, TensorId, Value};

use crate::rig::Rig;

/// Checks the graph that `build` makes, and gives the names of its stages.
fn stages(build: impl FnOnce(&mut Builder) -> TensorId) -> Vec<String> {
    let mut graph = Builder::new();
    let result = build(&mut graph);
    let graph = graph.finish(&[result]).unwrap();
    Rig::new().check(&graph);
    let compiled = xdna_compiler::compile(&graph, &Default::default()).unwrap();
    compiled.stages.into_iter().map(|stage| stage.name).collect()
}

fn apply(graph: &mut Builder, op: Op, inputs: &[TensorId]) -> TensorId {
    graph.named("t", op, inputs).unwrap()
}

fn input(graph: &mut Builder, dtype: DType, shape: &[usize]) -> TensorId {
    graph.input("x", dtype, shape).unwrap()
}

fn filled(graph: &mut Builder, dtype: DType, shape: &[usize], number: f64) -> TensorId {
    graph.constant("c", Value::from_fn(dtype, shape, |_| number))
}

fn to_int8(graph: &mut Builder, sums: TensorId) -> TensorId {
    let channels = 0..*graph[sums].shape.last().unwrap();
    let rescale = Rescale {
        multipliers: channels.clone().map(|at| (1 << 30) + 999 * at as i32).collect(),
        shifts: channels.map(|at| 39 + at as u8 % 3).collect(),
        input_zp: 0,
        output_zp: -7,
        to: Int8,
        mode: RescaleMode { double_round: true, ..Default::default() },
    };
    apply(graph, Op::Rescale(rescale), &[sums])
}

#[test]
fn an_int8_product_with_zero_points_takes_its_rescale_and_table() {
    let conv = Conv2d { input_zp: -3, pad: [1; 4], ..Conv2d::plain(Int32) };
    let both = Conv2d { weight_zp: 9, ..conv };
    for (op, shape, filters) in [
        (Op::Conv2d(conv), &[1, 12, 12, 32][..], &[32, 3, 3, 32][..]),
        (Op::Conv2d(both), &[2, 21, 19, 32], &[32, 3, 3, 32]),
        (Op::DepthwiseConv2d(both), &[1, 12, 12, 32], &[3, 3, 32, 1]),
        (Op::DepthwiseConv2d(conv), &[1, 12, 12, 32], &[3, 3, 32, 1]),
        (Op::MatMul { a_zp: 0, b_zp: -128, to: Int32 }, &[2, 3001, 40], &[2, 40, 132]),
        (Op::MatMul { a_zp: -3, b_zp: 0, to: Int32 }, &[1, 64, 96], &[1, 96, 32]),
        (Op::MatMul { a_zp: -3, b_zp: 5, to: Int32 }, &[1, 64, 96], &[1, 96, 32]),
    ] {
        let names = stages(|graph| {
            let weights = graph.constant("w", Value::random(Int8, filters, 1));
            let mut operands = vec![input(graph, Int8, shape), weights];
            operands.extend((shape.len() == 4).then(|| filled(graph, Int32, &[32], 99.0)));
            let sums = apply(graph, op.clone(), &operands);
            let narrow = to_int8(graph, sums);
            apply(graph, Op::Table((0..256).map(|at| at * 7 % 256 - 128).collect()), &[narrow])
        });
        // Only a product's stage names its operands, so this is no map that follows it.
        let whole = format!("{} + RESCALE + TABLE of INT8", op.name());
        assert!(names.iter().any(|name| name.starts_with(&whole)), "{op:?}: {names:?}");
    }
}

#[test]
fn attention_with_the_masks_of_pytorch_is_one_stage() {
    let names = stages(|graph| {
        let [q, k, v] = [(); 3].map(|()| input(graph, Bf16, &[4, 64, 32]));
        let k = apply(graph, Op::Transpose { perms: vec![0, 2, 1] }, &[k]);
        let keep = input(graph, Bool, &[1, 64, 64]);
        let [lowest, zero] = [f64::NEG_INFINITY, 0.0].map(|n| filled(graph, Bf16, &[1, 1, 1], n));
        let product = |graph: &mut Builder, a, b| {
            let sums = apply(graph, Op::MatMul { a_zp: 0, b_zp: 0, to: DType::Fp32 }, &[a, b]);
            apply(graph, Op::Cast { to: Bf16 }, &[sums])
        };
        let scores = product(graph, q, k);
        let masked = apply(graph, Op::Select, &[keep, scores, lowest]);
        let largest = apply(graph, Op::ReduceMax { axis: 2, nan: NanMode::Propagate }, &[masked]);
        let lowered = apply(graph, Op::Sub, &[masked, largest]);
        let powers = apply(graph, Op::Exp, &[lowered]);
        let sum = apply(graph, Op::ReduceSum { axis: 2 }, &[powers]);
        let inverse = apply(graph, Op::Reciprocal, &[sum]);
        let weights = apply(graph, Op::Mul { shift: 0 }, &[powers, inverse]);
        // A row that is masked whole gives zeros.
        let is_masked = apply(graph, Op::Compare(Comparison::Equal), &[masked, lowest]);
        let is_kept = apply(graph, Op::LogicalNot, &[is_masked]);
        let has_any = apply(graph, Op::ReduceAny { axis: 2 }, &[is_kept]);
        let safe = apply(graph, Op::Select, &[has_any, weights, zero]);
        product(graph, safe, v)
    });
    assert_eq!(names.len(), 1, "{names:?}");
}

#[test]
fn a_constant_power_and_a_tiled_operand_cost_no_stage() {
    for exponent in [2.0, 3.0, 0.5, -0.5, -1.0] {
        let names = stages(|graph| {
            let (x, row) = (input(graph, Bf16, &[32, 64]), input(graph, Bf16, &[1, 64]));
            let tiled = apply(graph, Op::Tile { multiples: vec![32, 1] }, &[row]);
            let sum = apply(graph, Op::Add, &[x, tiled]);
            let (base, power) =
                (apply(graph, Op::Abs, &[sum]), filled(graph, Bf16, &[32, 64], exponent));
            apply(graph, Op::Pow, &[base, power])
        });
        assert_eq!(names.len(), 1, "{exponent}: {names:?}");
    }
}
