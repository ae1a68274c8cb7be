//! ADD, SUB, MUL, INTDIV, ABS and NEGATE.
//!
//! FP16 goes through FP32, which is wide enough that rounding twice gives the same as once.

use xdna_graph::DType::{Bf16, Fp16, Fp32, Int8, Int16, Int32};

use super::vectorise::{Modes, Rounding, Type, mode};
use super::{Arg, Cycles, Expression, Kind, Library, Origin, Value, element_mask, sign_bit};

/// The largest right shift of an accumulator (documented for AIE2).
pub(super) const LARGEST_SHIFT: u32 = 59;
/// How TOSA's integer operators round.
pub(super) const HALF_UP: Modes =
    Modes { rounding: Some(Rounding::HalfUp), saturates: Some(true), long: None };
const FLOOR: Modes = Modes { rounding: Some(Rounding::Floor), saturates: Some(false), long: None };

const ADD_F32: Library = ("add_f32", Cycles::each(282));
pub(super) const TIMES_F32: Library = ("times_f32", Cycles::each(140));

impl Expression {
    pub(super) fn add(&mut self, a: Value, b: Value, subtracts: bool) -> Option<Value> {
        let (name, operation) =
            if subtracts { ("sub", "arith.subi") } else { ("add", "arith.addi") };
        Some(match self.dtype(a) {
            Bf16 => {
                self.map(name, Bf16, [a, b], move |body, [a, b]| body.add_bf16(a, b, subtracts))
            }
            Fp16 => return self.through_f32(a, b, |this, a, b| this.add(a, b, subtracts)),
            Fp32 if subtracts => self.binary(ADD_F32, a, b, &[sign_bit(Bf16)]),
            Fp32 => {
                let (a, b) = self.larger_first(a, b);
                let [a, b] = self.binary_arrays(a, b);
                let sum = self.call_binary(ADD_F32, [a, b], &[0]);
                self.nodes[sum.0].origin = Origin::Added(a, b);
                sum
            }
            Int32 => self.map(name, Int32, [a, b], move |body, [a, b]| body.each(operation, a, b)),
            _ => return None,
        })
    }

    /// The bits of an FP32 sum narrowed to BF16, most of which need no exact addition.
    pub(super) fn narrow_sum(&mut self, a: Value, b: Value) -> Value {
        let (out, spare) =
            (self.result(Bf16, self.kind(a)), self.node(Int16, Kind::Scalar, Origin::Pool(2)));
        let arrays = [
            Arg::Write(out),
            Arg::Held(a, 0),
            Arg::Held(b, 0),
            Arg::Count(out),
            Arg::Count(b),
            Arg::Write(spare),
        ];
        self.call(("add_f32_to_bf16", Cycles::each(44)), &arrays, &[]);
        out
    }

    /// An FP32 sum with one more term, a BF16, which the accumulator adds as it did the others.
    pub fn bias(&mut self, sum: Value, bias: Value) -> Value {
        self.map("bias", Fp32, [sum, bias], |body, [sum, bias]| {
            let one = body.bf16(1.0);
            body.multiply_add(Some(sum), bias, one, mode::FLOAT)
        })
    }

    /// A term of an FP32 sum, or its first. BF16 holds each factor exactly.
    pub fn multiply_add(&mut self, factors: [Value; 2], sum: Option<Value>) -> Value {
        let [a, b] = factors.map(|factor| self.cast(factor, Bf16));
        match sum {
            Some(sum) => self.map("mac", Fp32, [sum, a, b], |body, [sum, a, b]| {
                body.multiply_add(Some(sum), a, b, mode::FLOAT)
            }),
            None => self.map("mul", Fp32, [a, b], |body, [a, b]| {
                body.multiply_add(None, a, b, mode::FLOAT)
            }),
        }
    }

    pub(super) fn multiply(&mut self, a: Value, b: Value, shift: u8) -> Option<Value> {
        let (a, b) = self.larger_first(a, b);
        Some(match self.dtype(a) {
            Bf16 => self.map("mul", Bf16, [a, b], |body, [a, b]| body.multiply_bf16(a, b)),
            Fp16 => return self.through_f32(a, b, |this, a, b| this.multiply(a, b, 0)),
            Fp32 => self.binary(TIMES_F32, a, b, &[]),
            Int8 | Int16 | Int32 => {
                let b = self.cast(b, Int32);
                match shift {
                    0 => self.multiply_words(a, b, 0),
                    _ => self.multiply_rounding(a, b, shift.into()),
                }
            }
            _ => return None,
        })
    }

