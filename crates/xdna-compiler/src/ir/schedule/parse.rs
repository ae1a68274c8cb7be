//! Reads what `print.rs` writes. The text has no contents for constants, and none for generated
//! routines, so each constant gets bytes of its own and each unknown routine does nothing.

use std::fmt::Display;
use std::ops::Range;

use xdna_array::artifact::{self, Element, Role, Slot};
use xdna_array::{CORE_ROWS, Iteration};

use super::{
    Action, Areas, Buffer, Buffers, Dma, End, Home, Lock, Phase, Schedule, Start, Task, Time,
    Transfer,
};
use crate::core_memory::{Layout, Pipe, Rings};
use crate::ir::text::{Cursor, Parsed};
use crate::pattern::Pattern;
use crate::routines::Routine;
use crate::script::{Call, Step};
use crate::stage::{Drain, Feed, Fill, Inlet, Prefetch, Region, Stage};
use crate::work::Id;

const INPUTS: [Pipe; 2] = [Pipe::Column, Pipe::Row];

impl Schedule {
    pub fn parse(text: &str) -> Parsed<Self> {
        let (text, mut schedule) = (&mut Cursor::new(text), Self::default());
        while text.eat("slot") {
            let role = named(text, [Role::Input, Role::Output], |role| format!("{role:?}"))?;
            let name = text.string()?;
            let element = named(text, Element::ALL, |element| format!("{element:?}"))?;
            schedule.slots.push(Slot { name, role, element, shape: text.list(Cursor::value)? });
        }
        while text.eat("buffer") {
            buffer(text, &mut schedule.buffers)?;
        }
        while !text.is_at_end() {
            schedule.phases.push(phase(text)?);
        }
        let packed = schedule.buffers.0.iter().find(|buffer| buffer.home == Home::Packed);
        schedule.constants = vec![0; packed.map_or(0, |buffer| 4 * buffer.words)];
        Ok(schedule)
    }
}

/// Whichever of `choices` has the next token as its name.
fn named<T>(
    text: &mut Cursor,
    choices: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> String,
) -> Parsed<T> {
    let found = choices.into_iter().find(|choice| text.eat(&name(choice)));
    found.ok_or_else(|| text.expected("a known name"))
}

fn one_of<T: Display>(text: &mut Cursor, choices: impl IntoIterator<Item = T>) -> Parsed<T> {
    named(text, choices, T::to_string)
}

/// The value after some tokens.
fn after<T: std::str::FromStr>(text: &mut Cursor, tokens: &str) -> Parsed<T> {
    text.expect(tokens)?;
    text.value()
}

/// Two numbers in one token.
fn pair(text: &mut Cursor, separator: &str) -> Parsed<(usize, usize)> {
    let numbers = text.peek().split_once(separator);
    let numbers = numbers.and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
    let numbers = numbers.ok_or_else(|| text.expected(format_args!("`A{separator}B`")))?;
    text.token();
    Ok(numbers)
}

fn range(text: &mut Cursor, name: &str) -> Parsed<Range<usize>> {
    text.expect(name)?;
    pair(text, "..").map(|(start, end)| start..end)
}

fn id(text: &mut Cursor) -> Parsed<Id> {
    after(text, "%").map(Id::new)
}

fn pattern(text: &mut Cursor) -> Parsed<Pattern> {
    Ok(Pattern { offset: after(text, "@")?, dims: text.list(|text| pair(text, "x"))? })
}

fn region(text: &mut Cursor) -> Parsed<Region> {
    Ok(Region { tensor: id(text)?, pattern: pattern(text)? })
}

fn routine(text: &mut Cursor) -> Parsed<Routine> {
    let name = text.token();
    Ok(Routine::find(name).unwrap_or_else(|| Routine::declared(name)))
}

