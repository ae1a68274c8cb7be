//! From an expression to calls: dead instructions go, the rest are fused, and arrays get addresses by lifetime.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::fuse::Map;
use super::{Arg, Call, Expression, Instruction, Kind, Origin, VECTOR_BYTES, Value, cost};
use crate::routines::Routine;
use crate::script;

/// An expression for one size of block, at fixed addresses.
#[derive(Clone, Debug)]
pub(crate) struct Emitted {
    pub calls: Vec<script::Call>,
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
    /// The values that it reads.
    pub(super) fn operands(&self) -> Vec<Value> {
        match self {
            Self::Map(map) => map.operands.clone(),
            Self::Call(call) => {
                let read = call.args.iter().filter(|arg| !matches!(arg, Arg::Write(_)));
                read.filter_map(|arg| arg.array()).collect()
            }
        }
    }

    fn changes(&self, is_wanted: impl Fn(Value) -> bool) -> bool {
        match self {
            Self::Map(map) => is_wanted(map.result),
            Self::Call(call) => call.args.iter().any(
                |&arg| matches!(arg, Arg::Write(out) | Arg::Padding(out, _) if is_wanted(out)),
            ),
        }
    }
}

impl Call {
    pub(super) fn arrays(&self) -> impl Iterator<Item = Value> {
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
        let mut fused = self.fused.get_or_init(|| Arc::new(Fused::of(self))).clone();
        for output in fused.overlapping_outputs(rows, placed) {
            Arc::make_mut(&mut fused).stage(output);
        }
        let addresses = fused.allocate(rows, Free::new(free), placed)?;
        let arrays = &fused.arrays;
        let word = |arg: &Arg| match *arg {
            Arg::Word(word) => word,
            Arg::Write(array) | Arg::Read(array) => addresses[&array],
            Arg::Held(array, offset) | Arg::Padding(array, offset) => addresses[&array] + offset,
            Arg::Count(array) => arrays.elements(array, rows) as u32,
            Arg::Needed(array) => arrays.needed(array, rows) as u32,
            Arg::Words(array) => (arrays.bytes(array, rows) / 4) as u32,
            Arg::PerRow(each) => each * rows as u32,
        };
        let mut calls: Vec<script::Call> = Vec::new();
        for (call, joined) in fused.calls.iter().zip(&fused.joined) {
            let earlier =
                joined.as_ref().and_then(|_| calls.pop()).map_or(Vec::new(), |call| call.args);
            let args: Vec<u32> = earlier.into_iter().chain(call.args.iter().map(word)).collect();
            calls.push(script::Call::new(joined.as_ref().unwrap_or(&call.routine).clone(), args));
        }
        let work: u64 = fused.calls.iter().map(|call| cost::cycles(arrays, call, rows)).sum();
        let cycles = work + calls.len() as u64 * cost::CALL_CYCLES;
        Some(Emitted { calls, cycles, addresses })
    }

    fn live_instructions(&self) -> Vec<Instruction> {
        let mut needed = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|output| needed[output.0] = true);
        let mut live = Vec::new();
        for instruction in self.instructions.iter().rev() {
            if instruction.changes(|value| needed[value.0]) {
                instruction.operands().into_iter().for_each(|operand| needed[operand.0] = true);
                live.push(instruction.clone());
            }
        }
        live.reverse();
        live
    }
}

/// An expression's calls, before rows and addresses are known.
#[derive(Clone, Debug)]
pub(super) struct Fused {
    /// The expression without its instructions, and with the arrays that fusing adds.
    arrays: Expression,
    calls: Vec<Call>,
    /// For each call, the routine that stands for it and the one before, if there is one.
    joined: Vec<Option<Routine>>,
}

impl Fused {
    fn of(expression: &Expression) -> Self {
        let (nodes, outputs) = (expression.nodes.clone(), expression.outputs.clone());
        let mut arrays = Expression { nodes, outputs, ..Expression::new(expression.columns) };
        let calls = arrays.fuse(&expression.live_instructions());
        // A loop over the rows' own values takes no longer than a call, so it joins the next loop.
        // A copy stays apart, since many chains share that.
        let is_loop_over = |call: &Call, kind| {
            call.args.iter().any(|&arg| matches!(arg, Arg::Needed(out) if arrays.kind(out) == kind))
        };
        let join = |at: usize| {
            let (before, call) = (&calls[at.checked_sub(1)?], &calls[at]);
            let joins = is_loop_over(before, Kind::Row)
                && is_loop_over(call, Kind::Block)
                && !Map::is_copy(&call.routine);
            joins.then(|| before.routine.then(&call.routine))
        };
        let joined = (0..calls.len()).map(join).collect();
        Self { arrays, calls, joined }
    }

