//! Scripts: what a core does in a stage, as data for its interpreter.
//!
//! Trip counts, edges and epilogues are arguments here rather than code, so one core program
//! serves many stages and does not grow with a tensor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::core_memory::{BOOT_BYTES, Pipe, SCRIPT_BYTES};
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

    fn encode(&self, routines: &[Routine]) -> Vec<u32> {
        let index = routines.binary_search(&self.routine).expect("the program has it");
        let bytes = u8::try_from(4 + 4 * self.args.len()).expect("routines take few words");
        [&[(FIRST_ROUTINE + index as u32) | u32::from(bytes) << 8], &self.args[..]].concat()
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

    /// Discards bytes of an input pipe, or sends a multiple of 64 bytes of garbage out.
    pub fn skip(pipe: Pipe, bytes: usize) -> Self {
        Self::pass(pipe, 0, bytes)
    }

    /// The pipe, the address and the bytes, if this is a [`Step::pass`].
    pub fn as_pass(&self) -> Option<(Pipe, u32, usize)> {
        let Self::Call(Call { routine, args }) = self else { return None };
        let ("pass", &[state, address, bytes]) = (routine.name(), &args[..]) else { return None };
        let pipe = Pipe::ALL.into_iter().find(|pipe| pipe.address() == state)?;
        Some((pipe, address, bytes as usize))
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

/// The most bytes of a page: the scripts of consecutive stages, which a core holds at once.
pub(crate) const PAGE_BYTES: usize = SCRIPT_BYTES - BOOT_BYTES;
/// The bytes of a [`Step::skip`] at the end of a stage.
pub(crate) const SKIP_BYTES: usize = 16;
/// The most script memory that a planner may use for one stage. The rest is for the steps that
/// discard each input's padding, and that acknowledge this stage and the one before.
pub(crate) const STAGE_BYTES: usize = PAGE_BYTES - 4 * SKIP_BYTES;
/// The routine that replaces a core's page with the next one on a pipe.
pub(crate) const LOAD_PAGE: &str = "load_page";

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
/// Script memory starts with the byte offset of the outermost body, and how often that runs. An
/// instruction is `opcode | bytes << 8`, then its arguments. `ENTER` holds a body's byte offset in
/// the top half of that word, and a count in the next.
#[derive(Clone, Default)]
pub(crate) struct Encoder {
    /// The outermost body, without its end.
    entry: Vec<u32>,
    /// The other bodies. Until they are laid out, offsets count from the first.
    words: Vec<u32>,
    offsets: HashMap<Vec<u32>, u32>,
}

impl Encoder {
    /// Appends a stage. `routines` are the program's, in order of name.
    pub fn stage(&mut self, steps: &[Step], routines: &[Routine]) {
        // The skips at its end stay outside its body, so that adding one never unshares that.
        let skips = steps.iter().rev().map_while(Step::as_pass).take_while(|pass| pass.1 == 0);
        let (body, skips) = steps.split_at(steps.len() - skips.count());
        let call = self.enter(1, body, routines, 2);
        self.entry.extend(call.into_iter().flatten());
        for skip in skips {
            if let Step::Call(call) = skip {
                self.entry.extend(call.encode(routines));
            }
        }
    }

    /// The most that its page takes.
    pub fn bytes(&self) -> usize {
        4 * (self.entry.len() + 1 + self.words.len())
    }

    /// All of script memory, for a core that runs only this.
    pub fn finish(self) -> Vec<u8> {
        const HEADER_BYTES: u32 = 8;
        to_bytes([HEADER_BYTES, 1].into_iter().chain(self.laid_out(HEADER_BYTES)))
    }

    /// What follows the [`boot`] script.
    pub fn page(self) -> Vec<u8> {
        to_bytes(self.laid_out(BOOT_BYTES as u32))
    }

    /// A body that is entered from one place, for one run, is written out in that place.
    fn laid_out(self, origin: u32) -> Vec<u32> {
        let mut uses = BTreeMap::new();
        for (body, runs) in
            instructions(&self.entry).chain(instructions(&self.words)).filter_map(entered)
        {
            *uses.entry(body).or_insert(0) += runs.min(2);
        }
        let (mut words, mut starts) = (Vec::new(), BTreeMap::new());
        self.write_out(&self.entry, &uses, &mut words);
        words.push(END);
        for (&body, _) in uses.iter().filter(|uses| *uses.1 > 1) {
            starts.insert(body, origin + 4 * words.len() as u32);
            self.write_out(&self.words[body..], &uses, &mut words);
            words.push(END);
        }
        let placed = |instruction: &[u32]| match entered(instruction) {
            Some((body, runs)) => enter(starts[&body], runs).to_vec(),
            None => instruction.to_vec(),
        };
        instructions(&words).flat_map(placed).collect()
    }

    fn write_out(&self, body: &[u32], uses: &BTreeMap<usize, u32>, words: &mut Vec<u32>) {
        for instruction in instructions(body).take_while(|instruction| instruction[0] != END) {
            match entered(instruction).filter(|(body, _)| uses[body] == 1) {
                Some((body, _)) => self.write_out(&self.words[body..], uses, words),
                None => words.extend(instruction),
            }
        }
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
                Step::Call(call) => words.extend(call.encode(routines)),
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
            let offset = 4 * self.words.len() as u32;
            self.words.extend(words);
            offset
        });
        // An offset past 16 bits belongs to a script too long to be loaded.
        Some(enter(offset.min(0xffff), runs))
    }
}

