//! Every limit of size that a graph must respect.

/// Most dimensions of a tensor (TOSA level 8K).
pub const MAX_RANK: usize = 6;
/// Most bytes in one tensor (TOSA level 8K).
pub const MAX_TENSOR_BYTES: usize = (1 << 31) - 1;
/// Largest kernel extent, stride or padding of a convolution or pool (TOSA level 8K).
pub const MAX_WINDOW: usize = 8192;
/// Most operands of one CONCAT (TOSA level 8K).
pub const MAX_CONCAT_OPERANDS: usize = 64;
/// Most bytes in a graph file.
pub const MAX_FILE_BYTES: usize = 1 << 30;
/// Most bytes in all the constants of a graph.
pub const MAX_CONSTANT_BYTES: usize = 1 << 30;
/// Most bytes in all the inputs and outputs of a graph.
pub const MAX_BOUNDARY_BYTES: usize = 1 << 31;
/// Most operators in a graph, constants included; also the most tensors.
pub const MAX_OPERATORS: usize = 1 << 18;
/// Most bytes in a tensor's name.
pub const MAX_NAME_BYTES: usize = 1024;
/// Most RESCALE multipliers and TABLE entries in a graph, counted once for each operator that reads them.
pub const MAX_RESCALE_CHANNELS: usize = 1 << 24;
/// Most strings in MLIR bytecode; also the most attributes and types, and the most resources.
pub const MAX_BYTECODE_ENTRIES: usize = 1 << 22;
/// Most attributes of one operator or argument in MLIR bytecode.
pub const MAX_BYTECODE_ATTRIBUTES: usize = 64;
/// Most bytes that MLIR may spell as one repeated element, over all its constants.
pub const MAX_SPLAT_BYTES: usize = 1 << 27;
/// The most causes that one refusal lists.
pub const MAX_REASONS: usize = 100;
/// The most lines or pixels on either side of a RESIZE (TOSA's rule).
pub const MAX_RESIZE_EXTENT: usize = 16_383;
/// The largest numerator of a RESIZE's scale (TOSA's rule).
pub const MAX_RESIZE_NUMERATOR: i64 = 1 << 11;
/// The largest scale of a RESIZE (TOSA level 8K).
pub const MAX_RESIZE_SCALE: i64 = 256;
