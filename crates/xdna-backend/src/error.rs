//! Errors with their reasons, and the one place where each gets its protocol code.

use std::cell::RefCell;

use virtio_accel_core::BackendError;
use xdna_array::FormatError;
use xdna_array::verify::{Rule, Violation};

/// The domain of this backend's [`BackendError::External`] errors: "XDNA". The code is the kernel's
/// error number, or 0 if there is none.
pub const ERROR_DOMAIN: u32 = 0x5844_4E41;

/// A refusal or a failure, with its reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    code: BackendError,
    reason: String,
}

thread_local! {
    static LAST: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Why this thread's latest failed call of an `Accelerator` method failed. The protocol itself
/// carries only a code. The reason is also logged as a warning.
pub fn last_error() -> Option<Error> {
    LAST.with_borrow(Clone::clone)
}

impl Error {
    pub(crate) fn new(code: BackendError, reason: impl ToString) -> Self {
        Self { code, reason: reason.to_string() }
    }

    /// What the protocol calls it.
    pub fn code(&self) -> BackendError {
        self.code
    }

    /// Keeps the reason on the host, and returns what a guest is told.
    pub(crate) fn publish(self) -> BackendError {
        let code = self.code;
        log::warn!("{code}: {self}");
        LAST.set(Some(self));
        code
    }

    /// The error behind a code that an `Accelerator` method has just returned.
    pub(crate) fn recall(code: BackendError) -> Self {
        last_error().unwrap_or_else(|| Self::new(code, code))
    }
}

/// Returns an [`Error`] unless a condition holds.
macro_rules! demand {
    ($condition:expr, $code:ident, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::Error::new(virtio_accel_core::BackendError::$code, format_args!($($reason)+)));
        }
    };
}
pub(crate) use demand;

impl From<xdna_driver::Error> for Error {
    fn from(error: xdna_driver::Error) -> Self {
        use xdna_driver::Error as Driver;
        let code = match error {
            Driver::Lost(_) => BackendError::DeviceLost,
            Driver::TimedOut(_) => BackendError::DeadlineExpired,
            Driver::Busy => BackendError::Busy,
            Driver::Misfit(_) => BackendError::Incompatible,
            Driver::Overlap(..) | Driver::Input(_) => BackendError::InvalidArgument,
            _ if error.is_out_of_memory() => BackendError::OutOfMemory,
            _ => BackendError::External {
                domain: ERROR_DOMAIN,
                code: error.errno().unwrap_or(0).into(),
            },
        };
        Self::new(code, error)
    }
}

impl From<xdna_virtio::Error> for Error {
    fn from(error: xdna_virtio::Error) -> Self {
        let code = match error.code() {
            BackendError::External { code, .. } => {
                BackendError::External { domain: ERROR_DOMAIN, code }
            }
            code => code,
        };
        Self::new(code, error)
    }
}

impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        Self::new(BackendError::InvalidArgument, error)
    }
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        let code = if violation.rule == Rule::Limit {
            BackendError::ResourceLimit
        } else {
            BackendError::InvalidArgument
        };
        Self::new(code, violation)
    }
}

#[cfg(feature = "compile")]
impl From<xdna_graph::Error> for Error {
    fn from(error: xdna_graph::Error) -> Self {
        let code = match error.kind() {
            xdna_graph::ErrorKind::Unsupported => BackendError::Unsupported,
            xdna_graph::ErrorKind::TooLarge => BackendError::ResourceLimit,
            _ => BackendError::InvalidArgument,
        };
        Self::new(code, error)
    }
}

#[cfg(feature = "compile")]
impl From<xdna_compiler::Error> for Error {
    fn from(error: xdna_compiler::Error) -> Self {
        let code = match error {
            xdna_compiler::Error::Unsupported(_) => BackendError::Unsupported,
            xdna_compiler::Error::TooLarge(_) => BackendError::ResourceLimit,
            _ => BackendError::External { domain: ERROR_DOMAIN, code: 0 },
        };
        Self::new(code, error)
    }
}
