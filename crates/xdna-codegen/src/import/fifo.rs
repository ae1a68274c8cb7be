//! The FIFOs, which move what does not lie on whole lines of memory, as BFP16 operands do not.
//!
//! Each has a pointer and a position that only it can use, so those are fixed registers, which the
//! allocator leaves alone in a function that names them.

use xdna_isa::RegFile::{self, Dm, Ex, P, R, X};
use xdna_isa::{Op, Reg};

use super::convert::rounding;
use super::{Binding, Importer, shape_of};
use crate::Error;
use crate::ir::Field::{self, Arg, Fixed, Imm};
use crate::ir::{Access, Kind, Node, Shape, Template, Value};
use crate::mlir::syntax::{Element, Operation};
use crate::target::Opcode;

/// FIFOs 0 and 1 load.
const STORE_FIFO: u8 = 2;
const FIRST_POSITION: u8 = 24;
const LINE_BYTES: u8 = 64;
const OPERAND_BYTES: u8 = 72;

/// The pointer, the FIFO and the position, as instructions list them.
fn state(fifo: u8) -> [Field; 3] {
    [(P, fifo), (RegFile::Fifo, fifo), (R, FIRST_POSITION + fifo)]
        .map(|(file, index)| Fixed(Reg::new(file, index)))
}

impl Importer<'_> {
    /// Any operation of a FIFO. Its last operand is the buffer.
    pub(super) fn fifo(&mut self, op: &Operation, args: &[Binding]) -> Result<Vec<Binding>, Error> {
        let store = matches!(op.name.as_str(), "aie.start_pushes" | "aie.push" | "aie.flush");
        let load_fifo = op.integer("fifo").filter(|fifo| (0..STORE_FIFO.into()).contains(fifo));
        let fifo = if store { Some(STORE_FIFO) } else { load_fifo.map(|fifo| fifo as u8) };
        let state = state(fifo.ok_or_else(|| op.refuse("`fifo` must be 0 or 1"))?);
        let buffer = args[args.len() - 1];
        let access = |op: Op, bytes, data: &[Field]| Template {
            access: Some(Access { buffer: buffer.buffer, offset: 0, store }),
            ..Template::new(Opcode { bytes, ..op.into() }, &[data, &state].concat())
        };
        // An address that is also its own step is never taken to move along with another.
        let (address, mut results) = ([buffer.value; 2], Vec::new());
        match op.name.as_str() {
            "aie.fill" => self.effect(access(Op::FifoFill, LINE_BYTES, &[]), &address, &[]),
            "aie.flush" => {
                self.effect(access(Op::FifoFlushConvert, LINE_BYTES, &[]), &address, &[])
            }
            "aie.pop" => {
                let (shape, file, bytes) = match shape_of(op.results[0].ty) {
                    Some(shape @ Shape::Block) => (shape, Ex, OPERAND_BYTES),
                    Some(shape @ Shape::Vector(512)) => (shape, X, LINE_BYTES),
                    _ => return Err(op.refuse("its result must have 64 or 72 bytes")),
                };
                results.push(self.build.fresh(shape));
                let pop = access(Op::FifoPop, bytes, &[Field::Result(file)]);
                self.effect(pop, &address, &results);
            }
            "aie.push" => {
                let ty = op.operands[0].ty;
                let is_whole = ty.element() == Element::F32 && ty.bits() == u32::from(Dm.bits());
                op.require(is_whole, "it takes `vector<64xf32>`")?;
                let mut push = access(Op::FifoPushConvert, OPERAND_BYTES, &[Arg(Dm)]);
                push.opcode.block = 8;
                push.modes.push(rounding(op, 0).ok_or_else(|| op.refuse("no such `rounding`"))?);
                self.effect(push, &[&[args[0].value], &address[..]].concat(), &[]);
            }
            _ => {
                self.effect(Template::new(Op::Move, &[state[0], Arg(R)]), &[buffer.value], &[]);
                self.effect(Template::new(Op::Move, &[state[2], Imm(0)]), &[], &[]);
            }
        }
        Ok(results.into_iter().map(Binding::from).collect())
    }

    fn effect(&mut self, template: Template, args: &[Value], results: &[Value]) {
        let (kind, args, results) = (Kind::Instr(template), args.to_vec(), results.to_vec());
        self.build.push(Node { kind, args, results, blocks: Vec::new() });
    }
}
