//! Operators that choose elements by their indices.

use super::{Operator, one};
use crate::Element::{Int32, Int64};
use crate::call::{Call, unsupported};
use crate::emit::{Emitter, Tensor, elements_of};
use crate::error::{Result, refusal, require};

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", gather).attributes("axis"),
    one("GatherElements", gather_elements).attributes("axis"),
    one("GatherND", gather_nd).attributes("batch_dims"),
    one("NonZero", non_zero),
    one("OneHot", one_hot).attributes("axis").constants(&[1]),
    one("ScatterElements", scatter_elements).attributes("axis reduction"),
    one("ScatterND", scatter_nd).attributes("reduction"),
    one("Trilu", triangle).attributes("upper"),
];

/// Indices into so many rows, with the negative ones counted from the end.
fn wrapped(e: &Emitter, indices: &Tensor, rows: usize) -> Result<Tensor> {
    require!(matches!(indices.element, Int32 | Int64), "its indices are {}", indices.element);
    let mut known = e.known(indices).into_iter().flatten();
    if let Some(outside) = known.find(|index| !(-(rows as f64)..rows as f64).contains(index)) {
        return Err(refusal!("an index is {outside}, and there are {rows} rows"));
    }
    let indices = e.cast(indices, Int32)?;
    e.select(&e.below(&indices, 0.0)?, &e.plus(&indices, rows as f64)?, &indices)
}

fn gather(c: &Call) -> Result<Tensor> {
    let (x, indices) = (c.x()?, c.input(1)?);
    let axis = c.axis(0, x.rank())?;
    // The host checks an embedding's indices, and only their rows are read. A negative one then fails the run.
    let is_embedding = axis == 0 && x.rank() > 1 && x.is_constant() && indices.is_input();
    c.gather(
        x,
        axis,
        &if is_embedding { indices.clone() } else { wrapped(c, indices, x.shape[axis])? },
    )
}

/// A tensor as `[lines, along the axis, 1]`.
fn lines(e: &Emitter, x: &Tensor, axis: usize) -> Result<Tensor> {
    let [outer, size, inner] = x.around(axis);
    e.reshape(&e.move_axis(x, axis, x.rank() - 1)?, &[outer * inner, size, 1])
}

fn from_lines(e: &Emitter, lines: &Tensor, shape: &[usize], axis: usize) -> Result<Tensor> {
    let moved = [&shape[..axis], &shape[axis + 1..], &[shape[axis]]].concat();
    e.move_axis(&e.reshape(lines, &moved)?, shape.len() - 1, axis)
}

fn line_indices(c: &Call, axis: usize) -> Result<Tensor> {
    require!(c.input(1)?.rank() == c.x()?.rank(), "its indices and its data differ in rank");
    let indices = lines(c, &wrapped(c, c.input(1)?, c.x()?.shape[axis])?, axis)?;
    c.reshape(&indices, &indices.shape[..2])
}

/// The part of the data that the indices cover, on the other axes.
fn covered(c: &Call, axis: usize) -> Result<Tensor> {
    let mut others = c.input(1)?.shape.iter().enumerate().filter(|(other, _)| *other != axis);
    others.try_fold(c.x()?.clone(), |x, (other, &size)| c.slice(&x, other, 0, size))
}

fn gather_elements(c: &Call) -> Result<Tensor> {
    let axis = c.axis(0, c.x()?.rank())?;
    let indices = line_indices(c, axis)?;
    from_lines(
        c,
        &c.rows(&lines(c, &covered(c, axis)?, axis)?, &indices, None)?,
        &c.input(1)?.shape,
        axis,
    )
}

fn refuse_reduction(c: &Call) -> Result<()> {
    match c.text("reduction", "none")? {
        "none" => Ok(()),
        other => Err(unsupported("reduction", other)),
    }
}

fn scatter_elements(c: &Call) -> Result<Tensor> {
    refuse_reduction(c)?;
    let (x, new) = (c.x()?, c.input(2)?);
    let axis = c.axis(0, x.rank())?;
    let (indices, part) = (line_indices(c, axis)?, covered(c, axis)?);
    require!(new.shape == c.input(1)?.shape, "its indices and its updates differ in shape");
    let rows = c.rows(&lines(c, &part, axis)?, &indices, Some(&lines(c, new, axis)?))?;
    let mut result = from_lines(c, &rows, &part.shape, axis)?;
    // Puts back what the indices do not cover, an axis at a time.
    for other in 0..x.rank() {
        let (done, size) = (part.shape[other], x.shape[other]);
        let rest = (other + 1..x.rank())
            .try_fold(x.clone(), |x, later| c.slice(&x, later, 0, part.shape[later]))?;
        result = c.concat(&[result, c.slice(&rest, other, done, size - done)?], other)?;
    }
    Ok(result)
}

