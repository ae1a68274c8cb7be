//! Cuts a graph into pieces that give every result as an output.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::error::Result;
use crate::{Builder, Class, Graph, Node, Op, TensorId};

/// A piece ends once its nodes have this many operands and results, well within a program's slots.
const PIECE_TENSORS: usize = 512;
/// A piece's results take at most this much, unless it has one node.
pub(super) const PIECE_BYTES: usize = 64 << 20;
/// How many nodes a product's operand is followed back through.
const MAX_HOPS: usize = 32;

/// Consecutive nodes, and what a device needs to compute them.
pub(super) struct Piece {
    pub nodes: Range<usize>,
    /// The results of earlier nodes that it computes again. How a product multiplies can depend
    /// on the type that its operands were widened from, so the widening stays with it.
    repeated: BTreeSet<TensorId>,
    /// The tensors of the whole graph that are its inputs.
    pub inputs: Vec<TensorId>,
}

/// A RESHAPE has the bytes of its operand, so there is nothing to ask a device for.
pub(super) fn is_view(node: &Node) -> bool {
    matches!(node.op, Op::Reshape { .. })
}

pub(super) fn cut(graph: &Graph) -> Vec<Piece> {
    let (mut pieces, mut start, mut tensors, mut bytes) = (Vec::new(), 0, 0, 0);
    for (index, node) in graph.nodes().iter().enumerate() {
        let size = if is_view(node) { 0 } else { graph[node.output].byte_len() };
        if index > start && (tensors >= PIECE_TENSORS || bytes + size > PIECE_BYTES) {
            pieces.push(Piece::new(graph, start..index));
            (start, tensors, bytes) = (index, 0, 0);
        }
        (tensors, bytes) = (tensors + node.inputs.len() + 1, bytes + size);
    }
    pieces.push(Piece::new(graph, start..graph.nodes().len()));
    pieces
}

impl Piece {
    fn new(graph: &Graph, nodes: Range<usize>) -> Self {
        let own = &graph.nodes()[nodes.clone()];
        let made: BTreeSet<_> = own.iter().map(|node| node.output).collect();
        let keeps_values = |node: &&Node| {
            matches!(node.op, Op::Cast { to } if graph[node.inputs[0]].dtype.widens_to(to))
                || matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. })
        };
        let source = |id: TensorId| graph.producer(id).filter(keeps_values);
        let products = own.iter().filter(|node| node.op.class() == Class::Product);
        let earlier: Vec<&Node> = products
            .flat_map(|node| &node.inputs[..2])
            .flat_map(|&id| {
                std::iter::successors(source(id), |node| source(node.inputs[0])).take(MAX_HOPS)
            })
            .filter(|node| !made.contains(&node.output))
            .collect();
        let repeated: BTreeSet<_> = earlier.iter().map(|node| node.output).collect();
        let read = own.iter().chain(earlier).flat_map(|node| node.inputs.iter().copied());
        let inputs: BTreeSet<_> = read
            .filter(|id| !made.contains(id) && !repeated.contains(id))
            .filter(|&id| graph[id].constant.is_none())
            .collect();
        Self { nodes, repeated, inputs: inputs.into_iter().collect() }
    }

    /// The piece as a graph whose outputs are the results of its nodes but the views, in order.
    /// `None` if it has only views.
    pub fn graph(&self, whole: &Graph) -> Result<Option<Graph>> {
        let (mut builder, mut ids) = (Builder::new(), HashMap::new());
        for &id in &self.inputs {
            ids.insert(id, builder.input(&whole[id].name, whole[id].dtype, &whole[id].shape)?);
        }
        let own = &whole.nodes()[self.nodes.clone()];
        for node in self.repeated.iter().filter_map(|&id| whole.producer(id)).chain(own) {
            for &id in &node.inputs {
                if let Some(value) = &whole[id].constant {
                    ids.entry(id)
                        .or_insert_with(|| builder.constant(&whole[id].name, value.clone()));
                }
            }
            let operands: Vec<_> = node.inputs.iter().map(|id| ids[id]).collect();
            let result = builder.named(&whole[node.output].name, node.op.clone(), &operands)?;
            ids.insert(node.output, result);
        }
        let outputs: Vec<_> =
            own.iter().filter(|node| !is_view(node)).map(|node| ids[&node.output]).collect();
        (!outputs.is_empty()).then(|| builder.finish(&outputs)).transpose()
    }
}
