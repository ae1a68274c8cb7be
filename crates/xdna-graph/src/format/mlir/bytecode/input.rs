//! The numbers and sections of which MLIR bytecode is made.

use crate::Error;
use crate::error::{Result, refusal};

/// A part of the file that is yet to be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Input<'a> {
    pub rest: &'a [u8],
    /// From the start of the file, to which padding is relative.
    offset: usize,
}

impl<'a> Input<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, offset: 0 }
    }

    pub fn expected(&self, what: &str) -> Error {
        refusal!(Invalid, "the MLIR bytecode is damaged: expected {what} at byte {}", self.offset)
    }

    pub fn take(&mut self, count: usize) -> Result<Self> {
        let (taken, rest) = (self.rest.split_at_checked(count))
            .ok_or_else(|| self.expected(&format!("{count} more bytes")))?;
        let part = Self { rest: taken, offset: self.offset };
        *self = Self { rest, offset: self.offset + count };
        Ok(part)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = self.take(first.trailing_zeros() as usize)?.rest;
        let high = more.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(match more.len() {
            8 => high,
            count => (high << 8 | u64::from(first)) >> (count + 1),
        })
    }

    /// The sign is in the lowest bit.
    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.number()?).unwrap_or(usize::MAX))
    }

    /// An index with a flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// The entry of `table` whose index comes next.
    pub fn entry_of<T: Copy>(&mut self, table: &[T], what: &str) -> Result<T> {
        let index = self.index()?;
        self.entry_at(table, index, what)
    }

    pub fn entry_at<T: Copy>(&self, table: &[T], index: usize, what: &str) -> Result<T> {
        table.get(index).copied().ok_or_else(|| self.expected(&format!("the index of {what}")))
    }

    /// A length, and that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    /// A count of at most `most`, and that many items.
    pub fn list<T>(
        &mut self,
        most: usize,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let count = self.index()?;
        if count > most {
            return Err(refusal!(
                TooLarge,
                "a list at byte {} of the MLIR bytecode has {count} entries, past the limit of {most}",
                self.offset
            ));
        }
        (0..count).map(|_| item(self)).collect()
    }

    /// A section's identifier and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (head, length) = (self.byte()?, self.index()?);
        if head & IS_ALIGNED != 0 {
            let alignment = self.index()?;
            let start = self.offset.checked_next_multiple_of(alignment);
            self.take(start.ok_or_else(|| self.expected("an alignment"))? - self.offset)?;
        }
        Ok((head & !IS_ALIGNED, self.take(length)?))
    }
}
