//! The contents of constants in MLIR.

use std::collections::HashMap;

use bytes::Bytes;

use super::cursor::Cursor;
use super::types::Aliases;
use super::values::push_element;
use crate::error::{Result, refusal, require};
use crate::format::import::tensor_type;
use crate::format::source::{Declaration, Element};
use crate::limits::{MAX_RANK, MAX_SPLAT_BYTES};
use crate::{DType, Quoted, Value};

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
        if element_size(result)?.is_none() {
            return Ok(Bytes::new());
        }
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
        let mut bytes = Vec::new();
        match contents.peek().chars().next() {
            None => {}
            Some('"') => bytes = hexadecimal(&mut contents)?,
            Some('[') => nested(&mut contents, element, shape, &mut bytes)?,
            Some(_) => {
                push_element(&mut contents, element, &mut bytes)?;
                if *element == Element::Tensor(DType::Bool) {
                    bytes[0] *= u8::MAX;
                }
            }
        }
        if !contents.peek().is_empty() {
            return Err(contents.expected("the end of the constant"));
        }
        let line = text.line();
        self.expand(bytes.into(), result).map_err(|error| error.within(format_args!("line {line}")))
    }

    /// The bytes of `result`, from all its elements as MLIR holds them, or from a repeated one.
    pub fn expand(&mut self, mut bytes: Bytes, result: &Declaration) -> Result<Bytes> {
        let Some(element_size) = element_size(result)? else { return Ok(Bytes::new()) };
        let extents = result.shape.iter().map(|&extent| extent.max(0) as usize);
        let count = extents.fold(1, usize::saturating_mul);
        let needed = count.saturating_mul(element_size);
        if result.element == Element::Tensor(DType::Bool) {
            // MLIR packs eight into a byte, and fills the byte of a repeated one.
            if count > 1 && bytes.len() == count.div_ceil(8) {
                return Ok((0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect());
            }
            if *bytes == [u8::MAX] {
                bytes = Bytes::from_static(&[1]);
            }
        }
        if bytes.len() == element_size {
            self.splat_bytes = self.splat_bytes.saturating_add(needed);
            require!(
                self.splat_bytes <= MAX_SPLAT_BYTES,
                TooLarge,
                "with {}, constants of one repeated element pass the limit of {MAX_SPLAT_BYTES} \
                 bytes; broadcast a smaller constant",
                Quoted(&result.name)
            );
            bytes = bytes.repeat(count).into();
        }
        require!(
            bytes.len() == needed,
            Invalid,
            "the constant {} takes {needed} bytes, but has {}",
            Quoted(&result.name),
            bytes.len()
        );
        Ok(packed_if_int4(&result.element, bytes))
    }
}

/// None for a type that the importer refuses, with the name of the operator that reads it.
fn element_size(constant: &Declaration) -> Result<Option<usize>> {
    Ok(match constant.element {
        Element::Other(_) => None,
        Element::Shape => Some(8),
        Element::Tensor(_) => Some(tensor_type(constant)?.0.width().div_ceil(8) as usize),
    })
}

/// MLIR gives each INT4 a byte.
fn packed_if_int4(element: &Element, bytes: Bytes) -> Bytes {
    if *element != Element::Tensor(DType::Int4) {
        return bytes;
    }
    Value::from_checked(DType::Int4, &[bytes.len()], bytes).to_binding()
}
