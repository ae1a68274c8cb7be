//! The commands that need an NPU, on a machine that has none.

use std::process::Command;

use xdna_backend::Backend;

use crate::shell::Shell;

#[test]
#[ignore = "needs a machine without an NPU"]
fn without_an_npu_each_command_says_so_and_exits_1() {
    assert!(!Backend::has_npu(), "this machine has an NPU");
    let shell = Shell::new();
    shell.expect(1, "run examples/fp8_matmul.tosa --device npu", &["no NPU"]);
    // These two print their findings although they fail.
    for arguments in [&["doctor"][..], &["selftest", "--device", "npu"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xdna-accel"));
        let output = command.args(arguments).current_dir(shell.path(".")).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stdout).contains("memlock"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("no NPU"));
    }
    let report = shell.json("xdna-selftest.json");
    assert_eq!((&report["version"], &report["passed"]), (&1.into(), &false.into()));
    assert_eq!(report["host"]["device"], "none");
}
