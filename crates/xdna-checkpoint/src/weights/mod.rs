//! Weights, from the bytes of a file to codes and scales.

mod blocks;
pub(crate) mod floats;
mod matrix;
mod quantize;
mod storage;
mod tensor;

pub(crate) use blocks::Block;
pub(crate) use floats::Float;
pub use matrix::Matrix;
pub(crate) use matrix::Scales;
pub use quantize::Quantize;
pub use storage::{Codes, Rows, Storage};
pub(crate) use tensor::{Encoding, Tensor, Tensors};
