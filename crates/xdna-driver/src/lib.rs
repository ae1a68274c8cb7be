//! The `amdxdna` ioctls, over the real node or the simulated one.
//!
//! May depend on `xdna-array` and `xdna-sim`. It knows nothing of graphs or of the protocol.
//!
//! Both nodes sit behind one boundary, the system calls, so tests on the simulator run the code that
//! ships. The real node is compiled under `cfg(va_xdna)`. It has not yet run on silicon.

mod buffer;
mod client;
mod context;
mod design;
mod device;
mod error;
mod heap;
mod host;
mod huge_pages;
#[cfg(va_xdna)]
mod kernel;
mod node;
mod packet;
mod runner;
mod simulated;
mod uapi;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use buffer::Buffer;
pub use design::{Design, run_design};
pub use device::{Device, Job, Program, Run};
pub use error::Error;
pub use host::{Diagnosis, Host};
pub use simulated::{Census, Mishap, Simulated, SimulatedNode};
pub use xdna_sim::core::FloatModel;
pub use xdna_sim::{Mode as SimulatorMode, Options as SimulatorOptions, Progress};

/// Locks through poison: resources must still be released after a caller's closure has panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
fn pinned_layout() -> serde_json::Value {
    serde_json::from_str(include_str!("../../../layout.json")).unwrap()
}
