//! The elements that each result of a pool or a reduction reads.

use std::ops::Range;

use super::Step;
use crate::{Op, Window, any};

/// The image rows (`axis` 0) or columns (1) under a window at an output position.
fn covered(window: &Window, axis: usize, position: usize, extent: usize) -> Range<usize> {
    let (start, before) = (position * window.stride[axis], window.pad[2 * axis]);
    start.saturating_sub(before)..(start + window.kernel[axis] - before).min(extent)
}

/// Combines the elements that each result of the step reads. Padding is left out.
pub(super) fn fold<T: Copy>(step: Step, input: &[T], combine: impl Fn(T, T) -> T) -> Vec<T> {
    let shape = step.operands[0].shape();
    let mut results = Vec::with_capacity(step.elements());
    // Neighbouring results read neighbouring elements, so whole runs are combined at once.
    let mut fold_runs = |length: usize, starts: &mut dyn Iterator<Item = usize>| {
        let first = results.len();
        results.extend(starts.next().map_or(&[][..], |start| &input[start..][..length]));
        for start in starts {
            for (result, &element) in results[first..].iter_mut().zip(&input[start..]) {
                *result = combine(*result, element);
            }
        }
    };
    match step.op {
        Op::MaxPool2d { window, .. } | Op::AvgPool2d { window, .. } => {
            let (height, width, channels) = (shape[1], shape[2], shape[3]);
            for pixel in 0..step.elements() / channels {
                let (row, column) = (pixel / step.shape[2], pixel % step.shape[2]);
                let (image, row) = (row / step.shape[1], row % step.shape[1]);
                let mut starts = covered(window, 0, row, height).flat_map(|y| {
                    let columns = covered(window, 1, column, width);
                    columns.map(move |x| ((image * height + y) * width + x) * channels)
                });
                fold_runs(channels, &mut starts);
            }
        }
        Op::ReduceSum { axis } | Op::ReduceMax { axis, .. } => {
            let inner: usize = shape[axis + 1..].iter().product();
            let span = shape[*axis] * inner;
            for start in (0..input.len()).step_by(span) {
                fold_runs(inner, &mut (start..start + span).step_by(inner));
            }
        }
        any!(Product | Unary | Binary | Movement) => {
            unreachable!("{} is no pool or reduction", step.op.name())
        }
    }
    results
}

/// How many elements, other than padding, a pool reads for the result at `index`.
pub(super) fn count(step: Step, window: &Window, index: usize) -> usize {
    let (shape, pixel) = (step.operands[0].shape(), index / step.shape[3]);
    let (row, column) = (pixel / step.shape[2] % step.shape[1], pixel % step.shape[2]);
    covered(window, 0, row, shape[1]).len() * covered(window, 1, column, shape[2]).len()
}
