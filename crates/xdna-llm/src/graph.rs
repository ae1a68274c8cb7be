//! The TOSA graph that takes some tokens through a model, in BF16 with FP32 sums.
//!
//! | Input | Holds |
//! |---|---|
//! | `embeddings` | a row for each token |
//! | `rotations` | what [`rotations`] gives for each |
//! | `blocks` | the blocks of the cache that they replace: for one token, its position |
//! | `positions` | for several tokens, the position of each query of a group, band by band |
//! | `cache.N` | for each position, layer N's keys and then its values. It is an output too |
//!
//! The parameters follow. The first output is the logits, if there are any.

use xdna_checkpoint::{Codes, Config};
use xdna_graph::DType::{Bf16, Fp8E4M3, Fp8E5M2, Fp32, Int8, Int32};
use xdna_graph::{Builder, Comparison, DType, Graph, NanMode, Op, TensorId, Value};

use crate::chunks::{BLOCK, Shape};
use crate::parameters::{Layer, Linear, Parameters, Projection, Vector};

type Result<T = TensorId> = std::result::Result<T, xdna_graph::Error>;

const MUL: Op = Op::Mul { shift: 0 };

pub(crate) fn cache_name(layer: usize) -> String {
    format!("cache.{layer}")
}

pub(crate) fn cache_shape(config: &Config, rows: usize) -> [usize; 2] {
    [rows, 2 * config.kv_heads * config.head_size]
}

/// For queries, keys and values in turn: what a head's first half is multiplied by to give each half of the
/// result, and then the same for its second half. Queries are scaled for their scores too, and values stay.
pub(crate) fn rotations(config: &Config, position: usize) -> Vec<f32> {
    let turns = Vec::from_iter(
        config.frequencies.iter().map(|frequency| (position as f64 * frequency).sin_cos()),
    );
    let mut all = Vec::new();
    for (turns, scale) in [
        (&turns, (config.head_size as f64).powf(-0.5)),
        (&turns, 1.0),
        (&vec![(0.0, 1.0); turns.len()], 1.0),
    ] {
        for entry in 0..4 {
            all.extend(
                turns
                    .iter()
                    .map(|&(sine, cosine)| (scale * [cosine, sine, -sine, cosine][entry]) as f32),
            );
        }
    }
    all
}

struct Network<'a> {
    builder: Builder,
    config: &'a Config,
    shape: Shape,
    rotations: TensorId,
    blocks: TensorId,
    /// For each band of tokens, `[1, queries of a group, the keys that they may see]`.
    masks: Vec<TensorId>,
}

/// The graph, and the position of its first parameter among the inputs. The cache has `rows`.
pub(crate) fn build(
    config: &Config,
    parameters: &Parameters,
    shape: Shape,
    rows: usize,
) -> Result<(Graph, usize)> {
    let (mut builder, tokens) = (Builder::new(), shape.tokens);
    let mut hidden = builder.input("embeddings", Bf16, &[tokens, config.hidden])?;
    let rotations = builder.input("rotations", Bf16, &[tokens, 3, 2, 2, config.head_size / 2])?;
    let blocks = builder.input("blocks", Int32, &[1, tokens.div_ceil(BLOCK)])?;
    let group = config.heads / config.kv_heads;
    let positions = match tokens {
        1 => builder.reshape(blocks, &[1; 3])?,
        _ => builder.input("positions", Int32, &[1, group * tokens, 1])?,
    };
    let mut masks = Vec::new();
    for (band, window) in shape.bands() {
        let (start, size) = (vec![0, group * band.start, 0], vec![1, group * band.len(), 1]);
        let own = if band.len() == tokens {
            positions
        } else {
            builder.op(Op::Slice { start, size }, &[positions])?
        };
        let keys =
            builder.constant("keys", Value::from_bits(Int32, &[1, 1, window], |key| key as u32));
        masks.push(builder.op(Op::Compare(Comparison::GreaterEqual), &[own, keys])?);
    }
    let caches = (0..config.layers)
        .map(|at| builder.input(&cache_name(at), Bf16, &cache_shape(config, rows)));
    let mut outputs = caches.collect::<Result<Vec<_>>>()?;
    let first_parameter = 3 + usize::from(tokens > 1) + config.layers;

    let mut network = Network { builder, config, shape, rotations, blocks, masks };
    for (at, (layer, cache)) in parameters.layers.iter().zip(&mut outputs).enumerate() {
        let queries = network.queries(layer, hidden, cache, &cache_name(at))?;
        if shape.has_logits || at + 1 < config.layers {
            hidden = network.rest_of_layer(layer, hidden, queries, *cache)?;
        }
    }
    if shape.has_logits {
        let normal = network.norm(hidden, &parameters.norm)?;
        let logits = network.project(normal, &parameters.head, Fp32)?;
        outputs.insert(
            0,
            network.builder.named(
                "logits",
                Op::Reshape { shape: vec![tokens, config.vocabulary] },
                &[logits],
            )?,
        );
    }
    Ok((network.builder.finish(&outputs)?.pruned(), first_parameter))
}

