//! Turns allocated code into bundles.
//!
//! The core has no interlocks. Nothing is in flight across a label or a branch, except into and out of a pipelined kernel.

mod flow;
mod modulo;
mod task;
mod trace;

use xdna_isa::RegFile::{P, R};
use xdna_isa::{DELAY_SLOTS, Op, Reg};

use modulo::Pipeline;
use task::Task;
pub(crate) use trace::Issue;
use trace::{BRANCH_CYCLES, Exit, Timed, Trace};

use crate::machine::{Code, Inst, Kind, Label, Loop, Operand, Place};
use crate::target::{Bank, Opcode};
use crate::{Error, LoopReport};

/// The most passes of a kernel that are repeated ahead of it in a nest.
const MAX_PEELED: i32 = 2;

pub(crate) enum Piece {
    /// The next bundle is a branch target.
    Label(Label),
    Issue(Issue),
}

struct Emitter<'a> {
    code: &'a mut Code,
    name: &'a str,
    serial: bool,
    /// The units that a pipelined loop may rename values into.
    writable: u128,
    trace: Trace,
    pieces: Vec<Piece>,
    loops: Vec<LoopReport>,
    /// The tables of calls, which follow the function.
    tables: Vec<(Label, Vec<Label>)>,
}

/// A loop's instructions, and the registers that run it.
#[derive(Clone, Copy)]
struct Counted<'a> {
    info: Loop,
    body: &'a [Inst],
    counter: Place,
    pointer: Place,
    spare: Place,
    /// The units that are live between trips, and after the last.
    live: u128,
    live_after: u128,
}

impl<'a> Counted<'a> {
    /// The loop that `insts` starts with, and what follows it.
    fn split(insts: &'a [Inst]) -> Option<(Counted<'a>, &'a [Inst])> {
        let Kind::LoopStart(info) = insts.first()?.kind else { return None };
        let (end, [live, live_after]) =
            insts.iter().enumerate().find_map(|(at, inst)| match inst.kind {
                Kind::LoopEnd { head, live } if head == info.head => Some((at, live)),
                _ => None,
            })?;
        let places: Vec<Place> = insts[0].registers().map(|register| register.place).collect();
        let &[counter, pointer, spare] = &places[..] else { return None };
        Some((
            Counted { info, body: &insts[1..end], counter, pointer, spare, live, live_after },
            &insts[end + 1..],
        ))
    }

    fn count(&self, change: i32) -> Inst {
        Inst::machine(Op::Add, &[self.counter.write(R), self.counter.read(R), Operand::Imm(change)])
    }

    /// Jumps through the pointer unless the counter is zero, and counts down.
    fn repeat(&self) -> Result<Task, Error> {
        Task::new(&Inst::machine(
            Op::JumpNonZeroDecrement,
            &[self.counter.write(R), self.counter.read(R), self.pointer.read(P)],
        ))
    }

    fn aim(&self, target: Label) -> Inst {
        Inst::machine(Op::Move, &[self.pointer.write(P), Operand::Label(target)])
    }
}

fn tasks(insts: &[Inst]) -> Result<Vec<Task>, Error> {
    insts.iter().map(Task::new).collect()
}

fn branch(if_zero: bool, tested: Operand, target: Label) -> Inst {
    Inst::machine(
        if if_zero { Op::JumpZero } else { Op::JumpNonZero },
        &[tested, Operand::Label(target)],
    )
}

fn exit_by(branch: &Inst) -> Result<Exit, Error> {
    Ok(Exit { fixed: vec![(-BRANCH_CYCLES, Task::new(branch)?)], grace: 0 })
}

