//! Reads one function of the TOSA dialect from MLIR text.
//!
//! The custom syntax changed between releases (`{axis = 1 : i32}` became `axis(1)`), so no one
//! build of MLIR reads every file. This reader takes both, and the generic syntax.

mod cursor;
mod values;

use std::collections::HashMap;

use bytes::Bytes;
use cursor::Cursor;
use values::{Constants, Type, attribute, value_type};

use super::source::{
    Declaration, Element, Source, Statement, attributes_of, check_count, check_supported,
    checked_name,
};
use crate::Quoted;
use crate::error::{Result, refusal, require};

/// Attributes by name, each with the text of its value.
type Dictionary<'a> = Vec<(&'a str, Cursor<'a>)>;

pub(super) fn read(text: &str) -> Result<Source> {
    let mut reader = Reader::default();
    let text = &mut Cursor::new(text);
    skip_aliases(text)?;
    let module = open_module(text)?;
    reader.function(text)?;
    require!(
        !text.peek().trim_start_matches('"').starts_with("func.func"),
        Unsupported,
        "line {}: a second function is past the limit of 1; inline it, or put it in its own file",
        text.line()
    );
    match module {
        Some(Syntax::Generic) => close_generic(text)?,
        Some(Syntax::Custom) => close_custom(text)?,
        None => {}
    }
    skip_aliases(text)?;
    let mut constants = Constants::default();
    if text.take("{-#") {
        constants.read_resources(text)?;
    }
    if !text.peek().is_empty() {
        return Err(text.expected("the end of the text"));
    }
    for (index, contents) in reader.constants {
        let declaration = &mut reader.source.declarations[index];
        declaration.data = constants.read(contents, declaration)?;
    }
    Ok(reader.source)
}

enum Syntax {
    Generic,
    Custom,
}

/// Passes over lines such as `#loc1 = loc("model.py":3:0)`.
fn skip_aliases(text: &mut Cursor) -> Result<()> {
    while text.take("#") {
        text.word()?;
        text.expect("=")?;
        text.take("#");
        text.word()?;
        text.skip_group()?;
    }
    Ok(())
}

fn open_module(text: &mut Cursor) -> Result<Option<Syntax>> {
    if text.take("\"builtin.module\"") {
        open_generic(text)?;
        return Ok(Some(Syntax::Generic));
    }
    if !text.take("module") && !text.take("builtin.module") {
        return Ok(None);
    }
    if text.take("@") {
        text.word_or_string()?;
    }
    open_custom(text)?;
    Ok(Some(Syntax::Custom))
}

/// `() <{...}> ({`, after the name of a module or function.
fn open_generic<'a>(text: &mut Cursor<'a>) -> Result<Dictionary<'a>> {
    ["(", ")"].into_iter().try_for_each(|token| text.expect(token))?;
    let properties = attributes(text)?;
    ["(", "{"].into_iter().try_for_each(|token| text.expect(token))?;
    Ok(properties)
}

fn close_generic(text: &mut Cursor) -> Result<()> {
    ["}", ")"].into_iter().try_for_each(|token| text.expect(token))?;
    attributes(text)?;
    [":", "(", ")", "->", "(", ")"].into_iter().try_for_each(|token| text.expect(token))?;
    text.skip_location()
}

fn open_custom(text: &mut Cursor) -> Result<()> {
    if text.take("attributes") {
        text.skip_group()?;
    }
    text.expect("{")
}

fn close_custom(text: &mut Cursor) -> Result<()> {
    text.expect("}")?;
    text.skip_location()
}

/// `{name = value, ...}`, if it comes next.
fn dictionary<'a>(text: &mut Cursor<'a>, entries: &mut Dictionary<'a>) -> Result<bool> {
    let found = text.take("{");
    if found {
        text.list("}", |text| {
            let name = text.word_or_string()?;
            text.take("=");
            entries.push((name, text.skip_item()?));
            Ok(())
        })?;
    }
    Ok(found)
}

