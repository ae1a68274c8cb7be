//! From a chain of operators to one MLIR loop, with its values in registers.
//!
//! Operators add their arithmetic to a [`Body`]. [`order`] sorts that, [`lifetimes`] readies it for
//! pipelining, and [`mod@print`] writes it out. Constants, addresses and trip counts are parameters,
//! so chains of one shape get one text, and share a routine.

mod bf16;
mod body;
mod functions;
mod lifetimes;
mod order;
mod print;
mod resources;
mod words;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

pub(super) use body::{Access, Body, Modes, Reg, Rounding, Test, Type, WIDTH, mode};
use body::{Array, Node};
use order::Ordered;
pub(super) use words::Planes;

use super::LANES;
use crate::core_memory::FIXED_BYTES;
use crate::routines::Routine;

/// How many trips past its last a pipelined loop may load. That spares it an epilogue.
const RUN_AHEAD: usize = 8;
const _: () = assert!(RUN_AHEAD * LANES * 4 <= FIXED_BYTES as usize);
/// The longest trip of a chain. The scheduler takes long over more, and then packs it badly.
const LONGEST_TRIP: usize = 24;

/// The most shapes that a thread remembers.
const REMEMBERED_SHAPES: usize = 1024;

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
    shape: Rc<Shape>,
    constants: Vec<u32>,
}

/// All that does not depend on the constants' values.
struct Shape {
    ordered: Ordered,
    trip: usize,
    fits: bool,
    /// What [`print::print`] gives.
    text: OnceCell<(Vec<Parameter>, String, String)>,
}

/// A body's nodes and arrays, and whether it is pipelined.
type Key = (Vec<Node>, Vec<Array>, bool);

thread_local! {
    /// Planners try each chain at many lengths and widths, and most of those have been seen.
    static SHAPES: RefCell<HashMap<Key, Rc<Shape>>> = RefCell::default();
}

impl Shape {
    fn of((nodes, arrays, is_pipelined): &Key) -> Rc<Self> {
        // A pipelined trip runs the body twice, and both copies share its constants.
        let (ordered, longest) = match is_pipelined {
            true => (lifetimes::shorten(Ordered::of(nodes, arrays, LANES / WIDTH)), LONGEST_TRIP),
            false => (Ordered::of(nodes, arrays, 1), 2 * LONGEST_TRIP),
        };
        let trip = ordered.interval();
        Rc::new(Self {
            fits: trip <= longest && ordered.fits(),
            ordered,
            trip,
            text: OnceCell::new(),
        })
    }
}

impl Loop {
    /// Pipelining is for many trips, since it takes several times the code.
    pub fn new(body: Body, is_pipelined: bool) -> Self {
        let key = (body.nodes, body.arrays, is_pipelined);
        let shape = SHAPES.with_borrow_mut(|shapes| {
            if shapes.len() == REMEMBERED_SHAPES {
                shapes.clear();
            }
            shapes.entry(key).or_insert_with_key(Shape::of).clone()
        });
        Self { shape, constants: body.parameters }
    }

    /// Whether it is small enough to stay one loop.
    pub fn fits(&self) -> bool {
        self.shape.fits
    }

    /// The cycles of a trip that its busiest slot needs.
    pub fn trip(&self) -> usize {
        self.shape.trip
    }

    pub fn routine(&self, stem: &str) -> (Routine, Vec<Parameter>) {
        let (parameters, list, body) =
            self.shape.text.get_or_init(|| print::print(&self.shape.ordered));
        (Routine::generated(stem, list, body), parameters.clone())
    }

    pub fn constant(&self, at: usize) -> u32 {
        self.constants[at]
    }

    pub fn pool_vectors(&self) -> usize {
        self.shape.ordered.pool.len()
    }

    /// Whether a result may be stored over this array.
    pub fn may_overwrite(&self, array: usize) -> bool {
        self.shape.ordered.reads_before_writing(array)
    }

    /// About how many cycles it takes to start, and for each [`LANES`] elements.
    pub fn cycles(&self) -> [u64; 2] {
        let (latency, interval) = (self.shape.ordered.latency, self.trip());
        match self.shape.ordered.copies {
            1 => [0, LANES / WIDTH * (latency.max(interval) + 6)],
            _ => [latency + 2 * self.pool_vectors(), interval + interval / 8],
        }
        .map(|cycles| cycles as u64)
    }
}
