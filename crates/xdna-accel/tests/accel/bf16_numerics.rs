//! `--numerics bf16`, which stores an FP32 graph's weights and intermediates as BF16.

use xdna_graph::DType::Fp32;
use xdna_graph::{Builder, Graph, NanMode, Op, Value, npy};

use crate::shell::Shell;

/// `softmax(x w + mask)`.
fn masked_layer() -> Graph {
    let mut graph = Builder::new();
    let x = graph.input("x", Fp32, &[1, 16, 256]).unwrap();
    let mask = graph.input("mask", Fp32, &[1, 16, 128]).unwrap();
    let weights = Value::random(Fp32, &[1, 256, 128], 1);
    let w = graph.constant("w", Value::from_fn(Fp32, weights.shape(), |at| weights.get(at) / 16.0));
    let mut add = |op, inputs: &[_]| graph.named("t", op, inputs).unwrap();
    let product = add(Op::MatMul { a_zp: 0, b_zp: 0, to: Fp32 }, &[x, w]);
    let scores = add(Op::Add, &[product, mask]);
    let largest = add(Op::ReduceMax { axis: 2, nan: NanMode::Propagate }, &[scores]);
    let lowered = add(Op::Sub, &[scores, largest]);
    let weights = add(Op::Exp, &[lowered]);
    let sum = add(Op::ReduceSum { axis: 2 }, &[weights]);
    let inverse = add(Op::Reciprocal, &[sum]);
    let y = add(Op::Mul { shift: 0 }, &[weights, inverse]);
    graph.finish(&[y]).unwrap()
}

#[test]
fn it_is_named_keeps_the_types_of_the_boundary_and_leaves_masks_finite() {
    let (shell, graph) = (Shell::new(), masked_layer());
    shell.write("g.tosa", graph.to_tosa());
    shell.expect(0, "check g.tosa", &["--numerics bf16"]);
    // The first row is masked whole. As infinities, that would give NaN.
    let is_masked = |at: usize| at < 128 || at % 128 > 100;
    let lowest = |at| if is_masked(at) { f32::MIN.into() } else { 0.0 };
    let inputs =
        [Value::random(Fp32, &[1, 16, 256], 2), Value::from_fn(Fp32, &[1, 16, 128], lowest)];
    shell.write("x.npy", npy::write(&inputs[0]));
    shell.write("mask.npy", npy::write(&inputs[1]));
    let run = "run g.tosa x.npy mask.npy --numerics bf16 --verify --out out --report r.json";
    shell.expect(0, run, &["FP32[1, 16, 128]", "against FP32", "outside TOSA's"]);
    assert_eq!(shell.json("r.json")["numerics"], "bf16");

    let file = shell.read("out/output-0.npy");
    let got = Value::new(Fp32, &[1, 16, 128], file[file.len() - 4 * 16 * 128..].to_vec()).unwrap();
    assert_eq!(got.get(0), 1.0 / 128.0);
    let error = got.relative_l2(&graph.evaluate(&inputs).unwrap()[0]);
    assert!((1e-4..2e-2).contains(&error), "{error}");
}

#[test]
fn weights_take_two_bytes_each_and_the_artifact_keeps_its_contract() {
    let shell = Shell::new();
    shell.write("g.tosa", masked_layer().to_tosa());
    shell.expect(0, "compile g.tosa -o g.xdna --numerics bf16 --emit steps", &["bf16 numerics"]);
    assert!(shell.read("steps/constants.bin").len() < 3 * 256 * 128);
    shell.expect(0, "run g.xdna --report r.json", &["bf16 numerics"]);
    assert_eq!(shell.json("r.json")["numerics"], "bf16");
}

#[test]
fn positions_stay_in_fp32_on_their_way_to_an_angle() {
    let mut graph = Builder::new();
    let x = graph.input("x", Fp32, &[2]).unwrap();
    let angle = graph.named("angle", Op::Add, &[x, x]).unwrap();
    let sine = graph.named("sine", Op::Sin, &[angle]).unwrap();
    let graph = graph.finish(&[sine]).unwrap();
    let inputs = [Value::from_fn(Fp32, &[2], |at| 1001.0 + at as f64)];
    assert_eq!(graph.in_bf16().evaluate(&inputs).unwrap(), graph.evaluate(&inputs).unwrap());
}
