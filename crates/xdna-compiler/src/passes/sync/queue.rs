//! What firmware knows of one channel: its tasks so far, and what its descriptors hold.

use xdna_array::QUEUE_DEPTH;

use crate::ir::schedule::{Dma, Task, Transfer};

pub(super) struct Queue {
    /// The channel's tasks, in order.
    pub tasks: Vec<usize>,
    /// How many of them have been pushed.
    pub pushed: usize,
    /// How many are known to have finished.
    pub finished: usize,
    /// The descriptors of the next task, once they hold it.
    pub prepared: Option<Vec<u8>>,
    /// A shim task that must finish before the next one here can go further.
    pub blocker: Option<usize>,
    first_descriptor: u8,
    descriptors: Vec<Option<Held>>,
}

/// What a descriptor will hold when its last task has finished.
#[derive(Clone)]
struct Held {
    transfer: Transfer,
    next: Option<u8>,
    /// The place of that task in the queue.
    user: usize,
}

/// Where a chain went.
pub(super) enum Placed {
    /// These descriptors hold it already.
    Known(Vec<u8>),
    /// It must be written to these.
    New(Vec<u8>),
}

impl Queue {
    pub fn new(dma: Dma) -> Self {
        let (first_descriptor, count) = (dma.descriptors().start, dma.descriptors().len());
        let (tasks, descriptors) = (Vec::new(), vec![None; count]);
        Self {
            tasks,
            pushed: 0,
            finished: 0,
            prepared: None,
            blocker: None,
            first_descriptor,
            descriptors,
        }
    }

    pub fn next(&self) -> Option<usize> {
        self.tasks.get(self.pushed).copied()
    }

    /// The tasks that have been pushed, and may not have finished.
    pub fn running(&self) -> &[usize] {
        &self.tasks[self.finished..self.pushed]
    }

    pub fn is_full(&self) -> bool {
        self.running().len() == QUEUE_DEPTH
    }

    /// Finds descriptors for the next task, unless too few are free.
    pub fn place(&mut self, task: &Task) -> Option<Placed> {
        let numbers = (self.first_descriptor..).take(self.descriptors.len());
        let known = numbers.clone().find_map(|first| self.holds(first, task));
        let chain = match &known {
            Some(chain) => chain.clone(),
            None => {
                let user = |&number: &u8| self.held(number).map(|held| held.user);
                let mut free: Vec<u8> = numbers.filter(|n| user(n) < Some(self.finished)).collect();
                free.sort_by_key(user);
                let mut chain = free.get(..task.transfers.len())?.to_vec();
                chain.sort_unstable();
                chain
            }
        };
        for (at, transfer) in task.transfers.iter().enumerate() {
            let (transfer, next) =
                (transfer.after(task.runs.unwrap_or(0)), chain.get(at + 1).copied());
            self.descriptors[usize::from(chain[at] - self.first_descriptor)] =
                Some(Held { transfer, next, user: self.pushed });
        }
        Some(if known.is_some() { Placed::Known(chain) } else { Placed::New(chain) })
    }

    /// The chain that starts at `first`, if it is the task's. None goes round for ever.
    fn holds(&self, first: u8, task: &Task) -> Option<Vec<u8>> {
        let (mut chain, mut next) = (Vec::new(), task.runs.map(|_| first));
        for transfer in &task.transfers {
            let held = self.held(next?).filter(|held| held.transfer == *transfer)?;
            chain.extend(next);
            next = held.next;
        }
        next.is_none().then_some(chain)
    }

    fn held(&self, number: u8) -> Option<&Held> {
        self.descriptors[usize::from(number - self.first_descriptor)].as_ref()
    }
}
