//! Matches `.npy` files to a program's inputs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use xdna_array::artifact::Slot;
use xdna_graph::limits::MAX_TENSOR_BYTES;
use xdna_graph::{Bytes, DType, Quoted, Tensor, Value, npy};
use xdna_onnx::Declared;

use crate::files;
use crate::terminal::counted;

/// An input or an output, of a graph or of an artifact.
pub(super) struct Port {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    /// If indices come from it, the rows that they may name.
    pub(super) rows: Option<usize>,
    /// Whether its INT8 holds the bits of UINT8.
    pub(super) is_unsigned: bool,
}

impl Port {
    pub(super) fn of_tensor(tensor: &Tensor) -> Self {
        Self {
            name: tensor.name.clone(),
            dtype: tensor.dtype,
            shape: tensor.shape.clone(),
            rows: None,
            is_unsigned: false,
        }
    }

    pub(super) fn of_slot(slot: &Slot) -> Self {
        let shape = slot.shape.iter().map(|&extent| extent as usize).collect();
        Self {
            name: slot.name.clone(),
            dtype: DType::ALL[slot.element as usize],
            shape,
            rows: None,
            is_unsigned: false,
        }
    }

    pub(super) fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The file for a value of this port.
    pub(super) fn write(&self, value: &Value) -> Vec<u8> {
        if self.is_unsigned { npy::write_unsigned(value) } else { npy::write(value) }
    }

    fn parse(&self, path: &Path, file: Bytes, convert: bool) -> Result<Value> {
        let value = match (self.is_unsigned, convert) {
            (true, _) => npy::read_unsigned(file, convert),
            (false, true) => npy::read_converting(file, self.dtype),
            (false, false) => npy::read(file, self.dtype),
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
        let dtype = if self.is_unsigned { "UINT8" } else { self.dtype.name() };
        write!(f, "{} {dtype}{:?}", Quoted(&self.name), self.shape)
    }
}

/// Each file that an argument may name: itself, and what follows any `=`.
pub(super) fn files_in(argument: &OsString) -> impl Iterator<Item = &Path> {
    let bytes = argument.as_bytes();
    let starts = (0..bytes.len()).filter(|&at| at == 0 || bytes[at - 1] == b'=');
    starts.map(|at| Path::new(OsStr::from_bytes(&bytes[at..])))
}

/// The file in `NAME=FILE`, if NAME is this one.
fn file_in<'a>(name: &str, argument: &'a OsStr) -> Option<&'a Path> {
    let file = argument.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
    Some(Path::new(OsStr::from_bytes(file)))
}

/// A file for each input, which has a name and words that describe it. Named files go to their
/// inputs, and the rest fill the others in order.
fn assign<'a>(inputs: &[(&str, String)], arguments: &'a [OsString]) -> Result<Vec<&'a Path>> {
    let listed = || match inputs {
        [] => "there are no inputs".to_owned(),
        _ => format!(
            "the inputs are {}",
            Vec::from_iter(inputs.iter().map(|(_, words)| &words[..])).join(", ")
        ),
    };
    let mut named = vec![None; inputs.len()];
    let mut in_order = Vec::new();
    for argument in arguments {
        let matches = inputs
            .iter()
            .enumerate()
            .filter_map(|(at, (name, _))| Some((at, file_in(name, argument)?)));
        if let Some((at, path)) = matches.max_by_key(|(at, _)| inputs[*at].0.len()) {
            ensure!(named[at].replace(path).is_none(), "input {} is given twice", inputs[at].1);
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
        arguments.len() == inputs.len(),
        "got {} for {}; {}",
        counted(arguments.len(), "file"),
        counted(inputs.len(), "input"),
        listed()
    );
    let mut in_order = in_order.into_iter();
    Ok(named.into_iter().filter_map(|named| named.or_else(|| in_order.next())).collect())
}

/// Reads a value for each port.
pub(super) fn read(ports: &[Port], arguments: &[OsString], convert: bool) -> Result<Vec<Value>> {
    let paths = assign(
        &Vec::from_iter(ports.iter().map(|port| (&port.name[..], port.to_string()))),
        arguments,
    )?;
    let read = |(port, path): (&Port, &Path)| {
        // Room for float64, and for a small file of the wrong shape to be told so.
        let file = files::read(path, 8 * port.elements() + (1 << 26));
        file.and_then(|file| port.parse(path, file.into(), convert))
            .with_context(|| format!("input {port}"))
    };
    ports.iter().zip(paths).map(read).collect()
}

/// An input's file, which is read before the graph exists, since its shape decides that.
pub(super) struct Early<'a> {
    path: &'a Path,
    file: Bytes,
    pub(super) shape: Vec<usize>,
}

impl<'a> Early<'a> {
    /// One for each of a model's inputs, or none if no file is given.
    pub(super) fn read(inputs: &[Declared], arguments: &'a [OsString]) -> Result<Vec<Self>> {
        if arguments.is_empty() {
            return Ok(Vec::new());
        }
        let inputs = Vec::from_iter(
            inputs.iter().map(|input| (&input.name[..], Quoted(&input.name).to_string())),
        );
        let read = |path: &'a Path| -> Result<Self> {
            let file = Bytes::from(files::read(path, MAX_TENSOR_BYTES)?);
            let shape = npy::shape(file.clone()).with_context(|| path.display().to_string())?;
            Ok(Self { path, file, shape })
        };
        let each = assign(&inputs, arguments)?.into_iter().zip(&inputs);
        each.map(|(path, (_, words))| read(path).with_context(|| format!("input {words}")))
            .collect()
    }

    /// A value for each port. An array with no elements has none.
    pub(super) fn values(all: Vec<Self>, ports: &[Port], convert: bool) -> Result<Vec<Value>> {
        let each = all.into_iter().filter(|early| !early.shape.contains(&0)).zip(ports);
        each.map(|(early, port)| {
            port.parse(early.path, early.file, convert).with_context(|| format!("input {port}"))
        })
        .collect()
    }
}
