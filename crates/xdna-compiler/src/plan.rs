//! Cuts the work into stages: one or more for each product, and map stages for all between.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::options::Options;
use crate::program::Programs;
use crate::stage::Stage;
use crate::work::{Id, Kind, Node, Work};
use crate::{maps, matmul};

/// What the planners work with. They may add tensors and constants.
pub(crate) struct Context<'a> {
    pub work: &'a mut Work,
    pub options: &'a Options,
    pub programs: &'a mut Programs,
}

pub(crate) fn plan(context: Context) -> Result<Vec<Stage>> {
    let nodes = context.work.nodes.clone();
    let uses = context.work.uses();
    let mut planner =
        Planner { context, unread: HashMap::new(), waiting: Vec::new(), stages: Vec::new() };
    nodes.iter().for_each(|node| planner.count(&node.inputs, 1));
    planner.count(&planner.context.work.outputs.clone(), 1);
    let mut fused = HashSet::new();
    for (index, node) in nodes.iter().enumerate() {
        if !matches!(node.kind, Kind::Product { .. }) {
            planner.waiting.extend((!fused.contains(&index)).then(|| node.clone()));
            continue;
        }
        let product = matmul::plan(&mut planner.context, index, &uses)?;
        for &done in product.fused.iter().chain([&index]) {
            planner.count(&nodes[done].inputs, -1);
        }
        fused.extend(product.fused);
        planner.add(product.before);
        planner.count(&product.operands, 1);
        planner.make(Some(&product.operands))?;
        planner.count(&product.operands, -1);
        planner.stages.extend(product.stages);
        planner.add(product.after);
    }
    planner.make(None)?;
    Ok(planner.stages)
}

struct Planner<'a> {
    context: Context<'a>,
    /// For each root, the readings that no stage has made yet. A slot counts as one.
    unread: HashMap<Id, isize>,
    /// Nodes wait until something needs them, so that as many as possible are planned together.
    waiting: Vec<Node>,
    stages: Vec<Stage>,
}

impl Planner<'_> {
    fn count(&mut self, tensors: &[Id], change: isize) {
        for &tensor in tensors {
            *self.unread.entry(self.context.work[tensor].root).or_default() += change;
        }
    }

    fn add(&mut self, nodes: Vec<Node>) {
        nodes.iter().for_each(|node| self.count(&node.inputs, 1));
        self.waiting.extend(nodes);
    }

    /// Plans the waiting nodes that `tensors` need, or all of them.
    fn make(&mut self, tensors: Option<&[Id]>) -> Result<()> {
        let work = &*self.context.work;
        let mut wanted: HashSet<Id> =
            tensors.into_iter().flatten().map(|&id| work[id].root).collect();
        for node in self.waiting.iter().rev() {
            if tensors.is_none() || wanted.contains(&node.output) {
                wanted.insert(node.output);
                wanted.extend(node.inputs.iter().map(|&input| work[input].root));
            }
        }
        let run: Vec<Node> =
            self.waiting.extract_if(.., |node| wanted.contains(&node.output)).collect();
        run.iter().for_each(|node| self.count(&node.inputs, -1));
        let outputs = run.iter().map(|node| node.output);
        let results =
            outputs.filter(|id| self.unread.get(id).is_some_and(|&count| count > 0)).collect();
        self.stages.extend(maps::plan(&mut self.context, &run, &results)?);
        Ok(())
    }
}
