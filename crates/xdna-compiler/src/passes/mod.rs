//! The passes, which [`crate::compile`] lists in order.

#[cfg(test)]
mod golden;
