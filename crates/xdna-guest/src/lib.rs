//! A `no_std` guest driver for virtio-accel protocol 1.0, over any `virtio-drivers` transport.
//!
//! May depend on `alloc`, `virtio-drivers` and the protocol's crates, and on no other crate of this
//! project.
//!
//! ```
//! use virtio_drivers::{Hal, transport::Transport};
//! use xdna_guest::{Device, Error, Image, Spin};
//!
//! fn multiply<H: Hal>(
//!     transport: impl Transport,
//!     graph: Image<'_>,
//!     (a, b): (&[u8], &[u8]),
//!     product: &mut [u8],
//! ) -> Result<(), Error> {
//!     let mut device = Device::<H, _, _>::new(transport, Spin)?;
//!     let program = device.load(graph)?;
//!     let (a, b) = (device.upload(a)?, device.upload(b)?);
//!     let c = device.allocate(product.len() as u64)?;
//!     device.run(&program, &[&a, &b], &[&c])?;
//!     device.read(&c, 0, product)
//! }
//! ```
//!
//! A [`Buffer`] lives on the host until it is freed, so weights are uploaded once and bound to
//! any number of runs.
//!
//! # What the `Hal` must share
//!
//! Tensors are not copied here: the caller's slices go to [`Hal::share`](virtio_drivers::Hal::share),
//! at most 16 MiB at a time. A device that allows 18 descriptors a chain, as ours does, gets them
//! in pieces of at most [`SEGMENT_BYTES`]. `virtio-drivers` cannot unshare a chain that the device
//! never returns, so giving up on a response leaves that chain shared.

#![no_std]

extern crate alloc;

mod chain;
mod device;
mod error;
mod link;
mod queue;
mod wait;

pub use chain::SEGMENT_BYTES;
pub use device::{Device, Image, Job};
pub use error::Error;
pub use virtio_accel_guest::{Buffer, DeviceInfo, Program};
pub use wait::{Spin, Wait};
