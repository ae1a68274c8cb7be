//! What one guest leaves in tile memory, as the next can read it.

use std::path::Path;

use xdna_array::artifact::{Artifact, Buffer, Command, Element, Role, Slot, Stage};
use xdna_array::{Channel, Descriptor, OWN_TILE_MEMORY, Op, Port, Task, Tile, TileKind};
use xdna_backend::{Backend, Error, SimulatorOptions};
use xdna_driver::{Device, SimulatedNode};
use xdna_graph::Value;
use xdna_test_vmm::{PagedLink, Serve};
use xdna_vhost::{Server, Settings};

use crate::serve::{PROGRAM, matmul, on_the_host};

/// Finite as FP8.
const SECRET: u8 = 0x35;

/// Sends the data memory of every tile to its output, and writes none.
fn snooper() -> Artifact {
    let (mut commands, mut offset) = (Vec::new(), 0);
    for row in 1..6 {
        let mut ops = Vec::new();
        for tile in Tile::all().filter(|tile| tile.row() == row) {
            let (column, words) = (tile.column(), tile.kind().data_bytes() / 4);
            let (shim, start) = (
                Tile::shim(column),
                if tile.kind() == TileKind::Memory { OWN_TILE_MEMORY } else { 0 },
            );
            ops.extend(Op::connect(tile, Port::Dma(0), Port::South(0)).unwrap());
            for below in (1..row).map(|row| Tile::new(column, row).unwrap()) {
                ops.extend(Op::connect(below, Port::North(0), Port::South(0)).unwrap());
            }
            ops.extend(Op::connect(shim, Port::North(0), Port::Dma(0)).unwrap());
            let halves = Descriptor::linear(start.into(), words / 2).iterating(2, words / 2);
            let rest = [
                Op::descriptor(tile, 0, &halves),
                Op::push(Channel::mm2s(tile, 0), Task { runs: 2, ..Task::once(0) }),
                Op::descriptor(shim, 0, &Descriptor::linear(0, words)),
                Buffer::Slot(0).relocate(column, 0, offset),
                Op::push(Channel::s2mm(shim, 0), Task { token: true, ..Task::once(0) }),
            ];
            ops.extend(rest.map(Result::unwrap));
            ops.push(Op::wait(Channel::s2mm(shim, 0)));
            offset += 4 * u64::from(words);
        }
        commands.push(Stage { ops, ..Stage::default() });
    }
    let slot = Slot {
        name: "all".into(),
        role: Role::Output,
        element: Element::Int8,
        shape: vec![offset],
    };
    Artifact {
        slots: vec![slot],
        commands: vec![Command { stages: commands }],
        ..Artifact::default()
    }
}

fn connect(socket: &Path) -> Backend {
    Backend::over(PagedLink::connect(socket)).unwrap()
}

fn snoop(guest: &Backend) -> Vec<u8> {
    guest.load(&snooper().to_bytes().unwrap()).unwrap().run(&[[0; 0]; 0]).unwrap().outputs.remove(0)
}

fn has_secret(memory: &[u8]) -> bool {
    memory.chunks(16).any(|chunk| chunk == [SECRET; 16])
}

/// Twice, since the second run finds its tables cleared.
fn multiply_secrets(guest: &Backend) {
    let graph = matmul(512, None);
    let secret = Value::from_bits(xdna_graph::DType::Fp8E4M3, &[1, 512, 512], |_| SECRET.into());
    let (model, wanted) = (
        guest.load(&graph.to_tosa()).unwrap(),
        on_the_host(&graph, &[secret.clone(), secret.clone()]),
    );
    (0..2).for_each(|_| assert!(model.run(&[secret.bytes(); 2]).unwrap().outputs[0] == wanted));
}

#[test]
fn the_next_guest_of_a_device_finds_only_zeros_unless_clearing_is_off() {
    for clears in [true, false] {
        let serve = Serve::start(PROGRAM, if clears { &[] } else { &["--keep-tile-memory"] });
        multiply_secrets(&connect(&serve.socket));
        let memory = snoop(&connect(&serve.socket));
        // Firmware keeps a mark of its own in the first word.
        assert_eq!(
            (has_secret(&memory), memory[4..].iter().all(|&byte| byte == 0)),
            (!clears, clears)
        );
    }
}

/// Takes its input into a memory tile, and never sends it on.
fn hang_with_a_secret(guest: &Backend) -> Error {
    let mut artifact = Artifact::loopback(64).unwrap();
    let ops = &mut artifact.commands[0].stages[0].ops;
    ops.retain(|op| *op != Op::push(Channel::mm2s(Tile::memory(1), 0), Task::once(1)).unwrap());
    guest.load(&artifact.to_bytes().unwrap()).unwrap().run(&[[SECRET; 64]]).unwrap_err()
}

#[test]
fn guests_that_take_turns_on_one_npu_find_nothing_even_after_a_hang() {
    for clears in [true, false] {
        let (folder, node) = (
            tempfile::tempdir().unwrap(),
            SimulatedNode::new(SimulatorOptions { strict: true, ..Default::default() }),
        );
        let [(first, stop_first), (second, stop_second)] = [("first", clears), ("second", true)]
            .map(|(name, clears)| {
                let (socket, node) = (folder.path().join(name), node.clone());
                let open = move || {
                    let device = Device::simulated(&node)?;
                    Ok(Backend::on(if clears { device.clearing_tiles()? } else { device })?)
                };
                let server = Server::bind(&socket, Settings::default(), open).unwrap();
                let stopper = server.stopper();
                std::thread::spawn(move || server.run());
                (connect(&socket), stopper)
            });
        multiply_secrets(&first);
        assert_eq!(has_secret(&snoop(&second)), !clears);
        assert_eq!(
            hang_with_a_secret(&first).code(),
            virtio_accel_core::BackendError::DeadlineExpired
        );
        assert_eq!(has_secret(&snoop(&second)), !clears);
        drop((first, second));
        stop_first.stop();
        stop_second.stop();
    }
}

#[test]
fn clearing_adds_a_fixed_time_to_a_command() {
    for size in [64, 512] {
        let graph = matmul(size, None);
        let inputs = graph.random_inputs(0);
        let [kept, cleared] = [false, true].map(|clears| {
            let device = Device::simulated(&SimulatedNode::new(Default::default())).unwrap();
            let device = if clears { device.clearing_tiles().unwrap() } else { device };
            let backend = Backend::on(device).unwrap();
            let model = backend.load(&graph.to_tosa()).unwrap();
            let outcome = model.run(&[inputs[0].bytes(), inputs[1].bytes()]).unwrap();
            assert!(outcome.outputs[0] == on_the_host(&graph, &inputs));
            1e6 * outcome.report.to_json()["estimated_warm_seconds"].as_f64().unwrap()
        });
        println!("{size}³: {kept:.0} µs, and {cleared:.0} with clearing, simulated");
        assert!(kept < cleared && cleared < kept + 200.0);
    }
}
