//! Each operator, with drawn attributes and operands.

use xdna_graph::DType::{
    self, Bool, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Int4, Int8, Int16, Int32, Int48,
};
use xdna_graph::{Conv2d, Depth, NanMode, Op, Rescale, RescaleMode, Resize, Sampling, Shift};
use xdna_graph::{TensorId, Value, Window};

use super::{EXTENTS, Generator};

impl Generator {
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
        let (count, is_narrow) = (self.pick(&[1, channels]), from.size().max(to.size()) <= 2);
        let scale16 = from == Int48 || self.random.f32() < 0.25;
        let unsigned_side = self.random.usize(..if is_narrow { 4 } else { 1 });
        let mode = RescaleMode {
            scale16,
            double_round: !scale16 && self.random.bool(),
            input_unsigned: unsigned_side == 2,
            output_unsigned: unsigned_side == 3,
        };
        let (multipliers, shifts) = match from {
            _ if scale16 => (0..=i16::MAX.into(), if from.size() <= 2 { 2..30 } else { 16..40 }),
            Int8 => (1 << 30..=i32::MAX, 11..36),
            Int16 => (1 << 30..=i32::MAX, 24..40),
            _ => (1 << 30..=i32::MAX, 32..44),
        };
        let mut zero_point = |dtype, is_unsigned| match dtype {
            Int8 if is_unsigned => self.zero_point(dtype) + 128,
            Int16 if is_unsigned => self.pick(&[0, 1 << 15]),
            _ => self.zero_point(dtype),
        };
        Rescale {
            input_zp: zero_point(from, mode.input_unsigned),
            output_zp: zero_point(to, mode.output_unsigned),
            multipliers: (0..count).map(|_| self.random.i32(multipliers.clone())).collect(),
            shifts: (0..count).map(|_| self.random.u8(shifts.clone())).collect(),
            to,
            mode,
        }
    }

    /// A convolution of `operands[0]`, to which it adds the weights and the bias.
    fn convolution(&mut self, name: &str, operands: &mut Vec<TensorId>, to: DType) -> Op {
        let (from, shape) = (self.graph[operands[0]].dtype, self.graph[operands[0]].shape.clone());
        let weights = match from {
            Int8 => self.pick(&[Int8, Int8, Int4]),
            Int16 => Int8,
            _ => from,
        };
        let (Window { kernel, stride, pad }, dilation) =
            self.window(&shape[shape.len() - 4..], true);
        let (input_zp, weight_zp) = (self.zero_point(from), self.zero_point(weights));
        let plain = Conv2d {
            input_zp,
            weight_zp,
            ..Conv2d::plain(if to == Int48 { to } else { accumulator(from) })
        };
        let conv = Conv2d { pad, stride, dilation, ..plain };
        let (mut filters, channels) = (self.pick(&EXTENTS[..14]), shape[shape.len() - 1]);
        let mut sizes = vec![filters, kernel[0], kernel[1], channels];
        let op = match name {
            "CONV2D" => Op::Conv2d(conv),
            "DEPTHWISE_CONV2D" => {
                sizes = vec![kernel[0], kernel[1], channels, self.pick(&[1, 1, 1, 2, 3])];
                filters = channels * sizes[3];
                Op::DepthwiseConv2d(conv)
            }
            "CONV3D" => {
                let (Window { kernel, stride, pad }, dilation) = self.window(&shape, true);
                sizes.insert(1, kernel[0]);
                let depth =
                    Depth { pad: [pad[0], pad[1]], stride: stride[0], dilation: dilation[0] };
                Op::Conv3d { depth, conv }
            }
            _ => {
                let least = |side: usize| -((kernel[side / 2] as i64 - 1) / 2);
                let out_pad = [0, 1, 2, 3].map(|side| self.random.i64(least(side)..3));
                Op::TransposeConv2d { out_pad, conv: Conv2d { stride, ..plain } }
            }
        };
        let biases = self.pick(&[filters, filters, 1]);
        operands.extend([self.operand(weights, &sizes), self.operand(to, &[biases])]);
        op
    }

    /// Samples that end within the border that TOSA allows.
    fn sampling(&mut self, extent: usize) -> Sampling {
        let (numerator, denominator) = self.pick(&[(1, 1), (2, 1), (4, 2), (3, 2), (2, 3), (7, 5)]);
        let offset = self.random.i64(-numerator..=0);
        let span = (extent as i64 - 1) * numerator - offset;
        Sampling { numerator, denominator, offset, border: -(span % denominator) }
    }

    /// Indices of `rows`, as a constant or an input.
    fn indices(&mut self, shape: [usize; 2], rows: usize) -> TensorId {
        let seed = self.random.u16(..);
        if self.random.f32() < self.constants {
            return self
                .graph
                .constant("indices", Value::random_indices(Int32, &shape, rows, seed.into()));
        }
        let input = self.graph.input(&format!("x{seed}"), Int32, &shape).unwrap();
        if self.random.bool() { input } else { self.graph.op(Op::Abs, &[input]).unwrap() }
    }

    /// Applies the named operator to `x`, drawing its attributes and its other operands.
    pub(super) fn apply(&mut self, name: &str, x: TensorId, to: DType) -> TensorId {
        let x = match name {
            "MATMUL" | "GATHER" | "SCATTER" => self.with_rank(x, 3),
            "CONV3D" => self.with_rank(x, 5),
            _ if name.ends_with("2D") || name == "RESIZE" => self.with_rank(x, 4),
            _ => x,
        };
        let (from, mut shape) = (self.graph[x].dtype, self.graph[x].shape.clone());
        let (rank, channels) = (shape.len(), shape[shape.len() - 1]);
        let axis = self.random.usize(..rank);
        let nan = self.pick(&[NanMode::Propagate, NanMode::Ignore]);
        let (input_zp, output_zp) = (self.zero_point(from), self.zero_point(from));
        let mut operands = vec![x];
        let op = match name {
            "MATMUL" => {
                let columns = self.pick(&EXTENTS);
                operands.push(self.operand(from, &[shape[0], channels, columns]));
                Op::MatMul { a_zp: input_zp, b_zp: output_zp, to }
            }
            _ if name.contains("CONV") => self.convolution(name, &mut operands, to),
            "MAX_POOL2D" => Op::MaxPool2d { window: self.window(&shape, false).0, nan },
            "AVG_POOL2D" => Op::AvgPool2d {
                window: self.window(&shape, false).0,
                input_zp,
                output_zp,
                accumulator: accumulator(from),
            },
            // A shifted product must fit in 32 bits, which is sure only of the first operator.
            "MUL" if from == Int32 && self.results.is_empty() => {
                Op::Mul { shift: self.random.u8(..20) }
            }
            "MUL" => Op::Mul { shift: 0 },
            "MAXIMUM" => Op::Maximum(nan),
            "MINIMUM" => Op::Minimum(nan),
            "NEGATE" => Op::Negate { input_zp, output_zp },
            "CLAMP" if from.is_float() => {
                Op::Clamp { min: self.pick(&[0.0, -0.75]), max: 1.5, nan }
            }
            "CLAMP" => Op::Clamp { min: -20.0, max: 99.0, nan },
            "REDUCE_SUM" => Op::ReduceSum { axis },
            "REDUCE_MAX" => Op::ReduceMax { axis, nan },
            "REDUCE_MIN" => Op::ReduceMin { axis, nan },
            "REDUCE_PRODUCT" => Op::ReduceProduct { axis },
            "REDUCE_ALL" => Op::ReduceAll { axis },
            "REDUCE_ANY" => Op::ReduceAny { axis },
            "ARGMAX" => Op::ArgMax { axis, nan },
            "ARITHMETIC_RIGHT_SHIFT" => {
                Op::Shift(Shift::ArithmeticRight { round: self.random.bool() })
            }
            "TABLE" if from == Int8 => {
                Op::Table((0..256).map(|_| self.random.i8(..).into()).collect())
            }
            // TOSA requires that neighbours differ by an INT16.
            "TABLE" => Op::Table((0..513).map(|_| self.random.i16(..) / 2).collect()),
            "SELECT" => {
                let sizes =
                    Vec::from_iter(shape.iter().map(|&extent| self.pick(&[extent, extent, 1])));
                operands = vec![self.operand(Bool, &sizes), x, self.partner(x)];
                self.random.shuffle(&mut operands[1..]);
                Op::Select
            }
            "GATHER" => {
                let count = self.pick(&EXTENTS[..12]);
                operands.push(self.indices([shape[0], count], shape[1]));
                Op::Gather
            }
            "SCATTER" => {
                let count = self.random.usize(1..=shape[1]);
                operands.push(self.indices([shape[0], count], shape[1]));
                operands.push(self.operand(from, &[shape[0], count, channels]));
                Op::Scatter
            }
            "RESIZE" => Op::Resize(Resize {
                axes: [self.sampling(shape[1]), self.sampling(shape[2])],
                bilinear: from != to || from.is_float() && self.random.bool(),
            }),
            "REVERSE" => Op::Reverse { axis },
            "TILE" => {
                let mut multiples = vec![1; rank];
                for axis in [axis, self.random.usize(..rank)] {
                    multiples[axis] = self.random.usize(1..4);
                }
                Op::Tile { multiples }
            }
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
            "CAST" => Op::Cast { to },
            "RESCALE" => Op::Rescale(self.rescale(from, channels, to)),
            _ => Op::plain(name).unwrap_or_else(|| panic!("the generator does not know {name}")),
        };
        if op.is_binary() {
            operands.push(self.partner(x));
            self.random.shuffle(&mut operands);
        }
        self.add(op, &operands)
    }
}

fn accumulator(from: DType) -> DType {
    match from {
        Fp8E4M3 | Fp8E5M2 => Fp16,
        _ if from.is_float() => Fp32,
        _ => Int32,
    }
}
