//! Estimates what a loop needs of a core: slots, vector registers and pointers.

use super::body::{Access, Code, Node, Reg, Slot, Word};
use super::order::Ordered;

const VECTOR_REGISTERS: usize = 12;
const POINTERS: usize = 8;
/// Vector registers that the scheduler needs beyond those that are counted.
const SPARE_REGISTERS: usize = 3;
/// A chain may do without so many of those, for a longer trip.
const SQUEEZED_REGISTERS: usize = 2;
/// The most constants of a chain, each of which takes a word of the call and a scalar register.
const MOST_PARAMETERS: usize = 16;
/// So few constants need no pointer to a pool, since the allocator can spill them to the stack.
const SPILLED_CONSTANTS: usize = 4;
/// The entries of the pool that one pointer reaches.
pub(super) const POOL_REACH: usize = 16;
/// A branch and its delay slots.
const SHORTEST_TRIP: usize = 6;

impl Ordered {
    /// The nodes of the loop, each with how many times a trip runs it.
    fn in_loop(&self) -> impl Iterator<Item = (usize, &Node, usize)> {
        let varying = self.nodes.iter().enumerate().filter(|&(at, _)| !self.invariant[at]);
        varying.map(|(at, node)| (at, node, if self.shared[at] { 1 } else { self.copies }))
    }

    /// The cycles of a trip that the busiest slot needs.
    pub fn interval(&self) -> usize {
        let mut users = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.operands).for_each(|reg| users[reg.0] += 1);
        let (mut slots, mut memory) = ([0; 5], 0);
        // The branch.
        slots[Slot::Scalar as usize] = 1;
        for (_, node, count) in self.in_loop() {
            let mut take = |slot: Slot, cycles| slots[slot as usize] += count * cycles;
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
        slots[Slot::None as usize] = 0;
        slots.into_iter().fold(memory.max(SHORTEST_TRIP), usize::max)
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
    pub fn constants_to_pool(&self) -> Vec<Reg> {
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
        if constants.len() <= SPILLED_CONSTANTS && self.pointers() >= POINTERS {
            constants.clear();
        }
        constants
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

    /// Whether the loop has the registers that it needs.
    pub fn fits(&self) -> bool {
        let is_parameter = |node: &&Node| matches!(node.code, Code::Word(Word::Parameter(_)));
        self.modes.is_some()
            && self.nodes.iter().filter(is_parameter).count() <= MOST_PARAMETERS
            && self.pointers() <= POINTERS
            && self.pressure() <= VECTOR_REGISTERS + SQUEEZED_REGISTERS
    }
}
