//! Operations of the move slot: on each lane, and between lanes.

use xdna_isa::Op;
use xdna_isa::RegFile::{self, L, R, X};

use super::builder::Builder;
use super::scalar::{Comparison, logic_op};
use super::{Expression, shape_of};
use crate::ir::Field::{self, Arg, Discard, Fixed, Imm, Result};
use crate::ir::{Shape, Template, Value};
use crate::mlir::syntax::Element;
use crate::target::{ADD_SIGN, Opcode};

/// Where a lane instruction gets its sign operand from.
#[derive(Clone, Copy)]
enum Sign {
    Absent,
    Is(bool),
    /// Signed unless the operation says `unsigned`.
    Attribute,
}

/// The operations that are one instruction for each 512 bits: name, instruction, whether it also writes a mask, and sign.
const LANE_OPERATIONS: [(&str, Op, bool, Sign); 14] = [
    ("arith.addi", Op::VAdd, false, Sign::Absent),
    ("arith.subi", Op::VSub, false, Sign::Absent),
    ("arith.andi", Op::VAnd, false, Sign::Absent),
    ("arith.ori", Op::VOr, false, Sign::Absent),
    ("arith.minsi", Op::VMinGe, true, Sign::Is(true)),
    ("arith.minui", Op::VMinGe, true, Sign::Is(false)),
    ("arith.maxsi", Op::VMaxLt, true, Sign::Is(true)),
    ("arith.maxui", Op::VMaxLt, true, Sign::Is(false)),
    ("aie.min", Op::VMinGe, true, Sign::Absent),
    ("aie.max", Op::VMaxLt, true, Sign::Absent),
    ("aie.max_diff", Op::VMaxDiffLt, true, Sign::Attribute),
    ("aie.abs", Op::VAbsGtZero, true, Sign::Is(true)),
    ("aie.neg", Op::VNegGtZero, true, Sign::Absent),
    ("aie.not", Op::VNotLtZero, true, Sign::Absent),
];

fn mask_file(lane_bits: u32) -> RegFile {
    if lane_bits == 8 { L } else { R }
}

fn sign(signed: bool) -> Field {
    Fixed(ADD_SIGN[usize::from(signed)])
}

impl Builder {
    /// Runs `template` on each 512 bits of `args`.
    fn each_register(&mut self, template: &Template, args: &[Value]) -> Value {
        let count = self.bits(args[0]).div_ceil(512);
        self.in_parts(args, count, |this, parts| {
            this.instr(template.clone(), parts, this.values.shape(parts[0]))
        })
    }

    fn binary(&mut self, opcode: impl Into<Opcode>, a: Value, b: Value) -> Value {
        self.each_register(&Template::new(opcode, &[Result(X), Arg(X), Arg(X)]), &[a, b])
    }

    /// An `or` with itself, since the allocator would coalesce a move.
    pub(super) fn copy(&mut self, value: Value) -> Option<Value> {
        match self.values.shape(value) {
            Shape::Scalar => Some(self.scalar(Op::Or, &[value, value])),
            Shape::Vector(_) => Some(self.binary(Op::VOr, value, value)),
            Shape::Pair | Shape::Block => None,
        }
    }

    pub(super) fn lanewise(&mut self, expression: &Expression) -> Option<Value> {
        let (name, args, ty) = (expression.name(), expression.args, expression.ty);
        let lane = ty.element();
        match (name, args) {
            ("arith.cmpi" | "arith.cmpf", _) => return self.compare_lanes(expression),
            _ if ty.is_mask() => {
                let (op, count) = (logic_op(name)?, self.bits(args[0]) / 32);
                return Some(
                    self.in_parts(args, count, |this, words| this.logic(op, words[0], words[1])),
                );
            }
            ("arith.select", &[condition, then, otherwise]) => {
                expression.width(1)?;
                return self.select_lanes(expression, condition, then, otherwise);
            }
            ("arith.extui" | "arith.extsi", &[mask]) if expression.input(0).is_mask() => {
                let set = if name == "arith.extui" { 1 } else { -1 };
                let [then, otherwise] =
                    [set, 0].map(|value| self.splat(value, lane.bits, ty.bits()));
                return self.select_lanes(expression, mask, then, otherwise);
            }
            _ => {}
        }
        expression.width(0)?;
        if lane.bits > 32 || expression.op.operands.iter().any(|operand| operand.ty != ty) {
            return None;
        }
        if let ("arith.xori", &[a, b]) = (name, args) {
            let (either, both) = (self.binary(Op::VOr, a, b), self.binary(Op::VAnd, a, b));
            return Some(self.binary(Opcode::lanes(Op::VSub, 32), either, both));
        }
        let &(_, op, masks, signed) = LANE_OPERATIONS.iter().find(|row| row.0 == name)?;
        let float = matches!(name, "aie.min" | "aie.max");
        if float != lane.float || float && lane != Element::BF16 {
            return None;
        }
        let mut fields = vec![Result(X)];
        fields.extend(masks.then_some(Discard(mask_file(lane.bits))));
        fields.extend(args.iter().map(|_| Arg(X)));
        fields.extend(match signed {
            Sign::Absent => None,
            Sign::Is(signed) => Some(sign(signed)),
            Sign::Attribute => Some(sign(!expression.op.has("unsigned"))),
        });
        let bits = if matches!(op, Op::VAnd | Op::VOr) { 0 } else { lane.bits };
        Some(self.each_register(
            &Template::new(Opcode { float, ..Opcode::lanes(op, bits) }, &fields),
            args,
        ))
    }

