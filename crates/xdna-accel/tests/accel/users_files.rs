//! Files as users bring them, and what a failure leaves behind.

use xdna_graph::DType::{Bf16, Fp8E4M3, Fp32};
use xdna_graph::{Builder, Value, npy};

use crate::command_line::with_graph;
use crate::graphs::matmul;
use crate::shell::Shell;

#[test]
fn float32_is_refused_with_the_flag_that_converts_it() {
    let shell = with_graph();
    for (name, shape) in [("a", [1, 32, 64]), ("b", [1, 64, 64])] {
        let floats = Value::random(Fp32, &shape, 1);
        shell.write(&format!("{name}32.npy"), npy::write(&floats));
        shell.write(&format!("{name}8.npy"), npy::write(&floats.cast(Fp8E4M3)));
    }
    shell.expect(1, "run g.tosa a32.npy b8.npy", &["a32.npy", "'x0'", "float32", "--convert"]);
    shell.expect(0, "run g.tosa a32.npy b32.npy --convert --device sim --out converted", &[]);
    shell.expect(0, "run g.tosa a8.npy b8.npy --device sim --out clean", &[]);
    assert!(shell.read("converted/output-0.npy") == shell.read("clean/output-0.npy"));
}

#[test]
fn another_frameworks_model_is_told_the_way_to_tosa() {
    let shell = Shell::new();
    shell.write("model.onnx", b"\x08\x0a\x12\x07pytorch");
    shell.expect(1, "run model.onnx", &["model.onnx", "ONNX", "cut short"]);
}

#[test]
fn names_never_become_paths_or_reach_a_terminal_raw() {
    const NAME: &str = "../up\x1b[2J\n\"\u{202e}";
    let mut graph = Builder::new();
    let x = graph.input(NAME, Bf16, &[1, 8, 8]).unwrap();
    let y = graph.named(
        &format!("{NAME}/y"),
        xdna_graph::Op::MatMul { a_zp: 0, b_zp: 0, to: Fp32 },
        &[x, x],
    );
    let shell = Shell::new();
    shell.write("g.tosa", graph.finish(&[y.unwrap()]).unwrap().to_tosa());
    for command in [
        "check g.tosa",
        "compile g.tosa -o out/g.xdna --emit out/steps",
        "run out/g.xdna --device sim --out out --save-inputs out --trace out/trace.json",
    ] {
        let said = shell.expect(0, command, &[]);
        assert!(!said.contains(['\x1b', '\u{202e}']) && !said.contains("\n\""), "{said:?}");
    }
    assert_eq!(shell.list("."), ["examples", "g.tosa", "out"]);
    assert_eq!(shell.list("out"), ["g.xdna", "input-0.npy", "output-0.npy", "steps", "trace.json"]);
    assert!(!shell.json("out/trace.json").is_null());
}

#[test]
fn a_failed_command_leaves_old_files_as_they_were_and_no_new_ones() {
    let mut shell = with_graph();
    let graph = shell.read("g.tosa");
    shell.write("g.xdna", "old");
    shell.expect(
        1,
        "compile g.tosa -o g.xdna --report g.tosa/report.json",
        &["g.tosa/report.json"],
    );
    shell.expect(1, "compile g.tosa -o g.tosa", &["g.tosa", "already reads"]);
    shell.expect(
        1,
        "run g.tosa --device sim --out . --report examples",
        &["examples", "directory"],
    );
    // As on a full disk, the write fails part of the way through.
    shell.prelude = "trap '' XFSZ && ulimit -f 1";
    shell.expect(1, "compile g.tosa -o g.xdna", &["cannot write g.xdna"]);
    assert_eq!(shell.list("."), ["examples", "g.tosa", "g.xdna"]);
    assert_eq!((shell.read("g.tosa"), shell.read("g.xdna")), (graph, b"old".to_vec()));
}

#[test]
fn a_command_killed_while_writing_leaves_nothing() {
    let mut shell = with_graph();
    shell.write("g.xdna", "old");
    // The signal for a file past its limit ends the process in the middle of the write.
    shell.prelude =
        "ulimit -c 0 && ulimit -f 1 && { \"$0\" compile g.tosa -o g.xdna; test $? -gt 128; }";
    shell.expect(0, "--version", &[]);
    assert_eq!(shell.list("."), ["examples", "g.tosa", "g.xdna"]);
    assert_eq!(shell.read("g.xdna"), b"old");
}

#[test]
fn pipes_serve_as_files() {
    with_graph().expect(
        0,
        "compile /dev/stdin -o g.xdna --report /dev/stdout < g.tosa",
        &["\"compile_seconds\""],
    );
}

#[test]
fn huge_declarations_are_refused_under_a_memory_cap() {
    let mut shell = with_graph();
    shell.prelude = "ulimit -v 1000000";
    let softmax = String::from_utf8(shell.read("examples/softmax.mlir")).unwrap();
    shell.write("past.mlir", softmax.replace("64x", "64000000x"));
    shell.write("within.tosa", matmul(Bf16, [16_384, 8, 16_384]).to_tosa());
    let header = npy::write(&Value::random(Fp8E4M3, &[1, 32, 64], 0))[..128].to_vec();
    let text = String::from_utf8_lossy(&header[10..]).replace("1, 32, 64", "999999999");
    shell.write("claims.npy", [&header[..10], text.as_bytes()].concat());
    std::fs::File::create(shell.path("sparse")).unwrap().set_len(1 << 40).unwrap();
    for (arguments, words) in [
        ("check past.mlir", &["'x'", "limit of 2147483647 bytes"][..]),
        ("run within.tosa", &["within.tosa", "GiB of memory"]),
        ("run g.tosa claims.npy claims.npy", &["claims.npy", "truncated"]),
        ("check sparse", &["sparse", "limit of 1073741824 bytes"]),
        ("run g.tosa sparse sparse", &["'x0'", "sparse", "limit"]),
    ] {
        shell.expect(1, arguments, words);
    }
}
