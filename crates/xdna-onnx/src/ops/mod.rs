//! The operators. Each module lists its own, and says how each becomes TOSA.

mod activations;
mod attention;
mod convolutions;
mod einsum;
mod elementwise;
mod functions;
mod indexing;
mod integer_forms;
mod normalisations;
mod pools;
mod products;
mod quantisation;
mod quantised;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod shapes;
mod slices;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(crate) use quantised::Quantised;
use xdna_graph::Quoted;

use crate::call::Call;
use crate::emit::Tensor;
use crate::error::{Result, refusal, require};
use crate::{Element, Node};

pub(crate) struct Operator {
    name: &'static str,
    lower: Lower,
    /// Separated by spaces. Any other might change its meaning, and is refused.
    attributes: &'static str,
    /// The operands whose values it must know while importing.
    pub constants: &'static [usize],
    /// Whether it takes several steps, and so computes FP16 and BF16 as FP32.
    is_wide: bool,
    /// Whether each result follows from the operands at its own place alone.
    is_elementwise: bool,
}

#[derive(Clone, Copy)]
enum Lower {
    One(fn(&Call) -> Result<Tensor>),
    Many(fn(&Call) -> Result<Vec<Tensor>>),
    /// The importer does, since it has the scope.
    Branch,
}

const fn operator(name: &'static str, lower: Lower) -> Operator {
    Operator { name, lower, attributes: "", constants: &[], is_wide: false, is_elementwise: false }
}

/// An operator with one result.
const fn one(name: &'static str, lower: fn(&Call) -> Result<Tensor>) -> Operator {
    operator(name, Lower::One(lower))
}

const fn many(name: &'static str, lower: fn(&Call) -> Result<Vec<Tensor>>) -> Operator {
    operator(name, Lower::Many(lower))
}

const fn elementwise(name: &'static str, lower: fn(&Call) -> Result<Tensor>) -> Operator {
    Operator { is_elementwise: true, ..one(name, lower) }
}

const IF: Operator =
    operator("If", Lower::Branch).attributes("then_branch else_branch").constants(&[0]);

static OPERATORS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let lists = [
        &[IF],
        activations::OPERATORS,
        attention::OPERATORS,
        convolutions::OPERATORS,
        einsum::OPERATORS,
        elementwise::OPERATORS,
        functions::OPERATORS,
        indexing::OPERATORS,
        integer_forms::OPERATORS,
        normalisations::OPERATORS,
        pools::OPERATORS,
        products::OPERATORS,
        quantisation::OPERATORS,
        recurrent::OPERATORS,
        reductions::OPERATORS,
        resize::OPERATORS,
        sampling::OPERATORS,
        shapes::OPERATORS,
        slices::OPERATORS,
    ];
    lists.into_iter().flatten().map(|operator| (operator.name, operator)).collect()
});

/// The name of every operator that can be imported, in order.
pub fn operators() -> impl Iterator<Item = &'static str> {
    OPERATORS.keys().copied()
}

pub(crate) fn find(name: &str) -> Option<&'static Operator> {
    OPERATORS.get(name).copied()
}

impl Operator {
    const fn attributes(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn constants(self, constants: &'static [usize]) -> Self {
        Self { constants, ..self }
    }

    const fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }

    pub fn is_branch(&self) -> bool {
        matches!(self.lower, Lower::Branch)
    }

    pub fn check_attributes(&self, node: &Node) -> Result<()> {
        for (name, _) in &node.attributes {
            let is_known = self.attributes.split(' ').any(|known| known == name);
            require!(is_known, "the attribute {} of {} is not supported", Quoted(name), self.name);
        }
        Ok(())
    }

    pub fn lower(&self, call: &Call) -> Result<Vec<Tensor>> {
        let mut results = self.lower_floats(call)?;
        quantised::track(self, call, &mut results);
        Ok(results)
    }

    fn lower_floats(&self, call: &Call) -> Result<Vec<Tensor>> {
        let is_half =
            |x: &Tensor| self.is_wide && matches!(x.element, Element::Fp16 | Element::Bf16);
        let widen =
            |x: &Tensor| if is_half(x) { call.cast(x, Element::Fp32) } else { Ok(x.clone()) };
        let inputs = call.inputs.iter().map(|x| x.as_ref().map(widen).transpose());
        let wide = call.on(inputs.collect::<Result<Vec<_>>>()?);
        let results = match self.lower {
            Lower::One(lower) => vec![lower(&wide)?],
            Lower::Many(lower) => lower(&wide)?,
            Lower::Branch => return Err(refusal!("it is a branch")),
        };
        let Some(half) = call.optional(0).filter(|x| is_half(x)) else { return Ok(results) };
        // LayerNormalization's statistics keep their own type.
        let narrowed = if self.name == "LayerNormalization" { 1 } else { results.len() };
        let narrow = |(place, x): (usize, Tensor)| match x.element {
            Element::Fp32 if place < narrowed => call.cast(&x, half.element),
            _ => Ok(x),
        };
        results.into_iter().enumerate().map(narrow).collect()
    }
}

#[cfg(test)]
mod tests;
