//! Operators that only move elements, and the index arithmetic that broadcasting shares.

use super::{Step, choices};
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
pub(super) fn offsets(shape: &[usize], strides: Vec<usize>) -> impl Iterator<Item = usize> + use<> {
    let (mut index, shape) = (vec![0; shape.len()], shape.to_vec());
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

/// For each element of `shape`, its place in an operand that broadcasts to it.
pub(super) fn broadcast(operand: &Value, shape: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let mut strides = strides(operand.shape());
    for (stride, &extent) in strides.iter_mut().zip(operand.shape()) {
        *stride *= usize::from(extent > 1);
    }
    offsets(shape, strides)
}

/// Moves elements of any kind as the step moves those of its operands. An operand that chooses is
/// read from the step. `border` fills what no operand does.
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
        Op::Reverse { axis } => {
            let inner: usize = step.shape[axis + 1..].iter().product();
            let spans = input.chunks(step.shape[*axis] * inner);
            spans.flat_map(|span| span.chunks(inner).rev().flatten().copied()).collect()
        }
        Op::Tile { multiples } => {
            let sizes = multiples.iter().zip(input_shape).flat_map(|(&times, &size)| [times, size]);
            let strides = strides(input_shape).into_iter().flat_map(|stride| [0, stride]);
            offsets(&Vec::from_iter(sizes), strides.collect()).map(|at| input[at]).collect()
        }
        Op::Select => choices::select(step, [operands[1], operands[2]]),
        Op::Gather => choices::gather(step, input, border),
        Op::Scatter => choices::scatter(step, input, operands[2]),
        any!(Product | Pool | Reduction | Unary | Binary | Resampling) => {
            unreachable!("{} is no movement", step.op.name())
        }
    }
}

pub(super) fn result(step: Step) -> Value {
    fn moved<const SIZE: usize>(step: Step) -> bytes::Bytes {
        let operands: Vec<_> =
            step.operands.iter().map(|each| each.bytes().as_chunks().0).collect();
        let bits = if let Op::Pad { bits, .. } = *step.op { u64::from(bits) } else { 0 };
        let border: [u8; SIZE] = std::array::from_fn(|index| bits.to_le_bytes()[index]);
        rearrange(step, &operands, border).into_flattened().into()
    }
    let bytes = match (step.op, step.dtype.size()) {
        (Op::Reshape { .. } | Op::Identity, _) => step.operands[0].bytes().clone(),
        (_, 1) => moved::<1>(step),
        (_, 2) => moved::<2>(step),
        (_, 4) => moved::<4>(step),
        _ => moved::<8>(step),
    };
    Value::from_checked(step.dtype, step.shape, bytes)
}
