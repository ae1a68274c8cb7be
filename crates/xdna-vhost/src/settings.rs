//! What the host allows a guest.

use std::num::NonZeroU64;

use virtio_accel_proto::{
    BASELINE_COMMAND_QUEUES, HARD_MAX_REQUEST_BYTES, HARD_MAX_RESPONSE_BYTES, PROTOCOL_MAJOR,
    PROTOCOL_MINOR, WireConfig,
};

use crate::Compiler;

/// A driver's queue must be at least this long, so a larger value would shut out small drivers.
pub(crate) const MAX_CHAIN_DESCRIPTORS: u16 = 64;

/// The device's configuration space.
pub(crate) fn wire_config() -> WireConfig {
    WireConfig {
        protocol_major: PROTOCOL_MAJOR.into(),
        protocol_minor: PROTOCOL_MINOR.into(),
        command_queue_count: BASELINE_COMMAND_QUEUES.into(),
        max_chain_descriptors: MAX_CHAIN_DESCRIPTORS.into(),
        max_request_bytes: HARD_MAX_REQUEST_BYTES.into(),
        max_response_bytes: HARD_MAX_RESPONSE_BYTES.into(),
    }
}

/// The guest's quotas, and how its graphs are compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The bytes that all of the guest's buffers may occupy.
    pub buffer_quota: NonZeroU64,
    /// The most that the `resident_bytes` of the guest's programs may add up to.
    pub program_quota: NonZeroU64,
    /// What to charge, and hold a program to, when it declares `u64::MAX` resident bytes.
    /// Without this, such a program is over any finite quota.
    pub unbounded_charge: Option<NonZeroU64>,
    /// Compiles graphs in a child process. Without it, every payload goes to the accelerator.
    pub compiler: Option<Compiler>,
}

impl Default for Settings {
    fn default() -> Self {
        const GIB: NonZeroU64 = NonZeroU64::new(1 << 30).unwrap();
        Self { buffer_quota: GIB, program_quota: GIB, unbounded_charge: None, compiler: None }
    }
}
