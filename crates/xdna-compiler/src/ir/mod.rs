//! The compiler's intermediate representations. Each prints, parses and has a verifier.

#[cfg(test)]
pub(crate) mod text;
