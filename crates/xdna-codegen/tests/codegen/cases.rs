//! Runs each file of `cases/`. Its comments say what to expect:
//!
//! - `// error: TEXT`, on the line at fault: the error names that line and holds the text.
//! - `// listing: TEXT` and `// absent: TEXT`: the optimised listing has, or lacks, the text.
//! - `// interval: N`, on the line of an `scf.for`: the cycles of a trip.
//! - `// words at OFFSET: WORD...`: what every mode leaves in memory, in hexadecimal. At the start, each word of the
//!   first 4 KiB holds its own index.

use crate::harness::{MEMORY, compile, every_mode, optimised, run};

fn hexadecimal(text: &str) -> u32 {
    u32::from_str_radix(text, 16).unwrap()
}

fn holds(mlir: &str, line: u32, key: &str, value: &str) -> Result<(), String> {
    let program = compile(mlir, &optimised()).map_err(|error| error.to_string());
    let require =
        |holds: bool, found: &str| if holds { Ok(()) } else { Err(format!("found {found}")) };
    match (key, key.strip_prefix("words at ")) {
        ("error", _) => {
            let error = program.err().ok_or("it compiled")?;
            require(error.contains(&format!("line {line}:")) && error.contains(value), &error)
        }
        ("listing" | "absent", _) => program.and_then(|program| {
            require(program.assembly.contains(value) == (key == "listing"), &program.assembly)
        }),
        ("interval", _) => program.and_then(|program| {
            let found =
                program.loops.iter().find(|each| each.line == line).map(|each| each.interval);
            require(found == value.parse().ok(), &format!("{found:?}"))
        }),
        (_, Some(offset)) => every_mode().iter().try_for_each(|options| {
            let program = compile(mlir, options).map_err(|error| error.to_string())?;
            let bench =
                run(&program, &(0..1024u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>())?;
            let expected: Vec<u32> = value.split_whitespace().map(hexadecimal).collect();
            let bytes = bench.memory(MEMORY + hexadecimal(offset), 4 * expected.len());
            let found: Vec<u32> =
                bytes.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap())).collect();
            require(found == expected, &format!("{found:x?} with {options:?}"))
        }),
        _ => Err("no such expectation".into()),
    }
}

#[test]
fn every_case_meets_its_expectations() {
    let (mut failures, mut files) = (Vec::new(), 0);
    for entry in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/codegen/cases")).unwrap()
    {
        let path = entry.unwrap().path();
        let mlir = std::fs::read_to_string(&path).unwrap();
        let comments = mlir
            .lines()
            .zip(1..)
            .filter_map(|(text, line)| Some((text.split_once("// ")?.1.split_once(": ")?, line)));
        assert!(comments.clone().count() > 0, "{} expects nothing", path.display());
        for ((key, value), line) in comments {
            failures.extend(
                holds(&mlir, line, key, value)
                    .err()
                    .map(|reason| format!("{}:{line}: {reason}", path.display())),
            );
        }
        files += 1;
    }
    assert!(files > 0 && failures.is_empty(), "{}", failures.join("\n"));
}
