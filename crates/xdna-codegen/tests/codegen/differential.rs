//! Every mode of the compiler must agree with the host on random programs.

use xdna_codegen::Error;

use crate::generator::{MEMORY_BYTES, generate};
use crate::harness::{MEMORY, compile, every_mode, run};

/// `XDNA_CODEGEN_SEEDS=FIRST..END` runs other seeds.
fn seeds() -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("XDNA_CODEGEN_SEEDS") else { return 0..60 };
    let (first, end) = range.split_once("..").expect("a range");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_programs_match_the_host_in_every_mode() {
    let (mut ran, mut pipelined, mut failures) = (0, 0, Vec::new());
    for seed in seeds() {
        let mut memory = vec![0; MEMORY_BYTES];
        fastrand::Rng::with_seed(seed).fill(&mut memory);
        let (mlir, expected) = generate(seed, &memory);
        for options in every_mode() {
            let outcome = match compile(&mlir, &options) {
                Err(Error::TooLarge { .. } | Error::Stack { .. }) => continue,
                outcome => outcome.map_err(|error| error.to_string()),
            };
            let outcome = outcome.and_then(|program| {
                pipelined += program.loops.iter().filter(|each| each.stages > 1).count();
                let same = run(&program, &memory)?.memory(MEMORY, MEMORY_BYTES) == expected;
                if same { Ok(()) } else { Err("wrong result".into()) }
            });
            ran += 1;
            if let Err(reason) = outcome {
                let path = format!("{}/seed-{seed}.mlir", env!("CARGO_TARGET_TMPDIR"));
                std::fs::write(&path, &mlir).unwrap();
                failures
                    .push(format!("{path}, {options:?}: {}", reason.lines().next().unwrap_or("")));
            }
        }
    }
    assert!(failures.is_empty(), "{} of {ran} failed:\n{}", failures.len(), failures.join("\n"));
    let count = seeds().count();
    assert!(
        10 * ran >= 27 * count && 2 * pipelined >= count,
        "only {ran} runs and {pipelined} pipelined loops"
    );
}
