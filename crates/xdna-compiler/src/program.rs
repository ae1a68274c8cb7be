//! Core programs: the script interpreter, linked with the routines that some stages call.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xdna_array::PROGRAM_BYTES;
use xdna_codegen::{Codegen, Object};

use crate::core_memory::{STACK, STACK_BYTES};
use crate::error::{Error, Result};
use crate::routines::{Routine, library};
use crate::script::FIRST_ROUTINE;

/// A bound on the interpreter's code, and on what each routine adds to it.
const INTERPRETER_BYTES: usize = 736;
const CASE_BYTES: usize = 16;
/// The stack that routines leave to the interpreter.
const INTERPRETER_STACK_BYTES: u32 = 64;
/// Pipelining takes most of the time of compiling, so only this many generated loops of a graph get
/// it. That is several program memories' worth.
const PIPELINED_LOOPS: usize = 48;

pub(crate) type Routines = BTreeSet<Routine>;

/// What every program has if its scripts come in pages.
pub(crate) fn common_routines() -> Routines {
    ["pass", crate::script::LOAD_PAGE].map(Into::into).into()
}

/// A compiled core program.
pub(crate) struct Program {
    /// In the order of their opcodes.
    pub routines: Vec<Routine>,
    pub code: xdna_codegen::Program,
}

/// Compiles each routine once, and links each distinct program once.
pub(crate) struct Programs {
    codegen: Codegen,
    options: xdna_codegen::Options,
    objects: BTreeMap<Routine, Object>,
    /// How many more generated loops may be pipelined.
    pipelined: usize,
    linked: BTreeMap<[Routines; 2], Rc<Program>>,
}

impl Programs {
    pub fn new(conservative: bool) -> Result<Self> {
        let mut options = xdna_codegen::Options::default();
        (options.stack_address, options.stack_bytes) = (STACK, STACK_BYTES);
        options.conservative = conservative;
        let (objects, linked, pipelined) = (BTreeMap::new(), BTreeMap::new(), PIPELINED_LOOPS);
        Ok(Self { codegen: Codegen::new().map_err(internal)?, options, objects, pipelined, linked })
    }

    /// For tests that share one among many graphs.
    #[cfg(test)]
    pub fn unlimited(conservative: bool) -> Self {
        Self { pipelined: usize::MAX, ..Self::new(conservative).unwrap() }
    }

    /// The program with these routines, which must [fit](Self::fit). Those that are `shared` have the
    /// same bytes at the same addresses in every program that shares them.
    pub fn link(&mut self, routines: &Routines, shared: &Routines) -> Result<Rc<Program>> {
        let parts = [routines - shared, shared.clone()];
        if let Some(known) = self.linked.get(&parts) {
            return Ok(known.clone());
        }
        routines.iter().try_for_each(|routine| self.compile_routine(routine))?;
        let [own, shared] =
            parts.each_ref().map(|part| Vec::from_iter(part.iter().map(|one| &self.objects[one])));
        let code = self.codegen.link(&interpreter(routines), &own, &shared, &self.options);
        let code = code.map_err(internal)?;
        let program = Rc::new(Program { routines: routines.iter().cloned().collect(), code });
        self.linked.insert(parts, program.clone());
        Ok(program)
    }

    /// Whether these routines fit one program.
    pub fn fit(&mut self, routines: &Routines) -> Result<bool> {
        Ok(INTERPRETER_BYTES + self.bytes(routines)? <= PROGRAM_BYTES as usize)
    }

    /// Whether one stage's routines fit beside those that `segment` may add to any program.
    pub fn fit_a_stage(&mut self, routines: &Routines) -> Result<bool> {
        self.fit(&(routines | &common_routines()))
    }

    /// The program memory that these routines take beside the interpreter.
    pub fn bytes(&mut self, routines: &Routines) -> Result<usize> {
        routines.iter().try_for_each(|routine| self.compile_routine(routine))?;
        let objects = routines.iter().map(|routine| &self.objects[routine]);
        Ok(Object::bytes(objects) + routines.len() * CASE_BYTES)
    }

    /// Makes `routines` fit one program by compiling loops of `order` again without pipelining, as
    /// few as it takes. If that cannot be done, nothing changes.
    pub fn shrink(&mut self, routines: &Routines, order: &[Routine]) -> Result<()> {
        let mut replaced = Vec::new();
        for routine in order.iter().filter(|routine| routine.is_generated()) {
            if self.fit(routines)? {
                break;
            }
            let plain = self.object(routine, false)?;
            replaced.extend(
                self.objects.insert(routine.clone(), plain).map(|old| (routine.clone(), old)),
            );
        }
        if !self.fit(routines)? {
            self.objects.extend(replaced);
        }
        Ok(())
    }

    fn compile_routine(&mut self, routine: &Routine) -> Result<()> {
        if !self.objects.contains_key(routine) {
            let object = self.object(routine, self.pipelined > 0)?;
            self.pipelined = self.pipelined.saturating_sub(routine.is_generated().into());
            self.objects.insert(routine.clone(), object);
        }
        Ok(())
    }

    fn object(&self, routine: &Routine, is_pipelined: bool) -> Result<Object> {
        let mut options = self.options.clone();
        options.stack_address += INTERPRETER_STACK_BYTES;
        options.stack_bytes -= INTERPRETER_STACK_BYTES;
        let object =
            self.codegen.compile_object(&routine.source(is_pipelined), &routine.entry(), &options);
        object.map_err(|error| Error::Internal(format!("@{routine}: {error}")))
    }
}

fn internal(error: xdna_codegen::Error) -> Error {
    Error::Internal(error.to_string())
}

/// The module of the interpreter's loop, with a case and a declaration for each routine.
fn interpreter(routines: &Routines) -> String {
    let (mut cases, mut declarations) = (String::new(), String::new());
    for (opcode, entry) in (FIRST_ROUTINE..).zip(routines.iter().map(Routine::entry)) {
        cases += &CASE.replace("OPCODE", &opcode.to_string()).replace("ROUTINE", &entry);
        declarations += &format!("func.func private @{entry}(i32)\n");
    }
    library::module(&(declarations + &MAIN.replace(CASE_MARK, &cases)))
}

const MAIN: &str = include_str!("../../../kernels/main.mlir");
const CASE_MARK: &str = "    // The compiler adds a case here for each routine.\n";
const CASE: &str = "    case OPCODE {
      func.call @ROUTINE(%args) : (i32) -> ()
      scf.yield
    }
";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_takes_no_more_than_was_foretold() {
        let idle = |number| Routine::generated(&format!("idle{number}"), "", "");
        for (conservative, count) in
            [0, 1, 2, 3, 60].into_iter().flat_map(|n| [(false, n), (true, n)])
        {
            let mut programs = Programs::new(conservative).unwrap();
            // The product leaves the interpreter no register.
            let routines = (1..count)
                .map(idle)
                .chain((count > 0).then(|| "held_product_fp8".into()))
                .collect();
            let bytes = programs.link(&routines, &Routines::new()).unwrap().code.text.len();
            let bound = INTERPRETER_BYTES + programs.bytes(&routines).unwrap();
            assert!(bytes <= bound, "{count} routines take {bytes} bytes, not {bound}");
        }
    }
}
