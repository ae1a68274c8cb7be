//! The file format, and what the loader adds.

use serde_json::Value;

use super::{Artifact, Buffer, Choices, Element, Executable, Numerics, Role, Setup};
use crate::{DDR_BIAS, Op, Tile, pdi, stream};

/// Never regenerate this: every later build must read it.
const VERSION_1: &[u8] = include_bytes!("../../samples/version-1.xdna");

fn sample() -> Artifact {
    let mut artifact = Artifact::loopback(24).unwrap();
    artifact.numerics = Numerics::BlockFloat;
    artifact.constants = b"weights".to_vec();
    artifact.scratch_bytes = 4096;
    artifact.slots[1].element = Element::Bf16;
    artifact.slots[1].shape = vec![3, 4];
    artifact.commands.push(artifact.commands[0].clone());
    artifact
}

#[test]
fn the_version_1_sample_reads_and_is_written_the_same() {
    assert_eq!(Artifact::parse(VERSION_1).unwrap(), sample());
    assert_eq!(sample().to_bytes().unwrap(), VERSION_1);
    Executable::new(sample()).unwrap();
}

#[test]
fn the_file_has_the_pinned_layout() {
    let layout: Value = serde_json::from_str(include_str!("../../../../layout.json")).unwrap();
    let layout = &layout["artifact"];
    let mut rest = VERSION_1;
    let mut read = |part: &str| -> Vec<u64> {
        let sizes = layout[part]
            .as_str()
            .unwrap()
            .split(' ')
            .map(|field| field.split_once(':').unwrap().1.parse().unwrap());
        sizes
            .map(|size| {
                rest.split_off(..size)
                    .unwrap()
                    .iter()
                    .rev()
                    .fold(0, |value, &byte| value << 8 | u64::from(byte))
            })
            .collect()
    };
    let magic =
        u64::from_le_bytes(layout["magic"].as_str().unwrap().as_bytes().try_into().unwrap());
    let code = |list: &str, name: &str| {
        layout[list].as_array().unwrap().iter().position(|each| each == name).unwrap() as u64
    };
    let (checksum, total) = (crc32fast::hash(&VERSION_1[16..]).into(), VERSION_1.len() as u64);
    let (version, target) =
        (layout["version"].as_u64().unwrap(), layout["target"].as_u64().unwrap());
    assert_eq!(
        read("header"),
        [magic, version, checksum, total, target, code("numerics", "block-float"), 2, 2, 4096, 7]
    );
    assert_eq!(read("slot"), [code("roles", "input"), code("elements", "Int8"), 1]);
    assert_eq!([read("dimension"), read("name")], [[24], [5]]);
    assert!(rest.starts_with(b"input\0\0\0") && rest.ends_with(b"weights"));
    assert_eq!(
        layout["elements"],
        Value::from_iter(Element::ALL.map(|element| format!("{element:?}")))
    );
    assert_eq!(layout["relocation"]["constants"], Buffer::Constants.argument());
    assert_eq!(layout["relocation"]["scratch"], Buffer::Scratch.argument());
}

#[test]
fn every_truncation_and_every_changed_byte_is_refused() {
    for at in 0..VERSION_1.len() {
        assert!(Artifact::parse(&VERSION_1[..at]).is_err());
        let mut changed = VERSION_1.to_vec();
        changed[at] ^= 0x10;
        assert!(Artifact::parse(&changed).is_err(), "byte {at}");
    }
    let problem = |bytes: &[u8]| Artifact::parse(bytes).unwrap_err().problem;
    assert!(problem(&VERSION_1[..100]).starts_with("truncated"));
    assert!(problem(&[VERSION_1, &[0]].concat()).starts_with("too long"));
    assert!(
        problem(&[&VERSION_1[..8], &[3], &VERSION_1[9..]].concat()).starts_with("format version 3")
    );
}

