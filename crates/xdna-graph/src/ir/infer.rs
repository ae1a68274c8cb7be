//! Each operator's result type and shape, and the `ERROR_IF` rules of TOSA 1.0 that guard them.

use super::graph::checked_byte_len;
use super::{Conv2d, DType, Op, Rescale, Tensor, Window};
use crate::any;
use crate::error::{Result, refusal, require};
use crate::limits::{MAX_CONCAT_OPERANDS, MAX_WINDOW};

/// The type and shape of the result of `op`.
pub(super) fn infer(op: &Op, operands: &[&Tensor]) -> Result<(DType, Vec<usize>)> {
    let arity = match op {
        Op::Conv2d(_) => 3,
        Op::MatMul { .. } => 2,
        Op::Concat { .. } => operands.len().max(1),
        any!(Binary) => 2,
        any!(Pool | Reduction | Unary) => 1,
        Op::Transpose { .. } | Op::Reshape { .. } | Op::Slice { .. } | Op::Pad { .. } => 1,
        Op::Identity => 1,
    };
    require!(operands.len() == arity, Invalid, "takes {arity} operands, not {}", operands.len());
    let dtype = result_type(op, operands)?;
    let shape = result_shape(op, operands)?;
    checked_byte_len(dtype, &shape)?;
    Ok((dtype, shape))
}

fn result_type(op: &Op, operands: &[&Tensor]) -> Result<DType> {
    let first = operands[0];
    let dtype = first.dtype;
    if op.is_binary() || matches!(op, Op::Concat { .. }) {
        for other in operands {
            require!(other.dtype == dtype, Invalid, "{first} and {other} differ in type");
        }
    }
    match *op {
        Op::MatMul { a_zp, b_zp, to } => {
            zero_point("A_zp", a_zp, dtype)?;
            zero_point("B_zp", b_zp, operands[1].dtype)?;
            return Ok(to);
        }
        Op::Conv2d(conv) => {
            zero_point("input_zp", conv.input_zp, dtype)?;
            zero_point("weight_zp", conv.weight_zp, operands[1].dtype)?;
            return Ok(operands[2].dtype);
        }
        Op::AvgPool2d { input_zp, output_zp, .. } | Op::Negate { input_zp, output_zp } => {
            zero_point("input_zp", input_zp, dtype)?;
            zero_point("output_zp", output_zp, dtype)?;
        }
        Op::Mul { shift } => {
            let most = if dtype == DType::Int32 { 63 } else { 0 };
            require!(shift <= most, Invalid, "shift is {shift}; {dtype} allows at most {most}");
            return Ok(if dtype.is_float() { dtype } else { DType::Int32 });
        }
        Op::Clamp { min, max, .. } => {
            require!(min <= max, Invalid, "the bounds {min} and {max} are not in order");
            require!(
                dtype.round(min) == min && dtype.round(max) == max,
                Invalid,
                "{dtype} cannot hold the bounds {min} and {max}"
            );
        }
        Op::Cast { to } => return Ok(to),
        Op::Rescale(ref rescale) => {
            check_rescale(rescale, first)?;
            return Ok(rescale.to);
        }
        Op::MaxPool2d { .. } | Op::ReduceSum { .. } | Op::ReduceMax { .. } => {}
        Op::Add | Op::Sub | Op::Maximum(_) | Op::Minimum(_) | Op::Abs => {}
        Op::Exp | Op::Reciprocal | Op::Rsqrt | Op::Erf | Op::Tanh | Op::Sigmoid => {}
        any!(Movement) => {}
    }
    Ok(dtype)
}

fn zero_point(name: &str, value: i32, dtype: DType) -> Result<()> {
    if dtype == DType::Int8 {
        require!(i8::try_from(value).is_ok(), Invalid, "{name} is {value}, which is not an INT8");
    } else {
        require!(value == 0, Invalid, "{name} is {value}, but must be 0 for {dtype}");
    }
    Ok(())
}

fn check_rescale(rescale: &Rescale, input: &Tensor) -> Result<()> {
    require!(
        !input.dtype.is_float() && !rescale.to.is_float(),
        Unsupported,
        "{} -> {} is not supported (operand {input}); it scales integers, so use a MUL for floats",
        input.dtype,
        rescale.to
    );
    zero_point("input_zp", rescale.input_zp, input.dtype)?;
    zero_point("output_zp", rescale.output_zp, rescale.to)?;
    let (multipliers, shifts) = (rescale.multipliers.len(), rescale.shifts.len());
    require!(
        multipliers == shifts && (shifts == 1 || input.shape.last() == Some(&shifts)),
        Invalid,
        "{multipliers} multipliers and {shifts} shifts do not match the last axis of {input}"
    );
    for (&multiplier, &shift) in rescale.multipliers.iter().zip(&rescale.shifts) {
        require!(multiplier >= 0, Invalid, "the multiplier {multiplier} is negative");
        require!((2..=62).contains(&shift), Invalid, "the shift {shift} is outside 2 to 62");
    }
    Ok(())
}

