//! Scalar, branch, lock and stream instructions.

use xdna_isa::{Op, Reg};

use super::{Lowering, Run};
use crate::core::FaultKind;
use crate::core::kernels::{control, scalar};
use crate::core::plan::{Turn, Value};
use crate::core::registers::spans;

impl Lowering<'_> {
    pub(super) fn scalar(&mut self, return_address: u32) -> Option<()> {
        let op = self.instr.op();
        match op {
            Op::Nop => {}
            Op::Move | Op::AddNoCarry => {
                self.checked = op == Op::AddNoCarry;
                let terms = [self.read(1), self.read(2)];
                self.write_sum(0, terms, self.immediate(1).wrapping_add(self.immediate(2)));
            }
            Op::Add => self.with_carry(Run::portable(scalar::add_with_carry::<false, false>)),
            Op::AddCarry => self.with_carry(Run::portable(scalar::add_with_carry::<false, true>)),
            Op::Sub => self.with_carry(Run::portable(scalar::add_with_carry::<true, false>)),
            Op::SubBorrow => self.with_carry(Run::portable(scalar::add_with_carry::<true, true>)),
            Op::Abs => self.with_carry(Run::portable(scalar::absolute)),
            Op::DivStep => {
                let inputs = [self.read(1), self.read(2), self.read(3)];
                let [remainder, quotient] =
                    self.run(Run::portable(scalar::division_step), &inputs, [1, 1]);
                self.write(0, remainder);
                self.write(1, quotient);
            }
            Op::Inverse | Op::InverseSqrt | Op::Sqrt => self.non_linear(),
            Op::ReadCounter => {
                self.plan.traits.reads_clock = true;
                self.compute(Run::portable(scalar::read_clock), &[], 2);
            }
            Op::Acquire | Op::Release => self.lock(),
            Op::Done => self.plan.traits.halts = true,
            Op::Event => self.plan.traits.event = Some(self.immediate(0) as u8),
            Op::EventWarning => self.plan.faults.push(FaultKind::WarningEvent),
            Op::EventError => self.plan.faults.push(FaultKind::ErrorEvent),
            Op::StreamRead | Op::StreamWrite | Op::PacketHeader | Op::ControlPacketHeader => {
                self.stream()
            }
            _ if op.is_branch() => self.branch(return_address),
            _ => {
                let kernels = scalar::simple(op, self.attributes)?;
                // One side of a selection is often a value that the other path never made.
                self.checked = !matches!(op, Op::SelectZero | Op::SelectNonZero);
                let inputs = [self.read(1), self.read(2), self.read(3)];
                self.compute(Run::new(kernels), &inputs, 1);
            }
        }
        Some(())
    }

    fn with_carry(&mut self, run: Run) {
        let inputs = [self.read(1), self.read(2), self.implicit(Reg::SR_CARRY)];
        let [result, carry] = self.run(run.immediate(self.immediate(2)), &inputs, [1, 1]);
        self.write(0, result);
        self.write_implicit(Reg::SR_CARRY, carry, 0);
    }

    fn non_linear(&mut self) {
        self.approximate();
        let (fixed_in, fixed_out) = (self.attributes.fixed_in, self.attributes.fixed_out);
        let function = match self.instr.op() {
            Op::Inverse => scalar::INVERT,
            Op::Sqrt => scalar::ROOT,
            _ => scalar::INVERT | scalar::ROOT,
        };
        let variant = function
            | (scalar::FIXED_IN * u32::from(fixed_in))
            | (scalar::FIXED_OUT * u32::from(fixed_out));
        let argument = 1 + usize::from(fixed_out);
        let inputs = [
            self.read(argument),
            self.read(argument + 1),
            if fixed_out { self.read(1) } else { Value::Zero },
        ];
        self.compute(Run::portable(scalar::non_linear).variant(variant), &inputs, 1);
    }

    fn branch(&mut self, return_address: u32) {
        self.plan.traits.branches = true;
        let op = self.instr.op();
        let target = self.instr.operands().len() - 1;
        let test = if target == 0 { Value::Zero } else { self.read(target - 1) };
        let if_zero = !matches!(op, Op::JumpNonZero | Op::JumpNonZeroDecrement);
        let run =
            Run::portable(if if_zero { control::branch::<true> } else { control::branch::<false> });
        let inputs = [test, self.read(target)];
        self.run(run.immediate(self.immediate(target)), &inputs, []);
        self.write_implicit(Reg::LR, Value::Zero, return_address);
        if op == Op::JumpNonZeroDecrement {
            self.write_sum(0, [test, Value::Zero], u32::MAX);
        }
    }

    fn lock(&mut self) {
        self.turn = Turn::Request;
        let acquires = self.instr.op() == Op::Acquire;
        (self.plan.traits.acquires, self.plan.traits.releases) = (acquires, !acquires);
        let run =
            Run::portable(if acquires { control::lock::<true> } else { control::lock::<false> });
        let inputs = [self.read(0), self.read(1), self.read(2)];
        self.run(
            run.immediate(self.immediate(0)).variant(self.instr.operands().len() == 2),
            &inputs,
            [],
        );
    }

    fn stream(&mut self) {
        self.turn = Turn::Request;
        if self.attributes.non_blocking {
            // It waits like the blocking form, so it always succeeds.
            self.approximate();
        }
        let (word, operands) = match self.instr.op() {
            Op::StreamRead => {
                let [word, status] = self.run(Run::portable(control::stream_read), &[], [1, 1]);
                self.write(0, word);
                return self.write_implicit(Reg::SR_SS0, status, 0);
            }
            Op::PacketHeader => {
                let core = self.instr.accesses().next().map_or(Value::Zero, |access| {
                    self.read_span(
                        xdna_isa::Access { reg: Reg::CORE_ID, ..access },
                        spans(Reg::CORE_ID)[0],
                    )
                });
                let inputs = [self.read(0), core];
                (
                    self.run(
                        Run::portable(control::packet_header).immediate(self.immediate(1)),
                        &inputs,
                        [1],
                    )[0],
                    2,
                )
            }
            Op::ControlPacketHeader => {
                let fields = self.immediate(2) << 22 | self.immediate(1) << 20;
                let inputs = [self.read(0), self.read(3)];
                (
                    self.run(
                        Run::portable(control::control_packet_header).immediate(fields),
                        &inputs,
                        [1],
                    )[0],
                    4,
                )
            }
            _ => (self.read(0), 1),
        };
        let inputs = [word, self.read(operands)];
        let [status] = self.run(
            Run::portable(control::stream_write).variant(self.attributes.last),
            &inputs,
            [1],
        );
        self.write_implicit(Reg::SR_MS0, status, 0);
    }
}
