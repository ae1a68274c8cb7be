//! The queue of events: when each unit next acts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Unit;

const NEVER: u64 = u64::MAX;

/// At most one pending event for each unit. Ties go to the lower unit, so the order is fixed.
pub(super) struct Agenda {
    /// It may also hold superseded events, which are those that differ from `due`.
    heap: BinaryHeap<Reverse<(u64, Unit)>>,
    due: Vec<u64>,
}

impl Agenda {
    pub(super) fn new() -> Self {
        Self { heap: BinaryHeap::new(), due: vec![NEVER; Unit::COUNT] }
    }

    /// Has `unit` act at `cycle`, unless it already acts sooner.
    pub(super) fn wake(&mut self, unit: Unit, cycle: u64) {
        if cycle < self.due[unit.index()] {
            self.due[unit.index()] = cycle;
            self.heap.push(Reverse((cycle, unit)));
        }
    }

    pub(super) fn cancel(&mut self, unit: Unit) {
        self.due[unit.index()] = NEVER;
    }

    /// The next event, which stays pending until it is cancelled.
    pub(super) fn next(&mut self) -> Option<(u64, Unit)> {
        while let Some(&Reverse((cycle, unit))) = self.heap.peek() {
            if self.due[unit.index()] == cycle {
                return Some((cycle, unit));
            }
            self.heap.pop();
        }
        None
    }
}
