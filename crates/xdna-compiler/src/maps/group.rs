//! Operations that share one matrix, and so can share a stage.

use std::collections::HashMap;

use super::task::{Action, Operation};
use crate::lanes::Kind;
use crate::work::Id;

/// Operations in order, with their operands' kinds as they are in the shared matrix.
#[derive(Clone, Debug)]
pub(super) struct Group {
    pub operations: Vec<Operation>,
    pub elements: usize,
    pub columns: Option<usize>,
    /// The tensors that it makes: each a block, or one element for each row.
    pub made: HashMap<Id, Kind>,
}

impl Group {
    pub fn new(first: &Operation) -> Self {
        let (operations, made) = Default::default();
        let mut group = Self { operations, elements: first.elements, columns: None, made };
        group.admit(first);
        group
    }

    /// Adds an operation on the whole matrix, or on the results of its rows, if it is either.
    pub fn admit(&mut self, operation: &Operation) -> bool {
        let is_inside = |id: &Id| self.made.contains_key(id);
        let (mut operation, columns) = (operation.clone(), self.columns.or(operation.columns));
        let kind = if operation.elements == self.elements {
            if matches!(operation.action, Action::Across(_)) { Kind::Row } else { Kind::Block }
        } else if self.columns.is_some_and(|columns| operation.elements * columns == self.elements)
            && operation.columns.is_none()
            && !matches!(operation.action, Action::Average(..))
            && operation.operands.iter().any(|operand| is_inside(&operand.tensor))
        {
            let whole = operation.operands.iter_mut().filter(|operand| operand.kind == Kind::Block);
            whole.for_each(|operand| operand.kind = Kind::Row);
            Kind::Row
        } else {
            return false;
        };
        // With one row, its result is a scalar.
        let agrees = operation.operands.iter().all(|operand| {
            self.made.get(&operand.tensor).is_none_or(|&made| {
                made == operand.kind || (made, operand.kind) == (Kind::Row, Kind::Scalar)
            })
        });
        if !agrees || operation.columns.is_some_and(|own| Some(own) != columns) {
            return false;
        }
        self.columns = columns;
        self.made.insert(operation.output, kind);
        self.operations.push(operation);
        true
    }
}
