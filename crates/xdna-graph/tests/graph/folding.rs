//! Constant folding.

use xdna_graph::{Builder, Bytes, DType, Graph, Op, Value};

fn names(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().map(|node| node.op.name()).collect()
}

fn constants(graph: &Graph) -> Vec<(DType, &[usize])> {
    let constants = graph.tensors().iter().filter(|tensor| tensor.constant.is_some());
    constants.map(|tensor| (tensor.dtype, tensor.shape.as_slice())).collect()
}

/// Folds, and checks that the results stay the same.
fn folded(graph: &Graph) -> Graph {
    let (folded, inputs) = (graph.folded(), graph.random_inputs(1));
    assert_eq!(folded.evaluate(&inputs).unwrap(), graph.evaluate(&inputs).unwrap());
    folded
}

#[test]
fn fp8_weights_stay_fp8_and_their_transpose_is_folded() {
    let mut graph = Builder::new();
    let x = graph.input("x", DType::Fp32, &[1, 3, 8]).unwrap();
    let weights = graph.constant("w", Value::random(DType::Fp8E4M3, &[5, 8], 1));
    let weights = graph.cast(weights, DType::Bf16).unwrap();
    let weights = graph.transpose(weights, &[1, 0]).unwrap();
    let weights = graph.cast(weights, DType::Fp32).unwrap();
    let weights = graph.reshape(weights, &[1, 8, 5]).unwrap();
    let bias = graph.constant("bias", Value::random(DType::Bf16, &[1, 1, 5], 2));
    let bias = graph.cast(bias, DType::Fp32).unwrap();
    let product = graph.matmul(x, weights, DType::Fp32).unwrap();
    let y = graph.op(Op::Add, &[product, bias]).unwrap();

    let graph = folded(&graph.finish(&[y]).unwrap());
    assert_eq!(names(&graph), ["CAST", "MATMUL", "ADD"]);
    assert_eq!(constants(&graph), [(DType::Fp8E4M3, &[1, 8, 5][..]), (DType::Fp32, &[1, 1, 5])]);
}

#[test]
fn a_stated_narrowing_still_rounds() {
    let mut graph = Builder::new();
    let exact = graph.constant("c", Value::from_fn(DType::Fp32, &[1], |_| 1.001));
    let narrow = graph.cast(exact, DType::Bf16).unwrap();
    let wide = graph.cast(narrow, DType::Fp32).unwrap();
    let graph = folded(&graph.finish(&[wide]).unwrap());
    assert_eq!(names(&graph), ["IDENTITY"]);
    assert_eq!(graph.evaluate(&[]).unwrap()[0].to_f64(), [1.0]);
}

#[test]
fn a_small_graph_cannot_make_folding_costly() {
    let mut graph = Builder::new();
    let column = graph.constant("column", Value::random(DType::Bf16, &[1, 30_000, 1], 1));
    let row = graph.reshape(column, &[1, 1, 30_000]).unwrap();
    let outer = graph.op(Op::Add, &[column, row]).unwrap();
    let square = graph.constant("square", Value::random(DType::Bf16, &[1, 512, 512], 2));
    let product = graph.matmul(square, square, DType::Fp32).unwrap();
    assert_eq!(names(&graph.finish(&[outer, product]).unwrap().folded()), ["ADD", "MATMUL"]);
}

#[test]
fn folding_much_lets_go_of_the_file() {
    for (rows, is_freed) in [(2, false), (2100, true)] {
        let mut graph = Builder::new();
        let weights = graph.constant("w", Value::from_bits(DType::Fp32, &[rows, 2048], |_| 1));
        let weights = graph.transpose(weights, &[1, 0]).unwrap();
        let bias = graph.constant("bias", Value::random(DType::Fp32, &[1, rows], 2));
        let x = graph.input("x", DType::Fp32, &[2048, rows]).unwrap();
        let outputs = [weights, bias].map(|each| graph.op(Op::Add, &[x, each]).unwrap());
        let file = Bytes::from(graph.finish(&outputs).unwrap().to_tosa());
        let graph = Graph::from_tosa(file.clone()).unwrap();
        let folded = graph.clone().into_folded();
        assert!(folded == graph.folded());
        drop(graph);
        assert_eq!(file.is_unique(), is_freed);
    }
}
