//! The file format, and what the loader adds.

use serde_json::Value;

use super::{
    Artifact, Buffer, Choices, ChosenRow, Cut, Element, Executable, Indices, Numerics, Role, Setup,
    State,
};
use crate::{DDR_BIAS, Op, Tile, pdi, stream};

// Never regenerate these: every later build must read them.
const VERSION_1: &[u8] = include_bytes!("../../samples/version-1.xdna");
const VERSION_2: &[u8] = include_bytes!("../../samples/version-2.xdna");
const VERSION_3: &[u8] = include_bytes!("../../samples/version-3.xdna");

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

/// Copies one of four rows of the constants, which the input's second element chooses.
fn choosing() -> Artifact {
    let mut artifact = Artifact { constants: vec![7; 96], ..Artifact::loopback(24).unwrap() };
    artifact.numerics = Numerics::Bf16;
    (artifact.slots[0].element, artifact.slots[0].shape) = (Element::Int64, vec![3]);
    artifact.commands[0].stages[0].ops[5] = Buffer::Row(0).relocate(1, 0, 0).unwrap();
    artifact.indices = vec![Indices { slot: 0, first: 0, count: 2, rows: 9 }];
    let index = Indices { slot: 0, first: 1, count: 1, rows: 4 };
    artifact.chosen_rows = vec![ChosenRow { index, table: Buffer::Constants, step: 24, cut: None }];
    artifact
}

fn layout() -> Value {
    let mut all: Value = serde_json::from_str(include_str!("../../../../layout.json")).unwrap();
    all["artifact"].take()
}

