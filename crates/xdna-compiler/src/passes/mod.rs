//! The passes, which [`crate::compile`] lists in order.

pub(crate) mod decompose;
pub(crate) mod dma;
pub(crate) mod emit;
pub(crate) mod fold_views;
pub(crate) mod fuse;
#[cfg(test)]
pub(crate) mod golden;
pub(crate) mod import;
pub(crate) mod layout;
pub(crate) mod place;
pub(crate) mod segment;
pub(crate) mod simplify;
pub(crate) mod sync;
#[cfg(test)]
mod tests;
pub(crate) mod tile;
