//! The loop that runs one step for each cycle.

use xdna_isa::{BRANCH_ALIGNMENT, RegFile};

use super::fault::Response;
use super::machine::{Machine, Trap};
use super::program::{Program, StepId};
use super::registers::{ADDRESS_MASK, LC, LE, LS, SP};
use super::simd::vectorised;
use super::step::Step;
use super::{BANKS, Counters, Fault, FaultKind, Mark, Side, Stop};

/// Bytes from the last write of `ls`, `le` or `lc` to the loop's last bundle (documented: llvm-aie
/// `AIE2PInstrInfo.cpp` at c03c4919).
const LOOP_SETUP_BYTES: u32 = 112;
/// The least distance at which a loop is known to work (measured: strix-halo-maxx `MACHINE.md`).
const WORKING_SETUP_BYTES: u32 = 80;
const SHORTEST_LOOP: usize = 3;

/// Marks that nobody takes are dropped after this many.
const MOST_MARKS: usize = 1 << 20;

/// Where a core stands in its program, and what it has counted.
#[derive(Default)]
pub(super) struct Progress {
    /// The step that runs next. `None` before the first.
    pub step: Option<StepId>,
    pub clock: u64,
    pub counters: Counters,
    /// The tracking bits of the registers that have been written.
    pub written: u128,
    /// The address that last set up the hardware loop, until the loop has been checked.
    pub loop_setup: Option<u32>,
    /// The lowest and highest value of `sp`.
    pub stack: Option<(u32, u32)>,
    pub strict: bool,
    pub marks: Vec<Mark>,
    pub warnings: Vec<Fault>,
    /// The kinds that have been warned of since the core started.
    pub warned: Vec<FaultKind>,
}

/// One call of [`Core::run`](super::Core::run).
pub(super) struct Run<'a> {
    program: &'a Program,
    progress: &'a mut Progress,
    bound: u64,
    outcome: Result<Stop, Fault>,
}

pub(super) fn run(
    machine: &mut Machine,
    program: &Program,
    progress: &mut Progress,
    bound: u64,
) -> Result<Stop, Fault> {
    #[inline(always)]
    fn enter(machine: &mut Machine, run: &mut Run) {
        run.outcome = run.cycles(machine);
    }
    let mut run = Run { program, progress, bound, outcome: Ok(Stop::Bound) };
    vectorised!(Loops, &mut Run, enter, enter, enter).run(program.level, machine, &mut run);
    run.outcome
}

