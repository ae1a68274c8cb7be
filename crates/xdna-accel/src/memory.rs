//! Refuses work for which the memory is not there.

use anyhow::{Result, ensure};

use crate::terminal::size;

/// A failed allocation would abort the process, so the memory is asked for once beforehand.
pub(crate) fn ensure_memory(bytes: usize, what: &str) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let granted = probe.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(probe);
    let needed = size(bytes as u64);
    ensure!(
        granted,
        "{what} needs about {needed} of memory, and cannot have it; use smaller tensors"
    );
    Ok(())
}
