//! The ten rounding modes (measured: virtio-accel's `bfp16ebs8` probe P1) and saturation.

use crate::core::FaultKind;
use crate::core::machine::{Call, Machine};

/// A right shift that rounds: what is added to the discarded bits before they carry into the result.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    shift: u32,
    if_positive: i64,
    if_negative: i64,
    /// Added too if the kept bits are odd.
    if_odd: i64,
}

/// A value of `crrnd` that has a meaning.
#[derive(Clone, Copy)]
pub(super) struct Mode(u32);

impl Mode {
    /// Reads an input of the call, and faults if it is no mode.
    #[inline(always)]
    pub fn read(m: &mut Machine, call: &Call, input: usize) -> Option<Mode> {
        let mode = m.scalar(call, input);
        if !matches!(mode, 0..=3 | 8..=13) {
            m.fault(call, FaultKind::UnknownMode("rounding", mode));
            return None;
        }
        Some(Mode(mode))
    }

    /// `shift` is below 63.
    #[inline(always)]
    pub fn shifting_by(self, shift: u32) -> Rounding {
        let all = (1 << shift) - 1;
        let (below_half, half) = (all >> 1, (all + 1) >> 1);
        let (if_positive, if_negative, if_odd) = match self.0 {
            0 => (0, 0, 0),
            1 => (all, all, 0),
            2 => (0, all, 0),
            3 => (all, 0, 0),
            8 => (below_half, below_half, 0),
            9 => (half, half, 0),
            10 => (below_half, half, 0),
            11 => (half, below_half, 0),
            12 => (below_half, below_half, half - below_half),
            _ => (half, half, below_half - half),
        };
        Rounding { shift, if_positive, if_negative, if_odd }
    }
}

macro_rules! apply {
    ($name:ident, $signed:ty, $unsigned:ty) => {
        /// The shift must be less than the width.
        #[inline(always)]
        pub fn $name(&self, value: $signed) -> $signed {
            let floor = value >> self.shift;
            let bias =
                if value < 0 { self.if_negative as $signed } else { self.if_positive as $signed };
            let bias = bias + if floor & 1 != 0 { self.if_odd as $signed } else { 0 };
            let discarded = (value ^ floor << self.shift) as $unsigned;
            floor + ((discarded + bias as $unsigned) >> self.shift) as $signed
        }
    };
}

impl Rounding {
    apply!(apply_32, i32, u32);
    apply!(apply_64, i64, u64);
}

/// The range that `crsat` clamps a result of `bits` to: 0 wraps, 1 saturates and 3 does so symmetrically.
#[inline(always)]
pub(super) fn limits(saturation: u32, bits: u32, signed: bool) -> (i64, i64) {
    let high = i64::MAX >> (64 - bits);
    match (saturation, signed) {
        (0 | 2, _) => (i64::MIN, i64::MAX),
        (_, false) => (0, 2 * high + 1),
        (1, true) => (-high - 1, high),
        (_, true) => (-high, high),
    }
}
