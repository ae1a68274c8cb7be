//! Core programs: the script interpreter, with the routines that some stages call.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xdna_array::PROGRAM_BYTES;
use xdna_codegen::Codegen;

use crate::core_memory::{STACK, STACK_BYTES};
use crate::error::{Error, Result};
use crate::routines::{Routine, library};
use crate::script::FIRST_ROUTINE;

pub(crate) type Routines = BTreeSet<Routine>;

/// A compiled core program.
pub(crate) struct Program {
    /// In the order of their opcodes.
    pub routines: Vec<Routine>,
    pub code: xdna_codegen::Program,
}

/// Compiles each distinct program once.
pub(crate) struct Programs {
    codegen: Codegen,
    options: xdna_codegen::Options,
    /// `None` for routines that do not fit together.
    compiled: BTreeMap<Routines, Option<Rc<Program>>>,
}

impl Programs {
    pub fn new(conservative: bool) -> Result<Self> {
        let mut options = xdna_codegen::Options::default();
        (options.stack_address, options.stack_bytes) = (STACK, STACK_BYTES);
        options.conservative = conservative;
        Ok(Self { codegen: Codegen::new().map_err(internal)?, options, compiled: BTreeMap::new() })
    }

    /// The program with these routines, unless it is too large for program memory.
    pub fn compile(&mut self, routines: &Routines) -> Result<Option<Rc<Program>>> {
        if let Some(known) = self.compiled.get(routines) {
            return Ok(known.clone());
        }
        let program = match self.codegen.compile(&source(routines), &self.options) {
            Ok(code) => {
                Some(Rc::new(Program { routines: routines.iter().cloned().collect(), code }))
            }
            Err(xdna_codegen::Error::TooLarge { .. }) => None,
            Err(error) => return Err(internal(error)),
        };
        self.compiled.insert(routines.clone(), program.clone());
        Ok(program)
    }

    /// Whether these routines fit one program, judged by their sizes when compiled apart.
    pub fn fit(&mut self, routines: &Routines) -> Result<bool> {
        /// Room for what differs when they are compiled together.
        const MARGIN: usize = 512;
        let mut size = |routines: &[&Routine]| -> Result<usize> {
            let program =
                self.compile(&routines.iter().copied().cloned().chain(["pass".into()]).collect())?;
            Ok(program.map_or(usize::MAX >> 16, |program| program.code.text.len()))
        };
        let interpreter = size(&[])?;
        let mut total = interpreter + MARGIN;
        for routine in routines {
            total += size(&[routine])?.saturating_sub(interpreter);
        }
        Ok(total <= PROGRAM_BYTES as usize)
    }
}

fn internal(error: xdna_codegen::Error) -> Error {
    Error::Internal(error.to_string())
}

/// The whole MLIR module: the interpreter's loop with a case for each routine, and all it calls.
fn source(routines: &Routines) -> String {
    let mut cases = String::new();
    for (opcode, routine) in (FIRST_ROUTINE..).zip(routines) {
        cases += &CASE.replace("OPCODE", &opcode.to_string()).replace("ROUTINE", &routine.entry());
    }
    let entries: String = routines.iter().map(Routine::source).collect();
    library::module(&(entries + &MAIN.replace(CASE_MARK, &cases)))
}

const MAIN: &str = include_str!("../../../kernels/main.mlir");
const CASE_MARK: &str = "    // The compiler adds a case here for each routine.\n";
const CASE: &str = "    case OPCODE {
      func.call @ROUTINE(%args) : (i32) -> ()
      scf.yield %next, %frame : i32, i32
    }
";
