//! Compiles graphs, verifies the artifacts, and runs them on the simulator.

mod attention;
mod budgets;
mod convolutions;
mod decoding;
mod evidence;
mod harness;
mod images;
mod maps;
mod parts;
mod products;
mod streaming;
mod views;
mod weights;
