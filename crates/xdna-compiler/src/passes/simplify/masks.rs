//! PyTorch's softmax tests every score for -infinity, to find the rows that are masked whole. Those
//! are the rows whose maximum is -infinity, and the softmax has that already.

use xdna_graph::{Comparison, DType, NanMode, Op};

use super::Simplifier;
use crate::ir::tensor::{Action, Node, Operation};
use crate::ir::view::View;

const EQUAL: Op = Op::Compare(Comparison::Equal);

impl Simplifier<'_> {
    /// The result of `REDUCE_ALL(x == -inf)` or `REDUCE_ANY(!(x == -inf))`, if `node` is one of them.
    pub(super) fn masked_rows(&mut self, op: &Op, node: &Node) -> Option<View> {
        let flags = &node.inputs[0];
        let (axis, tested) = match *op {
            Op::ReduceAll { axis } => (axis, flags),
            Op::ReduceAny { axis } => (axis, &self.operands_of(flags, Op::LogicalNot)?[0]),
            _ => return None,
        };
        let [scores, lowest] = self.operands_of(tested, EQUAL)? else { return None };
        let number = self.builder.work.value(&lowest.compact())?;
        if number.elements() > 1 || number.get(0) != f64::NEG_INFINITY || !scores.is_dense() {
            return None;
        }
        let (scores, shape) = (scores.with_shape(&flags.shape), &node.output.shape);
        let lowest = View { shape: shape.clone(), strides: vec![0; shape.len()], ..lowest.clone() };
        let maximum = Operation::Composite(Op::ReduceMax { axis, nan: NanMode::Propagate });
        let largest = self.compute(maximum, vec![scores], lowest.dtype, shape);
        let is_masked = self.map(EQUAL, vec![largest.broadcast(shape), lowest], DType::Bool);
        Some(match op {
            Op::ReduceAll { .. } => is_masked,
            _ => self.map(Op::LogicalNot, vec![is_masked], DType::Bool),
        })
    }

    /// If `view` is all that a map of `op` makes, the map's operands.
    fn operands_of(&self, view: &View, op: Op) -> Option<&[View]> {
        let map =
            self.maker(view).filter(|map| map.operation == Operation::Map(Action::Apply(op)))?;
        (view.is_dense() && view.elements() == map.output.elements()).then_some(&map.inputs)
    }
}
