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
mod in_bf16;
mod ir;
pub mod limits;
pub mod npy;
mod weights;

pub use admit::{CAPABILITIES, OPERATORS, Operator, Target};
pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Quoted, Reason};
pub use eval::{Audit, IndexRange, Judgement, Rules, Verdict};
pub use ir::{
    Builder, Class, Comparison, Conv2d, DType, Depth, Graph, Logic, NanMode, Node, Op, Rescale,
    RescaleMode, Resize, Sampling, Shift, Tensor, TensorId, Value, Window,
};
pub use weights::{Factor, Weights};
