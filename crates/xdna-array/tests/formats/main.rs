//! Register fields and binary formats: limits, round trips, published words and damaged files.

mod fields;
mod files;
