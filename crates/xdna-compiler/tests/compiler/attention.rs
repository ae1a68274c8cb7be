//! Attention, whose scores stay in the cores.

use xdna_compiler::Options;
use xdna_graph::DType::{self, Bf16, Fp32};
use xdna_graph::{Builder, Graph, NanMode, Op, Value};
use xdna_sim::Mode;

use crate::harness::{check, check_against_unfused, check_on, seeds};

/// Tokens come as `[batch, tokens, heads, depth]`, and the softmax is in the type given.
fn attention(
    [batch, heads, queries, keys, depth]: [usize; 5],
    softmax: DType,
    mask_rows: Option<usize>,
) -> Graph {
    let mut builder = Builder::new();
    let mut by_head = |name: &str, tokens: usize, order: [usize; 4]| {
        let input = builder.input(name, Bf16, &[batch, tokens, heads, depth]).unwrap();
        let moved = builder.transpose(input, &order).unwrap();
        let shape = builder[moved].shape.clone();
        builder.reshape(moved, &[batch * heads, shape[2], shape[3]]).unwrap()
    };
    let (q, k, v) = (
        by_head("q", queries, [0, 2, 1, 3]),
        by_head("k", keys, [0, 2, 3, 1]),
        by_head("v", keys, [0, 2, 1, 3]),
    );
    let sums = builder.matmul(q, k, Fp32).unwrap();
    let narrow = builder.cast(sums, Bf16).unwrap();
    let scores = builder.reshape(narrow, &[batch, heads, queries, keys]).unwrap();
    let scale = builder.constant("scale", Value::from_fn(Bf16, &[1; 4], |_| 0.125));
    let mut scores = builder.op(Op::Mul { shift: 0 }, &[scores, scale]).unwrap();
    if let Some(rows) = mask_rows {
        let mask = builder.input("mask", Bf16, &[batch, 1, rows, keys]).unwrap();
        scores = builder.op(Op::Add, &[scores, mask]).unwrap();
    }
    let convert = |builder: &mut Builder, x, to| {
        if softmax == Bf16 { x } else { builder.cast(x, to).unwrap() }
    };
    let scores = convert(&mut builder, scores, softmax);
    let most = builder.op(Op::ReduceMax { axis: 3, nan: NanMode::Propagate }, &[scores]).unwrap();
    let below = builder.op(Op::Sub, &[scores, most]).unwrap();
    let powers = builder.op(Op::Exp, &[below]).unwrap();
    let total = builder.op(Op::ReduceSum { axis: 3 }, &[powers]).unwrap();
    let share = builder.op(Op::Reciprocal, &[total]).unwrap();
    let weights = builder.op(Op::Mul { shift: 0 }, &[powers, share]).unwrap();
    let weights = convert(&mut builder, weights, Bf16);
    let weights = builder.reshape(weights, &[batch * heads, queries, keys]).unwrap();
    let mixed = builder.matmul(weights, v, Fp32).unwrap();
    let mixed = builder.reshape(mixed, &[batch, heads, queries, depth]).unwrap();
    let by_token = builder.transpose(mixed, &[0, 2, 1, 3]).unwrap();
    let output = builder.cast(by_token, Bf16).unwrap();
    builder.finish(&[output]).unwrap()
}

#[test]
fn attention_is_one_kernel_that_writes_only_its_result() {
    for (shape, softmax, mask_rows) in [
        ([1, 4, 64, 128, 32], Bf16, 64),
        ([2, 3, 70, 90, 64], Fp32, 1),
        ([1, 4, 64, 512, 80], Bf16, 64),
        ([1, 4, 77, 77, 64], Bf16, 1),
        ([1, 3, 197, 197, 64], Fp32, 1),
    ] {
        let run = check(&attention(shape, softmax, Some(mask_rows)), 1);
        let stages = &run.compiled.stages;
        assert!(stages.iter().all(|stage| stage.name == stages[0].name), "{stages:#?}");
        assert_eq!(run.report.ddr_write_bytes / 1024, run.outputs[0].bytes().len() as u64 / 1024);
        assert!(run.compiled.stages[0].cores >= 20);
    }
}

#[test]
fn attention_of_any_size_gives_the_bits_of_its_operators() {
    for seed in seeds(8) {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = [
            &[1, 1, 2][..],
            &[1, 3, 6],
            &[1, 9, 50, 130],
            &[1, 2, 33, 64, 65, 100, 127, 200],
            &[6, 32, 40, 64, 130],
        ];
        let shape = sizes.map(|sizes| sizes[random.usize(..sizes.len())]);
        eprintln!("  {shape:?}");
        let mask_rows = [None, Some(1), Some(shape[2])][random.usize(..3)];
        check_against_unfused(&attention(shape, [Bf16, Fp32][random.usize(..2)], mask_rows), seed);
    }
}

/// Told to stream, `layout` leaves the odd rows of the scores and of the keys as they are.
#[test]
fn odd_keys_that_are_not_padded_give_the_same_bits() {
    for mask_rows in [None, Some(132)] {
        let graph = attention([1, 1, 132, 131, 128], Bf16, mask_rows);
        let mut options = Options::default();
        options.products.crossed = Some(true);
        let streamed = check_on(&graph, &graph.random_inputs(1), &options, Mode::Hostile(1));
        assert!(streamed.outputs == check(&graph, 1).outputs);
    }
}

#[test]
fn keys_that_many_rounds_read_are_transposed_once() {
    for (shape, mask_rows) in [([1, 3, 300, 448, 64], 300), ([2, 3, 130, 256, 136], 1)] {
        let run = check_against_unfused(&attention(shape, Bf16, Some(mask_rows)), 1);
        let [first, rest @ ..] = &run.compiled.stages[..] else { panic!("no stages") };
        assert!(first.name.starts_with("TRANSPOSE ->"), "{}", first.name);
        assert!(
            rest.iter()
                .all(|stage| stage.name.starts_with("MATMUL") && stage.name.contains("queries"))
        );
    }
}
