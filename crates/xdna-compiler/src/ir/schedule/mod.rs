//! The schedule: stages over buffers, and all that the later passes decide about them.
//!
//! | Pass | Adds |
//! |---|---|
//! | `segment` | the phases, each core's last steps, and the pages of script |
//! | `place` | each buffer's home, the memory tiles' areas, prefetches and padding |
//! | `dma` | each phase's locks and tasks |
//! | `sync` | each phase's firmware actions |
//!
//! Sizes and offsets count words.

#[cfg(test)]
mod parse;
mod print;
#[cfg(test)]
mod random;
mod task;
#[cfg(test)]
mod tests;
mod verify;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};
use xdna_array::artifact::State;

use xdna_array::artifact::{self, ChosenRow, Element, Indices, MAX_SLOTS, Role, Slot};
use xdna_graph::{Bytes, DType};

pub(crate) use self::task::{Action, Dma, End, Lock, Task, Time, Transfer};
use crate::core_memory::Pipe;
use crate::error::{Error, Result};
use crate::pattern::Pattern;
use crate::routines::Routine;
use crate::stage::{Inlet, Region, Stage, words};
use crate::work::{Id, Work};

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// What a submission binds.
    pub slots: Vec<Slot>,
    pub buffers: Buffers,
    /// The bytes of [`Home::Packed`].
    pub constants: Vec<u8>,
    pub phases: Vec<Phase>,
    /// What each [`Home::Row`] is.
    pub chosen_rows: Vec<ChosenRow>,
    pub states: Vec<State>,
    /// So many of the first stages copy the states. They share no command with the rest.
    pub state_stages: usize,
}

/// By [`Id`]. One that no region names takes no memory.
#[derive(Debug, Default)]
pub(crate) struct Buffers(pub Vec<Buffer>);

#[derive(Debug)]
pub(crate) struct Buffer {
    pub name: String,
    pub words: usize,
    pub home: Home,
}

/// Where a buffer's words are.
#[derive(Debug, PartialEq)]
pub(crate) enum Home {
    /// In the binding of this slot.
    Slot(u16),
    /// Before `place`: a constant.
    Constant(Bytes),
    /// Before `place`: what stages write for later ones.
    Temporary,
    /// All the constants, as the artifact holds them.
    Packed,
    /// At this offset in the scratch.
    Scratch(usize),
    /// In `table`, further on by as many rows as an input says.
    Row { number: u16, table: Id },
    /// In a memory tile. `locks` numbers the pair of locks that orders its writer and its reader.
    Tile { column: u8, offset: usize, locks: u8 },
}

/// Consecutive stages that overlap freely. The array is idle between two phases.
#[derive(Debug, Default)]
pub(crate) struct Phase {
    pub start: Start,
    /// The cores' program, in the order of its opcodes.
    pub routines: Vec<Routine>,
    pub stages: Vec<Stage>,
    /// By column.
    pub tiles: BTreeMap<u8, Areas>,
    /// The memory tiles' locks that start at some value: column, lock and value.
    pub locks: Vec<(u8, Lock, u8)>,
    /// Each channel runs its own in this order.
    pub tasks: Vec<Task>,
    pub firmware: Vec<Action>,
}

/// What is set up anew for a phase. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Start {
    /// The memory tiles.
    Barrier,
    /// The cores, with another program or other rings.
    Segment,
    /// A job of the driver.
    #[default]
    Command,
}

/// What the pipes take of a memory tile during a phase.
#[derive(Clone, Debug, Default)]
pub(crate) struct Areas {
    /// The slots of the column pipe and of the row pipe.
    pub rings: [Range<usize>; 2],
    /// An equal part for each row's blocks on their way to DDR.
    pub blocks: Range<usize>,
    /// For pages of script, if the row pipe's ring would rearrange them.
    pub page: Range<usize>,
}

/// An input pipe's ring in a memory tile, as [`Inlet::Slots`] describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ring {
    pub write: Pattern,
    pub read: Pattern,
    pub replay: usize,
}

