//! The executor of one AIE2P core.
//!
//! A [`Core`] has its own clock, and [`Core::run`] lets it run ahead of the array until it needs
//! something from outside. It shares no mutable state with other cores, so cores can run on any
//! number of threads with the same results and cycle counts.
//!
//! The pipeline is exposed: each operand is read at its stage and each result lands at its latency,
//! so a reader that comes early gets the old value. [`Bench`] runs one core without an array.

mod bench;
mod counters;
mod fault;
mod kernels;
mod lower;
mod machine;
mod memory;
mod plan;
mod program;
mod registers;
mod run;
mod simd;
mod step;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

pub use bench::Bench;
pub use counters::{Counters, Mark, Stall};
pub use fault::{Fault, FaultKind};
use machine::{Machine, STORAGE_BYTES, Surroundings};
pub use memory::{BANK_BYTES, BANKS, DATA_BYTES, DataMemory, Memories, Side};
pub use program::Program;
use run::Progress;
pub use xdna_isa::PROGRAM_BYTES;
use xdna_isa::Reg;

/// Cycles that a free lock costs (measured: strix-halo-maxx `MACHINE.md`).
const LOCK_CYCLES: u64 = 1;

/// Vector moves are quickest between whole cache lines.
const CACHE_LINE: usize = 64;

/// Behaviours of the floating-point unit that nobody has established on this chip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatModel {
    /// Subnormal operands of the multiplier and the adder count as zero.
    pub flush_inputs: bool,
    /// Subnormal results are kept instead of flushed to zero.
    pub keep_subnormal_results: bool,
    /// A NaN result is the IEEE quiet NaN instead of the one with only its lowest bit set.
    pub quiet_nan: bool,
    /// A sum of negative zeros is -0, as in IEEE 754, instead of +0.
    pub negative_zero: bool,
}

/// Why [`Core::run`] returned. [`Core::clock`] is the cycle at which it happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The clock reached the bound. Call `run` again to go on.
    Bound,
    /// The core executed `done`, and stays so until it is reset.
    Done,
    /// The next cycle touches a neighbour's memory. Call `run` again with [`Memories::all`].
    NeedsNeighbours,
    /// The core waits for [`Core::grant`]; until then `run` returns the same request.
    Request(Request),
}

/// What the cascade carries at once, from one core to its neighbour.
pub type CascadeData = [u32; 16];

/// What a core asks of the array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A negative value waits until the lock holds at least its magnitude, and subtracts that;
    /// any other waits until the lock equals it.
    Acquire {
        /// The tile that has the lock.
        side: Side,
        /// The lock's number in that tile, below 16.
        lock: u8,
        /// The operand of the instruction.
        value: i32,
    },
    /// Adds the value to the lock.
    Release {
        /// The tile that has the lock.
        side: Side,
        /// The lock's number in that tile, below 16.
        lock: u8,
        /// The operand of the instruction.
        value: i32,
    },
    /// Takes a word from the core's input stream. Grant it with [`Core::grant_word`].
    StreamRead,
    /// Puts a word on the core's output stream.
    StreamWrite {
        /// The data.
        word: u32,
        /// Whether it ends a packet.
        last: bool,
    },
    /// Takes 512 bits from the cascade. Grant it with [`Core::grant_cascade`].
    CascadeRead,
    /// Puts [`Core::cascade_output`] on the cascade.
    CascadeWrite,
    /// Reads a register of the core's tile. Grant it with [`Core::grant_word`].
    TileRead {
        /// The register's offset in the tile.
        offset: u32,
    },
    /// Writes a register of the core's tile.
    TileWrite {
        /// The register's offset in the tile.
        offset: u32,
        /// The data.
        word: u32,
    },
}

impl Request {
    /// A cycle can make one request of each of these kinds.
    fn grant_bit(self) -> u8 {
        match self {
            Request::Acquire { .. } | Request::Release { .. } => 1,
            Request::StreamRead | Request::TileRead { .. } => 2,
            Request::StreamWrite { .. } | Request::TileWrite { .. } | Request::CascadeWrite => 4,
            Request::CascadeRead => 8,
        }
    }
}

