//! Register fields and binary formats: limits, round trips, published words and damaged files.

mod control;
mod elf_builder;
mod fields;
mod files;
