//! No command destroys a file that it needs, drops a result in silence, or leaves a part of one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::command_line::with_graph;
use crate::shell::Shell;

const TAKEN: &str = "already reads or writes";

#[test]
fn an_input_is_spared_under_every_spelling() {
    for shell in [Shell::new(), Shell::within("/dev/shm")] {
        let source = shell.read("examples/softmax.mlir");
        shell.write("v.mlir", &source);
        fs::create_dir_all(shell.path("a/b")).unwrap();
        fs::hard_link(shell.path("v.mlir"), shell.path("hard")).unwrap();
        for (link, target) in [("soft", "v.mlir"), ("deep", "a/b"), ("dangling", "new/../soft")] {
            shell.link(link, target);
        }
        let before = shell.list(".");
        for output in [
            "v.mlir",
            "\"$PWD\"/v.mlir",
            "new/../v.mlir",
            "new/er/../../soft",
            "deep/../../v.mlir",
            "soft",
            "hard",
            "dangling",
            "/proc/self/cwd/v.mlir",
            "/dev/stdout >> v.mlir",
            "/dev/fd/3 3< v.mlir",
        ] {
            shell.expect(1, &format!("compile v.mlir -o {output}"), &[TAKEN]);
        }
        shell.expect(1, "compile /dev/stdin -o v.mlir < v.mlir", &[TAKEN]);
        assert!(shell.read("v.mlir") == source);
        assert_eq!(shell.list("."), before);
    }
}

#[test]
fn every_command_spares_all_that_it_reads() {
    let mut shell = with_graph();
    shell.prelude = "export XDNA_ACCEL_CACHE=cache";
    shell.expect(0, "tune g.tosa --device sim --budget 1 --reps 1 -o plan", &[]);
    shell.expect(0, "compile examples/fp8_linear.tosa -o lifted --weights weights", &[]);
    shell.expect(0, "run examples/fp8_linear.tosa --device sim --save-inputs in", &[]);
    let lifted = "run lifted in/input-0.npy in/input-1.npy weights --device sim";
    fs::create_dir(shell.path("out")).unwrap();
    shell.link("out/array.pdi", "../g.tosa");
    shell.link("out/output-0.npy", "../weights");
    let state = || (shell.list("."), ["g.tosa", "plan", "weights"].map(|name| shell.read(name)));
    let before = state();
    for command in [
        "compile g.tosa -o x --emit out",
        "compile g.tosa --plan plan -o new/../plan",
        "run g.tosa --device sim --trace new/../g.tosa",
        &format!("{lifted} --out out"),
        "tune g.tosa --device sim -o new/../g.tosa",
        "tune g.tosa --device sim --plan plan -o x --report new/../plan",
        "plan g.tosa --memory 1GiB --plan plan --report new/../plan",
        "bench g.tosa --device sim --report new/../g.tosa",
    ] {
        shell.expect(1, command, &[TAKEN]);
        assert!(state() == before, "{command}");
    }
}

#[test]
fn sim_spares_its_buffers_whether_it_reads_or_updates_them() {
    let shell = with_graph();
    shell.expect(0, "compile g.tosa -o g.xdna --emit steps", &[]);
    let buffers = [("a", vec![0x38; 2048]), ("b", vec![0x38; 4096]), ("c", vec![0; 8192])];
    buffers.iter().for_each(|(name, bytes)| shell.write(name, bytes));
    let sim = "sim steps/array.pdi steps/stream-0.bin a b c";
    for report in ["new/../a", "new/../c", "new/../steps/stream-0.bin"] {
        shell.expect(1, &format!("{sim} --report {report}"), &[TAKEN]);
        assert!(buffers.iter().all(|(name, bytes)| shell.read(name) == *bytes), "{report}");
    }
    shell.expect(0, sim, &["updated c"]);
}

