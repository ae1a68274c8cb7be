//! What the program says of bad files, before it looks for a device. `make vm-check` runs the rest.

use std::path::Path;
use std::process::Command;

use xdna_graph::{DType, Graph, Target, Value, npy};
use xdna_guest::Image;

const GRAPH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/fp8_matmul.tosa");

#[track_caller]
fn refuses(folder: &Path, arguments: &[&str], words: &[&str]) {
    // No function has this address, so the test cannot touch a device of the machine that runs it.
    let output = Command::new(env!("CARGO_BIN_EXE_xdna-guest-run"))
        .args(["--out", "out", "--pci", "nowhere"])
        .args(arguments)
        .current_dir(folder)
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
    assert!(!folder.join("out").exists());
}

#[test]
fn bad_files_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let graph = std::fs::read(GRAPH).unwrap();
    std::fs::write(folder.join("cut.tosa"), &graph[..graph.len() / 2]).unwrap();
    let good = Graph::from_tosa(graph).unwrap().random_inputs(1).remove(0);
    let small = Value::from_bits(good.dtype(), &[1, 2, 3], |_| 0);
    for (name, value) in [("good", &good), ("small", &small), ("wide", &good.cast(DType::Fp32))] {
        std::fs::write(folder.join(name), npy::write(value)).unwrap();
    }
    refuses(folder, &["absent.tosa"], &["absent.tosa"]);
    refuses(folder, &["cut.tosa"], &["cut.tosa"]);
    refuses(folder, &[GRAPH, "good"], &["takes the inputs", "1 given"]);
    refuses(folder, &[GRAPH, "good", "small"], &["small", "[1, 2, 3]"]);
    refuses(folder, &[GRAPH, "wide", "good"], &["wide", "--convert"]);
    refuses(folder, &[GRAPH, "wide", "good", "--convert"], &["device"]);
}

#[test]
fn an_input_is_never_an_output_and_names_are_escaped() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let input = Graph::from_tosa(std::fs::read(GRAPH).unwrap()).unwrap().random_inputs(1).remove(0);
    std::fs::write(folder.join("output-0.npy"), npy::write(&input)).unwrap();
    // A dangling link, through a folder that is not there, back to this one.
    std::os::unix::fs::symlink("new/..", folder.join("out")).unwrap();
    refuses(folder, &[GRAPH, "output-0.npy", "output-0.npy"], &["already reads or writes"]);
    refuses(folder, &["a\nb"], &["a\\nb"]);
}

#[test]
fn help_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_xdna-guest-run"));
    assert_eq!(command.arg("--help").stdout(full).output().unwrap().status.code(), Some(1));
}

#[test]
fn the_guest_driver_names_the_full_target() {
    let mut named = Target::Full.identity();
    named.0 = Image::tosa(&[]).target;
    assert_eq!(Target::from_identity(named), Some(Target::Full));
}
