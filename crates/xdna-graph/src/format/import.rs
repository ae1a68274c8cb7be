//! From a file's statements to a checked graph.

use super::constants::{constant, constant_shape};
use super::operands::Resolver;
use super::source::{Declaration, Element, Source, Statement, UNRANKED, is_supported, unsupported};
use crate::error::{Refusals, Result, refusal, require};
use crate::ir::checked_byte_len;
use crate::limits::{MAX_CONSTANT_BYTES, MAX_RESCALE_CHANNELS};
use crate::{Builder, DType, Error, Graph, Op, Quoted, Target, Tensor, TensorId};

/// What is known of a declaration once its statement has been imported.
#[derive(Clone, Debug)]
pub(super) enum Defined {
    Tensor(TensorId),
    Shape(Vec<i64>),
    /// It was refused, and nothing can stand in for it.
    Unknown,
}

pub(super) fn import(source: &Source) -> Result<Graph> {
    let constant_bytes: usize = source.declarations.iter().map(|each| each.data.len()).sum();
    require!(
        constant_bytes <= MAX_CONSTANT_BYTES,
        TooLarge,
        "the constants take {constant_bytes} bytes, past the limit of {MAX_CONSTANT_BYTES}; split \
         the model"
    );
    let mut importer = Importer {
        source,
        builder: Builder::new(),
        defined: vec![None; source.declarations.len()],
        rescale_channels: 0,
    };
    let mut refusals = Refusals::default();
    // Before anything else, so that the message names the operator that wants a type.
    for statement in &source.statements {
        if let Err(error) = check_names(source, statement) {
            refusals.add(on_its_line(error, statement))?;
        }
    }
    for &input in &source.inputs {
        if let Err(error) = importer.input(input) {
            importer.defined[input] = Some(Defined::Unknown);
            let is_listed = matches!(source.declarations[input].element, Element::Other(_));
            if !is_listed || refusals.is_empty() {
                refusals.add(error)?;
            }
        }
    }
    for statement in dependency_order(source) {
        if !refusals.is_empty() && importer.is_listed(statement) {
            importer.stand_in(statement.result);
        } else if let Err(error) = importer.import(statement) {
            refusals.add(on_its_line(error, statement))?;
            importer.stand_in(statement.result);
        }
    }
    if !refusals.is_empty() {
        Target::Full.admit_nodes(importer.builder.graph(), &mut refusals)?;
    }
    refusals.check()?;
    let outputs = source.outputs.iter().map(|&output| importer.output(output));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let is_used = |&dtype: &DType| {
        source.declarations.iter().any(|declared| declared.element == Element::Tensor(dtype))
    };
    let narrowed = DType::ALL.into_iter().filter(|&dtype| dtype.computed() != dtype);
    let mut graph = importer.builder.finish(&outputs)?;
    graph.narrowed = narrowed.filter(is_used).collect();
    Ok(graph)
}

/// Refuses an operator, or a type that it reads or writes, which we do not know.
fn check_names(source: &Source, statement: &Statement) -> Result<()> {
    if !is_supported(&statement.op) {
        return Err(unsupported(&statement.op, &source.declarations[statement.result].name));
    }
    let values = statement.operands.iter().chain([&statement.result]);
    for value in values.map(|&value| &source.declarations[value]) {
        if !statement.op.starts_with("CONST") && matches!(value.element, Element::Other(_)) {
            element_type(value).map_err(|error| locate(error, source, statement))?;
        }
    }
    Ok(())
}

