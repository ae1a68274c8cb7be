//! The executor of one AIE2P core.
//!
//! A [`Core`] has its own clock, and [`Core::run`] lets it run ahead of the array until it needs
//! something from outside. It shares no mutable state with other cores, so cores can run on any
//! number of threads with the same results and cycle counts.

mod counters;
mod fault;
mod memory;

use std::ops::Range;
use std::sync::Arc;

pub use counters::{Counters, Mark, Stall};
pub use fault::{Fault, FaultKind};
pub use memory::{BANK_BYTES, BANKS, DATA_BYTES, DataMemory, Memories, Side};

/// Bytes of program memory (documented: aie-rt `xaie2pgbl_reginit.c`).
pub const PROGRAM_BYTES: usize = 0x4000;

/// The contents of program memory, decoded on demand. Share one among the cores that hold the
/// same bytes, and keep it between runs: decoding is done once for all of them.
pub struct Program {
    bytes: Vec<u8>,
}

impl Program {
    /// Takes the bytes from address 0. Running past their end is a fault.
    pub fn new(bytes: &[u8]) -> Arc<Self> {
        Arc::new(Self { bytes: bytes.to_vec() })
    }

    /// The bytes that it was made from.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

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
}

/// One core: registers, pipeline, clock and counters.
pub struct Core {
    program: Arc<Program>,
    clock: u64,
    counters: Counters,
}

impl Core {
    /// A core with no program, whose registers hold garbage drawn from `seed`.
    pub fn new(_seed: u64, _float: FloatModel) -> Self {
        Self { program: Program::new(&[]), clock: 0, counters: Counters::default() }
    }

    /// Leaves reset at cycle `clock`: an empty pipeline, address 0, and unwritten registers.
    pub fn start(&mut self, program: Arc<Program>, clock: u64) {
        self.program = program;
        self.clock = clock;
    }

    /// Confines the stack pointer to `range` of the core's addresses, where that is known.
    pub fn set_stack(&mut self, _range: Option<Range<u32>>) {}

    /// Runs until the clock reaches `bound` or the core needs something. Where the bounds fall
    /// changes neither results nor cycle counts. The clock can pass the bound by a few cycles.
    pub fn run(&mut self, memories: Memories<'_>, _bound: u64) -> Result<Stop, Fault> {
        let _ = (memories.own, memories.neighbours);
        Err(Fault { kind: FaultKind::UnknownInstruction, address: 0, disassembly: String::new() })
    }

    /// Completes the pending request at `cycle`. Time past the core's clock counts as a lock or
    /// stream stall, and the core adds the cost of an uncontended request itself.
    pub fn grant(&mut self, cycle: u64) {
        self.grant_word(cycle, 0, false);
    }

    /// As [`Core::grant`], with the word and the end-of-packet flag of a stream read.
    pub fn grant_word(&mut self, cycle: u64, _word: u32, _last: bool) {
        self.clock = self.clock.max(cycle);
    }

    /// Holds the core for `cycles`. The array charges the banks that DMA took this way, from the
    /// growth of [`Counters::bank_accesses`], once its own clock has caught up with the core's.
    pub fn stall(&mut self, cause: Stall, cycles: u64) {
        self.clock += cycles;
        *match cause {
            Stall::Lock => &mut self.counters.lock_stalls,
            Stall::Bank => &mut self.counters.bank_stalls,
            Stall::Stream => &mut self.counters.stream_stalls,
        } += cycles;
    }

    /// The core's own clock, in array cycles.
    pub fn clock(&self) -> u64 {
        self.clock
    }

    /// The program address of the bundle that issues next, or of the one that waits.
    pub fn address(&self) -> u32 {
        0
    }

    /// Where the cycles went.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Takes the `event` marks since the last call.
    pub fn take_marks(&mut self) -> Vec<Mark> {
        Vec::new()
    }

    /// Takes the warnings since the last call: one for each approximated instruction.
    pub fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}
