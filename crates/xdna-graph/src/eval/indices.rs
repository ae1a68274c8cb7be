//! Which elements of a graph's inputs are the indices of a GATHER or a SCATTER.

use std::ops::Range;

use super::{Step, movement};
use crate::{Bytes, DType, Graph, Node, Op, TensorId, Value, any};

/// The most elements that are followed one by one, over a whole graph.
const MAX_TRACED: usize = 1 << 24;

/// Elements of an input that must be at least 0, and less than `rows`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexRange {
    /// The input's place in [`Graph::inputs`].
    pub input: usize,
    /// In row-major order.
    pub elements: Range<usize>,
    /// The rows of the smallest tensor that they index.
    pub rows: usize,
}

fn is_integer(dtype: DType) -> bool {
    !dtype.is_float() && dtype != DType::Bool
}

impl Graph {
    /// By tensor, the fewest rows that are indexed by anything that is computed from it in integers.
    pub fn rows_indexed(&self) -> Vec<Option<usize>> {
        let mut rows = vec![None; self.tensors().len()];
        for node in self.nodes().iter().rev() {
            let result = rows[node.output.index()];
            for (place, &id) in node.inputs.iter().enumerate() {
                let own = self.rows_of(node).filter(|_| place == 1).or(result);
                let own = own.filter(|_| is_integer(self[id].dtype));
                rows[id.index()] = own.into_iter().chain(rows[id.index()]).min();
            }
        }
        rows
    }

    fn rows_of(&self, node: &Node) -> Option<usize> {
        matches!(node.op, Op::Gather | Op::Scatter).then(|| self[node.inputs[0]].shape[1])
    }

    /// The elements of inputs that become indices by movement and widening alone.
    pub fn index_ranges(&self) -> Vec<IndexRange> {
        const FREE: u32 = u32::MAX;
        // For each element of a tensor, the fewest rows that it indexes.
        let mut limits: Vec<Option<Vec<u32>>> = vec![None; self.tensors().len()];
        let mut budget = MAX_TRACED;
        for node in self.nodes().iter().rev() {
            let result = limits[node.output.index()].take();
            let mut limit = |id: TensorId, element: usize, rows: u32| {
                let all = limits[id.index()].get_or_insert_with(|| vec![FREE; self[id].elements()]);
                all[element] = all[element].min(rows);
            };
            let tensors = node.inputs.iter().chain([&node.output]);
            let elements: usize = tensors.map(|&id| self[id].elements()).sum();
            if let Some(rows) = self.rows_of(node) {
                (0..self[node.inputs[1]].elements())
                    .for_each(|at| limit(node.inputs[1], at, rows as u32));
            } else if let Some(result) = result.filter(|_| elements <= budget) {
                budget -= elements;
                for (source, rows) in self.sources(node).into_iter().zip(result) {
                    source.inspect(|&(id, element)| limit(id, element, rows));
                }
            }
        }
        let mut ranges = Vec::new();
        for (input, id) in self.inputs().iter().enumerate() {
            let mut start = 0;
            for run in limits[id.index()].iter().flat_map(|all| all.chunk_by(u32::eq)) {
                let (elements, rows) = (start..start + run.len(), run[0] as usize);
                start = elements.end;
                ranges.extend((run[0] != FREE).then_some(IndexRange { input, elements, rows }));
            }
        }
        ranges
    }

    /// For each element of a node's result, the element whose value it has. Empty if it computes.
    fn sources(&self, node: &Node) -> Vec<Option<(TensorId, usize)>> {
        let own =
            |&id: &TensorId| Vec::from_iter((0..self[id].elements()).map(|at| Some((id, at))));
        let (from, to) = (self[node.inputs[0]].dtype, self[node.output].dtype);
        let is_whole = is_integer(from) && from.computed().width() <= to.width();
        if matches!(node.op, Op::Cast { .. }) && is_whole {
            return own(&node.inputs[0]);
        }
        if !matches!(node.op, any!(Movement)) {
            return Vec::new();
        }
        // Movement reads only its operands' shapes.
        let shaped = |&id: &TensorId| Value::from_checked(from, &self[id].shape, Bytes::new());
        let (shapes, places): (Vec<_>, Vec<_>) =
            node.inputs.iter().map(|id| (shaped(id), own(id))).unzip();
        let (shapes, places) =
            (Vec::from_iter(&shapes), Vec::from_iter(places.iter().map(Vec::as_slice)));
        movement::rearrange(Step::new(self, node, &shapes), &places, None)
    }
}
