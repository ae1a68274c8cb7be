//! Has nodes read what a copy would have copied, so that transposes and slices become strides, and
//! padding becomes part of a window. `layout` puts a copy back where DMA cannot follow the view.

use std::collections::HashMap;

use crate::ir::kernel::GOOD_RUN_BYTES;
use crate::ir::tensor::{Contraction, Node, Operation, remove_dead};
use crate::ir::view::View;
use crate::options::Options;
use crate::work::{Id, Work};

pub(crate) fn run(work: &Work, mut nodes: Vec<Node>, options: &Options) -> Vec<Node> {
    if !options.fuse {
        return nodes;
    }
    let mut copies: HashMap<Id, Node> = HashMap::new();
    for node in &mut nodes {
        fold_padding(node, &copies);
        for index in 0..node.inputs.len() {
            let Some(source) = copies.get(&node.inputs[index].tensor).and_then(Node::copied) else {
                continue;
            };
            // A copy of short runs stays, to be made once for all its readers.
            let is_good = |view: &View| {
                view.run_bytes() >= GOOD_RUN_BYTES.min(view.compact().elements() * view.size())
                    || work[view.tensor].constant.is_some()
                    || matches!(node.operation, Operation::Copy { .. })
            };
            if let Some(view) = composed(node, index, source).filter(is_good) {
                replace_input(node, index, view);
            }
        }
        if let Operation::Copy { .. } = node.operation {
            copies.insert(node.output.tensor, node.clone());
        }
    }
    remove_dead(work, &mut nodes);
    nodes
}

/// An input that is a view of a copy of `source`, as a view of `source` in a shape that the node
/// can take.
pub(super) fn composed(node: &Node, index: usize, source: &View) -> Option<View> {
    let input = &node.inputs[index];
    let view = input.through(source).filter(|view| view.dtype == input.dtype)?;
    match &node.operation {
        Operation::Map(_) | Operation::Reduce { .. } => Some(view),
        Operation::Copy { .. } if node.copied().is_some() => Some(view),
        Operation::Contract(Contraction { window: None, .. }) => {
            view.ending_in(&input.inner::<2>().0)
        }
        Operation::Copy { .. } | Operation::Contract(_) => view.reshaped(&input.shape),
        Operation::Composite(_) | Operation::Fold(_) | Operation::Pool { .. } => None,
        Operation::Gather(_) | Operation::Scatter(_) => None,
    }
}

pub(super) fn replace_input(node: &mut Node, index: usize, view: View) {
    if node.copied().is_some() {
        *node = Node::copy(view, &node.output, node.origin);
    } else {
        node.inputs[index] = view;
    }
}

/// Folds a PAD of an image's lines and pixels into the convolution that reads it.
fn fold_padding(node: &mut Node, copies: &HashMap<Id, Node>) {
    let Operation::Contract(Contraction { window: Some(window), terms, .. }) = &mut node.operation
    else {
        return;
    };
    let image = &mut node.inputs[terms[0].a];
    let Some(Node { operation: Operation::Copy { starts, border }, inputs, output, .. }) =
        copies.get(&image.tensor)
    else {
        return;
    };
    let (inside, start) = (&inputs[0], &starts[0]);
    let is_whole = terms.len() == 1 && image == output && *border == Some(window.border);
    if is_whole && [0, 3].iter().all(|&axis| inside.shape[axis] == image.shape[axis]) {
        for axis in 0..2 {
            window.pad[2 * axis] += start[1 + axis];
            window.pad[2 * axis + 1] +=
                image.shape[1 + axis] - inside.shape[1 + axis] - start[1 + axis];
        }
        *image = inside.clone();
    }
}
