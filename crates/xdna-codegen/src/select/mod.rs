//! From the [`ir`](crate::ir) to [`Code`]: gives values virtual registers, and flattens control flow.

mod control;
mod modes;
mod places;
mod pointers;

use std::collections::HashMap;

use xdna_isa::Op;
use xdna_isa::RegFile::{self, Dm, R, X, Y};

use crate::ir::{self, Field, Function, Node, Template, Value, Values};
use crate::machine::{Code, Inst, Kind, Label, Location, Operand, Place, Role};
use crate::optimise::choose_banks;
use crate::target::{Bank, Opcode, units_of};

struct Selector<'a> {
    values: &'a Values,
    banks: Vec<Bank>,
    uses: Vec<u32>,
    /// The units that each earlier function overwrites.
    clobbers: &'a [u128],
    conservative: bool,
    code: Code,
    places: Vec<Option<Place>>,
    /// Constants and copies made since the last join of control flow.
    made: HashMap<(Value, Bank), Place>,
    depth: u8,
    /// While in an innermost loop: the code that runs before it, and which values it defines.
    innermost: Option<(Vec<Inst>, Vec<bool>)>,
    /// The loop in which different buffers are independent.
    scope: Option<Label>,
    nest: Option<Nest>,
}

/// A loop whose trips overlap, around an innermost one.
struct Nest {
    /// Holds the kernel's address for both loops.
    pointer: Place,
    /// The scalar constants of both, and the code that makes them before the nest.
    constants: HashMap<(RegFile, i32), Place>,
    before: Vec<Inst>,
    depth: u8,
}

pub(crate) fn select(function: &Function, clobbers: &[u128], conservative: bool) -> Code {
    let mut selector = Selector {
        values: &function.values,
        banks: choose_banks(function),
        uses: function.use_counts(),
        clobbers,
        conservative,
        code: Code::default(),
        places: vec![None; function.values.len()],
        made: HashMap::new(),
        depth: 0,
        innermost: None,
        scope: None,
        nest: None,
    };
    selector.function(function);
    modes::set_modes(&mut selector.code);
    selector.code
}

