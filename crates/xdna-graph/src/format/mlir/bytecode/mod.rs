//! Reads one function of the TOSA dialect from MLIR bytecode.
//!
//! MLIR's own reader is not used: it opens only the operators of its own release, and it is not
//! meant for files that may be hostile.

mod entries;
mod input;
mod operations;
mod tables;

use std::collections::HashMap;

use bytes::Bytes;
use input::Input;
use operations::Operation;
pub(in crate::format) use tables::MAGIC;
use tables::{Entry, Tables};

use super::attributes::check_is_a_note;
use super::constants::Constants;
use super::module::choose_name;
use super::operator_name;
use super::types::Type;
use crate::Quoted;
use crate::error::{Result, refusal, require};
use crate::format::source::{
    Declaration, Element, Source, Statement, attributes_of, is_supported, unsupported,
};

/// Reads the function of this name; or else the only one, or `main`.
pub(in crate::format) fn read(file: &Bytes, wanted: Option<&str>) -> Result<Source> {
    let tables = &Tables::read(file)?;
    let mut functions = tables.block(tables.operations)?.operations;
    if let [module] = &functions[..]
        && is(module, "builtin", "module")
    {
        functions = tables.body(module)?.operations;
    }
    functions.retain(|operation| is(operation, "func", "func"));
    let headings = functions.iter().map(|function| heading(tables, function.properties));
    let (names, arguments): (Vec<_>, Vec<_>) = headings.collect::<Result<_>>()?;
    let chosen = choose_name(&names, wanted)?;

    let (source, constants, known) = Default::default();
    let mut reader = Reader { file, tables, source, constants, known };
    reader.function(&functions[chosen], arguments[chosen])?;
    Ok(reader.source)
}

fn is(operation: &Operation, dialect: &str, name: &str) -> bool {
    (operation.name.dialect, operation.name.name) == (dialect, name)
}

fn optional<'a>(tables: &Tables<'a>, properties: &mut Input) -> Result<Option<Entry<'a>>> {
    let (index, is_there) = properties.flagged()?;
    is_there.then(|| properties.entry_at(&tables.attributes, index, "an attribute")).transpose()
}

/// A function's name, and the attributes of its arguments.
fn heading<'a>(tables: &Tables<'a>, mut properties: Input) -> Result<(&'a str, Option<Entry<'a>>)> {
    let arguments = optional(tables, &mut properties)?;
    for _ in ["function_type", "no_inline", "res_attrs"] {
        properties.index()?;
    }
    Ok((tables.string(tables.next_attribute(&mut properties)?)?, arguments))
}

struct Reader<'r, 'a> {
    file: &'a Bytes,
    tables: &'r Tables<'a>,
    /// Its declarations are in the order of the function's values.
    source: Source,
    constants: Constants<'a>,
    /// By where they are in the file, since many operators may share one.
    known: HashMap<(*const u8, Type), Bytes>,
}

