//! Compiles MLIR and runs it on the simulated core.

mod differential;
mod generator;
mod harness;
mod kernels;