impl Network<'_> {
    fn op<const N: usize>(&mut self, op: Op, inputs: [TensorId; N]) -> Result {
        self.builder.op(op, &inputs)
    }

    /// So many indices of an axis from `first` on, under another shape.
    fn part(
        &mut self,
        x: TensorId,
        axis: usize,
        [first, count]: [usize; 2],
        shape: &[usize],
    ) -> Result {
        let (mut start, mut size) =
            (vec![0; self.builder[x].shape.len()], self.builder[x].shape.clone());
        (start[axis], size[axis]) = (first, count);
        let part = self.op(Op::Slice { start, size }, [x])?;
        self.builder.reshape(part, shape)
    }

    fn number(&mut self, rank: usize, number: f64) -> TensorId {
        self.builder.constant("number", Value::from_fn(Bf16, &vec![1; rank], |_| number))
    }

    fn vector(&mut self, vector: &Vector) -> Result {
        self.builder.input(&vector.name, Bf16, &[1, vector.values.len()])
    }

    /// RMSNorm of each row of a matrix.
    fn norm(&mut self, x: TensorId, weights: &Vector) -> Result {
        let squares = self.op(MUL, [x, x])?;
        let sums = self.op(Op::ReduceSum { axis: 1 }, [squares])?;
        let epsilon = self.number(2, f64::from(self.config.epsilon) * weights.values.len() as f64);
        let sums = self.op(Op::Add, [sums, epsilon])?;
        let factors = self.op(Op::Rsqrt, [sums])?;
        let (unit, weights) = (self.op(MUL, [x, factors])?, self.vector(weights)?);
        self.op(MUL, [unit, weights])
    }

    /// The second operand of a product, computed from its codes.
    fn weights(&mut self, linear: &Linear) -> Result {
        let (packing, storage, name) = (linear.packing(), linear.storage(), &linear.name);
        let group = storage.group.unwrap_or(packing.depth);
        let shape = [packing.columns, packing.depth / group, group];
        let dtype = match storage.codes {
            Codes::Bf16 => Bf16,
            Codes::Fp8E4M3 => Fp8E4M3,
            Codes::Fp8E5M2 => Fp8E5M2,
            Codes::Integers { .. } => Int8,
        };
        let mut weights = self.builder.input(name, dtype, &shape)?;
        if let Codes::Integers { lowest, highest } = storage.codes {
            weights = self.op(
                Op::Clamp { min: lowest.into(), max: highest.into(), nan: NanMode::Propagate },
                [weights],
            )?;
        }
        if dtype != Bf16 {
            weights = self.builder.cast(weights, Bf16)?;
        }
        for (is_there, kind, op) in
            [(storage.group.is_some(), "scales", MUL), (storage.has_minima, "minima", Op::Add)]
        {
            if is_there {
                let factors = self.builder.input(
                    &format!("{name}.{kind}"),
                    Bf16,
                    &[shape[0], shape[1], 1],
                )?;
                weights = self.op(op, [weights, factors])?;
            }
        }
        let rows = self.builder.reshape(weights, &[1, packing.columns, packing.depth])?;
        self.builder.transpose(rows, &[0, 2, 1])
    }

    fn project(&mut self, x: TensorId, projection: &Projection, to: DType) -> Result {
        let (tokens, mut results) = (self.shape.tokens, Vec::new());
        let rows = self.builder.reshape(x, &[1, tokens, projection[0].packing().depth])?;
        for linear in projection {
            let (weights, columns) = (self.weights(linear)?, linear.packing().columns);
            let sums = self.builder.matmul(rows, weights, Fp32)?;
            let mut result = self.builder.reshape(sums, &[tokens, columns])?;
            if to != Fp32 {
                result = self.builder.cast(result, to)?;
            }
            if let Some(name) = linear.row_scales() {
                let scales = self.builder.input(&name, Bf16, &[1, columns])?;
                let scales = if to == Bf16 { scales } else { self.builder.cast(scales, to)? };
                result = self.op(MUL, [result, scales])?;
            }
            results.push(result);
        }
        self.joined(&results, 1)
    }

    fn joined(&mut self, parts: &[TensorId], axis: usize) -> Result {
        match parts {
            &[only] => Ok(only),
            _ => self.builder.op(Op::Concat { axis }, parts),
        }
    }

    /// Applies so many kinds of rotation from `first` on, each to `heads` of every token.
    fn rotate(&mut self, x: TensorId, [first, kinds]: [usize; 2], heads: usize) -> Result {
        let (tokens, half) = (self.shape.tokens, self.config.head_size / 2);
        let halves = self.builder.reshape(x, &[tokens, kinds, heads, 2, half])?;
        let tables = self.part(self.rotations, 1, [first, kinds], &[tokens, kinds, 2, 2, half])?;
        let mut terms = Vec::new();
        for side in 0..2 {
            let own = self.part(halves, 3, [side, 1], &[tokens, kinds, heads, 1, half])?;
            let table = self.part(tables, 2, [side, 1], &[tokens, kinds, 1, 2, half])?;
            terms.push(self.op(MUL, [own, table])?);
        }
        self.builder.op(Op::Add, &terms)
    }

    /// Gives the queries, and puts the keys and the values in the cache.
    fn queries(
        &mut self,
        layer: &Layer,
        hidden: TensorId,
        cache: &mut TensorId,
        name: &str,
    ) -> Result {
        let (&Config { heads, kv_heads, head_size, .. }, tokens) = (self.config, self.shape.tokens);
        let (queried, keyed) = (heads * head_size, kv_heads * head_size);
        let normal = self.norm(hidden, &layer.attention_norm)?;
        let mut all = self.project(normal, &layer.attention, Bf16)?;
        if let Some(bias) = &layer.bias {
            let bias = self.vector(bias)?;
            all = self.op(Op::Add, [all, bias])?;
        }
        let mut queries = self.part(all, 1, [0, queried], &[tokens * heads, head_size])?;
        let mut rows = self.part(all, 1, [queried, 2 * keyed], &[tokens, 2 * keyed])?;
        if let Some([query_norm, key_norm]) = &layer.head_norms {
            queries = self.norm(queries, query_norm)?;
            let keys = self.part(rows, 1, [0, keyed], &[tokens * kv_heads, head_size])?;
            let keys = self.norm(keys, key_norm)?;
            let both = [
                self.builder.reshape(keys, &[tokens, keyed])?,
                self.part(rows, 1, [keyed, keyed], &[tokens, keyed])?,
            ];
            rows = self.op(Op::Concat { axis: 1 }, both)?;
        }
        let (queries, rows) =
            (self.rotate(queries, [0, 1], heads)?, self.rotate(rows, [1, 2], kv_heads)?);
        let (shape, block) = (self.builder[*cache].shape.clone(), tokens.min(BLOCK));
        let old = self.builder.reshape(*cache, &[1, shape[0] / block, block * shape[1]])?;
        let new = self.builder.reshape(rows, &[1, tokens / block, block * shape[1]])?;
        let updated = self.op(Op::Scatter, [old, self.blocks, new])?;
        *cache = self.builder.named(name, Op::Reshape { shape }, &[updated])?;
        Ok(queries)
    }

    fn attend(&mut self, queries: TensorId, cache: TensorId) -> Result {
        let (&Config { heads, head_size, .. }, mut results) = (self.config, Vec::new());
        let queries = self.builder.reshape(queries, &[self.shape.tokens, heads, head_size])?;
        for ((band, _), mask) in self.shape.bands().zip(self.masks.clone()) {
            let own =
                self.part(queries, 0, [band.start, band.len()], &[band.len(), heads, head_size])?;
            results.push(self.attend_band(own, cache, mask)?);
        }
        self.joined(&results, 0)
    }

    /// The heads that share keys and values are the rows of one product.
    fn attend_band(&mut self, by_token: TensorId, cache: TensorId, mask: TensorId) -> Result {
        let &Config { heads, kv_heads, head_size, .. } = self.config;
        let (tokens, window) = (self.builder[by_token].shape[0], self.builder[mask].shape[2]);
        let by_head = self.builder.transpose(by_token, &[1, 0, 2])?;
        let queries =
            self.builder.reshape(by_head, &[kv_heads, heads / kv_heads * tokens, head_size])?;
        let seen = self.part(cache, 0, [0, window], &[window, 2, kv_heads, head_size])?;
        let keys = self.part(seen, 1, [0, 1], &[window, kv_heads, head_size])?;
        let keys = self.builder.transpose(keys, &[1, 2, 0])?;
        let sums = self.builder.matmul(queries, keys, Fp32)?;
        let (scores, hidden) = (self.builder.cast(sums, Bf16)?, self.number(3, f64::NEG_INFINITY));
        let scores = self.op(Op::Select, [mask, scores, hidden])?;

        let largest = self.op(Op::ReduceMax { axis: 2, nan: NanMode::Propagate }, [scores])?;
        let differences = self.op(Op::Sub, [scores, largest])?;
        let powers = self.op(Op::Exp, [differences])?;
        let totals = self.op(Op::ReduceSum { axis: 2 }, [powers])?;
        let factors = self.op(Op::Reciprocal, [totals])?;
        let weights = self.op(MUL, [powers, factors])?;

        let values = self.part(seen, 1, [1, 1], &[window, kv_heads, head_size])?;
        let values = self.builder.transpose(values, &[1, 0, 2])?;
        let sums = self.builder.matmul(weights, values, Fp32)?;
        let results = self.builder.cast(sums, Bf16)?;
        let by_head = self.builder.reshape(results, &[heads, tokens, head_size])?;
        self.builder.transpose(by_head, &[1, 0, 2])
    }

    fn rest_of_layer(
        &mut self,
        layer: &Layer,
        hidden: TensorId,
        queries: TensorId,
        cache: TensorId,
    ) -> Result {
        let attended = self.attend(queries, cache)?;
        let output = self.project(attended, &layer.output, Bf16)?;
        let hidden = self.op(Op::Add, [output, hidden])?;

        let (normal, width) =
            (self.norm(hidden, &layer.feed_forward_norm)?, self.config.intermediate);
        let (both, shape) = (self.project(normal, &layer.gated, Bf16)?, [self.shape.tokens, width]);
        let (gates, gated) =
            (self.part(both, 1, [0, width], &shape)?, self.part(both, 1, [width, width], &shape)?);
        let sigmoid = self.op(Op::Sigmoid, [gates])?;
        let opened = self.op(MUL, [sigmoid, gates])?;
        let passed = self.op(MUL, [opened, gated])?;
        let output = self.project(passed, &layer.down, Bf16)?;
        self.op(Op::Add, [output, hidden])
    }
}
