//! The operands of maps and reductions.

use std::slice::from_ref;

use super::Layout;
use crate::ir::kernel::Space;
use crate::ir::tensor::{Node, Operation};
use crate::ir::view::View;
use crate::lanes::Kind;
use crate::passes::tile::has_tiles;

/// DDR is quickest for rows that start on a cache line.
const LINE_BYTES: usize = 64;

impl Layout<'_> {
    pub(super) fn map(&mut self, mut node: Node) {
        if Space::of(from_ref(&node)).is_none() {
            for input in node.inputs.iter_mut().filter(|input| !input.compact().is_dense()) {
                *input = self.dense(&input.compact()).broadcast(&input.shape);
            }
        }
        if Space::of(from_ref(&node)).is_none() {
            self.make_matrix(&mut node);
        }
        match Space::of(from_ref(&node)) {
            Some(space) if !has_tiles(self.builder.work, &node, &space, self.options) => {
                self.align_rows(node, &space);
            }
            _ => self.builder.nodes.push(node),
        }
    }

    /// Repeats operands until each is whole, or varies by row, by column or not at all. It takes the
    /// rows that need the least of that.
    fn make_matrix(&mut self, node: &mut Node) {
        let shape = node.output.shape.clone();
        for input in &mut node.inputs {
            let is_map = matches!(node.operation, Operation::Map(_));
            *input = match input.reshaped(&shape).filter(|_| is_map) {
                Some(view) => view,
                None => self.dense(input).reshaped(&shape).unwrap_or_else(|| self.dense(input)),
            };
        }
        if matches!(node.operation, Operation::Reduce { .. }) {
            return;
        }
        let repeated = |row_axes: usize| -> usize {
            let sizes = node.inputs.iter().map(|input| input.compact().shape);
            let wanted = sizes.map(|sizes| (as_matrix(&sizes, &shape, row_axes), sizes));
            let changed = wanted.filter(|(wanted, sizes)| wanted != sizes);
            changed.map(|(wanted, _)| wanted.iter().product::<usize>()).sum()
        };
        let row_axes = match node.columns() {
            Some(_) => shape.len() - 1,
            None => (0..shape.len()).rev().min_by_key(|&axes| repeated(axes)).unwrap_or(0),
        };
        for input in &mut node.inputs {
            let compact = input.compact();
            let wanted = as_matrix(&compact.shape, &shape, row_axes);
            *input = self.repeated(compact, &wanted).broadcast(&shape);
        }
    }

    /// Repeats a dense view to `shape`, one run of neighbouring axes at a time.
    fn repeated(&mut self, mut view: View, shape: &[usize]) -> View {
        while let Some(last) = (0..shape.len()).rfind(|&axis| view.shape[axis] != shape[axis]) {
            let mut reached = view.shape.clone();
            let first = reached[..last].iter().rposition(|&size| size > 1).map_or(0, |at| at + 1);
            reached[first..=last].copy_from_slice(&shape[first..=last]);
            view = self.dense(&view.broadcast(&reached));
        }
        view
    }

    /// Pads rows that are too long for a core to hold, so that a part of each can start on a word.
    fn align_rows(&mut self, mut node: Node, space: &Space) {
        let ragged = |view: &View| {
            let (view, kind) = space.port(view)?;
            (kind == Kind::Block && !view.has_aligned_rows()).then_some(view)
        };
        for input in &mut node.inputs {
            if let Some(view) = ragged(input) {
                *input = self.aligned(&view);
            }
        }
        let Some(output) = ragged(&node.output) else { return self.builder.nodes.push(node) };
        let mut shape = output.shape.clone();
        shape[output.rank() - 1] = space.columns().next_multiple_of(LINE_BYTES / output.size());
        node.output = self.builder.temporary(output.dtype, &shape).sliced(&[], &output.shape);
        let cut = Node::copy(node.output.clone(), &output, node.origin);
        self.uncut.insert(output.tensor, node.output.clone());
        self.builder.nodes.push(node);
        self.copy(cut);
    }
}

/// The shape that an operand needs in a result whose first `row_axes` axes count the rows.
fn as_matrix(operand: &[usize], result: &[usize], row_axes: usize) -> Vec<usize> {
    let side = |own: &[usize], whole: &[usize]| {
        if own.iter().any(|&size| size > 1) { whole.to_vec() } else { own.to_vec() }
    };
    let (rows, columns) = operand.split_at(row_axes);
    [side(rows, &result[..row_axes]), side(columns, &result[row_axes..])].concat()
}
