//! MATMUL, CONV2D and DEPTHWISE_CONV2D, as contractions and maps.

use xdna_graph::{Conv2d, DType, Op, Value};

use super::Decomposer;
use super::images::TURNED;
use super::thin::{MAX_TERMS_IN_A_ROW, is_narrow, is_stencil};
use crate::ir::tensor::{Action, Contraction, Method, Node, Operation, Term, Window};
use crate::ir::view::View;

/// How many casts and copies an operand is traced through.
const MAX_HOPS: usize = 8;
/// With more channels, a tap wastes less than a copy would cost.
const FEW_CHANNELS: usize = 4;
/// A depthwise result with more channels fills enough lanes as it is.
const MAX_STRIP_CHANNELS: usize = 12;
/// The most elements in a copy of taps, which may pass through DDR as words.
const MAX_GATHERED: usize = 1 << 27;

/// A product without its operands.
pub(super) struct Shape {
    pub window: Option<Window>,
    /// As [`Contraction::line`].
    pub line: usize,
    pub depthwise: bool,
    /// The result's.
    pub output: Vec<usize>,
}

impl Shape {
    fn of_matrices(output: Vec<usize>) -> Self {
        Self { window: None, line: 1, depthwise: false, output }
    }
}

fn window_of(conv: &Conv2d, kernel: &[usize], image: &View) -> Window {
    let border = image.dtype.encode(conv.input_zp.into());
    let Conv2d { stride, dilation, pad, .. } = *conv;
    Window { kernel: [kernel[0], kernel[1]], stride, dilation, pad, border }
}