fn enter(offset: u32, runs: u32) -> [u32; 2] {
    [ENTER | 8 << 8 | offset << 16, runs]
}

/// The first word of the body that an instruction enters, and its runs.
fn entered(instruction: &[u32]) -> Option<(usize, u32)> {
    (instruction[0] & 0xff == ENTER).then(|| ((instruction[0] >> 16) as usize / 4, instruction[1]))
}

fn instructions(mut words: &[u32]) -> impl Iterator<Item = &[u32]> {
    std::iter::from_fn(move || {
        let [_, bytes, ..] = words.first()?.to_le_bytes();
        words.split_off(..usize::from(bytes / 4).max(1))
    })
}

/// The start of script memory for a core in `column` that takes so many pages from a pipe. It ends
/// with the call that loads a page, so the interpreter runs on into what that has loaded.
pub(crate) fn boot(pipe: Pipe, column: u8, pages: usize, routines: &[Routine]) -> Vec<u8> {
    let load = Call::new(LOAD_PAGE, [pipe.address(), column.into()]).encode(routines);
    let mut words = vec![0; BOOT_BYTES / 4 - load.len()];
    (words[0], words[1]) = (4 * words.len() as u32, pages as u32);
    to_bytes(words.into_iter().chain(load))
}

/// What a row's pipe carries to give each of its cores a page, as whole messages: a directory, and
/// each distinct page once. `@load_page` describes the directory.
pub(crate) fn row_of_pages(pages: &[Vec<u8>], message: usize) -> Vec<u8> {
    /// A core copies and skips multiples of this, and the directory is one.
    const LINE: usize = 64;
    let (mut bytes, mut places) = (vec![0; LINE], Vec::<Range<usize>>::new());
    for (column, page) in pages.iter().enumerate() {
        let equal = pages[..column].iter().position(|other| other == page);
        places.push(equal.map(|other| places[other].clone()).unwrap_or_else(|| {
            let start = bytes.len();
            bytes.extend(page);
            bytes.resize(bytes.len().next_multiple_of(LINE), 0);
            start..bytes.len()
        }));
    }
    bytes.resize(bytes.len().next_multiple_of(message), 0);
    let entry = |place: Range<usize>| {
        [(place.start - LINE) | place.len() << 16, bytes.len() - place.end].map(|word| word as u32)
    };
    let directory = to_bytes(places.into_iter().flat_map(entry));
    bytes[..directory.len()].copy_from_slice(&directory);
    bytes
}

fn to_bytes(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bodies_that_repeat_or_are_shared_are_entered() {
        let [a, b, c] = [64, 128, 192].map(|bytes| Step::pass(Pipe::Out, 64, bytes));
        let [once, shared] = [a, b].map(|step| Step::Repeat(1, vec![step]));
        let steps = [once, shared.clone(), Step::Repeat(3, vec![shared, c])];
        let mut encoder = Encoder::default();
        encoder.stage(&steps, &["pass".into()]);
        let words = encoder.laid_out(0);
        let outline = instructions(&words).map(|instruction| match entered(instruction) {
            Some((body, runs)) => format!("{runs}x@{body}"),
            None => instruction[instruction.len() - 1].to_string(),
        });
        assert_eq!(outline.collect::<Vec<_>>().join(" "), "64 1x@9 3x@14 0 128 0 1x@9 192 0");
    }
}
