//! Elementwise arithmetic and reductions, with ONNX's broadcasting and types.

use xdna_graph::{Comparison, Logic, NanMode, Op};

use super::{Emitter, MAX_FOLDED_ELEMENTS, Origin, Tensor, with};
use crate::Element::{self, Bool, Int32};
use crate::error::{Result, require};

const NAN: NanMode = NanMode::Propagate;

/// The shape to which all of `shapes` stretch.
pub(crate) fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (size, &own) in result.iter_mut().rev().zip(shape.iter().rev()) {
            require!(
                own == 1 || *size == 1 || own == *size,
                "the shapes {shapes:?} do not broadcast"
            );
            *size = if own == 1 { *size } else { own };
        }
    }
    Ok(result)
}

macro_rules! maps {
    ($($name:ident($($operand:ident),+) = $op:expr;)+) => {
        $(pub fn $name(&self, $($operand: &Tensor),+) -> Result<Tensor> {
            self.map($op, &[$($operand),+])
        })+
    };
}

impl Emitter {
    maps! {
        add(a, b) = Op::Add;
        sub(a, b) = Op::Sub;
        mul(a, b) = Op::Mul { shift: 0 };
        max(a, b) = Op::Maximum(NAN);
        min(a, b) = Op::Minimum(NAN);
        equal(a, b) = Op::Compare(Comparison::Equal);
        greater(a, b) = Op::Compare(Comparison::Greater);
        at_least(a, b) = Op::Compare(Comparison::GreaterEqual);
        and(a, b) = Op::Logical(Logic::And);
        not(x) = Op::LogicalNot;
        neg(x) = Op::Negate { input_zp: 0, output_zp: 0 };
        abs(x) = Op::Abs;
        exp(x) = Op::Exp;
        log(x) = Op::Log;
        tanh(x) = Op::Tanh;
        sigmoid(x) = Op::Sigmoid;
        rsqrt(x) = Op::Rsqrt;
    }

    /// An elementwise operator of operands of one type. Short integers wrap, as ONNX's do.
    pub fn map(&self, op: Op, operands: &[&Tensor]) -> Result<Tensor> {
        let (element, compares) = (operands[0].element, matches!(op, Op::Compare(_)));
        for other in operands {
            require!(other.element == element, "its operands are {element} and {}", other.element);
        }
        let computed =
            if element.is_short() || compares && element == Bool { Int32 } else { element };
        let wide = operands
            .iter()
            .map(|operand| self.cast(operand, computed))
            .collect::<Result<Vec<_>>>()?;
        let result =
            self.broadcasting(op, &Vec::from_iter(&wide), if compares { Bool } else { computed })?;
        if compares { Ok(result) } else { self.cast(&result, element) }
    }

    fn broadcasting(&self, op: Op, operands: &[&Tensor], element: Element) -> Result<Tensor> {
        let shape = broadcast(&Vec::from_iter(operands.iter().map(|operand| &operand.shape[..])))?;
        if shape.contains(&0) {
            return Tensor::empty(element, &shape);
        }
        let aligned = operands.iter().map(|operand| self.with_rank(operand, shape.len()));
        self.op(op, &Vec::from_iter(&aligned.collect::<Result<Vec<_>>>()?), element)
    }

    pub fn select(&self, condition: &Tensor, set: &Tensor, clear: &Tensor) -> Result<Tensor> {
        require!(
            set.element == clear.element,
            "its operands are {} and {}",
            set.element,
            clear.element
        );
        self.broadcasting(Op::Select, &[condition, set, clear], set.element)
    }

    pub fn plus(&self, x: &Tensor, number: f64) -> Result<Tensor> {
        if number == 0.0 { Ok(x.clone()) } else { self.add(x, &x.like(number)) }
    }

    pub fn times(&self, x: &Tensor, number: f64) -> Result<Tensor> {
        if number == 1.0 { Ok(x.clone()) } else { self.mul(x, &x.like(number)) }
    }

    pub fn square(&self, x: &Tensor) -> Result<Tensor> {
        self.mul(x, x)
    }

    pub fn above(&self, x: &Tensor, number: f64) -> Result<Tensor> {
        self.greater(x, &x.like(number))
    }

    pub fn below(&self, x: &Tensor, number: f64) -> Result<Tensor> {
        self.greater(&x.like(number), x)
    }

    /// If the bounds cross, the upper one holds.
    pub fn clamp(&self, x: &Tensor, [min, max]: [f64; 2]) -> Result<Tensor> {
        let (element, min) = (x.element, min.min(max));
        if element.is_float() || element.is_short() {
            let [min, max] =
                [min, max].map(|bound| element.stored().round(bound - element.offset()));
            return self.broadcasting(Op::Clamp { min, max, nan: NAN }, &[x], element);
        }
        self.min(&self.max(x, &x.like(min))?, &x.like(max))
    }

