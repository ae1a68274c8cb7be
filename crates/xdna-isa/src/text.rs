//! Instructions and bundles as text, in llvm-objdump's syntax with its white space tidied.

use std::fmt;
use std::str::FromStr;

use crate::form::HOLE;
use crate::{Bundle, Error, Form, ImmRange, Instr, Operand, OperandKind, Reg};

impl fmt::Display for Instr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.form().write(out, |out, index| {
            match (self.operands()[index], self.form().operands()[index].kind) {
                // llvm-objdump prints stack and word offsets and fixed values in decimal.
                (Operand::Imm(value), OperandKind::Imm(range))
                    if range.max < 0 || range.step == 4 || range.min == range.max =>
                {
                    write!(out, "{value}")
                }
                (Operand::Imm(value), _) => {
                    write!(out, "{}{:#x}", if value < 0 { "-" } else { "" }, value.unsigned_abs())
                }
                (Operand::Reg(reg), _) => write!(out, "{reg}"),
            }
        })
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut instrs = self.filled();
        let Some(first) = instrs.next() else { return out.write_str("nop") };
        write!(out, "{first}")?;
        instrs.try_for_each(|instr| write!(out, "; {instr}"))
    }
}

impl fmt::Debug for Instr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl FromStr for Instr {
    type Err = Error;
    fn from_str(text: &str) -> Result<Instr, Error> {
        parse_instr(text, &|_| None)
    }
}

impl FromStr for Bundle {
    type Err = Error;
    fn from_str(text: &str) -> Result<Bundle, Error> {
        parse_bundle(text, &|_| None)
    }
}

/// Gives the address of a label.
type Labels<'a> = &'a dyn Fn(&str) -> Option<u32>;

pub(crate) fn parse_bundle(text: &str, labels: Labels) -> Result<Bundle, Error> {
    let parts = text.split(';').map(str::trim).filter(|&part| !part.is_empty() && part != "nop");
    Bundle::new(parts.map(|part| parse_instr(part, labels)).collect::<Result<Vec<_>, _>>()?)
}

fn parse_instr(text: &str, labels: Labels) -> Result<Instr, Error> {
    let text = text.trim();
    let (mnemonic, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if Form::named(mnemonic).next().is_none() {
        return Instr::build(mnemonic, &[]);
    }
    let mut candidates = Vec::new();
    let mut bad_value = None;
    for form in Form::named(mnemonic) {
        let Some(words) = split_operands(form, rest) else { continue };
        let operands = words.iter().zip(form.operands()).map(|(word, spec)| match spec.kind {
            OperandKind::Imm(range) => parse_imm(word, range, labels).map(Operand::Imm),
            OperandKind::Reg(_) => Reg::named(word)
                .map(Operand::Reg)
                .ok_or_else(|| Error(format!("`{word}` is no register"))),
        });
        match operands.collect::<Result<Vec<_>, _>>() {
            Ok(operands) => candidates.push((form, operands)),
            Err(error) => bad_value = bad_value.or(Some(error)),
        }
    }
    Instr::first_fit(candidates.into_iter()).unwrap_or_else(|| {
        Err(bad_value.unwrap_or_else(|| {
            let forms: Vec<_> = Form::named(mnemonic).map(|form| format!("`{form}`")).collect();
            Error(format!("`{}` is none of {}", text.escape_debug(), forms.join(", ")))
        }))
    })
}

/// The words that stand for the operands, if `text` has the punctuation of `form`.
fn split_operands(form: Form, mut text: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    for (index, literal) in form.data().template.split(HOLE).enumerate() {
        for expected in literal.chars().filter(|&character| character != ' ') {
            text = text.trim_start().strip_prefix(expected)?;
        }
        text = text.trim_start();
        if let Some(spec) = form.operands().get(index) {
            let punctuation = if matches!(spec.kind, OperandKind::Imm(_)) { "_.-" } else { "_:" };
            let rest = text.trim_start_matches(|character: char| {
                character.is_ascii_alphanumeric() || punctuation.contains(character)
            });
            words.push(Some(&text[..text.len() - rest.len()]).filter(|word| !word.is_empty())?);
            text = rest;
        }
    }
    text.is_empty().then_some(words)
}

fn parse_imm(word: &str, range: ImmRange, labels: Labels) -> Result<i32, Error> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let value = if digits.starts_with(|first: char| first.is_ascii_digit()) {
        let magnitude = digits
            .strip_prefix("0x")
            .map_or_else(|| digits.parse(), |digits| u32::from_str_radix(digits, 16));
        sign * i64::from(magnitude.map_err(|_| Error(format!("`{word}` is no 32-bit number")))?)
    } else {
        labels(word).ok_or_else(|| Error(format!("there is no label `{word}`")))?.into()
    };
    // A full word may be written signed or unsigned.
    let unsigned =
        u32::try_from(value).ok().filter(|_| range.min == i32::MIN).map(u32::cast_signed);
    unsigned
        .or(i32::try_from(value).ok())
        .ok_or_else(|| Error(format!("`{word}` is outside {range}")))
}
