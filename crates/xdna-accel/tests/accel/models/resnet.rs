//! A ResNet of two blocks in INT8, in the operators that ExecuTorch writes for ResNet-18.

use xdna_graph::DType::{Int8, Int32};
use xdna_graph::{Builder, Conv2d, Error, Graph, NanMode, Op, Rescale, TensorId, Value, Window};

pub const CLASSES: usize = 100;
/// The zero point of a tensor that has both signs.
const CENTRED: i32 = -3;
/// The zero point after a convolution's ReLU, which is then the RESCALE's saturation.
const RECTIFIED: i32 = -128;

/// A quantised tensor and its zero point.
type Activation = (TensorId, i32);

pub fn network() -> Result<Graph, Error> {
    let mut net = Network { graph: Builder::new(), random: fastrand::Rng::with_seed(18) };
    let image = net.graph.input("image", Int8, &[1, 3, 32, 32])?;
    let x = (net.graph.transpose(image, &[0, 2, 3, 1])?, CENTRED);
    let (x, zero) = net.convolve(x, 16, 7, 2, RECTIFIED)?;
    let window = Window { kernel: [3, 3], stride: [2, 2], pad: [1, 0, 1, 0] };
    let x = (net.graph.op(Op::MaxPool2d { window, nan: NanMode::Propagate }, &[x])?, zero);
    let x = net.block(x, 16, 1)?;
    let (x, zero) = net.block(x, 32, 2)?;
    let window = Window { kernel: [4, 4], stride: [1, 1], pad: [0; 4] };
    let pool = Op::AvgPool2d { window, input_zp: zero, output_zp: zero, accumulator: Int32 };
    let x = (net.graph.op(pool, &[x])?, zero);
    let (scores, _) = net.convolve(x, CLASSES, 1, 1, CENTRED)?;
    let scores = net.graph.reshape(scores, &[1, CLASSES])?;
    net.graph.finish(&[scores])
}

struct Network {
    graph: Builder,
    random: fastrand::Rng,
}

impl Network {
    fn constant(&mut self, dtype: xdna_graph::DType, shape: &[usize]) -> TensorId {
        let seed = self.random.u64(..);
        let drawn = Value::random(dtype, shape, seed);
        // Biases of 16 bits would drown the sums.
        let divisor = if dtype == Int32 { 16.0 } else { 1.0 };
        let value = Value::from_fn(dtype, shape, |at| (drawn.get(at) / divisor).trunc());
        self.graph.constant(&format!("constant_{seed}"), value)
    }

    /// Multiplies by `scale`, give or take a fifth, which differs for each of `channels`.
    fn rescale(
        &mut self,
        (x, input_zp): Activation,
        scale: f64,
        channels: usize,
        output_zp: i32,
    ) -> Result<Activation, Error> {
        let draw = |_| {
            let scale = scale * (0.8 + 0.4 * self.random.f64());
            let shift = 30 - scale.log2().floor() as i32;
            ((scale * 2_f64.powi(shift)) as i32, shift as u8)
        };
        let (multipliers, shifts) = (0..channels).map(draw).unzip();
        let to = if self.graph[x].dtype == Int8 { Int32 } else { Int8 };
        let rescale = Rescale { multipliers, shifts, input_zp, output_zp, to };
        Ok((self.graph.op(Op::Rescale(rescale), &[x])?, output_zp))
    }

    fn convolve(
        &mut self,
        (mut x, input_zp): Activation,
        channels: usize,
        kernel: usize,
        stride: usize,
        output_zp: i32,
    ) -> Result<Activation, Error> {
        let [_, side, _, depth] = self.graph[x].shape[..] else { panic!("an image has rank 4") };
        // TOSA has no partial strides, so the exporter trims the padding, or else the image.
        let (before, excess) = (kernel / 2, (side - 1) % stride);
        let after = before.saturating_sub(excess);
        if excess > before {
            let size = vec![1, side - excess, side - excess, depth];
            x = self.graph.op(Op::Slice { start: vec![0; 4], size }, &[x])?;
        }
        let convolution = Conv2d {
            pad: [before, after, before, after],
            stride: [stride; 2],
            input_zp,
            local_bound: false,
            ..Conv2d::plain(Int32)
        };
        let weights = self.constant(Int8, &[channels, kernel, kernel, depth]);
        let bias = self.constant(Int32, &[channels]);
        let sums = self.graph.op(Op::Conv2d(convolution), &[x, weights, bias])?;
        // Weights have a deviation of 74, so this keeps that of the activations.
        let scale = 1.0 / (74.0 * ((kernel * kernel * depth) as f64).sqrt());
        self.rescale((sums, 0), scale, channels, output_zp)
    }

    fn block(
        &mut self,
        x: Activation,
        channels: usize,
        stride: usize,
    ) -> Result<Activation, Error> {
        const WIDENED: f64 = 524_288.0;
        let y = self.convolve(x, channels, 3, stride, RECTIFIED)?;
        let y = self.convolve(y, channels, 3, 1, CENTRED)?;
        let shortcut =
            if stride == 1 { x } else { self.convolve(x, channels, 1, stride, CENTRED)? };
        let (y, _) = self.rescale(y, WIDENED, 1, 0)?;
        let (shortcut, _) = self.rescale(shortcut, WIDENED, 1, 0)?;
        let sum = self.graph.op(Op::Add, &[y, shortcut])?;
        let (sum, zero) = self.rescale((sum, 0), 0.6 / WIDENED, 1, CENTRED)?;
        let relu = Op::Clamp { min: zero.into(), max: 127.0, nan: NanMode::Propagate };
        Ok((self.graph.op(relu, &[sum])?, zero))
    }
}
