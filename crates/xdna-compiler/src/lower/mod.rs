//! From a graph to [`Work`].

mod product;

use xdna_array::artifact::MAX_BUFFER_BYTES;
use xdna_graph::{DType, Graph, Op, Quoted, Value, eval};

use crate::error::{Error, Result};
use crate::work::{Id, Kind, Node, Work};

/// Lowers a graph. With `fuse`, products read their operands from before any exact widening.
pub(crate) fn lower(graph: &Graph, fuse: bool) -> Result<Work> {
    let mut lowering = Lowering { fuse, ..Lowering::default() };
    let mut ids: Vec<Id> = Vec::new();
    for tensor in graph.tensors() {
        ids.push(match &tensor.constant {
            Some(value) => lowering.work.constant(&tensor.name, value.clone()),
            None => lowering.work.tensor(&tensor.name, tensor.dtype, &tensor.shape),
        });
    }
    lowering.work.inputs = graph.inputs().iter().map(|input| ids[input.index()]).collect();
    for node in graph.nodes() {
        let inputs: Vec<Id> = node.inputs.iter().map(|input| ids[input.index()]).collect();
        let output = &graph[node.output];
        (lowering.origin, lowering.name) = (node.op.name(), output.name.clone());
        let result = match &node.op {
            Op::Reshape { .. } => inputs[0],
            &Op::MatMul { a_zp, b_zp, to } => {
                lowering.matmul([inputs[0], inputs[1]], [a_zp, b_zp], None, to)?
            }
            Op::Conv2d(conv) => lowering.conv2d(conv, &inputs, &output.shape)?,
            op => lowering.push(Kind::Op(op.clone()), &inputs, ids[node.output.index()]),
        };
        ids[node.output.index()] = lowering.work.view(result, &output.shape);
    }
    lowering
        .bind(graph.outputs().iter().map(|&output| (ids[output.index()], &graph[output].name[..])));
    let work = without_dead_nodes(lowering.work);
    for node in &work.nodes {
        let (bytes, name) = (work[node.output].bytes(), Quoted(&work[node.output].name));
        if bytes as u64 > MAX_BUFFER_BYTES {
            return Err(Error::TooLarge(format!(
                "the {} that makes {name} needs an intermediate tensor of {bytes} bytes, and the limit \
                 is {MAX_BUFFER_BYTES}; split the batch or the image",
                node.origin
            )));
        }
    }
    Ok(work)
}

#[derive(Default)]
struct Lowering {
    work: Work,
    fuse: bool,
    /// The node that makes each root.
    producers: std::collections::HashMap<Id, usize>,
    /// The operator being lowered, and the name of its result.
    origin: &'static str,
    name: String,
}

impl Lowering {
    fn push(&mut self, kind: Kind, inputs: &[Id], output: Id) -> Id {
        self.producers.insert(output, self.work.nodes.len());
        self.work.nodes.push(Node { kind, inputs: inputs.to_vec(), output, origin: self.origin });
        output
    }

    fn node(&mut self, kind: Kind, inputs: &[Id], dtype: DType, shape: &[usize]) -> Id {
        let output = self.work.tensor(&self.name, dtype, shape);
        self.push(kind, inputs, output)
    }

    /// An operator that the lowering itself needs. On constants it is part of packing them.
    fn op(&mut self, op: Op, inputs: &[Id], dtype: DType, shape: &[usize]) -> Result<Id> {
        let values: Option<Vec<&Value>> =
            inputs.iter().map(|&input| self.work[input].constant.as_ref()).collect();
        Ok(match values {
            Some(values) => {
                let value = eval::apply(&op, &values)?;
                self.work.constant(&self.name, value)
            }
            None => self.node(Kind::Op(op), inputs, dtype, shape),
        })
    }

    fn cast(&mut self, input: Id, to: DType) -> Result<Id> {
        let shape = self.work[input].shape.clone();
        if self.work[input].dtype == to {
            return Ok(input);
        }
        self.op(Op::Cast { to }, &[input], to, &shape)
    }

    fn transpose(&mut self, input: Id, perms: &[usize]) -> Result<Id> {
        let shape: Vec<usize> = perms.iter().map(|&axis| self.work[input].shape[axis]).collect();
        self.op(Op::Transpose { perms: perms.to_vec() }, &[input], self.work[input].dtype, &shape)
    }

    /// A broadcasting operator of two operands of one type.
    fn binary(&mut self, op: Op, a: Id, b: Id) -> Result<Id> {
        let sizes = self.work[a].shape.iter().zip(&self.work[b].shape);
        let shape: Vec<usize> = sizes.map(|(&a, &b)| a.max(b)).collect();
        self.op(op, &[a, b], self.work[a].dtype, &shape)
    }

    /// Gives each output bytes of its own, which a node writes.
    fn bind<'a>(&mut self, outputs: impl Iterator<Item = (Id, &'a str)>) {
        let mut bound = std::collections::HashSet::new();
        self.origin = Op::Identity.name();
        for (mut output, name) in outputs {
            let tensor = self.work[output].clone();
            if !self.producers.contains_key(&tensor.root) || !bound.insert(tensor.root) {
                self.name = name.into();
                output = self.node(Kind::Op(Op::Identity), &[output], tensor.dtype, &tensor.shape);
            }
            self.work.rename(output, name);
            self.work.outputs.push(output);
        }
    }
}

fn without_dead_nodes(mut work: Work) -> Work {
    let mut live = work.bound();
    let mut nodes = std::mem::take(&mut work.nodes);
    for node in nodes.iter().rev() {
        if live[node.output.index()] {
            for &input in &node.inputs {
                live[work[input].root.index()] = true;
            }
        }
    }
    nodes.retain(|node| live[node.output.index()]);
    work.nodes = nodes;
    work
}
