//! The compiler's intermediate representations. Each prints, parses and has a verifier.

pub(crate) mod builder;
pub(crate) mod kernel;
pub(crate) mod schedule;
pub(crate) mod tensor;
#[cfg(test)]
pub(crate) mod text;
pub(crate) mod view;
