//! The layers of an INT8 image classifier, in the operators that ExecuTorch writes.

use xdna_graph::DType::{self, Int8, Int32};
use xdna_graph::{Builder, Conv2d, Error, Graph, Op, Rescale, TensorId, Value, Window};

/// The deviation of uniform INT8, which images and weights are.
const UNIFORM: f64 = 74.0;
/// What a residual's operands are multiplied by before they are added.
const WIDENED: f64 = 524_288.0;

/// A quantised tensor.
#[derive(Clone, Copy)]
pub(crate) struct Activation {
    pub id: TensorId,
    pub zero: i32,
    /// An estimate of the root mean square about `zero`, which stands in for calibration.
    pub rms: f64,
}

/// What follows a convolution.
#[derive(Clone, Copy)]
pub(crate) enum Then {
    Nothing,
    /// With a zero point of -128, the RESCALE's saturation is the ReLU.
    Relu,
}

pub(crate) struct Network {
    pub graph: Builder,
    random: fastrand::Rng,
}

impl Network {
    /// A network, and its image `[1, 3, side, side]` with the channels moved last.
    pub fn new(seed: u64, side: usize) -> Result<(Self, Activation), Error> {
        let mut graph = Builder::new();
        let image = graph.input("image", Int8, &[1, 3, side, side])?;
        let id = graph.transpose(image, &[0, 2, 3, 1])?;
        let random = fastrand::Rng::with_seed(seed);
        Ok((Self { graph, random }, Activation { id, zero: -3, rms: UNIFORM }))
    }

    /// Ends with the mean of each channel, and a score for each class.
    pub fn classify(mut self, x: Activation, classes: usize) -> Result<Graph, Error> {
        let window = Window { kernel: [self.graph[x.id].shape[1]; 2], stride: [1, 1], pad: [0; 4] };
        let pool =
            Op::AvgPool2d { window, input_zp: x.zero, output_zp: x.zero, accumulator: Int32 };
        let x = Activation { id: self.graph.op(pool, &[x.id])?, ..x };
        let scores = self.convolve(x, classes, 1, 1, Then::Nothing)?;
        let scores = self.graph.reshape(scores.id, &[1, classes])?;
        self.graph.finish(&[scores])
    }

    fn constant(&mut self, dtype: DType, shape: &[usize]) -> TensorId {
        let seed = self.random.u64(..);
        let drawn = Value::random(dtype, shape, seed);
        let value = Value::from_fn(dtype, shape, |at| match drawn.get(at) {
            // Biases of 16 bits would drown the sums.
            bias if dtype == Int32 => (bias / 16.0).trunc(),
            // Weights are symmetric. Any mean would add up over a long sum of rectified terms.
            -128.0 => 0.0,
            weight => weight,
        });
        self.graph.constant(&format!("constant_{seed}"), value)
    }

    /// INT8 becomes INT32, and INT32 INT8, with one scale or one for each channel.
    fn rescale(
        &mut self,
        x: TensorId,
        [input_zp, output_zp]: [i32; 2],
        scales: &[f64],
    ) -> Result<TensorId, Error> {
        let split = |scale: &f64| {
            let shift = 30 - scale.log2().floor() as i32;
            ((scale * 2_f64.powi(shift)) as i32, shift as u8)
        };
        let (multipliers, shifts) = scales.iter().map(split).unzip();
        let to = if self.graph[x].dtype == Int8 { Int32 } else { Int8 };
        self.graph.op(
            Op::Rescale(Rescale {
                multipliers,
                shifts,
                input_zp,
                output_zp,
                to,
                mode: Default::default(),
            }),
            &[x],
        )
    }

    pub fn convolve(
        &mut self,
        x: Activation,
        channels: usize,
        kernel: usize,
        stride: usize,
        then: Then,
    ) -> Result<Activation, Error> {
        self.slide(x, Some(channels), kernel, stride, then)
    }

    /// A window of 3 x 3 on each channel, and a ReLU.
    pub fn depthwise(&mut self, x: Activation, stride: usize) -> Result<Activation, Error> {
        self.slide(x, None, 3, stride, Then::Relu)
    }

    /// With no `channels`, the convolution is depthwise.
    fn slide(
        &mut self,
        x: Activation,
        channels: Option<usize>,
        kernel: usize,
        stride: usize,
        then: Then,
    ) -> Result<Activation, Error> {
        let (side, depth) = (self.graph[x.id].shape[1], self.graph[x.id].shape[3]);
        // TOSA has no partial strides, so the exporter trims the padding, or else the image.
        let (before, excess) = (kernel / 2, (side - 1) % stride);
        let after = before.saturating_sub(excess);
        let mut image = x.id;
        if excess > before {
            let size = vec![1, side - excess, side - excess, depth];
            image = self.graph.op(Op::Slice { start: vec![0; 4], size }, &[image])?;
        }
        let convolution = Conv2d {
            pad: [before, after, before, after],
            stride: [stride; 2],
            input_zp: x.zero,
            local_bound: false,
            ..Conv2d::plain(Int32)
        };
        let (op, shape, channels) = match channels {
            Some(channels) => {
                (Op::Conv2d(convolution), [channels, kernel, kernel, depth], channels)
            }
            None => (Op::DepthwiseConv2d(convolution), [kernel, kernel, depth, 1], depth),
        };
        let terms = shape.iter().product::<usize>() / channels;
        let weights = self.constant(Int8, &shape);
        let bias = self.constant(Int32, &[channels]);
        let sums = self.graph.op(op, &[image, weights, bias])?;
        let (zero, deviation, rms) = match then {
            Then::Nothing => (self.random.i32(-20..=20), 32.0, 32.0),
            Then::Relu => (-128, 64.0, 45.0),
        };
        let scale = deviation / (x.rms * UNIFORM * (terms as f64).sqrt());
        let scales: Vec<_> =
            (0..channels).map(|_| scale * (0.8 + 0.4 * self.random.f64())).collect();
        Ok(Activation { id: self.rescale(sums, [0, zero], &scales)?, zero, rms })
    }

    /// An operand of a residual's ADD, whose root mean square is `weight` times `WIDENED`.
    pub fn widen(&mut self, x: Activation, weight: f64) -> Result<TensorId, Error> {
        self.rescale(x.id, [x.zero, 0], &[WIDENED * weight / x.rms])
    }

    /// The sum of two widened operands, whose mean square is `power` times that of `WIDENED`.
    pub fn add(&mut self, operands: [TensorId; 2], power: f64) -> Result<Activation, Error> {
        let sum = self.graph.op(Op::Add, &operands)?;
        let (zero, rms) = (self.random.i32(-20..=20), 28.0);
        let id = self.rescale(sum, [0, zero], &[rms / (WIDENED * power.sqrt())])?;
        Ok(Activation { id, zero, rms })
    }
}