#[test]
fn two_outputs_never_meet() {
    let shell = with_graph();
    shell.write("old", "old");
    fs::hard_link(shell.path("old"), shell.path("hard")).unwrap();
    for (link, target) in [("here", "."), ("dangling", "x"), ("later", "made"), ("soft", "old")] {
        shell.link(link, target);
    }
    let before = shell.list(".");
    for outputs in [
        "x --report here/x",
        "x --report dangling",
        "x --report new/../x",
        "made/x --report later/x",
        "old --report soft",
        "old --report hard",
        "old --report /dev/fd/3 3>> old",
        "old >> old",
        "steps/array.pdi --emit here/steps",
    ] {
        shell.expect(1, &format!("compile g.tosa -o {outputs}"), &[TAKEN]);
    }
    shell.expect(1, "compile g.tosa -o x --emit x", &["both a file and a directory"]);
    assert_eq!((shell.list("."), shell.read("old")), (before, b"old".to_vec()));

    fs::create_dir_all(shell.path("share/man/man1")).unwrap();
    shell.link("share/man/man1/xdna-accel.1", "xdna-accel-run.1");
    shell.expect(1, "manual share", &[TAKEN]);
    assert_eq!(shell.list("share"), ["man"]);
}

#[test]
fn a_write_goes_through_links_and_keeps_permissions() {
    let mut shell = with_graph();
    shell.prelude = "umask 077";
    shell.write("old", "old");
    fs::set_permissions(shell.path("old"), PermissionsExt::from_mode(0o664)).unwrap();
    for (link, target) in [("soft", "old"), ("dangling", "made/report"), ("loop", "loop")] {
        shell.link(link, target);
    }
    shell.expect(0, "compile g.tosa -o soft --report dangling --emit new/../steps", &[]);
    assert_eq!(shell.json("made/report")["artifact_bytes"], shell.read("old").len());
    assert!(shell.path("soft").is_symlink() && shell.path("dangling").is_symlink());
    assert!(shell.path("new/../steps/array.pdi").exists());
    let mode = |name| shell.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["old", "made/report"].map(mode), [0o664, 0o600]);
    shell.expect(1, "compile g.tosa -o loop", &["loop", "symbolic links"]);
}

#[test]
fn devices_pipes_and_descriptors_are_written_to_and_not_replaced() {
    let mut shell = with_graph();
    shell.expect(0, "compile g.tosa -o /dev/null --report /dev/null > /dev/null", &[]);
    shell.expect(0, "compile g.tosa -o g.xdna", &[]);
    let artifact = shell.read("g.xdna");
    shell.write("log", "first");
    shell.expect(0, "compile g.tosa -o /dev/stdout >> log", &[]);
    shell.expect(0, "compile g.tosa -o /dev/fd/3 3>> log", &[]);
    assert!(shell.read("log") == [&b"first"[..], &artifact, &artifact].concat());
    shell.expect(0, "plan g.tosa --memory 1GiB --report /dev/stdout > log", &[]);
    let log = String::from_utf8(shell.read("log")).unwrap();
    assert!(log.starts_with("DDR working set") && log.ends_with("}\n"), "{log}");
    shell.prelude = "mkfifo fifo && { cat fifo > copy & } && \"$0\" compile g.tosa -o fifo && wait";
    shell.expect(0, "--version", &[]);
    assert!(shell.read("copy") == artifact && !shell.path("fifo").is_file());
}

#[test]
fn a_failed_write_to_standard_output_fails_the_command() {
    let mut shell = with_graph();
    shell.prelude = "export XDNA_ACCEL_CACHE=cache";
    shell.expect(0, "compile g.tosa -o g.xdna", &[]);
    for command in [
        "--help",
        "--version",
        "run --help",
        "check g.tosa",
        "inspect g.xdna",
        "doctor",
        "cache",
        "cache clear",
        "selftest --device sim",
        "plan g.tosa --memory 1GiB --report new/r",
        "bench g.tosa --device sim --reps 1 --fused-only --report new/r",
        "tune g.tosa --device sim --reps 1 --budget 1 -o new/p",
        "compile g.tosa -o /dev/stdout --emit new/steps",
        "run g.xdna --device sim --out new --report /dev/stdout",
    ] {
        shell.expect(1, &format!("{command} > /dev/full"), &["cannot write", "No space left"]);
        assert_eq!(shell.list("."), ["examples", "g.tosa", "g.xdna"], "{command}");
    }
    shell.expect(1, "check g.tosa 1< /dev/null", &["standard output"]);
    shell.expect(0, "compile g.tosa -o g.xdna 2> /dev/full", &[]);
}

