//! Each test has a right allocation, which must pass, and plants faults in it.

use xdna_isa::RegFile::{self, Ex, P, R, S, W, X};
use xdna_isa::{Op, Reg};

use super::*;
use crate::machine::{Label, Loop, Place, Role, VReg};
use crate::target::{Bank, Opcode, span};

const ALL: Footprint = Footprint { units: u128::MAX, stack_bytes: 128 };
/// The one function that can be called. It takes r0 to r7, and a word of the stack.
const CALLEE: Footprint = Footprint { units: 0xff, stack_bytes: 4 };
const W0: u8 = 48;
const S0: u8 = 92;
const HEAD: Label = Label::Local(1);

fn virtual_place(number: u32, first: u8, units: u8) -> Place {
    Place { vreg: VReg(number), first, units }
}

fn v(number: u32) -> Place {
    virtual_place(number, 0, 1)
}

fn real(first: u8, units: u8) -> Place {
    Place { vreg: VReg::CORE, first, units }
}

/// An instruction whose result the checker cannot predict.
fn define(place: Place, file: RegFile) -> Inst {
    Inst::new(Kind::Entry, &[place.write(file)])
}

fn consume(place: Place, file: RegFile) -> Inst {
    Inst::new(Kind::Entry, &[place.read(file)])
}

fn control(kind: Kind) -> Inst {
    Inst::new(kind, &[])
}

fn constant(place: Place, value: i32) -> Inst {
    Inst::machine(Op::Move, &[place.write(R), Operand::Imm(value)])
}

fn stack(store: bool, place: Place, file: RegFile, offset: i32) -> Inst {
    let data = if store { place.read(file) } else { place.write(file) };
    let mut inst = Inst::stack_access(data, place, (file.bits() / 8) as u8, store);
    inst.operands[1..].copy_from_slice(&[Operand::Fixed(Reg::SP), Operand::Imm(offset)]);
    inst
}

/// A function, and its allocation with virtual register `n` at unit `starts[n]`.
struct Case {
    original: Code,
    insts: Vec<Inst>,
}

impl Case {
    fn new(insts: &[Inst], starts: &[u8]) -> Self {
        let mut code =
            Code { insts: [insts, &[control(Kind::Return)]].concat(), ..Code::default() };
        starts.iter().for_each(|_| _ = code.fresh(Bank::Vector, 4, Role::Ordinary));
        let original = remember(&mut code);
        for register in code.insts.iter_mut().flat_map(Inst::registers_mut) {
            let Place { vreg, first, units } = register.place;
            register.place = real(starts[vreg.index()] + first, units);
        }
        Self { original, insts: code.insts }
    }

    fn with(mut self, at: usize, inst: Inst) -> Self {
        self.insts.insert(at, inst);
        self
    }

    fn without(mut self, at: usize) -> Self {
        self.insts.remove(at);
        self
    }

    fn check(self, own: Footprint) -> Checked {
        allocation(&self.original, &Code { insts: self.insts, ..Code::default() }, own, &[CALLEE])
    }

    #[track_caller]
    fn passes(self) {
        self.check(ALL).unwrap();
    }

    #[track_caller]
    fn fails(self, words: &str) {
        let problem = self.check(ALL).expect_err("a wrong allocation passed");
        assert!(problem.contains(words), "{problem}");
    }

    #[track_caller]
    fn loses_a_value(self) {
        self.fails("may not hold");
    }
}

#[test]
fn two_live_values_share_a_register_on_one_path() {
    let skip = Inst::new(Kind::Branch { if_zero: true, target: HEAD }, &[v(0).read(R)]);
    let (arm, join) = ([define(v(1), R), consume(v(1), R)], control(Kind::Label(HEAD)));
    let insts = [&[define(v(0), R), skip], &arm[..], &[join, consume(v(0), R)]].concat();
    Case::new(&insts, &[3, 4]).passes();
    Case::new(&insts, &[3, 3]).loses_a_value();
}

#[test]
fn a_value_is_lost_only_on_the_second_trip() {
    let again = Inst::new(Kind::Branch { if_zero: false, target: HEAD }, &[v(1).read(R)]);
    let insts =
        [define(v(0), R), control(Kind::Label(HEAD)), consume(v(0), R), define(v(1), R), again];
    Case::new(&insts, &[3, 4]).passes();
    Case::new(&insts, &[3, 3]).loses_a_value();
}

#[test]
fn a_copy_is_dropped_though_its_source_changes() {
    let copy = Inst::machine(Op::Move, &[v(1).write(R), v(0).read(R)]);
    let merged = |between| {
        Case::new(&[define(v(0), R), copy.clone(), between, consume(v(1), R)], &[3, 3]).without(1)
    };
    merged(consume(v(0), R)).passes();
    merged(define(v(0), R)).loses_a_value();
}

#[test]
fn half_of_a_vector_is_overwritten() {
    let (whole, low) = (virtual_place(0, 0, 2), virtual_place(0, 0, 1));
    let case = |read, other| {
        Case::new(&[define(whole, X), define(v(1), W), consume(read, X)], &[W0, other])
    };
    case(whole, W0 + 2).passes();
    case(whole, W0 + 1).loses_a_value();
    // Only the lower half matters to this reader.
    case(low, W0 + 1).passes();
    Case::new(&[define(whole, X)], &[W0 + 1]).fails("no X register starts");
}

