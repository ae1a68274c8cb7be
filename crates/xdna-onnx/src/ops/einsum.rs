//! Einsum, as a matrix product for each operand after the first.

use xdna_graph::Quoted;

use super::products::multiply;
use super::{Operator, one};
use crate::call::Call;
use crate::emit::{Emitter, Tensor};
use crate::error::{Result, require};

pub(super) const OPERATORS: &[Operator] = &[one("Einsum", einsum).attributes("equation")];

/// A tensor with a label for each axis. Those of an ellipsis are numbers, from its end.
struct Term {
    tensor: Tensor,
    labels: Vec<u8>,
}

fn labels(text: &str, ellipsis: usize) -> Vec<u8> {
    match text.split_once("...") {
        Some((before, after)) => {
            before.bytes().chain((0..ellipsis as u8).rev()).chain(after.bytes()).collect()
        }
        None => text.into(),
    }
}

impl Term {
    fn size(&self, label: u8) -> usize {
        self.labels.iter().position(|&own| own == label).map_or(1, |axis| self.tensor.shape[axis])
    }

    /// The tensor with its axes in this order, and summed over any others.
    fn arranged(&self, e: &Emitter, order: &[u8]) -> Result<Tensor> {
        let (mut perms, summed): (Vec<usize>, Vec<usize>) =
            (0..self.labels.len()).partition(|&axis| order.contains(&self.labels[axis]));
        perms.sort_by_key(|&axis| order.iter().position(|&label| label == self.labels[axis]));
        let arranged = e.transpose(&e.sum(&self.tensor, &summed)?, &[perms, summed].concat())?;
        e.reshape(&arranged, &Vec::from_iter(order.iter().map(|&label| self.size(label))))
    }

    /// The product with another term, which keeps the labels in `needed`.
    fn times(&self, e: &Emitter, other: &Self, needed: &[u8]) -> Result<Self> {
        let chosen = |of: &Self, rest: &Self, is_shared: bool, is_needed: bool| -> Vec<u8> {
            let suits = |label: &u8| {
                rest.labels.contains(label) == is_shared && needed.contains(label) == is_needed
            };
            of.labels.iter().copied().filter(suits).collect()
        };
        let (batch, terms) = (chosen(self, other, true, true), chosen(self, other, true, false));
        let (rows, columns) = (chosen(self, other, false, true), chosen(other, self, false, true));
        let sizes = |labels: &[u8]| {
            Vec::from_iter(labels.iter().map(|&label| self.size(label).max(other.size(label))))
        };
        let matrices = |term: &Self, groups: [&[u8]; 3]| {
            let whole = e.expand(&term.arranged(e, &groups.concat())?, &sizes(&groups.concat()))?;
            e.reshape(&whole, &groups.map(|group| sizes(group).iter().product()))
        };
        let (a, b) = (
            matrices(self, [&batch, &rows, &terms])?,
            matrices(other, [&batch, &terms, &columns])?,
        );
        let labels = [batch, rows, columns].concat();
        let product = e.cast(&multiply(e, &a, &b, [0; 2])?, a.element)?;
        Ok(Self { tensor: e.reshape(&product, &sizes(&labels))?, labels })
    }
}

fn einsum(c: &Call) -> Result<Tensor> {
    let equation = c.text("equation", "")?.replace(' ', "");
    let (operands, result) =
        equation.split_once("->").map_or((&equation[..], None), |(a, b)| (a, Some(b)));
    let is_plain =
        |text: &str| text.replacen("...", "", 1).bytes().all(|label| label.is_ascii_alphabetic());
    let fits = operands.split(',').count() == c.inputs.len()
        && operands.split(',').chain(result).all(is_plain);
    require!(fits, "the equation {} does not suit its operands", Quoted(&equation));
    let (mut terms, mut ellipsis) = (Vec::new(), 0);
    for (text, tensor) in operands.split(',').zip(c.all()?) {
        let own = (tensor.rank() + 3).saturating_sub(text.len()) * usize::from(text.contains('.'));
        let labels = labels(text, own);
        require!(
            labels.len() == tensor.rank(),
            "the equation {} does not suit its operands",
            Quoted(&equation)
        );
        require!(tensor.elements() > 0, "an operand with no elements is not supported");
        require!(
            (0..labels.len()).all(|at| !labels[..at].contains(&labels[at])),
            "a diagonal is not supported"
        );
        ellipsis = ellipsis.max(own);
        terms.push(Term { tensor: tensor.clone(), labels });
    }
    let once =
        (b'A'..=b'z').filter(|&label| operands.bytes().filter(|&own| own == label).count() == 1);
    let result = result.map_or_else(
        || labels("...", ellipsis).into_iter().chain(once).collect(),
        |text| labels(text, ellipsis),
    );
    let mut so_far = terms.remove(0);
    for (at, term) in terms.iter().enumerate() {
        let needed = terms[at + 1..].iter().flat_map(|later| &later.labels).chain(&result);
        so_far = so_far.times(c, term, &Vec::from_iter(needed.copied()))?;
    }
    so_far.arranged(c, &result)
}
