//! The files that are a design's arguments.

use std::path::PathBuf;

use anyhow::Result;
use xdna_array::artifact::MAX_BUFFER_BYTES;

use crate::files::{self, FileId};

/// One buffer for each distinct file, however often and by whichever names it is given.
pub(super) struct Buffers<'a> {
    paths: &'a [PathBuf],
    /// The buffer of each path.
    pub(super) arguments: Vec<usize>,
    pub(super) contents: Vec<Vec<u8>>,
}

impl<'a> Buffers<'a> {
    pub(super) fn read(paths: &'a [PathBuf]) -> Result<Self> {
        let mut buffers = Self { paths, arguments: Vec::new(), contents: Vec::new() };
        let mut identities = Vec::new();
        for path in paths {
            // Reading gives the error for a file that has no identity.
            let identity = FileId::of(path).ok();
            let known =
                identities.iter().position(|&other| identity.is_some() && other == identity);
            buffers.arguments.push(known.unwrap_or(identities.len()));
            if known.is_none() {
                buffers.contents.push(files::read(path, MAX_BUFFER_BYTES as usize)?);
                identities.push(identity);
            }
        }
        Ok(buffers)
    }

    /// The paths to write for a buffer. Replacing a file parts its hard links, so each has one.
    pub(super) fn names(&self, buffer: usize) -> Vec<&'a PathBuf> {
        let mut names: Vec<&PathBuf> = Vec::new();
        for (path, _) in self.paths.iter().zip(&self.arguments).filter(|pair| *pair.1 == buffer) {
            if names.iter().all(|name| name.canonicalize().ok() != path.canonicalize().ok()) {
                names.push(path);
            }
        }
        names
    }
}
