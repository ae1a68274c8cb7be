//! `sim` and `inspect`, on the two designs that AMD's toolchain built for `virtio-accel-xdna`,
//! and on other forms of them that the tests make.

#[path = "../../../xdna-array/tests/formats/elf_builder.rs"]
mod elf_builder;
#[path = "../../../xdna-isa/tests/isa/published.rs"]
mod published;

use std::sync::LazyLock;

use elf_builder::{Kernel, control_elf};
use xdna_array::artifact::Artifact;
use xdna_array::{CORE_ENABLE, Op, Tile, pdi, stream, xclbin};

use crate::shell::Shell;

fn fixture(name: &str) -> Vec<u8> {
    published::file("virtio-accel-xdna", &format!("tests/data/{name}"))
}

static PASSTHROUGH: LazyLock<Vec<u8>> = LazyLock::new(|| fixture("passthrough-dmas-npu2.xdnp"));
static MATMUL: LazyLock<Vec<u8>> = LazyLock::new(|| fixture("xbfp-mxint8-matmul-8x512x8-v1.xbfp"));

/// A folder with the `image` and the `stream` that follow a container's header, and the buffers
/// `a`, `b` and `c`.
fn unpack(container: &[u8], header: usize, stream: usize, buffers: [&[u8]; 3]) -> Shell {
    let design = Shell::new();
    let (image, stream) = container[header..].split_at(container.len() - header - stream);
    design.write("image", image);
    design.write("stream", stream);
    ["a", "b", "c"].iter().zip(buffers).for_each(|(name, bytes)| design.write(name, bytes));
    design
}

fn passthrough() -> Shell {
    let input = (0..4096_u32).flat_map(|word| word.wrapping_mul(0x9E37_79B9).to_le_bytes());
    unpack(&PASSTHROUGH, 68, 300, [&input.collect::<Vec<_>>(), &[1; 16_384], &[2; 16_384]])
}

fn matmul(a: &[u8], b: &[u8]) -> Shell {
    unpack(&MATMUL, 40, 420, [a, b, &[0xA5; 256]])
}

#[test]
fn the_vendor_passthrough_copies_every_word() {
    let design = passthrough();
    let arguments = "sim image stream a b c --report report --trace trace";
    design.expect(0, arguments, &["simulated", "bound by", "updated c\n"]);
    assert_eq!(design.read("c"), design.read("a"));
    let report = design.json("report");
    assert_eq!(report["device"], "sim");
    for (key, value) in [
        ("cores", 0),
        ("submissions", 1),
        ("ddr_read_bytes", 16_384),
        ("ddr_write_bytes", 16_384),
        ("ddr_working_set_bytes", 3 * 16_384),
    ] {
        assert_eq!(report[key], value, "{key}");
    }
    assert!(
        report["estimated_seconds"].as_f64() > Some(60e-6)
            && report["array_cycles"].as_u64() > Some(2048)
    );
    let trace = design.json("trace");
    assert!(trace["traceEvents"].to_string().contains("shim (0,0) S2MM 0"));
}

#[test]
fn the_vendor_block_float_matmul_is_exact_in_every_lane() {
    let mut random = fastrand::Rng::with_seed(11);
    // 64 units, each of 8 rows of 8 mantissas and then the rows' exponents. The exponents lie close
    // enough for every partial sum to be exact.
    let mut byte = |index| if index % 72 < 64 { random.u8(..) } else { random.u8(131..=133) };
    let [a, b] = [(); 2].map(|()| (0..64 * 72).map(&mut byte).collect::<Vec<u8>>());
    let value = |units: &[u8], row: usize, k: usize| {
        let unit = &units[k / 8 * 72..];
        f64::from(unit[8 * row + k % 8] as i8) * 2_f64.powi(i32::from(unit[64 + row]) - 133)
    };
    let lane = |lane: usize| {
        (0..512).map(|k| value(&a, lane / 8, k) * value(&b, lane % 8, k)).sum::<f64>()
    };
    let expected: Vec<u8> = (0..64).flat_map(|index| (lane(index) as f32).to_le_bytes()).collect();
    for options in ["--threads 1", "--hostile 1", "--hostile 2 --float flush-inputs,quiet-nan"] {
        let design = matmul(&a, &b);
        design.expect(0, &format!("sim image stream a b c {options}"), &["1 core,", "% mac"]);
        assert_eq!(design.read("c"), expected);
    }
}

