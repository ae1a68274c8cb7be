//! Only a build script, which says what to do about a missing or wrong MLIR.
//!
//! It may depend on nothing. `mlir-sys` fails without a remedy, and Cargo runs the scripts of its
//! dependents only after it, so the check needs a crate of its own.
