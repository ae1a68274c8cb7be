//! What instructions compute, apart from when they do it.
//!
//! Each kernel's comment gives its inputs and then its outputs, as `a, b -> d`. Unless it names
//! another source, its behaviour is that which llvm-aie's `aie2p` headers and `aie_api` rely on.
//! "AIE2" marks a detail that is inferred from the previous generation, as FIM43-Redeye/xdna-emu
//! measured it at 7380bd56.

pub(super) mod block_float;
pub(super) mod control;
pub(super) mod convert;
pub(super) mod fifo;
pub(super) mod float;
pub(super) mod integer;
pub(super) mod lanes;
pub(super) mod memory;
pub(super) mod mode;
pub(super) mod permute;
mod rounding;
pub(super) mod scalar;

/// As [`std::array::from_fn`], but sure to be inlined, and so compiled for the caller's vector instructions.
#[inline(always)]
fn each<T: bytemuck::Zeroable + Copy, const N: usize>(mut lane: impl FnMut(usize) -> T) -> [T; N] {
    let mut lanes = [T::zeroed(); N];
    for (index, value) in lanes.iter_mut().enumerate() {
        *value = lane(index);
    }
    lanes
}