/// Takes the fields of a part of the layout from `rest`.
fn fields(rest: &mut &[u8], part: &str) -> Vec<u64> {
    let field = |field: &str| {
        let bytes = rest.split_off(..field.split_once(':').unwrap().1.parse().unwrap()).unwrap();
        bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    layout()[part].as_str().unwrap().split(' ').map(field).collect()
}

#[test]
fn the_version_2_sample_reads_and_has_the_pinned_layout() {
    assert_eq!(Artifact::parse(VERSION_2).unwrap(), choosing());
    assert_eq!(choosing().to_bytes().unwrap(), VERSION_2);
    let header = fields(&mut { VERSION_2 }, "header");
    assert_eq!(header[1], 2);
    assert_eq!(layout()["numerics"][header[5] as usize], "bf16");
    let rest = &mut &VERSION_2[VERSION_2.len() - 96 - 48..];
    assert_eq!(fields(rest, "index_counts"), [1, 1]);
    assert_eq!(fields(rest, "indices"), [0, 0, 2, 9]);
    assert_eq!(fields(rest, "chosen_row"), [0, 1, 1, 4, 65_536, 24]);
    assert_eq!(layout()["relocation"]["first_chosen_row"], Buffer::Row(0).argument());
}

/// Its output is a state. The second command reads a third of the row for each two of its index.
fn updating() -> Artifact {
    let mut artifact = choosing();
    let [parts, rows] = [3, 2].map(|count: u32| count.try_into().unwrap());
    artifact.chosen_rows[0].cut = Some(Cut { parts, rows });
    artifact.commands.insert(0, Artifact::loopback(24).unwrap().commands.remove(0));
    Artifact { states: vec![State { input: 0, output: 1 }], state_commands: 1, ..artifact }
}

#[test]
fn the_version_3_sample_reads_and_has_the_pinned_layout() {
    assert_eq!(Artifact::parse(VERSION_3).unwrap(), updating());
    assert_eq!(updating().to_bytes().unwrap(), VERSION_3);
    assert_eq!(layout()["newest_version"], fields(&mut { VERSION_3 }, "header")[1]);
    let rest = &mut &VERSION_3[VERSION_3.len() - 96 - 24..];
    assert_eq!(fields(rest, "cut"), [3, 2]);
    assert_eq!(fields(rest, "state_counts"), [1, 1]);
    assert_eq!(fields(rest, "state"), [0, 1]);
}

#[test]
fn an_index_only_shortens_a_transfer() {
    let executable = Executable::new(updating()).unwrap();
    let length = |index: i64| {
        let bytes = [0, index, 0].map(i64::to_le_bytes).concat();
        let choices = executable.choose(|_, check| check(&bytes)).unwrap();
        let ops =
            stream::parse(&executable.stream_with(1, Setup::Pdi, &choices, |_| None)).unwrap();
        let write = ops.windows(2).find(|pair| matches!(pair[1], Op::Patch { .. })).unwrap();
        let Op::BlockWrite { words, .. } = &write[0] else { panic!("{}", write[0]) };
        words[0]
    };
    assert_eq!([0, 1, 2, 3].map(length), [2, 2, 4, 4]);
    let cut = updating().chosen_rows[0].cut.unwrap();
    assert_eq!([cut.length(6, u32::MAX), cut.length(2, 0)], [6, 2]);
}

#[test]
fn a_state_pairs_one_input_with_one_output_of_its_size() {
    let changes: [fn(&mut Artifact); 6] = [
        |artifact| artifact.states[0].input = 1,
        |artifact| artifact.states[0].output = 2,
        |artifact| artifact.slots[0].shape = vec![4],
        |artifact| artifact.states.push(artifact.states[0]),
        |artifact| artifact.states.clear(),
        |artifact| artifact.state_commands = 2,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut artifact = updating();
        change(&mut artifact);
        assert!(Executable::new(artifact).is_err(), "change {number}");
    }
    assert_eq!(updating().lift_constants().0.states, [State { input: 0, output: 2 }]);
}

#[test]
fn an_input_chooses_a_row_only_within_the_table() {
    let executable = Executable::new(choosing()).unwrap();
    let first_offset = |input: [i64; 3]| {
        let bytes = input.map(i64::to_le_bytes).concat();
        let choices = executable.choose(|_, check| check(&bytes)).map_err(|e| e.to_string())?;
        let ops = stream::parse(&executable.stream_with(0, Setup::Pdi, &choices, |_| None));
        let offset = |op| if let Op::Patch { offset, .. } = op { Some(offset) } else { None };
        Ok::<_, String>(ops.unwrap().into_iter().find_map(offset).unwrap())
    };
    assert_eq!([first_offset([8, 0, -5]), first_offset([0, 3, 99])], [Ok(0), Ok(72)]);
    for (input, words) in [
        ([0, 4, 0], "element 1 of input \"input\" is 4, but it is an index into 4 rows"),
        ([0, -1, 0], "is -1"),
        ([9, 0, 0], "into 9 rows"),
        (
            [0, 0, 1 << 31],
            "element 2 of input \"input\" is 2147483648, but it is computed as INT32",
        ),
    ] {
        assert!(first_offset(input).unwrap_err().contains(words), "{input:?}");
    }
}

#[test]
fn a_row_that_could_leave_its_table_is_refused() {
    let changes: [fn(&mut Artifact); 12] = [
        |artifact| artifact.chosen_rows[0].index.rows = 5,
        |artifact| artifact.chosen_rows[0].index.rows = 0,
        |artifact| artifact.chosen_rows[0].index.rows = u32::MAX,
        |artifact| artifact.chosen_rows[0].index.first = 3,
        |artifact| artifact.chosen_rows[0].index.slot = 1,
        |artifact| artifact.chosen_rows[0].step = 28,
        |artifact| artifact.chosen_rows[0].step = 22,
        |artifact| artifact.chosen_rows[0].table = Buffer::Row(0),
        |artifact| artifact.chosen_rows[0].table = Buffer::Slot(1),
        |artifact| artifact.chosen_rows.clear(),
        |artifact| artifact.slots[0].element = Element::Fp64,
        // The output's descriptor.
        |artifact| {
            let ops = artifact.commands[0].stages[0].ops.iter_mut().rev();
            let mut patches = ops.filter(|op| matches!(op, Op::Patch { .. }));
            let Some(Op::Patch { argument, .. }) = patches.next() else { panic!("no patch") };
            *argument = Buffer::Row(0).argument();
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let mut artifact = choosing();
        change(&mut artifact);
        assert!(Executable::new(artifact).is_err(), "change {number}");
    }
}

#[test]
fn the_file_has_the_pinned_layout() {
    let (layout, mut rest) = (layout(), VERSION_1);
    let mut read = |part| fields(&mut rest, part);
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
    let elements = Element::ALL.iter().chain(&Element::FURTHER);
    assert_eq!(layout["elements"], Value::from_iter(elements.map(|each| format!("{each:?}"))));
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
        problem(&[&VERSION_1[..8], &[4], &VERSION_1[9..]].concat()).starts_with("format version 4")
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
