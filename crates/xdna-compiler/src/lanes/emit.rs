//! From an expression to calls: dead instructions go, and arrays get addresses by lifetime.

use std::collections::HashMap;
use std::ops::Range;

use super::broadcast::copy;
use super::{Arg, Expression, Instruction, Kind, Origin, VECTOR_BYTES, Value, cost};
use crate::script::Call;

/// An expression for one size of block, at fixed addresses.
#[derive(Clone, Debug)]
pub(crate) struct Emitted {
    pub calls: Vec<Call>,
    /// A rough estimate for one block.
    pub cycles: u64,
    addresses: HashMap<Value, u32>,
}

impl Emitted {
    /// Where an input, a table or an output is.
    pub fn address(&self, value: Value) -> u32 {
        self.addresses[&value]
    }
}

impl Arg {
    /// The array whose address this is.
    pub(super) fn array(self) -> Option<Value> {
        match self {
            Self::Write(array) | Self::Read(array) => Some(array),
            Self::Held(array, _) | Self::Padding(array, _) => Some(array),
            _ => None,
        }
    }
}

impl Instruction {
    fn arrays(&self) -> impl Iterator<Item = Value> {
        self.args.iter().filter_map(|arg| arg.array())
    }

    fn results(&self) -> impl Iterator<Item = Value> {
        self.args.iter().filter_map(|&arg| if let Arg::Write(out) = arg { Some(out) } else { None })
    }
}

/// Unused memory, in order of address.
struct Free(Vec<Range<u32>>);

impl Free {
    fn new(ranges: &[Range<u32>]) -> Self {
        let mut free = Self(Vec::new());
        for range in ranges {
            free.give(range.start.next_multiple_of(VECTOR_BYTES as u32)..range.end);
        }
        free
    }

    /// Takes from the smallest range that is large enough.
    fn take(&mut self, bytes: usize) -> Option<u32> {
        let ranges = self.0.iter_mut().filter(|range| range.len() >= bytes);
        let range = ranges.min_by_key(|range| range.len())?;
        range.start += bytes as u32;
        Some(range.start - bytes as u32)
    }

    fn give(&mut self, range: Range<u32>) {
        self.0.push(range);
        self.0.retain(|range| !range.is_empty());
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, previous| {
            let touches = previous.end == next.start;
            previous.end = if touches { next.end } else { previous.end };
            touches
        });
    }
}

impl Expression {
    /// The calls for a block of `rows`, or `None` if its arrays do not fit in `free`.
    ///
    /// `placed` fixes the addresses of any inputs, tables and outputs, outside `free`; the others
    /// get theirs within it. An output may be placed over an input. Otherwise the valid elements of
    /// a placed input stay as they are, and so do those of any per-column or scalar one.
    pub fn emit(
        &self,
        rows: usize,
        free: &[Range<u32>],
        placed: &[(Value, u32)],
    ) -> Option<Emitted> {
        let mut live = Self { instructions: self.live_instructions(), ..self.clone() };
        live.stage_overlapping_outputs(rows, placed);
        let addresses = live.allocate(rows, Free::new(free), placed)?;
        let word = |arg: &Arg| match *arg {
            Arg::Word(word) => word,
            Arg::Write(array) | Arg::Read(array) => addresses[&array],
            Arg::Held(array, offset) | Arg::Padding(array, offset) => addresses[&array] + offset,
            Arg::Count(array) => (live.bytes(array, rows) / live.dtype(array).size()) as u32,
            Arg::Words(array) => (live.bytes(array, rows) / 4) as u32,
            Arg::PerRow(each) => each * rows as u32,
        };
        let call = |Instruction { routine, args }: &Instruction| {
            Call::new(*routine, Vec::from_iter(args.iter().map(word)))
        };
        let calls = live.instructions.iter().map(call).collect();
        let cycles = live.instructions.iter().map(|each| cost::cycles(&live, each, rows)).sum();
        Some(Emitted { calls, cycles, addresses })
    }

