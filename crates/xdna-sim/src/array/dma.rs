//! The DMA channels: queues, chains, locks and tokens.

use std::collections::VecDeque;

use xdna_array::{
    Channel, ChannelControl, DDR_BIAS, Descriptor, Direction, Packet, Port, QUEUE_DEPTH, Task,
    TileKind,
};

use super::ddr::{Access, Cost, Load, Trail};
use super::descriptors::lock_of;
use super::memory::BankWords;
use super::pattern::{Cursor, Word};
use super::stream::Burst;
use super::{Array, Machine, Unit};
use crate::fault::{Step, fault};
use crate::timing::{
    DDR_LATENCY_CYCLES, DDR_PIECE_BYTES, DDR_SHORTEST_RUN_BYTES, DESCRIPTOR_CYCLES, TOKEN_CYCLES,
    stream_cycles,
};
use crate::trace::Activity;
use crate::{ChannelTime, FaultKind};

/// The longest burst between tiles. It bounds how far ahead of its time data moves.
const BURST_WORDS: usize = 4096;

/// One run of a descriptor.
pub(super) struct Transfer {
    pub(super) index: u8,
    pub(super) descriptor: Descriptor,
    /// Whether it has its lock.
    pub(super) started: bool,
    /// Words still to move.
    pub(super) remaining: usize,
    /// When it began to wait for its lock, or once started, to move.
    since: u64,
    header: Option<Word>,
    cursor: Cursor,
    /// The most words in one burst.
    piece: usize,
}

/// The state of one channel.
#[derive(Default)]
pub(super) struct Engine {
    pub(super) control: u32,
    pub(super) pad_value: u32,
    /// Tasks not yet finished. The first is running, and counts its runs down.
    pub(super) queue: VecDeque<Task>,
    pub(super) transfer: Option<Transfer>,
    /// When the tokens that firmware has not yet taken arrive.
    pub(super) tokens: VecDeque<u64>,
    pub(super) time: ChannelTime,
    /// It does nothing new before this cycle.
    busy_until: u64,
    trail: Trail,
}

impl Transfer {
    /// The bytes in each run of consecutive addresses.
    fn run_bytes(&self) -> u64 {
        4 * self.cursor.consecutive_words().min(self.descriptor.words.max(1).into())
    }
}

impl Engine {
    /// Words that a receiver takes into memory now.
    pub(super) fn wanted(&self) -> usize {
        match &self.transfer {
            Some(transfer) if transfer.started && !self.is_held() => {
                transfer.remaining.min(transfer.piece)
            }
            _ => 0,
        }
    }

    /// Has it do nothing new before a cycle.
    pub(super) fn hold_until(&mut self, cycle: u64) {
        self.busy_until = self.busy_until.max(cycle);
    }

    /// Whether it is in reset, or paused.
    pub(super) fn is_held(&self) -> bool {
        let control = ChannelControl::decode(self.control);
        control.reset || control.pause_stream
    }

    /// The first descriptor of each chain that is still to run.
    pub(super) fn chains(&self) -> impl Iterator<Item = u8> {
        let current = self.transfer.as_ref().map(|transfer| transfer.index);
        let last_run = current.is_some() && self.queue.front().is_some_and(|task| task.runs == 1);
        current
            .into_iter()
            .chain(self.queue.iter().skip(last_run.into()).map(|task| task.descriptor))
    }
}

impl Array {
    pub(super) fn engine(&self, channel: Channel) -> &Engine {
        &self.engines[Unit::channel(channel).index()]
    }
}

