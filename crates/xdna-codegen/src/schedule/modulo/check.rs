//! Proves that a pipelined loop keeps the dataflow of its sequential body, through the renaming.
//!
//! It runs a few trips in order, and notes which write each read sees. It then lays out the prologue, kernel and epilogue of as
//! many trips, and finds what each read sees there from the instruction table's timing alone. The two must agree, on every
//! read and on what is left after the loop. It uses none of the scheduler's edges, webs or lives.
//!
//! It does not cover the order of memory accesses, or the code that is later scheduled around the prologue and epilogue.

use std::collections::{HashMap, HashSet};

use xdna_isa::{Access, Instr, RegFile, Timing, Units};

use super::Pipeline;
use crate::machine::{Inst, Operand};
use crate::schedule::Counted;
use crate::schedule::task::Task;
use crate::target::{UNITS, members, reg_at, unit_of, units_of};

/// An instruction of the body, by its trip and its place.
type Instance = (i32, usize);
/// One unit of an access: the operand, or else the register's first unit, and the unit's place in it.
type Port = (Result<u8, usize>, usize);
/// Who wrote a value. `Err` has the unit in which it lay before the loop.
type Source = Result<(Instance, Port), usize>;

/// One instruction of a laid-out loop.
struct Issued {
    cycle: i32,
    instance: Instance,
    instr: Instr,
}

/// `body` has the loop's tasks before renaming, and `writable` the registers that the function may use.
pub(super) fn check(
    pipeline: &Pipeline,
    counted: &Counted,
    body: &[Task],
    writable: u128,
) -> Result<(), String> {
    // With the shortest run the prologue meets the epilogue, and with the longer one the kernel meets itself.
    [0, 2].into_iter().try_for_each(|repeats| {
        let trips = pipeline.least_trips() + repeats;
        compare(counted, body, trips, &lay_out(pipeline, repeats)?, writable)
    })
}

/// What issues when the kernel's branch is taken `repeats` times, without that branch.
fn lay_out(pipeline: &Pipeline, repeats: i32) -> Result<Vec<Issued>, String> {
    let interval = pipeline.interval;
    let later = |passes: i32| move |(cycle, task)| (cycle + passes * interval, task);
    let kernels = (1..=repeats).flat_map(|pass| pipeline.kernel().into_iter().map(later(pass)));
    let epilogue = pipeline.aftermath().into_iter().filter(|(cycle, _)| *cycle >= 0);
    let all = (pipeline.entrance(0).fixed.into_iter().chain(kernels))
        .chain(epilogue.map(later(repeats + 1)))
        .filter(|(_, task)| !task.op().is_branch());
    let mut by_slot = HashMap::new();
    for (at, (time, task)) in pipeline.trip.iter().enumerate() {
        by_slot.entry((time % interval, task.choices[0].instr)).or_insert(at);
    }
    all.map(|(cycle, task)| {
        // The prologue may have put another of the choices first.
        let mut slots = task.choices.iter().map(|each| (cycle.rem_euclid(interval), each.instr));
        let instr = task.choices[0].instr;
        let &at =
            slots.find_map(|slot| by_slot.get(&slot)).ok_or(format!("`{instr}` is astray"))?;
        let trip = (cycle - pipeline.trip[at].0) / interval + pipeline.stages - 1;
        Ok(Issued { cycle, instance: (trip, at), instr })
    })
    .collect()
}

/// The core's units for some of the allocator's.
fn core_units(set: u128) -> Units {
    let files = [RegFile::R, RegFile::P, RegFile::M, RegFile::S, RegFile::W, RegFile::Bm];
    let regs = members(set).filter_map(|unit| files.iter().find_map(|&file| reg_at(file, unit)));
    regs.fold(Units::default(), |all, reg| all | reg.units())
}

/// Each unit that `instr`, which stands for `inst`, writes, or else reads to some purpose.
fn touched(inst: &Inst, instr: Instr, write: bool) -> impl Iterator<Item = (Port, usize, Timing)> {
    // Nothing reads a status flag.
    let wanted = move |each: &Access| each.write == write && each.reg.file() != RegFile::Status;
    instr.accesses().filter(wanted).flat_map(move |access| {
        let mut units = access.reg.units();
        let name = access.operand.ok_or(units.iter().next().unwrap_or(0));
        let operand = access.operand.and_then(|at| inst.operands.get(usize::from(at)));
        if let (Some(Operand::Register(register)), Some(first)) = (operand, unit_of(access.reg))
            && !write
            && register.place.units < units_of(register.file)
        {
            units = core_units(crate::target::span(first, register.place.units));
        }
        units.iter().enumerate().map(move |(at, unit)| ((name, at), unit, access.timing))
    })
}

