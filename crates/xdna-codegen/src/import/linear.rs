//! Scalar arithmetic. Each sum is also kept as a linear form, from which addresses are split and strength-reduced.

use std::collections::{BTreeMap, HashSet};

use xdna_isa::Op;

use super::builder::Builder;
use crate::ir::{Kind, Shape, Value};
use crate::target::Opcode;

/// Longer sums are opaque, which keeps building them linear in time.
const MAX_TERMS: usize = 8;

/// `constant` plus each value times its coefficient, modulo 2^32.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Linear {
    pub constant: i32,
    pub terms: BTreeMap<Value, i32>,
}

impl Linear {
    fn of(value: Value) -> Linear {
        Linear { constant: 0, terms: [(value, 1)].into() }
    }

    /// `self + other * factor`.
    pub fn plus(mut self, other: &Linear, factor: i32) -> Linear {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for (&value, coefficient) in &other.terms {
            let sum = self.terms.entry(value).or_default();
            *sum = sum.wrapping_add(coefficient.wrapping_mul(factor));
        }
        self.terms.retain(|_, coefficient| *coefficient != 0);
        self
    }
}

impl Builder {
    pub fn linear(&self, value: Value) -> Linear {
        match self.values.int(value) {
            Some(constant) => Linear { constant, terms: BTreeMap::new() },
            None => self.linear.get(&value).cloned().unwrap_or_else(|| Linear::of(value)),
        }
    }

    /// The value of `form`, from `compute` unless there is a simpler way.
    fn summed(&mut self, form: Linear, compute: impl FnOnce(&mut Self) -> Value) -> Value {
        let value = match (form.terms.len(), form.terms.first_key_value()) {
            (0, _) => return self.int(form.constant),
            (1, Some((&value, 1))) if form.constant == 0 => return value,
            (1, Some((&value, 1))) => self.add_int(value, form.constant),
            _ => compute(self),
        };
        if form.terms.len() <= MAX_TERMS {
            self.linear.insert(value, form);
        }
        value
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.summed(self.linear(a).plus(&self.linear(b), 1), |this| {
            match (this.values.int(a), this.values.int(b)) {
                (Some(0), _) => b,
                (_, Some(0)) => a,
                (Some(int), _) => this.add_int(b, int),
                (_, Some(int)) => this.add_int(a, int),
                _ => this.scalar(Op::Add, &[a.min(b), a.max(b)]),
            }
        })
    }

    pub fn sub(&mut self, a: Value, b: Value) -> Value {
        if let Some(int) = self.values.int(b) {
            let negated = self.int(int.wrapping_neg());
            return self.add(a, negated);
        }
        self.summed(self.linear(a).plus(&self.linear(b), -1), |this| this.scalar(Op::Sub, &[a, b]))
    }

    pub fn negate(&mut self, a: Value) -> Value {
        let zero = self.int(0);
        self.sub(zero, a)
    }

    pub fn scale(&mut self, a: Value, factor: i32) -> Value {
        self.summed(Linear::default().plus(&self.linear(a), factor), |this| {
            if factor == 1 {
                return a;
            }
            let (op, by) = if factor.count_ones() == 1 {
                (Op::Shift, factor.trailing_zeros() as i32)
            } else {
                (Op::Mul, factor)
            };
            let by = this.int(by);
            this.scalar(op, &[a, by])
        })
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        match (self.values.int(a), self.values.int(b)) {
            (Some(factor), _) => self.scale(b, factor),
            (_, Some(factor)) => self.scale(a, factor),
            _ => self.scalar(Op::Mul, &[a.min(b), a.max(b)]),
        }
    }

    pub fn shift_left(&mut self, a: Value, count: Value) -> Value {
        match self.values.int(count) {
            Some(count) => self.scale(a, 1i32.checked_shl(count as u32).unwrap_or(0)),
            None => self.scalar(Op::Shift, &[a, count]),
        }
    }

    pub fn shift_right(&mut self, a: Value, count: Value, signed: bool) -> Value {
        match (self.values.int(a), self.values.int(count)) {
            (_, Some(0)) => a,
            (Some(a), Some(count)) if signed => self.int(a.wrapping_shr(count as u32)),
            (Some(a), Some(count)) => self.int((a as u32).wrapping_shr(count as u32) as i32),
            _ => {
                let left = self.negate(count);
                self.scalar(Opcode::signed(Op::Shift, signed), &[a, left])
            }
        }
    }

    /// The unsigned quotient.
    pub fn divide(&mut self, a: Value, b: Value) -> Value {
        match (self.values.int(a), self.values.int(b)) {
            (Some(a), Some(b)) if b != 0 => self.int((a as u32 / b as u32) as i32),
            (_, Some(b)) if b.count_ones() == 1 => {
                let count = self.int(b.trailing_zeros() as i32);
                self.shift_right(a, count, false)
            }
            _ => self.pure(Kind::Divide, &[a, b], Shape::Scalar),
        }
    }

