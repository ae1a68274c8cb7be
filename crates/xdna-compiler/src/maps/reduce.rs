//! Turns reductions and pools into tasks.
//!
//! A long reduction becomes a tree of short ones. Only the shape and the type decide where it is
//! cut, so nothing else changes the order of a sum.

use xdna_graph::{Op, Quoted, Window};

use super::fold::MAX_TAPS;
use super::rewrite::Rewriter;
use super::task::{Action, Ending, Fold, Move, Operation, Phase, Task};
use super::tiles::{View, piece, word_period};
use crate::error::{Error, Result};
use crate::lanes::{Kind, LANES, Reduction};
use crate::work::Id;

/// The longest rows of which a core holds enough to give a whole word of results. Rows that are
/// not whole vectors need a staging area too.
const MAX_ROW: usize = 2048;
const MAX_STAGED_ROW: usize = 1024;
/// Bounds the table of a padded average's divisors.
const MAX_DIVISORS: usize = 1 << 22;

impl Rewriter<'_> {
    pub(super) fn reduce(&mut self, op: &Op, axis: usize) -> Result<()> {
        let (input, output) = (self.node.inputs[0], self.node.output);
        let phase = self.phase(op, Ending::Result)?;
        let shape = self.work[input].shape.clone();
        let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|s| s.iter().product());
        if shape[axis] == 1 {
            self.movement(Move::of(self.view(input), &shape, output, self.node.origin));
        } else if inner == 1 {
            self.across(phase, input, [outer, shape[axis]], output);
        } else {
            let image = self.work.view(input, &[outer, 1, shape[axis], inner]);
            let window = Window { kernel: [1, shape[axis]], stride: [1; 2], pad: [0; 4] };
            self.windows(phase, image, &window, [outer, 1, 1, inner], output);
        }
        Ok(())
    }

    pub(super) fn pool(&mut self, op: &Op, window: &Window) -> Result<()> {
        let (input, output) = (self.node.inputs[0], self.node.output);
        let shape: [usize; 4] = std::array::from_fn(|axis| self.work[output].shape[axis]);
        let ending = match op {
            Op::MaxPool2d { .. } => Ending::Result,
            _ if window.pad == [0; 4] => {
                Ending::Mean(window.kernel.iter().product::<usize>() as u32)
            }
            _ => Ending::Partial,
        };
        let phase = self.phase(op, ending)?;
        let Ending::Partial = ending else {
            self.windows(phase, input, window, shape, output);
            return Ok(());
        };
        let pixels: usize = shape[..3].iter().product();
        if pixels > MAX_DIVISORS {
            return Err(Error::TooLarge(format!(
                "the padded AVG_POOL2D that makes {} has {pixels} pixels, and the limit is \
                 {MAX_DIVISORS}; split the batch",
                Quoted(&self.work[output].name)
            )));
        }
        let sums = self.temporary(phase.reduction.state_type(), &shape);
        self.windows(phase, input, window, shape, sums);

        // Padding does not count, so each pixel has its own divisor.
        let covered = |axis: usize, at: usize| {
            let (start, before) = (at * window.stride[axis], window.pad[2 * axis]);
            let end = self.work[input].shape[1 + axis].min(start + window.kernel[axis] - before);
            (end - start.saturating_sub(before)) as u32
        };
        let [_, height, width, channels] = shape;
        let count = |pixel| covered(0, pixel / width % height) * covered(1, pixel % width);
        let counts = (0..pixels).map(count).collect();
        let kind = if channels > 1 { Kind::Row } else { Kind::Block };
        self.tasks.push(Task::Operation(Operation {
            action: Action::Average(phase.reduction, counts, kind),
            operands: vec![self.operand(sums, Kind::Block)],
            output,
            elements: shape.iter().product(),
            columns: (channels > 1).then_some(channels),
            origin: self.node.origin,
        }));
        Ok(())
    }

    fn phase(&self, op: &Op, ending: Ending) -> Result<Phase> {
        let reduction = Reduction::of(op, self.work[self.node.inputs[0]].dtype);
        let reduction = reduction.ok_or_else(|| super::no_kernel(self.node.origin))?;
        Ok(Phase { reduction, is_first: true, ending })
    }

    /// `input` with padding that changes no result of `phase`.
    fn padded(&mut self, phase: Phase, input: Id, padding: &[[usize; 2]]) -> Id {
        let Phase { reduction, is_first, .. } = phase;
        let bits = if is_first { reduction.padding() } else { reduction.identity() };
        let whole = Move::of(self.view(input), &self.work[input].shape, input, self.node.origin);
        let movement = whole.padded(padding, bits);
        if movement.border.is_none() {
            return input;
        }
        let output = self.temporary(self.work[input].dtype, &movement.shape);
        self.movement(Move { output, ..movement });
        output
    }

    /// Reduces each row of a matrix.
    fn across(&mut self, phase: Phase, input: Id, [rows, columns]: [usize; 2], output: Id) {
        if columns <= if columns.is_multiple_of(LANES) { MAX_ROW } else { MAX_STAGED_ROW } {
            return self.tasks.push(Task::Operation(Operation {
                action: Action::Across(phase),
                operands: vec![self.operand(input, Kind::Block)],
                output,
                elements: rows * columns,
                columns: Some(columns),
                origin: self.node.origin,
            }));
        }
        let length = piece(columns, MAX_STAGED_ROW, LANES);
        let (parts, [first, second]) = (columns.div_ceil(length), phase.split());
        let matrix = self.work.view(input, &[rows, columns]);
        let padded = self.padded(phase, matrix, &[[0, 0], [0, parts * length - columns]]);
        let partials = self.temporary(phase.reduction.state_type(), &[rows, parts]);
        self.across(first, padded, [rows * parts, length], partials);
        self.across(second, partials, [rows, parts], output);
    }

    /// Reduces each window of an image, to an `output` of `shape`.
    fn windows(&mut self, phase: Phase, image: Id, window: &Window, shape: [usize; 4], output: Id) {
        let [top, bottom, left, right] = window.pad;
        let mut wider = shape;
        wider[3] = shape[3].next_multiple_of(word_period(self.work[image].dtype.size()));
        let padding = [[0, 0], [top, bottom], [left, right], [0, wider[3] - shape[3]]];
        let image = self.padded(phase, image, &padding);
        let mut source = self.view(image);
        let taps = [0, 1].map(|axis| (window.kernel[axis], source.strides[1 + axis]));
        source.strides[1] *= window.stride[0];
        source.strides[2] *= window.stride[1];
        let result = match wider == shape {
            true => output,
            false => self.temporary(self.work[output].dtype, &wider),
        };
        let origin = self.node.origin;
        let fold =
            Fold { phase, shape: wider.into(), source, taps, output: result, skipped: 0, origin };
        self.fold(fold);
        if result != output {
            self.movement(Move::of(self.view(result), &shape, output, origin));
        }
    }

    /// Adds a fold. If it has too many taps, groups of them first give partial results.
    fn fold(&mut self, whole: Fold) {
        let [outer, inner] = whole.taps;
        if outer.0 * inner.0 <= MAX_TAPS {
            return self.tasks.push(Task::Fold(whole));
        }
        let (groups, stride, length, rest) = if outer.0 > 1 {
            (outer.0, outer.1, inner.0, 0)
        } else {
            let length = piece(inner.0, MAX_TAPS, 1);
            (inner.0 / length, length * inner.1, length, inner.0 % length)
        };
        let ([first, second], parts) = (whole.phase.split(), groups + usize::from(rest > 0));
        let stacked = |count: usize| [&[count], &whole.shape[..]].concat();
        let partials = self.temporary(first.reduction.state_type(), &stacked(parts));
        let strides = [&[stride], &whole.source.strides[..]].concat();
        let source = View { strides, ..whole.source.clone() };
        let elements: usize = whole.shape.iter().product();
        for (before, count, length) in [(0, groups, length), (groups, 1, rest)] {
            let (shape, source) = (stacked(count), source.at(&[before]));
            let (taps, skipped) = ([(1, 0), (length, inner.1)], before * elements);
            if length > 0 {
                self.fold(Fold {
                    phase: first,
                    shape,
                    source,
                    taps,
                    output: partials,
                    skipped,
                    ..whole
                });
            }
        }
        let mut source = self.view(partials);
        let taps = [(1, 0), (parts, source.strides.remove(0))];
        self.fold(Fold { phase: second, source, taps, ..whole });
    }
}
