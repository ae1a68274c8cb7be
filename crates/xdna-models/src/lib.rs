//! Well-known networks with seeded weights, for benchmarks and tests.
//!
//! Each is built from the operators that a real exporter writes for it, so it costs what the
//! trained network costs. The weights keep every activation well scaled, so that a wrong result
//! shows. The crate depends on `xdna-graph` alone.

mod encoder;
mod resnet;

pub use encoder::{Encoder, Exporter};
pub use resnet::ResNet;
