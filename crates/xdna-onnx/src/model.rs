//! A model as its file states it, before any shape is known.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use xdna_graph::{Bytes, Quoted};

/// An ONNX model. Its constants share the bytes of its file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Model {
    /// The version of ONNX's own operators.
    pub opset: i64,
    /// Those that have no initializer, in order.
    pub inputs: Vec<Declared>,
    /// The graph.
    pub body: Body,
    /// The files that external data came from.
    pub external_files: Vec<PathBuf>,
    pub(crate) functions: Vec<Function>,
}

/// A tensor's name, type and shape, as far as they are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// Its name.
    pub name: String,
    /// ONNX's code for its elements; 0 if it is not a tensor.
    pub code: i64,
    /// `None` if even the rank is open.
    pub shape: Option<Vec<Dimension>>,
}

/// One axis of a declared shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// Always this size.
    Fixed(usize),
    /// Of the same size wherever the name appears.
    Named(String),
    /// Of any size.
    Open,
}

/// Nodes, with their constants and results.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Body {
    /// The initializers.
    pub constants: Vec<(String, Constant)>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Node>,
    /// The results' names, in order.
    pub outputs: Vec<String>,
}

/// One use of an operator.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Node {
    /// The operator's name, after its domain and a dot unless that is ONNX's own.
    pub op: String,
    /// An empty name leaves an operand out.
    pub inputs: Vec<String>,
    /// An empty name leaves a result out.
    pub outputs: Vec<String>,
    /// By name.
    pub attributes: Vec<(String, Attribute)>,
}

/// The value of an attribute.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Arc<[i64]>),
    Floats(Arc<[f32]>),
    Texts(Arc<[String]>),
    Tensor(Constant),
    Graph(Arc<Body>),
    /// In a function: the caller's attribute of this name.
    Reference(String),
    /// Of a kind that no supported operator has.
    Other,
}

/// A tensor's contents.
#[derive(Clone, Debug, Default)]
pub struct Constant {
    /// ONNX's code for its elements.
    pub code: i64,
    /// Outermost first.
    pub shape: Vec<usize>,
    /// As ONNX's `raw_data` has them.
    pub bytes: Bytes,
}

/// An operator that the model itself defines.
#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    pub op: String,
    pub inputs: Vec<String>,
    pub defaults: Vec<(String, Attribute)>,
    pub body: Body,
}

impl Node {
    /// A node with no operands, results or attributes.
    pub fn new(domain: &str, op: &str) -> Self {
        let op =
            if matches!(domain, "" | "ai.onnx") { op.into() } else { format!("{domain}.{op}") };
        Self { op, ..Self::default() }
    }
}

/// The operator, and its first result.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = self.outputs.iter().find(|name| !name.is_empty());
        write!(f, "{} {}", plain(&self.op), Quoted(result.map_or("", |name| name)))
    }
}

/// A name from the file, fit to show with no quotes.
pub(crate) fn plain(name: &str) -> String {
    Quoted(name).to_string().trim_matches('\'').into()
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => f.write_str(&plain(name)),
            Self::Open => f.write_str("?"),
        }
    }
}
