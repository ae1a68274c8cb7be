//! Everything around the cores: firmware, DMA, locks and switches, and the event loop over them.

mod agenda;
mod batch;
mod ddr;
mod descriptors;
mod dma;
mod explain;
mod firmware;
mod load;
mod lock;
mod machine;
mod memory;
mod pace;
mod pattern;
mod processor;
mod registers;
mod requests;
mod route;
mod stages;
mod stream;
mod unit;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use ddr::Load;
pub(crate) use firmware::Command;
pub(crate) use machine::Machine;
pub(crate) use unit::Unit;
use xdna_array::{Register, Tile, TileKind};

use crate::Options;
use crate::core::Program;

/// The core tiles, in the order of their processors.
fn core_tiles() -> impl Iterator<Item = Tile> {
    Tile::all().filter(|tile| tile.kind() == TileKind::Core)
}

/// The registers of one tile, apart from its channels' and its core's.
struct TileState {
    locks: Vec<lock::Lock>,
    descriptors: Vec<descriptors::Stored>,
    switch: route::Switch,
}

/// The state that lasts from command to command.
pub(crate) struct Array {
    /// The cycle of the event in hand. It can step back a little: see [`batch`].
    now: u64,
    agenda: agenda::Agenda,
    batch: batch::Batch,
    ddr: ddr::Ddr,
    /// By tile.
    memories: Vec<Vec<u8>>,
    tiles: Vec<TileState>,
    /// By unit.
    engines: Vec<dma::Engine>,
    ends: Vec<stream::Ends>,
    /// By core.
    processors: Vec<processor::Processor>,
    /// Registers that only hold their value.
    settings: HashMap<(Tile, Register), u32>,
    /// Counts changes to the switches.
    switch_version: u64,
    /// Senders that wait for a route or an arbiter.
    unrouted: Vec<Unit>,
    /// Room for the words of one burst.
    burst: Vec<pattern::Word>,
    /// Decoded programs, the newest first.
    pub programs: VecDeque<Arc<Program>>,
    crew: batch::Crew,
    pub(crate) stop: Arc<AtomicBool>,
    pub(crate) pdis: load::Pdis,
    /// Whether a fault that the chip would go on past is only a warning.
    pub(crate) keep_going: bool,
}

impl Array {
    pub(crate) fn new(options: &Options, random: &mut fastrand::Rng) -> Self {
        let mut array = Self {
            now: 0,
            agenda: agenda::Agenda::new(),
            batch: batch::Batch::default(),
            ddr: ddr::Ddr::default(),
            memories: Tile::all().map(|tile| vec![0; tile.kind().data_bytes() as usize]).collect(),
            tiles: Vec::new(),
            engines: Vec::new(),
            ends: Vec::new(),
            processors: Vec::new(),
            settings: HashMap::new(),
            switch_version: 0,
            unrouted: Vec::new(),
            burst: Vec::new(),
            programs: VecDeque::new(),
            stop: Arc::default(),
            pdis: load::Pdis::default(),
            keep_going: false,
            crew: batch::Crew::new(options.threads),
        };
        array.scramble(options, random);
        array
    }

    /// Resets the array, and fills its memories with garbage.
    pub(crate) fn scramble(&mut self, options: &Options, random: &mut fastrand::Rng) {
        self.memories.iter_mut().for_each(|memory| random.fill(memory));
        self.restart(options, random);
    }

    /// Resets the array and the path to DDR. Data memory is kept (measured: artlite-project/artlite).
    pub(crate) fn restart(&mut self, options: &Options, random: &mut fastrand::Rng) {
        self.ddr = ddr::Ddr::default();
        self.reset(options, random);
    }

    /// Stops every core and channel, clears the switches, and unsets locks and descriptors.
    fn reset(&mut self, options: &Options, random: &mut fastrand::Rng) {
        let tile = |tile: Tile| TileState {
            locks: vec![Default::default(); tile.kind().locks().into()],
            descriptors: vec![Default::default(); tile.kind().descriptors().into()],
            switch: Default::default(),
        };
        self.tiles = Tile::all().map(tile).collect();
        self.engines = (0..Unit::COUNT).map(|_| Default::default()).collect();
        self.ends = (0..Unit::COUNT).map(|_| Default::default()).collect();
        let processor = |tile| processor::Processor::new(tile, options, random.u64(..));
        self.processors = core_tiles().map(processor).collect();
        (self.agenda, self.batch) = (agenda::Agenda::new(), Default::default());
        self.settings.clear();
        self.pdis.forget_loads();
        self.unrouted.clear();
    }
}
