//! Reductions and pools. A long one becomes a tree of short ones, cut by its shape and type alone.

use xdna_graph::{DType, Op, Quoted};

use super::Decomposer;
use crate::error::{Error, Result};
use crate::ir::tensor::{Action, Ending, Operation, Phase, Window};
use crate::ir::view::View;
use crate::lanes::{LANES, Reduction};
use crate::passes::tile::{MAX_TAPS, piece, pools_patches, word_period};

/// The longest rows of which a core holds enough to give a whole word of results. Rows that are
/// not whole vectors need a staging area too, and only BF16 is reduced without being widened first.
const MAX_ROW: usize = 2048;
const MAX_STAGED_ROW: usize = 1024;
/// Bounds the table of a padded average's divisors.
const MAX_DIVISORS: usize = 1 << 22;

fn first_phase(op: &Op, dtype: DType, ending: Ending) -> Result<Phase> {
    match Reduction::of(op, dtype) {
        Some(_) => Ok(Phase { op: op.clone(), dtype, is_first: true, ending }),
        None => Err(Error::Unsupported(format!("{} has no kernel for its types", op.name()))),
    }
}

impl Decomposer<'_> {
    pub(super) fn reduce(&mut self, op: &Op, input: &View) -> Result<View> {
        let (axis, to) = (op.reduced_axis().unwrap_or_default(), input.dtype);
        let phase = first_phase(op, input.dtype, Ending::Result)?;
        let (shape, length) = (&input.shape, input.shape[axis]);
        let [outer, inner] = [&shape[..axis], &shape[axis + 1..]].map(|s| s.iter().product());
        Ok(if length == 1 {
            input.clone()
        } else if inner == 1 {
            self.across(&phase, input, length, to)
        } else {
            let image = View::dense(input.tensor, input.dtype, &[outer, 1, length, inner]);
            let window = Window { kernel: [1, length], ..Window::POINT };
            self.windows(&phase, &image, &window, [outer, 1, 1, inner], to)
        })
    }

    pub(super) fn pool(
        &mut self,
        op: &Op,
        window: &xdna_graph::Window,
        input: &View,
        output: &View,
    ) -> Result<View> {
        let xdna_graph::Window { kernel, stride, pad } = *window;
        let ending = match op {
            Op::MaxPool2d { .. } => Ending::Result,
            _ if pad == [0; 4] => Ending::Mean((kernel[0] * kernel[1]) as u32),
            _ => Ending::Partial,
        };
        let (phase, shape) = (first_phase(op, input.dtype, ending)?, output.inner().0);
        let window = Window { kernel, stride, pad, border: phase.padding(), ..Window::POINT };
        if ending != Ending::Partial {
            return Ok(self.windows(&phase, input, &window, shape, output.dtype));
        }
        let [images, height, width, channels] = shape;
        let pixels = images * height * width;
        if pixels > MAX_DIVISORS {
            return Err(Error::TooLarge(format!(
                "the padded AVG_POOL2D that makes {} has {pixels} pixels, and the limit is \
                 {MAX_DIVISORS}; split the batch",
                Quoted(&self.builder.work[output.tensor].name)
            )));
        }
        let sums = self.windows(&phase, input, &window, shape, phase.reduction().state_type());

        // Padding does not count, so each pixel has its own divisor.
        let covered = |axis: usize, at: usize| {
            let (start, before) = (at * stride[axis], pad[2 * axis]);
            let end = input.shape[1 + axis].min(start + kernel[axis] - before);
            (end - start.saturating_sub(before)) as u32
        };
        let count = |pixel| covered(0, pixel / width % height) * covered(1, pixel % width);
        let average = Action::Average { phase, counts: (0..pixels).map(count).collect(), channels };
        let result = self.builder.temporary(output.dtype, &shape);
        Ok(self.builder.push(Operation::Map(average), vec![sums], result))
    }

    /// Reduces each run of `columns` elements of a dense view.
    pub(super) fn across(
        &mut self,
        phase: &Phase,
        input: &View,
        columns: usize,
        to: DType,
    ) -> View {
        let rows = input.elements() / columns;
        let matrix = View::dense(input.tensor, input.dtype, &[rows, columns]);
        let has_room = columns.is_multiple_of(LANES) || input.dtype == DType::Bf16;
        if columns <= if has_room { MAX_ROW } else { MAX_STAGED_ROW } {
            let operation = Operation::Reduce { phase: phase.clone(), length: columns };
            let output = self.builder.temporary(to, &[rows]);
            return self.builder.push(operation, vec![matrix], output);
        }
        let length = piece(columns, MAX_STAGED_ROW, LANES);
        let (parts, [first, second]) = (columns.div_ceil(length), phase.split());
        let state = phase.reduction().state_type();
        let partials = if parts * length == columns {
            self.across(&first, &matrix, length, state)
        } else if self.will_have_aligned_rows(&matrix) {
            self.across_pieces(&first, &matrix, length)
        } else {
            let padded = self.builder.with_columns(&matrix, parts * length, phase.padding());
            self.across(&first, &padded, length, state)
        };
        self.across(&second, &partials, parts, to)
    }

    /// `layout` has a map write long rows so that each starts on a word.
    fn will_have_aligned_rows(&self, matrix: &View) -> bool {
        let maker = self.builder.nodes.iter().rfind(|node| node.output.tensor == matrix.tensor);
        matrix.has_aligned_rows()
            || maker.is_some_and(|node| matches!(node.operation, Operation::Map(_)))
    }

    /// Reduces each row's pieces of `length`. Only the last, which is shorter, is copied to pad it.
    fn across_pieces(&mut self, phase: &Phase, matrix: &View, length: usize) -> View {
        let ([rows, columns], state) = (matrix.inner().0, phase.reduction().state_type());
        let whole = columns / length;
        // A tile's results lie side by side, along the longer axis.
        let order = if whole > rows { [0, 1, 2] } else { [1, 0, 2] };
        let pieces =
            matrix.sliced(&[], &[rows, length]).with_axis(1, whole, length).permuted(&order);
        let output = self.builder.temporary(state, &pieces.shape[..2]);
        let operation = Operation::Reduce { phase: phase.clone(), length };
        let first = self.builder.push(operation, vec![pieces], output).permuted(&order[..2]);

        let rest = matrix.sliced(&[0, whole * length], &[rows, columns % length]);
        let rest = self.builder.with_columns(&rest, length, phase.padding());
        let last = self.across(phase, &rest, length, state).with_axis(1, 1, 1);
        let join = Operation::Copy { starts: vec![vec![0, 0], vec![0, whole]], border: None };
        let output = self.builder.temporary(state, &[rows, whole + 1]);
        self.builder.push(join, vec![first, last], output)
    }

    /// Reduces each window of an image, to a result of `shape`.
    fn windows(
        &mut self,
        phase: &Phase,
        image: &View,
        window: &Window,
        shape: [usize; 4],
        to: DType,
    ) -> View {
        if pools_patches(image, window, shape[2]) {
            let operation = Operation::Pool { phase: phase.clone(), window: *window };
            let output = self.builder.temporary(to, &shape);
            return self.builder.push(operation, vec![image.clone()], output);
        }
        let [top, bottom, left, right] = window.pad;
        let mut wider = shape;
        wider[3] = shape[3].next_multiple_of(word_period(image.size()));
        let padding = [[0, 0], [top, bottom], [left, right], [0, wider[3] - shape[3]]];
        let image = match padding == [[0; 2]; 4] {
            true => image.clone(),
            false => self.builder.padded(image, &padding, phase.padding()),
        };
        let [whole, line, pixel, _] = image.inner().1;
        let taps = View {
            shape: [&window.kernel[..], &wider].concat(),
            strides: vec![line, pixel, whole, line * window.stride[0], pixel * window.stride[1], 1],
            ..image
        };
        let output = self.builder.temporary(to, &wider);
        self.fold(phase, taps, output.clone());
        output.sliced(&[0; 4], &shape)
    }

    /// Adds a fold. If it has too many taps, groups of them first give partial results.
    fn fold(&mut self, phase: &Phase, taps: View, output: View) {
        let [outer, inner] = [0, 1].map(|axis| (taps.shape[axis], taps.strides[axis]));
        if outer.0 * inner.0 <= MAX_TAPS {
            self.builder.push(Operation::Fold(phase.clone()), vec![taps], output);
            return;
        }
        let (groups, stride, length, rest) = if outer.0 > 1 {
            (outer.0, outer.1, inner.0, 0)
        } else {
            let length = piece(inner.0, MAX_TAPS, 1);
            (inner.0 / length, length * inner.1, length, inner.0 % length)
        };
        let ([first, second], parts) = (phase.split(), groups + usize::from(rest > 0));
        let stacked = |count: usize| [&[count], &output.shape[..]].concat();
        let partials = self.builder.temporary(first.reduction().state_type(), &stacked(parts));
        for (before, count, length) in [(0, groups, length), (groups, 1, rest)] {
            let mut some = taps.clone().with_axis(2, count, stride).at(&[0, 0, before]);
            some.shape[..2].copy_from_slice(&[1, length]);
            if length > 0 {
                self.fold(&first, some, partials.sliced(&[before], &stacked(count)));
            }
        }
        self.fold(&second, partials.with_axis(0, 1, 0), output);
    }
}
