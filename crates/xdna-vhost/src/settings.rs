//! What the host allows a guest.

use std::num::NonZeroU64;

use virtio_accel_core::ArtifactFormat;
use virtio_accel_proto::{
    BASELINE_COMMAND_QUEUES, HARD_MAX_CHAIN_DESCRIPTORS, HARD_MAX_REQUEST_BYTES,
    HARD_MAX_RESPONSE_BYTES, PROTOCOL_MAJOR, PROTOCOL_MINOR, WireConfig,
};

use crate::Compiler;

/// The guest's quotas, and how its graphs are compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The bytes that all of the guest's buffers may occupy.
    pub buffer_quota: NonZeroU64,
    /// The most that the `resident_bytes` of the guest's programs may add up to.
    pub program_quota: NonZeroU64,
    /// What to charge, and hold a program to, when it declares `u64::MAX` resident bytes.
    /// Without this it is charged what [`Self::measure`] says, or else is over any finite quota.
    pub unbounded_charge: Option<NonZeroU64>,
    /// Compiles graphs in a child process. Without it, every payload goes to the accelerator.
    pub compiler: Option<Compiler>,
    /// The resident bytes that a compiled program needs, unless it is one that cannot be loaded.
    #[expect(clippy::type_complexity, reason = "a name for it would be more to export")]
    pub measure: Option<fn(ArtifactFormat, &[u8]) -> Option<u64>>,
    /// The longest chain, from 2 to the default of 256. Some drivers refuse more than their queue holds.
    pub chain_descriptors: u16,
    /// Whether a job may go on after its event is cancelled or times out. A reset then opens a new accelerator.
    pub jobs_outlive_events: bool,
}

impl Default for Settings {
    fn default() -> Self {
        const GIB: NonZeroU64 = NonZeroU64::new(1 << 30).unwrap();
        Self {
            buffer_quota: GIB,
            program_quota: GIB,
            unbounded_charge: None,
            compiler: None,
            measure: None,
            jobs_outlive_events: false,
            chain_descriptors: HARD_MAX_CHAIN_DESCRIPTORS,
        }
    }
}

impl Settings {
    /// The device's configuration space.
    pub(crate) fn wire_config(&self) -> WireConfig {
        WireConfig {
            protocol_major: PROTOCOL_MAJOR.into(),
            protocol_minor: PROTOCOL_MINOR.into(),
            command_queue_count: BASELINE_COMMAND_QUEUES.into(),
            max_chain_descriptors: self.chain_descriptors.into(),
            max_request_bytes: HARD_MAX_REQUEST_BYTES.into(),
            max_response_bytes: HARD_MAX_RESPONSE_BYTES.into(),
        }
    }
}
