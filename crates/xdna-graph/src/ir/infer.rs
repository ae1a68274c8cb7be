//! Each operator's result type, and the `ERROR_IF` rules of TOSA 1.0 that guard it.

use super::graph::checked_byte_len;
use super::shapes::result_shape;
use super::{DType, Op, Rescale, RescaleMode, Tensor};
use crate::any;
use crate::error::{Result, require};

/// The type and shape of the result of `op`.
pub(super) fn infer(op: &Op, operands: &[&Tensor]) -> Result<(DType, Vec<usize>)> {
    let arity = op.arity().unwrap_or(operands.len().max(1));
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
        Op::Conv2d(conv)
        | Op::DepthwiseConv2d(conv)
        | Op::Conv3d { conv, .. }
        | Op::TransposeConv2d { conv, .. } => {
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
        Op::Compare(_) => return Ok(DType::Bool),
        Op::ArgMax { .. } => return Ok(DType::Int32),
        Op::Table(ref entries) => {
            let (length, to) =
                if dtype == DType::Int16 { (513, DType::Int32) } else { (256, DType::Int8) };
            require!(
                entries.len() == length
                    && entries.iter().all(|&x| dtype.round(x.into()) == x.into()),
                Invalid,
                "the table for {first} must be {dtype}[{length}]"
            );
            return Ok(to);
        }
        Op::Resize(resize) if resize.bilinear && dtype == DType::Int8 => return Ok(DType::Int32),
        Op::Resize(resize) if resize.bilinear && dtype == DType::Int16 => return Ok(DType::Int48),
        Op::Select => {
            let (set, clear) = (operands[1], operands[2]);
            require!(dtype == DType::Bool, Invalid, "the condition {first} must be BOOL");
            require!(set.dtype == clear.dtype, Invalid, "{set} and {clear} differ in type");
            return Ok(set.dtype);
        }
        Op::Gather | Op::Scatter => {
            let (indices, new) = (operands[1], operands.get(2).unwrap_or(&first));
            require!(indices.dtype == DType::Int32, Invalid, "the indices {indices} must be INT32");
            require!(new.dtype == dtype, Invalid, "{first} and {new} differ in type");
        }
        Op::MaxPool2d { .. } | Op::ReduceSum { .. } | Op::ReduceProduct { .. } => {}
        Op::Add | Op::Sub | Op::Maximum(_) | Op::Minimum(_) | Op::IntDiv | Op::Pow => {}
        Op::Bitwise(_) | Op::Logical(_) | Op::Shift(_) | Op::BitwiseNot | Op::LogicalNot => {}
        Op::Abs | Op::Clz | Op::Ceil | Op::Floor | any!(Function | Extreme | Resampling) => {}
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
    let RescaleMode { scale16, double_round, input_unsigned, output_unsigned } = rescale.mode;
    require!(scale16 || input.dtype != DType::Int48, Invalid, "INT48 needs scale32 to be false");
    require!(!(scale16 && double_round), Invalid, "DOUBLE_ROUND needs scale32");
    let is_narrow = input.dtype.size() <= 2 && rescale.to.size() <= 2;
    require!(
        !(input_unsigned || output_unsigned) || is_narrow && input_unsigned != output_unsigned,
        Invalid,
        "only one side may be unsigned, and only between types of 8 or 16 bits"
    );
    for (name, value, dtype, is_unsigned) in [
        ("input_zp", rescale.input_zp, input.dtype, input_unsigned),
        ("output_zp", rescale.output_zp, rescale.to, output_unsigned),
    ] {
        if is_unsigned {
            let fits = value == 0 || value == 1 << 15 && dtype == DType::Int16;
            let fits = fits || dtype == DType::Int8 && u8::try_from(value).is_ok();
            require!(fits, Invalid, "{name} is {value}, which an unsigned {dtype} may not have");
        } else {
            zero_point(name, value, dtype)?;
        }
    }
    let (multipliers, shifts) = (rescale.multipliers.len(), rescale.shifts.len());
    require!(
        multipliers == shifts && (shifts == 1 || input.shape.last() == Some(&shifts)),
        Invalid,
        "{multipliers} multipliers and {shifts} shifts do not match the last axis of {input}"
    );
    for (&multiplier, &shift) in rescale.multipliers.iter().zip(&rescale.shifts) {
        require!(multiplier >= 0, Invalid, "the multiplier {multiplier} is negative");
        require!(!scale16 || multiplier < 1 << 15, Invalid, "{multiplier} does not fit 16 bits");
        require!((2..=62).contains(&shift), Invalid, "the shift {shift} is outside 2 to 62");
    }
    Ok(())
}