impl Machine<'_> {
    pub(super) fn engine(&self, channel: Channel) -> &Engine {
        self.array.engine(channel)
    }

    pub(super) fn engine_mut(&mut self, channel: Channel) -> &mut Engine {
        &mut self.array.engines[Unit::channel(channel).index()]
    }

    fn transfer(&mut self, channel: Channel) -> &mut Transfer {
        self.engine_mut(channel).transfer.as_mut().expect("a descriptor is loaded")
    }

    pub(super) fn push_task(&mut self, channel: Channel, task: Task) -> Step {
        let engine = self.engine_mut(channel);
        let lost = |why| {
            let message = format!("descriptor {} is pushed on {channel}, {why}", task.descriptor);
            fault(FaultKind::TaskLost, message)
        };
        if engine.is_held() && channel.tile.kind() != TileKind::Shim {
            return lost("which is held in reset");
        } else if engine.queue.len() > QUEUE_DEPTH {
            // The running task has left the queue (measured: strix-halo-maxx).
            return lost("which already has five unfinished tasks");
        }
        let was_idle = engine.queue.is_empty();
        engine.queue.push_back(task);
        self.step_channel(channel)?;
        // A channel that is already reading asks for its next words ahead of time.
        if was_idle && channel.tile.kind() == TileKind::Shim && channel.direction == Direction::Mm2s
        {
            self.engine_mut(channel).busy_until += DDR_LATENCY_CYCLES;
        }
        Ok(())
    }

    pub(super) fn set_control(&mut self, channel: Channel, word: u32) -> Step {
        let (unit, control) = (Unit::channel(channel), ChannelControl::decode(word));
        if control.out_of_order || control.compress {
            let feature = if control.compress { "compression" } else { "out-of-order mode" };
            return fault(FaultKind::Unsupported, format!("{channel} is set to {feature}"));
        }
        if control.reset && channel.tile.kind() != TileKind::Shim {
            if let words @ 1.. = self.ends(unit).backlog.len() {
                let message =
                    format!("{channel} is reset with {words} or more words sent to it unread");
                return fault(FaultKind::StaleStreamData, message);
            }
            let engine = self.engine_mut(channel);
            engine.queue.clear();
            engine.transfer = None;
            if channel.tile.kind() == TileKind::Core {
                self.forget_idle_buffers(channel.tile);
            }
        }
        self.engine_mut(channel).control = word;
        self.array.agenda.wake(unit, self.array.now);
        Ok(())
    }

    /// Takes a channel as far as it can go at this cycle.
    pub(super) fn step_channel(&mut self, channel: Channel) -> Step {
        let (unit, now) = (Unit::channel(channel), self.array.now);
        loop {
            let engine = &mut self.array.engines[unit.index()];
            if now < engine.busy_until {
                self.array.agenda.wake(unit, engine.busy_until);
                return Ok(());
            }
            engine.busy_until = now;
            let moved = match (&engine.transfer, engine.queue.front()) {
                _ if engine.is_held() => false,
                (None, None) => false,
                (None, Some(&task)) => self.load(channel, task.descriptor).map(|()| true)?,
                (Some(Transfer { started: false, .. }), _) => self.start(channel)?,
                (Some(Transfer { remaining: 0, .. }), _) => self.finish(channel).map(|()| true)?,
                _ if channel.direction == Direction::Mm2s => self.send(channel)?,
                _ => self.receive(channel)?,
            };
            if !moved {
                return Ok(());
            }
        }
    }

    fn load(&mut self, channel: Channel, index: u8) -> Step {
        let (descriptor, offset) = self.fetch(channel, index)?;
        let cursor = Cursor::new(&descriptor, offset);
        if channel.tile.kind() == TileKind::Core {
            self.note_buffer(channel, index, &descriptor, offset);
        }
        let packet = descriptor.packet.filter(|_| channel.direction == Direction::Mm2s);
        let mut transfer = Transfer {
            index,
            descriptor,
            started: false,
            remaining: descriptor.words as usize,
            since: self.array.now,
            header: packet.map(|packet| header(channel, packet)),
            cursor,
            piece: BURST_WORDS,
        };
        if channel.tile.kind() == TileKind::Shim {
            let lines = DDR_PIECE_BYTES / DDR_SHORTEST_RUN_BYTES;
            transfer.piece =
                (lines * transfer.run_bytes().min(DDR_SHORTEST_RUN_BYTES) / 4) as usize;
        }
        self.engine_mut(channel).transfer = Some(transfer);
        Ok(())
    }

    /// Takes the descriptor's lock, if it can.
    fn start(&mut self, channel: Channel) -> Step<bool> {
        let (unit, mut granted) = (Unit::channel(channel), self.array.now);
        let Transfer { descriptor: Descriptor { acquire, .. }, since, .. } =
            *self.transfer(channel);
        if let Some((op, lock)) = acquire.and_then(|op| Some((op, lock_of(channel, op)?))) {
            let Some(cycle) = self.acquire(unit, lock, op.value.into())? else { return Ok(false) };
            granted = cycle;
            self.trace(unit, Activity::LockWait(lock.number), since..granted);
        }
        let transfer = self.transfer(channel);
        (transfer.started, transfer.since) = (true, granted);
        self.engine_mut(channel).busy_until = granted + DESCRIPTOR_CYCLES + self.pace.pause();
        Ok(true)
    }

    /// Gives the descriptor's lock, and goes on to the next descriptor, run or task.
    fn finish(&mut self, channel: Channel) -> Step {
        let (unit, now) = (Unit::channel(channel), self.array.now);
        let Transfer { index, descriptor: Descriptor { release, next, .. }, since, .. } =
            *self.transfer(channel);
        self.engine_mut(channel).transfer = None;
        self.trace(unit, Activity::Descriptor(index), since..now);
        if let Some((op, lock)) = release.and_then(|op| Some((op, lock_of(channel, op)?))) {
            self.release(unit, lock, op.value.into())?;
        }
        if let Some(next) = next {
            return self.load(channel, next);
        }
        let queue = &mut self.engine_mut(channel).queue;
        queue[0].runs -= 1;
        match queue.pop_front_if(|task| task.runs == 0) {
            Some(Task { token: true, .. }) => self.issue_token(channel),
            _ => Ok(()),
        }
    }

    fn issue_token(&mut self, channel: Channel) -> Step {
        let id = ChannelControl::decode(self.engine(channel).control).controller & 31;
        let route = self.array.route_from(channel.tile, Port::Control(0), id)?;
        if route.dead_end.is_some() || route.sinks.iter().all(|sink| sink.unit != Unit::FIRMWARE) {
            let why = route.dead_end.unwrap_or_else(|| "its route goes elsewhere".into());
            let message =
                format!("the token of {channel}, with controller id {id}, is lost: {why}");
            return fault(FaultKind::MissingTokenRoute, message);
        }
        let now = self.array.now;
        self.engine_mut(channel).tokens.push_back(now + TOKEN_CYCLES);
        self.window.last_token = self.window.last_token.max(Some(now));
        self.array.agenda.wake(Unit::FIRMWARE, now + TOKEN_CYCLES);
        Ok(())
    }

    /// Sends one burst, if the route has room.
    fn send(&mut self, channel: Channel) -> Step<bool> {
        let unit = Unit::channel(channel);
        let Transfer { header, mut cursor, remaining, piece, .. } = *self.transfer(channel);
        let first = |machine: &mut Self| {
            let mut word = [header.unwrap_or_default()];
            if header.is_none() {
                machine.gather(channel, &mut { cursor }, &mut word)?;
            }
            Ok(word[0])
        };
        let Some((route, room)) = self.open(unit, first)? else { return Ok(false) };
        if let Some(header) = self.transfer(channel).header.take() {
            let burst = Burst { words: &[header], last: false, sent_at: self.array.now + 1 };
            self.engine_mut(channel).busy_until = self.deliver(unit, &route, burst)?;
            return Ok(true);
        }
        let mut buffer = std::mem::take(&mut self.array.burst);
        buffer.resize(BURST_WORDS, Word::default());
        let words = &mut buffer[..remaining.min(piece).min(room)];
        let banks = self.gather(channel, &mut cursor, words)?;
        let sent_at = self.account(channel, cursor, words.len(), banks, 0);
        let transfer = self.transfer(channel);
        let last = transfer.remaining == 0 && !transfer.descriptor.suppress_last;
        self.engine_mut(channel).busy_until =
            self.deliver(unit, &route, Burst { words, last, sent_at })?;
        self.array.burst = buffer;
        Ok(true)
    }

    /// Takes in words that waited in the switches, if there are any.
    fn receive(&mut self, channel: Channel) -> Step<bool> {
        let (unit, wanted) = (Unit::channel(channel), self.engine(channel).wanted());
        let ends = self.ends(unit);
        let packet_end = ends.backlog.iter().take(wanted).position(|&(_, last)| last);
        let count = packet_end.map_or(wanted.min(ends.backlog.len()), |index| index + 1);
        let words: Vec<Word> = ends.backlog.drain(..count).map(|(word, _)| word).collect();
        let arrival = ends.backlog_at.saturating_sub(stream_cycles(ends.backlog.len()));
        self.wake_senders(unit);
        if count > 0 {
            self.absorb(channel, &words, packet_end.is_some(), arrival)?;
        }
        Ok(count > 0)
    }

    /// Writes words that the channel wants and whose last arrives at `arrival`, and says when it is
    /// done.
    pub(super) fn absorb(
        &mut self,
        channel: Channel,
        words: &[Word],
        last: bool,
        arrival: u64,
    ) -> Step<u64> {
        let mut cursor = self.transfer(channel).cursor;
        let banks = self.scatter(channel, &mut cursor, words)?;
        let done = self.account(channel, cursor, words.len(), banks, arrival);
        if last && ChannelControl::decode(self.engine(channel).control).finish_on_last != 0 {
            self.transfer(channel).remaining = 0;
        }
        if self.transfer(channel).remaining == 0 {
            self.array.agenda.wake(Unit::channel(channel), done);
        }
        Ok(done)
    }

    /// Advances a transfer by `words`, and keeps the channel busy for them, until `earliest` or
    /// later. Returns when it is done.
    fn account(
        &mut self,
        channel: Channel,
        cursor: Cursor,
        words: usize,
        banks: BankWords,
        earliest: u64,
    ) -> u64 {
        let (unit, now) = (Unit::channel(channel), self.array.now);
        let mut cost = match channel.tile.kind() {
            TileKind::Shim => self.price(channel, words),
            _ => Cost::default(),
        };
        let transfer = self.transfer(channel);
        transfer.cursor = cursor;
        transfer.remaining -= words;
        let cycles = stream_cycles(words).max(cost.channel_cycles());
        let start = self.engine(channel).busy_until.max(now);
        let mut done = earliest.max(start + self.pace.stretch(unit, cycles));
        match channel.tile.kind() {
            TileKind::Shim => {
                let load = Load::of(channel.direction, &cost);
                self.report.count_ddr(channel.direction, 4 * words as u64, &load);
                cost.port = self.pace.stretch(unit, cost.port);
                done = done.max(self.array.ddr.serve(&Load::of(channel.direction, &cost), now));
                self.window.first_transfer.get_or_insert(now);
            }
            TileKind::Core => self.note_traffic(channel.tile, start..done, banks),
            TileKind::Memory => {}
        }
        let engine = self.engine_mut(channel);
        engine.time.bytes += 4 * words as u64;
        engine.time.busy += cycles;
        engine.busy_until = done;
        done
    }

    /// What the next `words` of a shim channel's transfer cost.
    fn price(&mut self, channel: Channel, words: usize) -> Cost {
        let (array, host) = (&mut *self.array, &*self.host);
        let Engine { transfer, trail, .. } = &mut array.engines[Unit::channel(channel).index()];
        let transfer = transfer.as_ref().expect("a descriptor is loaded");
        let page_at = |address: u64| {
            let bytes = host.page_bytes(address);
            address / bytes * bytes..(address / bytes + 1) * bytes
        };
        let (mut cost, run, now) = (Cost::default(), transfer.run_bytes(), array.now);
        transfer.cursor.stretches(words, |words| {
            let bytes = 4 * words.start - DDR_BIAS..4 * words.end - DDR_BIAS;
            array.ddr.price(trail, &Access { channel, bytes, run, now }, page_at, &mut cost);
        });
        // The shortest bursts halve the speed of writes (measured: hipfire).
        if transfer.descriptor.bus.burst == 0 && channel.direction == Direction::S2mm {
            let doubled = 8 * words as u64;
            (cost.channel, cost.port) = (cost.channel.max(doubled), cost.port.max(doubled));
        }
        cost
    }
}

/// A packet's header word, with odd parity (documented for AIE-ML: AM020, chapter 2).
fn header(channel: Channel, packet: Packet) -> Word {
    let source = u32::from(channel.tile.column()) << 21 | u32::from(channel.tile.row()) << 16;
    let word = source | u32::from(packet.kind) << 12 | u32::from(packet.id);
    (word | !word.count_ones() << 31).to_le_bytes()
}
