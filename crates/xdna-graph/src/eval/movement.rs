//! Operators that only move elements, and the index arithmetic that broadcasting shares.

use super::Step;
use crate::{Op, Value, any};

/// The distance between neighbours along each axis of a row-major array.
pub(super) fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The place of the element at a row-major index.
pub(super) fn coordinates(index: usize, shape: &[usize]) -> Vec<usize> {
    strides(shape).iter().zip(shape).map(|(stride, extent)| index / stride % extent).collect()
}

/// For each index of `shape` in row-major order, its offset under `strides`.
pub(super) fn offsets(shape: &[usize], strides: Vec<usize>) -> impl Iterator<Item = usize> {
    let mut index = vec![0; shape.len()];
    let mut next = 0;
    (0..shape.iter().product()).map(move |_: usize| {
        let offset = next;
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            next += strides[axis];
            if index[axis] < shape[axis] {
                break;
            }
            next -= strides[axis] * shape[axis];
            index[axis] = 0;
        }
        offset
    })
}

/// Moves elements of any kind as the step moves those of its operands.
pub(super) fn rearrange<T: Copy>(step: Step, operands: &[&[T]], border: T) -> Vec<T> {
    let (input, input_shape) = (operands[0], step.operands[0].shape());
    let gather = |first: usize, strides| {
        offsets(step.shape, strides).map(|offset| input[first + offset]).collect()
    };
    match step.op {
        Op::Transpose { perms } => {
            let strides = strides(input_shape);
            gather(0, perms.iter().map(|&axis| strides[axis]).collect())
        }
        Op::Slice { start, .. } => {
            let strides = strides(input_shape);
            gather(start.iter().zip(&strides).map(|(index, stride)| index * stride).sum(), strides)
        }
        Op::Concat { axis } => {
            let runs: usize = step.shape[..*axis].iter().product();
            let mut joined = Vec::with_capacity(step.elements());
            for run in 0..runs {
                for operand in operands {
                    let length = operand.len() / runs;
                    joined.extend(&operand[run * length..][..length]);
                }
            }
            joined
        }
        Op::Pad { padding, .. } => {
            let strides = strides(step.shape);
            let first: usize = padding.iter().zip(&strides).map(|(pad, step)| pad[0] * step).sum();
            let mut padded = vec![border; step.elements()];
            for (offset, &element) in offsets(input_shape, strides).zip(input) {
                padded[first + offset] = element;
            }
            padded
        }
        Op::Reshape { .. } | Op::Identity => input.to_vec(),
        any!(Product | Pool | Reduction | Unary | Binary) => {
            unreachable!("{} is no movement", step.op.name())
        }
    }
}

pub(super) fn result(step: Step) -> Value {
    fn moved<const SIZE: usize>(step: Step) -> bytes::Bytes {
        let operands: Vec<_> =
            step.operands.iter().map(|each| each.bytes().as_chunks().0).collect();
        let bits = if let Op::Pad { bits, .. } = step.op { bits.to_le_bytes() } else { [0; 4] };
        let border: [u8; SIZE] = std::array::from_fn(|index| bits[index]);
        rearrange(step, &operands, border).into_flattened().into()
    }
    let bytes = match (step.op, step.dtype.size()) {
        (Op::Reshape { .. } | Op::Identity, _) => step.operands[0].bytes().clone(),
        (_, 1) => moved::<1>(step),
        (_, 2) => moved::<2>(step),
        _ => moved::<4>(step),
    };
    Value::from_checked(step.dtype, step.shape, bytes)
}
