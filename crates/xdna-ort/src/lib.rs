//! An execution provider for ONNX Runtime, as a plugin library.
//!
//! `abi` declares ONNX Runtime's C interface, `graph` reads its graphs, and `plugin` is what it
//! calls. Only those three have `unsafe` code. `partition` decides which nodes to claim.

#[allow(unsafe_code)]
mod abi;
#[allow(unsafe_code)]
mod graph;
mod partition;
#[allow(unsafe_code)]
mod plugin;

/// An error is its message, which becomes an `OrtStatus`.
type Result<T> = std::result::Result<T, String>;
