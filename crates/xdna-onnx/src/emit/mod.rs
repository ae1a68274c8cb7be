//! Emits TOSA operators, and computes small ones of constants at once, since shapes depend on them.

mod arithmetic;
mod cast;
mod movement;
mod tensor;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

pub(crate) use arithmetic::broadcast;
pub(crate) use movement::with;
use tensor::Data;
pub(crate) use tensor::{Origin, Tensor, elements_of};
use xdna_graph::limits::{MAX_OPERATORS, MAX_RANK};
use xdna_graph::{Builder, Class, DType, Graph, Logic, Op, Target, TensorId, Value, eval};

use crate::error::{Result, refusal, require};
use crate::limits::{MAX_LIST, MAX_STEPS};
use crate::{Constant, Element, Node};

/// Operators of larger constants are left to `Graph::folded`, which keeps weights narrow.
const MAX_FOLDED_ELEMENTS: usize = 1 << 16;
const ELEMENTS_IN_A_STEP: usize = 256;
const BYTES_IN_A_STEP: usize = 4096;
const TOO_WIDE: &str = "a constant does not fit in 32 bits, in which INT64 and DOUBLE are computed";

/// The address of a constant's bytes, which the builder keeps alive, and how they are viewed.
type ConstantKey = (usize, DType, Vec<usize>);

#[derive(Default)]
pub(crate) struct Emitter {
    builder: RefCell<Builder>,
    constants: RefCell<HashMap<ConstantKey, TensorId>>,
    /// For the results of the node that is being imported.
    name: RefCell<String>,
    steps: Cell<usize>,
}

impl Emitter {
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.steps.set(self.steps.get().saturating_add(steps));
        require!(
            self.steps.get() <= MAX_STEPS,
            "importing takes over {MAX_STEPS} steps; split the model"
        );
        Ok(())
    }

    pub fn name_after(&self, node: &Node) {
        let name = node.outputs.iter().find(|name| !name.is_empty());
        *self.name.borrow_mut() = name.cloned().unwrap_or_default();
    }

    pub fn input(&self, name: &str, element: Element, shape: &[usize]) -> Result<Tensor> {
        require!(!element.is_nibble(), "{element} is supported only inside a model");
        if elements_of(shape)? == 0 {
            return Tensor::empty(element, shape);
        }
        require!(shape.len() <= MAX_RANK, "rank {} is past the limit of {MAX_RANK}", shape.len());
        *self.name.borrow_mut() = name.into();
        let id = self.builder.borrow_mut().input(name, element.bound(), shape)?;
        let bound = Tensor::new(element, shape, Data::Computed { id, is_input: true });
        match element {
            Element::Int64 | Element::Fp64 => {
                self.op(Op::Cast { to: element.stored() }, &[&bound], element)
            }
            Element::Uint8 => self.flip_sign(&bound, element),
            _ => Ok(bound),
        }
    }

    /// The graph's output for a tensor, unless that is empty.
    pub fn output(&self, name: &str, tensor: &Tensor) -> Result<Option<TensorId>> {
        let element = tensor.element;
        require!(!element.is_nibble(), "{element} is supported only inside a model");
        if tensor.elements() == 0 {
            return Ok(None);
        }
        *self.name.borrow_mut() = name.into();
        let id = self.id(&if element == Element::Uint8 {
            self.flip_sign(tensor, element)?
        } else {
            tensor.clone()
        })?;
        let mut builder = self.builder.borrow_mut();
        Ok(Some(match element {
            Element::Int64 | Element::Fp64 => {
                builder.named(name, Op::Cast { to: element.bound() }, &[id])?
            }
            _ if builder[id].name == name => id,
            _ => builder.named(name, Op::Identity, &[id])?,
        }))
    }

    pub fn finish(self, outputs: &[TensorId]) -> Result<Graph> {
        let graph = self.builder.into_inner().finish(outputs)?.pruned();
        let tensors = graph.tensors().len();
        require!(
            tensors <= MAX_OPERATORS,
            "it becomes {tensors} tensors, past the limit of {MAX_OPERATORS}"
        );
        Target::Full.admit(&graph)?;
        Ok(graph)
    }

    /// Between the bits of a UINT8 and those that store it.
    fn flip_sign(&self, x: &Tensor, to: Element) -> Result<Tensor> {
        let sign = self.reshape(&Tensor::scalar(Element::Int8, -128.0), &vec![1; x.rank()])?;
        self.op(Op::Bitwise(Logic::Xor), &[x, &sign], to)
    }

    pub fn constant(&self, constant: &Constant) -> Result<Tensor> {
        // A function or a branch may convert one constant many times.
        self.spend(1 + constant.bytes.len() / BYTES_IN_A_STEP)?;
        Tensor::read(constant)
    }

    /// A tensor's elements, if they are known, not too many, and there are steps left to read them.
    pub fn known(&self, x: &Tensor) -> Option<Vec<f64>> {
        let is_known = x.is_constant() && x.elements() <= MAX_LIST;
        (is_known && self.spend(x.elements() / ELEMENTS_IN_A_STEP).is_ok()).then(|| x.numbers())
    }

    /// A constant whose element at each row-major index is what `each` gives.
    pub fn table(
        &self,
        element: Element,
        shape: &[usize],
        each: impl Fn(usize) -> f64,
    ) -> Result<Tensor> {
        let elements = elements_of(shape)?;
        require!(
            elements <= MAX_LIST,
            "it needs a table of {elements} numbers, past the limit of {MAX_LIST}"
        );
        self.spend(1 + elements / ELEMENTS_IN_A_STEP)?;
        Tensor::from_fn(element, shape, each)
    }

    /// 0, 1, 2 and so on.
    pub fn count_to(&self, element: Element, count: usize) -> Result<Tensor> {
        self.table(element, &[count], |at| at as f64)
    }

    /// One TOSA operator on the stored forms of its operands. The result stores `element`.
    pub fn op(&self, op: Op, operands: &[&Tensor], element: Element) -> Result<Tensor> {
        self.spend(1)?;
        let shape = admitted(&op, operands)?;
        let values: Option<Vec<&Value>> = operands.iter().map(|operand| operand.value()).collect();
        let elements = operands
            .iter()
            .map(|operand| operand.elements())
            .fold(shape.iter().product(), usize::max);
        let is_quick =
            elements <= MAX_FOLDED_ELEMENTS && !matches!(op.class(), Class::Product | Class::Pool);
        let data = if let Some(values) = values.filter(|_| is_quick) {
            self.spend(elements / ELEMENTS_IN_A_STEP)?;
            let value = eval::apply(&op, &values)?;
            Data::Constant { is_clipped: stays_clipped(&op, operands, &value)?, value }
        } else {
            let ids =
                operands.iter().map(|operand| self.id(operand)).collect::<Result<Vec<_>>>()?;
            let keeps_values = op.is_movement()
                || op == Op::Cast { to: DType::Int32 } && !operands[0].element.is_float();
            let is_input = keeps_values && operands.iter().all(|operand| operand.is_input());
            Data::Computed {
                id: self.builder.borrow_mut().named(&self.name.borrow(), op, &ids)?,
                is_input,
            }
        };
        Ok(Tensor::new(element, &shape, data))
    }

    fn id(&self, tensor: &Tensor) -> Result<TensorId> {
        match &tensor.data {
            Data::Computed { id, .. } => Ok(*id),
            Data::Constant { value, is_clipped: false } => {
                let key = (value.bytes().as_ptr() as usize, value.dtype(), value.shape().to_vec());
                let add = || self.builder.borrow_mut().constant(&self.name.borrow(), value.clone());
                Ok(*self.constants.borrow_mut().entry(key).or_insert_with(add))
            }
            Data::Constant { .. } => Err(refusal!("{TOO_WIDE}")),
            Data::Empty => Err(refusal!("an operand with no elements is not supported")),
        }
    }
}

