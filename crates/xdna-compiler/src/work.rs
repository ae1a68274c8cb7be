//! The tensors that every IR refers to.

use xdna_array::artifact::Cut;
use xdna_array::packing::Packing;
use xdna_graph::{DType, Value};

use crate::ir::view::View;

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
    pub constant: Option<Value>,
    /// If it has no memory of its own, the row that it is.
    pub row: Option<Row>,
    /// If it is the weights of a product, and nothing else, the form in which its bytes hold them.
    pub packing: Option<Packing>,
}

/// The row of a constant or a binding that an element of an input chooses. Regions of it count words
/// from the table's start, as if the first row were chosen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub table: Id,
    pub input: Id,
    pub element: usize,
    pub rows: usize,
    pub step_bytes: usize,
    pub cut: Option<Cut>,
}

impl Tensor {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// An INT4 tensor is a binding, and so is packed.
    pub fn bytes(&self) -> usize {
        if let Some(packing) = self.packing {
            return packing.bytes();
        }
        if self.dtype == DType::Int4 {
            return self.elements().div_ceil(2);
        }
        self.elements() * self.dtype.size()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Work {
    tensors: Vec<Tensor>,
    zeros: Option<Id>,
    /// In the order of their slots.
    pub inputs: Vec<Id>,
    /// In the order of their slots. They are distinct, and a node writes each.
    pub outputs: Vec<Id>,
    /// Each input and output of which the program reads and writes only the output, once that is a copy.
    pub states: Vec<(Id, Id)>,
}

impl Work {
    pub fn tensor(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Id {
        self.tensors.push(Tensor {
            name: name.into(),
            dtype,
            shape: shape.into(),
            constant: None,
            row: None,
            packing: None,
        });
        Id(self.tensors.len() - 1)
    }

    /// Adds a constant. Equal constants are stored once.
    pub fn constant(&mut self, name: &str, value: Value) -> Id {
        let id = self.tensor(name, value.dtype(), value.shape());
        self.tensors[id.0].constant = Some(value);
        id
    }

    /// Adds BF16 weights of this shape. They are a constant if their `packed` bytes are given.
    pub fn packed(
        &mut self,
        name: &str,
        shape: &[usize],
        packing: Packing,
        packed: Option<Value>,
    ) -> Id {
        let id = self.tensor(name, DType::Bf16, shape);
        (self.tensors[id.0].packing, self.tensors[id.0].constant) = (Some(packing), packed);
        id
    }

    pub fn chosen_row(&mut self, row: Row) -> Id {
        let Tensor { name, dtype, shape, .. } = self[row.table].clone();
        let id = self.tensor(&name, dtype, &shape);
        self.tensors[id.0].row = Some(row);
        id
    }

    /// Whether the tensor is there before anything runs.
    pub fn is_given(&self, id: Id) -> bool {
        self[id].constant.is_some() || self.inputs.contains(&id)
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

    /// Makes a tensor a constant with these bytes.
    pub fn fill(&mut self, id: Id, bytes: Vec<u8>) -> Result<(), xdna_graph::Error> {
        let tensor = &mut self.tensors[id.0];
        tensor.constant = Some(Value::new(tensor.dtype, &tensor.shape, bytes)?);
        Ok(())
    }

    /// Gives a tensor the name and the shape of the output that it is.
    pub fn rename(&mut self, id: Id, name: &str, shape: &[usize]) {
        (self.tensors[id.0].name, self.tensors[id.0].shape) = (name.into(), shape.into());
    }

    pub fn whole(&self, id: Id) -> View {
        View::dense(id, self[id].dtype, &self[id].shape)
    }

    /// The elements of a view, if it is one of a constant.
    pub fn value(&self, view: &View) -> Option<Value> {
        let all = self[view.tensor].constant.as_ref().filter(|all| all.dtype() == view.dtype)?;
        if view.is_dense() {
            return Value::new(
                view.dtype,
                &view.shape,
                all.bytes().slice(..view.elements() * view.size()),
            )
            .ok();
        }
        let simple = view.simplified();
        Some(Value::from_bits(view.dtype, &view.shape, |index| all.bits(simple.locate(index))))
    }

    pub fn into_tensors(self) -> Vec<Tensor> {
        self.tensors
    }

    /// For each tensor, by index, whether it is bound to an output slot.
    pub fn bound(&self) -> Vec<bool> {
        let mut bound = vec![false; self.tensors.len()];
        for &output in &self.outputs {
            bound[output.0] = true;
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
