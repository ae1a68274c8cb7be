//! The elements that each result of a pool or a reduction reads.

use std::ops::Range;

use super::Step;
use crate::{NanMode, Op, Value, Window, any};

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
        any!(Reduction) => {
            let axis = step.op.reduced_axis().unwrap_or_default();
            let inner: usize = shape[axis + 1..].iter().product();
            let span = shape[axis] * inner;
            for start in (0..input.len()).step_by(span) {
                fold_runs(inner, &mut (start..start + span).step_by(inner));
            }
        }
        any!(Product | Unary | Binary | Movement | Choice | Resampling) => {
            unreachable!("{} is no pool or reduction", step.op.name())
        }
    }
    results
}

/// The binary operator by which a pool or a reduction joins its elements.
pub(super) fn joining(op: &Op) -> Op {
    match *op {
        Op::MaxPool2d { nan, .. } | Op::ReduceMax { nan, .. } | Op::ArgMax { nan, .. } => {
            Op::Maximum(nan)
        }
        Op::ReduceMin { nan, .. } => Op::Minimum(nan),
        Op::ReduceAny { .. } => Op::Maximum(NanMode::Propagate),
        Op::ReduceAll { .. } => Op::Minimum(NanMode::Propagate),
        Op::ReduceProduct { .. } => Op::Mul { shift: 0 },
        Op::ReduceSum { .. } | Op::AvgPool2d { .. } => Op::Add,
        any!(Product | Unary | Binary | Movement | Choice | Resampling) => {
            unreachable!("{} is no pool or reduction", op.name())
        }
    }
}

/// The result of an ARGMAX.
pub(super) fn first_maxima(step: Step, nan: NanMode) -> Value {
    let (input, axis) = (step.operands[0], step.op.reduced_axis().unwrap_or_default());
    let (length, inner) =
        (input.shape()[axis], input.shape()[axis + 1..].iter().product::<usize>());
    let beats = |new: f64, old: f64| match nan {
        NanMode::Propagate => new > old || new.is_nan() && !old.is_nan(),
        NanMode::Ignore => new > old || old.is_nan() && !new.is_nan(),
    };
    Value::from_bits(step.dtype, step.shape, |index| {
        let at = |place: usize| input.get((index / inner * length + place) * inner + index % inner);
        (1..length).fold(0, |best, place| if beats(at(place), at(best)) { place } else { best })
            as u32
    })
}

/// How many elements, other than padding, a pool reads for the result at `index`.
pub(super) fn count(step: Step, window: &Window, index: usize) -> usize {
    let (shape, pixel) = (step.operands[0].shape(), index / step.shape[3]);
    let (row, column) = (pixel / step.shape[2] % step.shape[1], pixel % step.shape[2]);
    covered(window, 0, row, shape[1]).len() * covered(window, 1, column, shape[2]).len()
}
