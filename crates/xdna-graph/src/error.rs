//! Why a graph was refused.

use std::collections::HashMap;
use std::fmt;

use crate::limits::MAX_REASONS;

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
    /// What it has in common with refusals of the same cause, which name other tensors.
    cause: String,
    reasons: Vec<Reason>,
}

/// The refusals of one cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// The message of the first.
    pub first: String,
    /// How many operators or tensors it is true of.
    pub count: usize,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, cause: message.clone(), message, reasons: Vec::new() }
    }

    /// Whose fault the refusal is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Every reason that was found for refusing a graph, starting with this error's own. Reading
    /// goes on past what is unsupported, and stops at any other fault. It is empty if the file's
    /// syntax is at fault, or the error is not about a graph.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }

    /// Says where the fault lies, ahead of what it is.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// States the cause of a refusal whose message names a tensor.
    pub(crate) fn because(self, cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), ..self }
    }
}

/// Gathers refusals, grouped by their causes.
#[derive(Default)]
pub(crate) struct Refusals {
    first: Option<Error>,
    reasons: Vec<Reason>,
    places: HashMap<String, usize>,
}

impl Refusals {
    /// Notes a refusal. Unless it is of something unsupported, the walk must end, so this fails.
    pub fn add(&mut self, error: Error) -> Result<()> {
        let place = *self.places.entry(error.cause.clone()).or_insert(self.reasons.len());
        match self.reasons.get_mut(place) {
            Some(reason) => reason.count += 1,
            None => self.reasons.push(Reason { first: error.message.clone(), count: 1 }),
        }
        let goes_on = error.kind == ErrorKind::Unsupported && self.reasons.len() < MAX_REASONS;
        self.first.get_or_insert(error);
        if goes_on { Ok(()) } else { self.check() }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Fails with the first refusal, which lists them all.
    pub fn check(&self) -> Result<()> {
        let listing = |first: &Error| Error { reasons: self.reasons.clone(), ..first.clone() };
        self.first.as_ref().map(listing).map_or(Ok(()), Err)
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
