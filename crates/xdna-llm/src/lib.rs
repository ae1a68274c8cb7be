//! Language models: a checkpoint in, text out.
//!
//! It builds TOSA graphs for a token and for a chunk of a prompt, and drives the runtime. The programs share
//! one copy of the weights, and update the cache of keys and values in place.
//!
//! ```
//! use xdna_backend::{Backend, Runtime, SimulatorOptions};
//! use xdna_llm::{Checkpoint, Generation, LanguageModel, Options, Sampler};
//!
//! # let folder = tempfile::tempdir()?;
//! # xdna_checkpoint::seeded::write(folder.path(), xdna_checkpoint::Architecture::Llama, 1)?;
//! let checkpoint = Checkpoint::open(folder.path())?;
//! let tokenizer = checkpoint.tokenizer()?;
//! let runtime = Runtime::new(Backend::simulator(SimulatorOptions::default())?)?;
//! let mut model = LanguageModel::load(runtime, &checkpoint, &Options::default())?;
//! let greedy = Sampler::new(0.0, 1.0, 0)?;
//! let mut generation = Generation::new(&model, &tokenizer, tokenizer.encode("Once")?, greedy, Some(3))?;
//! while let Some(text) = generation.next(&mut model, &mut || true)? {
//!     print!("{text}");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chunks;
mod generation;
mod graph;
mod layout;
mod model;
mod parameters;
mod upload;

pub use generation::Generation;
pub use model::{Cost, Footprint, LanguageModel, Options};
pub use xdna_checkpoint::limits::TEXT_BYTES as MAX_PROMPT_BYTES;
pub use xdna_checkpoint::{Checkpoint, Message, Quantize, Sampler, Tokenizer};

/// A refusal or a failure, with its reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option or a prompt is wrong.
    #[error("{0}")]
    Argument(String),
    /// The tokens do not fit the cache.
    #[error(
        "the context is full: it holds {context} tokens, and {needed} are needed; shorten the prompt, or ask for a longer context"
    )]
    ContextFull {
        /// The tokens that the cache holds.
        context: usize,
        /// The tokens so far.
        needed: usize,
    },
    /// The model cannot be read, or cannot be run.
    #[error("{0}")]
    Model(String),
    /// A run failed on the device.
    #[error(transparent)]
    Device(#[from] xdna_backend::Error),
}

macro_rules! is_of_the_model {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::Model(error.to_string())
            }
        }
    )*};
}

is_of_the_model!(xdna_checkpoint::Error, xdna_graph::Error, xdna_compiler::Error);

type Result<T> = std::result::Result<T, Error>;
