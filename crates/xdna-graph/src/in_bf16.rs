//! An FP32 graph as one that stores BF16.

use crate::error::Result;
use crate::{Builder, Comparison, DType, Graph, NanMode, Node, Op, TensorId, Value, any};

/// A product with no more terms is arithmetic on positions, such as the angles of a rotary embedding.
const FEW_TERMS: usize = 4;

impl Graph {
    /// The graph with FP32 weights and intermediates stored as BF16. Sums are still taken in FP32,
    /// and inputs and outputs keep their types. Fold constants first, so that each rounds once.
    ///
    /// A finite constant stays finite, and so does an input unless only products read it. So a mask
    /// of FP32's lowest number is still a mask.
    /// What leads to an angle or to a whole number stays FP32, since 8 bits would lose it.
    pub fn in_bf16(&self) -> Self {
        // BF16 is legal wherever FP32 is, so building this cannot fail.
        rewrite(self).map_or_else(|_| self.clone(), Self::pruned)
    }

    /// Whether [`Graph::in_bf16`] has any arithmetic to change.
    pub fn computes_in_fp32(&self) -> bool {
        let is_arithmetic = |node: &&Node| !matches!(node.op, any!(Movement) | Op::Cast { .. });
        let mut operands = self.nodes().iter().filter(is_arithmetic).flat_map(|node| &node.inputs);
        operands.any(|&id| self[id].dtype == DType::Fp32)
    }
}

/// A tensor of the old graph, in the new one.
#[derive(Clone, Copy, Default)]
struct Forms {
    /// In its own type.
    own: Option<TensorId>,
    /// As BF16, if its own type is FP32.
    narrow: Option<TensorId>,
}

struct Rewriter<'a> {
    graph: &'a Graph,
    builder: Builder,
    forms: Vec<Forms>,
    may_be_mask: Vec<bool>,
}

fn rewrite(graph: &Graph) -> Result<Graph> {
    let forms = vec![Forms::default(); graph.tensors().len()];
    let mut rewriter =
        Rewriter { graph, builder: Builder::new(), forms, may_be_mask: possible_masks(graph) };
    for &id in graph.inputs() {
        let input = rewriter.builder.input(&graph[id].name, graph[id].dtype, &graph[id].shape)?;
        rewriter.forms[id.index()].own = Some(input);
    }
    for (node, stays) in graph.nodes().iter().zip(precise_nodes(graph)) {
        rewriter.forms[node.output.index()] = rewriter.node(node, stays)?;
    }
    let outputs: Result<Vec<_>> = graph.outputs().iter().map(|&id| rewriter.own(id)).collect();
    rewriter.builder.finish(&outputs?)
}

/// For each node, whether it stays as it is.
fn precise_nodes(graph: &Graph) -> Vec<bool> {
    let (mut needed, mut nodes) = (vec![false; graph.tensors().len()], Vec::new());
    for node in graph.nodes().iter().rev() {
        let terms = node.inputs.get(1).and_then(|&id| node.op.product_terms(&graph[id].shape));
        let stays = matches!(node.op, Op::Sin | Op::Cos | Op::Floor | Op::Ceil)
            || matches!(node.op, Op::Cast { to } if !to.is_float())
            || needed[node.output.index()] && terms.is_none_or(|terms| terms <= FEW_TERMS);
        for &id in &node.inputs {
            needed[id.index()] |= stays && graph[id].dtype == DType::Fp32;
        }
        nodes.push(stays);
    }
    nodes.reverse();
    nodes
}

/// For each tensor, whether its elements reach an output, or any operator but a product.
fn possible_masks(graph: &Graph) -> Vec<bool> {
    let mut masks = vec![false; graph.tensors().len()];
    graph.outputs().iter().for_each(|id| masks[id.index()] = true);
    for node in graph.nodes().iter().rev() {
        let is_mask = !matches!(node.op, any!(Product))
            && (masks[node.output.index()] || !matches!(node.op, any!(Movement)));
        node.inputs.iter().for_each(|id| masks[id.index()] |= is_mask);
    }
    masks
}

/// The nearest BF16 that is finite if `value` is.
fn rounded(value: f64) -> f64 {
    let highest = DType::Bf16.highest();
    DType::Bf16.round(if value.is_finite() { value.clamp(-highest, highest) } else { value })
}

