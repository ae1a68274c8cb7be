//! The graph: tensors, operators and host values.

mod builder;
mod class;
mod dtype;
mod graph;
mod infer;
mod op;
mod value;

pub use builder::Builder;
pub use class::Class;
pub use dtype::DType;
pub(crate) use dtype::{exponent_of, power_of_two};
pub(crate) use graph::checked_byte_len;
pub use graph::{Graph, Node, Tensor, TensorId};
pub use op::{Conv2d, NanMode, Op, Rescale, Window};
pub use value::Value;