/// Any run of `<{name = value}>`, `{name = value}`, `name(value)` and `name<value>`.
fn attributes<'a>(text: &mut Cursor<'a>) -> Result<Dictionary<'a>> {
    let mut entries = Vec::new();
    loop {
        if text.take("<") {
            dictionary(text, &mut entries)?;
            text.expect(">")?;
        } else if text.peek().starts_with(|first: char| first.is_ascii_lowercase()) {
            let name = text.word()?;
            let close = if text.take("<") { ">" } else { text.expect("(").map(|()| ")")? };
            entries.push((name, text.skip_item()?));
            text.expect(close)?;
        } else if !dictionary(text, &mut entries)? {
            return Ok(entries);
        }
    }
}

fn find<'a>(entries: &Dictionary<'a>, name: &str) -> Option<Cursor<'a>> {
    entries.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)
}

/// The name that `tosa-translate` keeps among the attributes of an argument, if they come next.
fn tensor_name<'a>(text: &mut Cursor<'a>) -> Result<Option<&'a str>> {
    let mut entries = Vec::new();
    dictionary(text, &mut entries)?;
    find(&entries, "tosa.tensor_name").map(|mut name| name.string()).transpose()
}

/// One type, or several in brackets, each perhaps with attributes.
fn types(text: &mut Cursor) -> Result<Vec<Type>> {
    if !text.take("(") {
        return Ok(vec![value_type(text)?]);
    }
    let mut types = Vec::new();
    text.list(")", |text| {
        types.push(value_type(text)?);
        tensor_name(text).map(drop)
    })?;
    Ok(types)
}

#[derive(Default)]
struct Reader<'a> {
    source: Source,
    values: HashMap<&'a str, usize>,
    /// Constants are read last, as their data may follow the module.
    constants: Vec<(usize, Cursor<'a>)>,
}

impl<'a> Reader<'a> {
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
        if !text.take("func.func") {
            return Err(text.expected("`func.func` (a graph is a TOSA flatbuffer or MLIR text)"));
        }
        let _visibility = text.take("public") || text.take("private");
        text.expect("@")?;
        text.word_or_string()?;
        self.arguments(text)?;
        let results = if text.take("->") { types(text)? } else { Vec::new() };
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
            let input = self.declare(value, text.line(), value_type(text)?)?;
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
            stated = types(text)?;
            text.expect("->")?;
            types(text)?;
        } else {
            while text.take(if stated.is_empty() { ":" } else { "," }) {
                stated.push(value_type(text)?);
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
        let mut start = *text;
        let op = match text.word_or_string()?.strip_prefix("tosa.") {
            Some(op) if op.len() < 64 && op.bytes().all(|byte| byte.is_ascii_graphic()) => {
                op.to_ascii_uppercase()
            }
            _ => return Err(start.expected("an operator of the TOSA dialect")),
        };
        check_supported(&op, value).map_err(|error| error.within(format_args!("line {line}")))?;
        let operands = self.operands(text)?;
        let entries = attributes(text)?;
        text.expect(":")?;
        self.check_types(&operands, &types(text)?, line)?;
        text.expect("->")?;
        let [result_type] = <[Type; 1]>::try_from(types(text)?)
            .map_err(|_| refusal!(Invalid, "line {line}: {op} has one result"))?;
        let result = self.declare(value, line, result_type)?;
        text.skip_location()?;

        let known = attributes_of(&op);
        let is_constant = op.starts_with("CONST");
        if is_constant {
            let contents = find(&entries, "values")
                .ok_or_else(|| refusal!(Invalid, "line {line}: the attribute values is missing"))?;
            self.constants.push((result, contents));
        }
        let first = &self.source.declarations[*operands.first().unwrap_or(&result)].element;
        let mut attributes = Vec::new();
        for &(name, contents) in &entries {
            match known.iter().find(|(key, _)| *key == name) {
                Some(_) if matches!(first, Element::Other(_)) => {}
                Some(&(name, kind)) => attributes.push((name, attribute(contents, kind, first)?)),
                // A name with a dialect's prefix is a note that MLIR lets anyone discard.
                None if name.contains('.') || is_constant => {}
                None => {
                    let name = Quoted(name);
                    return Err(refusal!(
                        Invalid,
                        "line {line}: {op} has no attribute {name} in TOSA 1.0"
                    ));
                }
            }
        }
        let line = Some(line);
        self.source.statements.push(Statement { op, attributes, operands, result, line });
        Ok(())
    }
}
