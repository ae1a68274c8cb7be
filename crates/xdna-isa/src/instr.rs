//! An instruction: a form whose operands are known to fit.

use crate::table::table;
use crate::{Access, Error, Form, Op, Operand, OperandKind, Ports, Reg, RegFile, Slot, Timing};

const MAX_OPERANDS: usize = 6;

/// A form with its operands. One that cannot be encoded cannot be built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instr {
    form: Form,
    operands: [Operand; MAX_OPERANDS],
    /// The bits of its slot.
    pub(crate) word: u64,
}

/// Why operands do not fit a form. It is cheap to make, since look-ups try many forms.
#[derive(Clone, Copy)]
enum Misfit {
    Count,
    Operand(usize),
    Tie(usize, usize),
}

impl Misfit {
    /// How many operands fitted first, and whether the next was at least of the right kind.
    fn nearness(self, form: Form, operands: &[Operand]) -> Option<(usize, bool)> {
        let (Misfit::Operand(index) | Misfit::Tie(index, _)) = self else { return None };
        let wants_immediate = matches!(form.operands()[index].kind, OperandKind::Imm(_));
        Some((index, wants_immediate == operands[index].imm().is_some()))
    }

    fn explain(self, form: Form, operands: &[Operand]) -> Error {
        Error(match self {
            Misfit::Count => {
                format!("`{form}` takes {} operands, not {}", form.operands().len(), operands.len())
            }
            Misfit::Operand(index) => {
                format!("`{}` does not fit operand {} of `{form}`", operands[index], index + 1)
            }
            Misfit::Tie(index, first) => {
                format!(
                    "`{}` cannot go with `{}` in `{form}`: they share a field",
                    operands[index], operands[first]
                )
            }
        })
    }
}

impl Instr {
    /// The instruction of `form` with these operands.
    pub fn new(form: Form, operands: &[Operand]) -> Result<Instr, Error> {
        Instr::fit(form, operands).map_err(|misfit| misfit.explain(form, operands))
    }

    /// The instruction of the one form of this mnemonic that can encode these operands.
    ///
    /// Some forms differ only in punctuation, such as `[p0, #64]` and `[p0], #64`. Those are refused as ambiguous: pick
    /// one from [`Form::named`] by its attributes, or parse the text.
    pub fn build(mnemonic: &str, operands: &[Operand]) -> Result<Instr, Error> {
        let mut fitting = Form::named(mnemonic).filter_map(|form| Instr::fit(form, operands).ok());
        match (fitting.next(), fitting.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => {
                Err(Error(format!("the operands could mean `{one}` or `{other}`")))
            }
            (None, _) => Instr::first_fit(Form::named(mnemonic).map(|form| (form, operands)))
                .unwrap_or_else(|| {
                    Err(Error(format!("there is no instruction `{}`", mnemonic.escape_debug())))
                }),
        }
    }

    /// The first candidate that fits, or the error of the one that came nearest, or nothing if there is no candidate.
    pub(crate) fn first_fit<T: AsRef<[Operand]>>(
        candidates: impl Iterator<Item = (Form, T)>,
    ) -> Option<Result<Instr, Error>> {
        let mut misfits = Vec::new();
        for (form, operands) in candidates {
            match Instr::fit(form, operands.as_ref()) {
                Ok(instr) => return Some(Ok(instr)),
                Err(misfit) => misfits.push((misfit, form, operands)),
            }
        }
        let nearest = misfits
            .iter()
            .rev()
            .max_by_key(|(misfit, form, operands)| misfit.nearness(*form, operands.as_ref()));
        nearest.map(|(misfit, form, operands)| Err(misfit.explain(*form, operands.as_ref())))
    }