    /// What `each` gives for the elements of small constants of floats, rounded once.
    pub fn on_host<const N: usize>(
        &self,
        operands: [&Tensor; N],
        each: fn([f64; N]) -> f64,
    ) -> Option<Tensor> {
        let element = operands[0].element;
        let shape = broadcast(&operands.map(|operand| &operand.shape[..])).ok()?;
        let is_known = |x: &&Tensor| x.is_constant() && !x.is_clipped() && x.element == element;
        if !element.is_float()
            || !operands.iter().all(is_known)
            || super::elements_of(&shape).ok()? > MAX_FOLDED_ELEMENTS
        {
            return None;
        }
        let numbers: Vec<_> = operands
            .iter()
            .map(|x| self.known(&self.expand(x, &shape).ok()?))
            .collect::<Option<_>>()?;
        self.table(element, &shape, |at| each(std::array::from_fn(|place| numbers[place][at]))).ok()
    }

    pub fn reciprocal(&self, x: &Tensor) -> Result<Tensor> {
        match x.origin.as_deref() {
            Some(Origin::SquareRoot(square)) => self.rsqrt(square),
            _ => self.map(Op::Reciprocal, &[x]),
        }
    }

    pub fn sqrt(&self, x: &Tensor) -> Result<Tensor> {
        match self.on_host([x], |[x]| x.sqrt()) {
            Some(root) => Ok(root),
            None => Ok(self.reciprocal(&self.rsqrt(x)?)?.made_by(Origin::SquareRoot(x.bare()))),
        }
    }

    /// TOSA has no division of floats, so this may be 2 ulp off.
    pub fn div(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        if !a.element.is_float() {
            return self.map(Op::IntDiv, &[a, b]);
        }
        match self.on_host([a, b], |[a, b]| a / b) {
            Some(quotient) => Ok(quotient),
            None => {
                Ok(self.mul(a, &self.reciprocal(b)?)?.made_by(Origin::Quotient(a.bare(), b.bare())))
            }
        }
    }

    /// A tensor that is about to be rounded. A quotient is corrected, or 6 / 3 could be floored to 1.
    pub fn for_rounding(&self, x: &Tensor) -> Result<Tensor> {
        let (Some(Origin::Quotient(a, b)), 4) = (x.origin.as_deref(), x.element.stored().size())
        else {
            return Ok(x.clone());
        };
        // Products with a part of 8 bits are exact, so the remainder is good to 32.
        let parts = |x: &Tensor| -> Result<[Tensor; 2]> {
            let high = self.convert(&self.convert(x, Element::Bf16)?, x.element)?;
            Ok([self.sub(x, &high)?, high])
        };
        let ([low, high], [b_low, b_high]) = (parts(x)?, parts(b)?);
        let products = [(&high, &b_high), (&high, &b_low), (&low, b)];
        let remainder = products
            .into_iter()
            .try_fold(a.clone(), |rest, (x, y)| self.sub(&rest, &self.mul(x, y)?))?;
        let closer = self.add(x, &self.mul(&remainder, &self.reciprocal(b)?)?)?;
        self.select(&self.equal(&closer, &closer)?, &closer, x)
    }

    /// Reduces along each of `axes`, which stay as dimensions of 1. Neighbours go at once.
    pub fn reduce(&self, x: &Tensor, axes: &[usize], op: fn(usize) -> Op) -> Result<Tensor> {
        let (mut x, mut axes) = (x.bare(), axes.to_vec());
        axes.retain(|&axis| x.shape[axis] != 1);
        axes.sort_unstable();
        for run in axes.chunk_by(|a, b| a + 1 == *b).rev() {
            let (first, mut merged) = (run[0], x.shape.clone());
            let size = merged.drain(first..first + run.len()).product();
            merged.insert(first, size);
            let shape = run.iter().fold(x.shape.clone(), |shape, &axis| with(&shape, axis, 1));
            x = self
                .reshape(&self.op(op(first), &[&self.reshape(&x, &merged)?], x.element)?, &shape)?;
        }
        Ok(x)
    }

    pub fn sum(&self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let wide = if x.element.is_short() { self.cast(x, Int32)? } else { x.clone() };
        self.cast(&self.reduce(&wide, axes, |axis| Op::ReduceSum { axis })?, x.element)
    }

    pub fn mean(&self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let count: usize = axes.iter().map(|&axis| x.shape[axis]).product();
        self.div(&self.sum(x, axes)?, &x.like(count as f64))
    }

    pub fn largest(&self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        match x.element {
            Bool => self.reduce(x, axes, |axis| Op::ReduceAny { axis }),
            _ => self.reduce(x, axes, |axis| Op::ReduceMax { axis, nan: NAN }),
        }
    }

    pub fn smallest(&self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        match x.element {
            Bool => self.reduce(x, axes, |axis| Op::ReduceAll { axis }),
            _ => self.reduce(x, axes, |axis| Op::ReduceMin { axis, nan: NAN }),
        }
    }
}
