//! From a file's statements to a checked graph.

use super::operands::Resolver;
use super::source::{Declaration, Element, Source, Statement};
use crate::error::{Result, refusal, require};
use crate::ir::checked_byte_len;
use crate::limits::{MAX_CONSTANT_BYTES, MAX_RESCALE_CHANNELS};
use crate::{Builder, DType, Error, Graph, Op, Quoted, TensorId, Value};

/// What is known of a declaration once its statement has been imported.
#[derive(Clone, Debug)]
pub(super) enum Defined {
    Tensor(TensorId),
    Shape(Vec<i64>),
}

/// The most entries in a shape operand: PAD has two for each axis.
const MAX_SHAPE_ENTRIES: usize = 2 * crate::limits::MAX_RANK;

pub(super) fn import(source: &Source) -> Result<Graph> {
    let constant_bytes: usize = source.declarations.iter().map(|each| each.data.len()).sum();
    require!(
        constant_bytes <= MAX_CONSTANT_BYTES,
        TooLarge,
        "the constants take {constant_bytes} bytes, past the limit of {MAX_CONSTANT_BYTES}; split \
         the model"
    );
    // Before anything else, so that the message names the operator that wants the type.
    for statement in source.statements.iter().filter(|each| !each.op.starts_with("CONST")) {
        for &value in statement.operands.iter().chain([&statement.result]) {
            if let Element::Other(_) = source.declarations[value].element {
                tensor_type(&source.declarations[value])
                    .map_err(|e| locate(e, source, statement))?;
            }
        }
    }
    let mut importer = Importer {
        source,
        builder: Builder::new(),
        defined: vec![None; source.declarations.len()],
        rescale_channels: 0,
    };
    for &input in &source.inputs {
        let declaration = &source.declarations[input];
        let (dtype, shape) = tensor_type(declaration)?;
        let id = importer.builder.input(&declaration.name, dtype, &shape)?;
        importer.define(input, Defined::Tensor(id))?;
    }
    for statement in dependency_order(source) {
        importer.import(statement).map_err(|error| match statement.line {
            Some(line) => error.within(format_args!("line {line}")),
            None => error,
        })?;
    }
    let output = |&output: &usize| match importer.defined[output] {
        Some(Defined::Tensor(id)) => Ok(id),
        _ => {
            let name = Quoted(&source.declarations[output].name);
            Err(refusal!(Invalid, "the output {name} is not a tensor that the graph computes"))
        }
    };
    let outputs = source.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
    importer.builder.finish(&outputs)
}

fn locate(error: Error, source: &Source, statement: &Statement) -> Error {
    let result = Quoted(&source.declarations[statement.result].name);
    error.within(format_args!("{} {result}", statement.op))
}

/// The statements in the file's order, except that each follows those that it reads. A cycle is
/// left as it stands, and shows later as an operand with no value.
fn dependency_order(source: &Source) -> Vec<&Statement> {
    let statements = &source.statements;
    let mut producers = vec![None; source.declarations.len()];
    for (index, statement) in statements.iter().enumerate() {
        producers[statement.result] = Some(index);
    }
    let mut order = Vec::new();
    let mut entered = vec![false; statements.len()];
    let mut stack: Vec<(usize, bool)> = (0..statements.len()).rev().map(|i| (i, false)).collect();
    while let Some((index, operands_done)) = stack.pop() {
        if operands_done {
            order.push(&statements[index]);
        } else if !std::mem::replace(&mut entered[index], true) {
            stack.push((index, true));
            let operands = statements[index].operands.iter().rev();
            stack.extend(operands.filter_map(|&operand| Some((producers[operand]?, false))));
        }
    }
    order
}

/// A declaration's type and shape, if it is a tensor that we can hold.
pub(super) fn tensor_type(declaration: &Declaration) -> Result<(DType, Vec<usize>)> {
    let name = Quoted(&declaration.name);
    let dtype = match &declaration.element {
        Element::Tensor(dtype) => *dtype,
        Element::Shape => return Err(refusal!(Invalid, "{name} is a shape, not a tensor")),
        Element::Other(other) => {
            return Err(refusal!(
                Unsupported,
                "tensor {name} has type {other}, which is not supported; export it as one of {}",
                DType::ALL.map(DType::name).join(", ")
            ));
        }
    };
    let shape: Option<Vec<usize>> =
        declaration.shape.iter().map(|&extent| extent.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| {
        refusal!(Unsupported, "tensor {name} has a dynamic shape; export with fixed dimensions")
    })?;
    checked_byte_len(dtype, &shape).map_err(|error| error.within(format_args!("tensor {name}")))?;
    Ok((dtype, shape))
}

