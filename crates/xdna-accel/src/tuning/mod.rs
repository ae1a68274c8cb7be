//! Tuned plans, and the folder that keeps them.

mod cache;
mod plan;

pub(crate) use cache::Cache;
pub(crate) use plan::Plan;
use sha2::{Digest, Sha256};

/// SHA-256, in hexadecimal.
pub(crate) fn digest(bytes: &[u8]) -> String {
    digest_of_parts(&[bytes])
}

/// The same, of parts that follow each other.
fn digest_of_parts(parts: &[&[u8]]) -> String {
    format!("{:x}", parts.iter().fold(Sha256::new(), Digest::chain_update).finalize())
}
