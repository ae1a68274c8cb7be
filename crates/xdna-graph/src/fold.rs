//! Constant folding that keeps weights in their narrow storage.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use crate::error::Result;
use crate::{Builder, DType, Graph, Node, Op, TensorId, Value, any, eval};

/// Elements that folding may compute or read: this many for each constant element, and a floor.
/// A small file can state a great deal of work, and whatever is past the budget is left to the
/// device.
const WORK_PER_CONSTANT_ELEMENT: usize = 16;
const WORK_FLOOR: usize = 1 << 22;
/// A result may have this many more elements than its operands. A broadcast is cheaper to run than
/// to store.
const GROWTH_ELEMENTS: usize = 1 << 12;
/// Folding may make this many bytes before the file is worth freeing.
const SPARE_BYTES: usize = 16 << 20;

impl Graph {
    /// The graph with operators of constants replaced by their results.
    ///
    /// A widening CAST of a constant is not folded into the operand of a product: FP8
    /// weights stay FP8, and a TRANSPOSE, RESHAPE or SLICE after the CAST is folded ahead of it.
    /// Nor are the steps by which [`Weights`](crate::Weights) are computed from integers or with scales.
    pub fn folded(&self) -> Self {
        // Each node was checked when this graph was built, so building it again cannot fail.
        fold(self).unwrap_or_else(|_| self.clone())
    }

    /// [`Graph::folded`], in less memory.
    ///
    /// Constants share the bytes of their file, so one bias would keep a whole file alive beside
    /// the transposed copies of its weights. If folding made much, what it left is copied out.
    pub fn into_folded(self) -> Self {
        let place = |value: &Value| (value.bytes().as_ptr(), value.bytes().len());
        let stored = self.tensors().iter().filter_map(|tensor| tensor.constant.as_ref());
        let stored: HashSet<_> = stored.map(place).collect();
        let mut folded = self.folded();
        let (left, made): (Vec<_>, Vec<_>) =
            folded.constants_mut().partition(|value| stored.contains(&place(value)));
        if made.iter().map(|value| value.bytes().len()).sum::<usize>() > SPARE_BYTES {
            let mut copies = HashMap::new();
            for value in left {
                let copy = copies.entry(place(value));
                let copy = copy.or_insert_with(|| Bytes::copy_from_slice(value.bytes()));
                *value = Value::from_checked(value.dtype(), value.shape(), copy.clone());
            }
        }
        folded
    }
}

/// A constant whose widening to the tensor's own type has been put off.
#[derive(Clone)]
struct Narrow(Value);

impl Narrow {
    fn widened(&self, dtype: DType) -> Value {
        if self.0.dtype() == dtype { self.0.clone() } else { self.0.cast(dtype) }
    }
}

/// What has become of a tensor of the original graph.
#[derive(Clone, Default)]
struct Folded {
    constant: Option<Narrow>,
    /// The tensor in the new graph, once something reads it there.
    plain: Option<TensorId>,
    /// The CAST of the narrow constant in the new graph, once a product reads it.
    cast: Option<TensorId>,
}

struct Folder<'a> {
    graph: &'a Graph,
    builder: Builder,
    tensors: Vec<Folded>,
    budget: usize,
}

fn fold(graph: &Graph) -> Result<Graph> {
    let constants = graph.tensors().iter().map(|tensor| tensor.constant.clone());
    let elements: usize = constants.clone().flatten().map(|value| value.elements()).sum();
    let mut folder = Folder {
        graph,
        builder: Builder::new(),
        tensors: constants
            .map(|c| Folded { constant: c.map(Narrow), ..Folded::default() })
            .collect(),
        budget: WORK_FLOOR + WORK_PER_CONSTANT_ELEMENT * elements,
    };
    for &id in graph.inputs() {
        let input = folder.builder.input(&graph[id].name, graph[id].dtype, &graph[id].shape)?;
        folder.tensors[id.index()].plain = Some(input);
    }
    let (mut unread, widening) = (graph.read_counts(), widening_steps(graph));
    for node in graph.nodes() {
        let constant =
            if widening.contains(&node.output) { None } else { folder.constant_result(node)? };
        let plain = if constant.is_none() { Some(folder.keep(node)?) } else { None };
        folder.tensors[node.output.index()] = Folded { constant, plain, cast: None };
        for input in &node.inputs {
            unread[input.index()] -= 1;
            if unread[input.index()] == 0 {
                folder.tensors[input.index()].constant = None;
            }
        }
    }
    let outputs: Result<Vec<_>> =
        graph.outputs().iter().map(|&id| folder.operand(id, false)).collect();
    folder.builder.finish(&outputs?)
}

