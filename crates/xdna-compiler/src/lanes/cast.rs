//! CAST, through INT32 or FP32 where there is no direct routine; and FLOOR and CEIL.

use xdna_graph::Comparison;
use xdna_graph::DType::{
    self, Bf16, Bool, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Fp64, Int4, Int8, Int16, Int32, Int48, Int64,
};

use super::vectorise::{Planes, Test, Type};
use super::{Cycles, Expression, Origin, Value, sign_bit};

impl Expression {
    /// `x` as another type, rounded once.
    pub fn cast(&mut self, x: Value, to: DType) -> Value {
        let from = self.dtype(x);
        let next = match (from, to) {
            _ if from == to => return x,
            (Int4 | Int48 | Int64 | Fp64, _) | (_, Int4 | Int48 | Int64 | Fp64) => {
                unreachable!("earlier passes leave lanes only bytes, halves and words")
            }
            (Fp8E4M3, _) => self.unary(("cast_e4m3_bf16", Cycles::each(10)), x, Bf16, &[]),
            (Fp8E5M2, _) => self.unary(("cast_e5m2_bf16", Cycles::each(8)), x, Bf16, &[]),
            (Bf16, _) => self.map("widen", Fp32, [x], |body, [x]| body.widen(x)),
            (Fp16, _) => self.unary(("cast_f16_f32", Cycles::each(44)), x, Fp32, &[]),
            (Fp32, Bf16) => match *self.origin(x) {
                Origin::Added(a, b) => self.narrow_sum(a, b),
                _ => self.map("narrow", to, [x], |body, [x]| body.narrow(x)),
            },
            (Fp32, Fp16) => self.unary(("cast_f32_f16", Cycles::each(86)), x, to, &small_float(to)),
            (Fp32, Fp8E4M3 | Fp8E5M2) => {
                self.unary(("cast_f32_fp8", Cycles::each(86)), x, to, &small_float(to))
            }
            (Fp32, _) => {
                let word = self.fixed_from_f32(x, 0);
                self.saturate(word, to)
            }
            (Bool | Int8 | Int16, _) => {
                self.map("widen", Int32, [x], |body, [x]| body.upshift(x, 0))
            }
            (Int32, Bool) => self.map("nonzero", to, [x], |body, [x]| {
                let Planes { high, low } = body.planes(x);
                let either = body.each("arith.ori", high, low);
                body.each_with("arith.minui", either, 1)
            }),
            (Int32, Int8) => self.map("narrow", to, [x], |body, [x]| {
                let low = body.planes(x).low;
                let unsigned = body.each_with("arith.addi", low, 0x80);
                let byte = body.each_with("arith.andi", unsigned, 0xff);
                body.each_with("arith.subi", byte, 0x80)
            }),
            (Int32, Int16) => self.map("narrow", to, [x], |body, [x]| body.planes(x).low),
            (Int32, Bf16) => {
                self.unary(("cast_i32_f32_odd", Cycles::each(84)), x, Fp32, &plane_units(0))
            }
            // The other small floats overflow before FP32 has to round.
            (Int32, _) => self.f32_from_fixed(x, 0),
        };
        self.cast(next, to)
    }

    /// FLOOR, or CEIL: the nearest integer, moved by one if it lies on the wrong side.
    pub(super) fn whole(&mut self, x: Value, is_ceiling: bool) -> Option<Value> {
        const LEAST_WHOLE: u32 = ((1 << 23) as f32).to_bits();
        let wide = self.cast(x, Fp32);
        let nearest = self.fixed_from_f32(wide, 0);
        let rounded = self.f32_from_fixed(nearest, 0);
        let [above, below] = if is_ceiling { [wide, rounded] } else { [rounded, wide] };
        let is_wrong = self.compare(above, below, Comparison::Greater);
        let step = self.cast(is_wrong, Int32);
        let integer = self.add(nearest, step, !is_ceiling)?;
        let float = self.f32_from_fixed(integer, 0);
        let result = self.map("whole", Fp32, [wide, float], |body, operands| {
            body.by_register(operands, |body, [x, float]| {
                let sign = body.each_with("arith.andi", x, sign_bit(Fp32));
                let (magnitude, signed) =
                    (body.each("arith.subi", x, sign), body.each("arith.ori", float, sign));
                let stays = body.test_with(magnitude, Test::NotBelow, LEAST_WHOLE);
                body.select(stays, x, signed)
            })
        });
        Some(self.cast(result, self.dtype(x)))
    }

    /// The INT16 `x + offset`, for an INT8 `x`.
    pub(super) fn offset_int8(&mut self, x: Value, offset: i32) -> Value {
        self.map("offset", Int16, [x], move |body, [x]| {
            let offset = body.parameter(Type::Halves, offset as u32);
            body.each("arith.addi", x, offset)
        })
    }

    /// The integer of type `to` that is nearest to the INT32 `x`.
    pub(super) fn saturate(&mut self, mut x: Value, to: DType) -> Value {
        if matches!(to, Int8 | Int16) {
            x = self.clamp_integers(x, to.lowest(), to.highest());
        }
        self.cast(x, to)
    }

    /// The INT32 nearest to `x * 2^bits`.
    pub(super) fn fixed_from_f32(&mut self, x: Value, bits: i32) -> Value {
        let limit = Fp32.encode(2f64.powi(31 - bits));
        self.unary(("cast_f32_i32", Cycles::each(156)), x, Int32, &[limit, (bits << 23) as u32])
    }

    /// The FP32 nearest to `x / 2^bits`.
    pub(super) fn f32_from_fixed(&mut self, x: Value, bits: i32) -> Value {
        self.unary(("cast_i32_f32", Cycles::each(72)), x, Fp32, &plane_units(bits))
    }
}

/// The BF16 powers of two whose FP32 last places are the weights of a word's two halves.
fn plane_units(fraction_bits: i32) -> [u32; 2] {
    [39, 23].map(|exponent| Bf16.encode(2f64.powi(exponent - fraction_bits)))
}

/// FP16 or an FP8, as `@narrow_float` takes it.
fn small_float(dtype: DType) -> [u32; 7] {
    let smallest_normal = 1 << dtype.fraction_bits();
    [
        (23 - dtype.fraction_bits()) as u32,
        Fp32.encode(dtype.decode(smallest_normal) / 2.0),
        Fp32.encode(dtype.decode(1) * 2f64.powi(23)),
        smallest_normal,
        dtype.encode(f64::INFINITY),
        dtype.encode(f64::NAN),
        sign_bit(dtype),
    ]
}
