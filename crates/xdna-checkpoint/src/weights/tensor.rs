//! Where a tensor lies, and the checks on what a header says of it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use super::{Block, Codes, Float};
use crate::Error;
use crate::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Float(Float),
    Fp8(Codes),
    Block(Block),
}

impl Encoding {
    /// The weights in the smallest whole piece, and its bytes.
    fn unit(self) -> (usize, usize) {
        match self {
            Self::Float(float) => (1, float.bytes()),
            Self::Fp8(_) => (1, 1),
            Self::Block(block) => block.size(),
        }
    }

    /// The bytes of a tensor, if its rows are of whole blocks and nothing overflows.
    pub fn bytes(self, shape: &[usize]) -> Option<usize> {
        let (weights, bytes) = self.unit();
        let count = shape.iter().try_fold(1, |count, &size| size.checked_mul(count))?;
        let is_whole = shape.last().unwrap_or(&1).is_multiple_of(weights);
        (count / weights).checked_mul(bytes).filter(|_| is_whole)
    }
}

impl Display for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Float(float) => write!(formatter, "{float:?}"),
            Self::Fp8(_) => write!(formatter, "FP8"),
            Self::Block(block) => write!(formatter, "{block:?}"),
        }
    }
}

#[derive(Clone)]
pub struct Tensor {
    pub source: Arc<Source>,
    pub name: String,
    pub encoding: Encoding,
    /// The outermost dimension comes first.
    pub shape: Vec<usize>,
    pub offset: u64,
    pub bytes: usize,
}

impl Tensor {
    /// A tensor that lies inside its file.
    pub fn new(
        source: &Arc<Source>,
        name: String,
        encoding: Encoding,
        shape: Vec<usize>,
        offset: u64,
    ) -> Result<Self, Error> {
        let mut tensor = Self { source: source.clone(), name, encoding, shape, offset, bytes: 0 };
        tensor.bytes = encoding.bytes(&tensor.shape).ok_or_else(|| {
            tensor.error(format!("cannot have the shape {:?} in {encoding}", tensor.shape))
        })?;
        let (end, len) = (offset.saturating_add(tensor.bytes as u64), source.len);
        if end > len {
            return Err(tensor.error(format!("ends at byte {end} of {len}: the file is truncated")));
        }
        Ok(tensor)
    }

    pub fn error(&self, cause: impl Display) -> Error {
        Error::at(&self.source.path, format!("the tensor {:?} {cause}", self.name))
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let result = self.source.read(self.offset + offset as u64, into);
        result.map_err(|cause| self.error(format!("cannot be read: {cause}")))
    }

    pub fn float(&self) -> Result<Float, Error> {
        match self.encoding {
            Encoding::Float(float) => Ok(float),
            other => Err(self.error(format!("is {other}, and must be F32, F16 or BF16"))),
        }
    }

    /// Every value.
    pub fn floats(&self) -> Result<Vec<f32>, Error> {
        let (mut bytes, mut values) = (vec![0; self.bytes], Vec::new());
        self.read(0, &mut bytes)?;
        self.float()?.widen(&bytes, &mut values);
        Ok(values)
    }
}

/// The tensors of a model that no part has taken yet.
pub struct Tensors {
    path: PathBuf,
    by_name: BTreeMap<String, Tensor>,
}

impl Tensors {
    pub fn new(path: PathBuf) -> Self {
        Self { path, by_name: BTreeMap::new() }
    }

    /// Adds the tensors of one file. If they could overlap, a small file could be a huge model.
    pub fn add_file(&mut self, mut tensors: Vec<Tensor>) -> Result<(), Error> {
        tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
        let mut end = 0;
        for tensor in tensors {
            if tensor.offset < end {
                return Err(tensor.error("overlaps another"));
            }
            end = tensor.offset + tensor.bytes as u64;
            if let Some(twin) = self.by_name.insert(tensor.name.clone(), tensor) {
                return Err(twin.error("occurs twice"));
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.by_name.get(name)
    }

    pub fn take_any(&mut self, name: &str) -> Option<Tensor> {
        self.by_name.remove(name)
    }

    pub fn missing(&self, name: &str) -> Error {
        Error::at(&self.path, format!("the tensor {name:?} is missing"))
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        let tensor = self.take_any(name).ok_or_else(|| self.missing(name))?;
        if tensor.shape != shape {
            return Err(tensor.error(format!("has the shape {:?}, not {shape:?}", tensor.shape)));
        }
        Ok(tensor)
    }

    pub fn take_vector(&mut self, name: &str, len: usize) -> Result<Tensor, Error> {
        let tensor = self.take(name, &[len])?;
        tensor.float().map(|_| tensor)
    }

    /// Refuses what is left, such as a bias, since the model would be wrong without it.
    pub fn finish(self, is_harmless: impl Fn(&str) -> bool) -> Result<(), Error> {
        match self.by_name.values().find(|tensor| !is_harmless(&tensor.name)) {
            Some(tensor) => Err(tensor.error("is not supported in this architecture")),
            None => Ok(()),
        }
    }
}