    pub fn remainder(&mut self, a: Value, b: Value) -> Value {
        if let Some(power) = self.values.int(b).filter(|b| b.count_ones() == 1) {
            let mask = self.int(power.wrapping_sub(1));
            return self.logic(Op::And, a, mask);
        }
        let quotient = self.divide(a, b);
        let whole = self.mul(quotient, b);
        self.sub(a, whole)
    }

    /// `op` is `And`, `Or` or `Xor`.
    pub fn logic(&mut self, op: Op, a: Value, b: Value) -> Value {
        match (op, self.values.int(a), self.values.int(b)) {
            (Op::And, Some(a), Some(b)) => self.int(a & b),
            (Op::Or, Some(a), Some(b)) => self.int(a | b),
            (_, Some(a), Some(b)) => self.int(a ^ b),
            (_, Some(_), None) => self.logic(op, b, a),
            (Op::And, _, Some(0)) => b,
            (Op::And, _, Some(-1)) | (Op::Or | Op::Xor, _, Some(0)) => a,
            _ => self.scalar(op, &[a, b]),
        }
    }

    /// `op` is `Eq`, `Ne`, `Lt` or `Ge`.
    pub fn compare(&mut self, op: Op, signed: bool, a: Value, b: Value) -> Value {
        match (op, self.values.int(a), self.values.int(b)) {
            (_, Some(a), Some(b)) => {
                let less = if signed { a < b } else { (a as u32) < b as u32 };
                let holds = match op {
                    Op::Eq | Op::Ne => (a == b) == (op == Op::Eq),
                    _ => less == (op == Op::Lt),
                };
                self.int(holds.into())
            }
            (Op::Eq, _, Some(0)) => self.scalar(Op::EqZero, &[a]),
            (Op::Ne, _, Some(0)) => self.scalar(Op::NeZero, &[a]),
            _ => self.scalar(Opcode::signed(op, signed && matches!(op, Op::Lt | Op::Ge)), &[a, b]),
        }
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        match self.values.int(condition) {
            Some(0) => otherwise,
            Some(_) => then,
            None => self.scalar(Op::SelectNonZero, &[then, otherwise, condition]),
        }
    }

    /// Fills the bits above a narrow integer, which are otherwise undefined. A truth value is always 0 or 1.
    pub fn extend(&mut self, a: Value, bits: u32, signed: bool) -> Value {
        match (bits, self.values.int(a)) {
            (1, _) if signed => self.negate(a),
            (1 | 32, _) => a,
            (_, Some(int)) if signed => self.int(int << (32 - bits) >> (32 - bits)),
            (_, Some(int)) => self.int(int & ((1 << bits) - 1)),
            _ => self.scalar(Opcode { signed, ..Opcode::lanes(Op::Extend, bits) }, &[a]),
        }
    }

    /// Computes `form`. Equal forms give the same value.
    pub fn evaluate(&mut self, form: &Linear) -> Value {
        let mut sum = self.int(0);
        for (&value, &coefficient) in &form.terms {
            let term = self.scale(value, coefficient);
            sum = self.add(sum, term);
        }
        let constant = self.int(form.constant);
        self.add(sum, constant)
    }

    /// Splits `form` into a value and a constant offset.
    pub fn split(&mut self, form: Linear) -> (Value, i32) {
        let offset = form.constant;
        (self.evaluate(&Linear { constant: 0, ..form }), offset)
    }

    /// Writes `value` as `start + trip * step`, if neither needs a value that is `varying` in the loop.
    pub fn progression(
        &mut self,
        value: Value,
        trip: Value,
        varying: &HashSet<Value>,
    ) -> Option<(Linear, Linear)> {
        let form = self.linear(value);
        let mut start = Linear { constant: form.constant, terms: BTreeMap::new() };
        let mut step = Linear::default();
        for (term, coefficient) in form.terms {
            if term == trip {
                step.constant = step.constant.wrapping_add(coefficient);
            } else if !varying.contains(&term) {
                start = start.plus(&Linear::of(term), coefficient);
            } else {
                let &[a, b] = self.made_by(term, Op::Mul)?.1 else { return None };
                let (moving, stride) =
                    [(a, b), (b, a)].into_iter().find(|(_, stride)| !varying.contains(stride))?;
                let (first, each) = self.progression(moving, trip, varying)?;
                let [first, each] = [first, each].map(|form| {
                    let factor = self.evaluate(&form);
                    let product = self.mul(factor, stride);
                    self.linear(product)
                });
                start = start.plus(&first, coefficient);
                step = step.plus(&each, coefficient);
            }
        }
        Some((start, step))
    }
}