fn compare(
    counted: &Counted,
    body: &[Task],
    trips: i32,
    issued: &[Issued],
    writable: u128,
) -> Result<(), String> {
    let mut holds: Vec<Source> = (0..Units::COUNT).map(Err).collect();
    let (mut wanted, mut stores) = (HashMap::new(), HashSet::new());
    for instance in (0..trips).flat_map(|trip| (0..body.len()).map(move |at| (trip, at))) {
        let (inst, instr) = (&counted.body[instance.1], body[instance.1].choices[0].instr);
        wanted.extend(
            touched(inst, instr, false).map(|(port, unit, _)| ((instance, port), holds[unit])),
        );
        touched(inst, instr, true).for_each(|(port, unit, _)| holds[unit] = Ok((instance, port)));
        stores.extend(is_store(instr).then_some(instance));
    }

    // For each unit, its writes in the order in which they land.
    let mut writes: Vec<Vec<(i32, Timing, Source)>> = vec![Vec::new(); Units::COUNT];
    for &Issued { cycle, instance, instr } in issued {
        for (port, unit, timing) in touched(&counted.body[instance.1], instr, true) {
            writes[unit].push((cycle, timing, Ok((instance, port))));
        }
        if is_store(instr) && !stores.remove(&instance) {
            return Err(format!("`{instr}` stores once too often, in trip {}", instance.0));
        }
    }
    let landing = |&(cycle, timing, _): &(i32, Timing, Source)| cycle + i32::from(timing.stage);
    writes.iter_mut().for_each(|writes| writes.sort_by_key(landing));
    if let Some((trip, at)) = stores.into_iter().min() {
        return Err(format!("store {at} of trip {trip} never runs"));
    }

    // What runs ahead for a trip that does not exist may read anything.
    for &Issued { cycle, instance, instr } in issued.iter().filter(|each| each.instance.0 < trips) {
        for (port, unit, timing) in touched(&counted.body[instance.1], instr, false) {
            let has_landed = |(issue, write, _): &&(i32, Timing, Source)| {
                cycle - issue >= Timing::distance(*write, timing)
            };
            let seen = writes[unit].iter().rfind(has_landed).map_or(Err(unit), |write| write.2);
            let meant = wanted.get(&(instance, port));
            if meant != Some(&seen) {
                return Err(format!("`{instr}` at {instance:?} sees {seen:?}, and not {meant:?}"));
            }
        }
    }

    // The counter and the kernel's address are live, though the body never names them.
    let passed_through =
        counted.live & !counted.body.iter().fold(0, |all, inst| all | inst.units(true));
    // So are the callers' registers, and those of the FIFOs.
    let others = crate::target::span(0, UNITS as u8) & !writable;
    for unit in core_units(counted.live_after | passed_through | others).iter() {
        let left = writes[unit].last().map_or(Err(unit), |write| write.2);
        if left != holds[unit] {
            return Err(format!("the loop leaves {left:?}, and not {:?}", holds[unit]));
        }
    }
    Ok(())
}

fn is_store(instr: Instr) -> bool {
    instr.form().memory().is_some_and(|used| used.store.is_some())
}

#[cfg(test)]
mod tests {
    use xdna_isa::RegFile::{P, R};
    use xdna_isa::{Addressing, Op};

    use super::*;
    use crate::ir::LoopHints;
    use crate::machine::{Area, Kind, Label, Location, Loop, Place, VReg};
    use crate::target::{Opcode, span};

    const WRITABLE: u128 = !(1 << 20);

    fn unit(first: u8) -> Place {
        Place { vreg: VReg::CORE, first, units: 1 }
    }

    /// A load or store of a word, which steps its pointer.
    fn access(store: bool, data: u8, pointer: u8) -> Inst {
        let (op, data) =
            if store { (Op::Store, unit(data).read(R)) } else { (Op::Load, unit(data).write(R)) };
        let opcode = Opcode { bytes: 4, addressing: Some(Addressing::Post), ..op.into() };
        let mut inst = Inst::machine(opcode, &[data, unit(pointer).update(P), Operand::Imm(4)]);
        if let (Kind::Machine(machine), true) = (&mut inst.kind, store) {
            machine.location = Some(Location { area: Area::Stack, offset: 0, store });
        }
        inst
    }

