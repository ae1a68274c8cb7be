//! Queues shim tasks, and waits for tokens when a queue or the descriptors run out.
//!
//! Firmware runs the stream in order, so a wait holds back everything after it. It is safe to wait
//! for the task that ends first: whatever that needs is already queued.

use std::collections::{BTreeMap, VecDeque};

use xdna_array::{Channel, Descriptor, Op, QUEUE_DEPTH, Task, Tile, TileKind};

use super::memory_tile::{DRAIN_SETS, Ring};
use super::placement::Placement;
use super::traffic::{Traffic, Transfer, descriptors};
use crate::core_memory::Pipe;
use crate::error::Result;

/// A task that no token has yet shown to be finished.
struct Queued {
    task: Task,
    /// The place of its push in the stream. A token costs firmware time, so the push asks for one
    /// only when it turns out to be needed.
    push: usize,
    descriptors: Vec<u8>,
    end: f64,
    closing: bool,
}

/// The `end` of a task of an earlier stage.
const PAST: f64 = -1.0;

struct Lane {
    channel: Channel,
    free: Vec<u8>,
    queued: VecDeque<Queued>,
    ring: Option<Ring>,
}

impl Lane {
    fn new(column: u8, pipe: Pipe) -> Self {
        let channel = match pipe {
            Pipe::Out => Channel::s2mm(Tile::shim(column), 0),
            _ => Channel::mm2s(Tile::shim(column), pipe as u8),
        };
        Self {
            channel,
            free: descriptors(pipe).rev().collect(),
            queued: VecDeque::new(),
            ring: None,
        }
    }

    fn admits(&self, transfer: &Transfer) -> bool {
        let groups = self.queued.iter().filter(|queued| queued.closing).count();
        self.queued.len() < QUEUE_DEPTH
            && transfer.chain.links.len() <= self.free.len()
            && (transfer.opening.is_none() || groups < DRAIN_SETS)
    }

    /// Waits until the oldest `count` tasks have finished.
    fn retire(&mut self, count: usize, ops: &mut Vec<Op>) -> Result<()> {
        let finished: Vec<Queued> = self.queued.drain(..count).collect();
        if let Some(last) = finished.last() {
            ops[last.push] = Op::push(self.channel, Task { token: true, ..last.task })?;
            ops.push(Op::wait(self.channel));
        }
        self.free.extend(finished.into_iter().flat_map(|queued| queued.descriptors));
        Ok(())
    }
}

/// The stream of one command.
pub(super) struct Issuer<'a> {
    pub ops: Vec<Op>,
    placement: &'a Placement<'a>,
    lanes: BTreeMap<(u8, u8), Lane>,
}

impl<'a> Issuer<'a> {
    pub fn new(placement: &'a Placement<'a>) -> Self {
        Self { ops: Vec::new(), placement, lanes: BTreeMap::new() }
    }

    /// Runs a stage to its last write. After the `last` stage no task is left unproved.
    pub fn stage(&mut self, mut traffic: Vec<Traffic>, last: bool) -> Result<()> {
        for Traffic { column, pipe, ring, .. } in &traffic {
            let lane = self.lanes.entry((*pipe as u8, *column));
            let lane = lane.or_insert_with(|| Lane::new(*column, *pipe));
            lane.queued.iter_mut().for_each(|queued| queued.end = PAST);
            if let Some(ring) = ring.as_ref().filter(|_| *ring != lane.ring) {
                self.ops.extend(ring.start(*column, *pipe)?);
                lane.ring = Some(ring.clone());
            }
        }
        loop {
            self.queue_what_fits(&mut traffic)?;
            let blocked = traffic.iter().filter(|traffic| !traffic.transfers.is_empty());
            let keys = blocked.map(|traffic| (traffic.pipe as u8, traffic.column));
            let end = |key: &(u8, u8)| self.lanes[key].queued[0].end;
            let Some(key) = keys.min_by(|a, b| end(a).total_cmp(&end(b))) else { break };
            let lane = self.lanes.get_mut(&key).expect("it was just read");
            let past = lane.queued.iter().filter(|queued| queued.end == PAST).count();
            lane.retire(past.max(1), &mut self.ops)?;
        }
        for (&(pipe, _), lane) in &mut self.lanes {
            if last || pipe == Pipe::Out as u8 {
                lane.retire(lane.queued.len(), &mut self.ops)?;
            }
        }
        Ok(())
    }

    /// Goes round the channels, so that none waits long for its first task.
    fn queue_what_fits(&mut self, traffic: &mut [Traffic]) -> Result<()> {
        let mut progress = true;
        while std::mem::take(&mut progress) {
            for Traffic { column, pipe, transfers, .. } in &mut *traffic {
                let lane = self.lanes.get_mut(&(*pipe as u8, *column)).expect("made by `stage`");
                if let Some(transfer) = transfers.pop_front_if(|transfer| lane.admits(transfer)) {
                    queue(lane, transfer, self.placement, &mut self.ops)?;
                    progress = true;
                }
            }
        }
        Ok(())
    }
}

fn queue(
    lane: &mut Lane,
    transfer: Transfer,
    placement: &Placement,
    ops: &mut Vec<Op>,
) -> Result<()> {
    let Transfer { chain, end, opening, closing } = transfer;
    let (tile, runs) = (lane.channel.tile, chain.runs as u32);
    ops.extend(opening.into_iter().flatten());
    let descriptors = lane.free.split_off(lane.free.len() - chain.links.len());
    for (at, link) in chain.links.iter().enumerate() {
        let mut descriptor = Descriptor::strided(0, &link.dims)?;
        if link.stride != 0 && runs > 1 {
            debug_assert!(runs <= TileKind::Shim.limits().iterations);
            descriptor = descriptor.iterating(runs, link.stride as u32);
        }
        descriptor.next = descriptors.get(at + 1).copied();
        let (buffer, base) = placement.of(link.tensor);
        ops.push(Op::descriptor(tile, descriptors[at], &descriptor)?);
        ops.push(buffer.relocate(
            tile.column(),
            descriptors[at],
            (base + 4 * link.offset) as u64,
        )?);
    }
    let task = Task { descriptor: descriptors[0], runs, token: false };
    lane.queued.push_back(Queued { task, push: ops.len(), descriptors, end, closing });
    ops.push(Op::push(lane.channel, task)?);
    Ok(())
}
