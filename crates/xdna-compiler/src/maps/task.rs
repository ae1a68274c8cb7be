//! The three kinds of task that every node becomes.

use xdna_graph::{DType, Op};

use super::tiles::View;
use crate::lanes::{Expression, Kind, Part, Reduction, Value};
use crate::work::Id;

#[derive(Clone, Debug)]
pub(super) enum Task {
    Operation(Operation),
    Fold(Fold),
    Move(Move),
}

impl Task {
    /// The tensors that it reads, once for each operand.
    pub fn sources(&self) -> Vec<Id> {
        match self {
            Self::Operation(operation) => operation.operands.iter().map(|x| x.tensor).collect(),
            Self::Fold(fold) => vec![fold.source.tensor],
            Self::Move(movement) => movement.pieces.iter().map(|x| x.source.tensor).collect(),
        }
    }
}

/// Arithmetic on the elements of a matrix, or along its rows. Operations fuse.
#[derive(Clone, Debug)]
pub(super) struct Operation {
    pub action: Action,
    pub operands: Vec<Operand>,
    pub output: Id,
    /// The elements of the matrix.
    pub elements: usize,
    /// The length of its rows, if that matters.
    pub columns: Option<usize>,
    pub origin: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Operand {
    /// A root.
    pub tensor: Id,
    /// How its bytes are read.
    pub dtype: DType,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// An elementwise operator.
    Apply(Op),
    /// As [`crate::work::Kind::Part`].
    Part(Part),
    /// Reduces each row.
    Across(Phase),
    /// Divides a pool's sums by counts, which vary over this kind.
    Average(Reduction, Vec<u32>, Kind),
}

/// One pass of a reduction. A long one takes several, with partial results between them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Phase {
    pub reduction: Reduction,
    /// Whether it reads elements, rather than partial results.
    pub is_first: bool,
    pub ending: Ending,
}

/// What a [`Phase`] gives.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Partial,
    Result,
    /// The result, divided by this count.
    Mean(u32),
}

impl Phase {
    /// This phase as two, one after the other.
    pub fn split(self) -> [Self; 2] {
        [Self { ending: Ending::Partial, ..self }, Self { is_first: false, ..self }]
    }

    /// Its result, given how to join the partial results of the elements of `x`.
    pub fn apply(
        self,
        expression: &mut Expression,
        x: Value,
        join: impl FnOnce(&mut Expression, Value) -> Value,
    ) -> Value {
        let terms = if self.is_first { expression.lift(self.reduction, x) } else { x };
        let state = join(expression, terms);
        match self.ending {
            Ending::Partial => state,
            Ending::Result => expression.finish(self.reduction, state),
            Ending::Mean(count) => {
                expression.average(self.reduction, state, &[count], Kind::Scalar)
            }
        }
    }
}

/// Reduces some shifted copies of an array, its taps, element by element.
#[derive(Clone, Debug)]
pub(super) struct Fold {
    pub phase: Phase,
    /// The result's shape. Its rows are whole words, in the source too.
    pub shape: Vec<usize>,
    /// The first tap. Its last axis is contiguous.
    pub source: View,
    /// The loops over the taps, outermost first: a count and a stride in bytes.
    pub taps: [(usize, usize); 2],
    pub output: Id,
    /// The elements of `output` that come before the result.
    pub skipped: usize,
    pub origin: &'static str,
}

/// Builds a tensor from boxes of others.
#[derive(Clone, Debug)]
pub(super) struct Move {
    /// The output's shape.
    pub shape: Vec<usize>,
    pub pieces: Vec<Piece>,
    /// The element that surrounds the only piece, if anything does.
    pub border: Option<u32>,
    pub output: Id,
    pub origin: &'static str,
}

/// One box of a [`Move`]'s output.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub start: Vec<usize>,
    pub shape: Vec<usize>,
    pub source: View,
}

impl Move {
    /// The elements of one view.
    pub fn of(source: View, shape: &[usize], output: Id, origin: &'static str) -> Self {
        let piece = Piece { start: vec![0; shape.len()], shape: shape.to_vec(), source };
        Self { shape: shape.to_vec(), pieces: vec![piece], border: None, output, origin }
    }

    /// The same, with so many elements of `bits` before and after on each axis.
    pub fn padded(mut self, padding: &[[usize; 2]], bits: u32) -> Self {
        for (axis, &[before, after]) in padding.iter().enumerate() {
            self.pieces[0].start[axis] = before;
            self.shape[axis] += before + after;
        }
        self.border = (self.shape != self.pieces[0].shape).then_some(bits);
        self
    }
}
