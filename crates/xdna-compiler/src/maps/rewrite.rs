//! Turns nodes into tasks: movement into views, and broadcasting into rows and columns.

use xdna_graph::{DType, Op};

use super::task::{Action, Move, Operand, Operation, Piece, Task};
use super::tiles::View;
use crate::error::Result;
use crate::lanes::Kind;
use crate::work::{self, Id, Node, Work};

/// Collects the tasks of one node.
pub(super) struct Rewriter<'a> {
    pub work: &'a mut Work,
    pub node: &'a Node,
    pub tasks: &'a mut Vec<Task>,
}

impl Rewriter<'_> {
    pub fn rewrite(&mut self) -> Result<()> {
        let Node { kind, inputs, output, origin } = self.node;
        let (input, shape) = (self.view(inputs[0]), self.work[*output].shape.clone());
        let of = |view: View| Move::of(view, &shape, *output, origin);
        let size = self.work[*output].dtype.size();
        let op = match kind {
            work::Kind::Op(op) => op,
            work::Kind::Gather { strides } => {
                let strides = strides.iter().map(|stride| stride * size).collect();
                return Ok(self.movement(of(View { strides, ..input })));
            }
            &work::Kind::Part { term, finite } => {
                return Ok(self.elementwise(Action::Part { term, finite }));
            }
            work::Kind::Product { .. } => return Err(super::no_kernel(origin)),
        };
        match op {
            Op::Transpose { perms } => {
                let strides = perms.iter().map(|&axis| input.strides[axis]).collect();
                self.movement(of(View { strides, ..input }));
            }
            Op::Slice { start, .. } => self.movement(of(input.at(start))),
            Op::Pad { padding, bits } => {
                let whole = Move::of(input, &self.work[inputs[0]].shape, *output, origin);
                self.movement(whole.padded(padding, *bits));
            }
            &Op::Concat { axis } => {
                let mut start = vec![0; shape.len()];
                let piece = |&input: &Id| {
                    let (source, shape) = (self.view(input), self.work[input].shape.clone());
                    let piece = Piece { start: start.clone(), shape, source };
                    start[axis] += piece.shape[axis];
                    piece
                };
                let pieces = inputs.iter().map(piece).collect();
                self.movement(Move { pieces, ..of(input) });
            }
            &(Op::ReduceSum { axis } | Op::ReduceMax { axis, .. }) => self.reduce(op, axis)?,
            Op::MaxPool2d { window, .. } | Op::AvgPool2d { window, .. } => self.pool(op, window)?,
            _ => self.elementwise(Action::Apply(op.clone())),
        }
        Ok(())
    }

    /// A tensor under its own shape.
    pub fn view(&self, id: Id) -> View {
        let tensor = &self.work[id];
        View::dense(tensor.root, &tensor.shape, tensor.dtype.size())
    }

    pub fn operand(&self, id: Id, kind: Kind) -> Operand {
        Operand { tensor: self.work[id].root, dtype: self.work[id].dtype, kind }
    }

    /// A tensor that serves the node.
    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Id {
        let name = self.work[self.node.output].name.clone();
        self.work.tensor(&name, dtype, shape)
    }

    /// Adds a move. One that keeps every element in its place can fuse, as an IDENTITY.
    pub fn movement(&mut self, movement: Move) {
        let Move { output, origin, ref shape, .. } = movement;
        let (Piece { source, .. }, tensor) = (&movement.pieces[0], &self.work[output]);
        let dense = View::dense(output, shape, tensor.dtype.size());
        let keeps = |axis: usize| shape[axis] == 1 || source.strides[axis] == dense.strides[axis];
        let is_copy = movement.pieces[0].shape == *shape
            && self.work[source.tensor].bytes() == tensor.bytes()
            && (0..shape.len()).all(keeps);
        self.tasks.push(match is_copy {
            true => Task::Operation(Operation {
                action: Action::Apply(Op::Identity),
                operands: vec![self.operand(source.tensor, Kind::Block)],
                output,
                elements: tensor.elements(),
                columns: None,
                origin,
            }),
            false => Task::Move(movement),
        });
    }

    /// Sees the result as a matrix, with the rows for which the operands need the least widening.
    fn elementwise(&mut self, action: Action) {
        let Node { inputs, output, origin, .. } = self.node;
        let shape = self.work[*output].shape.clone();
        let by_channel =
            matches!(&action, Action::Apply(Op::Rescale(scales)) if scales.multipliers.len() > 1);
        let widened = |axes: usize| -> usize {
            let layouts = inputs.iter().map(|&x| (x, layout(&self.work[x].shape, &shape, axes).1));
            let changed = layouts.filter(|(input, wanted)| self.work[*input].shape != *wanted);
            changed.map(|(_, wanted)| wanted.iter().product::<usize>()).sum()
        };
        let row_axes = match by_channel {
            true => shape.len() - 1,
            false => (0..shape.len()).rev().min_by_key(|&axes| widened(axes)).unwrap_or(0),
        };
        let mut operands = Vec::new();
        for &input in inputs {
            let (kind, wanted) = layout(&self.work[input].shape, &shape, row_axes);
            let widened = self.broadcast(input, &wanted);
            operands.push(self.operand(widened, kind));
        }
        let has_rows = operands.iter().any(|x| matches!(x.kind, Kind::Row | Kind::Column));
        let columns = (by_channel || has_rows).then(|| shape[row_axes..].iter().product());
        let (output, elements) = (*output, shape.iter().product());
        let operation = Operation { action, operands, output, elements, columns, origin };
        self.tasks.push(Task::Operation(operation));
    }

    /// Repeats a tensor to `shape`, one run of neighbouring axes at a time.
    fn broadcast(&mut self, mut tensor: Id, shape: &[usize]) -> Id {
        let mut reached = self.work[tensor].shape.clone();
        while let Some(last) = (0..shape.len()).rfind(|&axis| reached[axis] != shape[axis]) {
            let mut view = self.view(tensor);
            let first = reached[..last].iter().rposition(|&size| size > 1).map_or(0, |at| at + 1);
            view.strides[first..=last].fill(0);
            reached[first..=last].copy_from_slice(&shape[first..=last]);
            tensor = self.temporary(self.work[tensor].dtype, &reached);
            self.movement(Move::of(view, &reached, tensor, self.node.origin));
        }
        tensor
    }
}

/// How an operand lies in a result whose first `row_axes` axes count the rows, and the shape that
/// it needs for that.
fn layout(operand: &[usize], result: &[usize], row_axes: usize) -> (Kind, Vec<usize>) {
    let varies = |sizes: &[usize]| sizes.iter().any(|&size| size > 1);
    let (rows, columns) = operand.split_at(row_axes);
    let (kind, shape) = match (varies(rows), varies(columns)) {
        (false, false) => (Kind::Scalar, operand.to_vec()),
        (true, false) => (Kind::Row, [&result[..row_axes], columns].concat()),
        (false, true) => (Kind::Column, [rows, &result[row_axes..]].concat()),
        (true, true) => (Kind::Block, result.to_vec()),
    };
    (if shape == result { Kind::Block } else { kind }, shape)
}
