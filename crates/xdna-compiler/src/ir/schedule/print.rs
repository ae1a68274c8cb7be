//! The schedule as text.
//!
//! `%3@64[16x1, 4x128]` is a region of buffer 3: from word 64, runs of 16 words, 4 of them, 128 words
//! apart. `2:1` is the core in column 2 and row 1.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter, Result};

use xdna_array::{Iteration, artifact};

use super::{Action, Areas, Buffer, Dma, End, Home, Lock, Phase, Schedule, Start, Task, Transfer};
use crate::core_memory::{Pipe, Rings};
use crate::ir::print::list;
use crate::pattern::Pattern;
use crate::script::Step;
use crate::stage::{Drain, Inlet, Region, Stage};

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter) -> Result {
        for artifact::Slot { name, role, element, shape } in &self.slots {
            writeln!(f, "slot {role:?} {name:?} {element:?} {shape:?}")?;
        }
        let regions = self.stages().flat_map(|stage| stage.reads().chain(stage.writes()));
        for id in regions.map(|region| region.tensor).collect::<BTreeSet<_>>() {
            let Buffer { name, words, home } = &self.buffers[id];
            writeln!(f, "buffer %{} {name:?} {words} {home}", id.index())?;
        }
        self.phases.iter().try_for_each(|phase| phase.fmt(f))
    }
}

impl Display for Home {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Slot(slot) => write!(f, "slot {slot}"),
            Self::Constant(_) => f.write_str("constant"),
            Self::Temporary => f.write_str("temporary"),
            Self::Packed => f.write_str("packed"),
            Self::Scratch(offset) => write!(f, "scratch {offset}"),
            Self::Row { number, table } => write!(f, "row {number} of %{}", table.index()),
            Self::Tile { column, offset, locks } => {
                write!(f, "tile {column} at {offset} locks {locks}")
            }
        }
    }
}

impl Display for Start {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Self::Barrier => "barrier",
            Self::Segment => "segment",
            Self::Command => "command",
        })
    }
}

impl Display for Phase {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "phase {} {}", self.start, list(&self.routines))?;
        for (column, Areas { rings: [column_ring, row_ring], blocks, page }) in &self.tiles {
            let rings = format_args!("column {column_ring:?} row {row_ring:?}");
            writeln!(f, "  tile {column} blocks {blocks:?} page {page:?} {rings}")?;
        }
        self.stages.iter().try_for_each(|stage| stage.fmt(f))?;
        for (column, lock, value) in &self.locks {
            writeln!(f, "  lock {column} {lock} = {value}")?;
        }
        for (number, task) in self.tasks.iter().enumerate() {
            write!(f, "  task {number} = {task}")?;
        }
        for action in &self.firmware {
            let Task { column, dma, stage, .. } = self.tasks[action.task()];
            writeln!(f, "  {:<24} // {column} {dma} stage {stage}", action.to_string())?;
        }
        Ok(())
    }
}

impl Display for Stage {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { name, core_cycles, macs, .. } = self;
        let Rings { column, row, crossed, layout, sums } = &self.rings;
        let sums = if *sums > 0 { format!(" sums {sums}") } else { String::new() };
        let layout = layout.keyword().map_or(String::new(), |word| format!(" {word}"));
        let crossed = if *crossed { " crossed" } else { "" };
        writeln!(
            f,
            "  stage {name:?} rings {column} {row}{crossed}{layout}{sums} cycles {core_cycles} macs {macs}"
        )?;
        for (row, page) in &self.pages {
            writeln!(f, "    page {row} {page}")?;
        }
        for (column, prefetch) in &self.prefetches {
            writeln!(
                f,
                "    prefetch {column} %{} {}",
                prefetch.buffer.index(),
                list(&prefetch.regions)
            )?;
        }
        for (route, line, feed) in self.feeds() {
            write!(f, "    feed {route} {line}")?;
            match &feed.inlet {
                Inlet::Stream => writeln!(f)?,
                Inlet::Slots { write, read, replay } => {
                    writeln!(f, " slots {write} {read} x {replay}")?
                }
            }
            for fill in &feed.fills {
                writeln!(f, "      fill {} {}", fill.step, list(&fill.regions))?;
            }
        }
        for (column, drains) in &self.drains {
            for Drain { step, block_words, takes, regions } in drains {
                let takes = list(takes.iter().map(|(row, take)| format!("{row}{take}")));
                writeln!(
                    f,
                    "    drain {column} step {step} block {block_words} {takes} to {}",
                    list(regions)
                )?;
            }
        }
        let mut scripts: Vec<(&Vec<Step>, Vec<String>)> = Vec::new();
        for ((column, row), steps) in &self.scripts {
            let core = format!("{column}:{row}");
            match scripts.iter_mut().find(|script| script.0 == steps) {
                Some((_, cores)) => cores.push(core),
                None => scripts.push((steps, vec![core])),
            }
        }
        for (steps, cores) in scripts {
            write!(f, "    script {}", list(&cores))?;
            body(f, steps, 4)?;
        }
        Ok(())
    }
}

