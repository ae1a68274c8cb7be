//! The mode word of the multiplier (documented: llvm-aie `aie2p_vmult.h` at 07ff079b), and the
//! operands that all its kernels take: `x, y, first, second, mode, x exponents, y exponents -> d`.

use bytemuck::Pod;

use crate::core::FaultKind;
use crate::core::machine::{Call, Machine, from_bytes};
use crate::core::registers::{LINE, ZERO};

// Bits of the variant, which say what the form has.
pub(in crate::core) const PRODUCT: u32 = 1;
pub(in crate::core) const FIRST: u32 = 2;
pub(in crate::core) const SECOND: u32 = 4;
pub(in crate::core) const WIDE_X: u32 = 8;
pub(in crate::core) const WIDE_Y: u32 = 16;

// Bits of the mode word. A form that subtracts flips them, by its immediate.
pub(in crate::core) const NEGATE_PRODUCT: u32 = 1 << 11;
pub(in crate::core) const NEGATE_FIRST: u32 = 1 << 12;
pub(in crate::core) const NEGATE_SECOND: u32 = 1 << 13;
pub(super) const ZERO_FIRST: u32 = 1;
pub(super) const SIGNED_Y: u32 = 1 << 8;
pub(super) const SIGNED_X: u32 = 1 << 9;
pub(super) const SHIFT_FIRST: u32 = 1 << 10;
/// Negates single terms of a sum, for complex numbers. Which bit has which term is not published.
pub(super) const NEGATE_TERMS: u32 = 0xFF << 16;

#[derive(Clone, Copy)]
pub(super) struct Mode {
    word: u32,
    form: u32,
}

impl Mode {
    #[inline(always)]
    pub fn read(m: &Machine, call: &Call) -> Mode {
        Mode { word: m.scalar(call, 4) ^ call.immediate, form: call.variant }
    }

    /// The accumulator mode, the precision and the variant.
    #[inline(always)]
    pub fn shape(self) -> (u32, u32, u32) {
        (self.word >> 1 & 3, self.word >> 3 & 3, self.word >> 5 & 7)
    }

    #[inline(always)]
    pub fn has(self, bit: u32) -> bool {
        self.word & bit != 0
    }

    #[inline(always)]
    pub fn form_has(self, bit: u32) -> bool {
        self.form & bit != 0
    }

    #[inline(always)]
    pub fn adds_first(self) -> bool {
        self.form_has(FIRST) && !self.has(ZERO_FIRST)
    }

    pub fn refuse(self, m: &mut Machine, call: &Call) {
        m.fault(call, FaultKind::UnknownMode("multiplier", self.word ^ call.immediate));
    }
}

/// Input 0 or 1 as 1024 bits; a 512-bit register has zeros above it.
#[inline(always)]
pub(super) fn operand<T: Pod>(m: &Machine, call: &Call, mode: Mode, input: usize) -> T {
    let low = call.inputs[input];
    let high = if mode.form_has([WIDE_X, WIDE_Y][input]) { low + LINE } else { ZERO };
    from_bytes(bytemuck::bytes_of::<[[u64; 8]; 2]>(&[m.read(low), m.read(high)]))
}
