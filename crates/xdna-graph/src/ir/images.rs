//! The result shapes of operators that slide over an image.

use super::shapes::dimensions;
use super::{Conv2d, Op, Resize, Sampling, Tensor, Window};
use crate::error::{Result, require};
use crate::limits::{MAX_RESIZE_EXTENT, MAX_RESIZE_NUMERATOR, MAX_RESIZE_SCALE, MAX_WINDOW};

pub(super) fn convolved(op: &Op, conv: &Conv2d, operands: &[&Tensor]) -> Result<Vec<usize>> {
    let [input, weight, bias] = [0, 1, 2].map(|index| operands[index]);
    let plane = |kernel| Window { kernel, stride: conv.stride, pad: conv.pad };
    let (shape, weight_channels) = if let Op::Conv3d { depth, .. } = op {
        let [batch, slices, height, width, _] = dimensions(input)?;
        let [filters, taps, down, across, channels] = dimensions(weight)?;
        let [before, after] = depth.pad;
        let window =
            Window { kernel: [taps, 1], stride: [depth.stride, 1], pad: [before, after, 0, 0] };
        let [slices, _] = positions(&window, [depth.dilation, 1], [slices, 1])?;
        let [rows, columns] = positions(&plane([down, across]), conv.dilation, [height, width])?;
        (vec![batch, slices, rows, columns, filters], channels)
    } else {
        let [batch, height, width, _] = dimensions(input)?;
        let [filters, down, across, channels] = match dimensions(weight)? {
            [down, across, channels, each] if matches!(op, Op::DepthwiseConv2d(_)) => {
                [channels * each, down, across, channels]
            }
            sizes => sizes,
        };
        let [rows, columns] = if let Op::TransposeConv2d { out_pad, .. } = op {
            spread(conv, [down, across], *out_pad, [height, width])?
        } else {
            positions(&plane([down, across]), conv.dilation, [height, width])?
        };
        (vec![batch, rows, columns, filters], channels)
    };
    let ([biases], filters) = (dimensions(bias)?, shape[shape.len() - 1]);
    require!(
        input.shape.last() == Some(&weight_channels),
        Invalid,
        "{input} and {weight} differ in channels"
    );
    require!(
        biases == filters || biases == 1,
        Invalid,
        "the bias {bias} must have 1 or {filters} elements"
    );
    Ok(shape)
}

/// The lines and pixels that a transposed convolution makes of an image.
fn spread(
    conv: &Conv2d,
    kernel: [usize; 2],
    out_pad: [i64; 4],
    image: [usize; 2],
) -> Result<[usize; 2]> {
    let stride = conv.stride;
    require!(conv.pad == [0; 4] && conv.dilation == [1; 2], Invalid, "has no padding or dilation");
    require!(!stride.contains(&0), Invalid, "the stride {stride:?} must be at least 1");
    let mut counts = [0; 2];
    for axis in 0..2 {
        let (before, after) = (out_pad[2 * axis], out_pad[2 * axis + 1]);
        require!(
            kernel[axis].max(stride[axis]) <= MAX_WINDOW && before.max(after) <= MAX_WINDOW as i64,
            TooLarge,
            "kernel {kernel:?}, stride {stride:?} and out_pad {out_pad:?} must each be at most \
             {MAX_WINDOW}"
        );
        let whole = ((image[axis] - 1) * stride[axis] + kernel[axis]) as i64;
        require!(
            before.min(after) > -(kernel[axis] as i64) && whole + before + after > 0,
            Invalid,
            "out_pad {out_pad:?} must cut less than the kernel {kernel:?}, and leave something"
        );
        counts[axis] = (whole + before + after) as usize;
    }
    Ok(counts)
}

pub(super) fn resized(resize: &Resize, input: &Tensor) -> Result<Vec<usize>> {
    let [batch, height, width, channels] = dimensions(input)?;
    let [down, across] = &resize.axes;
    Ok(vec![batch, samples(down, height)?, samples(across, width)?, channels])
}

fn samples(sampling: &Sampling, extent: usize) -> Result<usize> {
    let Sampling { numerator, denominator, offset, border } = *sampling;
    require!(
        (1..=MAX_RESIZE_NUMERATOR).contains(&numerator)
            && (1..16 * numerator).contains(&denominator)
            && numerator / denominator <= MAX_RESIZE_SCALE,
        Invalid,
        "the scale {numerator}/{denominator} must be over 1/16 and at most {MAX_RESIZE_SCALE}, with \
         a numerator from 1 to {MAX_RESIZE_NUMERATOR}"
    );
    require!(
        (-numerator..16 * numerator).contains(&offset)
            && (-16 * numerator..numerator).contains(&border),
        Invalid,
        "the offset {offset} must be from -1 to under 16 times the numerator {numerator}, and the \
         border {border} from -16 to under 1 times"
    );
    let span = (extent as i64 - 1) * numerator - offset + border;
    require!(
        span >= 0 && span % denominator == 0,
        Invalid,
        "steps of {denominator} do not end at the border, {span} away; change the border"
    );
    let count = (span / denominator + 1) as usize;
    require!(
        count.max(extent) <= MAX_RESIZE_EXTENT,
        TooLarge,
        "an extent of {extent} becomes {count}, and the limit is {MAX_RESIZE_EXTENT}; split the image"
    );
    Ok(count)
}

pub(super) fn pooled(window: &Window, input: &Tensor) -> Result<Vec<usize>> {
    let [batch, height, width, channels] = dimensions(input)?;
    let [rows, columns] = positions(window, [1, 1], [height, width])?;
    let Window { kernel, pad, .. } = window;
    require!(
        (0..4).all(|side| pad[side] < kernel[side / 2]),
        Invalid,
        "the padding {pad:?} must be smaller than the kernel {kernel:?}"
    );
    Ok(vec![batch, rows, columns, channels])
}

/// How many places a window takes, down and across an image.
fn positions(window: &Window, dilation: [usize; 2], image: [usize; 2]) -> Result<[usize; 2]> {
    let Window { kernel, stride, pad } = *window;
    for (name, pair) in [("kernel", kernel), ("stride", stride), ("dilation", dilation)] {
        require!(!pair.contains(&0), Invalid, "the {name} {pair:?} must be at least 1");
    }
    let mut counts = [0; 2];
    for axis in 0..2 {
        let (before, after) = (pad[2 * axis], pad[2 * axis + 1]);
        let dilated = kernel[axis].saturating_mul(dilation[axis]);
        require!(
            dilated.max(stride[axis]).max(before).max(after) <= MAX_WINDOW,
            TooLarge,
            "kernel {kernel:?} times dilation {dilation:?}, stride {stride:?} and padding {pad:?} \
             must each be at most {MAX_WINDOW}"
        );
        let (padded, span) = (image[axis] + before + after, dilated - dilation[axis] + 1);
        require!(
            padded >= span && (padded - span).is_multiple_of(stride[axis]),
            Invalid,
            "a window of {span} in steps of {} does not end at the edge of a padded extent of \
             {padded}; pad or slice the input",
            stride[axis]
        );
        counts[axis] = (padded - span) / stride[axis] + 1;
    }
    Ok(counts)
}
