//! ResNets in INT8.

use xdna_graph::{Error, Graph, NanMode, Op, Window};

use crate::int8::{Activation, Network, Then};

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
        let (mut net, x) = Network::new(18, self.side)?;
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
        net.classify(x, self.classes)
    }
}

impl Network {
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
        let sum = self.add([y, shortcut], power)?;
        let relu = Op::Clamp { min: sum.zero.into(), max: 127.0, nan: NanMode::Propagate };
        Ok(Activation { id: self.graph.op(relu, &[sum.id])?, ..sum })
    }
}
