//! Why a model was refused.

use std::fmt;

use xdna_graph::limits::MAX_REASONS;

/// A refusal, which lists every reason that was found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Error {
    reasons: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Reason {
    /// Where it was first found.
    place: String,
    cause: String,
    count: usize,
}

impl Error {
    pub(crate) fn new(cause: String) -> Self {
        Self { reasons: vec![Reason { place: String::new(), cause, count: 1 }] }
    }

    /// Says where the fault lies, ahead of what it is.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        for reason in &mut self.reasons {
            reason.place = format!("{place}: {}", reason.place);
        }
        self
    }

    /// Takes the other's reasons, and counts those of one cause together.
    pub fn add(&mut self, other: Self) {
        for new in other.reasons {
            let has_room = self.reasons.len() < MAX_REASONS;
            match self.reasons.iter_mut().find(|reason| reason.cause == new.cause) {
                Some(reason) => reason.count += new.count,
                None => self.reasons.extend(has_room.then_some(new)),
            }
        }
    }

    /// Fails if any reason has been added.
    pub(crate) fn check(self) -> Result<()> {
        if self.reasons.is_empty() { Ok(()) } else { Err(self) }
    }

    /// Each reason, as one line.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        self.reasons.iter().map(|Reason { place, cause, count }| match count - 1 {
            0 => format!("{place}{cause}"),
            others => format!("{place}{cause} (and {others} more)"),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reasons.len() == 1 {
            return self.reasons().try_for_each(|reason| f.write_str(&reason));
        }
        write!(f, "the model does not run, for {} reasons:", self.reasons.len())?;
        self.reasons().try_for_each(|reason| write!(f, "\n  {reason}"))
    }
}

impl std::error::Error for Error {}

impl From<xdna_graph::Error> for Error {
    fn from(error: xdna_graph::Error) -> Self {
        Self::new(error.to_string())
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Makes an [`Error`] from a format string.
macro_rules! refusal {
    ($($message:tt)+) => { $crate::Error::new(format!($($message)+)) };
}

/// Returns a refusal unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::refusal!($($message)+));
        }
    };
}

pub(crate) use {refusal, require};
