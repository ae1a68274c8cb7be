//! The `arith` dialect on scalars.

use xdna_isa::Op;

use super::Expression;
use super::builder::Builder;
use crate::ir::Value;

/// A predicate of `arith.cmpi` in the terms of the chip, which has only `Eq`, `Ne`, `Lt` and `Ge`.
pub(super) struct Comparison {
    pub op: Op,
    pub signed: bool,
    pub operands: [Value; 2],
}

impl Comparison {
    pub fn of(expression: &Expression) -> Option<Comparison> {
        let &[a, b] = expression.args else { return None };
        // eq, ne; then lt, le, gt and ge, first signed and then unsigned.
        let predicate = expression.op.integer("predicate")?;
        let (op, operands) = match predicate {
            0 => (Op::Eq, [a, b]),
            1 => (Op::Ne, [a, b]),
            2 | 6 => (Op::Lt, [a, b]),
            3 | 7 => (Op::Ge, [b, a]),
            4 | 8 => (Op::Lt, [b, a]),
            _ => (Op::Ge, [a, b]),
        };
        Some(Comparison { op, signed: (2..6).contains(&predicate), operands })
    }
}

/// The scalar instruction of a bitwise operation.
pub(super) fn logic_op(name: &str) -> Option<Op> {
    [("arith.andi", Op::And), ("arith.ori", Op::Or), ("arith.xori", Op::Xor)]
        .into_iter()
        .find_map(|(known, op)| (known == name).then_some(op))
}

impl Builder {
    pub(super) fn arithmetic(&mut self, expression: &Expression) -> Option<Value> {
        let name = expression.name();
        let bits = expression.input(0).bits();
        let signed = name.ends_with("si");
        Some(match (name, expression.args) {
            ("arith.select", &[condition, then, otherwise]) => {
                self.select(condition, then, otherwise)
            }
            ("arith.bitcast", &[a]) => a,
            ("arith.trunci" | "arith.index_cast" | "arith.index_castui", &[a])
                if expression.ty.bits() == 1 =>
            {
                let one = self.int(1);
                self.logic(Op::And, a, one)
            }
            ("arith.trunci", &[a]) => a,
            ("arith.extsi" | "arith.index_cast", &[a]) => self.extend(a, bits, true),
            ("arith.extui" | "arith.index_castui", &[a]) => self.extend(a, bits, false),
            ("arith.extf", &[a]) => self.scale(a, 1 << 16),
            ("aie.clz", &[_]) => self.scalar(Op::CountLeadingZeros, &[expression.word(0)?]),
            ("arith.cmpi", _) => {
                let Comparison { op, signed, operands } = Comparison::of(expression)?;
                let [a, b] = operands.map(|operand| self.extend(operand, bits, signed));
                self.compare(op, signed, a, b)
            }
            ("arith.andi" | "arith.ori" | "arith.xori", &[a, b]) => {
                self.logic(logic_op(name)?, a, b)
            }
            _ if bits == 1 => return None,
            ("arith.addi", &[a, b]) => self.add(a, b),
            ("arith.subi", &[a, b]) => self.sub(a, b),
            ("arith.muli", &[a, b]) => self.mul(a, b),
            (_, &[a, b]) if !expression.ty.element().float => {
                let [a, b] = [a, b].map(|operand| self.extend(operand, bits, signed));
                match name {
                    "arith.shli" => self.shift_left(a, b),
                    "arith.shrsi" | "arith.shrui" => self.shift_right(a, b, signed),
                    "arith.divui" => self.divide(a, b),
                    "arith.remui" => self.remainder(a, b),
                    "arith.minsi" | "arith.minui" | "arith.maxsi" | "arith.maxui" => {
                        let op = if name.starts_with("arith.min") { Op::Lt } else { Op::Ge };
                        let takes_a = self.compare(op, signed, a, b);
                        self.select(takes_a, a, b)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}
