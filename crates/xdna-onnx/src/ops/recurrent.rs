//! LSTM, GRU and RNN, unrolled over the sequence.

use super::activations::POSITIVE;
use super::products::multiply;
use super::{Operator, many};
use crate::Attribute;
use crate::call::{Call, unsupported};
use crate::emit::Tensor;
use crate::error::{Result, refusal, require};

pub(super) const OPERATORS: &[Operator] = &[
    many("GRU", |c| recur(c, 3, &["Sigmoid", "Tanh"], gru))
        .attributes("activations clip direction hidden_size layout linear_before_reset")
        .wide(),
    many("LSTM", |c| recur(c, 4, &["Sigmoid", "Tanh", "Tanh"], lstm))
        .attributes("activations clip direction hidden_size input_forget layout")
        .wide(),
    many("RNN", |c| recur(c, 1, &["Tanh"], plain))
        .attributes("activations clip direction hidden_size layout")
        .wide(),
];

/// One direction of a layer.
struct Cell<'a> {
    c: &'a Call<'a>,
    hidden: usize,
    /// `[hidden, gates * hidden]`.
    recurrence: Tensor,
    /// `[1, gates * hidden]`, for the recurrence.
    bias: Tensor,
    peepholes: Option<Tensor>,
    activations: Vec<&'a str>,
}

/// From a step's weighted input and the states before it, the states after it.
type Step = fn(&Cell, &Tensor, &[Tensor]) -> Result<Vec<Tensor>>;

impl Cell<'_> {
    fn gates(&self, x: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        self.c.slice(x, 1, first * self.hidden, count * self.hidden)
    }

    /// What a state adds to some gates.
    fn recalled(&self, state: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let product =
            multiply(self.c, state, &self.gates(&self.recurrence, first, count)?, [0; 2])?;
        self.c.add(&self.c.cast(&product, state.element)?, &self.gates(&self.bias, first, count)?)
    }

    fn activate(&self, which: usize, x: &Tensor) -> Result<Tensor> {
        match self.activations[which] {
            "Sigmoid" => self.c.sigmoid(x),
            "Tanh" => self.c.tanh(x),
            "Relu" => self.c.clamp(x, POSITIVE),
            other => Err(unsupported("the activation", other)),
        }
    }

    fn gate(&self, which: usize, x: &Tensor) -> Result<Tensor> {
        let limit = self.c.float("clip", f64::INFINITY)?;
        self.activate(
            which,
            &if limit.is_finite() { self.c.clamp(x, [-limit, limit])? } else { x.clone() },
        )
    }
}

fn plain(cell: &Cell, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![cell.gate(0, &cell.c.add(x, &cell.recalled(&states[0], 0, 1)?)?)?])
}

fn gru(cell: &Cell, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let (c, state) = (cell.c, &states[0]);
    let both = cell.gate(0, &c.add(&cell.gates(x, 0, 2)?, &cell.recalled(state, 0, 2)?)?)?;
    let (update, reset) = (cell.gates(&both, 0, 1)?, cell.gates(&both, 1, 1)?);
    let recalled = match c.flag("linear_before_reset", false)? {
        true => c.mul(&reset, &cell.recalled(state, 2, 1)?)?,
        false => cell.recalled(&c.mul(&reset, state)?, 2, 1)?,
    };
    let new = cell.gate(1, &c.add(&cell.gates(x, 2, 1)?, &recalled)?)?;
    Ok(vec![c.add(&new, &c.mul(&update, &c.sub(state, &new)?)?)?])
}

/// The gates are in the order input, output, forget, cell.
fn lstm(cell: &Cell, x: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
    let (c, before) = (cell.c, &states[1]);
    let sums = c.add(x, &cell.recalled(&states[0], 0, 4)?)?;
    let gate = |which: usize, memory: &Tensor| {
        let mut sum = cell.gates(&sums, which, 1)?;
        if let Some(peepholes) = &cell.peepholes {
            sum = c.add(&sum, &c.mul(&cell.gates(peepholes, which, 1)?, memory)?)?;
        }
        cell.gate(0, &sum)
    };
    let input = gate(0, before)?;
    let forget = if c.flag("input_forget", false)? {
        c.sub(&x.like(1.0), &input)?
    } else {
        gate(2, before)?
    };
    let memory = c.add(
        &c.mul(&forget, before)?,
        &c.mul(&input, &cell.gate(1, &cell.gates(&sums, 3, 1)?)?)?,
    )?;
    Ok(vec![c.mul(&gate(1, &memory)?, &cell.activate(2, &memory)?)?, memory])
}

