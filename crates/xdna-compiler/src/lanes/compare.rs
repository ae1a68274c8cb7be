//! MAXIMUM, MINIMUM and CLAMP. Floats are compared as integer keys, since what the chip's own
//! comparison does with NaN is not known.

use xdna_graph::DType::{self, Bf16, Fp16, Fp32, Int8, Int16, Int32};
use xdna_graph::NanMode;

use super::{Expression, Origin, Value, pattern, sign_bit};

impl Expression {
    pub(super) fn extreme(
        &mut self,
        a: Value,
        b: Value,
        larger: bool,
        nan: NanMode,
    ) -> Option<Value> {
        let dtype = self.dtype(a);
        let routine = match (dtype, larger) {
            (Bf16 | Fp16, true) => "maximum_i16",
            (Bf16 | Fp16, false) => "minimum_i16",
            (Fp32 | Int32, true) => "maximum_i32",
            (Fp32 | Int32, false) => "minimum_i32",
            _ => return None,
        };
        let (a, b) = self.larger_first(a, b);
        let nan_is_largest = larger == (nan == NanMode::Propagate);
        let (a, b) = (self.keys(a, nan_is_largest), self.keys(b, nan_is_largest));
        let key = self.binary(routine, a, b, &[]);
        Some(self.of_keys(key, dtype))
    }

    /// Integers in the order of `x`, with NaN at one end.
    pub(super) fn keys(&mut self, x: Value, nan_is_largest: bool) -> Value {
        let dtype = self.dtype(x);
        if !dtype.is_float() {
            return x;
        }
        let largest = sign_bit(dtype) - 1;
        let nan = if nan_is_largest { largest } else { sign_bit(dtype) };
        let words = float_format(dtype, dtype.encode(f64::INFINITY), nan);
        self.unary(key_routine(dtype), x, key_type(dtype), &words)
    }

    /// The reverse of [`keys`](Self::keys).
    pub(super) fn of_keys(&mut self, keys: Value, dtype: DType) -> Value {
        if !dtype.is_float() {
            return keys;
        }
        // No magnitude is above this "infinity", and either end of the keys is a NaN.
        self.unary(key_routine(dtype), keys, dtype, &float_format(dtype, sign_bit(dtype) - 1, 0))
    }

    pub(super) fn clamp(&mut self, x: Value, min: f64, max: f64, nan: NanMode) -> Option<Value> {
        if let Origin::Rescaled(rescale) = self.origin(x) {
            return Some(self.rescale_to_int8(rescale.clamped(min as i32, max as i32)));
        }
        let dtype = self.dtype(x);
        let routine = match dtype {
            Int8 | Int32 => return Some(self.clamp_integers(x, min, max)),
            Bf16 | Fp16 => "clamp_f16",
            Fp32 => "clamp_f32",
            _ => return None,
        };
        let for_nan = dtype.encode(if nan == NanMode::Ignore { min } else { f64::NAN });
        let mut words = float_format(dtype, dtype.encode(f64::INFINITY), for_nan).to_vec();
        words.extend([min, max].map(|bound| {
            let magnitude = dtype.encode(bound.abs());
            pattern(dtype, if bound.is_sign_negative() { !magnitude } else { magnitude })
        }));
        Some(self.unary(routine, x, dtype, &words))
    }

    /// Clamps INT8 or INT32.
    pub(super) fn clamp_integers(&mut self, x: Value, min: f64, max: f64) -> Value {
        let dtype = self.dtype(x);
        let routine = if dtype == Int8 { "clamp_i8" } else { "clamp_i32" };
        self.unary(routine, x, dtype, &[min, max].map(|bound| pattern(dtype, dtype.encode(bound))))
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

fn key_routine(dtype: DType) -> &'static str {
    if dtype == Fp32 { "keys_f32" } else { "keys_f16" }
}

/// The arguments of `@order_floats` that describe a float, and what its NaN becomes.
fn float_format(dtype: DType, infinity: u32, for_nan: u32) -> [u32; 3] {
    [sign_bit(dtype) - 1, infinity, for_nan].map(|bits| pattern(dtype, bits))
}
