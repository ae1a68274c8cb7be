//! A virtio-accel backend for the AMD XDNA2 NPU.
//!
//! May depend on `xdna-driver`, `xdna-virtio` and `xdna-array`, and with the `compile` feature on `xdna-graph` and
//! `xdna-compiler`. Without that feature it loads artifacts only, and builds without MLIR.
//!
//! [`Backend`] implements [`virtio_accel_core::Accelerator`]. To run a graph with no ceremony, use
//! [`Backend::load`]:
//!
//! ```
//! use xdna_backend::{Backend, SimulatorOptions};
//!
//! # let file = xdna_array::artifact::Artifact::loopback(4)?.to_bytes()?;
//! let backend = Backend::simulator(SimulatorOptions::default())?;
//! let model = backend.load(&file)?; // the bytes of a `.tosa` or `.xdna` file
//! let outcome = model.run(&[[1, 2, 3, 4]])?;
//! assert_eq!(outcome.outputs, [[1, 2, 3, 4]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A program that runs a model many times, or from several threads, uses a [`Session`].

mod accelerator;
mod backend;
mod bindings;
mod device;
mod error;
mod event;
mod guest;
mod handles;
mod model;
mod program;
mod report;
mod runtime;
mod session;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backend::Backend;
pub use error::{ERROR_DOMAIN, Error, last_error};
pub use event::Event;
pub use handles::{Buffer, Context, Counters, Queue};
pub use model::{Model, Outcome};
#[cfg(feature = "compile")]
pub use program::compile;
pub use program::{
    ARTIFACT_FORMAT, BF16_NUMERICS_TARGET, BLOCK_FLOAT_TARGET, Program, XDNP_FORMAT,
};
pub use report::Report;
#[cfg(feature = "compile")]
pub use runtime::CompileOptions;
pub use runtime::{Runtime, Tensor};
pub use session::{Finished, Key, Run, Session};
pub use xdna_array::artifact::{Element, Numerics, Role, Slot};
pub use xdna_driver::{FloatModel, Progress, Simulated, SimulatorMode, SimulatorOptions};

/// Nothing that this crate locks is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
