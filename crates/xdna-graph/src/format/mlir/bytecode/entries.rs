//! Attributes and types in MLIR bytecode. The codes are those of MLIR's `BuiltinDialectBytecode.td`
//! and `QuantDialectBytecode.td`.

use super::super::cursor::Cursor;
use super::super::types::{Aliases, Type, element};
use super::super::values;
use super::input::Input;
use super::tables::{Entry, Tables};
use crate::error::{Result, require};
use crate::format::source::{Attribute, Element, Kind, UNRANKED, checked_name};
use crate::limits::{MAX_BYTECODE_ATTRIBUTES, MAX_OPERATORS, MAX_RANK};

const ARRAY: u64 = 0;
const DICTIONARY: u64 = 1;
const STRING: u64 = 2;
const TYPE: u64 = 6;
const INTEGER: u64 = 8;
const FLOAT: u64 = 9;
const DENSE_RESOURCE: u64 = 16;
const DENSE_ARRAY: u64 = 17;
const DENSE_ELEMENTS: u64 = 18;

const INTEGER_TYPE: u64 = 0;
const RANKED_TENSOR: u64 = 13;
const UNRANKED_TENSOR: u64 = 18;
/// Release 22 still spells the FP8 types as text.
const NAMED_TYPES: [(u64, &str); 7] = [
    (1, "index"),
    (3, "bf16"),
    (4, "f16"),
    (5, "f32"),
    (6, "f64"),
    (22, "f8E5M2"),
    (24, "f8E4M3FN"),
];
/// With one scale, one along an axis, or one to a block.
const UNIFORM_QUANTISED: [u64; 3] = [4, 5, 6];

impl<'a> Entry<'a> {
    fn text(&self) -> Result<&'a str> {
        checked_name(self.contents.rest).map(|text| text.trim_end_matches('\0'))
    }

    /// The code and the fields of a built-in attribute or type, whose code must be among `codes`.
    fn builtin(&self, codes: &[u64], what: &str) -> Result<(u64, Input<'a>)> {
        let mut fields = self.contents;
        let code = fields.number()?;
        let fits = self.is_encoded && self.dialect == "builtin" && codes.contains(&code);
        if fits { Ok((code, fields)) } else { Err(self.contents.expected(what)) }
    }
}

