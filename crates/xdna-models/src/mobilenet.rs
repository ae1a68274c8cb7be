//! MobileNetV2 in INT8.

use xdna_graph::{Error, Graph};

use crate::int8::{Network, Then};

/// Each stage's expansion, channels, blocks and first stride (Sandler et al., 2018, table 2).
const STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];
/// The weights of a residual sum's operands.
const SHORTCUT: f64 = 32.0;
const BRANCH: f64 = 20.0;

/// The graph for an input of `[1, 3, side, side]`, which is the same every time.
pub fn mobilenet_v2(side: usize) -> Result<Graph, Error> {
    let (mut net, x) = Network::new(2, side)?;
    let mut x = net.convolve(x, 32, 3, 2, Then::Relu)?;
    for [expansion, channels, blocks, stride] in STAGES {
        for block in 0..blocks {
            let shortcut = (block > 0).then(|| net.widen(x, SHORTCUT)).transpose()?;
            if expansion > 1 {
                x = net.convolve(x, expansion * net.graph[x.id].shape[3], 1, 1, Then::Relu)?;
            }
            x = net.depthwise(x, if block == 0 { stride } else { 1 })?;
            x = net.convolve(x, channels, 1, 1, Then::Nothing)?;
            if let Some(shortcut) = shortcut {
                let branch = net.widen(x, BRANCH)?;
                x = net.add([branch, shortcut], SHORTCUT.powi(2) + BRANCH.powi(2))?;
            }
        }
    }
    let x = net.convolve(x, 1280, 1, 1, Then::Relu)?;
    net.classify(x, 1000)
}