/// The cores that an artifact uses: a rectangle from the south-west corner.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Area {
    pub columns: u8,
    pub rows: u8,
    /// How many rows have a row pipe. That of row `r` enters at column `r`.
    pub row_pipes: u8,
}

impl Schedule {
    /// One phase of all the stages. It takes over the tensors, so that `place` can free each
    /// constant as it packs it.
    pub fn new(work: Work, stages: Vec<Stage>) -> Result<Self> {
        let count = work.inputs.len() + work.outputs.len();
        if count > MAX_SLOTS {
            return Err(Error::TooLarge(format!(
                "the graph has {count} inputs and outputs, and the limit is {MAX_SLOTS}; join some of them"
            )));
        }
        let inputs = work.inputs.iter().map(|&id| (id, Role::Input));
        let bound = inputs.chain(work.outputs.iter().map(|&id| (id, Role::Output)));
        let (mut slots, mut slot_of) = (Vec::new(), BTreeMap::new());
        for (id, role) in bound {
            let tensor = &work[id];
            let (dtype, shape) = match tensor.packing {
                Some(_) => (DType::Int8, vec![tensor.bytes() as u64]),
                None => (tensor.dtype, tensor.shape.iter().map(|&size| size as u64).collect()),
            };
            slot_of.insert(id.index(), slots.len() as u16);
            slots.push(Slot { name: tensor.name.clone(), role, element: element(dtype), shape });
        }
        let state = |(input, output): &(Id, Id)| State {
            input: slot_of[&input.index()],
            output: slot_of[&output.index()],
        };
        let states = work.states.iter().map(state).collect();
        let (mut buffers, mut chosen_rows) = (Buffers::default(), Vec::new());
        for (index, tensor) in work.into_tensors().into_iter().enumerate() {
            let home = match (slot_of.get(&index), &tensor.constant, tensor.row) {
                (Some(&slot), ..) => Home::Slot(slot),
                (_, Some(value), _) => Home::Constant(value.bytes().clone()),
                (.., Some(row)) => {
                    let (slot, first) = (slot_of[&row.input.index()], row.element as u32);
                    let table = slot_of.get(&row.table.index()).copied();
                    chosen_rows.push(ChosenRow {
                        index: Indices { slot, first, count: 1, rows: row.rows as u32 },
                        table: table.map_or(artifact::Buffer::Constants, artifact::Buffer::Slot),
                        step: row.step_bytes as u32,
                        cut: row.cut,
                    });
                    Home::Row { number: (chosen_rows.len() - 1) as u16, table: row.table }
                }
                _ => Home::Temporary,
            };
            buffers.add(&tensor.name, tensor.bytes().div_ceil(4), home);
        }
        let phases = vec![Phase { stages, ..Phase::default() }];
        Ok(Self {
            slots,
            buffers,
            constants: Vec::new(),
            phases,
            chosen_rows,
            states,
            state_stages: 0,
        })
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> + Clone {
        self.phases.iter().flat_map(|phase| &phase.stages)
    }
}

fn element(dtype: DType) -> Element {
    match dtype {
        DType::Bool => Element::Bool,
        DType::Int8 => Element::Int8,
        DType::Int16 => Element::Int16,
        DType::Int32 => Element::Int32,
        DType::Fp8E4M3 => Element::Fp8E4M3,
        DType::Fp8E5M2 => Element::Fp8E5M2,
        DType::Bf16 => Element::Bf16,
        DType::Fp16 => Element::Fp16,
        DType::Fp32 => Element::Fp32,
        DType::Int4 => Element::Int4,
        DType::Int48 => Element::Int48,
        DType::Int64 => Element::Int64,
        DType::Fp64 => Element::Fp64,
    }
}

impl Buffers {
    pub fn add(&mut self, name: &str, words: usize, home: Home) -> Id {
        self.0.push(Buffer { name: name.into(), words, home });
        Id::new(self.0.len() - 1)
    }

