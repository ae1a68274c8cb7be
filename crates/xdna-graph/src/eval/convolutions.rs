//! The sums of the four convolutions.

use super::Step;
use super::sums::{Blocks, change_blocks, multiply_add, terms};
use crate::{Conv2d, Depth, Op};

/// One axis along which a kernel slides.
#[derive(Clone, Copy)]
struct Axis {
    inputs: usize,
    outputs: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    before: i64,
    is_transposed: bool,
}

impl Axis {
    /// The taps that an output has, each with its input unless that is padding.
    fn taps(self, output: usize) -> impl Iterator<Item = (usize, Option<usize>)> + Clone {
        let (output, stride) = (output as i64, self.stride as i64);
        let (first, step) = match self.is_transposed {
            true => ((output - self.before).rem_euclid(stride) as usize, self.stride),
            false => (0, 1),
        };
        (first..self.taps).step_by(step).map(move |tap| {
            let input = match self.is_transposed {
                true => (output - self.before - tap as i64) / stride,
                false => output * stride + (tap * self.dilation) as i64 - self.before,
            };
            (tap, usize::try_from(input).ok().filter(|&input| input < self.inputs))
        })
    }
}

/// Depth, height and width. An image has a depth of 1.
struct Volume([Axis; 3]);

impl Volume {
    fn of(step: Step, conv: &Conv2d) -> Self {
        let three = |sizes: &[usize]| -> [usize; 3] {
            std::array::from_fn(|axis| {
                (axis + sizes.len()).checked_sub(3).map_or(1, |at| sizes[at])
            })
        };
        let inner = |shape: &[usize]| three(&shape[1..shape.len() - 1]);
        let (inputs, outputs) = (inner(step.operands[0].shape()), inner(step.shape));
        let kernel = step.operands[1].shape();
        let is_depthwise = matches!(step.op, Op::DepthwiseConv2d(_));
        let taps = if is_depthwise { three(&kernel[..2]) } else { inner(kernel) };
        let flat = Depth { pad: [0; 2], stride: 1, dilation: 1 };
        let depth = if let Op::Conv3d { depth, .. } = *step.op { depth } else { flat };
        let mut before = [depth.pad[0], conv.pad[0], conv.pad[2]].map(|pad| pad as i64);
        let mut stride = [depth.stride, conv.stride[0], conv.stride[1]];
        if let Op::TransposeConv2d { out_pad, .. } = *step.op {
            before = [0, out_pad[0], out_pad[2]];
            // One input takes no step, so the stride only says which weights meet padding. These
            // are the ones that do on the cores, where an infinite one then gives NaN.
            for axis in (0..3).filter(|&axis| inputs[axis] == 1) {
                stride[axis] = stride[axis].min(taps[axis]);
            }
        }
        Self([0, 1, 2].map(|axis| Axis {
            inputs: inputs[axis],
            outputs: outputs[axis],
            taps: taps[axis],
            stride: stride[axis],
            dilation: [depth.dilation, conv.dilation[0], conv.dilation[1]][axis],
            before: before[axis],
            is_transposed: matches!(step.op, Op::TransposeConv2d { .. }),
        }))
    }

    /// Calls `each` with every tap of an output pixel, and the input pixel unless that is padding.
    fn for_taps(&self, pixel: usize, mut each: impl FnMut(usize, Option<usize>)) {
        let [deep, down, across] = self.0;
        let (line, x) = (pixel / across.outputs, pixel % across.outputs);
        let (slice, y) = (line / down.outputs, line % down.outputs);
        let (batch, z) = (slice / deep.outputs, slice % deep.outputs);
        let within = |(tap, outer): (usize, Option<usize>), axis: Axis, output: usize| {
            axis.taps(output).map(move |(own, inner)| {
                let input = outer.zip(inner).map(|(outer, inner)| outer * axis.inputs + inner);
                (tap * axis.taps + own, input)
            })
        };
        for slice in within((0, Some(batch)), deep, z) {
            for line in within(slice, down, y) {
                within(line, across, x).for_each(|(tap, input)| each(tap, input));
            }
        }
    }
}

pub(super) fn sums(step: Step, operands: &[Vec<f64>], blocks: Option<Blocks>) -> Vec<f64> {
    let Some(conv) = step.op.convolution() else { unreachable!("it is a convolution") };
    let (volume, [input, weights, bias]) =
        (Volume::of(step, conv), [0, 1, 2].map(|at| &operands[at]));
    let last = step.shape.len() - 1;
    let (channels, filters) = (step.operands[0].shape()[last], step.shape[last]);
    let zeros = vec![0.0; channels];
    let pixel = |at: Option<usize>| at.map_or(&zeros[..], |at| &input[at * channels..][..channels]);
    let mut sums: Vec<f64> = (0..step.elements()).map(|i| bias[i % filters % bias.len()]).collect();

    if let Op::DepthwiseConv2d(_) = step.op {
        let multiplier = filters / channels;
        for (output, sums) in sums.chunks_mut(filters).enumerate() {
            volume.for_taps(output, |tap, at| {
                let values = pixel(at).iter().flat_map(|&x| std::iter::repeat_n(x, multiplier));
                let terms = values.zip(&weights[tap * filters..]).map(|(x, weight)| x * weight);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            });
        }
        return sums;
    }
    let depth = terms(step.op, step.operands);
    let mut by_term: Vec<f64> = (0..depth * filters)
        .map(|index| weights[index % filters * depth + index / filters])
        .collect();
    if let Op::TransposeConv2d { .. } = step.op {
        let of_tap = |tap: usize| &by_term[tap * channels * filters..][..channels * filters];
        for (output, sums) in sums.chunks_mut(filters).enumerate() {
            volume.for_taps(output, |tap, at| multiply_add(pixel(at), of_tap(tap), sums, filters));
        }
        return sums;
    }

    // The windows of a few output pixels at a time are gathered, and multiplied by the filters.
    const GATHERED_ELEMENTS: usize = 1 << 18;
    change_blocks(&mut by_term, depth, filters, blocks);
    let (pixels_at_once, mut gathered) = (GATHERED_ELEMENTS.div_ceil(depth), Vec::new());
    for (group, sums) in sums.chunks_mut(pixels_at_once * filters).enumerate() {
        gathered.clear();
        for output in (group * pixels_at_once..).take(sums.len() / filters) {
            volume.for_taps(output, |_, at| gathered.extend(pixel(at)));
        }
        change_blocks(&mut gathered, depth, 1, blocks);
        multiply_add(&gathered, &by_term, sums, filters);
    }
    sums
}
