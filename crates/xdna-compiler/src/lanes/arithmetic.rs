//! ADD, SUB, MUL, ABS and NEGATE.
//!
//! FP16 goes through FP32, which is wide enough that rounding twice gives the same as once.

use xdna_graph::DType::{Bf16, Fp16, Fp32, Int8, Int16, Int32};

use super::{Arg, Expression, Kind, Origin, Value, pattern, sign_bit};

/// The largest right shift of an accumulator (documented for AIE2).
const LARGEST_SHIFT: u32 = 59;
/// The arguments of `@multiply_add_i32` before its terms.
pub(super) const MULTIPLY_ADD_ARGUMENTS: u32 = 7;

impl Expression {
    pub(super) fn add(&mut self, a: Value, b: Value, subtracts: bool) -> Option<Value> {
        let (first, second) = self.larger_first(a, b);
        Some(match self.dtype(a) {
            Bf16 if subtracts => {
                let negated = match self.constant_bits(b) {
                    Some(bits) => self.constant(Bf16, bits ^ sign_bit(Bf16)),
                    None => self.negate(b, 0)?,
                };
                return self.add(a, negated, false);
            }
            Bf16 => self.arithmetic_bf16(first, second, false),
            Fp16 => return self.through_f32(a, b, |this, a, b| this.add(a, b, subtracts)),
            Fp32 if subtracts => self.binary("add_f32", a, b, &[sign_bit(Bf16)]),
            Fp32 => self.binary("add_f32", first, second, &[0]),
            Int32 if subtracts => self.binary("subtract_i32", a, b, &[]),
            Int32 => {
                let sum = self.binary("add_i32", first, second, &[]);
                if (self.kind(first), self.kind(second)) == (Kind::Block, Kind::Column) {
                    self.nodes[sum.0].origin = Origin::Biased(first, second);
                }
                sum
            }
            _ => return None,
        })
    }

    fn arithmetic_bf16(&mut self, a: Value, b: Value, multiplies: bool) -> Value {
        self.binary("arithmetic_bf16", a, b, &[multiplies.into(), sign_bit(Bf16), Bf16.encode(1.0)])
    }

    pub(super) fn multiply(&mut self, a: Value, b: Value, shift: u8) -> Option<Value> {
        let (a, b) = self.larger_first(a, b);
        Some(match self.dtype(a) {
            Bf16 => self.arithmetic_bf16(a, b, true),
            Fp16 => return self.through_f32(a, b, |this, a, b| this.multiply(a, b, 0)),
            Fp32 => self.binary("times_f32", a, b, &[]),
            Int8 | Int16 | Int32 => {
                let (a, b) = (self.cast(a, Int32), self.cast(b, Int32));
                match shift {
                    0 => self.multiply_words(a, b, 0),
                    _ => self.multiply_rounding(a, b, shift.into()),
                }
            }
            _ => return None,
        })
    }

    /// The low word of `a * b >> shift`.
    pub(super) fn multiply_words(&mut self, a: Value, b: Value, shift: u32) -> Value {
        self.binary("multiply_i32", a, b, &[shift])
    }

    /// `a * b >> shift`, with halves rounded up, and saturated.
    pub(super) fn multiply_rounding(&mut self, a: Value, b: Value, shift: u32) -> Value {
        if shift <= LARGEST_SHIFT {
            return self.horner(a, b, shift, &[0]);
        }
        let (high, one) = (self.multiply_words(a, b, 32), self.constant(Int32, 1));
        self.horner(high, one, shift - 32, &[0])
    }

    /// Starts from `first`, and for each term multiplies by `t`, shifts, and adds the term.
    pub(super) fn horner(&mut self, first: Value, t: Value, shift: u32, terms: &[i32]) -> Value {
        let mut words = vec![shift, MULTIPLY_ADD_ARGUMENTS + terms.len() as u32];
        words.extend(terms.iter().map(|&term| term as u32));
        let kind = self.kind(first).join(self.kind(t));
        let (first, t) = (self.expand(first, kind), self.periodic(t, kind));
        let out = self.result(Int32, kind);
        let arrays =
            [Arg::Write(out), Arg::Read(first), Arg::Held(t, 0), Arg::Count(out), Arg::Count(t)];
        self.call("multiply_add_i32", &arrays, &words);
        out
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
            Int32 => {
                let negated = self.negate(x, 0)?;
                Some(self.binary("maximum_i32", x, negated, &[]))
            }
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
        let addend = pattern(dtype, u32::from(flips) * sign_bit(dtype));
        self.unary("change_signs", x, dtype, &[pattern(dtype, mask), addend])
    }
}
