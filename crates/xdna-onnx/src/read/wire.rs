//! Protobuf's wire format.
//!
//! A generated decoder would build a large struct for each two bytes of a damaged file before any
//! limit could be checked. This one counts fields as it goes, and copies nothing.

use std::cell::Cell;

use xdna_graph::Bytes;
use xdna_graph::limits::MAX_NAME_BYTES;

use crate::Error;
use crate::error::{Result, refusal, require};
use crate::limits::MAX_FIELDS;

#[derive(Clone)]
pub(super) enum Field {
    Varint(u64),
    /// Of 4 or 8 bytes.
    Fixed(Bytes),
    Delimited(Bytes),
}

pub(super) fn damaged(what: &str) -> Error {
    refusal!("the ONNX file is damaged or cut short: {what}")
}

fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first().ok_or_else(|| damaged("it ends inside a number"))?;
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged("a number has more than 10 bytes"))
}

/// Counts the fields of one file.
#[derive(Default)]
pub(super) struct Wire {
    fields: Cell<usize>,
}

impl Wire {
    /// Calls `each` with the number and the contents of every field of a message.
    pub fn fields(
        &self,
        message: &Field,
        mut each: impl FnMut(u64, Field) -> Result<()>,
    ) -> Result<()> {
        let message = message.bytes()?;
        let mut rest = &message[..];
        while !rest.is_empty() {
            self.fields.set(self.fields.get() + 1);
            require!(self.fields.get() <= MAX_FIELDS, "the file has over {MAX_FIELDS} fields");
            let key = varint(&mut rest)?;
            let length = match key & 7 {
                0 => {
                    each(key >> 3, Field::Varint(varint(&mut rest)?))?;
                    continue;
                }
                1 => 8,
                2 => varint(&mut rest)? as usize,
                5 => 4,
                _ => return Err(damaged("a field is of no known kind")),
            };
            let bytes =
                rest.split_off(..length).ok_or_else(|| damaged("it ends inside a field"))?;
            let kind = if key & 7 == 2 { Field::Delimited } else { Field::Fixed };
            each(key >> 3, kind(message.slice_ref(bytes)))?;
        }
        Ok(())
    }

    /// The last field of this number.
    pub fn find(&self, message: &Field, wanted: u64) -> Result<Option<Field>> {
        let mut found = None;
        self.fields(message, |number, field| {
            found = if number == wanted { Some(field) } else { found.take() };
            Ok(())
        })?;
        Ok(found)
    }
}

impl Field {
    pub fn int(&self) -> Result<i64> {
        let Self::Varint(value) = self else { return Err(damaged("a field is not an integer")) };
        Ok(*value as i64)
    }

    /// Also the elements of a list of floats, packed or not.
    pub fn bytes(&self) -> Result<&Bytes> {
        match self {
            Self::Delimited(bytes) | Self::Fixed(bytes) => Ok(bytes),
            Self::Varint(_) => Err(damaged("a field is an integer")),
        }
    }

    pub fn text(&self) -> Result<String> {
        let bytes = self.bytes()?;
        require!(bytes.len() <= MAX_NAME_BYTES, "a name has over {MAX_NAME_BYTES} bytes");
        String::from_utf8(bytes.to_vec()).map_err(|_| damaged("a name is not UTF-8"))
    }

    /// Calls `each` with the elements of a list of integers, packed or not.
    pub fn ints(&self, mut each: impl FnMut(i64) -> Result<()>) -> Result<()> {
        let Self::Delimited(packed) = self else { return each(self.int()?) };
        let mut rest = &packed[..];
        while !rest.is_empty() {
            each(varint(&mut rest)? as i64)?;
        }
        Ok(())
    }
}
