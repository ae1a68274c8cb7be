//! One BERT layer in BF16, in the operators that ExecuTorch writes for MiniLM's.

use xdna_graph::DType::{Bf16, Fp32};
use xdna_graph::{Builder, Conv2d, Error, Graph, NanMode, Op, TensorId, Value};

pub const TOKENS: usize = 32;
pub const WIDTH: usize = HEADS * HEAD;
const HEADS: usize = 4;
const HEAD: usize = 32;
const HIDDEN: usize = 4 * WIDTH;
const STATE: [usize; 3] = [1, TOKENS, WIDTH];
const MASK: [usize; 4] = [1, 1, 1, TOKENS];
const MUL: Op = Op::Mul { shift: 0 };

type Tensor = Result<TensorId, Error>;

/// The tokens, and a mask that hides the last five as padding.
pub fn inputs() -> [Value; 2] {
    let mask = Value::from_fn(Bf16, &MASK, |at| if at < TOKENS - 5 { 0.0 } else { -1e4 });
    [Value::random(Bf16, &STATE, 0), mask]
}

pub fn layer() -> Result<Graph, Error> {
    let mut layer = Layer { graph: Builder::new(), constants: 0 };
    let x = layer.graph.input("x", Bf16, &STATE)?;
    let mask = layer.graph.input("mask", Bf16, &MASK)?;
    let attended = layer.attention(x, mask)?;
    let x = layer.add_and_normalise(attended, x)?;
    let hidden = layer.linear(x, [WIDTH, HIDDEN], &[1, TOKENS, HIDDEN])?;
    let hidden = layer.gelu(hidden)?;
    let fed = layer.linear(hidden, [HIDDEN, WIDTH], &STATE)?;
    let y = layer.add_and_normalise(fed, x)?;
    layer.graph.finish(&[y])
}

struct Layer {
    graph: Builder,
    constants: u64,
}

impl Layer {
    fn weights(&mut self, shape: &[usize], mean: f64, deviation: f64) -> TensorId {
        self.constants += 1;
        let drawn = Value::random(Fp32, shape, self.constants);
        let value = Value::from_fn(Bf16, shape, |at| mean + deviation * drawn.get(at));
        self.graph.constant(&format!("constant_{}", self.constants), value)
    }

    fn with_number(&mut self, op: Op, x: TensorId, number: f64) -> Tensor {
        let number = self.weights(&vec![1; self.graph[x].shape.len()], number, 0.0);
        self.graph.op(op, &[x, number])
    }

    /// A Linear is exported as a 1 x 1 convolution, of one image for each token.
    fn linear(&mut self, x: TensorId, [from, to]: [usize; 2], shape: &[usize]) -> Tensor {
        let x = self.graph.reshape(x, &[TOKENS, 1, 1, from])?;
        let weights = self.weights(&[to, 1, 1, from], 0.0, (from as f64).powf(-0.5));
        let bias = self.weights(&[to], 0.0, 0.2);
        let convolution = Conv2d { local_bound: false, ..Conv2d::plain(Fp32) };
        let y = self.graph.op(Op::Conv2d(convolution), &[x, weights, bias])?;
        self.graph.reshape(y, shape)
    }

    fn heads(&mut self, x: TensorId, order: &[usize]) -> Tensor {
        let projected = self.linear(x, [WIDTH, WIDTH], &[TOKENS, HEADS, HEAD])?;
        self.graph.transpose(projected, order)
    }

    fn attention(&mut self, x: TensorId, mask: TensorId) -> Tensor {
        let (queries, keys) = (self.heads(x, &[1, 0, 2])?, self.heads(x, &[1, 2, 0])?);
        let values = self.heads(x, &[1, 0, 2])?;
        let scores = self.graph.matmul(queries, keys, Fp32)?;
        let scores = self.graph.cast(scores, Bf16)?;
        let scores = self.graph.reshape(scores, &[1, HEADS, TOKENS, TOKENS])?;
        let scores = self.with_number(MUL, scores, (HEAD as f64).powf(-0.5))?;
        let scores = self.graph.op(Op::Add, &[scores, mask])?;
        let shares = self.softmax(scores)?;
        let shares = self.graph.reshape(shares, &[HEADS, TOKENS, TOKENS])?;
        let mixed = self.graph.matmul(shares, values, Fp32)?;
        let mixed = self.graph.transpose(mixed, &[1, 0, 2])?;
        let mixed = self.graph.cast(mixed, Bf16)?;
        self.linear(mixed, [WIDTH, WIDTH], &STATE)
    }

    fn softmax(&mut self, x: TensorId) -> Tensor {
        let graph = &mut self.graph;
        let most = graph.op(Op::ReduceMax { axis: 3, nan: NanMode::Propagate }, &[x])?;
        let lowered = graph.op(Op::Sub, &[x, most])?;
        let powers = graph.op(Op::Exp, &[lowered])?;
        let sum = graph.op(Op::ReduceSum { axis: 3 }, &[powers])?;
        let inverse = graph.op(Op::Reciprocal, &[sum])?;
        graph.op(MUL, &[powers, inverse])
    }

    fn gelu(&mut self, x: TensorId) -> Tensor {
        let gate = self.with_number(MUL, x, std::f64::consts::FRAC_1_SQRT_2)?;
        let gate = self.graph.op(Op::Erf, &[gate])?;
        let gate = self.with_number(Op::Add, gate, 1.0)?;
        let gate = self.with_number(MUL, gate, 0.5)?;
        self.graph.op(MUL, &[x, gate])
    }

    fn mean(&mut self, x: TensorId) -> Tensor {
        let sum = self.graph.op(Op::ReduceSum { axis: 2 }, &[x])?;
        self.with_number(MUL, sum, 1.0 / WIDTH as f64)
    }

    fn add_and_normalise(&mut self, x: TensorId, residual: TensorId) -> Tensor {
        let x = self.graph.op(Op::Add, &[x, residual])?;
        let mean = self.mean(x)?;
        let centred = self.graph.op(Op::Sub, &[x, mean])?;
        let squares = self.graph.op(MUL, &[centred, centred])?;
        let variance = self.mean(squares)?;
        let variance = self.with_number(Op::Add, variance, 1e-12)?;
        let scale = self.graph.op(Op::Rsqrt, &[variance])?;
        let normal = self.graph.op(MUL, &[centred, scale])?;
        let [gain, bias] = [1.0, 0.0].map(|mean| self.weights(&[1, 1, WIDTH], mean, 0.2));
        let scaled = self.graph.op(MUL, &[normal, gain])?;
        self.graph.op(Op::Add, &[scaled, bias])
    }
}
