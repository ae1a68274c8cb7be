//! All that the pipeline does in one cycle, worked out once.
//!
//! The core has no interlocks, so a cycle's work follows from which bundles are in flight and how
//! old each is. That is a state, and a [`Step`] is its work as flat lists. Forwarding and hazards
//! are settled here, and cost nothing when the step runs.

use std::sync::atomic::AtomicU64;

use xdna_isa::{DELAY_SLOTS, Ports, Reg};

use super::FaultKind;
use super::kernels::memory;
use super::machine::Call;
use super::plan::{FRAME_WORDS, Plan, Read, Turn, Value, Write};
use super::registers::{self, LATCHES, LC, LE, LINE, LS, SP, Span, Word, ZERO, tracking_bit};
use super::simd::{Kernels, Level, vectorised};

/// A lock request stalls the core in this stage, and the core goes on in the other (documented as
/// conservative: llvm-aie `AIEBaseInstrInfo.cpp`). Accesses must fall before the one or after the other.
const LOCK_STALL_STAGE: u8 = 2;
const LOCK_RESUME_STAGE: u8 = 8;
/// Bundles from one lock request to the next (measured: strix-halo-maxx `MACHINE.md`).
const LOCK_INTERVAL: u8 = 4;

/// A bundle in the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct InFlight {
    pub address: u16,
    pub stage: u8,
    /// Which frame holds its latches.
    pub frame: u8,
}

/// The last stage in which a bundle matters to the pipeline or to a rule.
pub(super) fn lifetime(plan: &Plan) -> u8 {
    let traits = plan.traits;
    let branch = if traits.branches { DELAY_SLOTS as u8 + 1 } else { 1 };
    let memory = traits.memory.map_or(1, |(_, last)| last - LOCK_STALL_STAGE + 1);
    plan.last_stage().max(branch).max(memory)
}

/// `to` takes `terms + immediate`, cut to the bits that it keeps.
#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub to: Word,
    pub terms: [Word; 2],
    pub immediate: u32,
    pub kept: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Move {
    pub from: Word,
    pub to: Word,
}

/// The calls run first, then the sums, the moves of 512 bits, and those of 256. Nothing changes a
/// register before all that reads it has run.
#[derive(Default)]
pub(super) struct Step {
    pub calls: Vec<Call>,
    pub sums: Vec<Sum>,
    pub lines: Vec<Move>,
    pub half_lines: Vec<Move>,
    /// The tracking bits of the registers that must have been written, and of those that it writes.
    pub needs: u128,
    pub writes: u128,
    /// The address of the bundle that issues, and of the one after it.
    pub address: u32,
    pub following: u32,
    pub multiplies: bool,
    /// Whether this is the last delay slot of a branch.
    pub ends_branch: bool,
    /// Whether there is anything in [`Step::rare`] but checks.
    pub is_rare: bool,
    /// The steps that last came next, in sequence and by a jump, each below the address that it issues.
    pub links: [AtomicU64; 2],
    pub rare: Box<Rare>,
}

/// What few cycles need.
#[derive(Default)]
pub(super) struct Rare {
    pub state: Vec<InFlight>,
    /// Each bit of [`Step::needs`], with its register and the address of its reader.
    pub checks: Vec<(u128, Reg, u16)>,
    pub faults: Vec<(FaultKind, u16)>,
    pub event: Option<u8>,
    pub reads_clock: bool,
    pub sets_loop: bool,
    pub sets_stack: bool,
    /// `done` issues in this cycle, or has issued and the pipeline is emptying.
    pub halts: bool,
    /// Whether the cycle only empties the pipeline, and takes no time.
    pub drains: bool,
}

/// A bundle in flight, with its plan.
#[derive(Clone, Copy)]
struct Flight<'a> {
    at: InFlight,
    plan: &'a Plan,
}

impl Flight<'_> {
    fn latch(&self, word: Word) -> Word {
        LATCHES + Word::from(self.at.frame) * FRAME_WORDS + word
    }

    /// Where a value is, once its stage has passed.
    fn settled(&self, value: Value) -> Word {
        match value {
            Value::Zero => ZERO,
            Value::Read(index) => self.latch(self.plan.reads[index].latch),
            Value::Latch { word, .. } => self.latch(word),
        }
    }
}

struct Builder<'a> {
    step: Step,
    level: Level,
    landing: Vec<(Flight<'a>, &'a Write)>,
}

