//! External data, which must lie in the model's own folder.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use xdna_graph::Quoted;

use crate::error::{Result, refusal, require};

#[derive(Default)]
pub(super) struct Location {
    name: String,
    offset: u64,
    length: Option<u64>,
}

impl Location {
    pub fn set(&mut self, key: &str, value: String) -> Result<()> {
        let number = || {
            value.parse().map_err(|_| refusal!("the {key} of external data is {}", Quoted(&value)))
        };
        match key {
            "location" => self.name = value,
            "offset" => self.offset = number()?,
            "length" => self.length = Some(number()?),
            _ => {}
        }
        Ok(())
    }
}

pub(super) struct Folder<'a> {
    model: Option<&'a Path>,
    files: RefCell<BTreeSet<PathBuf>>,
}

impl<'a> Folder<'a> {
    pub fn of(model: Option<&'a Path>) -> Self {
        Self { model, files: RefCell::default() }
    }

    pub fn into_files(self) -> Vec<PathBuf> {
        self.files.into_inner().into_iter().collect()
    }

    pub fn read(&self, location: &Location, bytes: usize) -> Result<Vec<u8>> {
        let named = |error: crate::Error| {
            error.within(format_args!("external data {}", Quoted(&location.name)))
        };
        let path = self.resolve(&location.name).map_err(named)?;
        let data = read(&path, location, bytes).map_err(named)?;
        self.files.borrow_mut().insert(path);
        Ok(data)
    }

    /// Hugging Face's cache links a model and its data into another folder, so that one counts too.
    fn resolve(&self, name: &str) -> Result<PathBuf> {
        let model =
            self.model.ok_or_else(|| refusal!("load the model by its path, to find this"))?;
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        require!(Path::new(name).components().all(is_plain), "it is outside the model's folder");
        let folder = Path::new(".").join(model.parent().unwrap_or(model));
        let path = folder.join(name).canonicalize().map_err(|error| refusal!("{error}"))?;
        let linked = model.canonicalize().ok();
        let is_beside_model = linked.is_some_and(|linked| linked.parent() == path.parent());
        require!(
            is_beside_model || folder.canonicalize().is_ok_and(|folder| path.starts_with(folder)),
            "it is a link to outside the model's folder"
        );
        Ok(path)
    }
}

fn read(path: &Path, &Location { offset, length, .. }: &Location, bytes: usize) -> Result<Vec<u8>> {
    let failed = |error: std::io::Error| refusal!("{error}");
    // Before opening, which would wait on a pipe.
    let metadata = path.metadata().map_err(failed)?;
    require!(metadata.is_file(), "it is not a regular file");
    let (length, size) = (length.unwrap_or(bytes as u64), metadata.len());
    require!(length == bytes as u64, "its length is {length}, and the tensor takes {bytes} bytes");
    require!(
        offset.saturating_add(length) <= size,
        "the file is cut short: it has {size} bytes, and the tensor takes {bytes} from byte {offset}"
    );
    let mut data = Vec::new();
    require!(data.try_reserve_exact(bytes).is_ok(), "there is no memory for {bytes} bytes");
    data.resize(bytes, 0);
    File::open(path).and_then(|file| file.read_exact_at(&mut data, offset)).map_err(failed)?;
    Ok(data)
}
