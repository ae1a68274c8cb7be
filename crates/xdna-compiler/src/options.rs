//! What a caller may choose.

use xdna_array::COLUMNS;
use xdna_array::artifact::Numerics;

use crate::error::{Error, Result};

/// How to compile. Only `numerics` changes any bit of a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// One operation a bundle and 32-lane multiplies: what to try first when a chip disagrees.
    pub conservative: bool,
    /// The most columns of cores to compute on, from 1 to 8.
    pub columns: u8,
    /// The numerical contract.
    pub numerics: Numerics,
    /// Whether operators may share a stage. Without it, each one's result goes through DDR.
    pub fuse: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { conservative: false, columns: COLUMNS, numerics: Numerics::Exact, fuse: true }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=COLUMNS).contains(&self.columns) {
            let asked = self.columns;
            return Err(Error::Options(format!(
                "the array has 1 to {COLUMNS} columns, not {asked}"
            )));
        }
        Ok(())
    }
}
