//! Decides between vector registers and accumulators for the values that could live in either.

use xdna_isa::Op;

use crate::ir::{Field, Function, Kind, Shape, Value};
use crate::sets::DisjointSets;
use crate::target::Bank;

/// The bank for each value that a load, a concatenation or a join of control flow makes.
///
/// Values that those connect form a family. It goes where most of its readers want it, or else where its writers put it.
pub(crate) fn choose_banks(function: &Function) -> Vec<Bank> {
    const READER: i64 = 1 << 20;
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
        (Kind::Instr(template), _) if !matches!(template.opcode.op, Op::Load | Op::Store) => {
            let mut args = node.args.iter();
            for field in &template.fields {
                let (value, file, weight) = match *field {
                    Field::Arg(file) => (args.next(), file, READER),
                    Field::Result(file) => (node.results.first(), file, 1),
                    _ => continue,
                };
                let side = if Bank::of(file) == Some(Bank::Accumulator) { weight } else { -weight };
                votes.extend(value.map(|&value| (value, side)));
            }
        }
        (_, blocks) => blocks.iter().for_each(|block| join(&block.yields, &node.results)),
    });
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
