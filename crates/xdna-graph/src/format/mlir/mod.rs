//! Reads one function of the TOSA dialect from MLIR text, or from [`bytecode`].
//!
//! The custom syntax changed between releases (`{axis = 1 : i32}` became `axis(1)`), so no one
//! build of MLIR reads every file. This reader takes both, and the generic syntax.

mod attributes;
pub(super) mod bytecode;
mod constants;
mod cursor;
mod module;
mod types;
mod values;

use std::collections::HashMap;

use attributes::{Dictionary, attributes, check_is_a_note, dictionary, find};
use bytes::Bytes;
use constants::Constants;
use cursor::Cursor;
use module::{close_custom, close_generic, open_custom, open_function, open_generic};
use types::{Aliases, Type};
use values::attribute;

use super::source::{
    Attribute, Declaration, Element, Source, Statement, attributes_of, check_count, checked_name,
    is_supported, unsupported,
};
use crate::Quoted;
use crate::error::{Result, refusal, require};

/// Reads the function of this name; or else the only one, or `main`.
pub(super) fn read(text: &str, function: Option<&str>) -> Result<Source> {
    let (text, mut aliases) = (&mut Cursor::new(text), Aliases::default());
    let try_reading = |text: &mut _, aliases: &_| Reader::new(aliases).function(text);
    let mut start = module::choose(text, &mut aliases, function, try_reading)?;
    let mut reader = Reader::new(&aliases);
    reader.function(&mut start)?;
    let mut constants = Constants::default();
    if text.take("{-#") {
        constants.read_resources(text)?;
    }
    if !text.peek().is_empty() {
        return Err(text.expected("the end of the text"));
    }
    for (index, contents) in reader.constants {
        let declaration = &mut reader.source.declarations[index];
        declaration.data = constants.read(contents, declaration, &aliases)?;
    }
    Ok(reader.source)
}

/// TOSA's name for an operation.
fn operator_name(name: &str) -> Option<String> {
    match (name, name.strip_prefix("tosa.")) {
        ("arith.constant", _) => Some("CONST".into()),
        // These change only what MLIR knows of a tensor.
        ("tensor.cast" | "quant.scast", _) => Some("IDENTITY".into()),
        (_, Some(op)) if op.len() < 64 && op.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Some(op.to_ascii_uppercase())
        }
        _ => None,
    }
}

/// The name that `tosa-translate` keeps among the attributes of an argument, if they come next.
fn tensor_name<'a>(text: &mut Cursor<'a>) -> Result<Option<&'a str>> {
    let entries = dictionary(text)?.unwrap_or_default();
    find(&entries, "tosa.tensor_name").map(|mut name| name.string()).transpose()
}

struct Reader<'r, 'a> {
    aliases: &'r Aliases<'a>,
    source: Source,
    values: HashMap<&'a str, usize>,
    /// Constants are read last, as their data may follow the module.
    constants: Vec<(usize, Cursor<'a>)>,
}

impl<'r, 'a> Reader<'r, 'a> {
    fn new(aliases: &'r Aliases<'a>) -> Self {
        let (source, values, constants) = Default::default();
        Self { aliases, source, values, constants }
    }

    /// One type, or several in brackets, each perhaps with attributes.
    fn types(&self, text: &mut Cursor) -> Result<Vec<Type>> {
        if !text.take("(") {
            return Ok(vec![self.aliases.value_type(text)?]);
        }
        let mut types = Vec::new();
        text.list(")", |text| {
            types.push(self.aliases.value_type(text)?);
            tensor_name(text).map(drop)
        })?;
        Ok(types)
    }

