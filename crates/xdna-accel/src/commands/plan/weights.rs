//! A graph as it would be with its weights stored in another type.

use std::collections::HashMap;

use anyhow::Result;
use xdna_graph::{Builder, DType, Graph, Op, TensorId};

/// A floating-point operand of a product that is a constant, or a second operand that is an input.
pub(super) struct Weight {
    /// The tensor in memory, and each cast, transpose or reshape of it up to the operand.
    path: Vec<TensorId>,
}

pub(super) fn find(graph: &Graph) -> Vec<Weight> {
    let readers = graph.readers();
    let mut weights = Vec::new();
    for node in
        graph.nodes().iter().filter(|node| matches!(node.op, Op::MatMul { .. } | Op::Conv2d(_)))
    {
        for (side, &operand) in node.inputs[..2].iter().enumerate() {
            let source = |&id: &TensorId| {
                let node = graph.producer(id)?;
                let keeps_values = match node.op {
                    Op::Cast { to } => graph[node.inputs[0]].dtype.widens_to(to),
                    Op::Transpose { .. } | Op::Reshape { .. } => true,
                    _ => false,
                };
                keeps_values.then(|| node.inputs[0])
            };
            let mut path: Vec<TensorId> = std::iter::successors(Some(operand), source).collect();
            path.reverse();
            let stored = &graph[path[0]];
            let is_stored =
                stored.constant.is_some() || side == 1 && graph.inputs().contains(&path[0]);
            let is_private = path
                .iter()
                .all(|id| readers[id.index()].len() == 1 && !graph.outputs().contains(id));
            if is_stored
                && is_private
                && stored.dtype.is_float()
                && matches!(graph[operand].dtype, DType::Bf16 | DType::Fp32)
            {
                weights.push(Weight { path });
            }
        }
    }
    weights
}

impl Weight {
    pub(super) fn stored_as(&self, graph: &Graph) -> DType {
        graph[self.path[0]].dtype
    }
}

/// The graph with each of `weights` stored as `storage`, and widened just before its product.
pub(super) fn restored(graph: &Graph, weights: &[Weight], storage: DType) -> Result<Graph> {
    let on_path = weights.iter().flat_map(|weight| &weight.path);
    let changed: std::collections::HashSet<TensorId> = on_path.copied().collect();
    let (mut builder, mut ids) = (Builder::new(), HashMap::new());
    let dtype = |id| if changed.contains(&id) { storage } else { graph[id].dtype };
    for &id in graph.inputs() {
        ids.insert(id, builder.input(&graph[id].name, dtype(id), &graph[id].shape)?);
    }
    for id in graph.tensor_ids() {
        if let Some(value) = &graph[id].constant {
            let value =
                if value.dtype() == dtype(id) { value.clone() } else { value.cast(storage) };
            ids.insert(id, builder.constant(&graph[id].name, value));
        }
    }
    for node in graph.nodes() {
        let mut operands: Vec<TensorId> = node.inputs.iter().map(|id| ids[id]).collect();
        if !changed.contains(&node.output) {
            for (operand, &id) in operands.iter_mut().zip(&node.inputs) {
                if dtype(id) != graph[id].dtype {
                    *operand = builder.cast(*operand, graph[id].dtype)?;
                }
            }
        }
        let output = match node.op {
            Op::Cast { .. } if changed.contains(&node.output) => operands[0],
            _ => builder.named(&graph[node.output].name, node.op.clone(), &operands)?,
        };
        ids.insert(node.output, output);
    }
    Ok(builder.finish(&graph.outputs().iter().map(|id| ids[id]).collect::<Vec<_>>())?)
}