fn on_its_line(error: Error, statement: &Statement) -> Error {
    match statement.line {
        Some(line) => error.within(format_args!("line {line}")),
        None => error,
    }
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

fn element_type(declaration: &Declaration) -> Result<DType> {
    let name = Quoted(&declaration.name);
    match &declaration.element {
        Element::Tensor(dtype) => Ok(*dtype),
        Element::Shape => Err(refusal!(Invalid, "{name} is a shape, not a tensor")),
        Element::Other(other) => Err(refusal!(
            Unsupported,
            "tensor {name} has type {other}, which is not supported; export it as one of {}",
            DType::ALL.map(DType::name).join(", ")
        )
        .because(other)),
    }
}

/// A declaration's type and shape, if it is a tensor that we can hold.
pub(super) fn tensor_type(declaration: &Declaration) -> Result<(DType, Vec<usize>)> {
    let (dtype, name) = (element_type(declaration)?, Quoted(&declaration.name));
    let shape: Option<Vec<usize>> =
        declaration.shape.iter().map(|&extent| extent.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| {
        refusal!(Unsupported, "tensor {name} has a dynamic shape; export with fixed dimensions")
            .because("a dynamic shape")
    })?;
    checked_byte_len(dtype, &shape).map_err(|error| error.within(format_args!("tensor {name}")))?;
    Ok((dtype, shape))
}

/// A result's declaration may leave dimensions open, but must agree in the rest.
fn check_declared(result: &Declaration, inferred: &Tensor) -> Result<()> {
    let (dtype, shape) = (element_type(result)?.computed(), &result.shape);
    let agrees = |(&declared, &extent): (&i64, &usize)| declared < 0 || declared == extent as i64;
    let has_shape = *shape == UNRANKED
        || shape.len() == inferred.shape.len() && shape.iter().zip(&inferred.shape).all(agrees);
    require!(
        dtype == inferred.dtype && has_shape,
        Invalid,
        "the result is declared {dtype}{:?}, but the operands give {}{:?}",
        if *shape == UNRANKED { &[][..] } else { shape },
        inferred.dtype,
        inferred.shape
    );
    Ok(())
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

    fn input(&mut self, value: usize) -> Result<()> {
        let declaration = &self.source.declarations[value];
        let (dtype, shape) = tensor_type(declaration)?;
        let id = self.builder.input(&declaration.name, dtype, &shape)?;
        let computed = self.converted(&declaration.name, id, dtype.computed())?;
        self.define(value, Defined::Tensor(computed))
    }

    fn output(&mut self, value: usize) -> Result<TensorId> {
        let declaration = &self.source.declarations[value];
        let Some(Defined::Tensor(id)) = self.defined[value] else {
            let name = Quoted(&declaration.name);
            return Err(refusal!(
                Invalid,
                "the output {name} is not a tensor that the graph computes"
            ));
        };
        self.converted(&declaration.name, id, element_type(declaration)?)
    }

    fn converted(&mut self, name: &str, id: TensorId, to: DType) -> Result<TensorId> {
        if self.builder[id].dtype == to {
            Ok(id)
        } else {
            self.builder.named(name, Op::Cast { to }, &[id])
        }
    }

    /// Whether a statement could only be refused for a reason that is listed already.
    fn is_listed(&self, statement: &Statement) -> bool {
        let is_unknown = |&value: &usize| matches!(self.defined[value], Some(Defined::Unknown));
        !is_supported(&statement.op)
            || matches!(self.source.declarations[statement.result].element, Element::Other(_))
            || statement.operands.iter().any(is_unknown)
    }

    /// Makes an input of a refused result, so that its readers can still be checked.
    fn stand_in(&mut self, result: usize) {
        if self.input(result).is_err() {
            self.defined[result] = Some(Defined::Unknown);
        }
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
                let dtype = element_type(result).map_err(here)?;
                let resolver =
                    Resolver { source, statement, defined: &self.defined, builder: &self.builder };
                let (op, inputs) = resolver.resolve(dtype.computed()).map_err(here)?;
                self.charge(&op).map_err(here)?;
                let from = &source.declarations[statement.operands[0]].element;
                // A CAST is nothing if both of its types are computed as one.
                let id = if matches!(op, Op::Cast { .. }) && *from != result.element {
                    self.converted(&result.name, inputs[0], dtype.computed())?
                } else {
                    self.builder.named(&result.name, op, &inputs)?
                };
                check_declared(result, &self.builder[id]).map_err(here)?;
                Defined::Tensor(id)
            }
        };
        self.define(statement.result, defined)
    }

    /// Many operators may share one long list of multipliers, and each takes a copy.
    fn charge(&mut self, op: &Op) -> Result<()> {
        if let Op::Rescale(rescale) = op {
            self.rescale_channels += rescale.multipliers.len();
        } else if let Op::Table(entries) = op {
            self.rescale_channels += entries.len();
        }
        require!(
            self.rescale_channels <= MAX_RESCALE_CHANNELS,
            TooLarge,
            "the graph has more multipliers and table entries than the limit of \
             {MAX_RESCALE_CHANNELS}; split it"
        );
        Ok(())
    }
}
