//! What a compilation gives back.

use std::rc::Rc;
use xdna_array::packing::Packing;

use xdna_array::artifact::{Artifact, Numerics};

use crate::passes::emit::Emitted;
use crate::stage::Stage;

/// An artifact, with what went into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// What a device loads.
    pub artifact: Artifact,
    /// The stages of all its commands, in order.
    pub stages: Vec<StageReport>,
    /// Each distinct core program.
    pub programs: Vec<CoreProgram>,
    /// The slots that take packed weights, and the form of each. A slot has the name of its codes.
    pub packings: Vec<(usize, Packing)>,
}

/// One pass of the array over some tensors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageReport {
    /// The operators fused in it, and its result. Names from the graph are escaped.
    pub name: String,
    /// The cores that work.
    pub cores: usize,
    /// Its place in [`Compiled::programs`].
    pub program: usize,
    /// The multiply-accumulates of its matrix product.
    pub macs: u64,
    /// The bytes that it reads from DDR, with scripts and padding.
    pub read_bytes: u64,
    /// The bytes that it writes to DDR.
    pub write_bytes: u64,
}

/// A core program at each step of its making.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CoreProgram {
    /// The module that the back end compiled.
    pub mlir: String,
    /// The assembly listing.
    pub assembly: String,
    /// The ELF file.
    pub elf: Vec<u8>,
    /// The program memory that it takes.
    pub code_bytes: usize,
}

impl StageReport {
    /// What its planner knows. [`Compiled::new`] adds the rest.
    pub(crate) fn of(stage: &Stage) -> Self {
        Self {
            name: stage.name.clone(),
            cores: stage.scripts.len(),
            program: 0,
            macs: stage.macs,
            read_bytes: 0,
            write_bytes: 0,
        }
    }
}

impl Compiled {
    pub(crate) fn new(
        emitted: Emitted,
        mut stages: Vec<StageReport>,
        numerics: Numerics,
        packings: Vec<(usize, Packing)>,
    ) -> Self {
        let mut distinct = Vec::new();
        for (stage, (program, ddr_bytes)) in stages.iter_mut().zip(&emitted.stages) {
            [stage.read_bytes, stage.write_bytes] = *ddr_bytes;
            let known = distinct.iter().position(|&other| Rc::ptr_eq(other, program));
            stage.program = known.unwrap_or_else(|| {
                distinct.push(program);
                distinct.len() - 1
            });
        }
        let programs = distinct.into_iter().map(|program| CoreProgram {
            mlir: program.code.mlir.clone(),
            assembly: program.code.assembly.clone(),
            elf: program.code.elf.clone(),
            code_bytes: program.code.text.len() - program.code.gap.len(),
        });
        let programs = programs.collect();
        Self { artifact: Artifact { numerics, ..emitted.artifact }, stages, programs, packings }
    }
}