#[test]
fn a_bare_pdi_and_a_stream_in_text_run_too() {
    let design = passthrough();
    design.write("pdi", xclbin::parse(&design.read("image")).unwrap().pdi);
    let line = |&word| format!("{:08X}\r\n", u32::from_le_bytes(word));
    design.write("text", design.read("stream").as_chunks().0.iter().map(line).collect::<String>());
    design.expect(0, "sim pdi text a b c", &[]);
    assert_eq!(design.read("c"), design.read("a"));
}

#[test]
fn a_hang_is_explained_and_changes_no_file() {
    let design = matmul(&[0; 4608], &[0; 4608]);
    let mut ops = stream::parse(&design.read("stream")).unwrap();
    let second_input = ops.iter().position(|op| op.to_string().contains("MM2S 1: run")).unwrap();
    ops[second_input] = Op::Nop;
    design.write("hang", stream::write(&ops).unwrap());
    let phrases =
        ["deadlock", "core (0,2) (at 0x", "waits for lock", "shim (0,0) MM2S 1 has no task"];
    design.expect(1, "sim image hang a b c --report report", &phrases);
    design.expect(
        1,
        "sim image stream a b c --cycle-limit 999",
        &["after 999 cycles", "raise --cycle-limit"],
    );
    assert_eq!(design.read("c"), [0xA5; 256]);
    assert!(!design.path("report").exists());
}

#[test]
fn wrong_files_are_refused_by_name() {
    let design = passthrough();
    design.write("cut", &design.read("image")[..2000]);
    design.write("short", [0; 100]);
    design.expect(1, "sim stream image a b c", &["stream: this is neither an xclbin nor a PDI"]);
    design.expect(1, "sim cut stream a b c", &["cut: xclbin", "truncated"]);
    design.expect(1, "sim image b a b c", &["b: transaction stream"]);
    design.expect(1, "sim image stream a b absent", &["absent: No such file"]);
    design.expect(1, "sim image stream a", &["buffer"]);
    design.expect(
        1,
        "sim image stream a b short",
        &["writes byte 100 of buffer 2, which has 100 bytes"],
    );
    design.expect(2, "sim image", &["<STREAM>"]);
    design.expect(1, "inspect cut", &["cut: xclbin"]);
    design.expect(1, "inspect b", &["b: this is no artifact"]);
}

#[test]
fn inspect_puts_each_kind_of_file_in_words() {
    let design = matmul(&[], &[]);
    let program = "program 0: 1424 bytes at 0x0, on 1 core: (0,2)";
    design.expect(
        0,
        "inspect image",
        &["xclbin for 1 column", "route south", "acquire lock", program, "vmac.f"],
    );
    design.expect(0, "inspect stream", &["3 tasks and 1 token wait", "address of buffer 2"]);
    design.write("container", &*PASSTHROUGH);
    design.expect(0, "inspect container --summary", &["XDNP", "the verifier accepts it"]);
    design.write("artifact", Artifact::loopback(64).unwrap().to_bytes().unwrap());
    design.expect(
        0,
        "inspect artifact",
        &["slot 1: output", "address of slot 1", "the verifier accepts it"],
    );
}

fn load(id: u16) -> Op {
    Op::LoadPdi { id, bytes: 0, address: 0 }
}

/// The passthrough's PDI and operations.
fn parts(design: &Shell) -> (Vec<u8>, Vec<Op>) {
    let image = xclbin::parse(&design.read("image")).unwrap().pdi.to_vec();
    (image, stream::parse(&design.read("stream")).unwrap())
}

