//! `check`, `compile` and `run`, as the manual describes them.

use xdna_graph::DType::{Bf16, Fp8E4M3, Fp32};
use xdna_graph::{Value, npy};

use crate::graphs::matmul;
use crate::shell::Shell;

/// A folder with a small fused product as `g.tosa`.
pub fn with_graph() -> Shell {
    let shell = Shell::new();
    shell.write("g.tosa", matmul(Fp8E4M3, [32, 64, 64]).to_tosa());
    shell
}

#[test]
fn the_main_example_verifies_on_all_32_cores() {
    let shell = Shell::new();
    let command = "run examples/fp8_matmul.tosa --verify --device sim --report report.json";
    shell.expect(0, command, &["random", "simulator", "32 cores", "verified"]);
    let report = shell.json("report.json");
    assert_eq!(
        (&report["device"], &report["cores"], &report["submissions"]),
        (&"sim".into(), &32.into(), &1.into())
    );
    for key in ["array_cycles", "estimated_seconds", "ddr_read_bytes", "compile_seconds"] {
        assert!(report[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert_eq!(report["ddr_write_bytes"], 512 * 512 * 4);
    assert_eq!(report["ddr_working_set_bytes"], 512 * 512 * 6);
}

#[test]
fn the_other_examples_verify() {
    for name in ["fp8_linear.tosa", "int8_matmul.mlir", "softmax.tosa"] {
        Shell::new().expect(
            0,
            &format!("run examples/{name} --verify --device sim"),
            &["verified"],
        );
    }
}

#[test]
fn check_says_what_would_run() {
    let words = [
        "3 operators in 1 stage",
        "'x1' FP8E4M3[1, 64, 64]",
        "MATMUL",
        "targets: fp8, full",
        "resident_bytes: ",
    ];
    with_graph().expect(0, "check g.tosa", &words);
}

#[test]
fn check_lists_every_reason_in_the_function_that_is_named() {
    let text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }
        func.func @other(%x: tensor<4xi16>) -> tensor<4xi16> {
          %a = tosa.custom %x : (tensor<4xi16>) -> tensor<4xi16>
          %b = tosa.custom %a : (tensor<4xi16>) -> tensor<4xi16>
          %c = tosa.exp %b : (tensor<4xi16>) -> tensor<4xi16>
          return %c : tensor<4xi16> }";
    let shell = with_graph();
    shell.write("two.mlir", text);
    shell.expect(0, "check two.mlir", &["runs"]);
    let words = ["for 2 reasons", "2 cases, first: line 3: CUSTOM 'a'", "1 case: EXP 'c'"];
    shell.expect(1, "check two.mlir --function other", &words);
    shell.expect(1, "run two.mlir --function third", &["'third'", "'main', 'other'"]);
}

#[test]
fn an_artifact_gives_the_bytes_of_its_graph_with_inputs_in_order_or_by_name() {
    let shell = with_graph();
    shell.expect(0, "run g.tosa --device sim --seed 5 --save-inputs in --out first", &["seed 5"]);
    shell.expect(0, "compile g.tosa -o g.xdna", &["g.xdna"]);
    for arguments in [
        "g.xdna --seed 5",
        "g.xdna in/input-0.npy in/input-1.npy",
        "g.tosa x1=in/input-1.npy x0=in/input-0.npy --columns 1 --conservative --no-fuse",
        "g.xdna in/input-1.npy x0=in/input-0.npy",
    ] {
        shell.expect(0, &format!("run {arguments} --device sim --out again"), &[]);
        assert!(
            shell.read("again/output-0.npy") == shell.read("first/output-0.npy"),
            "{arguments}"
        );
    }
    let inputs = ["in/input-0.npy", "in/input-1.npy"]
        .map(|name| npy::read(shell.read(name), Fp8E4M3).unwrap());
    let output = npy::read(shell.read("first/output-0.npy"), Fp32).unwrap();
    assert!(matmul(Fp8E4M3, [32, 64, 64]).verify(&inputs, &[output]).unwrap()[0].passed);
    shell.expect(1, "run g.xdna --verify", &["g.xdna", "needs the graph"]);
    shell.expect(1, "run g.xdna --columns 2", &["g.xdna", "compiled already"]);
    shell.expect(1, "check g.xdna", &["g.xdna", "inspect"]);
}

#[test]
fn compile_leaves_each_step_and_the_same_bytes_every_time() {
    let shell = with_graph();
    shell.expect(0, "compile g.tosa -o g.xdna --emit steps --report report.json", &[]);
    let steps = shell.list("steps");
    let (passes, rest) = steps.split_at(11);
    assert_eq!((&*passes[0], &*passes[10]), ("01-import.txt", "11-sync.txt"));
    assert_eq!(
        rest,
        ["array.pdi", "constants.bin", "core-0.elf", "core-0.mlir", "core-0.s", "stream-0.bin"]
    );
    assert!(shell.read("steps/core-0.elf").starts_with(b"\x7fELF"));
    assert!(String::from_utf8(shell.read("steps/core-0.mlir")).unwrap().contains("func.func"));
    assert_eq!(shell.json("report.json")["artifact_bytes"], shell.read("g.xdna").len());
    shell.expect(0, "compile g.tosa -o again.xdna", &[]);
    assert!(shell.read("g.xdna") == shell.read("again.xdna"));
}

#[test]
fn block_float_is_named_wherever_it_runs() {
    let shell = with_graph();
    shell.expect(0, "compile g.tosa -o g.xdna --numerics block-float", &["block-float"]);
    shell.expect(
        0,
        "run g.xdna --device sim --report report.json",
        &["block-float", "outside TOSA"],
    );
    assert_eq!(shell.json("report.json")["numerics"], "block-float");
    shell.expect(0, "run g.tosa --device sim --numerics block-float --verify", &["relative L2"]);
}

#[test]
fn bad_input_exits_1_and_names_the_file_the_tensor_or_the_operator() {
    let shell = with_graph();
    shell.write("cut.tosa", &shell.read("g.tosa")[..200]);
    let softmax = String::from_utf8(shell.read("examples/softmax.mlir")).unwrap();
    shell.write("fft.mlir", softmax.replace("tosa.exp", "tosa.rfft2d"));
    shell.write("a.npy", npy::write(&Value::random(Fp8E4M3, &[1, 32, 64], 0)));
    shell.write("wide.npy", npy::write(&Value::random(Bf16, &[1, 64, 64], 0)));
    for (arguments, words) in [
        ("check missing.tosa", &["missing.tosa", "No such file"][..]),
        ("check examples", &["examples", "directory"]),
        ("run cut.tosa", &["cut.tosa", "truncated"]),
        ("compile fft.mlir -o fft.xdna", &["fft.mlir", "line 6", "RFFT2D 'exp'", "not supported"]),
        ("run g.tosa a.npy a.npy", &["'x1'", "a.npy", "[1, 32, 64]", "[1, 64, 64]"]),
        ("run g.tosa a.npy wide.npy", &["'x1'", "wide.npy", "16-bit", "FP8E4M3"]),
        ("run g.tosa a.npy", &["1 file for 2 inputs", "'x0'", "'x1'"]),
        ("run g.tosa a.npy y=a.npy", &["y=a.npy", "no input has this name", "'x1'"]),
        ("run g.tosa x0=a.npy x0=a.npy", &["'x0'", "twice"]),
    ] {
        shell.expect(1, arguments, words);
    }
}

#[test]
fn wrong_usage_exits_2() {
    for arguments in
        ["", "frobnicate", "compile g.tosa", "run g.tosa --columns 9", "run g.tosa --device gpu"]
    {
        Shell::new().expect(2, arguments, &["--help"]);
    }
}

#[test]
fn packages_get_a_page_for_each_command_and_completions() {
    let shell = Shell::new();
    shell.expect(0, "manual share", &[]);
    let text = |name| String::from_utf8(shell.read(name)).unwrap();
    assert!(text("share/man/man1/xdna-accel.1").contains("compile"));
    assert!(text("share/man/man1/xdna-accel-run.1").contains("verify"));
    assert!(text("share/bash-completion/completions/xdna-accel").contains("--no-fold"));
}

#[test]
fn an_input_array_is_never_replaced_or_guessed_at() {
    let shell = Shell::new();
    let graph = "func.func @main(%x: tensor<2xbf16>) -> tensor<2xbf16> {
      %y = tosa.abs %x : (tensor<2xbf16>) -> tensor<2xbf16>
      return %y : tensor<2xbf16>
    }";
    shell.write("g.mlir", graph);
    let integers = xdna_graph::Value::from_fn(xdna_graph::DType::Int16, &[2], |at| at as f64);
    shell.write("x.npy", xdna_graph::npy::write(&integers));
    for input in ["x.npy", "x=x.npy"] {
        shell.expect(
            1,
            &format!("run g.mlir {input} --device sim --report x.npy"),
            &["already reads"],
        );
    }
    assert_eq!(shell.read("x.npy"), xdna_graph::npy::write(&integers));
    shell.expect(1, "run g.mlir x.npy --convert", &["numbers to convert or the raw bits"]);
}

#[test]
fn a_hang_or_a_missing_buffer_is_not_blamed_on_something_else() {
    let shell = Shell::new();
    let said =
        shell.expect(1, "run examples/softmax.tosa --device sim --cycle-limit 100", &["hung"]);
    assert!(!said.contains("do not match"), "{said}");
    shell.expect(0, "compile examples/softmax.tosa -o s.xdna --emit steps", &[]);
    shell.write("x", vec![0; 1 << 20]);
    shell.expect(1, "sim steps/array.pdi steps/stream-0.bin x", &["buffers, and was given 1"]);
}
