//! Rewrites products, reductions, pools and other composites as the few operations that the cores have.
//!
//! Only an operator's attributes and shape decide its method and the order of its sums, so nothing
//! that later passes choose changes a bit.

mod convolution;
mod images;
mod long;
mod power;
mod product;
mod reduce;
mod resize;
mod rows;
mod search;
mod split;
mod thin;
mod wide;

use std::collections::HashMap;

use xdna_array::artifact::Numerics;
use xdna_graph::{DType, Op, any};

use crate::error::{Error, Result};
use crate::ir::builder::Builder;
use crate::ir::kernel::Readings;
use crate::ir::tensor::{Method, Node, Operation, remove_dead};
use crate::ir::view::View;
use crate::options::Options;
use crate::work::{Id, Work};

struct Decomposer<'a> {
    builder: Builder<'a>,
    /// Whether a product may read its operands from before an exact widening.
    fuse: bool,
    /// For products of matrices of narrow floats, in the operator at hand.
    method: Method,
    /// The place in `builder.nodes` of the map or copy that makes a tensor.
    producers: HashMap<Id, usize>,
    /// How many rows inputs choose so far.
    chosen_rows: usize,
    readings: Readings,
}

pub(crate) fn run(work: &mut Work, nodes: Vec<Node>, options: &Options) -> Result<Vec<Node>> {
    let mut decomposer = Decomposer {
        readings: Readings::of(work, &nodes),
        builder: Builder::new(work),
        fuse: options.fuse,
        method: Method::Exact,
        producers: HashMap::new(),
        chosen_rows: 0,
    };
    for node in nodes {
        decomposer.builder.serve(&node);
        if let Operation::Composite(op) = &node.operation {
            decomposer.method = method(op, &node, options.numerics);
            let result = decomposer.composite(op, &node.inputs, &node.output)?;
            decomposer.redirect(result, &node.output);
        } else {
            decomposer.builder.nodes.push(node.clone());
        }
        decomposer.producers.insert(node.output.tensor, decomposer.builder.nodes.len() - 1);
    }
    let mut nodes = decomposer.builder.nodes;
    remove_dead(work, &mut nodes);
    Ok(nodes)
}

fn method(op: &Op, node: &Node, numerics: Numerics) -> Method {
    let ([_, second, ..], Op::MatMul { .. } | Op::Conv2d(_)) = (&node.inputs[..], op) else {
        return Method::Exact;
    };
    if numerics == Numerics::BlockFloat {
        Method::BlockFloat
    } else if op.multiplies_parts(node.output.dtype, &node.output.shape, &second.shape) {
        Method::BlockParts
    } else {
        Method::Exact
    }
}

impl Decomposer<'_> {
    fn composite(&mut self, op: &Op, inputs: &[View], output: &View) -> Result<View> {
        match *op {
            Op::MatMul { to: DType::Int48, .. } => Ok(self.long_matmul(inputs)),
            Op::MatMul { a_zp, b_zp, to } => Ok(self.matmul(inputs, [a_zp, b_zp], to)),
            any!(Convolution) if output.dtype == DType::Int48 => {
                self.long_convolution(op, inputs, output)
            }
            any!(Convolution) => Ok(self.convolution(op, inputs, &output.shape, output.dtype)),
            Op::ReduceSum { .. } | any!(Extreme) => self.reduce(op, &inputs[0]),
            Op::ReduceProduct { axis } => Ok(self.product_along(&inputs[0], axis)),
            Op::ArgMax { axis, nan } => self.first_maximum(&inputs[0], axis, nan),
            Op::Pow => Ok(self.power(&inputs[0], &inputs[1], &output.shape)),
            Op::Gather => Ok(self.gather(&inputs[0], &inputs[1])),
            Op::Scatter => Ok(self.update(inputs, output).unwrap_or_else(|| self.scatter(inputs))),
            Op::Reverse { axis } => {
                let backwards = Vec::from_iter((0..output.shape[axis]).rev());
                Ok(self.take(&inputs[0], axis, &backwards))
            }
            Op::Resize(ref resize) => Ok(self.resize(resize, &inputs[0], output)),
            Op::Cast { to } => Ok(self.wide_cast(&inputs[0], to)),
            Op::Rescale(ref rescale) => Ok(self.long_rescale(rescale, &inputs[0])),
            Op::MaxPool2d { window, .. } | Op::AvgPool2d { window, .. } => {
                self.pool(op, &window, &inputs[0], output)
            }
            _ => Err(Error::Internal(format!("{} has no decomposition", op.name()))),
        }
    }

    /// Leaves `result` in `output`: by having the last node write there, if `result` is all that it
    /// writes.
    fn redirect(&mut self, result: View, output: &View) {
        let Builder { work, nodes, origin, .. } = &mut self.builder;
        let is_new = !self.producers.contains_key(&result.tensor);
        let is_whole =
            result.is_dense() && result.elements() * result.size() == work[result.tensor].bytes();
        match nodes.last_mut() {
            Some(last) if is_new && is_whole && last.output.tensor == result.tensor => {
                last.output.tensor = output.tensor;
            }
            _ => {
                // An element of 8 bytes is written as two words.
                let output = View { dtype: result.dtype, ..output.clone() };
                nodes.push(Node::copy(result, &output, origin));
            }
        }
    }
}
