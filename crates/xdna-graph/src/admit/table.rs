//! The one table of operators by types. Admission, the descriptors and the manual follow it.

use virtio_accel_tosa::Op as Code;

use crate::DType::{self, Bf16, Bool, Fp8E4M3, Fp8E5M2, Fp16, Fp32};
use crate::DType::{Int4, Int8, Int16, Int32, Int48};

/// Operand types, and the result types that each may give. No result type means "the same".
type Row = (&'static [DType], &'static [DType]);

/// An operator that the backend runs, with the types that it runs in.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    pub(crate) code: Code,
    rows: &'static [Row],
}

const fn operator(code: Code, rows: &'static [Row]) -> Operator {
    Operator { code, rows }
}

const SAME: &[DType] = &[];
const ANY: &[Row] = &[(&[Bool, Int8, Int16, Int32, Fp8E4M3, Fp8E5M2, Bf16, Fp16, Fp32], SAME)];
const NUMBERS: &[Row] = &[(&[Int8, Int16, Int32, Fp8E4M3, Fp8E5M2, Bf16, Fp16, Fp32], SAME)];
const FLOATS: &[Row] = &[(&[Bf16, Fp16, Fp32], SAME)];
const INTEGERS: &[Row] = &[(&[Int8, Int16, Int32], SAME)];
const WORDS: &[Row] = &[(&[Int32], SAME)];
const BOOLS: &[Row] = &[(&[Bool], SAME)];
const ARITHMETIC: &[Row] = &[(&[Int32, Bf16, Fp16, Fp32], SAME)];
const SIGNED: &[Row] = &[(&[Int8, Int16, Int32, Bf16, Fp16, Fp32], SAME)];
const COMPARISON: &[Row] = &[(&[Int32, Bf16, Fp16, Fp32], &[Bool])];
const PIXELS: &[DType] = &[Int8, Int16, Fp8E4M3, Fp8E5M2, Bf16, Fp16, Fp32];
const CONVOLUTION: &[Row] = &[
    (&[Int8], &[Int32]),
    (&[Int16], &[Int48]),
    (&[Fp8E4M3, Fp8E5M2], &[Fp16]),
    (&[Bf16, Fp16, Fp32], SAME),
];

