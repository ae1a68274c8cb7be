//! Streams in ELFs: relocations become patches and loads, and no damage makes the reader panic.

use xdna_array::control_elf::{parse, recognise};
use xdna_array::{DDR_BIAS, Descriptor, Op, Tile, elf, pdi};

use crate::elf_builder::{Kernel, PDI_ADDRESS, SHIM_ADDRESS, control_elf};

fn transfer(descriptor: u8, held: u64, buffer: u32, offset: u64) -> [Op; 2] {
    let write = Op::descriptor(Tile::shim(2), descriptor, &Descriptor::linear(held, 16));
    [write.unwrap(), Op::patch(2, descriptor, buffer, offset).unwrap()]
}

fn load(id: u16) -> Op {
    Op::LoadPdi { id, bytes: 0, address: 0 }
}

fn main_ops() -> Vec<Op> {
    [&[load(2)][..], &transfer(0, 0, 1, 0x30), &[load(1)], &transfer(0, 0, 0, 0)].concat()
}

fn images() -> [Vec<u8>; 2] {
    [1, 2].map(|value| pdi::write(&[Op::lock(Tile::memory(0), 0, value).unwrap()]).unwrap())
}

fn full_elf() -> Vec<u8> {
    let [one, two] = images();
    let kernels =
        [Kernel::new("main", &main_ops(), 0), Kernel::new("k2", &transfer(3, 0, 2, 8), 0)];
    control_elf(0x10, &[(1, &one), (2, &two)], &kernels)
}

#[test]
fn a_full_elf_gives_its_pdis_and_each_kernels_stream() {
    let file = full_elf();
    assert!(
        recognise(&file) && file == include_bytes!("../../samples/full.elf"),
        "the fuzzer's seed"
    );
    let (elf, [one, two]) = (parse(&file).unwrap(), images());
    assert!(elf.full);
    assert_eq!(elf.pdis, [(1, &one[..]), (2, &two[..])].into());
    let sequences: Vec<_> = elf.sequences.iter().map(|one| (&one.name[..], &one.ops[..])).collect();
    assert_eq!(
        sequences,
        [("main:sequence", &main_ops()[..]), ("k2:sequence", &transfer(3, 0, 2, 8)[..])]
    );
}

#[test]
fn relocations_decide_the_patches_in_each_version() {
    for (version, first) in [(1, 3), (2, 3), (0x10, 0)] {
        // The stream's own patches name other buffers, as they do beside a control packet.
        let written = [transfer(0, 0x100, 9, 0), transfer(1, 0, 9, 0)].concat();
        let mut kernel = Kernel::new("main", &written, 0);
        for (relocation, buffer) in kernel.relocations.iter_mut().zip([4, 5]) {
            (relocation.2, relocation.3) = ((first + buffer).to_string(), 0x20);
        }
        let file = control_elf(version, &[], &[kernel]);
        let meant = [transfer(0, 0x100, 4, 0x120), transfer(1, 0, 5, DDR_BIAS + 0x20)].concat();
        assert_eq!(parse(&file).unwrap().sequences[0].ops, meant, "version {version}");
    }
}

#[test]
fn what_cannot_be_applied_is_named() {
    let with = |offset, kind, symbol: &str| {
        let mut kernel = Kernel::new("main", &main_ops(), 0);
        kernel.relocations.push((offset, kind, symbol.into(), 0));
        control_elf(0x10, &[], &[kernel])
    };
    let problem = |file: &[u8]| parse(file).unwrap_err().problem;
    assert!(problem(&with(52, SHIM_ADDRESS, "0")).contains("fits no operation"));
    assert!(problem(&with(9000, SHIM_ADDRESS, "0")).contains("fits no operation"));
    assert!(problem(&with(20, PDI_ADDRESS, ".pdi.1")).contains("fits no operation"));
    assert!(problem(&with(48, SHIM_ADDRESS, "0")).contains("two relocations apply at 0x30"));
    assert!(problem(&control_elf(2, &[], &[])).contains("no section holds a stream"));
    let packets = with(52, SHIM_ADDRESS, "control-packet");
    assert_eq!(parse(&packets).unwrap().sequences[0].unresolved, ["control-packet".into()].into());
}

#[test]
fn elfs_for_other_devices_are_named() {
    let mut kernel = Kernel::new("main", &[], 0);
    kernel.stream[2] = 3;
    let mut file = control_elf(2, &[], &[kernel]);
    assert!(parse(&file).unwrap().sequences[0].for_npu1);
    file[7] = 64;
    assert!(recognise(&file) && parse(&file).unwrap_err().problem.contains("AIE2PS"));
    file[18..20].copy_from_slice(&elf::MACHINE.to_le_bytes());
    file[36] = 2;
    assert!(!recognise(&file) && elf::parse(&file).unwrap_err().problem.contains("npu1"));
}

#[test]
fn a_truncated_elf_is_refused_and_a_damaged_one_never_panics() {
    let (file, mut random) = (full_elf(), fastrand::Rng::with_seed(2));
    assert!((0..file.len()).all(|length| parse(&file[..length]).is_err()));
    let mut refused = 0;
    for _ in 0..20_000 {
        let mut damaged = file.clone();
        for _ in 0..random.usize(1..4) {
            damaged[random.usize(..file.len())] = [0, 0xFF, random.u8(..)][random.usize(..3)];
        }
        refused += usize::from(parse(&damaged).is_err());
    }
    assert!(refused > 2000, "{refused}");
}