    fn declare(&mut self, value: &'a str, line: usize, (element, shape): Type) -> Result<usize> {
        check_count("tensors", self.values.len() + 1)?;
        checked_name(value.as_bytes())?;
        let numbered = value.starts_with(|first: char| first.is_ascii_digit());
        let name = if numbered { format!("%{value}") } else { value.into() };
        let index = self.source.declare(Declaration { name, element, shape, data: Bytes::new() });
        let earlier = self.values.insert(value, index);
        require!(earlier.is_none(), Invalid, "line {line}: {} is defined twice", Quoted(value));
        Ok(index)
    }

    fn function(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        if text.take("\"func.func\"") {
            let properties = open_generic(text)?;
            if text.take("^") {
                text.word()?;
                self.arguments(text)?;
                text.expect(":")?;
            }
            if let Some(mut lists) = find(&properties, "arg_attrs") {
                let mut inputs = 0..self.source.inputs.len();
                lists.expect("[")?;
                lists.list("]", |text| self.name_input(inputs.next(), text))?;
            }
            self.body(text)?;
            return close_generic(text);
        }
        open_function(text)?;
        self.arguments(text)?;
        let results = if text.take("->") { self.types(text)? } else { Vec::new() };
        open_custom(text)?;
        let line = self.body(text)?;
        self.check_types(&self.source.outputs, &results, line)?;
        close_custom(text)
    }

    fn arguments(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        if !text.take("(") {
            return Ok(());
        }
        text.list(")", |text| {
            text.expect("%")?;
            let value = text.literal()?;
            text.expect(":")?;
            let input = self.declare(value, text.line(), self.aliases.value_type(text)?)?;
            self.source.inputs.push(input);
            self.name_input(Some(input), text)?;
            text.skip_location()
        })
    }

    fn name_input(&mut self, input: Option<usize>, text: &mut Cursor<'a>) -> Result<()> {
        if let (Some(input), Some(name)) = (input, tensor_name(text)?) {
            self.source.declarations[input].name = checked_name(name.as_bytes())?.into();
        }
        Ok(())
    }

    /// Reads operators up to and including the return, and gives the return's line.
    fn body(&mut self, text: &mut Cursor<'a>) -> Result<usize> {
        while text.take("%") {
            self.statement(text)?;
        }
        let line = text.line();
        let generic = text.take("\"func.return\"");
        if !generic && !text.take("return") && !text.take("func.return") {
            return Err(text.expected("an operator with a result, or `return`"));
        }
        self.source.outputs = self.operands(text)?;
        check_count("outputs", self.source.outputs.len())?;
        let mut stated = Vec::new();
        if generic {
            text.expect(":")?;
            stated = self.types(text)?;
            text.expect("->")?;
            self.types(text)?;
        } else {
            while text.take(if stated.is_empty() { ":" } else { "," }) {
                stated.push(self.aliases.value_type(text)?);
            }
        }
        self.check_types(&self.source.outputs, &stated, line)?;
        text.skip_location()?;
        Ok(line)
    }

    fn operands(&self, text: &mut Cursor<'a>) -> Result<Vec<usize>> {
        let bracketed = text.take("(");
        let mut operands = Vec::new();
        while text.peek().starts_with('%') {
            let mut start = *text;
            text.expect("%")?;
            let operand = self.values.get(text.literal()?);
            operands.push(*operand.ok_or_else(|| start.expected("a value that is defined above"))?);
            if !text.take(",") {
                break;
            }
        }
        if bracketed {
            text.expect(")")?;
        }
        Ok(operands)
    }

    fn check_types(&self, values: &[usize], stated: &[Type], line: usize) -> Result<()> {
        let (given, types) = (values.len(), stated.len());
        require!(
            given == types,
            Invalid,
            "line {line}: there are {given} values, but {types} types"
        );
        for (&value, (element, shape)) in values.iter().zip(stated) {
            let declared = &self.source.declarations[value];
            require!(
                (&declared.element, &declared.shape) == (element, shape),
                Invalid,
                "line {line}: {} is used with a type other than the one that it was defined with",
                Quoted(&declared.name)
            );
        }
        Ok(())
    }