#[test]
fn the_host_relocates_with_the_bias_and_firmware_without() {
    let executable = Executable::new(sample()).unwrap();
    let ops = |setup, addresses| stream::parse(&executable.stream(0, setup, addresses)).unwrap();
    let (by_firmware, by_host) =
        (ops(Setup::Pdi, None), ops(Setup::Pdi, Some(&[0x10, 0x7F12_F000_0040, 0, 0])));
    let Op::Patch { address, argument: 1, offset: 0 } = by_firmware[8] else {
        panic!("{}", by_firmware[8])
    };
    let target: u64 = 0x7F12_F000_0040 + DDR_BIAS;
    let holds_target = |op: &Op| {
        matches!(op, Op::BlockWrite { address: first, words }
            if first + 4 == address && words[1..3] == [target as u32, 0x7F13])
    };
    assert!(by_host.iter().any(holds_target));
    let patches = |ops: &[Op]| ops.iter().filter(|op| matches!(op, Op::Patch { .. })).count();
    assert_eq!((patches(&by_host), by_host.len()), (0, by_firmware.len() - patches(&by_firmware)));
    let partly = executable.stream_with(0, Setup::Pdi, &Choices::default(), |at| {
        (at == 1).then_some(0x7F12_F000_0040)
    });
    let partly = stream::parse(&partly).unwrap();
    assert!(partly.iter().any(holds_target) && patches(&partly) + 1 == patches(&by_firmware));
    assert_eq!(
        ops(Setup::Stream, None),
        [pdi::parse(&executable.pdi()).unwrap(), by_firmware].concat()
    );
}

#[test]
fn code_that_a_stage_replaces_moves_from_the_pdi_to_each_command() {
    let (kept, replaced) = (Tile::core(0, 0), Tile::core(0, 1));
    let program = |tile, byte| Op::program(tile, 0, &[byte; 64]).unwrap();
    let mut artifact = sample();
    artifact.setup.extend([program(kept, 1), program(replaced, 1)]);
    artifact.commands[0].stages[0].ops.extend([program(kept, 1), program(replaced, 2)]);
    artifact.commands[1].stages[0].ops.insert(0, program(replaced, 3));
    let executable = Executable::new(artifact).unwrap();
    let Artifact { setup, commands, .. } = executable.artifact();
    assert!(setup.contains(&program(kept, 1)) && !setup.contains(&program(replaced, 1)));
    assert_eq!(
        commands[0].stages[0].ops.first(),
        Some(&Op::core_control(replaced, crate::CORE_RESET).unwrap())
    );
    assert_eq!(commands[0].stages[0].ops.last(), Some(&program(replaced, 1)));
    assert_eq!(
        commands[1].stages.len(),
        1,
        "the second command loads its own before it starts anything"
    );
}

#[test]
fn resident_bytes_cover_code_constants_and_scratch() {
    let artifact = Artifact { constants: vec![1; 1 << 20], scratch_bytes: 2 << 20, ..sample() };
    let (charged, executable) = (artifact.resident_bytes(), Executable::new(artifact).unwrap());
    let code = executable.pdi().len() + 2 * executable.stream(0, Setup::Stream, None).len();
    assert_eq!(charged, executable.resident_bytes());
    assert!(((3 << 20) + code as u64..(3 << 20) + 4 * code as u64).contains(&charged), "{charged}");
}

#[test]
fn lifted_constants_are_the_last_input() {
    let mut artifact = Artifact { constants: vec![7; 24], ..Artifact::loopback(24).unwrap() };
    artifact.commands[0].stages[0].ops[5] = Buffer::Constants.relocate(1, 0, 0).unwrap();
    let (lifted, weights) = artifact.lift_constants();
    let slots: Vec<_> = lifted.slots.iter().map(|slot| (&slot.name[..], slot.role)).collect();
    assert_eq!(
        slots,
        [("input", Role::Input), ("packed_weights", Role::Input), ("output", Role::Output)]
    );
    let arguments = lifted.commands[0]
        .ops()
        .filter_map(|op| if let Op::Patch { argument, .. } = op { Some(*argument) } else { None });
    assert_eq!((arguments.collect::<Vec<_>>(), weights), (vec![1, 2], vec![7; 24]));
    Executable::new(lifted).unwrap();
}
