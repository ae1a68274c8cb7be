//! Commands under a cap on memory, and files near their limits of size.

use std::fs::File;

use xdna_array::artifact::MAX_FILE_BYTES;
use xdna_graph::DType::{Bf16, Fp32};
use xdna_graph::Value;

use crate::graphs::graph;
use crate::shell::Shell;

#[test]
fn under_any_cap_a_command_works_or_says_that_memory_ran_out() {
    let mut shell = Shell::new();
    let model = graph([(Bf16, &[1, 1, 1024])], |graph, [x]| {
        let weights = graph.constant("w", Value::from_bits(Bf16, &[1, 1024, 4096], |_| 0x3c00));
        graph.matmul(x, weights, Fp32)
    });
    shell.write("g.tosa", model.to_tosa());
    for command in ["check g.tosa", "compile g.tosa -o g.xdna", "run g.tosa --device sim"] {
        // Caps rise until one is enough, so the memory runs out at many places on the way.
        let mut mebibytes = 10;
        loop {
            shell.prelude = format!("ulimit -c 0 && ulimit -d {}", mebibytes << 10).leak();
            let (status, said) = shell.run(command);
            if status == Some(0) {
                break;
            }
            let last = said.lines().last().unwrap_or_default();
            let is_refusal = last.starts_with("error: ") && last.contains("memory");
            assert!(status == Some(1) && is_refusal, "{command}, {mebibytes} MiB: {said}");
            assert!(mebibytes < 1000, "{command} never has enough");
            mebibytes += mebibytes / 3;
        }
        assert!(mebibytes > 10, "{command} never ran out");
    }
    assert_eq!(shell.list("."), ["examples", "g.tosa", "g.xdna"]);
}

#[test]
fn an_artifact_may_be_larger_than_a_graph() {
    let mut shell = Shell::new();
    shell.expect(0, "compile examples/fp8_matmul.tosa -o g.xdna", &[]);
    let grow = |bytes| File::options().write(true).open(shell.path("g.xdna"))?.set_len(bytes);
    grow(MAX_FILE_BYTES + 1).unwrap();
    for command in ["run g.xdna --device sim", "inspect g.xdna"] {
        shell.expect(1, command, &[&format!("limit of {MAX_FILE_BYTES} bytes")]);
    }
    // A file at the limit gets as far as being read, which the cap keeps quick.
    grow(MAX_FILE_BYTES).unwrap();
    shell.prelude = "ulimit -v 1000000";
    shell.expect(1, "run g.xdna --device sim", &["out of memory", "`ulimit -v` allows"]);
}
