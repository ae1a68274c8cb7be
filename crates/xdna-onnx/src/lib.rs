//! ONNX in, TOSA graph out.
//!
//! This crate knows nothing of the chip, and depends only on `xdna-graph`. [`Model::read`] takes a
//! file, and [`Model::import`] gives the graph for one set of input shapes. `docs/onnx.md` lists the
//! operators and the limits.

mod call;
mod dimensions;
mod element;
mod emit;
mod error;
mod import;
pub mod limits;
mod model;
mod ops;
mod read;
mod shape_inputs;

pub use element::Element;
pub use error::Error;
pub use import::{Argument, Imported, Port};
pub use model::{Attribute, Body, Constant, Declared, Dimension, Model, Node};
pub use ops::operators;
