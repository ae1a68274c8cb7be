//! A Linux guest's client of `/dev/virtio-accelN`: buffers, programs and jobs, one command at a time.
//!
//! May depend on the protocol's crates, and on no other crate of this project: it knows nothing of the NPU.
//! It serves `xdna-backend`, and its interface may change in any release.

mod client;
mod error;
mod job;
mod node;
mod objects;

pub use client::{Device, Link};
pub use error::Error;
pub use job::{Binding, Job};
pub use node::{Node, nodes};
pub use objects::{Buffer, Program};
