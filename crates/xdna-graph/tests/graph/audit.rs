//! The audit, with the host evaluator as its device.

use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp32, Int8};
use xdna_graph::{Audit, Builder, Graph, Judgement, Op, Rules, Value};

fn on_host(graph: &Graph, inputs: &[Value], outputs: &[Value], rules: Rules) -> Audit {
    graph.audit(inputs, outputs, rules, Graph::evaluate).unwrap()
}

/// Whether `op` of these numbers may give `result`.
fn allows(op: &Op, dtype: DType, operands: &[f64], result: f64, rules: Rules) -> bool {
    let mut builder = Builder::new();
    let constant = |&number| builder.constant("x", Value::from_fn(dtype, &[1], |_| number));
    let operands: Vec<_> = operands.iter().map(constant).collect();
    let output = builder.op(op.clone(), &operands).unwrap();
    let result = Value::from_fn(builder[output].dtype, &[1], |_| result);
    on_host(&builder.finish(&[output]).unwrap(), &[], &[result], rules).passed().is_ok()
}

#[test]
fn the_backend_is_held_to_more_than_tosa_asks() {
    for (op, operands, result, tosa, backend) in [
        (Op::Add, &[-0.0, -0.0][..], -0.0, true, true),
        (Op::Add, &[-0.0, -0.0], 0.0, true, false),
        (Op::Mul { shift: 0 }, &[-1e-30, 1e-9], -0.0, true, true),
        (Op::Mul { shift: 0 }, &[-1e-30, 1e-9], 0.0, true, false),
        (Op::Add, &[1.0, 1.0], 2.016, false, false),
        (Op::Reciprocal, &[-0.0], f64::INFINITY, false, false),
        (Op::Rsqrt, &[1e-39], f64::INFINITY, true, true),
        (Op::Rsqrt, &[1e-39], 1e30, false, false),
        (Op::Tanh, &[1.0], 0.79, true, false),
        (Op::Tanh, &[1.0], f64::NAN, false, false),
        (Op::Cast { to: Int8 }, &[f64::NAN], 127.0, true, true),
        (Op::Cast { to: Int8 }, &[f64::NAN], 5.0, true, false),
    ] {
        let allowed =
            [Rules::Tosa, Rules::Backend].map(|all| allows(&op, Bf16, operands, result, all));
        assert_eq!(allowed, [tosa, backend], "{op:?} {operands:?} {result}");
    }
}

/// `length` of TANH and ADD in turn, then a product with a widening from before them.
fn long_graph(length: usize) -> Graph {
    let mut graph = Builder::new();
    let x = graph.input("x", Bf16, &[1, 4, 4]).unwrap();
    let narrow = graph.input("w", Fp8E4M3, &[1, 4, 4]).unwrap();
    let wide = graph.cast(narrow, Bf16).unwrap();
    let step = |last, step| match step % 3 {
        0 => graph.op(Op::Tanh, &[last]),
        1 => graph.op(Op::Add, &[last, x]),
        _ => graph.reshape(last, &[1, 4, 4]),
    };
    let last = (0..length).try_fold(x, step).unwrap();
    let product = graph.matmul(last, wide, Fp32).unwrap();
    graph.finish(&[product, x]).unwrap()
}

#[test]
fn a_long_graph_runs_in_pieces_and_a_widening_stays_with_its_product() {
    let graph = long_graph(3000);
    let inputs = graph.random_inputs(0);
    let outputs = graph.evaluate(&inputs).unwrap();
    let run = |piece: &Graph, inputs: &[Value]| {
        assert!(piece.inputs().len() + piece.outputs().len() <= 1024);
        for product in piece.nodes().iter().filter(|node| node.op.name() == "MATMUL") {
            assert_eq!(piece.producer(product.inputs[1]).unwrap().op, Op::Cast { to: Bf16 });
        }
        piece.evaluate(inputs)
    };
    let audit = graph.audit(&inputs, &outputs, Rules::Backend, run).unwrap().passed().unwrap();
    assert!(audit.runs > 10 && audit.operators == graph.nodes().len(), "{audit:?}");
}

#[test]
fn a_device_that_gives_no_results_leaves_the_graph_unjudged() {
    let graph = long_graph(3);
    let inputs = graph.random_inputs(0);
    let outputs = graph.evaluate(&inputs).unwrap();
    for (answer, words) in [(Err("it is too large"), "too large"), (Ok(vec![]), "0 were given")] {
        let audit = graph.audit(&inputs, &outputs, Rules::Backend, |_, _| answer.clone()).unwrap();
        assert!(matches!(&audit.judgement, Judgement::Unjudged(why) if why.contains(words)));
        assert!(audit.passed().is_err());
    }
}

#[test]
fn the_device_is_not_asked_for_what_the_host_knows() {
    let graph = long_graph(0);
    let inputs = graph.random_inputs(0);
    let mut outputs = graph.evaluate(&inputs).unwrap();
    assert_eq!(on_host(&graph, &inputs, &outputs, Rules::Backend).passed().unwrap().runs, 0);
    outputs[0] = Value::from_fn(Fp32, &[1, 4, 4], |at| outputs[0].get(at) + f64::from(at == 6));
    let fault = on_host(&graph, &inputs, &outputs, Rules::Backend).passed().unwrap_err();
    assert!(fault.contains("MATMUL") && fault.contains("[0, 1, 2]"), "{fault}");
}

#[test]
fn variance_fails_small_errors_but_not_the_rounding_of_like_terms() {
    const TERMS: usize = 1000;
    let mut graph = Builder::new();
    let x = graph.input("x", Fp32, &[2000, TERMS]).unwrap();
    let sums = graph.op(Op::ReduceSum { axis: 1 }, &[x]).unwrap();
    let graph = graph.finish(&[sums]).unwrap();
    let judge = |x: Value, error: f64| {
        let sum = |row| (0..TERMS).map(|at| x.get(row * TERMS + at) as f32).sum::<f32>();
        let sums = Value::from_fn(Fp32, &[2000, 1], |row| f64::from(sum(row)) + error);
        on_host(&graph, &[x], &[sums], Rules::Backend).passed()
    };
    judge(Value::from_fn(Fp32, &[2000, TERMS], |_| 0.1), 0.0).unwrap();
    judge(graph.random_inputs(0).remove(0), 0.0).unwrap();
    assert!(judge(graph.random_inputs(0).remove(0), 0.01).unwrap_err().contains("mean square"));
}

#[test]
fn a_block_float_product_of_infinities_is_not_judged() {
    let graph = long_graph(0);
    let mut inputs = graph.random_inputs(0);
    inputs[0] = Value::from_fn(Bf16, &[1, 4, 4], |_| f64::INFINITY);
    let audit = on_host(&graph, &inputs, &graph.evaluate(&inputs).unwrap(), Rules::BlockFloat);
    assert!(matches!(&audit.judgement, Judgement::Unjudged(why) if why.contains("MATMUL")));
}
