//! One node's operands and attributes, as an operator reads them.

use std::ops::Deref;

use xdna_graph::Quoted;

use crate::emit::{Emitter, Tensor};
use crate::error::{Result, refusal, require};
use crate::{Attribute, Element, Error, Node};

/// No window, group or count is larger, so sums and products of a few cannot overflow.
const MAX_SIZE: i64 = 1 << 24;

#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub emitter: &'a Emitter,
    pub node: &'a Node,
    pub opset: i64,
    pub inputs: Vec<Option<Tensor>>,
}

/// So that an operator emits through its call.
impl Deref for Call<'_> {
    type Target = Emitter;

    fn deref(&self) -> &Emitter {
        self.emitter
    }
}

/// The axis that a number names, counting from the end if it is negative.
pub(crate) fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let wrapped = if axis < 0 { axis + rank as i64 } else { axis };
    require!((0..rank as i64).contains(&wrapped), "a tensor of rank {rank} has no axis {axis}");
    Ok(wrapped as usize)
}

/// The same for several, which must differ.
pub(crate) fn axes_of(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = axis_of(axis, rank)?;
        require!(!found.contains(&axis), "axis {axis} is named twice");
        found.push(axis);
    }
    Ok(found)
}

pub(crate) fn unsupported(name: &str, value: &str) -> Error {
    refusal!("{name} {} is not supported", Quoted(value))
}

fn wrong_kind(name: &str) -> Error {
    refusal!("the attribute {name} is of the wrong kind")
}

fn size_of(name: &str, value: i64, least: i64) -> Result<usize> {
    require!((least..=MAX_SIZE).contains(&value), "{name} is {value}, not {least} to {MAX_SIZE}");
    Ok(value as usize)
}

impl Call<'_> {
    pub fn optional(&self, place: usize) -> Option<&Tensor> {
        self.inputs.get(place)?.as_ref()
    }

    pub fn input(&self, place: usize) -> Result<&Tensor> {
        self.optional(place).ok_or_else(|| refusal!("operand {place} is missing"))
    }

    pub fn x(&self) -> Result<&Tensor> {
        self.input(0)
    }

    /// Every operand, of which there is at least one.
    pub fn all(&self) -> Result<Vec<&Tensor>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    /// The same node on other operands.
    pub fn on(&self, inputs: impl IntoIterator<Item = Option<Tensor>>) -> Self {
        Self { inputs: inputs.into_iter().collect(), ..*self }
    }

    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    /// The values of an operand that must be known by now.
    pub fn numbers(&self, place: usize) -> Result<Vec<f64>> {
        let name = || Quoted(self.node.inputs.get(place).map_or("", |name| name));
        self.known(self.input(place)?).ok_or_else(|| {
            refusal!("{} must be a constant, or follow from the inputs' shapes", name())
        })
    }

    pub fn integers(&self, place: usize) -> Result<Vec<i64>> {
        Ok(self.numbers(place)?.into_iter().map(|number| number as i64).collect())
    }

    pub fn number(&self, place: usize) -> Result<f64> {
        match self.numbers(place)?[..] {
            [number] => Ok(number),
            _ => Err(refusal!("operand {place} must have one element")),
        }
    }

    pub fn shape(&self, place: usize) -> Result<Vec<usize>> {
        let sizes = self.integers(place)?;
        require!(sizes.iter().all(|&size| size >= 0), "operand {place} has a negative size");
        Ok(sizes.into_iter().map(|size| size as usize).collect())
    }

    /// A list that older opsets have as an attribute, and newer ones as an operand.
    pub fn list(&self, name: &str, place: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(place) {
            Some(_) => self.integers(place).map(Some),
            None => self.ints(name),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.node.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        match self.attribute(name) {
            None => Ok(default),
            Some(Attribute::Int(value)) => Ok(*value),
            Some(_) => Err(wrong_kind(name)),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// A positive count. With a default of 0, the attribute is required.
    pub fn count(&self, name: &str, default: usize) -> Result<usize> {
        size_of(name, self.int(name, default as i64)?, 1)
    }

    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis_of(self.int("axis", default)?, rank)
    }

    pub fn element(&self, name: &str, default: Element) -> Result<Element> {
        match self.int(name, 0)? {
            0 => Ok(default),
            code => Element::from_code(code),
        }
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        match self.attribute(name) {
            None => Ok(default),
            Some(Attribute::Float(value)) => Ok((*value).into()),
            Some(_) => Err(wrong_kind(name)),
        }
    }

    pub fn text(&self, name: &str, default: &'static str) -> Result<&str> {
        match self.attribute(name) {
            None => Ok(default),
            Some(Attribute::Text(value)) => Ok(value),
            Some(_) => Err(wrong_kind(name)),
        }
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        match self.attribute(name) {
            None => Ok(None),
            Some(Attribute::Ints(values)) => Ok(Some(values.to_vec())),
            Some(_) => Err(wrong_kind(name)),
        }
    }

    /// `count` sizes of at least `least`, which is also their default.
    pub fn sizes(&self, name: &str, count: usize, least: i64) -> Result<Vec<usize>> {
        let values = self.ints(name)?.filter(|values| !values.is_empty());
        let values = values.unwrap_or_else(|| vec![least; count]);
        require!(values.len() == count, "{name} has {} numbers, not {count}", values.len());
        values.into_iter().map(|value| size_of(name, value, least)).collect()
    }
}