/// Whether `stored` bytes are `needed` bytes, perhaps padded as MLIR's serializer pads them. It
/// gives even an empty list 8 bytes.
pub(super) fn holds(stored: usize, needed: usize) -> bool {
    (needed..=needed.max(1).next_multiple_of(8)).contains(&stored)
}

fn constant(declaration: &Declaration) -> Result<Value> {
    let (dtype, shape) = tensor_type(declaration)?;
    let needed = checked_byte_len(dtype, &shape)?;
    let data = &declaration.data;
    // ExecuTorch declares one weight zero point, and stores it once for each channel.
    let repeated_zero_point = || {
        (dtype, needed) == (DType::Int8, 1)
            && data.first().is_some_and(|a| data.iter().all(|b| a == b))
    };
    require!(
        holds(data.len(), needed) || repeated_zero_point(),
        Invalid,
        "{dtype}{shape:?} takes {needed} bytes, but the file has {}",
        data.len()
    );
    Value::new(dtype, &shape, data.slice(..needed))
}

fn constant_shape(declaration: &Declaration) -> Result<Vec<i64>> {
    let entries = match (&declaration.element, declaration.shape.as_slice()) {
        (Element::Shape, &[entries]) => usize::try_from(entries).unwrap_or(usize::MAX),
        _ => return Err(refusal!(Invalid, "the result is not a shape")),
    };
    require!(
        entries <= MAX_SHAPE_ENTRIES,
        TooLarge,
        "{entries} entries are past the limit of {MAX_SHAPE_ENTRIES}; merge neighbouring dimensions"
    );
    let stored = declaration.data.len();
    require!(holds(stored, entries * 8), Invalid, "{entries} entries are stored in {stored} bytes");
    let words = declaration.data.as_chunks().0;
    Ok(words[..entries].iter().map(|&word| i64::from_le_bytes(word)).collect())
}

struct Importer<'a> {
    source: &'a Source,
    builder: Builder,
    defined: Vec<Option<Defined>>,
    rescale_channels: usize,
}

impl Importer<'_> {
    fn define(&mut self, value: usize, defined: Defined) -> Result<()> {
        let name = Quoted(&self.source.declarations[value].name);
        require!(
            self.defined[value].replace(defined).is_none(),
            Invalid,
            "{name} is defined twice"
        );
        Ok(())
    }

    fn import(&mut self, statement: &Statement) -> Result<()> {
        let source = self.source;
        let here = |error| locate(error, source, statement);
        let result = &source.declarations[statement.result];
        let defined = match statement.op.as_str() {
            "CONST" | "CONST_SHAPE" if !statement.operands.is_empty() => {
                return Err(here(refusal!(Invalid, "takes no operands")));
            }
            "CONST" => Defined::Tensor(
                self.builder.constant(&result.name, constant(result).map_err(here)?),
            ),
            "CONST_SHAPE" => Defined::Shape(constant_shape(result).map_err(here)?),
            _ => {
                let (dtype, shape) = tensor_type(result).map_err(here)?;
                let resolver =
                    Resolver { source, statement, defined: &self.defined, builder: &self.builder };
                let (op, inputs) = resolver.resolve(dtype, &shape).map_err(here)?;
                self.charge(&op).map_err(here)?;
                let id = self.builder.named(&result.name, op, &inputs)?;
                let inferred = &self.builder[id];
                if (dtype, &shape) != (inferred.dtype, &inferred.shape) {
                    return Err(here(refusal!(
                        Invalid,
                        "the result is declared {dtype}{shape:?}, but the operands give {}{:?}",
                        inferred.dtype,
                        inferred.shape
                    )));
                }
                Defined::Tensor(id)
            }
        };
        self.define(statement.result, defined)
    }

    /// Many operators may share one long list of multipliers, and each takes a copy.
    fn charge(&mut self, op: &Op) -> Result<()> {
        if let Op::Rescale(rescale) = op {
            self.rescale_channels += rescale.multipliers.len();
        }
        require!(
            self.rescale_channels <= MAX_RESCALE_CHANNELS,
            TooLarge,
            "the graph has more multipliers than the limit of {MAX_RESCALE_CHANNELS}; split it"
        );
        Ok(())
    }
}
