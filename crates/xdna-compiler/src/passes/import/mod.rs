//! From a graph to the tensor IR.
//!
//! A RESHAPE is only another view, and nearly all other movement becomes copies. This is the one place
//! that sorts operators into kinds, and it has no wildcard, so a new operator must be named here.

mod weights;

use std::collections::HashSet;

use xdna_graph::{DType, Graph, Op, Rescale, Tensor, Value, any};

use crate::Options;
use crate::error::Result;
use crate::ir::builder::Builder;
use crate::ir::tensor::{Action, Node, Operation, remove_dead};
use crate::ir::view::View;
use crate::lanes::scales;
use crate::work::Work;

/// Also gives the slot of each input. One that is packed into another has none of its own.
pub(crate) fn run(graph: &Graph, options: &Options) -> Result<(Work, Vec<Node>, Vec<u16>)> {
    let mut work = Work::default();
    let mut views = Vec::from_iter(graph.tensors().iter().map(|tensor| declare(&mut work, tensor)));
    let weights = weights::pack(&mut work, graph, options)?;
    let (mut builder, mut slots) = (Builder::new(&mut work), Vec::new());
    for &input in graph.inputs() {
        slots.push(builder.work.inputs.len() as u16);
        if let Some(replacement) = weights.inputs.get(&input) {
            builder.work.inputs.extend(replacement);
            continue;
        }
        let (Tensor { name, dtype, shape, .. }, view) = (&graph[input], &mut views[input.index()]);
        let mut id = view.tensor;
        if *dtype == DType::Int4 {
            id = builder.work.tensor(name, *dtype, shape);
            builder.name_after("unpacking", name);
            *view = unpacked(&mut builder, &View::dense(id, DType::Int8, shape));
        }
        builder.work.inputs.push(id);
    }
    for node in graph.nodes() {
        let mut inputs: Vec<View> =
            node.inputs.iter().map(|id| views[id.index()].clone()).collect();
        if let Some(&id) = node.inputs.get(1).and_then(|operand| weights.operands.get(operand)) {
            inputs[1] = builder.work.whole(id);
        }
        let (first, output) = (inputs[0].clone(), &mut views[node.output.index()]);
        match convert(&node.op, inputs, output.clone()) {
            Some(node) => builder.nodes.push(node),
            None => *output = first.with_shape(&output.shape),
        }
    }

    // Each output needs bytes of its own, which a node writes.
    let mut unbound: HashSet<_> = builder.nodes.iter().map(|node| node.output.tensor).collect();
    for &output in graph.outputs() {
        let (Tensor { name, dtype, shape, .. }, mut view) =
            (&graph[output], views[output.index()].clone());
        let mut id = view.tensor;
        if *dtype == DType::Int4 {
            builder.name_after("packing", name);
            view = packed(&mut builder, &view);
        }
        if *dtype != DType::Int4 && unbound.remove(&id) {
            builder.work.rename(id, name, shape);
        } else {
            id = builder.work.tensor(name, *dtype, shape);
            builder.nodes.push(identity(&view, &View::dense(id, view.dtype, &view.shape)));
        }
        builder.work.outputs.push(id);
    }
    let mut nodes = builder.nodes;
    remove_dead(&work, &mut nodes);
    Ok((work, nodes, slots))
}

/// INT4 is INT8 everywhere but in a binding.
fn declare(work: &mut Work, tensor: &Tensor) -> View {
    let dtype = if tensor.dtype == DType::Int4 { DType::Int8 } else { tensor.dtype };
    let id = match &tensor.constant {
        Some(value) if dtype == tensor.dtype => work.constant(&tensor.name, value.clone()),
        Some(value) => work.constant(&tensor.name, Value::cast(value, dtype)),
        None => work.tensor(&tensor.name, dtype, &tensor.shape),
    };
    work.whole(id)
}

/// Each byte of a binding becomes the two bytes of an INT16.
fn unpacked(builder: &mut Builder, nibbles: &View) -> View {
    let pairs = builder.cast(&nibbles.with_shape(&[nibbles.elements().div_ceil(2)]), DType::Int16);
    let (raised, at_the_top) = (builder.shifted(&pairs, 4), builder.shifted(&pairs, 12));
    let lowered = builder.shifted(&at_the_top, -12);
    let (low, high) = (builder.masked(&lowered, 0xff), builder.masked(&raised, 0xff00));
    builder.either(&low, &high).read_as(DType::Int8, &nibbles.shape)
}

fn packed(builder: &mut Builder, bytes: &View) -> View {
    let count = bytes.elements().div_ceil(2);
    let even = builder.with_columns(&bytes.with_shape(&[bytes.elements()]), 2 * count, 0);
    let pairs = even.read_as(DType::Int16, &[count]);
    let lowered = builder.shifted(&pairs, -4);
    let (low, high) = (builder.masked(&pairs, 0xf), builder.masked(&lowered, 0xf0));
    let both = builder.either(&low, &high);
    builder.cast(&both, DType::Int8)
}

/// An element of 8 bytes is copied as two words.
fn identity(input: &View, output: &View) -> Node {
    let [input, output] = [input, output].map(|view| match view.size() {
        8 => view.read_as(DType::Int32, &[2 * view.elements()]),
        _ => view.clone(),
    });
    Node::copy(input, &output, Op::Identity.name())
}

/// Whether a RESCALE's product needs more than the lanes have: its input has 48 bits, or its channels
/// shift by different short amounts to results that may fill a word.
fn is_long(rescale: &Rescale, from: DType) -> bool {
    let is_full = rescale.mode.scale16 && [from, rescale.to] == [DType::Int32; 2];
    from == DType::Int48 || is_full && scales(rescale).iter().any(|scale| scale.1 < 32)
}

/// `None` if the result is the first input's bytes.
#[deny(clippy::wildcard_enum_match_arm)]
fn convert(op: &Op, mut inputs: Vec<View>, output: View) -> Option<Node> {
    let origin = op.name();
    let copy = |view: View| Some(Node::copy(view, &output, origin));
    let operation = match op {
        Op::Reshape { .. } => return None,
        Op::Identity => return Some(identity(&inputs[0], &output)),
        Op::Transpose { perms } => return copy(inputs[0].permuted(perms)),
        Op::Slice { start, size } => return copy(inputs[0].sliced(start, size)),
        Op::Tile { multiples } => {
            let repeat = |view: View, (axis, &times)| view.with_axis(axis, times, 0);
            return copy(
                multiples.iter().enumerate().rfold(inputs[0].clone(), repeat).simplified(),
            );
        }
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
        any!(Product | Pool | Reduction | Resampling)
        | Op::Gather
        | Op::Scatter
        | Op::Reverse { .. }
        | Op::Pow => Operation::Composite(op.clone()),
        Op::Cast { to } if to.size().max(inputs[0].size()) == 8 => Operation::Composite(op.clone()),
        Op::Rescale(rescale) if is_long(rescale, inputs[0].dtype) => {
            Operation::Composite(op.clone())
        }
        Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Maximum(_)
        | Op::Minimum(_)
        | Op::IntDiv
        | Op::Compare(_)
        | Op::Bitwise(_)
        | Op::Logical(_)
        | Op::Shift(_)
        | Op::Select
        | any!(Unary) => {
            inputs.iter_mut().for_each(|input| *input = input.broadcast(&output.shape));
            Operation::Map(Action::Apply(op.clone()))
        }
    };
    Some(Node { operation, inputs, output, origin })
}
