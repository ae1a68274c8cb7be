//! Matrix products.

use xdna_graph::{DType, Op};

use super::quantised::Scaled;
use super::{Operator, one};
use crate::Element::{self, Bf16, Fp32, Int8, Int32};
use crate::call::Call;
use crate::emit::{Emitter, Tensor, broadcast, with};
use crate::error::{Result, require};

/// The zero points of both operands, as they are stored.
pub(super) type Zeros = [i32; 2];

pub(super) const OPERATORS: &[Operator] = &[
    one("Gemm", gemm).attributes("alpha beta transA transB"),
    one("MatMul", |c| c.cast(&sums(c, c.x()?, c.input(1)?, [false; 2], None)?, c.x()?.element)),
    one("MatMulInteger", of_integers),
];

/// The type in which products of this one are summed.
pub(super) fn accumulator(element: Element) -> Element {
    if element.is_float() { Fp32 } else { Int32 }
}

/// NumPy's `matmul`, in the accumulator's type.
pub(super) fn multiply(e: &Emitter, a: &Tensor, b: &Tensor, [a_zp, b_zp]: Zeros) -> Result<Tensor> {
    require!(a.rank() > 0 && b.rank() > 0, "an operand is a scalar");
    require!(
        a.element.stored() == b.element.stored(),
        "its operands are {} and {}",
        a.element,
        b.element
    );
    let left = e.with_rank(a, a.rank().max(2))?;
    let right = if b.rank() == 1 { e.reshape(b, &[b.shape[0], 1])? } else { b.clone() };
    let (a_batch, b_batch) = (&left.shape[..left.rank() - 2], &right.shape[..right.rank() - 2]);
    let ([rows, terms], [depth, columns]) =
        [&left, &right].map(|x| [2, 1].map(|back| x.shape[x.rank() - back])).into();
    require!(terms == depth, "the shapes {:?} and {:?} do not multiply", a.shape, b.shape);
    let (batch, element) = (broadcast(&[a_batch, b_batch])?, accumulator(a.element));
    let mut shape = batch.clone();
    shape.extend(
        (a.rank() > 1).then_some(rows).into_iter().chain((b.rank() > 1).then_some(columns)),
    );
    if left.elements() == 0 || right.elements() == 0 {
        return e.expand(&Tensor::scalar(element, 0.0), &shape);
    }
    let stacked = |x: &Tensor, matrix: [usize; 2]| {
        let all = e.expand(x, &[&batch[..], &matrix].concat())?;
        e.reshape(&all, &[all.elements() / (matrix[0] * matrix[1]), matrix[0], matrix[1]])
    };
    let [left, right] = if right.elements() == terms * columns {
        [
            e.reshape(&left, &[1, left.elements() / terms, terms])?,
            e.reshape(&right, &[1, terms, columns])?,
        ]
    } else {
        [stacked(&left, [rows, terms])?, stacked(&right, [terms, columns])?]
    };
    e.reshape(
        &e.op(Op::MatMul { a_zp, b_zp, to: element.stored() }, &[&left, &right], element)?,
        &shape,
    )
}

fn turned(e: &Emitter, x: &Tensor, is_turned: bool) -> Result<Tensor> {
    if is_turned && x.rank() > 1 {
        e.move_axis(x, x.rank() - 1, x.rank() - 2)
    } else {
        Ok(x.clone())
    }
}

