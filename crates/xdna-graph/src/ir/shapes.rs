//! Each operator's result shape, and the `ERROR_IF` rules of TOSA 1.0 that guard it.

use super::graph::checked_byte_len;
use super::images::{convolved, pooled, resized};
use super::{Op, Tensor};
use crate::any;
use crate::error::{Result, refusal, require};
use crate::limits::MAX_CONCAT_OPERANDS;

pub(super) fn result_shape(op: &Op, operands: &[&Tensor]) -> Result<Vec<usize>> {
    let first = operands[0];
    match op {
        Op::MatMul { .. } => {
            let ([batch, rows, depth], second) = (dimensions(first)?, operands[1]);
            let [other_batch, other_depth, columns] = dimensions(second)?;
            require!(
                (batch, depth) == (other_batch, other_depth),
                Invalid,
                "{first} and {second} are not [N, H, C] and [N, C, W]"
            );
            Ok(vec![batch, rows, columns])
        }
        Op::Conv2d(conv)
        | Op::DepthwiseConv2d(conv)
        | Op::Conv3d { conv, .. }
        | Op::TransposeConv2d { conv, .. } => convolved(op, conv, operands),
        Op::Resize(resize) => resized(resize, first),
        Op::MaxPool2d { window, .. } | Op::AvgPool2d { window, .. } => pooled(window, first),
        any!(Reduction) => {
            let axis = op.reduced_axis().unwrap_or_default();
            let mut shape = with_extent(first, axis, 1)?;
            if let Op::ArgMax { .. } = op {
                shape.remove(axis);
            }
            Ok(shape)
        }
        Op::Reverse { axis } => with_extent(first, *axis, 1).map(|_| first.shape.clone()),
        Op::Tile { multiples } => {
            one_for_each_axis("multiples", multiples.len(), first)?;
            let tiled = |(extent, times): (&usize, &usize)| extent.saturating_mul(*times);
            Ok(first.shape.iter().zip(multiples).map(tiled).collect())
        }
        Op::Gather | Op::Scatter => {
            let ([batch, rows, columns], indices) = (dimensions(first)?, operands[1]);
            let [other_batch, count] = dimensions(indices)?;
            require!(batch == other_batch, Invalid, "{first} and {indices} differ in batch");
            let picked = vec![batch, count, columns];
            let Some(new) = operands.get(2) else { return Ok(picked) };
            require!(new.shape == picked, Invalid, "{new} must have the shape {picked:?}");
            require!(count <= rows, Invalid, "{indices} names more rows than {first} has");
            Ok(first.shape.clone())
        }
        Op::Transpose { perms } => {
            let rank = first.shape.len();
            require!(
                rank > 0 && perms.len() == rank && (0..rank).all(|axis| perms.contains(&axis)),
                Invalid,
                "{perms:?} is not a permutation of the axes of {first}"
            );
            Ok(perms.iter().map(|&axis| first.shape[axis]).collect())
        }
        Op::Reshape { shape } => {
            require!(
                checked_byte_len(first.dtype, shape)? == first.byte_len(),
                Invalid,
                "{shape:?} has a different number of elements from {first}"
            );
            Ok(shape.clone())
        }
        Op::Slice { start, size } => {
            one_for_each_axis("start", start.len(), first)?;
            one_for_each_axis("size", size.len(), first)?;
            let inside = |axis: usize| start[axis].saturating_add(size[axis]) <= first.shape[axis];
            require!(
                (0..size.len()).all(inside),
                Invalid,
                "start {start:?} and size {size:?} reach outside {first}"
            );
            Ok(size.clone())
        }
        Op::Concat { axis } => joined(operands, *axis),
        Op::Pad { padding, .. } => {
            one_for_each_axis("padding", padding.len(), first)?;
            let padded = |(extent, [before, after]): (&usize, &[usize; 2])| {
                extent.saturating_add(*before).saturating_add(*after)
            };
            Ok(first.shape.iter().zip(padding).map(padded).collect())
        }
        any!(Binary) | Op::Select => broadcast(operands),
        any!(Unary) | Op::Identity => Ok(first.shape.clone()),
    }
}

pub(super) fn dimensions<const RANK: usize>(tensor: &Tensor) -> Result<[usize; RANK]> {
    <[usize; RANK]>::try_from(tensor.shape.as_slice())
        .map_err(|_| refusal!(Invalid, "{tensor} must have rank {RANK}"))
}

fn one_for_each_axis(name: &str, entries: usize, tensor: &Tensor) -> Result<()> {
    require!(!tensor.shape.is_empty(), Invalid, "{tensor} must have rank 1 or more");
    require!(
        entries == tensor.shape.len(),
        Invalid,
        "{name} covers {entries} axes, which is not the rank of {tensor}"
    );
    Ok(())
}

fn with_extent(tensor: &Tensor, axis: usize, extent: usize) -> Result<Vec<usize>> {
    require!(axis < tensor.shape.len(), Invalid, "{tensor} has no axis {axis}");
    let mut shape = tensor.shape.clone();
    shape[axis] = extent;
    Ok(shape)
}

fn broadcast(operands: &[&Tensor]) -> Result<Vec<usize>> {
    for (a, b) in operands.iter().zip(operands.iter().cycle().skip(1)) {
        require!(a.shape.len() == b.shape.len(), Invalid, "{a} and {b} differ in rank");
        require!(
            a.shape.iter().zip(&b.shape).all(|(&a, &b)| a == b || a == 1 || b == 1),
            Invalid,
            "{a} and {b} do not broadcast: dimensions must be equal, or 1"
        );
    }
    let extent = |axis: usize| operands.iter().map(|each| each.shape[axis]).fold(1, usize::max);
    Ok((0..operands[0].shape.len()).map(extent).collect())
}

fn joined(operands: &[&Tensor], axis: usize) -> Result<Vec<usize>> {
    require!(
        operands.len() <= MAX_CONCAT_OPERANDS,
        TooLarge,
        "{} operands are past the limit of {MAX_CONCAT_OPERANDS}; join them in groups",
        operands.len()
    );
    let first = operands[0];
    let across = with_extent(first, axis, 0)?;
    for other in operands {
        require!(
            with_extent(other, axis, 0)? == across,
            Invalid,
            "{first} and {other} differ on an axis other than {axis}"
        );
    }
    with_extent(first, axis, operands.iter().map(|operand| operand.shape[axis]).sum())
}
