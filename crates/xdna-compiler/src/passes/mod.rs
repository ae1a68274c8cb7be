//! The passes, which [`crate::compile`] lists in order.

pub(crate) mod dma;
pub(crate) mod emit;
#[cfg(test)]
pub(crate) mod golden;
pub(crate) mod place;
pub(crate) mod segment;
pub(crate) mod sync;
