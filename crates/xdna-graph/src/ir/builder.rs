//! The only way to make a graph.

use std::{collections::HashSet, ops::Index};

use super::graph::checked_byte_len;
use super::{DType, Graph, Node, Op, Tensor, TensorId, Value, infer::infer};
use crate::Quoted;
use crate::error::{Result, require};

/// Builds a [`Graph`], inferring each result's type and shape and checking TOSA's rules for them.
///
/// Which element types an operator runs in is left to admission, so that a compiler's rewrite
/// can say, for example, that a MATMUL reads FP8 and BF16 operands.
///
/// ```
/// use xdna_graph::{Builder, DType};
///
/// let mut graph = Builder::new();
/// let a = graph.input("a", DType::Fp8E4M3, &[1, 32, 64])?;
/// let b = graph.input("b", DType::Bf16, &[1, 64, 16])?;
/// let wide = graph.cast(a, DType::Bf16)?;
/// let product = graph.matmul(wide, b, DType::Fp32)?;
/// let graph = graph.finish(&[product])?;
/// assert_eq!(graph[product].shape, [1, 32, 16]);
/// # Ok::<(), xdna_graph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    graph: Graph,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Self {
        let (tensors, producers, nodes, inputs, outputs, narrowed) = Default::default();
        Self { graph: Graph { tensors, producers, nodes, inputs, outputs, narrowed } }
    }

    /// What has been built so far.
    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    fn push(&mut self, tensor: Tensor, producer: Option<usize>) -> TensorId {
        self.graph.tensors.push(tensor);
        self.graph.producers.push(producer);
        TensorId(self.graph.tensors.len() - 1)
    }

    /// Adds the next input.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        checked_byte_len(dtype, shape)
            .map_err(|error| error.within(format_args!("input {}", Quoted(name))))?;
        let tensor = Tensor { name: name.into(), dtype, shape: shape.into(), constant: None };
        let id = self.push(tensor, None);
        self.graph.inputs.push(id);
        Ok(id)
    }

    /// Adds a constant.
    pub fn constant(&mut self, name: &str, value: Value) -> TensorId {
        let (dtype, shape) = (value.dtype(), value.shape().into());
        self.push(Tensor { name: name.into(), dtype, shape, constant: Some(value) }, None)
    }

    /// Adds a node, and returns its result under the given name.
    pub fn named(&mut self, name: &str, op: Op, inputs: &[TensorId]) -> Result<TensorId> {
        let operands: Vec<&Tensor> = inputs.iter().map(|&input| &self[input]).collect();
        let (dtype, shape) = infer(&op, &operands)
            .map_err(|error| error.within(format_args!("{} {}", op.name(), Quoted(name))))?;
        let tensor = Tensor { name: name.into(), dtype, shape, constant: None };
        let output = self.push(tensor, Some(self.graph.nodes.len()));
        self.graph.nodes.push(Node { op, inputs: inputs.into(), output });
        Ok(output)
    }

    /// Adds a node, and returns its result under a name made from the operator's.
    pub fn op(&mut self, op: Op, inputs: &[TensorId]) -> Result<TensorId> {
        let name = format!("{}_{}", op.name().to_lowercase(), self.graph.nodes.len());
        self.named(&name, op, inputs)
    }

    /// Adds a CAST.
    pub fn cast(&mut self, input: TensorId, to: DType) -> Result<TensorId> {
        self.op(Op::Cast { to }, &[input])
    }

    /// Adds a MATMUL with no zero points.
    pub fn matmul(&mut self, a: TensorId, b: TensorId, to: DType) -> Result<TensorId> {
        self.op(Op::MatMul { a_zp: 0, b_zp: 0, to }, &[a, b])
    }

    /// Adds a RESHAPE.
    pub fn reshape(&mut self, input: TensorId, shape: &[usize]) -> Result<TensorId> {
        self.op(Op::Reshape { shape: shape.into() }, &[input])
    }

    /// Adds a TRANSPOSE.
    pub fn transpose(&mut self, input: TensorId, perms: &[usize]) -> Result<TensorId> {
        self.op(Op::Transpose { perms: perms.into() }, &[input])
    }

    /// Names the outputs. One that is an input, a constant or a repeat gets an IDENTITY of its
    /// own. Identifiers stay valid in the graph.
    pub fn finish(mut self, outputs: &[TensorId]) -> Result<Graph> {
        require!(!outputs.is_empty(), Invalid, "the graph has no outputs");
        let mut listed = HashSet::new();
        for &output in outputs {
            let output = if self.graph.producer(output).is_some() && listed.insert(output) {
                output
            } else {
                self.named(&self[output].name.clone(), Op::Identity, &[output])?
            };
            self.graph.outputs.push(output);
        }
        Ok(self.graph)
    }
}

impl Index<TensorId> for Builder {
    type Output = Tensor;

    fn index(&self, tensor: TensorId) -> &Tensor {
        &self.graph[tensor]
    }
}
