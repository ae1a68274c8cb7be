//! The event loop: one command, from its first operation to its report.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use xdna_array::{Channel, Tile};

use super::firmware::{Command, Firmware};
use super::pace::Pace;
use super::stages::Stages;
use super::unit::Role;
use super::{Array, Unit, core_tiles};
use crate::fault::{Step, fault};
use crate::timing::SUBMISSION_CYCLES;
use crate::trace::Activity;
use crate::{FaultKind, HostMemory, Mode, Options, Progress, Report};

/// How long the array is followed after a stream's end. Whatever still runs then goes on during
/// the next command.
const TAIL_CYCLES: u64 = 4096;
/// What firmware leaves in the first word of column 0's memory tile (measured: hipfire).
const FIRMWARE_MARK: u32 = 0x00CD_0CD0;
const MOST_WARNINGS: usize = 1000;

/// The ends of a report's `array_cycles`.
#[derive(Default)]
pub(super) struct Window {
    pub(super) first_transfer: Option<u64>,
    pub(super) last_token: Option<u64>,
}

/// The array while it runs one command.
pub(crate) struct Machine<'a> {
    pub(super) array: &'a mut Array,
    pub(super) host: &'a mut dyn HostMemory,
    pub(super) options: &'a Options,
    pub(super) firmware: Firmware<'a>,
    pub(super) pace: Pace,
    pub(super) window: Window,
    pub(super) report: Report,
    pub(super) stages: Stages<'a>,
    /// The cycle at which the command began.
    start: u64,
    /// When progress is next due, and whether any has been shown.
    progress: (Instant, bool),
}

impl<'a> Machine<'a> {
    pub(crate) fn new(
        array: &'a mut Array,
        command: Command<'a>,
        host: &'a mut dyn HostMemory,
        options: &'a Options,
        random: &mut fastrand::Rng,
    ) -> Self {
        Self {
            start: array.now,
            firmware: Firmware::new(command, array.now),
            array,
            host,
            options,
            pace: Pace::new(options.mode, random),
            window: Window::default(),
            report: Report::default(),
            stages: Stages::default(),
            progress: (Instant::now() + Duration::from_secs(1), false),
        }
    }

    pub(crate) fn run(mut self) -> Step<Report> {
        self.array.agenda.wake(Unit::FIRMWARE, self.start);
        let outcome = self.run_events();
        if self.progress.1 {
            self.show_progress(true);
        }
        match outcome {
            Ok(end) => Ok(self.into_report(end)),
            Err(mut fault) => {
                fault.cycle = self.elapsed();
                let Firmware { command, ops, done, .. } = self.firmware;
                fault.operation =
                    (matches!(command, Command::Stream { .. }) && done < ops.len()).then_some(done);
                Err(fault)
            }
        }
    }

    pub(super) fn elapsed(&self) -> u64 {
        self.array.now.saturating_sub(self.start)
    }

    /// Handles events in order until the command is over, and says when firmware finished.
    fn run_events(&mut self) -> Step<u64> {
        let mut handled = 0u32;
        loop {
            let event = self.array.agenda.next();
            if self.array.batch.is_due(event) {
                self.run_batch();
                self.tick()?;
                continue;
            }
            let (cycle, unit) = match (event, self.firmware.finished_at) {
                (Some(event), end) if end.is_none_or(|end| event.0 < end + TAIL_CYCLES) => event,
                (_, Some(end)) => return Ok(end),
                (_, None) => {
                    let waits = self.explain(Unit::FIRMWARE);
                    return fault(FaultKind::Deadlock, format!("nothing can move{waits}"));
                }
            };
            self.array.agenda.cancel(unit);
            self.array.now = cycle;
            if self.elapsed() > self.options.cycle_limit && self.firmware.finished_at.is_none() {
                let (limit, waits) = (self.options.cycle_limit, self.explain(Unit::FIRMWARE));
                let message = format!("the command is not done after {limit} cycles{waits}");
                return fault(FaultKind::CycleLimit, message);
            }
            match unit.role() {
                Role::Channel(channel) => self.step_channel(channel)?,
                Role::Core(tile) => self.step_core(tile)?,
                Role::Firmware => self.step_firmware()?,
            }
            if handled.is_multiple_of(1024) {
                self.tick()?;
            }
            handled = handled.wrapping_add(1);
        }
    }