/// The product plus a bias, on the narrow numbers behind both operands if there are any.
fn sums(
    c: &Call,
    a: &Tensor,
    b: &Tensor,
    [turn_a, turn_b]: [bool; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let product = |a, b, zeros| multiply(c, &turned(c, a, turn_a)?, &turned(c, b, turn_b)?, zeros);
    let biased = |sums: Tensor| {
        bias.map_or(Ok(sums.clone()), |bias| c.add(&sums, &c.cast(bias, sums.element)?))
    };
    let columns = b.rank().checked_sub(1 + usize::from(turn_b)).filter(|_| b.rank() > 1);
    let (Some(x), Some(w)) = (Scaled::narrow(a, None), Scaled::narrow(b, columns)) else {
        return biased(product(a, b, [0; 2])?);
    };
    let scales = x.times(&w);
    let scaled = |integers: Tensor| {
        let axis = integers.rank().saturating_sub(1);
        Scaled { integers, zero: 0, scales: scales.clone(), axis }.floats(c, a.element)
    };
    match [&x, &w].map(|operand| operand.integers.element.is_fp8()) {
        [true, true] => biased(scaled(product(
            &c.cast(&x.integers, Bf16)?,
            &c.cast(&w.integers, Bf16)?,
            [0; 2],
        )?)?),
        [false, false] => {
            let integers = product(&x.integers, &w.integers, [x.zero, w.zero])?;
            match Scaled::bias(c, bias, &scales)?.filter(|_| bias.is_some()) {
                Some(bias) => scaled(c.add(&integers, &bias)?),
                None => biased(scaled(integers)?),
            }
        }
        _ => biased(product(a, b, [0; 2])?),
    }
}

fn gemm(c: &Call) -> Result<Tensor> {
    let (a, b, turns) = (c.x()?, c.input(1)?, [c.flag("transA", false)?, c.flag("transB", false)?]);
    let (alpha, beta) = (c.float("alpha", 1.0)?, c.float("beta", 1.0)?);
    let bias = c.optional(2).filter(|_| beta != 0.0);
    if alpha == 1.0 && beta == 1.0 {
        return c.cast(&sums(c, a, b, turns, bias)?, a.element);
    }
    let mut result = c.times(&sums(c, a, b, turns, None)?, alpha)?;
    if let Some(bias) = bias {
        result = c.add(&result, &c.times(&c.cast(bias, result.element)?, beta)?)?;
    }
    c.cast(&result, a.element)
}

/// What `product` gives for two tensors of bytes less their zero points, which are shaped to suit
/// its result. One that is not a single constant leaves products with ones, of the shapes `ones`.
pub(super) fn without_zero_points(
    e: &Emitter,
    operands: [&Tensor; 2],
    zeros: [Option<&Tensor>; 2],
    ones: [&[usize]; 2],
    product: impl Fn(&Tensor, &Tensor, Zeros) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut terms = [const { Vec::new() }; 2];
    for (side, x) in operands.into_iter().enumerate() {
        require!(
            x.element.stored() == DType::Int8,
            "an operand is {}, not INT8 or UINT8",
            x.element
        );
        let zero = zeros[side].cloned().unwrap_or(x.like(0.0));
        require!(zero.element == x.element, "a zero point is {}, not {}", zero.element, x.element);
        let known =
            e.known(&zero).filter(|all| !all.is_empty() && all.iter().all(|&one| one == all[0]));
        let fixed = known.as_ref().map_or(0, |all| (all[0] - x.element.offset()) as i32);
        terms[side].push((x.clone(), fixed, None));
        if known.is_none() {
            let factor = e.neg(&e.cast(&zero.relabelled(Int8), Int32)?)?;
            terms[side].push((e.expand(&Tensor::scalar(Int8, 1.0), ones[side])?, 0, Some(factor)));
        }
    }
    let mut total: Option<Tensor> = None;
    for (a, a_zero, a_factor) in &terms[0] {
        for (b, b_zero, b_factor) in &terms[1] {
            let mut factors = a_factor.iter().chain(b_factor);
            let term = factors.try_fold(product(a, b, [*a_zero, *b_zero])?, |term, factor| {
                e.mul(&term, factor)
            })?;
            total = Some(total.map_or(Ok(term.clone()), |total| e.add(&total, &term))?);
        }
    }
    Ok(total.expect("each operand is a term"))
}

fn of_integers(c: &Call) -> Result<Tensor> {
    let (a, b) = (c.x()?, c.input(1)?);
    require!(a.rank() > 1 && b.rank() > 1, "its operands must be matrices");
    let by_row =
        |zeros: &Tensor| if zeros.rank() == 1 { c.along(zeros, 0, 2) } else { Ok(zeros.clone()) };
    let zeros = c.optional(2).map(by_row).transpose()?;
    let ones = [&[1, a.shape[a.rank() - 1]][..], &with(&b.shape[b.rank() - 2..], 1, 1)];
    without_zero_points(c, [a, b], [zeros.as_ref(), c.optional(3)], ones, |a, b, zeros| {
        multiply(c, a, b, zeros)
    })
}
