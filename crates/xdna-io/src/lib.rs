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
    read_by_format(path, |_| limit)
}

/// The same, with a limit that depends on the first 8 bytes.
pub fn read_by_format(path: &Path, limit: impl FnOnce(&[u8]) -> usize) -> Result<Vec<u8>> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        (&file).take(8).read_to_end(&mut bytes)?;
        let limit = limit(&bytes);
        let too_large = || format!("the file is larger than the limit of {limit} bytes");
        let length = file.metadata()?.len();
        ensure!(length <= limit as u64, too_large());
        bytes.try_reserve_exact((length as usize).saturating_sub(bytes.len()))?;
        file.take(limit.saturating_add(1).saturating_sub(bytes.len()) as u64)
            .read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, too_large());
        Ok(bytes)
    };
    read().with_context(|| path.display().to_string())
}
