//! A guess at when stages end, which decides how far firmware works ahead before it waits. It
//! changes only speed.

use xdna_array::artifact::Buffer;

use crate::ir::schedule::{Action, Task, Transfer};

/// Cycles that firmware takes over a descriptor, a push and a token (measured: artlite).
const WRITE_CYCLES: u64 = 144;
const PUSH_CYCLES: u64 = 270;
const WAIT_CYCLES: u64 = 540;
/// What it takes over the address of a slot (fitted to 1bit-MONSTER's designs).
const PATCH_CYCLES: u64 = 900;

/// Roughly what firmware spends on an action, apart from waiting.
pub(crate) fn cycles(action: &Action, tasks: &[Task]) -> u64 {
    let write = |transfer: &Transfer| match transfer.buffer {
        Some(Buffer::Slot(_)) => WRITE_CYCLES + PATCH_CYCLES,
        _ => WRITE_CYCLES,
    };
    match *action {
        Action::Write { task, .. } => tasks[task].transfers.iter().map(write).sum(),
        Action::Push { .. } => PUSH_CYCLES,
        Action::Wait { .. } => WAIT_CYCLES,
    }
}

pub(super) struct Forecast {
    /// The cycles of each stage.
    durations: Vec<u64>,
    /// When each stage that has been queued whole will end.
    ends: Vec<u64>,
    now: u64,
}

impl Forecast {
    pub fn new(durations: Vec<u64>) -> Self {
        Self { durations, ends: Vec::new(), now: 0 }
    }

    pub fn spend(&mut self, action: &Action, tasks: &[Task]) {
        self.now += cycles(action, tasks);
    }

    /// Notes that the stages before this one have been queued whole.
    pub fn reach(&mut self, stage: usize) {
        while self.ends.len() < stage {
            let start = self.ends.last().map_or(self.now, |&end| end.max(self.now));
            // Working ahead for too long delays a stage, and stopping too soon seldom does.
            self.ends.push(start + self.durations[self.ends.len()] * 3 / 4);
        }
    }

    /// Whether firmware would be idle if it waited for a stage's end now.
    pub fn is_before(&self, stage: usize) -> bool {
        self.ends.get(stage).is_some_and(|&end| self.now < end)
    }

    pub fn wait_for(&mut self, stage: usize) {
        self.now = self.ends.get(stage).map_or(self.now, |&end| end.max(self.now));
    }
}
