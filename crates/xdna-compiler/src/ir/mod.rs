//! The compiler's intermediate representations. Each prints, parses and has a verifier.
//!
//! | IR | Holds | From |
//! |---|---|---|
//! | [`tensor`] | nodes that read and write [views](view) | `import` |
//! | [`kernel`] | those nodes in fused groups | `fuse` |
//! | [`schedule`] | stages, buffers, DMA tasks and firmware's actions | `tile` |

pub(crate) mod builder;
pub(crate) mod function;
pub(crate) mod kernel;
#[cfg(test)]
pub(crate) mod parse;
mod print;
pub(crate) mod schedule;
pub(crate) mod tensor;
#[cfg(test)]
pub(crate) mod text;
pub(crate) mod view;

/// What a pass leaves.
pub(crate) trait Ir: std::fmt::Display {
    /// Says which invariant is broken, and where.
    fn verify(&self) -> Result<(), String>;
}

impl Ir for schedule::Schedule {
    fn verify(&self) -> Result<(), String> {
        Self::verify(self)
    }
}