impl Step {
    /// `state` runs from the oldest bundle to the youngest, with the plan of each in `plans`.
    pub fn new(state: &[InFlight], plans: &[&Plan], level: Level) -> Step {
        let flights: Vec<_> =
            state.iter().zip(plans).map(|(&at, &plan)| Flight { at, plan }).collect();
        let landing = flights.iter().flat_map(|&flight| {
            flight
                .plan
                .writes
                .iter()
                .filter(move |write| write.stage == flight.at.stage)
                .map(move |write| (flight, write))
        });
        let mut builder = Builder { step: Step::default(), level, landing: landing.collect() };
        builder.step.rare.state = state.to_vec();
        builder.describe(&flights);
        let values: Vec<Vec<Word>> =
            flights.iter().map(|&flight| builder.read_all(flight)).collect();
        let place = |flight: Flight, value: Value| match (
            value,
            flights.iter().position(|other| other.at == flight.at),
        ) {
            (Value::Read(index), Some(position)) => values[position][index],
            _ => flight.settled(value),
        };
        for turn in [Turn::Request, Turn::Ordinary, Turn::Store] {
            for &flight in &flights {
                for task in flight
                    .plan
                    .tasks
                    .iter()
                    .filter(|task| (task.stage, task.turn) == (flight.at.stage, turn))
                {
                    let mut call = builder.call(task.kernels, flight.at.address);
                    call.inputs
                        .iter_mut()
                        .zip(&task.inputs)
                        .for_each(|(word, &value)| *word = place(flight, value));
                    call.outputs
                        .iter_mut()
                        .zip(&task.outputs)
                        .for_each(|(word, &latch)| *word = flight.latch(latch));
                    builder.step.calls.push(Call {
                        immediate: task.immediate,
                        variant: task.variant,
                        ..call
                    });
                }
            }
        }
        for index in 0..builder.landing.len() {
            let (flight, write) = builder.landing[index];
            builder.land(index, write.terms.map(|term| place(flight, term)));
        }
        let mut step = builder.step;
        let rare = &step.rare;
        step.is_rare = !rare.faults.is_empty()
            || rare.event.is_some()
            || rare.reads_clock
            || rare.sets_loop
            || rare.sets_stack
            || rare.halts;
        step
    }
}

impl<'a> Builder<'a> {
    fn call(&self, kernels: Kernels, address: u16) -> Call {
        Call {
            kernel: kernels.select(self.level),
            inputs: [ZERO; 8],
            outputs: [ZERO; 3],
            address,
            immediate: 0,
            variant: 0,
        }
    }

    /// Notes what the issuing bundle does to the flow of control, and which rules it breaks.
    fn describe(&mut self, flights: &[Flight]) {
        let step = &mut self.step;
        step.ends_branch = flights
            .iter()
            .any(|flight| flight.plan.traits.branches && flight.at.stage == DELAY_SLOTS as u8 + 1);
        let Some((new, older)) = flights.split_last().filter(|(new, _)| new.at.stage == 1) else {
            (step.rare.halts, step.rare.drains) = (true, true);
            return;
        };
        let traits = new.plan.traits;
        step.address = new.at.address.into();
        step.following = step.address + u32::from(new.plan.size);
        step.multiplies = traits.multiplies;
        (step.rare.event, step.rare.reads_clock, step.rare.halts) =
            (traits.event, traits.reads_clock, traits.halts);
        let hazards = older.iter().chain([new]).flat_map(|earlier| hazards(earlier, new));
        step.rare.faults.extend(
            new.plan.faults.iter().copied().chain(hazards).map(|kind| (kind, new.at.address)),
        );
    }

    /// Performs the reads of this stage, and says where each of the bundle's reads is to be found.
    fn read_all(&mut self, flight: Flight<'a>) -> Vec<Word> {
        let reads = flight.plan.reads.iter();
        reads
            .map(|read| {
                if read.stage == flight.at.stage {
                    self.read(flight, read)
                } else {
                    flight.latch(read.latch)
                }
            })
            .collect()
    }

