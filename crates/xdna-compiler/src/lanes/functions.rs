//! EXP, RECIPROCAL, RSQRT, ERF, TANH and SIGMOID, each a scale times a fixed-point polynomial or
//! composed of those that are.

use xdna_graph::DType::{Bf16, Fp32, Int16, Int32};
use xdna_graph::{NanMode, Op};

use super::polynomials::{self, Polynomial};
use super::{Arg, Expression, Value, sign_bit};

/// The arguments of `@polynomial_i16` before its coefficients.
pub(super) const POLYNOMIAL_ARGUMENTS: u32 = 5;

impl Expression {
    pub(super) fn function(&mut self, op: &Op, x: Value) -> Option<Value> {
        let odd = |limit, slope| [limit, slope].map(|number| Arg::Word(Bf16.encode(number)));
        let (routine, polynomial, further): (_, _, &[Arg]) = match (op, self.dtype(x)) {
            (Op::Exp, Bf16) => ("exp_range_bf16", polynomials::EXP_BF16, &[]),
            (Op::Exp, Fp32) => return Some(self.exp_f32(x, 0)),
            (Op::Reciprocal, Bf16) => ("reciprocal_range_bf16", polynomials::RECIPROCAL_BF16, &[]),
            (Op::Reciprocal, Fp32) => ("reciprocal_range_f32", polynomials::RECIPROCAL_F32, &[]),
            (Op::Rsqrt, Bf16) => ("rsqrt_range_bf16", polynomials::RSQRT_BF16, &[]),
            (Op::Rsqrt, Fp32) => ("rsqrt_range_f32", polynomials::RSQRT_F32, &[]),
            (Op::Erf, Bf16) => ("odd_range_bf16", polynomials::ERF_BF16, &odd(2.65625, 0.75)),
            (Op::Erf, Fp32) => return self.erf_f32(x),
            (Op::Tanh, Bf16) => ("odd_range_bf16", polynomials::TANH_BF16, &odd(3.96875, 0.5)),
            (Op::Tanh, Fp32) => return self.tanh_f32(x),
            (Op::Sigmoid, Bf16 | Fp32) => {
                let negated = self.negate(x, 0)?;
                let power = self.function(&Op::Exp, negated)?;
                return self.reciprocal_of_one_plus(power);
            }
            _ => return None,
        };
        Some(self.approximate(x, routine, further, &polynomial))
    }

    /// Calls `routine(t, scale, x, count, further...)`, and gives `scale * polynomial(t)`.
    fn approximate(
        &mut self,
        x: Value,
        routine: &'static str,
        further: &[Arg],
        polynomial: &Polynomial,
    ) -> Value {
        let x = self.stored(x);
        let (dtype, kind) = (self.dtype(x), self.kind(x));
        let t = self.result(if dtype == Bf16 { Int16 } else { Int32 }, kind);
        let scale = self.result(dtype, kind);
        // `@exp_range_f32` may store `t` before it reads `x`.
        let from = if dtype == Bf16 { Arg::Read(x) } else { Arg::Held(x, 0) };
        let arrays = [Arg::Write(t), Arg::Write(scale), from, Arg::Count(x)];
        self.call(routine, &[&arrays, further].concat(), &[]);
        match dtype {
            Bf16 => self.scaled_bf16(t, scale, polynomial),
            _ => self.scaled_f32(t, scale, polynomial),
        }
    }

    fn scaled_bf16(&mut self, t: Value, scale: Value, polynomial: &Polynomial) -> Value {
        let mut words = vec![polynomial.t_bits, 0];
        words.extend(polynomial.coefficients.iter().map(|&coefficient| coefficient as u32));
        let constant_term = words.split_off(words.len() - 1);
        words[1] = POLYNOMIAL_ARGUMENTS + polynomial.coefficients.len() as u32 - 1;
        let (sum, out) = (self.result(Int16, self.kind(t)), self.result(Bf16, self.kind(t)));
        self.call("polynomial_i16", &[Arg::Write(sum), Arg::Held(t, 0), Arg::Count(t)], &words);
        let arrays = [Arg::Write(out), Arg::Read(sum), Arg::Read(scale), Arg::Count(out)];
        self.call("scale_bf16", &arrays, &constant_term);
        out
    }

    fn scaled_f32(&mut self, t: Value, scale: Value, polynomial: &Polynomial) -> Value {
        let highest = self.constant(Int32, polynomial.coefficients[0] as u32);
        let fixed = self.horner(highest, t, polynomial.t_bits, &polynomial.coefficients[1..]);
        let float = self.f32_from_fixed(fixed, polynomial.bits);
        self.binary("times_f32", float, scale, &[])
    }

    /// `e^(x * 2^doublings)`.
    fn exp_f32(&mut self, x: Value, doublings: i32) -> Value {
        let fixed = self.fixed_from_f32(x, 24 + doublings);
        self.approximate(x, "exp_range_f32", &[Arg::Read(fixed)], &polynomials::EXP_F32)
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
        Some(self.binary("add_i32", magnitude, sign, &[]))
    }

    fn reciprocal_of_one_plus(&mut self, x: Value) -> Option<Value> {
        let one = self.number(self.dtype(x), 1.0);
        let sum = self.add(x, one, false)?;
        self.function(&Op::Reciprocal, sum)
    }
}