/// The data as `[batches, rows, columns]`, its indices as numbers of rows, and the shape that they choose.
fn as_rows(c: &Call, batch_axes: usize) -> Result<(Tensor, Tensor, Vec<usize>)> {
    let (x, indices) = (c.x()?, c.input(1)?);
    let (&depth, outer) =
        indices.shape.split_last().ok_or_else(|| refusal!("its indices are a scalar"))?;
    let fits = batch_axes <= outer.len() && depth > 0 && batch_axes + depth <= x.rank();
    require!(fits, "indices of shape {:?} do not suit data of shape {:?}", indices.shape, x.shape);
    let (batches, rest) = x.shape.split_at(batch_axes);
    require!(*batches == outer[..batch_axes], "its indices and its data differ in batch");
    let (indexed, columns) = rest.split_at(depth);
    let mut row = None;
    for (place, &size) in indexed.iter().enumerate() {
        let index = wrapped(c, &c.slice(indices, outer.len(), place, 1)?, size)?;
        row =
            Some(row.map_or(Ok(index.clone()), |row| c.add(&c.times(&row, size as f64)?, &index))?);
    }
    let row = row.ok_or_else(|| refusal!("its indices are empty"))?;
    let row =
        c.reshape(&row, &[batches, &outer[batch_axes..]].map(|sizes| sizes.iter().product()))?;
    let rows = c.reshape(x, &[batches, indexed, columns].map(|sizes| sizes.iter().product()))?;
    Ok((rows, row, [outer, columns].concat()))
}

fn gather_nd(c: &Call) -> Result<Tensor> {
    let (x, indices, shape) = as_rows(c, c.int("batch_dims", 0)? as usize)?;
    if elements_of(&shape)? == 0 {
        return Tensor::empty(x.element, &shape);
    }
    c.reshape(&c.rows(&x, &indices, None)?, &shape)
}

fn scatter_nd(c: &Call) -> Result<Tensor> {
    refuse_reduction(c)?;
    let (x, indices, _) = as_rows(c, 0)?;
    if indices.elements() == 0 {
        return c.x().cloned();
    }
    let new = c.reshape(c.input(2)?, &[1, indices.shape[1], x.shape[2]])?;
    c.reshape(&c.rows(&x, &indices, Some(&new))?, &c.x()?.shape)
}

/// Old exporters count with this, on a constant.
fn non_zero(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let numbers =
        c.known(x).ok_or_else(|| refusal!("the shape of NonZero's result depends on the data"))?;
    let places: Vec<usize> = (0..numbers.len()).filter(|&at| numbers[at] != 0.0).collect();
    c.table(Int64, &[x.rank(), places.len()], |at| {
        let [_, size, inner] = x.around(at / places.len());
        (places[at % places.len()] / inner % size) as f64
    })
}

fn one_hot(c: &Call) -> Result<Tensor> {
    let (indices, depth, values) = (c.cast(c.x()?, Int32)?, c.number(1)? as usize, c.input(2)?);
    let (axis, mut shape) = (c.axis(-1, indices.rank() + 1)?, indices.shape.clone());
    shape.insert(axis, 1);
    let (indices, classes) =
        (c.reshape(&indices, &shape)?, c.along(&c.count_to(Int32, depth)?, axis, shape.len())?);
    let indices = c.select(&c.below(&indices, 0.0)?, &c.plus(&indices, depth as f64)?, &indices)?;
    c.select(&c.equal(&indices, &classes)?, &c.slice(values, 0, 1, 1)?, &c.slice(values, 0, 0, 1)?)
}

/// Each column's number less its row's.
pub(super) fn diagonals(e: &Emitter, rows: usize, columns: usize) -> Result<Tensor> {
    e.sub(&e.count_to(Int32, columns)?, &e.reshape(&e.count_to(Int32, rows)?, &[rows, 1])?)
}

fn triangle(c: &Call) -> Result<Tensor> {
    let x = c.x()?;
    let [.., rows, columns] = x.shape[..] else {
        return Err(refusal!("its operand is not a matrix"));
    };
    let edge = c.optional(1).map_or(Ok(Tensor::scalar(Int32, 0.0)), |edge| c.cast(edge, Int32))?;
    let diagonals = diagonals(c, rows, columns)?;
    let [high, low] =
        if c.flag("upper", true)? { [&diagonals, &edge] } else { [&edge, &diagonals] };
    c.select(&c.at_least(high, low)?, x, &x.like(0.0))
}
