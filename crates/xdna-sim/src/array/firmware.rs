//! Firmware: it runs a command's operations one after another.

use std::ops::Range;

use xdna_array::{Channel, DDR_BIAS, FIRMWARE_BIASED_ARGUMENTS, Op, Register, Tile, TileKind};

use super::registers::decode;
use super::{Machine, Unit};
use crate::FaultKind;
use crate::fault::{Step, fault};
use crate::timing::{POLL_CYCLES, WAIT_CYCLES, configuration_cycles, firmware_cycles};
use crate::trace::Activity;

/// What firmware is given to run.
#[derive(Clone, Copy)]
pub(crate) enum Command<'a> {
    Pdi { ops: &'a [Op], bytes: usize },
    Stream { ops: &'a [Op], arguments: &'a [u64] },
}

/// Firmware's place in a command.
pub(super) struct Firmware<'a> {
    pub(super) command: Command<'a>,
    pub(super) ops: &'a [Op],
    /// Operations completed.
    pub(super) done: usize,
    /// It does nothing before this cycle.
    busy_until: u64,
    /// Whether the next operation has been read, and so paid for.
    fetched: bool,
    /// Tokens taken so far by the current wait.
    tokens: usize,
    /// What each operation of a PDI pays for its share of the file, beyond its data.
    pdi_overhead: f64,
    /// When it was working rather than waiting.
    pub(super) working: Vec<Range<u64>>,
    /// The sum of those times.
    pub(super) worked: u64,
    /// When it completed the last operation.
    pub(super) finished_at: Option<u64>,
}

fn data_bytes(op: &Op) -> usize {
    if let Op::BlockWrite { words, .. } = op { 4 * words.len() } else { 0 }
}

impl<'a> Firmware<'a> {
    pub(super) fn new(command: Command<'a>, now: u64) -> Self {
        let (ops, pdi_overhead) = match command {
            Command::Stream { ops, .. } => (ops, 0.0),
            Command::Pdi { ops, bytes } => {
                let overhead = bytes - ops.iter().map(data_bytes).sum::<usize>();
                (ops, overhead as f64 / ops.len().max(1) as f64)
            }
        };
        let (working, finished_at) = (Vec::new(), None);
        let (done, fetched, tokens) = (0, false, 0);
        Self {
            command,
            ops,
            done,
            busy_until: now,
            fetched,
            tokens,
            pdi_overhead,
            working,
            worked: 0,
            finished_at,
        }
    }

    /// The host addresses of the command's buffers.
    pub(super) fn arguments(&self) -> &'a [u64] {
        match self.command {
            Command::Stream { arguments, .. } => arguments,
            Command::Pdi { .. } => &[],
        }
    }

    /// What the next operation costs before it takes effect.
    fn cycles(&self, op: &Op) -> u64 {
        let overhead = |ops: usize| (ops as f64 * self.pdi_overhead) as usize;
        match (self.command, op) {
            // A wait pays for each token as it takes it.
            (Command::Stream { .. }, Op::WaitToken { .. }) => 0,
            (Command::Stream { .. }, _) => firmware_cycles(op),
            (Command::Pdi { .. }, _) => {
                let bytes = data_bytes(op) + overhead(self.done + 1) - overhead(self.done);
                configuration_cycles(bytes as u64)
            }
        }
    }

    /// The channel whose token it needs next, if it is at a wait.
    pub(super) fn awaited(&self) -> Option<Channel> {
        let &Op::WaitToken { channel, columns, rows } = self.ops.get(self.done)? else {
            return None;
        };
        let (east, north) = (self.tokens / usize::from(rows), self.tokens % usize::from(rows));
        let tile = channel.tile.offset(east as i8, north as i8)?;
        let exists = east < columns.into() && channel.index < tile.kind().channels();
        exists.then_some(Channel { tile, ..channel })
    }
}

