//! The two ways that encoding and parsing fail.

/// A value that its register field cannot hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FieldError {
    /// The value is out of range.
    #[error("{field} is {value}, outside {min}..={max}")]
    Range {
        /// What was being set.
        field: &'static str,
        /// The value given.
        value: i128,
        /// The least value allowed.
        min: i64,
        /// The greatest value allowed.
        max: i64,
    },
    /// The address is not a multiple of 4.
    #[error("address {0:#x} is not a multiple of 4 bytes")]
    Unaligned(u64),
    /// The hardware has no such register, port or connection.
    #[error("{0}")]
    Absent(String),
}

/// Checks that `value` lies in `min..=max`.
pub(crate) fn in_range(
    field: &'static str,
    value: impl Into<i128>,
    min: i64,
    max: i64,
) -> Result<(), FieldError> {
    let value = value.into();
    if (i128::from(min)..=i128::from(max)).contains(&value) {
        Ok(())
    } else {
        Err(FieldError::Range { field, value, min, max })
    }
}

/// Bytes that are not a well-formed file, or operations that a format cannot hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{format}, byte {offset:#x}: {problem}")]
#[non_exhaustive]
pub struct FormatError {
    /// The kind of file.
    pub format: &'static str,
    /// Where the problem is.
    pub offset: usize,
    /// What is wrong.
    pub problem: String,
}
