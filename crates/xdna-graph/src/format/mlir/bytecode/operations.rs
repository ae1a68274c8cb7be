//! Blocks and operations in MLIR bytecode, as they are stored.

use super::input::Input;
use super::tables::{Entry, OperationName, Tables};
use crate::error::{Result, refusal};
use crate::format::source::check_count;
use crate::limits::MAX_OPERATORS;

// Which parts an operation has.
const ATTRIBUTES: u8 = 0x01;
const RESULTS: u8 = 0x02;
const OPERANDS: u8 = 0x04;
const SUCCESSORS: u8 = 0x08;
const REGIONS: u8 = 0x10;
const ORDERS_OF_USES: u8 = 0x20;
const PROPERTIES: u8 = 0x40;

pub(super) struct Operation<'a> {
    pub name: OperationName<'a>,
    /// A dictionary of those that are not properties.
    pub attributes: Option<Entry<'a>>,
    pub properties: Input<'a>,
    pub results: Vec<Entry<'a>>,
    /// A region's values are numbered in the order in which they are defined.
    pub operands: Vec<usize>,
    /// Empty unless they have a section to themselves, as those of a module or a function do.
    pub regions: Option<Input<'a>>,
}

#[derive(Default)]
pub(super) struct Block<'a> {
    pub arguments: Vec<Entry<'a>>,
    /// These end early, with the first whose regions have no section, and so no known length.
    pub operations: Vec<Operation<'a>>,
}

impl<'a> Tables<'a> {
    /// The only block of a module or a function.
    pub fn body(&self, operation: &Operation<'a>) -> Result<Block<'a>> {
        let mut input = operation.regions.unwrap_or_default();
        if input.rest.is_empty() || input.index()? != 1 {
            return Err(refusal!(Unsupported, "a function must have one block"));
        }
        let _values = input.index()?;
        self.block(input)
    }

    pub fn block(&self, mut input: Input<'a>) -> Result<Block<'a>> {
        let (count, has_arguments) = input.flagged()?;
        check_count("operators", count)?;
        let mut block = Block::default();
        if has_arguments {
            block.arguments = input.list(MAX_OPERATORS, |input| {
                let (index, has_location) = input.flagged()?;
                if has_location {
                    input.index()?;
                }
                input.entry_at(&self.types, index, "a type")
            })?;
            if input.byte()? != 0 {
                skip_orders_of_uses(&mut input, block.arguments.len())?;
            }
        }
        let mut results = 0;
        for _ in 0..count {
            let operation = self.operation(&mut input)?;
            let is_last = operation.regions.is_some_and(|regions| regions.rest.is_empty());
            results += operation.results.len();
            check_count("tensors", results)?;
            block.operations.push(operation);
            if is_last {
                break;
            }
        }
        Ok(block)
    }

    fn operation(&self, input: &mut Input<'a>) -> Result<Operation<'a>> {
        let name = input.entry_of(&self.names, "an operation's name")?;
        let (parts, _location) = (input.byte()?, input.index()?);
        let has = |part: u8| parts & part != 0;
        let attributes = has(ATTRIBUTES).then(|| self.next_attribute(input)).transpose()?;
        let (properties, results, operands) = Default::default();
        let mut op = Operation { name, attributes, properties, results, operands, regions: None };
        if has(PROPERTIES) {
            op.properties = input.entry_of(&self.properties, "properties")?;
        }
        if has(RESULTS) {
            op.results = input.list(MAX_OPERATORS, |input| self.next_type(input))?;
        }
        if has(OPERANDS) {
            op.operands = input.list(MAX_OPERATORS, Input::index)?;
        }
        if has(SUCCESSORS) {
            input.list(MAX_OPERATORS, Input::index)?;
        }
        if has(ORDERS_OF_USES) {
            skip_orders_of_uses(input, op.results.len())?;
        }
        if has(REGIONS) {
            let (_count, is_isolated) = input.flagged()?;
            op.regions = Some(if is_isolated { input.section()?.1 } else { Input::default() });
        }
        Ok(op)
    }
}

fn skip_orders_of_uses(input: &mut Input, values: usize) -> Result<()> {
    let orders = if values > 1 { input.index()? } else { 1 };
    for _ in 0..orders {
        if values > 1 {
            let _value = input.index()?;
        }
        for _ in 0..input.flagged()?.0 {
            input.index()?;
        }
    }
    Ok(())
}