    /// `%result = tosa.name operands attributes : (types) -> type`, from after the `%`.
    fn statement(&mut self, text: &mut Cursor<'a>) -> Result<()> {
        let (line, value) = (text.line(), text.literal()?);
        // Only operators that we refuse have several results.
        while text.take(":") || text.take(",") && text.take("%") {
            text.literal()?;
        }
        text.expect("=")?;
        let (mut start, is_generic) = (*text, text.peek().starts_with('"'));
        let name = text.word_or_string()?;
        let op =
            operator_name(name).ok_or_else(|| start.expected("an operator of the TOSA dialect"))?;
        let on_line = |error: crate::Error| error.within(format_args!("line {line}"));
        let parts = match name {
            "arith.constant" if !is_generic => self.constant(text),
            _ => self.parts(text, &op, line),
        };
        let Parts { operands, entries, contents, result } = parts
            .map_err(|e| if is_supported(&op) { e } else { on_line(unsupported(&op, value)) })?;
        let result = self.declare(value, line, result)?;
        text.skip_location()?;

        let mut attributes = Vec::new();
        if op.starts_with("CONST") && is_supported(&op) {
            let contents = contents
                .ok_or_else(|| on_line(refusal!(Invalid, "the attribute values is missing")))?;
            self.constants.push((result, contents));
        } else if is_supported(&op) {
            let first = &self.source.declarations[*operands.first().unwrap_or(&result)].element;
            attributes = self.known_attributes(&op, &entries, first, line)?;
        }
        let line = Some(line);
        self.source.statements.push(Statement { op, attributes, operands, result, line });
        Ok(())
    }

    /// `operands attributes : (types) -> type`, or a cast's `operand : type to type`.
    fn parts(&self, text: &mut Cursor<'a>, op: &str, line: usize) -> Result<Parts<'a>> {
        let (operands, entries) = (self.operands(text)?, attributes(text)?);
        text.expect(":")?;
        self.check_types(&operands, &self.types(text)?, line)?;
        if !text.take("to") {
            text.expect("->")?;
        }
        let [result] = <[Type; 1]>::try_from(self.types(text)?)
            .map_err(|_| refusal!(Invalid, "line {line}: {op} has one result"))?;
        // `arith.constant` and TOSA 0.80 have the singular.
        let contents = find(&entries, "values").or_else(|| find(&entries, "value"));
        Ok(Parts { operands, entries, contents, result })
    }

    /// `dense<...> : type`, as `arith.constant` has it.
    fn constant(&self, text: &mut Cursor<'a>) -> Result<Parts<'a>> {
        let entries = dictionary(text)?.unwrap_or_default();
        let contents = text.skip_value()?;
        let mut rest = contents;
        rest.word()?;
        if rest.peek().starts_with('<') {
            rest.skip_group()?;
        }
        rest.expect(":")?;
        let result = self.aliases.value_type(&mut rest)?;
        Ok(Parts { operands: Vec::new(), entries, contents: Some(contents), result })
    }

    /// Those that `op` has. `first` is what its first operand holds.
    fn known_attributes(
        &self,
        op: &str,
        entries: &Dictionary<'a>,
        first: &Element,
        line: usize,
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let mut found = Vec::new();
        for entry in entries {
            match attributes_of(op).iter().find(|(name, _)| *name == entry.name) {
                Some(_) if matches!(first, Element::Other(_)) => {}
                Some(&(name, kind)) => {
                    found.push((name, attribute(entry.value, kind, first)?));
                }
                None => check_is_a_note(entry.name, entry.is_discardable, op)
                    .map_err(|error| error.within(format_args!("line {line}")))?,
            }
        }
        Ok(found)
    }
}

/// What follows an operator's name.
struct Parts<'a> {
    operands: Vec<usize>,
    entries: Dictionary<'a>,
    /// A constant's elements.
    contents: Option<Cursor<'a>>,
    result: Type,
}
