//! A tensor's contents on the host.

use bytes::Bytes;

use super::{DType, graph::checked_byte_len};
use crate::error::{Result, require};

/// A typed, row-major array on the host. Cloning shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

impl Value {
    /// Wraps little-endian elements, which must fill the shape exactly.
    pub fn new(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        let expected = checked_byte_len(dtype, shape)?;
        require!(
            bytes.len() == expected,
            Invalid,
            "{dtype}{shape:?} takes {expected} bytes, but there are {}",
            bytes.len()
        );
        Ok(Self::from_checked(dtype, shape, bytes))
    }

    /// Wraps elements that are known to fill the shape.
    pub(crate) fn from_checked(dtype: DType, shape: &[usize], bytes: Bytes) -> Self {
        Self { dtype, shape: shape.to_vec(), bytes }
    }

    /// The same from a binding, in which INT4 is packed two to a byte, low nibble first.
    pub fn from_binding(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self> {
        if dtype != DType::Int4 {
            return Self::new(dtype, shape, bytes);
        }
        let pairs = Self::new(DType::Int8, &[checked_byte_len(dtype, shape)?.div_ceil(2)], bytes)?;
        let nibble = |index: usize| i64::from(pairs.bytes[index / 2] >> (index % 2 * 4));
        Ok(Self::from_integers(dtype, shape, nibble))
    }

    /// The array whose element at each row-major index has the bits that `element` gives.
    pub fn from_bits(dtype: DType, shape: &[usize], mut element: impl FnMut(usize) -> u32) -> Self {
        Self::from_longs(dtype, shape, |index| element(index).into())
    }

    fn from_longs(dtype: DType, shape: &[usize], element: impl FnMut(usize) -> u64) -> Self {
        let elements = (0..shape.iter().product()).map(element);
        let bytes: Vec<u8> = match dtype.size() {
            1 => elements.map(|bits| bits as u8).collect(),
            2 => elements.flat_map(|bits| (bits as u16).to_le_bytes()).collect(),
            4 => elements.flat_map(|bits| (bits as u32).to_le_bytes()).collect(),
            _ => elements.flat_map(u64::to_le_bytes).collect(),
        };
        Self::from_checked(dtype, shape, bytes.into())
    }

    /// The array of integers, or of 0 and 1, with the low bits of what `element` gives.
    pub(crate) fn from_integers(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(usize) -> i64,
    ) -> Self {
        let mask = if dtype == DType::Bool { 1 } else { u64::MAX };
        Self::from_longs(dtype, shape, |index| dtype.wrap(element(index)) as u64 & mask)
    }

    /// The array whose element at each row-major index is what `element` gives, rounded.
    pub fn from_fn(dtype: DType, shape: &[usize], mut element: impl FnMut(usize) -> f64) -> Self {
        Self::from_longs(dtype, shape, |index| dtype.encode_long(element(index)))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, each of [`DType::size`] bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The elements as they are bound to a program. Only those of INT4 differ from [`Self::bytes`].
    pub fn to_binding(&self) -> Bytes {
        if self.dtype != DType::Int4 {
            return self.bytes.clone();
        }
        let pack = |pair: &[u8]| pair[0] & 0xf | pair.get(1).map_or(0, |high| high << 4);
        self.bytes.chunks(2).map(pack).collect()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// The bits of the element at a row-major index, or the low word of its 8 bytes.
    #[inline]
    pub fn bits(&self, index: usize) -> u32 {
        let bytes = &self.bytes[index * self.dtype.size()..];
        match self.dtype.size() {
            1 => u32::from(bytes[0]),
            2 => u32::from(u16::from_le_bytes([bytes[0], bytes[1]])),
            _ => u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }

    /// The exact value of the element at a row-major index.
    #[inline]
    pub fn get(&self, index: usize) -> f64 {
        match self.dtype.size() {
            8 => self.dtype.decode_long(u64::from_le_bytes(self.bytes.as_chunks().0[index])),
            _ => self.dtype.decode(self.bits(index)),
        }
    }

    /// The exact value of every element.
    pub fn to_f64(&self) -> Vec<f64> {
        (0..self.elements()).map(|index| self.get(index)).collect()
    }

    /// The first element that is finite, and too large for `dtype`.
    pub fn first_beyond(&self, dtype: DType) -> Option<usize> {
        let overflows = |value: f64| match dtype.is_float() {
            true => value.is_finite() && !dtype.round(value).is_finite(),
            false => dtype.round(value) != value,
        };
        (0..self.elements()).find(|&index| overflows(self.get(index)))
    }

    /// The same array with every element rounded to another type.
    pub fn cast(&self, to: DType) -> Self {
        Self::from_fn(to, &self.shape, |index| self.get(index))
    }
}
