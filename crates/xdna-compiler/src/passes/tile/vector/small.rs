//! A run of small kernels, and the update of a state by one row, as one stage on one core.

use super::super::name;
use super::super::rows::named_rows;
use super::super::tiles::region;
use super::local::{Local, is_small};
use super::{Planner, feed};
use crate::core_memory::{OUT_MESSAGE, Pipe, Rings};
use crate::error::Result;
use crate::ir::tensor::{Addressing, Node, Operation};
use crate::lanes::VECTOR_BYTES;
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Drain, MAX_TAKES, Stage};

/// Bounds the time that is spent on each run.
const MAX_KERNELS: usize = 24;
/// One core is slower than an ordinary stage past this.
const MAX_CYCLES: usize = 24_000;

fn is_update(node: &Node) -> bool {
    node.operation == Operation::Scatter(Addressing::Descriptors) && node.inputs[1].elements() == 1
}

impl Planner<'_, '_> {
    /// Plans as many kernels from `first` on as it can, and returns their number.
    pub(super) fn small(&mut self, first: usize) -> Result<usize> {
        let (mut nodes, mut ends) = (Vec::<Node>::new(), Vec::new());
        for at in (first..self.kernels.len()).take(MAX_KERNELS).take_while(|&at| self.is_open(at)) {
            let own = &self.kernels[at].nodes;
            // A core holds only a state's new row.
            let is_updated = |input: &crate::ir::view::View| {
                nodes.iter().any(|node| is_update(node) && node.output.tensor == input.tensor)
            };
            if !own.iter().all(|node| {
                (is_small(node) || is_update(node)) && !node.inputs.iter().any(is_updated)
            }) {
                break;
            }
            nodes.extend_from_slice(own);
            ends.push(nodes.len());
        }
        for (last, &end) in ends.iter().enumerate().rev() {
            if let Some(stage) = self.small_stage(&nodes[..end])
                && self.fits(&stage)?
            {
                self.absorb(first..=first + last);
                self.planned[first + last].1 = vec![stage];
                return Ok(last + 1);
            }
        }
        Ok(0)
    }

    fn small_stage(&mut self, nodes: &[Node]) -> Option<Stage> {
        let results = self.context.readings.results(nodes);
        let (updates, plain): (Vec<Node>, Vec<Node>) = nodes.iter().cloned().partition(is_update);
        let update_of = |tensor| updates.iter().find(|update| update.output.tensor == tensor);
        let sources =
            Vec::from_iter(results.iter().map(|&result| {
                update_of(result.tensor).map_or(result, |update| &update.inputs[2])
            }));
        let mut local = Local::default();
        local.run(
            self.context.work,
            &plain,
            &Vec::from_iter(sources.iter().map(|source| source.tensor)),
        )?;
        let addresses: Vec<u32> =
            sources.iter().map(|source| local.array(source)).collect::<Option<_>>()?;
        let bytes = Vec::from_iter(sources.iter().map(|source| source.elements() * source.size()));
        if results.len() > MAX_TAKES || local.cycles > MAX_CYCLES {
            return None;
        }
        let (mut drain, mut sent) =
            (Drain { step: 0, block_words: 0, takes: Vec::new(), regions: Vec::new() }, 0);
        for ((result, address), bytes) in results.iter().zip(addresses).zip(bytes) {
            let target = match update_of(result.tensor) {
                Some(update) => named_rows(self.context.work, result, &update.inputs[1]).remove(0),
                None => (*result).clone(),
            };
            drain.takes.push((0, Pattern::run(sent / 4, bytes.div_ceil(4))));
            drain.regions.push(region(&target, target.offset, bytes / target.size(), &[]));
            local.steps.push(Step::pass(Pipe::Out, address, bytes.next_multiple_of(VECTOR_BYTES)));
            sent += bytes.next_multiple_of(VECTOR_BYTES);
        }
        let block_bytes = sent.next_multiple_of(OUT_MESSAGE);
        drain.block_words = block_bytes / 4;
        local.steps.extend((block_bytes > sent).then(|| Step::skip(Pipe::Out, block_bytes - sent)));
        // The last column has the least other work.
        let column = self.context.options.columns - 1;
        let mut stage = Stage::new(name(self.context.work, nodes, &results), Rings::STANDARD);
        feed(&mut stage.rows, 0, 0, local.regions);
        stage.scripts.insert((column, 0), local.steps);
        stage.drains.insert(column, vec![drain]);
        stage.core_cycles = (local.cycles + sent / 8) as u64;
        Some(stage)
    }
}
