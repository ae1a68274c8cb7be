//! The largest sizes that are read. Each is checked before memory is set aside for it.

/// Bytes of a GGUF or safetensors header, or of a JSON file.
pub const HEADER_BYTES: u64 = 128 << 20;
/// Tensors in a GGUF file, and keys of its metadata.
pub const ENTRIES: u64 = 1 << 16;
/// Files of a sharded model.
pub const SHARDS: usize = 512;
/// Layers.
pub const LAYERS: usize = 1024;
/// The hidden and intermediate sizes, and the width of all heads together.
pub const WIDTH: usize = 1 << 17;
/// The size of one head.
pub const HEAD_SIZE: usize = 1024;
/// Tokens in the vocabulary.
pub const VOCABULARY: usize = 1 << 20;
/// Merges of a GGUF file's tokenizer.
pub const MERGES: usize = 1 << 21;
/// Tokens of a GGUF file that are matched whole, such as the markers of a chat.
pub const ADDED_TOKENS: usize = 1 << 14;
/// Bytes of each such token.
pub const ADDED_TOKEN_BYTES: usize = 256;
/// Positions that a model may state it was trained for.
pub const CONTEXT: usize = 1 << 30;
/// Bytes of a prompt, or of a chat after its template.
pub const TEXT_BYTES: usize = 8 << 20;
/// Bytes of a chat template.
pub const TEMPLATE_BYTES: usize = 1 << 16;
/// Steps that a chat template may take.
pub const TEMPLATE_FUEL: u64 = 1_000_000;
