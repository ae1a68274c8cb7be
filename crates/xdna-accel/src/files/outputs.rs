//! Writes that happen whole or not at all.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

/// The files that one command writes. None appears, or replaces an older one, until all have been
/// written in full.
#[derive(Default)]
#[must_use = "nothing is written until `commit`"]
pub(crate) struct Outputs {
    files: Vec<(PathBuf, Vec<u8>)>,
    spared: Vec<PathBuf>,
}

impl Outputs {
    /// Outputs that refuse to replace these files, which the command has read.
    pub(crate) fn sparing(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let spared = inputs.into_iter().flat_map(|input| input.as_ref().canonicalize()).collect();
        Self { files: Vec::new(), spared }
    }

    /// Adds a file. Missing folders on its path will be made.
    pub(crate) fn add(&mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) {
        self.files.push((path.into(), contents.into()));
    }

    /// Adds a JSON file.
    pub(crate) fn add_json(&mut self, path: impl Into<PathBuf>, value: &serde_json::Value) {
        self.add(path, format!("{value:#}\n"));
    }

    /// Writes each file beside its destination, and then renames them all into place.
    pub(crate) fn commit(self) -> Result<()> {
        let failure = |path: &Path| format!("cannot write {}", path.display());
        let mut destinations: HashSet<PathBuf> = self.spared.into_iter().collect();
        let mut staged = Vec::new();
        for (path, contents) in &self.files {
            let file = stage(path, contents).with_context(|| failure(path))?;
            if let Some((_, destination)) = &file {
                let taken = !destinations.insert(destination.clone());
                ensure!(!taken, "{}: this command already reads or writes it", failure(path));
            }
            staged.push(file);
        }
        for ((path, contents), staged) in self.files.iter().zip(staged) {
            match staged {
                Some((temporary, destination)) => {
                    temporary.persist(destination).map_err(Into::into)
                }
                None => fs::write(path, contents),
            }
            .with_context(|| failure(path))?;
        }
        Ok(())
    }
}

/// A temporary file with the contents, and the name that it should take. A device or a pipe, such
/// as `/dev/stdout`, must not be replaced, and gets none.
fn stage(path: &Path, contents: &[u8]) -> io::Result<Option<(TempPath, PathBuf)>> {
    let (destination, permissions) = match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) if !existing.is_file() || path.starts_with("/dev") => return Ok(None),
        // Through a link, it is the file that is replaced.
        Ok(existing) => (path.canonicalize()?, existing.permissions()),
        Err(_) => (std::path::absolute(path)?, Permissions::from_mode(0o666)),
    };
    let folder = destination.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(".xdna-accel-")
        .permissions(permissions)
        .tempfile_in(folder)?;
    file.write_all(contents)?;
    Ok(Some((file.into_temp_path(), destination)))
}
