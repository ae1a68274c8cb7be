//! Turns one expanded row, `text | facts`, into a form.

use super::{Table, cut, known, number, number_or};
use crate::form::{FormData, HOLE};
use crate::operand::{Field, ones};
use crate::{
    Access, Addressing, Bypass, Cascade, ImmRange, Op, OperandKind, OperandSpec, Reg, Slot, Timing,
};

/// A stage, then `m` or `v` for a bypass.
fn timing(text: &str) -> Timing {
    let bypass = [('m', Bypass::Move), ('v', Bypass::Accumulator)]
        .into_iter()
        .find(|(mark, _)| text.ends_with(*mark));
    Timing {
        stage: number(text.trim_end_matches(['m', 'v'])),
        bypass: bypass.map(|(_, bypass)| bypass),
    }
}

/// `=value`, or `s`igned, `u`nsigned or `n`egative with a count of bits, and `*` if it counts in units of `step`.
fn immediate(text: &str, step: i32) -> Option<(ImmRange, u8)> {
    let (kind, rest) = text.split_at(1);
    if kind == "=" {
        return Some((ImmRange { min: number(rest), max: number(rest), step: 1 }, 0));
    }
    let bits: u8 = rest.trim_end_matches('*').parse().ok()?;
    let (count, step) = (1_i64 << bits, if rest.ends_with('*') { step } else { 1 });
    let least = known(
        [("s", -count / 2), ("u", 0), ("n", -count)].into_iter().find(|entry| entry.0 == kind),
        text,
    )
    .1;
    let scaled = |steps: i64| i32::try_from(steps).ok()?.checked_mul(step);
    Some((ImmRange { min: scaled(least)?, max: scaled(least + count - 1)?, step }, bits))
}

impl Table {
    pub(super) fn add_form(&mut self, slot: Slot, fixed_bits: u64, row: &str) {
        let (text, facts) = cut(row, '|');
        let (mnemonic, mut text) = cut(text.trim(), ' ');
        let mut form = FormData {
            op: known(facts.split(' ').find_map(Op::from_name), row),
            slot,
            attributes: Default::default(),
            memory: Default::default(),
            mnemonic: mnemonic.into(),
            template: String::with_capacity(32),
            operands: Vec::new(),
            implicit: Vec::new(),
            ports: Default::default(),
            fixed_mask: ones(slot.bits()),
            fixed_bits,
        };
        let mut step = None;
        for fact in facts.split_ascii_whitespace() {
            match fact.strip_prefix("step=") {
                Some(bytes) => step = Some(number(bytes)),
                None => self.add_fact(&mut form, fact),
            }
        }
        while let Some((literal, rest)) = text.split_once('(') {
            let inside;
            (inside, text) = cut(rest, ')');
            let mut spec = self.operand(inside, step.unwrap_or(form.attributes.bytes.into()));
            let shares_field =
                |other: &OperandSpec| spec.field.bits > 0 && other.field == spec.field;
            spec.tied_to = form.operands.iter().position(shares_field).map(|index| index as u8);
            form.fixed_mask &= !spec.field.place(ones(spec.field.bits));
            form.operands.push(spec);
            form.template.push_str(literal);
            form.template.push(HOLE);
        }
        form.template.push_str(text);
        assert_eq!(fixed_bits & !form.fixed_mask, 0, "the fixed bits of `{row}` lie in a field");
        self.forms.push(form);
    }

    fn add_fact(&mut self, form: &mut FormData, fact: &str) {
        let attributes = &mut form.attributes;
        let (name, rest) = fact.split_at(fact.find(['=', '<', '>', '@']).unwrap_or(fact.len()));
        let (mark, value) = rest.split_at(rest.len().min(1));
        match (name, mark) {
            ("signed", "") => attributes.signed = true,
            ("float", "") => attributes.float = true,
            ("non_blocking", "") => attributes.non_blocking = true,
            ("last", "") => attributes.last = true,
            ("fixed_in", "") => attributes.fixed_in = true,
            ("fixed_out", "") => attributes.fixed_out = true,
            ("bytes", "=") => attributes.bytes = number(value),
            ("bits", "=") => attributes.bits = number(value),
            ("factor", "=") => attributes.factor = number(value),
            ("block", "=") => attributes.block = number(value),
            ("part", "=") => attributes.part = number(value),
            ("load", "=") => form.memory.load = Some(number(value)),
            ("store", "=") => form.memory.store = Some(number(value)),
            (_, "<" | ">") => {
                let reg = known(Reg::named(name), name);
                form.implicit.push(Access {
                    reg,
                    write: mark == ">",
                    timing: timing(value),
                    operand: None,
                });
            }
            (_, "@") => {
                let (port, (first, last)) = (self.port(name), cut(value, '-'));
                let first: usize = number(first);
                form.ports.0[first - 1..number_or(last, first)]
                    .iter_mut()
                    .for_each(|mask| *mask |= port);
            }
            _ => match (Addressing::from_name(fact), Cascade::from_name(fact)) {
                (None, None) => _ = known(Op::from_name(fact), fact),
                (addressing, None) => attributes.addressing = addressing,
                (_, cascade) => attributes.cascade = cascade,
            },
        }
    }

    /// `kind@bit` (or `@bit:count,bit` for a split field), then `<read`, `>write`, `!` and `low`.
    fn operand(&mut self, text: &str, step: i32) -> OperandSpec {
        let (head, marks) = cut(text, ' ');
        let (name, place) = cut(head, '@');
        let is_immediate =
            name.starts_with('=') || !place.is_empty() && name.starts_with(char::is_lowercase);
        let (kind, bits) = if is_immediate {
            let (range, bits) = known(immediate(name, step), name);
            (OperandKind::Imm(range), bits)
        } else {
            let class = self.class(name);
            let codes = self.classes[usize::from(class.0)]
                .members
                .iter()
                .fold(0, |codes, member| codes | member.1);
            (OperandKind::Reg(class), (u8::BITS - codes.leading_zeros()) as u8)
        };
        let (low_at, split) = cut(place, ':');
        let (low_bits, high_at) = cut(split, ',');
        let field = Field {
            bits,
            low_bits: number_or(low_bits, bits),
            low_at: number_or(low_at, 0),
            high_at: number_or(high_at, 0),
        };
        let mut spec = OperandSpec {
            kind,
            read: None,
            write: None,
            tied_to: None,
            field,
            routed: false,
            low_bypass: false,
        };
        for mark in marks.split_ascii_whitespace() {
            match mark.split_at(1) {
                ("<", stage) => spec.read = Some(timing(stage)),
                (">", stage) => spec.write = Some(timing(stage)),
                ("!", "") => spec.routed = true,
                _ => spec.low_bypass = known((mark == "low").then_some(true), mark),
            }
        }
        if !is_immediate && spec.write.is_none() {
            spec.read = spec.read.or(Some(Timing { stage: 1, bypass: None }));
        }
        spec
    }
}