    /// Attends to the caller.
    fn tick(&mut self) -> Step {
        if self.array.stop.load(Ordering::Relaxed) {
            return fault(FaultKind::Stopped, "the caller gave the command up");
        }
        if self.options.progress.is_some() && Instant::now() >= self.progress.0 {
            self.progress = (Instant::now() + Duration::from_millis(200), true);
            self.show_progress(false);
        }
        Ok(())
    }

    fn show_progress(&self, finished: bool) {
        if let Some(show) = self.options.progress {
            let (done, total) = (self.firmware.done, self.firmware.ops.len());
            show(Progress { cycles: self.elapsed(), done, total, finished });
        }
    }

    /// Moves what the cores and channels have counted into the report.
    pub(super) fn collect_times(&mut self) {
        for (tile, processor) in core_tiles().zip(&mut self.array.processors) {
            if let Some(time) = processor.take_time() {
                self.report.core_times.entry(tile).or_default().add(&time);
            }
        }
        for channel in Tile::all().flat_map(Channel::all) {
            let time = std::mem::take(&mut self.engine_mut(channel).time);
            if time.bytes > 0 {
                let sum = self.report.channel_times.entry(channel).or_default();
                sum.bytes += time.bytes;
                sum.busy += time.busy;
            }
        }
    }

    fn into_report(mut self, end: u64) -> Report {
        self.collect_times();
        let Self { array, mut report, window, firmware, start, .. } = self;
        let first = window.first_transfer.unwrap_or(end).clamp(start, end);
        let last = window.last_token.unwrap_or(end).clamp(first, end);
        report.cycles = end - start;
        report.setup_cycles = first - start;
        report.array_cycles = last - first;
        let inside = |work: &Range<u64>| work.end.min(last).saturating_sub(work.start.max(first));
        report.firmware_cycles = firmware.working.iter().map(inside).sum();
        if let Command::Stream { .. } = firmware.command {
            report.submission_cycles = SUBMISSION_CYCLES;
            let memory = &mut array.memories[Tile::memory(0).index()];
            memory[..4].copy_from_slice(&FIRMWARE_MARK.to_le_bytes());
        }
        array.now = end + TAIL_CYCLES;
        report
    }

    /// Adds a span to the timeline, if one is kept.
    pub(super) fn trace(&mut self, unit: Unit, activity: Activity, cycles: Range<u64>) {
        if self.options.trace {
            let cycles =
                cycles.start.saturating_sub(self.start)..cycles.end.saturating_sub(self.start);
            if !self.report.timeline.push(unit, activity, cycles) {
                self.report.warn("the timeline stops at its limit of 2,000,000 spans".into());
            }
        }
    }

    /// Meets a fault that the chip would go on past: a warning if the caller asked to keep going.
    pub(super) fn overlook(&mut self, kind: FaultKind, message: String) -> Step {
        if !self.array.keep_going {
            return fault(kind, message);
        }
        self.report.warn(if self.report.warnings.len() < MOST_WARNINGS {
            // A warning takes one line, and an account of who waits for what has several.
            format!("{kind}: {}", message.replacen("\n  ", " ", 1).replace("\n  ", "; "))
        } else {
            format!("faults after the first {MOST_WARNINGS} warnings are left out")
        });
        Ok(())
    }

    /// Reports what works only by luck: a fault if strict or hostile, and a warning otherwise.
    pub(super) fn suspect(&mut self, kind: FaultKind, message: String) -> Step {
        if self.options.strict || matches!(self.options.mode, Mode::Hostile(_)) {
            return fault(kind, message);
        }
        self.report.warn(format!("{kind}: {message}"));
        Ok(())
    }
}