    fn fit(form: Form, given: &[Operand]) -> Result<Instr, Misfit> {
        let data = form.data();
        if given.len() != data.operands.len() {
            return Err(Misfit::Count);
        }
        let mut instr =
            Instr { form, operands: [Operand::Imm(0); MAX_OPERANDS], word: data.fixed_bits };
        let mut codes = [0; MAX_OPERANDS];
        for (index, (spec, &operand)) in data.operands.iter().zip(given).enumerate() {
            // The text spells two- and three-dimensional counters alike.
            let as_3d = operand
                .reg()
                .filter(|reg| reg.file() == RegFile::D2)
                .and_then(|reg| RegFile::D3.get(reg.index()));
            let mut readings = [operand].into_iter().chain(as_3d.map(Operand::Reg));
            (instr.operands[index], codes[index]) = readings
                .find_map(|operand| Some((operand, spec.encode(operand)?)))
                .ok_or(Misfit::Operand(index))?;
            if let Some(first) =
                spec.tied_to.map(usize::from).filter(|&first| codes[first] != codes[index])
            {
                return Err(Misfit::Tie(index, first));
            }
            instr.word |= spec.field.place(codes[index]);
        }
        Ok(instr)
    }

    pub(crate) fn decode(slot: Slot, word: u64) -> Option<Instr> {
        let patterns = table().patterns[slot as usize].iter();
        patterns.filter(|&&(mask, bits, _)| word & mask == bits).find_map(|&(_, _, form)| {
            let mut operands = [Operand::Imm(0); MAX_OPERANDS];
            for (operand, spec) in operands.iter_mut().zip(form.operands()) {
                *operand = spec.decode(word)?;
            }
            Some(Instr { form, operands, word })
        })
    }

    /// The instruction that leaves `slot` idle.
    pub(crate) fn nop(slot: Slot) -> Instr {
        let form = table().nops[slot as usize];
        Instr { form, operands: [Operand::Imm(0); MAX_OPERANDS], word: form.data().fixed_bits }
    }

    /// Its form.
    pub fn form(&self) -> Form {
        self.form
    }

    /// What it does.
    pub fn op(&self) -> Op {
        self.form.op()
    }

    /// Its operands, in the order of the assembly text, fixed ones included.
    pub fn operands(&self) -> &[Operand] {
        &self.operands[..self.form.operands().len()]
    }

    /// Operand `index`, if that is a register.
    pub fn reg(&self, index: usize) -> Option<Reg> {
        self.operands().get(index)?.reg()
    }

    /// Operand `index`, if that is an immediate.
    pub fn imm(&self, index: usize) -> Option<i32> {
        self.operands().get(index)?.imm()
    }

    /// Every read and write of a register: the operands in order, then the implicit ones.
    pub fn accesses(&self) -> impl Iterator<Item = Access> + use<> {
        self.explicit_accesses()
            .chain(self.counter_writes())
            .chain(self.form.data().implicit.iter().copied())
    }

    fn explicit_accesses(self) -> impl Iterator<Item = Access> {
        self.form.operands().iter().zip(self.operands).zip(0..).flat_map(
            |((spec, operand), index)| {
                [(false, spec.read), (true, spec.write)].into_iter().filter_map(
                    move |(write, timing)| {
                        let (reg, mut timing) = (operand.reg()?, timing?);
                        if spec.low_bypass && reg.index() % 2 == 1 {
                            timing.bypass = None;
                        }
                        Some(Access { reg, write, timing, operand: Some(index) })
                    },
                )
            },
        )
    }

    /// A two- or three-dimensional step also advances its counters.
    fn counter_writes(&self) -> impl Iterator<Item = Access> + use<> {
        let counters = match self.operands().last().and_then(|last| last.reg()) {
            Some(reg) if reg.file() == RegFile::D2 => [Some(reg.index()), None],
            Some(reg) if reg.file() == RegFile::D3 => [Some(reg.index()), Some(reg.index() + 4)],
            _ => [None, None],
        };
        counters.into_iter().flatten().map(|index| Access {
            reg: Reg::new(RegFile::Dc, index),
            write: true,
            timing: Timing { stage: 1, bypass: None },
            operand: None,
        })
    }

    /// The shared ports that it takes. They depend on the form and on the file of each operand, and in the control,
    /// special and FIFO files on the register.
    pub fn ports(&self) -> Ports {
        let data = self.form.data();
        let mut ports = data.ports;
        let routed = |access: &Access| {
            access.operand.is_some_and(|index| data.operands[usize::from(index)].routed)
        };
        for access in self.explicit_accesses().filter(routed) {
            let units = access.reg.units();
            for (served, port) in &table().routes[data.slot as usize][usize::from(access.write)] {
                if served.intersects(units) {
                    ports.0[usize::from(access.timing.stage) - 1] |= port;
                }
            }
        }
        ports
    }
}
