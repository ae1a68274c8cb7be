//! Vector and accumulator instructions, and the conversions that loads and stores share with them.

use xdna_isa::{Op, Reg, RegFile};

use super::{Lowering, Run};
use crate::core::kernels::{block_float, control, convert, float, integer, lanes, mode, permute};
use crate::core::plan::{Turn, Value};
use crate::core::registers::{LINE, Word, spans};
use crate::core::simd::{vectorised, with_pair_products};

const ACCUMULATOR: Word = 4 * LINE;

impl Lowering<'_> {
    pub(super) fn vector(&mut self) -> Option<()> {
        let op = self.instr.op();
        match op {
            _ if self.attributes.cascade.is_some() => {
                self.unsupported("cascade reads that r31 directs")
            }
            Op::CascadeRead => {
                self.turn = Turn::Request;
                let enabled = self.implicit(Reg::CR_SCD_EN);
                self.compute(
                    Run::portable(control::cascade_read).variant(self.attributes.part),
                    &[enabled],
                    ACCUMULATOR,
                );
            }
            Op::CascadeWrite => {
                self.turn = Turn::Request;
                let inputs = [self.implicit(Reg::CR_MCD_EN), self.read(0)];
                self.run(Run::portable(control::cascade_write), &inputs, []);
            }
            Op::VMove | Op::AccMove => self.vector_move(),
            Op::AccClear => self.write(0, Value::Zero),
            Op::ToBlockFloat => {
                let pieces = self.block_float(1);
                self.write_pieces(0, &pieces);
            }
            Op::Widen | Op::Narrow | Op::Upshift | Op::ShiftRound | Op::VPack | Op::VUnpack => {
                let source = self.read(1);
                let result = match op {
                    Op::Widen => self.widen(source),
                    Op::Narrow => self.narrow(source, 1),
                    Op::Upshift => self.upshift(source, 2),
                    Op::ShiftRound => self.shift_round(source, 1),
                    Op::VPack => self.pack(source, 2),
                    _ => self.unpack(source, 2),
                };
                self.write(0, result);
            }
            Op::VFloor => {
                let inputs = [self.read(1), self.read(self.instr.operands().len() - 1)];
                self.compute(
                    Run::new(vectorised!(convert::floor)).immediate(self.immediate(2)),
                    &inputs,
                    LINE,
                );
            }
            Op::VExp2 | Op::VTanh => {
                self.approximate();
                let source = self.read(1);
                self.compute(
                    Run::portable(convert::non_linear).variant(op == Op::VTanh),
                    &[source],
                    LINE / 2,
                );
            }
            _ => return self.lanes().or_else(|| self.accumulate()).or_else(|| self.permute()),
        }
        Some(())
    }

    fn vector_move(&mut self) {
        self.checked = false;
        let pieces = self.instr.reg(0).map_or(0, |reg| spans(reg).len());
        let mut values: Vec<_> = (0..pieces).map(|piece| self.piece(1, piece)).collect();
        values[0] = self.zero_extend(values[0], self.words(1), self.words(0));
        self.write_pieces(0, &values);
    }

    fn lanes(&mut self) -> Option<()> {
        let op = self.instr.op();
        let (kernels, variant) = lanes::kernel(op, self.attributes)?;
        let run = Run::new(kernels).variant(variant);
        let (result, mask) = match op {
            Op::VAnd | Op::VOr | Op::VAdd | Op::VSub | Op::VAddSub => (Some(0), None),
            Op::VSelect => {
                self.checked = false;
                (Some(0), None)
            }
            Op::VEqZero | Op::VLt | Op::VGe => (None, Some(0)),
            _ => (Some(0), Some(1)),
        };
        let a = if result.and(mask).is_some() { 2 } else { 1 };
        let inputs = if op == Op::VAbsGtZero {
            [self.read(a), Value::Zero, self.read(a + 1)]
        } else {
            [self.read(a), self.read(a + 1), self.read(a + 2)]
        };
        let outputs = self.run(run, &inputs, [LINE, 2]);
        for (operand, value) in [result, mask].into_iter().zip(outputs) {
            operand.into_iter().for_each(|operand| self.write(operand, value));
        }
        Some(())
    }

    fn permute(&mut self) -> Option<()> {
        let op = self.instr.op();
        let bytes = self.attributes.bits / 8;
        // The lanes that these leave alone, or do not select, often hold nothing.
        self.checked = matches!(op, Op::VBroadcast | Op::VBroadcastShuffle);
        let run = match op {
            Op::VBroadcast | Op::VExtractBroadcast => Run::new(permute::broadcast(bytes)),
            Op::VBroadcastShuffle | Op::VExtractBroadcastShuffle => {
                let mode = self.instr.operands().len() - 1;
                let inputs = [self.read(1), if mode == 3 { self.read(2) } else { Value::Zero }];
                let [repeated] = self.run(Run::new(permute::broadcast(bytes)), &inputs, [LINE]);
                // The second vector of the shuffle is zero (AIE2).
                let inputs = [repeated, Value::Zero, self.read(mode)];
                self.compute(Run::new(permute::SHUFFLE), &inputs, LINE);
                return Some(());
            }
            Op::VExtract => Run::portable(permute::extract),
            Op::VInsert => Run::portable(permute::insert),
            Op::VPushHigh => Run::portable(permute::push_high),
            Op::VPushLow => Run::portable(permute::push_low),
            Op::VShift => Run::new(vectorised!(permute::shift)),
            Op::VShiftAlign => Run::portable(permute::shift_align),
            Op::VShuffle => Run::new(permute::SHUFFLE),
            _ => return None,
        };
        let mut inputs = Vec::new();
        for operand in 1..self.instr.operands().len() {
            inputs.push(self.read(operand));
            self.checked = self.words(operand + 1) < LINE;
        }
        self.compute(run.variant(bytes).immediate(self.immediate(2)), &inputs, LINE);
        if self.instr.reg(0).is_some_and(|reg| reg.file() == RegFile::Ex) {
            let inputs = [self.piece(1, 1), self.piece(2, 1), inputs[2]];
            let [exponents] = self.run(Run::portable(permute::shuffle_exponents), &inputs, [2]);
            self.write_piece(0, 1, [exponents, Value::Zero], 0);
        }
        Some(())
    }

    fn accumulate(&mut self) -> Option<()> {
        use mode::{
            FIRST, NEGATE_FIRST, NEGATE_PRODUCT, NEGATE_SECOND, PRODUCT, SECOND, WIDE_X, WIDE_Y,
        };
        let (mut variant, negation) = match self.instr.op() {
            Op::AccMul => (PRODUCT, 0),
            Op::AccNegMul => (PRODUCT, NEGATE_PRODUCT),
            Op::AccMac => (FIRST | PRODUCT, 0),
            Op::AccMsc => (FIRST | PRODUCT, NEGATE_PRODUCT),
            Op::AccAddMac => (FIRST | SECOND | PRODUCT, 0),
            Op::AccAddMsc => (FIRST | SECOND | PRODUCT, NEGATE_PRODUCT),
            Op::AccAdd => (FIRST | SECOND, 0),
            Op::AccSub => (FIRST | SECOND, NEGATE_SECOND),
            Op::AccNeg => (FIRST, NEGATE_FIRST),
            _ => return None,
        };
        let last = self.instr.operands().len() - 1;
        let mut inputs = [Value::Zero; 7];
        for (bit, operand) in [(FIRST, 1), (SECOND, 2)] {
            if variant & bit != 0 {
                inputs[operand + 1] = self.read(operand);
            }
        }
        inputs[4] = self.read(last);
        let kernels = if variant & PRODUCT == 0 {
            if self.attributes.float { vectorised!(float::add) } else { vectorised!(integer::add) }
        } else {
            self.plan.traits.multiplies = true;
            for (input, wide) in [WIDE_X, WIDE_Y].into_iter().enumerate() {
                let operand = last - 2 + input;
                (inputs[input], inputs[5 + input]) = (self.read(operand), self.piece(operand, 1));
                variant |= if self.words(operand) > LINE { wide } else { 0 };
            }
            match (self.instr.reg(last - 1)?.file(), self.attributes.float) {
                (RegFile::X | RegFile::Y, false) => with_pair_products!(integer::multiply),
                (RegFile::X | RegFile::Y, true) => vectorised!(float::multiply),
                (RegFile::Ex | RegFile::Ey, _) => with_pair_products!(block_float::multiply),
                _ => {
                    self.unsupported("sparse vectors");
                    return Some(());
                }
            }
        };
        self.compute(Run::new(kernels).variant(variant).immediate(negation), &inputs, ACCUMULATOR);
        Some(())
    }

    /// To the accumulator of operand 0.
    pub(super) fn widen(&mut self, source: Value) -> Value {
        let words = self.words(0);
        let kernels = if words == LINE {
            vectorised!(convert::widen::<16>)
        } else {
            vectorised!(convert::widen::<32>)
        };
        self.run(Run::new(kernels), &[source], [words])[0]
    }

    pub(super) fn narrow(&mut self, source: Value, accumulator: usize) -> Value {
        let half = self.words(accumulator) == LINE;
        let kernels = if half {
            vectorised!(convert::narrow::<16>)
        } else {
            vectorised!(convert::narrow::<32>)
        };
        let inputs = [source, self.implicit(Reg::CR_RND)];
        self.run(Run::new(kernels), &inputs, [LINE])[0]
    }

    /// To the accumulator of operand 0. The sign operand follows the shift.
    pub(super) fn upshift(&mut self, source: Value, shift: usize) -> Value {
        let kernels = match self.words(0) {
            16 => vectorised!(convert::upshift::<16, 8>),
            32 => vectorised!(convert::upshift::<32, 16>),
            _ => vectorised!(convert::upshift::<64, 32>),
        };
        let [mode, saturation] = [Reg::CR_UPS_MODE, Reg::CR_SAT].map(|reg| self.implicit(reg));
        let inputs = [source, self.read(shift), self.read(shift + 1), mode, saturation];
        self.run(Run::new(kernels).variant(self.attributes.factor), &inputs, [self.words(0)])[0]
    }

    /// The shift and sign operands follow the accumulator.
    pub(super) fn shift_round(&mut self, source: Value, accumulator: usize) -> Value {
        let kernels = match self.words(accumulator) {
            16 => vectorised!(convert::shift_round::<16, 8>),
            32 => vectorised!(convert::shift_round::<32, 16>),
            _ => vectorised!(convert::shift_round::<64, 32>),
        };
        let mut inputs = vec![source, self.read(accumulator + 1), self.read(accumulator + 2)];
        inputs.extend([Reg::CR_SRS_MODE, Reg::CR_SAT, Reg::CR_RND].map(|reg| self.implicit(reg)));
        self.run(Run::new(kernels).variant(self.attributes.factor), &inputs, [2 * LINE])[0]
    }

    pub(super) fn pack(&mut self, source: Value, sign: usize) -> Value {
        let inputs =
            [source, self.read(sign), self.implicit(Reg::CR_PACK_SIZE), self.implicit(Reg::CR_SAT)];
        self.run(Run::new(vectorised!(convert::pack)), &inputs, [LINE])[0]
    }

    pub(super) fn unpack(&mut self, source: Value, sign: usize) -> Value {
        let inputs = [source, self.read(sign), self.implicit(Reg::CR_UNPACK_SIZE)];
        self.run(Run::new(vectorised!(convert::unpack)), &inputs, [2 * LINE])[0]
    }

    /// The mantissas and exponents of an accumulator, or of a vector with smaller blocks.
    pub(super) fn block_float(&mut self, operand: usize) -> [Value; 2] {
        let run = match self.words(operand) {
            ACCUMULATOR => Run::new(vectorised!(block_float::from_accumulator)),
            _ => Run::portable(block_float::regroup),
        };
        let inputs = [self.read(operand), self.implicit(Reg::CR_RND), self.piece(operand, 1)];
        self.run(run.variant(self.attributes.block), &inputs, [LINE, 2])
    }
}
