//! The protocol's own suite.

use std::cell::RefCell;

use virtio_accel_conformance::{
    BindingFixture, CaseStatus, ConformanceHooks, ProgramFixture, ResourceCounts,
    SubmissionPathDiagnostics, TargetDescription,
};
use virtio_accel_core::{AccessMode, BackendError, MemoryDomain};
use xdna_backend::{ARTIFACT_FORMAT, Backend, Counters, Event};
use xdna_driver::{Mishap, SimulatedNode};

use crate::{ANY_TARGET, loopback, simulated};

/// Keeps the newest backend's node stalled, so that events stay pending until the suite asks.
#[derive(Default)]
struct Hooks(RefCell<Option<SimulatedNode>>);

impl ConformanceHooks<Backend> for Hooks {
    fn complete_event(&self, backend: &Backend, event: &Event) -> Result<(), BackendError> {
        let node = self.0.borrow().clone().unwrap();
        node.resume();
        let report = backend.wait(event);
        node.inject(Mishap::Stall);
        report.map(drop).map_err(|error| error.code())
    }

    fn resource_counts(&self, backend: &Backend) -> Option<ResourceCounts> {
        let Counters { contexts, buffers, programs, queues, events, .. } = backend.counters();
        Some(ResourceCounts { contexts, buffers, programs, queues, events })
    }

    fn submission_path_diagnostics(&self, backend: &Backend) -> Option<SubmissionPathDiagnostics> {
        let Counters { bindings, transferred_bytes, .. } = backend.counters();
        Some(SubmissionPathDiagnostics {
            direct_bindings: bindings,
            explicit_transfer_bytes: transferred_bytes,
            ..Default::default()
        })
    }
}

fn assert_conformant(program: ProgramFixture, input: &[u8], output: &[u8]) {
    let bindings = vec![
        BindingFixture::read_only(0, MemoryDomain::Shared, 64, input).unwrap(),
        BindingFixture::new(
            1,
            AccessMode::Write,
            MemoryDomain::Host,
            1 << 16,
            vec![0xA5; output.len()],
            output,
        )
        .unwrap(),
    ];
    let hooks = Hooks::default();
    let factory = || {
        let (node, backend) = simulated();
        node.inject(Mishap::Stall);
        hooks.0.replace(Some(node));
        backend
    };
    let report = virtio_accel_conformance::run(
        factory,
        &TargetDescription::with_bindings(program, bindings).unwrap(),
        &hooks,
    );
    report.assert_conformant();
    let not_passed = report.cases().iter().filter(|case| case.status != CaseStatus::Passed);
    assert_eq!(
        not_passed.map(|case| case.id).collect::<Vec<_>>(),
        ["memory.device"],
        "the NPU has no memory of its own"
    );
}

#[test]
fn an_artifact_passes_the_suite() {
    let data: Vec<u8> = (0..103).collect();
    assert_conformant(
        ProgramFixture::new(ARTIFACT_FORMAT, ANY_TARGET, loopback(103), 1 << 20).unwrap(),
        &data,
        &data,
    );
}

/// A graph that the cores compute: E4M3 codes, widened.
#[cfg(feature = "compile")]
#[test]
fn a_tosa_graph_passes_the_suite() {
    use virtio_accel_tosa::TosaCapabilityProvider;
    let case = virtio_accel_conformance::numerics::CAST_FP8E4M3_TO_BF16;
    let target = virtio_accel_xdna::XDNA_TOSA_FP8_TARGET;
    assert!(simulated().1.tosa_capabilities().iter().any(|capability| capability.target == target));
    let program = ProgramFixture::new(
        virtio_accel_tosa::ARTIFACT_FORMAT,
        target.to_identity(),
        case.artifact,
        u64::MAX,
    );
    // The suite compares bytes, and a NaN's payload is free, so those codes become zero.
    let pairs = case.input.bytes.iter().zip(case.output.bits);
    let (input, output): (Vec<u8>, Vec<[u8; 2]>) = pairs
        .map(
            |(&code, bits)| {
                if code & 0x7F == 0x7F { (0, [0; 2]) } else { (code, bits.to_le_bytes()) }
            },
        )
        .unzip();
    assert_conformant(program.unwrap(), &input, output.as_flattened());
}
