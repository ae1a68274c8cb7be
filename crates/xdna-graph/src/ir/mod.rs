//! The graph: tensors, operators and host values.

mod attributes;
mod builder;
mod class;
mod dtype;
mod graph;
mod images;
mod infer;
mod op;
mod shapes;
mod value;

pub use attributes::{
    Comparison, Conv2d, Depth, Logic, NanMode, Rescale, RescaleMode, Resize, Sampling, Shift,
    Window,
};
pub use builder::Builder;
pub use class::Class;
pub use dtype::DType;
pub(crate) use dtype::{exponent_of, power_of_two};
pub(crate) use graph::checked_byte_len;
pub use graph::{Graph, Node, Tensor, TensorId};
pub use op::Op;
pub use value::Value;
