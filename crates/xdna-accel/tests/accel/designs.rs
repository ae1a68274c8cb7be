//! `sim` and `inspect`, on the two designs that AMD's toolchain built for `virtio-accel-xdna`.

#[path = "../../../xdna-isa/tests/isa/published.rs"]
mod published;

use std::sync::LazyLock;

use xdna_array::artifact::Artifact;
use xdna_array::{Op, stream, xclbin};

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
