//! Bindings, relocation and commands.

use xdna_array::artifact::{Artifact, Buffer, Executable, Role, Setup, Slot};
use xdna_array::{Op, Port, Tile};
use xdna_driver::{Error, SimulatorOptions, run_design};

use crate::{copy, load, loopback, machine, random_bytes};

/// Copies 16 bytes along each hop, one command to a hop.
fn hops(inputs: usize, outputs: usize, hops: &[(Buffer, Buffer)]) -> Artifact {
    let mut artifact = loopback(16, hops.len());
    let slot = |role| Slot { role, ..artifact.slots[0].clone() };
    artifact.slots = [vec![slot(Role::Input); inputs], vec![slot(Role::Output); outputs]].concat();
    for (command, &(from, to)) in artifact.commands.iter_mut().zip(hops) {
        for op in &mut command.stages[0].ops {
            if let Op::Patch { argument, .. } = op {
                *argument = [from, to][*argument as usize].argument();
            }
        }
    }
    artifact
}

#[test]
fn commands_are_pipelined_four_deep_as_one_job() {
    let (node, device) = machine();
    let simulated = copy(&device, &load(&device, loopback(100, 9))).unwrap().simulated.unwrap();
    assert_eq!((simulated.report.ddr_read_bytes, node.census().most_in_flight), (900, 4));
}

#[test]
fn any_number_of_buffers_is_relocated_wherever_they_move() {
    // One pair is firmware's to relocate, and more are the host's.
    for pairs in [1, 2, 20] {
        let (_, device) = machine();
        let (last, slot) = (2 * pairs, Buffer::Slot);
        let mut route: Vec<_> =
            (0..pairs).map(|input| (slot(input), slot(pairs + input))).collect();
        route.extend([(Buffer::Constants, Buffer::Scratch), (Buffer::Scratch, slot(last))]);
        let constants = random_bytes(16);
        let artifact = hops(pairs.into(), usize::from(pairs) + 1, &route);
        let program =
            load(&device, Artifact { constants: constants.clone(), scratch_bytes: 16, ..artifact });
        assert_eq!(program.executable().firmware_relocates(), pairs == 1);
        for start in [0, 0, 52] {
            let (data, half) = (random_bytes(16 * u64::from(pairs)), 16 * u64::from(pairs));
            let buffer = device.allocate(1000, 4).unwrap();
            buffer.write(start..start + half, |bytes| bytes.copy_from_slice(&data)).unwrap();
            let bindings: Vec<_> =
                (0..=last).map(|slot| (&buffer, start + 16 * u64::from(slot))).collect();
            device.run(program.bind(&bindings).unwrap()).unwrap();
            let outputs = buffer.read(start + half..start + 2 * half + 16, <[u8]>::to_vec).unwrap();
            assert_eq!(outputs, [data, constants.clone()].concat());
        }
    }
}

#[test]
fn a_binding_past_4_gib_keeps_its_high_bits() {
    let (_, device) = machine();
    let (program, far) = (load(&device, loopback(8, 1)), (4 << 30) + 256);
    let buffer = device.allocate(far + 8, 4).unwrap();
    buffer.write(256..264, |bytes| bytes.fill(9)).unwrap();
    device.run(program.bind(&[(&buffer, 256), (&buffer, far)]).unwrap()).unwrap();
    assert_eq!(buffer.read(far..far + 8, <[u8]>::to_vec).unwrap(), [9; 8]);
}

#[test]
fn a_route_that_a_stage_changes_is_back_for_the_next_run() {
    let mut artifact = loopback(16, 1);
    artifact.commands[0].stages[0]
        .ops
        .extend(Op::connect(Tile::shim(1), Port::North(1), Port::Dma(0)).unwrap());
    let (_, device) = machine();
    let program = load(&device, artifact);
    assert_eq!(
        [(); 2].map(|()| copy(&device, &program).unwrap().simulated.unwrap().cold),
        [true, false]
    );
}

#[test]
fn a_bound_buffer_is_closed_to_the_cpu() {
    let (_, device) = machine();
    let [input, output] = [(); 2].map(|()| device.allocate(8, 4).unwrap());
    let job = load(&device, loopback(8, 1)).bind(&[(&input, 0), (&output, 0)]).unwrap();
    let open = || {
        [&input, &output]
            .map(|buffer| [buffer.read(0..8, |_| ()).is_ok(), buffer.write(0..8, |_| ()).is_ok()])
    };
    assert_eq!(open(), [[true, false], [false, false]]);
    drop(job);
    assert_eq!(open(), [[true; 2]; 2]);
}

#[test]
fn a_foreign_design_runs_unverified_and_its_overrun_is_named() {
    let design = Executable::new(loopback(12, 1)).unwrap();
    let run = |buffers: &mut [Vec<u8>]| {
        run_design(
            SimulatorOptions::default(),
            &design.pdi(),
            &design.stream(0, Setup::Pdi, None),
            buffers,
        )
    };
    let mut buffers = [random_bytes(12), vec![0; 12]];
    assert_eq!(run(&mut buffers).unwrap().report.ddr_write_bytes, 12);
    assert_eq!(buffers[0], buffers[1]);

    let mut short = [random_bytes(12), vec![0; 8]];
    assert!(run(&mut short).unwrap_err().to_string().contains("DMA outside the buffers"));
    assert_eq!(short[1], [0; 8]);
    assert!(matches!(run(&mut vec![vec![0]; 17]), Err(Error::Misfit(_))));
}
