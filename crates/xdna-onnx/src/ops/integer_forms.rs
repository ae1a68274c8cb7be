//! Operators that take quantised tensors with their scales. Each is its float operator between a
//! DequantizeLinear and a QuantizeLinear, which `quantised` then computes in integers.

use super::quantisation::{dequantise, quantise};
use super::{Operator, convolutions, find, one};
use crate::Element::Fp32;
use crate::call::Call;
use crate::emit::Tensor;
use crate::error::{Result, refusal, require};
use crate::{Attribute, Node};

const POOL: &str = "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides";

pub(super) const OPERATORS: &[Operator] = &[
    one("QLinearConv", convolution).attributes(convolutions::ATTRIBUTES),
    one("QLinearMatMul", |c| binary(c, "MatMul", [-2, -1])),
    one("com.microsoft.QGemm", gemm).attributes("alpha transA transB"),
    one("com.microsoft.QLinearAdd", |c| binary(c, "Add", [0; 2])),
    one("com.microsoft.QLinearAveragePool", |c| unary(c, "AveragePool")).attributes(POOL),
    one("com.microsoft.QLinearConcat", concat).attributes("axis"),
    one("com.microsoft.QLinearGlobalAveragePool", |c| unary(c, "GlobalAveragePool"))
        .attributes("channels_last"),
    one("com.microsoft.QLinearLeakyRelu", |c| unary(c, "LeakyRelu")).attributes("alpha"),
    one("com.microsoft.QLinearMul", |c| binary(c, "Mul", [0; 2])),
    one("com.microsoft.QLinearSigmoid", |c| unary(c, "Sigmoid")),
    one("com.microsoft.QLinearSoftmax", softmax).attributes("axis opset"),
];

/// Calls `lower` as a node whose only attribute is `axis`.
fn with_axis(
    c: &Call,
    axis: i64,
    inputs: [Option<&Tensor>; 3],
    lower: fn(&Call) -> Result<Tensor>,
) -> Result<Tensor> {
    let node = Node { attributes: vec![("axis".into(), Attribute::Int(axis))], ..Node::default() };
    lower(&Call { node: &node, ..c.on(inputs.map(Option::<&Tensor>::cloned)) })
}

/// The floats of the operand at `first`, which its scale and its zero point follow.
fn floats(c: &Call, first: usize, axis: i64) -> Result<Tensor> {
    let scale = c.cast(c.input(first + 1)?, Fp32)?;
    with_axis(c, axis, [c.optional(first), Some(&scale), c.optional(first + 2)], dequantise)
}

/// `x` by the scale at `first`, and the zero point after it. With none, it has the type of `like`.
fn bytes(c: &Call, x: &Tensor, first: usize, like: &Tensor) -> Result<Tensor> {
    with_axis(
        c,
        1,
        [Some(x), c.optional(first), Some(c.optional(first + 1).unwrap_or(&like.like(0.0)))],
        quantise,
    )
}

fn apply(c: &Call, name: &str, operands: Vec<Tensor>) -> Result<Tensor> {
    require!(!c.flag("channels_last", false)?, "channels_last is not supported");
    let results = find(name).map(|operator| operator.lower(&c.on(operands.into_iter().map(Some))));
    results
        .transpose()?
        .and_then(|mut results| results.pop())
        .ok_or_else(|| refusal!("{name} is not supported"))
}

fn unary(c: &Call, name: &str) -> Result<Tensor> {
    bytes(c, &apply(c, name, vec![floats(c, 0, 0)?])?, 3, c.x()?)
}

fn binary(c: &Call, name: &str, [a_axis, b_axis]: [i64; 2]) -> Result<Tensor> {
    bytes(c, &apply(c, name, vec![floats(c, 0, a_axis)?, floats(c, 3, b_axis)?])?, 6, c.x()?)
}

fn softmax(c: &Call) -> Result<Tensor> {
    unary(&Call { opset: c.int("opset", 13)?, ..c.clone() }, "Softmax")
}

fn concat(c: &Call) -> Result<Tensor> {
    let parts = (2..c.inputs.len()).step_by(3).map(|first| floats(c, first, 0));
    bytes(c, &apply(c, "Concat", parts.collect::<Result<_>>()?)?, 0, c.input(2)?)
}

/// The bias at `place`, whose unit is the product of both operands' scales.
fn bias(c: &Call, place: usize) -> Result<Option<Tensor>> {
    let unit = |bias| {
        let unit = c.mul(&c.cast(c.input(1)?, Fp32)?, &c.cast(c.input(4)?, Fp32)?)?;
        c.times(&c.mul(&c.cast(bias, Fp32)?, &unit)?, c.float("alpha", 1.0)?)
    };
    c.optional(place).map(unit).transpose()
}

fn convolution(c: &Call) -> Result<Tensor> {
    let operands = [floats(c, 0, 1)?, floats(c, 3, 0)?].into_iter().chain(bias(c, 8)?);
    bytes(c, &apply(c, "Conv", operands.collect())?, 6, c.x()?)
}

fn gemm(c: &Call) -> Result<Tensor> {
    let columns = i64::from(!c.flag("transB", false)?);
    let operands = [floats(c, 0, 0)?, floats(c, 3, columns)?].into_iter().chain(bias(c, 6)?);
    let result = apply(c, "Gemm", operands.collect())?;
    if c.optional(7).is_some() { bytes(c, &result, 7, c.x()?) } else { Ok(result) }
}
