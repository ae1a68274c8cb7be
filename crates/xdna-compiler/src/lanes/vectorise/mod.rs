//! From a chain of operators to one MLIR loop, with its values in registers.
//!
//! Operators add their arithmetic to a [`Body`]. [`lifetimes`] readies that for pipelining, and
//! [`print`] writes it out. Constants, addresses and trip counts are parameters, so chains of one
//! shape get one text, and share a routine.

mod bf16;
mod body;
mod functions;
mod lifetimes;
mod print;
mod words;

pub(super) use body::{Access, Body, Modes, Reg, Rounding, Test, Type, WIDTH, mode};
use lifetimes::Ordered;
pub(super) use words::Planes;

use super::LANES;
use crate::core_memory::FIXED_BYTES;
use crate::routines::Routine;

/// How many trips past its last a pipelined loop may load. That spares it an epilogue.
const RUN_AHEAD: usize = 8;
const _: () = assert!(RUN_AHEAD * LANES * 4 <= FIXED_BYTES as usize);
/// The longest trip of a chain. The scheduler takes long over more, and then packs it badly.
const LONGEST_TRIP: usize = 24;

/// What a parameter of a loop's routine is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Parameter {
    /// The address of the array that the body declared in this place.
    Array(usize),
    /// The elements to compute.
    Count,
    /// The elements from one row to the next, times this.
    Pitch(usize),
    /// The address of room for [`Loop::pool_vectors`].
    Pool,
    /// A constant, for [`Loop::constant`].
    Constant(usize),
}

/// A finished body.
pub(super) struct Loop {
    ordered: Ordered,
    constants: Vec<u32>,
}

impl Loop {
    /// Pipelining is for many trips, since it takes several times the code.
    pub fn new(body: Body, is_pipelined: bool) -> Self {
        let ordered = if is_pipelined { Ordered::pipelined(&body) } else { Ordered::plain(&body) };
        Self { ordered, constants: body.parameters }
    }

    /// Whether it is small enough to stay one loop.
    pub fn fits(&self) -> bool {
        self.ordered.fits() && (self.trip() <= LONGEST_TRIP * 2 / self.ordered.copies)
    }

    /// The cycles of a trip that its busiest slot needs.
    pub fn trip(&self) -> usize {
        self.ordered.interval()
    }

    pub fn routine(&self, stem: &str) -> (Routine, Vec<Parameter>) {
        let (parameters, list, body) = print::print(&self.ordered);
        (Routine::generated(stem, &list, &body), parameters)
    }

    pub fn constant(&self, at: usize) -> u32 {
        self.constants[at]
    }

    pub fn pool_vectors(&self) -> usize {
        self.ordered.pool.len()
    }

    /// Whether a result may be stored over this array.
    pub fn may_overwrite(&self, array: usize) -> bool {
        self.ordered.reads_before_writing(array)
    }

    /// About how many cycles it takes to start, and for each [`LANES`] elements.
    pub fn cycles(&self) -> [u64; 2] {
        let (latency, interval) = (self.ordered.latency, self.ordered.interval());
        match self.ordered.copies {
            1 => [0, LANES / WIDTH * (latency.max(interval) + 6)],
            _ => [latency + 2 * self.pool_vectors(), interval + interval / 8],
        }
        .map(|cycles| cycles as u64)
    }
}
