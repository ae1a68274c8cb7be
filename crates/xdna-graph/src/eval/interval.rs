//! The values that one element may rightly have.

use std::fmt;

use crate::DType;

/// Every number from `low` to `high`. NaN at both ends means NaN alone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Nothing is known: any number will do, and so will NaN.
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    pub fn point(value: f64) -> Self {
        Self { low: value, high: value }
    }

    /// `centre` give or take `error`.
    pub fn around(centre: f64, error: f64) -> Self {
        match (centre.is_finite(), error.is_finite()) {
            (false, _) => Self::point(centre),
            (true, false) => Self::ANY,
            (true, true) => Self { low: centre - error, high: centre + error },
        }
    }

    pub fn is_any(self) -> bool {
        self.low == f64::NEG_INFINITY && self.high == f64::INFINITY
    }

    pub fn is_point(self) -> bool {
        self.low == self.high || self.low.is_nan()
    }

    pub fn contains(self, value: f64) -> bool {
        if value.is_nan() {
            self.low.is_nan() || self.is_any()
        } else {
            (self.low..=self.high).contains(&value)
        }
    }

    /// The smallest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        if self.low.is_nan() != other.low.is_nan() {
            return Self::ANY;
        }
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The largest magnitude.
    pub fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    /// Adds zero if a subnormal is inside, since TOSA lets all but FP8 be flushed.
    pub fn or_flushed(self, dtype: DType) -> Self {
        if !dtype.is_float() || dtype.is_fp8() {
            return self;
        }
        let normal = dtype.min_normal();
        Self {
            low: if self.low > 0.0 && self.low < normal { 0.0 } else { self.low },
            high: if self.high < 0.0 && self.high > -normal { -0.0 } else { self.high },
        }
    }

    /// Adds an infinity if an end is past the largest finite value.
    pub fn or_overflowed(self, dtype: DType) -> Self {
        let end = |end: f64| if end.abs() > dtype.highest() { end * f64::INFINITY } else { end };
        Self { low: end(self.low), high: end(self.high) }
    }

    /// What rounding to `dtype`, and then flushing or not, can make of these values.
    pub fn rounded(self, dtype: DType) -> Self {
        let (low, high) = (dtype.round(self.low), dtype.round(self.high));
        if self.is_any() || !dtype.is_float() && self.low.is_nan() {
            // TOSA leaves the integer of a NaN open.
            Self::ANY
        } else if low.is_nan() || high.is_nan() {
            // E4M3 overflows to NaN.
            let one_sided = self.low.is_nan() || self.low.signum() == self.high.signum();
            if low.is_nan() && high.is_nan() && one_sided { Self::point(low) } else { Self::ANY }
        } else {
            // A result may be flushed before it would have rounded up to the smallest normal.
            let flushed = self.or_flushed(dtype);
            Self { low: dtype.round(flushed.low), high: dtype.round(flushed.high) }
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_point() {
            write!(f, "{:e}", self.low)
        } else {
            write!(f, "from {:e} to {:e}", self.low, self.high)
        }
    }
}
