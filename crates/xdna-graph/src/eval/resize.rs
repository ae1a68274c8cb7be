//! RESIZE.

use super::Step;
use crate::Resize;

/// The step's samples of `input`, before rounding.
pub(super) fn precise(step: Step, resize: &Resize, input: &[f64]) -> Vec<f64> {
    let (image, [down, across]) = (step.operands[0].shape(), &resize.axes);
    let (height, width, channels) = (image[1], image[2], image[3]);
    let divisor = if step.dtype.is_float() { down.numerator * across.numerator } else { 1 };
    let sample = |index: usize| {
        let (pixel, channel) = (index / channels, index % channels);
        let (line, x) = (pixel / step.shape[2], pixel % step.shape[2]);
        let (batch, y) = (line / step.shape[1], line % step.shape[1]);
        let at =
            |y: usize, x: usize| input[((batch * height + y) * width + x) * channels + channel];
        if !resize.bilinear {
            return at(down.nearest(y, height), across.nearest(x, width));
        }
        let blend = |(y, weight): (usize, i64)| {
            let terms =
                across.neighbours(x, width).map(|(x, own)| at(y, x) * (weight * own) as f64);
            terms[0] + terms[1]
        };
        let [upper, lower] = down.neighbours(y, height).map(blend);
        (upper + lower) / divisor as f64
    };
    (0..step.elements()).map(sample).collect()
}
