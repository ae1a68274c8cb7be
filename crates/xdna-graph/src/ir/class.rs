//! The classes of operators.

/// The kind of work that an [`Op`](crate::Op) does. Each operator has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Each result is a sum of products of two operands.
    Product,
    /// Each result combines a window of an image.
    Pool,
    /// Each result combines the elements along an axis.
    Reduction,
    /// Each result is a function of the operand's element at the same place.
    Unary,
    /// The same, of two operands that broadcast.
    Binary,
    /// Elements move, and none is computed.
    Movement,
    /// The same, where another operand says which.
    Choice,
    /// Each result is a blend of neighbouring pixels.
    Resampling,
}

/// The pattern of every [`Op`](crate::Op) in these [`Class`]es: the one list of their members.
///
/// Use it where a wildcard would go, for the classes that a `match` treats as a whole or never
/// sees. A new operator of any other class then fails to compile there. Three parts of classes have names
/// too: `Convolution`, `Extreme` (the reductions that pick an element) and `Function` (the unary
/// operators that need not be correctly rounded).
///
/// ```
/// use xdna_graph::{Op, any};
///
/// fn is_pool(op: &Op) -> bool {
///     match op {
///         Op::MaxPool2d { .. } | Op::AvgPool2d { .. } => true,
///         any!(Product | Reduction | Unary | Binary | Movement | Choice | Resampling) => false,
///     }
/// }
/// assert!(!is_pool(&Op::Exp));
/// ```
#[macro_export]
macro_rules! any {
    (Product) => { $crate::Op::MatMul { .. } | $crate::any!(Convolution) };
    (Convolution) => {
        $crate::Op::Conv2d(_)
            | $crate::Op::DepthwiseConv2d(_)
            | $crate::Op::Conv3d { .. }
            | $crate::Op::TransposeConv2d { .. }
    };
    (Pool) => { $crate::Op::MaxPool2d { .. } | $crate::Op::AvgPool2d { .. } };
    (Reduction) => {
        $crate::Op::ReduceSum { .. }
            | $crate::Op::ReduceProduct { .. }
            | $crate::any!(Extreme)
            | $crate::Op::ArgMax { .. }
    };
    (Extreme) => {
        $crate::Op::ReduceMax { .. }
            | $crate::Op::ReduceMin { .. }
            | $crate::Op::ReduceAll { .. }
            | $crate::Op::ReduceAny { .. }
    };
    (Unary) => {
        $crate::Op::Abs
            | $crate::Op::Negate { .. }
            | $crate::Op::Clamp { .. }
            | $crate::Op::Ceil
            | $crate::Op::Floor
            | $crate::Op::Cast { .. }
            | $crate::Op::Rescale(_)
            | $crate::Op::Table(_)
            | $crate::Op::BitwiseNot
            | $crate::Op::LogicalNot
            | $crate::Op::Clz
            | $crate::any!(Function)
    };
    (Function) => {
        $crate::Op::Exp
            | $crate::Op::Log
            | $crate::Op::Reciprocal
            | $crate::Op::Rsqrt
            | $crate::Op::Erf
            | $crate::Op::Tanh
            | $crate::Op::Sigmoid
            | $crate::Op::Sin
            | $crate::Op::Cos
    };
    (Binary) => {
        $crate::Op::Add
            | $crate::Op::Sub
            | $crate::Op::Mul { .. }
            | $crate::Op::Maximum(_)
            | $crate::Op::Minimum(_)
            | $crate::Op::IntDiv
            | $crate::Op::Pow
            | $crate::Op::Compare(_)
            | $crate::Op::Bitwise(_)
            | $crate::Op::Logical(_)
            | $crate::Op::Shift(_)
    };
    (Movement) => {
        $crate::Op::Transpose { .. }
            | $crate::Op::Reshape { .. }
            | $crate::Op::Slice { .. }
            | $crate::Op::Concat { .. }
            | $crate::Op::Pad { .. }
            | $crate::Op::Reverse { .. }
            | $crate::Op::Tile { .. }
            | $crate::Op::Identity
    };
    (Choice) => { $crate::Op::Select | $crate::Op::Gather | $crate::Op::Scatter };
    (Resampling) => { $crate::Op::Resize(_) };
    ($first:ident $(| $more:ident)+) => { $crate::any!($first) $(| $crate::any!($more))+ };
}
