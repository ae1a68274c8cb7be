//! Operators that TOSA treats as dot products. FP64 holds each of their integer sums exactly.

use super::integers::{rounding_shift, saturate};
use super::{Step, convolutions, windows};
use crate::{Op, Value, any};

/// The pattern of the operators that this module never sees.
macro_rules! not_a_sum {
    () => {
        Op::MaxPool2d { .. }
            | Op::ReduceProduct { .. }
            | Op::ArgMax { .. }
            | $crate::any!(Extreme | Unary | Binary | Movement | Choice | Resampling)
    };
}
pub(super) use not_a_sum;

pub(super) fn is_sum(op: &Op) -> bool {
    match op {
        any!(Product) | Op::AvgPool2d { .. } | Op::ReduceSum { .. } => true,
        not_a_sum!() => false,
    }
}

/// The number of terms in each sum, padding included.
pub(crate) fn terms(op: &Op, operands: &[&Value]) -> usize {
    match op {
        any!(Product) => op.product_terms(operands[1].shape()).unwrap_or(1),
        Op::AvgPool2d { window, .. } | Op::MaxPool2d { window, .. } => {
            window.kernel.iter().product()
        }
        any!(Reduction) => op.reduced_axis().map_or(1, |axis| operands[0].shape()[axis]),
        any!(Unary | Binary | Movement | Choice | Resampling) => 1,
    }
}

/// The step's sums before rounding, with the zero points taken off its operands.
pub(super) fn precise(step: Step) -> Vec<f64> {
    let zero_points = match *step.op {
        Op::MatMul { a_zp, b_zp, .. } => [a_zp, b_zp, 0],
        any!(Convolution) => step.op.convolution().map_or([0; 3], |c| [c.input_zp, c.weight_zp, 0]),
        Op::AvgPool2d { input_zp, .. } => [input_zp, 0, 0],
        Op::ReduceSum { .. } | not_a_sum!() => [0; 3],
    };
    let centred = |(operand, zero_point): (&&Value, i32)| {
        (0..operand.elements()).map(|index| operand.get(index) - f64::from(zero_point)).collect()
    };
    over(step, step.operands.iter().zip(zero_points).map(centred).collect())
}

/// The step's sums over other elements than its operands' own. An average of integers is left as
/// a sum.
pub(super) fn over(step: Step, operands: Vec<Vec<f64>>) -> Vec<f64> {
    over_blocks(step, operands, None)
}

/// A change to each run of [`BLOCK_TERMS`] factors along a product's summed axis.
pub(super) type Blocks = fn(&mut [f64]);

/// The terms that share an exponent in block floating point.
const BLOCK_TERMS: usize = 8;

/// Applies `blocks` to an array of shape `[_, depth, inner]`.
pub(super) fn change_blocks(
    factors: &mut [f64],
    depth: usize,
    inner: usize,
    blocks: Option<Blocks>,
) {
    let Some(change) = blocks else { return };
    let matrices = factors.chunks_mut(depth * inner);
    for rows in matrices.flat_map(|matrix| matrix.chunks_mut(BLOCK_TERMS * inner)) {
        let block = &mut [0.0; BLOCK_TERMS][..rows.len() / inner];
        for column in 0..inner {
            block.iter_mut().zip(rows.chunks(inner)).for_each(|(term, row)| *term = row[column]);
            change(block);
            block.iter().zip(rows.chunks_mut(inner)).for_each(|(term, row)| row[column] = *term);
        }
    }
}

/// As [`over`], with `blocks` applied to both factors of a MATMUL or a CONV2D.
pub(super) fn over_blocks(
    step: Step,
    mut operands: Vec<Vec<f64>>,
    blocks: Option<Blocks>,
) -> Vec<f64> {
    match step.op {
        Op::MatMul { .. } => {
            let (rows, depth, columns) =
                (step.shape[1], terms(step.op, step.operands), step.shape[2]);
            change_blocks(&mut operands[0], depth, 1, blocks);
            change_blocks(&mut operands[1], depth, columns, blocks);
            let mut sums = vec![0.0; step.elements()];
            let pairs = operands[0].chunks(rows * depth).zip(operands[1].chunks(depth * columns));
            for ((a, b), sums) in pairs.zip(sums.chunks_mut(rows * columns)) {
                multiply_add(a, b, sums, columns);
            }
            sums
        }
        any!(Convolution) => convolutions::sums(step, &operands, blocks),
        Op::AvgPool2d { window, .. } if step.dtype.is_float() => {
            let sums = windows::fold(step, &operands[0], |a, b| a + b).into_iter().enumerate();
            sums.map(|(index, sum)| sum / windows::count(step, window, index) as f64).collect()
        }
        Op::AvgPool2d { .. } | Op::ReduceSum { .. } => {
            windows::fold(step, &operands[0], |a, b| a + b)
        }
        not_a_sum!() => unreachable!("{} is no sum", step.op.name()),
    }
}

/// The step's result, from its [`precise`] sums.
pub(super) fn rounded(step: Step, sums: &[f64]) -> Value {
    if step.dtype.is_float() {
        return Value::from_fn(step.dtype, step.shape, |index| sums[index]);
    }
    Value::from_integers(step.dtype, step.shape, |index| match step.op {
        Op::AvgPool2d { window, output_zp, .. } => {
            // TOSA divides by a fixed-point reciprocal: `reciprocal_scale` in its pseudocode.
            let count = windows::count(step, window, index);
            let bits = count.next_power_of_two().ilog2();
            let multiplier = (((1 << 30) + 1) << bits) / count as i64;
            let mean = rounding_shift(i64::from(sums[index] as i32) * multiplier, 30 + bits);
            saturate(mean + i64::from(*output_zp), step.dtype)
        }
        any!(Product) | Op::ReduceSum { .. } => sums[index] as i64,
        not_a_sum!() => unreachable!("{} is no sum", step.op.name()),
    })
}

/// `sums += a * b`, for row-major matrices of which `b` and `sums` have `columns` columns.
pub(super) fn multiply_add(a: &[f64], b: &[f64], sums: &mut [f64], columns: usize) {
    // A block of `b` this size stays in the second-level cache while every row of `a` passes.
    const BLOCK_DEPTH: usize = 128;
    const BLOCK_COLUMNS: usize = 256;
    let depth = b.len() / columns;
    for left in (0..columns).step_by(BLOCK_COLUMNS) {
        let width = BLOCK_COLUMNS.min(columns - left);
        let b_row = |k: usize| &b[k * columns + left..][..width];
        for top in (0..depth).step_by(BLOCK_DEPTH) {
            for (a, sums) in a.chunks(depth).zip(sums.chunks_mut(columns)) {
                let sums = &mut sums[left..][..width];
                let (quads, rest) = a[top..depth.min(top + BLOCK_DEPTH)].as_chunks::<4>();
                for (k, a) in (top..).step_by(4).zip(quads) {
                    let b = [b_row(k), b_row(k + 1), b_row(k + 2), b_row(k + 3)];
                    for (j, sum) in sums.iter_mut().enumerate() {
                        *sum += a[0] * b[0][j] + a[1] * b[1][j] + (a[2] * b[2][j] + a[3] * b[3][j]);
                    }
                }
                for (k, a) in (top + 4 * quads.len()..).zip(rest) {
                    sums.iter_mut().zip(b_row(k)).for_each(|(sum, b)| *sum += a * b);
                }
            }
        }
    }
}