/// Runs `sim`, which must copy `a` to `c`.
#[track_caller]
fn copies(design: &Shell, arguments: &str, words: &[&str]) {
    design.write("c", [2; 16_384]);
    design.expect(0, &format!("sim {arguments}"), words);
    assert!(design.read("c") == design.read("a"), "{arguments}");
}

#[test]
fn a_full_elf_runs_by_itself_and_a_stream_elf_beside_its_image() {
    let design = passthrough();
    let (image, ops) = parts(&design);
    let loading = [&[load(3)], &ops[..]].concat();
    let kernels = |names: [&'static str; 2]| {
        [Kernel::new(names[0], &ops, 0), Kernel::new(names[1], &loading, 0)]
    };
    design.write("full", control_elf(0x10, &[(3, &image)], &kernels(["bare", "main"])));
    design.write("two", control_elf(0x10, &[(3, &image)], &kernels(["bare", "copy"])));
    design.write("insts", control_elf(2, &[], &[Kernel::new("", &ops, 3)]));
    design.write("cut", &design.read("full")[..999]);
    copies(&design, "full a b c", &[]);
    copies(&design, "two a b c --kernel copy --hostile 1", &[]);
    copies(&design, "image two a b c --kernel bare:sequence", &[]);
    copies(&design, "image insts a b c", &[]);

    design.expect(
        1,
        "sim two a b c",
        &["one of its streams: \"bare:sequence\", \"copy:sequence\""],
    );
    design.expect(1, "sim two a b c --kernel bare", &["this stream loads no PDI"]);
    design.expect(1, "sim insts a b c", &["insts: ", "give its xclbin or PDI before it"]);
    design.expect(1, "sim cut a b c", &["cut: control ELF"]);
    let phrases = ["full ELF: 2 streams, 1 PDI", "stream main:sequence", "load PDI 3", "buffer 2"];
    design.expect(0, "inspect full", &phrases);
    design.expect(0, "inspect insts", &["stream ELF: 1 stream", "address of buffer 2"]);
}

#[test]
fn a_bare_stream_loads_the_image_or_the_pdis_that_are_given() {
    let design = passthrough();
    let (image, ops) = parts(&design);
    let write = |name, parts: &[&[Op]]| design.write(name, stream::write(&parts.concat()).unwrap());
    write("once", &[&[load(9), load(1)], &ops]);
    write("twice", &[&[load(1)], &ops, &[load(2)], &ops]);
    write("expanded", &[&[load(1)], &pdi::parse(&image).unwrap(), &ops]);
    design.write("empty", pdi::write(&[]).unwrap());
    copies(&design, "image once a b c", &["PDI 1, which is taken to be the image"]);
    copies(&design, "image expanded a b c", &[]);
    copies(&design, "empty twice a b c --pdi 1=image --pdi 2=image", &[]);
    design.expect(1, "sim image twice a b c", &["add --pdi 1=FILE --pdi 2=FILE"]);
    design.expect(1, "sim image once a b c --pdi 4=image", &["the stream loads no PDI 4"]);
    design.expect(2, "sim image once a b c --pdi image", &["ID=FILE"]);
}

#[test]
fn one_file_given_twice_is_one_buffer() {
    let design = passthrough();
    let (_, mut ops) = parts(&design);
    // A second pass copies argument 3 to argument 1, so it sees the first's output only if that is 3 too.
    ops.extend(ops.clone().into_iter().map(|op| match op {
        Op::Patch { address, argument, offset } => {
            Op::Patch { address, argument: 3 - argument, offset }
        }
        other => other,
    }));
    design.write("passes", stream::write(&ops).unwrap());
    std::os::unix::fs::symlink("b", design.path("soft")).unwrap();
    for second in ["b", "./b", "soft", "hard"] {
        design.write("b", [1; 16_384]);
        _ = std::fs::remove_file(design.path("hard"));
        std::fs::hard_link(design.path("b"), design.path("hard")).unwrap();
        copies(&design, &format!("image passes a c b {second} --report report"), &[]);
        assert!(design.read("b") == design.read("a") && design.read(second) == design.read("a"));
        assert_eq!(design.json("report")["ddr_working_set_bytes"], 3 * 16_384);
    }
}

