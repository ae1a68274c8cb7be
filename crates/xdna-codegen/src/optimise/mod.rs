//! Passes over the [`ir`](crate::ir) that need the whole function.

mod banks;
mod dead;
mod fuse;

use std::collections::{HashMap, HashSet};

pub(crate) use banks::choose_banks;
use xdna_isa::Op;

use crate::ir::{Block, Function, Kind, Node, Value, Values};

pub(crate) fn optimise(function: &mut Function) {
    dead::remove_dead_code(function);
    let uses = function.use_counts();
    fuse::fuse_conversions(&mut function.body, &function.values, &uses);
    repeat_shared_parts(&mut function.body, &mut function.values);
}

/// A value can be made in place in only one concatenation. For the others, a second load or broadcast beats a copy.
fn repeat_shared_parts(block: &mut Block, values: &mut Values) {
    let repeatable =
        |node: &Node| matches!(node.op(), Some(Op::Load | Op::VBroadcast | Op::VExtractBroadcast));
    let sources: HashSet<Value> =
        block.nodes.iter().filter(|node| repeatable(node)).map(|node| node.results[0]).collect();
    let mut placed = HashSet::new();
    let mut repeats: HashMap<Value, Vec<Value>> = HashMap::new();
    for node in &mut block.nodes {
        node.blocks.iter_mut().for_each(|block| repeat_shared_parts(block, values));
        for part in
            node.args.iter_mut().filter(|part| node.kind == Kind::Concat && sources.contains(part))
        {
            if !placed.insert(*part) {
                let repeat = values.add(values.shape(*part), None);
                repeats.entry(*part).or_default().push(repeat);
                *part = repeat;
            }
        }
    }
    for node in std::mem::take(&mut block.nodes) {
        let again =
            node.results.first().and_then(|result| repeats.remove(result)).unwrap_or_default();
        let copies: Vec<Node> = again
            .into_iter()
            .map(|result| Node { results: vec![result], ..node.clone() })
            .collect();
        block.nodes.push(node);
        block.nodes.extend(copies);
    }
}
