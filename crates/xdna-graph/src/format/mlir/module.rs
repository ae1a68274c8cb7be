//! What surrounds a function's body in MLIR text: the module, and the other functions.

use super::attributes::{Dictionary, attributes, find};
use super::cursor::Cursor;
use super::types::Aliases;
use crate::Quoted;
use crate::error::{Result, refusal, require};

/// The most names of functions that a message lists.
const LISTED: usize = 16;

/// Reads up to the resources that may end a file. Gives the text from the start of the function
/// that is `wanted`, or else the only one, or else `main`.
pub(super) fn choose<'a>(
    text: &mut Cursor<'a>,
    aliases: &mut Aliases<'a>,
    wanted: Option<&str>,
    read: impl Fn(&mut Cursor<'a>, &Aliases<'a>) -> Result<()>,
) -> Result<Cursor<'a>> {
    aliases.read(text)?;
    let module = open_module(text)?;
    let mut functions = Vec::new();
    while functions.is_empty() || text.peek().trim_start_matches('"').starts_with("func.func") {
        let start = *text;
        // Only reading a function shows where its brackets went wrong.
        let name = skip_function(text)
            .or_else(|error| read(&mut start.clone(), aliases).and(Err(error)))?;
        functions.push((name, start));
        aliases.read(text)?;
    }
    let closed = match module {
        Some(Syntax::Generic) => close_generic(text),
        Some(Syntax::Custom) => close_custom(text),
        None => Ok(()),
    };
    let names = Vec::from_iter(functions.iter().map(|function| function.0));
    let start = functions[choose_name(&names, wanted)?].1;
    closed.or_else(|error| read(&mut start.clone(), aliases).and(Err(error)))?;
    aliases.read(text)?;
    Ok(start)
}

/// The place among `names` of the one that is `wanted`, or else of the only one, or else of `main`.
pub(super) fn choose_name(names: &[&str], wanted: Option<&str>) -> Result<usize> {
    require!(!names.is_empty(), Invalid, "the file has no `func.func`");
    let name = wanted.unwrap_or(if let [only] = names { only } else { "main" });
    names.iter().position(|&other| other == name).ok_or_else(|| {
        let names = names.iter().take(LISTED).map(|name| Quoted(name).to_string());
        refusal!(
            Invalid,
            "there is no function {}; choose among {} with --function",
            Quoted(name),
            Vec::from_iter(names).join(", ")
        )
    })
}

enum Syntax {
    Generic,
    Custom,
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

/// Passes over a function, whatever is in it, and gives its name.
fn skip_function<'a>(text: &mut Cursor<'a>) -> Result<&'a str> {
    if text.take("\"func.func\"") {
        text.skip_group()?;
        let mut entries = attributes(text)?;
        text.skip_group()?;
        entries.extend(close_signature(text)?);
        return find(&entries, "sym_name").map_or(Ok(""), |mut name| name.string());
    }
    let name = open_function(text)?;
    text.skip_group()?;
    if text.take("->") {
        if text.peek().starts_with('(') { text.skip_group() } else { text.skip_value() }?;
    }
    if text.take("attributes") {
        text.skip_group()?;
    }
    // A declaration has no body.
    if text.peek().starts_with('{') && !text.peek().starts_with("{-#") {
        text.skip_group()?;
    }
    text.skip_location()?;
    Ok(name)
}

/// `func.func @name`, in the custom syntax. Gives the name.
pub(super) fn open_function<'a>(text: &mut Cursor<'a>) -> Result<&'a str> {
    if !text.take("func.func") {
        return Err(text.expected("`func.func` (a graph is a TOSA flatbuffer or MLIR text)"));
    }
    let _visibility = text.take("public") || text.take("private") || text.take("nested");
    text.expect("@")?;
    text.word_or_string()
}

/// `() <{...}> ({`, after the name of a module or function.
pub(super) fn open_generic<'a>(text: &mut Cursor<'a>) -> Result<Dictionary<'a>> {
    ["(", ")"].into_iter().try_for_each(|token| text.expect(token))?;
    let properties = attributes(text)?;
    ["(", "{"].into_iter().try_for_each(|token| text.expect(token))?;
    Ok(properties)
}

pub(super) fn close_generic(text: &mut Cursor) -> Result<()> {
    ["}", ")"].into_iter().try_for_each(|token| text.expect(token))?;
    close_signature(text).map(drop)
}

/// `{...} : () -> ()`, after the region of a module or function.
fn close_signature<'a>(text: &mut Cursor<'a>) -> Result<Dictionary<'a>> {
    let entries = attributes(text)?;
    [":", "(", ")", "->", "(", ")"].into_iter().try_for_each(|token| text.expect(token))?;
    text.skip_location()?;
    Ok(entries)
}

pub(super) fn open_custom(text: &mut Cursor) -> Result<()> {
    if text.take("attributes") {
        text.skip_group()?;
    }
    text.expect("{")
}

pub(super) fn close_custom(text: &mut Cursor) -> Result<()> {
    text.expect("}")?;
    text.skip_location()
}
