//! Why a graph could not be compiled.

/// A refusal, or a fault of the compiler itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options ask for what the chip does not have.
    #[error("{0}")]
    Options(String),
    /// The graph holds something that no kernel computes.
    #[error("{0}")]
    Unsupported(String),
    /// The graph is past a limit of size.
    #[error("{0}")]
    TooLarge(String),
    /// The compiler went wrong.
    #[error("internal compiler error, please report it with the graph: {0}")]
    Internal(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl From<xdna_array::FieldError> for Error {
    fn from(error: xdna_array::FieldError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<xdna_graph::Error> for Error {
    fn from(error: xdna_graph::Error) -> Self {
        match error.kind() {
            xdna_graph::ErrorKind::TooLarge => Self::TooLarge(error.to_string()),
            _ => Self::Unsupported(error.to_string()),
        }
    }
}
