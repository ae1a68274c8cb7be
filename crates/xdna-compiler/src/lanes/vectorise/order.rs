//! Puts a body's live nodes in the order of its text, and gives each a rough time.

use std::collections::HashMap;

use super::body::{Access, Array, Code, Modes, Node, Reg, Slot, Word};

/// An accumulator is read this much later than the multiplier's other operands.
const LATE_READ: i32 = 3;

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
    /// When each node starts, if the stores are at 0.
    pub times: Vec<i32>,
}

impl Ordered {
    /// For a loop that runs a body so many times a trip.
    pub fn of(nodes: &[Node], arrays: &[Array], copies: usize) -> Self {
        Self::sorted(nodes, &latest_times(nodes), &[], arrays, copies)
    }

    /// Drops what neither a store nor the pool needs, and puts the invariants first.
    pub fn sorted(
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

    pub fn has_positions(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.code, Code::Column | Code::Row))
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
