//! Gives the loads and stores of a straight run their pointers, offsets and steps.

use std::collections::HashMap;

use xdna_isa::RegFile::{self, M, P, R};
use xdna_isa::{Addressing, Op};

use super::Selector;
use crate::ir::{Buffer, Node, Template, Value};
use crate::machine::{Area, Location, Operand, Place};
use crate::target::Opcode;

/// Accesses that share a pointer. A pipelined loop runs its stores trips behind its loads, so there they do not share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stream {
    base: Value,
    step: Value,
    buffer: Option<Buffer>,
    store: bool,
}

#[derive(Clone, Copy)]
struct Touch {
    offset: i32,
    bytes: i32,
}

impl Touch {
    /// Whether an offset or a step fits the instruction's four scaled bits.
    fn encodes(self, distance: i32) -> bool {
        distance % self.bytes == 0 && (-8..8).contains(&(distance / self.bytes))
    }

    fn reached_from(self, pointer: i32) -> bool {
        self.encodes(self.offset.wrapping_sub(pointer))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Offset(i32),
    Post(i32),
    /// Steps by the stream's run-time step plus this.
    PostVariable(i32),
}

#[derive(Default)]
pub(super) struct Addresses {
    modes: HashMap<usize, (Stream, Mode)>,
    pointers: HashMap<Stream, Place>,
    steps: HashMap<i32, Place>,
}

/// The modes of `touches`, with the pointer starting at the first, and ending at `end` if that is given.
///
/// The pointer steps as seldom as it can, which leaves the scheduler free to reorder the accesses between steps.
fn walk(touches: &[Touch], end: Option<i32>) -> Vec<Mode> {
    let mut pointer = touches.first().map_or(0, |first| first.offset);
    let mut modes = Vec::new();
    for (at, touch) in touches.iter().enumerate() {
        let rest = &touches[at + 1..];
        let settled = || {
            rest.iter().all(|later| later.reached_from(pointer))
                && end.is_none_or(|end| end == pointer)
        };
        if pointer != touch.offset || settled() {
            modes.push(Mode::Offset(touch.offset.wrapping_sub(pointer)));
            continue;
        }
        let stops = rest.iter().map(|later| later.offset).chain(end).enumerate().take(32);
        let reachable = stops
            .filter(|&(passed, stop)| rest[..passed].iter().all(|later| later.reached_from(stop)));
        let best = reachable
            .max_by_key(|&(passed, stop)| (touch.encodes(stop.wrapping_sub(pointer)), passed));
        let distance = best.map_or(0, |(_, stop)| stop.wrapping_sub(pointer));
        modes.push(if distance == 0 { Mode::Offset(0) } else { Mode::Post(distance) });
        pointer = pointer.wrapping_add(distance);
    }
    modes
}

impl Selector<'_> {
    pub(super) fn plan_addresses(&self, run: &[Node]) -> Addresses {
        let mut streams: HashMap<Stream, (Vec<usize>, Vec<Touch>)> = HashMap::new();
        for (at, node) in run.iter().enumerate().filter(|(_, node)| !node.uses_fifo()) {
            let (Some(template), Some(access), &[.., base, step]) =
                (node.template(), node.access(), &node.args[..])
            else {
                continue;
            };
            let stream = Stream {
                base,
                step,
                buffer: access.buffer,
                store: access.store && self.innermost.is_some(),
            };
            let (nodes, touches) = streams.entry(stream).or_default();
            nodes.push(at);
            touches.push(Touch { offset: access.offset, bytes: template.opcode.bytes.into() });
        }
        let mut addresses = Addresses::default();
        for (stream, (nodes, touches)) in streams {
            let (first, last) = (touches[0].offset, touches.len() - 1);
            let defined_here = run.iter().any(|node| node.results.contains(&stream.base));
            let modes = match self.values.int(stream.step) {
                _ if defined_here || self.varies(stream.base) => walk(&touches, None),
                Some(step) => walk(&touches, Some(first.wrapping_add(step))),
                None => {
                    let back = Mode::PostVariable(first.wrapping_sub(touches[last].offset));
                    [walk(&touches[..last], Some(touches[last].offset)), vec![back]].concat()
                }
            };
            addresses
                .modes
                .extend(nodes.into_iter().zip(modes.into_iter().map(|mode| (stream, mode))));
        }
        addresses
    }

    pub(super) fn access(
        &mut self,
        node: &Node,
        template: &Template,
        addresses: &mut Addresses,
        at: usize,
    ) {
        let (Some(access), Some(&(stream, mode))) = (template.access, addresses.modes.get(&at))
        else {
            return;
        };
        let steady = !self.varies(stream.base);
        let pointer = *addresses.pointers.entry(stream).or_insert_with(|| {
            self.hoisted(steady, |this| this.sum(P, stream.base, access.offset))
        });
        let touch = Touch { offset: access.offset, bytes: template.opcode.bytes.into() };
        let (addressing, address) = match mode {
            Mode::Offset(offset) => (Addressing::Offset, [pointer.read(P), Operand::Imm(offset)]),
            Mode::Post(step) if touch.encodes(step) => {
                (Addressing::Post, [pointer.update(P), Operand::Imm(step)])
            }
            Mode::Post(step) => {
                let step =
                    addresses.steps.entry(step).or_insert_with(|| self.shared_constant(M, step));
                (Addressing::Post, [pointer.update(P), step.read(M)])
            }
            Mode::PostVariable(back) => {
                let step = self.hoisted(true, |this| this.sum(M, stream.step, back));
                (Addressing::Post, [pointer.update(P), step.read(M)])
            }
        };
        let step = self.values.int(stream.step).filter(|_| steady);
        let opcode = Opcode { addressing: Some(addressing), ..template.opcode };
        self.instruction(node, template, opcode, &address, self.location(node, step));
    }

    /// What an access touches, if each trip moves it by `step`.
    pub(super) fn location(&self, node: &Node, step: Option<i32>) -> Option<Location> {
        let (access, &[base, stride]) = (node.access()?, node.args.last_chunk()?);
        let area = Area::Data { buffer: access.buffer, base, step, stride, scope: self.scope };
        Some(Location { area, offset: access.offset, store: access.store })
    }

    /// A new register of `file` that holds `value + offset`.
    fn sum(&mut self, file: RegFile, value: Value, offset: i32) -> Place {
        if let Some(int) = self.values.int(value) {
            return self.constant(file, int.wrapping_add(offset));
        }
        let (place, value) = (self.register(file), self.argument(value, R));
        match offset {
            0 => self.emit(Op::Move, &[place.write(file), value]),
            -128..128 => self.emit(Op::Add, &[place.write(file), value, Operand::Imm(offset)]),
            _ => {
                let offset = self.shared_constant(R, offset);
                self.emit(Op::Add, &[place.write(file), value, offset.read(R)]);
            }
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_walk_reaches_its_addresses_and_its_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let touch = |_| {
                let bytes = [4, 32, 64][random.usize(..3)];
                Touch { offset: bytes * random.i32(-20..20), bytes }
            };
            let touches: Vec<Touch> = (0..12).map(touch).collect();
            let end = random.i32(-40..40) * 32;
            let mut pointer = touches[0].offset;
            for (touch, mode) in touches.iter().zip(walk(&touches, Some(end))) {
                match mode {
                    Mode::Offset(offset) => {
                        assert!(touch.encodes(offset) && pointer + offset == touch.offset)
                    }
                    Mode::Post(step) | Mode::PostVariable(step) => {
                        assert_eq!(pointer, touch.offset);
                        pointer += step;
                    }
                }
            }
            assert_eq!(pointer, end);
        }
    }
}
