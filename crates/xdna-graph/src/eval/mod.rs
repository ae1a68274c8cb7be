//! The host evaluator. It serves constant folding and verification, and never stands in for the
//! device.
//!
//! Each operator is computed in FP64 and rounded once to its result's type. Integer results are
//! TOSA's, bit for bit.

mod audit;
mod bounds;
mod choices;
mod convolutions;
mod dot_products;
mod elementwise;
mod indices;
mod integers;
mod interval;
mod movement;
mod pieces;
mod random;
mod resize;
mod rules;
mod sums;
mod verify;
mod windows;

pub use audit::{Audit, Judgement};
pub use indices::IndexRange;
pub use rules::Rules;
pub(crate) use sums::terms;
pub use verify::Verdict;

use crate::error::{Result, require};
use crate::{Builder, DType, Graph, Node, Op, Value, any};

/// Applies one operator to values.
pub fn apply(op: &Op, operands: &[&Value]) -> Result<Value> {
    let mut builder = Builder::new();
    let inputs: Vec<_> =
        operands.iter().map(|&value| builder.constant("", value.clone())).collect();
    let result = builder.op(op.clone(), &inputs)?;
    Ok(Step { op, operands, dtype: builder[result].dtype, shape: &builder[result].shape }.result())
}

/// A checked operator, with the values of its operands and the type and shape of its result.
#[derive(Clone, Copy)]
struct Step<'a> {
    op: &'a Op,
    operands: &'a [&'a Value],
    dtype: DType,
    shape: &'a [usize],
}

impl<'a> Step<'a> {
    fn new(graph: &'a Graph, node: &'a Node, operands: &'a [&'a Value]) -> Self {
        let result = &graph[node.output];
        Self { op: &node.op, operands, dtype: result.dtype, shape: &result.shape }
    }

    fn elements(self) -> usize {
        self.shape.iter().product()
    }

    fn multiplies_parts(self) -> bool {
        let second = self.operands.get(1).map_or(&[][..], |second| second.shape());
        self.op.multiplies_parts(self.dtype, self.shape, second)
    }

    fn result(self) -> Value {
        match *self.op {
            any!(Movement | Choice) => movement::result(self),
            any!(Product) | Op::AvgPool2d { .. } | Op::ReduceSum { .. } => {
                sums::rounded(self, &sums::precise(self))
            }
            Op::MaxPool2d { .. } | Op::ReduceProduct { .. } | any!(Extreme) => {
                let op = windows::joining(self.op);
                let join = |a, b| elementwise::real(&op, a, b);
                let joined = windows::fold(self, &self.operands[0].to_f64(), join);
                Value::from_fn(self.dtype, self.shape, |index| joined[index])
            }
            Op::ArgMax { nan, .. } => windows::first_maxima(self, nan),
            Op::Resize(ref resize) => {
                let samples = resize::precise(self, resize, &self.operands[0].to_f64());
                Value::from_fn(self.dtype, self.shape, |index| samples[index])
            }
            any!(Unary | Binary) => elementwise::result(self),
        }
    }
}

impl Graph {
    /// The outputs for these inputs, computed on the host.
    pub fn evaluate(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        self.interpret(inputs, Value::clone, |node, operands| {
            Step::new(self, node, operands).result()
        })
    }

    /// Checks that there is a value of the right type and shape for each input.
    pub fn check_inputs(&self, inputs: &[Value]) -> Result<()> {
        self.check_values("input", self.inputs(), inputs)
    }

    fn check_values(&self, role: &str, ids: &[crate::TensorId], values: &[Value]) -> Result<()> {
        let (wanted, given) = (ids.len(), values.len());
        require!(
            wanted == given,
            Invalid,
            "the graph has {wanted} {role}s, but {given} were given"
        );
        for (&id, value) in ids.iter().zip(values) {
            let (tensor, dtype, shape) = (&self[id], value.dtype(), value.shape());
            require!(
                tensor.dtype == dtype && tensor.shape == shape,
                Invalid,
                "the {role} {tensor} was given {dtype}{shape:?}"
            );
        }
        Ok(())
    }

    /// Runs the nodes over values of any kind, dropping each after its last reader.
    fn interpret<T>(
        &self,
        inputs: &[Value],
        lift: impl Fn(&Value) -> T,
        step: impl Fn(&Node, &[&T]) -> T,
    ) -> Result<Vec<T>> {
        self.check_inputs(inputs)?;
        let mut values: Vec<Option<T>> =
            self.tensors().iter().map(|tensor| tensor.constant.as_ref().map(&lift)).collect();
        for (id, value) in self.inputs().iter().zip(inputs) {
            values[id.index()] = Some(lift(value));
        }
        let mut unread = self.read_counts();
        for node in self.nodes() {
            let operands: Vec<&T> = node.inputs.iter().flat_map(|id| &values[id.index()]).collect();
            values[node.output.index()] = Some(step(node, &operands));
            for input in &node.inputs {
                unread[input.index()] -= 1;
                values[input.index()].take_if(|_| unread[input.index()] == 0);
            }
        }
        Ok(self.outputs().iter().filter_map(|id| values[id.index()].take()).collect())
    }

    /// How often each tensor is read, counting its being an output as once.
    pub(crate) fn read_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.tensors().len()];
        for id in self.nodes().iter().flat_map(|node| &node.inputs).chain(self.outputs()) {
            counts[id.index()] += 1;
        }
        counts
    }
}