    fn read(&mut self, flight: Flight<'a>, read: &Read) -> Word {
        let forwarded: Vec<(Span, Word)> = (self.landing.iter())
            .filter(|(writer, write)| {
                read.bypass.is_some() && write.bypass == read.bypass && writer.at.stage > 1
            })
            .filter_map(|(writer, write)| {
                let shared = write.span.overlap(read.span)?;
                Some((shared, writer.settled(write.terms[0]) + (shared.start - write.span.start)))
            })
            .collect();
        let bit = tracking_bit(read.span.start);
        if read.checked
            && bit != 0
            && forwarded.iter().all(|(shared, _)| shared.start != read.span.start)
        {
            self.step.needs |= bit;
            self.step.rare.checks.push((bit, read.reg, flight.at.address));
        }
        let latch = flight.latch(read.latch);
        let source = match forwarded[..] {
            [] => read.span.start,
            [(shared, source)] if shared == read.span => source,
            _ => {
                for (shared, source) in [(read.span, read.span.start)].into_iter().chain(forwarded)
                {
                    self.copy_by_call(
                        source,
                        latch + (shared.start - read.span.start),
                        shared.words,
                    );
                }
                return latch;
            }
        };
        // A value that passes straight to a write must not come from a register that another write changes first.
        let is_this = |value: &Value| matches!(value, &Value::Read(index) if std::ptr::eq(&flight.plan.reads[index], read));
        let user = self
            .landing
            .iter()
            .rposition(|(writer, write)| writer.at == flight.at && write.terms.iter().any(is_this));
        let exposed = user.is_some_and(|user| {
            self.landing[..user].iter().any(|(_, write)| write.span.overlap(read.span).is_some())
        });
        let kept = read.last_use > read.stage;
        if exposed || kept && read.span.words == 8 {
            self.copy_by_call(source, latch, read.span.words);
            return latch;
        }
        if kept {
            self.transfer([source, ZERO], 0, Span { start: latch, words: read.span.words });
        }
        source
    }

    fn copy_by_call(&mut self, from: Word, to: Word, words: Word) {
        let kernels = if words == 8 {
            vectorised!(memory::copy_fixed::<32>)
        } else {
            Kernels::portable(memory::copy)
        };
        let mut call = self.call(kernels, 0);
        (call.inputs[0], call.outputs[0], call.variant) = (from, to, words.into());
        self.step.calls.push(call);
    }

    fn transfer(&mut self, [from, addend]: [Word; 2], immediate: u32, to: Span) {
        let moves = |size: Word| {
            (0..to.words)
                .step_by(size.into())
                .map(move |at| Move { from: from + at, to: to.start + at })
        };
        match to.words {
            8 => self.step.half_lines.extend(moves(8)),
            LINE.. => self.step.lines.extend(moves(LINE)),
            _ => self.step.sums.extend(moves(1).map(|Move { from, to }| Sum {
                to,
                terms: [from, addend],
                immediate,
                kept: registers::kept_bits(to),
            })),
        }
    }

    fn land(&mut self, index: usize, terms: [Word; 2]) {
        let (flight, write) = self.landing[index];
        if self.landing[..index].iter().any(|(_, other)| other.span.overlap(write.span).is_some()) {
            self.step.rare.faults.push((FaultKind::WriteConflict(write.reg), flight.at.address));
        }
        self.step.writes |= write.span.tracking_bits();
        self.step.rare.sets_loop |= matches!(write.span.start, LC | LS | LE);
        self.step.rare.sets_stack |= write.span.start == SP;
        self.transfer(terms, write.immediate, write.span);
    }
}

/// The rules that `new` breaks by issuing while `earlier`, which may be the same bundle, is in flight.
fn hazards(earlier: &Flight, new: &Flight) -> impl Iterator<Item = FaultKind> + use<> {
    let distance = earlier.at.stage - 1;
    let (before, now) = (earlier.plan.traits, new.plan.traits);
    let crowds_locks = (1..LOCK_INTERVAL).contains(&distance)
        && (before.acquires || before.releases)
        && (now.acquires || now.releases);
    let nests = (1..=DELAY_SLOTS as u8).contains(&distance) && before.branches && now.branches;
    let writes_late =
        now.releases && before.memory.is_some_and(|(_, last)| last >= distance + LOCK_STALL_STAGE);
    let reads_early = before.acquires
        && now.memory.is_some_and(|(first, _)| distance + first <= LOCK_RESUME_STAGE);
    let conflict = |counted: fn(&Ports) -> Ports| {
        new.plan.ports.iter().enumerate().find_map(|(index, later)| {
            let others =
                if distance == 0 { &earlier.plan.ports[..index] } else { &earlier.plan.ports[..] };
            others.iter().find_map(|ports| counted(ports).conflict(later, distance.into()))
        })
    };
    let other = earlier.at.address.into();
    let port = conflict(Ports::clone).map(|margin| match conflict(Ports::without_margins) {
        Some(port) => FaultKind::PortConflict { port, other },
        None => FaultKind::PortMargin { port: margin, other },
    });
    [
        crowds_locks.then_some(FaultKind::LockSpacing),
        nests.then_some(FaultKind::BranchInDelaySlot),
        port,
        (writes_late || reads_early).then_some(FaultKind::AccessNearLock),
    ]
    .into_iter()
    .flatten()
}
