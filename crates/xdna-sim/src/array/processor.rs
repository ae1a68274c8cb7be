//! Cores as the array sees them: control, requests, and the banks that DMA takes from them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use xdna_array::{CORE_ENABLE, CORE_RESET, Channel, Descriptor, OWN_CORE_MEMORY, Tile};

use super::lock::LockId;
use super::memory::BankWords;
use super::{Machine, Unit};
use crate::FaultKind;
use crate::core::{self, BANKS, CascadeData, Core, Counters, Program, Request, Side, Stall, Stop};
use crate::fault::{Step, fault};
use crate::timing::STOLEN_CYCLES_PER_WORD;
use crate::trace::Activity;
use crate::{CoreTime, Options};

/// Programs whose decoding is kept for reuse.
const KEPT_PROGRAMS: usize = 256;

#[derive(Clone, PartialEq)]
pub(super) enum State {
    /// It starts at address 0 when it is enabled.
    Reset,
    /// It waits its turn in the batch.
    Ready,
    /// It has run ahead to its own clock, and the array has yet to get there.
    Ahead(Result<Stop, core::Fault>),
    /// The array is there, and owes it an answer.
    Stopped(Stop),
}

/// A core, and what the array knows of it.
pub(super) struct Processor {
    pub(super) core: Core,
    pub(super) control: u32,
    pub(super) state: State,
    /// Program memory, as far as it has been written.
    pub(super) code: Vec<u8>,
    /// Whether that has changed since the core started.
    code_changed: bool,
    /// Whether it has used a neighbour's memory, and so cannot run beside other cores.
    pub(super) shares_memory: bool,
    /// The cycles of its last long run: a guess at the next one.
    pub(super) last_run: u64,
    /// The clock and the bank counts at which the current run began.
    run_start: (u64, [u64; BANKS]),
    /// Recent DMA bursts through its memory.
    traffic: VecDeque<(Range<u64>, BankWords)>,
    /// The fraction of a stolen cycle that is not yet charged.
    stolen: f64,
    /// The bytes that each descriptor has covered in this stage, and for which channel.
    buffers: Vec<(u8, Channel, Range<u64>)>,
    kernel_start: Option<u64>,
    /// The counters when the command began, with the waits that its report leaves out.
    pub(super) baseline: Counters,
    pub(super) worked: bool,
    /// What its neighbour has put on the cascade, and when each part can be read.
    pub(super) cascade: VecDeque<(CascadeData, u64)>,
}

impl Processor {
    pub(super) fn new(tile: Tile, options: &Options, seed: u64) -> Self {
        let mut core = Core::new(seed, options.float);
        core.set_position(tile.column(), tile.row());
        core.set_strict(options.strict);
        Self {
            core,
            control: CORE_RESET,
            state: State::Reset,
            code: Vec::new(),
            code_changed: false,
            shares_memory: false,
            last_run: 0,
            run_start: (0, [0; BANKS]),
            traffic: VecDeque::new(),
            stolen: 0.0,
            buffers: Vec::new(),
            kernel_start: None,
            baseline: Counters::default(),
            worked: false,
            cascade: VecDeque::new(),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.state == State::Stopped(Stop::Done)
    }

    pub(super) fn is_running(&self) -> bool {
        self.control == CORE_ENABLE && !self.is_done()
    }

    /// Where its cycles went since they were last taken.
    pub(super) fn time(&self) -> CoreTime {
        let (now, before) = (self.core.counters(), &self.baseline);
        CoreTime {
            mac: now.mac_cycles - before.mac_cycles,
            other_issue: now.other_issue() - before.other_issue(),
            lock: now.lock_stalls.saturating_sub(before.lock_stalls),
            bank: now.bank_stalls - before.bank_stalls,
            stream: now.stream_stalls.saturating_sub(before.stream_stalls),
        }
    }

    /// Takes those cycles, if it did work.
    pub(super) fn take_time(&mut self) -> Option<CoreTime> {
        let time = self.time();
        self.baseline = *self.core.counters();
        (std::mem::take(&mut self.worked) || time.mac > 0).then_some(time)
    }

    /// Charges for the DMA words that went through each bank during the last run, by the share of
    /// that run in which the core used the bank (inferred).
    fn charge_stolen_cycles(&mut self) {
        let ((start, before), end) = (self.run_start, self.core.clock());
        let after = self.core.counters().bank_accesses;
        for (cycles, words) in &self.traffic {
            let overlap = cycles.end.min(end).saturating_sub(cycles.start.max(start));
            let clashes: u64 =
                (0..BANKS).map(|b| u64::from(words[b]) * (after[b] - before[b])).sum();
            if overlap > 0 {
                let share = overlap as f64 / (cycles.end - cycles.start) as f64;
                self.stolen +=
                    STOLEN_CYCLES_PER_WORD * share * clashes as f64 / (end - start) as f64;
            }
        }
        self.traffic.retain(|(cycles, _)| cycles.end > end);
        if self.stolen >= 1.0 {
            self.core.stall(Stall::Bank, self.stolen as u64);
            self.stolen = self.stolen.fract();
        }
    }
}

/// The lock that a core names.
pub(super) fn core_lock(tile: Tile, side: Side, number: u8) -> Step<LockId> {
    match tile.core_window(side as u8) {
        Some(tile) => Ok(LockId { tile, number }),
        None => {
            let message = format!("{} names lock {number} to its {side}", Unit::core(tile));
            fault(FaultKind::UnknownRegister, message + ", where there is no core tile")
        }
    }
}

/// A core tile's place among the cores.
pub(super) fn core_index(tile: Tile) -> usize {
    usize::from(tile.column() * xdna_array::CORE_ROWS + tile.row() - 2)
}

impl Machine<'_> {
    pub(super) fn processor(&mut self, tile: Tile) -> &mut Processor {
        &mut self.array.processors[core_index(tile)]
    }