impl<'a> Tables<'a> {
    pub fn next_attribute(&self, input: &mut Input) -> Result<Entry<'a>> {
        input.entry_of(&self.attributes, "an attribute")
    }

    pub fn next_type(&self, input: &mut Input) -> Result<Entry<'a>> {
        input.entry_of(&self.types, "a type")
    }

    pub fn string(&self, entry: Entry<'a>) -> Result<&'a str> {
        let (_, mut fields) = entry.builtin(&[STRING], "a string")?;
        checked_name(fields.entry_of(&self.strings, "a string")?)
    }

    pub fn array(&self, entry: Entry<'a>) -> Result<Vec<Entry<'a>>> {
        let (_, mut fields) = entry.builtin(&[ARRAY], "an array")?;
        fields.list(MAX_OPERATORS, |fields| self.next_attribute(fields))
    }

    pub fn dictionary(&self, entry: Entry<'a>) -> Result<Vec<(&'a str, Entry<'a>)>> {
        let (_, mut fields) = entry.builtin(&[DICTIONARY], "a dictionary")?;
        fields.list(MAX_BYTECODE_ATTRIBUTES, |fields| {
            Ok((self.string(self.next_attribute(fields)?)?, self.next_attribute(fields)?))
        })
    }

    /// An element type, as a text file spells it.
    fn type_name(&self, entry: Entry<'a>) -> Result<String> {
        if !entry.is_encoded {
            return entry.text().map(Into::into);
        }
        let mut fields = entry.contents;
        let code = fields.number()?;
        let named = NAMED_TYPES.iter().find(|named| named.0 == code);
        Ok(match (entry.dialect, named) {
            ("builtin", Some((_, name))) => (*name).into(),
            ("builtin", None) if code == INTEGER_TYPE => {
                let both = fields.index()?;
                format!("{}{}", ["i", "si", "ui", "?"][both & 3], both >> 2)
            }
            ("quant", _) if UNIFORM_QUANTISED.contains(&code) => {
                let is_signed = fields.number()? & 1 == 1;
                let storage = self.next_type(&mut fields)?;
                let (_, mut storage) = storage.builtin(&[INTEGER_TYPE], "an integer type")?;
                format!("{}{}", if is_signed { "i" } else { "u" }, storage.index()? >> 2)
            }
            (dialect, _) => format!("{dialect} type {code}"),
        })
    }

    fn next_element(&self, input: &mut Input) -> Result<Element> {
        Ok(element(&self.type_name(self.next_type(input)?)?))
    }

    pub fn value_type(&self, entry: Entry<'a>) -> Result<Type> {
        if !entry.is_encoded {
            return Aliases::default().value_type(&mut Cursor::new(entry.text()?));
        }
        let (code, mut fields) =
            entry.builtin(&[RANKED_TENSOR, UNRANKED_TENSOR], "a tensor type")?;
        let shape = match code {
            RANKED_TENSOR => {
                let rank = fields.clone().index()?;
                require!(rank <= MAX_RANK, TooLarge, "rank is past the limit of {MAX_RANK}");
                fields.list(MAX_RANK, |fields| Ok(fields.signed()?.max(-1)))?
            }
            _ => UNRANKED.into(),
        };
        Ok((self.next_element(&mut fields)?, shape))
    }

    /// The type of a number, and its bits, sign-extended.
    fn number(&self, entry: Entry<'a>) -> Result<(Element, i64)> {
        let (_, mut fields) = entry.builtin(&[INTEGER, FLOAT], "a number")?;
        let element = self.next_element(&mut fields)?;
        let width = if let Element::Tensor(dtype) = element { dtype.width() } else { 64 };
        let bits = if width <= 8 { fields.byte()?.into() } else { fields.signed()? };
        Ok((element, if width == 1 { bits } else { bits << (64 - width) >> (64 - width) }))
    }

    /// An attribute's value. `operand` is what the operator's first operand holds.
    pub fn attribute(&self, entry: Entry<'a>, kind: Kind, operand: &Element) -> Result<Attribute> {
        let of_text = |text: &str| values::attribute(Cursor::new(text), kind, operand);
        if !entry.is_encoded {
            return of_text(entry.text()?);
        }
        match kind {
            Kind::Flag | Kind::Integer => Ok(Attribute::Integer(self.number(entry)?.1)),
            Kind::Cases(_) => Ok(Attribute::Word(self.string(entry)?.into())),
            Kind::Type => {
                let (_, mut fields) = entry.builtin(&[TYPE], "a type")?;
                of_text(&self.type_name(self.next_type(&mut fields)?)?)
            }
            Kind::Element => match self.number(entry)? {
                (Element::Tensor(dtype), bits) if *operand == Element::Tensor(dtype) => {
                    let bytes = &bits.to_le_bytes()[..dtype.width().div_ceil(8) as usize];
                    Ok(Attribute::Element(bytes.to_vec().into()))
                }
                _ => Err(entry.contents.expected("a number of the operand's type")),
            },
            Kind::Integers => {
                let (_, mut fields) = entry.builtin(&[DENSE_ARRAY], "an array of integers")?;
                let (_type, count, data) = (fields.index()?, fields.index()?, fields.blob()?.rest);
                let values = match data.len().checked_div(count) {
                    _ if data.len() > 8 * MAX_RANK => None,
                    None => Some(Vec::new()),
                    Some(4) => Some(integers(data, |bytes| i32::from_le_bytes(bytes).into())),
                    Some(8) => Some(integers(data, i64::from_le_bytes)),
                    Some(_) => None,
                };
                let expected = || fields.expected(&format!("at most {MAX_RANK} integers"));
                values.map(Attribute::Integers).ok_or_else(expected)
            }
        }
    }

    /// The type of a constant and its bytes, as MLIR holds them.
    pub fn constant(&self, entry: Entry<'a>) -> Result<(Type, &'a [u8])> {
        let (code, mut fields) = entry.builtin(&[DENSE_ELEMENTS, DENSE_RESOURCE], "a constant")?;
        let stated = self.value_type(self.next_type(&mut fields)?)?;
        if code == DENSE_ELEMENTS {
            return Ok((stated, fields.blob()?.rest));
        }
        let mut blob = fields.entry_of(&self.resources, "a resource")?;
        require!(!blob.rest.is_empty(), Invalid, "its resource is missing; write without eliding");
        let (_alignment, size) = (blob.index()?, blob.index()?);
        let _padding = blob.take(blob.rest.len().saturating_sub(size))?;
        Ok((stated, blob.take(size)?.rest))
    }
}

fn integers<const N: usize>(data: &[u8], decode: fn([u8; N]) -> i64) -> Vec<i64> {
    data.as_chunks().0.iter().copied().map(decode).collect()
}
