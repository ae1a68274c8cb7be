//! Every form of the instruction table either executes, or is refused for a stated reason.

use xdna_isa::{Bundle, Form, Op, Reg, RegFile};

use super::sample;
use crate::core::{Bench, FaultKind, Request, Stop};

/// What a form needs that the simulator lacks.
fn gap(form: Form) -> Option<&'static str> {
    let instr = sample(form);
    let has = |files: &[RegFile]| instr.accesses().any(|access| files.contains(&access.reg.file()));
    if form.attributes().cascade.is_some() {
        Some("cascade reads that r31 directs")
    } else if form.op() != Op::VMove && has(&[RegFile::Qx, RegFile::Qy, RegFile::Qex, RegFile::Qey])
    {
        Some("sparse vectors")
    } else {
        None
    }
}

/// A bench whose registers make the sample of a form valid.
fn prepared(form: Form) -> Bench {
    let instr = sample(form);
    let mut program = Vec::new();
    // A branch goes to address 0, which never ends, so its bound is what stops it.
    Bundle::new([instr]).unwrap().encode(&mut program);
    program.extend(super::assemble("wait 12"));
    let mut bench = Bench::new(&program);
    bench.core.set_strict(false);
    bench.stream_in.push_back(1);
    bench.cascade.push_back([1; 16]);
    for access in instr.accesses().filter(|access| !access.write) {
        bench.core.set_register(access.reg, &[]);
    }
    let mut set = |operand: usize, value: &[u32]| {
        bench.core.set_register(instr.reg(operand).unwrap(), bytemuck::cast_slice(value))
    };
    let last = instr.operands().len().saturating_sub(1);
    let pointer = instr.operands().iter().rposition(|operand| {
        operand.reg().is_some_and(|reg| reg.file() == RegFile::P || reg == Reg::SP)
    });
    match (form.op(), pointer) {
        (Op::LoadGather, _) => set(1, &[0x7_0000; 8]),
        (Op::LoadTile | Op::StoreTile, Some(pointer)) => set(pointer, &[0x9_F000]),
        (Op::FifoPop, Some(pointer)) => {
            set(pointer, &[0x7_8000]);
            set(pointer + 2, &[64]);
        }
        (_, Some(pointer)) if form.memory().is_some() => set(pointer, &[0x7_8000]),
        (
            Op::AccMul | Op::AccNegMul | Op::AccMac | Op::AccMsc | Op::AccAddMac | Op::AccAddMsc,
            _,
        ) => {
            let blocks = instr.reg(last - 2).is_some_and(|reg| reg.file() == RegFile::Ex);
            set(
                last,
                &[if blocks {
                    780
                } else if form.attributes().float {
                    60
                } else {
                    776
                }],
            );
        }
        (Op::AccAdd | Op::AccSub | Op::AccNeg, _) if form.attributes().float => set(last, &[60]),
        _ => {}
    }
    bench
}

#[test]
fn every_form_executes_or_names_what_is_missing() {
    for form in Form::all() {
        let expected = match gap(form) {
            Some(gap) => Err(FaultKind::Unsupported(gap)),
            None if form.op() == Op::LoadTile => {
                Ok(Stop::Request(Request::TileRead { offset: 0x1_F000 }))
            }
            None if form.op() == Op::StoreTile => {
                Ok(Stop::Request(Request::TileWrite { offset: 0x1_F000, word: 0 }))
            }
            None if form.op() == Op::EventError => Err(FaultKind::ErrorEvent),
            None if form.op().is_branch()
                && !matches!(form.op(), Op::JumpNonZero | Op::JumpNonZeroDecrement) =>
            {
                Ok(Stop::Bound)
            }
            None => Ok(Stop::Done),
        };
        assert_eq!(prepared(form).run(40).map_err(|fault| fault.kind), expected, "{form}");
    }
}

/// The table says what an instruction writes, and the lowering must not leave any of it out.
#[test]
fn every_form_writes_the_registers_that_the_table_lists() {
    let is_window = |form: Form| matches!(form.op(), Op::FifoFillExtra | Op::FifoPopExtra);
    for form in Form::all().filter(|&form| gap(form).is_none() && !is_window(form)) {
        let instr = sample(form);
        let plan = crate::core::lower::bundle(&Bundle::new([instr]).unwrap(), 0);
        for access in
            instr.accesses().filter(|access| access.write && access.reg.file() != RegFile::Status)
        {
            for span in crate::core::registers::spans(access.reg) {
                let write = plan
                    .writes
                    .iter()
                    .find(|write| write.span == span && write.stage == access.timing.stage);
                let write = write.unwrap_or_else(|| panic!("{form} does not write {}", access.reg));
                assert!(
                    write.terms.iter().all(|&term| plan.stage_of(term) <= write.stage),
                    "{form} writes before it computes"
                );
            }
        }
    }
}

#[test]
fn only_instructions_with_unpublished_results_are_approximated() {
    for form in Form::all().filter(|&form| gap(form).is_none()) {
        let mut bench = prepared(form);
        let _ = bench.run(40);
        let approximated =
            bench.core.take_warnings().iter().any(|warning| warning.contains("approximated"));
        let unpublished = matches!(
            form.op(),
            Op::Inverse
                | Op::InverseSqrt
                | Op::Sqrt
                | Op::VExp2
                | Op::VTanh
                | Op::FifoFillExtra
                | Op::FifoPopExtra
        );
        assert_eq!(approximated, unpublished || form.attributes().non_blocking, "{form}");
    }
}
