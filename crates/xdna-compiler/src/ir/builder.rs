//! Appends nodes to the tensor IR, for the passes that rewrite it.

use xdna_graph::{DType, Logic, Op, Shift, Value};

use super::tensor::{Action, Node, Operation};
use super::view::View;
use crate::work::Work;

/// A constant of this size is not worth a stage.
const SMALL_BYTES: usize = 16 << 10;

pub(crate) struct Builder<'a> {
    pub work: &'a mut Work,
    pub nodes: Vec<Node>,
    /// The operator that new nodes serve, and the name of its result.
    pub origin: &'static str,
    name: String,
}

impl<'a> Builder<'a> {
    pub fn new(work: &'a mut Work) -> Self {
        Self { work, nodes: Vec::new(), origin: "", name: String::new() }
    }

    /// Names the nodes and tensors that follow after `node`.
    pub fn serve(&mut self, node: &Node) {
        self.name_after(node.origin, &self.work[node.output.tensor].name.clone());
    }

    pub fn name_after(&mut self, origin: &'static str, name: &str) {
        (self.origin, self.name) = (origin, name.into());
    }

    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> View {
        View::dense(self.work.tensor(&self.name, dtype, shape), dtype, shape)
    }

    pub fn constant(&mut self, value: Value) -> View {
        let id = self.work.constant(&self.name, value);
        self.work.whole(id)
    }

    pub fn push(&mut self, operation: Operation, inputs: Vec<View>, output: View) -> View {
        self.nodes.push(Node { operation, inputs, output: output.clone(), origin: self.origin });
        output
    }

    /// An elementwise operator, whose inputs broadcast to each other.
    pub fn apply(&mut self, op: Op, inputs: &[&View], dtype: DType) -> View {
        let size = |axis: usize| inputs.iter().map(|input| input.shape[axis]).fold(1, usize::max);
        let shape: Vec<usize> = (0..inputs[0].rank()).map(size).collect();
        let inputs = inputs.iter().map(|input| input.broadcast(&shape)).collect();
        let output = self.temporary(dtype, &shape);
        self.push(Operation::Map(Action::Apply(op)), inputs, output)
    }

    /// The same, of the first input's type.
    pub fn map(&mut self, op: Op, inputs: &[&View]) -> View {
        self.apply(op, inputs, inputs[0].dtype)
    }

    /// One number, with the type and rank of `like`.
    pub fn number(&mut self, like: &View, number: f64) -> View {
        self.constant(Value::from_fn(like.dtype, &vec![1; like.rank()], |_| number))
    }

    /// A binary operator on `x` and a number with these bits.
    pub fn with(&mut self, op: Op, x: &View, bits: u32) -> View {
        let to = if matches!(op, Op::Compare(_)) { DType::Bool } else { x.dtype };
        let number = self.constant(Value::from_bits(x.dtype, &vec![1; x.rank()], |_| bits));
        self.apply(op, &[x, &number], to)
    }

    pub fn masked(&mut self, x: &View, mask: u32) -> View {
        self.with(Op::Bitwise(Logic::And), x, mask)
    }

    /// Shifts left, or right with the sign if `amount` is negative.
    pub fn shifted(&mut self, x: &View, amount: i32) -> View {
        let shift = if amount > 0 { Shift::Left } else { Shift::ArithmeticRight { round: false } };
        if amount == 0 { x.clone() } else { self.with(Op::Shift(shift), x, amount.unsigned_abs()) }
    }

    pub fn either(&mut self, a: &View, b: &View) -> View {
        self.map(Op::Bitwise(Logic::Or), &[a, b])
    }

    pub fn select(&mut self, condition: &View, set: &View, clear: &View) -> View {
        self.apply(Op::Select, &[condition, set, clear], set.dtype)
    }

    /// Converts a view. That of a constant is done here.
    pub fn cast(&mut self, view: &View, to: DType) -> View {
        if view.dtype == to {
            return view.clone();
        }
        match self.work.value(&view.compact()) {
            Some(value) => self.constant(value.cast(to)).broadcast(&view.shape),
            None => self.apply(Op::Cast { to }, &[view], to),
        }
    }

    /// A dense copy of `view`, with so many elements of `bits` before and after on each axis. That of
    /// a constant is made here, unless it is far larger.
    pub fn padded(&mut self, view: &View, padding: &[[usize; 2]], bits: u32) -> View {
        let sizes = view.shape.iter().zip(padding);
        let shape: Vec<usize> =
            sizes.map(|(size, [before, after])| before + size + after).collect();
        let start: Vec<usize> = padding.iter().map(|[before, _]| *before).collect();
        let (size, elements) = (view.size(), shape.iter().product());
        let is_modest = elements * size <= 4 * self.work[view.tensor].bytes() + SMALL_BYTES;
        if is_modest && let Some(value) = self.work.value(view) {
            let inside = View::dense(view.tensor, view.dtype, &shape).sliced(&start, &view.shape);
            let mut bytes = bits.to_le_bytes()[..size].repeat(elements);
            for (index, element) in value.bytes().chunks(size).enumerate() {
                bytes[inside.locate(index) * size..][..size].copy_from_slice(element);
            }
            if let Ok(value) = Value::new(view.dtype, &shape, bytes) {
                return self.constant(value);
            }
        }
        let border = (shape != view.shape).then_some(bits);
        let output = self.temporary(view.dtype, &shape);
        self.push(Operation::Copy { starts: vec![start], border }, vec![view.clone()], output)
    }

    /// A dense copy whose rows are filled up to `columns` with `bits`.
    pub fn with_columns(&mut self, view: &View, columns: usize, bits: u32) -> View {
        let mut padding = vec![[0; 2]; view.rank()];
        if let (Some(last), Some(size)) = (padding.last_mut(), view.shape.last()) {
            last[1] = columns - size;
        }
        self.padded(view, &padding, bits)
    }

    /// The view if it is dense, and otherwise a dense copy.
    pub fn dense(&mut self, view: &View) -> View {
        if view.is_dense() { view.with_shape(&view.shape) } else { self.copy(view) }
    }

    /// A dense tensor of `shape`, with each piece at its start.
    pub fn assembled(&mut self, pieces: Vec<(Vec<usize>, View)>, shape: &[usize]) -> View {
        let (starts, inputs): (_, Vec<View>) = pieces.into_iter().unzip();
        let output = self.temporary(inputs[0].dtype, shape);
        self.push(Operation::Copy { starts, border: None }, inputs, output)
    }

    /// A dense copy.
    pub fn copy(&mut self, view: &View) -> View {
        self.padded(view, &vec![[0; 2]; view.rank()], 0)
    }
}
