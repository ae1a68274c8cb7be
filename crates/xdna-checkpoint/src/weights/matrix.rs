use std::iter::repeat_n;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::floats::to_bf16;
use super::{Codes, Encoding, Float, Quantize, Rows, Storage, Tensor};
use crate::Error;

/// Small enough to stay in the processor's cache between reading and unpacking.
const CHUNK_BYTES: usize = 96 << 10;

/// A cheap handle to a matrix whose rows are outputs and whose columns are inputs.
///
/// Rows of queries and keys come in Hugging Face's order, where RoPE pairs a head's two halves.
#[derive(Clone)]
pub struct Matrix {
    tensor: Arc<Tensor>,
    scales: Option<Arc<Scales>>,
    /// The size of a head, if the file interleaves each head's halves.
    interleaved: Option<usize>,
    quantize: Option<Quantize>,
}

/// The scales of an FP8 matrix, each for a block of weights.
pub struct Scales {
    tensor: Tensor,
    height: usize,
    /// `None` for whole rows.
    width: Option<usize>,
    values: OnceLock<Result<Vec<u16>, Error>>,
}

impl Scales {
    /// The width of a block must be a multiple of this.
    pub const GROUP: usize = 64;

    /// The tensor must hold a scale for each block.
    pub fn new(tensor: Tensor, height: usize, width: Option<usize>) -> Self {
        Self { tensor, height, width, values: OnceLock::new() }
    }

    fn append(&self, rows: Range<usize>, columns: usize, into: &mut Rows) -> Result<(), Error> {
        let load = || Ok(self.tensor.floats()?.into_iter().map(to_bf16).collect());
        let values = self.values.get_or_init(load).as_ref().map_err(Error::clone)?;
        for band in rows.map(|row| row / self.height) {
            let Some(width) = self.width else {
                into.row_scales.push(values[band]);
                continue;
            };
            let blocks = values[band * columns.div_ceil(width)..].iter();
            let groups = blocks.flat_map(|&scale| repeat_n(scale, width / Self::GROUP));
            into.scales.extend(groups.take(columns / Self::GROUP));
        }
        Ok(())
    }
}

impl Matrix {
    pub(crate) fn new(tensor: Tensor, scales: Option<Scales>, interleaved: Option<usize>) -> Self {
        Self { tensor: Arc::new(tensor), scales: scales.map(Arc::new), interleaved, quantize: None }
    }

    pub(crate) fn quantized(self, quantize: Quantize) -> Result<Self, Error> {
        let columns = self.columns();
        match (self.tensor.encoding, quantize) {
            (Encoding::Float(_), Quantize::Int4) if !columns.is_multiple_of(32) => Err(self
                .tensor
                .error(format!("has {columns} columns; int4 needs a multiple of 32"))),
            (Encoding::Float(_), _) => Ok(Self { quantize: Some(quantize), ..self }),
            (Encoding::Fp8(_), Quantize::Fp8) => Ok(self),
            (narrow, _) => Err(self.tensor.error(format!(
                "is already quantised as {narrow}, and cannot be quantised again as {quantize}"
            ))),
        }
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.tensor.shape[0]
    }

    /// The number of inputs.
    pub fn columns(&self) -> usize {
        self.tensor.shape[1]
    }

    /// What [`read`](Self::read) gives.
    pub fn storage(&self) -> Storage {
        match self.tensor.encoding {
            Encoding::Float(_) => {
                self.quantize.map_or(Storage::plain(Codes::Bf16), Quantize::storage)
            }
            Encoding::Block(block) => block.storage(),
            Encoding::Fp8(codes) => match self.scales.as_ref().map(|scales| scales.width) {
                None => Storage::plain(codes),
                Some(None) => Storage { has_row_scales: true, ..Storage::plain(codes) },
                Some(Some(_)) => Storage { group: Some(Scales::GROUP), ..Storage::plain(codes) },
            },
        }
    }

    /// Appends these rows to `into`. After an error, it may hold some of them.
    pub fn read(&self, rows: Range<usize>, into: &mut Rows) -> Result<(), Error> {
        if rows.start > rows.end || rows.end > self.rows() {
            return Err(self.tensor.error(format!("has {} rows, so not {rows:?}", self.rows())));
        }
        let row_bytes = self.tensor.bytes / self.rows();
        let step = CHUNK_BYTES.div_ceil(row_bytes);
        let (mut buffer, mut wide) = (vec![0; step.min(rows.len()) * row_bytes], Vec::new());
        for first in rows.clone().step_by(step) {
            let bytes = &mut buffer[..step.min(rows.end - first) * row_bytes];
            self.fetch(first, row_bytes, bytes)?;
            match (self.tensor.encoding, self.quantize) {
                (Encoding::Fp8(_), _) | (Encoding::Float(Float::Bf16), None) => {
                    into.codes.extend_from_slice(bytes);
                }
                (Encoding::Block(block), _) => block.unpack(bytes, into),
                (Encoding::Float(float), _) => {
                    for row in bytes.chunks(row_bytes) {
                        float.widen(row, &mut wide);
                        self.narrow(&wide, into)?;
                    }
                }
            }
        }
        self.scales.as_ref().map_or(Ok(()), |scales| scales.append(rows, self.columns(), into))
    }

    /// One row's weights, exactly as [`read`](Self::read) states them.
    pub fn row(&self, row: usize) -> Result<Vec<f32>, Error> {
        let mut rows = Rows::default();
        self.read(row..row.saturating_add(1), &mut rows)?;
        Ok(self.storage().widen(&rows))
    }

    fn fetch(&self, first: usize, row_bytes: usize, into: &mut [u8]) -> Result<(), Error> {
        let Some(head) = self.interleaved else {
            return self.tensor.read(first * row_bytes, into);
        };
        (first..).zip(into.chunks_mut(row_bytes)).try_for_each(|(row, into)| {
            let (within, half) = (row % head, head / 2);
            let stored = row - within + within % half * 2 + within / half;
            self.tensor.read(stored * row_bytes, into)
        })
    }

    fn narrow(&self, row: &[f32], into: &mut Rows) -> Result<(), Error> {
        if let Some(quantize) = self.quantize {
            return quantize.narrow(row, into).map_err(|cause| self.tensor.error(cause));
        }
        into.codes.extend(row.iter().flat_map(|&weight| to_bf16(weight).to_le_bytes()));
        Ok(())
    }
}
