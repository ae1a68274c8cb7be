//! Compiles MLIR and runs it on the simulated core.

mod cases;
mod differential;
mod generator;
mod harness;
mod interface;
