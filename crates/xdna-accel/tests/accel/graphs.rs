//! Small graphs that several tests use.

use xdna_graph::{Builder, DType, Error, Graph, Op, Rescale, TensorId};

/// A graph of these inputs, whose one output `body` adds.
pub fn graph<const N: usize>(
    inputs: [(DType, &[usize]); N],
    body: impl FnOnce(&mut Builder, [TensorId; N]) -> Result<TensorId, Error>,
) -> Graph {
    let mut builder = Builder::new();
    let ids = std::array::from_fn(|at| {
        builder.input(&format!("x{at}"), inputs[at].0, inputs[at].1).unwrap()
    });
    let output = body(&mut builder, ids).unwrap();
    builder.finish(&[output]).unwrap()
}

pub fn unary(op: Op, dtype: DType, shape: &[usize]) -> Graph {
    graph([(dtype, shape)], |graph, [x]| graph.op(op, &[x]))
}

pub fn cast(from: DType, to: DType, shape: &[usize]) -> Graph {
    unary(Op::Cast { to }, from, shape)
}

/// `[batch, m, k] x [batch, k, n]`. FP8 is widened to BF16, and INT8 has zero points of -2 and 3.
pub fn batched_matmul(dtype: DType, [batch, m, k, n]: [usize; 4]) -> Graph {
    graph([(dtype, &[batch, m, k]), (dtype, &[batch, k, n])], |graph, [a, b]| match dtype {
        DType::Int8 => graph.op(Op::MatMul { a_zp: -2, b_zp: 3, to: DType::Int32 }, &[a, b]),
        _ if dtype.is_fp8() => widened_product(graph, a, b),
        _ => graph.matmul(a, b, DType::Fp32),
    })
}

pub fn matmul(dtype: DType, [m, k, n]: [usize; 3]) -> Graph {
    batched_matmul(dtype, [1, m, k, n])
}

/// CAST, CAST, MATMUL.
pub fn widened_product(graph: &mut Builder, a: TensorId, b: TensorId) -> Result<TensorId, Error> {
    let (a, b) = (graph.cast(a, DType::Bf16)?, graph.cast(b, DType::Bf16)?);
    graph.matmul(a, b, DType::Fp32)
}

/// From INT32 to INT8, by about 1 / 362.
pub fn rescale() -> Op {
    let (multipliers, shifts) = (vec![1_518_500_250], vec![39]);
    Op::Rescale(Rescale {
        multipliers,
        shifts,
        input_zp: 0,
        output_zp: -7,
        to: DType::Int8,
        mode: Default::default(),
    })
}

/// `length` elementwise operators in a row, whose values stay near 1.
pub fn chain(length: usize) -> Graph {
    graph([(DType::Bf16, &[8, 100]), (DType::Bf16, &[1, 100])], |graph, [x, y]| {
        let nan = xdna_graph::NanMode::Propagate;
        (0..length).try_fold(x, |last, step| match step % 5 {
            0 => graph.op(Op::Mul { shift: 0 }, &[last, y]),
            1 => graph.op(Op::Add, &[last, x]),
            2 => graph.op(Op::Abs, &[last]),
            3 => graph.op(Op::Sub, &[last, y]),
            _ => graph.op(Op::Clamp { min: -2.0, max: 2.0, nan }, &[last]),
        })
    })
}
