//! Conversions between lane types. The values of the control registers are documented in llvm-aie's `aie2p` headers.

use xdna_isa::RegFile::{self, Bm, Cm, Dm, Ex, S, W, X, Y};
use xdna_isa::{Op, Reg};

use super::builder::Builder;
use super::{Expression, shape_of};
use crate::ir::Field::{Arg, Fixed, Result};
use crate::ir::{Shape, Template, Value};
use crate::mlir::syntax::{Element, Operation};
use crate::target::{Opcode, PACK_SIGN, SRS_SIGN, UNPACK_SIGN, UPS_SIGN};

const NEAREST_EVEN: i64 = 12;
const ROUNDINGS: [i64; 10] = [0, 1, 2, 3, 8, 9, 10, 11, 12, 13];
const SATURATIONS: [i64; 3] = [0, 1, 3];

/// The value of an attribute, if it is one of the `known` codes.
fn code(op: &Operation, name: &str, default: i64, known: &[i64]) -> Option<i32> {
    let code = op.integer(name).unwrap_or(default);
    known.contains(&code).then_some(code as i32)
}

/// The control register and the value that an operation's `rounding` asks for.
pub(super) fn rounding(op: &Operation, default: i64) -> Option<(Reg, i32)> {
    Some((Reg::CR_RND, code(op, "rounding", default, &ROUNDINGS)?))
}

/// The instruction of a conversion.
fn instruction(expression: &Expression) -> Option<Op> {
    let (from, to) = (expression.input(0).element(), expression.ty.element());
    let integers = !from.float && !to.float && expression.input(0).lanes() == expression.ty.lanes();
    let widens = |narrow: Element, wide: Element| {
        integers && wide.bits >= 32 && [2, 4].contains(&(wide.bits / narrow.bits))
    };
    let doubles = |narrow: Element, wide: Element| match expression.op.has("nibbles") {
        true => narrow.bits == 8 && wide.bits == 8,
        false => integers && narrow.bits == 8 && wide.bits == 16,
    };
    Some(match expression.name() {
        "arith.extf" => Op::Widen,
        "arith.truncf" | "aie.narrow" if (from, to) == (Element::F32, Element::BF16) => Op::Narrow,
        "aie.ups" | "arith.extsi" | "arith.extui" if widens(from, to) => Op::Upshift,
        "aie.srs" | "arith.trunci" if widens(to, from) => Op::ShiftRound,
        "aie.unpack" | "arith.extsi" | "arith.extui" if doubles(from, to) => Op::VUnpack,
        "aie.pack" | "arith.trunci" if doubles(to, from) => Op::VPack,
        "aie.floor" if from == Element::BF16 && to.bits == 32 => Op::VFloor,
        "aie.to_bfp" if from == Element::F32 => Op::ToBlockFloat,
        _ => return None,
    })
}

impl Builder {
    pub(super) fn convert(&mut self, expression: &Expression) -> Option<Value> {
        let (from, op) = (expression.width(0)?, instruction(expression)?);
        let nearest = expression.name() == "arith.truncf";
        if nearest && expression.op.integer("roundingmode").is_some_and(|mode| mode != 0) {
            return None;
        }
        let rounding = rounding(expression.op, if nearest { NEAREST_EVEN } else { 0 })?;
        let saturation = (Reg::CR_SAT, code(expression.op, "saturation", 0, &SATURATIONS)?);
        if op == Op::ToBlockFloat {
            let mut template =
                Template::new(Opcode { block: 8, ..op.into() }, &[Result(Ex), Arg(Dm)]);
            template.modes.push(rounding);
            return (from == 2048).then(|| self.instr(template, expression.args, Shape::Block));
        }

        let Shape::Vector(to) = shape_of(expression.ty)? else { return None };
        let widens = matches!(op, Op::Widen | Op::Upshift | Op::VUnpack | Op::VFloor);
        let (narrow, wide) = if widens { (from, to) } else { (to, from) };
        let factor = wide / narrow;
        let shifts = matches!(op, Op::Upshift | Op::ShiftRound);
        if factor != 2 && !(shifts && factor == 4) {
            return None;
        }
        let count = narrow.div_ceil(if op == Op::VFloor { 256 } else { 512 });
        let narrow_file = if narrow / count == 512 { X } else { W };
        let wide_file = wide_file(op, u32::from(narrow_file.bits()) * factor);
        let (result, source) =
            if widens { (wide_file, narrow_file) } else { (narrow_file, wide_file) };
        let opcode = Opcode { factor: if shifts { factor as u8 } else { 0 }, ..op.into() };
        let mut template = Template::new(opcode, &[Result(result), Arg(source)]);

        let mut shift = None;
        if shifts || op == Op::VFloor {
            template.fields.push(Arg(S));
            shift = Some(if expression.args.len() > 1 { expression.word(1)? } else { self.int(0) });
        }
        let long_lanes =
            i32::from(expression.ty.element().bits.max(expression.input(0).element().bits) == 64);
        let whole_bytes = i32::from(!expression.op.has("nibbles"));
        let (signs, modes) = match op {
            Op::Upshift => (Some(UPS_SIGN), vec![(Reg::CR_UPS_MODE, long_lanes), saturation]),
            Op::ShiftRound => {
                (Some(SRS_SIGN), vec![(Reg::CR_SRS_MODE, long_lanes), rounding, saturation])
            }
            Op::VUnpack => (Some(UNPACK_SIGN), vec![(Reg::CR_UNPACK_SIZE, whole_bytes)]),
            Op::VPack => (Some(PACK_SIGN), vec![(Reg::CR_PACK_SIZE, whole_bytes), saturation]),
            Op::Narrow => (None, vec![rounding]),
            _ => (None, Vec::new()),
        };
        let signed = !expression.op.has("unsigned") && expression.name() != "arith.extui";
        template.fields.extend(signs.map(|signs| Fixed(signs[usize::from(signed)])));
        template.modes = modes;
        Some(self.in_parts(&expression.args[..1], count, |this, part| {
            this.instr(
                template.clone(),
                &[part, shift.as_slice()].concat(),
                Shape::Vector(to / count),
            )
        }))
    }
}

fn wide_file(op: Op, bits: u32) -> RegFile {
    match (op, bits) {
        (Op::VUnpack | Op::VPack | Op::VFloor, 512) => X,
        (Op::VUnpack | Op::VPack, _) => Y,
        (_, 512) => Bm,
        (_, 1024) => Cm,
        _ => Dm,
    }
}
