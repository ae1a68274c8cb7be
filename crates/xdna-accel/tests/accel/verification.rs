//! `--verify` passes right results, and catches damage that is planted in deep graphs.

use xdna_compiler::{Numerics, Options};
use xdna_graph::DType::{Bf16, Fp32};
use xdna_graph::{Conv2d, Graph, Judgement, Op, Rules, Value, npy};

use crate::graphs::graph;
use crate::rig::{Rig, options};
use crate::shell::{Shell, repository};

fn text(name: &str) -> Vec<u8> {
    let folder = repository().join("crates/xdna-accel/tests/data/verify");
    std::fs::read(folder.join(name).with_extension("mlir")).unwrap()
}

fn case(name: &str) -> Graph {
    Graph::parse(text(name)).unwrap()
}

/// Runs a case with `--verify`, in a folder that then holds its outputs and its report.
#[track_caller]
fn verify(name: &str, flags: &str, status: i32, words: &[&str]) -> Shell {
    let shell = Shell::new();
    shell.write("g.mlir", text(name));
    let command = format!("run g.mlir --device sim --verify --out . --report r.json {flags}");
    let said = shell.expect(status, &command, words);
    assert_eq!(said.contains("verified"), status == 0, "{said}");
    shell
}

#[test]
fn right_results_of_deep_graphs_pass_under_any_options() {
    for (name, flags, operators) in
        [("masked", "", 21), ("mlp3", "--no-fuse", 12), ("softmax", "--columns 1", 6)]
    {
        let report =
            verify(name, flags, 0, &["on the operands that the device gave"]).json("r.json");
        assert_eq!(report["verification"]["operators"], operators);
        assert_eq!(report["verification"]["extra_runs"], 1);
        assert!(report["relative_l2_errors"][0].as_f64().unwrap() < 0.02);
    }
    let shell = verify("mlp3", "--numerics block-float", 0, &["outside TOSA's bounds"]);
    assert_eq!(shell.json("r.json")["verification"]["block_float_products"], 3);
}

#[test]
fn results_that_tosa_leaves_open_pass() {
    verify("false_failure", "--no-fold", 0, &["TOSA sets no limit on 1 element"]);
    verify("false_failure_rsqrt", "--no-fold", 0, &[]);
    // The host cannot tell a sum that has overflowed from one that has not, but 0 is neither.
    let overflowing = case("false_failure");
    for (result, is_right) in [(3e38, true), (f64::INFINITY, true), (0.0, false)] {
        let outputs = [Value::from_fn(Fp32, &[1, 1, 1], |_| Bf16.round(result))];
        let audit = overflowing.audit(&[], &outputs, Rules::Backend, |_, _| Err("no device"));
        assert_eq!(audit.unwrap().passed().is_ok(), is_right, "{result}");
    }
}

#[test]
fn a_graph_that_overflows_to_nan_is_not_judged() {
    let shell = verify("overflow", "", 1, &["nothing could be judged", "MATMUL", "overflows"]);
    assert_eq!(shell.list("."), ["examples", "g.mlir"]);
    let graph = case("overflow");
    let zeros = [Value::from_fn(Fp32, &[1, 64, 64], |_| 0.0).cast(Bf16)];
    let verdict = &graph.verify(&graph.random_inputs(0), &zeros).unwrap()[0];
    assert!(!verdict.passed && verdict.to_string().contains("nothing could be judged"));
}

#[test]
fn a_product_of_a_tiny_fp32_keeps_its_digits() {
    let shell = verify("fp32_matmul_tiny", "--no-fold", 0, &[]);
    let product = npy::read(shell.read("output-0.npy"), Fp32).unwrap().get(0);
    assert!((product - 1.234_567_8).abs() < 2e-7, "{product}");
}

#[test]
fn the_reciprocal_of_a_negative_bf16_zero_is_negative() {
    let (rig, graph) = (Rig::new(), case("bf16_negative_zero_then_reciprocal"));
    let inputs =
        [[-0.0, -0.0, 0.0], [-0.0, 0.0, -0.0]].map(|x| Value::from_fn(Bf16, &[3], |at| x[at]));
    let outputs = rig.outputs(&graph, &inputs, &Options::default()).unwrap();
    let bits = outputs.iter().map(|output| [0, 1, 2].map(|at| output.bits(at)));
    assert_eq!(bits.collect::<Vec<_>>(), [[0x8000, 0, 0], [0xff80, 0x7f80, 0x7f80], [0xff80; 3]]);
}