pub(crate) fn schedule(
    code: &mut Code,
    name: &str,
    clobbers: u128,
    serial: bool,
) -> Result<(Vec<Piece>, Vec<LoopReport>), Error> {
    let writable = (clobbers | !Bank::Scalar.units()) & !code.fixed_units();
    let mut insts = std::mem::take(&mut code.insts);
    flow::call_through_tables(&mut insts);
    flow::simplify(&mut insts);
    let mut emitter = Emitter {
        code,
        name,
        serial,
        writable,
        trace: Trace::default(),
        pieces: Vec::new(),
        loops: Vec::new(),
        tables: Vec::new(),
    };
    emitter.insts(&insts)?;
    for (table, functions) in std::mem::take(&mut emitter.tables) {
        emitter.mark(table)?;
        functions.into_iter().try_for_each(|function| emitter.jump(function))?;
    }
    Ok((emitter.pieces, emitter.loops))
}

impl Emitter<'_> {
    fn insts(&mut self, mut insts: &[Inst]) -> Result<(), Error> {
        while let Some(inst) = insts.first() {
            if let Some((counted, rest)) = Counted::split(insts) {
                if counted.info.nest {
                    self.nest(counted)?
                } else {
                    self.innermost(counted)?
                }
                insts = rest;
                continue;
            }
            match &inst.kind {
                Kind::Machine(_) if inst.op() == Some(Op::Done) => {
                    // The core fetches on for a few cycles after `done`.
                    self.add(inst)?;
                    self.flush(&Exit::default())?;
                    self.pieces.extend((0..DELAY_SLOTS).map(|_| Piece::Issue(Issue::new())));
                }
                Kind::Machine(_) => self.add(inst)?,
                Kind::Label(label) => self.mark(*label)?,
                Kind::Jump(target) => self.jump(*target)?,
                Kind::Branch { if_zero, target } => {
                    self.leave(&branch(*if_zero, inst.operands[0], *target))?
                }
                Kind::Table { table, targets } => {
                    self.leave(&Inst::machine(Op::Jump, &inst.operands))?;
                    self.mark(*table)?;
                    targets.iter().try_for_each(|&target| self.jump(target))?;
                }
                Kind::CallTable { table, functions } => {
                    // No published program calls through a register, so this links by hand.
                    let back = self.code.label();
                    let link = [Operand::Fixed(Reg::LR), Operand::Label(back)];
                    self.add(&Inst::machine(Op::Move, &link))?;
                    self.leave(&Inst::machine(Op::Jump, &inst.operands))?;
                    self.mark(back)?;
                    self.tables.push((*table, functions.clone()));
                }
                Kind::Call { function, .. } => {
                    self.leave(&Inst::machine(
                        Op::Call,
                        &[Operand::Label(Label::Function(*function))],
                    ))?;
                    let back = self.code.label();
                    self.mark(back)?;
                }
                Kind::Return if self.name == "main" => {}
                Kind::Return => {
                    self.leave(&Inst::machine(Op::Return, &[Operand::Fixed(Reg::LR)]))?
                }
                Kind::Entry | Kind::LoopStart(_) | Kind::LoopEnd { .. } => {}
            }
            insts = &insts[1..];
        }
        Ok(())
    }

    fn add(&mut self, inst: &Inst) -> Result<(), Error> {
        self.trace.tasks.push(Task::new(inst)?);
        Ok(())
    }

    fn issue(&mut self, length: i32, tasks: &[Timed]) {
        self.pieces.extend(trace::issues(length, tasks).into_iter().map(Piece::Issue));
    }

    /// Ends the trace. Gives its tasks, with times that count from its end.
    fn flush(&mut self, exit: &Exit) -> Result<Vec<Timed>, Error> {
        let (length, tasks) = std::mem::take(&mut self.trace).schedule(exit, self.serial)?;
        self.issue(length, &tasks);
        Ok(tasks.into_iter().map(|(time, task)| (time - length, task)).collect())
    }

    fn leave(&mut self, branch: &Inst) -> Result<(), Error> {
        self.flush(&exit_by(branch)?).map(drop)
    }

    fn jump(&mut self, target: Label) -> Result<(), Error> {
        self.leave(&Inst::machine(Op::Jump, &[Operand::Label(target)]))
    }

    fn mark(&mut self, label: Label) -> Result<(), Error> {
        if !self.trace.is_empty() {
            self.flush(&Exit::default())?;
        }
        self.pieces.push(Piece::Label(label));
        Ok(())
    }

    /// A loop that finishes each trip before it starts the next.
    fn plain_loop(&mut self, counted: Counted) -> Result<(), Error> {
        self.mark(counted.info.head)?;
        self.insts(counted.body)?;
        self.close_loop(counted)
    }

    fn close_loop(&mut self, counted: Counted) -> Result<(), Error> {
        self.add(&counted.count(-1))?;
        self.leave(&branch(false, counted.counter.read(R), counted.info.head))
    }

    /// Pipelines an innermost loop if that pays, and reports it.
    fn pipeline(&mut self, counted: Counted) -> Result<Option<Pipeline>, Error> {
        let body = tasks(counted.body)?;
        let plain = Trace {
            entry: Vec::new(),
            tasks: [body.clone(), tasks(&[counted.count(-1)])?].concat(),
        };
        let (cycles, _) = plain.schedule(
            &exit_by(&branch(false, counted.counter.read(R), counted.info.head))?,
            self.serial,
        )?;
        let pipeline = if counted.info.hints.max_stages == 0 || body.iter().any(Task::is_barrier) {
            None
        } else {
            modulo::pipeline(&counted, body, self.writable, cycles)?
        };
        let (interval, stages) =
            pipeline.as_ref().map_or((cycles, 1), |pipeline| (pipeline.interval, pipeline.stages));
        let (function, line) = (self.name.into(), counted.info.hints.line);
        self.loops.push(LoopReport {
            function,
            line,
            interval: interval as u32,
            stages: stages as u32,
        });
        Ok(pipeline)
    }

    fn innermost(&mut self, counted: Counted) -> Result<(), Error> {
        let pipeline = self.pipeline(counted)?;
        self.scheduled_loop(counted, pipeline.as_ref())
    }

    fn scheduled_loop(
        &mut self,
        counted: Counted,
        pipeline: Option<&Pipeline>,
    ) -> Result<(), Error> {
        let Some(pipeline) = pipeline else { return self.plain_loop(counted) };
        let (kernel, end) = (self.code.label(), self.code.label());
        let may_be_short = counted.info.hints.min_trips.max(1) < pipeline.least_trips() as u32;
        if may_be_short {
            let (long, spare) = (self.code.label(), counted.spare);
            self.add(&Inst::machine(
                Op::Move,
                &[spare.write(R), Operand::Imm(pipeline.least_trips())],
            ))?;
            self.add(&Inst::machine(
                Opcode::signed(Op::Lt, false),
                &[spare.write(R), counted.counter.read(R), spare.read(R)],
            ))?;
            self.leave(&branch(true, spare.read(R), long))?;
            self.plain_loop(counted)?;
            self.jump(end)?;
            self.mark(long)?;
        }
        self.add(&counted.aim(kernel))?;
        self.kernel(counted, pipeline, kernel)?;
        if may_be_short { self.mark(end) } else { Ok(()) }
    }

    /// Ends the trace in the prologue, emits the kernel, and starts the next trace with the epilogue.
    fn kernel(&mut self, counted: Counted, pipeline: &Pipeline, label: Label) -> Result<(), Error> {
        self.add(&counted.count(-pipeline.least_trips()))?;
        self.flush(&pipeline.entrance(0))?;
        self.mark(label)?;
        self.issue(pipeline.interval, &pipeline.kernel());
        self.trace.entry = pipeline.aftermath();
        Ok(())
    }

    /// Overlaps the end of each trip with the start of the next, up to the kernel of the loop inside.
    fn nest(&mut self, outer: Counted) -> Result<(), Error> {
        let (before, rest) = outer
            .body
            .split_at(outer.body.iter().take_while(|inst| inst.as_machine().is_some()).count());
        let Some((inner, after)) = Counted::split(rest) else { return self.plain_loop(outer) };
        let pipeline = self.pipeline(inner)?;
        let mut restarts = Vec::new();
        if let Some(pipeline) = &pipeline {
            for peeled in 0..=MAX_PEELED {
                restarts.extend(Restart::new(outer, before, inner, pipeline, peeled)?);
            }
        }
        let Some(pipeline) = pipeline.as_ref().filter(|_| !restarts.is_empty()) else {
            self.mark(outer.info.head)?;
            self.insts(before)?;
            self.scheduled_loop(inner, pipeline.as_ref())?;
            self.insts(after)?;
            return self.close_loop(outer);
        };
        let kernel = self.code.label();
        self.insts(&[outer.count(-1), outer.aim(kernel)])?;
        self.insts(before)?;
        self.kernel(inner, pipeline, kernel)?;
        self.insts(after)?;

        // A peeled pass gives the stores of the last trip room, and must save two cycles to earn its bytes.
        let mut best = (i32::MAX, 0);
        for (restart, peeled) in restarts.iter().zip(0..) {
            let mut trace = self.trace.clone();
            trace.tasks.extend(restart.tasks.clone());
            best = best.min((
                trace.schedule(&restart.exit, false)?.0 - peeled * (pipeline.interval - 1),
                peeled,
            ));
        }
        let restart = restarts.swap_remove(best.1 as usize);
        self.trace.tasks.extend(restart.tasks);
        self.trace.entry = self.flush(&restart.exit)?;
        self.trace.entry.iter_mut().for_each(|(_, task)| task.next_trip = false);
        Ok(())
    }
}

