//! A decoded bundle as the pipeline sees it: reads, kernel runs and writes, each at its stage.
//!
//! Values in flight wait in latches. A bundle's latches are numbered within a frame, which the
//! pipeline places when the bundle issues.

use xdna_isa::{Bypass, Ports, Reg};

use super::FaultKind;
use super::registers::{LINE, Span, Word};
use super::simd::Kernels;

/// Words of latches for one bundle. An odd count of cache lines spreads the frames over the cache.
pub(super) const FRAME_WORDS: Word = 49 * LINE;
/// Scalar latches share the first lines of a frame.
const SMALL_WORDS: Word = 5 * LINE;

/// Where an operand comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Value {
    Zero,
    /// An index into [`Plan::reads`].
    Read(usize),
    /// What a task leaves in its frame by the end of `stage`.
    Latch {
        word: Word,
        stage: u8,
    },
}

impl Value {
    /// The part of a latch from a later word on.
    pub fn after(self, words: Word) -> Value {
        match self {
            Value::Latch { word, stage } => Value::Latch { word: word + words, stage },
            other => other,
        }
    }
}

pub(super) struct Read {
    pub reg: Reg,
    pub span: Span,
    pub stage: u8,
    pub bypass: Option<Bypass>,
    /// Whether it is a fault if the register has never been written.
    pub checked: bool,
    /// The last stage that uses the value.
    pub last_use: u8,
    pub latch: Word,
}

/// When a task runs among those of its cycle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    /// It may wait for the array, so nothing must have happened yet.
    Request,
    Ordinary,
    /// Loads of the same cycle see the old contents.
    Store,
}

pub(super) struct Task {
    pub kernels: Kernels,
    pub stage: u8,
    pub turn: Turn,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Word>,
    pub immediate: u32,
    pub variant: u32,
}

/// A register takes the sum of two values and an immediate; a vector takes just the first value.
pub(super) struct Write {
    pub reg: Reg,
    pub span: Span,
    pub stage: u8,
    pub bypass: Option<Bypass>,
    pub terms: [Value; 2],
    pub immediate: u32,
}

/// What else a bundle does that the pipeline must know.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    pub multiplies: bool,
    pub branches: bool,
    pub halts: bool,
    pub acquires: bool,
    pub releases: bool,
    pub reads_clock: bool,
    pub event: Option<u8>,
    /// The first and last stage at which it touches memory.
    pub memory: Option<(u8, u8)>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The bundle's size in bytes.
    pub size: u16,
    pub reads: Vec<Read>,
    pub tasks: Vec<Task>,
    pub writes: Vec<Write>,
    pub ports: Vec<Ports>,
    pub traits: Traits,
    /// What is wrong with the bundle wherever it runs.
    pub faults: Vec<FaultKind>,
    small_words: Word,
    large_words: Word,
}

impl Plan {
    pub fn faulty(kind: FaultKind) -> Self {
        Self { faults: vec![kind], ..Self::default() }
    }

    pub fn allocate(&mut self, words: Word) -> Word {
        if words <= 4 && self.small_words + words <= SMALL_WORDS {
            self.small_words += words;
            return self.small_words - words;
        }
        let start = SMALL_WORDS + self.large_words;
        self.large_words += words.next_multiple_of(LINE);
        assert!(
            SMALL_WORDS + self.large_words <= FRAME_WORDS,
            "a frame holds the latches of any bundle"
        );
        start
    }

    /// The stage by which a value is known.
    pub fn stage_of(&self, value: Value) -> u8 {
        match value {
            Value::Zero => 1,
            Value::Read(index) => self.reads[index].stage,
            Value::Latch { stage, .. } => stage,
        }
    }

    pub fn keep_until(&mut self, value: Value, stage: u8) {
        if let Value::Read(index) = value {
            self.reads[index].last_use = self.reads[index].last_use.max(stage);
        }
    }

    /// The last stage in which the bundle does anything or holds a port.
    pub fn last_stage(&self) -> u8 {
        let port = |ports: &Ports| {
            ports.masks().iter().rposition(|&mask| mask != 0).map_or(1, |at| at as u8 + 1)
        };
        let stages = self
            .tasks
            .iter()
            .map(|task| task.stage)
            .chain(self.writes.iter().map(|write| write.stage));
        stages.chain(self.ports.iter().map(port)).max().unwrap_or(1)
    }
}

#[cfg(test)]
mod tests {
    use xdna_isa::{Bundle, Form, Slot};

    use super::*;
    use crate::core::lower;
    use crate::core::tests::sample;

    #[test]
    fn a_frame_holds_the_latches_of_any_bundle() {
        let plan = |form| lower::bundle(&Bundle::new([sample(form)]).unwrap(), 0);
        let most = |words: fn(Plan) -> Word| -> Word {
            let in_slot = |slot| {
                Form::all().filter(|form| form.slot() == slot).map(|form| words(plan(form))).max()
            };
            Slot::ALL.into_iter().filter_map(in_slot).sum()
        };
        assert!(most(|plan| plan.small_words) <= SMALL_WORDS);
        assert!(SMALL_WORDS + most(|plan| plan.large_words) <= FRAME_WORDS);
    }
}
