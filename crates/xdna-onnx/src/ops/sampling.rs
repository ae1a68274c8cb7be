//! GridSample, as in a detector's deformable attention.

use xdna_graph::Op;

use super::{Operator, one};
use crate::Element::Int32;
use crate::call::{Call, unsupported};
use crate::emit::Tensor;
use crate::error::{Result, require};

pub(super) const OPERATORS: &[Operator] =
    &[one("GridSample", grid_sample).attributes("align_corners mode padding_mode").wide()];

/// The pixels that each point reads along one axis, with their weights.
fn taps(c: &Call, coordinates: &Tensor, size: usize) -> Result<Vec<[Tensor; 2]>> {
    let last = size as f64 - 1.0;
    let half = if c.flag("align_corners", false)? { last } else { size as f64 } / 2.0;
    let bounds = match c.text("padding_mode", "zeros")? {
        "zeros" => [-1.0, last + 1.0],
        "border" => [0.0, last],
        other => return Err(unsupported("padding_mode", other)),
    };
    let place = c.clamp(&c.plus(&c.times(coordinates, half)?, last / 2.0)?, bounds)?;
    let one = place.like(1.0);
    let taps = match c.text("mode", "linear")? {
        "nearest" => vec![[c.convert(&place, Int32)?, one]],
        "linear" | "bilinear" => {
            let floor = c.map(Op::Floor, &[&place])?;
            let (before, rest) = (c.convert(&floor, Int32)?, c.sub(&place, &floor)?);
            vec![[before.clone(), c.sub(&one, &rest)?], [c.plus(&before, 1.0)?, rest]]
        }
        other => return Err(unsupported("mode", other)),
    };
    let inside = |[pixel, weight]: [Tensor; 2]| {
        let nearest = c.clamp(&pixel, [0.0, last])?;
        let weight = c.select(&c.equal(&nearest, &pixel)?, &weight, &weight.like(0.0))?;
        Ok([nearest, weight])
    };
    taps.into_iter().map(inside).collect()
}

fn grid_sample(c: &Call) -> Result<Tensor> {
    let (x, grid) = (c.x()?, c.input(1)?);
    require!(x.rank() == 4, "only an image of 2 axes is supported");
    let ([batch, channels, height, width], [_, lines, pixels, _]) =
        (x.dimensions()?, grid.dimensions()?);
    let points = c.reshape(grid, &[batch, lines * pixels, 2])?;
    let [across, down] =
        [(0, width), (1, height)].map(|(at, size)| taps(c, &c.slice(&points, 2, at, 1)?, size));
    let (image, across) =
        (c.reshape(&c.move_axis(x, 1, 3)?, &[batch, height * width, channels])?, across?);
    let mut sum = x.like(0.0);
    for [line, line_weight] in &down? {
        for [pixel, pixel_weight] in &across {
            let index =
                c.reshape(&c.add(&c.times(line, width as f64)?, pixel)?, &points.shape[..2])?;
            sum = c.add(
                &sum,
                &c.mul(&c.rows(&image, &index, None)?, &c.mul(line_weight, pixel_weight)?)?,
            )?;
        }
    }
    c.move_axis(&c.reshape(&sum, &[batch, lines, pixels, channels])?, 3, 1)
}
