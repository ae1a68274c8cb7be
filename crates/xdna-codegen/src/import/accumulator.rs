//! The multiplier and the accumulators' adder.

use xdna_isa::Op;
use xdna_isa::RegFile::{Dm, Ex, R, X, Y};

use super::builder::Builder;
use super::{Expression, shape_of};
use crate::ir::Field::{Arg, Result};
use crate::ir::{Shape, Template, Value};
use crate::mlir::syntax::Element;
use crate::target::Opcode;

/// The configuration word of FP32 lanes (documented: `aie2p_vmult.h` of llvm-aie).
const FLOAT_MODE: i32 = 60;

/// Name, instruction, accumulator operands and multiplied operands. The `aie` operations then take a mode.
const OPERATIONS: [(&str, Op, usize, usize); 12] = [
    ("aie.mul", Op::AccMul, 0, 2),
    ("aie.negmul", Op::AccNegMul, 0, 2),
    ("aie.mac", Op::AccMac, 1, 2),
    ("aie.msc", Op::AccMsc, 1, 2),
    ("aie.addmac", Op::AccAddMac, 2, 2),
    ("aie.addmsc", Op::AccAddMsc, 2, 2),
    ("aie.acc_add", Op::AccAdd, 2, 0),
    ("aie.acc_sub", Op::AccSub, 2, 0),
    ("aie.acc_neg", Op::AccNeg, 1, 0),
    ("arith.addf", Op::AccAdd, 2, 0),
    ("arith.subf", Op::AccSub, 2, 0),
    ("arith.negf", Op::AccNeg, 1, 0),
];

impl Builder {
    pub(super) fn accumulate(&mut self, expression: &Expression) -> Option<Value> {
        let &(_, op, sums, factors) = OPERATIONS.iter().find(|row| row.0 == expression.name())?;
        let (lane, count) = (expression.ty.element(), sums + factors);
        let shape =
            shape_of(expression.ty).filter(|shape| lane.bits >= 32 && shape.bits() >= 512)?;
        let mode = if expression.args.len() > count {
            expression.word(count)?
        } else {
            self.int(FLOAT_MODE)
        };
        let mut fields = vec![Result(Dm)];
        for at in 0..count {
            fields.push(Arg(match shape_of(expression.input(at))? {
                given if at < sums => (given == shape).then_some(Dm)?,
                Shape::Vector(..=512) => X,
                Shape::Vector(1024) => Y,
                Shape::Block => Ex,
                _ => return None,
            }));
        }
        let float = lane == Element::F32;
        let mixed = factors > 0 && fields[count - 1] != fields[count];
        if float && mixed || !float && fields.contains(&Arg(Ex)) {
            return None;
        }
        fields.push(Arg(R));
        let args = [&expression.args[..count], &[mode]].concat();
        Some(self.instr(Template::new(Opcode { float, ..op.into() }, &fields), &args, shape))
    }
}