#[test]
fn spills_overlap_or_go_missing() {
    let [a, b] = [0, 1].map(|number| virtual_place(number, 0, 2));
    let x0 = real(W0, 2);
    let case = |first, second| {
        Case::new(&[define(a, X), define(b, X), consume(a, X)], &[W0, W0])
            .with(1, stack(true, x0, X, first))
            .with(3, second)
            .with(4, stack(false, x0, X, first))
    };
    let apart = || stack(true, x0, X, -128);
    case(-64, apart()).passes();
    case(-128, apart()).loses_a_value();
    case(-64, stack(true, real(0, 1), R, -12)).loses_a_value();
    case(-64, apart()).without(1).loses_a_value();
    case(-64, apart()).without(4).loses_a_value();
    let in_halves = |low, high| {
        let half = |unit, offset| stack(false, real(unit, 1), W, offset);
        case(-64, apart()).without(4).with(4, half(W0, low)).with(4, half(W0 + 1, high))
    };
    in_halves(-64, -32).passes();
    in_halves(-32, -64).loses_a_value();
    case(-192, apart()).fails("outside the stack");
    case(-96, apart()).fails("outside the stack");
}

#[test]
fn a_spill_leaves_the_exponents_of_block_floats_behind() {
    let [a, b] = [0, 1].map(|number| virtual_place(number, 0, 2));
    let case = |file| {
        Case::new(&[define(a, file), define(b, file), consume(a, file)], &[W0, W0])
            .with(1, stack(true, real(W0, 2), X, -64))
            .with(3, stack(false, real(W0, 2), X, -64))
    };
    case(X).passes();
    case(Ex).loses_a_value();
}

#[test]
fn a_shift_survives_in_a_scalar_but_no_scalar_in_a_shift() {
    let case = |(home, unit), (away, other)| {
        let (here, there) = (real(unit, 1), real(other, 1));
        Case::new(&[define(v(0), home), define(v(1), home), consume(v(0), home)], &[unit; 2])
            .with(1, Inst::machine(Op::Move, &[there.write(away), here.read(home)]))
            .with(3, Inst::machine(Op::Move, &[here.write(home), there.read(away)]))
    };
    case((S, S0), (R, 5)).passes();
    case((R, 5), (S, S0)).loses_a_value();
}

#[test]
fn a_callee_overwrites_a_register_or_a_slot() {
    let call = control(Kind::Call { function: 0, clobbers: 0 });
    let case = |unit| Case::new(&[define(v(0), R), call.clone(), consume(v(0), R)], &[unit]);
    case(8).passes();
    case(7).loses_a_value();
    let saved = |offset| {
        let [store, load] = [true, false].map(|store| stack(store, real(7, 1), R, offset));
        case(7).with(1, store).with(3, load)
    };
    saved(-8).passes();
    saved(-4).loses_a_value();
    for units in [0xff, 0x100] {
        assert!(case(8).check(Footprint { units, ..ALL }).unwrap_err().contains("not told"));
    }
}

#[test]
fn a_value_is_made_again_from_the_wrong_thing() {
    let remade = |value| {
        let insts = [constant(v(0), 7), control(Kind::Label(HEAD)), consume(v(0), R)];
        Case::new(&insts, &[3]).without(0).with(1, constant(real(3, 1), value))
    };
    remade(7).passes();
    remade(8).loses_a_value();

    let wide = virtual_place(1, 0, 2);
    let spread = Inst::machine(Opcode::lanes(Op::VBroadcast, 32), &[wide.write(X), v(0).read(R)]);
    let delayed = |between| {
        let insts = [define(v(0), R), spread.clone(), between, consume(wide, X)];
        let mut case = Case::new(&insts, &[3, W0]);
        case.insts.swap(1, 2);
        case
    };
    delayed(consume(v(0), R)).passes();
    delayed(define(v(0), R)).loses_a_value();
}

#[test]
fn a_loop_calls_a_needed_register_free() {
    let info = Loop { head: HEAD, hints: Default::default(), trips: None, nest: false };
    let case = |live| {
        let (start, end) = (Kind::LoopStart(info), Kind::LoopEnd { head: HEAD, live });
        let body = [control(start), consume(v(0), R), control(end)];
        let insts = [&[define(v(0), R), define(v(1), R)], &body[..], &[consume(v(1), R)]];
        Case::new(&insts.concat(), &[3, 4])
    };
    case([span(3, 2), span(4, 1)]).passes();
    case([span(4, 1), span(4, 1)]).loses_a_value();
    case([span(3, 2), 0]).loses_a_value();
}

#[test]
fn an_instruction_is_dropped_changed_or_given_the_wrong_class() {
    let add = Inst::machine(Op::Add, &[v(1).write(R), v(0).read(R), Operand::Imm(1)]);
    let case = |read| Case::new(&[define(v(0), R), add.clone(), consume(v(read), R)], &[3, 4]);
    case(0).without(1).passes();
    case(1).without(1).loses_a_value();
    case(1).without(2).fails("missing");
    let mut changed = case(1);
    changed.insts[1].operands[2] = Operand::Imm(2);
    changed.fails("changed");

    let mut in_p0 = define(v(0), P);
    in_p0.registers_mut().for_each(|register| register.class = span(32, 1));
    Case::new(std::slice::from_ref(&in_p0), &[32]).passes();
    Case::new(&[in_p0], &[33]).fails("outside its class");
}
