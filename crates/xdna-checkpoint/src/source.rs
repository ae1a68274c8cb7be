//! Bytes that several threads may read at once.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, InFile};
use crate::limits;

pub struct Source {
    pub path: PathBuf,
    pub len: u64,
    bytes: Bytes,
}

enum Bytes {
    File(File),
    Memory(Vec<u8>),
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Opening a pipe would wait for a writer.
        let metadata = fs::metadata(path).in_file(path)?;
        if !metadata.is_file() {
            return Err(Error::at(path, "not a regular file"));
        }
        let bytes = Bytes::File(File::open(path).in_file(path)?);
        Ok(Self { path: path.into(), len: metadata.len(), bytes })
    }

    pub fn memory(bytes: Vec<u8>) -> Self {
        Self { path: "memory".into(), len: bytes.len() as u64, bytes: Bytes::Memory(bytes) }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let truncated = || io::Error::other("the file is truncated");
        match &self.bytes {
            Bytes::File(file) => file.read_exact_at(into, offset).map_err(|error| {
                if error.kind() == io::ErrorKind::UnexpectedEof { truncated() } else { error }
            }),
            Bytes::Memory(bytes) => {
                let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..into.len()));
                into.copy_from_slice(part.ok_or_else(truncated)?);
                Ok(())
            }
        }
    }
}

/// The whole of a text file, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>, Error> {
    if !path.try_exists().in_file(path)? {
        return Ok(None);
    }
    let source = Source::open(path)?;
    if source.len > limits::HEADER_BYTES {
        return Err(Error::at(path, format!("larger than {} bytes", limits::HEADER_BYTES)));
    }
    let mut bytes = vec![0; source.len as usize];
    source.read(0, &mut bytes).in_file(path)?;
    String::from_utf8(bytes).map(Some).in_file(path)
}

/// A JSON file, or `None` if there is no such file.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    read_text(path)?.map(|text| serde_json::from_str(&text).in_file(path)).transpose()
}
