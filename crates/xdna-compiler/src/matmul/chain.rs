//! Finds the elementwise nodes after a product that can run on its tiles.

use std::collections::BTreeSet;

use xdna_graph::Op;

use crate::work::{Id, Kind, Node, Work};

const MAX_NODES: usize = 24;

/// A node of the chain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub node: usize,
    /// Whether the chain may end here: nothing else that it has made is read outside it.
    pub may_end: bool,
}

/// The nodes that need only `sums`, each other, and constants that are one number or, if
/// `by_column`, one for each column.
pub(super) fn follow(
    work: &Work,
    sums: Id,
    readers: &[Vec<usize>],
    bound: &[bool],
    by_column: bool,
) -> Vec<Link> {
    let (columns, elements) = (work[sums].shape[2], work[sums].elements());
    let mut made = vec![sums];
    let mut links: Vec<Link> = Vec::new();
    let mut candidates: BTreeSet<usize> = readers[sums.index()].iter().copied().collect();
    while let Some(index) = candidates.pop_first().filter(|_| links.len() < MAX_NODES) {
        let node = &work.nodes[index];
        let is_operand = |&input: &Id| {
            let tensor = &work[input];
            let is_row =
                by_column && tensor.elements() == columns && tensor.shape.last() == Some(&columns);
            made.contains(&tensor.root)
                || tensor.constant.is_some() && (tensor.elements() == 1 || is_row)
        };
        let output = &work[node.output];
        let keeps_rows = output.elements() == elements && output.shape.last() == Some(&columns);
        if !(keeps_rows && is_elementwise(node, by_column) && node.inputs.iter().all(is_operand)) {
            break;
        }
        let inside =
            |reader: &usize| *reader == index || links.iter().any(|link| link.node == *reader);
        let may_end =
            made.iter().all(|id| !bound[id.index()] && readers[id.index()].iter().all(inside));
        links.push(Link { node: index, may_end });
        made.push(node.output);
        candidates.extend(&readers[node.output.index()]);
    }
    links
}

fn is_elementwise(node: &Node, by_column: bool) -> bool {
    match &node.kind {
        Kind::Op(Op::Rescale(rescale)) => by_column || rescale.multipliers.len() == 1,
        Kind::Op(
            Op::ReduceSum { .. }
            | Op::ReduceMax { .. }
            | Op::MaxPool2d { .. }
            | Op::AvgPool2d { .. },
        ) => false,
        Kind::Op(op) => !op.is_movement(),
        _ => false,
    }
}
