//! TOSA in, checked graph out: the readers, admission, the capability descriptors and the host
//! evaluator.
//!
//! This crate knows nothing of the chip. It may depend on the protocol's crates, but on no other
//! crate of the workspace, and it never links MLIR.

// A new operator must not fall into an arm that was written for others.
#![deny(clippy::wildcard_enum_match_arm)]

mod admit;
mod error;
pub mod eval;
mod fold;
mod format;
mod ir;
pub mod limits;
pub mod npy;

pub use admit::{CAPABILITIES, OPERATORS, Operator, Target};
pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Quoted, Reason};
pub use eval::{Audit, Judgement, Rules, Verdict};
pub use ir::{
    Builder, Class, Conv2d, DType, Graph, NanMode, Node, Op, Rescale, Tensor, TensorId, Value,
    Window,
};
