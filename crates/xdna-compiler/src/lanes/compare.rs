//! MAXIMUM, MINIMUM and CLAMP. Floats are compared as integer keys, since what the chip's own
//! comparison does with NaN is not known.

use xdna_graph::DType::{self, Bf16, Fp16, Fp32, Int8, Int16, Int32};
use xdna_graph::NanMode;

use super::vectorise::Type;
use super::{Expression, Origin, Value};

impl Expression {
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
        if !dtype.is_float() {
            return x;
        }
        self.map("keys", key_type(dtype), [x], move |body, x| {
            body.by_register(x, |body, [x]| body.keys(x, dtype, nan_is_largest))
        })
    }

    /// The reverse of [`keys`](Self::keys). Either end of the keys is a NaN.
    pub(super) fn of_keys(&mut self, keys: Value, dtype: DType) -> Value {
        if !dtype.is_float() {
            return keys;
        }
        self.map("floats", dtype, [keys], move |body, keys| {
            body.by_register(keys, |body, [keys]| body.reorder(keys, dtype))
        })
    }

    pub(super) fn clamp(&mut self, x: Value, min: f64, max: f64, nan: NanMode) -> Option<Value> {
        if let Origin::Rescaled(rescale) = self.origin(x) {
            return Some(self.rescale_to_int8(rescale.clamped(min as i32, max as i32)));
        }
        let dtype = self.dtype(x);
        match dtype {
            Int8 | Int32 => return Some(self.clamp_integers(x, min, max)),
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

/// The type that [`Expression::keys`] gives.
pub(super) fn key_type(dtype: DType) -> DType {
    match dtype {
        Bf16 | Fp16 => Int16,
        Fp32 => Int32,
        _ => dtype,
    }
}
