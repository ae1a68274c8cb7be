//! Readies a body for the modulo scheduler, which lets no value outlive a trip.
//!
//! The operations are ordered by a rough schedule. A value that would live too long is loaded again
//! or copied, and the constants for which there is no register are loaded from a pool in memory.

use std::collections::HashMap;

use super::body::{Access, Array, Body, Code, Modes, Node, Operation, Reg, Slot, Type, Word};

const VECTOR_REGISTERS: usize = 12;
const POINTERS: usize = 8;
/// The most constants of a chain, each of which takes a word of the call and a scalar register.
const MOST_PARAMETERS: usize = 16;
/// Vector registers that the scheduler needs beyond those that are counted.
const SPARE_REGISTERS: usize = 3;
const SPILLED_CONSTANTS: usize = 4;
/// The entries of the pool that one pointer reaches.
pub(super) const POOL_REACH: usize = 16;
/// A branch and its delay slots.
const SHORTEST_TRIP: usize = 6;
const LOAD_CYCLES: i32 = 7;
/// An accumulator is read this much later than the multiplier's other operands.
const LATE_READ: i32 = 3;
/// Uses this close together share one load from the pool.
const SHARED_CYCLES: i32 = 3;

/// A body in the order of its text.
pub(super) struct Ordered {
    pub nodes: Vec<Node>,
    /// Of each node, whether it is the same in every trip.
    pub invariant: Vec<bool>,
    /// Of each node, whether it is the same for all elements of a trip.
    pub shared: Vec<bool>,
    /// What each entry holds.
    pub pool: Vec<Reg>,
    pub arrays: Vec<Array>,
    /// `None` if the operations disagree.
    pub modes: Option<Modes>,
    /// How many times a trip runs the body.
    pub copies: usize,
    /// The cycles from a trip's first load to its last store.
    pub latency: usize,
    times: Vec<i32>,
}

impl Node {
    pub(super) fn operation(&self) -> Option<&Operation> {
        if let Code::Operation(operation) = &self.code { Some(operation) } else { None }
    }

    fn slot(&self) -> Slot {
        self.operation().map_or(Slot::None, |operation| operation.slot)
    }

    fn widens(&self) -> bool {
        self.operation().is_some_and(Operation::widens)
    }

    fn renames(&self) -> bool {
        self.operation().is_some_and(|operation| operation.slot == Slot::None)
    }

    fn is_comparison(&self) -> bool {
        self.operation().is_some_and(|operation| operation.name == "arith.cmpi")
    }

    fn is_load(&self) -> bool {
        matches!(self.code, Code::Load(_) | Code::Pooled(_))
    }

    fn latency(&self) -> i32 {
        match self.code {
            Code::Operation(operation) => operation.latency,
            Code::Load(_) | Code::Pooled(_) => LOAD_CYCLES,
            Code::Column | Code::Row => 3,
            Code::Word(_) | Code::Store(_) => 0,
        }
    }

    /// The vector registers that its result takes. Accumulators are not counted.
    fn registers(&self) -> usize {
        match self.code {
            Code::Store(_) => 0,
            Code::Word(_) | Code::Pooled(_) => self.ty.registers().min(1),
            _ if self.widens() || self.slot() == Slot::Multiplier => 0,
            _ => self.ty.registers(),
        }
    }
}

impl Ordered {
    /// The live nodes of `body`, for a loop that is not pipelined.
    pub fn plain(body: &Body) -> Self {
        Self::sorted(&body.nodes, &latest_times(&body.nodes), &[], &body.arrays, 1)
    }

