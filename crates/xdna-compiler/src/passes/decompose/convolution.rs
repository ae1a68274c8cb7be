//! CONV3D and TRANSPOSE_CONV2D, as CONV2Ds.

use std::ops::Range;

use xdna_graph::{Conv2d, DType, Depth, Op, Value};

use super::Decomposer;
use super::images::{LEAST_LINE, MANY_LINES};
use crate::ir::view::View;

/// One axis of a transposed convolution. Place `step * stride + phase` of its uncut result is a
/// plain convolution, with the taps `phase`, `phase + stride` and so on.
struct Phases {
    stride: usize,
    kernel: usize,
    /// The steps that are computed: how many lie before the first input, and how many in all.
    before: usize,
    steps: usize,
    /// Where the output starts, in what those give.
    start: usize,
}

impl Phases {
    fn new(inputs: usize, outputs: usize, kernel: usize, stride: usize, out_pad: i64) -> Self {
        // One input takes no step, so a longer one would only add phases with no taps.
        let stride = if inputs == 1 { stride.min(kernel) } else { stride };
        let before = (out_pad.max(0) as usize).div_ceil(stride);
        let start = ((before * stride) as i64 - out_pad) as usize;
        let steps = (start + outputs).div_ceil(stride).max(before + inputs);
        Self { stride, kernel, before, steps, start }
    }

    /// The phases that have the same number of taps, and that number. No weight is padded with a
    /// zero, which would make a NaN of an infinite input.
    fn groups(&self) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let (taps, longer) = (self.kernel / self.stride, self.kernel % self.stride);
        let groups = [(0..longer, taps + 1), (longer..self.stride, taps)];
        groups.into_iter().filter(|(phases, _)| !phases.is_empty())
    }

    /// For each phase, its taps in the order of a plain convolution.
    fn taps(&self, phases: Range<usize>, count: usize) -> Vec<usize> {
        phases
            .flat_map(|phase| (0..count).rev().map(move |tap| phase + tap * self.stride))
            .collect()
    }
}

