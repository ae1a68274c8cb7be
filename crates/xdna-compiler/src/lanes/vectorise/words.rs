//! Arithmetic on 32-bit lanes, and the order of floats.

use xdna_graph::DType;

use super::body::mode::{LONGS, SHIFT_SUM, SIGNED, SIGNED_FIRST, SIGNED_SECOND};
use super::body::{Body, Code, Operation, Reg, Slot, Test, Type};
use crate::lanes::sign_bit;

/// The modes of `aie.shuffle` that part the halves of words, and those that join them.
const LOW_HALVES: u32 = 2;
const HIGH_HALVES: u32 = 3;
const ZIP: [u32; 2] = [18, 19];

/// Words as two vectors of halves, which is how the multiplier takes them.
#[derive(Clone, Copy)]
pub(in crate::lanes) struct Planes {
    pub high: Reg,
    pub low: Reg,
}

impl Body {
    fn registers(&mut self, words: Reg) -> [Reg; 2] {
        let (code, operands) = (self.nodes[words.0].code, &self.nodes[words.0].operands);
        match code {
            Code::Word(_) => [self.node(code, &[], Type::SixteenWords); 2],
            Code::Operation(Operation { name: "aie.concat", .. }) => [operands[0], operands[1]],
            _ => ["index = 0", "index = 1"].map(|attributes| {
                let part = Operation { attributes, ..Operation::new("aie.part", Slot::None, 0) };
                self.operate(part, &[words], Type::SixteenWords)
            }),
        }
    }

    fn concat(&mut self, registers: [Reg; 2]) -> Reg {
        self.operate(Operation::new("aie.concat", Slot::None, 0), &registers, Type::Words)
    }

    fn shuffle(&mut self, [a, b]: [Reg; 2], mode: u32, ty: Type) -> Reg {
        let mode = self.fixed(Type::Scalar, mode);
        self.operate(Operation::new("aie.shuffle", Slot::Move, 1), &[a, b, mode], ty)
    }

    /// Applies `each` to one register of the operands at a time, as comparisons need.
    pub fn by_register<const N: usize>(
        &mut self,
        operands: [Reg; N],
        each: impl Fn(&mut Self, [Reg; N]) -> Reg,
    ) -> Reg {
        if self.ty(operands[0]) == Type::Halves {
            return each(self, operands);
        }
        let pairs = operands.map(|operand| self.registers(operand));
        let results = [0, 1].map(|at| each(self, pairs.map(|pair| pair[at])));
        self.concat(results)
    }

    pub fn planes(&mut self, words: Reg) -> Planes {
        if let Some(bits) = self.bits(words) {
            let [high, low] = [bits >> 16, bits].map(|half| self.parameter(Type::Halves, half));
            return Planes { high, low };
        }
        let registers = self.registers(words);
        let [high, low] =
            [HIGH_HALVES, LOW_HALVES].map(|mode| self.shuffle(registers, mode, Type::Halves));
        Planes { high, low }
    }

    pub fn join(&mut self, Planes { high, low }: Planes) -> Reg {
        let registers = ZIP.map(|mode| self.shuffle([low, high], mode, Type::SixteenWords));
        self.concat(registers)
    }

    /// The exact product of signed halves or words, and signed words.
    pub fn long_product(&mut self, a: Reg, b: Planes) -> Reg {
        if self.ty(a) == Type::Halves {
            let top = self.multiply_add(None, a, b.high, LONGS | SIGNED);
            return self.multiply_add(Some(top), a, b.low, LONGS | SHIFT_SUM | SIGNED_FIRST);
        }
        let a = self.planes(a);
        let top = self.multiply_add(None, a.high, b.high, LONGS | SIGNED);
        let upper = self.multiply_add(Some(top), a.high, b.low, LONGS | SHIFT_SUM | SIGNED_FIRST);
        let middle = self.multiply_add(Some(upper), a.low, b.high, LONGS | SIGNED_SECOND);
        self.multiply_add(Some(middle), a.low, b.low, LONGS | SHIFT_SUM)
    }

    /// Signed lanes, brought within two bounds.
    pub fn clamp(&mut self, x: Reg, [least, greatest]: [Reg; 2]) -> Reg {
        let raised = self.each("arith.maxsi", x, least);
        self.each("arith.minsi", raised, greatest)
    }

    /// Inverts all but the sign of negative lanes. That turns one register of floats into integers
    /// in the same order, and back.
    pub fn reorder(&mut self, x: Reg, dtype: DType) -> Reg {
        let magnitude_bits = self.fixed(self.ty(x), sign_bit(dtype) - 1);
        let inverted = self.each("arith.subi", magnitude_bits, x);
        let is_negative = self.test(magnitude_bits, Test::Below, x);
        self.select(is_negative, inverted, x)
    }

    /// Which floats of one register are NaN.
    pub fn is_nan(&mut self, x: Reg, dtype: DType) -> Reg {
        let [positive, negative] = [(f64::INFINITY, Test::Less), (f64::NEG_INFINITY, Test::Below)]
            .map(|(infinity, test)| {
                let infinity = self.fixed(self.ty(x), dtype.encode(infinity));
                self.test(infinity, test, x)
            });
        self.each("arith.ori", positive, negative)
    }

    /// Integers in the order of one register of floats, with NaN at one end.
    pub fn keys(&mut self, x: Reg, dtype: DType, nan_is_largest: bool) -> Reg {
        let (key, is_nan) = (self.reorder(x, dtype), self.is_nan(x, dtype));
        self.replace(is_nan, sign_bit(dtype) - u32::from(nan_is_largest), key)
    }
}