fn result_shape(op: &Op, operands: &[&Tensor]) -> Result<Vec<usize>> {
    let first = operands[0];
    match op {
        Op::MatMul { .. } => {
            let ([batch, rows, depth], second) = (dimensions(first)?, operands[1]);
            let [other_batch, other_depth, columns] = dimensions(second)?;
            require!(
                (batch, depth) == (other_batch, other_depth),
                Invalid,
                "{first} and {second} are not [N, H, C] and [N, C, W]"
            );
            Ok(vec![batch, rows, columns])
        }
        Op::Conv2d(conv) => convolved(conv, first, operands[1], operands[2]),
        Op::MaxPool2d { window, .. } | Op::AvgPool2d { window, .. } => pooled(window, first),
        Op::ReduceSum { axis } | Op::ReduceMax { axis, .. } => with_extent(first, *axis, 1),
        Op::Transpose { perms } => {
            let rank = first.shape.len();
            require!(
                rank > 0 && perms.len() == rank && (0..rank).all(|axis| perms.contains(&axis)),
                Invalid,
                "{perms:?} is not a permutation of the axes of {first}"
            );
            Ok(perms.iter().map(|&axis| first.shape[axis]).collect())
        }
        Op::Reshape { shape } => {
            require!(
                checked_byte_len(first.dtype, shape)? == first.byte_len(),
                Invalid,
                "{shape:?} has a different number of elements from {first}"
            );
            Ok(shape.clone())
        }
        Op::Slice { start, size } => {
            one_for_each_axis("start", start.len(), first)?;
            one_for_each_axis("size", size.len(), first)?;
            let inside = |axis: usize| start[axis].saturating_add(size[axis]) <= first.shape[axis];
            require!(
                (0..size.len()).all(inside),
                Invalid,
                "start {start:?} and size {size:?} reach outside {first}"
            );
            Ok(size.clone())
        }
        Op::Concat { axis } => joined(operands, *axis),
        Op::Pad { padding, .. } => {
            one_for_each_axis("padding", padding.len(), first)?;
            let padded = |(extent, [before, after]): (&usize, &[usize; 2])| {
                extent.saturating_add(*before).saturating_add(*after)
            };
            Ok(first.shape.iter().zip(padding).map(padded).collect())
        }
        any!(Binary) => broadcast(first, operands[1]),
        any!(Unary) | Op::Identity => Ok(first.shape.clone()),
    }
}

fn dimensions<const RANK: usize>(tensor: &Tensor) -> Result<[usize; RANK]> {
    <[usize; RANK]>::try_from(tensor.shape.as_slice())
        .map_err(|_| refusal!(Invalid, "{tensor} must have rank {RANK}"))
}

fn one_for_each_axis(name: &str, entries: usize, tensor: &Tensor) -> Result<()> {
    require!(!tensor.shape.is_empty(), Invalid, "{tensor} must have rank 1 or more");
    require!(
        entries == tensor.shape.len(),
        Invalid,
        "{name} covers {entries} axes, which is not the rank of {tensor}"
    );
    Ok(())
}

fn with_extent(tensor: &Tensor, axis: usize, extent: usize) -> Result<Vec<usize>> {
    require!(axis < tensor.shape.len(), Invalid, "{tensor} has no axis {axis}");
    let mut shape = tensor.shape.clone();
    shape[axis] = extent;
    Ok(shape)
}

fn broadcast(a: &Tensor, b: &Tensor) -> Result<Vec<usize>> {
    require!(a.shape.len() == b.shape.len(), Invalid, "{a} and {b} differ in rank");
    let pairs = a.shape.iter().zip(&b.shape);
    require!(
        pairs.clone().all(|(&a, &b)| a == b || a == 1 || b == 1),
        Invalid,
        "{a} and {b} do not broadcast: dimensions must be equal, or 1"
    );
    Ok(pairs.map(|(&a, &b)| a.max(b)).collect())
}

fn joined(operands: &[&Tensor], axis: usize) -> Result<Vec<usize>> {
    require!(
        operands.len() <= MAX_CONCAT_OPERANDS,
        TooLarge,
        "{} operands are past the limit of {MAX_CONCAT_OPERANDS}; join them in groups",
        operands.len()
    );
    let first = operands[0];
    let across = with_extent(first, axis, 0)?;
    for other in operands {
        require!(
            with_extent(other, axis, 0)? == across,
            Invalid,
            "{first} and {other} differ on an axis other than {axis}"
        );
    }
    with_extent(first, axis, operands.iter().map(|operand| operand.shape[axis]).sum())
}

fn convolved(conv: &Conv2d, input: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Vec<usize>> {
    let [batch, height, width, channels] = dimensions(input)?;
    let [filters, kernel_height, kernel_width, weight_channels] = dimensions(weight)?;
    let [biases] = dimensions(bias)?;
    require!(channels == weight_channels, Invalid, "{input} and {weight} differ in channels");
    require!(
        biases == filters || biases == 1,
        Invalid,
        "the bias {bias} must have 1 or {filters} elements"
    );
    let window =
        Window { kernel: [kernel_height, kernel_width], stride: conv.stride, pad: conv.pad };
    let [rows, columns] = positions(&window, conv.dilation, [height, width])?;
    Ok(vec![batch, rows, columns, filters])
}

fn pooled(window: &Window, input: &Tensor) -> Result<Vec<usize>> {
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
