//! BF16 arithmetic.
//!
//! The accumulator holds a product exactly, and loses only bits of a sum that cannot reach BF16's
//! last place, so narrowing gives the correctly rounded result. But it makes every zero +0. Masks
//! carry the true signs along a chain, and only a result that leaves the chain gets them back.

use xdna_graph::DType::Bf16;

use super::body::mode::FLOAT;
use super::body::{Body, Modes, Operation, Reg, Rounding, Slot, Test, Type};

pub(super) const SIGN: u32 = 0x8000;
pub(super) const INFINITY: u32 = 0x7f80;
pub(super) const NAN: u32 = 0x7fc0;

/// Which lanes are negative.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    All(bool),
    Lanes(Reg),
}

/// BF16 lanes in two parts.
#[derive(Clone, Copy)]
pub(super) struct Signed {
    /// The value, except that a zero or a NaN may have lost its sign bit.
    pub value: Reg,
    pub sign: Sign,
}

impl Body {
    pub(super) fn signed(&mut self, x: Reg) -> Signed {
        if let Some(&known) = self.signs.get(&x) {
            return known;
        }
        let sign = match self.bits(x) {
            Some(bits) => Sign::All(bits & SIGN != 0),
            None => Sign::Lanes(self.test_with(x, Test::NotBelow, SIGN)),
        };
        Signed { value: x, sign }
    }

    /// `signed` as one vector. Only the lanes of `lost` can have lost their sign.
    pub(super) fn with_sign(&mut self, signed: Signed, lost: Sign) -> Reg {
        let negative = self.each_with("arith.ori", signed.value, SIGN);
        let whole = match lost {
            Sign::All(false) => signed.value,
            Sign::All(true) => negative,
            Sign::Lanes(mask) => self.select(mask, negative, signed.value),
        };
        self.signs.insert(whole, signed);
        whole
    }

    fn opposite(&mut self, a: Sign, b: Sign) -> Sign {
        match (a, b) {
            _ if a == b => Sign::All(false),
            (Sign::All(false), other) | (other, Sign::All(false)) => other,
            (Sign::All(true), Sign::Lanes(mask)) | (Sign::Lanes(mask), Sign::All(true)) => {
                Sign::Lanes(self.each_with("arith.xori", mask, u32::MAX))
            }
            (Sign::Lanes(a), Sign::Lanes(b)) => Sign::Lanes(self.each("arith.xori", a, b)),
            (Sign::All(true), Sign::All(true)) => Sign::All(false),
        }
    }

    /// The lanes that are negative in both, or else in either.
    fn combined(&mut self, a: Sign, b: Sign, in_both: bool) -> Sign {
        match (a, b) {
            (Sign::All(all), other) | (other, Sign::All(all)) => {
                if all == in_both {
                    other
                } else {
                    Sign::All(all)
                }
            }
            (Sign::Lanes(a), Sign::Lanes(b)) => {
                Sign::Lanes(self.each(if in_both { "arith.andi" } else { "arith.ori" }, a, b))
            }
        }
    }

    pub fn bf16(&mut self, number: f64) -> Reg {
        self.halves(Bf16.encode(number))
    }

    /// BF16 as FP32.
    pub fn widen(&mut self, x: Reg) -> Reg {
        let widen = Operation { floats: [true; 2], ..Operation::new("arith.extf", Slot::Move, 2) };
        self.operate(widen, &[x], Type::Words)
    }

    /// The BF16 nearest to FP32.
    pub fn narrow(&mut self, x: Reg) -> Reg {
        let modes = Modes { rounding: Some(Rounding::HalfEven), ..Modes::default() };
        let narrow = Operation::new("arith.truncf", Slot::Store, 2);
        self.operate(Operation { modes, floats: [true; 2], ..narrow }, &[x], Type::Halves)
    }

    pub fn multiply_bf16(&mut self, a: Reg, b: Reg) -> Reg {
        let (a, b) = (self.signed(a), self.signed(b));
        let product = self.multiply_add(None, a.value, b.value, FLOAT);
        let (value, sign) = (self.narrow(product), self.opposite(a.sign, b.sign));
        self.with_sign(Signed { value, sign }, sign)
    }

    pub fn add_bf16(&mut self, a: Reg, b: Reg, subtracts: bool) -> Reg {
        let (a, b) = (self.signed(a), self.signed(b));
        // A second term is often loaded, and then it widens for nothing.
        let (wide, one) = (self.widen(if subtracts { a.value } else { b.value }), self.bf16(1.0));
        let sum = match subtracts {
            true => self.multiply_subtract(wide, b.value, one, FLOAT),
            false => self.multiply_add(Some(wide), a.value, one, FLOAT),
        };
        let value = self.narrow(sum);
        let added = self.opposite(b.sign, Sign::All(subtracts));
        let lost = self.combined(a.sign, added, true);
        let shown = Sign::Lanes(self.test_with(value, Test::NotBelow, SIGN));
        let sign = self.combined(shown, lost, false);
        self.with_sign(Signed { value, sign }, lost)
    }
}