    pub(super) fn set_core_control(&mut self, tile: Tile, control: u32) -> Step {
        let now = self.array.now;
        let processor = self.processor(tile);
        let before = std::mem::replace(&mut processor.control, control);
        if control & CORE_RESET != 0 {
            return self.reset_core(tile);
        } else if control != CORE_ENABLE {
            return Ok(());
        }
        if processor.state == State::Reset {
            let (program, start) = (self.program(tile), now + self.pace.pause());
            let keep_going = self.array.keep_going;
            let core = &mut self.processor(tile).core;
            core.keep_going(keep_going);
            core.start(program, start);
            self.resume(tile);
        } else if processor.code_changed {
            let message =
                format!("{} is enabled with a new program, and no reset", Unit::core(tile));
            return fault(FaultKind::ProgramInUse, message);
        } else if before != CORE_ENABLE && matches!(processor.state, State::Stopped(_)) {
            processor.core.stall(Stall::Lock, now.saturating_sub(processor.core.clock()));
            self.array.agenda.wake(Unit::core(tile), now);
        }
        Ok(())
    }

    pub(super) fn reset_core(&mut self, tile: Tile) -> Step {
        self.forget_idle_buffers(tile);
        let (unit, processor) = (Unit::core(tile), self.processor(tile));
        (processor.shares_memory, processor.code_changed) = (false, false);
        processor.kernel_start = None;
        let state = std::mem::replace(&mut processor.state, State::Reset);
        if let State::Stopped(Stop::Request(Request::Acquire { side, lock, value })) = state {
            self.lock(core_lock(tile, side, lock)?).abandon(unit, value);
        }
        self.array.agenda.cancel(unit);
        self.array.batch.remove(tile);
        Ok(())
    }

    pub(super) fn write_program(&mut self, tile: Tile, offset: usize, bytes: &[u8]) -> Step {
        let (processor, end) = (self.processor(tile), offset + bytes.len());
        let changes = processor.code.get(offset..end) != Some(bytes);
        processor.code_changed |= changes && processor.state != State::Reset;
        if changes && processor.is_running() {
            let message = format!("{} is running when {offset:#x} is written", Unit::core(tile));
            return fault(FaultKind::ProgramInUse, message);
        }
        processor.code.resize(processor.code.len().max(end), 0);
        processor.code[offset..end].copy_from_slice(bytes);
        Ok(())
    }

    /// A core's program, decoded once for all the cores and commands that use the same bytes.
    fn program(&mut self, tile: Tile) -> Arc<Program> {
        let array = &mut *self.array;
        let code = &array.processors[core_index(tile)].code;
        if let Some(known) = array.programs.iter().find(|known| known.bytes() == code) {
            return known.clone();
        }
        array.programs.truncate(KEPT_PROGRAMS - 1);
        array.programs.push_front(Program::new(code));
        array.programs[0].clone()
    }

    /// Records a DMA burst through a core tile's memory.
    pub(super) fn note_traffic(&mut self, tile: Tile, cycles: Range<u64>, words: BankWords) {
        let (now, processor) = (self.array.now, self.processor(tile));
        if !matches!(processor.state, State::Ready | State::Ahead(_)) {
            processor.traffic.retain(|(cycles, _)| cycles.end > now);
        }
        processor.traffic.push_back((cycles, words));
    }

