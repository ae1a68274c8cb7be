//! Bounds-checked little-endian reading, and word writing.

use crate::FormatError;

/// A position in a file of the named format.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    format: &'static str,
    bytes: &'a [u8],
    pub(crate) offset: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(format: &'static str, bytes: &'a [u8]) -> Self {
        Self { format, bytes, offset: 0 }
    }

    /// The same file, from `offset`.
    pub(crate) fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    pub(crate) fn error(&self, problem: impl Into<String>) -> FormatError {
        FormatError { format: self.format, offset: self.offset, problem: problem.into() }
    }

    pub(crate) fn remaining(&self) -> usize {
        self.bytes.len().saturating_sub(self.offset)
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], FormatError> {
        let taken = self.bytes.get(self.offset..).and_then(|rest| rest.get(..count));
        let taken = taken.ok_or_else(|| {
            self.error(format!("truncated: {count} bytes needed, {} left", self.remaining()))
        })?;
        self.offset += count;
        Ok(taken)
    }

    pub(crate) fn words(&mut self, count: usize) -> Result<Vec<u32>, FormatError> {
        Ok(to_words(self.take(count.saturating_mul(4))?))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u32; N], FormatError> {
        let (words, _) = self.take(4 * N)?.as_chunks();
        Ok(std::array::from_fn(|i| u32::from_le_bytes(words[i])))
    }

    pub(crate) fn word(&mut self) -> Result<u32, FormatError> {
        Ok(self.array::<1>()?[0])
    }
}

pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

pub(crate) fn to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The words of `bytes`, the last one filled with zeros.
pub(crate) fn to_words(bytes: &[u8]) -> Vec<u32> {
    let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
    bytes.chunks(4).map(word).collect()
}