/// The result's shape, if the cores have this operator for such operands.
fn admitted(op: &Op, operands: &[&Tensor]) -> Result<Vec<usize>> {
    let (mut builder, mut ids) = (Builder::new(), Vec::new());
    for operand in operands {
        require!(operand.elements() > 0, "an operand with no elements is not supported");
        let widens = operand.is_input() && *op == Op::Cast { to: operand.element.stored() };
        ids.push(builder.input(
            "operand",
            if widens { operand.element.bound() } else { operand.element.stored() },
            &operand.shape,
        )?);
    }
    let result = builder.named("result", op.clone(), &ids)?;
    let graph = builder.finish(&[result])?;
    Target::Full.admit(&graph).map_err(|error| match error.kind() {
        xdna_graph::ErrorKind::Unsupported => {
            refusal!(
                "it needs {} of {}, which the cores lack",
                op.name(),
                operands[operands.len() - 1].element
            )
        }
        _ => error.into(),
    })?;
    Ok(graph[result].shape.clone())
}

/// Exporters write "to the end" as INT64's limit. That may be moved and compared, but not summed.
fn stays_clipped(op: &Op, operands: &[&Tensor], result: &Value) -> Result<bool> {
    if !operands.iter().any(|operand| operand.is_clipped()) {
        return Ok(false);
    }
    let only_chooses =
        matches!(op, Op::Compare(_) | Op::Select | Op::Gather | Op::Maximum(_) | Op::Minimum(_));
    require!(op.is_movement() || only_chooses, "{TOO_WIDE}");
    let (dtype, numbers) = (result.dtype(), result.to_f64());
    Ok(dtype != DType::Bool && numbers.iter().any(|number| number.abs() >= dtype.highest()))
}
