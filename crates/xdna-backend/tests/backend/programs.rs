//! Loading, refusals and reports.

use std::time::Duration;

use virtio_accel_core::{ArtifactFormat, BackendError};
use xdna_array::artifact::Artifact;
use xdna_backend::{ARTIFACT_FORMAT, BLOCK_FLOAT_TARGET, Numerics};

use crate::{ANY_TARGET, Rig, loopback, reason, simulated};

fn changed(change: impl FnOnce(&mut Artifact)) -> Vec<u8> {
    let mut artifact = Artifact::loopback(8).unwrap();
    change(&mut artifact);
    artifact.to_bytes().unwrap()
}

#[test]
fn any_resident_bytes_that_cover_the_program_are_accepted() {
    let (rig, file) = (Rig::new(), changed(|artifact| artifact.scratch_bytes = 1 << 20));
    let needed = Artifact::parse(&file).unwrap().resident_bytes();
    let load = |bytes| {
        rig.load(ARTIFACT_FORMAT, ANY_TARGET, &file, bytes).map(|program| program.resident_bytes())
    };
    assert_eq!(
        [needed, u64::MAX, needed - 1].map(load),
        [Ok(needed), Ok(needed), Err(BackendError::ResourceLimit)]
    );
    assert!(reason().contains(&format!("keeps {needed} bytes")));
}

#[test]
fn each_refusal_has_a_code_and_a_reason_and_reaches_no_device() {
    let rig = Rig::new();
    let calls = rig.node.census().calls;
    let slow = changed(|artifact| artifact.commands[0].stages[0].estimate = Duration::from_secs(2));
    let overrunning = changed(|artifact| artifact.slots[1].shape = vec![4]);
    for (format, file, code, cause) in [
        (ARTIFACT_FORMAT, loopback(8)[..90].to_vec(), BackendError::InvalidArgument, "truncated"),
        (ARTIFACT_FORMAT, overrunning, BackendError::InvalidArgument, "reaches byte 8 of slot 1"),
        (ARTIFACT_FORMAT, slow, BackendError::ResourceLimit, "job timeout"),
        (xdna_backend::XDNP_FORMAT, loopback(8), BackendError::InvalidArgument, "XDNP"),
        (ArtifactFormat::new(7).unwrap(), loopback(8), BackendError::Unsupported, "format 0x7"),
    ] {
        assert_eq!(rig.load(format, ANY_TARGET, &file, u64::MAX).unwrap_err(), code);
        assert!(reason().contains(cause), "{}", reason());
    }
    assert_eq!(rig.node.census().calls, calls);
}

#[test]
fn block_float_loads_only_by_name_and_its_report_says_so() {
    let (rig, file) = (Rig::new(), changed(|artifact| artifact.numerics = Numerics::BlockFloat));
    assert_eq!(
        rig.load(ARTIFACT_FORMAT, ANY_TARGET, &file, u64::MAX).unwrap_err(),
        BackendError::Incompatible
    );
    rig.load(ARTIFACT_FORMAT, BLOCK_FLOAT_TARGET, &file, u64::MAX).unwrap();
    assert_eq!(
        rig.backend.load(&file).unwrap().run(&[[0; 8]]).unwrap().report.to_json()["numerics"],
        "block-float"
    );
}

#[test]
fn the_report_shows_cold_and_warm_apart() {
    let (_, backend) = simulated();
    let model = backend.load(&loopback(1000)).unwrap();
    let [cold, warm] = [(); 2].map(|()| model.run(&[[1; 1000]]).unwrap().report.to_json());
    for (key, value) in [
        ("submissions", 1),
        ("cores", 0),
        ("ddr_read_bytes", 1000),
        ("ddr_write_bytes", 1000),
        ("ddr_working_set_bytes", 2000),
    ] {
        assert_eq!((&cold[key], &warm[key]), (&value.into(), &value.into()), "{key}");
    }
    assert_eq!(
        (&cold["device"], &cold["cold"], &warm["cold"]),
        (&"sim".into(), &true.into(), &false.into())
    );
    assert_eq!(warm["estimated_seconds"], cold["estimated_warm_seconds"]);
    assert!(cold["estimated_seconds"].as_f64() > warm["estimated_seconds"].as_f64());

    let late = backend.load(&loopback(4)).unwrap();
    assert!(late.run(&[[0; 4]]).unwrap().report.self_contained);
    late.warm_up().unwrap();
    let report = late.run(&[[0; 4]]).unwrap().report;
    assert!(!report.self_contained && !report.simulated.unwrap().cold);
}

#[test]
fn a_model_names_the_input_that_does_not_fit() {
    let (_, backend) = simulated();
    let model = backend.load(&loopback(4)).unwrap();
    assert_eq!(
        model.run(&[[0; 5]]).unwrap_err().to_string(),
        "input \"input\" takes 4 bytes, not 5"
    );
    assert_eq!(model.run(&[[0; 4]; 2]).unwrap_err().code(), BackendError::InvalidArgument);
}

#[cfg(not(feature = "compile"))]
#[test]
fn without_the_compiler_tosa_is_neither_advertised_nor_loaded() {
    use virtio_accel_tosa::TosaCapabilityProvider;
    let (_, backend) = simulated();
    assert!(backend.tosa_capabilities().is_empty());
    assert!(backend.load(b"any graph").unwrap_err().to_string().contains("`compile` feature"));
}

#[cfg(feature = "compile")]
#[test]
fn tosa_is_held_to_its_target_and_compiles_the_same_with_no_device() {
    use virtio_accel_xdna::{XDNA_TOSA_FP8_TARGET, XDNA_TOSA_INTEGER_TARGET};
    let (rig, graph) =
        (Rig::new(), virtio_accel_conformance::numerics::CAST_FP8E5M2_TO_BF16.artifact);
    let load = |target, file| rig.load(virtio_accel_tosa::ARTIFACT_FORMAT, target, file, u64::MAX);
    let fp8 = XDNA_TOSA_FP8_TARGET.to_identity();
    assert_eq!(load(ANY_TARGET, graph).unwrap_err(), BackendError::Incompatible);
    assert_eq!(load(fp8, &graph[..100]).unwrap_err(), BackendError::InvalidArgument);
    assert_eq!(
        load(XDNA_TOSA_INTEGER_TARGET.to_identity(), graph).unwrap_err(),
        BackendError::Unsupported
    );
    assert!(reason().contains("CAST"), "{}", reason());

    let (program, artifact) = (
        load(fp8, graph).unwrap(),
        Artifact::parse(&xdna_backend::compile(fp8, graph).unwrap()).unwrap(),
    );
    assert_eq!(
        (program.slots(), program.resident_bytes()),
        (&artifact.slots[..], artifact.resident_bytes())
    );
    assert!(
        rig.backend
            .load(graph)
            .unwrap()
            .run(&[[0; 1024]])
            .unwrap()
            .report
            .compile_seconds
            .is_some()
    );
}

/// The compiler and the command line convert between the two by position.
#[cfg(feature = "compile")]
#[test]
fn element_types_are_in_the_order_of_the_graphs() {
    let graph = xdna_graph::DType::ALL.map(|dtype| (format!("{dtype:?}"), dtype.size() as u64));
    use xdna_backend::Element;
    let further = [Element::Int4, Element::Int48, Element::Int64, Element::Fp64];
    let elements = Element::ALL.into_iter().chain(further);
    assert_eq!(Vec::from_iter(elements.map(|each| (format!("{each:?}"), each.bytes()))), graph);
}
