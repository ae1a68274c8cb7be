//! The evaluator against Arm's reference model, and the verifier against wrong results.

use std::fs;

use xdna_graph::{Builder, DType, Graph, Op, Value, Verdict, npy};

use crate::support::*;

#[test]
#[ignore = "needs test tools"]
fn arms_reference_model_agrees_on_every_operator() {
    // With every result as an output, no operator's mistake can be hidden by a later one.
    let (fixture, mut builder) = (every_operator(), Builder::new());
    for id in fixture.tensor_ids() {
        let tensor = &fixture[id];
        match (fixture.producer(id), &tensor.constant) {
            (Some(node), _) => builder.named(&tensor.name, node.op.clone(), &node.inputs).unwrap(),
            (_, Some(value)) => builder.constant(&tensor.name, value.clone()),
            _ => builder.input(&tensor.name, tensor.dtype, &tensor.shape).unwrap(),
        };
    }
    let results: Vec<_> = fixture.nodes().iter().map(|node| node.output).collect();
    let graph = builder.finish(&results).unwrap();

    let (folder, inputs) = (tempfile::tempdir().unwrap(), graph.random_inputs(1));
    let file = |id: &xdna_graph::TensorId| folder.path().join(&graph[*id].name);
    fs::write(folder.path().join("g.tosa"), graph.to_tosa()).unwrap();
    for (id, value) in graph.inputs().iter().zip(&inputs) {
        fs::write(file(id), npy::write(value)).unwrap();
    }
    let [given, wanted] = [graph.inputs(), graph.outputs()]
        .map(|ids| ids.iter().map(|&id| graph[id].name.as_str()).collect::<Vec<_>>().join(","));
    let command = format!(
        "--tosa_file g.tosa --flatbuffer_dir . --output_dir . \
         --ifm_name {given} --ifm_file {given} --ofm_name {wanted} --ofm_file {wanted}"
    );
    output_of(folder.path(), "tosa_reference_model", &command.split(' ').collect::<Vec<_>>());
    let read = |id| npy::read(fs::read(file(id)).unwrap(), graph[*id].dtype).unwrap();
    let outputs: Vec<Value> = results.iter().map(read).collect();
    for (&id, verdict) in results.iter().zip(graph.verify(&inputs, &outputs).unwrap()) {
        assert!(verdict.passed && verdict.relative_l2 < 0.01, "{}: {verdict}", graph[id]);
    }
}

/// The verdict on the host's own result, after `spoil` has had each element.
fn judge(graph: &Graph, spoil: impl Fn(usize, f64) -> f64) -> Verdict {
    let inputs = graph.random_inputs(1);
    let right = graph.evaluate(&inputs).unwrap().remove(0);
    let spoilt =
        Value::from_fn(right.dtype(), right.shape(), |index| spoil(index, right.get(index)));
    graph.verify(&inputs, &[spoilt]).unwrap().remove(0)
}

/// A chain of products with one matrix, each narrowed to `dtype` for the next.
fn products(dtype: DType, to: DType, count: usize) -> Graph {
    let mut graph = Builder::new();
    let mut last = graph.input("x", dtype, &[1, 40, 256]).unwrap();
    let weights = graph.input("w", dtype, &[1, 256, 256]).unwrap();
    for step in 0..count {
        last = if step == 0 { last } else { graph.cast(last, dtype).unwrap() };
        last = graph.matmul(last, weights, to).unwrap();
    }
    graph.finish(&[last]).unwrap()
}

