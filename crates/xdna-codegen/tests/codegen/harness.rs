//! Runs a program in each mode of the compiler.

use xdna_codegen::{Codegen, Options, Program};
use xdna_sim::core::{Bench, Stop};

/// Where the core's own memory starts.
pub const MEMORY: u32 = 0x7_0000;

thread_local! {
    pub static CODEGEN: Codegen = Codegen::new().unwrap();
}

pub fn optimised() -> Options {
    Options { stack_address: 0x7_f800, stack_bytes: 2048, ..Options::default() }
}

pub fn every_mode() -> [Options; 3] {
    [
        optimised(),
        Options { conservative: true, ..optimised() },
        Options { force_spills: true, ..optimised() },
    ]
}

pub fn compile(mlir: &str, options: &Options) -> Result<Program, xdna_codegen::Error> {
    CODEGEN.with(|codegen| codegen.compile(mlir, options))
}

/// Runs `program` to its end, with `memory` at the start of the core's own.
pub fn run(program: &Program, memory: &[u8]) -> Result<Bench, String> {
    let mut bench = Bench::new(&program.text);
    bench.set_memory(MEMORY, memory);
    match bench.run(10_000_000) {
        Ok(Stop::Done) => Ok(bench),
        Ok(stop) => Err(format!("stopped at {stop:?}")),
        Err(fault) => Err(fault.to_string()),
    }
}
