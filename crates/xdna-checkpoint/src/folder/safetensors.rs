//! Reads the headers of a folder's safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Cause, InFile, ensure};
use crate::source::{Source, read_json};
use crate::weights::{Encoding, Float, Tensor, Tensors};
use crate::{Codes, Error, limits};

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

pub fn read(folder: &Path) -> Result<Tensors, Error> {
    let mut tensors = Tensors::new(folder.into());
    for name in files(folder)? {
        tensors.add_file(file(&folder.join(name))?)?;
    }
    Ok(tensors)
}

fn files(folder: &Path) -> Result<BTreeSet<PathBuf>, Error> {
    let whole = PathBuf::from("model.safetensors");
    if folder.join(&whole).exists() {
        return Ok([whole].into());
    }
    let path = folder.join("model.safetensors.index.json");
    let index: Index = read_json(&path)?.ok_or_else(|| {
        Error::at(folder, "there is no model.safetensors, and no model.safetensors.index.json")
    })?;
    let shards: BTreeSet<_> = index.weight_map.into_values().collect();
    if shards.len() > limits::SHARDS {
        return Err(Error::at(&path, format!("there are more than {} shards", limits::SHARDS)));
    }
    // Links are followed, since the cache is made of them.
    let leaves = |shard: &&PathBuf| shard.components().any(|c| !matches!(c, Component::Normal(_)));
    match shards.iter().find(leaves) {
        Some(shard) => Err(Error::at(&path, format!("the shard {shard:?} is outside the folder"))),
        None => Ok(shards),
    }
}

fn file(path: &Path) -> Result<Vec<Tensor>, Error> {
    let source = Arc::new(Source::open(path)?);
    let header = header(&source).in_file(path)?;
    let mut entries: BTreeMap<String, Value> = serde_json::from_slice(&header).in_file(path)?;
    entries.remove("__metadata__");
    let place = |(name, entry): (String, Value)| {
        let named = |cause: Cause| Error::at(path, format!("the tensor {name:?}: {cause}"));
        let Entry { dtype, shape, data_offsets: [start, end] } =
            Entry::deserialize(entry).map_err(|error| named(error.to_string()))?;
        let encoding = encoding(&dtype).map_err(named)?;
        let offset = start.saturating_add(8 + header.len() as u64);
        let tensor = Tensor::new(&source, name, encoding, shape, offset)?;
        if end.checked_sub(start) != Some(tensor.bytes as u64) {
            return Err(tensor.error("has offsets that do not fit its shape"));
        }
        Ok(tensor)
    };
    entries.into_iter().map(place).collect()
}

fn header(source: &Source) -> Result<Vec<u8>, Cause> {
    let mut start = [0; 8];
    source.read(0, &mut start).map_err(|error| error.to_string())?;
    ensure!(&start != b"version ", "this is a Git LFS pointer; run `git lfs pull`");
    let (len, limit) = (u64::from_le_bytes(start), limits::HEADER_BYTES);
    ensure!(len <= limit, "not safetensors, or its header is larger than {limit} bytes");
    ensure!(8 + len <= source.len, "the file is truncated in its header");
    let mut header = vec![0; len as usize];
    source.read(8, &mut header).map_err(|error| error.to_string())?;
    Ok(header)
}

fn encoding(dtype: &str) -> Result<Encoding, Cause> {
    Ok(match dtype {
        "F32" => Encoding::Float(Float::F32),
        "F16" => Encoding::Float(Float::F16),
        "BF16" => Encoding::Float(Float::Bf16),
        "F8_E4M3" => Encoding::Fp8(Codes::Fp8E4M3),
        "F8_E5M2" => Encoding::Fp8(Codes::Fp8E5M2),
        _ => Err(format!("the type {dtype:?} is not supported; F32, F16, BF16 and FP8 are"))?,
    })
}
