//! Flatbuffer tables, with every access checked against the end of the file.

use bytes::Bytes;

use super::directory_entry;
use crate::error::{Result, refusal};

/// A table in a file.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    file: &'a Bytes,
    position: usize,
}

/// `length` bytes of the file.
pub(super) fn span(file: &[u8], position: usize, length: usize) -> Result<&[u8]> {
    file.get(position..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
        refusal!(
            Invalid,
            "the file is truncated or damaged: it refers to byte {}, but has {} bytes",
            position.saturating_add(length),
            file.len()
        )
    })
}

fn load<const N: usize>(file: &[u8], position: usize) -> Result<[u8; N]> {
    let bytes = span(file, position, N)?;
    Ok(std::array::from_fn(|index| bytes[index]))
}

/// The position to which the offset stored at `position` leads.
fn follow(file: &[u8], position: usize) -> Result<usize> {
    Ok(position + u32::from_le_bytes(load(file, position)?) as usize)
}

/// The elements of the vector at `position`.
fn elements(file: &[u8], position: usize, element_size: usize) -> Result<&[u8]> {
    let count = u32::from_le_bytes(load(file, position)?) as usize;
    span(file, position + 4, count * element_size)
}

impl<'a> Table<'a> {
    pub fn root(file: &'a Bytes) -> Result<Self> {
        Ok(Self { file, position: follow(file, 0)? })
    }

    /// Where a field is stored, unless it has its default.
    fn field(self, field: u16) -> Result<Option<usize>> {
        let back = i32::from_le_bytes(load(self.file, self.position)?);
        let directory = self.position.checked_sub_signed(back as isize).ok_or_else(|| {
            refusal!(
                Invalid,
                "the file is damaged: the table at byte {} has no fields",
                self.position
            )
        })?;
        let entry = directory_entry(field);
        if entry >= u16::from_le_bytes(load(self.file, directory)?) {
            return Ok(None);
        }
        let offset = u16::from_le_bytes(load(self.file, directory + usize::from(entry))?);
        Ok((offset != 0).then_some(self.position + usize::from(offset)))
    }

    fn target(self, field: u16) -> Result<Option<usize>> {
        self.field(field)?.map(|position| follow(self.file, position)).transpose()
    }

    fn scalar<const N: usize>(self, field: u16) -> Result<[u8; N]> {
        self.field(field)?.map_or(Ok([0; N]), |position| load(self.file, position))
    }

    pub fn u8(self, field: u16) -> Result<u8> {
        self.scalar(field).map(u8::from_le_bytes)
    }

    pub fn u32(self, field: u16) -> Result<u32> {
        self.scalar(field).map(u32::from_le_bytes)
    }

    pub fn u64(self, field: u16) -> Result<u64> {
        self.scalar(field).map(u64::from_le_bytes)
    }

    pub fn table(self, field: u16) -> Result<Option<Self>> {
        Ok(self.target(field)?.map(|position| Self { position, ..self }))
    }

    /// A string or a vector of bytes; empty if the field is absent.
    pub fn bytes(self, field: u16) -> Result<&'a [u8]> {
        self.target(field)?.map_or(Ok(&[]), |position| elements(self.file, position, 1))
    }

    /// A vector of bytes that shares the file's memory.
    pub fn shared_bytes(self, field: u16) -> Result<Bytes> {
        Ok(self.file.slice_ref(self.bytes(field)?))
    }

    /// A vector of 32-bit integers.
    pub fn integers(self, field: u16) -> Result<impl ExactSizeIterator<Item = i64>> {
        let words = self.target(field)?.map_or(Ok(&[][..]), |at| elements(self.file, at, 4))?;
        Ok(words.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word).into()))
    }

    /// The position of each item of a vector of offsets.
    fn targets(self, field: u16) -> Result<impl ExactSizeIterator<Item = usize>> {
        let first = self.target(field)?.unwrap_or_default() + 4;
        let offsets = self.integers(field)?.enumerate();
        Ok(offsets.map(move |(index, offset)| first + 4 * index + offset as u32 as usize))
    }

    pub fn tables(self, field: u16) -> Result<impl ExactSizeIterator<Item = Self>> {
        Ok(self.targets(field)?.map(move |position| Self { position, ..self }))
    }

    pub fn strings(self, field: u16) -> Result<impl ExactSizeIterator<Item = Result<&'a [u8]>>> {
        Ok(self.targets(field)?.map(move |position| elements(self.file, position, 1)))
    }
}
