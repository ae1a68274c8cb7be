//! Moving bursts of words along routes, with back-pressure.
//!
//! A burst is as long as its slowest receiver has room for. Its data moves at once, and its ends
//! stay busy for the time that it would take.

use std::collections::VecDeque;
use std::sync::Arc;

use super::pattern::Word;
use super::route::{Route, Sink};
use super::unit::Role;
use super::{Machine, Unit};
use crate::FaultKind;
use crate::fault::{Step, fault};
use crate::timing::{HOP_CYCLES, HOP_WORDS, stream_cycles};

/// A unit's two ends of the stream network. A channel uses one of them.
#[derive(Default)]
pub(super) struct Ends {
    /// Words that wait in the switches for this receiver, each with its end-of-packet flag.
    pub(super) backlog: VecDeque<(Word, bool)>,
    /// When the newest of them arrives.
    pub(super) backlog_at: u64,
    /// Senders that wait for room here.
    stalled: Vec<Unit>,
    /// This sender's last route, and the version of the switches that it was found in.
    pub(super) route: Option<(Arc<Route>, u64)>,
    /// Whether this sender is in the middle of a packet, and so holds its route's arbiters.
    pub(super) in_packet: bool,
}

/// Words on their way.
#[derive(Clone, Copy)]
pub(super) struct Burst<'a> {
    pub(super) words: &'a [Word],
    /// Whether the last word ends a packet.
    pub(super) last: bool,
    /// When the sender is done with them.
    pub(super) sent_at: u64,
}

impl Machine<'_> {
    pub(super) fn ends(&mut self, unit: Unit) -> &mut Ends {
        &mut self.array.ends[unit.index()]
    }

    /// The route for a sender's next words, and how many it takes now. If it takes none, the sender
    /// is woken when that may have changed. `first` gives the next word, in case it is a header.
    pub(super) fn open(
        &mut self,
        source: Unit,
        first: impl FnOnce(&mut Self) -> Step<Word>,
    ) -> Step<Option<(Arc<Route>, usize)>> {
        let route = self.current_route(source, first)?;
        let arbiter = |&(tile, arbiter): &(xdna_array::Tile, usize)| {
            self.array.tiles[tile.index()].switch.arbiters[arbiter]
        };
        let contested = route.arbiters.iter().filter_map(arbiter).any(|holder| holder != source);
        if contested || route.dead_end.is_some() {
            add(&mut self.array.unrouted, source);
            return Ok(None);
        }
        let mut room = usize::MAX;
        for sink in &route.sinks {
            room = room.min(self.room(source, sink)?);
            if room == 0 {
                add(&mut self.ends(sink.unit).stalled, source);
                return Ok(None);
            }
        }
        Ok(Some((route, room)))
    }

    fn current_route(
        &mut self,
        source: Unit,
        first: impl FnOnce(&mut Self) -> Step<Word>,
    ) -> Step<Arc<Route>> {
        let version = self.array.switch_version;
        let ends = &self.array.ends[source.index()];
        let known = ends.route.clone().filter(|known| ends.in_packet || known.1 == version);
        let known = match known {
            Some((route, _)) if ends.in_packet || route.id.is_none() => return Ok(route),
            known => known,
        };
        let id = first(self)?[0] & 31;
        if let Some((route, _)) = known.filter(|(route, _)| route.id == Some(id)) {
            return Ok(route);
        }
        let route = Arc::new(self.array.route(source, id)?);
        self.ends(source).route = Some((route.clone(), version));
        Ok(route)
    }

    /// Words that a sink takes now: into memory if it is receiving, or else into the switches.
    pub(super) fn room(&self, source: Unit, sink: &Sink) -> Step<usize> {
        let backlog = self.array.ends[sink.unit.index()].backlog.len();
        let wanted = match sink.unit.role() {
            Role::Channel(channel) if backlog == 0 => self.engine(channel).wanted(),
            Role::Firmware => {
                return fault(FaultKind::IllegalRoute, format!("{source} sends to the token port"));
            }
            _ => 0,
        };
        Ok(if wanted > 0 { wanted } else { (sink.hops * HOP_WORDS).saturating_sub(backlog) })
    }

    /// Hands a burst to every sink, and says when the slowest lets the sender go on.
    pub(super) fn deliver(&mut self, source: Unit, route: &Route, burst: Burst<'_>) -> Step<u64> {
        let has_header = route.id.is_some() && !self.ends(source).in_packet;
        let mut free_at = burst.sent_at;
        for sink in &route.sinks {
            let latency = sink.hops as u64 * HOP_CYCLES;
            let arrival = burst.sent_at + latency;
            let mut words = &burst.words[usize::from(has_header && sink.drops_header)..];
            if let Role::Channel(channel) = sink.unit.role()
                && self.ends(sink.unit).backlog.is_empty()
                && self.engine(channel).wanted() > 0
            {
                free_at = free_at.max(self.absorb(channel, words, burst.last, arrival)? - latency);
                words = &[];
            }
            if !words.is_empty() {
                let ends = self.ends(sink.unit);
                let flags = (1..).map(|count| burst.last && count == words.len());
                ends.backlog.extend(words.iter().copied().zip(flags));
                ends.backlog_at = arrival;
                self.array.agenda.wake(sink.unit, arrival - stream_cycles(words.len() - 1));
            }
        }
        // No receiver has the last word before the slowest has let it be sent.
        for sink in route.sinks.iter().filter(|_| route.sinks.len() > 1) {
            if let Role::Channel(channel) = sink.unit.role() {
                self.engine_mut(channel).hold_until(free_at);
            }
        }
        if route.id.is_some() {
            self.hold_arbiters(source, route, !burst.last, free_at);
        }
        Ok(free_at)
    }

    /// Takes a route's arbiters, or lets the senders that wait have them from `cycle` on.
    pub(super) fn hold_arbiters(&mut self, source: Unit, route: &Route, hold: bool, cycle: u64) {
        self.ends(source).in_packet = hold;
        for &(tile, arbiter) in &route.arbiters {
            self.array.tiles[tile.index()].switch.arbiters[arbiter] = hold.then_some(source);
        }
        if !hold {
            self.wake_unrouted(cycle);
        }
    }

    pub(super) fn wake_unrouted(&mut self, cycle: u64) {
        let array = &mut *self.array;
        array.unrouted.drain(..).for_each(|source| array.agenda.wake(source, cycle));
    }

    /// Wakes the senders that wait for room at `sink`.
    pub(super) fn wake_senders(&mut self, sink: Unit) {
        let array = &mut *self.array;
        let stalled = array.ends[sink.index()].stalled.drain(..);
        stalled.for_each(|source| array.agenda.wake(source, array.now));
    }

    /// Has every sender look for its route again.
    pub(super) fn reroute(&mut self) {
        let array = &mut *self.array;
        array.switch_version += 1;
        let stalled = array.ends.iter_mut().flat_map(|ends| ends.stalled.drain(..));
        stalled.for_each(|source| add(&mut array.unrouted, source));
        self.wake_unrouted(self.array.now);
    }
}

fn add(units: &mut Vec<Unit>, unit: Unit) {
    if !units.contains(&unit) {
        units.push(unit);
    }
}