    /// The last call that touches each array.
    fn last_uses(&self) -> HashMap<Value, usize> {
        let calls = self.calls.iter().enumerate();
        calls.flat_map(|(at, call)| call.arrays().map(move |array| (array, at))).collect()
    }

    /// Whether `call` may store `out` over `operand`.
    fn may_overwrite(&self, call: &Call, out: Value, operand: Value) -> bool {
        let arrays = &self.arrays;
        let shape = |value| {
            let is_own = matches!(arrays.origin(value), Origin::Workspace | Origin::Pool(_));
            (arrays.kind(value), arrays.dtype(value).size(), is_own)
        };
        let mut uses = call.args.iter().filter(|arg| arg.array() == Some(operand));
        shape(out) == shape(operand) && uses.all(|arg| matches!(arg, Arg::Read(_)))
    }

    /// The placed outputs that would overwrite an input which is still needed.
    fn overlapping_outputs(&self, rows: usize, placed: &[(Value, u32)]) -> Vec<Value> {
        let last_uses = self.last_uses();
        let end = |value, start| start + self.arrays.bytes(value, rows) as u32;
        let harms = |&&(output, start): &&(Value, u32)| {
            let writes = |call: &Call| call.results().any(|out| out == output);
            let Some(at) = self.calls.iter().position(writes) else { return false };
            placed.iter().any(|&(input, address)| {
                let overlaps = address < end(output, start) && start < end(input, address);
                let is_in_place =
                    address == start && self.may_overwrite(&self.calls[at], output, input);
                let is_needed = |&last: &usize| last > at || last == at && !is_in_place;
                self.arrays.is_input(input)
                    && overlaps
                    && last_uses.get(&input).is_some_and(is_needed)
            })
        };
        placed.iter().filter(harms).map(|&(output, _)| output).collect()
    }

    /// Sends an output through a temporary, which is copied last.
    fn stage(&mut self, output: Value) {
        let temporary = self.arrays.result(self.arrays.dtype(output), self.arrays.kind(output));
        for arg in self.calls.iter_mut().flat_map(|call| &mut call.args) {
            if let Arg::Write(array)
            | Arg::Read(array)
            | Arg::Held(array, _)
            | Arg::Padding(array, _) = arg
                && *array == output
            {
                *array = temporary;
            }
        }
        self.calls.push(self.arrays.call_of(&[Map::copy(output, temporary)], &[output]));
        self.joined.push(None);
    }

    fn allocate(
        &self,
        rows: usize,
        mut free: Free,
        placed: &[(Value, u32)],
    ) -> Option<HashMap<Value, u32>> {
        let arrays = &self.arrays;
        let mut addresses: HashMap<_, _> = placed.iter().copied().collect();
        let mut last_uses = self.last_uses();
        last_uses.retain(|array, _| {
            let is_shared = matches!(arrays.kind(*array), Kind::Column | Kind::Scalar);
            let is_resident = arrays.is_input(*array) && is_shared;
            !(is_resident || addresses.contains_key(array) || arrays.outputs.contains(array))
        });
        // Residents come first, so that their addresses do not depend on the rows.
        let mut inputs: Vec<_> = (0..arrays.nodes.len()).map(Value).collect();
        inputs.retain(|value| arrays.is_input(*value) && !addresses.contains_key(value));
        inputs.sort_by_key(|&input| matches!(arrays.kind(input), Kind::Row | Kind::Block));
        for input in inputs {
            addresses.insert(input, free.take(arrays.bytes(input, rows))?);
        }
        for (at, call) in self.calls.iter().enumerate() {
            let mut dying: Vec<_> = call.arrays().collect();
            dying.retain(|array| last_uses.get(array) == Some(&at));
            dying.sort_by_key(|array| array.0);
            dying.dedup();
            for out in call.results() {
                if addresses.contains_key(&out) {
                    continue;
                }
                let reused = dying.iter().position(|&old| self.may_overwrite(call, out, old));
                let address = match reused {
                    Some(position) => addresses[&dying.remove(position)],
                    None => free.take(arrays.bytes(out, rows))?,
                };
                addresses.insert(out, address);
            }
            for array in dying {
                free.give(addresses[&array]..addresses[&array] + arrays.bytes(array, rows) as u32);
            }
        }
        Some(addresses)
    }
}