/// Every operator that the backend runs, besides the constants. Each row is one of TOSA 1.0's.
pub const OPERATORS: &[Operator] = &[
    operator(
        Code::MATMUL,
        &[
            (&[Int8], &[Int32]),
            (&[Int16], &[Int48]),
            (&[Fp8E4M3, Fp8E5M2], &[Fp16]),
            (&[Fp16], &[Fp16, Fp32]),
            (&[Bf16, Fp32], &[Fp32]),
        ],
    ),
    operator(Code::CONV2D, CONVOLUTION),
    operator(Code::DEPTHWISE_CONV2D, CONVOLUTION),
    operator(Code::TRANSPOSE_CONV2D, CONVOLUTION),
    operator(Code::CONV3D, CONVOLUTION),
    operator(Code::MAX_POOL2D, &[(PIXELS, SAME)]),
    operator(Code::AVG_POOL2D, &[(PIXELS, SAME)]),
    operator(Code::ADD, ARITHMETIC),
    operator(Code::SUB, ARITHMETIC),
    operator(Code::MUL, &[(&[Int8, Int16], &[Int32]), (&[Int32, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::MAXIMUM, ARITHMETIC),
    operator(Code::MINIMUM, ARITHMETIC),
    operator(Code::ABS, ARITHMETIC),
    operator(Code::NEGATE, SIGNED),
    operator(Code::CLAMP, &[(&[Int8, Int16, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::INTDIV, WORDS),
    operator(Code::CLZ, WORDS),
    operator(Code::CEIL, FLOATS),
    operator(Code::FLOOR, FLOATS),
    operator(Code::EXP, FLOATS),
    operator(Code::LOG, FLOATS),
    operator(Code::POW, FLOATS),
    operator(Code::RECIPROCAL, FLOATS),
    operator(Code::RSQRT, FLOATS),
    operator(Code::ERF, FLOATS),
    operator(Code::TANH, FLOATS),
    operator(Code::SIGMOID, FLOATS),
    operator(Code::SIN, FLOATS),
    operator(Code::COS, FLOATS),
    operator(Code::TABLE, &[(&[Int8], SAME), (&[Int16], &[Int32])]),
    operator(Code::BITWISE_AND, INTEGERS),
    operator(Code::BITWISE_OR, INTEGERS),
    operator(Code::BITWISE_XOR, INTEGERS),
    operator(Code::BITWISE_NOT, INTEGERS),
    operator(Code::LOGICAL_LEFT_SHIFT, INTEGERS),
    operator(Code::LOGICAL_RIGHT_SHIFT, INTEGERS),
    operator(Code::ARITHMETIC_RIGHT_SHIFT, INTEGERS),
    operator(Code::LOGICAL_AND, BOOLS),
    operator(Code::LOGICAL_OR, BOOLS),
    operator(Code::LOGICAL_XOR, BOOLS),
    operator(Code::LOGICAL_NOT, BOOLS),
    operator(Code::EQUAL, COMPARISON),
    operator(Code::GREATER, COMPARISON),
    operator(Code::GREATER_EQUAL, COMPARISON),
    operator(Code::SELECT, &[(&[Bool, Int8, Int16, Int32, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::REDUCE_SUM, ARITHMETIC),
    operator(Code::REDUCE_PRODUCT, FLOATS),
    operator(Code::REDUCE_MAX, SIGNED),
    operator(Code::REDUCE_MIN, SIGNED),
    operator(Code::REDUCE_ALL, BOOLS),
    operator(Code::REDUCE_ANY, BOOLS),
    operator(Code::ARGMAX, &[(PIXELS, &[Int32])]),
    operator(Code::TRANSPOSE, ANY),
    operator(Code::RESHAPE, ANY),
    operator(Code::SLICE, ANY),
    operator(Code::CONCAT, ANY),
    operator(Code::PAD, ANY),
    operator(Code::REVERSE, ANY),
    operator(Code::TILE, ANY),
    operator(Code::GATHER, NUMBERS),
    operator(Code::SCATTER, NUMBERS),
    operator(
        Code::RESIZE,
        &[(&[Int8], &[Int8, Int32]), (&[Int16], &[Int16, Int48]), (&[Bf16, Fp16, Fp32], SAME)],
    ),
    operator(
        Code::IDENTITY,
        &[(&[Bool, Int4, Int8, Int16, Int32, Int48, Fp8E4M3, Fp8E5M2, Bf16, Fp16, Fp32], SAME)],
    ),
    operator(
        Code::CAST,
        &[
            (&[Bool], &[Int8, Int16, Int32]),
            (&[Int8], &[Bool, Int16, Int32, Bf16, Fp16, Fp32]),
            (&[Int16], &[Bool, Int8, Int32, Bf16, Fp16, Fp32]),
            (&[Int32], &[Bool, Int8, Int16, Bf16, Fp16, Fp32]),
            (&[Fp8E4M3, Fp8E5M2], &[Bf16, Fp16, Fp32]),
            (&[Bf16, Fp16], &[Int8, Int16, Int32, Fp8E4M3, Fp8E5M2, Fp32]),
            (&[Fp32], &[Int8, Int16, Int32, Fp8E4M3, Fp8E5M2, Bf16, Fp16]),
        ],
    ),
    operator(Code::RESCALE, &[(&[Int8, Int16, Int32, Int48], &[Int8, Int16, Int32])]),
];

impl Operator {
    /// The table's entry for the operator that TOSA calls `name`.
    pub fn named(name: &str) -> Option<&'static Self> {
        OPERATORS.iter().find(|operator| operator.name() == name)
    }

    /// TOSA's name for the operator.
    pub fn name(&self) -> &'static str {
        self.code.name().unwrap_or_default()
    }

    /// Each pair of operand type and result type.
    pub fn signatures(&self) -> impl Iterator<Item = (DType, DType)> + use<> {
        self.rows.iter().flat_map(|&(operands, results)| {
            operands.iter().flat_map(move |operand| {
                let results =
                    if results.is_empty() { std::slice::from_ref(operand) } else { results };
                results.iter().map(move |&result| (*operand, result))
            })
        })
    }

    /// The signatures in words, such as `INT8 -> INT32; BF16, FP32`.
    pub fn types(&self) -> String {
        let list = |types: &[DType]| types.iter().map(|t| t.name()).collect::<Vec<_>>().join(", ");
        let row = |&(operands, results): &Row| match results {
            [] => list(operands),
            _ => format!("{} -> {}", list(operands), list(results)),
        };
        self.rows.iter().map(row).collect::<Vec<_>>().join("; ")
    }
}
