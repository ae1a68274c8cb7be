//! Operators, with every compile-time operand resolved into a field.

use super::{Class, DType};
use crate::any;

/// What a comparison does with NaN. Integers ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NanMode {
    /// Any NaN operand gives NaN.
    #[default]
    Propagate,
    /// A NaN operand loses to a number.
    Ignore,
}

/// The sliding window of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Height and width.
    pub kernel: [usize; 2],
    /// Vertical and horizontal step.
    pub stride: [usize; 2],
    /// Top, bottom, left and right. Padding takes no part in the maximum or the average.
    pub pad: [usize; 4],
}

/// The attributes of a CONV2D.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv2d {
    /// Top, bottom, left and right. Padding adds nothing to the sum.
    pub pad: [usize; 4],
    /// Vertical and horizontal step.
    pub stride: [usize; 2],
    /// Vertical and horizontal distance between taps.
    pub dilation: [usize; 2],
    /// Subtracted from each input; 0 unless INT8.
    pub input_zp: i32,
    /// Subtracted from each weight; 0 unless INT8.
    pub weight_zp: i32,
    /// The narrowest type in which the sum may be kept.
    pub accumulator: DType,
    /// Whether the error bound follows each window's inputs, or the largest input of all.
    pub local_bound: bool,
}

impl Conv2d {
    /// Unit stride and dilation, with no padding and no zero points.
    pub const fn plain(accumulator: DType) -> Self {
        Self {
            pad: [0; 4],
            stride: [1; 2],
            dilation: [1; 2],
            input_zp: 0,
            weight_zp: 0,
            accumulator,
            local_bound: true,
        }
    }
}

/// A signed RESCALE with a 32-bit scale and single rounding:
/// `saturate((((x - input_zp) * multiplier + (1 << (shift - 1))) >> shift) + output_zp)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rescale {
    /// One for the tensor, or one for each index of the last axis. None is negative.
    pub multipliers: Vec<i32>,
    /// As many as there are multipliers, each from 2 to 62.
    pub shifts: Vec<u8>,
    /// 0 unless the input is INT8.
    pub input_zp: i32,
    /// 0 unless the output is INT8.
    pub output_zp: i32,
    /// The output's type.
    pub to: DType,
}

