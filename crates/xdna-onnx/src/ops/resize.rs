//! Resize, an axis at a time: each output is a weighted sum of a few chosen inputs.

use super::{Operator, one};
use crate::call::{Call, axes_of, unsupported};
use crate::emit::{Tensor, with};
use crate::error::{Result, require};
use crate::limits::MAX_LIST;

const ATTRIBUTES: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside \
    extrapolation_value keep_aspect_ratio_policy mode nearest_mode";
const MAX_TAPS: usize = 64;

pub(super) const OPERATORS: &[Operator] =
    &[one("Resize", resize).attributes(ATTRIBUTES).constants(&[2, 3])];

#[derive(Clone, Copy)]
struct Scaling {
    from: usize,
    to: usize,
    scale: f64,
}

/// Each axis that the node names.
fn scalings(c: &Call) -> Result<Vec<(usize, Scaling)>> {
    let x = c.x()?;
    let axes =
        axes_of(&c.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    let by_size = c.optional(3).is_some_and(|sizes| sizes.elements() > 0);
    let numbers = c.numbers(if by_size { 3 } else { 2 })?;
    require!(
        numbers.len() == axes.len(),
        "it has {} sizes or scales for {} axes",
        numbers.len(),
        axes.len()
    );
    let ratios = || axes.iter().zip(&numbers).map(|(&axis, size)| size / x.shape[axis] as f64);
    let common = match c.text("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => None,
        "not_larger" => ratios().reduce(f64::min),
        "not_smaller" => ratios().reduce(f64::max),
        other => return Err(unsupported("keep_aspect_ratio_policy", other)),
    };
    let each = |(&axis, &number): (&usize, &f64)| {
        let from = x.shape[axis] as f64;
        let (to, scale) = match (by_size, common) {
            (false, _) => (f64::from((number * from) as f32).floor(), number),
            (true, None) => (number, number / from),
            (true, Some(scale)) => ((scale * from).round(), scale),
        };
        require!(
            from >= 1.0 && (1.0..=MAX_LIST as f64).contains(&to),
            "an axis of {from} cannot become {to}"
        );
        Ok((axis, Scaling { from: x.shape[axis], to: to as usize, scale }))
    };
    axes.iter().zip(&numbers).map(each).collect()
}

/// Where each output lies among the inputs.
fn places(c: &Call, Scaling { from, to, scale }: Scaling) -> Result<Vec<f64>> {
    let (from, stretched) = (from as f64, from as f64 * scale);
    let centred = |at: f64| (at + 0.5) / scale - 0.5;
    let mode = c.text("coordinate_transformation_mode", "half_pixel")?;
    let place = |at: f64| match mode {
        "pytorch_half_pixel" | "align_corners" if to == 1 => Ok(0.0),
        "half_pixel" | "pytorch_half_pixel" => Ok(centred(at)),
        "half_pixel_symmetric" => Ok(from / 2.0 * (1.0 - to as f64 / stretched) + centred(at)),
        "align_corners" => Ok(at * (from - 1.0) / (to as f64 - 1.0)),
        "asymmetric" => Ok(at / scale),
        "tf_half_pixel_for_nn" => Ok((at + 0.5) / scale),
        other => Err(unsupported("coordinate_transformation_mode", other)),
    };
    c.spend(to / 256)?;
    (0..to).map(|at| place(at as f64)).collect()
}

fn nearest(c: &Call, x: &Tensor, axis: usize, scaling: Scaling) -> Result<Tensor> {
    let round: fn(f64) -> f64 = match c.text("nearest_mode", "round_prefer_floor")? {
        "round_prefer_floor" => |place| (place - 0.5).ceil(),
        "round_prefer_ceil" => |place| (place + 0.5).floor(),
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        other => return Err(unsupported("nearest_mode", other)),
    };
    let (places, Scaling { from, to, .. }) = (places(c, scaling)?, scaling);
    // As an FP32, so that the error of a scale's reciprocal does not decide a tie.
    let source = |at: usize| (round(f64::from(places[at] as f32)) as usize).min(from - 1);
    if to.is_multiple_of(from) && (0..to).all(|at| source(at) == at / (to / from)) {
        let [outer, _, inner] = x.around(axis);
        let repeated = c.tile(&c.reshape(x, &[outer, from, 1, inner])?, &[1, 1, to / from, 1])?;
        return c.reshape(&repeated, &with(&x.shape, axis, to));
    }
    c.pick(x, axis, to, source)
}

fn blended(c: &Call, x: &Tensor, axis: usize, scaling: Scaling, is_cubic: bool) -> Result<Tensor> {
    require!(x.element.is_float(), "blending {} is not supported", x.element);
    let (a, excludes) = (c.float("cubic_coeff_a", -0.75)?, c.flag("exclude_outside", false)?);
    let squeeze = if c.flag("antialias", false)? { scaling.scale.min(1.0) } else { 1.0 };
    let reach = (if is_cubic { 2.0 } else { 1.0 } / squeeze).ceil();
    require!(2.0 * reach <= MAX_TAPS as f64, "it blends over {MAX_TAPS} inputs along an axis");
    let (places, last, taps) = (places(c, scaling)?, scaling.from as f64 - 1.0, 2 * reach as usize);
    let source = |at: usize, tap: usize| places[at].floor() + 1.0 - reach + tap as f64;
    let weight = |at, tap| match ((source(at, tap) - places[at]) * squeeze).abs() {
        _ if excludes && !(0.0..=last).contains(&source(at, tap)) => 0.0,
        d if !is_cubic => (1.0 - d).max(0.0),
        d if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        d if d < 2.0 => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
        _ => 0.0,
    };
    c.spend(scaling.to * taps / 256)?;
    let totals: Vec<f64> =
        (0..scaling.to).map(|at| (0..taps).map(|tap| weight(at, tap)).sum()).collect();
    let term = |tap| {
        let weights = c.table(x.element, &[scaling.to], |at| weight(at, tap) / totals[at])?;
        let picked = c.pick(x, axis, scaling.to, |at| source(at, tap).clamp(0.0, last) as usize)?;
        c.mul(&picked, &c.along(&weights, axis, x.rank())?)
    };
    (1..taps).try_fold(term(0)?, |sum, tap| c.add(&sum, &term(tap)?))
}

fn resize(c: &Call) -> Result<Tensor> {
    require!(c.opset >= 11, "Resize needs opset 11 or later");
    let (mut x, mut scalings) = (c.x()?.clone(), scalings(c)?);
    scalings.retain(|(_, scaling)| scaling.scale != 1.0);
    // With the channels last, each chosen input is a long row.
    let is_image = x.rank() > 2 && scalings.iter().all(|&(axis, _)| axis >= 2);
    let last = x.rank().saturating_sub(1);
    if is_image {
        x = c.move_axis(&x, 1, last)?;
    }
    for (axis, scaling) in scalings {
        let axis = axis - usize::from(is_image);
        x = match c.text("mode", "nearest")? {
            "nearest" => nearest(c, &x, axis, scaling)?,
            mode @ ("linear" | "cubic") => blended(c, &x, axis, scaling, mode == "cubic")?,
            other => return Err(unsupported("mode", other)),
        };
    }
    if is_image { c.move_axis(&x, last, 1) } else { Ok(x) }
}
