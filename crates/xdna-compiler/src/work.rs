//! The compiler's own graph: what is left to do once convolutions are products, and reshapes are
//! views.

use xdna_graph::{DType, Op, Value};

use crate::lanes::Part;

/// The size of [`Work::zeros`]: that of the largest message.
pub(crate) const ZERO_BYTES: usize = 8 << 10;

/// A tensor of a [`Work`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id(usize);

impl Id {
    pub fn new(index: usize) -> Self {
        Self(index)
    }

    pub fn index(self) -> usize {
        self.0
    }
}

/// A dense row-major array. It takes memory only if a stage moves it.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    /// For messages: the name of the graph's tensor that this is, or that it serves.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The tensor that owns the bytes: itself, unless this is a reshaped view.
    pub root: Id,
    /// The contents of a constant, under this tensor's shape.
    pub constant: Option<Value>,
}

impl Tensor {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

/// What a node computes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Any operator but MATMUL, CONV2D and RESHAPE.
    Op(Op),
    /// Output element `[i, j, ..]` is input element `i * strides[0] + j * strides[1] + ..`.
    Gather { strides: Vec<usize> },
    /// A BF16 part of an FP32 or FP16 input.
    Part(Part),
    /// `[B, M, K] x [B, K, N]`, summed in FP32 or INT32, with no zero points. Each operand is FP8 or
    /// BF16, or both are INT8. `narrow_floats` says that the graph's own operands are FP8 or BF16.
    Product { narrow_floats: bool },
}

/// One operation. Its output is a root.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub inputs: Vec<Id>,
    pub output: Id,
    /// The TOSA operator that this is, or is a part of.
    pub origin: &'static str,
}

/// Tensors, and the nodes that make them, each after those that it reads.
#[derive(Debug, Default)]
pub(crate) struct Work {
    tensors: Vec<Tensor>,
    zeros: Option<Id>,
    pub nodes: Vec<Node>,
    /// Roots, in the order of their slots.
    pub inputs: Vec<Id>,
    /// In the order of their slots. Their roots are distinct, and each is a node's output.
    pub outputs: Vec<Id>,
}

/// What happens to each root, by its index.
pub(crate) struct Uses {
    /// The nodes that read it, once for each operand.
    pub readers: Vec<Vec<usize>>,
    /// The node that makes it.
    pub producers: Vec<Option<usize>>,
    /// Whether it is bound to an output slot.
    pub bound: Vec<bool>,
}

impl Work {
    /// Adds a tensor that owns its bytes.
    pub fn tensor(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Id {
        let (root, shape) = (Id(self.tensors.len()), shape.to_vec());
        self.tensors.push(Tensor { name: name.into(), dtype, shape, root, constant: None });
        root
    }

    /// Adds a constant. Equal constants are stored once.
    pub fn constant(&mut self, name: &str, value: Value) -> Id {
        let id = self.tensor(name, value.dtype(), value.shape());
        self.tensors[id.0].constant = Some(value);
        id
    }

    /// Adds a constant of raw bytes.
    pub fn bytes(&mut self, name: &str, bytes: Vec<u8>) -> Result<Id, xdna_graph::Error> {
        Ok(self.constant(name, Value::new(DType::Int8, &[bytes.len()], bytes)?))
    }

    /// A constant of [`ZERO_BYTES`] zeros.
    pub fn zeros(&mut self) -> Result<Id, xdna_graph::Error> {
        let id = match self.zeros {
            Some(id) => id,
            None => self.bytes("zeros", vec![0; ZERO_BYTES])?,
        };
        Ok(*self.zeros.insert(id))
    }

    /// The bytes of `of` under another shape with as many elements.
    pub fn view(&mut self, of: Id, shape: &[usize]) -> Id {
        if self[of].shape == shape {
            return of;
        }
        let mut tensor = Tensor { shape: shape.to_vec(), ..self[of].clone() };
        tensor.constant = tensor.constant.map(|value| {
            Value::new(value.dtype(), shape, value.bytes().clone()).expect("a view keeps the size")
        });
        self.tensors.push(tensor);
        Id(self.tensors.len() - 1)
    }

    /// The tensors, each at its [`Id::index`].
    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }

    pub fn rename(&mut self, id: Id, name: &str) {
        self.tensors[id.0].name = name.into();
    }

    pub fn uses(&self) -> Uses {
        let count = self.tensors.len();
        let (mut readers, mut producers) = (vec![Vec::new(); count], vec![None; count]);
        for (index, node) in self.nodes.iter().enumerate() {
            producers[node.output.0] = Some(index);
            for &input in &node.inputs {
                readers[self[input].root.0].push(index);
            }
        }
        Uses { readers, producers, bound: self.bound() }
    }

    /// For each root, by index, whether it is bound to an output slot.
    pub fn bound(&self) -> Vec<bool> {
        let mut bound = vec![false; self.tensors.len()];
        for &output in &self.outputs {
            bound[self[output].root.0] = true;
        }
        bound
    }
}

impl std::ops::Index<Id> for Work {
    type Output = Tensor;

    fn index(&self, id: Id) -> &Tensor {
        &self.tensors[id.0]
    }
}
