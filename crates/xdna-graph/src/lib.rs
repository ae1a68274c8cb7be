//! TOSA in, checked graph out.
//!
//! This crate knows nothing of the chip. It depends on no other crate of the workspace, and
//! never links MLIR.

mod error;
mod ir;

pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Quoted};
pub use ir::{
    Builder, Conv2d, DType, Graph, NanMode, Node, Op, Rescale, Tensor, TensorId, Value, Window,
};
pub mod limits;
