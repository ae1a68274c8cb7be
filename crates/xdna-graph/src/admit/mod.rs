//! Admission: whether a graph lies within what a target advertises.

mod table;
mod target;

use std::collections::HashSet;

pub use table::{OPERATORS, Operator};
pub use target::{CAPABILITIES, Target};
use virtio_accel_tosa::{OperatorConstraints, ValueRoles};

use crate::error::{Refusals, Result, refusal, require};
use crate::format::dtype_code;
use crate::limits::MAX_BOUNDARY_BYTES;
use crate::{DType, Graph, NanMode, Node, Op, RescaleMode, any};

const USE_FULL: &str = "load the graph for the full target";

impl Target {
    /// Accepts the graph, or says what in it this target does not run.
    pub fn admit(self, graph: &Graph) -> Result<()> {
        let mut refusals = Refusals::default();
        self.admit_nodes(graph, &mut refusals)?;
        refusals.check()?;
        self.admit_roles(graph)?;
        let boundary = graph.inputs().iter().chain(graph.outputs());
        let bytes: usize = boundary.map(|&tensor| graph[tensor].byte_len()).sum();
        require!(
            bytes <= MAX_BOUNDARY_BYTES,
            TooLarge,
            "the inputs and outputs take {bytes} bytes, past the limit of {MAX_BOUNDARY_BYTES}; \
             use a smaller batch"
        );
        Ok(())
    }

    pub(crate) fn admit_nodes(self, graph: &Graph, refusals: &mut Refusals) -> Result<()> {
        for node in graph.nodes() {
            if let Err(error) = self.admit_node(graph, node) {
                refusals.add(error.within(graph.describe(node)))?;
            }
        }
        Ok(())
    }

    fn admit_node(self, graph: &Graph, node: &Node) -> Result<()> {
        let name = node.op.name();
        let operator = Operator::named(name).ok_or_else(|| unknown_operator(name))?;
        check_types(operator, graph, node)?;
        check_constant_indices(graph, node)?;
        let Some(advertised) = self.descriptor().operator(operator.code) else {
            return Err(refusal!(Unsupported, "the {self} target has no {name}; {USE_FULL}"));
        };
        require!(
            self == Self::Full
                || !matches!(&node.op, Op::Rescale(rescale) if rescale.mode != RescaleMode::default()),
            Unsupported,
            "the {self} target has only signed tensors, scale32 and SINGLE_ROUND; {USE_FULL}"
        );
        if let Op::MaxPool2d { window, nan } = node.op {
            let demands = |constraint| advertised.constraints.contains(constraint);
            require!(
                !(demands(OperatorConstraints::ZERO_PADDING) && window.pad != [0; 4]
                    || demands(OperatorConstraints::PROPAGATING_NAN) && nan == NanMode::Ignore),
                Unsupported,
                "the {self} target neither pads a pool nor ignores NaN; {USE_FULL}"
            );
        }
        Ok(())
    }

    fn admit_roles(self, graph: &Graph) -> Result<()> {
        let outputs: HashSet<_> = graph.outputs().iter().copied().collect();
        for id in graph.tensor_ids() {
            let tensor = &graph[id];
            let (role, words) = match (&tensor.constant, graph.producer(id)) {
                (Some(_), _) => (ValueRoles::CONSTANT, "a constant"),
                (None, None) => (ValueRoles::INPUT, "an input"),
                _ if outputs.contains(&id) => (ValueRoles::OUTPUT, "an output"),
                _ => (ValueRoles::INTERMEDIATE, "an intermediate"),
            };
            let dtype = if self == Self::Full { tensor.dtype.computed() } else { tensor.dtype };
            require!(
                self.descriptor().supports_dtype(dtype_code(dtype), role),
                Unsupported,
                "tensor {tensor}: the {self} target does not take {} as {words}; {USE_FULL}",
                tensor.dtype
            );
        }
        Ok(())
    }
}

/// The refusal of an operator that is not in the table.
pub(crate) fn unknown_operator(name: &str) -> crate::Error {
    refusal!(Unsupported, "{name} is not supported; cut the graph there, and run it elsewhere")
}

fn check_constant_indices(graph: &Graph, node: &Node) -> Result<()> {
    let (Op::Gather | Op::Scatter) = node.op else { return Ok(()) };
    let (rows, indices) = (graph[node.inputs[0]].shape[1], &graph[node.inputs[1]]);
    let values = indices.constant.iter().flat_map(|all| (0..all.elements()).map(|at| all.get(at)));
    match values.enumerate().find(|(_, index)| !(0.0..rows as f64).contains(index)) {
        Some((at, index)) => Err(refusal!(
            Invalid,
            "element {at} of {indices} is {index}, and there are {rows} rows"
        )),
        None => Ok(()),
    }
}

fn check_factors(graph: &Graph, node: &Node) -> Result<()> {
    let [first, second] = [0, 1].map(|index| &graph[node.inputs[index]]);
    let is_pair = match (first.dtype, second.dtype, node.op.convolution()) {
        (DType::Int8, DType::Int4, Some(_)) | (DType::Int16, DType::Int8, Some(_)) => true,
        (DType::Int16, _, Some(_)) => {
            return Err(refusal!(Unsupported, "the weights {second} of {first} must be INT8"));
        }
        (a, b, _) => a == b,
    };
    if is_pair {
        return Ok(());
    }
    let error = refusal!(
        Unsupported,
        "{first} and {second} differ in type; CAST both to one type, which keeps their storage"
    );
    Err(error.because(format_args!("{} x {}", first.dtype, second.dtype)))
}

fn check_types(operator: &Operator, graph: &Graph, node: &Node) -> Result<()> {
    if let any!(Product) = node.op {
        check_factors(graph, node)?;
    }
    // A SELECT's first operand is always BOOL.
    let first = &graph[node.inputs[usize::from(node.op == Op::Select)]];
    let (from, to) = (first.dtype, graph[node.output].dtype);
    let crosses_boundary =
        matches!(node.op, Op::Cast { .. }) && from != to && from.computed() == to.computed();
    if !crosses_boundary && !operator.signatures().any(|signature| signature == (from, to)) {
        let error = refusal!(
            Unsupported,
            "{from} -> {to} is not supported (operand {first}); use a CAST to reach one of: {}",
            operator.types()
        );
        return Err(error.because(format_args!("{} {from} -> {to}", operator.name())));
    }
    let of_pool =
        if let Op::AvgPool2d { accumulator, .. } = node.op { Some(accumulator) } else { None };
    if let Some(accumulator) = node.op.convolution().map(|conv| conv.accumulator).or(of_pool) {
        let allowed: &[DType] = match from {
            DType::Fp8E4M3 | DType::Fp8E5M2 => &[DType::Fp16],
            DType::Fp16 => &[DType::Fp32, DType::Fp16],
            DType::Int16 if of_pool.is_none() => &[DType::Int48],
            DType::Bf16 | DType::Fp32 | DType::Fp64 => &[DType::Fp32],
            DType::Bool | DType::Int4 | DType::Int8 | DType::Int16 => &[DType::Int32],
            DType::Int32 | DType::Int48 | DType::Int64 => &[DType::Int32],
        };
        require!(
            allowed.contains(&accumulator),
            Invalid,
            "acc_type is {accumulator}, but {from} accumulates in {}",
            allowed[0]
        );
    }
    Ok(())
}
