//! From a graph to the statements of a file: each field of an operator becomes an attribute or a
//! constant operand again.

use std::collections::HashSet;

use bytes::Bytes;

use super::constants::packed;
use super::source::{Attribute, Declaration, Element, Source, Statement};
use crate::{Conv2d, DType, Graph, NanMode, Node, Op, Shift, Value, Window, any};

pub(super) fn export(graph: &Graph) -> Source {
    let mut exporter = Exporter::default();
    for tensor in graph.tensors() {
        let data = tensor.constant.as_ref().map(packed);
        exporter.declare(&tensor.name, Element::Tensor(tensor.dtype), &tensor.shape, data);
    }
    for node in graph.nodes() {
        let mut operands: Vec<usize> = node.inputs.iter().map(|input| input.index()).collect();
        operands.extend(exporter.parameters(graph, node));
        let attributes = attributes(&node.op, graph[node.output].dtype);
        let (op, result) = (node.op.name().into(), node.output.index());
        exporter.source.statements.push(Statement { op, attributes, operands, result, line: None });
    }
    exporter.source.inputs = graph.inputs().iter().map(|input| input.index()).collect();
    exporter.source.outputs = graph.outputs().iter().map(|output| output.index()).collect();
    exporter.source
}

#[derive(Default)]
struct Exporter {
    source: Source,
    names: HashSet<String>,
}

impl Exporter {
    /// Declares a value under a name of its own, with a CONST statement if it has data.
    fn declare(
        &mut self,
        name: &str,
        element: Element,
        shape: &[usize],
        data: Option<Bytes>,
    ) -> usize {
        let result = self.source.declarations.len();
        let mut name = name.to_owned();
        while name.is_empty() || !self.names.insert(name.clone()) {
            name = format!("{name}_{result}");
        }
        if data.is_some() {
            let op = if element == Element::Shape { "CONST_SHAPE" } else { "CONST" }.into();
            let (attributes, operands) = Default::default();
            self.source.statements.push(Statement { op, attributes, operands, result, line: None });
        }
        let shape = signed(shape);
        self.source.declare(Declaration { name, element, shape, data: data.unwrap_or_default() })
    }

    fn constant(&mut self, name: &str, value: Value) -> usize {
        let data = Some(packed(&value));
        self.declare(name, Element::Tensor(value.dtype()), value.shape(), data)
    }

    fn scalar(&mut self, name: &str, dtype: DType, value: i32) -> usize {
        self.constant(name, Value::from_bits(dtype, &[1], |_| value as u32))
    }

    fn shape(&mut self, name: &str, entries: &[usize]) -> usize {
        self.signed_shape(name, &signed(entries))
    }

    fn signed_shape(&mut self, name: &str, entries: &[i64]) -> usize {
        let data = entries.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        self.declare(name, Element::Shape, &[entries.len()], Some(data))
    }

    /// Declares the operands that follow a node's data operands.
    fn parameters(&mut self, graph: &Graph, node: &Node) -> Vec<usize> {
        let operand = |index: usize| graph[node.inputs[index]].dtype;
        let (from, to) = (operand(0), graph[node.output].dtype);
        match node.op {
            Op::MatMul { a_zp, b_zp, .. } => {
                vec![self.scalar("a_zp", from, a_zp), self.scalar("b_zp", operand(1), b_zp)]
            }
            Op::Conv2d(conv)
            | Op::DepthwiseConv2d(conv)
            | Op::Conv3d { conv, .. }
            | Op::TransposeConv2d { conv, .. } => vec![
                self.scalar("input_zp", from, conv.input_zp),
                self.scalar("weight_zp", operand(1), conv.weight_zp),
            ],
            Op::AvgPool2d { input_zp, output_zp, .. } | Op::Negate { input_zp, output_zp } => {
                vec![
                    self.scalar("input_zp", from, input_zp),
                    self.scalar("output_zp", to, output_zp),
                ]
            }
            Op::Mul { shift } => vec![self.scalar("shift", DType::Int8, shift.into())],
            Op::Reshape { ref shape } => vec![self.shape("shape", shape)],
            Op::Slice { ref start, ref size } => {
                vec![self.shape("start", start), self.shape("size", size)]
            }
            Op::Pad { ref padding, bits } => vec![
                self.shape("padding", padding.as_flattened()),
                self.constant("pad_const", Value::from_bits(from, &[1], |_| bits)),
            ],
            Op::Rescale(ref rescale) => {
                let channels = [rescale.shifts.len()];
                let multiplier = |index: usize| rescale.multipliers[index].into();
                let shift = |index: usize| rescale.shifts[index].into();
                let width = if rescale.mode.scale16 { DType::Int16 } else { DType::Int32 };
                vec![
                    self.constant("multiplier", Value::from_fn(width, &channels, multiplier)),
                    self.constant("shift", Value::from_fn(DType::Int8, &channels, shift)),
                    self.scalar("input_zp", from, rescale.input_zp),
                    self.scalar("output_zp", to, rescale.output_zp),
                ]
            }
            Op::Table(ref entries) => {
                let table = Value::from_fn(from, &[entries.len()], |index| entries[index].into());
                vec![self.constant("table", table)]
            }
            Op::Tile { ref multiples } => vec![self.shape("multiples", multiples)],
            Op::Resize(resize) => {
                let scale = resize.axes.map(|axis| [axis.numerator, axis.denominator]);
                vec![
                    self.signed_shape("scale", scale.as_flattened()),
                    self.signed_shape("offset", &resize.axes.map(|axis| axis.offset)),
                    self.signed_shape("border", &resize.axes.map(|axis| axis.border)),
                ]
            }
            Op::MaxPool2d { .. }
            | Op::Add
            | Op::Sub
            | Op::Maximum(_)
            | Op::Minimum(_)
            | Op::IntDiv
            | Op::Pow
            | Op::Compare(_)
            | Op::Bitwise(_)
            | Op::Logical(_)
            | Op::Shift(_)
            | Op::BitwiseNot
            | Op::LogicalNot
            | Op::Clz
            | Op::Ceil
            | Op::Floor
            | Op::Abs
            | Op::Clamp { .. }
            | Op::Cast { .. }
            | Op::Transpose { .. }
            | Op::Concat { .. }
            | Op::Reverse { .. }
            | Op::Identity
            | any!(Reduction | Function | Choice) => Vec::new(),
        }
    }
}

