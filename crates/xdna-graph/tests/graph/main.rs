//! The graph crate, judged where it can be by Arm's tools and the protocol's crates.

mod admission;
mod audit;
mod bytecode;
mod evaluator;
mod flatbuffer;
mod folding;
mod mlir;
mod npy;
mod numbers;
mod spellings;
mod support;
