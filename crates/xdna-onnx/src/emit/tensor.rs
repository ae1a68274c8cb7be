//! What an ONNX name stands for while a model is imported.

use std::rc::Rc;

use xdna_graph::limits::MAX_TENSOR_BYTES;
use xdna_graph::{Bytes, TensorId, Value};

use crate::error::{Result, refusal, require};
use crate::ops::Quantised;
use crate::{Constant, Element};

#[derive(Clone)]
pub(crate) struct Tensor {
    pub element: Element,
    pub shape: Vec<usize>,
    pub origin: Option<Rc<Origin>>,
    pub(super) data: Data,
}

#[derive(Clone)]
pub(super) enum Data {
    /// If it `is_clipped`, some elements stand for others that 32 bits cannot hold.
    Constant {
        value: Value,
        is_clipped: bool,
    },
    /// If it `is_input`, its elements are those of an input, at most moved and widened.
    Computed {
        id: TensorId,
        is_input: bool,
    },
    Empty,
}

/// How a tensor was made, where its reader can do better than to take it as it is. What then goes
/// unread is pruned. The tensors here have no origins of their own, so no chain grows.
pub(crate) enum Origin {
    SquareRoot(Tensor),
    Quotient(Tensor, Tensor),
    Exponential(Tensor),
    /// Of the exponentials of a tensor, along some axes.
    SumOfExponentials(Tensor, Vec<usize>),
    Quantised(Quantised),
}

/// The elements of a shape, if every product of some of its sizes is within the limit.
pub(crate) fn elements_of(shape: &[usize]) -> Result<usize> {
    const MAX_AXES: usize = 32;
    require!(shape.len() <= MAX_AXES, "a shape has over {MAX_AXES} axes");
    let most = shape.iter().try_fold(1, |product: usize, &size| product.checked_mul(size.max(1)));
    let fits = most.is_some_and(|most| most <= MAX_TENSOR_BYTES);
    require!(
        fits,
        "the shape {shape:?} is past the limit of {MAX_TENSOR_BYTES} bytes for a tensor"
    );
    Ok(shape.iter().product())
}

impl Tensor {
    pub(super) fn new(element: Element, shape: &[usize], data: Data) -> Self {
        Self { element, shape: shape.into(), origin: None, data }
    }

    pub fn empty(element: Element, shape: &[usize]) -> Result<Self> {
        require!(elements_of(shape)? == 0, "no elements cannot fill the shape {shape:?}");
        Ok(Self::new(element, shape, Data::Empty))
    }

    pub fn scalar(element: Element, number: f64) -> Self {
        let value = Value::from_fn(element.stored(), &[], |_| number - element.offset());
        Self::new(element, &[], Data::Constant { value, is_clipped: false })
    }

    pub(super) fn from_fn(
        element: Element,
        shape: &[usize],
        each: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let (elements, [least, most]) = (elements_of(shape)?, element.range());
        if elements == 0 {
            return Self::empty(element, shape);
        }
        let is_wide = element.bound() != element.stored();
        let fits = |number: f64| !number.is_finite() || (least..=most).contains(&number);
        let is_clipped = is_wide && !(0..elements).all(|at| fits(each(at)));
        let flat = Value::from_fn(element.stored(), &[elements], |at| each(at) - element.offset());
        let value = Value::new(flat.dtype(), shape, flat.bytes().clone())?;
        Ok(Self::new(element, shape, Data::Constant { value, is_clipped }))
    }

    pub fn read(Constant { code, shape, bytes }: &Constant) -> Result<Self> {
        let (element, elements) = (Element::from_code(*code)?, elements_of(shape)?);
        let wanted = element.bytes(elements);
        require!(
            bytes.len() == wanted,
            "{element}{shape:?} takes {wanted} bytes, not {}",
            bytes.len()
        );
        if elements == 0 {
            return Self::empty(element, shape);
        }
        let nibble = |at: usize| bytes[at / 2] >> (at % 2 * 4) << 4;
        let stored: Bytes = match element {
            Element::Int64 | Element::Fp64 => {
                let wide = Value::new(element.bound(), shape, bytes.clone())?;
                return Self::from_fn(element, shape, |at| wide.get(at));
            }
            Element::Uint8 => bytes.iter().map(|byte| byte ^ 0x80).collect(),
            Element::Bool => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
            Element::Uint4 => (0..elements).map(|at| nibble(at) >> 4).collect(),
            Element::Int4 => (0..elements).map(|at| (nibble(at) as i8 >> 4) as u8).collect(),
            _ => bytes.clone(),
        };
        let value = Value::new(element.stored(), shape, stored)?;
        Ok(Self::new(element, shape, Data::Constant { value, is_clipped: false }))
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn dimensions<const RANK: usize>(&self) -> Result<[usize; RANK]> {
        self.shape[..]
            .try_into()
            .map_err(|_| refusal!("an operand of shape {:?} must have rank {RANK}", self.shape))
    }

    /// The elements before an axis, along it, and after it.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [
            self.shape[..axis].iter().product(),
            self.shape[axis],
            self.shape[axis + 1..].iter().product(),
        ]
    }

    /// A constant of the same type.
    pub fn like(&self, number: f64) -> Self {
        Self::scalar(self.element, number)
    }

    /// The same stored numbers as another type.
    pub fn relabelled(&self, element: Element) -> Self {
        Self { element, ..self.bare() }
    }

    pub fn bare(&self) -> Self {
        Self { origin: None, ..self.clone() }
    }

    pub fn made_by(self, origin: Origin) -> Self {
        Self { origin: Some(Rc::new(origin)), ..self }
    }

    pub(super) fn value(&self) -> Option<&Value> {
        if let Data::Constant { value, .. } = &self.data { Some(value) } else { None }
    }

    pub fn is_constant(&self) -> bool {
        !matches!(self.data, Data::Computed { .. })
    }

    pub fn is_input(&self) -> bool {
        matches!(self.data, Data::Computed { is_input: true, .. })
    }

    pub(super) fn is_clipped(&self) -> bool {
        matches!(self.data, Data::Constant { is_clipped: true, .. })
    }

    /// Whether both are the same result of the cores.
    pub fn is(&self, other: &Self) -> bool {
        matches!((&self.data, &other.data), (Data::Computed { id, .. }, Data::Computed { id: other, .. }) if id == other)
    }

    /// The elements of a constant.
    pub(super) fn numbers(&self) -> Vec<f64> {
        let stored = self.value().map_or(Vec::new(), Value::to_f64);
        stored.into_iter().map(|number| number + self.element.offset()).collect()
    }

    /// Its only element, if that is known.
    pub fn number(&self) -> Option<f64> {
        self.value()
            .filter(|value| value.elements() == 1)
            .map(|value| value.get(0) + self.element.offset())
    }
}