/// One core: registers, pipeline, clock and counters.
pub struct Core {
    program: Arc<Program>,
    /// Registers and latches, from `first_byte` on.
    storage: Vec<u8>,
    first_byte: usize,
    surroundings: Surroundings,
    progress: Progress,
    request: Option<Request>,
    id: u32,
    garbage: fastrand::Rng,
}

impl Core {
    /// A core with no program, whose registers hold garbage drawn from `seed`.
    pub fn new(seed: u64, float: FloatModel) -> Self {
        let storage = vec![0; STORAGE_BYTES + CACHE_LINE];
        Self {
            program: Program::new(&[]),
            first_byte: storage.as_ptr().addr().wrapping_neg() % CACHE_LINE,
            storage,
            surroundings: Surroundings { float, ..Surroundings::default() },
            progress: Progress::default(),
            request: None,
            id: 0,
            garbage: fastrand::Rng::with_seed(seed),
        }
    }

    /// Leaves reset at cycle `clock`: an empty pipeline, address 0, and unwritten registers.
    pub fn start(&mut self, program: Arc<Program>, clock: u64) {
        self.program = program;
        (self.request, self.surroundings.branch, self.surroundings.granted) = (None, None, 0);
        let progress = &mut self.progress;
        (progress.step, progress.clock, progress.written, progress.loop_setup) =
            (None, clock, 0, None);
        progress.stack = None;
        progress.warned.clear();
        self.surroundings.overlooked.places.clear();
        let registers = &mut self.storage[self.first_byte..][..4 * usize::from(registers::LATCHES)];
        self.garbage.fill(registers);
        let words = registers.as_chunks_mut().0;
        for (word, bytes) in (0..).zip(words.iter_mut()) {
            *bytes = (u32::from_le_bytes(*bytes) & registers::kept_bits(word)).to_le_bytes();
        }
        for (word, value) in registers::reset_values() {
            words[usize::from(word)] = value.to_le_bytes();
        }
        self.set_register(Reg::CORE_ID, &self.id.to_le_bytes());
    }

    /// Says where the core is, for its `core_id` register, from the next [`Core::start`] on.
    pub fn set_position(&mut self, column: u8, row: u8) {
        self.id = u32::from(column) << 16 | u32::from(row);
    }

    /// Makes a fault of what is otherwise a warning (an approximated instruction, rounding in a mode that
    /// was never set), and of what vendor-built programs do freely: any other mode that was never set,
    /// a memory access near a lock request, a hardware loop of under three bundles, and a shared port that
    /// is only llvm-aie's margin.
    pub fn set_strict(&mut self, strict: bool) {
        self.progress.strict = strict;
    }

    /// Goes on past the faults that the chip goes on past. [`Core::take_overlooked`] gives them.
    pub fn keep_going(&mut self, enabled: bool) {
        self.surroundings.overlooked.enabled = enabled;
    }

    /// Takes the faults that it has gone on past since the last call. Each kind is given once for
    /// each program address after each start.
    pub fn take_overlooked(&mut self) -> Vec<Fault> {
        let faults = self.surroundings.overlooked.untaken.drain(..);
        faults.map(|(kind, address)| self.program.fault(kind, address)).collect()
    }

    /// From the lowest to the highest value that `sp` has held since the core started. The stack grows
    /// upwards, so these are the addresses that it has used.
    pub fn stack(&self) -> Range<u32> {
        self.progress.stack.map_or(0..0, |(low, high)| low..high)
    }

