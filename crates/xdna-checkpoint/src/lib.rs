//! Reads a language model as its publisher wrote it: a Hugging Face folder or a GGUF file.
//!
//! A [`Checkpoint`] gives the model's shape, its weights a few rows at a time, and its
//! [`Tokenizer`]. A [`Sampler`] picks tokens from logits. Nothing here knows of the NPU.

mod checkpoint;
mod config;
mod error;
mod folder;
mod gguf;
pub mod limits;
mod part;
mod sampler;
#[doc(hidden)]
pub mod seeded;
mod source;
mod text;
mod weights;

pub use checkpoint::Checkpoint;
#[doc(hidden)]
pub use checkpoint::check_gguf;
pub use config::{Architecture, Config};
pub use error::Error;
pub use part::{Part, VectorPart};
pub use sampler::Sampler;
pub use text::{Decoder, Message, Tokenizer};
pub use weights::{Codes, Matrix, Quantize, Rows, Storage};
