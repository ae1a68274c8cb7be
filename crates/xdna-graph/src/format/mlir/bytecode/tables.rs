//! The tables of an MLIR bytecode file, into which its operations point.

use super::input::Input;
use crate::error::{Result, require};
use crate::format::source::checked_name;
use crate::limits::MAX_BYTECODE_ENTRIES;

pub(in crate::format) const MAGIC: &[u8] = b"ML\xefR";

// The sections' identifiers.
const STRINGS: usize = 0;
const DIALECTS: usize = 1;
const ENTRIES: usize = 2;
const ENTRY_SIZES: usize = 3;
const OPERATIONS: usize = 4;
const RESOURCES: usize = 5;
const RESOURCE_SIZES: usize = 6;
const PROPERTIES: usize = 8;

/// An attribute or a type.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub dialect: &'a str,
    /// If not, it is spelt as in a text file.
    pub is_encoded: bool,
    pub contents: Input<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct OperationName<'a> {
    pub dialect: &'a str,
    pub name: &'a str,
    /// Whether the writer knew the operation, and so stored its properties without their names.
    pub is_registered: bool,
}

#[derive(Default)]
pub(super) struct Tables<'a> {
    pub strings: Vec<&'a [u8]>,
    dialects: Vec<&'a str>,
    pub names: Vec<OperationName<'a>>,
    pub attributes: Vec<Entry<'a>>,
    pub types: Vec<Entry<'a>>,
    pub properties: Vec<Input<'a>>,
    /// Each is empty if it was left out.
    pub resources: Vec<Input<'a>>,
    pub operations: Input<'a>,
}

impl<'a> Tables<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self> {
        let mut input = Input::new(file);
        input.take(MAGIC.len())?;
        let version = input.number()?;
        require!(
            (5..=6).contains(&version),
            Unsupported,
            "this is version {version} of MLIR bytecode, and only 5 and 6 open; print it as text \
             with the `mlir-opt` of the release that wrote it"
        );
        // The producer's name.
        while input.byte()? != 0 {}
        let mut sections = [Input::default(); PROPERTIES + 1];
        while !input.rest.is_empty() {
            let (identifier, contents) = input.section()?;
            let known = sections.get_mut(usize::from(identifier));
            *known.ok_or_else(|| contents.expected("a known section"))? = contents;
        }
        let mut needed = [STRINGS, DIALECTS, ENTRIES, ENTRY_SIZES, OPERATIONS].into_iter();
        if needed.any(|section| sections[section].rest.is_empty()) {
            return Err(input.expected("another section"));
        }
        let mut tables = Self { operations: sections[OPERATIONS], ..Self::default() };
        tables.read_strings(sections[STRINGS])?;
        tables.read_dialects(sections[DIALECTS])?;
        tables.read_entries(sections[ENTRY_SIZES], sections[ENTRIES])?;
        if !sections[PROPERTIES].rest.is_empty() {
            tables.properties = sections[PROPERTIES].list(MAX_BYTECODE_ENTRIES, Input::blob)?;
        }
        if !sections[RESOURCE_SIZES].rest.is_empty() {
            tables.read_resources(sections[RESOURCE_SIZES], sections[RESOURCES])?;
        }
        Ok(tables)
    }

    fn read_strings(&mut self, mut input: Input<'a>) -> Result<()> {
        // The lengths are in reverse order, and count a closing zero.
        for length in input.list(MAX_BYTECODE_ENTRIES, Input::index)?.into_iter().rev() {
            self.strings.push(&input.take(length)?.rest[..length.saturating_sub(1)]);
        }
        Ok(())
    }

    fn flagged_name(&self, input: &mut Input) -> Result<(&'a str, bool)> {
        let (index, flag) = input.flagged()?;
        Ok((checked_name(input.entry_at(&self.strings, index, "a string")?)?, flag))
    }

    /// Lists of items, each list after the index of its dialect, up to the end of `input`.
    fn by_dialect<T>(
        &self,
        input: &mut Input<'a>,
        mut item: impl FnMut(&mut Input<'a>, &'a str) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !input.rest.is_empty() {
            let dialect = input.entry_of(&self.dialects, "a dialect")?;
            let room = MAX_BYTECODE_ENTRIES - items.len();
            items.extend(input.list(room, |input| item(input, dialect))?);
        }
        Ok(items)
    }

    fn read_dialects(&mut self, mut input: Input<'a>) -> Result<()> {
        self.dialects = input.list(MAX_BYTECODE_ENTRIES, |input| {
            let (name, has_version) = self.flagged_name(input)?;
            if has_version {
                input.section()?;
            }
            Ok(name)
        })?;
        let _count = input.index()?;
        self.names = self.by_dialect(&mut input, |input, dialect| {
            let (name, is_registered) = self.flagged_name(input)?;
            Ok(OperationName { dialect, name, is_registered })
        })?;
        Ok(())
    }

    fn read_entries(&mut self, mut sizes: Input<'a>, mut contents: Input<'a>) -> Result<()> {
        let (attributes, _types) = (sizes.index()?, sizes.index()?);
        self.attributes = self.by_dialect(&mut sizes, |sizes, dialect| {
            let (size, is_encoded) = sizes.flagged()?;
            Ok(Entry { dialect, is_encoded, contents: contents.take(size)? })
        })?;
        self.types = self.attributes.split_off(attributes.min(self.attributes.len()));
        Ok(())
    }

    fn read_resources(&mut self, mut sizes: Input<'a>, mut contents: Input<'a>) -> Result<()> {
        let mut resource = |sizes: &mut Input<'a>| {
            let (_name, size, _kind) = (sizes.index()?, sizes.index()?, sizes.byte()?);
            contents.take(size)
        };
        // Those of other tools come first.
        sizes.list(MAX_BYTECODE_ENTRIES, |sizes| {
            let _owner = sizes.index()?;
            sizes.list(MAX_BYTECODE_ENTRIES, &mut resource).map(drop)
        })?;
        self.resources = self.by_dialect(&mut sizes, |sizes, _| resource(sizes))?;
        Ok(())
    }
}
