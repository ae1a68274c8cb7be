//! Groups nodes into kernels. It looks only at views: `tile` cuts a kernel that a core cannot hold.
//!
//! A node joins the last kernel that makes any of its inputs, if it reads them element for element.
//! Its other inputs come from earlier kernels, so that is always in order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::slice::from_ref;

use xdna_graph::Op;

use crate::ir::kernel::{Kernel, Readings, Space, is_product};
use crate::ir::tensor::{Action, Node, Operation};
use crate::ir::view::{View, shape_with_cuts};
use crate::options::Options;
use crate::work::{Id, Work};

/// Bounds the time that is spent on each node.
const MAX_NODES: usize = 48;

struct Fuser<'a> {
    options: &'a Options,
    kernels: Vec<Kernel>,
    /// The kernel that makes each tensor.
    makers: HashMap<Id, usize>,
    /// Widenings wait for their first reader, so that the narrow tensor is the one that is stored.
    waiting: BTreeMap<Id, Node>,
}

pub(crate) fn run(work: &Work, nodes: Vec<Node>, options: &Options) -> Vec<Kernel> {
    if !options.fuse {
        return nodes.into_iter().map(|node| Kernel { nodes: vec![node] }).collect();
    }
    let readings = Readings::of(work, &nodes);
    let (kernels, makers, waiting) = Default::default();
    let mut fuser = Fuser { options, kernels, makers, waiting };
    for node in nodes {
        if is_widening(&node) {
            fuser.waiting.insert(node.output.tensor, node);
        } else {
            fuser.add(node);
        }
    }
    while let Some((_, node)) = fuser.waiting.pop_last() {
        fuser.add(node);
    }
    (0..fuser.kernels.len()).for_each(|kernel| fuser.hand_on(kernel, &readings));
    for second in (0..fuser.kernels.len()).filter(|_| options.products.epilogues) {
        fuser.join_attention(second, work, &readings);
    }
    fuser.kernels.retain(|kernel| !kernel.nodes.is_empty());
    fuser.kernels
}

pub(super) fn is_widening(node: &Node) -> bool {
    matches!((&node.operation, &node.inputs[..]), (Operation::Map(_), [input])
        if input.size() < node.output.size())
}

