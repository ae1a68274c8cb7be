//! Reads the statements of a TOSA flatbuffer.

use std::collections::HashMap;

use bytes::Bytes;
use virtio_accel_tosa as tosa;

use super::table::{Table, span};
use super::{dtype_code, field};
use crate::error::{Result, refusal, require};
use crate::format::source::{
    Attribute, Declaration, Element, Kind, Source, Statement, UNRANKED, attributes_of, check_count,
    checked_name, is_supported, unsupported,
};
use crate::limits::{MAX_CONCAT_OPERANDS, MAX_RANK};
use crate::{DType, Quoted};

pub(in crate::format) fn read(file: &Bytes) -> Result<Source> {
    let root = Table::root(file)?;
    check_version(root)?;
    let regions = root.tables(field::GRAPH_REGIONS)?;
    let block = only("regions", regions)
        .and_then(|region| only("blocks", region.tables(field::REGION_BLOCKS)?))?;

    let mut reader = Reader { file, source: Source::default(), names: HashMap::new() };
    let (tensors, shapes) =
        (block.tables(field::BLOCK_TENSORS)?, block.tables(field::BLOCK_SHAPES)?);
    let operators = block.tables(field::BLOCK_OPERATORS)?;
    check_count("tensors", tensors.len() + shapes.len())?;
    check_count("operators", operators.len())?;
    for tensor in tensors {
        let declaration = reader.tensor(tensor)?;
        reader.declare(tensor, declaration)?;
    }
    for shape in shapes {
        let declaration = Declaration {
            name: checked_name(shape.bytes(field::NAME)?)?.into(),
            element: Element::Shape,
            shape: vec![shape.u32(field::SHAPE_RANK)?.into()],
            data: shape.shared_bytes(field::SHAPE_DATA)?,
        };
        reader.declare(shape, declaration)?;
    }
    for operator in operators {
        let statement = reader.statement(operator)?;
        reader.source.statements.push(statement);
    }
    reader.source.inputs = reader.values(block, field::BLOCK_INPUTS)?;
    reader.source.outputs = reader.values(block, field::BLOCK_OUTPUTS)?;
    Ok(reader.source)
}

/// A 1.1 stamp is the tools' default; whatever 1.1 added is refused where it is used.
fn check_version(root: Table) -> Result<()> {
    let version = root
        .table(field::GRAPH_VERSION)?
        .ok_or_else(|| refusal!(Invalid, "the file has no TOSA version"))?;
    let (major, minor) = (version.u32(field::VERSION_MAJOR)?, version.u32(field::VERSION_MINOR)?);
    require!(
        major == 1 && minor <= 1,
        Unsupported,
        "the file is TOSA {major}.{minor}.{}; export it for TOSA 1.0",
        version.u32(field::VERSION_PATCH)?
    );
    Ok(())
}

fn only<'a>(what: &str, mut tables: impl ExactSizeIterator<Item = Table<'a>>) -> Result<Table<'a>> {
    require!(
        tables.len() <= 1,
        Unsupported,
        "the graph has {} {what}, and the limit is 1: COND_IF and WHILE_LOOP are not supported; \
         unroll them, or run each part as its own graph",
        tables.len()
    );
    tables.next().ok_or_else(|| refusal!(Invalid, "the graph has no {what}"))
}

fn type_name(code: u32) -> String {
    tosa::DType::new(code).name().map_or_else(|| format!("number {code}"), str::to_owned)
}

/// Tables can share a vector, so each list is held to a length before it is copied.
fn short_list(name: &str, list: impl ExactSizeIterator<Item = i64>) -> Result<Vec<i64>> {
    require!(
        list.len() <= MAX_RANK,
        TooLarge,
        "{name} has {} entries, past the limit of {MAX_RANK}; merge neighbouring dimensions",
        list.len()
    );
    Ok(list.collect())
}

fn attribute(table: Table, field: u16, name: &str, kind: Kind) -> Result<Option<Attribute>> {
    Ok(Some(match kind {
        Kind::Flag => Attribute::Integer(table.u8(field)?.into()),
        Kind::Integer => Attribute::Integer((table.u32(field)? as i32).into()),
        Kind::Integers => Attribute::Integers(short_list(name, table.integers(field)?)?),
        Kind::Type => Attribute::Word(type_name(table.u32(field)?)),
        Kind::Element => Attribute::Element(table.shared_bytes(field)?),
        Kind::Cases(cases) => match table.u32(field)? as usize {
            0 => return Ok(None),
            case => Attribute::Word(cases.get(case - 1).map_or(case.to_string(), |&c| c.into())),
        },
    }))
}