    /// Runs until the clock reaches `bound` or the core needs something. Where the bounds fall
    /// changes neither results nor cycle counts. The clock can pass the bound by a few cycles.
    pub fn run(&mut self, memories: Memories<'_>, bound: u64) -> Result<Stop, Fault> {
        if let Some(request) = self.request {
            return Ok(Stop::Request(request));
        }
        let storage = self.storage[self.first_byte..]
            .first_chunk_mut()
            .expect("storage has room to be aligned");
        let mut machine = Machine {
            storage,
            memories,
            surroundings: &mut self.surroundings,
            bank_loads: 0,
            trap: None,
        };
        let stop = run::run(&mut machine, &self.program, &mut self.progress, bound)?;
        if let Stop::Request(request) = stop {
            self.request = Some(request);
        }
        Ok(stop)
    }

    /// Completes the pending request at `cycle`. Time past the core's clock counts as a lock or
    /// stream stall, and the core adds the cost of an uncontended request itself.
    pub fn grant(&mut self, cycle: u64) {
        self.grant_word(cycle, 0, false);
    }

    /// As [`Core::grant`], with the word and the end-of-packet flag of a stream read, or the
    /// word of a register.
    pub fn grant_word(&mut self, cycle: u64, word: u32, last: bool) {
        let Some(request) = self.request.take() else { return };
        self.surroundings.granted |= request.grant_bit();
        let waited = cycle.saturating_sub(self.progress.clock);
        match request {
            Request::Acquire { .. } | Request::Release { .. } => {
                self.stall(Stall::Lock, waited + LOCK_CYCLES)
            }
            _ => self.stall(Stall::Stream, waited),
        }
        if matches!(request, Request::StreamRead | Request::TileRead { .. }) {
            self.surroundings.received = (word, last);
        }
    }

    /// As [`Core::grant`], with the data of a cascade read.
    pub fn grant_cascade(&mut self, cycle: u64, data: CascadeData) {
        self.surroundings.cascade_input = data;
        self.grant(cycle);
    }

    /// The data of the pending cascade write.
    pub fn cascade_output(&self) -> CascadeData {
        self.surroundings.cascade_output
    }

    /// Holds the core for `cycles`. The array charges the banks that DMA took this way, from the
    /// growth of [`Counters::bank_accesses`], once its own clock has caught up with the core's.
    pub fn stall(&mut self, cause: Stall, cycles: u64) {
        self.progress.clock += cycles;
        let counters = &mut self.progress.counters;
        *match cause {
            Stall::Lock => &mut counters.lock_stalls,
            Stall::Bank => &mut counters.bank_stalls,
            Stall::Stream => &mut counters.stream_stalls,
        } += cycles;
    }

    /// The core's own clock, in array cycles.
    pub fn clock(&self) -> u64 {
        self.progress.clock
    }

    /// The program address of the bundle that issues next, or of the one that waits.
    pub fn address(&self) -> u32 {
        self.progress.step.map_or(0, |id| self.program.step(id).address)
    }

    /// The contents of a register, lowest byte first. Writes in flight are not in it yet.
    pub fn register(&self, reg: Reg) -> Vec<u8> {
        let storage = &self.storage[self.first_byte..];
        registers::spans(reg).into_iter().flat_map(|span| &storage[span.bytes()]).copied().collect()
    }

    /// Writes a register, lowest byte first, with zeros after the end of `bytes`.
    pub fn set_register(&mut self, reg: Reg, bytes: &[u8]) {
        let mut bytes = bytes.iter().copied();
        for span in registers::spans(reg) {
            self.storage[self.first_byte..][span.bytes()].fill_with(|| bytes.next().unwrap_or(0));
            self.progress.written |= span.tracking_bits();
        }
    }

    /// Where the cycles went.
    pub fn counters(&self) -> &Counters {
        &self.progress.counters
    }

    /// Takes the `event` marks since the last call. At most 2^20 are kept.
    pub fn take_marks(&mut self) -> Vec<Mark> {
        std::mem::take(&mut self.progress.marks)
    }

    /// Takes the warnings since the last call. Each kind is given once after each start.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.progress.warnings.drain(..).map(|warning| warning.to_string()).collect()
    }
}
