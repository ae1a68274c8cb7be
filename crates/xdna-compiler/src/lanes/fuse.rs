//! Gathers operators into loops.
//!
//! Operators on one kind of array wait together until something else needs a result of theirs. That
//! run is then cut into loops that fit a core's registers.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use xdna_graph::DType;

use super::vectorise::{Access, Body, Loop, Parameter, Reg, Type};
use super::{Arg, Call, Cycles, Expression, Instruction, Kind, LANES, Origin, Value};
use crate::routines::Routine;

type Arithmetic = dyn Fn(&mut Body, &[Reg]) -> Reg + Send + Sync;

/// An operator that can share a loop with others.
#[derive(Clone)]
pub(super) struct Map {
    /// What goes in the name of its routine.
    name: &'static str,
    pub result: Value,
    pub operands: Vec<Value>,
    arithmetic: Arc<Arithmetic>,
}

impl Map {
    pub fn copy(result: Value, from: Value) -> Self {
        Self { name: COPY, result, operands: vec![from], arithmetic: Arc::new(|_, x| x[0]) }
    }

    /// Whether `routine` is the loop of one [copy](Self::copy).
    pub fn is_copy(routine: &Routine) -> bool {
        routine.stem() == COPY
    }

    /// One operator for both. This one's result is the first operand of `next`.
    fn then(&self, next: Self) -> Self {
        let (first, count) = (self.arithmetic.clone(), self.operands.len());
        let operands = [&self.operands, &next.operands[1..]].concat();
        let arithmetic = Arc::new(move |body: &mut Body, regs: &[Reg]| {
            let made = first(body, &regs[..count]);
            (next.arithmetic)(body, &[&[made], &regs[count..]].concat())
        });
        Self { name: next.name, result: next.result, operands, arithmetic }
    }
}

impl std::fmt::Debug for Map {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?} = {} {:?}", self.result, self.name, self.operands)
    }
}

const COPY: &str = "copy";
/// The most operators that a routine's name lists.
const NAMED: usize = 6;
/// How many operators may be repeated in another loop, and the longest trip of each.
const REPEATED: usize = 2;
const CHEAP_TRIP: usize = 8;

impl Expression {
    /// An operator that `arithmetic` computes, on 32 elements of its broadcast operands.
    pub(super) fn map<const N: usize>(
        &mut self,
        name: &'static str,
        dtype: DType,
        operands: [Value; N],
        arithmetic: impl Fn(&mut Body, [Reg; N]) -> Reg + Send + Sync + 'static,
    ) -> Value {
        let kinds = operands.map(|operand| self.kind(operand));
        let result = self.result(dtype, kinds.into_iter().fold(Kind::Scalar, Kind::join));
        let arithmetic = Arc::new(move |body: &mut Body, regs: &[Reg]| {
            arithmetic(body, std::array::from_fn(|at| regs[at]))
        });
        self.push(Instruction::Map(Map { name, result, operands: operands.into(), arithmetic }));
        result
    }

    /// An operator that will end a loop. It goes ahead of the cheap operators that make `x`, and
    /// repeats them, so that the loop need not store their results.
    pub(super) fn map_ahead(
        &mut self,
        name: &'static str,
        dtype: DType,
        x: Value,
        arithmetic: impl Fn(&mut Body, Reg) -> Reg + Send + Sync + 'static,
    ) -> Value {
        let result = self.result(dtype, self.kind(x));
        let arithmetic = Arc::new(move |body: &mut Body, x: &[Reg]| arithmetic(body, x[0]));
        let mut map = Map { name, result, operands: vec![x], arithmetic };
        let mut at = self.instructions.len();
        for _ in 0..REPEATED {
            let Some((place, maker)) = self.cheap_maker(map.operands[0]) else { break };
            (at, map) = (place, maker.then(map));
        }
        self.instructions.insert(at, Instruction::Map(map));
        result
    }

    /// The operator that makes `value` and its place, if it is short and its other operands are constants.
    fn cheap_maker(&self, value: Value) -> Option<(usize, &Map)> {
        let mut all = self.instructions.iter().enumerate().rev();
        let (at, map) = all.find_map(|(at, instruction)| match instruction {
            Instruction::Map(map) if map.result == value => Some((at, map)),
            _ => None,
        })?;
        let is_unary = self.kind(value) == Kind::Block
            && self.kind(map.operands[0]) == Kind::Block
            && map.operands[1..].iter().all(|&other| self.constant_bits(other).is_some());
        (is_unary && self.loop_of(slice::from_ref(map), &[value]).0.trip() <= CHEAP_TRIP)
            .then_some((at, map))
    }

