//! The files that people bring in place of TOSA, and how each becomes TOSA.

/// What a file is, with the way to TOSA, if it has the marks of a format that we do not read.
pub(super) fn foreign(bytes: &[u8]) -> Option<&'static str> {
    let identifier = bytes.get(4..8).unwrap_or_default();
    Some(match (bytes, identifier) {
        (_, b"TFL3") => {
            "this is a TFLite (LiteRT) model, not TOSA; convert it with Arm's \
             `tosa-converter-for-tflite`"
        }
        (_, [b'E', b'T', b'0'..=b'9', b'0'..=b'9']) => {
            "this is an ExecuTorch program (PTE), not TOSA; export the model again with the Arm \
             backend's `TOSAPartitioner`, and take the .tosa file that \
             `dump_intermediate_artifacts_to` leaves"
        }
        // A ModelProto opens with ir_version, then one of its length-prefixed or numeric fields.
        ([0x08, 1..=0x20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..], _) => {
            "this is an ONNX model, not TOSA; give it to `xdna-accel` or to `xdna_runtime::Model`, or \
             make an artifact of it with `xdna-accel compile`"
        }
        ([b'M', b'L', 0xef, b'R', ..], _) => {
            "this is MLIR bytecode, not a TOSA flatbuffer; serialise it with `tosa-translate \
             --serialize`, or open it with `Graph::parse`"
        }
        ([b'P', b'K', 3, 4, ..], _) => {
            "this is a zip archive, such as a PyTorch checkpoint, not TOSA; export the model with \
             ExecuTorch's Arm backend or with torch-mlir"
        }
        ([0x93, b'N', b'U', b'M', b'P', b'Y', ..], _) => {
            "this is a NumPy array, not a graph; name the graph first, and its inputs after it"
        }
        ([0xff, 0xfe, ..] | [0xfe, 0xff, ..], _) => "this is UTF-16 text; save it as UTF-8",
        ([0x1f, 0x8b, ..], _) => "this is a gzip file; unpack it first",
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer; fetch the file itself with `git lfs pull`"
        }
        _ => return None,
    })
}
