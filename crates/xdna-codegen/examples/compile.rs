//! Compiles the MLIR files on the command line as one module, and prints the listing, the sizes and the loops.
//!
//! `--conservative` and `--force-spills` set those options.

use std::time::Instant;

use xdna_codegen::{Codegen, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut mlir, mut options) = (String::new(), Options::default());
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--conservative" => options.conservative = true,
            "--force-spills" => options.force_spills = true,
            path => mlir += &std::fs::read_to_string(path)?,
        }
    }
    let start = Instant::now();
    let program = Codegen::new()?
        .compile(&mlir, &options)
        .inspect_err(|error| eprintln!("{error}"))
        .map_err(|_| "refused")?;
    let elapsed = start.elapsed();
    print!("{}", program.assembly);
    for function in &program.functions {
        println!("// @{}: {} bytes", function.name, function.bytes);
        for each in program.loops.iter().filter(|each| each.function == function.name) {
            println!(
                "//   line {}: {} cycles a trip, {} stages",
                each.line, each.interval, each.stages
            );
        }
    }
    println!("// {} bytes, {} of stack, in {elapsed:.1?}", program.text.len(), program.stack_bytes);
    Ok(())
}
