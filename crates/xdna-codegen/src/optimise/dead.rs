//! Removes what no effect depends on, including values that a loop only passes to itself.

use crate::ir::{Block, Function, Kind, Node, Value};

/// Lists that control flow matches up by position. Each has the index of its first matched value.
struct Join<'a> {
    sources: Vec<(&'a mut Vec<Value>, usize)>,
    targets: Vec<(&'a mut Vec<Value>, usize)>,
}

impl Join<'_> {
    fn of(node: &mut Node) -> Vec<Join<'_>> {
        let (args, results) = (&mut node.args, (&mut node.results, 0));
        match (&node.kind, &mut node.blocks[..]) {
            (_, []) => Vec::new(),
            (Kind::For(_), [body]) => vec![Join {
                sources: vec![(args, 1), (&mut body.yields, 0)],
                targets: vec![results, (&mut body.params, 1)],
            }],
            (Kind::While, [before, after]) => vec![
                Join {
                    sources: vec![(args, 0), (&mut after.yields, 0)],
                    targets: vec![(&mut before.params, 0)],
                },
                Join {
                    sources: vec![(&mut before.yields, 1)],
                    targets: vec![results, (&mut after.params, 0)],
                },
            ],
            (_, blocks) => vec![Join {
                sources: blocks.iter_mut().map(|block| (&mut block.yields, 0)).collect(),
                targets: vec![results],
            }],
        }
    }

    fn needed(&self, used: &[bool]) -> Vec<bool> {
        let count = self.targets[0].0.len() - self.targets[0].1;
        (0..count)
            .map(|at| self.targets.iter().any(|(list, first)| used[list[first + at].index()]))
            .collect()
    }
}

pub(super) fn remove_dead_code(function: &mut Function) {
    let mut used = vec![false; function.values.len()];
    function.body.yields.iter().for_each(|value| used[value.index()] = true);
    while mark(&mut function.body, &mut used) {}
    sweep(&mut function.body, &used);
}

fn is_needed(node: &Node, used: &[bool]) -> bool {
    !(node.is_pure() || node.is_load()) || used[node.results[0].index()]
}

/// Whether it found a new use.
fn mark(block: &mut Block, used: &mut [bool]) -> bool {
    let mut changed = false;
    for node in block.nodes.iter_mut().rev() {
        let mut inputs = Vec::new();
        if node.blocks.is_empty() && is_needed(node, used) {
            inputs.extend(&node.args);
        }
        for join in Join::of(node) {
            let needed = join.needed(used);
            for (list, first) in &join.sources {
                inputs.extend(
                    list.iter()
                        .enumerate()
                        .filter(|(at, _)| at < first || needed[at - first])
                        .map(|(_, value)| value),
                );
            }
        }
        if matches!(node.kind, Kind::If | Kind::Switch(_)) {
            inputs.extend(&node.args);
        }
        inputs.iter().for_each(|value: &Value| {
            changed |= !std::mem::replace(&mut used[value.index()], true)
        });
        node.blocks.iter_mut().for_each(|block| changed |= mark(block, used));
    }
    changed
}

fn sweep(block: &mut Block, used: &[bool]) {
    block.nodes.retain(|node| is_needed(node, used));
    for node in &mut block.nodes {
        for join in Join::of(node) {
            let needed = join.needed(used);
            for (list, first) in join.sources.into_iter().chain(join.targets) {
                let mut kept = std::iter::repeat_n(&true, first).chain(&needed);
                list.retain(|_| kept.next() == Some(&true));
            }
        }
        node.blocks.iter_mut().for_each(|block| sweep(block, used));
    }
}
