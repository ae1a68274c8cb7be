//! Finds the elementwise nodes after a product that can run on its tiles.

use std::collections::BTreeSet;

use xdna_graph::Op;

use crate::work::{Id, Kind, Node, Uses, Work};

const MAX_NODES: usize = 24;

/// A node of the chain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub node: usize,
    /// Whether the chain may end here: nothing else that it has made is read outside it.
    pub may_end: bool,
}

/// What can follow B down its pipe to an epilogue: a number, or one for each column.
#[derive(Clone, Copy, Debug)]
pub(super) struct Carries {
    /// A constant with an element for each column. A single constant is in the script.
    pub constants: bool,
    /// A tensor that is in DDR before the product starts.
    pub tensors: bool,
}

/// The nodes after `product` that need only its sums, each other, and what its pipe carries.
pub(super) fn follow(work: &Work, product: usize, uses: &Uses, carries: Carries) -> Vec<Link> {
    let (sums, Uses { readers, producers, bound }) = (work.nodes[product].output, uses);
    let (columns, elements) = (work[sums].shape[2], work[sums].elements());
    let mut made = vec![sums];
    let mut links: Vec<Link> = Vec::new();
    let mut candidates: BTreeSet<usize> = readers[sums.index()].iter().copied().collect();
    while let Some(index) = candidates.pop_first().filter(|_| links.len() < MAX_NODES) {
        let node = &work.nodes[index];
        let is_operand = |&input: &Id| {
            let tensor = &work[input];
            let is_one = tensor.elements() == 1;
            let is_row = tensor.elements() == columns && tensor.shape.last() == Some(&columns);
            if tensor.constant.is_some() {
                return is_one || is_row && carries.constants;
            }
            // A tile may start at any even column, and DMA at any word.
            let is_ready = producers[tensor.root.index()].is_none_or(|node| node < product);
            let is_carried =
                carries.tensors && is_ready && (is_one || is_row && tensor.dtype.size() > 1);
            made.contains(&tensor.root) || is_carried
        };
        let output = &work[node.output];
        let keeps_rows = output.elements() == elements && output.shape.last() == Some(&columns);
        if !(keeps_rows
            && is_elementwise(node, carries.constants)
            && node.inputs.iter().all(is_operand))
        {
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
