//! What a shim channel's words cost: cache lines, DRAM channels and pages, and the queues for them.
//!
//! Costs in bytes are the bytes of a linear stream that would take as long.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use xdna_array::{Channel, Direction};

use crate::timing::{
    CACHED_PAGES, CHANNEL_WALK_CYCLES, COLD_ROW_PICOSECONDS, COLD_ROWS,
    DDR_ONE_WAY_BYTES_PER_MICROSECOND, DDR_SHORTEST_RUN_BYTES as LINE,
    DDR_TOTAL_BYTES_PER_MICROSECOND, DRAM_BLOCK_BYTES, DRAM_BYTES_PER_MICROSECOND, DRAM_CHANNELS,
    DRAM_QUEUE_BYTES, FAR_SHORT_RUN_BYTES, FAR_WALK_PICOSECONDS, MICROSECOND, PAGES_PER_TABLE_LINE,
    PART_LINE_BYTES, SHARED_LINE_CYCLES, SHARED_SHORT_RUN_BYTES, SHIM_BYTES_PER_MICROSECOND,
    SHORT_RUN_BYTES, SMALL_PAGE_BYTES, WALK_PICOSECONDS,
};

/// Ticks in a cycle. Rounding small pieces up to whole cycles would lose bandwidth.
const TICKS: u64 = 1024;
/// Lines with short runs that are remembered at most. Few of them are still in use.
const MOST_LINES: usize = 1 << 14;

/// What some words of one channel cost.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cost {
    /// Bytes, to the channel itself.
    pub(super) channel: u64,
    /// Bytes, to the port that all channels share.
    pub(super) port: u64,
    /// Pages to translate, and the time that they take.
    walks: u64,
    walk_picoseconds: u64,
}

impl Cost {
    /// Cycles that the channel would take if it had DDR to itself.
    pub(super) fn channel_cycles(&self) -> u64 {
        let moving = (self.channel * MICROSECOND).div_ceil(SHIM_BYTES_PER_MICROSECOND);
        moving.max(self.walks * CHANNEL_WALK_CYCLES)
    }
}

/// What has been asked of each part that the channels share, in ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    /// Writing, reading, both together, and translating.
    ticks: [u64; 4],
}

impl Load {
    pub(super) fn of(direction: Direction, cost: &Cost) -> Self {
        let at = |rate: u64| (cost.port * MICROSECOND * TICKS).div_ceil(rate);
        let walking = cost.walk_picoseconds * MICROSECOND * TICKS / 1_000_000;
        let mut ticks = [0, 0, at(DDR_TOTAL_BYTES_PER_MICROSECOND), walking];
        ticks[direction as usize] = at(DDR_ONE_WAY_BYTES_PER_MICROSECOND);
        Self { ticks }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.ticks.iter_mut().zip(other.ticks).for_each(|(sum, ticks)| *sum += ticks);
    }

    /// What has been added since it was `earlier`.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self { ticks: std::array::from_fn(|at| self.ticks[at] - earlier.ticks[at]) }
    }

    /// The least time in which DDR serves it.
    pub(crate) fn port_cycles(&self) -> u64 {
        self.ticks[..3].iter().fold(0, |most, &ticks| ticks.max(most)) / TICKS
    }

    pub(crate) fn translation_cycles(&self) -> u64 {
        self.ticks[3] / TICKS
    }
}

/// Where one shim channel has been lately, which decides what its next bytes cost.
#[derive(Clone, Default)]
pub(super) struct Trail {
    /// The address after its last byte.
    next: u64,
    page: Range<u64>,
    /// The line of the page table that it last had read.
    table_line: u64,
    /// Rows that still pay for the translation of `page`.
    cold_rows: u8,
}

/// Consecutive bytes that a channel moves.
pub(super) struct Access {
    pub(super) channel: Channel,
    pub(super) bytes: Range<u64>,
    /// The length of each of its pattern's runs, of which `bytes` may be a part.
    pub(super) run: u64,
    pub(super) now: u64,
}

/// The path to DDR that all shim channels share.
#[derive(Default)]
pub(super) struct Ddr {
    /// When each part of a [`Load`] is next free, in ticks. Each serves requests in their order.
    free_at: [u64; 4],
    port: Port,
    /// The pages whose translations are cached, by their starts, and the same from oldest to newest.
    translated: (HashSet<u64>, VecDeque<u64>),
    /// The channel that took short runs from each line lately, and when it last did.
    line_users: HashMap<u64, (Channel, u64)>,
}

