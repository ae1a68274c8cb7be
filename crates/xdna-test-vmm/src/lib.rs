//! Plays the VMM and the guest, so that tests reach the device through a real socket and vring.
//! Anything unexpected panics.
//!
//! May depend on rust-vmm, `xdna-guest`, `xdna-virtio` and `xdna-array`. Only tests and benchmarks depend on it.

pub mod frames;
mod link;
pub mod memory;
mod raw;
mod serve;
mod transport;
mod vmm;

use std::time::{Duration, Instant};

pub use link::{Exchanged, PagedLink};
pub use raw::{Descriptor, INDIRECT, NEXT, Objects, RawGuest, Response, WRITE};
pub use serve::{Serve, churn};
pub use transport::{Driver, Polling, Sleeping, Tampering, VmmTransport};
pub use vmm::{Ring, Vmm};

/// Only a hang takes this long, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `condition` holds.
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(start.elapsed().min(Duration::from_millis(20)));
    }
}
