//! MLIR in, AIE2P core ELF out. It depends on `xdna-isa` and `xdna-mlir-check` alone, and is the only
//! crate that links MLIR.
//!
//! `docs/contributing/kernels.md` lists the MLIR that it accepts, and `docs/contributing/back-end.md` describes its passes.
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

use std::ops::Range;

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
    /// The part of `text` that holds nothing, between its own code and that of its shared objects.
    /// Without any, it is empty and at the end.
    pub gap: Range<usize>,
    /// One line for each bundle, with its address. `>` marks a branch target.
    pub assembly: String,
    /// The modules after MLIR's canonicalisation.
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
        self.link(mlir, &[], &[], options)
    }

    /// Compiles the public function `name` and what it calls, for any number of programs to [link](Self::link).
    pub fn compile_object(
        &self,
        mlir: &str,
        name: &str,
        options: &Options,
    ) -> Result<Object, Error> {
        let (module, mlir) = self.context.canonicalise(mlir)?;
        Ok(Object { compiled: passes::compile(&module, name, &[], options)?, mlir })
    }

    /// As [`compile`](Self::compile), for a module that declares the functions of `objects` and calls them.
    ///
    /// They must have had the same options, except that their stack may start higher. The `shared` ones go at the
    /// top of program memory, so programs that share the same list have the same bytes there.
    pub fn link(
        &self,
        mlir: &str,
        objects: &[&Object],
        shared: &[&Object],
        options: &Options,
    ) -> Result<Program, Error> {
        let (module, mut mlir) = self.context.canonicalise(mlir)?;
        let all = [shared, objects].concat();
        let externals: Vec<_> = all.iter().map(|object| &object.compiled).collect();
        let main = passes::compile(&module, "main", &externals, options)?;
        mlir.extend(all.iter().map(|object| object.mlir.as_str()));

        let (top_units, units) = externals.split_at(shared.len());
        let top = link::distinct(top_units.iter().flat_map(|unit| &unit.routines));
        let own = [&main].into_iter().chain(units.iter().copied()).flat_map(|unit| &unit.routines);
        let own = link::distinct(top.iter().copied().chain(own)).split_off(top.len());
        let [own_bytes, top_bytes] =
            [&own, &top].map(|some| some.iter().map(|routine| routine.bytes).sum::<usize>());
        if own_bytes + top_bytes > xdna_isa::PROGRAM_BYTES {
            return Err(Error::TooLarge { bytes: own_bytes + top_bytes });
        }
        let gap =
            own_bytes..if top.is_empty() { own_bytes } else { xdna_isa::PROGRAM_BYTES - top_bytes };
        let routines = [link::place(0, &own), link::place(gap.end, &top)].concat();
        let (text, assembly) = link::encode(&routines)?;
        let rules = if options.conservative { Rules::Sequential } else { Rules::Strict };
        if let Some(hazard) = xdna_isa::check(&text, rules).first() {
            return Err(Error::Internal(format!(
                "at {:#x}: {}\n{assembly}",
                hazard.address, hazard.message
            )));
        }
        let functions = routines.iter().map(|(_, routine)| routine.report()).collect();
        let loops = routines.iter().flat_map(|(_, routine)| routine.loops.clone()).collect();
        let (elf, stack_bytes) = (link::elf(&text, &routines)?, main.entry.stack_bytes);
        Ok(Program { elf, text, gap, assembly, mlir, functions, stack_bytes, loops })
    }
}

/// A function that is compiled, with those that it calls.
pub struct Object {
    compiled: passes::Compiled,
    mlir: String,
}

impl Object {
    /// The bytes of code that `objects` add to a program. A function that several call counts once.
    pub fn bytes<'a>(objects: impl IntoIterator<Item = &'a Object>) -> usize {
        let routines = objects.into_iter().flat_map(|object| &object.compiled.routines);
        link::distinct(routines).iter().map(|routine| routine.bytes).sum()
    }
}
