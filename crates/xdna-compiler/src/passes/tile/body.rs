//! The arithmetic of fused nodes on one tile, with the arrays that enter and leave it.

use std::collections::HashMap;

use super::memory::Memory;
use crate::core_memory::FREE;
use crate::ir::tensor::{Action, Ending, Node, Operation, Phase};
use crate::ir::view::View;
use crate::lanes::{Emitted, Expression, Kind, Value};
use crate::work::Work;

/// An array that enters or leaves the cores.
#[derive(Clone, Debug)]
pub(super) struct Port {
    pub value: Value,
    pub kind: Kind,
    /// Under the kernel's shape.
    pub view: View,
}

pub(super) struct Body {
    pub expression: Expression,
    /// The expression's tables are inputs too.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Body {
    /// For tiles of `width` columns. `port` gives a view under the kernel's shape, and how it varies.
    /// `None` if it cannot, or an operator has no routine for its types.
    pub fn new(
        work: &Work,
        nodes: &[Node],
        results: &[&View],
        width: usize,
        port: impl Fn(&View) -> Option<(View, Kind)>,
    ) -> Option<Self> {
        let mut expression = Expression::new(width);
        let (mut made, mut inputs) = (HashMap::new(), Vec::<Port>::new());
        for node in nodes {
            let mut operands = Vec::new();
            for input in &node.inputs {
                let constant = work[input.tensor].constant.as_ref();
                let number = constant
                    .filter(|all| all.dtype() == input.dtype && input.compact().elements() == 1);
                operands.push(if let Some(&value) = made.get(&input.tensor) {
                    value
                } else if let Some(all) = number {
                    expression.constant(input.dtype, all.bits(input.offset))
                } else {
                    let (view, kind) = port(input)?;
                    let known = inputs.iter().find(|known| known.view == view);
                    known.map(|known| known.value).unwrap_or_else(|| {
                        let value = expression.input(view.dtype, kind);
                        inputs.push(Port { value, kind, view });
                        value
                    })
                });
            }
            made.insert(node.output.tensor, apply(&mut expression, &node.operation, &operands)?);
        }
        let elements = nodes.iter().map(|node| node.inputs[0].elements()).max()?;
        let mut outputs = Vec::new();
        for &result in results {
            let kind = if result.elements() == elements { Kind::Block } else { Kind::Row };
            let full = expression.expand(made[&result.tensor], kind);
            outputs.push(Port { value: expression.output(full), kind, view: port(result)?.0 });
        }
        Some(Self { expression, inputs, outputs })
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Port> {
        self.ports().filter(|port| port.kind == Kind::Block)
    }
}

fn apply(expression: &mut Expression, operation: &Operation, operands: &[Value]) -> Option<Value> {
    let x = operands[0];
    Some(match operation {
        Operation::Map(Action::Apply(op)) => expression.apply(op, operands)?,
        Operation::Map(Action::Bias) => expression.bias(x, operands[1]),
        Operation::Map(Action::MultiplyAdd) => {
            expression.multiply_add([x, operands[1]], operands.get(2).copied())
        }
        Operation::Map(Action::Part(part)) => expression.part(x, *part),
        Operation::Map(Action::Average { phase, counts, channels }) => {
            expression.average(phase.reduction(), x, counts, Action::kind_of_counts(*channels))
        }
        Operation::Reduce { phase, .. } => {
            let whole = expression.expand(x, Kind::Block);
            reduce(expression, phase, whole, |expression, terms| {
                expression.across(phase.reduction(), terms)
            })
        }
        _ => return None,
    })
}

/// A phase's result, given how to join the partial results of the elements of `x`.
fn reduce(
    expression: &mut Expression,
    phase: &Phase,
    x: Value,
    join: impl FnOnce(&mut Expression, Value) -> Value,
) -> Value {
    let reduction = phase.reduction();
    let terms = if phase.is_first { expression.lift(reduction, x) } else { x };
    let state = join(expression, terms);
    match phase.ending {
        Ending::Partial => state,
        Ending::Result => expression.finish(reduction, state),
        Ending::Mean(count) => expression.average(reduction, state, &[count], Kind::Scalar),
    }
}

/// Reduces a block downwards. Each of its rows is one tap of a fold or a pool.
pub(super) struct Downwards {
    pub emitted: Emitted,
    /// The addresses of the taps and of the result.
    pub from: u32,
    pub to: u32,
}

impl Downwards {
    /// If it fits beside `staging` bytes at [`FREE`].
    pub fn new(
        phase: &Phase,
        input: &View,
        [taps, columns]: [usize; 2],
        staging: usize,
    ) -> Option<Self> {
        let mut expression = Expression::new(columns);
        let (x, reduction) = (expression.input(input.dtype, Kind::Block), phase.reduction());
        let result = reduce(&mut expression, phase, x, |expression, terms| {
            let start = expression.constant(reduction.state_type(), reduction.identity());
            expression.down(reduction, start, terms)
        });
        let result = expression.output(result);
        let emitted = emit(&expression, taps, staging)?;
        Some(Self { from: emitted.address(x), to: emitted.address(result), emitted })
    }
}

/// The calls for a block of `rows`, if that fits beside `staging` bytes at [`FREE`].
pub(super) fn emit(expression: &Expression, rows: usize, staging: usize) -> Option<Emitted> {
    let Memory(mut free) = Memory::standard(0);
    free[0].start =
        FREE.checked_add(u32::try_from(staging).ok()?).filter(|&end| end <= free[0].end)?;
    expression.emit(rows, &free, &[])
}
