//! Seeded graphs: one operator in a role, a product with its surroundings, or anything at all.

mod operators;

use fastrand::Rng;
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Int4, Int8, Int32, Int48};
use xdna_graph::{Builder, Graph, OPERATORS, Op, TensorId, Value};

/// Extents on either side of a word, a vector and a tile, and primes between.
const EXTENTS: [usize; 18] = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 131];

/// Where an operator's operands come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    Constant,
    /// Other operators give its first operand, and take its result.
    Intermediate,
}

pub struct Generator {
    random: Rng,
    graph: Builder,
    /// The chance that a new operand is a constant.
    constants: f32,
    /// Every result so far.
    results: Vec<TensorId>,
}

impl Generator {
    fn new(seed: u64, constants: f32) -> Self {
        Self { random: Rng::with_seed(seed), graph: Builder::new(), constants, results: Vec::new() }
    }

    /// One operator, with drawn shapes and attributes.
    pub fn single(name: &str, (from, to): (DType, DType), role: Role, seed: u64) -> Graph {
        let mut this = Self::new(seed, f32::from(role == Role::Constant));
        let shape = this.shape(3000);
        let mut last = this.operand(from, &shape);
        // Nothing but IDENTITY moves these types.
        let can_move = |dtype| role == Role::Intermediate && !matches!(dtype, Int4 | Int48);
        if can_move(from) {
            last = this.apply("PAD", last, from);
        }
        last = this.apply(name, last, to);
        if can_move(to) && !this.graph[last].shape.is_empty() {
            last = this.apply("TRANSPOSE", last, to);
        }
        this.graph.finish(&[last]).unwrap()
    }

    /// A MATMUL of operands that may be narrow, constant or transposed, and an epilogue.
    pub fn product(seed: u64) -> Graph {
        let mut this = Self::new(seed, 0.3);
        let (from, to) = this.pick(&[
            (Bf16, Fp32),
            (Bf16, Fp32),
            (Fp32, Fp32),
            (Fp16, Fp32),
            (Fp16, Fp16),
            (Fp8E4M3, Fp16),
            (Fp8E5M2, Fp16),
            (Int8, Int32),
            (Int8, Int32),
        ]);
        let batch = this.pick(&[1, 1, 1, 2, 3]);
        let [rows, depth, columns] =
            [(); 3].map(|()| this.pick(&EXTENTS) * this.pick(&[1, 1, 1, 3]));
        let a = this.factor(from, [batch, rows, depth]);
        let squared = rows == depth && this.random.bool();
        let b = if squared { a } else { this.factor(from, [batch, depth, columns]) };
        let (a_zp, b_zp) = (this.zero_point(from), this.zero_point(from));
        let mut last = this.add(Op::MatMul { a_zp, b_zp, to }, &[a, b]);
        let narrow = this.pick(&[Bf16, Bf16, Fp16, Fp8E5M2]);
        let epilogue: &[_] = match to {
            Int32 => &[("ADD", to), ("RESCALE", Int8)],
            Fp16 => &[("CAST", Fp32)],
            _ => &[("MUL", to), ("ADD", to), ("CLAMP", to), ("CAST", narrow)],
        };
        for &(name, to) in epilogue {
            last = if this.random.bool() { this.apply(name, last, to) } else { last };
        }
        let escapes = this.random.f32() < 0.15;
        this.graph.finish(&[last, a][..1 + usize::from(escapes)]).unwrap()
    }

    /// `operators` operators of any kind, each reading a recent result.
    pub fn any(seed: u64, operators: usize) -> Graph {
        let mut this = Self::new(seed, 0.4);
        let (dtype, shape) =
            (this.pick(&[Bf16, Bf16, Fp32, Int8, Int32, Fp8E4M3]), this.shape(2000));
        let first = this.graph.input("x", dtype, &shape).unwrap();
        let mut values = vec![first];
        let mut unread = Vec::new();
        while values.len() <= operators {
            let back = this.pick(&[1, 1, 1, 2, 3]).min(values.len());
            let operand = values[values.len() - back];
            let operator = this.pick(OPERATORS);
            let signatures =
                operator.signatures().filter(|(from, _)| *from == this.graph[operand].dtype);
            let Some((_, to)) = this.random.choice(signatures.collect::<Vec<_>>()) else {
                continue;
            };
            let grows = matches!(
                operator.name(),
                "MATMUL" | "CONCAT" | "PAD" | "TILE" | "GATHER" | "RESIZE"
            ) || operator.name().contains("CONV");
            if grows && this.graph[operand].elements() > 4000 {
                continue;
            }
            let result = this.apply(operator.name(), operand, to);
            unread.retain(|&earlier| earlier != operand);
            unread.push(result);
            // Little reads INT48 or a scalar, so such a result is only an output.
            let is_end = to == Int48 || this.graph[result].shape.is_empty();
            values.push(if is_end { operand } else { result });
        }
        this.graph.finish(&unread).unwrap().pruned()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn shape(&mut self, most_elements: usize) -> Vec<usize> {
        let rank = self.pick(&[1, 2, 2, 3, 3, 4, 4, 6]);
        loop {
            let shape: Vec<usize> = (0..rank).map(|_| self.pick(&EXTENTS)).collect();
            if shape.iter().product::<usize>() <= most_elements {
                return shape;
            }
        }
    }

    fn add(&mut self, op: Op, operands: &[TensorId]) -> TensorId {
        let result = self.graph.op(op, operands).unwrap();
        self.results.push(result);
        result
    }

    fn operand(&mut self, dtype: DType, shape: &[usize]) -> TensorId {
        let seed = self.random.u16(..);
        if self.random.f32() < self.constants {
            self.graph.constant(&format!("c{seed}"), Value::random(dtype, shape, seed.into()))
        } else {
            self.graph.input(&format!("x{seed}"), dtype, shape).unwrap()
        }
    }

    /// A matrix of `dtype`, perhaps stored narrower, and perhaps transposed before or after that
    /// widening.
    fn factor(&mut self, dtype: DType, [batch, rows, columns]: [usize; 3]) -> TensorId {
        let narrower = DType::ALL.into_iter().filter(|narrow| narrow.widens_to(dtype));
        let stored = self.pick(&narrower.chain([dtype]).collect::<Vec<_>>());
        let turn = self.pick(&[None, None, Some(stored), Some(dtype)]);
        let shape = if turn.is_some() { [batch, columns, rows] } else { [batch, rows, columns] };
        let mut last = self.operand(stored, &shape);
        let transpose = || Op::Transpose { perms: vec![0, 2, 1] };
        if stored != dtype {
            last = if turn == Some(stored) { self.add(transpose(), &[last]) } else { last };
            last = self.add(Op::Cast { to: dtype }, &[last]);
        }
        if turn == Some(dtype) { self.add(transpose(), &[last]) } else { last }
    }

    fn zero_point(&mut self, dtype: DType) -> i32 {
        if dtype == Int8 { self.pick(&[0, -128, 127, -2, 3]) } else { 0 }
    }

    /// The tensor reshaped to a rank, by merging or adding leading axes.
    fn with_rank(&mut self, tensor: TensorId, rank: usize) -> TensorId {
        let old = &self.graph[tensor].shape;
        let mut shape = [&vec![1; rank.saturating_sub(old.len())][..], old].concat();
        let leading = shape.drain(..=shape.len() - rank).product();
        shape.insert(0, leading);
        if shape == *old { tensor } else { self.add(Op::Reshape { shape }, &[tensor]) }
    }
}
