//! `sim` and `inspect` on what mlir-aie's own tests were built into, by Chess and by Peano. The right
//! results are those of the host programs beside them.

#[path = "../../../xdna-isa/tests/isa/clones.rs"]
mod clones;

use clones::Source;

use crate::shell::Shell;

const REPOSITORY: &str = "andrej/mlir-aie";
const COMMIT: &str = "85dbbcfa1bdb949a798e459688935def8de8eb48";

/// A folder with these files of a directory, each under its last name.
fn folder(commit: &str, directory: &str, files: &[&str]) -> Shell {
    let (source, shell) = (Source::find(REPOSITORY, commit, directory), Shell::new());
    files.iter().for_each(|file| shell.write(file.rsplit('/').next().unwrap(), source.read(file)));
    shell
}

fn npu_test(name: &str, files: &[&str]) -> Shell {
    folder(COMMIT, &format!("test/npu-xrt/{name}"), files)
}

/// Runs `sim` with `words` random words in the file `data`, to which it must add `addends` in turn.
#[track_caller]
fn adds(shell: &Shell, arguments: &str, words: usize, addends: &[u32]) {
    let mut random = fastrand::Rng::with_seed(12);
    let input: Vec<u32> = (0..words).map(|_| random.u32(..1 << 30)).collect();
    let sums = input.iter().zip(addends.iter().cycle()).map(|(word, addend)| word + addend);
    let expected: Vec<u8> = sums.flat_map(u32::to_le_bytes).collect();
    for mode in ["", "--hostile 1"] {
        shell.write("data", input.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
        let said = shell.expect(0, &format!("sim {arguments} {mode}"), &["1 core,"]);
        assert!(shell.read("data") == expected, "{arguments} {mode}");
        assert_eq!(said.contains("warning"), arguments.contains("--keep-going"), "{said}");
    }
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn a_chess_build_runs() {
    let shell = npu_test("add_blockwrite", &["aie.xclbin", "insts.bin"]);
    shell.write("unused", [0; 128]);
    adds(&shell, "aie.xclbin insts.bin data unused data", 64, &[1, 2, 3, 4, 42, 6, 7, 8]);
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn chess_builds_are_listed_at_the_addresses_of_the_linkers_own_listing() {
    for (directory, image) in [
        ("add_blockwrite/aie_arch.mlir.prj", "main.pdi"),
        ("add_blockwrite/aie_arch.mlir.prj", "main_core_0_2.elf"),
        ("ctrl_packet_reconfig/aie_overlay.mlir.prj", "main_core_0_2.elf"),
    ] {
        let source = Source::find(REPOSITORY, COMMIT, &format!("test/npu-xrt/{directory}"));
        let linker = source.text("main_core_0_2.elf.lst");
        let address = |line: &str| line.split_whitespace().next()?.parse::<u32>().ok();
        let expected: Vec<_> = linker.lines().filter_map(address).collect();
        let listing = npu_test(directory, &[image]).expect(0, &format!("inspect {image}"), &[]);
        let address = |line: &str| u32::from_str_radix(line.split_once(": ")?.0.trim(), 16).ok();
        let bundles = listing.lines().filter(|line| !line.ends_with("padding"));
        assert_eq!(bundles.filter_map(address).collect::<Vec<_>>(), expected, "{directory}");
        assert!(expected.len() > 200);
        assert!(
            !["hazard", "program 1", "<"].iter().any(|word| listing.contains(word)),
            "{listing}"
        );
    }
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn a_stream_that_loads_its_pdi_runs_bare_and_in_a_full_elf() {
    let files = ["aie.elf", "aie.mlir.prj/add_two.pdi", "aie.mlir.prj/add_two_sequence.bin"];
    let shell = npu_test("loadpdi", &files);
    adds(&shell, "add_two.pdi add_two_sequence.bin data", 512, &[2]);
    adds(&shell, "aie.elf data", 512, &[2]);
    // Its host program gives it half of what it moves.
    adds(&shell, "aie.elf data --keep-going", 256, &[2]);
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn a_stream_that_reconfigures_the_array_runs_bare_and_in_a_full_elf() {
    let files = ["aie.elf", "main.pdi", "add_two.pdi", "add_three.pdi", "main_sequence.bin"];
    let shell = npu_test("reconfigure_loadpdi/aie.mlir.prj", &files[1..]);
    shell.write("aie.elf", npu_test("reconfigure_loadpdi", &files[..1]).read("aie.elf"));
    let addends = [2, 3, 0, 5].map(|addend| [addend; 4]).concat();
    adds(&shell, "aie.elf data", 16, &addends);
    let bare = "main.pdi main_sequence.bin data --pdi 2=add_two.pdi --pdi 3=add_three.pdi";
    adds(&shell, bare, 16, &addends);
    adds(&shell, "add_three.pdi aie.elf data --kernel add_three", 4, &[3]);
}

#[test]
#[ignore = "needs clones; `make vendor-test` runs it"]
fn what_does_not_run_here_is_named() {
    let commit = "55ed5914cef504fb53c0eff77935cd9fa145a8ab";
    let directory = "programming_examples/basic/vector_scalar_add/roundtrip_test";
    let shell = folder(commit, directory, &["original.xclbin", "recompiled_insts.elf"]);
    shell.expect(0, "inspect recompiled_insts.elf", &["built for npu1", "86 operations"]);
    shell.expect(1, "sim original.xclbin recompiled_insts.elf", &["built for npu1"]);

    let shell =
        folder("689dc2e8c138a64f04da427efb04c8e0821c198d", "test/python", &["final.xclbin"]);
    let listing = shell.expect(0, "inspect final.xclbin", &["1 column, built for npu1"]);
    assert!(!listing.contains("unknown") && !listing.contains("hazard"), "{listing}");
    shell.expect(1, "sim final.xclbin insts.bin", &["final.xclbin: built for npu1"]);

    let shell =
        npu_test("ctrl_packet_reconfig", &["aie.xclbin", "aie_overlay.mlir.prj/design_main.elf"]);
    shell.expect(0, "inspect design_main.elf", &["address of buffer 1", "control-packet"]);
    shell.expect(1, "sim aie.xclbin design_main.elf", &["\"control-packet\"", "not simulated"]);
}
