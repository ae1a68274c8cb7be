//! What can go wrong, each with its cause and its remedy.

use std::io;
use std::path::PathBuf;

use virtio_accel_core::BackendError;
use virtio_accel_proto::{KnownOpcode, StatusCode};

/// A failure of the node or the device, or the host's refusal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The node could not be opened.
    #[error("cannot open {}: {source}{}", path.display(), open_remedy(source))]
    Open {
        /// The node.
        path: PathBuf,
        /// What the kernel answered.
        source: io::Error,
    },
    /// An exchange failed, after which the kernel has reset the device.
    #[error(
        "the virtio device is lost: {0}. Check that the host still serves it, and open it again"
    )]
    Lost(#[from] io::Error),
    /// The host refused a command, or a job failed there. The wire carries no reason.
    #[error("the host {}: {}{}; its log says why", refused(*.0), code(*.1), remedy(*.0, *.1))]
    Refused(KnownOpcode, StatusCode),
    /// The caller's own bytes could not be reached.
    #[error("the caller's memory cannot be reached")]
    Caller(BackendError),
}

impl Error {
    /// What the protocol calls it.
    pub fn code(&self) -> BackendError {
        match self {
            Self::Open { source, .. } => BackendError::External {
                domain: 0,
                code: source.raw_os_error().unwrap_or(0).into(),
            },
            Self::Lost(_) => BackendError::DeviceLost,
            Self::Refused(_, status) => code(*status),
            Self::Caller(code) => *code,
        }
    }

    pub(crate) fn malformed() -> Self {
        io::Error::other("it sent a malformed response").into()
    }
}

fn code(status: StatusCode) -> BackendError {
    match status {
        StatusCode::UNSUPPORTED => BackendError::Unsupported,
        StatusCode::INCOMPATIBLE => BackendError::Incompatible,
        StatusCode::INVALID_ARGUMENT | StatusCode::STALE_OBJECT => BackendError::InvalidArgument,
        StatusCode::OUT_OF_BOUNDS => BackendError::OutOfBounds,
        StatusCode::BUSY => BackendError::Busy,
        StatusCode::OUT_OF_MEMORY => BackendError::OutOfMemory,
        StatusCode::RESOURCE_LIMIT => BackendError::ResourceLimit,
        StatusCode::DEADLINE_EXPIRED => BackendError::DeadlineExpired,
        StatusCode::DEVICE_LOST => BackendError::DeviceLost,
        StatusCode::PERMISSION_DENIED => BackendError::PermissionDenied,
        StatusCode(other) => BackendError::External { domain: 0, code: other.into() },
    }
}

fn refused(opcode: KnownOpcode) -> &'static str {
    match opcode {
        KnownOpcode::AllocateBuffer => "refused a buffer",
        KnownOpcode::LoadProgram => "refused the program",
        KnownOpcode::WriteBuffer | KnownOpcode::ReadBuffer => "refused a transfer",
        KnownOpcode::Submit => "refused the job",
        KnownOpcode::PollEvent => "failed the job",
        _ => "refused a command",
    }
}

fn remedy(opcode: KnownOpcode, status: StatusCode) -> &'static str {
    match (opcode, status) {
        (KnownOpcode::AllocateBuffer, StatusCode::RESOURCE_LIMIT) => {
            " (see `serve --buffer-quota`)"
        }
        (KnownOpcode::LoadProgram, StatusCode::RESOURCE_LIMIT) => " (see `serve --program-quota`)",
        (KnownOpcode::LoadProgram, StatusCode::UNSUPPORTED | StatusCode::INVALID_ARGUMENT) => {
            " (its xdna-accel may be older than this one)"
        }
        _ => "",
    }
}

fn open_remedy(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            ". Join the group that owns it (`usermod -aG render $USER`) and log in again"
        }
        Some(libc::EBUSY) => ". One process at a time may use it",
        _ => "",
    }
}