impl<'a> Reader<'_, 'a> {
    fn declare(&mut self, name: String, stated: Entry<'a>) -> Result<usize> {
        let (element, shape) = self.tables.value_type(stated)?;
        Ok(self.source.declare(Declaration { name, element, shape, data: Bytes::new() }))
    }

    fn function(&mut self, function: &Operation<'a>, notes: Option<Entry<'a>>) -> Result<()> {
        let tables = self.tables;
        let body = tables.body(function)?;
        let notes = notes.map(|notes| tables.array(notes)).transpose()?.unwrap_or_default();
        for (index, &stated) in body.arguments.iter().enumerate() {
            let notes = notes.get(index).map(|&notes| tables.dictionary(notes)).transpose()?;
            let name = match notes.iter().flatten().find(|note| note.0 == "tosa.tensor_name") {
                Some(&(_, name)) => tables.string(name)?.into(),
                None => format!("arg{index}"),
            };
            let input = self.declare(name, stated)?;
            self.source.inputs.push(input);
        }
        for operation in &body.operations {
            let defined = self.source.declarations.len();
            let name = format!("%{}", defined - body.arguments.len());
            require!(
                operation.operands.iter().all(|&operand| operand < defined),
                Invalid,
                "{name} reads a value that is not defined before it"
            );
            if is(operation, "func", "return") {
                self.source.outputs.clone_from(&operation.operands);
                return Ok(());
            }
            self.statement(operation, name)?;
        }
        Err(refusal!(Invalid, "the function does not end with `return`"))
    }

    fn statement(&mut self, operation: &Operation<'a>, name: String) -> Result<()> {
        let full_name = format!("{}.{}", operation.name.dialect, operation.name.name);
        let op = operator_name(&full_name).ok_or_else(|| {
            refusal!(Invalid, "{} is not an operator of the TOSA dialect", Quoted(&full_name))
        })?;
        let result = match operation.results[..] {
            [stated] if operation.regions.is_none() => stated,
            _ if is_supported(&op) => {
                return Err(refusal!(Invalid, "{op} has one result, and no region"));
            }
            _ => return Err(unsupported(&op, &name)),
        };
        let result = self.declare(name, result)?;
        let operands = operation.operands.clone();
        let mut statement = Statement { op, attributes: Vec::new(), operands, result, line: None };
        if is_supported(&statement.op) {
            self.attributes(operation, &mut statement).map_err(|error| {
                let name = Quoted(&self.source.declarations[result].name);
                error.within(format_args!("{} {name}", statement.op))
            })?;
        }
        self.source.statements.push(statement);
        Ok(())
    }

    fn attributes(&mut self, operation: &Operation<'a>, statement: &mut Statement) -> Result<()> {
        let (tables, op) = (self.tables, &statement.op);
        let properties = self.properties(operation, op)?.into_iter().map(|entry| (entry, false));
        let notes = operation.attributes.map(|notes| tables.dictionary(notes)).transpose()?;
        let mut entries = properties.chain(notes.into_iter().flatten().map(|entry| (entry, true)));
        if op.starts_with("CONST") {
            let found = entries.find(|((name, _), _)| matches!(*name, "values" | "value"));
            let ((_, values), _) =
                found.ok_or_else(|| refusal!(Invalid, "the attribute values is missing"))?;
            return self.constant(values, statement.result);
        }
        let first = statement.operands.first().unwrap_or(&statement.result);
        let first = &self.source.declarations[*first].element;
        for ((name, value), is_discardable) in entries {
            match attributes_of(op).iter().find(|known| known.0 == name) {
                Some(_) if matches!(first, Element::Other(_)) => {}
                Some(&(name, kind)) => {
                    statement.attributes.push((name, tables.attribute(value, kind, first)?));
                }
                None => check_is_a_note(name, is_discardable, op)?,
            }
        }
        Ok(())
    }

    /// They are stored without their names, in the alphabetical order of those.
    fn properties(&self, operation: &Operation<'a>, op: &str) -> Result<Vec<(&'a str, Entry<'a>)>> {
        let (tables, mut stored) = (self.tables, operation.properties);
        if stored.rest.is_empty() {
            return Ok(Vec::new());
        }
        if !operation.name.is_registered {
            return tables.dictionary(tables.next_attribute(&mut stored)?);
        }
        let mut names = Vec::from_iter(attributes_of(op).iter().map(|known| known.0));
        names.extend(op.starts_with("CONST").then_some("values"));
        names.sort_unstable();
        let mut found = Vec::new();
        for name in names {
            let has_default = matches!(name, "nan_mode" | "local_bound") || op == "CAST";
            let value = if has_default {
                optional(tables, &mut stored)?
            } else {
                Some(tables.next_attribute(&mut stored)?)
            };
            found.extend(value.map(|value| (name, value)));
        }
        require!(
            stored.rest.is_empty(),
            Unsupported,
            "it has attributes that TOSA 1.0 lacks; print the file as text with the `mlir-opt` of \
             the release that wrote it"
        );
        Ok(found)
    }

    fn constant(&mut self, values: Entry<'a>, result: usize) -> Result<()> {
        let (stated, raw) = self.tables.constant(values)?;
        let declared = &mut self.source.declarations[result];
        require!(
            (&stated.0, &stated.1) == (&declared.element, &declared.shape),
            Invalid,
            "its values are not of the type of its result"
        );
        let key = (raw.as_ptr(), stated);
        declared.data = match self.known.get(&key) {
            Some(data) => data.clone(),
            None => self.constants.expand(self.file.slice_ref(raw), declared)?,
        };
        self.known.insert(key, declared.data.clone());
        Ok(())
    }
}