    fn live_instructions(&self) -> Vec<Instruction> {
        let mut needed = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|output| needed[output.0] = true);
        let mut live = Vec::new();
        for instruction in self.instructions.iter().rev() {
            let changes_needed =
                |arg: &Arg| matches!(arg, Arg::Write(out) | Arg::Padding(out, _) if needed[out.0]);
            if instruction.args.iter().any(changes_needed) {
                instruction.arrays().for_each(|array| needed[array.0] = true);
                live.push(instruction.clone());
            }
        }
        live.reverse();
        live
    }

    /// The last instruction that touches each array.
    fn last_uses(&self) -> HashMap<Value, usize> {
        let instructions = self.instructions.iter().enumerate();
        instructions.flat_map(|(at, each)| each.arrays().map(move |array| (array, at))).collect()
    }

    /// Whether `instruction` may store `out` over `operand`.
    fn may_overwrite(&self, instruction: &Instruction, out: Value, operand: Value) -> bool {
        let shape = |value| {
            let is_workspace = matches!(self.origin(value), Origin::Workspace);
            (self.kind(value), self.dtype(value).size(), is_workspace)
        };
        let mut uses = instruction.args.iter().filter(|arg| arg.array() == Some(operand));
        shape(out) == shape(operand) && uses.all(|arg| matches!(arg, Arg::Read(_)))
    }

    /// Sends through a temporary each output that would overwrite an input which is still needed.
    fn stage_overlapping_outputs(&mut self, rows: usize, placed: &[(Value, u32)]) {
        let last_uses = self.last_uses();
        for &(output, start) in placed {
            let writes = |each: &Instruction| each.results().any(|out| out == output);
            let Some(at) = self.instructions.iter().position(writes) else { continue };
            let end = |value, start| start + self.bytes(value, rows) as u32;
            let is_harmed = |&(input, address): &(Value, u32)| {
                let overlaps = address < end(output, start) && start < end(input, address);
                let is_in_place =
                    address == start && self.may_overwrite(&self.instructions[at], output, input);
                let is_needed = |&last: &usize| last > at || last == at && !is_in_place;
                self.is_input(input) && overlaps && last_uses.get(&input).is_some_and(is_needed)
            };
            if !placed.iter().any(is_harmed) {
                continue;
            }
            let temporary = self.result(self.dtype(output), self.kind(output));
            for arg in self.instructions.iter_mut().flat_map(|each| &mut each.args) {
                let (Arg::Write(array)
                | Arg::Read(array)
                | Arg::Held(array, _)
                | Arg::Padding(array, _)) = arg
                else {
                    continue;
                };
                if *array == output {
                    *array = temporary;
                }
            }
            self.instructions.push(copy(output, temporary));
        }
    }

    fn allocate(
        &self,
        rows: usize,
        mut free: Free,
        placed: &[(Value, u32)],
    ) -> Option<HashMap<Value, u32>> {
        let mut addresses: HashMap<_, _> = placed.iter().copied().collect();
        let mut last_uses = self.last_uses();
        last_uses.retain(|array, _| {
            let is_shared = matches!(self.kind(*array), Kind::Column | Kind::Scalar);
            let is_resident = self.is_input(*array) && is_shared;
            !(is_resident || addresses.contains_key(array) || self.outputs.contains(array))
        });
        // Residents come first, so that their addresses do not depend on the rows.
        let mut inputs: Vec<_> = (0..self.nodes.len()).map(Value).collect();
        inputs.retain(|value| self.is_input(*value) && !addresses.contains_key(value));
        inputs.sort_by_key(|&input| matches!(self.kind(input), Kind::Row | Kind::Block));
        for input in inputs {
            addresses.insert(input, free.take(self.bytes(input, rows))?);
        }
        for (at, instruction) in self.instructions.iter().enumerate() {
            let mut dying: Vec<_> = instruction.arrays().collect();
            dying.retain(|array| last_uses.get(array) == Some(&at));
            dying.sort_by_key(|array| array.0);
            dying.dedup();
            for out in instruction.results() {
                if addresses.contains_key(&out) {
                    continue;
                }
                let reused =
                    dying.iter().position(|&old| self.may_overwrite(instruction, out, old));
                let address = match reused {
                    Some(position) => addresses[&dying.remove(position)],
                    None => free.take(self.bytes(out, rows))?,
                };
                addresses.insert(out, address);
            }
            for array in dying {
                free.give(addresses[&array]..addresses[&array] + self.bytes(array, rows) as u32);
            }
        }
        Some(addresses)
    }
}