fn body(f: &mut Formatter, steps: &[Step], indent: usize) -> Result {
    writeln!(f, " {{")?;
    for step in steps {
        write!(f, "{:indent$}  ", "")?;
        match (step, step.as_pass()) {
            (_, Some((pipe, 0, bytes))) => writeln!(f, "skip {pipe} {bytes}")?,
            (Step::Call(call), _) => writeln!(f, "@{} {:?}", call.routine, call.args)?,
            (Step::Repeat(runs, steps), _) => {
                write!(f, "repeat {runs}")?;
                body(f, steps, indent + 2)?;
            }
        }
    }
    writeln!(f, "{:indent$}}}", "")
}

impl Display for Pipe {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Self::Column => "column",
            Self::Row => "row",
            Self::Out => "out",
        })
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let dims = self.dims.iter().map(|(count, step)| format!("{count}x{step}"));
        write!(f, "@{}{}", self.offset, list(dims))
    }
}

impl Display for Region {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "%{}{}", self.tensor.index(), self.pattern)
    }
}

impl Display for Dma {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Receive(route) => write!(f, "receive.{route}"),
            Self::Send(route) => write!(f, "send.{route}"),
            Self::Read(route) => write!(f, "read.{route}"),
            Self::Join(row) => write!(f, "join.{row}"),
            Self::Take => f.write_str("take"),
            Self::Write => f.write_str("write"),
        }
    }
}

impl Display for Lock {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Empty(route) => write!(f, "empty.{route}"),
            Self::Full(route) => write!(f, "full.{route}"),
            Self::Free(row) => write!(f, "free.{row}"),
            Self::Blocks(row) => write!(f, "blocks.{row}"),
            Self::Page => f.write_str("page"),
            Self::Stored(pair) => write!(f, "stored.{pair}"),
            Self::Ready(pair) => write!(f, "ready.{pair}"),
        }
    }
}

impl Display for Task {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{} {} stage {}", self.column, self.dma, self.stage)?;
        match self.runs {
            Some(runs) => write!(f, " runs {runs}")?,
            None => f.write_str(" forever")?,
        }
        if let Some(task) = self.after {
            write!(f, " after {task}")?;
        }
        match self.end {
            End::At(time) => writeln!(f, " ends at {}:{}", time.stage, time.tick)?,
            End::With(task) => writeln!(f, " ends with {task}")?,
            End::Phase => writeln!(f)?,
        }
        self.transfers.iter().try_for_each(|transfer| writeln!(f, "    move {transfer}"))
    }
}

impl Display for Transfer {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self.buffer {
            Some(artifact::Buffer::Slot(slot)) => write!(f, "slot {slot}")?,
            Some(artifact::Buffer::Constants) => f.write_str("constants")?,
            Some(artifact::Buffer::Row(number)) => write!(f, "row {number}")?,
            Some(artifact::Buffer::Scratch) => f.write_str("scratch")?,
            None => f.write_str("tile")?,
        }
        self.pattern.fmt(f)?;
        if let Iteration { step, wrap: wrap @ 2.., current } = self.iteration {
            write!(f, " iterate {wrap}x{step} from {current}")?;
        }
        for (verb, request) in [("acquire", self.acquire), ("release", self.release)] {
            if let Some((lock, count)) = request {
                write!(f, " {verb} {lock} {count}")?;
            }
        }
        Ok(())
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Write { task, descriptors } => write!(f, "write {task} to {descriptors:?}"),
            Self::Push { task, descriptor, token } => {
                write!(f, "push {task} from {descriptor}{}", if *token { " token" } else { "" })
            }
            Self::Wait { task } => write!(f, "wait {task}"),
        }
    }
}
