//! Numbers and attributes in MLIR text.

use super::cursor::Cursor;
use super::types::element;
use crate::error::Result;
use crate::format::source::{Attribute, Element, Kind};
use crate::limits::MAX_RANK;

pub(super) fn integer(text: &mut Cursor) -> Result<i64> {
    let mut start = *text;
    let value = match text.literal()? {
        "true" => Some(1),
        "false" => Some(0),
        digits => match digits.strip_prefix("0x") {
            Some(hex) => i64::from_str_radix(hex, 16).ok(),
            None => digits.parse().ok(),
        },
    };
    value.ok_or_else(|| start.expected("an integer"))
}

/// Appends one element, spelt as a number or, in hexadecimal, as its bits.
pub(super) fn push_element(
    text: &mut Cursor,
    element: &Element,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    let mut start = *text;
    let Element::Tensor(dtype) = *element else {
        bytes.extend(integer(text)?.to_le_bytes());
        return Ok(());
    };
    let literal = text.literal()?;
    let bits = match (literal, literal.strip_prefix("0x")) {
        (_, None) if dtype.is_float() => {
            literal.parse().ok().map(|value| dtype.encode_long(value).into())
        }
        ("true", _) => Some(1),
        ("false", _) => Some(0),
        (_, Some(digits)) => i128::from_str_radix(digits, 16).ok(),
        (_, None) => literal.parse().ok(),
    };
    // MLIR's integers have no sign, so both -1 and 255 spell an i8.
    let width = dtype.width();
    let bits = bits.filter(|bits| (-(1 << (width - 1))..1 << width).contains(bits));
    let bits = bits.ok_or_else(|| start.expected(&format!("an element of {dtype}")))?;
    bytes.extend(&bits.rem_euclid(1 << width).to_le_bytes()[..width.div_ceil(8) as usize]);
    Ok(())
}

/// An attribute's value, in any of the spellings that releases of MLIR have printed. `operand` is
/// what the operator's first operand holds.
pub(super) fn attribute(mut text: Cursor, kind: Kind, operand: &Element) -> Result<Attribute> {
    Ok(match kind {
        Kind::Flag | Kind::Integer => Attribute::Integer(integer(&mut text)?),
        Kind::Integers => {
            let close = if text.take("array") {
                text.expect("<")?;
                text.word()?;
                text.take(":");
                ">"
            } else {
                text.expect("[")?;
                "]"
            };
            let mut values = Vec::new();
            text.list(close, |text| {
                if values.len() == MAX_RANK {
                    return Err(text.expected(&format!("at most {MAX_RANK} entries")));
                }
                values.push(integer(text)?);
                Ok(())
            })?;
            Attribute::Integers(values)
        }
        Kind::Type => {
            let name = text.word()?;
            Attribute::Word(
                if let Element::Tensor(t) = element(name) { t.name() } else { name }.into(),
            )
        }
        Kind::Cases(_) => {
            if text.take("#") {
                text.word()?;
                text.expect("<")?;
            }
            Attribute::Word(text.word_or_string()?.into())
        }
        Kind::Element => {
            let mut bytes = Vec::new();
            push_element(&mut text, operand, &mut bytes)?;
            if text.take(":") && element(text.clone().word()?) != *operand {
                return Err(text.expected("the operand's element type"));
            }
            Attribute::Element(bytes.into())
        }
    })
}
