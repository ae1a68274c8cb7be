//! Refuses work for which the memory is not there.
//!
//! A failed allocation aborts a Rust program, and a cgroup kills one with no warning at all. Work
//! whose needs are known asks first, with [`ensure_memory`]. [`guard`] covers the rest.

mod allocator;
mod cgroup;

use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::terminal::size;

/// Refuses at once, and by name, what would run out of memory after long work.
pub(crate) fn ensure_memory(bytes: usize, what: &str) -> Result<()> {
    let needed = size(bytes as u64);
    ensure!(
        allocator::can_have(bytes),
        "{what} needs about {needed} of memory, and cannot have it; use smaller tensors"
    );
    Ok(())
}

/// From now on, running out of memory ends the process with a message and status 1.
pub(crate) fn guard() {
    let mut limits = Vec::new();
    for (resource, flag) in [(Resource::As, "-v"), (Resource::Data, "-d")] {
        let limit = getrlimit(resource).current;
        limits.extend(limit.map(|bytes| format!("`ulimit {flag}` allows {}", size(bytes))));
    }
    // A cgroup grants any allocation, and kills when the pages are touched. The limit on data
    // makes the allocation fail instead, whether it is ours or MLIR's.
    if let Some(room) = cgroup::room(Path::new("/")) {
        let before = getrlimit(Resource::Data);
        let current = Some(room.min(before.current.unwrap_or(u64::MAX)));
        if setrlimit(Resource::Data, Rlimit { current, ..before }).is_ok() {
            limits.push(format!("the cgroup had {} left", size(room)));
        }
    }
    let limits: String = limits.iter().map(|limit| format!(", and {limit}")).collect();
    allocator::exit_when_exhausted(format!("{limits}; allow more, or use a smaller model\n"));
}