fn signed(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

fn attributes(op: &Op, dtype: DType) -> Vec<(&'static str, Attribute)> {
    let list = |name, values: &[usize]| (name, Attribute::Integers(signed(values)));
    let flag = |name, set: bool| (name, Attribute::Integer(set.into()));
    let word = |name, word: &str| (name, Attribute::Word(word.into()));
    let on_axis = |axis: usize| ("axis", Attribute::Integer(axis as i64));
    let bound = |name, bound| {
        (name, Attribute::Element(Value::from_fn(dtype, &[], |_| bound).bytes().clone()))
    };
    let nan_mode = |nan| match nan {
        NanMode::Propagate => word("nan_mode", "PROPAGATE"),
        NanMode::Ignore => word("nan_mode", "IGNORE"),
    };
    let pool = |Window { kernel, stride, pad }, last| {
        vec![list("kernel", &kernel), list("stride", &stride), list("pad", &pad), last]
    };
    let convolution = |conv: Conv2d, mut lists: Vec<_>| {
        lists.push(flag("local_bound", conv.local_bound));
        lists.push(word("acc_type", conv.accumulator.name()));
        lists
    };
    let sliding = |pad: &[usize], stride: &[usize], dilation: &[usize]| {
        vec![list("pad", pad), list("stride", stride), list("dilation", dilation)]
    };
    match *op {
        Op::Conv2d(conv) | Op::DepthwiseConv2d(conv) => {
            convolution(conv, sliding(&conv.pad, &conv.stride, &conv.dilation))
        }
        Op::Conv3d { depth, conv } => {
            let pad = [&depth.pad[..], &conv.pad].concat();
            let stride = [depth.stride, conv.stride[0], conv.stride[1]];
            let dilation = [depth.dilation, conv.dilation[0], conv.dilation[1]];
            convolution(conv, sliding(&pad, &stride, &dilation))
        }
        Op::TransposeConv2d { out_pad, conv } => convolution(
            conv,
            vec![("out_pad", Attribute::Integers(out_pad.into())), list("stride", &conv.stride)],
        ),
        Op::MaxPool2d { window, nan } => pool(window, nan_mode(nan)),
        Op::AvgPool2d { window, accumulator, .. } => {
            pool(window, word("acc_type", accumulator.name()))
        }
        Op::Maximum(nan) | Op::Minimum(nan) => vec![nan_mode(nan)],
        Op::Clamp { min, max, nan } => {
            vec![bound("min_val", min), bound("max_val", max), nan_mode(nan)]
        }
        Op::ReduceSum { axis }
        | Op::ReduceProduct { axis }
        | Op::ReduceAll { axis }
        | Op::ReduceAny { axis }
        | Op::Concat { axis }
        | Op::Reverse { axis } => vec![on_axis(axis)],
        Op::ReduceMax { axis, nan } | Op::ReduceMin { axis, nan } | Op::ArgMax { axis, nan } => {
            vec![on_axis(axis), nan_mode(nan)]
        }
        Op::Shift(Shift::ArithmeticRight { round }) => vec![flag("round", round)],
        Op::Resize(resize) => {
            vec![word("mode", if resize.bilinear { "BILINEAR" } else { "NEAREST_NEIGHBOR" })]
        }
        Op::Transpose { ref perms } => vec![list("perms", perms)],
        Op::Rescale(ref rescale) => {
            let mode = rescale.mode;
            let rounding = if mode.double_round { "DOUBLE_ROUND" } else { "SINGLE_ROUND" };
            let mut all = vec![
                flag("scale32", !mode.scale16),
                word("rounding_mode", rounding),
                flag("per_channel", rescale.shifts.len() > 1),
            ];
            // Left out if they are not set, since a stored plan has a digest of these bytes.
            all.extend(mode.input_unsigned.then(|| flag("input_unsigned", true)));
            all.extend(mode.output_unsigned.then(|| flag("output_unsigned", true)));
            all
        }
        Op::MatMul { .. }
        | Op::Add
        | Op::Sub
        | Op::Mul { .. }
        | Op::Abs
        | Op::Negate { .. }
        | Op::IntDiv
        | Op::Pow
        | Op::Compare(_)
        | Op::Bitwise(_)
        | Op::Logical(_)
        | Op::Shift(Shift::Left | Shift::LogicalRight)
        | Op::BitwiseNot
        | Op::LogicalNot
        | Op::Clz
        | Op::Ceil
        | Op::Floor
        | Op::Table(_)
        | Op::Tile { .. }
        | any!(Function | Choice)
        | Op::Cast { .. }
        | Op::Reshape { .. }
        | Op::Slice { .. }
        | Op::Pad { .. }
        | Op::Identity => Vec::new(),
    }
}
