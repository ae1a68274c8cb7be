//! Every limit of size that a model must respect, beside those of [`xdna_graph::limits`].

/// The newest version of ONNX's own operators.
pub const NEWEST_OPSET: i64 = 29;
/// Most fields in a file, counting a packed list as one.
pub const MAX_FIELDS: usize = 1 << 22;
/// Most numbers in an attribute, or in an operand that is read while importing.
pub const MAX_LIST: usize = 1 << 20;
/// Most levels of branches and functions inside each other.
pub const MAX_NESTING: usize = 16;
/// Most elements of an input whose values decide shapes.
pub const MAX_SHAPE_INPUT_ELEMENTS: usize = 16;
/// Most steps that importing takes: a node, an operator that it becomes, or 256 elements of a
/// constant that it makes.
pub const MAX_STEPS: usize = 1 << 20;
