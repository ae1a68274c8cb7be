//! The whole product, from a graph's bytes to the simulated cores and back.
//!
//! Tests that take long are ignored by default: `make long-test` runs them.

mod bf16_numerics;
mod command_line;
mod designs;
mod exports;
mod field_faults;
mod fused_fp8;
mod fusion;
mod generate;
mod graphs;
mod guests;
mod hardware;
mod indices;
mod language_models;
mod long_types;
mod memory;
mod models;
mod nothing_lost;
mod operators;
mod products;
mod profile;
mod reference;
mod rig;
mod serve;
mod shell;
mod speed_tools;
mod states;
mod stored;
mod tile_memory;
mod users_files;
mod vendor_designs;
mod verification;
