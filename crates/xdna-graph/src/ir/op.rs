//! Operators, with every compile-time operand resolved into a field.

use super::{
    Class, Comparison, Conv2d, DType, Depth, Logic, NanMode, Rescale, Resize, Shift, Window,
};
use crate::any;

/// An operator of TOSA 1.0. Each has one result, and one operand unless it says otherwise.
///
/// The operands of an elementwise operator have the same rank, and a dimension of 1 in
/// any is broadcast.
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
    /// The same with weights `[KH, KW, C, M]`: each channel alone gives `M` of `[N, OH, OW, C * M]`.
    DepthwiseConv2d(Conv2d),
    /// A CONV2D with one more axis before the height, in the input, the weights and the output.
    Conv3d {
        /// That axis.
        depth: Depth,
        /// The rest.
        conv: Conv2d,
    },
    /// A CONV2D's operands. Each pixel adds its product with the whole kernel to the output, a
    /// stride further on than its neighbour.
    TransposeConv2d {
        /// What is added to the output's top, bottom, left and right, or cut from it.
        out_pad: [i64; 4],
        /// It has no padding and no dilation.
        conv: Conv2d,
    },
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
    /// The quotient of two operands, rounded towards zero. TOSA leaves a divisor of 0 open; we
    /// give 0.
    IntDiv,
    /// The first operand to the power of the second. TOSA leaves a negative base open; we give its
    /// integer powers, and otherwise NaN.
    Pow,
    /// Compares two operands, and gives BOOL.
    Compare(Comparison),
    /// Combines the bits of two integers.
    Bitwise(Logic),
    /// Combines two BOOLs.
    Logical(Logic),
    /// Shifts the first operand by the second.
    Shift(Shift),
    /// Inverts each bit.
    BitwiseNot,
    /// Inverts a BOOL.
    LogicalNot,
    /// The number of leading zero bits.
    Clz,
    /// Looks an INT8 up in 256 entries, or interpolates an INT16 in 513, to an INT32 with 7 more bits.
    Table(Vec<i16>),
    /// Rounds up.
    Ceil,
    /// Rounds down.
    Floor,
    /// The natural logarithm.
    Log,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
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
    /// The minimum, likewise.
    ReduceMin {
        /// The axis.
        axis: usize,
        /// What NaN does.
        nan: NanMode,
    },
    /// The product, likewise.
    ReduceProduct {
        /// The axis.
        axis: usize,
    },
    /// Whether every BOOL along an axis is set, likewise.
    ReduceAll {
        /// The axis.
        axis: usize,
    },
    /// Whether any is.
    ReduceAny {
        /// The axis.
        axis: usize,
    },
    /// The INT32 index of the first maximum along an axis, which goes.
    ArgMax {
        /// The axis.
        axis: usize,
        /// What NaN does.
        nan: NanMode,
    },
    /// The second operand where the first is set, and otherwise the third.
    Select,
    /// The rows of `[N, K, C]` that indices `[N, W]` name, as `[N, W, C]`. An index out of range,
    /// which TOSA leaves open, gives zeros.
    Gather,
    /// `[N, K, C]`, with the rows that indices `[N, W]` name taken from `[N, W, C]`. An index out of
    /// range is passed over, and of equal ones the last counts.
    Scatter,
    /// Samples `[N, H, W, C]` at another scale.
    Resize(Resize),
    /// Turns an axis round.
    Reverse {
        /// The axis.
        axis: usize,
    },
    /// Repeats the whole operand.
    Tile {
        /// How often, on each axis.
        multiples: Vec<usize>,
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
    /// The operators that a name alone states.
    pub const PLAIN: &[Self] = &[
        Self::Add,
        Self::Sub,
        Self::IntDiv,
        Self::Pow,
        Self::Compare(Comparison::Equal),
        Self::Compare(Comparison::Greater),
        Self::Compare(Comparison::GreaterEqual),
        Self::Bitwise(Logic::And),
        Self::Bitwise(Logic::Or),
        Self::Bitwise(Logic::Xor),
        Self::Logical(Logic::And),
        Self::Logical(Logic::Or),
        Self::Logical(Logic::Xor),
        Self::Shift(Shift::Left),
        Self::Shift(Shift::LogicalRight),
        Self::BitwiseNot,
        Self::LogicalNot,
        Self::Clz,
        Self::Ceil,
        Self::Floor,
        Self::Log,
        Self::Sin,
        Self::Cos,
        Self::Abs,
        Self::Exp,
        Self::Reciprocal,
        Self::Rsqrt,
        Self::Erf,
        Self::Tanh,
        Self::Sigmoid,
        Self::Select,
        Self::Gather,
        Self::Scatter,
        Self::Identity,
    ];

    /// The one of [`Self::PLAIN`] that TOSA calls `name`.
    pub fn plain(name: &str) -> Option<Self> {
        Self::PLAIN.iter().find(|op| op.name() == name).cloned()
    }

    /// TOSA's name for the operator.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::MatMul { .. } => "MATMUL",
            Self::Conv2d(_) => "CONV2D",
            Self::DepthwiseConv2d(_) => "DEPTHWISE_CONV2D",
            Self::Conv3d { .. } => "CONV3D",
            Self::TransposeConv2d { .. } => "TRANSPOSE_CONV2D",
            Self::MaxPool2d { .. } => "MAX_POOL2D",
            Self::AvgPool2d { .. } => "AVG_POOL2D",
            Self::Add => "ADD",
            Self::Sub => "SUB",
            Self::Mul { .. } => "MUL",
            Self::Maximum(_) => "MAXIMUM",
            Self::Minimum(_) => "MINIMUM",
            Self::IntDiv => "INTDIV",
            Self::Pow => "POW",
            Self::Compare(Comparison::Equal) => "EQUAL",
            Self::Compare(Comparison::Greater) => "GREATER",
            Self::Compare(Comparison::GreaterEqual) => "GREATER_EQUAL",
            Self::Bitwise(Logic::And) => "BITWISE_AND",
            Self::Bitwise(Logic::Or) => "BITWISE_OR",
            Self::Bitwise(Logic::Xor) => "BITWISE_XOR",
            Self::Logical(Logic::And) => "LOGICAL_AND",
            Self::Logical(Logic::Or) => "LOGICAL_OR",
            Self::Logical(Logic::Xor) => "LOGICAL_XOR",
            Self::Shift(Shift::Left) => "LOGICAL_LEFT_SHIFT",
            Self::Shift(Shift::LogicalRight) => "LOGICAL_RIGHT_SHIFT",
            Self::Shift(Shift::ArithmeticRight { .. }) => "ARITHMETIC_RIGHT_SHIFT",
            Self::BitwiseNot => "BITWISE_NOT",
            Self::LogicalNot => "LOGICAL_NOT",
            Self::Clz => "CLZ",
            Self::Table(_) => "TABLE",
            Self::Ceil => "CEIL",
            Self::Floor => "FLOOR",
            Self::Log => "LOG",
            Self::Sin => "SIN",
            Self::Cos => "COS",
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
            Self::ReduceMin { .. } => "REDUCE_MIN",
            Self::ReduceProduct { .. } => "REDUCE_PRODUCT",
            Self::ReduceAll { .. } => "REDUCE_ALL",
            Self::ReduceAny { .. } => "REDUCE_ANY",
            Self::ArgMax { .. } => "ARGMAX",
            Self::Select => "SELECT",
            Self::Gather => "GATHER",
            Self::Scatter => "SCATTER",
            Self::Resize(_) => "RESIZE",
            Self::Reverse { .. } => "REVERSE",
            Self::Tile { .. } => "TILE",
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
            any!(Choice) => Class::Choice,
            any!(Resampling) => Class::Resampling,
        }
    }

    /// The number of its data operands. `None` for a CONCAT, which takes any.
    pub const fn arity(&self) -> Option<usize> {
        match self {
            Self::Concat { .. } => None,
            any!(Convolution) | Self::Select | Self::Scatter => Some(3),
            any!(Binary) | Self::MatMul { .. } | Self::Gather => Some(2),
            any!(Pool | Reduction | Unary | Resampling) | Self::Identity => Some(1),
            Self::Transpose { .. } | Self::Reshape { .. } | Self::Slice { .. } => Some(1),
            Self::Pad { .. } | Self::Reverse { .. } | Self::Tile { .. } => Some(1),
        }
    }

    /// The attributes that all four convolutions have.
    pub const fn convolution(&self) -> Option<&Conv2d> {
        match self {
            Self::Conv2d(conv) | Self::DepthwiseConv2d(conv) => Some(conv),
            Self::Conv3d { conv, .. } | Self::TransposeConv2d { conv, .. } => Some(conv),
            Self::MatMul { .. } | any!(Pool | Reduction | Unary | Binary) => None,
            any!(Movement | Choice | Resampling) => None,
        }
    }

    /// The axis of a reduction.
    pub const fn reduced_axis(&self) -> Option<usize> {
        match *self {
            Self::ReduceSum { axis } | Self::ReduceProduct { axis } => Some(axis),
            Self::ReduceAll { axis } | Self::ReduceAny { axis } => Some(axis),
            Self::ReduceMax { axis, .. } | Self::ReduceMin { axis, .. } => Some(axis),
            Self::ArgMax { axis, .. } => Some(axis),
            any!(Product | Pool | Unary | Binary | Movement | Choice | Resampling) => None,
        }
    }

    /// The terms in each result of a product whose second operand has this shape.
    pub fn product_terms(&self, second: &[usize]) -> Option<usize> {
        match self {
            Self::MatMul { .. } => Some(second[1]),
            Self::DepthwiseConv2d(_) => Some(second[0] * second[1]),
            Self::Conv2d(_) | Self::Conv3d { .. } | Self::TransposeConv2d { .. } => {
                Some(second[1..].iter().product())
            }
            any!(Pool | Reduction | Unary | Binary | Movement | Choice | Resampling) => None,
        }
    }

    /// Whether the backend multiplies block-float parts of the operands, for a result of this type and
    /// shape and a second operand of that shape. The compiler and the audit share this rule, which
    /// may change in any release.
    #[doc(hidden)]
    pub fn multiplies_parts(&self, dtype: DType, result: &[usize], second: &[usize]) -> bool {
        /// The bound is proved for these.
        const TERMS: std::ops::RangeInclusive<usize> = 257..=1 << 18;
        /// Among other layers, less work than this does not repay restarting the cores twice.
        const LEAST_SIDE: usize = 256;
        const LEAST_MACS: usize = 1 << 30;
        let (Self::Conv2d(conv), &[columns, 1, 1, terms]) = (self, second) else { return false };
        let rows = result.iter().product::<usize>() / columns;
        (dtype, conv.local_bound, conv.stride, conv.pad) == (DType::Bf16, false, [1; 2], [0; 4])
            && TERMS.contains(&terms)
            && rows.min(columns) >= LEAST_SIDE
            && (rows * columns).saturating_mul(terms) >= LEAST_MACS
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
