//! Types in MLIR text, and the aliases that stand for them.

use std::collections::HashMap;

use super::cursor::Cursor;
use super::values::integer;
use crate::error::{Result, require};
use crate::format::source::{Element, UNRANKED, check_count};
use crate::limits::MAX_RANK;
use crate::{DType, Quoted};

/// What a value holds, and its dimensions.
pub(super) type Type = (Element, Vec<i64>);

pub(super) fn element(name: &str) -> Element {
    Element::Tensor(match name {
        "i1" => DType::Bool,
        "i8" | "si8" => DType::Int8,
        "i16" | "si16" => DType::Int16,
        "i32" | "si32" => DType::Int32,
        "i4" | "si4" => DType::Int4,
        "i48" | "si48" => DType::Int48,
        "i64" | "si64" => DType::Int64,
        "f8E4M3FN" => DType::Fp8E4M3,
        "f8E5M2" => DType::Fp8E5M2,
        "bf16" => DType::Bf16,
        "f16" => DType::Fp16,
        "f32" => DType::Fp32,
        "f64" => DType::Fp64,
        "index" => return Element::Shape,
        _ => return Element::Other(Quoted(name).to_string()),
    })
}

/// Each is resolved where it is defined, so none can lead back to itself.
#[derive(Default)]
pub(super) struct Aliases<'a> {
    types: HashMap<&'a str, Type>,
    elements: HashMap<&'a str, Element>,
}

impl<'a> Aliases<'a> {
    /// Reads any run of lines such as `!t = tensor<2xf32>` and `#loc1 = loc("model.py":3:0)`.
    /// Those of attributes only say where operators came from, and are passed over.
    pub fn read(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        while let Some(sigil) = ["#", "!"].into_iter().find(|sigil| text.take(sigil)) {
            let name = text.word()?;
            text.expect("=")?;
            let value = text.skip_value()?;
            if sigil == "#" {
                continue;
            }
            if let Ok(whole) = self.value_type(&mut value.clone()) {
                // Each use takes a copy.
                require!(
                    whole.1.len() <= MAX_RANK,
                    TooLarge,
                    "rank is past the limit of {MAX_RANK}"
                );
                self.types.insert(name, whole);
            } else {
                self.elements.insert(name, self.element(value));
            }
            check_count("type aliases", self.types.len() + self.elements.len())?;
        }
        Ok(())
    }

    /// `tensor<2x3xbf16>`, `!tosa.shape<2>`, or an alias of one.
    pub fn value_type(&self, text: &mut Cursor) -> Result<Type> {
        let mut start = *text;
        if text.take("!tosa.shape") {
            text.expect("<")?;
            let entries = integer(text)?;
            text.expect(">")?;
            return Ok((Element::Shape, vec![entries]));
        }
        if text.take("!") {
            let known = self.types.get(text.word()?).cloned();
            return known.ok_or_else(|| start.expected("a tensor type, or an alias of one"));
        }
        if !text.take("tensor") {
            return Err(text.expected("a tensor type"));
        }
        text.expect("<")?;
        let mut rest = text.skip_item()?.peek().trim_end();
        let mut shape = Vec::new();
        while let Some((extent, after)) = rest.split_once('x') {
            let extent = match extent.trim() {
                "?" => -1,
                "*" => UNRANKED[0],
                digits if digits.starts_with(|first: char| first.is_ascii_digit()) => {
                    digits.parse().map_err(|_| text.expected("a dimension below 2^63"))?
                }
                _ => break,
            };
            shape.push(extent);
            rest = after;
        }
        text.expect(">")?;
        Ok((self.element(Cursor::new(rest)), shape))
    }

    /// A quantised type is the integer that stores it: TOSA's operators state their own scales.
    fn element(&self, mut text: Cursor) -> Element {
        let whole = text.peek().trim_end();
        if text.take("!quant.uniform") && text.take("<") {
            return element(text.word().unwrap_or(whole));
        }
        let alias = whole.strip_prefix('!').and_then(|name| self.elements.get(name));
        alias.cloned().unwrap_or_else(|| element(whole))
    }
}
