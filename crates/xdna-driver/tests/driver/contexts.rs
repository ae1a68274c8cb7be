//! Many programs on one hardware context, and what set-up costs.

use xdna_array::artifact::{Artifact, Setup};
use xdna_array::{Op, Tile};
use xdna_driver::{Device, Mishap, Program, SimulatedNode, SimulatorMode, SimulatorOptions};

use crate::{copy, load, loopback, machine};

fn is_cold(device: &Device, program: &Program) -> bool {
    copy(device, program).unwrap().simulated.unwrap().cold
}

/// A loopback whose set-up also fills this many memory tiles.
fn heavy(tiles: u8) -> Artifact {
    let mut artifact = loopback(16, 1);
    artifact.setup.extend(
        (0..tiles).map(|tile| Op::data(Tile::memory(2 + tile), 0, &[1; 512 << 10]).unwrap()),
    );
    artifact
}

#[test]
fn forty_programs_run_with_one_free_context() {
    let (node, device) = machine();
    node.inject(Mishap::ContextsTaken(15));
    let programs: Vec<_> = (1..=40).map(|words| load(&device, loopback(4 * words, 1))).collect();
    for _ in 0..2 {
        let setups = programs.iter().map(|program| copy(&device, program).unwrap().setup);
        assert_eq!(setups.filter(|&setup| setup == Setup::Stream).count(), 40 - 31);
    }
    assert_eq!(node.census().contexts_created, 1);
}

#[test]
fn with_no_free_context_the_error_says_so_and_a_retry_works() {
    let (node, device) = machine();
    let program = load(&device, loopback(8, 1));
    node.inject(Mishap::ContextsTaken(16));
    assert!(
        copy(&device, &program)
            .unwrap_err()
            .to_string()
            .contains("all 16 hardware contexts are taken")
    );
    node.inject(Mishap::ContextsTaken(15));
    copy(&device, &program).unwrap();
}

#[test]
fn set_up_is_paid_only_when_the_array_has_lost_it() {
    let (node, device) = machine();
    let (a, b) = (load(&device, heavy(1)), load(&device, loopback(32, 1)));
    let [cold, warm] = [(); 2].map(|()| copy(&device, &a).unwrap().simulated.unwrap());
    assert!(cold.cold && !warm.cold);
    assert!(
        cold.report.seconds() > warm.report.seconds() + 1e-3,
        "512 KiB take over a millisecond"
    );
    assert!((cold.cold_seconds() - cold.report.seconds()).abs() < 1e-9);
    assert_eq!(
        (warm.warm_seconds, warm.cold_seconds()),
        (warm.report.seconds(), cold.cold_seconds())
    );
    assert_eq!([&b, &a, &a].map(|program| is_cold(&device, program)), [true, true, false]);

    node.inject(Mishap::Suspend);
    assert!(is_cold(&device, &a));
    let other_process = Device::simulated(&node).unwrap();
    copy(&other_process, &load(&other_process, loopback(4, 1))).unwrap();
    assert!(is_cold(&device, &a));
}

#[test]
fn warm_up_pays_for_the_first_run() {
    let (node, device) = machine();
    node.inject(Mishap::ContextsTaken(15));
    for bytes in [4, 8] {
        let program = load(&device, loopback(bytes, 1));
        device.warm_up(&program).unwrap();
        let run = copy(&device, &program).unwrap();
        assert_eq!((run.setup, run.simulated.unwrap().cold), (Setup::Pdi, false));
    }
}

#[test]
fn a_late_program_is_listed_once_its_streams_have_cost_as_much_as_a_context() {
    let (node, device) = machine();
    let early = load(&device, loopback(4, 1));
    copy(&device, &early).unwrap();
    let late = load(&device, heavy(6));
    let setups = [(); 5].map(|()| copy(&device, &late).unwrap().setup);
    assert_eq!(setups, [Setup::Stream, Setup::Stream, Setup::Stream, Setup::Stream, Setup::Pdi]);
    assert_eq!(
        (copy(&device, &early).unwrap().setup, node.census().contexts_created),
        (Setup::Pdi, 2)
    );
}

#[test]
fn streams_that_outgrow_the_heap_are_replaced() {
    let (_, device) = machine();
    copy(&device, &load(&device, loopback(4, 1))).unwrap();
    // Each of the 24 commands carries 3 MiB of set-up.
    let program = load(&device, Artifact { commands: loopback(16, 24).commands, ..heavy(6) });
    assert_eq!(copy(&device, &program).unwrap().setup, Setup::Stream);
}

#[test]
fn results_survive_an_array_that_is_lost_at_random() {
    for seed in 0..3 {
        let options =
            SimulatorOptions { mode: SimulatorMode::Hostile(seed), ..SimulatorOptions::default() };
        let device = Device::simulated(&SimulatedNode::new(options)).unwrap();
        let program = load(&device, loopback(64, 1));
        let cold = (0..12).filter(|_| is_cold(&device, &program)).count();
        assert!((2..12).contains(&cold), "{cold} of 12 runs were cold");
    }
}
