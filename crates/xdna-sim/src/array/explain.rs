//! Who waits for what: the text of a deadlock.

use xdna_array::{Channel, Direction, Tile, TileKind};

use super::descriptors::lock_of;
use super::lock::LockId;
use super::processor::{State, core_index, core_lock};
use super::unit::Role;
use super::{Machine, Unit, core_tiles};
use crate::core::{Request, Stop};

const MOST_LINES: usize = 24;

/// What a unit is doing, and the units that could let it go on.
type Wait = (String, Vec<Unit>);

impl Machine<'_> {
    /// One line for `first`, and one for each unit that it depends on, depth first.
    pub(super) fn explain(&mut self, first: Unit) -> String {
        let (mut text, mut seen, mut pending) = (String::new(), Vec::new(), vec![first]);
        while let Some(unit) = pending.pop() {
            if seen.contains(&unit) {
                continue;
            }
            seen.push(unit);
            let (state, others) = match unit.role() {
                Role::Firmware => self.firmware_wait(),
                Role::Channel(channel) => self.channel_wait(channel),
                Role::Core(tile) => self.core_wait(tile),
            };
            if seen.len() <= MOST_LINES {
                text += &format!("\n  {unit} {state}");
            }
            pending.extend(others.into_iter().rev());
        }
        if seen.len() > MOST_LINES {
            text += &format!("\n  and {} more", seen.len() - MOST_LINES);
        }
        text
    }

    fn firmware_wait(&self) -> Wait {
        let position = self.firmware.done;
        match (self.firmware.awaited(), self.firmware.ops.get(position)) {
            (Some(channel), _) => {
                let state = format!("waits at operation {position} for a token from {channel}");
                (state, vec![Unit::channel(channel)])
            }
            (_, Some(op)) => (format!("is at operation {position}: {op}"), vec![]),
            _ => ("has finished".into(), vec![]),
        }
    }

    fn channel_wait(&mut self, channel: Channel) -> Wait {
        let (unit, engine) = (Unit::channel(channel), self.engine(channel));
        let transfer = match &engine.transfer {
            _ if engine.is_held() => return ("is held in reset or paused".into(), vec![]),
            None if engine.time.bytes == 0 => return ("has no task".into(), vec![]),
            None => {
                return (format!("has no task left, after {} bytes", engine.time.bytes), vec![]);
            }
            Some(transfer) => transfer,
        };
        let (index, words, left) = (transfer.index, transfer.descriptor.words, transfer.remaining);
        let acquire = transfer.descriptor.acquire.filter(|_| !transfer.started);
        let (state, others) = match acquire.and_then(|op| Some((op, lock_of(channel, op)?))) {
            Some((op, lock)) => self.lock_wait(unit, lock, op.value.into()),
            None if channel.direction == Direction::Mm2s => self.send_wait(unit),
            None => self.receive_wait(unit),
        };
        let done = words as usize - left;
        (format!("(descriptor {index}, {done} of {words} words moved) {state}"), others)
    }

    fn core_wait(&mut self, tile: Tile) -> Wait {
        let (unit, processor) = (Unit::core(tile), &self.array.processors[core_index(tile)]);
        let address = processor.core.address();
        let (state, others) = match processor.state {
            _ if processor.is_done() => return ("has finished its program".into(), vec![]),
            _ if !processor.is_running() => return ("is not enabled".into(), vec![]),
            State::Stopped(Stop::Request(Request::Acquire { side, lock, value })) => {
                let lock = core_lock(tile, side, lock);
                lock.map(|lock| self.lock_wait(unit, lock, value)).unwrap_or_default()
            }
            State::Stopped(Stop::Request(Request::StreamRead)) => self.receive_wait(unit),
            State::Stopped(Stop::Request(Request::StreamWrite { .. })) => self.send_wait(unit),
            State::Stopped(Stop::Request(
                request @ (Request::CascadeRead | Request::CascadeWrite),
            )) => match self.array.cascade_peer(tile, request).map(Unit::core) {
                Some(peer) => (format!("waits for {peer} on the cascade"), vec![peer]),
                None => ("waits on a cascade whose directions join it to no core".into(), vec![]),
            },
            _ => ("is running".into(), vec![]),
        };
        (format!("(at {address:#06x}) {state}"), others)
    }

    fn lock_wait(&mut self, unit: Unit, lock: LockId, operand: i32) -> Wait {
        let holds = self.lock(lock).value();
        let wanted = if operand < 0 { "reach" } else { "equal" };
        let state =
            format!("waits for {lock} to {wanted} {}; it holds {holds}", operand.unsigned_abs());
        let nearby = [0, -1, 1].into_iter().filter_map(|east| lock.tile.offset(east, 0));
        let releases = |&channel: &Channel| {
            let releases = self.array.reachable(channel).into_iter().filter_map(|d| d.1.release);
            releases.filter_map(|op| lock_of(channel, op)).any(|released| released == lock)
        };
        let mut others: Vec<_> =
            nearby.flat_map(Channel::all).filter(releases).map(Unit::channel).collect();
        if others.is_empty() && lock.tile.kind() == TileKind::Core {
            let reaches =
                |tile: &Tile| (0..4).any(|window| tile.core_window(window) == Some(lock.tile));
            let cores = core_tiles().filter(reaches);
            let likely = |tile: &Tile| {
                *tile == lock.tile || self.array.processors[core_index(*tile)].shares_memory
            };
            others.extend(cores.filter(likely).map(Unit::core).filter(|&core| core != unit));
        }
        let state =
            if others.is_empty() { state + ", and no queued task releases it" } else { state };
        (state, others)
    }

    fn send_wait(&self, source: Unit) -> Wait {
        let Some((route, _)) = &self.array.ends[source.index()].route else {
            return ("is starting".into(), vec![]);
        };
        if let Some(reason) = &route.dead_end {
            return (format!("has no route: {reason}"), vec![]);
        }
        for &(tile, arbiter) in &route.arbiters {
            let holder = self.array.tiles[tile.index()].switch.arbiters[arbiter];
            if let Some(holder) = holder.filter(|&holder| holder != source) {
                return (
                    format!("waits for arbiter {arbiter} of {tile}, held by {holder}"),
                    vec![holder],
                );
            }
        }
        let full = route.sinks.iter().filter(|sink| matches!(self.room(source, sink), Ok(0)));
        match full.map(|sink| sink.unit).collect::<Vec<_>>() {
            full if full.is_empty() => ("is sending".into(), full),
            full => (format!("waits for room at {}", names(&full)), full),
        }
    }

    fn receive_wait(&self, sink: Unit) -> Wait {
        let channels =
            Tile::all().flat_map(Channel::all).filter(|c| c.direction == Direction::Mm2s);
        let cores = core_tiles().map(Unit::core);
        let feeds = |&source: &Unit| {
            for route in (0..32).filter_map(|id| self.array.route(source, id).ok()) {
                let reaches = route.sinks.iter().any(|end| end.unit == sink);
                if reaches || route.id.is_none() {
                    return reaches;
                }
            }
            false
        };
        match channels.map(Unit::channel).chain(cores).filter(feeds).collect::<Vec<_>>() {
            sources if sources.is_empty() => {
                ("waits for data, and no route leads to it".into(), sources)
            }
            sources => (format!("waits for data from {}", names(&sources)), sources),
        }
    }
}

fn names(units: &[Unit]) -> String {
    units.iter().map(Unit::to_string).collect::<Vec<_>>().join(" and ")
}