    fn compare_lanes(&mut self, expression: &Expression) -> Option<Value> {
        let lane = expression.input(0).element();
        expression.width(0).filter(|&bits| bits <= 512 && lane.bits <= 32)?;
        let shape = shape_of(expression.ty)?;
        let result = Result(mask_file(lane.bits));
        if lane.float {
            let &[a, b] = expression.args else { return None };
            // ogt, oge, olt and ole.
            let (op, args) =
                match expression.op.integer("predicate").filter(|_| lane == Element::BF16)? {
                    2 => (Op::VLt, [b, a]),
                    3 => (Op::VGe, [a, b]),
                    4 => (Op::VLt, [a, b]),
                    5 => (Op::VGe, [b, a]),
                    _ => return None,
                };
            let opcode = Opcode { float: true, ..Opcode::lanes(op, 16) };
            return Some(self.instr(
                Template::new(opcode, &[result, Arg(X), Arg(X)]),
                &args,
                shape,
            ));
        }
        let Comparison { mut op, signed, operands: [mut a, mut b] } = Comparison::of(expression)?;
        if matches!(op, Op::Eq | Op::Ne) {
            let zero = self.repeat(&[0], self.bits(a));
            let difference =
                if b == zero { a } else { self.binary(Opcode::lanes(Op::VSub, lane.bits), a, b) };
            if op == Op::Eq {
                let template =
                    Template::new(Opcode::lanes(Op::VEqZero, lane.bits), &[result, Arg(X)]);
                return Some(self.instr(template, &[difference], shape));
            }
            (op, a, b) = (Op::Lt, zero, difference);
        }
        let opcode = Opcode::lanes(if op == Op::Lt { Op::VLt } else { Op::VGe }, lane.bits);
        Some(self.instr(
            Template::new(opcode, &[result, Arg(X), Arg(X), sign(signed)]),
            &[a, b],
            shape,
        ))
    }

    fn select_lanes(
        &mut self,
        expression: &Expression,
        condition: Value,
        then: Value,
        otherwise: Value,
    ) -> Option<Value> {
        let (ty, by_lane) = (expression.ty, expression.input(0).is_mask());
        let (bits, mask) =
            if by_lane { (ty.element().bits, condition) } else { (32, self.negate(condition)) };
        if by_lane && (ty.bits() > 512 || bits > 32) {
            return None;
        }
        let template = Template::new(
            Opcode::lanes(Op::VSelect, bits),
            &[Result(X), Arg(X), Arg(X), Arg(mask_file(bits))],
        );
        Some(self.in_parts(&[otherwise, then], ty.bits().div_ceil(512), |this, parts| {
            this.instr(template.clone(), &[parts[0], parts[1], mask], this.values.shape(parts[0]))
        }))
    }

