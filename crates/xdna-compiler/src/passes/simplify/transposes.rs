//! Maps move ahead of the transposes that they read.
//!
//! They can then join the kernel that makes their operand, and a transpose that undoes the first, as
//! between the NHWC convolutions of an NCHW model, cancels it.

use std::collections::BTreeSet;

use xdna_graph::Op;

use super::Simplifier;
use crate::ir::tensor::{Node, Operation};
use crate::ir::view::{View, inverse, shape_with_cuts};

impl Simplifier<'_> {
    /// A map's result, as a transpose of the same map in the order in which its operands are stored.
    pub(super) fn before_transpose(&mut self, op: &Op, node: &Node) -> Option<View> {
        let source = |input: &View| self.source(input).unwrap_or(input.clone());
        let sources = Vec::from_iter(node.inputs.iter().map(source));
        let cuts: BTreeSet<usize> = sources.iter().flat_map(View::cuts).collect();
        let shape = shape_with_cuts(node.output.elements(), &cuts)?;
        let sources: Vec<View> =
            sources.iter().map(|source| source.reshaped(&shape)).collect::<Option<_>>()?;

        let is_full = |view: &&View| {
            !view.strides.contains(&0) && self.builder.work[view.tensor].constant.is_none()
        };
        let mut full = sources.iter().filter(is_full);
        let lead = full.next()?;
        let order = lead.storage_order();
        let is_computed = self
            .maker(lead)
            .is_some_and(|maker| !matches!(maker.operation, Operation::Copy { .. }));
        let innermost = order[order.len() - 1];
        let keeps_runs = [lead].into_iter().chain(full).all(|view| view.strides[innermost] == 1);
        if order.is_sorted() || !is_computed || !keeps_runs {
            return None;
        }

        let reordered = |source: &View| {
            let view = source.permuted(&order);
            match self.builder.work[view.tensor].constant {
                Some(_) if !view.compact().is_dense() => {
                    self.stored_anew(&view.compact()).broadcast(&view.shape)
                }
                _ => view,
            }
        };
        let inputs = sources.iter().map(reordered).collect();
        Some(self.map(op.clone(), inputs, node.output.dtype).permuted(&inverse(&order)))
    }
}
