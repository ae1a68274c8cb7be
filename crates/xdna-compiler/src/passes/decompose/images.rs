//! Convolutions of images whose shape would leave a tile almost empty, as those of better images.

use xdna_graph::{Conv2d, DType, Depth, Op};

use super::Decomposer;
use crate::ir::view::View;
use crate::passes::tile::DEPTHWISE_LANES;

/// A tile gives each line so many rows at least.
pub(super) const LEAST_LINE: usize = 8;
/// So many lines repay a transpose.
pub(super) const MANY_LINES: usize = 1024;
/// Less padding on an axis costs less than leaving it out.
const MUCH_PADDING: usize = 256;
/// The axes of an image, with its lines and pixels exchanged.
pub(super) const TURNED: [usize; 4] = [0, 2, 1, 3];

const STRIPS: usize = DEPTHWISE_LANES;
/// So many pixels repay the stages that make and join strips.
const MANY_PIXELS: usize = 8192;
/// The most elements in all strips.
const MAX_STRIP_ELEMENTS: usize = 1 << 26;

/// A convolution's method, given its attributes, its operands and its result's shape.
type Method<'a> = fn(&mut Decomposer<'a>, &Conv2d, &[View], &[usize]) -> View;

impl<'a> Decomposer<'a> {
    /// Along an axis that is nearly all padding, keeps only what each window reads, so that windows
    /// follow each other without dilation or padding. `None` for any other axis.
    pub(super) fn without_gaps(
        &mut self,
        (image, axis): (&View, usize),
        slide: &Depth,
        [taps, windows]: [usize; 2],
        zero_point: i32,
    ) -> Option<View> {
        let (length, [before, after]) = (image.shape[axis], slide.pad);
        if before + after < MUCH_PADDING.max(4 * (length + windows * taps)) {
            return None;
        }
        let mut padding = vec![[0; 2]; image.rank()];
        padding[axis][1] = 1;
        let padded = self.builder.padded(image, &padding, image.dtype.encode(zero_point.into()));
        let place = |at: usize| at / taps * slide.stride + at % taps * slide.dilation;
        let index = |at: usize| place(at).checked_sub(before).map_or(length, |at| at.min(length));
        let taken = self.take(&padded, axis, &Vec::from_iter((0..windows * taps).map(index)));
        Some(self.builder.dense(&taken))
    }

    /// The same for an image's lines and pixels, with the attributes that then apply.
    pub(super) fn compacted(
        &mut self,
        conv: &Conv2d,
        inputs: &[View],
        kernel: &[usize],
        output: &[usize],
    ) -> (Conv2d, Vec<View>) {
        let (mut conv, mut inputs) = (*conv, inputs.to_vec());
        for at in 0..2 {
            let pad = [conv.pad[2 * at], conv.pad[2 * at + 1]];
            let slide = Depth { pad, stride: conv.stride[at], dilation: conv.dilation[at] };
            let counts = [kernel[at], output[at + 1]];
            if let Some(image) =
                self.without_gaps((&inputs[0], at + 1), &slide, counts, conv.input_zp)
            {
                (inputs[0], conv.stride[at], conv.dilation[at]) = (image, kernel[at], 1);
                conv.pad[2 * at..][..2].fill(0);
            }
        }
        (conv, inputs)
    }

    /// Convolves a tall, narrow image on its side. `None` for any other. `weights` has the kernel's
    /// axes exchanged.
    pub(super) fn on_its_side(
        &mut self,
        conv: &Conv2d,
        (inputs, weights): (&[View], &View),
        output: &[usize],
        method: Method<'a>,
    ) -> Option<View> {
        let is_free = inputs[0].shape[2] == 1 && output[2] == 1;
        if output[2] >= LEAST_LINE || output[1] < if is_free { LEAST_LINE } else { MANY_LINES } {
            return None;
        }
        let [top, bottom, left, right] = conv.pad;
        let [stride, dilation] = [conv.stride, conv.dilation].map(|[down, across]| [across, down]);
        let conv = Conv2d { pad: [left, right, top, bottom], stride, dilation, ..*conv };
        let mut turned =
            vec![self.builder.dense(&inputs[0].permuted(&TURNED)), self.builder.dense(weights)];
        turned.extend(inputs.get(2).cloned());
        let sums = method(self, &conv, &turned, &TURNED.map(|axis| output[axis]));
        Some(self.builder.dense(&sums.permuted(&TURNED)))
    }

