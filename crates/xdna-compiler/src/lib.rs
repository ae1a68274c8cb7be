//! Graph in, XDNA2 artifact out: fusion, tiling, dataflow and the MLIR of each core program.
//!
//! May depend on `xdna-graph`, `xdna-array` and `xdna-codegen`; never on the simulator, the driver
//! or the backend.

mod library;
mod script;
