//! Lists of attributes in MLIR text, and which of them may be ignored.

use super::cursor::Cursor;
use crate::Quoted;
use crate::error::{Result, require};
use crate::format::source::attributes_of;

pub(super) struct Entry<'a> {
    pub name: &'a str,
    pub value: Cursor<'a>,
    /// Whether it stands in plain braces, where MLIR lets anyone leave a note.
    pub is_discardable: bool,
}

pub(super) type Dictionary<'a> = Vec<Entry<'a>>;

/// What TOSA 0.80 had as attributes, and 1.0 has as operands or under other names.
const OF_TOSA_0_80: &[&str] = &[
    "double_round",
    "input_zp",
    "max_fp",
    "max_int",
    "min_fp",
    "min_int",
    "multiplier",
    "new_shape",
    "output_zp",
    "quantization_info",
    "shift",
    "size",
    "start",
];

/// `{name = value, ...}`, if it comes next.
pub(super) fn dictionary<'a>(text: &mut Cursor<'a>) -> Result<Option<Dictionary<'a>>> {
    if !text.take("{") {
        return Ok(None);
    }
    let mut entries = Vec::new();
    text.list("}", |text| {
        let name = text.word_or_string()?;
        text.take("=");
        entries.push(Entry { name, value: text.skip_item()?, is_discardable: true });
        Ok(())
    })?;
    Ok(Some(entries))
}

/// Any run of `<{name = value}>`, `{name = value}`, `name(value)` and `name<value>`.
pub(super) fn attributes<'a>(text: &mut Cursor<'a>) -> Result<Dictionary<'a>> {
    let mut entries = Vec::new();
    loop {
        if text.take("<") {
            let properties = dictionary(text)?.into_iter().flatten();
            entries.extend(properties.map(|entry| Entry { is_discardable: false, ..entry }));
            text.expect(">")?;
        } else if text.peek().starts_with(|first: char| first.is_ascii_lowercase()) {
            let name = text.word()?;
            let close = if text.take("<") { ">" } else { text.expect("(").map(|()| ")")? };
            entries.push(Entry { name, value: text.skip_item()?, is_discardable: false });
            text.expect(close)?;
        } else if let Some(more) = dictionary(text)? {
            entries.extend(more);
        } else {
            return Ok(entries);
        }
    }
}

pub(super) fn find<'a>(entries: &Dictionary<'a>, name: &str) -> Option<Cursor<'a>> {
    entries.iter().find(|entry| entry.name == name).map(|entry| entry.value)
}

/// Refuses an attribute that `op` does not have, unless ignoring it can change nothing: it is
/// no attribute of another operator or release, and no slip of the pen.
pub(super) fn check_is_a_note(name: &str, is_discardable: bool, op: &str) -> Result<()> {
    let quoted = Quoted(name);
    require!(
        !OF_TOSA_0_80.contains(&name),
        Unsupported,
        "the attribute {quoted} of {op} belongs to TOSA 0.80; export the model again, with a \
         converter that writes TOSA 1.0"
    );
    let is_near = |known: &str| {
        known.len().abs_diff(name.len()) <= 1 && strsim::damerau_levenshtein(known, name) <= 1
    };
    let mut of_others = crate::OPERATORS.iter().flat_map(|other| attributes_of(other.name()));
    let has_meaning = attributes_of(op).iter().any(|&(known, _)| is_near(known))
        || of_others.any(|&(known, _)| known == name);
    require!(
        name.contains('.') || is_discardable && !has_meaning,
        Invalid,
        "{op} has no attribute {quoted} in TOSA 1.0"
    );
    Ok(())
}
