//! Reads `aie2p.table`, once. The text is part of the crate, so a mistake in it is a panic that the first test meets.

mod expand;
mod row;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::bundle::Format;
use crate::form::FormData;
use crate::operand::{ClassData, ones};
use crate::reg::FILES;
use crate::{Form, Op, Reg, RegClass, Slot, Units};
use expand::Sets;

const SLOTS: usize = Slot::ALL.len();

#[derive(Default)]
pub(crate) struct Table {
    pub formats: Vec<Format>,
    pub classes: Vec<ClassData>,
    pub forms: Vec<FormData>,
    pub port_names: Vec<String>,
    /// A bit for each port that is only a scheduler's margin.
    pub margins: u64,
    /// By slot, for reads and then writes: the port that serves some registers.
    pub routes: [[Vec<(Units, u64)>; 2]; SLOTS],
    /// By slot: the fixed mask and bits of each form, packed for the decoder's search.
    pub patterns: [Vec<(u64, u64, Form)>; SLOTS],
    /// By slot.
    pub nops: Vec<Form>,
    pub by_mnemonic: HashMap<String, Vec<Form>>,
    class_by_name: HashMap<String, RegClass>,
}

pub(crate) fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("aie2p.table")));
    &TABLE
}

fn number<T: std::str::FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("`{text}` in the instruction table is no number"))
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16)
        .unwrap_or_else(|_| panic!("`{text}` in the instruction table is not hexadecimal"))
}

fn known<T>(found: Option<T>, name: &str) -> T {
    found.unwrap_or_else(|| panic!("`{name}` in the instruction table is not defined"))
}

/// Splits off what follows `mark`, which is empty if there is no mark.
fn cut(text: &str, mark: char) -> (&str, &str) {
    text.split_once(mark).unwrap_or((text, ""))
}

fn number_or<T: std::str::FromStr>(text: &str, default: T) -> T {
    if text.is_empty() { default } else { number(text) }
}

impl Table {
    fn parse(text: &'static str) -> Table {
        let mut table = Table::default();
        for file in FILES {
            table.define_class(format!("{file:?}"), file.regs().zip(0..).collect());
        }
        let (mut sets, mut slot) = (Sets::default(), Slot::Alu);
        let mut lines =
            text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
        while let Some(line) = lines.next() {
            let indented: Vec<_> =
                std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' '))).collect();
            let (keyword, rest) = cut(line, ' ');
            let words =
                rest.split(' ').chain(indented.iter().flat_map(|line| line.split_whitespace()));
            match keyword {
                "format" => table.add_format(&words.collect::<Vec<_>>()),
                "class" => table.add_class(&words.collect::<Vec<_>>()),
                "port" => table.add_route(&words.collect::<Vec<_>>()),
                "margin" => table.margins = words.fold(0, |mask, name| mask | table.port(name)),
                "slot" => slot = known(Slot::from_name(rest), rest),
                "set" => sets.define(rest, &indented),
                bits => {
                    let row =
                        format!("{}{}", rest.trim_start_matches(['|', ' ']), indented.concat());
                    sets.expand(hex(bits), &row, &mut |bits, row| table.add_form(slot, bits, row));
                }
            }
        }
        table.index_forms();
        table
    }

    fn add_format(&mut self, words: &[&str]) {
        let bytes: usize = number(words[0]);
        let mut format = Format {
            bytes,
            fixed_mask: u128::MAX >> (128 - 8 * bytes),
            fixed_bits: hex(words[1]).into(),
            fields: Vec::new(),
            slots: 0,
        };
        for word in &words[2..] {
            let (name, at) = cut(word, '@');
            let (slot, at) = (known(Slot::from_name(name), name), number::<u32>(at));
            format.fixed_mask &= !(u128::from(ones(slot.bits())) << at);
            format.slots |= 1 << slot as u8;
            format.fields.push((slot, at));
        }
        format.fields.sort_by_key(|&(_, at)| std::cmp::Reverse(at));
        self.formats.push(format);
    }

    fn define_class(&mut self, name: String, members: Vec<(Reg, u8)>) -> RegClass {
        let class = RegClass(self.classes.len() as u16);
        self.class_by_name.insert(name.clone(), class);
        self.classes.push(ClassData { name, members });
        class
    }

    /// The class of this name. A register's name stands for the class of that register alone.
    fn class(&mut self, name: &str) -> RegClass {
        match self.class_by_name.get(name) {
            Some(&class) => class,
            None => self.define_class(name.into(), vec![(known(Reg::named(name), name), 0)]),
        }
    }

    fn members(&mut self, name: &str) -> Vec<(Reg, u8)> {
        let class = self.class(name);
        self.classes[usize::from(class.0)].members.clone()
    }

    /// Each word is `register=value`, or `Class[start:end:step]*scale+offset`, where a slice numbers its registers afresh.
    fn add_class(&mut self, words: &[&str]) {
        let mut members = Vec::new();
        for word in &words[1..] {
            let (word, offset) = word.split_once(['+', '=']).unwrap_or((word, ""));
            let (word, scale) = cut(word, '*');
            let (name, slice) = cut(word, '[');
            let mut part = self.members(name);
            if let [start, end, step] =
                slice.trim_end_matches(']').split(':').collect::<Vec<_>>()[..]
            {
                let kept = part[number_or(start, 0)..number_or(end, part.len())]
                    .iter()
                    .step_by(number_or(step, 1));
                part = kept.map(|member| member.0).zip(0..).collect();
            }
            let (scale, offset): (u8, u8) = (number_or(scale, 1), number_or(offset, 0));
            members.extend(part.into_iter().map(|(reg, code)| (reg, code * scale + offset)));
        }
        self.define_class(words[0].into(), members);
    }

    fn port(&mut self, name: &str) -> u64 {
        let index = self.port_names.iter().position(|port| port == name).unwrap_or_else(|| {
            self.port_names.push(name.into());
            self.port_names.len() - 1
        });
        1 << index
    }

    fn add_route(&mut self, words: &[&str]) {
        let port = self.port(words[2]);
        let members = words[3..].iter().flat_map(|name| self.members(name));
        let served = members.fold(Units::default(), |units, (reg, _)| units | reg.units());
        for name in words[0].split(',') {
            self.routes[known(Slot::from_name(name), name) as usize][usize::from(words[1] == ">")]
                .push((served, port));
        }
    }

    fn index_forms(&mut self) {
        let forms = || (0..).map(Form).zip(&self.forms);
        for (form, data) in forms() {
            self.patterns[data.slot as usize].push((data.fixed_mask, data.fixed_bits, form));
            self.by_mnemonic.entry(data.mnemonic.clone()).or_default().push(form);
        }
        let nop = |slot| {
            known(forms().find(|(_, data)| data.slot == slot && data.op == Op::Nop), "Nop").0
        };
        self.nops = Slot::ALL.map(nop).into();
    }
}
