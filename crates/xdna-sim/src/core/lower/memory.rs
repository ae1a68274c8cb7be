//! Loads, stores and pointer steps.
//!
//! Memory is touched four stages earlier than on the chip, by every instruction alike. That keeps
//! the order of accesses, and lets most run when they issue.

use xdna_isa::{Addressing, Op, Reg, RegFile};

use super::{Lowering, Run};
use crate::core::kernels::{block_float, control, fifo, memory};
use crate::core::plan::{Turn, Value};
use crate::core::registers::{LINE, Word};
use crate::core::simd::{Kernels, vectorised};

const STAGES_EARLY: u8 = 4;

/// The bytes of a block-float vector in memory, with blocks of 16.
const BLOCKS_OF_16: u8 = 68;

impl Lowering<'_> {
    pub(super) fn memory(&mut self) -> Option<()> {
        let op = self.instr.op();
        if let Some(used) = self.instr.form().memory() {
            let stages = || {
                used.load
                    .into_iter()
                    .chain(used.store)
                    .chain(self.plan.traits.memory.into_iter().flat_map(<[u8; 2]>::from))
            };
            self.plan.traits.memory = stages().min().zip(stages().max());
            if used.store.is_some() {
                self.turn = Turn::Store;
            }
        }
        match op {
            Op::PointerAdd => {
                let pointer = self.read(0);
                self.step(0, pointer, 1);
            }
            Op::LoadTile | Op::StoreTile => {
                self.turn = Turn::Request;
                let ([pointer, offset], immediate) = self.address();
                let run = Run::portable(control::tile_register).immediate(immediate);
                let inputs = [pointer, offset, self.read(0)];
                self.compute(run.variant(op == Op::StoreTile), &inputs, 1);
            }
            Op::Load | Op::LoadWiden | Op::LoadUpshift | Op::LoadUnpack => {
                let loaded = self.load();
                let result = match op {
                    Op::LoadWiden => self.widen(loaded),
                    Op::LoadUpshift => self.upshift(loaded, 1),
                    Op::LoadUnpack => self.unpack(loaded, 1),
                    _ => self.zero_extend(
                        loaded,
                        Word::from(self.attributes.bytes).div_ceil(4),
                        self.words(0),
                    ),
                };
                self.write(0, result);
            }
            Op::Store | Op::StoreNarrow | Op::StoreShiftRound | Op::StorePack => {
                let source = self.read_any(0);
                let value = match op {
                    Op::StoreNarrow => self.narrow(source, 0),
                    Op::StoreShiftRound => self.shift_round(source, 0),
                    Op::StorePack => self.pack(source, 1),
                    _ => source,
                };
                self.store(value);
            }
            Op::LoadGather => {
                let run = Run::portable(memory::gather).immediate(self.attributes.part.into());
                let addresses = self.read(1);
                self.compute(run.variant(self.attributes.bits / 4), &[addresses], 8);
            }
            Op::FifoFill | Op::FifoPop => self.pop(),
            Op::FifoFillExtra => self.approximate(),
            Op::FifoPopExtra => {
                self.approximate();
                let inputs = [self.read(1), self.read(3)];
                let results = self.run(Run::portable(fifo::pop_window), &inputs, [1, 1, LINE]);
                [1, 3, 0]
                    .into_iter()
                    .zip(results)
                    .for_each(|(operand, value)| self.write(operand, value));
            }
            Op::FifoPush | Op::FifoPushConvert | Op::FifoFlush | Op::FifoFlushConvert => {
                self.push()
            }
            _ => return None,
        }
        Some(())
    }

    /// Writes the pointer operand: `from`, moved on by the step operand, if the form has one.
    fn step(&mut self, pointer: usize, from: Value, step: usize) {
        let (run, pieces): (_, &[usize]) = match self.attributes.addressing {
            Some(Addressing::Post2d) => (Run::portable(memory::step_2d), &[0, 1, 2, 3]),
            Some(Addressing::Post3d) => (Run::portable(memory::step_3d), &[0, 1, 2, 3, 5, 6, 7]),
            _ => {
                let terms = [from, self.read(step)];
                return self.write_sum(pointer, terms, self.immediate(step));
            }
        };
        let mut inputs = vec![from];
        inputs.extend(pieces.iter().map(|&piece| self.piece(step, piece)));
        let [moved, inner, outer] = self.run(run, &inputs, [1; 3]);
        self.write(pointer, moved);
        let index = self.instr.reg(step).map_or(0, Reg::index);
        for (count, index) in [(inner, index), (outer, index + 4)] {
            if let Some(counter) = RegFile::Dc.get(index) {
                self.write_implicit(counter, count, 0);
            }
        }
    }

    /// The terms of the address in the last two operands, whose pointer it also steps.
    fn address(&mut self) -> ([Value; 2], u32) {
        let last = self.instr.operands().len() - 1;
        let pointer = self.read(last - 1);
        if self.attributes.addressing != Some(Addressing::Offset) {
            self.step(last - 1, pointer, last);
            return ([pointer, Value::Zero], 0);
        }
        ([pointer, self.read(last)], self.immediate(last))
    }

    fn load(&mut self) -> Value {
        let kernels = match self.attributes.bytes {
            1 => Kernels::portable(memory::load_part::<1>),
            2 => Kernels::portable(memory::load_part::<2>),
            4 => Kernels::portable(memory::load::<4>),
            16 => Kernels::portable(memory::load::<16>),
            32 => vectorised!(memory::load::<32>),
            _ => vectorised!(memory::load::<64>),
        };
        let (address, immediate) = self.address();
        let run = Run::new(kernels).immediate(immediate).variant(self.attributes.signed);
        self.run(run, &address, [Word::from(self.attributes.bytes).div_ceil(4)])[0]
    }

    fn store_stage(&self) -> u8 {
        self.instr
            .form()
            .memory()
            .and_then(|used| used.store)
            .map_or(1, |stage| stage - STAGES_EARLY)
    }

    fn store(&mut self, value: Value) {
        let kernels = match self.attributes.bytes {
            1 => Kernels::portable(memory::store_part::<1>),
            2 => Kernels::portable(memory::store_part::<2>),
            4 => Kernels::portable(memory::store::<4>),
            16 => Kernels::portable(memory::store::<16>),
            32 => vectorised!(memory::store::<32>),
            _ => vectorised!(memory::store::<64>),
        };
        let ([pointer, offset], immediate) = self.address();
        let mut inputs = vec![pointer, offset, value];
        if self.attributes.bytes < 4 {
            let turn = std::mem::replace(&mut self.turn, Turn::Ordinary);
            let load = Run::portable(memory::load_surrounding_word).immediate(immediate);
            inputs.extend(self.run(load, &[pointer, offset], [1]));
            self.turn = turn;
        }
        let run = Run::new(kernels).immediate(immediate).not_before(self.store_stage());
        self.run(run, &inputs, []);
    }

    /// A value of `words`, with zeros after it to fill a register of `wanted` words.
    pub(super) fn zero_extend(&mut self, value: Value, words: Word, wanted: Word) -> Value {
        if words >= wanted {
            return value;
        }
        let word = self.plan.allocate(wanted);
        self.run_into(
            Run::portable(memory::copy).variant(wanted - words),
            &[Value::Zero],
            &[word + words],
        );
        Value::Latch {
            word,
            stage: self.run_into(Run::portable(memory::copy).variant(words), &[value], &[word]),
        }
    }

    fn pop(&mut self) {
        let (first, bytes) =
            if self.instr.op() == Op::FifoPop { (1, self.attributes.bytes) } else { (0, 0) };
        if bytes > 72 {
            return self.unsupported("sparse vectors");
        }
        let run = Run::portable(fifo::fetch)
            .variant(bytes)
            .immediate(self.attributes.addressing.is_some().into());
        let inputs = [self.read(first), self.read(first + 2)];
        let [pointer, position, fetch] = self.run(run, &inputs, [1, 1, fifo::FETCH_WORDS]);
        self.step(first, pointer, first + 3);
        self.write(first + 2, position);
        let inputs = [self.read(first + 1), fetch];
        let [kept, popped] =
            self.run(Run::new(vectorised!(fifo::pop)).variant(bytes), &inputs, [2 * LINE; 2]);
        self.write(first + 1, kept);
        match bytes {
            0 => {}
            64 => self.write(0, popped),
            BLOCKS_OF_16 => {
                let [exponents] = self.run(
                    Run::portable(block_float::double_exponents),
                    &[popped.after(LINE)],
                    [2],
                );
                self.write_pieces(0, &[popped, exponents]);
            }
            _ => self.write_pieces(0, &[popped, popped.after(LINE)]),
        }
    }

    fn push(&mut self) {
        let (first, bytes, [vector, mut exponents]) = match self.instr.op() {
            Op::FifoPush => (1, self.attributes.bytes, [self.read_any(0), self.piece(0, 1)]),
            Op::FifoPushConvert => (1, self.attributes.bytes, self.block_float(0)),
            _ => (0, 0, [Value::Zero; 2]),
        };
        if bytes == BLOCKS_OF_16 {
            [exponents] = self.run(Run::portable(block_float::halve_exponents), &[exponents], [2]);
        }
        let state = [self.read(first), self.read(first + 2)];
        let [pointer, position] =
            self.run(Run::portable(fifo::advance).variant(bytes), &state, [1, 1]);
        self.step(first, pointer, first + 3);
        self.write(first + 2, position);
        let inputs = [state[0], state[1], self.read(first + 1), vector, exponents];
        let [kept] = self.run(
            Run::portable(fifo::push).variant(bytes).not_before(self.store_stage()),
            &inputs,
            [2 * LINE],
        );
        self.write(first + 1, kept);
    }
}