    /// Pipelines `out[i] = in[i]^4`, with the results summed in r2, and checks it after `plant`.
    fn verdict(plant: impl FnOnce(&mut Pipeline)) -> Result<(), String> {
        let binary = |op, [to, a, b]: [u8; 3]| {
            Inst::machine(op, &[unit(to).write(R), unit(a).read(R), unit(b).read(R)])
        };
        let (square, sum) = (binary(Op::Mul, [1, 1, 1]), binary(Op::Add, [2, 2, 1]));
        let body = [access(false, 1, 32), square.clone(), square, sum, access(true, 1, 33)];
        let hints = LoopHints { max_stages: 8, ..LoopHints::default() };
        let counted = Counted {
            info: Loop { head: Label::Local(1), hints, trips: None, nest: false },
            body: &body,
            counter: unit(3),
            pointer: unit(34),
            spare: unit(4),
            live: span(2, 2) | span(32, 3),
            live_after: span(2, 1),
        };
        let tasks = || body.iter().map(|inst| Task::new(inst).unwrap()).collect::<Vec<_>>();
        let mut pipeline =
            super::super::pipeline(&counted, tasks(), WRITABLE, 40).unwrap().unwrap();
        assert!(pipeline.stages > 1);
        plant(&mut pipeline);
        check(&pipeline, &counted, &tasks(), WRITABLE)
    }

    /// Changes the body's instruction `at` wherever it issues.
    fn change(pipeline: &mut Pipeline, at: usize, change: impl Fn(&mut (i32, Task))) {
        let (old, interval) = (pipeline.trip[at].clone(), pipeline.interval);
        let is_it = |(time, task): &&mut (i32, Task)| {
            time % interval == old.0 % interval && task.choices[0].instr == old.1.choices[0].instr
        };
        pipeline.trip.iter_mut().chain(&mut pipeline.epilogue).filter(is_it).for_each(change);
    }

    /// Moves the loaded value to scalar `to`, in the load and in the square that reads it.
    fn rename_the_load(pipeline: &mut Pipeline, to: u8, reader_too: bool) {
        let squared = pipeline.trip[1].1.accesses.iter().find(|(access, _)| access.write).unwrap();
        let squared = unit(unit_of(squared.0.reg).unwrap());
        let square =
            Inst::machine(Op::Mul, &[squared.write(R), unit(to).read(R), unit(to).read(R)]);
        change(pipeline, 0, |timed| timed.1 = Task::new(&access(false, to, 32)).unwrap());
        if reader_too {
            change(pipeline, 1, |timed| timed.1 = Task::new(&square).unwrap());
        }
    }

    #[track_caller]
    fn fails(words: &str, plant: impl FnOnce(&mut Pipeline)) {
        let problem = verdict(plant).expect_err("a wrong pipeline passed");
        assert!(problem.contains(words), "{problem}");
    }

    #[test]
    fn a_wrong_renaming_is_found() {
        verdict(|pipeline| rename_the_load(pipeline, 12, true)).unwrap();
        fails("sees", |pipeline| rename_the_load(pipeline, 12, false));
        // The running sum, the loop's counter, and a register of the caller's.
        fails("sees", |pipeline| rename_the_load(pipeline, 2, true));
        fails("leaves", |pipeline| rename_the_load(pipeline, 3, true));
        fails("leaves", |pipeline| rename_the_load(pipeline, 20, true));
    }

    #[test]
    fn a_read_of_another_trips_value_is_found() {
        // The load lands a cycle after its reader has looked.
        fails("sees", |pipeline| {
            let gap = pipeline.trip[1].0 - pipeline.trip[0].0;
            pipeline.trip[0].0 += gap - 6;
        });
    }

    #[test]
    fn an_epilogue_that_leaves_work_out_is_found() {
        fails("never runs", |pipeline| pipeline.epilogue.retain(|(_, task)| !task.stores()));
        fails("leaves", |pipeline| pipeline.epilogue.retain(|(_, task)| task.op() != Op::Add));
    }
}
