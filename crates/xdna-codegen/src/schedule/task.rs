//! An instruction as the schedulers see it, and the distances that two of them must keep.

use xdna_isa::{Access, Instr, Op, PORT_STAGES, RegFile, Slot, Timing, Units};

use crate::Error;
use crate::machine::{Area, FAR_ADDRESS, Inst, Label, Location, Operand};
use crate::target::{Opcode, reg_at};

/// Bundles from a lock request to the next request or memory access (documented: llvm-aie).
const AFTER_LOCK: i32 = 4;
/// Bundles from an acquire to the first guarded access. A gap under 6 raced on the chip (measured: strix-halo-maxx).
const AFTER_ACQUIRE: i32 = 7;
/// The stage in which most instructions touch memory.
const MEMORY_STAGE: usize = 5;
/// Trips apart beyond which two accesses are never in flight together.
pub(super) const MAX_STAGES: i32 = 24;

/// For each cycle from the issue, a bit for each exclusive resource: ports, then slots, then banks.
pub(super) type Resources = [u128; PORT_STAGES];
pub(super) const FIRST_SLOT: u32 = 64;
const FIRST_BANK: u32 = 72;

/// One way to issue an instruction.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub instr: Instr,
    pub resources: Resources,
}

#[derive(Clone, Copy, Debug)]
struct Memory {
    location: Location,
    bytes: i32,
    /// The first and the last stage in which it is touched.
    stages: (i32, i32),
}

#[derive(Clone, Debug)]
pub(super) struct Task {
    /// Never empty. All have the same accesses.
    pub choices: Vec<Choice>,
    pub accesses: Vec<(Access, Units)>,
    reads: Units,
    writes: Units,
    memory: Option<Memory>,
    /// What its last operand really is.
    pub label: Option<Label>,
    /// It belongs to the next trip of a loop whose trips are independent.
    pub next_trip: bool,
}

/// The bundles from `earlier` to `later` that keep two accesses of one register in order, unless both read.
pub(super) fn register_distance(earlier: &Access, later: &Access) -> Option<i32> {
    match (earlier.write, later.write) {
        (true, false) => Some(Timing::distance(earlier.timing, later.timing)),
        (false, true) => Some(1 - Timing::distance(later.timing, earlier.timing)),
        (true, true) => Some(i32::from(earlier.timing.stage) - i32::from(later.timing.stage) + 1),
        (false, false) => None,
    }
}

fn encodings(inst: &Inst) -> Option<Vec<Instr>> {
    let operands = inst.operands.iter().map(|operand| match *operand {
        Operand::Register(register) => reg_at(register.file, register.place.first).map(Into::into),
        Operand::Fixed(reg) => Some(reg.into()),
        Operand::Imm(value) => Some(value.into()),
        Operand::Label(_) => Some(FAR_ADDRESS.into()),
        Operand::Slot(_) => None,
    });
    let operands: Vec<xdna_isa::Operand> = operands.collect::<Option<_>>()?;
    let mut instrs: Vec<Instr> = inst
        .as_machine()?
        .forms
        .iter()
        .filter_map(|&form| Instr::new(form, &operands).ok())
        .collect();
    if instrs.iter().any(|instr| instr.form().slot() != Slot::Long) {
        instrs.retain(|instr| instr.form().slot() != Slot::Long);
    }
    if inst.as_copy().is_some() && operands[0].reg()?.file() == RegFile::R {
        // Adding zero is a copy that leaves the move slot free.
        let adds = Opcode::from(Op::Add).forms().iter().filter(|form| form.slot() == Slot::Alu);
        instrs.splice(
            0..0,
            adds.filter_map(|&form| Instr::new(form, &[operands[0], operands[1], 0.into()]).ok()),
        );
    }
    (!instrs.is_empty()).then_some(instrs)
}

impl Task {
    pub fn new(inst: &Inst) -> Result<Task, Error> {
        let instrs = encodings(inst)
            .ok_or_else(|| Error::Internal(format!("no instruction encodes {inst:?}")))?;
        let form = instrs[0].form();
        let memory = inst.as_machine().and_then(|machine| machine.location).zip(form.memory()).map(
            |(location, used)| {
                let stages = [used.load.or(used.store), used.store.or(used.load)]
                    .map(|stage| i32::from(stage.unwrap_or(0)));
                Memory { location, bytes: form.attributes().bytes.into(), stages: stages.into() }
            },
        );
        let choice = |&instr: &Instr| {
            let mut resources = instr.ports().masks().map(u128::from);
            resources[0] |= u128::from(instr.form().slot().mask()) << FIRST_SLOT;
            if let Some(Memory {
                location: Location { area: Area::Data { buffer, .. }, .. },
                stages,
                ..
            }) = memory
                && let Some(bank) = buffer.and_then(|buffer| buffer.bank)
            {
                resources[(stages.0 as usize).saturating_sub(MEMORY_STAGE)] |=
                    1 << (FIRST_BANK + u32::from(bank));
            }
            Choice { instr, resources }
        };
        // Nothing reads a status flag, so their writes need no order.
        let accesses = instrs[0].accesses().filter(|access| access.reg.file() != RegFile::Status);
        let accesses: Vec<(Access, Units)> =
            accesses.map(|access| (access, access.reg.units())).collect();
        let [reads, writes] = [false, true].map(|write| {
            accesses
                .iter()
                .filter(|(access, _)| access.write == write)
                .fold(Units::default(), |all, (_, units)| all | *units)
        });
        let label = if let Some(&Operand::Label(label)) = inst.operands.last() {
            Some(label)
        } else {
            None
        };
        Ok(Task {
            choices: instrs.iter().map(choice).collect(),
            accesses,
            reads,
            writes,
            memory,
            label,
            next_trip: false,
        })
    }

