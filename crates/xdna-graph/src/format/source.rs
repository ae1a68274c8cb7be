//! A graph as a file states it: unchecked, and with parameters still held as operands.

use bytes::Bytes;

use crate::error::{Result, refusal, require};
use crate::limits::{MAX_NAME_BYTES, MAX_OPERATORS};
use crate::{DType, Quoted};

/// What a declared value holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Element {
    Tensor(DType),
    /// A list of 64-bit integers, known at compile time.
    Shape,
    /// A type that we do not run, by its name.
    Other(String),
}

/// The shape of a tensor whose rank is not known.
pub(super) const UNRANKED: [i64; 1] = [i64::MIN];

/// A tensor or a shape.
#[derive(Clone, Debug)]
pub(super) struct Declaration {
    pub name: String,
    pub element: Element,
    /// Negative for a dimension that is not known, or [`UNRANKED`].
    pub shape: Vec<i64>,
    /// A constant's bytes as [`packed`](super::constants::packed) gives them, perhaps with padding after them.
    pub data: Bytes,
}

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Attribute {
    /// An integer or a truth value, which is 0 or 1.
    Integer(i64),
    Integers(Vec<i64>),
    /// A case of an enumeration, or a type, as TOSA spells it.
    Word(String),
    /// One element of the operand's type, perhaps with padding after it.
    Element(Bytes),
}

/// An operator. Its operands and result index [`Source::declarations`].
#[derive(Clone, Debug)]
pub(super) struct Statement {
    /// TOSA's name for the operator.
    pub op: String,
    pub attributes: Vec<(&'static str, Attribute)>,
    pub operands: Vec<usize>,
    pub result: usize,
    /// Where it stands in a text file.
    pub line: Option<usize>,
}

/// The single block of a graph.
#[derive(Clone, Debug, Default)]
pub(super) struct Source {
    pub declarations: Vec<Declaration>,
    pub statements: Vec<Statement>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

impl Source {
    /// Adds a declaration, and returns its index.
    pub fn declare(&mut self, declaration: Declaration) -> usize {
        self.declarations.push(declaration);
        self.declarations.len() - 1
    }
}

/// Holds a count of operators, tensors, inputs or outputs to the limit.
pub(super) fn check_count(what: &str, count: usize) -> Result<()> {
    require!(
        count <= MAX_OPERATORS,
        TooLarge,
        "the graph has more {what} than the limit of {MAX_OPERATORS}; split the model"
    );
    Ok(())
}

/// The text of a name, if it is within the limit.
pub(super) fn checked_name(name: &[u8]) -> Result<&str> {
    require!(
        name.len() <= MAX_NAME_BYTES,
        TooLarge,
        "the name {} is past the limit of {MAX_NAME_BYTES} bytes; shorten it",
        Quoted(&String::from_utf8_lossy(&name[..MAX_NAME_BYTES]))
    );
    str::from_utf8(name).map_err(|_| refusal!(Invalid, "a name is not UTF-8"))
}

/// How an attribute is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Flag,
    Integer,
    Integers,
    Type,
    /// An enumeration whose cases are numbered from 1.
    Cases(&'static [&'static str]),
    Element,
}

/// An operator's attributes, in the order of the fields of its table in TOSA's schema.
pub(super) fn attributes_of(op: &str) -> &'static [(&'static str, Kind)] {
    const KERNEL: (&str, Kind) = ("kernel", Kind::Integers);
    const STRIDE: (&str, Kind) = ("stride", Kind::Integers);
    const PAD: (&str, Kind) = ("pad", Kind::Integers);
    const ACCUMULATOR: (&str, Kind) = ("acc_type", Kind::Type);
    const AXIS: (&str, Kind) = ("axis", Kind::Integer);
    const NAN: (&str, Kind) = ("nan_mode", Kind::Cases(&["PROPAGATE", "IGNORE"]));
    const UNSIGNED: (&str, Kind) = ("input_unsigned", Kind::Flag);
    const LOCAL_BOUND: (&str, Kind) = ("local_bound", Kind::Flag);
    match op {
        "AVG_POOL2D" => &[KERNEL, STRIDE, PAD, ACCUMULATOR],
        "CONV2D" | "DEPTHWISE_CONV2D" | "CONV3D" => {
            &[PAD, STRIDE, ("dilation", Kind::Integers), LOCAL_BOUND, ACCUMULATOR]
        }
        "TRANSPOSE_CONV2D" => &[("out_pad", Kind::Integers), STRIDE, LOCAL_BOUND, ACCUMULATOR],
        "ARITHMETIC_RIGHT_SHIFT" => &[("round", Kind::Flag)],
        "RESIZE" => &[("mode", Kind::Cases(&["NEAREST_NEIGHBOR", "BILINEAR"]))],
        "MAX_POOL2D" => &[KERNEL, STRIDE, PAD, NAN],
        "CLAMP" => &[("min_val", Kind::Element), ("max_val", Kind::Element), NAN],
        "MAXIMUM" | "MINIMUM" => &[NAN],
        "REDUCE_MAX" | "REDUCE_MIN" | "ARGMAX" => &[AXIS, NAN],
        "REDUCE_SUM" | "REDUCE_PRODUCT" | "REDUCE_ALL" | "REDUCE_ANY" => &[AXIS],
        "CONCAT" | "REVERSE" => &[AXIS],
        "TRANSPOSE" => &[("perms", Kind::Integers)],
        "CAST" => &[UNSIGNED],
        "RESCALE" => &[
            ("scale32", Kind::Flag),
            ("rounding_mode", Kind::Cases(&["SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"])),
            ("per_channel", Kind::Flag),
            UNSIGNED,
            ("output_unsigned", Kind::Flag),
        ],
        _ => &[],
    }
}

/// Whether an operator is in the table. Readers cannot make sense of the attributes of another.
pub(super) fn is_supported(op: &str) -> bool {
    matches!(op, "CONST" | "CONST_SHAPE") || crate::Operator::named(op).is_some()
}

/// The refusal of an operator that is not, which names its result.
pub(super) fn unsupported(op: &str, result: &str) -> crate::Error {
    crate::admit::unknown_operator(op).within(format_args!("{op} {}", Quoted(result)))
}
