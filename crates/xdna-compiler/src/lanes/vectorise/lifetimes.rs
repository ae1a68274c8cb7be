//! Readies a body for the modulo scheduler, which lets no value outlive a trip.
//!
//! A value that would live too long is loaded again or copied. The constants for which there is no
//! register are loaded from a pool in memory, close to each use.

use super::body::{Code, LOAD_CYCLES, Node, Operation, Reg, Slot, Type};
use super::order::Ordered;

/// How much of a trip a value may live, in percent. The rest is the scheduler's slack.
const LONGEST_LIFE: i32 = 85;
/// Uses this close together share one load from the pool.
const SHARED_CYCLES: i32 = 3;

pub(super) fn shorten(mut body: Ordered) -> Ordered {
    body.pool = body.constants_to_pool();
    let mut lives = Lives {
        limit: body.interval() as i32 * LONGEST_LIFE / 100,
        nodes: Vec::new(),
        times: Vec::new(),
        latest: vec![[None; 2]; body.nodes.len()],
        from: &body,
    };
    let mut by_time: Vec<usize> = (0..body.nodes.len()).collect();
    by_time.sort_by_key(|&at| if body.invariant[at] { i32::MIN } else { body.times[at] });
    by_time.into_iter().for_each(|at| lives.add(at));
    let pool: Vec<Reg> = body.pool.iter().map(|&constant| lives.entry(constant)).collect();
    Ordered::sorted(&lives.nodes, &lives.times, &pool, &body.arrays, body.copies)
}

/// Rewrites an ordered body so that no value lives longer than `limit`.
struct Lives<'a> {
    from: &'a Ordered,
    limit: i32,
    nodes: Vec<Node>,
    times: Vec<i32>,
    /// For each node of `from`: what it became, and the newest load or copy of it.
    latest: Vec<[Option<Reg>; 2]>,
}

impl Lives<'_> {
    fn push(&mut self, node: Node, time: i32) -> Reg {
        self.nodes.push(node);
        self.times.push(time);
        Reg(self.nodes.len() - 1)
    }

    fn ready(&self, reg: Reg) -> i32 {
        self.times[reg.0] + self.nodes[reg.0].latency()
    }

    fn add(&mut self, at: usize) {
        let made = self.make(Reg(at), self.from.times[at]);
        self.latest[at][0] = Some(made);
    }

    fn make(&mut self, reg: Reg, time: i32) -> Reg {
        let (node, is_invariant) = (&self.from[reg], self.from.invariant[reg.0]);
        let operands = node.operands.iter().map(|&operand| match is_invariant {
            true => self.original(operand),
            // A load with no other user widens for nothing.
            false if node.widens() && self.is_vector_load(operand) => {
                self.make(operand, time - LOAD_CYCLES)
            }
            false => self.reach(operand, time),
        });
        let operands = operands.collect();
        self.push(Node { operands, ..*node }, time)
    }

    fn is_vector_load(&self, reg: Reg) -> bool {
        matches!(self.from[reg].code, Code::Load(_)) && !self.from.shared[reg.0]
    }

    fn original(&self, reg: Reg) -> Reg {
        self.latest[reg.0][0].expect("operands come first")
    }

    /// What the pool holds for a constant. One for an accumulator is widened as it is loaded.
    fn entry(&self, constant: Reg) -> Reg {
        let node = &self.from[constant];
        self.original(if node.widens() { node.operands[0] } else { constant })
    }

    /// A value equal to `reg` that can be read at `time`.
    fn reach(&mut self, reg: Reg, time: i32) -> Reg {
        let (from, newest) = (self.from, self.latest[reg.0][1]);
        let node = &from[reg];
        let mut value = newest.unwrap_or(self.original(reg));
        if let Some(entry) = from.pool.iter().position(|&constant| constant == reg) {
            if newest.is_none_or(|loaded| time - self.ready(loaded) > SHARED_CYCLES) {
                let ty = self.nodes[self.entry(reg).0].ty;
                let load = Node { code: Code::Pooled(entry), operands: Vec::new(), ty };
                value = self.push(load, time - LOAD_CYCLES);
                if node.widens() {
                    let shift = node.operands[1..].iter().map(|&shift| self.original(shift));
                    let operands = [value].into_iter().chain(shift).collect();
                    value = self.push(Node { operands, ..*node }, time - node.latency());
                    // The two are one instruction, which writes its register only at the end.
                    self.times[value.0 - 1] = self.times[value.0];
                } else {
                    self.times[value.0] = time;
                }
            }
        } else if from.invariant[reg.0] {
            return value;
        } else if node.is_load() && time - self.ready(value) > self.limit {
            value = self.make(reg, time - node.latency());
        } else if node.ty != Type::Longs {
            while time - self.ready(value) > self.limit {
                let slot = if node.ty.is_vector() { Slot::Move } else { Slot::Scalar };
                let code = Code::Operation(Operation::new("aie.copy", slot, 1));
                let time = self.ready(value) + self.limit - 1;
                value = self.push(Node { code, operands: vec![value], ty: node.ty }, time);
            }
        }
        self.latest[reg.0][1] = Some(value);
        value
    }
}