    /// The calls that compute `instructions`. It adds the arrays of their constant pools.
    pub(super) fn fuse(&mut self, instructions: &[Instruction]) -> Vec<Call> {
        let mut uses = vec![0; self.nodes.len()];
        let operands = instructions.iter().flat_map(Instruction::operands);
        operands.chain(self.outputs.iter().copied()).for_each(|value| uses[value.0] += 1);
        let mut fuser = Fuser { expression: self, uses, calls: Vec::new() };
        let mut runs: Vec<(Kind, Vec<Map>)> = Vec::new();
        let mut waiting: HashMap<Value, Kind> = HashMap::new();
        for instruction in instructions {
            let own = match instruction {
                Instruction::Map(map) => Some(fuser.expression.kind(map.result)),
                Instruction::Call(_) => None,
            };
            for operand in instruction.operands() {
                let needed = waiting.get(&operand).copied().filter(|&kind| Some(kind) != own);
                for (_, run) in runs.extract_if(.., |(kind, _)| Some(*kind) == needed) {
                    run.iter().for_each(|map| _ = waiting.remove(&map.result));
                    fuser.cut(&run);
                }
            }
            match instruction {
                Instruction::Call(call) => fuser.calls.push(call.clone()),
                Instruction::Map(map) => {
                    let kind = fuser.expression.kind(map.result);
                    waiting.insert(map.result, kind);
                    match runs.iter_mut().find(|run| run.0 == kind) {
                        Some((_, run)) => run.push(map.clone()),
                        None => runs.push((kind, vec![map.clone()])),
                    }
                }
            }
        }
        runs.iter().for_each(|(_, run)| fuser.cut(run));
        fuser.calls
    }

    /// The call of one loop that computes `maps`, and stores those of their results that are `kept`.
    pub(super) fn call_of(&mut self, maps: &[Map], kept: &[Value]) -> Call {
        let (body, arrays) = self.loop_of(maps, kept);
        let names: Vec<_> = maps.iter().take(NAMED).map(|map| map.name).collect();
        let (routine, parameters) = body.routine(&names.join("_"));
        let args = parameters.into_iter().map(|parameter| match parameter {
            Parameter::Array(at) if kept.contains(&arrays[at]) => Arg::Write(arrays[at]),
            Parameter::Array(at) if body.may_overwrite(at) => Arg::Read(arrays[at]),
            Parameter::Array(at) => Arg::Held(arrays[at], 0),
            Parameter::Count => Arg::Needed(kept[0]),
            Parameter::Pitch(unit) => Arg::Word((self.pitch() * unit) as u32),
            Parameter::Pool => {
                Arg::Write(self.node(DType::Int16, Kind::Scalar, Origin::Pool(body.pool_vectors())))
            }
            Parameter::Constant(at) => Arg::Word(body.constant(at)),
        });
        let [start, each] = body.cycles();
        Call { routine, args: args.collect(), cycles: Cycles::Loop { start, each } }
    }

    /// The loop, and the array in each of its places.
    fn loop_of(&self, maps: &[Map], kept: &[Value]) -> (Loop, Vec<Value>) {
        let kind = self.kind(maps[0].result);
        let (mut body, mut arrays) = (Body::default(), Vec::new());
        let mut regs: HashMap<Value, Reg> = HashMap::new();
        for map in maps {
            let mut operand = |&value: &Value| {
                *regs.entry(value).or_insert_with(|| {
                    let dtype = self.dtype(value);
                    if let Some(bits) = self.constant_bits(value) {
                        let bits = if dtype.size() == 1 { bits as i8 as u32 } else { bits };
                        return body.parameter(Type::of(dtype), bits);
                    }
                    arrays.push(value);
                    body.load(dtype, self.access(value, kind))
                })
            };
            let operands: Vec<Reg> = map.operands.iter().map(&mut operand).collect();
            regs.insert(map.result, (map.arithmetic)(&mut body, &operands));
        }
        for &result in kept {
            arrays.push(result);
            body.store(self.dtype(result), regs[&result]);
        }
        (Loop::new(body, kind == Kind::Block), arrays)
    }

    fn access(&self, operand: Value, within: Kind) -> Access {
        match self.kind(operand) {
            Kind::Scalar => Access::First,
            kind if kind == within => Access::Same,
            Kind::Row => Access::ByRow,
            _ if self.pitch() == LANES => Access::Repeated,
            _ => Access::ByColumn,
        }
    }
}

struct Fuser<'a> {
    expression: &'a mut Expression,
    /// How many times each value is an operand or an output.
    uses: Vec<usize>,
    calls: Vec<Call>,
}

impl Fuser<'_> {
    /// The results of `maps` that something else needs.
    fn kept(&self, maps: &[Map]) -> Vec<Value> {
        let operands = || maps.iter().flat_map(|map| &map.operands);
        let escapes = |result: &Value| {
            operands().filter(|&operand| operand == result).count() < self.uses[result.0]
        };
        maps.iter().map(|map| map.result).filter(escapes).collect()
    }

    /// Takes as many operators as fit, again and again. A cut moves back a little if less is stored there.
    fn cut(&mut self, mut run: &[Map]) {
        while !run.is_empty() {
            let first = |length: usize| {
                self.expression.loop_of(&run[..length], &self.kept(&run[..length])).0
            };
            let loops = (1..=run.len()).map(|length| (length, first(length)));
            let fitting = loops.take_while(|(length, body)| *length == 1 || body.fits());
            let trips: Vec<usize> = fitting.map(|(_, body)| body.trip()).collect();
            let stored = |&length: &usize| -> usize {
                let kept = self.kept(&run[..length]);
                kept.into_iter().map(|value| self.expression.dtype(value).size()).sum()
            };
            let longest = trips.len();
            let is_full = |&length: &usize| {
                length == longest
                    || longest < run.len() && 3 * trips[length - 1] >= 2 * trips[longest - 1]
            };
            let length = (1..=longest).rev().filter(is_full).min_by_key(stored).unwrap_or(longest);
            let (maps, rest) = run.split_at(length);
            let kept = self.kept(maps);
            self.calls.push(self.expression.call_of(maps, &kept));
            run = rest;
        }
    }
}