struct Reader<'a> {
    file: &'a Bytes,
    source: Source,
    names: HashMap<&'a [u8], usize>,
}

impl<'a> Reader<'a> {
    fn declare(&mut self, table: Table<'a>, declaration: Declaration) -> Result<()> {
        let earlier = self.names.insert(table.bytes(field::NAME)?, self.source.declarations.len());
        require!(earlier.is_none(), Invalid, "{} is declared twice", Quoted(&declaration.name));
        self.source.declare(declaration);
        Ok(())
    }

    fn tensor(&self, tensor: Table) -> Result<Declaration> {
        let name = checked_name(tensor.bytes(field::NAME)?)?;
        let code = tensor.u32(field::TENSOR_TYPE)?;
        let element = match DType::ALL.into_iter().find(|&dtype| dtype_code(dtype).get() == code) {
            _ if tensor.u8(field::TENSOR_VARIABLE)? != 0 => Element::Other("VARIABLE".into()),
            _ if tensor.u32(field::TENSOR_SCALE_TYPE)? != 0 => {
                Element::Other(format!("block-scaled {}", type_name(code)))
            }
            Some(dtype) => Element::Tensor(dtype),
            None => Element::Other(type_name(code)),
        };
        let shape = match tensor.u8(field::TENSOR_UNRANKED)? {
            0 => short_list("the shape", tensor.integers(field::TENSOR_SHAPE)?)
                .map_err(|error| error.within(format_args!("tensor {}", Quoted(name))))?,
            _ => UNRANKED.into(),
        };
        // An offset past 1 says that the data follows the flatbuffer.
        let data = match tensor.u64(field::TENSOR_OFFSET)? as usize {
            0 | 1 => tensor.bytes(field::TENSOR_DATA)?,
            offset => span(self.file, offset, tensor.u64(field::TENSOR_SIZE)? as usize)?,
        };
        Ok(Declaration { name: name.into(), element, shape, data: self.file.slice_ref(data) })
    }

    /// The declarations that a list of names stands for.
    fn values(&self, table: Table, field: u16) -> Result<Vec<usize>> {
        let names = table.strings(field)?;
        check_count("inputs or outputs", names.len())?;
        let find = |name: Result<&[u8]>| {
            let name = checked_name(name?)?;
            let index = self.names.get(name.as_bytes()).copied();
            index.ok_or_else(|| refusal!(Invalid, "{} is used but not declared", Quoted(name)))
        };
        names.map(find).collect()
    }

    fn statement(&self, operator: Table) -> Result<Statement> {
        let code = operator.u32(field::OPERATOR_CODE)?;
        let op = tosa::Op::new(code).name().map_or_else(|| format!("operator {code}"), Into::into);
        let results = self.values(operator, field::OPERATOR_OUTPUTS)?;
        let name = results.first().map_or("", |&result| &self.source.declarations[result].name);
        if !is_supported(&op) {
            // The importer refuses it, beside whatever else it finds.
            let &[result] = &results[..] else { return Err(unsupported(&op, name)) };
            let (attributes, operands) = Default::default();
            return Ok(Statement { op, attributes, operands, result, line: None });
        }
        let rest = || {
            require!(results.len() == 1, Invalid, "has {} results, not 1", results.len());
            let operands = operator.strings(field::OPERATOR_INPUTS)?.len();
            require!(
                operands <= MAX_CONCAT_OPERANDS,
                TooLarge,
                "{operands} operands are past the limit of {MAX_CONCAT_OPERANDS}; join them in groups"
            );
            Ok((attributes(operator, code, &op)?, self.values(operator, field::OPERATOR_INPUTS)?))
        };
        let (attributes, operands) =
            rest().map_err(|error| error.within(format_args!("{op} {}", Quoted(name))))?;
        Ok(Statement { op, attributes, operands, result: results[0], line: None })
    }
}

fn attributes(operator: Table, code: u32, op: &str) -> Result<Vec<(&'static str, Attribute)>> {
    let Some(table) = operator.table(field::OPERATOR_ATTRIBUTES)? else {
        return Ok(Vec::new());
    };
    // The union of attribute tables is in the order of the operators.
    let tag = operator.u8(field::OPERATOR_ATTRIBUTE_TAG)?;
    require!(u32::from(tag) == code, Invalid, "has the attributes of another operator");
    let mut attributes = Vec::new();
    for (field, &(name, kind)) in (0..).zip(attributes_of(op)) {
        attributes.extend(attribute(table, field, name, kind)?.map(|value| (name, value)));
    }
    Ok(attributes)
}