#[test]
fn one_wrong_element_of_a_product_is_found() {
    let graph = products(DType::Bf16, DType::Fp32, 1);
    assert!(judge(&graph, |_, x| x * (1.0 + 1e-6)).passed);
    for wrong in [|x| x + 0.01, |_| f64::NAN, |_| f64::INFINITY] {
        let verdict = judge(&graph, |index, x| if index == 258 { wrong(x) } else { x });
        assert_eq!((verdict.passed, verdict.wrong_elements), (false, 1));
        assert!(verdict.to_string().contains("[0, 1, 2]"), "{verdict}");
    }
    let integers = products(DType::Int8, DType::Int32, 1);
    assert!(judge(&integers, |_, x| x).to_string().contains("exact"));
    assert!(!judge(&integers, |index, x| x + f64::from(index == 7)).passed);
}

#[test]
fn errors_that_are_each_allowed_can_fail_on_variance() {
    let verdict = judge(&products(DType::Bf16, DType::Fp32, 1), |_, x| x + 0.001);
    assert_eq!((verdict.passed, verdict.wrong_elements), (false, 0), "{verdict}");
}

#[test]
fn a_long_graph_is_held_to_the_l2_tolerance() {
    let graph = products(DType::Bf16, DType::Fp32, 5);
    let close = judge(&graph, |_, x| x * 1.01);
    assert!(close.passed && !close.conclusive, "{close}");
    for wrong in [|x| x * 1.04, |_| 0.0, |_| f64::NAN] {
        assert!(!judge(&graph, |_, x| wrong(x)).passed);
    }
}

#[test]
fn correctly_rounded_chains_must_be_exact() {
    let mut graph = Builder::new();
    let x = graph.input("x", DType::Fp32, &[100]).unwrap();
    let square = graph.op(Op::Mul { shift: 0 }, &[x, x]).unwrap();
    let sum = graph.op(Op::Add, &[square, x]).unwrap();
    let graph = graph.finish(&[sum]).unwrap();
    assert!(judge(&graph, |_, x| x).passed);
    assert_eq!(judge(&graph, |_, x| (x as f32).next_up().into()).wrong_elements, 100);
}

#[test]
fn only_subnormals_wider_than_fp8_may_be_flushed() {
    for (from, may_flush) in [(DType::Fp8E5M2, false), (DType::Fp16, true)] {
        let mut graph = Builder::new();
        let tiny = graph.constant("tiny", Value::from_bits(from, &[1], |_| 1));
        let wide = graph.cast(tiny, DType::Fp32).unwrap();
        let graph = graph.finish(&[wide]).unwrap();
        assert!(judge(&graph, |_, x| x).passed);
        assert_eq!(judge(&graph, |_, _| 0.0).passed, may_flush);
    }
}

#[test]
fn a_graph_that_magnifies_errors_gets_no_wider_tolerance() {
    let mut graph = Builder::new();
    let x = graph.input("x", DType::Bf16, &[200]).unwrap();
    let gain = graph.constant("gain", Value::from_fn(DType::Bf16, &[1], |_| 20.0));
    let tanh = graph.op(Op::Tanh, &[x]).unwrap();
    let scaled = graph.op(Op::Mul { shift: 0 }, &[tanh, gain]).unwrap();
    let exp = graph.op(Op::Exp, &[scaled]).unwrap();
    let graph = graph.finish(&[exp]).unwrap();
    assert!(judge(&graph, |_, x| x).passed);
    assert!(!judge(&graph, |_, x| x * 1.08).passed);
}

#[test]
fn the_integer_of_a_nan_may_be_anything_and_its_neighbours_may_not() {
    let mut graph = Builder::new();
    let x = graph.constant("x", Value::from_fn(DType::Fp32, &[2], |index| [-1.0, 0.01][index]));
    let root = graph.op(Op::Rsqrt, &[x]).unwrap();
    let integers = graph.cast(root, DType::Int8).unwrap();
    let graph = graph.finish(&[integers]).unwrap();
    let verdict = judge(&graph, |index, _| [127.0, 10.0][index]);
    assert!(verdict.passed && verdict.to_string().contains("1 of 2 cannot be judged"), "{verdict}");
    assert!(!judge(&graph, |index, _| [0.0, 11.0][index]).passed);
}
