//! The contents of constants, as files store them.

use bytes::Bytes;

use super::import::tensor_type;
use super::source::{Declaration, Element};
use crate::error::{Result, refusal, require};
use crate::ir::checked_byte_len;
use crate::{DType, Value};

/// The most entries in a shape operand: PAD has two for each axis.
const MAX_SHAPE_ENTRIES: usize = 2 * crate::limits::MAX_RANK;
const INT48_BYTES: usize = 6;

/// A value as Arm's tools store it: INT4 two to a byte, and INT48 in six.
pub(super) fn packed(value: &Value) -> Bytes {
    if value.dtype() != DType::Int48 {
        return value.to_binding();
    }
    value.bytes().chunks(8).flat_map(|element| &element[..INT48_BYTES]).copied().collect()
}

/// A constant in the type that it is computed in.
pub(super) fn constant(declaration: &Declaration) -> Result<Value> {
    let value = unpacked(declaration)?;
    let (dtype, computed) = (value.dtype(), value.dtype().computed());
    if dtype == computed {
        return Ok(value);
    }
    match value.first_beyond(computed) {
        Some(index) => Err(refusal!(
            Unsupported,
            "element {index} is {:?}, and {dtype} is computed as {computed}, which cannot hold it",
            value.get(index)
        )),
        None => Ok(value.cast(computed)),
    }
}

/// Whether `stored` bytes are `needed` bytes, perhaps padded as MLIR's serializer pads them. It
/// gives even an empty list 8 bytes.
pub(super) fn holds(stored: usize, needed: usize) -> bool {
    (needed..=needed.max(1).next_multiple_of(8)).contains(&stored)
}

fn unpacked(declaration: &Declaration) -> Result<Value> {
    let (dtype, shape) = tensor_type(declaration)?;
    let bytes = checked_byte_len(dtype, &shape)?;
    let needed = (bytes / dtype.size() * dtype.width() as usize).div_ceil(8);
    let needed = if dtype == DType::Bool { bytes } else { needed };
    let data = &declaration.data;
    // ExecuTorch declares one weight zero point, and stores it once for each channel.
    let repeated_zero_point = || {
        (dtype, needed) == (DType::Int8, 1)
            && data.first().is_some_and(|a| data.iter().all(|b| a == b))
    };
    require!(
        holds(data.len(), needed) || repeated_zero_point(),
        Invalid,
        "{dtype}{shape:?} takes {needed} bytes, but the file has {}",
        data.len()
    );
    if dtype != DType::Int48 {
        return Value::from_binding(dtype, &shape, data.slice(..needed));
    }
    let little_endian = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &b| sum << 8 | i64::from(b));
    let element = |index: usize| little_endian(&data[index * INT48_BYTES..][..INT48_BYTES]);
    Ok(Value::from_integers(dtype, &shape, element))
}

pub(super) fn constant_shape(declaration: &Declaration) -> Result<Vec<i64>> {
    let entries = match (&declaration.element, declaration.shape.as_slice()) {
        (Element::Shape, &[entries]) => usize::try_from(entries).unwrap_or(usize::MAX),
        _ => return Err(refusal!(Invalid, "the result is not a shape")),
    };
    require!(
        entries <= MAX_SHAPE_ENTRIES,
        TooLarge,
        "{entries} entries are past the limit of {MAX_SHAPE_ENTRIES}; merge neighbouring dimensions"
    );
    let stored = declaration.data.len();
    require!(holds(stored, entries * 8), Invalid, "{entries} entries are stored in {stored} bytes");
    let words = declaration.data.as_chunks().0;
    Ok(words[..entries].iter().map(|&word| i64::from_le_bytes(word)).collect())
}
