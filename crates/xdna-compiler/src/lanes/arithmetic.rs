//! ADD, SUB, MUL, ABS and NEGATE.
//!
//! FP16 goes through FP32, which is wide enough that rounding twice gives the same as once.

use xdna_graph::DType::{Bf16, Fp16, Fp32, Int8, Int16, Int32};

use super::{Arg, Expression, Kind, Origin, Value, pattern, sign_bit};

/// The multiplier's mode word for BF16 lanes, and its bits that drop the accumulator or negate
/// a side (documented: llvm-aie `aie2p_vmult.h`).
const BF16_LANES: u32 = 60;
const NO_ACCUMULATOR: u32 = 1;
const NEGATE_PRODUCT: u32 = 1 << 11;
const NEGATE_ACCUMULATOR: u32 = 1 << 12;
/// The largest right shift of an accumulator (documented for AIE2).
const LARGEST_SHIFT: u32 = 59;
/// The arguments of `@multiply_add_i32` before its terms.
pub(super) const MULTIPLY_ADD_ARGUMENTS: u32 = 7;

impl Expression {
    pub(super) fn add(&mut self, a: Value, b: Value, subtracts: bool) -> Option<Value> {
        let (first, second) = self.larger_first(a, b);
        Some(match self.dtype(a) {
            Bf16 => {
                self.add_bf16(first, second, [subtracts && first != a, subtracts && first == a])
            }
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

    fn add_bf16(&mut self, a: Value, b: Value, [negates_a, negates_b]: [bool; 2]) -> Value {
        if let Some(bits) = self.constant_bits(b) {
            let factor = Bf16.encode(if negates_a { -1.0 } else { 1.0 });
            let term = (bits << 16) ^ (u32::from(negates_b) << 31);
            return self.unary("affine_bf16", a, Bf16, &[factor, term]);
        }
        let negations =
            u32::from(negates_a) * NEGATE_ACCUMULATOR + u32::from(negates_b) * NEGATE_PRODUCT;
        self.binary("arithmetic_bf16", a, b, &[BF16_LANES | negations, 0, Bf16.encode(1.0)])
    }

    pub(super) fn multiply(&mut self, a: Value, b: Value, shift: u8) -> Option<Value> {
        let (a, b) = self.larger_first(a, b);
        Some(match (self.dtype(a), self.constant_bits(b)) {
            (Bf16, Some(factor)) => self.unary("affine_bf16", a, Bf16, &[factor, sign_bit(Fp32)]),
            (Bf16, None) => {
                self.binary("arithmetic_bf16", a, b, &[BF16_LANES | NO_ACCUMULATOR, 0xffff, 0])
            }
            (Fp16, _) => return self.through_f32(a, b, |this, a, b| this.multiply(a, b, 0)),
            (Fp32, _) => self.binary("times_f32", a, b, &[]),
            (Int8 | Int16 | Int32, _) => {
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
