//! A cycle-level simulator of the XDNA2 array.

pub mod core;
