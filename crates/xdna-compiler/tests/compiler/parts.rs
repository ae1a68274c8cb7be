//! Large BF16 Linear layers, which multiply block-float parts. `ci/differential/linear.py` attacks
//! their accuracy.

use xdna_compiler::Options;
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp8E5M2, Fp32};
use xdna_graph::{Builder, Conv2d, Graph, Op, Value};
use xdna_sim::Mode;
use xdna_sim::core::FloatModel;

use crate::harness::{check_on, run, simulator};

/// The weights are an input, unless they are given.
fn linear(types: [DType; 2], [m, k, n]: [usize; 3], weights: Option<&Value>, local: bool) -> Graph {
    let mut builder = Builder::new();
    let x = builder.input("x", types[0], &[1, m, 1, k]).unwrap();
    let w = match weights {
        Some(weights) => builder.constant("w", weights.clone()),
        None => builder.input("w", types[1], &[n, 1, 1, k]).unwrap(),
    };
    let [x, w] = [(x, types[0]), (w, types[1])]
        .map(|(id, dtype)| if dtype == Bf16 { id } else { builder.cast(id, Bf16).unwrap() });
    let bias = builder.constant("bias", Value::random(Bf16, &[n], 1));
    let conv = Conv2d { local_bound: local, ..Conv2d::plain(Fp32) };
    let result = builder.op(Op::Conv2d(conv), &[x, w, bias]).unwrap();
    builder.finish(&[result]).unwrap()
}

fn plainly(graph: &Graph, inputs: &[Value]) -> crate::harness::Run {
    run(graph, inputs, &Options::default(), simulator(Mode::Exact))
}

/// One element in about `every` is huge, tiny or not finite, and so are some whole rows.
fn with_extremes(value: &Value, every: usize, seed: u64) -> Value {
    let (mut random, k) = (fastrand::Rng::with_seed(seed), value.shape()[3]);
    let rare: Vec<usize> = (0..value.elements()).map(|_| random.usize(..3 * every)).collect();
    Value::from_fn(value.dtype(), value.shape(), |at| match (rare[at], at / k % 50) {
        (0, _) => f64::INFINITY,
        (1, _) => f64::NAN,
        (2, _) => -1e20,
        (_, 7) => value.get(at) * 1e-33,
        (_, 8) => 0.0,
        _ => value.get(at),
    })
}

#[test]
fn only_the_global_bound_and_a_large_shape_allow_parts() {
    let in_parts = |shape, local| {
        let compiled =
            xdna_compiler::compile(&linear([Bf16; 2], shape, None, local), &Options::default());
        let mut code = compiled.unwrap().programs.into_iter().flat_map(|program| {
            xdna_isa::decode_program(&xdna_array::elf::parse(&program.elf).unwrap().code).unwrap()
        });
        code.any(|(_, bundle)| bundle.to_string().contains("pop.576"))
    };
    assert!(in_parts([2048, 257, 2048], false));
    assert!(!in_parts([2048, 257, 2048], true));
    for shape in [[2048, 256, 2048], [128, 4096, 2048], [1024, 1000, 1024]] {
        assert!(!in_parts(shape, false), "{shape:?}");
    }
}

#[test]
fn parts_are_much_quicker_than_exact_products_and_nearly_as_close() {
    let (shape, weights) = ([1024; 3], Value::random(Bf16, &[1024, 1, 1, 1024], 2));
    let [parts, exact] = [false, true].map(|local| {
        let graph = linear([Bf16; 2], shape, Some(&weights), local);
        check_on(&graph, &graph.random_inputs(1), &Options::default(), Mode::Exact)
    });
    assert!(3 * parts.report.array_cycles < 2 * exact.report.array_cycles);
    assert!(parts.outputs[0].relative_l2(&exact.outputs[0]) < 1e-3);
}

#[test]
fn storage_and_tiling_change_no_bit() {
    let cases = [
        ([Bf16, Bf16], [528, 3701, 558]),
        ([Bf16, Fp8E4M3], [2000, 298, 1802]),
        ([Fp8E5M2, Fp8E5M2], [1200, 1001, 897]),
    ];
    for (seed, (types, shape)) in (0..).zip(cases) {
        let graph = linear(types, shape, None, false);
        let inputs: Vec<Value> =
            graph.random_inputs(seed).iter().map(|x| with_extremes(x, 20_000, seed)).collect();
        let wanted = check_on(&graph, &inputs, &Options::default(), Mode::Exact).outputs;

        let mut options = Options::default();
        (options.columns, options.conservative) = (3, seed == 2);
        (options.products.tile_rows, options.products.crossed) = (48, Some(seed == 1));
        let constant = linear(types, shape, Some(&inputs[1]), false);
        let found = run(&constant, &inputs[..1], &options, simulator(Mode::Hostile(seed)));
        assert!(found.outputs[0].is_same_as(&wanted[0]), "{shape:?}");
        let pads = found.compiled.stages[0].macs == 0;
        assert_eq!(pads, shape[2] > 1536, "{shape:?}");

        let widen = |x: &Value| Value::from_fn(Bf16, x.shape(), |at| x.get(at));
        let wide = Vec::from_iter(inputs.iter().map(widen));
        if types != [Bf16; 2] {
            let found = plainly(&linear([Bf16; 2], shape, None, false), &wide);
            assert!(found.outputs[0].is_same_as(&wanted[0]), "{shape:?}");
        }
    }
}

/// Commands are cut by that factor, so that no data can make one time out.
#[test]
fn rows_that_are_all_extreme_give_the_exact_bits_at_most_32_times_slower() {
    let shape = [1024; 3];
    let [parts, exact] = [false, true].map(|local| linear([Bf16; 2], shape, None, local));
    let ordinary = parts.random_inputs(1);
    let scaled = |x: &Value, by: f64| Value::from_fn(Bf16, x.shape(), |at| x.get(at) * by);
    let extreme = [scaled(&ordinary[0], 1e-32), scaled(&ordinary[1], 1e32)];
    let [quick, slow] = [&ordinary[..], &extreme].map(|inputs| plainly(&parts, inputs));
    assert!(slow.outputs == plainly(&exact, &extreme).outputs);
    let estimate = quick.compiled.artifact.commands[0].stages[0].estimate.as_secs_f64() * 1.8e9;
    assert!((slow.report.array_cycles as f64) < 32.0 * estimate, "{}", slow.report.array_cycles);
}

#[test]
fn the_bound_holds_whatever_the_chip_does_with_subnormals_and_zeros() {
    let graph = linear([Bf16; 2], [512, 4096, 512], None, false);
    let inputs: Vec<Value> =
        graph.random_inputs(1).iter().map(|x| with_extremes(x, 100_000, 1)).collect();
    let float = FloatModel {
        flush_inputs: true,
        keep_subnormal_results: true,
        quiet_nan: true,
        negative_zero: true,
    };
    let other = xdna_sim::Options { float, ..simulator(Mode::Exact) };
    let outputs = run(&graph, &inputs, &Options::default(), other).outputs;
    let audit = graph.audit(&inputs, &outputs, xdna_graph::Rules::Backend, |_, _| Err("no rerun"));
    audit.unwrap().passed().unwrap();
}