impl Selector<'_> {
    fn push(&mut self, inst: Inst) {
        self.code.insts.push(Inst { depth: self.depth, ..inst });
    }

    fn emit(&mut self, opcode: impl Into<Opcode>, operands: &[Operand]) {
        self.push(Inst::machine(opcode, operands));
    }

    fn nodes(&mut self, nodes: &[Node]) {
        for run in nodes.split_inclusive(Node::is_control) {
            let mut addresses = self.plan_addresses(run);
            for (at, node) in run.iter().enumerate() {
                match &node.kind {
                    ir::Kind::Instr(template) if node.uses_fifo() => {
                        let location = self.location(node, None);
                        self.instruction(node, template, template.opcode, &[], location)
                    }
                    ir::Kind::Instr(template) if template.access.is_some() => {
                        self.access(node, template, &mut addresses, at)
                    }
                    ir::Kind::Instr(template)
                        if self.conservative
                            && template.opcode.float
                            && template.fields.contains(&Field::Arg(Y)) =>
                    {
                        self.multiply_in_halves(node, template);
                    }
                    ir::Kind::Instr(template) => {
                        self.instruction(node, template, template.opcode, &[], None)
                    }
                    ir::Kind::Concat => self.concat(node),
                    ir::Kind::Part(offset) => self.part(node, *offset),
                    ir::Kind::Divide => self.divide(node),
                    ir::Kind::Call(function) => self.call(node, *function),
                    ir::Kind::For(hints) => self.for_loop(node, *hints),
                    ir::Kind::While => self.while_loop(node),
                    ir::Kind::If => self.branch(node),
                    ir::Kind::Switch(cases) => self.switch(node, cases),
                }
            }
        }
    }

    fn instruction(
        &mut self,
        node: &Node,
        template: &Template,
        opcode: Opcode,
        address: &[Operand],
        location: Option<Location>,
    ) {
        let mut args = node.args.iter();
        let mut operands = Vec::new();
        for &field in &template.fields {
            operands.push(match field {
                Field::Imm(value) => Operand::Imm(value),
                Field::Fixed(reg) => Operand::Fixed(reg),
                Field::Arg(file) => {
                    let Some(&arg) = args.next() else { break };
                    self.argument(arg, self.file_for(arg, file, opcode.op))
                }
                Field::Result(file) => {
                    let file = self.file_for(node.results[0], file, opcode.op);
                    let place = self.register(file);
                    self.define(node.results[0], place);
                    place.write(file)
                }
                Field::Discard(file) => self.register(file).write(file),
            });
        }
        operands.extend(address);
        self.constrained(opcode, &operands, &template.modes, location);
    }

    /// Emits an instruction, with the copies that its tied and single-register operands need.
    fn constrained(
        &mut self,
        opcode: Opcode,
        operands: &[Operand],
        modes: &[(xdna_isa::Reg, i32)],
        location: Option<Location>,
    ) {
        let mut inst = Inst::machine(opcode, operands);
        let Kind::Machine(machine) = &mut inst.kind else { return };
        (machine.modes, machine.location) = (modes.to_vec(), location);
        let specs = machine.forms.first().map_or(&[][..], |form| form.operands());
        for (at, spec) in specs.iter().enumerate() {
            let tied = spec.tied_to.map(|first| inst.operands[usize::from(first)]);
            let Operand::Register(source) = &mut inst.operands[at] else { continue };
            let target = match tied {
                Some(Operand::Register(result)) => result.place.part(0, source.place.units),
                _ if source.read && source.class.count_ones() == 1 => {
                    self.code.fresh(Bank::Scalar, 1, Role::Pinned)
                }
                _ => continue,
            };
            self.copy(target, source.place);
            source.place = target;
        }
        self.push(inst);
    }

    /// Does a 64-lane BF16 product as two of 32 lanes, each of which needs an accumulator of its own.
    fn multiply_in_halves(&mut self, node: &Node, template: &Template) {
        let result = self.register(Dm);
        self.define(node.results[0], result);
        for half in
            (0..self.values.shape(node.results[0]).bits().div_ceil(1024) as u8).map(|half| 2 * half)
        {
            let product = self.code.fresh(Bank::Accumulator, units_of(Dm), Role::Solitary);
            let mut operands = vec![product.write(Dm)];
            for (field, &arg) in template.fields[1..].iter().zip(&node.args) {
                operands.push(match field {
                    Field::Arg(Y) => self.place_in(arg, Bank::Vector).part(half, 2).read(X),
                    Field::Arg(Dm) => {
                        let sum = self.place_in(arg, Bank::Accumulator);
                        let low = if operands.len() == 1 {
                            product
                        } else {
                            self.code.fresh(Bank::Accumulator, 4, Role::Solitary)
                        };
                        let low = low.part(0, sum.units.min(2));
                        self.copy(low, sum.part(half, low.units));
                        low.read(Dm)
                    }
                    _ => self.argument(arg, R),
                });
            }
            self.emit(template.opcode, &operands);
            self.copy(result.part(half, 2), product.part(0, 2));
        }
    }

    fn concat(&mut self, node: &Node) {
        let (whole, bits) = (node.results[0], self.values.shape(node.args[0]).bits());
        let bank = if bits == 256 { Bank::Vector } else { self.banks[whole.index()] };
        let size = (bits / bank.unit_bits()) as u8;
        let place = self.code.fresh(bank, size * node.args.len() as u8, Role::Ordinary);
        for (&part, at) in node.args.iter().zip(0..) {
            self.assign(place.part(at * size, size), part);
        }
        self.define(whole, place);
    }

    fn part(&mut self, node: &Node, offset: u32) {
        let (whole, bits) = (node.args[0], self.values.shape(node.results[0]).bits());
        let bank = self.places[whole.index()]
            .map(|place| self.code.bank(place))
            .filter(|bank| bits >= bank.unit_bits());
        let bank = bank.unwrap_or(Bank::Vector);
        let place = self.place_in(whole, bank);
        self.define(
            node.results[0],
            place.part((offset / bank.unit_bits()) as u8, 1.max(bits / bank.unit_bits()) as u8),
        );
    }

    /// A restoring division: the dividend shifts out of one register as the quotient shifts in.
    fn divide(&mut self, node: &Node) {
        let (bits, remainder, quotient) =
            (self.code.fresh(Bank::Scalar, 1, Role::Pinned), self.scalar(0), self.register(R));
        let divisor = self.argument(node.args[1], R);
        self.assign(bits, node.args[0]);
        for _ in 0..32 {
            self.emit(
                Op::DivStep,
                &[remainder.write(R), bits.update(R), remainder.read(R), divisor],
            );
        }
        self.copy(quotient, bits);
        self.define(node.results[0], quotient);
    }
}