    /// Cuts a large float image of few channels into strips, which become channels and so fill the
    /// lanes of a depthwise convolution. `None` if that is slower.
    ///
    /// `weights` has the axes of a DEPTHWISE_CONV2D's. If the result has fewer channels than that
    /// would give, it is the sum over the image's.
    pub(super) fn in_strips(
        &mut self,
        conv: &Conv2d,
        (inputs, weights): (&[View], &View),
        output: &[usize],
    ) -> Option<View> {
        let (image, axis) = (&inputs[0], if output[1] >= output[2] { 1 } else { 2 });
        let ([down, across, channels, repeats], _) = weights.inner();
        let mut shape = [output[0], output[1], output[2], channels * repeats * STRIPS];
        shape[axis] = output[axis].div_ceil(STRIPS);
        let mut spans = shape;
        for (at, taps) in [down, across].into_iter().enumerate() {
            spans[at + 1] =
                (shape[at + 1] - 1) * conv.stride[at] + (taps - 1) * conv.dilation[at] + 1;
        }
        if !are_strips_quicker(image.dtype, [down, across], spans, shape, output) {
            return None;
        }

        let ([top, bottom, left, right], stride) = (conv.pad, conv.stride[axis - 1]);
        let mut padding = [[0; 2], [top, bottom], [left, right], [0; 2]];
        padding[axis][1] += (STRIPS * shape[axis] - output[axis]) * stride;
        let padded = self.builder.padded(image, &padding, 0);
        let gap = shape[axis] * stride * padded.strides[axis];
        let strips = padded.along(axis, 0, spans[axis], 1).with_axis(4, repeats, 0);
        let strips = self.builder.copy(&strips.with_axis(5, STRIPS, gap));
        let mut operands = vec![
            strips.with_shape(&[&strips.shape[..3], &shape[3..]].concat()),
            self.for_each_strip(weights).with_shape(&[down, across, shape[3], 1]),
        ];
        if let Some(bias) = inputs.get(2) {
            let rest = channels * repeats - output[3];
            let once = self.builder.padded(&bias.broadcast(&output[3..]), &[[0, rest]], 0);
            operands.push(self.for_each_strip(&once).with_shape(&shape[3..]));
        }
        let all = self.depthwise(&Conv2d { pad: [0; 4], ..*conv }, &operands, &shape);

        let lanes = output[3] * STRIPS;
        let parts = (0..shape[3]).step_by(lanes).map(|first| all.along(3, first, lanes, 1));
        let sums = parts.reduce(|sum, part| self.builder.map(Op::Add, &[&sum, &part]))?;
        let mut order = vec![0, 1, 2, 3];
        order.insert(axis, 4);
        let by_strip = sums.with_shape(&[&shape[..3], &[output[3], STRIPS]].concat());
        (shape[axis], shape[3]) = (STRIPS * shape[axis], output[3]);
        let whole = self.builder.copy(&by_strip.permuted(&order)).with_shape(&shape);
        Some(self.builder.dense(&whole.sliced(&[], output)))
    }

    fn for_each_strip(&mut self, view: &View) -> View {
        self.builder.copy(&view.clone().with_axis(view.rank(), STRIPS, 0))
    }
}

/// By rough counts of a core's cycles. `spans` is the shape of the strips, and `sums` that of their
/// result.
fn are_strips_quicker(
    dtype: DType,
    [down, across]: [usize; 2],
    spans: [usize; 4],
    sums: [usize; 4],
    output: &[usize],
) -> bool {
    // The BF16 parts of a number, and the products of parts in a term.
    let (parts, products) = match dtype {
        DType::Fp32 => (3, 12),
        DType::Fp16 => (2, 4),
        _ => (1, 1),
    };
    let [copied, summed] =
        [spans, sums].map(|shape| shape.into_iter().fold(1, usize::saturating_mul));
    let pixels = output[0] * output[1] * output[2];
    dtype.is_float()
        && output[1] * output[2] >= MANY_PIXELS
        && copied <= MAX_STRIP_ELEMENTS
        && 5 * parts * (copied + summed) + summed * products * (10 + down * across) / 20
            < pixels * products * 60 * down
}
