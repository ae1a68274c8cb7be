//! Attributes and constants in MLIR text.

use std::collections::HashMap;

use bytes::Bytes;

use super::cursor::Cursor;
use super::types::{Aliases, element};
use crate::error::{Result, refusal, require};
use crate::format::import::tensor_type;
use crate::format::source::{Attribute, Declaration, Element, Kind};
use crate::limits::{MAX_RANK, MAX_SPLAT_BYTES};
use crate::{DType, Quoted, Value};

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
fn push_element(text: &mut Cursor, element: &Element, bytes: &mut Vec<u8>) -> Result<()> {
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

fn hexadecimal(text: &mut Cursor) -> Result<Vec<u8>> {
    let mut start = *text;
    let digit = |digit: u8| char::from(digit).to_digit(16);
    let decode = |digits: &str| {
        let (pairs, odd) = digits.strip_prefix("0x")?.as_bytes().as_chunks();
        let bytes = pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8));
        bytes.collect::<Option<Vec<u8>>>().filter(|_| odd.is_empty())
    };
    decode(text.string()?).ok_or_else(|| start.expected("pairs of hexadecimal digits after 0x"))
}

/// Elements in brackets nested as deep as `shape`.
fn nested(text: &mut Cursor, element: &Element, shape: &[i64], bytes: &mut Vec<u8>) -> Result<()> {
    let Some((&extent, inner)) = shape.split_first() else {
        return push_element(text, element, bytes);
    };
    text.expect("[")?;
    for index in 0..extent {
        if index > 0 && !text.take(",") {
            return Err(text.expected(&format!("{extent} entries")));
        }
        nested(text, element, inner, bytes)?;
    }
    text.expect("]")
}

/// Reads the contents of constants.
#[derive(Default)]
pub(super) struct Constants<'a> {
    /// The blobs that follow the module, by name.
    resources: HashMap<&'a str, Bytes>,
    splat_bytes: usize,
}

impl<'a> Constants<'a> {
    /// Reads a `{-# ... #-}` section, from just after its opening.
    pub fn read_resources(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        fn entry<'a>(text: &mut Cursor<'a>) -> Result<&'a str> {
            let key = text.word_or_string()?;
            text.expect(":")?;
            Ok(key)
        }
        text.list("#-}", |text| {
            if entry(text)? != "dialect_resources" {
                return text.skip_group().map(drop);
            }
            text.expect("{")?;
            text.list("}", |text| {
                entry(text)?;
                text.expect("{")?;
                text.list("}", |text| {
                    let (name, blob) = (entry(text)?, Bytes::from(hexadecimal(text)?));
                    // A blob opens with its alignment, in four bytes.
                    self.resources.insert(name, blob.slice(blob.len().min(4)..));
                    Ok(())
                })
            })
        })
    }

    /// The bytes of a `dense` or `dense_resource` attribute that gives `result` its value.
    pub fn read(
        &mut self,
        mut text: Cursor,
        result: &Declaration,
        aliases: &Aliases,
    ) -> Result<Bytes> {
        let element_size = match result.element {
            // The importer refuses these, and names the operator that reads them.
            Element::Other(_) => return Ok(Bytes::new()),
            Element::Shape => 8,
            Element::Tensor(_) => tensor_type(result)?.0.width().div_ceil(8) as usize,
        };
        let is_resource = text.take("dense_resource");
        if !is_resource {
            text.expect("dense")?;
        }
        text.expect("<")?;
        let mut contents = text.skip_item()?;
        text.expect(">")?;
        text.expect(":")?;
        let (element, shape) = (&result.element, &result.shape);
        if aliases.value_type(&mut text.clone())? != (element.clone(), shape.clone()) {
            return Err(text.expected("the type of the constant's result"));
        }
        if is_resource {
            let (line, name) = (contents.line(), contents.word_or_string()?);
            let blob = self.resources.get(name).map(|blob| packed_if_int4(element, blob.clone()));
            return blob.ok_or_else(|| {
                let name = Quoted(name);
                refusal!(
                    Invalid,
                    "line {line}: the resource {name} is missing; print without eliding"
                )
            });
        }
        require!(shape.len() <= MAX_RANK, TooLarge, "rank is past the limit of {MAX_RANK}");
        let count = shape.iter().fold(1_usize, |count, &n| count.saturating_mul(n.max(0) as usize));
        let mut bytes = Vec::new();
        match contents.peek().chars().next() {
            None => {}
            Some('"') => bytes = hexadecimal(&mut contents)?,
            Some('[') => nested(&mut contents, element, shape, &mut bytes)?,
            Some(_) => push_element(&mut contents, element, &mut bytes)?,
        }
        if !contents.peek().is_empty() {
            return Err(contents.expected("the end of the constant"));
        }
        let needed = count.saturating_mul(element_size);
        if *element == Element::Tensor(DType::Bool) && count > 8 && bytes.len() == count.div_ceil(8)
        {
            return Ok((0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect());
        }
        if bytes.len() == element_size {
            self.splat_bytes = self.splat_bytes.saturating_add(needed);
            require!(
                self.splat_bytes <= MAX_SPLAT_BYTES,
                TooLarge,
                "line {}: with {}, constants of one repeated element pass the limit of \
                 {MAX_SPLAT_BYTES} bytes; broadcast a smaller constant",
                text.line(),
                Quoted(&result.name)
            );
            bytes = bytes.repeat(count);
        }
        require!(
            bytes.len() == needed,
            Invalid,
            "line {}: the constant {} takes {needed} bytes, but has {}",
            text.line(),
            Quoted(&result.name),
            bytes.len()
        );
        Ok(packed_if_int4(element, bytes.into()))
    }
}

/// MLIR gives each INT4 a byte.
fn packed_if_int4(element: &Element, bytes: Bytes) -> Bytes {
    if *element != Element::Tensor(DType::Int4) {
        return bytes;
    }
    Value::from_checked(DType::Int4, &[bytes.len()], bytes).to_binding()
}