    /// The same for a pipelined loop, which runs the body twice a trip.
    pub fn pipelined(body: &Body) -> Self {
        let mut direct =
            Self::sorted(&body.nodes, &latest_times(&body.nodes), &[], &body.arrays, 2);
        let pooled = direct.constants_to_pool();
        // A few constants can do without a pointer, since the allocator spills them to the stack.
        if pooled.len() > SPILLED_CONSTANTS || direct.pointers() < POINTERS {
            direct.pool = pooled;
        }
        let mut lives = Lives {
            limit: (direct.interval() as i32 * 85 / 100).max(5),
            nodes: Vec::new(),
            times: Vec::new(),
            latest: vec![[None; 2]; direct.nodes.len()],
            from: &direct,
        };
        let mut by_time: Vec<usize> = (0..direct.nodes.len()).collect();
        by_time.sort_by_key(|&at| if direct.invariant[at] { i32::MIN } else { direct.times[at] });
        by_time.into_iter().for_each(|at| lives.add(at));
        let pool = direct.pool.iter().map(|&constant| lives.entry(constant));
        let pool: Vec<Reg> = pool.collect();
        Self::sorted(&lives.nodes, &lives.times, &pool, &body.arrays, 2)
    }

    /// Drops what neither a store nor the pool needs, and puts the invariants first.
    fn sorted(
        nodes: &[Node],
        times: &[i32],
        pool: &[Reg],
        arrays: &[Array],
        copies: usize,
    ) -> Self {
        let mut invariant = invariants(nodes);
        // A plain loop makes each constant where it is used.
        for (invariant, node) in invariant.iter_mut().zip(nodes) {
            *invariant &= copies > 1 || matches!(node.code, Code::Word(Word::Element(_)));
        }
        let mut order = depth_first(nodes, pool);
        order.sort_by_key(|&at| !invariant[at]);
        let places: HashMap<usize, Reg> = order.iter().copied().zip((0..).map(Reg)).collect();
        let moved = |regs: &[Reg]| regs.iter().map(|reg| places[&reg.0]).collect();
        let renumbered = |&at: &usize| Node { operands: moved(&nodes[at].operands), ..nodes[at] };
        let sorted: Vec<Node> = order.iter().map(renumbered).collect();
        let mut shared: Vec<bool> = Vec::new();
        for node in &sorted {
            shared.push(match node.code {
                Code::Load(array) => arrays[array].access == Access::ByRow,
                Code::Store(_) => false,
                _ => node.operands.iter().all(|operand| shared[operand.0]),
            });
        }
        let mut operations = sorted.iter().filter_map(Node::operation);
        let starts = order.iter().filter(|&&at| !invariant[at]).map(|&at| times[at]);
        Self {
            invariant: order.iter().map(|&at| invariant[at]).collect(),
            shared,
            pool: moved(pool),
            arrays: arrays.to_vec(),
            modes: operations.try_fold(Modes::default(), |all, each| all.and(each.modes)),
            copies,
            latency: -starts.min().unwrap_or(0) as usize,
            times: order.iter().map(|&at| times[at]).collect(),
            nodes: sorted,
        }
    }

    /// The nodes of the loop, each with how many times a trip runs it.
    fn in_loop(&self) -> impl Iterator<Item = (usize, &Node, usize)> {
        let varying = self.nodes.iter().enumerate().filter(|&(at, _)| !self.invariant[at]);
        varying.map(|(at, node)| (at, node, if self.shared[at] { 1 } else { self.copies }))
    }

