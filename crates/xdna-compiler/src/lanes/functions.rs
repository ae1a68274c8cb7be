//! EXP, LOG, RECIPROCAL, RSQRT, ERF, TANH and SIGMOID. In FP32 each is a scale times a fixed-point
//! polynomial, or is composed of those that are. A type with no method of its own goes through FP32.

use xdna_graph::DType::{Bf16, Fp16, Fp32, Int16, Int32};
use xdna_graph::{NanMode, Op};

use super::arithmetic::TIMES_F32;
use super::polynomials::{self, Odd, Polynomial};
use super::vectorise::Test;
use super::{Arg, Cycles, Expression, Library, Value, sign_bit};

const EXP_RANGE: Library = ("exp_range_f32", Cycles::each(100));
const RECIPROCAL_RANGE: Library = ("reciprocal_range_f32", Cycles::each(66));
const RSQRT_RANGE: Library = ("rsqrt_range_f32", Cycles::each(106));

impl Expression {
    pub(super) fn function(&mut self, op: &Op, x: Value) -> Option<Value> {
        Some(match (op, self.dtype(x)) {
            (Op::Exp, Bf16) => self.map("exp", Bf16, [x], |body, [x]| body.exp_bf16(x)),
            (Op::Reciprocal, Bf16) => {
                self.map("reciprocal", Bf16, [x], |body, [x]| body.reciprocal_bf16(x))
            }
            (Op::Rsqrt, Bf16) => self.map("rsqrt", Bf16, [x], |body, [x]| body.rsqrt_bf16(x)),
            (Op::Erf, Bf16) => self.odd_bf16("erf", x, &polynomials::ERF_BF16),
            (Op::Tanh, Bf16) => self.odd_bf16("tanh", x, &polynomials::TANH_BF16),
            (Op::Exp, Fp32) => self.exp_f32(x, 0),
            (Op::Reciprocal, Fp32) => {
                self.approximate(x, RECIPROCAL_RANGE, &polynomials::RECIPROCAL_F32)
            }
            (Op::Rsqrt, Fp32) => self.approximate(x, RSQRT_RANGE, &polynomials::RSQRT_F32),
            (Op::Erf, Fp32) => self.erf_f32(x)?,
            (Op::Tanh, Fp32) => self.tanh_f32(x)?,
            (Op::Sigmoid, Bf16 | Fp32) => {
                let negated = self.negate(x, 0)?;
                let power = self.function(&Op::Exp, negated)?;
                self.reciprocal_of_one_plus(power)?
            }
            (Op::Log, Fp32) => self.log_f32(x)?,
            (Op::Sin | Op::Cos, Fp32) => self.sine_f32(x, *op == Op::Cos)?,
            (_, dtype @ (Bf16 | Fp16)) => {
                let wide = self.cast(x, Fp32);
                let result = self.function(op, wide)?;
                self.cast(result, dtype)
            }
            _ => return None,
        })
    }

    /// In two steps, since one loop has too few registers to overlap its trips well.
    fn odd_bf16(&mut self, name: &'static str, x: Value, odd: &'static Odd) -> Value {
        let ratio = self.map_ahead("ratio", Int16, x, |body, x| body.odd_ratio(x, odd));
        self.map(name, Bf16, [x, ratio], |body, [x, ratio]| body.odd_bf16(x, ratio, odd))
    }

    /// Calls `range(t, scale, x, count, further...)`, and gives `t` and `scale`.
    fn reduced(&mut self, x: Value, range: Library, further: &[Arg]) -> [Value; 2] {
        let x = self.stored(x);
        let [t, scale] = [Int32, Fp32].map(|dtype| self.result(dtype, self.kind(x)));
        // `@exp_range_f32` may store `t` before it reads `x`.
        let arrays = [Arg::Write(t), Arg::Write(scale), Arg::Held(x, 0), Arg::Count(x)];
        self.call(range, &[&arrays, further].concat(), &[]);
        [t, scale]
    }

    fn approximate(&mut self, x: Value, range: Library, polynomial: &Polynomial) -> Value {
        let [t, scale] = self.reduced(x, range, &[]);
        self.scaled_f32(t, scale, polynomial)
    }

    fn scaled_f32(&mut self, t: Value, scale: Value, polynomial: &Polynomial) -> Value {
        let float = self.polynomial_f32(t, polynomial);
        self.binary(TIMES_F32, float, scale, &[])
    }

    pub(super) fn polynomial(&mut self, t: Value, polynomial: &Polynomial) -> Value {
        let highest = self.constant(Int32, polynomial.coefficients[0] as u32);
        self.horner(highest, t, polynomial.t_bits, &polynomial.coefficients[1..])
    }

