//! Tuned plans, and the folder that keeps them.

mod cache;
mod plan;

pub(crate) use cache::Cache;
pub(crate) use plan::Plan;
use sha2::{Digest, Sha256};

/// SHA-256, in hexadecimal.
pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