    /// The cycles of a trip that the busiest slot needs.
    pub fn interval(&self) -> usize {
        let mut users = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.operands).for_each(|reg| users[reg.0] += 1);
        let (mut slots, mut memory) = (HashMap::from([(Slot::Scalar, 1)]), 0);
        for (_, node, count) in self.in_loop() {
            let mut take = |slot, cycles| *slots.entry(slot).or_default() += count * cycles;
            let only_user_of = node.operands.first().filter(|first| users[first.0] == 1);
            let source = only_user_of.map(|first| &self.nodes[first.0]);
            match node.code {
                Code::Word(_) => {}
                Code::Column | Code::Row => take(Slot::Scalar, 3),
                Code::Load(array) if self.arrays[array].access == Access::ByRow => {
                    take(Slot::Move, 2);
                    memory += 1;
                }
                Code::Load(_) | Code::Pooled(_) => memory += count * node.registers(),
                Code::Store(_) => {
                    let is_converting = source.is_some_and(|from| from.slot() == Slot::Store);
                    take(Slot::Store, if is_converting { 0 } else { node.ty.registers() });
                    memory += count * node.ty.registers();
                }
                Code::Operation(_) if node.widens() && source.is_some_and(Node::is_load) => {}
                Code::Operation(operation) => take(operation.slot, node.registers().max(1)),
            }
            let constants = node.operands.iter().filter(|operand| self.pool.contains(operand));
            memory += constants.count();
        }
        slots.remove(&Slot::None);
        slots.into_values().fold(memory.max(SHORTEST_TRIP), usize::max)
    }

    /// The vector registers that values other than constants need: at one place in the text, or on
    /// average while trips overlap.
    fn pressure(&self) -> usize {
        let mut last_uses: Vec<usize> = (0..self.nodes.len()).collect();
        let mut ends = self.times.clone();
        for (at, node) in self.nodes.iter().enumerate().rev() {
            let user =
                if node.renames() { (last_uses[at], ends[at]) } else { (at, self.times[at]) };
            for &Reg(operand) in &node.operands {
                last_uses[operand] = last_uses[operand].max(user.0);
                ends[operand] = ends[operand].max(user.1);
            }
        }
        let (mut live, mut cycles) = (vec![0; self.nodes.len()], 0);
        for (at, node, count) in self.in_loop().filter(|(_, node, _)| !node.renames()) {
            let registers = count * node.registers();
            live[at..last_uses[at]].iter_mut().for_each(|live| *live += registers);
            let lifetime = ends[at] - self.times[at] - node.latency();
            cycles += registers * (lifetime.max(0) as usize + 1);
        }
        live.into_iter().fold(cycles.div_ceil(self.interval()) + SPARE_REGISTERS, usize::max)
    }

    /// The vector constants that the loop reads, less the most used ones that registers can keep.
    fn constants_to_pool(&self) -> Vec<Reg> {
        let mut uses = vec![0; self.nodes.len()];
        let operands = self.in_loop().flat_map(|(_, node, _)| &node.operands);
        operands.for_each(|operand| uses[operand.0] += 1);
        let is_constant =
            |reg: &Reg| self.invariant[reg.0] && uses[reg.0] > 0 && self[*reg].ty.is_vector();
        let mut constants: Vec<Reg> = (0..self.nodes.len()).map(Reg).filter(is_constant).collect();
        constants.sort_by_key(|constant| -uses[constant.0]);
        let mut registers = VECTOR_REGISTERS.saturating_sub(self.pressure());
        constants.retain(|&constant| {
            let node = &self[constant];
            let is_kept = (1..=registers).contains(&node.registers());
            registers -= if is_kept { node.registers() } else { 0 };
            // An entry is one register. The allocator can spill the rare constant that is more.
            !is_kept && (node.widens() || node.registers() == 1)
        });
        constants
    }

    fn is_vector_load(&self, reg: Reg) -> bool {
        matches!(self[reg].code, Code::Load(_)) && !self.shared[reg.0]
    }

    fn pointers(&self) -> usize {
        let is_stream = |node: &&Node| match node.code {
            Code::Load(_) => node.operands.is_empty(),
            code => matches!(code, Code::Store(_)),
        };
        // The branch takes one too.
        self.nodes.iter().filter(is_stream).count()
            + self.pool.len().div_ceil(POOL_REACH)
            + usize::from(self.has_positions())
            + 1
    }

    pub fn has_positions(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.code, Code::Column | Code::Row))
    }

    /// Whether the loop has the registers that it needs.
    pub fn fits(&self) -> bool {
        let is_parameter = |node: &&Node| matches!(node.code, Code::Word(Word::Parameter(_)));
        self.modes.is_some()
            && self.nodes.iter().filter(is_parameter).count() <= MOST_PARAMETERS
            && self.pointers() <= POINTERS
            && self.pressure() <= VECTOR_REGISTERS + 2
    }

    /// Whether every store waits for every load of `array`, and so may overwrite it.
    pub fn reads_before_writing(&self, array: usize) -> bool {
        let loads =
            self.nodes.iter().enumerate().filter(|(_, node)| node.code == Code::Load(array));
        loads.into_iter().all(|(load, _)| {
            let mut follows = vec![false; self.nodes.len()];
            self.nodes.iter().enumerate().all(|(at, node)| {
                follows[at] = at == load || node.operands.iter().any(|operand| follows[operand.0]);
                follows[at] || !matches!(node.code, Code::Store(_))
            })
        })
    }
}