/// The tensors between narrow constants and the products that read them, which the cores compute.
fn widening_steps(graph: &Graph) -> HashSet<TensorId> {
    let mut is_constant =
        Vec::from_iter(graph.tensors().iter().map(|tensor| tensor.constant.is_some()));
    for node in graph.nodes() {
        is_constant[node.output.index()] =
            node.inputs.iter().all(|input| is_constant[input.index()]);
    }
    let all = graph.weights(|tensor| is_constant[tensor.index()]).into_iter();
    all.filter(|weights| weights.is_worth_packing(graph))
        .flat_map(|weights| weights.between)
        .collect()
}

impl Folder<'_> {
    /// The node's result, if it is constant and worth storing.
    fn constant_result(&mut self, node: &Node) -> Result<Option<Narrow>> {
        let constant = |input: &TensorId| self.tensors[input.index()].constant.as_ref();
        let Some(operands) = node.inputs.iter().map(constant).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let stored: Vec<&Value> = operands.iter().map(|operand| &operand.0).collect();
        let (read, written) = (
            stored.iter().map(|value| value.elements()).sum::<usize>(),
            self.graph[node.output].elements(),
        );
        let work = written.saturating_mul(eval::terms(&node.op, &stored)).saturating_add(read);
        // The cores widen to INT64 and FP64 only as they write an output.
        let is_boundary = self.graph[node.output].dtype.computed() != self.graph[node.output].dtype;
        if is_boundary || work > self.budget || written > read + GROWTH_ELEMENTS {
            return Ok(None);
        }
        self.budget -= work;
        Ok(Some(Narrow(match node.op {
            Op::Cast { to } if self.graph[node.inputs[0]].dtype.widens_to(to) => stored[0].clone(),
            Op::Transpose { .. }
            | Op::Reshape { .. }
            | Op::Slice { .. }
            | Op::Reverse { .. }
            | Op::Tile { .. }
            | Op::Identity => eval::apply(&node.op, &stored)?,
            any!(Product | Pool | Reduction | Unary | Binary | Choice | Resampling)
            | Op::Concat { .. }
            | Op::Pad { .. } => {
                let widen = |(operand, &id): (&&Narrow, _)| operand.widened(self.graph[id].dtype);
                let widened: Vec<Value> = operands.iter().zip(&node.inputs).map(widen).collect();
                eval::apply(&node.op, &widened.iter().collect::<Vec<_>>())?
            }
        })))
    }

    fn keep(&mut self, node: &Node) -> Result<TensorId> {
        let is_product = matches!(node.op, any!(Product));
        let operand = |(position, &id)| self.operand(id, is_product && position < 2);
        let inputs = node.inputs.iter().enumerate().map(operand).collect::<Result<Vec<_>>>()?;
        self.builder.named(&self.graph[node.output].name, node.op.clone(), &inputs)
    }

    /// A tensor's counterpart in the new graph. A constant is added when it is first needed.
    fn operand(&mut self, id: TensorId, keep_narrow: bool) -> Result<TensorId> {
        let (tensor, folded) = (&self.graph[id], &mut self.tensors[id.index()]);
        match (&folded.constant, folded.plain, folded.cast) {
            (Some(Narrow(value)), _, cast) if keep_narrow && value.dtype() != tensor.dtype => {
                if let Some(cast) = cast {
                    return Ok(cast);
                }
                let narrow = self.builder.constant(&tensor.name, value.clone());
                let cast =
                    self.builder.named(&tensor.name, Op::Cast { to: tensor.dtype }, &[narrow])?;
                Ok(*folded.cast.insert(cast))
            }
            (_, Some(plain), _) => Ok(plain),
            (Some(narrow), None, _) => {
                let plain = self.builder.constant(&tensor.name, narrow.widened(tensor.dtype));
                Ok(*folded.plain.insert(plain))
            }
            (None, None, _) => unreachable!("a tensor is kept until its last reader"),
        }
    }
}
