//! Logic, shifts and CLZ. Lanes cannot shift by different amounts, so they multiply by powers of two.

use xdna_graph::DType::{Bool, Int32};
use xdna_graph::{Comparison, Logic, Shift};

use super::vectorise::{Planes, Test};
use super::{Expression, Value, element_mask};

/// For each bit of an amount, the powers of two whose exponents have it.
const POWERS_WITH_BIT: [u32; 5] = [0xaaaa_aaaa, 0xcccc_cccc, 0xf0f0_f0f0, 0xff00_ff00, 0xffff_0000];

impl Expression {
    pub(super) fn logic(&mut self, a: Value, b: Value, logic: Logic) -> Value {
        let (name, operation) = match logic {
            Logic::And => ("and", "arith.andi"),
            Logic::Or => ("or", "arith.ori"),
            Logic::Xor => {
                return self.map("xor", self.dtype(a), [a, b], |body, [a, b]| {
                    let [either, both] = ["arith.ori", "arith.andi"].map(|op| body.each(op, a, b));
                    body.each("arith.subi", either, both)
                });
            }
        };
        self.map(name, self.dtype(a), [a, b], move |body, [a, b]| body.each(operation, a, b))
    }

    pub(super) fn masked(&mut self, x: Value, mask: u32) -> Value {
        let mask = self.constant(self.dtype(x), mask);
        self.logic(x, mask, Logic::And)
    }

    pub(super) fn not(&mut self, x: Value) -> Value {
        let dtype = self.dtype(x);
        self.map("not", dtype, [x], move |body, [x]| {
            let all = body.fixed(body.ty(x), if dtype == Bool { 1 } else { u32::MAX });
            body.each("arith.subi", all, x)
        })
    }

    pub(super) fn shift(&mut self, x: Value, amount: Value, shift: Shift) -> Value {
        let (dtype, mut wide) = (self.dtype(x), self.cast(x, Int32));
        if shift == Shift::LogicalRight && dtype != Int32 {
            wide = self.masked(wide, element_mask(dtype));
        }
        let shifted = match self.constant_bits(amount) {
            Some(bits) => self.shift_all(wide, bits % dtype.width(), shift),
            None => {
                let amount = self.cast(amount, Int32);
                let amount = self.masked(amount, dtype.width() - 1);
                self.shift_each(wide, amount, shift)
            }
        };
        self.cast(shifted, dtype)
    }

    fn shift_all(&mut self, x: Value, amount: u32, shift: Shift) -> Value {
        let factor = self.constant(Int32, if shift == Shift::Left { 1 << amount } else { 1 });
        match shift {
            Shift::Left => self.multiply_words(x, factor, 0),
            Shift::ArithmeticRight { round: true } => self.multiply_rounding(x, factor, amount),
            Shift::ArithmeticRight { round: false } => self.multiply_words(x, factor, amount),
            Shift::LogicalRight => {
                let signed = self.multiply_words(x, factor, amount);
                self.masked(signed, u32::MAX >> amount)
            }
        }
    }

    /// A right shift multiplies by `2^(31 - amount)`, and drops 31 bits.
    fn shift_each(&mut self, x: Value, amount: Value, shift: Shift) -> Value {
        let power = self.power_of_two(amount, shift != Shift::Left);
        let shifted = match shift {
            Shift::Left => return self.multiply_words(x, power, 0),
            Shift::ArithmeticRight { round: true } => self.multiply_rounding(x, power, 31),
            Shift::ArithmeticRight { round: false } => self.multiply_words(x, power, 31),
            Shift::LogicalRight => {
                let signed = self.multiply_words(x, power, 31);
                self.map("mask", Int32, [signed, power], |body, [signed, power]| {
                    let below = body.each_with("arith.subi", power, 1);
                    let kept = body.each("arith.ori", power, below);
                    body.each("arith.andi", signed, kept)
                })
            }
        };
        // 2^31 is negative.
        let zero = self.constant(Int32, 0);
        let stays = self.compare(amount, zero, Comparison::Equal);
        self.select(stays, x, shifted)
    }

    /// `2^exponent`, or `2^(31 - exponent)`.
    fn power_of_two(&mut self, exponent: Value, from_the_top: bool) -> Value {
        self.map("power", Int32, [exponent], move |body, exponent| {
            body.by_register(exponent, |body, [exponent]| {
                let mut power = body.fixed(body.ty(exponent), u32::MAX);
                for (bit, powers) in POWERS_WITH_BIT.into_iter().enumerate() {
                    let own = body.each_with("arith.andi", exponent, 1 << bit);
                    let is_clear = body.test_with(own, Test::Equal, 0);
                    let mask = if from_the_top { !powers } else { powers };
                    let if_set = body.each_with("arith.andi", power, mask);
                    let if_clear = body.each("arith.subi", power, if_set);
                    power = body.select(is_clear, if_clear, if_set);
                }
                power
            })
        })
    }

    /// A binary search, which moves the leading one to the top.
    pub(super) fn leading_zeros(&mut self, x: Value) -> Value {
        self.map("clz", Int32, [x], |body, [x]| {
            let (Planes { high, low }, zero) = (body.planes(x), body.halves(0));
            let is_low = body.test(high, Test::Equal, zero);
            let (mut bits, mut count) =
                (body.select(is_low, low, high), body.replace(is_low, 16, zero));
            for step in [8, 4, 2, 1] {
                let is_short = body.test_with(bits, Test::Below, 1 << (16 - step));
                let moved = (0..step).fold(bits, |bits, _| body.each("arith.addi", bits, bits));
                let more = body.each_with("arith.addi", count, step);
                (bits, count) =
                    (body.select(is_short, moved, bits), body.select(is_short, more, count));
            }
            let is_zero = body.test(bits, Test::Equal, zero);
            let low = body.replace(is_zero, 32, count);
            body.join(Planes { high: zero, low })
        })
    }
}
