//! Well-known networks with seeded weights, for benchmarks and tests.
//!
//! Each is built from the operators that a real exporter writes for it, so it costs what the
//! trained network costs. The weights keep every activation well scaled, so that a wrong result
//! shows. The crate depends on `xdna-graph` alone.

mod encoder;
mod int8;
mod mobilenet;
mod resnet;

pub use encoder::{Encoder, Exporter};
pub use mobilenet::mobilenet_v2;
pub use resnet::ResNet;