fn buffer(text: &mut Cursor, buffers: &mut Buffers) -> Parsed<()> {
    let (id, name, words): (Id, _, usize) = (id(text)?, text.string()?, text.value()?);
    let kinds = ["slot", "constant", "temporary", "packed", "scratch", "tile"];
    let home = match one_of(text, kinds)? {
        "slot" => Home::Slot(text.value()?),
        "constant" => Home::Constant((id.index() as u32).to_le_bytes().repeat(words).into()),
        "temporary" => Home::Temporary,
        "packed" => Home::Packed,
        "row" => {
            let number = text.value()?;
            text.expect("of %")?;
            Home::Row { number, table: Id::new(text.value()?) }
        }
        "scratch" => Home::Scratch(text.value()?),
        _ => Home::Tile {
            column: text.value()?,
            offset: after(text, "at")?,
            locks: after(text, "locks")?,
        },
    };
    while buffers.0.len() <= id.index() {
        buffers.add("", 0, Home::Temporary);
    }
    buffers[id] = Buffer { name, words, home };
    Ok(())
}

fn phase(text: &mut Cursor) -> Parsed<Phase> {
    text.expect("phase")?;
    let start = one_of(text, [Start::Barrier, Start::Segment, Start::Command])?;
    let mut phase = Phase { start, routines: text.list(routine)?, ..Phase::default() };
    while text.eat("tile") {
        let (column, blocks, page) = (text.value()?, range(text, "blocks")?, range(text, "page")?);
        let rings = [range(text, "column")?, range(text, "row")?];
        phase.tiles.insert(column, Areas { rings, blocks, page });
    }
    while text.eat("stage") {
        phase.stages.push(stage(text)?);
    }
    while text.eat("lock") {
        phase.locks.push((text.value()?, lock(text)?, after(text, "=")?));
    }
    while text.eat("task") {
        text.expect(&format!("{} =", phase.tasks.len()))?;
        phase.tasks.push(task(text)?);
    }
    while let Ok(verb) = one_of(text, ["write", "push", "wait"]) {
        let task = text.value()?;
        phase.firmware.push(match verb {
            "write" => {
                text.expect("to")?;
                Action::Write { task, descriptors: text.list(Cursor::value)? }
            }
            "push" => {
                Action::Push { task, descriptor: after(text, "from")?, token: text.eat("token") }
            }
            _ => Action::Wait { task },
        });
    }
    Ok(phase)
}

fn stage(text: &mut Cursor) -> Parsed<Stage> {
    let name = text.string()?;
    let (column, row, crossed) = (after(text, "rings")?, text.value()?, text.eat("crossed"));
    let is_named = |layout: &Layout| layout.keyword().is_some_and(|word| text.eat(word));
    let layout = Layout::ALL.into_iter().find(is_named).unwrap_or(Layout::Banked);
    let sums = if text.eat("sums") { text.value()? } else { 0 };
    let rings = Rings { column, row, crossed, layout, sums };
    let mut stage = Stage::new(name, rings);
    (stage.core_cycles, stage.macs) = (after(text, "cycles")?, after(text, "macs")?);
    while text.eat("page") {
        stage.pages.insert(text.value()?, region(text)?);
    }
    while text.eat("prefetch") {
        let column = text.value()?;
        stage
            .prefetches
            .insert(column, Prefetch { buffer: id(text)?, regions: text.list(region)? });
    }
    while text.eat("feed") {
        let is_row = one_of(text, INPUTS)? == Pipe::Row;
        if is_row { &mut stage.rows } else { &mut stage.columns }
            .insert(text.value()?, feed(text)?);
    }
    while text.eat("drain") {
        let (column, step, block_words) =
            (text.value()?, after(text, "step")?, after(text, "block")?);
        let takes = text.list(|text| Ok((text.value()?, pattern(text)?)))?;
        text.expect("to")?;
        let drain = Drain { step, block_words, takes, regions: text.list(region)? };
        stage.drains.entry(column).or_default().push(drain);
    }
    while text.eat("script") {
        let cores = text.list(|text| Ok((text.value()?, after(text, ":")?)))?;
        let steps = body(text)?;
        stage.scripts.extend(cores.into_iter().map(|core| (core, steps.clone())));
    }
    Ok(stage)
}

