//! Why a graph was refused.

use std::fmt;

/// Whose fault a refusal is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes are not a graph, or the graph breaks a rule of TOSA.
    Invalid,
    /// The graph may be good TOSA, but this backend does not run it.
    Unsupported,
    /// The graph is past one of the [`limits`](crate::limits).
    TooLarge,
}

/// A refusal, with a message that names the operator, the tensor and the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    /// Whose fault the refusal is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says where the fault lies, ahead of what it is.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{place}: {}", self.message) }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Makes an [`Error`] of the given kind from a format string.
macro_rules! refusal {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns a refusal of the given kind unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::refusal!($kind, $($message)+));
        }
    };
}

pub(crate) use {refusal, require};

/// Displays text from a user's file in quotes, shortened, with control characters escaped.
#[derive(Clone, Copy, Debug)]
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 100;
        match self.0.char_indices().nth(SHOWN) {
            Some((end, _)) => write!(f, "'{}...'", self.0[..end].escape_debug()),
            None => write!(f, "'{}'", self.0.escape_debug()),
        }
    }
}
