//! Writes that happen whole or not at all.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::TempPath;

use super::FileId;

/// The files that one command writes. None appears, or replaces an older one, until all have been
/// written in full.
#[derive(Default)]
#[must_use = "nothing is written until `commit`"]
pub(crate) struct Outputs {
    files: Vec<(PathBuf, Vec<u8>)>,
    spared: Vec<FileId>,
}

impl Outputs {
    /// Outputs that refuse to replace these files, which the command has read.
    pub(crate) fn sparing(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let spared = inputs.into_iter().flat_map(FileId::of).collect();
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
        let mut destinations: HashSet<PathBuf> = HashSet::new();
        let mut staged = Vec::new();
        for (path, contents) in &self.files {
            let file = stage(path, contents).with_context(|| failure(path))?;
            if let Some((_, destination)) = &file {
                let read = FileId::of(destination).is_ok_and(|id| self.spared.contains(&id));
                let taken = read || !destinations.insert(destination.clone());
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
    let mut names = tempfile::Builder::new();
    names.prefix(".xdna-accel-");
    let temporary = write_then_name(&names, folder, contents, &permissions).or_else(|_| {
        // Not every file system has files without names.
        let mut file = names.permissions(permissions).tempfile_in(folder)?;
        file.write_all(contents).map(|()| file.into_temp_path())
    })?;
    Ok(Some((temporary, destination)))
}

/// The file has no name until it is whole, so even a kill leaves no part of it behind.
fn write_then_name(
    names: &tempfile::Builder,
    folder: &Path,
    contents: &[u8],
    permissions: &Permissions,
) -> io::Result<TempPath> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let mut file =
        File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(permissions.mode()))?);
    file.write_all(contents)?;
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    Ok(names.make_in(folder, link)?.into_temp_path())
}
