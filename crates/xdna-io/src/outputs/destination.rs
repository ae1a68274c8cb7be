//! Where a write to a path would land, found without making anything.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, PROC_SUPER_MAGIC};
use rustix::io::Errno;

use crate::FileId;
use crate::terminal::write_standard;

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// The identity of a file that may not exist yet: its nearest ancestor that does, and the rest.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Place(FileId, PathBuf);

impl Place {
    pub(super) fn existing(file: FileId) -> Self {
        Self(file, PathBuf::new())
    }

    /// `name` is absolute, and has no link or `..` in it.
    pub(super) fn of(name: &Path) -> io::Result<Self> {
        let ancestor = nearest_existing(name);
        let rest = name.components().skip(ancestor.components().count());
        Ok(Self(FileId::of(ancestor)?, rest.collect()))
    }
}

fn nearest_existing(name: &Path) -> &Path {
    name.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(name)
}

pub(super) struct Destination {
    pub(super) kind: Kind,
    /// None for what stores nothing, such as a pipe or `/dev/null`.
    pub(super) place: Option<Place>,
    /// The missing folders on the way, parents first.
    pub(super) folders: Vec<PathBuf>,
}

pub(super) enum Kind {
    /// A regular file, under the name that links lead to, and the permissions of the old one.
    File {
        name: PathBuf,
        replaces: Option<Permissions>,
    },
    Stream(Stream),
}

/// A device, a pipe or an open descriptor. It must be written to, not replaced.
pub(super) enum Stream {
    Stdout,
    Stderr,
    Other { name: PathBuf, append: bool },
}

impl Stream {
    pub(super) fn write(&self, parts: &[Vec<u8>]) -> io::Result<()> {
        match self {
            // Opened again by name, these would lose their position, and a socket would not open.
            Self::Stdout => {
                parts.iter().try_for_each(|part| write_standard(io::stdout(), part).map(drop))
            }
            Self::Stderr => {
                parts.iter().try_for_each(|part| write_standard(io::stderr(), part).map(drop))
            }
            Self::Other { name, append } => {
                super::write_parts(File::options().write(true).append(*append).open(name)?, parts)
            }
        }
    }
}

impl Destination {
    pub(super) fn find(path: &Path) -> io::Result<Self> {
        let mut walk = Walk::default();
        walk.follow(&std::path::absolute(path)?, true)?;
        let Walk { at: name, folders, .. } = walk;
        for folder in &folders {
            ensure_can_make(folder)?;
        }
        let existing = if_found(fs::metadata(&name))?;
        let (kind, place) = match existing {
            Some(found) if found.is_dir() => return Err(Errno::ISDIR.into()),
            Some(found) if !found.is_file() || name.is_symlink() => {
                let file = Some(FileId::from(&found));
                let stream = if file == identity(io::stdout()) {
                    Stream::Stdout
                } else if file == identity(io::stderr()) {
                    Stream::Stderr
                } else {
                    Stream::Other { name, append: found.is_file() }
                };
                let stores = found.is_file() || found.file_type().is_block_device();
                (Kind::Stream(stream), file.filter(|_| stores).map(Place::existing))
            }
            _ => {
                ensure_can_make(&name)?;
                let (place, replaces) = (Place::of(&name)?, existing.map(|old| old.permissions()));
                (Kind::File { name, replaces }, Some(place))
            }
        };
        Ok(Self { kind, place, folders })
    }
}

/// The files that standard output and standard error go to.
pub(super) fn standard_streams() -> impl Iterator<Item = Place> {
    identity(io::stdout()).into_iter().chain(identity(io::stderr())).map(Place::existing)
}

fn identity(stream: impl AsFd) -> Option<FileId> {
    let file = File::from(stream.as_fd().try_clone_to_owned().ok()?);
    Some(FileId::from(&file.metadata().ok()?))
}

fn ensure_can_make(name: &Path) -> io::Result<()> {
    let folder = nearest_existing(name.parent().unwrap_or(name));
    Ok(rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK)?)
}

fn if_found(metadata: io::Result<Metadata>) -> io::Result<Option<Metadata>> {
    match metadata {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Resolves a path as the kernel will once its missing folders are there. `canonicalize` cannot.
#[derive(Default)]
struct Walk {
    at: PathBuf,
    folders: Vec<PathBuf>,
    links: usize,
}

impl Walk {
    fn follow(&mut self, path: &Path, to_file: bool) -> io::Result<()> {
        // `components` drops these endings, which only a folder can have.
        let last = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
        if to_file && matches!(last, Some(b"" | b"." | b"..")) {
            return Err(Errno::ISDIR.into());
        }
        let mut components = path.components().peekable();
        while let Some(component) = components.next() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.at.pop()),
                _ => {
                    self.at.push(component);
                    self.enter(to_file && components.peek().is_none())?;
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self, is_file: bool) -> io::Result<()> {
        match if_found(fs::symlink_metadata(&self.at))? {
            Some(found) if found.is_symlink() => {
                // The kernel may refuse to follow it, as it does a stranger's link in /tmp.
                if_found(fs::metadata(&self.at))?;
                let link = self.at.clone();
                self.at.pop();
                // The link of an open descriptor, as behind /dev/stdout, holds no true name.
                if is_file && rustix::fs::statfs(&self.at)?.f_type == PROC_SUPER_MAGIC {
                    self.at = link;
                    return Ok(());
                }
                self.links += 1;
                if self.links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                return self.follow(&fs::read_link(link)?, is_file);
            }
            Some(found) if !is_file && !found.is_dir() => return Err(Errno::NOTDIR.into()),
            None if !is_file => self.folders.push(self.at.clone()),
            _ => {}
        }
        Ok(())
    }
}