impl std::ops::Index<Reg> for Ordered {
    type Output = Node;

    fn index(&self, reg: Reg) -> &Node {
        &self.nodes[reg.0]
    }
}

/// The nodes that the stores and `pool` need, in an order that takes few registers: each operand is
/// finished before the next starts, and the deepest goes first.
fn depth_first(nodes: &[Node], pool: &[Reg]) -> Vec<usize> {
    let mut depths: Vec<i32> = Vec::new();
    for node in nodes {
        let deepest = node.operands.iter().map(|operand| depths[operand.0]).max();
        depths.push(
            deepest.unwrap_or(0)
                + i32::from(matches!(node.code, Code::Operation(_) | Code::Load(_))),
        );
    }
    let stores = (0..nodes.len()).filter(|&at| matches!(nodes[at].code, Code::Store(_)));
    let mut pending: Vec<usize> =
        stores.chain(pool.iter().map(|constant| constant.0)).rev().collect();
    let mut live = vec![false; nodes.len()];
    pending.iter().for_each(|&root| live[root] = true);
    for (at, node) in nodes.iter().enumerate().rev() {
        node.operands.iter().for_each(|operand| live[operand.0] |= live[at]);
    }
    let (mut order, mut done) = (Vec::new(), vec![false; nodes.len()]);
    while let Some(&at) = pending.last() {
        let waiting = nodes[at].operands.iter().map(|operand| operand.0).filter(|&at| !done[at]);
        match waiting.max_by_key(|&at| depths[at]) {
            Some(operand) => pending.push(operand),
            None => {
                pending.pop();
                if std::mem::replace(&mut done[at], true) {
                    continue;
                }
                order.push(at);
                // What only frees registers goes at once: a comparison, or a reading of a sum.
                let is_urgent = |&user: &usize| {
                    let node = &nodes[user];
                    let is_ready = |operand: &Reg| done[operand.0] || depths[operand.0] == 0;
                    let is_sum = |operand: &Reg| nodes[operand.0].slot() == Slot::Multiplier;
                    live[user]
                        && node.operands.contains(&Reg(at))
                        && node.operands.iter().all(is_ready)
                        && (node.is_comparison() || node.operands.iter().any(is_sum))
                };
                pending.extend((at + 1..nodes.len()).filter(|_| depths[at] > 0).filter(is_urgent));
            }
        }
    }
    order
}

fn invariants(nodes: &[Node]) -> Vec<bool> {
    let mut invariant: Vec<bool> = Vec::new();
    for node in nodes {
        invariant.push(
            matches!(node.code, Code::Word(_) | Code::Operation(_))
                && node.operands.iter().all(|operand| invariant[operand.0]),
        );
    }
    invariant
}

/// When each node starts if the last store is at 0, and all go as late as they can. Masks go
/// as early as they can instead, which frees their operands' vector registers.
fn latest_times(nodes: &[Node]) -> Vec<i32> {
    let invariant = invariants(nodes);
    let mut times = vec![i32::MAX; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        if matches!(node.code, Code::Store(_)) {
            times[at] = 0;
        } else if times[at] == i32::MAX {
            continue;
        }
        for (position, operand) in node.operands.iter().enumerate() {
            let is_sum = position == 0 && node.operands.len() == 4;
            let lead = nodes[operand.0].latency() - if is_sum { LATE_READ } else { 0 };
            times[operand.0] = times[operand.0].min(times[at] - lead.max(0));
        }
    }
    for (at, node) in nodes.iter().enumerate() {
        let varying = node.operands.iter().filter(|operand| !invariant[operand.0]);
        let ready =
            varying.map(|operand| times[operand.0].saturating_add(nodes[operand.0].latency()));
        if !node.ty.is_vector() {
            times[at] = ready.max().unwrap_or(times[at]).min(times[at]);
        }
    }
    times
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
            false if node.widens() && self.from.is_vector_load(operand) => {
                self.make(operand, time - LOAD_CYCLES)
            }
            false => self.reach(operand, time),
        });
        let operands = operands.collect();
        self.push(Node { operands, ..*node }, time)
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
