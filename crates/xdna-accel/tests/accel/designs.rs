//! `sim` and `inspect`, on the two designs that AMD's toolchain built for `virtio-accel-xdna`.

#[path = "../../../xdna-isa/tests/isa/published.rs"]
mod published;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use xdna_array::artifact::Artifact;
use xdna_array::{Op, stream, xclbin};

fn fixture(name: &str) -> Vec<u8> {
    published::file("virtio-accel-xdna", &format!("tests/data/{name}"))
}

static PASSTHROUGH: LazyLock<Vec<u8>> = LazyLock::new(|| fixture("passthrough-dmas-npu2.xdnp"));
static MATMUL: LazyLock<Vec<u8>> = LazyLock::new(|| fixture("xbfp-mxint8-matmul-8x512x8-v1.xbfp"));

/// A folder with a design's `image` and `stream`, and its buffers `a`, `b` and `c`.
struct Design(TempDir);

impl Design {
    /// Unpacks a container: a header, an xclbin, and a stream.
    fn new(container: &[u8], header: usize, stream: usize, buffers: [Vec<u8>; 3]) -> Self {
        let design = Self(TempDir::new().unwrap());
        let (image, stream) = container[header..].split_at(container.len() - header - stream);
        design.write("image", image);
        design.write("stream", stream);
        ["a", "b", "c"].iter().zip(buffers).for_each(|(name, bytes)| design.write(name, bytes));
        design
    }

    fn passthrough() -> Self {
        let input = (0..4096_u32).flat_map(|word| word.wrapping_mul(0x9E37_79B9).to_le_bytes());
        Self::new(&PASSTHROUGH, 68, 300, [input.collect(), vec![1; 16_384], vec![2; 16_384]])
    }

    fn matmul(a: &[u8], b: &[u8]) -> Self {
        Self::new(&MATMUL, 40, 420, [a.to_vec(), b.to_vec(), vec![0xA5; 256]])
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Runs the command, and checks its exit status and that it says each of `phrases`.
    #[track_caller]
    fn says(&self, arguments: &str, status: i32, phrases: &[&str]) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xdna-accel"));
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no `{phrase}` in {text}"));
    }
}

#[test]
fn the_vendor_passthrough_copies_every_word() {
    let design = Design::passthrough();
    let arguments = "sim image stream a b c --report report --trace trace";
    design.says(arguments, 0, &["simulated", "bound by", "updated c\n"]);
    assert_eq!(design.read("c"), design.read("a"));
    let report: Value = serde_json::from_slice(&design.read("report")).unwrap();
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
    assert!(report["estimated_seconds"].as_f64() > Some(60e-6) && report["array_cycles"].as_u64() > Some(2048));
    let trace: Value = serde_json::from_slice(&design.read("trace")).unwrap();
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
    let lane = |lane| (0..512).map(|k| value(&a, lane / 8, k) * value(&b, lane % 8, k)).sum::<f64>();
    let expected: Vec<u8> = (0..64).flat_map(|index| (lane(index) as f32).to_le_bytes()).collect();
    for options in ["--threads 1", "--hostile 1", "--hostile 2 --float flush-inputs,quiet-nan"] {
        let design = Design::matmul(&a, &b);
        design.says(&format!("sim image stream a b c {options}"), 0, &["1 core,", "% mac"]);
        assert_eq!(design.read("c"), expected);
    }
}

#[test]
fn a_bare_pdi_and_a_stream_in_text_run_too() {
    let design = Design::passthrough();
    design.write("pdi", xclbin::parse(&design.read("image")).unwrap().pdi);
    let line = |&word| format!("{:08X}\r\n", u32::from_le_bytes(word));
    design.write("text", design.read("stream").as_chunks().0.iter().map(line).collect::<String>());
    design.says("sim pdi text a b c", 0, &[]);
    assert_eq!(design.read("c"), design.read("a"));
}

#[test]
fn a_hang_is_explained_and_changes_no_file() {
    let design = Design::matmul(&[0; 4608], &[0; 4608]);
    let mut ops = stream::parse(&design.read("stream")).unwrap();
    let second_input = ops.iter().position(|op| op.to_string().contains("MM2S 1: run")).unwrap();
    ops[second_input] = Op::Nop;
    design.write("hang", stream::write(&ops).unwrap());
    let phrases = ["deadlock", "core (0,2) (at 0x", "waits for lock", "shim (0,0) MM2S 1 has no task"];
    design.says("sim image hang a b c --report report", 1, &phrases);
    design.says("sim image stream a b c --cycle-limit 999", 1, &["after 999 cycles", "raise --cycle-limit"]);
    assert_eq!(design.read("c"), [0xA5; 256]);
    assert!(!design.0.path().join("report").exists());
}

#[test]
fn wrong_files_are_refused_by_name() {
    let design = Design::passthrough();
    design.write("cut", &design.read("image")[..2000]);
    design.write("short", [0; 100]);
    design.says("sim stream image a b c", 1, &["stream: this is neither an xclbin nor a PDI"]);
    design.says("sim cut stream a b c", 1, &["cut: xclbin", "truncated"]);
    design.says("sim image b a b c", 1, &["b: transaction stream"]);
    design.says("sim image stream a b absent", 1, &["absent: No such file"]);
    design.says("sim image stream a", 1, &["buffer"]);
    design.says("sim image stream a b short", 1, &["writes byte 100 of buffer 2, which has 100 bytes"]);
    design.says("sim image", 2, &["<STREAM>"]);
    design.says("inspect cut", 1, &["cut: xclbin"]);
    design.says("inspect b", 1, &["b: this is no artifact"]);
}

#[test]
fn inspect_puts_each_kind_of_file_in_words() {
    let design = Design::matmul(&[], &[]);
    let program = "program 0: 1424 bytes at 0x0, on 1 core: (0,2)";
    design.says("inspect image", 0, &["xclbin for 8 columns", "route south", "acquire lock", program, "vmac.f"]);
    design.says("inspect stream", 0, &["3 tasks and 1 token wait", "address of buffer 2"]);
    design.write("container", &*PASSTHROUGH);
    design.says("inspect container --summary", 0, &["XDNP", "the verifier accepts it"]);
    design.write("artifact", Artifact::loopback(64).unwrap().to_bytes().unwrap());
    design.says("inspect artifact", 0, &["slot 1: output", "address of slot 1", "the verifier accepts it"]);
}
