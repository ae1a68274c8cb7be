//! Operators that cut, join and pad.

use super::{Operator, many, one};
use crate::call::{Call, axes_of, unsupported};
use crate::emit::Tensor;
use crate::error::{Result, require};

pub(super) const OPERATORS: &[Operator] = &[
    one("Concat", concat).attributes("axis"),
    one("Pad", pad).attributes("mode pads value").constants(&[1, 2, 3]),
    one("Slice", slice).attributes("starts ends axes").constants(&[1, 2, 3, 4]),
    many("Split", split).attributes("axis split num_outputs").constants(&[1]),
];

fn concat(c: &Call) -> Result<Tensor> {
    let parts: Vec<Tensor> = c.all()?.into_iter().cloned().collect();
    let rank = parts.iter().map(Tensor::rank).max().unwrap_or(0);
    c.concat(&parts, c.axis(0, rank)?)
}

fn split(c: &Call) -> Result<Vec<Tensor>> {
    let (x, parts) = (c.x()?, c.node.outputs.len().max(1));
    let axis = c.axis(0, x.rank())?;
    let (whole, mut start) = (x.shape[axis], 0);
    let each = whole.div_ceil(parts);
    let even =
        || (0..parts).map(|part| whole.saturating_sub(part * each).min(each) as i64).collect();
    let mut results = Vec::new();
    for size in c.list("split", 1)?.unwrap_or_else(even) {
        require!((0..=whole as i64).contains(&size), "a part of {size} does not fit in {whole}");
        results.push(c.slice(x, axis, start, size as usize)?);
        start += size as usize;
        require!(results.len() <= parts, "it has more sizes than results");
    }
    require!(start == whole, "its parts have {start} elements, not {whole}");
    Ok(results)
}

/// The axes that an operand or an attribute names, or else the first `count`.
fn axes(c: &Call, count: usize) -> Result<Vec<usize>> {
    axes_of(&c.list("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect()), c.x()?.rank())
}

fn slice(c: &Call) -> Result<Tensor> {
    let (starts, ends) =
        (c.list("starts", 1)?.unwrap_or_default(), c.list("ends", 2)?.unwrap_or_default());
    let (axes, steps) =
        (axes(c, starts.len())?, c.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]));
    require!(
        [starts.len(), ends.len(), steps.len()] == [axes.len(); 3],
        "its lists differ in length"
    );
    let mut x = c.x()?.clone();
    for (at, axis) in axes.into_iter().enumerate() {
        let (size, step) = (x.shape[axis] as i64, steps[at]);
        require!(step != 0, "a step is 0");
        let [start, end] =
            [starts[at], ends[at]].map(|place| if place < 0 { place + size } else { place });
        let (start, end) = if step > 0 || size == 0 {
            (start.clamp(0, size), end.clamp(0, size))
        } else {
            x = c.reverse(&x, axis)?;
            (size - 1 - start.clamp(0, size - 1), size - 1 - end.clamp(-1, size - 1))
        };
        let step = step.unsigned_abs() as usize;
        x = c.strided(
            &x,
            axis,
            start as usize,
            ((end - start).max(0) as usize).div_ceil(step),
            step,
        )?;
    }
    Ok(x)
}

fn pad(c: &Call) -> Result<Tensor> {
    let (mut x, pads) = (c.x()?.clone(), c.list("pads", 1)?.unwrap_or_default());
    let axes = axes(c, x.rank())?;
    require!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    require!(pads.iter().all(|&pad| i32::try_from(pad).is_ok()), "a pad is too large");
    let has_value = c.optional(2).is_some_and(|value| value.elements() > 0);
    let value = if has_value { c.number(2)? } else { c.float("value", 0.0)? };
    for (at, &axis) in axes.iter().enumerate() {
        let pads = [pads[at], pads[at + axes.len()]];
        let [cut_before, cut_after] = pads.map(|pad| (-pad).max(0) as usize);
        require!(cut_before + cut_after <= x.shape[axis], "its pads cut more than axis {axis} has");
        let size = x.shape[axis] - cut_before - cut_after;
        let [before, after] = pads.map(|pad| pad.max(0) as usize);
        x = c.slice(&x, axis, cut_before, size)?;
        let source: fn(i64, i64) -> i64 = match c.text("mode", "constant")? {
            "constant" => {
                x = c.pad(&x, axis, [before, after], value)?;
                continue;
            }
            "edge" => |place, size| place.clamp(0, size - 1),
            "wrap" => i64::rem_euclid,
            "reflect" => |place, size| {
                size - 1 - (place.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs()
            },
            other => return Err(unsupported("mode", other)),
        };
        require!(size > 0, "it has nothing to repeat");
        let border = |first: i64, count| {
            c.pick(&x, axis, count, |at| source(first + at as i64, size as i64) as usize)
        };
        x = c.concat(
            &[border(-(before as i64), before)?, x.clone(), border(size as i64, after)?],
            axis,
        )?;
    }
    Ok(x)
}
