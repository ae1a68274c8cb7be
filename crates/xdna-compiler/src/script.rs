//! Scripts: what a core does in a stage, as data for its interpreter.
//!
//! Trip counts, edges and epilogues are arguments here rather than code, so one core program
//! serves many stages and does not grow with a tensor.

use std::collections::{BTreeSet, HashMap};

use crate::core_memory::{Pipe, SCRIPT_BYTES};
use crate::routines::Routine;

/// One call of a routine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub routine: Routine,
    /// One word for each parameter.
    pub args: Vec<u32>,
}

impl Call {
    /// A planner that breaks the routine's signature is at fault, so that panics.
    pub fn new(routine: impl Into<Routine>, args: impl Into<Vec<u32>>) -> Self {
        let (routine, args) = (routine.into(), args.into());
        routine.check(&args).unwrap_or_else(|fault| panic!("{fault}"));
        Self { routine, args }
    }
}

/// One step of a script.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Call(Call),
    /// Runs `body` this many times. Equal bodies are stored once.
    Repeat(u32, Vec<Step>),
}

impl Step {
    pub fn call(routine: impl Into<Routine>, args: impl Into<Vec<u32>>) -> Self {
        Self::Call(Call::new(routine, args))
    }

    /// Moves a multiple of 64 bytes between a pipe and an aligned address.
    pub fn pass(pipe: Pipe, address: u32, bytes: usize) -> Self {
        Self::call("pass", [pipe.address(), address, bytes as u32])
    }

    /// Discards a multiple of 64 bytes of an input pipe, or sends as much garbage out.
    pub fn skip(pipe: Pipe, bytes: usize) -> Self {
        Self::pass(pipe, 0, bytes)
    }
}

/// Adds the routines that `steps` call to `found`.
pub(crate) fn routines(steps: &[Step], found: &mut BTreeSet<Routine>) {
    for step in steps {
        match step {
            Step::Call(call) => drop(found.insert(call.routine.clone())),
            Step::Repeat(0, _) => {}
            Step::Repeat(_, body) => routines(body, found),
        }
    }
}

/// The most script memory that a planner may use for one stage. The rest is for the steps by which
/// the linker discards padding, and calls the roll.
pub(crate) const STAGE_BYTES: usize = SCRIPT_BYTES - 64;

/// The opcode that leaves a body, or goes round it again.
const END: u32 = 0;
/// The opcode that enters a body.
const ENTER: u32 = 1;
/// The opcode of a program's first routine; the others follow in order.
pub(crate) const FIRST_ROUTINE: u32 = 2;
/// The interpreter's frames. The entry and the stage take one each, so repeats nest six deep.
const MAX_DEPTH: usize = 8;

/// One core's scripts for consecutive stages, as the words that the interpreter reads.
///
/// Word 0 is the entry's byte offset. An instruction is `opcode | bytes << 8`, then its arguments.
/// `ENTER` holds a body's byte offset in the top half of that word, and a count in the next.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    /// The bodies, from word 1 on.
    words: Vec<u32>,
    offsets: HashMap<Vec<u32>, u32>,
    entry: Vec<u32>,
}

impl Encoder {
    /// Appends a stage. `routines` are the program's, in order of name.
    pub fn stage(&mut self, steps: &[Step], routines: &[Routine]) {
        let call = self.enter(1, steps, routines, 2);
        self.entry.extend(call.into_iter().flatten());
    }

    /// The script memory that it takes.
    pub fn bytes(&self) -> usize {
        4 * (self.words.len() + self.entry.len() + 2)
    }

    pub fn finish(self) -> Vec<u8> {
        let entry = 4 + 4 * self.words.len() as u32;
        let words = [entry].into_iter().chain(self.words).chain(self.entry).chain([END]);
        words.flat_map(u32::to_le_bytes).collect()
    }

    fn enter(
        &mut self,
        runs: u32,
        body: &[Step],
        routines: &[Routine],
        depth: usize,
    ) -> Option<[u32; 2]> {
        assert!(depth <= MAX_DEPTH, "the planners nest at most {MAX_DEPTH} bodies");
        let mut words = Vec::new();
        for step in body.iter().filter(|_| runs > 0) {
            match step {
                Step::Call(Call { routine, args }) => {
                    let index = routines.binary_search(routine).expect("the program has it");
                    let bytes = u8::try_from(4 + 4 * args.len()).expect("routines take few words");
                    words.push((FIRST_ROUTINE + index as u32) | u32::from(bytes) << 8);
                    words.extend(args);
                }
                Step::Repeat(runs, body) => {
                    words
                        .extend(self.enter(*runs, body, routines, depth + 1).into_iter().flatten());
                }
            }
        }
        if words.is_empty() {
            return None;
        }
        words.push(END);
        let offset = *self.offsets.entry(words).or_insert_with_key(|words| {
            let offset = 4 + 4 * self.words.len() as u32;
            self.words.extend(words);
            offset
        });
        // An offset past 16 bits belongs to a script too long to be loaded.
        Some([ENTER | 8 << 8 | offset.min(0xffff) << 16, runs])
    }
}

/// The script memory that a stage's `steps` take. Planners keep this within [`STAGE_BYTES`].
pub(crate) fn size(steps: &[Step]) -> usize {
    let mut names = BTreeSet::new();
    routines(steps, &mut names);
    let mut encoder = Encoder::default();
    encoder.stage(steps, &Vec::from_iter(names));
    encoder.bytes()
}

/// Appends `body`, as one more run of the last step if that repeats the same body.
pub(crate) fn append_run(steps: &mut Vec<Step>, body: Vec<Step>) {
    match steps.last_mut() {
        Some(Step::Repeat(runs, last)) if *last == body => *runs += 1,
        _ => steps.push(Step::Repeat(1, body)),
    }
}
