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
}

/// The pattern of every [`Op`](crate::Op) in these [`Class`]es: the one list of their members.
///
/// Use it where a wildcard would go, for the classes that a `match` treats as a whole or never
/// sees. A new operator of any other class then fails to compile there.
///
/// ```
/// use xdna_graph::{Op, any};
///
/// fn reduced_axis(op: &Op) -> Option<usize> {
///     match op {
///         Op::ReduceSum { axis } | Op::ReduceMax { axis, .. } => Some(*axis),
///         any!(Product | Pool | Unary | Binary | Movement) => None,
///     }
/// }
/// assert_eq!(reduced_axis(&Op::Exp), None);
/// ```
#[macro_export]
macro_rules! any {
    (Product) => { $crate::Op::MatMul { .. } | $crate::Op::Conv2d(_) };
    (Pool) => { $crate::Op::MaxPool2d { .. } | $crate::Op::AvgPool2d { .. } };
    (Reduction) => { $crate::Op::ReduceSum { .. } | $crate::Op::ReduceMax { .. } };
    (Unary) => {
        $crate::Op::Abs
            | $crate::Op::Negate { .. }
            | $crate::Op::Clamp { .. }
            | $crate::Op::Exp
            | $crate::Op::Reciprocal
            | $crate::Op::Rsqrt
            | $crate::Op::Erf
            | $crate::Op::Tanh
            | $crate::Op::Sigmoid
            | $crate::Op::Cast { .. }
            | $crate::Op::Rescale(_)
    };
    (Binary) => {
        $crate::Op::Add
            | $crate::Op::Sub
            | $crate::Op::Mul { .. }
            | $crate::Op::Maximum(_)
            | $crate::Op::Minimum(_)
    };
    (Movement) => {
        $crate::Op::Transpose { .. }
            | $crate::Op::Reshape { .. }
            | $crate::Op::Slice { .. }
            | $crate::Op::Concat { .. }
            | $crate::Op::Pad { .. }
            | $crate::Op::Identity
    };
    ($first:ident $(| $more:ident)+) => { $crate::any!($first) $(| $crate::any!($more))+ };
}
