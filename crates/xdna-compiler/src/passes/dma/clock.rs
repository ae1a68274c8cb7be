//! Tells the time, in steps, from the words that a pipe has moved.

use crate::ir::schedule::Time;

pub(super) struct Clock {
    /// Each step, with the words moved before and after it.
    steps: Vec<(usize, usize, usize)>,
}

impl Clock {
    /// From the step and the words of each move, in order.
    pub fn new(moves: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut steps: Vec<(usize, usize, usize)> = Vec::new();
        for (step, words) in moves {
            let moved = steps.last().map_or(0, |last| last.2);
            match steps.last_mut() {
                Some(last) if last.0 == step => last.2 += words,
                _ => steps.push((step, moved, moved + words)),
            }
        }
        Self { steps }
    }

    /// The tick by which a word must be in a ring that has `room` for so many.
    ///
    /// Cores may take one pipe's share of a step sooner than the other's. So a step that fits is
    /// due at its start, and a longer one half a ring ahead of an even pace.
    pub fn due(&self, word: usize, room: usize) -> u64 {
        let (step, before, after) = self.step_of(word + 1);
        let words = after - before;
        let taken = if words <= room { 0 } else { (word - before).saturating_sub(room / 2) };
        step as u64 * Time::STEP + taken as u64 * Time::FILLS / words as u64
    }

    /// The last tick for the fills of the step in which so many words have moved.
    pub fn fills_end(&self, moved: usize) -> u64 {
        self.step_of(moved).0 as u64 * Time::STEP + Time::FILLS
    }

    fn step_of(&self, moved: usize) -> (usize, usize, usize) {
        self.steps[self.steps.partition_point(|step| step.2 < moved)]
    }
}
