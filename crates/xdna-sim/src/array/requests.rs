//! What a core asks of the array: locks, streams, the cascade, and its tile's registers.

use xdna_array::{Register, Tile, TileKind};

use super::processor::{State, core_lock};
use super::stream::Burst;
use super::{Array, Machine, Unit};
use crate::FaultKind;
use crate::core::{CascadeData, Request};
use crate::fault::{Step, fault};
use crate::timing::CASCADE_DEPTH;
use crate::trace::Activity;

/// What a core gets for its request, and when.
enum Answer {
    Done(u64),
    Word(u64, u32, bool),
    Cascade(u64, CascadeData),
    /// Nothing yet. The core is woken when that may have changed.
    Wait,
}

impl Array {
    pub(super) fn setting(&self, tile: Tile, register: Register) -> u32 {
        self.settings.get(&(tile, register)).copied().unwrap_or(0)
    }

    /// The core at the other end of a cascade read or write, if the two face each other. Bit 0 of the
    /// register takes input from the west, not the north; bit 1 sends east, not south (documented:
    /// aie-rt's `xaie_core.c`).
    pub(super) fn cascade_peer(&self, tile: Tile, request: Request) -> Option<Tile> {
        let writes = request == Request::CascadeWrite;
        let sideways =
            |tile, output| self.setting(tile, Register::Cascade) >> u8::from(output) & 1 != 0;
        let (across, onward) = (sideways(tile, writes), if writes { 1 } else { -1 });
        let peer = if across { tile.offset(onward, 0) } else { tile.offset(0, -onward) };
        peer.filter(|&peer| peer.kind() == TileKind::Core && sideways(peer, !writes) == across)
    }
}

impl Machine<'_> {
    /// Answers a core's request and lets it go on, if it can be answered now.
    pub(super) fn serve(&mut self, tile: Tile, request: Request) -> Step {
        let answer = self.answer(tile, request)?;
        let (Answer::Done(granted) | Answer::Word(granted, ..) | Answer::Cascade(granted, _)) =
            answer
        else {
            return Ok(());
        };
        let counted_from = self.window.first_transfer.unwrap_or(granted).min(granted);
        let processor = self.processor(tile);
        let (asked, baseline) = (processor.core.clock(), &mut processor.baseline);
        let (activity, left_out) = match request {
            Request::Acquire { lock, .. } | Request::Release { lock, .. } => {
                (Activity::LockWait(lock), &mut baseline.lock_stalls)
            }
            _ => (Activity::StreamWait, &mut baseline.stream_stalls),
        };
        *left_out += counted_from.saturating_sub(asked);
        processor.worked = true;
        match answer {
            Answer::Word(_, word, last) => processor.core.grant_word(granted, word, last),
            Answer::Cascade(_, data) => processor.core.grant_cascade(granted, data),
            _ => processor.core.grant(granted),
        }
        self.trace(Unit::core(tile), activity, asked..granted);
        self.resume(tile);
        Ok(())
    }

    fn answer(&mut self, tile: Tile, request: Request) -> Step<Answer> {
        let (unit, now) = (Unit::core(tile), self.array.now);
        Ok(match request {
            Request::Acquire { side, lock, value } => {
                let granted = self.acquire(unit, core_lock(tile, side, lock)?, value)?;
                granted.map_or(Answer::Wait, |granted| Answer::Done(granted + self.pace.pause()))
            }
            Request::Release { side, lock, value } => {
                self.release(unit, core_lock(tile, side, lock)?, value)?;
                Answer::Done(now)
            }
            Request::StreamRead => {
                let ends = self.ends(unit);
                let Some((word, last)) = ends.backlog.pop_front() else { return Ok(Answer::Wait) };
                let arrival = ends.backlog_at.saturating_sub(ends.backlog.len() as u64);
                self.wake_senders(unit);
                Answer::Word(arrival.max(now), u32::from_le_bytes(word), last)
            }
            Request::StreamWrite { word, last } => {
                let words = &[word.to_le_bytes()];
                let Some((route, _)) = self.open(unit, |_| Ok(words[0]))? else {
                    return Ok(Answer::Wait);
                };
                Answer::Done(
                    self.deliver(unit, &route, Burst { words, last, sent_at: now + 1 })? - 1,
                )
            }
            Request::CascadeRead | Request::CascadeWrite => self.use_cascade(tile, request),
            Request::TileRead { offset } => {
                Answer::Word(now, self.read(self.own_register(tile, offset)?)?, false)
            }
            Request::TileWrite { offset, word } => {
                self.write_block(self.own_register(tile, offset)?, &[word])?;
                let reset_itself = !matches!(self.processor(tile).state, State::Stopped(_));
                if reset_itself { Answer::Wait } else { Answer::Done(now) }
            }
        })
    }

    fn use_cascade(&mut self, tile: Tile, request: Request) -> Answer {
        let Some(peer) = self.array.cascade_peer(tile, request) else { return Answer::Wait };
        let now = self.array.now;
        let answer = if request == Request::CascadeRead {
            let Some((data, ready)) = self.processor(tile).cascade.pop_front() else {
                return Answer::Wait;
            };
            Answer::Cascade(ready.max(now), data)
        } else if self.processor(peer).cascade.len() < CASCADE_DEPTH {
            let data = self.processor(tile).core.cascade_output();
            self.processor(peer).cascade.push_back((data, now + 1));
            Answer::Done(now)
        } else {
            return Answer::Wait;
        };
        self.array.agenda.wake(Unit::core(peer), now);
        answer
    }

    /// The address of a register that a core reaches over its processor bus.
    fn own_register(&self, tile: Tile, offset: u32) -> Step<u32> {
        if self.array.setting(tile, Register::ProcessorBus) & 1 == 0 {
            let core = Unit::core(tile);
            let message = format!("{core} uses its tile's {offset:#x} with the processor bus off");
            return fault(FaultKind::UnknownRegister, message);
        }
        Ok(tile.base() + offset)
    }
}
