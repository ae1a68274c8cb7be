//! Copies that the cores cannot make in one step.

use std::collections::HashMap;

use xdna_graph::{DType, Op};

use super::Layout;
use crate::ir::tensor::{Action, Node, Operation};
use crate::ir::view::{View, inverse};
use crate::passes::tile::{Move, Piece, word_period};

impl Layout<'_> {
    pub(super) fn copy(&mut self, node: Node) {
        let copied = match (&node.operation, &node.inputs[..]) {
            (Operation::Copy { starts, .. }, [input]) => {
                Some((input.simplified(), node.output.sliced(&starts[0], &input.shape)))
            }
            _ => None,
        };
        self.push_copy(node);
        // Only now, or a step of this copy could read its unwritten result.
        if let Some((source, inside)) = copied {
            self.copies.entry(source).or_default().push(inside);
        }
    }

    fn push_copy(&mut self, node: Node) {
        // One that keeps every element in its place is a map, and can fuse.
        if node.copied().is_some_and(View::is_dense) {
            let operation = Operation::Map(Action::Apply(Op::Identity));
            return self.builder.nodes.push(Node { operation, ..node });
        }
        let mut movement = Move::of(&node);
        if let Some(across) = movement.transposed_axis() {
            return self.transpose(movement, across);
        }
        for Piece { source, .. } in &mut movement.pieces {
            // What is repeated is transposed only once.
            let alone = Node::copy(source.compact(), &node.output, node.origin);
            if Move::of(&alone).transposed_axis().is_some() {
                *source = self.dense(&source.compact()).broadcast(&source.shape);
            }
        }
        // DMA would repeat a piece one run at a time, and the cores do it better alone.
        let is_alone = movement.pieces.len() == 1 && movement.border.is_none();
        if !is_alone && movement.repeats() && !movement.is_assembled(self.options.columns) {
            for Piece { source, .. } in &mut movement.pieces {
                if source.compact().shape != source.shape {
                    *source = self.dense(source);
                }
            }
        }
        let movement = Move::of(&movement.node(node.origin));
        if movement.has_tiles(self.options.columns) {
            self.builder.nodes.push(movement.node(node.origin));
        } else {
            self.widened(movement);
        }
    }

    /// The cores transpose rows that start on words, into rows that end on words.
    fn transpose(&mut self, mut movement: Move, across: usize) {
        let Piece { start, source } = &mut movement.pieces[0];
        let (last, unit) = (source.rank() - 1, source.shape[source.rank() - 1]);
        let mut order = source.storage_order();
        order.retain(|&axis| axis != across && axis != last);
        order.extend([across, last]);
        let stored = source.permuted(&order);
        let shape = [&stored.shape[..last - 1], &[source.shape[across] * unit]].concat();
        let rows = stored.reshaped(&shape).expect("its runs follow each other along `across`");
        if !rows.has_aligned_rows() {
            let aligned = self.aligned(&rows).reshaped(&stored.shape);
            *source = aligned.expect("splitting an axis needs no copy").permuted(&inverse(&order));
        }

        let mut shape = source.shape.clone();
        shape[last - 1] = shape[last - 1].next_multiple_of(word_period(unit * source.size()));
        if shape == movement.output.shape && start.iter().all(|&start| start == 0) {
            return self.builder.nodes.push(movement.node(self.builder.origin));
        }
        let output = self.builder.temporary(source.dtype, &shape);
        let border = (shape != source.shape).then_some(0);
        if movement.border.is_none() {
            let [own, filled] = [&source.shape, &shape].map(|shape| shape[last - 1] * unit);
            let rows =
                View::dense(output.tensor, output.dtype, &[output.elements() / filled, filled]);
            self.filled.insert(movement.output.simplified(), (rows, own));
        }
        let transposed = output.sliced(&[], &source.shape);
        let operation = Operation::Copy { starts: vec![vec![0; shape.len()]], border };
        self.builder.push(operation, vec![std::mem::replace(source, transposed)], output);
        self.copy(movement.node(self.builder.origin));
    }

    /// Moves narrow elements with each in a word of its own meanwhile.
    fn widened(&mut self, mut movement: Move) {
        let narrow = if movement.output.size() == 1 { DType::Int8 } else { DType::Int16 };
        let mut sources = HashMap::new();
        for Piece { source, .. } in &mut movement.pieces {
            let elements = self.builder.work[source.tensor].bytes() / narrow.size();
            let words = sources.entry(source.tensor).or_insert_with(|| {
                let whole = View::dense(source.tensor, narrow, &[elements]);
                self.builder.apply(Op::Cast { to: DType::Int32 }, &[&whole], DType::Int32)
            });
            (source.tensor, source.dtype) = (words.tensor, DType::Int32);
        }
        let output = View { dtype: narrow, ..movement.output.clone() };
        movement.output = self.builder.temporary(DType::Int32, &output.shape);
        self.copy(movement.node(self.builder.origin));
        let cast = Operation::Map(Action::Apply(Op::Cast { to: narrow }));
        self.builder.push(cast, vec![movement.output], output);
    }
}
