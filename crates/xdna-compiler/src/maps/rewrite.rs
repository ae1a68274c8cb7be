//! Turns nodes into tasks: movement into views, and broadcasting into rows and columns.

use xdna_graph::{DType, Op, Value};

use super::task::{Action, Move, Operand, Operation, Piece, Task};
use super::tiles::View;
use crate::error::Result;
use crate::lanes::{Kind, LANES};
use crate::work::{self, Id, Node, Tensor, Work};

/// A constant is repeated on the host if that gives at most so many bytes.
const SMALL_CONSTANT_BYTES: usize = 16 << 10;
/// So many short rows are worth joining, to at most so many elements.
const MANY_ROWS: usize = 1024;
const JOINED_ROW: usize = 512;
/// How far back to look for operations that a new one may fuse with.
const RECENT_TASKS: usize = 16;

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
                self.movement(of(View { strides, ..input }));
                return Ok(());
            }
            &work::Kind::Part(part) => {
                self.elementwise(Action::Part(part));
                return Ok(());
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
        let mut operation = Operation { action, operands, output, elements, columns, origin };
        self.join_short_rows(&mut operation);
        self.tasks.push(Task::Operation(operation));
    }

    /// A row takes a whole vector at least, so many short ones, such as pixels, become fewer long
    /// ones. They stay if an operand varies by row, or to fuse with the operations before.
    fn join_short_rows(&mut self, operation: &mut Operation) {
        let Some(columns) = operation.columns.filter(|&columns| columns < LANES) else { return };
        let rows = operation.elements / columns;
        let has_same_rows =
            |task: &Task| matches!(task, Task::Operation(other) if other.columns == Some(columns));
        if rows < MANY_ROWS
            || operation.operands.iter().any(|operand| operand.kind == Kind::Row)
            || self.tasks.iter().rev().take(RECENT_TASKS).any(has_same_rows)
        {
            return;
        }
        let factors = (1..=JOINED_ROW / columns).filter(|&factor| rows.is_multiple_of(factor));
        let factor =
            factors.max_by_key(|factor| (factor * columns).is_multiple_of(LANES)).unwrap_or(1);
        for operand in operation.operands.iter_mut().filter(|operand| operand.kind == Kind::Column)
        {
            let row = self.work.view(operand.tensor, &[1, columns]);
            let repeated = self.broadcast(row, &[factor, columns]);
            *operand = self.operand(repeated, Kind::Column);
        }
        if let Action::Apply(Op::Rescale(rescale)) = &mut operation.action {
            rescale.multipliers = rescale.multipliers.repeat(factor);
            rescale.shifts = rescale.shifts.repeat(factor);
        }
        operation.columns = Some(factor * columns);
    }

    /// Repeats a tensor to `shape`, one run of neighbouring axes at a time.
    fn broadcast(&mut self, mut tensor: Id, shape: &[usize]) -> Id {
        let mut reached = self.work[tensor].shape.clone();
        while let Some(last) = (0..shape.len()).rfind(|&axis| reached[axis] != shape[axis]) {
            let mut view = self.view(tensor);
            let first = reached[..last].iter().rposition(|&size| size > 1).map_or(0, |at| at + 1);
            view.strides[first..=last].fill(0);
            reached[first..=last].copy_from_slice(&shape[first..=last]);
            let Tensor { dtype, constant, name, .. } = self.work[tensor].clone();
            let bytes = reached.iter().product::<usize>() * dtype.size();
            if let Some(value) = constant.filter(|_| bytes <= SMALL_CONSTANT_BYTES) {
                let inner: usize = reached[last + 1..].iter().product();
                let span: usize = reached[first..].iter().product();
                let bits = |at: usize| value.bits(at / span * inner + at % inner);
                tensor = self.work.constant(&name, Value::from_bits(dtype, &reached, bits));
            } else {
                tensor = self.temporary(dtype, &reached);
                self.movement(Move::of(view, &reached, tensor, self.node.origin));
            }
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
