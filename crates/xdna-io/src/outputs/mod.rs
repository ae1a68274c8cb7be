//! Writes that happen whole or not at all.

mod destination;
mod signals;
mod transaction;

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use destination::{Destination, Kind, Place};
use transaction::Transaction;

use crate::FileId;

/// The files that one command writes. None appears, or replaces an older one, until all have been
/// written in full.
#[derive(Default)]
#[must_use = "nothing is written until `commit`"]
pub struct Outputs {
    /// Each file, as the parts that follow each other in it.
    files: Vec<(PathBuf, Vec<Vec<u8>>)>,
    spared: Vec<FileId>,
}

impl Outputs {
    /// Outputs that refuse to replace these files, which the command has read.
    pub fn sparing(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let spared = inputs.into_iter().flat_map(FileId::of).collect();
        Self { files: Vec::new(), spared }
    }

    /// Spares more files.
    pub fn spare(&mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) {
        self.spared.extend(inputs.into_iter().flat_map(FileId::of));
    }

    /// Adds a file. Missing folders on its path will be made.
    pub fn add(&mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) {
        self.add_parts(path, vec![contents.into()]);
    }

    /// Adds a file of these parts in order, which saves joining large ones in memory.
    pub fn add_parts(&mut self, path: impl Into<PathBuf>, parts: Vec<Vec<u8>>) {
        self.files.push((path.into(), parts));
    }

    /// Adds a JSON value, in its indented form.
    pub fn add_json(&mut self, path: impl Into<PathBuf>, value: &impl Display) {
        self.add(path, format!("{value:#}\n"));
    }

    /// Refuses now, before long work, the paths that [`commit`](Self::commit) would refuse.
    pub fn check(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        self.destinations(paths).map(drop)
    }

    /// Writes every file, or leaves the file system as it was.
    pub fn commit(self) -> Result<()> {
        let destinations = self.destinations(self.files.iter().map(|(path, _)| path))?;
        let outputs = || self.files.iter().zip(&destinations);
        // A stream can fail or wait for ever, so it is written while there is nothing to undo.
        for ((path, contents), destination) in outputs() {
            if let Kind::Stream(stream) = &destination.kind {
                stream.write(contents).with_context(|| failure(path))?;
            }
        }
        let mut transaction = Transaction::begin();
        let mut staged = Vec::new();
        for ((path, contents), destination) in outputs() {
            transaction.make_folders(&destination.folders).with_context(|| failure(path))?;
            if let Kind::File { name, replaces } = &destination.kind {
                let file = transaction::stage(name, contents, replaces.as_ref());
                staged.push((path, file.with_context(|| failure(path))?));
            }
        }
        for (path, file) in staged {
            transaction.install(file).with_context(|| failure(path))?;
        }
        transaction.keep();
        Ok(())
    }

    /// Where each path leads, if none meets an input or another of them. It changes nothing.
    fn destinations(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Vec<Destination>> {
        let read: HashSet<_> = self.spared.iter().copied().map(Place::existing).collect();
        // Streams add to a file, so they may share one. Nothing may share one that is replaced.
        let mut appended: HashSet<_> = destination::standard_streams().collect();
        let (mut replaced, mut destinations) = (HashSet::new(), Vec::new());
        for path in paths {
            let path = path.as_ref();
            let destination = Destination::find(path).with_context(|| failure(path))?;
            if let Some(place) = &destination.place {
                let clashes = match destination.kind {
                    Kind::File { .. } => {
                        appended.contains(place) || !replaced.insert(place.clone())
                    }
                    Kind::Stream(_) => {
                        appended.insert(place.clone());
                        replaced.contains(place)
                    }
                };
                let taken = clashes || read.contains(place);
                ensure!(!taken, "{}: this command already reads or writes it", failure(path));
            }
            destinations.push(destination);
        }
        for folder in destinations.iter().flat_map(|destination| &destination.folders) {
            let taken = replaced.contains(&Place::of(folder).with_context(|| failure(folder))?);
            ensure!(!taken, "{}: it would be both a file and a directory", failure(folder));
        }
        Ok(destinations)
    }
}

fn write_parts(mut out: impl io::Write, parts: &[Vec<u8>]) -> io::Result<()> {
    parts.iter().try_for_each(|part| out.write_all(part))
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
