//! A cycle-level simulator of the XDNA2 array.
//!
//! It sees what the chip sees: a PDI, a transaction stream and host memory. It depends on
//! `xdna-array` and `xdna-isa`, and knows nothing of graphs, kernels or the compiler.
//!
//! It is stricter than the chip. It starts from garbage, and what the chip would get wrong in
//! silence is a named [`Fault`].

mod array;
pub mod core;
mod fault;
mod host;
mod options;
mod report;
mod simulator;
mod stages;
pub mod timing;
mod trace;

pub use fault::{Fault, FaultKind};
pub use host::{Buffers, HostMemory};
pub use options::{Mode, Options, Progress};
pub use report::{ChannelTime, CoreTime, Report};
pub use simulator::Simulator;
pub use stages::{Stage, StageTime};
