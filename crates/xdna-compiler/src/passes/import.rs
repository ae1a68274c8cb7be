//! From a graph to the tensor IR.
//!
//! A RESHAPE is only another view, and all other movement becomes copies. This is the one place that
//! sorts operators into kinds, and it has no wildcard, so a new operator must be named here.

use std::collections::HashSet;

use xdna_graph::{Graph, Op};

use crate::ir::tensor::{Action, Node, Operation, remove_dead};
use crate::ir::view::View;
use crate::work::Work;

pub(crate) fn run(graph: &Graph) -> (Work, Vec<Node>) {
    let (mut work, mut nodes) = (Work::default(), Vec::new());
    let declare = |tensor: &xdna_graph::Tensor| {
        let id = match &tensor.constant {
            Some(value) => work.constant(&tensor.name, value.clone()),
            None => work.tensor(&tensor.name, tensor.dtype, &tensor.shape),
        };
        work.whole(id)
    };
    let mut views: Vec<View> = graph.tensors().iter().map(declare).collect();
    work.inputs = graph.inputs().iter().map(|input| views[input.index()].tensor).collect();
    for node in graph.nodes() {
        let inputs: Vec<View> = node.inputs.iter().map(|id| views[id.index()].clone()).collect();
        let (first, output) = (inputs[0].clone(), &mut views[node.output.index()]);
        match convert(&node.op, inputs, output.clone()) {
            Some(node) => nodes.push(node),
            None => *output = View::dense(first.tensor, first.dtype, &output.shape),
        }
    }

    // Each output needs bytes of its own, which a node writes.
    let mut unbound: HashSet<_> = nodes.iter().map(|node| node.output.tensor).collect();
    for &output in graph.outputs() {
        let (view, name) = (&views[output.index()], &graph[output].name);
        let mut id = view.tensor;
        if unbound.remove(&id) {
            work.rename(id, name, &view.shape);
        } else {
            id = work.tensor(name, view.dtype, &view.shape);
            nodes.push(Node::copy(view.clone(), &work.whole(id), Op::Identity.name()));
        }
        work.outputs.push(id);
    }
    remove_dead(&work, &mut nodes);
    (work, nodes)
}

/// `None` if the result is the first input's bytes.
#[deny(clippy::wildcard_enum_match_arm)]
fn convert(op: &Op, mut inputs: Vec<View>, output: View) -> Option<Node> {
    let origin = op.name();
    let copy = |view: View| Some(Node::copy(view, &output, origin));
    let operation = match op {
        Op::Reshape { .. } => return None,
        Op::Identity => return copy(inputs[0].clone()),
        Op::Transpose { perms } => return copy(inputs[0].permuted(perms)),
        Op::Slice { start, size } => return copy(inputs[0].sliced(start, size)),
        Op::Pad { padding, bits } => Operation::Copy {
            starts: vec![padding.iter().map(|[before, _]| *before).collect()],
            border: (output.shape != inputs[0].shape).then_some(*bits),
        },
        Op::Concat { axis } => {
            let (mut starts, mut start) = (Vec::new(), vec![0; output.rank()]);
            for input in &inputs {
                starts.push(start.clone());
                start[*axis] += input.shape[*axis];
            }
            Operation::Copy { starts, border: None }
        }
        Op::MatMul { .. }
        | Op::Conv2d(_)
        | Op::MaxPool2d { .. }
        | Op::AvgPool2d { .. }
        | Op::ReduceSum { .. }
        | Op::ReduceMax { .. } => Operation::Composite(op.clone()),
        Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::Abs
        | Op::Negate { .. }
        | Op::Clamp { .. }
        | Op::Exp
        | Op::Reciprocal
        | Op::Rsqrt
        | Op::Erf
        | Op::Tanh
        | Op::Sigmoid
        | Op::Cast { .. }
        | Op::Rescale(_) => {
            inputs.iter_mut().for_each(|input| *input = input.broadcast(&output.shape));
            Operation::Map(Action::Apply(op.clone()))
        }
    };
    Some(Node { operation, inputs, output, origin })
}
