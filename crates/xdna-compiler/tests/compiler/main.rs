//! Compiles graphs, verifies the artifacts, and runs them on the simulator.

mod budgets;
mod evidence;
mod harness;
mod maps;
mod products;