impl Decomposer<'_> {
    pub(super) fn matmul(&mut self, inputs: &[View], zero_points: [i32; 2], to: DType) -> View {
        let (a, b) = (&inputs[0], &inputs[1]);
        let shape = Shape::of_matrices(vec![a.shape[0], a.shape[1], b.shape[2]]);
        let sums = self.sums([a, b], zero_points, None, &shape);
        self.builder.cast(&sums, to)
    }

    /// A convolution is the product of its windows, one to a row, and its weights.
    /// `inputs` are dense, and may lack the bias.
    pub(super) fn conv2d(&mut self, conv: &Conv2d, inputs: &[View], output: &[usize]) -> View {
        let (conv, inputs) = &self.compacted(conv, inputs, &inputs[1].shape[1..], output);
        let (image, weights) = (&inputs[0], &inputs[1]);
        let (channels, depth) = (weights.shape[0], weights.elements() / weights.shape[0]);
        let b = weights.with_shape(&[1, channels, depth]).permuted(&[0, 2, 1]);
        let window = window_of(conv, &weights.shape[1..], image);
        let is_pointwise = window.taps() == 1 && conv.stride == [1; 2] && conv.pad == [0; 4];
        if image.shape[3] <= FEW_CHANNELS
            && !(is_pointwise || is_stencil(&window, image.shape[3], channels))
            && let Some(sums) =
                self.in_strips(conv, (inputs, &weights.permuted(&[1, 2, 3, 0])), output)
        {
            return sums;
        }
        let turned = (&inputs[..], &weights.permuted(&TURNED));
        if !is_pointwise && let Some(sums) = self.on_its_side(conv, turned, output, Self::conv2d) {
            return sums;
        }
        let (a, shape) = if is_pointwise {
            let rows = image.elements() / depth;
            let shape =
                Shape { line: image.shape[2], ..Shape::of_matrices(vec![1, rows, channels]) };
            (image.with_shape(&[1, rows, depth]), shape)
        } else {
            let (a, window) = self.with_taps_together(image, window, output[2]);
            (a, Shape { window: Some(window), ..Shape::of_matrices(output.into()) })
        };
        self.sums([&a, &b], [conv.input_zp, conv.weight_zp], inputs.get(2), &shape)
            .with_shape(output)
    }

    /// Each channel is first repeated, once for each of its results.
    pub(super) fn depthwise(&mut self, conv: &Conv2d, inputs: &[View], output: &[usize]) -> View {
        let (conv, inputs) = &self.compacted(conv, inputs, &inputs[1].shape, output);
        let (mut image, weights) = (inputs[0].clone(), &inputs[1]);
        if output[3] <= MAX_STRIP_CHANNELS
            && let Some(sums) = self.in_strips(conv, (inputs, weights), output)
        {
            return sums;
        }
        let turned = (&inputs[..], &weights.permuted(&[1, 0, 2, 3]));
        if let Some(sums) = self.on_its_side(conv, turned, output, Self::depthwise) {
            return sums;
        }
        let window = window_of(conv, &weights.shape, &image);
        if weights.shape[3] > 1 {
            let shape = [&image.shape[..3], &output[3..]].concat();
            image = self.builder.copy(&image.with_axis(4, weights.shape[3], 0)).with_shape(&shape);
        }
        let mut b = weights.with_shape(&[1, window.taps(), output[3]]);
        if b.dtype == DType::Int8 {
            b = self.centred(&b, conv.weight_zp);
        }
        let shape = Shape { window: Some(window), line: 1, depthwise: true, output: output.into() };
        self.sums([&image, &b], [0; 2], inputs.get(2), &shape)
    }

    /// INT8 less its zero point, as INT16.
    fn centred(&mut self, x: &View, zero_point: i32) -> View {
        if let Some(value) = self.builder.work.value(x) {
            let centred = |index| value.get(index) - f64::from(zero_point);
            return self.builder.constant(Value::from_fn(DType::Int16, &x.shape, centred));
        }
        let wide = self.builder.cast(x, DType::Int32);
        let centred = self.builder.with(Op::Sub, &wide, zero_point as u32);
        self.builder.cast(&centred, DType::Int16)
    }

    /// Dilation parts the taps of a line, and the cores pad each to 32 terms. With few channels that
    /// is nearly all waste, so a copy makes a line's taps the channels of one pixel, in their order.
    fn with_taps_together(
        &mut self,
        image: &View,
        window: Window,
        pixels: usize,
    ) -> (View, Window) {
        let ([images, lines, _, channels], taps) = (image.inner().0, window.kernel[1]);
        let shape = [images, lines, pixels, taps * channels];
        if window.dilation[1] == 1
            || taps == 1
            || channels > FEW_CHANNELS
            || window.taps() * channels <= MAX_TERMS_IN_A_ROW
            || shape.iter().product::<usize>() > MAX_GATHERED
        {
            return (image.clone(), window);
        }
        let [top, bottom, left, right] = window.pad;
        let padding = [[0; 2], [0; 2], [left, right], [0; 2]];
        let mut spread = self.builder.padded(image, &padding, window.border);
        let step = spread.strides[2];
        (spread.shape[2], spread.strides[2]) = (pixels, step * window.stride[1]);
        let copy = self.builder.copy(&spread.with_axis(3, taps, step * window.dilation[1]));
        let window = Window {
            kernel: [window.kernel[0], 1],
            stride: [window.stride[0], 1],
            dilation: [window.dilation[0], 1],
            pad: [top, bottom, 0, 0],
            ..window
        };
        (View::dense(copy.tensor, copy.dtype, &shape), window)
    }

    /// `(a - a_zp) x (b - b_zp) + bias`, in FP32 or INT32.
    fn sums(
        &mut self,
        operands: [&View; 2],
        [a_zp, b_zp]: [i32; 2],
        bias: Option<&View>,
        shape: &Shape,
    ) -> View {
        let wide = if operands[0].dtype.is_float() { DType::Fp32 } else { DType::Int32 };
        let by_column = |view: &View| {
            let mut sizes = vec![1; shape.output.len()];
            sizes[shape.output.len() - 1] = view.shape[view.rank() - 1];
            sizes[0] = view.elements() / view.shape[view.rank() - 1];
            View::dense(view.tensor, view.dtype, &sizes)
        };
        let widened = |bias: &View| match bias.dtype {
            DType::Bf16 => by_column(bias),
            _ => self.builder.cast(&by_column(bias), wide),
        };
        let mut addend = bias.map(widened);

        // The corrections come first, so that the product's kernel finds them ready.
        let origin = std::mem::replace(&mut self.builder.origin, "zero-point correction");
        if a_zp != 0 {
            let correction = by_column(&self.column_correction(operands[1], a_zp, b_zp));
            addend = Some(match addend {
                Some(bias) => self.add_integers(&correction, &bias),
                None => correction,
            });
        }
        let by_row = (b_zp != 0).then(|| {
            let [batches, depth, _] = operands[1].inner().0;
            let vector = self.repeated(b_zp, &[batches, depth, 1]);
            let output = [&shape.output[..shape.output.len() - 1], &[1]].concat();
            self.contract(operands[0], &vector, &Shape { output, ..*shape }, Method::Exact)
        });
        self.builder.origin = origin;

        let mut sums = match wide {
            DType::Fp32 => self.float_sums(operands, shape),
            _ => self.contract(operands[0], operands[1], shape, Method::Exact),
        };
        if let Some(bias) = addend.take_if(|bias| bias.dtype == DType::Bf16) {
            let (bias, output) =
                (bias.broadcast(&sums.shape), self.builder.temporary(wide, &sums.shape));
            sums = self.builder.push(Operation::Map(Action::Bias), vec![sums, bias], output);
        }
        if let Some(addend) = addend {
            sums = self.builder.apply(Op::Add, &[&sums, &addend], wide);
        }
        if let Some(by_row) = by_row {
            sums = self.builder.apply(Op::Sub, &[&sums, &by_row], wide);
        }
        sums
    }

    fn float_sums(&mut self, operands: [&View; 2], shape: &Shape) -> View {
        // A copy that the tracing adds is dead unless it is used.
        let narrowest = operands.map(|operand| self.narrowest(operand, MAX_HOPS));
        let [a, b] = if self.fuse { narrowest.each_ref() } else { operands };
        let [a, b] = &[a, b].map(|operand| match shape.depthwise && operand.dtype.is_fp8() {
            true => self.builder.cast(operand, DType::Bf16),
            false => operand.clone(),
        });
        let may_be_thin = !shape.depthwise && self.builder.work[b.tensor].packing.is_none();
        if let Some(sums) = may_be_thin.then(|| self.thin_product(a, b, shape)).flatten() {
            return sums;
        }
        if is_narrow(a, b) {
            let method = if shape.window.is_none() { self.method } else { Method::Exact };
            return self.contract(a, b, shape, method);
        }
        self.split_product([a, b], &narrowest, shape)
    }

    fn contract(&mut self, a: &View, b: &View, shape: &Shape, method: Method) -> View {
        let contraction = Contraction {
            terms: vec![Term { a: 0, b: 1, part: None }],
            raised: 0,
            window: shape.window,
            line: shape.line,
            method,
            depthwise: shape.depthwise,
        };
        let wide = if a.dtype.is_float() { DType::Fp32 } else { DType::Int32 };
        let output = self.builder.temporary(wide, &shape.output);
        self.builder.push(Operation::Contract(contraction), vec![a.clone(), b.clone()], output)
    }

    /// The same values in the narrowest storage that the graph has them in, and as a view of a
    /// constant where they are one. Movement commutes with an exact widening.
    fn narrowest(&mut self, view: &View, hops: usize) -> View {
        let producer = self.producers.get(&view.tensor).filter(|_| hops > 0);
        let Some(node) = producer.map(|&node| self.builder.nodes[node].clone()) else {
            return view.clone();
        };
        let Node { operation, inputs, .. } = &node;
        let from = inputs[0].dtype;
        let is_widening = matches!(operation, Operation::Map(Action::Apply(Op::Cast { to }))
            if from.is_float() && from.widens_to(*to));
        if !is_widening && node.copied().is_none() {
            return view.clone();
        }
        let source = self.narrowest(&inputs[0], hops - 1);
        if source.dtype == view.dtype && self.builder.work[source.tensor].constant.is_none() {
            return view.clone();
        }
        view.through(&source).and_then(|direct| direct.reshaped(&view.shape)).unwrap_or_else(|| {
            let copy = self.builder.copy(&source);
            View { tensor: copy.tensor, dtype: copy.dtype, ..view.clone() }
        })
    }

    /// `a_zp * (K * b_zp - the sum of each column of b)`.
    fn column_correction(&mut self, b: &View, a_zp: i32, b_zp: i32) -> View {
        let ([batches, depth, columns], [_, down, _]) = b.inner();
        let both = (depth as i32).wrapping_mul(a_zp * b_zp);
        let shape = [batches, 1, columns];
        if let Some(value) = self.builder.work[b.tensor].constant.clone() {
            let tops = b.sliced(&[0; 3], &shape);
            let corrected = |index: usize| {
                let column = value.bytes()[tops.locate(index)..].iter().step_by(down.max(1));
                let terms = column.take(depth).map(|byte| i32::from(byte.cast_signed()));
                both.wrapping_sub(terms.fold(0, i32::wrapping_add).wrapping_mul(a_zp)) as u32
            };
            return self.builder.constant(Value::from_bits(DType::Int32, &shape, corrected));
        }
        // The matrix unit sums it, as a product with a vector of the zero point.
        let vector = self.repeated(a_zp, &[batches, 1, depth]);
        let sums = self.contract(&vector, b, &Shape::of_matrices(shape.into()), Method::Exact);
        let both = self.builder.constant(Value::from_bits(DType::Int32, &[1; 3], |_| both as u32));
        self.builder.apply(Op::Sub, &[&both, &sums], DType::Int32)
    }

    fn repeated(&mut self, zero_point: i32, shape: &[usize]) -> View {
        self.builder.constant(Value::from_bits(DType::Int8, shape, |_| zero_point as u32))
    }

    /// `whole + other`, where `other` may be one number. That of constants is done here.
    fn add_integers(&mut self, whole: &View, other: &View) -> View {
        let work = &self.builder.work;
        match (work.value(whole), work.value(&other.broadcast(&whole.shape))) {
            (Some(a), Some(b)) => {
                let sum = |index| a.bits(index).wrapping_add(b.bits(index));
                self.builder.constant(Value::from_bits(DType::Int32, &whole.shape, sum))
            }
            _ => self.builder.apply(Op::Add, &[whole, other], DType::Int32),
        }
    }
}