#[test]
fn keep_going_passes_an_overrun_only_within_a_buffers_last_page() {
    let design = passthrough();
    design.write("short", [0; 16_000]);
    design.write("shorter", [0; 12_288]);
    design.expect(1, "sim image stream a b short", &["writes byte 16000 of buffer 2"]);
    let phrases = ["warning: DMA outside the buffers", "writes byte 16000 of buffer 2"];
    design.expect(0, "sim image stream a b short --keep-going", &phrases);
    assert!(design.read("short") == design.read("a")[..16_000]);
    design.expect(1, "sim image stream a b shorter --keep-going", &["writes byte 12288"]);
    design.expect(2, "sim image stream a b c --keep-going --strict", &["--strict"]);
}

/// A PDI that writes these parts of a program to core (0,2), and starts it.
fn program_pdi(parts: &[(u32, &[u8])]) -> Vec<u8> {
    let core = Tile::core(0, 0);
    let writes = parts.iter().map(|(address, code)| Op::program(core, *address, code).unwrap());
    pdi::write(&Vec::from_iter(writes.chain(Op::core_control(core, CORE_ENABLE)))).unwrap()
}

#[test]
fn a_program_in_parts_is_listed_once_at_the_addresses_of_its_faults() {
    let code = |text: &str| xdna_isa::assemble(&text.replace('|', "\n")).unwrap().bytes;
    let slots = "| nop | nop | nop | nop | nop";
    let main = code(&format!("jl #0x40 {slots} | done"));
    let first = [code(&format!("ret lr {slots}")), vec![0xE1, 0]].concat();
    let second =
        code(&format!("movxm p0, #0x70001 | lda r0, [p0, #0] | ret lr; mov r1, r2 {slots}"));
    let design = Shell::new();
    design.write("pdi", program_pdi(&[(0, &main), (0x30, &first), (0x40, &second)]));
    design.write("stream", stream::write(&[]).unwrap());
    let listing = design.expect(0, "inspect pdi", &["program 0: 92 bytes at 0x0, on 1 core"]);
    assert!(!listing.contains("program 1") && !listing.contains("hazard"), "{listing}");
    assert!(listing.lines().any(|line| line.starts_with("  46: ") && line.contains("lda r0")));
    design.expect(1, "sim pdi stream", &["error", "at 0x0046: lda r0"]);
    let said = design.expect(0, "sim pdi stream --keep-going", &["warning", "at 0x0046: lda r0"]);
    assert_eq!(said.matches("warning").count(), 1, "{said}");
}

#[test]
fn designs_for_npu1_are_named() {
    let design = passthrough();
    let older = [&[0x15, 1, 0, 0x40, 0, 0][..], &[1, 0].repeat(5)].concat().repeat(8);
    design.write("pdi", program_pdi(&[(0, &older)]));
    let mut commands = design.read("stream");
    commands[2] = 3;
    design.write("insts", &commands);
    let kernel = Kernel { name: "", stream: commands, relocations: Vec::new() };
    design.write("elf", control_elf(2, &[], &[kernel]));
    for (file, arguments) in [("pdi", "pdi stream"), ("insts", "image insts"), ("elf", "image elf")]
    {
        design.expect(1, &format!("sim {arguments} a b c"), &[file, "built for npu1"]);
        let listing = design.expect(0, &format!("inspect {file}"), &["built for npu1"]);
        assert!(!listing.contains("unknown") && !listing.contains("hazard"), "{listing}");
    }
}