impl Fuser<'_> {
    fn add(&mut self, node: Node) {
        let mut nodes = Vec::new();
        self.with_waiting(node, &mut nodes);
        if nodes.len() > 1 && (self.join(&nodes) || self.start(&nodes)) {
            return;
        }
        for node in nodes {
            if !self.join(from_ref(&node)) {
                self.record(self.kernels.len(), &[node]);
            }
        }
    }

    /// Lists the waiting nodes that `node` needs, and then itself.
    fn with_waiting(&mut self, node: Node, nodes: &mut Vec<Node>) {
        for input in &node.inputs {
            match self.waiting.remove(&input.tensor) {
                Some(widening) if widening.output.elements() == input.elements() => {
                    self.with_waiting(widening, nodes);
                }
                // One that is broadcast or sliced cannot share its reader's kernel.
                Some(widening) => self.add(widening),
                None => {}
            }
        }
        nodes.push(node);
    }

    /// Gives `nodes` a kernel of their own, if they can share one.
    fn start(&mut self, nodes: &[Node]) -> bool {
        let share = Space::of(nodes).is_some();
        if share {
            self.record(self.kernels.len(), nodes);
        }
        share
    }

    /// Adds `nodes` to a kernel that makes their inputs, or to the last if that reads the same.
    fn join(&mut self, nodes: &[Node]) -> bool {
        let read = || nodes.iter().flat_map(|node| &node.inputs).map(|input| input.tensor);
        let maker = read().filter_map(|tensor| self.makers.get(&tensor).copied()).max();
        let sibling = self.kernels.len().checked_sub(1).filter(|&last| {
            let mut inputs = self.kernels[last].nodes.iter().flat_map(|node| &node.inputs);
            self.kernels[last].contractions() == 0
                && inputs.any(|input| input.tensor == nodes[0].inputs[0].tensor)
        });
        let mut attempts: Vec<(usize, Vec<Node>)> =
            maker.into_iter().chain(sibling).map(|kernel| (kernel, nodes.to_vec())).collect();
        if let (Some(kernel), [node]) = (maker, nodes) {
            attempts
                .extend(in_order_of(&self.kernels[kernel], node).map(|node| (kernel, vec![node])));
        }
        let found = attempts.into_iter().find(|(kernel, nodes)| {
            let all = [&self.kernels[*kernel].nodes[..], nodes].concat();
            all.len() <= MAX_NODES
                && (self.options.products.epilogues && is_product(&all)
                    || Space::of(&all).is_some())
        });
        found.map(|(kernel, nodes)| self.record(kernel, &nodes)).is_some()
    }

    fn record(&mut self, kernel: usize, nodes: &[Node]) {
        if kernel == self.kernels.len() {
            self.kernels.push(Kernel { nodes: Vec::new() });
        }
        self.makers.extend(nodes.iter().map(|node| (node.output.tensor, kernel)));
        self.kernels[kernel].nodes.extend_from_slice(nodes);
    }

    /// A product has one result. So the maps that would make a second go to the kernel that reads it, as the
    /// squares of a residual sum go to the norm after it.
    fn hand_on(&mut self, kernel: usize, readings: &Readings) {
        /// The reader is nearly always the next kernel.
        const SEARCHED: usize = 4;
        let nodes = &self.kernels[kernel].nodes;
        if self.kernels[kernel].contractions() == 0 {
            return;
        }
        let count = (1..=nodes.len())
            .rfind(|&count| readings.results(&nodes[..count]).len() == 1)
            .unwrap_or(1);
        let rest = &nodes[count..];
        for reader in (kernel + 1..self.kernels.len()).take(SEARCHED).filter(|_| !rest.is_empty()) {
            let both = [rest, &self.kernels[reader].nodes].concat();
            let is_private = |result: &&View| readings.is_private(result.tensor, &both);
            if both.len() <= MAX_NODES
                && readings.results(rest).iter().all(is_private)
                && Space::of(&both).is_some()
            {
                self.kernels[kernel].nodes.truncate(count);
                self.kernels[reader].nodes.clear();
                return self.record(reader, &both);
            }
        }
    }

    /// If kernel `second` multiplies scores by values, moves into it the kernels that make the
    /// scores: a transpose of the keys, a product, maps along its rows, and a copy that fills those
    /// up to words.
    fn join_attention(&mut self, second: usize, work: &Work, readings: &Readings) {
        // The kernel that makes an input of another, and nothing else that is needed.
        let private = |reader: usize, input: &View| {
            let maker = *self.makers.get(&input.tensor).filter(|&&maker| maker != reader)?;
            let results = readings.results(&self.kernels[maker].nodes);
            let is_private = readings.is_private(input.tensor, &self.kernels[reader].nodes);
            (is_private && results.len() == 1).then_some(maker)
        };
        let head = |kernel: usize| &self.kernels[kernel].nodes[0];
        let multiplies_tensors = |kernel: usize| {
            self.kernels[kernel].contractions() == 1
                && head(kernel).contraction().is_some_and(|product| product.window.is_none())
                && matches!(&head(kernel).inputs[..], [_, b] if work[b.tensor].packing.is_none())
        };
        let chain = || {
            let copy = |reader: usize, input: usize| {
                let view = &head(reader).inputs[input];
                private(reader, view).filter(|&copy| head(copy).source_of(view).is_some())
            };
            let filling = copy(second, 0);
            let reader = filling.unwrap_or(second);
            let rows = private(reader, &head(reader).inputs[0])
                .filter(|&rows| Space::of(&self.kernels[rows].nodes).is_some())?;
            let first = private(rows, &head(rows).inputs[0]).filter(|&k| multiplies_tensors(k))?;
            let queries = private(first, &head(first).inputs[0])
                .filter(|&k| self.kernels[k].contractions() == 1);
            let chain = [copy(first, 1), Some(first), Some(rows), filling, Some(second)];
            Some((queries, chain.into_iter().flatten().collect::<Vec<usize>>()))
        };
        if let Some((queries, chain)) = multiplies_tensors(second).then(chain).flatten() {
            let take = |kernel: &usize| std::mem::take(&mut self.kernels[*kernel].nodes);
            let nodes: Vec<Node> = chain.iter().flat_map(take).collect();
            self.record(second, &nodes);
            // Keys and values go through DDR, and the queries' kernel fills the wait if it is last.
            if let Some(queries) = queries {
                let nodes = std::mem::take(&mut self.kernels[queries].nodes);
                self.record(chain[chain.len() - 2], &nodes);
            }
        }
    }
}

/// A map or copy that reads a transpose of what `kernel` makes, with its elements in the kernel's
/// order. Its output is then the transposed one.
fn in_order_of(kernel: &Kernel, node: &Node) -> Option<Node> {
    let operation = match &node.operation {
        Operation::Map(action @ (Action::Apply(_) | Action::Part(_))) => action.clone(),
        _ => node.copied().map(|_| Action::Apply(Op::Identity))?,
    };
    let made = |input: &View| kernel.nodes.iter().find(|other| other.output.tensor == input.tensor);
    let (input, written) = node.inputs.iter().find_map(|x| Some((x, &made(x)?.output)))?;
    let views = || node.inputs.iter().chain([&node.output]);
    let cuts: BTreeSet<usize> = views().flat_map(View::cuts).chain(node.columns()).collect();
    let shape = shape_with_cuts(input.elements(), &cuts)?;
    let input = input.reshaped(&shape)?;
    let order = input.storage_order();
    let is_whole = input.permuted(&order).is_dense() && input.elements() == written.elements();
    if !is_whole || order.last() != Some(&(shape.len() - 1)) || written.end() != written.elements()
    {
        return None;
    }
    let reordered = |view: &View| written.through(&view.reshaped(&shape)?.permuted(&order));
    let node = Node {
        operation: Operation::Map(operation),
        inputs: node.inputs.iter().map(reordered).collect::<Option<_>>()?,
        output: reordered(&node.output)?,
        origin: node.origin,
    };
    // It must still be able to run alone, should the kernel be cut.
    let space = Space::of(from_ref(&node))?;
    let is_aligned = |view| space.port(view).is_some_and(|(view, _)| view.has_aligned_rows());
    let stands_alone = is_aligned(&node.output);
    stands_alone.then_some(node)
}