impl Rewriter<'_> {
    fn node(&mut self, node: &Node, stays: bool) -> Result<Forms> {
        let (graph, result) = (self.graph, &self.graph[node.output]);
        let from = graph[node.inputs[0]].dtype;
        let mut op = node.op.clone();
        // TOSA has no CAST between BF16 and these, and a sum of narrower floats is FP32 anyway.
        let has_no_form = matches!(op, Op::Cast { to } if [from, to].iter().any(|t| matches!(t, DType::Fp16 | DType::Fp64)));
        let stays = stays || has_no_form;
        let mut inputs = Vec::new();
        for &id in &node.inputs {
            let is_narrowed = !stays && graph[id].dtype == DType::Fp32;
            inputs.push(if is_narrowed { self.narrow(id)? } else { self.own(id)? });
        }
        if !stays {
            if let Op::Cast { to: to @ DType::Fp32 } = &mut op {
                *to = DType::Bf16;
            } else if let (Op::Clamp { min, max, .. }, DType::Fp32) = (&mut op, from) {
                (*min, *max) = (rounded(*min), rounded(*max));
            } else if let (Op::Pad { bits, .. }, DType::Fp32) = (&mut op, from) {
                *bits = DType::Bf16.encode(rounded(from.decode(*bits)));
            }
        }
        let id = if op == (Op::Cast { to: self.builder[inputs[0]].dtype }) {
            inputs[0]
        } else {
            self.builder.named(&result.name, op, &inputs)?
        };
        Ok(match self.builder[id].dtype == result.dtype {
            true => Forms { own: Some(id), narrow: None },
            false => Forms { own: None, narrow: Some(id) },
        })
    }

    fn own(&mut self, id: TensorId) -> Result<TensorId> {
        let (tensor, forms) = (&self.graph[id], &mut self.forms[id.index()]);
        let own = match (forms.own, &tensor.constant, forms.narrow) {
            (Some(own), ..) => own,
            (None, Some(value), _) => self.builder.constant(&tensor.name, value.clone()),
            (None, None, Some(narrow)) => {
                self.builder.named(&tensor.name, Op::Cast { to: tensor.dtype }, &[narrow])?
            }
            (None, None, None) => unreachable!("a node comes after those that it reads"),
        };
        Ok(*forms.own.insert(own))
    }

    fn narrow(&mut self, id: TensorId) -> Result<TensorId> {
        let tensor = &self.graph[id];
        let narrow = match (self.forms[id.index()].narrow, &tensor.constant) {
            (Some(narrow), _) => narrow,
            (None, Some(value)) => {
                let value = Value::from_fn(DType::Bf16, &tensor.shape, |at| rounded(value.get(at)));
                self.builder.constant(&tensor.name, value)
            }
            (None, None) => {
                let is_sum =
                    self.graph.producer(id).is_some_and(|node| matches!(node.op, any!(Product)));
                let own = self.own(id)?;
                let is_guarded = self.may_be_mask[id.index()] && !is_sum;
                let wide = if is_guarded { self.kept_finite(own)? } else { own };
                self.builder.named(&tensor.name, Op::Cast { to: DType::Bf16 }, &[wide])?
            }
        };
        Ok(*self.forms[id.index()].narrow.insert(narrow))
    }

    /// FP32 within BF16's range, but for its infinities.
    fn kept_finite(&mut self, x: TensorId) -> Result<TensorId> {
        let (name, rank) = (self.builder[x].name.clone(), self.builder[x].shape.len());
        let (builder, max) = (&mut self.builder, DType::Bf16.highest());
        let infinity =
            builder.constant(&name, Value::from_fn(DType::Fp32, &vec![1; rank], |_| f64::INFINITY));
        let magnitude = builder.named(&name, Op::Abs, &[x])?;
        let is_infinite =
            builder.named(&name, Op::Compare(Comparison::Equal), &[magnitude, infinity])?;
        let clamped =
            builder.named(&name, Op::Clamp { min: -max, max, nan: NanMode::Propagate }, &[x])?;
        builder.named(&name, Op::Select, &[is_infinite, x, clamped])
    }
}
