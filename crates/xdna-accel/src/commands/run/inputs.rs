//! Matches `.npy` files to a program's inputs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xdna_array::artifact::Slot;
use xdna_graph::{DType, Quoted, Tensor, Value, npy};

use crate::files;
use crate::terminal::counted;

/// An input or an output, of a graph or of an artifact.
pub(super) struct Port {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    /// If indices come from it, the rows that they may name.
    pub(super) rows: Option<usize>,
}

impl Port {
    pub(super) fn of_tensor(tensor: &Tensor) -> Self {
        Self {
            name: tensor.name.clone(),
            dtype: tensor.dtype,
            shape: tensor.shape.clone(),
            rows: None,
        }
    }

    pub(super) fn of_slot(slot: &Slot) -> Self {
        let shape = slot.shape.iter().map(|&extent| extent as usize).collect();
        Self {
            name: slot.name.clone(),
            dtype: DType::ALL[slot.element as usize],
            shape,
            rows: None,
        }
    }

    pub(super) fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The file in `NAME=FILE`, if NAME is this port's.
    fn file_in<'a>(&self, argument: &'a OsStr) -> Option<&'a Path> {
        let file = argument.as_bytes().strip_prefix(self.name.as_bytes())?.strip_prefix(b"=")?;
        Some(Path::new(OsStr::from_bytes(file)))
    }

    fn read(&self, path: &Path, convert: bool) -> Result<Value> {
        // Room for float64, and for a small file of the wrong shape to be told so.
        let limit = 8 * self.elements() + (1 << 26);
        let file = files::read(path, limit)?;
        let value = if convert {
            npy::read_converting(file, self.dtype)
        } else {
            npy::read(file, self.dtype)
        };
        let value = value.with_context(|| path.display().to_string())?;
        let (given, wanted) = (value.shape(), &self.shape);
        ensure!(
            given == wanted,
            "{}: the array has shape {given:?}, not {wanted:?}",
            path.display()
        );
        Ok(value)
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}{:?}", Quoted(&self.name), self.dtype, self.shape)
    }
}

/// Each file that an argument may name: itself, and what follows any `=`.
pub(super) fn files_in(argument: &OsString) -> impl Iterator<Item = &Path> {
    let bytes = argument.as_bytes();
    let starts = (0..bytes.len()).filter(|&at| at == 0 || bytes[at - 1] == b'=');
    starts.map(|at| Path::new(OsStr::from_bytes(&bytes[at..])))
}

/// Reads a value for each port. Named files go to their ports, and the rest fill the others in
/// order.
pub(super) fn read(ports: &[Port], arguments: &[OsString], convert: bool) -> Result<Vec<Value>> {
    let listed = || match ports {
        [] => "there are no inputs".to_owned(),
        _ => format!(
            "the inputs are {}",
            ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ")
        ),
    };
    let mut named = vec![None; ports.len()];
    let mut in_order = Vec::new();
    for argument in arguments {
        let matches =
            ports.iter().enumerate().filter_map(|(at, port)| Some((at, port.file_in(argument)?)));
        if let Some((at, path)) = matches.max_by_key(|(at, _)| ports[*at].name.len()) {
            ensure!(named[at].replace(path).is_none(), "input {} is given twice", ports[at]);
        } else if argument.as_bytes().contains(&b'=') && !Path::new(argument).exists() {
            bail!(
                "{}: no input has this name, and there is no such file; {}",
                argument.display(),
                listed()
            );
        } else {
            in_order.push(Path::new(argument));
        }
    }
    ensure!(
        arguments.len() == ports.len(),
        "got {} for {}; {}",
        counted(arguments.len(), "file"),
        counted(ports.len(), "input"),
        listed()
    );
    let mut in_order = in_order.into_iter();
    let paths = named.into_iter().filter_map(|named| named.or_else(|| in_order.next()));
    let read = |(port, path): (&Port, _)| {
        port.read(path, convert).with_context(|| format!("input {port}"))
    };
    ports.iter().zip(paths).map(read).collect()
}
