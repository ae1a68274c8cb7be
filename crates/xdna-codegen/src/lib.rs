//! MLIR in, AIE2P core ELF out. It depends on `xdna-isa` and `xdna-mlir-check` alone, and is the only
//! crate that links MLIR.
//!
//! `docs/kernels.md` lists the MLIR that it accepts, and `docs/back-end.md` describes its passes.
//!
//! ```
//! use xdna_codegen::{Codegen, Options};
//!
//! let mlir = r#"func.func @main() {
//!   %lock = arith.constant 48 : i32
//!   %one = arith.constant 1 : i32
//!   "aie.release"(%lock, %one) : (i32, i32) -> ()
//!   return
//! }"#;
//! let program = Codegen::new()?.compile(mlir, &Options::default())?;
//! assert!(program.assembly.contains("rel #0x30"));
//! # Ok::<(), xdna_codegen::Error>(())
//! ```

mod allocate;
mod check;
mod error;
mod import;
mod ir;
mod link;
mod machine;
mod mlir;
mod optimise;
mod passes;
mod schedule;
mod select;
mod sets;
mod target;

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

pub use error::Error;
use xdna_isa::Rules;

/// How to compile a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// One operation a bundle, empty delay slots, no pipelining, and BF16 products of 32 lanes. The results have the same bits.
    pub conservative: bool,
    /// Spills every value that can be spilled, to test the allocator.
    pub force_spills: bool,
    /// The lowest address of the stack, in the core's address space.
    pub stack_address: u32,
    /// The size of the stack. At most 2,048 bytes of it are used.
    pub stack_bytes: u32,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            conservative: false,
            force_spills: false,
            stack_address: 0x7_0000,
            stack_bytes: 1024,
        }
    }
}

/// A compiled core program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// An ELF executable that holds `text`.
    pub elf: Vec<u8>,
    /// The contents of program memory from address 0, which is the entry.
    pub text: Vec<u8>,
    /// One line for each bundle, with its address. `>` marks a branch target.
    pub assembly: String,
    /// The module after MLIR's canonicalisation.
    pub mlir: String,
    /// `@main`, and the functions that are really called.
    pub functions: Vec<FunctionReport>,
    /// The bytes that it uses at the top of the stack.
    pub stack_bytes: u32,
    /// The innermost loops.
    pub loops: Vec<LoopReport>,
}

/// The size of one function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionReport {
    /// Its name in the MLIR.
    pub name: String,
    /// Its code, with what is inlined into it.
    pub bytes: usize,
}

/// The schedule of one innermost loop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopReport {
    /// The function that holds it after inlining.
    pub function: String,
    /// The line of its `scf.for`.
    pub line: u32,
    /// The cycles from one trip to the next, after unrolling, if nothing stalls.
    pub interval: u32,
    /// How many trips are under way at once.
    pub stages: u32,
}

/// A compiler, which can be used for any number of programs. It stays on the thread that made it.
pub struct Codegen {
    context: mlir::Context,
}

impl Codegen {
    /// Sets up MLIR.
    pub fn new() -> Result<Codegen, Error> {
        Ok(Codegen { context: mlir::Context::new()? })
    }

    /// Compiles the module's `@main`. The same input always gives the same bytes, which have passed the hazard checker.
    pub fn compile(&self, mlir: &str, options: &Options) -> Result<Program, Error> {
        let (module, mlir) = self.context.canonicalise(mlir, true)?;
        let passes::Compiled { routines, loops, stack_bytes } =
            passes::compile(&module, "main", options)?;
        let bytes = routines.iter().map(|routine| routine.bytes).sum();
        if bytes > xdna_isa::PROGRAM_BYTES {
            return Err(Error::TooLarge { bytes });
        }
        let (text, assembly) = link::encode(&routines)?;
        let rules = if options.conservative { Rules::Sequential } else { Rules::Strict };
        if let Some(hazard) = xdna_isa::check(&text, rules).first() {
            return Err(Error::Internal(format!(
                "at {:#x}: {}\n{assembly}",
                hazard.address, hazard.message
            )));
        }
        let (elf, functions) =
            (link::elf(&text, &routines)?, routines.iter().map(link::Routine::report).collect());
        Ok(Program { elf, text, assembly, mlir, functions, stack_bytes, loops })
    }

    /// The bytes of code that the `no_inline` function `name` takes, with the functions that it calls.
    ///
    /// The module needs no `@main`. The process remembers each answer.
    pub fn routine_bytes(&self, mlir: &str, name: &str, options: &Options) -> Result<usize, Error> {
        type Question = (String, String, Options);
        static ANSWERS: LazyLock<Mutex<HashMap<Question, usize>>> = LazyLock::new(Mutex::default);
        let answers = || ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        let question = (mlir.to_owned(), name.to_owned(), options.clone());
        if let Some(&bytes) = answers().get(&question) {
            return Ok(bytes);
        }
        let (module, _) = self.context.canonicalise(mlir, false)?;
        let bytes = passes::compile(&module, name, options)?
            .routines
            .iter()
            .map(|routine| routine.bytes)
            .sum();
        answers().insert(question, bytes);
        Ok(bytes)
    }
}