    fn polynomial_f32(&mut self, t: Value, polynomial: &Polynomial) -> Value {
        let fixed = self.polynomial(t, polynomial);
        self.f32_from_fixed(fixed, polynomial.bits as i32)
    }

    /// `e ln(2) + ln(m)`, for `x = m 2^e` with `m` near 1.
    fn log_f32(&mut self, x: Value) -> Option<Value> {
        const INFINITY: u32 = f32::INFINITY.to_bits();
        let binades = self.map("binades", Int32, [x], |body, [x]| {
            let above = body.each_with("arith.subi", x, std::f32::consts::FRAC_1_SQRT_2.to_bits());
            body.each_with("arith.andi", above, sign_bit(Fp32) | INFINITY)
        });
        let m = self.map("sub", Fp32, [x, binades], |body, [x, e]| body.each("arith.subi", x, e));
        let [one, ln_2] = [1.0, std::f64::consts::LN_2].map(|number| self.number(Fp32, number));
        let excess = self.add(m, one, true)?;
        let t = self.fixed_from_f32(excess, 31);
        let small = self.scaled_f32(t, excess, &polynomials::LOG_F32);
        let e = self.f32_from_fixed(binades, 23);
        let large = self.binary(TIMES_F32, e, ln_2, &[]);
        let sum = self.add(large, small, false)?;
        Some(self.map("log", Fp32, [x, sum], |body, operands| {
            body.by_register(operands, |body, [x, sum]| {
                let is_special = body.test_with(x, Test::NotBelow, INFINITY);
                let is_undefined = body.test_with(x, Test::NotBelow, INFINITY + 1);
                let special = body.replace(is_undefined, f32::NAN.to_bits(), x);
                let result = body.select(is_special, special, sum);
                let exponent = body.each_with("arith.andi", x, INFINITY);
                let is_zero = body.test_with(exponent, Test::Equal, 0);
                body.replace(is_zero, f32::NEG_INFINITY.to_bits(), result)
            })
        }))
    }

    /// `e^(x * 2^doublings)`.
    fn exp_f32(&mut self, x: Value, doublings: i32) -> Value {
        const ONE: u32 = 1f32.to_bits();
        const LEAST: u32 = f32::MIN_POSITIVE.to_bits();
        let fixed = self.fixed_from_f32(x, 24 + doublings);
        let [t, scale] = self.reduced(x, EXP_RANGE, &[Arg::Read(fixed)]);
        let float = self.polynomial_f32(t, &polynomials::EXP_F32);
        // From 1 to 2, times a power of two, is a sum of their bits. Any other scale is the result.
        self.map("scale", Fp32, [float, scale], |body, operands| {
            body.by_register(operands, |body, [float, scale]| {
                let binades = body.each_with("arith.subi", scale, LEAST);
                let is_power =
                    body.test_with(binades, Test::Below, f32::INFINITY.to_bits() - LEAST);
                let fraction = body.each_with("arith.subi", float, ONE);
                let product = body.each("arith.addi", fraction, scale);
                body.select(is_power, product, scale)
            })
        })
    }

    fn erf_f32(&mut self, x: Value) -> Option<Value> {
        let limited = self.clamp(x, -4.0, 4.0, NanMode::Propagate)?;
        let magnitude = self.abs(limited)?;
        let (fixed, one) = (self.fixed_from_f32(magnitude, 29), self.constant(Int32, 1 << 30));
        let t = self.add(fixed, one, true)?;
        let erf = self.scaled_f32(t, limited, &polynomials::ERF_F32);
        self.clamp(erf, -1.0, 1.0, NanMode::Propagate)
    }

    /// `(1 - e) / (1 + e)` for `e = exp(-2|x|)`, with the sign of `x`.
    fn tanh_f32(&mut self, x: Value) -> Option<Value> {
        let negative = self.change_signs(x, !sign_bit(Fp32), true);
        let power = self.exp_f32(negative, 1);
        let reciprocal = self.reciprocal_of_one_plus(power)?;
        let one = self.number(Fp32, 1.0);
        let numerator = self.add(one, power, true)?;
        let magnitude = self.multiply(numerator, reciprocal, 0)?;
        let sign = self.change_signs(x, sign_bit(Fp32), false);
        Some(
            self.map("sign", Fp32, [magnitude, sign], |body, [a, b]| body.each("arith.addi", a, b)),
        )
    }

    fn reciprocal_of_one_plus(&mut self, x: Value) -> Option<Value> {
        let one = self.number(self.dtype(x), 1.0);
        let sum = self.add(x, one, false)?;
        self.function(&Op::Reciprocal, sum)
    }
}
