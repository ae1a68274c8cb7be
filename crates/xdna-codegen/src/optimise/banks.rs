//! Decides between vector registers and accumulators for the values that could live in either.

use xdna_isa::Op;

use crate::ir::{Block, Field, Function, Kind, Shape, Value};
use crate::sets::DisjointSets;
use crate::target::Bank;

const READER: i64 = 1 << 20;

/// The bank for each value that a load, a concatenation or a join of control flow makes.
///
/// Values that those connect form a family. It goes where most of its readers want it, or else where its writers put it.
/// Those in an innermost loop count for more.
pub(crate) fn choose_banks(function: &Function) -> Vec<Bank> {
    let values = &function.values;
    let mut families = DisjointSets::new(values.len());
    let mut votes: Vec<(Value, i64)> = Vec::new();
    let mut join = |a: &[Value], b: &[Value]| {
        let variable = |pair: &(&Value, &Value)| {
            values.constant(*pair.0).is_none() && values.constant(*pair.1).is_none()
        };
        a.iter().zip(b).filter(variable).for_each(|(a, b)| families.join(a.index(), b.index()));
    };
    function.body.walk(&mut |node| match (&node.kind, &node.blocks[..]) {
        (Kind::Concat | Kind::Part(_), _) => {
            node.args.iter().for_each(|&arg| join(&[arg], &node.results))
        }
        (Kind::For(_), [body]) => {
            [&node.args[1..], &body.params[1..], &body.yields]
                .into_iter()
                .for_each(|list| join(list, &node.results));
        }
        (Kind::While, [before, after]) => {
            join(&node.args, &before.params);
            join(&after.yields, &before.params);
            join(&before.yields[1..], &node.results);
            join(&after.params, &node.results);
        }
        (_, blocks) => blocks.iter().for_each(|block| join(&block.yields, &node.results)),
    });
    vote(&function.body, 1, &mut votes);
    let mut balance = vec![0; values.len()];
    votes.into_iter().for_each(|(value, vote)| balance[families.find(value.index())] += vote);
    (0..values.len())
        .map(|at| match values.shape(Value(at as u32)) {
            Shape::Scalar | Shape::Pair => Bank::Scalar,
            Shape::Vector(512..) if balance[families.find(at)] > 0 => Bank::Accumulator,
            _ => Bank::Vector,
        })
        .collect()
}

/// A vote for the accumulators is positive.
fn vote(block: &Block, weight: i64, votes: &mut Vec<(Value, i64)>) {
    for node in &block.nodes {
        for inner in &node.blocks {
            let is_hot = matches!(node.kind, Kind::For(_)) && inner.is_straight();
            vote(inner, if is_hot { 16 } else { 1 }, votes);
        }
        let template =
            node.template().filter(|each| !matches!(each.opcode.op, Op::Load | Op::Store));
        let mut args = node.args.iter();
        for field in template.iter().flat_map(|template| &template.fields) {
            let (value, file, weight) = match *field {
                Field::Arg(file) => (args.next(), file, weight * READER),
                Field::Result(file) => (node.results.first(), file, weight),
                _ => continue,
            };
            let side = if Bank::of(file) == Some(Bank::Accumulator) { weight } else { -weight };
            votes.extend(value.map(|&value| (value, side)));
        }
    }
}
