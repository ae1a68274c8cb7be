//! The compiler's intermediate representations. Each prints, parses and has a verifier.

pub(crate) mod schedule;
#[cfg(test)]
pub(crate) mod text;