/// An operator of TOSA 1.0. Each has one result, and one operand unless it says otherwise.
///
/// The two operands of an elementwise operator have the same rank, and a dimension of 1 in
/// either is broadcast.
///
/// It is exhaustive on purpose: match it with no wildcard, so that a new operator is a compile
/// error wherever it needs a decision. [`any!`] names a whole [`Class`] in a pattern.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// `[N, H, C] x [N, C, W] -> [N, H, W]`.
    MatMul {
        /// Subtracted from the first operand; 0 unless INT8.
        a_zp: i32,
        /// Subtracted from the second operand; 0 unless INT8.
        b_zp: i32,
        /// The output's type.
        to: DType,
    },
    /// Input `[N, IH, IW, IC]`, weights `[OC, KH, KW, IC]` and bias `[OC]` or `[1]` give
    /// `[N, OH, OW, OC]`, of the bias's type.
    Conv2d(Conv2d),
    /// The maximum of each window of `[N, H, W, C]`.
    MaxPool2d {
        /// The window.
        window: Window,
        /// What NaN does.
        nan: NanMode,
    },
    /// The average of each window of `[N, H, W, C]`, over the elements that are not padding.
    AvgPool2d {
        /// The window.
        window: Window,
        /// Subtracted from each input; 0 unless INT8.
        input_zp: i32,
        /// Added to each output; 0 unless INT8.
        output_zp: i32,
        /// The narrowest type in which the sum may be kept.
        accumulator: DType,
    },
    /// The sum of two operands.
    Add,
    /// The first operand less the second.
    Sub,
    /// The product of two operands. Integers give INT32: the low 32 bits of the product, after
    /// a right shift that rounds halves up.
    Mul {
        /// At most 63, and 0 unless the operands are INT32.
        shift: u8,
    },
    /// The larger of two operands.
    Maximum(NanMode),
    /// The smaller of two operands.
    Minimum(NanMode),
    /// The magnitude.
    Abs,
    /// `-(x - input_zp) + output_zp`, saturated for integers.
    Negate {
        /// 0 unless INT8.
        input_zp: i32,
        /// 0 unless INT8.
        output_zp: i32,
    },
    /// Limits each element to a range. An ignored NaN becomes `min`.
    Clamp {
        /// The lower bound, which the operand's type holds exactly.
        min: f64,
        /// The upper bound, which the operand's type holds exactly.
        max: f64,
        /// What NaN does.
        nan: NanMode,
    },
    /// `e^x`.
    Exp,
    /// `1 / x`.
    Reciprocal,
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// The error function.
    Erf,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The sum along an axis, which stays as a dimension of 1.
    ReduceSum {
        /// The axis.
        axis: usize,
    },
    /// The maximum along an axis, which stays as a dimension of 1.
    ReduceMax {
        /// The axis.
        axis: usize,
        /// What NaN does.
        nan: NanMode,
    },
    /// Reorders the axes.
    Transpose {
        /// For each axis of the output, the input's axis.
        perms: Vec<usize>,
    },
    /// The same bytes under another shape.
    Reshape {
        /// The output's shape.
        shape: Vec<usize>,
    },
    /// A box cut from the operand.
    Slice {
        /// The box's first index on each axis.
        start: Vec<usize>,
        /// The output's shape.
        size: Vec<usize>,
    },
    /// Any number of operands, joined along an axis.
    Concat {
        /// The axis.
        axis: usize,
    },
    /// The operand inside a border.
    Pad {
        /// The elements before and after, on each axis.
        padding: Vec<[usize; 2]>,
        /// The border's element, as [`DType::encode`] gives it.
        bits: u32,
    },
    /// Converts to another type as [`DType::encode`] does, except that one integer type narrows
    /// to another by dropping the high bits.
    Cast {
        /// The output's type.
        to: DType,
    },
    /// Scales integers.
    Rescale(Rescale),
    /// A copy.
    Identity,
}

impl Op {
    /// TOSA's name for the operator.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::MatMul { .. } => "MATMUL",
            Self::Conv2d(_) => "CONV2D",
            Self::MaxPool2d { .. } => "MAX_POOL2D",
            Self::AvgPool2d { .. } => "AVG_POOL2D",
            Self::Add => "ADD",
            Self::Sub => "SUB",
            Self::Mul { .. } => "MUL",
            Self::Maximum(_) => "MAXIMUM",
            Self::Minimum(_) => "MINIMUM",
            Self::Abs => "ABS",
            Self::Negate { .. } => "NEGATE",
            Self::Clamp { .. } => "CLAMP",
            Self::Exp => "EXP",
            Self::Reciprocal => "RECIPROCAL",
            Self::Rsqrt => "RSQRT",
            Self::Erf => "ERF",
            Self::Tanh => "TANH",
            Self::Sigmoid => "SIGMOID",
            Self::ReduceSum { .. } => "REDUCE_SUM",
            Self::ReduceMax { .. } => "REDUCE_MAX",
            Self::Transpose { .. } => "TRANSPOSE",
            Self::Reshape { .. } => "RESHAPE",
            Self::Slice { .. } => "SLICE",
            Self::Concat { .. } => "CONCAT",
            Self::Pad { .. } => "PAD",
            Self::Cast { .. } => "CAST",
            Self::Rescale(_) => "RESCALE",
            Self::Identity => "IDENTITY",
        }
    }

    /// The kind of work that the operator does.
    pub const fn class(&self) -> Class {
        match self {
            any!(Product) => Class::Product,
            any!(Pool) => Class::Pool,
            any!(Reduction) => Class::Reduction,
            any!(Unary) => Class::Unary,
            any!(Binary) => Class::Binary,
            any!(Movement) => Class::Movement,
        }
    }

    /// Whether this is an elementwise operator of two operands.
    pub const fn is_binary(&self) -> bool {
        matches!(self.class(), Class::Binary)
    }

    /// Whether the operator only moves elements, and computes nothing.
    pub const fn is_movement(&self) -> bool {
        matches!(self.class(), Class::Movement)
    }
}
