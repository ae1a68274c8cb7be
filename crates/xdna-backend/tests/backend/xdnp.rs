//! The containers of `virtio-accel-xdna`, which AMD's toolchain built.

use virtio_accel_xdna::artifact::{PrecompiledArtifact, encode};
use virtio_accel_xdna::bfp_experiment::BfpExperimentArtifact;
use xdna_backend::{Backend, SimulatorMode, SimulatorOptions, XDNP_FORMAT};
use xdna_driver::Mishap;

use crate::{loopback, published, simulated};

fn fixture(name: &str) -> Vec<u8> {
    published::file("virtio-accel-xdna", &format!("tests/data/{name}"))
}

#[test]
fn the_passthrough_runs_and_is_refused_when_its_slots_lie() {
    assert_eq!(XDNP_FORMAT, virtio_accel_xdna::XDNA_PRECOMPILED_FORMAT);
    let ((node, backend), file) = (simulated(), fixture("passthrough-dmas-npu2.xdnp"));
    let model = backend.load(&file).unwrap();
    for round in 0..3 {
        let input: Vec<u8> = (0..16384).map(|index| (index % 251 + round) as u8).collect();
        let outcome = model.run(&[&input, &vec![0; 16384]]).unwrap();
        assert_eq!(
            (outcome.outputs, outcome.report.simulated.unwrap().cold),
            (vec![input], round != 1)
        );
        (round == 1).then(|| node.inject(Mishap::Suspend));
    }

    let parts = PrecompiledArtifact::parse(&file).unwrap();
    let refusal = |inputs: &[u64], outputs: &[u64]| {
        backend
            .load(&encode(parts.entry, inputs, outputs, parts.xclbin, parts.insts))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&[16384; 2], &[16380]).contains("rule Bounds"));
    assert!(refusal(&[16384; 3], &[4]).contains("rule ReadOnly"));
    assert!(refusal(&[16384], &[16384]).contains("rule Relocation"));
}

#[test]
fn a_design_whose_core_never_stops_alternates_with_other_programs() {
    let file = BfpExperimentArtifact::parse(&fixture("xbfp-mxint8-matmul-8x512x8-v1.xbfp"))
        .unwrap()
        .to_precompiled_container();
    let backend = Backend::simulator(SimulatorOptions {
        mode: SimulatorMode::Hostile(1),
        ..Default::default()
    })
    .unwrap();
    let (matmul, other) = (backend.load(&file).unwrap(), backend.load(&loopback(4)).unwrap());
    // 64 blocks of 64 equal mantissas and 8 exponents, where exponent 133 makes a mantissa its own value.
    let operand = |value: u8| [&[value; 64][..], &[133; 8]].concat().repeat(64);
    for value in 1..=4 {
        let expected = (512.0 * 3.0 * f32::from(value)).to_le_bytes().repeat(64);
        assert_eq!(matmul.run(&[operand(value), operand(3)]).unwrap().outputs, [expected]);
        if value % 2 == 0 {
            assert_eq!(other.run(&[[value; 4]]).unwrap().outputs, [[value; 4]]);
        }
    }
}
