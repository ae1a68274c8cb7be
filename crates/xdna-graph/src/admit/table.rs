//! The one table of operators by types. Admission, the descriptors and the manual follow it.

use virtio_accel_tosa::Op as Code;

use crate::DType::{self, Bf16, Bool, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Int8, Int16, Int32};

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
const ANY: &[Row] = &[(&DType::ALL, SAME)];
const FUNCTION: &[Row] = &[(&[Bf16, Fp32], SAME)];
const ARITHMETIC: &[Row] = &[(&[Int32, Bf16, Fp16, Fp32], SAME)];

/// Every operator that the backend runs, besides the constants. Each row is one of TOSA 1.0's.
pub const OPERATORS: &[Operator] = &[
    operator(
        Code::MATMUL,
        &[
            (&[Int8], &[Int32]),
            (&[Fp8E4M3, Fp8E5M2], &[Fp16]),
            (&[Fp16], &[Fp16, Fp32]),
            (&[Bf16, Fp32], &[Fp32]),
        ],
    ),
    operator(Code::CONV2D, &[(&[Int8], &[Int32]), (&[Bf16, Fp32], SAME)]),
    operator(Code::MAX_POOL2D, &[(&[Int8, Bf16, Fp32], SAME)]),
    operator(Code::AVG_POOL2D, &[(&[Int8, Bf16, Fp32], SAME)]),
    operator(Code::ADD, ARITHMETIC),
    operator(Code::SUB, ARITHMETIC),
    operator(Code::MUL, &[(&[Int8], &[Int32]), (&[Int32, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::MAXIMUM, ARITHMETIC),
    operator(Code::MINIMUM, ARITHMETIC),
    operator(Code::ABS, ARITHMETIC),
    operator(Code::NEGATE, &[(&[Int8, Int32, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::CLAMP, &[(&[Int8, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::EXP, FUNCTION),
    operator(Code::RECIPROCAL, FUNCTION),
    operator(Code::RSQRT, FUNCTION),
    operator(Code::ERF, FUNCTION),
    operator(Code::TANH, FUNCTION),
    operator(Code::SIGMOID, FUNCTION),
    operator(Code::REDUCE_SUM, &[(&[Int32, Bf16, Fp32], SAME)]),
    operator(Code::REDUCE_MAX, &[(&[Int8, Int32, Bf16, Fp32], SAME)]),
    operator(Code::TRANSPOSE, ANY),
    operator(Code::RESHAPE, ANY),
    operator(Code::SLICE, ANY),
    // TOSA puts an INT16 CONCAT, alone of these, in an extension.
    operator(Code::CONCAT, &[(&[Bool, Int8, Int32, Fp8E4M3, Fp8E5M2, Bf16, Fp16, Fp32], SAME)]),
    operator(Code::PAD, ANY),
    operator(Code::IDENTITY, ANY),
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
    operator(Code::RESCALE, &[(&[Int8, Int32], &[Int8, Int32])]),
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