#[test]
fn a_reader_that_has_gone_is_no_failure_and_the_files_are_still_written() {
    let shell = with_graph();
    for command in
        ["--help", "compile g.tosa -o /dev/stdout", "plan g.tosa --memory 1GiB --report report"]
    {
        let (_, writer) = std::io::pipe().unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_xdna-accel"))
            .args(command.split(' '))
            .env("XDNA_ACCEL_LOG", "error")
            .current_dir(shell.path("."))
            .stdout(Stdio::from(writer))
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
    assert_eq!(shell.json("report")["highest_that_fits"], "BF16");
}

#[test]
fn a_failed_command_leaves_no_folder() {
    let mut shell = with_graph();
    let long = "n".repeat(300);
    for rest in ["g.tosa/x", "examples", "folder/", "/dev/full", "/proc/x", &format!("new/{long}")]
    {
        shell.expect(1, &format!("compile g.tosa --emit new/steps -o {rest}"), &["cannot write"]);
        assert_eq!(shell.list("."), ["examples", "g.tosa"], "{rest}");
    }
    // The report fits in the limit, and the trace does not.
    let run = "run g.tosa --device sim --report new/a/report --trace new/b/trace";
    shell.prelude = "trap '' XFSZ && ulimit -f 12";
    shell.expect(1, run, &["cannot write new/b/trace"]);
    shell.prelude =
        format!("ulimit -c 0 && ulimit -f 8 && {{ \"$0\" {run}; test $? -gt 128; }}").leak();
    shell.expect(0, "--version", &[]);
    shell.prelude = "export XDNA_ACCEL_CACHE=cache";
    let tune = "tune g.tosa --device sim --budget 1 --reps 1 -o /dev/full > /dev/null";
    shell.expect(1, tune, &["cannot write /dev/full"]);
    shell.expect(1, "selftest --device sim --report g.tosa/x", &["cannot write g.tosa/x"]);
    assert_eq!(shell.list("."), ["examples", "g.tosa"]);
}

#[test]
fn a_name_cannot_start_a_line_of_its_own() {
    const NAME: &str = "a\nforged\r\t\x1b\u{85}\u{2028}\u{202e}";
    let mut shell = with_graph();
    shell.write(NAME, shell.read("g.tosa"));
    let softmax = String::from_utf8(shell.read("examples/softmax.mlir")).unwrap();
    shell.write("op.mlir", softmax.replace("tosa.exp", "\"tosa.a\\nforged\x1b\""));
    shell.prelude = format!("N='{NAME}' && export XDNA_ACCEL_CACHE=\"$N.cache\"").leak();
    for (status, command) in [
        (0, "check \"$N\""),
        (0, "compile \"$N\" -o \"$N.xdna\""),
        (0, "run \"$N\" --device sim"),
        (0, "bench \"$N\" --device sim --reps 1 --fused-only"),
        (0, "cache"),
        (1, "check op.mlir"),
        (1, "check \"$N.missing\""),
        (1, "check \"$N.xdna\""),
        (1, "check g.tosa --plan \"$N\""),
        (1, "compile g.tosa -o \"$N/x\""),
        (1, "run g.tosa \"$N=x\" x"),
        (1, "run \"$N\" --device sim --cycle-limit 100"),
        (1, "inspect \"$N\""),
        (1, "sim \"$N\" \"$N\""),
        (1, "serve --device sim --socket \"$N\""),
        (2, "\"$N\""),
        (2, "check g.tosa \"--$N\""),
        (2, "check g.tosa --columns \"$N\""),
    ] {
        let said = shell.expect(status, command, &["nforged"]);
        let raw = ['\r', '\t', '\x1b', '\u{85}', '\u{2028}', '\u{202e}'];
        assert!(!said.contains("\nforged") && !said.contains(raw), "{command}: {said:?}");
    }
}

#[test]
fn the_account_of_a_hang_keeps_its_lines() {
    let shell = with_graph();
    shell.expect(0, "compile g.tosa -o g.xdna --emit steps", &[]);
    shell.write("a", [0; 2048]);
    for (command, words) in [
        ("run g.tosa --device sim --cycle-limit 100", "\n  "),
        ("sim steps/array.pdi steps/stream-0.bin a", "\nthe stream takes"),
    ] {
        let said = shell.expect(1, command, &[words]);
        assert!(!said.contains("\\n"), "{said}");
    }
}
