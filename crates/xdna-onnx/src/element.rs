//! ONNX's element types, and how a graph holds each.

use std::fmt;

use xdna_graph::DType;

use crate::error::{Result, refusal};

/// The ONNX types that can be imported. Each has ONNX's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Element {
    Fp32 = 1,
    Uint8 = 2,
    Int8 = 3,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    Bool = 9,
    Fp16 = 10,
    Fp64 = 11,
    Bf16 = 16,
    Fp8E4M3 = 17,
    Fp8E5M2 = 19,
    Uint4 = 21,
    Int4 = 22,
}

use Element::*;

const ALL: [Element; 14] =
    [Fp32, Uint8, Int8, Int16, Int32, Int64, Bool, Fp16, Fp64, Bf16, Fp8E4M3, Fp8E5M2, Uint4, Int4];

/// ONNX's names, by code.
const NAMES: &str = "UNDEFINED FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE \
    UINT32 UINT64 COMPLEX64 COMPLEX128 BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ \
    UINT4 INT4 FLOAT4E2M1 FLOAT8E8M0 UINT2 INT2 FLOAT6E2M3 FLOAT6E3M2";

fn name(code: i64) -> Option<&'static str> {
    NAMES.split(' ').nth(code.try_into().ok()?)
}

impl Element {
    /// The type that has this code in ONNX.
    pub fn from_code(code: i64) -> Result<Self> {
        ALL.into_iter().find(|&element| element as i64 == code).ok_or_else(|| match name(code) {
            Some("UNDEFINED") => {
                refusal!("only tensors are supported, and this has no tensor type")
            }
            Some(name) => refusal!("the type {name} is not supported"),
            None => refusal!("the type with code {code} is not supported"),
        })
    }

    /// The signed type that is bound as `dtype`, if there is one.
    pub fn of(dtype: DType) -> Option<Self> {
        ALL.into_iter().find(|element| *element != Uint8 && element.bound() == dtype)
    }

    /// The type of an input or output with the same bytes. A graph has no unsigned types.
    pub const fn bound(self) -> DType {
        match self {
            Fp32 => DType::Fp32,
            Uint8 | Int8 | Uint4 | Int4 => DType::Int8,
            Int16 => DType::Int16,
            Int32 => DType::Int32,
            Int64 => DType::Int64,
            Bool => DType::Bool,
            Fp16 => DType::Fp16,
            Fp64 => DType::Fp64,
            Bf16 => DType::Bf16,
            Fp8E4M3 => DType::Fp8E4M3,
            Fp8E5M2 => DType::Fp8E5M2,
        }
    }

    /// The bytes that ONNX stores so many elements in.
    pub(crate) fn bytes(self, elements: usize) -> usize {
        if self.is_nibble() { elements.div_ceil(2) } else { elements * self.bound().size() }
    }

    /// The type that holds it inside a graph.
    pub(crate) const fn stored(self) -> DType {
        self.bound().computed()
    }

    /// What is taken from a number to store it. UINT8 then keeps its order as INT8.
    pub(crate) const fn offset(self) -> f64 {
        if matches!(self, Uint8) { 128.0 } else { 0.0 }
    }

    /// The least and the greatest finite number that a graph holds.
    pub(crate) fn range(self) -> [f64; 2] {
        match self {
            Uint4 => [0.0, 15.0],
            Int4 => [-8.0, 7.0],
            _ => [self.stored().lowest(), self.stored().highest()].map(|end| end + self.offset()),
        }
    }

    pub(crate) const fn is_float(self) -> bool {
        self.bound().is_float()
    }

    pub(crate) const fn is_fp8(self) -> bool {
        self.bound().is_fp8()
    }

    pub(crate) const fn is_nibble(self) -> bool {
        matches!(self, Uint4 | Int4)
    }

    /// Whether it is an integer that the cores' arithmetic must widen.
    pub(crate) const fn is_short(self) -> bool {
        matches!(self.stored(), DType::Int8 | DType::Int16)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name(*self as i64).unwrap_or_default())
    }
}
