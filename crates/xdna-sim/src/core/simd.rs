//! Compiles hot functions once for each family of host vector instructions, and picks at run time.
//!
//! This is the only `unsafe` code of the core. Every variant comes from the same portable source,
//! except the byte permutation, so all give the same bits.
#![allow(unsafe_code)]

use super::machine::{Call, Machine};
use super::run::Run;

/// A family of host vector instructions that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Level(usize);

impl Level {
    /// The families that this processor has: portable, then AVX2, then AVX-512.
    pub fn available() -> impl Iterator<Item = Level> {
        #[cfg(target_arch = "x86_64")]
        let best = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("bmi2");
            let avx512 =
                has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            usize::from(avx2) + usize::from(avx2 && avx512 && has!("avx512vbmi"))
        };
        #[cfg(not(target_arch = "x86_64"))]
        let best = 0;
        (0..=best).map(Level)
    }

    pub fn best() -> Level {
        Level::available().last().unwrap_or(Level(0))
    }
}

/// The variants of the loop over cycles, one for each [`Level`].
pub(super) struct Loops([unsafe fn(&mut Machine<'_>, &mut Run<'_>); 3]);

/// The variants of a function that executes one instruction.
#[derive(Clone, Copy)]
pub(super) struct Kernels([unsafe fn(&mut Machine<'_>, &Call); 3]);

/// The variant of a kernel that this processor can run.
#[derive(Clone, Copy)]
pub(super) struct Kernel(unsafe fn(&mut Machine<'_>, &Call));

impl Loops {
    /// # Safety
    /// Each function needs no more of the processor than the [`Level`] of its index.
    pub const unsafe fn new(functions: [unsafe fn(&mut Machine<'_>, &mut Run<'_>); 3]) -> Self {
        Self(functions)
    }

    pub fn run(&self, level: Level, machine: &mut Machine<'_>, run: &mut Run<'_>) {
        // SAFETY: a `Level` exists only if the processor has it.
        unsafe { self.0[level.0](machine, run) }
    }
}

impl Kernels {
    /// # Safety
    /// As for [`Loops::new`].
    pub const unsafe fn new(functions: [unsafe fn(&mut Machine<'_>, &Call); 3]) -> Self {
        Self(functions)
    }

    /// A kernel that gains nothing from wider vectors.
    pub const fn portable(function: fn(&mut Machine<'_>, &Call)) -> Self {
        Self([function; 3])
    }

    pub fn select(self, level: Level) -> Kernel {
        Kernel(self.0[level.0])
    }
}

impl Kernel {
    #[inline]
    pub fn run(self, machine: &mut Machine<'_>, call: &Call) {
        // SAFETY: the function was selected by a `Level`, which exists only if the processor has it.
        unsafe { self.0(machine, call) }
    }
}

/// Compiles a function for each [`Level`]. It, and the vector code that it calls, must be
/// `#[inline(always)]` to be compiled for the wider instructions.
macro_rules! vectorised {
    ($function:expr) => {
        $crate::core::simd::vectorised!(Kernels, &$crate::core::machine::Call, $function, $function)
    };
    ($holder:ident, $argument:ty, $function:expr, $widest:expr) => {{
        fn portable(machine: &mut $crate::core::machine::Machine<'_>, argument: $argument) {
            $function(machine, argument)
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi2"))]
        fn avx2(machine: &mut $crate::core::machine::Machine<'_>, argument: $argument) {
            $function(machine, argument)
        }
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx2,fma,bmi2,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")
        )]
        fn avx512(machine: &mut $crate::core::machine::Machine<'_>, argument: $argument) {
            $widest(machine, argument)
        }
        #[allow(unsafe_code)]
        // SAFETY: each function enables just the features that `Level::available` checks for its index.
        unsafe {
            $crate::core::simd::$holder::new([portable, avx2, avx512])
        }
    }};
}
pub(super) use vectorised;

/// Byte `i` of the result is byte `indices[i]` of `low` followed by `high`.
#[inline]
pub(super) fn permute(low: [u8; 64], high: [u8; 64], indices: &[u8; 64]) -> [u8; 64] {
    let both = [low, high];
    let both = both.as_flattened();
    indices.map(|index| both[usize::from(index) % 128])
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use permute as permute_avx512;

/// [`permute`] in one instruction.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vbmi")]
#[inline]
pub(super) fn permute_avx512(low: [u8; 64], high: [u8; 64], indices: &[u8; 64]) -> [u8; 64] {
    use bytemuck::cast;
    cast(std::arch::x86_64::_mm512_permutex2var_epi8(cast(low), cast(*indices), cast(high)))
}
