//! A checked graph.

use std::{fmt, ops::Index};

use super::{DType, Op, Value};
use crate::Quoted;
use crate::error::{Result, refusal, require};
use crate::limits::{MAX_RANK, MAX_TENSOR_BYTES};

/// A tensor's place in [`Graph::tensors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub(super) usize);

impl TensorId {
    /// The index, for tables that have an entry for each tensor.
    pub const fn index(self) -> usize {
        self.0
    }
}

/// An input, a constant or the result of a node. Its layout is row-major.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tensor {
    /// The name in the user's file: never a path, and shown only through [`Quoted`].
    pub name: String,
    /// The type of the elements.
    pub dtype: DType,
    /// The dimensions, outermost first. None is 0; a scalar has none.
    pub shape: Vec<usize>,
    /// The contents, if it is a constant.
    pub constant: Option<Value>,
}

impl Tensor {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that the elements take, with no padding.
    pub fn byte_len(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

/// The quoted name, the type and the shape.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{:?}", Quoted(&self.name), self.dtype, self.shape)
    }
}

/// The bytes in a tensor of this type and shape, if it is within the limits.
pub(crate) fn checked_byte_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    require!(
        shape.len() <= MAX_RANK,
        TooLarge,
        "rank {} is past the limit of {MAX_RANK}; merge neighbouring dimensions",
        shape.len()
    );
    require!(!shape.contains(&0), Invalid, "{dtype}{shape:?} has a dimension of 0");
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent));
    bytes.filter(|&bytes| bytes <= MAX_TENSOR_BYTES).ok_or_else(|| {
        refusal!(
            TooLarge,
            "{dtype}{shape:?} is past the limit of {MAX_TENSOR_BYTES} bytes for a tensor; split it"
        )
    })
}

/// One operator applied to tensors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// The operator.
    pub op: Op,
    /// The data operands. Zero points, shifts and shapes are fields of the operator.
    pub inputs: Vec<TensorId>,
    /// The result.
    pub output: TensorId,
}

/// A graph whose shapes have been checked.
///
/// Nodes are in topological order. Each output is the result of a node and is listed once. An
/// input may go unread. Index the graph with a [`TensorId`] to get the tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    pub(super) tensors: Vec<Tensor>,
    pub(super) producers: Vec<Option<usize>>,
    pub(super) nodes: Vec<Node>,
    pub(super) inputs: Vec<TensorId>,
    pub(super) outputs: Vec<TensorId>,
    pub(crate) narrowed: Vec<DType>,
}

impl Graph {
    /// Every tensor, in the order of [`TensorId::index`].
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The constants, whose types and shapes must stay as they are.
    pub(crate) fn constants_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.tensors.iter_mut().filter_map(|tensor| tensor.constant.as_mut())
    }

    /// The identifier of every tensor, in order.
    pub fn tensor_ids(&self) -> impl Iterator<Item = TensorId> + use<> {
        (0..self.tensors.len()).map(TensorId)
    }

    /// The nodes, each after those whose results it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The inputs, in the graph's order.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The outputs, in the graph's order.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// The types in the graph's file that it holds as narrower ones: see [`DType::computed`].
    pub fn narrowed_types(&self) -> &[DType] {
        &self.narrowed
    }

    /// The node that computes a tensor; `None` for an input or a constant.
    pub fn producer(&self, tensor: TensorId) -> Option<&Node> {
        self.producers[tensor.0].map(|node| &self.nodes[node])
    }

    /// For each tensor, the indices of the nodes that read it, in order and once for each operand.
    pub fn readers(&self) -> Vec<Vec<usize>> {
        let mut readers = vec![Vec::new(); self.tensors.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for input in &node.inputs {
                readers[input.0].push(index);
            }
        }
        readers
    }

    /// A node as messages name it: its operator and its result.
    pub fn describe(&self, node: &Node) -> String {
        format!("{} {}", node.op.name(), self[node.output])
    }

    /// The graph without the nodes and constants that no output needs. Tensors are renumbered.
    pub fn pruned(self) -> Self {
        let mut needed = vec![false; self.tensors.len()];
        for tensor in self.inputs.iter().chain(&self.outputs) {
            needed[tensor.0] = true;
        }
        for node in self.nodes.iter().rev() {
            if needed[node.output.0] {
                node.inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }
        let mut tensors = Vec::new();
        let mut renumbered = Vec::new();
        for (tensor, &needed) in self.tensors.into_iter().zip(&needed) {
            renumbered.push(TensorId(tensors.len()));
            tensors.extend(needed.then_some(tensor));
        }
        let renumber = |ids: &[TensorId]| ids.iter().map(|id| renumbered[id.0]).collect();
        let mut producers = vec![None; tensors.len()];
        let mut nodes = Vec::new();
        for node in self.nodes.into_iter().filter(|node| needed[node.output.0]) {
            let output = renumbered[node.output.0];
            producers[output.0] = Some(nodes.len());
            nodes.push(Node { op: node.op, inputs: renumber(&node.inputs), output });
        }
        let (inputs, outputs) = (renumber(&self.inputs), renumber(&self.outputs));
        Self { tensors, producers, nodes, inputs, outputs, narrowed: self.narrowed }
    }
}

impl Index<TensorId> for Graph {
    type Output = Tensor;

    fn index(&self, tensor: TensorId) -> &Tensor {
        &self.tensors[tensor.0]
    }
}
