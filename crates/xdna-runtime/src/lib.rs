//! Any model file in, results out: ONNX, TOSA or an artifact.
//!
//! A [`Model`] holds an [`xdna_backend::Session`] for each set of input shapes that it has met lately.
//! Python and the ONNX Runtime provider are thin users of it.
//!
//! ```
//! use xdna_runtime::{Array, Device, Model, Options};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/softmax.tosa").as_ref();
//! let mut options = Options::default();
//! options.device = Device::Simulator;
//! let model = Model::open(path, options)?;
//! # let input = model.compiled_ahead().unwrap().inputs[0].clone();
//! # let (shape, bytes) = (&input.shape, &vec![0; input.bytes()]);
//! let inputs = [Array { shape, bytes }];
//! let compiled = model.compiled(&inputs)?;
//! let mut output = vec![0; compiled.outputs[0].bytes()];
//! let report = compiled.run(&inputs, &mut [&mut output], || true)?;
//! assert_eq!(report.device, "sim");
//! # Ok::<(), xdna_runtime::Error>(())
//! ```

mod compiled;
mod model;
mod options;

pub use compiled::{Array, Compiled};
pub use model::Model;
pub use options::{Device, Options};
pub use xdna_onnx::Port;

/// A refusal or a failure, with its reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's file cannot be read.
    #[error(transparent)]
    File(#[from] std::io::Error),
    /// An option or an input is wrong.
    #[error("{0}")]
    Argument(String),
    /// The model cannot be run, or not with these shapes.
    #[error("{0}")]
    Model(String),
    /// The device cannot be opened, or a run failed on it.
    #[error(transparent)]
    Device(xdna_backend::Error),
}

impl From<xdna_onnx::Error> for Error {
    fn from(error: xdna_onnx::Error) -> Self {
        Self::Model(error.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;
