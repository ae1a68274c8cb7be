//! The window that a convolution or a pool slides over each axis of an image.

use crate::call::{Call, unsupported};
use crate::emit::{Emitter, Tensor};
use crate::error::{Result, require};

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// As the model states it. The last window may end before it does, or past it.
    pub pad: [usize; 2],
    /// How many windows there are.
    pub places: usize,
}

impl Axis {
    /// For the height that a 1-D image lacks.
    pub const SINGLE: Self = Self { kernel: 1, stride: 1, dilation: 1, pad: [0; 2], places: 1 };

    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// From the start of the padding to the end of the last window.
    pub fn reach(&self) -> usize {
        (self.places - 1) * self.stride + self.span()
    }

    /// TOSA's last window ends with the padding. Gives `x` and the padding for that.
    pub fn fit(&self, e: &Emitter, x: &Tensor, axis: usize) -> Result<(Tensor, [usize; 2])> {
        require!(self.reach() > self.pad[0], "its windows hold only padding");
        let (size, used) = (x.shape[axis], self.reach() - self.pad[0]);
        Ok((e.slice(x, axis, 0, size.min(used))?, [self.pad[0], used.saturating_sub(size)]))
    }
}

/// Each axis as the attributes give it, with no count of places.
pub(super) fn stated(c: &Call, kernel: &[usize]) -> Result<Vec<Axis>> {
    let rank = kernel.len();
    require!(rank > 0 && c.x()?.rank() == rank + 2, "its image and its kernel differ in rank");
    require!(
        c.x()?.elements() > 0 && !kernel.contains(&0),
        "an operand with no elements is not supported"
    );
    let (strides, dilations) = (c.sizes("strides", rank, 1)?, c.sizes("dilations", rank, 1)?);
    let pads = c.sizes("pads", 2 * rank, 0)?;
    let axis = |at: usize| {
        let pad = [pads[at], pads[at + rank]];
        Axis { kernel: kernel[at], stride: strides[at], dilation: dilations[at], pad, places: 1 }
    };
    Ok((0..rank).map(axis).collect())
}

/// The same with `auto_pad` and `ceil_mode` applied.
pub(super) fn axes(c: &Call, kernel: &[usize]) -> Result<Vec<Axis>> {
    let (mut axes, mode) = (stated(c, kernel)?, c.text("auto_pad", "NOTSET")?);
    for (axis, &size) in axes.iter_mut().zip(&c.x()?.shape[2..]) {
        let same =
            ((size.div_ceil(axis.stride) - 1) * axis.stride + axis.span()).saturating_sub(size);
        axis.pad = match mode {
            "NOTSET" | "" => axis.pad,
            "VALID" => [0; 2],
            "SAME_UPPER" => [same / 2, same.div_ceil(2)],
            "SAME_LOWER" => [same.div_ceil(2), same / 2],
            other => return Err(unsupported("auto_pad", other)),
        };
        let rounding = if c.flag("ceil_mode", false)? { axis.stride - 1 } else { 0 };
        let padded = size + axis.pad[0] + axis.pad[1] + rounding;
        require!(padded >= axis.span(), "a window of {} does not fit in {size}", axis.span());
        axis.places = (padded - axis.span()) / axis.stride + 1;
        // Rounding up makes no window that starts past the image.
        if rounding > 0 && (axis.places - 1) * axis.stride >= size + axis.pad[0] {
            axis.places -= 1;
        }
    }
    Ok(axes)
}

/// An image with its channels last, and with a height if it had none.
pub(super) fn channels_last(e: &Emitter, x: &Tensor) -> Result<Tensor> {
    let moved = e.move_axis(x, 1, x.rank().max(2) - 1)?;
    match moved.shape[..] {
        [batch, width, channels] => e.reshape(&moved, &[batch, 1, width, channels]),
        _ => Ok(moved),
    }
}

/// Undoes [`channels_last`], for an image of this rank.
pub(super) fn channels_first(e: &Emitter, x: &Tensor, rank: usize) -> Result<Tensor> {
    let x = match x.shape[..] {
        [batch, 1, width, channels] if rank == 3 => e.reshape(x, &[batch, width, channels])?,
        _ => x.clone(),
    };
    e.move_axis(&x, rank - 1, 1)
}

/// The axes of [`channels_last`].
pub(super) fn with_height(axes: &[Axis]) -> Vec<Axis> {
    if let [only] = *axes { vec![Axis::SINGLE, only] } else { axes.to_vec() }
}
