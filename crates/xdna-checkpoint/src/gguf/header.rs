//! Parses the metadata and the table of tensors at the start of a GGUF file.

use std::sync::Arc;

use super::metadata::{Metadata, Scalar, Value};
use crate::error::{Cause, InFile, ensure};
use crate::source::Source;
use crate::weights::{Block, Encoding, Float, Tensor, Tensors};
use crate::{Error, limits};

const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub struct Header {
    pub metadata: Metadata,
    entries: Vec<Entry>,
    data_start: u64,
}

struct Entry {
    name: String,
    shape: Vec<usize>,
    kind: u32,
    offset: u64,
}

impl Header {
    pub fn read(source: &Source) -> Result<Self, Cause> {
        let mut reader = Reader { source, bytes: Vec::new(), position: 0 };
        ensure!(
            source.len >= 4 && reader.take(4)? == b"GGUF",
            "not a GGUF file; for safetensors, give the model's folder"
        );
        let version = reader.u32()?;
        ensure!(version & 0xffff != 0 || version == 0, "big-endian GGUF is not supported");
        ensure!(matches!(version, 2 | 3), "GGUF version {version} is not supported; 2 and 3 are");
        let (tensors, keys) = (reader.u64()?, reader.u64()?);
        ensure!(
            tensors.max(keys) <= limits::ENTRIES,
            "{tensors} tensors and {keys} keys are too many; the limit is {}",
            limits::ENTRIES
        );
        let mut metadata = Metadata::default();
        for _ in 0..keys {
            metadata.insert(reader.string()?, reader.value()?)?;
        }
        let entries = (0..tensors).map(|_| reader.entry()).collect::<Result<_, _>>()?;
        let alignment = metadata.size("general.alignment")?.unwrap_or(32) as u64;
        ensure!(alignment.is_power_of_two(), "the alignment {alignment} is not a power of two");
        let data_start = (reader.position as u64).next_multiple_of(alignment);
        Ok(Self { metadata, entries, data_start })
    }

    pub fn tensors(&self, source: &Arc<Source>) -> Result<Tensors, Error> {
        let place = |Entry { name, shape, kind, offset }: &Entry| {
            let encoding = encoding(*kind, name).in_file(&source.path)?;
            let offset = self.data_start.saturating_add(*offset);
            Tensor::new(source, name.clone(), encoding, shape.clone(), offset)
        };
        let mut tensors = Tensors::new(source.path.clone());
        tensors.add_file(self.entries.iter().map(place).collect::<Result<_, _>>()?)?;
        Ok(tensors)
    }
}

fn encoding(kind: u32, tensor: &str) -> Result<Encoding, Cause> {
    const NAMES: &str = "F32 F16 Q4_0 Q4_1 Q4_2 Q4_3 Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K \
        Q8_K IQ2_XXS IQ2_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 \
        Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 TQ1_0 TQ2_0 IQ4_NL_4_4 IQ4_NL_4_8 IQ4_NL_8_8 MXFP4 NVFP4 Q1_0";
    Ok(match NAMES.split(' ').nth(kind as usize).unwrap_or(&kind.to_string()) {
        "F32" => Encoding::Float(Float::F32),
        "F16" => Encoding::Float(Float::F16),
        "BF16" => Encoding::Float(Float::Bf16),
        "Q4_0" => Encoding::Block(Block::Q4_0),
        "Q4_1" => Encoding::Block(Block::Q4_1),
        "Q5_0" => Encoding::Block(Block::Q5_0),
        "Q5_1" => Encoding::Block(Block::Q5_1),
        "Q8_0" => Encoding::Block(Block::Q8_0),
        "Q4_K" => Encoding::Block(Block::Q4_K),
        "Q5_K" => Encoding::Block(Block::Q5_K),
        "Q6_K" => Encoding::Block(Block::Q6_K),
        other => Err(format!(
            "the tensor {tensor:?} has the type {other}, which is not supported; \
             F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K are"
        ))?,
    })
}

/// Reads more of the file as it is needed, since a header does not state its length.
struct Reader<'a> {
    source: &'a Source,
    bytes: Vec<u8>,
    position: usize,
}

impl Reader<'_> {
    fn take(&mut self, count: u64) -> Result<&[u8], Cause> {
        let (start, loaded) = (self.position, self.bytes.len());
        let end = count.saturating_add(start as u64);
        if end > loaded as u64 {
            let limit = limits::HEADER_BYTES;
            ensure!(end <= self.source.len, "the file is truncated or damaged in its header");
            ensure!(end <= limit, "the header is larger than {limit} bytes");
            self.bytes.resize((end + (1 << 18)).min(self.source.len).min(limit) as usize, 0);
            let read = self.source.read(loaded as u64, &mut self.bytes[loaded..]);
            read.map_err(|error| error.to_string())?;
        }
        self.position = end as usize;
        Ok(&self.bytes[start..self.position])
    }

    fn u32(&mut self) -> Result<u32, Cause> {
        Ok(u32::from_le_bytes(self.take(4)?.as_chunks().0[0]))
    }

    fn u64(&mut self) -> Result<u64, Cause> {
        Ok(u64::from_le_bytes(self.take(8)?.as_chunks().0[0]))
    }

    fn counted(&mut self) -> Result<&[u8], Cause> {
        let count = self.u64()?;
        self.take(count)
    }

    fn string(&mut self) -> Result<String, Cause> {
        Ok(String::from_utf8_lossy(self.counted()?).into_owned())
    }

    fn value(&mut self) -> Result<Value, Cause> {
        let kind = self.u32()?;
        if kind == STRING {
            return self.string().map(Value::String);
        }
        if kind != ARRAY {
            let scalar = Scalar::of(kind)?;
            return Ok(Value::Number(scalar.number(self.take(scalar.bytes() as u64)?)));
        }
        let (kind, count) = (self.u32()?, self.u64()?);
        ensure!(kind != ARRAY, "arrays of arrays are not supported in metadata");
        if kind == STRING {
            let start = self.position;
            (0..count).try_for_each(|_| self.counted().map(drop))?;
            return Ok(Value::Strings(count as usize, self.bytes[start..self.position].to_vec()));
        }
        let scalar = Scalar::of(kind)?;
        Ok(Value::Numbers(scalar, self.take(count.saturating_mul(scalar.bytes() as u64))?.to_vec()))
    }

    fn entry(&mut self) -> Result<Entry, Cause> {
        let (name, rank) = (self.string()?, self.u32()?);
        ensure!(rank <= 4, "the tensor {name:?} has {rank} dimensions; the limit is 4");
        let sizes = (0..rank).map(|_| Ok(self.u64()? as usize));
        let mut shape = sizes.collect::<Result<Vec<_>, Cause>>()?;
        shape.reverse();
        Ok(Entry { name, shape, kind: self.u32()?, offset: self.u64()? })
    }
}
