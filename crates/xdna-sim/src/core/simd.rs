//! Compiles hot functions once for each family of host vector instructions, and picks at run time.
//!
//! This is the only `unsafe` code of the core. Every variant comes from the same portable source,
//! but for three operations at the end of this file, and all give the same bits.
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
        $crate::core::simd::vectorised!($function, $function, $function)
    };
    ($portable:expr, $avx2:expr, $avx512:expr) => {
        $crate::core::simd::vectorised!(Kernels, &$crate::core::machine::Call, $portable, $avx2, $avx512)
    };
    ($holder:ident, $argument:ty, $portable:expr, $avx2:expr, $avx512:expr) => {{
        fn portable(machine: &mut $crate::core::machine::Machine<'_>, argument: $argument) {
            $portable(machine, argument)
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi2"))]
        fn avx2(machine: &mut $crate::core::machine::Machine<'_>, argument: $argument) {
            $avx2(machine, argument)
        }
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(enable = "avx2,fma,bmi2,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")
        )]
        fn avx512(machine: &mut $crate::core::machine::Machine<'_>, argument: $argument) {
            $avx512(machine, argument)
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

/// Bit `i` of the result is the top bit of byte `i`. There are 16, 32 or 64 bytes.
#[inline(always)]
pub(super) fn top_bits(bytes: &[u8]) -> u64 {
    let mut bits = 0;
    for (index, &group) in bytes.as_chunks::<16>().0.iter().enumerate() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE2.
        let group = unsafe { std::arch::x86_64::_mm_movemask_epi8(bytemuck::cast(group)) } as u64;
        #[cfg(not(target_arch = "x86_64"))]
        let group = group.iter().rfold(0, |bits, &byte| bits << 1 | u64::from(byte >> 7));
        bits |= group << (16 * index);
    }
    bits
}

/// The product of 8 by 8 matrices. `x` is row-major, and `y` has each pair of rows interleaved.
#[inline]
pub(super) fn pair_products(x: [i16; 64], y: [i16; 64]) -> [i32; 64] {
    let product = |lane: usize, k: usize| {
        i32::from(x[lane / 8 * 8 + k]) * i32::from(y[k / 2 * 16 + lane % 8 * 2 + k % 2])
    };
    std::array::from_fn(|lane| (0..8).map(|k| product(lane, k)).sum())
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use {pair_products as pair_products_avx2, permute as permute_avx512};

/// [`pair_products`] on the instruction that multiplies and adds pairs.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn pair_products_avx2(x: [i16; 64], y: [i16; 64]) -> [i32; 64] {
    use std::arch::x86_64::{
        __m256i, _mm256_add_epi32, _mm256_madd_epi16, _mm256_set1_epi32, _mm256_setzero_si256,
    };
    // Broadcasts are free from memory, and the bottleneck from registers.
    let (x, y): (&[[i32; 4]; 8], [__m256i; 4]) = (&bytemuck::cast(x), bytemuck::cast(y));
    let mut rows = [_mm256_setzero_si256(); 8];
    for (sum, pairs) in rows.iter_mut().zip(std::hint::black_box(x)) {
        for (&pair, y) in pairs.iter().zip(y) {
            *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_set1_epi32(pair), y));
        }
    }
    bytemuck::cast(rows)
}

/// [`permute`] in one instruction.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vbmi")]
#[inline]
pub(super) fn permute_avx512(low: [u8; 64], high: [u8; 64], indices: &[u8; 64]) -> [u8; 64] {
    use bytemuck::cast;
    cast(std::arch::x86_64::_mm512_permutex2var_epi8(cast(low), cast(*indices), cast(high)))
}

/// Compiles a kernel whose last parameter is [`pair_products`].
macro_rules! with_pair_products {
    ($function:path) => {
        $crate::core::simd::vectorised!(
            |m, call| $function(m, call, $crate::core::simd::pair_products),
            |m, call| $function(m, call, |x, y| $crate::core::simd::pair_products_avx2(x, y)),
            |m, call| $function(m, call, |x, y| $crate::core::simd::pair_products_avx2(x, y))
        )
    };
}
pub(super) use with_pair_products;

/// [`pair_products`], or a faster equal.
pub(super) trait PairProducts: Fn([i16; 64], [i16; 64]) -> [i32; 64] {}
impl<F: Fn([i16; 64], [i16; 64]) -> [i32; 64]> PairProducts for F {}