    pub(super) fn divide(&mut self, a: Value, b: Value) -> Option<Value> {
        (self.dtype(a) == Int32).then(|| self.binary(("divide_i32", Cycles::each(2200)), a, b, &[]))
    }

    /// `a * b >> shift`, for any integer `a` and an INT32 `b`.
    fn shifted_product(&mut self, a: Value, b: Value, shift: u32, modes: Modes) -> Value {
        self.map("mul", Int32, [a, b], move |body, [a, b]| {
            let (b, shift) = (body.planes(b), body.parameter(Type::Scalar, shift));
            let product = body.long_product(a, b);
            body.shift_round(product, shift, Type::Words, modes)
        })
    }

    /// The low word of `a * b >> shift`.
    pub(super) fn multiply_words(&mut self, a: Value, b: Value, shift: u32) -> Value {
        self.shifted_product(a, b, shift, FLOOR)
    }

    /// `a * b >> shift`, with halves rounded up, and saturated.
    pub(super) fn multiply_rounding(&mut self, a: Value, b: Value, shift: u32) -> Value {
        if shift <= LARGEST_SHIFT {
            return self.shifted_product(a, b, shift, HALF_UP);
        }
        let (high, one) = (self.multiply_words(a, b, 32), self.constant(Int32, 1));
        self.shifted_product(high, one, shift - 32, HALF_UP)
    }

    /// Starts from `first`, and for each term multiplies by `t`, shifts, and adds the term.
    pub(super) fn horner(&mut self, first: Value, t: Value, shift: u32, terms: &[i32]) -> Value {
        let mut words = vec![shift, terms.len() as u32];
        words.extend(terms.iter().map(|&term| term as u32));
        let first = self.expand(first, self.kind(t));
        let horner = ("horner_i32", Cycles::each(32 * terms.len() as u64));
        let result = self.result(Int32, self.kind(t));
        let arrays = [Arg::Write(result), Arg::Read(first), Arg::Held(t, 0), Arg::Count(t)];
        self.call(horner, &arrays, &words);
        result
    }

    fn through_f32(
        &mut self,
        a: Value,
        b: Value,
        operate: impl FnOnce(&mut Self, Value, Value) -> Option<Value>,
    ) -> Option<Value> {
        let (a, b) = (self.cast(a, Fp32), self.cast(b, Fp32));
        let result = operate(self, a, b)?;
        Some(self.cast(result, Fp16))
    }

    pub(super) fn abs(&mut self, x: Value) -> Option<Value> {
        match self.dtype(x) {
            dtype @ (Bf16 | Fp16 | Fp32) => Some(self.change_signs(x, !sign_bit(dtype), false)),
            Int32 => Some(self.map("abs", Int32, [x], |body, [x]| {
                let zero = body.fixed(Type::Words, 0);
                let negated = body.each("arith.subi", zero, x);
                body.each("arith.maxsi", x, negated)
            })),
            _ => None,
        }
    }

    /// `zero_points - x`.
    pub(super) fn negate(&mut self, x: Value, zero_points: i32) -> Option<Value> {
        match self.dtype(x) {
            Bf16 | Fp16 | Fp32 => Some(self.change_signs(x, u32::MAX, true)),
            dtype @ (Int8 | Int16 | Int32) => {
                let (wide, origin) =
                    (self.cast(x, Int32), self.constant(Int32, zero_points as u32));
                let negated = self.add(origin, wide, true)?;
                Some(self.saturate(negated, dtype))
            }
            _ => None,
        }
    }

    /// The bits of the float `x` that `mask` keeps, with the sign then flipped or not.
    pub(super) fn change_signs(&mut self, x: Value, mask: u32, flips: bool) -> Value {
        let dtype = self.dtype(x);
        self.map("sign", dtype, [x], move |body, [mut x]| {
            if !mask & element_mask(dtype) != 0 {
                x = body.each_with("arith.andi", x, mask);
            }
            if flips { body.each_with("arith.addi", x, sign_bit(dtype)) } else { x }
        })
    }
}
