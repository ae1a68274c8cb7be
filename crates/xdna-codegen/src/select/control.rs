//! Functions, calls, loops and branches.

use std::collections::HashMap;

use xdna_isa::RegFile::{P, R};
use xdna_isa::{Op, Reg};

use super::{Nest, Selector};
use crate::ir::{self, Block, Function, LoopHints, Node, Value};
use crate::machine::{Inst, Kind, Label, Loop, Operand, Place, Role};
use crate::target::{Bank, Opcode};

/// A switch with fewer cases compares them one by one.
const TABLE_CASES: usize = 3;
/// An entry of a jump table, which is one jump and its delay slots, has 2 to this power bytes.
const TABLE_ENTRY_SHIFT: i32 = 4;

impl Selector<'_> {
    pub(super) fn function(&mut self, function: &Function) {
        self.receive(Kind::Entry, Vec::new(), &function.body.params);
        let is_main = function.name == "main";
        let mut calls = false;
        function.body.walk(&mut |node| calls |= matches!(node.kind, ir::Kind::Call(_)));
        let link = (calls && !is_main).then(|| self.register(R));
        if let Some(link) = link {
            self.emit(Op::Move, &[link.write(R), Operand::Fixed(Reg::LR)]);
        }
        self.nodes(&function.body.nodes);
        if let Some(link) = link {
            self.emit(Op::Move, &[Operand::Fixed(Reg::LR), link.read(R)]);
        }
        if is_main {
            self.emit(Op::Done, &[]);
        }
        let results = self.pass(&function.body.yields);
        self.push(Inst::new(Kind::Return, &results));
    }

    /// Restricts `operand` to scalar register `index`.
    fn in_register(mut operand: Operand, index: usize) -> Operand {
        if let Operand::Register(register) = &mut operand {
            register.class = 1 << index;
        }
        operand
    }

    /// Puts `values` in the first scalar registers.
    fn pass(&mut self, values: &[Value]) -> Vec<Operand> {
        let pass = |(index, &value)| {
            let place = self.code.fresh(Bank::Scalar, 1, Role::Pinned);
            self.assign(place, value);
            Self::in_register(place.read(R), index)
        };
        values.iter().enumerate().map(pass).collect()
    }

    /// Emits `kind`, which leaves `values` in the first scalar registers.
    fn receive(&mut self, kind: Kind, mut operands: Vec<Operand>, values: &[Value]) {
        let arrivals: Vec<Place> =
            values.iter().map(|_| self.code.fresh(Bank::Scalar, 1, Role::Pinned)).collect();
        operands.extend(
            arrivals
                .iter()
                .enumerate()
                .map(|(index, place)| Self::in_register(place.write(R), index)),
        );
        self.push(Inst::new(kind, &operands));
        self.made.clear();
        for (&value, arrival) in values.iter().zip(arrivals) {
            if self.uses[value.index()] > 0 {
                let place = self.register(R);
                self.copy(place, arrival);
                self.define(value, place);
            }
        }
    }

    pub(super) fn call(&mut self, node: &Node, function: usize) {
        let args = self.pass(&node.args);
        let clobbers = self.clobbers[function] >> node.results.len() << node.results.len();
        self.receive(Kind::Call { function, clobbers }, args, &node.results);
    }

    fn mark(&mut self, label: Label) {
        self.made.clear();
        self.push(Inst::new(Kind::Label(label), &[]));
    }

    fn jump(&mut self, target: Label) {
        self.push(Inst::new(Kind::Jump(target), &[]));
    }

    fn jump_if(&mut self, if_zero: bool, tested: Operand, target: Label) {
        self.push(Inst::new(Kind::Branch { if_zero, target }, &[tested]));
    }

    fn jump_unless(&mut self, condition: Value, target: Label) {
        if self.values.int(condition).is_some_and(|known| known != 0) {
            return;
        }
        let (mut tested, mut if_zero) = (self.argument(condition, R), true);
        // A comparison with zero that only this branch reads is the branch's own test.
        if let (Some(last), 1) = (self.code.insts.last(), self.uses[condition.index()])
            && let (Some(op @ (Op::EqZero | Op::NeZero)), &[result, source]) =
                (last.op(), &last.operands[..])
            && self.places[condition.index()].is_some_and(|place| place.write(R) == result)
        {
            (tested, if_zero) = (source, op == Op::NeZero);
            self.code.insts.pop();
        }
        self.jump_if(if_zero, tested, target);
    }

    fn binary(&mut self, opcode: impl Into<Opcode>, a: Operand, b: Operand) -> Operand {
        let result = self.register(R);
        self.emit(opcode, &[result.write(R), a, b]);
        result.read(R)
    }

    /// Gives each of `values` a place that several paths can write.
    fn joins(&mut self, values: &[Value]) -> Vec<Place> {
        let places: Vec<Place> = values.iter().map(|&value| self.room_for(value)).collect();
        self.alias(values, &places);
        places
    }

    fn alias(&mut self, values: &[Value], places: &[Place]) {
        values.iter().zip(places).for_each(|(&value, &place)| self.define(value, place));
    }

    /// Assigns all at once: a value may live in one of the targets.
    fn assign_all(&mut self, targets: &[Place], values: &[Value]) {
        let mut moves = Vec::new();
        for (&target, &value) in targets.iter().zip(values) {
            match self.places[value.index()] {
                Some(source) if source == target => {}
                Some(source) if targets.iter().any(|other| other.vreg == source.vreg) => {
                    let saved = self.room_for(value);
                    self.assign(saved, value);
                    moves.push((target, value, Some(saved)));
                }
                _ => moves.push((target, value, None)),
            }
        }
        for (target, value, saved) in moves {
            let home = self.places[value.index()];
            self.places[value.index()] = saved.or(home);
            self.assign(target, value);
            self.places[value.index()] = home;
        }
    }

    fn arm(&mut self, block: &Block, results: &[Place]) {
        self.nodes(&block.nodes);
        self.assign_all(results, &block.yields);
    }

    pub(super) fn branch(&mut self, node: &Node) {
        let (otherwise, end, results) =
            (self.code.label(), self.code.label(), self.joins(&node.results));
        self.jump_unless(node.args[0], otherwise);
        self.arm(&node.blocks[0], &results);
        self.jump(end);
        self.mark(otherwise);
        self.arm(&node.blocks[1], &results);
        self.mark(end);
    }

    pub(super) fn switch(&mut self, node: &Node, cases: &[i32]) {
        let labels: Vec<Label> = node.blocks.iter().map(|_| self.code.label()).collect();
        let (end, results, selector) =
            (self.code.label(), self.joins(&node.results), self.argument(node.args[0], R));
        let (least, greatest) =
            (cases.iter().min().copied().unwrap_or(0), cases.iter().max().copied().unwrap_or(0));
        if cases.len() >= TABLE_CASES && (greatest.abs_diff(least) as usize) < 2 * cases.len() {
            let target =
                |value| labels[cases.iter().position(|&case| case == value).map_or(0, |at| at + 1)];
            self.dispatch(
                selector,
                least,
                (least..=greatest).map(target).chain([labels[0]]).collect(),
            );
        } else {
            for (&case, &label) in cases.iter().zip(&labels[1..]) {
                let case = self.scalar(case).read(R);
                let equal = self.binary(Op::Eq, selector, case);
                self.jump_if(false, equal, label);
            }
        }
        for (block, &label) in node.blocks.iter().zip(&labels) {
            self.mark(label);
            self.arm(block, &results);
            self.jump(end);
        }
        self.mark(end);
    }

    /// Jumps to target `selector - least`, or to the last if there is no such one.
    fn dispatch(&mut self, selector: Operand, least: i32, targets: Vec<Label>) {
        let [last, shift] =
            [targets.len() as i32 - 1, TABLE_ENTRY_SHIFT].map(|int| self.scalar(int).read(R));
        let index = if least == 0 {
            selector
        } else {
            let least = self.scalar(least).read(R);
            self.binary(Op::Sub, selector, least)
        };
        let inside = self.binary(Op::Lt, index, last);
        let (table, entry, start, pointer) =
            (self.code.label(), self.register(R), self.register(R), self.register(P));
        self.constrained(
            Op::SelectNonZero.into(),
            &[entry.write(R), index, last, inside],
            &[],
            None,
        );
        let offset = self.binary(Op::Shift, entry.read(R), shift);
        self.emit(Op::Move, &[start.write(R), Operand::Label(table)]);
        self.emit(Op::Add, &[pointer.write(P), start.read(R), offset]);
        self.push(Inst::new(Kind::Table { table, targets }, &[pointer.read(P)]));
    }

    pub(super) fn while_loop(&mut self, node: &Node) {
        let (before, after) = (&node.blocks[0], &node.blocks[1]);
        let (head, end, carried) =
            (self.code.label(), self.code.label(), self.joins(&before.params));
        self.assign_all(&carried, &node.args);
        self.depth += 1;
        self.mark(head);
        self.nodes(&before.nodes);
        let home = |&value: &Value| {
            self.places[value.index()]
                .unwrap_or_else(|| self.place_in(value, self.banks[value.index()]))
        };
        let passed: Vec<Place> = before.yields[1..].iter().map(home).collect();
        self.alias(&after.params, &passed);
        self.alias(&node.results, &passed);
        self.jump_unless(before.yields[0], end);
        self.arm(after, &carried);
        self.jump(head);
        self.depth -= 1;
        self.mark(end);
    }

    pub(super) fn for_loop(&mut self, node: &Node, mut hints: LoopHints) {
        let (body, trips) = (&node.blocks[0], node.args[0]);
        let (head, end, carried) =
            (self.code.label(), self.code.label(), self.joins(&node.results));
        self.assign_all(&carried, &node.args[1..]);
        if hints.min_trips == 0 {
            let (zero, count) = (self.scalar(0).read(R), self.argument(trips, R));
            let runs = self.binary(Opcode::signed(Op::Lt, true), zero, count);
            self.jump_if(true, runs, end);
        }
        if self.conservative {
            hints.max_stages = 0;
        }
        let nest = hints.prefetch && !self.conservative && is_nest(node, &self.uses);
        let marked = nest || body.is_straight();
        let counter =
            self.code.fresh(Bank::Scalar, 1, if marked { Role::Pinned } else { Role::Ordinary });
        self.assign(counter, trips);
        let trip = (self.uses[body.params[0].index()] > 0).then(|| self.scalar(0));

        self.made.clear();
        let (outer_scope, outer_pointer) =
            (self.scope, self.nest.as_ref().map(|nest| nest.pointer));
        let pointer =
            outer_pointer.unwrap_or_else(|| self.code.fresh(Bank::Pointer, 1, Role::Pinned));
        let start = self.code.insts.len();
        if nest {
            self.nest = Some(Nest {
                pointer,
                constants: HashMap::new(),
                before: Vec::new(),
                depth: self.depth,
            });
        } else if body.is_straight() {
            self.innermost =
                Some((std::mem::take(&mut self.code.insts), vec![false; self.values.len()]));
        }
        if marked {
            self.scope = outer_scope.or(Some(head));
            let spare = self.code.fresh(Bank::Scalar, 1, Role::Pinned);
            let pointer = if outer_pointer.is_some() { pointer.read(P) } else { pointer.write(P) };
            let info =
                Loop { head, hints, trips: self.values.int(trips).map(|trips| trips as u32), nest };
            self.push(Inst::new(
                Kind::LoopStart(info),
                &[counter.read(R), pointer, spare.write(R)],
            ));
        } else {
            self.mark(head);
        }
        self.depth += 1;
        self.alias(&body.params, trip.as_slice());
        self.alias(&body.params[1..], &carried);
        self.arm(body, &carried);
        if let Some(trip) = trip {
            self.emit(Op::Add, &[trip.write(R), trip.read(R), Operand::Imm(1)]);
        }
        if marked {
            self.push(Inst::new(
                Kind::LoopEnd { head, live: [0; 2] },
                &[counter.update(R), pointer.read(P)],
            ));
        } else {
            self.emit(Op::Add, &[counter.write(R), counter.read(R), Operand::Imm(-1)]);
            self.jump_if(false, counter.read(R), head);
        }
        self.depth -= 1;
        if let Some((before, _)) = self.innermost.take() {
            self.code.insts.splice(0..0, before);
        }
        if let Some(nest) = self.nest.take_if(|_| nest) {
            self.code.insts.splice(start..start, nest.before);
        }
        self.scope = outer_scope;
        self.made.clear();
        if hints.min_trips == 0 {
            self.mark(end);
        }
    }
}

/// Whether nothing uses the results of the loop, and it holds straight code around one innermost loop that always runs.
fn is_nest(node: &Node, uses: &[u32]) -> bool {
    let control: Vec<&Node> =
        node.blocks[0].nodes.iter().filter(|node| node.is_control()).collect();
    let runs = |inner: &Node| matches!(inner.kind, ir::Kind::For(hints) if hints.min_trips > 0);
    node.results.iter().all(|result| uses[result.index()] == 0)
        && matches!(control[..], [inner] if runs(inner) && inner.blocks[0].is_straight())
}
