//! TOSA's flatbuffer, as `tosa.fbs` of TOSA Tools 2026.05 and 2026.11 lays it out.
//!
//! The published parser refuses most files that the official tools write (other version stamps,
//! padded constants), cannot see the fields that TOSA 1.1 added, and does not say which tensor
//! is at fault. So the few tables are read here, and that parser judges our writer in the tests.

mod read;
mod table;
mod write;

pub(super) use read::read;
use virtio_accel_tosa as tosa;
pub(super) use write::write;

use crate::DType;

const IDENTIFIER: &str = "TOSA";

/// Each table's fields, by their position in the schema.
mod field {
    pub const GRAPH_VERSION: u16 = 0;
    pub const GRAPH_REGIONS: u16 = 1;

    pub const VERSION_MAJOR: u16 = 0;
    pub const VERSION_MINOR: u16 = 1;
    pub const VERSION_PATCH: u16 = 2;
    pub const VERSION_DRAFT: u16 = 3;

    /// The first field of a region, a block, a tensor and a shape.
    pub const NAME: u16 = 0;
    pub const REGION_BLOCKS: u16 = 1;

    pub const BLOCK_OPERATORS: u16 = 1;
    pub const BLOCK_TENSORS: u16 = 2;
    pub const BLOCK_INPUTS: u16 = 3;
    pub const BLOCK_OUTPUTS: u16 = 4;
    pub const BLOCK_SHAPES: u16 = 5;

    pub const OPERATOR_CODE: u16 = 0;
    pub const OPERATOR_ATTRIBUTE_TAG: u16 = 1;
    pub const OPERATOR_ATTRIBUTES: u16 = 2;
    pub const OPERATOR_INPUTS: u16 = 3;
    pub const OPERATOR_OUTPUTS: u16 = 4;

    pub const TENSOR_SHAPE: u16 = 1;
    pub const TENSOR_TYPE: u16 = 2;
    pub const TENSOR_DATA: u16 = 3;
    pub const TENSOR_VARIABLE: u16 = 4;
    pub const TENSOR_UNRANKED: u16 = 5;
    pub const TENSOR_OFFSET: u16 = 7;
    pub const TENSOR_SIZE: u16 = 8;
    pub const TENSOR_SCALE_TYPE: u16 = 9;

    pub const SHAPE_RANK: u16 = 1;
    pub const SHAPE_DATA: u16 = 2;
}

/// Where a table's directory holds the position of a field.
const fn directory_entry(field: u16) -> u16 {
    4 + 2 * field
}

pub(super) fn has_identifier(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(IDENTIFIER.as_bytes())
}

/// The schema's number for a type.
pub(crate) const fn dtype_code(dtype: DType) -> tosa::DType {
    match dtype {
        DType::Bool => tosa::DType::BOOL,
        DType::Int8 => tosa::DType::INT8,
        DType::Int16 => tosa::DType::INT16,
        DType::Int32 => tosa::DType::INT32,
        DType::Fp8E4M3 => tosa::DType::FP8E4M3,
        DType::Fp8E5M2 => tosa::DType::FP8E5M2,
        DType::Bf16 => tosa::DType::BF16,
        DType::Fp16 => tosa::DType::FP16,
        DType::Fp32 => tosa::DType::FP32,
        DType::Int4 => tosa::DType::INT4,
        DType::Int48 => tosa::DType::INT48,
        // TOSA 1.1's number.
        DType::Int64 => tosa::DType::new(17),
        // No TOSA has FP64, so only we can read a file that we wrote with it.
        DType::Fp64 => tosa::DType::new(0x100),
    }
}
