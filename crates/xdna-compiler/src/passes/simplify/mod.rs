//! Removes the work that exporters leave in a graph. No rewrite changes a bit of any result.
//!
//! Nodes are taken in order. A rewrite leaves what a node wrote as a copy of some view, and the nodes
//! after it read through that copy, so one rewrite carries on down a chain.

mod masks;
mod repeats;
mod transposes;

use std::collections::HashMap;

use xdna_graph::{DType, Op};

use crate::ir::builder::Builder;
use crate::ir::tensor::{Action, Node, Operation, remove_dead};
use crate::ir::view::View;
use crate::options::Options;
use crate::work::{Id, Work};

/// Constants up to this size are compared, so that what is computed from equal ones is shared.
const COMPARED_BYTES: usize = 64;

struct Simplifier<'a> {
    builder: Builder<'a>,
    /// The place in `builder.nodes` of the node that makes a tensor.
    makers: HashMap<Id, usize>,
    /// The places of the nodes that read these views.
    readers: HashMap<Vec<View>, Vec<usize>>,
    small_constants: HashMap<(DType, Vec<u8>), Id>,
    /// For a tensor that is not made after all, another with the same bytes.
    twins: HashMap<Id, Id>,
}

pub(crate) fn run(work: &mut Work, nodes: Vec<Node>, options: &Options) -> Vec<Node> {
    if !options.fuse {
        return nodes;
    }
    let (makers, readers, small_constants, twins) = Default::default();
    let mut simplifier =
        Simplifier { builder: Builder::new(work), makers, readers, small_constants, twins };
    for mut node in nodes {
        simplifier.builder.serve(&node);
        node.inputs.iter_mut().for_each(|input| input.tensor = simplifier.twin(input.tensor));
        simplifier.simplify(node);
    }
    let mut nodes = simplifier.builder.nodes;
    remove_dead(work, &mut nodes);
    nodes
}

impl Simplifier<'_> {
    fn simplify(&mut self, mut node: Node) {
        let result = match node.operation.clone() {
            Operation::Map(Action::Apply(op)) if node.columns().is_none() => {
                node.inputs.iter_mut().for_each(|input| *input = self.without_repeats(input));
                self.unchanged(&op, &node)
                    .or_else(|| self.once_for_repeats(&op, &node))
                    .or_else(|| self.before_transpose(&op, &node))
            }
            Operation::Composite(Op::Gather) => self.evenly_gathered(&node),
            Operation::Composite(op) => self.masked_rows(&op, &node),
            _ => node.copied().and_then(|view| self.source(view)),
        };
        let node = result.map_or(node.clone(), |view| Node::copy(view, &node.output, node.origin));
        let (work, output) = (&self.builder.work, node.output.tensor);
        let is_whole = |view: &&View| {
            let (from, to) = (&work[view.tensor], &work[output]);
            view.is_dense() && (from.dtype, from.bytes()) == (to.dtype, to.bytes())
        };
        let twin = node.copied().filter(is_whole).map(|view| view.tensor);
        let twin = twin.or_else(|| self.made_already(&node.operation, &node.inputs));
        match twin {
            Some(twin) if !work.outputs.contains(&output) => drop(self.twins.insert(output, twin)),
            _ => self.add(node),
        }
    }

    /// The input of an INT32 MUL by 1. ExecuTorch writes that on indices, which the host could not read then.
    fn unchanged(&self, op: &Op, node: &Node) -> Option<View> {
        let [x, factor] = &node.inputs[..] else { return None };
        let is_scalar = factor.compact().elements() == 1
            && x.dtype == DType::Int32
            && *op == Op::Mul { shift: 0 };
        let number = is_scalar.then(|| self.builder.work.value(&factor.compact()))??;
        (number.bits(0) == 1).then(|| x.clone())
    }

    fn add(&mut self, node: Node) {
        let place = self.builder.nodes.len();
        self.makers.insert(node.output.tensor, place);
        self.readers.entry(node.inputs.clone()).or_default().push(place);
        self.builder.nodes.push(node);
    }

    /// The result of an operation, from a new node unless there is one.
    fn compute(
        &mut self,
        operation: Operation,
        inputs: Vec<View>,
        dtype: DType,
        shape: &[usize],
    ) -> View {
        if let Some(tensor) = self.made_already(&operation, &inputs) {
            return View::dense(tensor, dtype, shape);
        }
        let (output, origin) = (self.builder.temporary(dtype, shape), self.builder.origin);
        self.add(Node { operation, inputs, output: output.clone(), origin });
        output
    }

    fn map(&mut self, op: Op, inputs: Vec<View>, dtype: DType) -> View {
        let shape = inputs[0].shape.clone();
        self.compute(Operation::Map(Action::Apply(op)), inputs, dtype, &shape)
    }

    fn made_already(&self, operation: &Operation, inputs: &[View]) -> Option<Id> {
        // So that a tensor with thousands of readers costs little.
        const SEARCHED: usize = 16;
        let latest = self.readers.get(inputs)?.iter().rev().take(SEARCHED);
        let mut nodes = latest.map(|&place| &self.builder.nodes[place]);
        nodes.find(|node| is_same(&node.operation, operation)).map(|node| node.output.tensor)
    }

    fn twin(&mut self, id: Id) -> Id {
        match &self.builder.work[id].constant {
            Some(value) if value.bytes().len() <= COMPARED_BYTES => {
                *self.small_constants.entry((value.dtype(), value.bytes().to_vec())).or_insert(id)
            }
            _ => self.twins.get(&id).copied().unwrap_or(id),
        }
    }

    fn maker(&self, view: &View) -> Option<&Node> {
        self.makers.get(&view.tensor).map(|&place| &self.builder.nodes[place])
    }

    /// A view of a copy, as a view of what was copied. Its axes may differ.
    fn source(&self, view: &View) -> Option<View> {
        view.through(self.maker(view)?.copied().filter(|source| source.dtype == view.dtype)?)
    }
}

/// Whether two operations give the same bytes from the same views.
fn is_same(a: &Operation, b: &Operation) -> bool {
    // A border does not say how wide it is, and `==` takes a limit of -0 for +0.
    let is_vague = matches!(
        a,
        Operation::Copy { border: Some(_), .. } | Operation::Map(Action::Apply(Op::Clamp { .. }))
    );
    a == b && !is_vague
}