impl Decomposer<'_> {
    /// Any convolution but that of INT16. `inputs` are dense, and may lack the bias.
    pub(super) fn convolution(
        &mut self,
        op: &Op,
        inputs: &[View],
        output: &[usize],
        to: DType,
    ) -> View {
        let sums = match op {
            Op::DepthwiseConv2d(conv) => self.depthwise(conv, inputs, output),
            Op::Conv3d { depth, conv } => self.conv3d(depth, conv, inputs, output),
            Op::TransposeConv2d { out_pad, conv } => {
                self.transposed(out_pad, conv, inputs, output, to)
            }
            Op::Conv2d(conv) => self.conv2d(conv, inputs, output),
            _ => unreachable!("{} is no convolution", op.name()),
        };
        self.builder.cast(&sums, to)
    }

    /// The slices under a window become the channels of one image.
    fn conv3d(&mut self, depth: &Depth, conv: &Conv2d, inputs: &[View], output: &[usize]) -> View {
        // Many tiny images would each take a tile, so the depth changes places with their lines.
        if output[1] >= MANY_LINES && output[2] * output[3] < LEAST_LINE {
            const ORDER: [usize; 5] = [0, 2, 1, 3, 4];
            let [top, bottom, left, right] = conv.pad;
            let lines =
                Depth { pad: [top, bottom], stride: conv.stride[0], dilation: conv.dilation[0] };
            let conv = Conv2d {
                pad: [depth.pad[0], depth.pad[1], left, right],
                stride: [depth.stride, conv.stride[1]],
                dilation: [depth.dilation, conv.dilation[1]],
                ..*conv
            };
            let mut turned = inputs.to_vec();
            turned[..2].iter_mut().for_each(|x| *x = self.builder.dense(&x.permuted(&ORDER)));
            let sums = self.conv3d(&lines, &conv, &turned, &ORDER.map(|axis| output[axis]));
            return self.builder.dense(&sums.permuted(&ORDER));
        }
        let (volume, weights) = (&inputs[0], &inputs[1]);
        let ([batch, _, lines, pixels, channels], _) = volume.inner();
        let ([filters, taps, down, across, _], _) = weights.inner();
        let compact = self.without_gaps((volume, 1), depth, [taps, output[1]], conv.input_zp);
        let depth = if compact.is_some() {
            &Depth { pad: [0; 2], stride: taps, dilation: 1 }
        } else {
            depth
        };
        let padded = match depth.pad {
            [0, 0] => compact.unwrap_or_else(|| volume.clone()),
            pad => {
                let border = volume.dtype.encode(conv.input_zp.into());
                self.builder.padded(volume, &[[0; 2], pad, [0; 2], [0; 2], [0; 2]], border)
            }
        };
        let gap = depth.dilation * padded.strides[1];
        let windows = padded.along(1, 0, output[1], depth.stride).with_axis(4, taps, gap);
        let images = batch * output[1];
        let mut flat = vec![
            self.builder.dense(&windows).with_shape(&[images, lines, pixels, taps * channels]),
            self.builder.dense(&weights.permuted(&[0, 2, 3, 1, 4])).with_shape(&[
                filters,
                down,
                across,
                taps * channels,
            ]),
        ];
        flat.extend(inputs.get(2).cloned());
        self.conv2d(conv, &flat, &[images, output[2], output[3], filters]).with_shape(output)
    }

    /// Each group of phases is one convolution, with a set of filters for each phase.
    fn transposed(
        &mut self,
        out_pad: &[i64; 4],
        conv: &Conv2d,
        inputs: &[View],
        output: &[usize],
        to: DType,
    ) -> View {
        let (image, weights, batch, filters) = (&inputs[0], &inputs[1], output[0], output[3]);
        let axes = [1, 2].map(|at| {
            let (stride, out_pad) = (conv.stride[at - 1], out_pad[2 * at - 2]);
            Phases::new(image.shape[at], output[at], weights.shape[at], stride, out_pad)
        });
        let [down, across] = &axes;
        let mut pieces = Vec::new();
        for (rows, tall) in down.groups() {
            for (columns, wide) in across.groups() {
                let shape = [batch, down.steps, across.steps, rows.len(), columns.len(), filters];
                let bias =
                    inputs.get(2).map(|bias| bias.with_shape(&[1, 1, 1, 1, 1, bias.elements()]));
                let piece = if tall * wide == 0 {
                    let zero = || self.builder.constant(Value::from_bits(to, &[1; 6], |_| 0));
                    bias.unwrap_or_else(zero).broadcast(&shape)
                } else {
                    let lines = self.take_weights(weights, 1, &down.taps(rows.clone(), tall));
                    let taps = self.take_weights(&lines, 2, &across.taps(columns.clone(), wide));
                    let by_phase = [filters, rows.len(), tall, columns.len(), wide, image.shape[3]];
                    let kernels = self
                        .builder
                        .dense(&taps)
                        .with_shape(&by_phase)
                        .permuted(&[1, 3, 0, 2, 4, 5]);
                    let all = shape[3..].iter().product();
                    let kernels =
                        self.builder.dense(&kernels).with_shape(&[all, tall, wide, image.shape[3]]);
                    let mut operands = vec![image.clone(), kernels];
                    operands.extend(bias.map(|bias| {
                        let each = bias.broadcast(&[&[1; 3], &shape[3..]].concat());
                        self.builder.dense(&each).with_shape(&[all])
                    }));
                    let pad = [(down, tall, 1), (across, wide, 2)].map(|(axis, taps, at)| {
                        [axis.before + taps - 1, axis.steps - axis.before - image.shape[at]]
                    });
                    let pad = [pad[0][0], pad[0][1], pad[1][0], pad[1][1]];
                    let plain = Conv2d { pad, stride: [1; 2], ..*conv };
                    let sums =
                        self.conv2d(&plain, &operands, &[batch, down.steps, across.steps, all]);
                    self.builder.cast(&sums, to).with_shape(&shape)
                };
                let start = vec![0, 0, rows.start, 0, columns.start, 0];
                pieces.push((start, piece.permuted(&[0, 1, 3, 2, 4, 5])));
            }
        }
        let shape = [batch, down.steps, down.stride, across.steps, across.stride, filters];
        let whole = [batch, down.steps * down.stride, across.steps * across.stride, filters];
        let assembled = self.builder.assembled(pieces, &shape).with_shape(&whole);
        assembled.sliced(&[0, down.start, across.start, 0], output)
    }

    /// As [`Self::take`]. That of a constant is done here, so that it stays one.
    fn take_weights(&mut self, weights: &View, axis: usize, indices: &[usize]) -> View {
        let Some(value) = self.builder.work.value(weights) else {
            return self.take(weights, axis, indices);
        };
        let (mut shape, inner) =
            (weights.shape.clone(), weights.shape[axis + 1..].iter().product::<usize>());
        shape[axis] = indices.len();
        self.builder.constant(Value::from_bits(weights.dtype, &shape, |at| {
            let (outer, index) = (at / inner / indices.len(), indices[at / inner % indices.len()]);
            value.bits((outer * weights.shape[axis] + index) * inner + at % inner)
        }))
    }
}
