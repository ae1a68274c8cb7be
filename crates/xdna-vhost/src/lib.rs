//! A vhost-user device that serves one [`Accelerator`](virtio_accel_core::Accelerator) to one guest
//! at a time, in virtio-accel protocol 1.0.
//!
//! May depend on rust-vmm and the protocol's crates, and on no other crate of this project: it
//! knows nothing of the NPU.
//!
//! ```no_run
//! # use virtio_accel_mock::MockAccelerator;
//! use xdna_vhost::{Server, Settings};
//!
//! let open = || Ok(MockAccelerator::default());
//! Server::bind("accel.sock".as_ref(), Settings::default(), open)?.run()?;
//! # Ok::<(), xdna_vhost::Error>(())
//! ```
//!
//! The wire carries only a status code, so the reason for each refusal goes to [`log`].

mod chain;
mod compiler;
mod connection;
mod engine;
mod frame;
mod guarded;
mod launcher;
mod loads;
mod refusal;
mod ring;
mod server;
mod settings;
mod staged;

pub use compiler::Compiler;
pub use server::{Error, Server, Stopper};
pub use settings::Settings;