/// One row zeroed, the last tile of up to 8 x 8 zeroed, 16 elements negated, and a scale of 1.04.
fn plantings(right: &Value) -> [Value; 4] {
    let (total, columns) = (right.elements(), *right.shape().last().unwrap());
    let rows_from_end = |at: usize| (total - 1 - at) / columns;
    let factors: [&dyn Fn(usize) -> f64; 4] = [
        &|at| f64::from(rows_from_end(at) > 0),
        &|at| f64::from(rows_from_end(at) >= 8 || columns - at % columns > 8),
        &|at| if total - at <= 16 { -1.0 } else { 1.0 },
        &|_| 1.04,
    ];
    factors
        .map(|factor| Value::from_fn(right.dtype(), right.shape(), |at| right.get(at) * factor(at)))
}

/// Linear layers as ExecuTorch writes them. TOSA's own bound for these is larger than their results.
fn long_bf16_convolutions() -> Graph {
    graph([(Bf16, &[20, 1, 1, 1536])], |graph, [x]| {
        let activations = [Op::Erf, Op::Sigmoid, Op::Tanh];
        activations.into_iter().zip([1536, 72, 72]).try_fold(x, |x, (activation, depth)| {
            let random = Value::random(Fp32, &[72, 1, 1, depth], 1);
            let scale = (depth as f64).sqrt();
            let weights = Value::from_fn(Bf16, random.shape(), |at| random.get(at) / scale);
            let weights = graph.constant("weights", weights);
            let bias = graph.constant("bias", Value::random(Bf16, &[72], 2));
            let sums = graph.op(Op::Conv2d(Conv2d::plain(Fp32)), &[x, weights, bias])?;
            graph.op(activation, &[sums])
        })
    })
}

#[test]
fn every_planting_is_caught_and_its_operator_named() {
    let rig = Rig::new();
    for (graph, numerics, rules) in [
        (case("masked"), Numerics::Exact, Rules::Backend),
        (case("mlp3"), Numerics::Exact, Rules::Backend),
        (case("softmax"), Numerics::Exact, Rules::Backend),
        (long_bf16_convolutions(), Numerics::Exact, Rules::Backend),
        (long_bf16_convolutions(), Numerics::BlockFloat, Rules::BlockFloat),
        (case("mlp3"), Numerics::BlockFloat, Rules::BlockFloat),
    ] {
        let (options, inputs) = (options(|all| all.numerics = numerics), graph.random_inputs(0));
        let outputs = rig.outputs(&graph, &inputs, &options).unwrap();
        let mut results = Vec::new();
        let audit = graph.audit(&inputs, &outputs, rules, |piece, inputs| {
            rig.outputs(piece, inputs, &options).inspect(|all| results.clone_from(all))
        });
        assert_eq!(audit.unwrap().passed().unwrap().operators, results.len());

        let expect_caught = |outputs: &[Value], results: &[Value], node| {
            let audit =
                graph.audit(&inputs, outputs, rules, |_, _| Ok::<_, &str>(results.to_vec()));
            let (judgement, name) = (audit.unwrap().judgement, graph.describe(node));
            let is_named = matches!(&judgement, Judgement::Failed(fault) if fault.contains(&name));
            assert!(is_named, "{name} under {rules:?}: {judgement:?}");
        };
        // In the fused program alone.
        for damaged in plantings(&outputs[0]) {
            expect_caught(&[damaged], &results, graph.nodes().last().unwrap());
        }
        // In an operator, so that both programs have it.
        for (index, node) in graph.nodes().iter().enumerate() {
            for damaged in plantings(&results[index]) {
                let mut results = results.clone();
                results[index] = damaged;
                expect_caught(&results[results.len() - 1..], &results, node);
            }
        }
    }
}

#[test]
fn a_masked_column_hides_nothing() {
    let (rig, graph) = (Rig::new(), case("masked"));
    let (inputs, options) = (graph.random_inputs(0), Options::default());
    let right = rig.outputs(&graph, &inputs, &options).unwrap().remove(0);
    let zeroed =
        [Value::from_fn(Bf16, right.shape(), |at| right.get(at) * f64::from(at % 64 == 0))];
    let run = |piece: &Graph, inputs: &[Value]| rig.outputs(piece, inputs, &options);
    let fault = graph.audit(&inputs, &zeroed, Rules::Backend, run).unwrap().passed().unwrap_err();
    assert!(fault.contains("output 0, ADD") && fault.contains("[0, 0, 1] is"), "{fault}");
    assert!(!graph.verify(&inputs, &zeroed).unwrap()[0].passed);
}

#[test]
fn without_a_device_the_plantings_fail_and_a_pass_is_not_conclusive() {
    for graph in ["mlp3", "softmax"].map(case) {
        let inputs = graph.random_inputs(0);
        let right = Rig::new().outputs(&graph, &inputs, &Options::default()).unwrap();
        let verdict = &graph.verify(&inputs, &right).unwrap()[0];
        assert!(verdict.passed && !verdict.conclusive, "{verdict}");
        for damaged in plantings(&right[0]) {
            assert!(!graph.verify(&inputs, &[damaged]).unwrap()[0].passed);
        }
    }
}
