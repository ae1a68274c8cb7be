//! Scripts: what a core does in a stage, as data for its interpreter.
//!
//! Trip counts, edges and epilogues are arguments here rather than code, so one core program
//! serves many stages and does not grow with a tensor.

use std::collections::{BTreeSet, HashMap};

/// One call of a routine of the kernel library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    /// The routine's symbol in `kernels/`.
    pub routine: &'static str,
    /// What the routine finds in `%args`.
    pub args: Vec<u32>,
}

/// One step of a script.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Call(Call),
    /// Runs `body` this many times. Equal bodies are stored once.
    Repeat(u32, Vec<Step>),
}

impl Step {
    pub fn call(routine: &'static str, args: impl Into<Vec<u32>>) -> Self {
        Self::Call(Call { routine, args: args.into() })
    }
}

/// Adds the routines that `steps` call to `found`.
pub(crate) fn routines(steps: &[Step], found: &mut BTreeSet<&'static str>) {
    for step in steps {
        match step {
            Step::Call(call) => drop(found.insert(call.routine)),
            Step::Repeat(0, _) => {}
            Step::Repeat(_, body) => routines(body, found),
        }
    }
}

/// The opcode that leaves a body, or goes round it again.
const END: u32 = 0;
/// The opcode that enters a body.
const ENTER: u32 = 1;
/// The opcode of a program's first routine; the others follow in order.
pub(crate) const FIRST_ROUTINE: u32 = 2;
/// How deep bodies may nest, which is the number of frames that the interpreter has.
pub(crate) const MAX_DEPTH: usize = 8;

/// A script as the words that the interpreter reads.
///
/// Word 0 is the entry's byte offset. An instruction is `opcode | bytes << 8`, then its arguments.
/// `ENTER` holds a body's byte offset in the top half of that word, and a count in the next.
pub(crate) struct Encoder<'a> {
    opcodes: &'a dyn Fn(&'static str) -> u32,
    words: Vec<u32>,
    bodies: HashMap<Vec<u32>, u32>,
}

impl<'a> Encoder<'a> {
    /// Encodes `steps`, given each routine's opcode.
    pub fn encode(steps: &[Step], opcodes: &'a dyn Fn(&'static str) -> u32) -> Vec<u32> {
        let mut encoder = Self { opcodes, words: vec![0], bodies: HashMap::new() };
        encoder.words[0] = encoder.body(steps, 1);
        encoder.words
    }

    fn body(&mut self, steps: &[Step], depth: usize) -> u32 {
        assert!(depth <= MAX_DEPTH, "the planners nest at most {MAX_DEPTH} bodies");
        let mut words = Vec::new();
        for step in steps {
            match step {
                Step::Call(Call { routine, args }) => {
                    let bytes = u8::try_from(4 + 4 * args.len()).expect("routines take few words");
                    words.push((self.opcodes)(routine) | u32::from(bytes) << 8);
                    words.extend(args);
                }
                Step::Repeat(count, body) if *count == 0 || body.is_empty() => {}
                Step::Repeat(count, body) => {
                    // An offset past 16 bits belongs to a script too long to be loaded.
                    let offset = self.body(body, depth + 1).min(0xffff);
                    words.extend([ENTER | 8 << 8 | offset << 16, *count]);
                }
            }
        }
        words.push(END);
        *self.bodies.entry(words).or_insert_with_key(|words| {
            let offset = 4 * self.words.len() as u32;
            self.words.extend(words);
            offset
        })
    }
}

/// The bytes of script memory that `steps` take.
pub(crate) fn size(steps: &[Step]) -> usize {
    let mut names = BTreeSet::new();
    routines(steps, &mut names);
    let opcode = |name| FIRST_ROUTINE + names.range::<&str, _>(..name).count() as u32;
    4 * Encoder::encode(steps, &opcode).len()
}