impl Run<'_> {
    #[inline(always)]
    fn cycles(&mut self, m: &mut Machine) -> Result<Stop, Fault> {
        let program = self.program;
        let mut id = match self.progress.step {
            Some(id) => id,
            None => program
                .follow(program.step(Program::EMPTY), 0)
                .map_err(|kind| program.fault(kind, 0))?,
        };
        loop {
            self.progress.step = Some(id);
            let step = program.step(id);
            if step.is_rare
                || step.needs & !self.progress.written != 0
                || self.progress.clock >= self.bound
            {
                if id == Program::EMPTY {
                    return Ok(Stop::Done);
                }
                if self.progress.clock >= self.bound && !step.rare.drains {
                    return Ok(Stop::Bound);
                }
                self.check(m, step)?;
                m.surroundings.clock = self.progress.clock;
            }
            for call in &step.calls {
                call.kernel.run(m, call);
            }
            if let Some((trap, address)) = m.trap {
                return match trap {
                    Trap::Fault(kind) => Err(program.fault(kind, address.into())),
                    Trap::NeedsNeighbours => Ok(Stop::NeedsNeighbours),
                    Trap::Request(request) => Ok(Stop::Request(request)),
                };
            }
            m.surroundings.granted = 0;
            land(m, step);
            self.progress.written |= step.writes;
            let next = if step.is_rare && self.finish_rare(m, step)? {
                program.advance(step, None)
            } else {
                self.count(m, step);
                program.follow(step, self.next_address(m, step)?)
            };
            id = next.map_err(|kind| program.fault(kind, step.address))?;
        }
    }

    #[inline(always)]
    fn count(&mut self, m: &mut Machine, step: &Step) {
        let (progress, loads) = (&mut *self.progress, std::mem::take(&mut m.bank_loads));
        progress.clock += 1;
        progress.counters.bundles += 1;
        progress.counters.mac_cycles += u64::from(step.multiplies);
        for (bank, accesses) in progress.counters.bank_accesses.iter_mut().enumerate() {
            *accesses += loads >> (4 * (Side::Own as usize * BANKS + bank)) & 15;
        }
        // A cycle lasts as long as its busiest bank (measured: strix-halo-maxx `MACHINE.md`, M4).
        if loads & 0xEEEE_EEEE_EEEE_EEEE != 0 {
            let busiest = (0..16).fold(0, |most, bank| most.max(loads >> (4 * bank) & 15));
            progress.clock += busiest - 1;
            progress.counters.bank_stalls += busiest - 1;
        }
    }

    #[inline(always)]
    fn next_address(&mut self, m: &mut Machine, step: &Step) -> Result<u32, Fault> {
        let mut next = step.following;
        if step.address == m.read::<u32>(LE) {
            let count: u32 = m.read(LC);
            m.write(LC, count.saturating_sub(1));
            if count > 1 {
                next = m.read(LS);
                if let Some(setup) = self.progress.loop_setup.take() {
                    self.check_loop(m, step, setup, next)?;
                }
            }
        }
        if step.ends_branch {
            next = m.surroundings.branch.take().unwrap_or(next);
        }
        Ok(next)
    }

    /// Faults, unless working programs do the same.
    fn object(&mut self, m: &mut Machine, kind: FaultKind, address: u32) -> Result<(), Fault> {
        let stops = match kind.response() {
            Response::Stop => true,
            Response::Overlook => !m.surroundings.overlooked.admits(kind, address),
            Response::Warn | Response::Allow => self.progress.strict,
        };
        if stops {
            return Err(self.program.fault(kind, address));
        }
        if kind.response() == Response::Warn && !self.progress.warned.contains(&kind) {
            self.progress.warned.push(kind);
            self.progress.warnings.push(self.program.fault(kind, address));
        }
        Ok(())
    }

    #[cold]
    fn check(&mut self, m: &mut Machine, step: &Step) -> Result<(), Fault> {
        for &(kind, address) in &step.rare.faults {
            self.object(m, kind, address.into())?;
        }
        for &(bit, reg, address) in &step.rare.checks {
            if self.progress.written & bit == 0 {
                if reg.file() == RegFile::Control {
                    self.object(m, FaultKind::UnsetMode(reg), address.into())?;
                    self.progress.written |= bit;
                } else {
                    self.object(m, FaultKind::UnwrittenRegister(reg), address.into())?;
                }
            }
        }
        Ok(())
    }

    /// Says whether the core halts, in which case the cycle has been counted.
    #[cold]
    fn finish_rare(&mut self, m: &mut Machine, step: &Step) -> Result<bool, Fault> {
        let progress = &mut *self.progress;
        if let Some(event) = step.rare.event.filter(|_| progress.marks.len() < MOST_MARKS) {
            progress.marks.push(Mark {
                event,
                cycle: progress.clock,
                bundles: progress.counters.bundles,
            });
        }
        if step.rare.sets_stack {
            let sp: u32 = m.read(SP);
            progress.stack =
                Some(progress.stack.map_or((sp, sp), |(low, high)| (low.min(sp), high.max(sp))));
        }
        if step.rare.sets_loop {
            progress.loop_setup = Some(step.address);
            let end: u32 = m.read(LE);
            if end != ADDRESS_MASK && !end.is_multiple_of(BRANCH_ALIGNMENT) {
                self.object(
                    m,
                    FaultKind::LoopRule("its last bundle is not at a multiple of 16"),
                    step.address,
                )?;
            }
        }
        if step.rare.halts && !step.rare.drains {
            self.count(m, step);
        }
        Ok(step.rare.halts)
    }

    #[cold]
    fn check_loop(
        &mut self,
        m: &mut Machine,
        last: &Step,
        setup: u32,
        start: u32,
    ) -> Result<(), Fault> {
        let third = (1..SHORTEST_LOOP).fold(start, |address, _| self.program.after(address));
        let lead = last.address.checked_sub(setup).filter(|&bytes| bytes < LOOP_SETUP_BYTES);
        let kind = if !start.is_multiple_of(BRANCH_ALIGNMENT) {
            FaultKind::LoopRule("its start is not a multiple of 16")
        } else if last.following - last.address != 16 {
            FaultKind::LoopRule("its last bundle is not 16 bytes wide")
        } else if let Some(bytes) = lead {
            let kind =
                FaultKind::LoopRule("it is set up less than 112 bytes before its last bundle");
            if bytes >= WORKING_SETUP_BYTES && m.surroundings.overlooked.admits(kind, last.address)
            {
                return Ok(());
            }
            kind
        } else if third > last.address {
            FaultKind::ShortLoop
        } else {
            return Ok(());
        };
        self.object(m, kind, last.address)
    }
}

/// Fills the latches of this cycle, and writes the results that are due.
#[inline(always)]
fn land(m: &mut Machine, step: &Step) {
    for sum in &step.sums {
        let [a, b] = [m.read::<u32>(sum.terms[0]), m.read(sum.terms[1])];
        m.write(sum.to, a.wrapping_add(b).wrapping_add(sum.immediate) & sum.kept);
    }
    for line in &step.lines {
        m.write(line.to, m.read::<[u32; 16]>(line.from));
    }
    for half in &step.half_lines {
        m.write(half.to, m.read::<[u32; 8]>(half.from));
    }
}