impl Ddr {
    /// Adds an access to `cost`. `page_at` gives the page that holds an address.
    pub(super) fn price(
        &mut self,
        trail: &mut Trail,
        access: &Access,
        page_at: impl Fn(u64) -> Range<u64>,
        cost: &mut Cost,
    ) {
        let now = access.now * DDR_ONE_WAY_BYTES_PER_MICROSECOND / MICROSECOND;
        self.port.time = self.port.time.max(now);
        let (Range { mut start, end }, began) = (access.bytes.clone(), self.port.time);
        if start != trail.next {
            self.begin_run(trail, access, cost);
        }
        while start < end {
            if !trail.page.contains(&start) {
                self.visit(trail, page_at(start), access.channel.direction, cost);
            }
            let bytes = end.min((start + 1).next_multiple_of(DRAM_BLOCK_BYTES)) - start;
            self.port.send(start, bytes);
            cost.channel += bytes;
            start += bytes;
        }
        trail.next = end;
        cost.port += self.port.time - began;
    }

    /// Charges what a run costs beyond its bytes.
    fn begin_run(&mut self, trail: &mut Trail, access: &Access, cost: &mut Cost) {
        let (start, run) = (access.bytes.start, access.run);
        if run < LINE {
            let far = start / SMALL_PAGE_BYTES != trail.next / SMALL_PAGE_BYTES;
            cost.channel += if far { FAR_SHORT_RUN_BYTES } else { SHORT_RUN_BYTES } - run;
            let shared = self.is_shared(start / LINE, access);
            self.port.time += if shared { SHARED_SHORT_RUN_BYTES } else { LINE } - run;
        } else {
            let parts = [start.wrapping_neg() % LINE, (start + run) % LINE];
            let waste =
                |&part: &u64| if part == 0 { 0 } else { PART_LINE_BYTES.saturating_sub(part) };
            let wasted: u64 = parts.iter().map(waste).sum();
            cost.channel += wasted;
            self.port.time += wasted;
        }
        if trail.cold_rows > 0 && trail.page.contains(&start) {
            trail.cold_rows -= 1;
            cost.walk_picoseconds += COLD_ROW_PICOSECONDS;
        }
    }

    /// Notes a short run in a line, and says whether another channel is at work there.
    fn is_shared(&mut self, line: u64, &Access { channel, now, .. }: &Access) -> bool {
        if self.line_users.len() == MOST_LINES {
            self.line_users.clear();
        }
        let user = self.line_users.entry(line).or_insert((channel, now));
        let shared = user.0 != channel && now < user.1 + SHARED_LINE_CYCLES;
        if !shared {
            *user = (channel, now);
        }
        shared
    }

    /// Moves a channel to another page, which is translated unless it is cached.
    fn visit(
        &mut self,
        trail: &mut Trail,
        page: Range<u64>,
        direction: Direction,
        cost: &mut Cost,
    ) {
        let (cached, order) = &mut self.translated;
        trail.cold_rows = 0;
        if cached.insert(page.start) {
            order.push_back(page.start);
            if order.len() > CACHED_PAGES {
                cached.remove(&order.pop_front().expect("it is not empty"));
            }
            let table_line = page.start / (page.end - page.start) / PAGES_PER_TABLE_LINE;
            let far = std::mem::replace(&mut trail.table_line, table_line) != table_line;
            cost.walks += 1;
            cost.walk_picoseconds +=
                WALK_PICOSECONDS[direction as usize] + u64::from(far) * FAR_WALK_PICOSECONDS;
            trail.cold_rows = if direction == Direction::S2mm { COLD_ROWS } else { 0 };
        }
        trail.page = page;
    }

    /// Serves a load asked for at cycle `now`, and says when it is done.
    pub(super) fn serve(&mut self, load: &Load, now: u64) -> u64 {
        let used = self.free_at.iter_mut().zip(load.ticks).filter(|&(_, ticks)| ticks > 0);
        let done = used.map(|(free_at, ticks)| {
            *free_at = (*free_at).max(now * TICKS) + ticks;
            *free_at
        });
        done.max().unwrap_or(0).div_ceil(TICKS)
    }
}

/// The port's requests in their order, with time counted in bytes of a linear stream.
#[derive(Default)]
struct Port {
    /// When it can send its next request.
    time: u64,
    /// When each DRAM channel is done with what it has been sent.
    dram_done: [u64; DRAM_CHANNELS],
}

impl Port {
    /// Sends bytes of one block to their DRAM channel. While that one's queue is full, the port
    /// stalls for everyone.
    fn send(&mut self, address: u64, bytes: u64) {
        let slowed =
            |bytes: u64| bytes * DDR_ONE_WAY_BYTES_PER_MICROSECOND / DRAM_BYTES_PER_MICROSECOND;
        let done = &mut self.dram_done[(address / DRAM_BLOCK_BYTES) as usize % DRAM_CHANNELS];
        *done = (*done).max(self.time) + slowed(bytes);
        self.time = (self.time + bytes).max(done.saturating_sub(slowed(DRAM_QUEUE_BYTES)));
    }
}
