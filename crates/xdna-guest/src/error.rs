//! What can go wrong, and whose fault it is.

use virtio_accel_guest::GuestConfigError;
use virtio_accel_proto::{ConfigError, StatusCode};

/// A failure of the device, or a request that it cannot take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The transport failed.
    #[error("virtio transport: {0}")]
    Transport(#[from] virtio_drivers::Error),
    /// The configuration space is not that of a protocol 1.x device.
    #[error("not a virtio-accel 1.x device: bad configuration ({0:?})")]
    Config(ConfigError),
    /// The device and the driver could not agree on features or on the queue's size.
    #[error("cannot set up the device's queue ({0:?})")]
    Setup(GuestConfigError),
    /// The device refused a command. The wire carries no reason; the host logs one.
    #[error("the device refused it: {} (the host's log says why)", meaning(*.0))]
    Refused(StatusCode),
    /// A job was accepted, and did not complete.
    #[error("the job failed: {} (the host's log says why)", meaning(*.0))]
    Failed(StatusCode),
    /// A job was cancelled before it ran.
    #[error("the job was cancelled")]
    Cancelled,
    /// A program, a buffer or a list of bindings is larger than the device allows.
    #[error("{what} is {size}, and the device's limit is {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// Its size.
        size: u64,
        /// The most that the device takes.
        limit: u64,
    },
    /// Something is empty, or a range lies outside its buffer.
    #[error("something is empty, or a range lies outside its buffer")]
    InvalidArgument,
    /// The handle was made before the last reset.
    #[error("the handle was made before the last reset")]
    Stale,
    /// The device is lost, sent a malformed response, or was given up on. Only
    /// [`Device::reset`](crate::Device::reset) helps.
    #[error("the device is lost, silent or broke the protocol, and must be reset")]
    NeedsReset,
}

fn meaning(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNSUPPORTED => "unsupported",
        StatusCode::INCOMPATIBLE => "incompatible",
        StatusCode::INVALID_ARGUMENT => "invalid argument",
        StatusCode::OUT_OF_BOUNDS => "out of bounds",
        StatusCode::BUSY => "busy",
        StatusCode::OUT_OF_MEMORY => "out of memory",
        StatusCode::RESOURCE_LIMIT => "over a limit or quota",
        StatusCode::DEADLINE_EXPIRED => "out of time",
        StatusCode::DEVICE_LOST => "device lost",
        StatusCode::PERMISSION_DENIED => "permission denied",
        StatusCode::STALE_OBJECT => "stale object",
        StatusCode::INTERNAL_ERROR => "internal error",
        _ => "unknown status",
    }
}
