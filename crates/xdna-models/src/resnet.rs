//! ResNets in INT8, in the operators that ExecuTorch writes.

use xdna_graph::DType::{self, Int8, Int32};
use xdna_graph::{Builder, Conv2d, Error, Graph, NanMode, Op, Rescale, TensorId, Value, Window};

/// The deviation of uniform INT8, which images and weights are.
const UNIFORM: f64 = 74.0;
/// What a residual's operands are multiplied by before they are added.
const WIDENED: f64 = 524_288.0;

/// An image classifier. Its input is `[1, 3, side, side]`.
#[derive(Clone, Copy, Debug)]
pub struct ResNet {
    /// The height and width of the image.
    pub side: usize,
    /// The channels of the first stage. Each later one has twice as many, at half the size.
    pub channels: usize,
    /// The residual blocks in each stage.
    pub blocks: &'static [usize],
    /// Whether a block is 1 x 1, 3 x 3 and 1 x 1 to four times the channels, or 3 x 3 twice.
    pub bottleneck: bool,
    /// The length of the result.
    pub classes: usize,
}

impl ResNet {
    /// ResNet-18.
    pub const RESNET_18: Self =
        Self { side: 224, channels: 64, blocks: &[2; 4], bottleneck: false, classes: 1000 };
    /// ResNet-50 as microsoft/resnet-50 has it: version 1.5, which strides in the 3 x 3.
    pub const RESNET_50: Self = Self { blocks: &[3, 4, 6, 3], bottleneck: true, ..Self::RESNET_18 };

    /// The graph, which is the same every time.
    pub fn graph(&self) -> Result<Graph, Error> {
        let mut net = Network { graph: Builder::new(), random: fastrand::Rng::with_seed(18) };
        let image = net.graph.input("image", Int8, &[1, 3, self.side, self.side])?;
        let id = net.graph.transpose(image, &[0, 2, 3, 1])?;
        let x = Activation { id, zero: -3, rms: UNIFORM };
        let x = net.convolve(x, self.channels, 7, 2, Then::Relu)?;
        let window = Window { kernel: [3, 3], stride: [2, 2], pad: [1, 0, 1, 0] };
        let id = net.graph.op(Op::MaxPool2d { window, nan: NanMode::Propagate }, &[x.id])?;
        // The largest of nine normal draws is about 1.6 deviations, and a ReLU left 0.7 of one.
        let mut x = Activation { id, rms: 2.2 * x.rms, ..x };
        for (stage, &blocks) in self.blocks.iter().enumerate() {
            for block in 0..blocks {
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                x = net.block(x, self.channels << stage, stride, self.bottleneck)?;
            }
        }
        let window = Window { kernel: [net.graph[x.id].shape[1]; 2], stride: [1, 1], pad: [0; 4] };
        let pool =
            Op::AvgPool2d { window, input_zp: x.zero, output_zp: x.zero, accumulator: Int32 };
        let x = Activation { id: net.graph.op(pool, &[x.id])?, ..x };
        let scores = net.convolve(x, self.classes, 1, 1, Then::Nothing)?;
        let scores = net.graph.reshape(scores.id, &[1, self.classes])?;
        net.graph.finish(&[scores])
    }
}

/// A quantised tensor.
#[derive(Clone, Copy)]
struct Activation {
    id: TensorId,
    zero: i32,
    /// An estimate of the root mean square about `zero`, which stands in for calibration.
    rms: f64,
}

/// What follows a convolution.
#[derive(Clone, Copy)]
enum Then {
    Nothing,
    /// With a zero point of -128, the RESCALE's saturation is the ReLU.
    Relu,
}

struct Network {
    graph: Builder,
    random: fastrand::Rng,
}

impl Network {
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

    fn convolve(
        &mut self,
        x: Activation,
        channels: usize,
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
        let weights = self.constant(Int8, &[channels, kernel, kernel, depth]);
        let bias = self.constant(Int32, &[channels]);
        let sums = self.graph.op(Op::Conv2d(convolution), &[image, weights, bias])?;
        let (zero, deviation, rms) = match then {
            Then::Nothing => (self.random.i32(-20..=20), 32.0, 32.0),
            Then::Relu => (-128, 64.0, 45.0),
        };
        let scale = deviation / (x.rms * UNIFORM * ((kernel * kernel * depth) as f64).sqrt());
        let scales: Vec<_> =
            (0..channels).map(|_| scale * (0.8 + 0.4 * self.random.f64())).collect();
        Ok(Activation { id: self.rescale(sums, [0, zero], &scales)?, zero, rms })
    }

    /// An operand of a residual's ADD, whose root mean square is `weight` times `WIDENED`.
    fn widen(&mut self, x: Activation, weight: f64) -> Result<TensorId, Error> {
        self.rescale(x.id, [x.zero, 0], &[WIDENED * weight / x.rms])
    }

    fn block(
        &mut self,
        x: Activation,
        channels: usize,
        stride: usize,
        bottleneck: bool,
    ) -> Result<Activation, Error> {
        const SHORTCUT: f64 = 32.0;
        const BRANCH: f64 = 20.0;
        let out = if bottleneck { 4 * channels } else { channels };
        let keeps_shape = stride == 1 && self.graph[x.id].shape[3] == out;
        // The exporter widens a plain shortcut before the branch.
        let plain = keeps_shape.then(|| self.widen(x, SHORTCUT)).transpose()?;
        let y = if bottleneck { self.convolve(x, channels, 1, 1, Then::Relu)? } else { x };
        let y = self.convolve(y, channels, 3, stride, Then::Relu)?;
        let y = self.convolve(y, out, if bottleneck { 1 } else { 3 }, 1, Then::Nothing)?;
        let y = self.widen(y, BRANCH)?;
        // The ReLU takes half the power of a sum with both signs, and less of one that leans up.
        let (shortcut, power) = match plain {
            Some(shortcut) => (shortcut, SHORTCUT.powi(2) + 0.7 * BRANCH.powi(2)),
            None => {
                let projected = self.convolve(x, out, 1, stride, Then::Nothing)?;
                (self.widen(projected, SHORTCUT)?, (SHORTCUT.powi(2) + BRANCH.powi(2)) / 2.0)
            }
        };
        let sum = self.graph.op(Op::Add, &[y, shortcut])?;
        let (zero, rms) = (self.random.i32(-20..=20), 28.0);
        let sum = self.rescale(sum, [0, zero], &[rms / (WIDENED * power.sqrt())])?;
        let relu = Op::Clamp { min: zero.into(), max: 127.0, nan: NanMode::Propagate };
        Ok(Activation { id: self.graph.op(relu, &[sum])?, zero, rms })
    }
}
