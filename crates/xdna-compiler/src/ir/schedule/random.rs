//! Random stages that only copy words, run on the hostile simulator against a model of the pipes.
//! They reach corners of the schedule that no planner does yet.

use std::collections::BTreeSet;

use fastrand::Rng;
use xdna_array::artifact::{Buffer, Element, Executable, Role, Setup, Slot};
use xdna_sim::{Buffers as Ddr, Mode, Simulator};

use super::{Home, Phase, Schedule, Start};
use crate::core_memory::{FREE, Layout, Pipe, Rings};
use crate::passes::{dma, emit, place, segment, sync};
use crate::pattern::Pattern;
use crate::program::Programs;
use crate::script::Step;
use crate::stage::{Drain, Feed, Fill, Inlet, Region, Stage};
use crate::work::Id;

/// The words in a message of every pipe, and in a block.
const MESSAGE: usize = 256;

struct Generator {
    dice: Rng,
    schedule: Schedule,
    /// What each buffer holds in the end.
    contents: Vec<Vec<u32>>,
    /// The buffers that stages have written, each with the words that one column wrote.
    results: Vec<(Id, usize)>,
    /// An input and a constant.
    given: Vec<Id>,
    columns: u8,
    crossed: bool,
}

fn visit(pattern: &Pattern, words: &[u32]) -> Vec<u32> {
    pattern.runs().flat_map(|run| &words[run]).copied().collect()
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let (columns, crossed) = ([1, 2, 3, 8][dice.usize(..4)], dice.bool());
        let schedule = Schedule { phases: vec![Phase::default()], ..Schedule::default() };
        let (contents, results, given) = Default::default();
        let mut generator = Self { dice, schedule, contents, results, given, columns, crossed };
        for role in [Some(Role::Input), None] {
            let words = (0..16 * MESSAGE).map(|_| generator.dice.u32(..)).collect::<Vec<_>>();
            let constant = Home::Constant(bytes(&words).into());
            let id = generator.buffer(words, role, constant);
            generator.given.push(id);
        }
        generator
    }

    fn buffer(&mut self, words: Vec<u32>, role: Option<Role>, otherwise: Home) -> Id {
        let (slots, name) = (&mut self.schedule.slots, self.contents.len().to_string());
        let home = role.map_or(otherwise, |_| Home::Slot(slots.len() as u16));
        let (element, shape) = (Element::Int32, vec![words.len() as u64]);
        slots.extend(role.map(|role| Slot { name: name.clone(), role, element, shape }));
        let id = self.schedule.buffers.add(&name, words.len(), home);
        self.contents.push(words);
        id
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.dice.usize(..count) == 0
    }

    /// Some words of a recent result, from a column's own share if one is named, or of what is given.
    fn region(&mut self, words: usize, own: Option<u8>) -> Region {
        let recent = self.results.iter().rev().nth(self.dice.usize(..5).saturating_sub(2)).copied();
        let (tensor, range) = match (recent, own) {
            (Some((id, share)), Some(column)) if !self.one_in(12) => {
                (id, usize::from(column) * share..usize::from(column + 1) * share)
            }
            (Some((id, _)), None) if self.one_in(40) => (id, 0..self.contents[id.index()].len()),
            _ => (self.given[0], 0..0),
        };
        let (tensor, range) =
            match range.len() >= words && range.end <= self.contents[tensor.index()].len() {
                true => (tensor, range),
                false => (self.given[self.dice.usize(..2)], 0..16 * MESSAGE),
            };
        let offset = range.start + 16 * self.dice.usize(..=(range.len() - words) / 16);
        let transposed = Pattern::run(offset, 8).times(words / 16, 16).times(2, 8);
        Region {
            tensor,
            pattern: if self.one_in(4) { transposed } else { Pattern::run(offset, words) },
        }
    }

    /// A feed, and what it brings the cores in each step.
    fn feed(&mut self, steps: usize, own: Option<u8>, rearranges: bool) -> (Feed, Vec<Vec<u32>>) {
        let read = Pattern::run(0, 1).times(16, 16).times(16, 1);
        let slots = Inlet::Slots { write: Pattern::run(0, MESSAGE), read: read.clone(), replay: 1 };
        let mut feed =
            Feed { inlet: if rearranges { slots } else { Inlet::Stream }, fills: Vec::new() };
        let mut brought = Vec::new();
        for step in 0..steps {
            let extra = if rearranges { 0 } else { 16 * self.dice.usize(..4) };
            let regions = [128, 128 + extra].map(|words| self.region(words, own)).to_vec();
            let words =
                |region: &Region| visit(&region.pattern, &self.contents[region.tensor.index()]);
            let words: Vec<u32> = regions.iter().flat_map(words).collect();
            brought.push(if rearranges { visit(&read, &words) } else { words });
            feed.fills.push(Fill { step, regions });
        }
        (feed, brought)
    }

    /// Each core copies a block out of what its pipes bring in each step.
    fn stage(&mut self, is_output: bool) {
        self.crossed ^= self.one_in(30);
        let rings = Rings {
            column: 4 * MESSAGE,
            row: 4 * MESSAGE,
            crossed: self.crossed,
            layout: Layout::Banked,
            sums: 0,
        };
        let mut stage = Stage::new(format!("stage {}", self.results.len()), rings);
        stage.core_cycles = self.dice.u64(..100_000);
        let columns = if self.one_in(8) { self.dice.u8(1..=self.columns) } else { self.columns };
        let (rows, steps) = (self.dice.u8(1..=6).min(4), [1, 2, 3, 20][self.dice.usize(..10) / 3]);
        let (rearranged, has_rows) = ([self.one_in(16), self.one_in(10)], !self.one_in(3));
        let is_local = !self.one_in(5);
        let take = if self.dice.bool() {
            Pattern::run(0, MESSAGE)
        } else {
            Pattern::run(0, 16).times(8, 32)
        };
        let share = steps * usize::from(rows) * take.words();

        let mut by_row = Vec::new();
        for row in (0..rows).filter(|_| has_rows) {
            let (feed, brought) = self.feed(steps, None, rearranged[1]);
            stage.rows.insert(row, feed);
            by_row.push(brought);
        }
        let (tensor, mut result) = (Id::new(self.contents.len()), Vec::new());
        for column in 0..columns {
            let source = if is_local { column } else { (column + 1) % columns };
            let (feed, by_column) = self.feed(steps, Some(source), rearranged[0]);
            stage.columns.insert(column, feed);
            for (step, from_column) in by_column.iter().enumerate() {
                let pattern = Pattern::run(result.len(), usize::from(rows) * take.words());
                for row in 0..rows {
                    let from_row = by_row.get(usize::from(row)).map_or(&[][..], |all| &all[step]);
                    let held = [from_column, from_row].concat();
                    let start = 16 * self.dice.usize(..=(held.len() - MESSAGE) / 16);
                    result.extend(visit(&take, &held[start..]));
                    let at = |words: usize| FREE + 4 * words as u32;
                    stage.scripts.entry((column, row)).or_default().extend([
                        Step::pass(rings.across(Pipe::Column), at(0), 4 * from_column.len()),
                        Step::pass(
                            rings.across(Pipe::Row),
                            at(from_column.len()),
                            4 * from_row.len(),
                        ),
                        Step::pass(Pipe::Out, at(start), 4 * MESSAGE),
                    ]);
                }
                let takes = (0..rows).map(|row| (row, take.clone())).collect();
                let regions = vec![Region { tensor, pattern }];
                let drain = Drain { step, block_words: MESSAGE, takes, regions };
                stage.drains.entry(column).or_default().push(drain);
            }
        }
        self.buffer(result, is_output.then_some(Role::Output), Home::Temporary);
        self.results.push((tensor, share));
        self.schedule.phases[0].stages.push(stage);
    }
}