    /// Operations that move lanes without computing.
    pub(super) fn rearrange(&mut self, expression: &Expression) -> Option<Value> {
        let (op, args, ty) = (expression.op, expression.args, expression.ty);
        let (shape, lane_bits) = (shape_of(ty)?, ty.element().bits);
        let is_plain = matches!(shape, Shape::Vector(_));
        match expression.name() {
            "vector.bitcast" | "arith.bitcast" => Some(args[0]),
            "vector.broadcast" | "vector.extract"
                if ty.bits() == 32 && expression.input(0).bits() == 32 =>
            {
                Some(args[0])
            }
            "aie.grow" if ty.bits() == 256 && expression.width(0)? == 128 => {
                Some(self.part(args[0], 0, 256))
            }
            "aie.concat" => {
                let size = expression
                    .width(0)
                    .filter(|&size| size >= 256 && size * args.len() as u32 == ty.bits())?;
                (0..args.len())
                    .all(|at| expression.width(at) == Some(size))
                    .then(|| self.concat(args))
            }
            name @ ("aie.part" | "vector.extract_strided_slice") => {
                let (position, size) = match name {
                    "aie.part" => (op.integer("index")?, ty.bits()),
                    _ => (*op.integers("offsets").first()?, lane_bits),
                };
                let offset = u32::try_from(position).ok()?.checked_mul(size)?;
                let fits = offset < expression.width(0)? && ty.bits() <= expression.width(0)?;
                (is_plain && fits && offset.is_multiple_of(ty.bits()))
                    .then(|| self.part(args[0], offset, ty.bits()))
            }
            name @ ("aie.shuffle" | "aie.shift") => {
                let template = Template::new(
                    if name == "aie.shift" { Op::VShift } else { Op::VShuffle },
                    &[Result(X), Arg(X), Arg(X), Arg(R)],
                );
                let fits = expression.width(0)? <= 512
                    && expression.width(1)? <= 512
                    && is_plain
                    && ty.bits() <= 512;
                expression.word(2).filter(|_| fits).map(|_| self.instr(template, args, shape))
            }
            "vector.broadcast"
                if is_plain && lane_bits <= 32 && !expression.input(0).is_vector() =>
            {
                Some(self.broadcast(args[0], lane_bits, ty.bits()))
            }
            "aie.broadcast_lane" if is_plain => {
                let bits =
                    op.integer("bits").filter(|bits| [8, 16, 32, 64, 128].contains(bits))? as u32;
                expression.width(0)?;
                let (source, field, index) = self.locate(args[0], expression.word(1)?, bits)?;
                let template = Template::new(
                    Opcode::lanes(Op::VExtractBroadcast, bits),
                    &[Result(X), Arg(X), field],
                );
                Some(self.fill(template, &[&[source], index.as_slice()].concat(), ty.bits()))
            }
            "vector.extract" if (8..=32).contains(&lane_bits) && !ty.is_vector() => {
                expression.width(0)?;
                let lane = self.position(expression, 1)?;
                let (source, field, index) = self.locate(args[0], lane, lane_bits)?;
                // A word has no sign to extend, and AMD's programs use the signed form.
                let template = Template::new(
                    Opcode::lanes(Op::VExtract, lane_bits),
                    &[Result(R), Arg(X), field, sign(lane_bits == 32)],
                );
                Some(self.instr(template, &[&[source], index.as_slice()].concat(), shape))
            }
            "vector.insert"
                if is_plain
                    && ty.bits() <= 512
                    && lane_bits <= 32
                    && !expression.input(0).is_vector() =>
            {
                let lane = self.position(expression, 2)?;
                let template = Template::new(
                    Opcode::lanes(Op::VInsert, lane_bits),
                    &[Result(X), Arg(X), Arg(R), Arg(R)],
                );
                Some(self.instr(template, &[args[1], lane, args[0]], shape))
            }
            _ => None,
        }
    }

    /// The lane of an extract or an insert, which is operand `index` unless it is an attribute.
    fn position(&mut self, expression: &Expression, index: usize) -> Option<Value> {
        match expression.args.get(index) {
            Some(&lane) => Some(lane),
            None => Some(
                self.int(i32::try_from(*expression.op.integers("static_position").first()?).ok()?),
            ),
        }
    }

    /// The register that holds a lane, and the operand that names the lane, with its value if it is not a constant.
    fn locate(
        &mut self,
        vector: Value,
        lane: Value,
        lane_bits: u32,
    ) -> Option<(Value, Field, Option<Value>)> {
        let bits = self.bits(vector);
        let Some(lane) = self.values.int(lane) else {
            return (bits <= 512).then_some((vector, Arg(R), Some(lane)));
        };
        let offset =
            u32::try_from(lane).ok()?.checked_mul(lane_bits).filter(|&offset| offset < bits)?;
        let register = self.part(vector, offset / 512 * 512, bits.min(512));
        Some((register, Imm((offset % 512 / lane_bits) as i32), None))
    }

    fn broadcast(&mut self, scalar: Value, lane_bits: u32, bits: u32) -> Value {
        if let Some(int) = self.values.int(scalar) {
            return self.splat(int, lane_bits, bits);
        }
        let (op, source, args) = match self.made_by(scalar, Op::VExtract) {
            Some((extract, args)) if u32::from(extract.opcode.bits) == lane_bits => {
                (Op::VExtractBroadcast, extract.fields[1..3].to_vec(), args.to_vec())
            }
            _ => (Op::VBroadcast, vec![Arg(R)], vec![scalar]),
        };
        self.fill(
            Template::new(Opcode::lanes(op, lane_bits), &[&[Result(X)], &source[..]].concat()),
            &args,
            bits,
        )
    }

    /// Repeats the register that `template` makes until there are `bits`.
    fn fill(&mut self, template: Template, args: &[Value], bits: u32) -> Value {
        let register = self.instr(template, args, Shape::Vector(bits.min(512)));
        self.concat(&vec![register; bits.div_ceil(512) as usize])
    }
}
