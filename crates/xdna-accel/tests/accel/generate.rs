//! Seeded graphs: one operator in a role, a product with its surroundings, or anything at all.

use fastrand::Rng;
use xdna_graph::DType::{self, Bf16, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Int8, Int32};
use xdna_graph::{
    Builder, Conv2d, Graph, NanMode, OPERATORS, Op, Rescale, TensorId, Value, Window,
};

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
        if role == Role::Intermediate {
            last = this.apply("PAD", last, from);
        }
        last = this.apply(name, last, to);
        if role == Role::Intermediate {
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
            let grows = matches!(operator.name(), "MATMUL" | "CONV2D" | "CONCAT" | "PAD");
            if grows && this.graph[operand].elements() > 4000 {
                continue;
            }
            let result = this.apply(operator.name(), operand, to);
            unread.retain(|&earlier| earlier != operand);
            unread.push(result);
            values.push(result);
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

    /// A window that ends exactly at the padded edge of an image, with its dilation.
    fn window(&mut self, image: &[usize], dilated: bool) -> (Window, [usize; 2]) {
        let (mut window, mut dilation) =
            (Window { kernel: [1; 2], stride: [1; 2], pad: [0; 4] }, [1; 2]);
        for axis in 0..2 {
            loop {
                let (kernel, stride) = (self.pick(&[1, 1, 2, 3, 3, 5]), self.random.usize(1..=3));
                let step = if dilated { self.pick(&[1, 1, 2]) } else { 1 };
                let pad = [(); 2].map(|()| self.random.usize(..kernel));
                let slack =
                    (image[1 + axis] + pad[0] + pad[1]).checked_sub((kernel - 1) * step + 1);
                if slack.is_some_and(|slack| slack % stride == 0) {
                    (window.kernel[axis], window.stride[axis], dilation[axis]) =
                        (kernel, stride, step);
                    window.pad[2 * axis..][..2].copy_from_slice(&pad);
                    break;
                }
            }
        }
        (window, dilation)
    }

    /// An earlier result like `x`, or a new operand that broadcasts to it.
    fn partner(&mut self, x: TensorId) -> TensorId {
        let (dtype, shape) = (self.graph[x].dtype, self.graph[x].shape.clone());
        let alike = |&&other: &&TensorId| {
            self.graph[other].dtype == dtype && self.graph[other].shape == shape
        };
        match self.results.iter().find(alike) {
            Some(&earlier) if self.random.f32() < 0.3 => earlier,
            _ => {
                let shape: Vec<_> =
                    shape.iter().map(|&extent| self.pick(&[extent, extent, 1])).collect();
                self.operand(dtype, &shape)
            }
        }
    }

    /// A scale that suits the operand: TOSA requires that it fit in `shift` bits.
    fn rescale(&mut self, from: DType, channels: usize, to: DType) -> Rescale {
        let count = self.pick(&[1, channels]);
        let shifts = if from == Int8 { 11..33 } else { 32..44 };
        Rescale {
            multipliers: (0..count).map(|_| self.random.i32(1 << 30..)).collect(),
            shifts: (0..count).map(|_| self.random.u8(shifts.clone())).collect(),
            input_zp: self.zero_point(from),
            output_zp: self.zero_point(to),
            to,
        }
    }

    /// Applies the named operator to `x`, drawing its attributes and its other operands.
    fn apply(&mut self, name: &str, x: TensorId, to: DType) -> TensorId {
        let x = match name {
            "MATMUL" => self.with_rank(x, 3),
            "CONV2D" | "MAX_POOL2D" | "AVG_POOL2D" => self.with_rank(x, 4),
            _ => x,
        };
        let (from, mut shape) = (self.graph[x].dtype, self.graph[x].shape.clone());
        let (rank, channels) = (shape.len(), shape[shape.len() - 1]);
        let axis = self.random.usize(..rank);
        let nan = self.pick(&[NanMode::Propagate, NanMode::Ignore]);
        let (input_zp, output_zp) = (self.zero_point(from), self.zero_point(from));
        let accumulator = match from {
            Fp8E4M3 | Fp8E5M2 => Fp16,
            _ if from.is_float() => Fp32,
            _ => Int32,
        };
        let mut operands = vec![x];
        let op = match name {
            "MATMUL" => {
                let columns = self.pick(&EXTENTS);
                operands.push(self.operand(from, &[shape[0], channels, columns]));
                Op::MatMul { a_zp: input_zp, b_zp: output_zp, to }
            }
            "CONV2D" => {
                let (Window { kernel, stride, pad }, dilation) = self.window(&shape, true);
                let filters = self.pick(&EXTENTS[..14]);
                let biases = self.pick(&[filters, filters, 1]);
                operands.push(self.operand(from, &[filters, kernel[0], kernel[1], channels]));
                operands.push(self.operand(to, &[biases]));
                let plain = Conv2d::plain(accumulator);
                Op::Conv2d(Conv2d {
                    pad,
                    stride,
                    dilation,
                    input_zp,
                    weight_zp: output_zp,
                    ..plain
                })
            }
            "MAX_POOL2D" => Op::MaxPool2d { window: self.window(&shape, false).0, nan },
            "AVG_POOL2D" => Op::AvgPool2d {
                window: self.window(&shape, false).0,
                input_zp,
                output_zp,
                accumulator,
            },
            "ADD" => Op::Add,
            "SUB" => Op::Sub,
            // A shifted product must fit in 32 bits, which is sure only of the first operator.
            "MUL" if from == Int32 && self.results.is_empty() => {
                Op::Mul { shift: self.random.u8(..20) }
            }
            "MUL" => Op::Mul { shift: 0 },
            "MAXIMUM" => Op::Maximum(nan),
            "MINIMUM" => Op::Minimum(nan),
            "ABS" => Op::Abs,
            "NEGATE" => Op::Negate { input_zp, output_zp },
            "CLAMP" if from.is_float() => {
                Op::Clamp { min: self.pick(&[0.0, -0.75]), max: 1.5, nan }
            }
            "CLAMP" => Op::Clamp { min: -20.0, max: 99.0, nan },
            "EXP" => Op::Exp,
            "RECIPROCAL" => Op::Reciprocal,
            "RSQRT" => Op::Rsqrt,
            "ERF" => Op::Erf,
            "TANH" => Op::Tanh,
            "SIGMOID" => Op::Sigmoid,
            "REDUCE_SUM" => Op::ReduceSum { axis },
            "REDUCE_MAX" => Op::ReduceMax { axis, nan },
            "TRANSPOSE" => {
                let mut perms: Vec<usize> = (0..rank).collect();
                self.random.shuffle(&mut perms);
                Op::Transpose { perms }
            }
            "RESHAPE" => {
                self.random.shuffle(&mut shape);
                Op::Reshape {
                    shape: vec![shape[..axis].iter().product(), shape[axis..].iter().product()],
                }
            }
            "SLICE" => {
                let size: Vec<_> =
                    shape.iter().map(|&n| self.random.usize(n.div_ceil(2)..=n)).collect();
                let start = (0..rank).map(|axis| self.random.usize(..=shape[axis] - size[axis]));
                Op::Slice { start: start.collect(), size }
            }
            "CONCAT" => {
                for _ in 0..self.random.usize(1..=2) {
                    shape[axis] = self.random.usize(1..=shape[axis] + 1);
                    operands.push(self.operand(from, &shape));
                }
                self.random.shuffle(&mut operands);
                Op::Concat { axis }
            }
            "PAD" => {
                let mut padding = vec![[0; 2]; rank];
                for axis in [axis, self.random.usize(..rank)] {
                    padding[axis] = [self.random.usize(..3), self.random.usize(1..4)];
                }
                Op::Pad { padding, bits: from.encode(self.pick(&[0.0, 3.0])) }
            }
            "IDENTITY" => Op::Identity,
            "CAST" => Op::Cast { to },
            "RESCALE" => Op::Rescale(self.rescale(from, channels, to)),
            _ => panic!("the generator does not know {name}"),
        };
        if op.is_binary() {
            operands.push(self.partner(x));
            self.random.shuffle(&mut operands);
        }
        self.add(op, &operands)
    }
}