/// Notes which mechanisms a schedule uses.
fn note(schedule: &Schedule, seen: &mut BTreeSet<&str>) {
    let has_phase = |test: &dyn Fn(&Phase) -> bool| schedule.phases.iter().any(test);
    let mechanisms = [
        ("barrier", has_phase(&|phase| phase.start == Start::Barrier)),
        ("segment", has_phase(&|phase| phase.start == Start::Segment)),
        ("page", has_phase(&|phase| phase.stages[1..].iter().any(|stage| !stage.pages.is_empty()))),
        ("page area", has_phase(&|phase| phase.tiles.values().any(|areas| !areas.page.is_empty()))),
        ("buffer", schedule.stages().flat_map(Stage::writes).any(|r| schedule.buffers.in_tile(r))),
        ("prefetch", schedule.stages().any(|stage| !stage.prefetches.is_empty())),
        ("reuse", has_phase(&|phase| phase.tasks.iter().any(|task| task.after.is_some()))),
    ];
    seen.extend(
        mechanisms.into_iter().filter(|mechanism| mechanism.1).map(|mechanism| mechanism.0),
    );
}

fn check(seed: u64, programs: &mut Programs, seen: &mut BTreeSet<&str>) {
    let mut generator = Generator::new(seed);
    for left in (0..generator.dice.usize(1..40)).rev() {
        generator.stage(left % 5 == 0);
    }
    let Generator { mut schedule, contents, .. } = generator;
    let homes = schedule.buffers.0.iter().map(|buffer| &buffer.home);
    let bound = homes.zip(&contents).filter(|(home, _)| matches!(home, Home::Slot(_)));
    let slots: Vec<Vec<u8>> = bound.map(|(_, words)| bytes(words)).collect();

    segment::run(&mut schedule, programs).unwrap();
    place::run(&mut schedule, true).unwrap();
    dma::run(&mut schedule).unwrap();
    sync::run(&mut schedule).unwrap();
    assert_eq!(schedule.verify(), Ok(()), "seed {seed}");
    note(&schedule, seen);
    let emitted = emit::run(schedule, programs).unwrap();

    let executable = Executable::new(emitted.artifact).unwrap();
    let mut ddr = Ddr(Vec::new());
    for argument in executable.arguments() {
        ddr.0.push(match argument.buffer {
            Buffer::Slot(0) => slots[0].clone(),
            Buffer::Constants => executable.artifact().constants.clone(),
            _ => vec![0; argument.bytes as usize],
        });
    }
    let options = xdna_sim::Options {
        mode: Mode::Hostile(seed),
        strict: true,
        threads: 1,
        ..Default::default()
    };
    let mut simulator = Simulator::new(options);
    simulator.load_pdi(&executable.pdi(), &mut ddr).unwrap();
    let stream = executable.stream(0, Setup::Pdi, Some(&ddr.addresses()));
    // The second run starts from what the first left.
    for _ in 0..2 {
        ddr.0[1..slots.len()].iter_mut().for_each(|output| output.fill(0));
        let report = simulator
            .run(&stream, &[], &mut ddr)
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        assert!(ddr.0[..slots.len()] == slots && report.warnings.is_empty(), "seed {seed}");
        let reported =
            [0, 1].map(|way| emitted.stages.iter().map(|stage| stage.1[way]).sum::<u64>());
        assert_eq!(reported, [report.ddr_read_bytes, report.ddr_write_bytes], "seed {seed}");
    }
}

/// `XDNA_SEEDS=FIRST..END` tries others.
#[test]
fn random_stages_move_the_right_words_whatever_the_timing() {
    let chosen = std::env::var("XDNA_SEEDS").unwrap_or("0..24".into());
    let (first, end) = chosen.split_once("..").expect("XDNA_SEEDS is FIRST..END");
    let (mut programs, mut seen) = (Programs::new(false).unwrap(), BTreeSet::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check(seed, &mut programs, &mut seen);
    }
    assert_eq!(seen.len(), 7, "the seeds reach only {seen:?}");
}
