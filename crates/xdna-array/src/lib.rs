//! The XDNA2 array's geometry, registers, binary formats and artifact verifier.