    /// Words of DDR that nothing reads. Writing them gives firmware a token to wait for.
    pub fn sink(&mut self, column: u8, words: usize) -> Region {
        let tensor = self.add(&format!("sink of column {column}"), words, Home::Temporary);
        Region { tensor, pattern: Pattern::run(0, words) }
    }

    pub fn in_tile(&self, region: &Region) -> bool {
        matches!(self[region.tensor].home, Home::Tile { .. })
    }

    /// The bytes that a stage reads from DDR, and those that it writes there.
    pub fn ddr_bytes(&self, stage: &Stage) -> [u64; 2] {
        let in_ddr = |region: &&Region| !self.in_tile(region);
        [words(stage.reads().filter(in_ddr)), words(stage.writes().filter(in_ddr))]
            .map(|words| 4 * words as u64)
    }

    /// Roughly how many cycles the array takes over a stage.
    pub fn cycles(&self, stage: &Stage) -> u64 {
        /// Bytes a cycle, through DDR and through one pipe.
        const DDR_RATE: u64 = 28;
        const PIPE_RATE: u64 = 7;
        let fed = stage.feeds().map(|(.., feed)| feed.words());
        let drained = stage.drains.values().map(|list| words(list.iter().flat_map(|d| &d.regions)));
        let busiest = 4 * fed.chain(drained).max().unwrap_or(0) as u64;
        let ddr_bytes: u64 = self.ddr_bytes(stage).iter().sum();
        stage.core_cycles.max(ddr_bytes / DDR_RATE).max(busiest / PIPE_RATE)
    }
}

impl Index<Id> for Buffers {
    type Output = Buffer;

    fn index(&self, id: Id) -> &Buffer {
        &self.0[id.index()]
    }
}

impl IndexMut<Id> for Buffers {
    fn index_mut(&mut self, id: Id) -> &mut Buffer {
        &mut self.0[id.index()]
    }
}

impl Phase {
    /// The ring of the pipe that enters at a column, if any stage uses that.
    pub fn ring(&self, route: Pipe, column: u8) -> Option<Ring> {
        self.stages.iter().find_map(|stage| Ring::of(stage, route, column))
    }
}

impl Ring {
    /// What a stage needs of the pipe that enters at a column.
    pub fn of(stage: &Stage, route: Pipe, column: u8) -> Option<Self> {
        let feeds = if route == Pipe::Column { &stage.columns } else { &stage.rows };
        let message = Self::stream(stage.rings.route_words(route));
        match feeds.get(&column).map(|feed| feed.inlet.clone()) {
            Some(Inlet::Slots { write, read, replay }) => Some(Self { write, read, replay }),
            Some(Inlet::Stream) => Some(message),
            None => (route == Pipe::Row && stage.pages.contains_key(&column)).then_some(message),
        }
    }

    /// The ring that passes messages of so many words as they are.
    pub fn stream(words: usize) -> Self {
        Self { write: Pattern::run(0, words), read: Pattern::run(0, words), replay: 1 }
    }

    pub fn slot_words(&self) -> usize {
        self.write.end().max(self.read.end())
    }
}

impl Area {
    pub fn of<'a>(stages: impl Iterator<Item = &'a Stage> + Clone) -> Self {
        let cores = || stages.clone().flat_map(|stage| stage.scripts.keys());
        let row_pipes =
            stages.clone().flat_map(|stage| stage.rows.keys().chain(stage.pages.keys()));
        Self {
            columns: cores().map(|&(column, _)| column + 1).max().unwrap_or(0),
            rows: cores().map(|&(_, row)| row + 1).max().unwrap_or(0),
            row_pipes: row_pipes.map(|row| row + 1).max().unwrap_or(0),
        }
    }

    pub fn cores(self) -> impl Iterator<Item = (u8, u8)> {
        (0..self.columns).flat_map(move |column| (0..self.rows).map(move |row| (column, row)))
    }
}
