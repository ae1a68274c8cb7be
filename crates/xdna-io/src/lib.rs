//! Users' files and the terminal, as `xdna-accel` and `xdna-guest-run` both treat them: reads that
//! are bounded, writes that happen whole or not at all, and lines that no name can forge.
//!
//! This crate depends on no other crate of the workspace.

mod identity;
mod outputs;
pub mod terminal;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use identity::FileId;
pub use outputs::Outputs;

/// The contents of a file or pipe of at most `limit` bytes. Errors name the file.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let too_large = || format!("the file is larger than the limit of {limit} bytes");
        let length = file.metadata()?.len();
        ensure!(length <= limit as u64, too_large());
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize)?;
        file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, too_large());
        Ok(bytes)
    };
    read().with_context(|| path.display().to_string())
}