    /// Records the bytes that a core tile's descriptor is sure to cover: as many as it moves, if
    /// its pattern has no gaps, or else its first word.
    pub(super) fn note_buffer(
        &mut self,
        channel: Channel,
        index: u8,
        bd: &Descriptor,
        offset: u64,
    ) {
        let (mut left, mut span) = (u64::from(bd.words), u64::from(bd.words.min(1)));
        for dim in bd.dims {
            let count = if dim.wrap == 0 { left } else { left.min(dim.wrap.into()) }.max(1);
            span += (count - 1) * u64::from(dim.step);
            left = left.div_ceil(count);
        }
        let start = u64::from(OWN_CORE_MEMORY) + bd.address + 4 * offset;
        let bytes = start..start + 4 * if span <= bd.words.into() { span } else { 1 };
        let buffers = &mut self.processor(channel.tile).buffers;
        buffers.retain(|buffer| buffer.0 != index);
        buffers.push((index, channel, bytes));
    }

    /// Forgets the buffers of channels that have no task, as a reset ends a stage.
    pub(super) fn forget_idle_buffers(&mut self, tile: Tile) {
        let array = &mut *self.array;
        let busy = |channel| !array.engines[Unit::channel(channel).index()].queue.is_empty();
        array.processors[core_index(tile)].buffers.retain(|buffer| busy(buffer.1));
    }

    /// Lets a core go on from its own clock.
    pub(super) fn resume(&mut self, tile: Tile) {
        let processor = self.processor(tile);
        processor.run_start = (processor.core.clock(), processor.core.counters().bank_accesses);
        self.run_core(tile);
    }

    /// Does what a core stopped for, now that the array has caught up with it.
    pub(super) fn step_core(&mut self, tile: Tile) -> Step {
        let (unit, now, processor) = (Unit::core(tile), self.array.now, self.processor(tile));
        let clock = processor.core.clock();
        match processor.state {
            State::Reset | State::Ready => Ok(()),
            _ if now < clock => {
                self.array.agenda.wake(unit, clock);
                Ok(())
            }
            State::Ahead(Err(ref error)) => {
                fault(FaultKind::Core(error.kind), format!("{unit}: {error}"))
            }
            State::Ahead(Ok(stop)) => {
                processor.state = State::Stopped(stop);
                self.settle(tile)?;
                self.step_core(tile)
            }
            State::Stopped(_) if processor.control != CORE_ENABLE => Ok(()),
            State::Stopped(Stop::Done) => Ok(()),
            State::Stopped(Stop::Request(request)) => self.serve(tile, request),
            State::Stopped(stop) => {
                processor.shares_memory |= stop == Stop::NeedsNeighbours;
                self.resume(tile);
                Ok(())
            }
        }
    }

    /// Closes the accounts of a core's last run.
    fn settle(&mut self, tile: Tile) -> Step {
        let (unit, processor) = (Unit::core(tile), self.processor(tile));
        processor.charge_stolen_cycles();
        let stack = processor.core.stack();
        let overlaps = |bytes: &Range<u64>| {
            bytes.start.max(stack.start.into()) < bytes.end.min(stack.end.into())
        };
        if let Some((index, channel, bytes)) = processor.buffers.iter().find(|b| overlaps(&b.2)) {
            let message = format!(
                "the stack of {unit} spans {stack:#x?}, and descriptor {index} of {channel} has a \
                 buffer at {bytes:#x?}"
            );
            self.overlook(FaultKind::StackOverrun, message)?;
        }
        for error in self.processor(tile).core.take_overlooked() {
            self.overlook(FaultKind::Core(error.kind), format!("{unit}: {error}"))?;
        }
        let processor = self.processor(tile);
        let run = processor.run_start.0..processor.core.clock();
        let (marks, warnings) = (processor.core.take_marks(), processor.core.take_warnings());
        self.trace(unit, Activity::Run, run);
        for mark in marks {
            let begun = (mark.event == 0).then_some(mark.cycle);
            let start = std::mem::replace(&mut self.processor(tile).kernel_start, begun);
            if let (Some(start), None) = (start, begun) {
                self.trace(unit, Activity::Kernel, start..mark.cycle);
            }
        }
        warnings.into_iter().for_each(|warning| self.report.warn(warning));
        Ok(())
    }
}