impl Machine<'_> {
    /// Takes firmware one step on, if it can.
    pub(super) fn step_firmware(&mut self) -> Step {
        let now = self.array.now;
        let firmware = &mut self.firmware;
        if now < firmware.busy_until {
            self.array.agenda.wake(Unit::FIRMWARE, firmware.busy_until);
            return Ok(());
        }
        if firmware.fetched {
            if let Some(channel) = firmware.awaited() {
                self.take_token(channel);
                return Ok(());
            }
            let op = &firmware.ops[firmware.done];
            let position = firmware.done;
            let passed = self.apply(op).map_err(|mut fault| {
                fault.message += &format!(" (operation {position})");
                fault
            })?;
            if !passed {
                // A poll that nothing else can satisfy is a deadlock.
                if self.array.agenda.next().is_some() || self.array.batch.is_due(None) {
                    self.array.agenda.wake(Unit::FIRMWARE, now + POLL_CYCLES);
                }
                return Ok(());
            }
            (self.firmware.done, self.firmware.tokens) = (position + 1, 0);
        }
        self.end_stages();
        let next = self.firmware.ops.get(self.firmware.done);
        self.firmware.fetched = next.is_some();
        match next {
            Some(op) => self.work(Activity::Configure, self.firmware.cycles(op)),
            None if self.firmware.finished_at.is_none() => {
                self.firmware.finished_at = Some(now);
                self.check_drained()?;
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn work(&mut self, activity: Activity, cycles: u64) {
        let start = self.array.now;
        let end = start + self.pace.stretch(Unit::FIRMWARE, cycles);
        match self.firmware.working.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => self.firmware.working.push(start..end),
        }
        self.firmware.worked += end - start;
        self.firmware.busy_until = end;
        self.array.agenda.wake(Unit::FIRMWARE, end);
        self.trace(Unit::FIRMWARE, activity, start..end);
    }

    fn take_token(&mut self, channel: Channel) {
        let now = self.array.now;
        match self.engine(channel).tokens.front() {
            Some(&arrival) if arrival > now => self.array.agenda.wake(Unit::FIRMWARE, arrival),
            Some(_) => {
                self.engine_mut(channel).tokens.pop_front();
                self.firmware.tokens += 1;
                self.trace(Unit::FIRMWARE, Activity::TokenWait, self.firmware.busy_until..now);
                self.work(Activity::Token, WAIT_CYCLES);
            }
            None => {}
        }
    }

    /// Carries out an operation, and says whether it is complete.
    pub(super) fn apply(&mut self, op: &Op) -> Step<bool> {
        match *op {
            Op::Write { address, value } => self.write_block(address, &[value])?,
            Op::BlockWrite { address, ref words } => self.write_words(address, words)?,
            Op::MaskWrite { address, mask, value } => {
                let kept = self.read(address)? & !mask;
                self.write_block(address, &[kept | value & mask])?;
            }
            Op::Poll { address, mask, value } => return Ok(self.read(address)? & mask == value),
            Op::Patch { address, argument, offset } => self.patch(address, argument, offset)?,
            Op::WaitToken { .. } | Op::Nop | Op::Preempt { .. } => {}
            Op::LoadPdi { id, bytes, address } => return self.load_pdi(id, bytes, address),
        }
        Ok(true)
    }

    /// A block write. mlir-aie writes eight words to a core tile's six-word descriptor.
    fn write_words(&mut self, address: u32, words: &[u32]) -> Step {
        match (decode(address)?, words) {
            ((tile, Register::Descriptor(_, 0)), [six @ .., 0, 0])
                if tile.kind() == TileKind::Core && six.len() == 6 =>
            {
                self.write_block(address, six)
            }
            _ => self.write_block(address, words),
        }
    }

    /// Replaces a shim descriptor's address. AMD's streams hold the offset in the descriptor as
    /// well as in the patch, so firmware does not add to what is there (inferred).
    fn patch(&mut self, address: u32, argument: u32, offset: u64) -> Step {
        let (tile, register) = decode(address)?;
        if tile.kind() != TileKind::Shim || !matches!(register, Register::Descriptor(_, 1)) {
            return fault(FaultKind::BadPatch, format!("{tile} {register} is no shim address"));
        }
        let arguments = self.firmware.arguments();
        let Some(&buffer) = arguments.get(argument as usize) else {
            let (needed, given) = (u64::from(argument) + 1, arguments.len());
            let message =
                format!("the stream needs {needed} buffers or more, and was given {given}");
            return fault(FaultKind::BadPatch, message);
        };
        let bias = if argument < FIRMWARE_BIASED_ARGUMENTS { DDR_BIAS } else { 0 };
        let target = buffer.saturating_add(offset).saturating_add(bias);
        if target >> 48 != 0 || target % 4 != 0 {
            let message = format!("buffer {argument} + {offset:#x} is no 48-bit address of a word");
            if target >> 48 != 0 {
                return fault(FaultKind::FieldOverflow, message);
            }
            // Firmware drops the low bits (measured: Xilinx/mlir-aie pull request 3636).
            self.overlook(FaultKind::FieldOverflow, message)?;
        }
        let high = self.read(address + 4)? & !0xFFFF | (target >> 32) as u32;
        self.write_block(address, &[target as u32 & !3, high])
    }

    /// Checks, at the end of a stream, that the host's buffers are no longer in use.
    fn check_drained(&mut self) -> Step {
        if let Command::Pdi { .. } = self.firmware.command {
            return Ok(());
        }
        for channel in Tile::all().flat_map(Channel::all) {
            if !self.engine(channel).tokens.is_empty() {
                let warning = "was never waited for, and will end the next wait early";
                self.report.warn(format!("a token of {channel} {warning}"));
            }
            let engine = self.engine(channel);
            if channel.tile.kind() != TileKind::Shim || engine.queue.is_empty() {
                continue;
            }
            let traced =
                self.array.settings.keys().any(|key| matches!(key.1, Register::Monitor(_)));
            if !traced || engine.time.bytes > 0 || channel.direction == xdna_array::Direction::Mm2s
            {
                let waits = self.explain(Unit::channel(channel));
                self.overlook(FaultKind::Undrained, format!("the stream has ended, but{waits}"))?;
                continue;
            }
            self.report.warn(format!("{channel} got no data, and is taken for a trace buffer"));
            let engine = self.engine_mut(channel);
            engine.queue.clear();
            engine.transfer = None;
        }
        Ok(())
    }
}
