//! BERT encoders in BF16.

use xdna_graph::DType::{self, Bf16, Fp32};
use xdna_graph::{Builder, Conv2d, Error, Graph, NanMode, Op, TensorId, Value};

const MUL: Op = Op::Mul { shift: 0 };

type Tensor = Result<TensorId, Error>;

/// Whose spelling of a layer to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    /// A Linear is a 1 x 1 CONV2D, and everything stays in BF16.
    ExecuTorch,
    /// A Linear is a MATMUL and an ADD. It, softmax and LayerNorm are cast to FP32 and back.
    TorchMlir,
}

/// The layers of a BERT, without its embeddings. Its inputs are the tokens and an additive mask.
#[derive(Clone, Copy, Debug)]
pub struct Encoder {
    /// Whose operators it has.
    pub exporter: Exporter,
    /// The number of layers.
    pub layers: usize,
    /// The length of the sequence.
    pub tokens: usize,
    /// The number of attention heads.
    pub heads: usize,
    /// The elements of a token. The feed-forward layer has four times as many.
    pub width: usize,
}

impl Encoder {
    /// all-MiniLM-L6-v2.
    pub const MINILM: Self =
        Self { exporter: Exporter::ExecuTorch, layers: 6, tokens: 128, heads: 12, width: 384 };
    /// BERT-base.
    pub const BERT_BASE: Self =
        Self { exporter: Exporter::TorchMlir, layers: 12, tokens: 128, heads: 12, width: 768 };

    /// Seeded tokens, and a mask that hides the last five as padding.
    pub fn inputs(&self) -> [Value; 2] {
        let mask = |at| if at + 5 < self.tokens { 0.0 } else { -1e4 };
        [Value::random(Bf16, &self.state(), 0), Value::from_fn(Bf16, &self.mask(), mask)]
    }

    /// The graph, which is the same every time.
    pub fn graph(&self) -> Result<Graph, Error> {
        let mut layers = Layers { model: *self, graph: Builder::new(), constants: 0 };
        let x = layers.graph.input("x", Bf16, &self.state())?;
        let mask = layers.graph.input("mask", Bf16, &self.mask())?;
        let y = (0..self.layers).try_fold(x, |x, _| layers.layer(x, mask))?;
        layers.graph.finish(&[y])
    }

    fn state(&self) -> [usize; 3] {
        [1, self.tokens, self.width]
    }

    fn mask(&self) -> [usize; 4] {
        [1, 1, 1, self.tokens]
    }
}

struct Layers {
    model: Encoder,
    graph: Builder,
    constants: u64,
}

impl Layers {
    fn layer(&mut self, x: TensorId, mask: TensorId) -> Tensor {
        let Encoder { tokens, width, .. } = self.model;
        let attended = self.attention(x, mask)?;
        let x = self.add_and_normalise(attended, x)?;
        let rows = self.rows(x)?;
        let hidden = self.linear(rows, &[1, tokens, 4 * width])?;
        let hidden = self.gelu(hidden)?;
        let rows = self.rows(hidden)?;
        let fed = self.linear(rows, &self.model.state())?;
        self.add_and_normalise(fed, x)
    }

    fn constant(&mut self, dtype: DType, shape: &[usize], mean: f64, deviation: f64) -> TensorId {
        self.constants += 1;
        let drawn = Value::random(Fp32, shape, self.constants);
        let value = Value::from_fn(dtype, shape, |at| mean + deviation * drawn.get(at));
        self.graph.constant(&format!("constant_{}", self.constants), value)
    }

    /// A parameter, stored as BF16, in the type that the exporter computes in.
    fn weights(&mut self, shape: &[usize], mean: f64, deviation: f64) -> Tensor {
        let stored = self.constant(Bf16, shape, mean, deviation);
        self.widen(stored)
    }

    fn widen(&mut self, x: TensorId) -> Tensor {
        match self.model.exporter {
            Exporter::ExecuTorch => Ok(x),
            Exporter::TorchMlir => self.graph.cast(x, Fp32),
        }
    }

    fn narrow(&mut self, x: TensorId) -> Tensor {
        if self.graph[x].dtype == Bf16 { Ok(x) } else { self.graph.cast(x, Bf16) }
    }

    fn with_number(&mut self, op: Op, x: TensorId, number: f64) -> Tensor {
        let (dtype, rank) = (self.graph[x].dtype, self.graph[x].shape.len());
        let number = self.constant(dtype, &vec![1; rank], number, 0.0);
        self.graph.op(op, &[x, number])
    }

    /// The tokens as a Linear takes them.
    fn rows(&mut self, x: TensorId) -> Tensor {
        let tokens = self.model.tokens;
        let terms = self.graph[x].elements() / tokens;
        match self.model.exporter {
            Exporter::ExecuTorch => self.graph.reshape(x, &[tokens, 1, 1, terms]),
            Exporter::TorchMlir => {
                let x = self.graph.reshape(x, &[tokens, terms])?;
                let x = self.widen(x)?;
                self.graph.reshape(x, &[1, tokens, terms])
            }
        }
    }