fn feed(text: &mut Cursor) -> Parsed<Feed> {
    let mut feed = Feed { inlet: Inlet::Stream, fills: Vec::new() };
    if text.eat("slots") {
        feed.inlet =
            Inlet::Slots { write: pattern(text)?, read: pattern(text)?, replay: after(text, "x")? };
    }
    while text.eat("fill") {
        feed.fills.push(Fill { step: text.value()?, regions: text.list(region)? });
    }
    Ok(feed)
}

fn body(text: &mut Cursor) -> Parsed<Vec<Step>> {
    text.expect("{")?;
    let mut steps = Vec::new();
    while !text.eat("}") {
        steps.push(match one_of(text, ["skip", "repeat", "@"])? {
            "skip" => Step::skip(one_of(text, Pipe::ALL)?, text.value()?),
            "repeat" => Step::Repeat(text.value()?, body(text)?),
            _ => {
                let (routine, args) = (routine(text)?, text.list(Cursor::value)?);
                routine.check(&args)?;
                Step::Call(Call { routine, args })
            }
        });
    }
    Ok(steps)
}

fn lock(text: &mut Cursor) -> Parsed<Lock> {
    let of_rings = INPUTS.into_iter().flat_map(|route| [Lock::Empty(route), Lock::Full(route)]);
    let of_rows = (0..CORE_ROWS).flat_map(|row| [Lock::Free(row), Lock::Blocks(row)]);
    let of_buffers = (0..Lock::PAIRS).flat_map(|pair| [Lock::Stored(pair), Lock::Ready(pair)]);
    one_of(text, of_rings.chain(of_rows).chain([Lock::Page]).chain(of_buffers))
}

fn task(text: &mut Cursor) -> Parsed<Task> {
    let inlets = INPUTS
        .into_iter()
        .flat_map(|route| [Dma::Receive, Dma::Send, Dma::Read].map(|dma| dma(route)));
    let channels = inlets.chain((0..CORE_ROWS).map(Dma::Join)).chain([Dma::Take, Dma::Write]);
    let (column, dma, stage) = (text.value()?, one_of(text, channels)?, after(text, "stage")?);
    let runs = if text.eat("forever") { None } else { Some(after(text, "runs")?) };
    let before = text.eat("after").then(|| text.value()).transpose()?;
    let end = if !text.eat("ends") {
        End::Phase
    } else if text.eat("at") {
        End::At(Time { stage: text.value()?, tick: after(text, ":")? })
    } else {
        End::With(after(text, "with")?)
    };
    let mut transfers = Vec::new();
    while text.eat("move") {
        transfers.push(transfer(text)?);
    }
    Ok(Task { column, dma, stage, transfers, runs, after: before, end })
}

fn transfer(text: &mut Cursor) -> Parsed<Transfer> {
    let buffer = match one_of(text, ["slot", "constants", "scratch", "tile"])? {
        "slot" => Some(artifact::Buffer::Slot(text.value()?)),
        "constants" => Some(artifact::Buffer::Constants),
        "row" => Some(artifact::Buffer::Row(text.value()?)),
        "scratch" => Some(artifact::Buffer::Scratch),
        _ => None,
    };
    let mut transfer = Transfer { buffer, ..Transfer::new(pattern(text)?) };
    if text.eat("iterate") {
        let ((wrap, step), current) = (pair(text, "x")?, after(text, "from")?);
        transfer.iteration = Iteration { step: step as u32, wrap: wrap as u32, current };
    }
    for (verb, request) in [("acquire", &mut transfer.acquire), ("release", &mut transfer.release)]
    {
        if text.eat(verb) {
            *request = Some((lock(text)?, text.value()?));
        }
    }
    Ok(transfer)
}
