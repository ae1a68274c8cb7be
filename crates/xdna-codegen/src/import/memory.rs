//! Buffers, loads, stores and locks.

use xdna_isa::{Op, RegFile};

use super::{Binding, Importer, shape_of};
use crate::Error;
use crate::ir::Field::{self, Arg, Imm};
use crate::ir::{Access, Buffer, Kind, Node, Shape, Template, Value};
use crate::mlir::syntax::{Operation, Type};
use crate::target::Opcode;

/// The most bits that one instruction moves.
const WIDEST: u32 = 512;

impl Importer<'_> {
    pub(super) fn buffer(&mut self, op: &Operation, address: Value) -> Result<Binding, Error> {
        op.require(
            matches!(op.operands[0].ty, Type::Scalar(lane) if lane.bits == 32),
            "the address must be `i32` or `index`",
        )?;
        let bank = op.integer("bank");
        op.require(bank.is_none_or(|bank| (0..16).contains(&bank)), "`bank` must be below 16")?;
        self.buffers += 1;
        Ok(Binding {
            value: address,
            buffer: Some(Buffer { id: self.buffers, bank: bank.map(|bank| bank as u8) }),
        })
    }

    pub(super) fn load(&mut self, op: &Operation, args: &[Binding]) -> Result<Value, Error> {
        let ty = op.results[0].ty;
        let (count, shape) = pieces(op, ty)?;
        let parts: Vec<Value> = (0..count).map(|_| self.build.fresh(shape)).collect();
        for (&part, at) in parts.iter().zip(0..) {
            self.access(op, args, ty, at, part, false);
        }
        Ok(self.build.concat(&parts))
    }

    pub(super) fn store(&mut self, op: &Operation, args: &[Binding]) -> Result<(), Error> {
        let ty = op.operands[0].ty;
        let (count, shape) = pieces(op, ty)?;
        for at in 0..count {
            let part = self.build.part(args[0].value, at * WIDEST, shape.bits());
            self.access(op, &args[1..], ty, at, part, true);
        }
        Ok(())
    }

    /// Moves piece `at` of a value of type `ty`. `place` is the memref and the index.
    fn access(
        &mut self,
        op: &Operation,
        place: &[Binding],
        ty: Type,
        at: u32,
        data: Value,
        store: bool,
    ) {
        let build = &mut self.build;
        let element_bytes = op.operands[usize::from(store)].ty.element().bits as i32 / 8;
        let (base, offset) = build
            .split(build.linear(place[0].value).plus(&build.linear(place[1].value), element_bytes));
        let bits = ty.bits().min(WIDEST);
        let file = match bits {
            ..=32 => RegFile::R,
            WIDEST => RegFile::X,
            _ => RegFile::W,
        };
        let (opcode, field) =
            if store { (Op::Store, Arg(file)) } else { (Op::Load, Field::Result(file)) };
        let mut template =
            Template::new(Opcode { bytes: (bits / 8) as u8, ..opcode.into() }, &[field]);
        template.access = Some(Access {
            buffer: place[0].buffer,
            offset: offset.wrapping_add((at * WIDEST / 8) as i32),
            store,
        });
        let step = build.int(0);
        let (args, results) = if store {
            (vec![data, base, step], Vec::new())
        } else {
            (vec![base, step], vec![data])
        };
        build.push(Node { kind: Kind::Instr(template), args, results, blocks: Vec::new() });
    }

    pub(super) fn signal(&mut self, op: &Operation, args: &[Value]) -> Result<(), Error> {
        let words = op
            .operands
            .iter()
            .all(|operand| matches!(operand.ty, Type::Scalar(lane) if lane.bits == 32));
        op.require(words, "its operands must be `i32` or `index`")?;
        let request = if op.name == "aie.acquire" { Op::Acquire } else { Op::Release };
        let (template, args) =
            match (op.name.as_str(), args.first().and_then(|&lock| self.build.values.int(lock))) {
                ("aie.done", _) => (Template::new(Op::Done, &[]), args),
                ("aie.event", _) => {
                    let id = op
                        .integer("id")
                        .filter(|id| (0..2).contains(id))
                        .ok_or_else(|| op.refuse("`id` must be 0 or 1"))?;
                    (Template::new(Op::Event, &[Imm(id as i32)]), args)
                }
                (_, Some(lock)) => {
                    op.require((0..64).contains(&lock), "a lock's number must be below 64")?;
                    (Template::new(request, &[Imm(lock), Arg(RegFile::R)]), &args[1..])
                }
                (_, None) => (Template::new(request, &[Arg(RegFile::R); 2]), args),
            };
        self.build.push(Node {
            kind: Kind::Instr(template),
            args: args.to_vec(),
            results: Vec::new(),
            blocks: Vec::new(),
        });
        Ok(())
    }
}

/// How many instructions move a value of type `ty`, and what each moves.
fn pieces(op: &Operation, ty: Type) -> Result<(u32, Shape), Error> {
    match shape_of(ty) {
        Some(Shape::Vector(bits)) => Ok((bits.div_ceil(WIDEST), Shape::Vector(bits.min(WIDEST)))),
        Some(Shape::Scalar) if ty.element().bits >= 8 => Ok((1, Shape::Scalar)),
        _ => Err(op.refuse("no instruction moves this type")),
    }
}