    /// A Linear of `rows`, whose result has this shape.
    fn linear(&mut self, rows: TensorId, shape: &[usize]) -> Tensor {
        let tokens = self.model.tokens;
        let from = self.graph[rows].elements() / tokens;
        let to = shape.iter().product::<usize>() / tokens;
        let deviation = (from as f64).powf(-0.5);
        let y = match self.model.exporter {
            Exporter::ExecuTorch => {
                let weights = self.weights(&[to, 1, 1, from], 0.0, deviation)?;
                let bias = self.weights(&[to], 0.0, 0.2)?;
                let convolution = Conv2d { local_bound: false, ..Conv2d::plain(Fp32) };
                self.graph.op(Op::Conv2d(convolution), &[rows, weights, bias])?
            }
            Exporter::TorchMlir => {
                let weights = self.weights(&[from, to], 0.0, deviation)?;
                let weights = self.graph.reshape(weights, &[1, from, to])?;
                let sums = self.graph.matmul(rows, weights, Fp32)?;
                let sums = self.graph.reshape(sums, &[tokens, to])?;
                let bias = self.weights(&[to], 0.0, 0.2)?;
                let bias = self.graph.reshape(bias, &[1, to])?;
                let y = self.graph.op(Op::Add, &[sums, bias])?;
                self.narrow(y)?
            }
        };
        self.graph.reshape(y, shape)
    }

    /// A projection split into heads, with its axes of tokens (1), heads (2) and elements (3) in
    /// this order.
    fn heads(&mut self, rows: TensorId, [a, b, c]: [usize; 3]) -> Tensor {
        let Encoder { tokens, heads, width, .. } = self.model;
        let shape = [1, tokens, heads, width / heads];
        let projected = self.linear(rows, &shape)?;
        let turned = self.graph.transpose(projected, &[0, a, b, c])?;
        self.graph.reshape(turned, &[shape[a], shape[b], shape[c]])
    }

    fn attention(&mut self, x: TensorId, mask: TensorId) -> Tensor {
        let Encoder { tokens, heads, width, .. } = self.model;
        let rows = self.rows(x)?;
        let (queries, keys) = (self.heads(rows, [2, 1, 3])?, self.heads(rows, [2, 3, 1])?);
        let values = self.heads(rows, [2, 1, 3])?;
        let scores = self.graph.matmul(queries, keys, Fp32)?;
        let scores = self.narrow(scores)?;
        let scores = self.graph.reshape(scores, &[1, heads, tokens, tokens])?;
        let scores = self.with_number(MUL, scores, ((width / heads) as f64).powf(-0.5))?;
        let scores = self.graph.op(Op::Add, &[scores, mask])?;
        let shares = self.softmax(scores)?;
        let shares = self.graph.reshape(shares, &[heads, tokens, tokens])?;
        let mixed = self.graph.matmul(shares, values, Fp32)?;
        let mixed = self.narrow(mixed)?;
        let mixed = self.graph.reshape(mixed, &[1, heads, tokens, width / heads])?;
        let mixed = self.graph.transpose(mixed, &[0, 2, 1, 3])?;
        let rows = self.rows(mixed)?;
        self.linear(rows, &self.model.state())
    }

    fn softmax(&mut self, x: TensorId) -> Tensor {
        let x = self.widen(x)?;
        let graph = &mut self.graph;
        let most = graph.op(Op::ReduceMax { axis: 3, nan: NanMode::Propagate }, &[x])?;
        let lowered = graph.op(Op::Sub, &[x, most])?;
        let powers = graph.op(Op::Exp, &[lowered])?;
        let sum = graph.op(Op::ReduceSum { axis: 3 }, &[powers])?;
        let inverse = graph.op(Op::Reciprocal, &[sum])?;
        let shares = graph.op(MUL, &[powers, inverse])?;
        self.narrow(shares)
    }

    fn gelu(&mut self, x: TensorId) -> Tensor {
        let gate = self.with_number(MUL, x, std::f64::consts::FRAC_1_SQRT_2)?;
        let gate = self.graph.op(Op::Erf, &[gate])?;
        let gate = self.with_number(Op::Add, gate, 1.0)?;
        let half = self.constant(Bf16, &[1; 3], 0.5, 0.0);
        let gate = self.graph.op(MUL, &[half, gate])?;
        self.graph.op(MUL, &[x, gate])
    }

    fn mean(&mut self, x: TensorId) -> Tensor {
        let sum = self.graph.op(Op::ReduceSum { axis: 2 }, &[x])?;
        self.with_number(MUL, sum, 1.0 / self.model.width as f64)
    }

    fn add_and_normalise(&mut self, x: TensorId, residual: TensorId) -> Tensor {
        let x = self.graph.op(Op::Add, &[x, residual])?;
        let x = self.widen(x)?;
        let mean = self.mean(x)?;
        let centred = self.graph.op(Op::Sub, &[x, mean])?;
        let squares = self.graph.op(MUL, &[centred, centred])?;
        let variance = self.mean(squares)?;
        let variance = self.with_number(Op::Add, variance, 1e-12)?;
        let scale = self.graph.op(Op::Rsqrt, &[variance])?;
        let normal = self.graph.op(MUL, &[centred, scale])?;
        let shape = [1, 1, self.model.width];
        let gain = self.weights(&shape, 1.0, 0.2)?;
        let scaled = self.graph.op(MUL, &[normal, gain])?;
        let bias = self.weights(&shape, 0.0, 0.2)?;
        let y = self.graph.op(Op::Add, &[scaled, bias])?;
        self.narrow(y)
    }
}
