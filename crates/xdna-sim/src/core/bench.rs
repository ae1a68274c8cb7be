//! One core on its own, for testing and timing a program without an array around it.

use std::collections::VecDeque;
use std::sync::Arc;

use xdna_isa::Reg;

use super::machine::FIRST_ADDRESS;
use super::{
    CascadeData, Core, DATA_BYTES, DataMemory, Fault, FloatModel, Memories, Program, Request, Side,
    Stop,
};

const LOCKS: usize = 64;

/// A strict core with four data memories and their locks. Registers and memory start as garbage,
/// and locks at zero. Addresses and lock ids are the core's: its own memory is at 0x70000, and its
/// own locks start at 48.
///
/// ```
/// use xdna_sim::core::{Bench, Stop};
///
/// let program = xdna_isa::assemble("movxm p0, #0x70000\n mova r0, #7\n st r0, [p0, #0]\n done")?;
/// let mut bench = Bench::new(&program.bytes);
/// assert_eq!(bench.run(1_000)?, Stop::Done);
/// assert_eq!(bench.memory(0x70000, 4), 7u32.to_le_bytes());
/// assert_eq!(bench.core.counters().cycles(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[non_exhaustive]
pub struct Bench {
    /// The core, for its counters, marks, registers and settings.
    pub core: Core,
    /// The value of each lock.
    pub locks: [i32; LOCKS],
    /// Words for the core to read from its stream.
    pub stream_in: VecDeque<u32>,
    /// The words that it has written to its stream, and whether each ends a packet.
    pub stream_out: Vec<(u32, bool)>,
    /// What the core has written to the cascade, which leads back to its own input.
    pub cascade: VecDeque<CascadeData>,
    memories: Vec<DataMemory>,
}

impl Bench {
    /// Loads a program, which starts at address 0.
    pub fn new(program: &[u8]) -> Self {
        Self::with(Program::new(program), 0, FloatModel::default())
    }

    /// As [`Bench::new`], with a seed for the garbage and a choice of floating-point behaviour.
    pub fn with(program: Arc<Program>, seed: u64, float: FloatModel) -> Self {
        let mut core = Core::new(seed, float);
        core.set_strict(true);
        core.start(program, 0);
        let mut memories = vec![[0; DATA_BYTES]; Side::ALL.len()];
        fastrand::Rng::with_seed(!seed).fill(memories.as_flattened_mut());
        Self {
            core,
            locks: [0; LOCKS],
            stream_in: VecDeque::new(),
            stream_out: Vec::new(),
            cascade: VecDeque::new(),
            memories,
        }
    }

    /// The bytes at an address.
    ///
    /// # Panics
    /// If they are not all from 0x40000 to 0x7ffff.
    pub fn memory(&self, address: u32, length: usize) -> &[u8] {
        &self.memories.as_flattened()[address.wrapping_sub(FIRST_ADDRESS) as usize..][..length]
    }

    /// Writes bytes at an address.
    ///
    /// # Panics
    /// As [`Bench::memory`].
    pub fn set_memory(&mut self, address: u32, bytes: &[u8]) {
        self.memories.as_flattened_mut()[address.wrapping_sub(FIRST_ADDRESS) as usize..]
            [..bytes.len()]
            .copy_from_slice(bytes);
    }

    /// Runs for at most about `cycles` more. It returns [`Stop::Done`], [`Stop::Bound`], or a request
    /// that the bench cannot meet; change its locks or queues and run again to go on. It has no tile
    /// registers, so answer for those with [`Core::grant_word`].
    pub fn run(&mut self, cycles: u64) -> Result<Stop, Fault> {
        let bound = self.core.clock().saturating_add(cycles);
        loop {
            let [south, west, north, own] = &mut self.memories[..] else {
                unreachable!("there is a memory for each side")
            };
            match self
                .core
                .run(Memories::all(own, [Some(south), Some(west), Some(north)]), bound)?
            {
                Stop::Request(request) if self.meet(request) => {}
                stop => return Ok(stop),
            }
        }
    }

    /// As [`Bench::run`], giving `log` a line for each bundle: the cycle, the address, the text, and the
    /// registers of `watched` as the bundle finds them.
    pub fn trace(
        &mut self,
        cycles: u64,
        watched: &[Reg],
        mut log: impl FnMut(String),
    ) -> Result<Stop, Fault> {
        let bound = self.core.clock().saturating_add(cycles);
        while self.core.clock() < bound {
            let address = self.core.address();
            let mut line = format!(
                "{:8} {address:#06x}  {}",
                self.core.clock(),
                self.core.program.text(address)
            );
            for &reg in watched {
                let bytes = self.core.register(reg);
                let words: Vec<_> = bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&word| format!("{:08x}", u32::from_le_bytes(word)))
                    .collect();
                line += &format!("  | {reg} = {}", words.join(" "));
            }
            log(line);
            match self.run(1)? {
                Stop::Bound => {}
                stop => return Ok(stop),
            }
        }
        Ok(Stop::Bound)
    }

    fn meet(&mut self, request: Request) -> bool {
        let id =
            |side: Side, lock: u8| side as usize * (LOCKS / Side::ALL.len()) + usize::from(lock);
        let mut word = 0;
        match request {
            Request::Acquire { side, lock, value } => {
                let lock = &mut self.locks[id(side, lock)];
                match value {
                    ..0 if lock.saturating_add(value) >= 0 => *lock += value,
                    _ if *lock == value => {}
                    _ => return false,
                }
            }
            Request::Release { side, lock, value } => {
                self.locks[id(side, lock)] = self.locks[id(side, lock)].saturating_add(value);
            }
            Request::StreamRead => match self.stream_in.pop_front() {
                Some(next) => word = next,
                None => return false,
            },
            Request::StreamWrite { word, last } => self.stream_out.push((word, last)),
            Request::CascadeRead => {
                let data = self.cascade.pop_front();
                return data.map(|data| self.core.grant_cascade(self.core.clock(), data)).is_some();
            }
            Request::CascadeWrite => self.cascade.push_back(self.core.cascade_output()),
            Request::TileRead { .. } | Request::TileWrite { .. } => return false,
        }
        self.core.grant_word(self.core.clock(), word, false);
        true
    }
}
