//! A flat list of instructions in sequential order, first on virtual registers and then on real ones.

use xdna_isa::{Addressing, Form, Op, OperandKind, Reg, RegFile};

use crate::ir::{Buffer, LoopHints, Value};
use crate::target::{Bank, Opcode, members, span, unit_of, units_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VReg(pub u32);

impl VReg {
    /// The core's own registers, in which every operand lies after allocation.
    pub const CORE: VReg = VReg(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// Never merged with another.
    Solitary,
    /// Holds a spilled value for one loop. Its definitions can be repeated anywhere in that loop.
    Reloaded,
    /// Never merged, and never spilled.
    Pinned,
    /// A slot of the stack.
    Slot,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct VRegData {
    pub bank: Bank,
    /// Its size and alignment. Only the units that are live take up room.
    pub units: u8,
    pub role: Role,
}

/// Consecutive units of a virtual register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub vreg: VReg,
    pub first: u8,
    pub units: u8,
}

impl Place {
    pub fn part(self, first: u8, units: u8) -> Place {
        Place { first: self.first + first, units, ..self }
    }

    pub fn mask(self) -> u128 {
        span(self.first, self.units)
    }

    fn register(self, file: RegFile, read: bool, write: bool) -> Register {
        Register { place: self, file, read, write, class: Bank::of(file).map_or(0, Bank::units) }
    }

    /// An operand that reads this, and whatever else a register of `file` covers.
    pub fn read(self, file: RegFile) -> Operand {
        Operand::Register(self.register(file, true, false))
    }

    /// An operand that overwrites the whole register of `file` that starts here.
    pub fn write(self, file: RegFile) -> Operand {
        Operand::Register(self.part(0, units_of(file)).register(file, false, true))
    }

    pub fn update(self, file: RegFile) -> Operand {
        Operand::Register(self.register(file, true, true))
    }

    /// The stack offset of a load or a store.
    pub fn slot(self, store: bool) -> Operand {
        Operand::Slot(self.register(RegFile::R, !store, store))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Register {
    /// The units that matter.
    pub place: Place,
    pub file: RegFile,
    pub read: bool,
    pub write: bool,
    /// The units at which the instruction lets it start.
    pub class: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Label {
    Function(usize),
    /// Unique within a function.
    Local(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Register(Register),
    Slot(Register),
    /// A register that the allocator does not manage.
    Fixed(Reg),
    Imm(i32),
    Label(Label),
}

/// Stands for an address until the layout is known. Only the forms that can hold any address can hold it.
pub(crate) const FAR_ADDRESS: i32 = xdna_isa::PROGRAM_BYTES as i32;

impl Operand {
    /// The registers of `file` that `kind` takes, as the units at which they start.
    fn class(kind: OperandKind, file: RegFile) -> u128 {
        let OperandKind::Reg(class) = kind else { return 0 };
        class
            .regs()
            .filter(|reg| reg.file() == file)
            .filter_map(unit_of)
            .fold(0, |set, unit| set | 1 << unit)
    }

    fn fits(self, kind: OperandKind) -> bool {
        match (self, kind) {
            (Operand::Register(register), OperandKind::Reg(class)) => {
                class.regs().any(|reg| reg.file() == register.file)
            }
            (Operand::Fixed(reg), OperandKind::Reg(class)) => class.contains(reg),
            (Operand::Imm(value), OperandKind::Imm(range)) => range.contains(value),
            (Operand::Label(_), OperandKind::Imm(range)) => range.contains(FAR_ADDRESS),
            (Operand::Slot(_), OperandKind::Imm(_)) => true,
            _ => false,
        }
    }
}

/// What a load or a store touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub area: Area,
    pub offset: i32,
    pub store: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Area {
    Stack,
    Data {
        buffer: Option<Buffer>,
        base: Value,
        /// What each trip of the innermost loop adds, if that is a constant.
        step: Option<i32>,
        /// Equal for two accesses that move together.
        stride: Value,
        /// The loop in which different buffers are independent.
        scope: Option<Label>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Machine {
    pub opcode: Opcode,
    /// The forms that take its operands.
    pub forms: Vec<Form>,
    pub modes: Vec<(Reg, i32)>,
    pub location: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    pub head: Label,
    pub hints: LoopHints,
    pub trips: Option<u32>,
    /// It holds one innermost loop and straight code, and its trips may overlap.
    pub nest: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Machine(Machine),
    /// Writes the arguments.
    Entry,
    Label(Label),
    Jump(Label),
    /// Tests its operand.
    Branch {
        if_zero: bool,
        target: Label,
    },
    /// Jumps through its operand into `table`, which follows it and holds one jump for each target.
    Table {
        table: Label,
        targets: Vec<Label>,
    },
    /// Calls through its operand into `table`, which holds one jump for each function. Only scheduling makes it.
    CallTable {
        table: Label,
        functions: Vec<Label>,
    },
    Call {
        function: usize,
        clobbers: u128,
    },
    Return,
    /// Opens a loop that runs at least once. Operands: the count of trips, a spare pointer and a spare scalar.
    LoopStart(Loop),
    /// Operands: the count and the pointer. Allocation fills in the units that are live before it, and after the loop.
    LoopEnd {
        head: Label,
        live: [u128; 2],
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inst {
    pub kind: Kind,
    pub operands: Vec<Operand>,
    /// How many loops hold it.
    pub depth: u8,
    /// Its place in the code before allocation, for the checker.
    pub origin: Option<u32>,
}

impl Inst {
    pub fn new(kind: Kind, operands: &[Operand]) -> Inst {
        Inst { kind, operands: operands.to_vec(), depth: 0, origin: None }
    }

    /// An instruction of any form that takes these operands. If there is none, scheduling reports it.
    pub fn machine(opcode: impl Into<Opcode>, operands: &[Operand]) -> Inst {
        let opcode = opcode.into();
        let takes = |form: &Form| {
            let specs = form.operands();
            specs.len() == operands.len()
                && operands.iter().zip(specs).all(|(operand, spec)| operand.fits(spec.kind))
        };
        let forms: Vec<Form> = opcode.forms().iter().copied().filter(takes).collect();
        let mut operands = operands.to_vec();
        for (at, operand) in operands.iter_mut().enumerate() {
            if let Operand::Register(register) = operand {
                let classes = forms
                    .iter()
                    .map(|form| Operand::class(form.operands()[at].kind, register.file));
                register.class = classes.fold(0, |all, class| all | class);
            }
        }
        Inst {
            kind: Kind::Machine(Machine { opcode, forms, modes: Vec::new(), location: None }),
            operands,
            depth: 0,
            origin: None,
        }
    }

    /// A load or a store between `data` and a slot of the stack.
    pub fn stack_access(data: Operand, slot: Place, bytes: u8, store: bool) -> Inst {
        let op = if store { Op::Store } else { Op::Load };
        let opcode = Opcode { bytes, addressing: Some(Addressing::Offset), ..op.into() };
        Inst::machine(opcode, &[data, Operand::Fixed(Reg::SP), slot.slot(store)])
    }

    pub fn as_machine(&self) -> Option<&Machine> {
        if let Kind::Machine(machine) = &self.kind { Some(machine) } else { None }
    }

    pub fn op(&self) -> Option<Op> {
        self.as_machine().map(|machine| machine.opcode.op)
    }

    pub fn registers(&self) -> impl Iterator<Item = &Register> + Clone {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Register(register) | Operand::Slot(register) => Some(register),
            _ => None,
        })
    }

    pub fn registers_mut(&mut self) -> impl Iterator<Item = &mut Register> {
        self.operands.iter_mut().filter_map(|operand| match operand {
            Operand::Register(register) | Operand::Slot(register) => Some(register),
            _ => None,
        })
    }

    /// After allocation, the units that it writes, or else reads.
    pub fn units(&self, write: bool) -> u128 {
        self.units_of(VReg::CORE, write)
    }

    /// The units of `vreg` that it writes, or else reads.
    pub fn units_of(&self, vreg: VReg, write: bool) -> u128 {
        let touches = |register: &&Register| {
            register.place.vreg == vreg && if write { register.write } else { register.read }
        };
        self.registers().filter(touches).fold(0, |set, register| set | register.place.mask())
    }

    /// The target and the source, if it copies within one bank.
    pub fn as_copy(&self) -> Option<(Place, Place)> {
        match (self.op()?, &self.operands[..]) {
            (Op::Move | Op::VMove, [Operand::Register(to), Operand::Register(from)])
                if to.file == from.file =>
            {
                Some((to.place, from.place))
            }
            _ => None,
        }
    }

    /// The labels that it can go to, and whether it can fall through.
    pub fn successors(&self) -> (&[Label], bool) {
        match &self.kind {
            Kind::Jump(target) => (std::slice::from_ref(target), false),
            Kind::Branch { target, .. } | Kind::LoopEnd { head: target, .. } => {
                (std::slice::from_ref(target), true)
            }
            Kind::Table { targets, .. } => (targets, false),
            Kind::Return => (&[], false),
            _ => (&[], true),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Code {
    pub insts: Vec<Inst>,
    pub vregs: Vec<VRegData>,
    pub labels: u32,
}

impl Code {
    pub fn fresh(&mut self, bank: Bank, units: u8, role: Role) -> Place {
        self.vregs.push(VRegData { bank, units, role });
        Place { vreg: VReg(self.vregs.len() as u32 - 1), first: 0, units }
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label::Local(self.labels)
    }

    pub fn bank(&self, place: Place) -> Bank {
        self.vregs[place.vreg.index()].bank
    }

    /// The units that instructions name outright, and that no value may therefore have.
    pub fn fixed_units(&self) -> u128 {
        let unit = |operand: &Operand| match *operand {
            Operand::Fixed(reg) => unit_of(reg),
            _ => None,
        };
        let operands = self.insts.iter().flat_map(|inst| &inst.operands);
        operands.filter_map(unit).fold(0, |set, unit| set | 1 << unit)
    }

    /// For each virtual register, the units at which it can start.
    pub fn allowed_starts(&self) -> Vec<u128> {
        let aligned = |data: &VRegData| {
            let bank = data.bank.units();
            members(bank).step_by(data.units.into()).fold(0, |set, unit| set | 1 << unit)
        };
        let mut allowed: Vec<u128> = self.vregs.iter().map(aligned).collect();
        for register in self.insts.iter().flat_map(Inst::registers) {
            allowed[register.place.vreg.index()] &= register.class >> register.place.first;
        }
        allowed
    }

    /// The first and last instruction of each innermost loop, with the loop.
    pub fn innermost_loops(&self) -> Vec<(usize, usize, Loop)> {
        let (mut loops, mut open) = (Vec::new(), None);
        for (at, inst) in self.insts.iter().enumerate() {
            match inst.kind {
                Kind::LoopStart(info) => open = Some((at, info)),
                Kind::LoopEnd { .. } => {
                    loops.extend(open.take().map(|(start, info)| (start, at, info)))
                }
                _ => {}
            }
        }
        loops
    }
}
