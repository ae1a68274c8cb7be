//! MLIR in, AIE2P core ELF out.