    pub fn op(&self) -> Op {
        self.choices[0].instr.op()
    }

    /// Whether no memory access, and no other such instruction, may cross it.
    pub fn is_barrier(&self) -> bool {
        matches!(self.op(), Op::Acquire | Op::Release | Op::Done | Op::Event)
    }

    pub fn stores(&self) -> bool {
        self.memory.is_some_and(|memory| memory.location.store)
    }

    /// Whether running it once too often would show outside the function's registers and stack.
    pub fn has_effect(&self) -> bool {
        self.is_barrier()
            || self
                .memory
                .is_some_and(|memory| memory.location.store && memory.location.area != Area::Stack)
    }

    /// The bundles from its issue after which any other instruction may follow.
    pub fn duration(&self) -> i32 {
        let registers = self.accesses.iter().map(|(access, _)| i32::from(access.timing.stage));
        let ports = self
            .choices
            .iter()
            .filter_map(|choice| choice.resources.iter().rposition(|&used| used != 0));
        let memory = self.memory.map(|memory| memory.stages.1);
        registers
            .chain(ports.map(|stage| stage as i32 + 1))
            .chain(memory)
            .fold(self.barrier_shadow(), i32::max)
    }

    fn barrier_shadow(&self) -> i32 {
        match self.op() {
            Op::Acquire => AFTER_ACQUIRE,
            Op::Release => AFTER_LOCK,
            _ => 1,
        }
    }

    /// The least number of bundles from `self` to `later`, if their order matters. It can be negative.
    pub fn distance_to(&self, later: &Task) -> Option<i32> {
        let mut distance = match (self.is_barrier(), later.is_barrier()) {
            (_, true) if later.op() == Op::Done => Some(self.duration()),
            (true, true) => Some(self.barrier_shadow().min(AFTER_LOCK)),
            (true, false) if later.op().is_branch() => Some(1),
            (true, false) => later.memory.map(|_| self.barrier_shadow()),
            (false, true) => self.memory.map(|memory| memory.stages.1 - 1),
            (false, false) => self.memory_distance(later, 0),
        };
        if self.writes.intersects(later.reads | later.writes) || self.reads.intersects(later.writes)
        {
            for (first, first_units) in &self.accesses {
                let shared =
                    later.accesses.iter().filter(|(_, units)| units.intersects(*first_units));
                distance = shared.fold(distance, |distance, (second, _)| {
                    distance.max(register_distance(first, second))
                });
            }
        }
        distance
    }

    /// The bundles from `self` to the `later` of `trips` trips on, if the two can touch the same bytes.
    pub fn memory_distance(&self, later: &Task, trips: i32) -> Option<i32> {
        let (a, b) =
            self.memory.zip(later.memory).filter(|(a, b)| a.location.store || b.location.store)?;
        let overlap = |moved: i32| {
            let gap = b.location.offset.wrapping_add(moved).wrapping_sub(a.location.offset);
            -b.bytes < gap && gap < a.bytes
        };
        let meet = match (a.location.area, b.location.area) {
            (Area::Stack, Area::Stack) => overlap(0),
            (Area::Stack, _) | (_, Area::Stack) => false,
            _ if later.next_trip != self.next_trip => false,
            (
                Area::Data { buffer, base, step, stride, scope },
                Area::Data {
                    buffer: other,
                    base: other_base,
                    step: other_step,
                    stride: other_stride,
                    scope: other_scope,
                },
            ) => {
                let distinct = buffer.zip(other).is_some_and(|(a, b)| a != b);
                let in_step = (base, step, stride, scope)
                    == (other_base, other_step, other_stride, other_scope);
                match step {
                    _ if distinct && scope.is_some() && scope == other_scope => false,
                    _ if !in_step => true,
                    Some(step) => overlap(step.wrapping_mul(trips)),
                    None => trips > 0 || overlap(0),
                }
            }
        };
        meet.then_some(a.stages.1 - b.stages.0 + 1)
    }
}