/// Gives every step's first state, and then each last state.
fn recur(c: &Call, gates: usize, usual: &[&'static str], step: Step) -> Result<Vec<Tensor>> {
    let is_batch_first = c.flag("layout", false)?;
    let swapped = |x: &Tensor| if is_batch_first { c.move_axis(x, 0, 1) } else { Ok(x.clone()) };
    let (x, [_, _, hidden]) = (swapped(c.x()?)?, c.input(2)?.dimensions()?);
    let ([steps, batch, width], columns) = (x.dimensions()?, gates * hidden);
    require!(x.elements() > 0 && hidden > 0, "an operand with no elements is not supported");
    let backwards: &[bool] = match c.text("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(unsupported("direction", other)),
    };
    let activations: Vec<&str> = match c.attribute("activations") {
        None => usual.repeat(2),
        Some(Attribute::Texts(names)) if names.len() >= usual.len() * backwards.len() => {
            names.iter().map(String::as_str).collect()
        }
        Some(_) => return Err(refusal!("it has too few activations")),
    };
    let state_count = if gates == 4 { 2 } else { 1 };
    let mut results = vec![Vec::new(); 1 + state_count];
    for (direction, &is_backwards) in backwards.iter().enumerate() {
        let own = |x: &Tensor, shape: &[usize]| c.reshape(&c.slice(x, 0, direction, 1)?, shape);
        let or_zeros = |x: Option<Tensor>, shape: &[usize]| {
            x.map_or_else(|| c.expand(&c.x()?.like(0.0), shape), |x| own(&x, shape))
        };
        let turned = |place, terms| c.transpose(&own(c.input(place)?, &[columns, terms])?, &[1, 0]);
        let biases = or_zeros(c.optional(3).cloned(), &[2, columns])?;
        let weighted = c.cast(&multiply(c, &x, &turned(1, width)?, [0; 2])?, x.element)?;
        let weighted = c.add(&weighted, &c.slice(&biases, 0, 0, 1)?)?;
        let cell = Cell {
            c,
            hidden,
            recurrence: turned(2, hidden)?,
            bias: c.slice(&biases, 0, 1, 1)?,
            peepholes: c.optional(7).map(|all| own(all, &[1, 3 * hidden])).transpose()?,
            activations: activations[direction * usual.len()..].to_vec(),
        };
        let first =
            |state| or_zeros(c.optional(5 + state).map(swapped).transpose()?, &[batch, hidden]);
        let (mut states, mut outputs) =
            ((0..state_count).map(first).collect::<Result<Vec<_>>>()?, Vec::new());
        for count in 0..steps {
            let time = if is_backwards { steps - 1 - count } else { count };
            let mut next = step(
                &cell,
                &c.reshape(&c.slice(&weighted, 0, time, 1)?, &[batch, columns])?,
                &states,
            )?;
            let mut output = next[0].clone();
            if let Some(lengths) = c.optional(4) {
                let goes_on = c.above(&c.along(lengths, 0, 2)?, time as f64)?;
                output = c.select(&goes_on, &output, &x.like(0.0))?;
                next = next
                    .iter()
                    .zip(&states)
                    .map(|(new, old)| c.select(&goes_on, new, old))
                    .collect::<Result<_>>()?;
            }
            outputs.push(c.with_rank(&output, 4)?);
            states = next;
        }
        if is_backwards {
            outputs.reverse();
        }
        results[0].push(c.concat(&outputs, 0)?);
        for (result, state) in results[1..].iter_mut().zip(&states) {
            result.push(c.with_rank(state, 3)?);
        }
    }
    let all = c.concat(&results[0], 1)?;
    let all = if is_batch_first { c.move_axis(&all, 2, 0) } else { Ok(all) };
    [all]
        .into_iter()
        .chain(results[1..].iter().map(|states| swapped(&c.concat(states, 0)?)))
        .collect()
}