/// Takes out of a prologue the loads that could as well come before it in sequential order. They may
/// then go earlier, and leave their slots to the code around.
fn first_loads(prologue: &mut Vec<Timed>) -> Vec<Task> {
    let (mut all, mut free) = (std::mem::take(prologue), Vec::new());
    all.sort_by_key(|(time, _)| *time);
    for (at, (time, task)) in all.iter().enumerate() {
        let is_apart = |(_, earlier): &Timed| earlier.distance_to(task).is_none();
        let follows = |(then, later): &Timed| task.distance_to(later) <= Some(then - time);
        let is_first =
            *time < 0 && prologue.iter().all(is_apart) && all[at + 1..].iter().all(follows);
        if task.op() == Op::Load && is_first {
            free.push(task.clone());
        } else {
            prologue.push((*time, task.clone()));
        }
    }
    free
}

/// The start of a nest's next trip, up to the branch back to the kernel.
struct Restart {
    tasks: Vec<Task>,
    exit: Exit,
}

impl Restart {
    /// It also runs once after the last trip, so there is none if that would have an effect.
    fn new(
        outer: Counted,
        before: &[Inst],
        inner: Counted,
        pipeline: &Pipeline,
        peeled: i32,
    ) -> Result<Option<Restart>, Error> {
        let passes = pipeline.least_trips() + peeled;
        let mut restart = Restart {
            tasks: tasks(&[before, &[inner.count(-passes)]].concat())?,
            exit: pipeline.entrance(peeled),
        };
        restart.tasks.extend(first_loads(&mut restart.exit.fixed));
        restart.exit.fixed.push((-BRANCH_CYCLES, outer.repeat()?));
        let fixed = &mut restart.exit.fixed;
        restart
            .tasks
            .iter_mut()
            .chain(fixed.iter_mut().map(|(_, task)| task))
            .for_each(|task| task.next_trip = true);
        let prologue = fixed.iter().filter(|(time, _)| *time < 0).map(|(_, task)| task);
        let harmless = !prologue.chain(&restart.tasks).any(Task::has_effect);
        Ok((harmless && inner.info.hints.min_trips >= passes as u32).then_some(restart))
    }
}
