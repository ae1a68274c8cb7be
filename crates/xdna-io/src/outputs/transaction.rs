//! Changes to the file system that are undone unless all of them succeed.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, linkat, renameat_with};
use rustix::io::Errno;
use tempfile::TempPath;

use super::signals::HeldSignals;
use super::write_parts;

/// A new file's permissions, before the umask.
const NEW_FILE: u32 = 0o666;

pub(super) struct Transaction {
    done: Vec<Step>,
    _signals: HeldSignals,
}

enum Step {
    MadeFolder(PathBuf),
    MadeFile(PathBuf),
    Replaced { name: PathBuf, old: TempPath },
}

/// A whole file, beside the name that it should take.
pub(super) struct Staged {
    temporary: TempPath,
    name: PathBuf,
    replaces: bool,
}

impl Transaction {
    pub(super) fn begin() -> Self {
        Self { done: Vec::new(), _signals: HeldSignals::hold() }
    }

    pub(super) fn make_folders(&mut self, folders: &[PathBuf]) -> io::Result<()> {
        for folder in folders {
            match fs::create_dir(folder) {
                Ok(()) => self.done.push(Step::MadeFolder(folder.clone())),
                Err(_) if folder.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) fn install(&mut self, staged: Staged) -> io::Result<()> {
        let Staged { temporary, name, replaces } = staged;
        if !replaces {
            temporary.persist(&name)?;
            self.done.push(Step::MadeFile(name));
            return Ok(());
        }
        match renameat_with(CWD, &*temporary, CWD, &name, RenameFlags::EXCHANGE) {
            Ok(()) => self.done.push(Step::Replaced { name, old: temporary }),
            // Some file systems, such as NFS, cannot exchange. There the old file is gone for good.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOENT) => temporary.persist(name)?,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Keeps the changes, and deletes the files that were replaced.
    pub(super) fn keep(mut self) {
        self.done.clear();
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        for step in self.done.drain(..).rev() {
            // The failure that led here is the one to report.
            let _ = match step {
                Step::MadeFolder(folder) => fs::remove_dir(folder),
                Step::MadeFile(name) => fs::remove_file(name),
                Step::Replaced { name, mut old } => {
                    old.disable_cleanup(true);
                    fs::rename(old, name)
                }
            };
        }
    }
}

/// Writes `contents` in the folder of `name`, with the permissions of the file that it replaces.
pub(super) fn stage(
    name: &Path,
    contents: &[Vec<u8>],
    replaces: Option<&Permissions>,
) -> io::Result<Staged> {
    let folder = name.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    let mode = replaces.map_or(NEW_FILE, |old| old.mode() & 0o777);
    let mut names = tempfile::Builder::new();
    names.prefix(".xdna-accel-").permissions(Permissions::from_mode(mode));
    let temporary = write_then_name(&names, folder, contents, mode).or_else(|_| {
        // Not every file system has files without names.
        let (mut file, temporary) = names.tempfile_in(folder)?.into_parts();
        write_parts(&mut file, contents).map(|()| temporary)
    })?;
    if replaces.is_some() {
        // This undoes the umask. A file system without permissions may refuse.
        let _ = fs::set_permissions(&temporary, Permissions::from_mode(mode));
    }
    Ok(Staged { temporary, name: name.into(), replaces: replaces.is_some() })
}

/// The file has no name until it is whole, so even SIGKILL leaves no part of it behind.
fn write_then_name(
    names: &tempfile::Builder,
    folder: &Path,
    contents: &[Vec<u8>],
    mode: u32,
) -> io::Result<TempPath> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode))?);
    write_parts(&mut file, contents)?;
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    Ok(names.make_in(folder, link)?.into_temp_path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rename_that_fails_undoes_those_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let [old, made, new, blocked] =
            ["old", "made", "made/new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&old, "old").unwrap();
        let permissions = old.metadata().unwrap().permissions();
        let mut transaction = Transaction::begin();
        transaction.make_folders(std::slice::from_ref(&made)).unwrap();
        let last = stage(&blocked, &[b"new".into()], None).unwrap();
        transaction.install(stage(&old, &[b"new".into()], Some(&permissions)).unwrap()).unwrap();
        transaction.install(stage(&new, &[b"new".into()], None).unwrap()).unwrap();
        assert_eq!(fs::read(&old).unwrap(), b"new");
        fs::create_dir(&blocked).unwrap();
        transaction.install(last).unwrap_err();
        drop(transaction);
        assert_eq!(fs::read(&old).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }
}
