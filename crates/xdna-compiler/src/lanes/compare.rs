//! The comparisons, SELECT, MAXIMUM, MINIMUM and CLAMP. Floats are compared as integer keys, since
//! what the chip's own comparison does with NaN is not known.

use xdna_graph::DType::{self, Bf16, Bool, Fp8E4M3, Fp8E5M2, Fp16, Fp32, Int8, Int16, Int32};
use xdna_graph::{Comparison, NanMode};

use super::vectorise::{Body, Planes, Reg, Test, Type};
use super::{Expression, Origin, Value, sign_bit};

impl Expression {
    pub(super) fn compare(&mut self, a: Value, b: Value, comparison: Comparison) -> Value {
        let dtype = self.dtype(a);
        self.map("compare", Bool, [a, b], move |body, operands| {
            let flags = body.by_register(operands, |body, operands| {
                if dtype.is_float() {
                    compare_floats(body, operands, dtype, comparison)
                } else {
                    compare_integers(body, operands, comparison)
                }
            });
            if dtype.size() == 4 { body.planes(flags).low } else { flags }
        })
    }

    pub(super) fn select(&mut self, condition: Value, set: Value, clear: Value) -> Value {
        let dtype = self.dtype(set);
        self.map("select", dtype, [condition, set, clear], move |body, [mut flags, set, clear]| {
            if dtype.size() == 4 {
                flags = body.join(Planes { high: flags, low: flags });
            }
            body.by_register([flags, set, clear], |body, [flags, set, clear]| {
                let is_clear = body.test_with(flags, Test::Equal, 0);
                body.select(is_clear, clear, set)
            })
        })
    }

    pub(super) fn extreme(
        &mut self,
        a: Value,
        b: Value,
        larger: bool,
        nan: NanMode,
    ) -> Option<Value> {
        let dtype = self.dtype(a);
        let (name, operation) =
            if larger { ("max", "arith.maxsi") } else { ("min", "arith.minsi") };
        let nan_is_largest = larger == (nan == NanMode::Propagate);
        Some(match dtype {
            Int32 => self.map(name, dtype, [a, b], move |body, [a, b]| body.each(operation, a, b)),
            Bf16 | Fp16 | Fp32 => self.map(name, dtype, [a, b], move |body, operands| {
                body.by_register(operands, |body, operands| {
                    let [a, b] = operands.map(|x| body.keys(x, dtype, nan_is_largest));
                    let key = body.each(operation, a, b);
                    body.reorder(key, dtype)
                })
            }),
            _ => return None,
        })
    }

    /// Integers in the order of `x`, with NaN at one end.
    pub(super) fn keys(&mut self, x: Value, nan_is_largest: bool) -> Value {
        let dtype = self.dtype(x);
        if dtype.is_fp8() {
            let wide = self.cast(x, Bf16);
            return self.keys(wide, nan_is_largest);
        } else if !dtype.is_float() {
            return self.relabel(x, key_type(dtype));
        }
        self.map("keys", key_type(dtype), [x], move |body, x| {
            body.by_register(x, |body, [x]| body.keys(x, dtype, nan_is_largest))
        })
    }

    /// The reverse of [`keys`](Self::keys). Either end of the keys is a NaN.
    pub(super) fn of_keys(&mut self, keys: Value, dtype: DType) -> Value {
        if dtype.is_fp8() {
            let wide = self.of_keys(keys, Bf16);
            return self.cast(wide, dtype);
        } else if !dtype.is_float() {
            return self.relabel(keys, dtype);
        }
        self.map("floats", dtype, [keys], move |body, keys| {
            body.by_register(keys, |body, [keys]| body.reorder(keys, dtype))
        })
    }

    /// The same bits, as another type of their size.
    fn relabel(&mut self, x: Value, to: DType) -> Value {
        if self.dtype(x) == to { x } else { self.map("relabel", to, [x], |_, [x]| x) }
    }

    pub(super) fn clamp(&mut self, x: Value, min: f64, max: f64, nan: NanMode) -> Option<Value> {
        if let Origin::Rescaled(rescale) = self.origin(x) {
            return Some(self.rescale_to_int8(rescale.clamped(min as i32, max as i32)));
        }
        let dtype = self.dtype(x);
        match dtype {
            Int8 | Int16 | Int32 => return Some(self.clamp_integers(x, min, max)),
            Bf16 | Fp16 | Fp32 => {}
            _ => return None,
        }
        let for_nan = dtype.encode(if nan == NanMode::Ignore { min } else { f64::NAN });
        let [least, greatest] = [min, max].map(|bound| {
            let magnitude = dtype.encode(bound.abs());
            if bound.is_sign_negative() { !magnitude } else { magnitude }
        });
        Some(self.map("clamp", dtype, [x], move |body, [x]| {
            let [least, greatest, for_nan] =
                [least, greatest, for_nan].map(|bits| body.parameter(Type::of(dtype), bits));
            body.by_register(
                [x, least, greatest, for_nan],
                |body, [x, least, greatest, for_nan]| {
                    let key = body.reorder(x, dtype);
                    let clamped = body.clamp(key, [least, greatest]);
                    let (number, is_nan) = (body.reorder(clamped, dtype), body.is_nan(x, dtype));
                    body.select(is_nan, for_nan, number)
                },
            )
        }))
    }

    pub(super) fn clamp_integers(&mut self, x: Value, min: f64, max: f64) -> Value {
        let dtype = self.dtype(x);
        self.map("clamp", dtype, [x], move |body, [x]| {
            let bounds =
                [min, max].map(|bound| body.parameter(Type::of(dtype), bound as i32 as u32));
            body.clamp(x, bounds)
        })
    }
}

/// 1 or 0, in each lane of one register.
fn compare_integers(body: &mut Body, [a, b]: [Reg; 2], comparison: Comparison) -> Reg {
    let (mask, if_set) = match comparison {
        Comparison::Equal => (body.test(a, Test::Equal, b), 1),
        Comparison::Greater => (body.test(b, Test::Less, a), 1),
        Comparison::GreaterEqual => (body.test(a, Test::Less, b), 0),
    };
    let otherwise = body.fixed(body.ty(a), 1 - if_set);
    body.replace(mask, if_set, otherwise)
}

/// As signed magnitudes, so that the two zeros are equal.
fn compare_floats(
    body: &mut Body,
    operands: [Reg; 2],
    dtype: DType,
    comparison: Comparison,
) -> Reg {
    let sign = body.fixed(body.ty(operands[0]), sign_bit(dtype));
    let keys = operands.map(|x| {
        let (is_negative, negated) =
            (body.test(x, Test::NotBelow, sign), body.each("arith.subi", sign, x));
        body.select(is_negative, negated, x)
    });
    let flags = compare_integers(body, keys, comparison);
    let [a, b] = operands.map(|x| body.each_with("arith.andi", x, sign_bit(dtype) - 1));
    let larger = body.each("arith.maxui", a, b);
    let is_nan = body.test_with(larger, Test::NotBelow, dtype.encode(f64::INFINITY) + 1);
    body.replace(is_nan, 0, flags)
}

/// The type that [`Expression::keys`] gives.
pub(super) fn key_type(dtype: DType) -> DType {
    match dtype {
        Bool => Int8,
        Fp8E4M3 | Fp8E5M2 | Bf16 | Fp16 => Int16,
        Fp32 => Int32,
        _ => dtype,
    }
}
