//! Operators that make constants, read shapes, or give elements another shape.

use super::{Operator, one};
use crate::Attribute;
use crate::Element::{Fp32, Int64};
use crate::call::{Call, axes_of, axis_of, unsupported};
use crate::emit::{Tensor, elements_of};
use crate::error::{Result, refusal, require};

pub(super) const OPERATORS: &[Operator] = &[
    one("Constant", constant).attributes("value value_float value_floats value_int value_ints"),
    one("ConstantOfShape", filled).attributes("value").constants(&[0]),
    one("DepthToSpace", depth_to_space).attributes("blocksize mode"),
    one("Expand", |c| c.expand(c.x()?, &c.shape(1)?)).constants(&[1]),
    one("Flatten", |c| flatten(c, c.x()?, c.int("axis", 1)?)).attributes("axis"),
    one("Range", range).attributes("stash_type").constants(&[0, 1, 2]),
    one("Reshape", reshape).attributes("allowzero").constants(&[1]),
    one("Shape", shape).attributes("start end"),
    one("Size", |c| Ok(Tensor::scalar(Int64, c.x()?.elements() as f64))),
    one("SpaceToDepth", space_to_depth).attributes("blocksize mode"),
    one("Squeeze", squeeze).attributes("axes").constants(&[1]),
    one("Tile", |c| c.tile(c.x()?, &c.shape(1)?)).constants(&[1]),
    one("Transpose", transpose).attributes("perm"),
    one("Unsqueeze", unsqueeze).attributes("axes").constants(&[1]),
];

fn constant(c: &Call) -> Result<Tensor> {
    match c.node.attributes.first().map(|(_, value)| value) {
        Some(Attribute::Tensor(constant)) => c.constant(constant),
        Some(Attribute::Float(number)) => Ok(Tensor::scalar(Fp32, (*number).into())),
        Some(Attribute::Floats(list)) => c.table(Fp32, &[list.len()], |at| list[at].into()),
        Some(Attribute::Int(number)) => c.table(Int64, &[], |_| *number as f64),
        Some(Attribute::Ints(list)) => c.table(Int64, &[list.len()], |at| list[at] as f64),
        _ => Err(refusal!("it has no value")),
    }
}

fn filled(c: &Call) -> Result<Tensor> {
    let value = if c.node.attributes.is_empty() { Tensor::scalar(Fp32, 0.0) } else { constant(c)? };
    c.expand(&c.reshape(&value, &[])?, &c.shape(0)?)
}

fn range(c: &Call) -> Result<Tensor> {
    let (start, limit, step) = (c.number(0)?, c.number(1)?, c.number(2)?);
    require!(step != 0.0, "its step is 0");
    let count = c.x()?.element.stored().round((limit - start).abs());
    let count = (count.copysign(limit - start) / step).ceil() as usize;
    c.table(c.x()?.element, &[count], |at| start + at as f64 * step)
}

fn shape(c: &Call) -> Result<Tensor> {
    let (shape, rank) = (&c.x()?.shape, c.x()?.rank() as i64);
    let inside = |end: i64| if end < 0 { end + rank } else { end }.clamp(0, rank) as usize;
    let sizes =
        shape.get(inside(c.int("start", 0)?)..inside(c.int("end", rank)?)).unwrap_or_default();
    c.table(Int64, &[sizes.len()], |at| sizes[at] as f64)
}

/// A matrix, whose rows are the axes before `axis`.
pub(super) fn flatten(c: &Call, x: &Tensor, axis: i64) -> Result<Tensor> {
    let axis = if axis == x.rank() as i64 { x.rank() } else { axis_of(axis, x.rank())? };
    c.reshape(x, &[x.shape[..axis].iter().product(), x.shape[axis..].iter().product()])
}

fn reshape(c: &Call) -> Result<Tensor> {
    let (x, wanted, keeps_zero) = (c.x()?, c.integers(1)?, c.flag("allowzero", false)?);
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if !keeps_zero => x.shape.get(axis).copied().unwrap_or(0),
        -1 => 1,
        size => size as usize,
    };
    let mut shape: Vec<usize> = wanted.iter().enumerate().map(size).collect();
    if let Some(axis) = wanted.iter().position(|&size| size == -1) {
        shape[axis] = x.elements() / elements_of(&shape)?.max(1);
    }
    c.reshape(x, &shape)
}

fn squeeze(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let axes = c.list("axes", 1)?.map(|axes| axes_of(&axes, x.rank())).transpose()?;
    let stays =
        |axis: &usize| axes.as_ref().map_or(x.shape[*axis] != 1, |axes| !axes.contains(axis));
    c.reshape(x, &Vec::from_iter((0..x.rank()).filter(stays).map(|axis| x.shape[axis])))
}

fn unsqueeze(c: &Call) -> Result<Tensor> {
    let (x, axes) = (c.x()?, c.list("axes", 1)?.unwrap_or_default());
    elements_of(&vec![1; axes.len()])?;
    let (mut axes, mut shape) = (axes_of(&axes, x.rank() + axes.len())?, x.shape.clone());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    c.reshape(x, &shape)
}

fn transpose(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let perms = c.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    c.transpose(x, &axes_of(&perms, x.rank())?)
}

/// Whether the channels of one block follow each other.
fn has_blocks_inside(c: &Call) -> Result<bool> {
    match c.text("mode", "DCR")? {
        mode @ ("DCR" | "CRD") => Ok(mode == "CRD"),
        other => Err(unsupported("mode", other)),
    }
}

fn depth_to_space(c: &Call) -> Result<Tensor> {
    let ([batch, depth, height, width], block) = (c.x()?.dimensions()?, c.count("blocksize", 0)?);
    let channels = depth / (block * block);
    let (shape, perms) = match has_blocks_inside(c)? {
        true => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
        false => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    let blocks = c.transpose(&c.reshape(c.x()?, &shape)?, &perms)?;
    c.reshape(&blocks, &[batch, channels, height * block, width * block])
}

fn space_to_depth(c: &Call) -> Result<Tensor> {
    let ([batch, channels, height, width], block) =
        (c.x()?.dimensions()?, c.count("blocksize", 0)?);
    let (height, width) = (height / block, width / block);
    let blocks = c.reshape(c.x()?, &[batch, channels, height, block, width, block])?;
    let perms = if has_blocks_inside(c)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    c.reshape(&c.transpose(&blocks, &perms)?, &[batch, channels * block * block, height, width])
}
