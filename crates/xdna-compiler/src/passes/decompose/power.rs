//! POW: products for the exponents that models have, and otherwise `EXP(y LOG(x))` in FP32.

use xdna_graph::{Comparison, DType, Logic, Op};

use super::Decomposer;
use crate::ir::view::View;

const TIMES: Op = Op::Mul { shift: 0 };
/// The highest power that is multiplied out.
const MAX_FACTORS: f64 = 16.0;

impl Decomposer<'_> {
    pub(super) fn power(&mut self, base: &View, exponent: &View, shape: &[usize]) -> View {
        let uniform = self.builder.work.value(exponent).and_then(|all| {
            (1..all.elements()).all(|at| all.bits(at) == all.bits(0)).then(|| all.get(0))
        });
        let result = match uniform {
            Some(-1.0) => self.builder.map(Op::Reciprocal, &[base]),
            Some(-0.5) => self.builder.map(Op::Rsqrt, &[base]),
            Some(0.5) => self.square_root(base),
            Some(y) if y.fract() == 0.0 && (1.0..=MAX_FACTORS).contains(&y) => {
                self.multiplied_out(base, y as u32)
            }
            _ => self.by_logarithm(base, exponent),
        };
        result.broadcast(shape)
    }

    fn multiplied_out(&mut self, x: &View, factors: u32) -> View {
        if factors == 1 {
            return x.clone();
        }
        let half = self.multiplied_out(x, factors / 2);
        let square = self.builder.map(TIMES, &[&half, &half]);
        if factors.is_multiple_of(2) { square } else { self.builder.map(TIMES, &[&square, x]) }
    }

    fn square_root(&mut self, x: &View) -> View {
        let builder = &mut self.builder;
        let (inverse, magnitude) = (builder.map(Op::Rsqrt, &[x]), builder.map(Op::Abs, &[x]));
        let (root, zero) = (builder.map(TIMES, &[x, &inverse]), builder.number(x, 0.0));
        // Zero times its infinite RSQRT is NaN.
        let least_normal = builder.number(x, x.dtype.decode(1 << x.dtype.fraction_bits()));
        let is_zero = self.test(&least_normal, Comparison::Greater, &magnitude);
        self.builder.select(&is_zero, &zero, &root)
    }

    fn by_logarithm(&mut self, base: &View, exponent: &View) -> View {
        let [x, y] = [base, exponent].map(|operand| self.builder.cast(operand, DType::Fp32));
        let [zero, half, one, nan] = [0.0, 0.5, 1.0, f64::NAN].map(|n| self.builder.number(&x, n));
        let magnitude = self.builder.map(Op::Abs, &[&x]);
        let logarithm = self.builder.map(Op::Log, &[&magnitude]);
        let scaled = self.builder.map(TIMES, &[&logarithm, &y]);
        let power = self.builder.map(Op::Exp, &[&scaled]);

        // TOSA leaves a negative base open, but exporters expect its integer powers.
        let halved = self.builder.map(TIMES, &[&y, &half]);
        let [is_whole, is_even] = [&y, &halved].map(|number| {
            let floor = self.builder.map(Op::Floor, &[number]);
            self.test(&floor, Comparison::Equal, number)
        });
        let negated = self.builder.map(Op::Negate { input_zp: 0, output_zp: 0 }, &[&power]);
        let unless_even = self.builder.select(&is_whole, &negated, &nan);
        let (is_negative, is_uneven) = (
            self.test(&zero, Comparison::Greater, &x),
            self.builder.map(Op::LogicalNot, &[&is_even]),
        );
        let differs = self.builder.map(Op::Logical(Logic::And), &[&is_negative, &is_uneven]);
        let signed = self.builder.select(&differs, &unless_even, &power);
        let is_one = self.test(&y, Comparison::Equal, &zero);
        let result = self.builder.select(&is_one, &one, &signed);
        self.builder.cast(&result, base.dtype)
    }

    fn test(&mut self, a: &View, comparison: Comparison, b: &View) -> View {
        self.builder.apply(Op::Compare(comparison), &[a, b], DType::Bool)
    }
}
