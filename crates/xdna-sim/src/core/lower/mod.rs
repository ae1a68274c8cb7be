//! Turns a decoded bundle into a [`Plan`]: which kernel each instruction runs, on which operands.
//! All timing comes from the instruction table.

mod memory;
mod scalar;
mod vector;

use xdna_isa::{Access, Attributes, Bundle, Instr, Reg};

use super::FaultKind;
use super::machine::{Call, Machine};
use super::plan::{Plan, Read, Task, Turn, Value, Write};
use super::registers::{self, Span, Word};
use super::simd::Kernels;

/// `return_address` is that of the bundle after the delay slots.
pub(super) fn bundle(bundle: &Bundle, return_address: u32) -> Plan {
    let mut plan = Plan::default();
    plan.size = bundle.size() as u16;
    for instr in bundle.instrs() {
        plan.ports.push(instr.ports());
        let attributes = instr.form().attributes();
        let mut lowering =
            Lowering { plan: &mut plan, instr, attributes, turn: Turn::Ordinary, checked: true };
        let done = lowering
            .scalar(return_address)
            .or_else(|| lowering.memory())
            .or_else(|| lowering.vector());
        if done.is_none() {
            plan.faults.push(FaultKind::UnknownInstruction);
        }
    }
    plan
}

/// The lowering of one instruction. Operands are numbered as in its assembly text.
struct Lowering<'a> {
    plan: &'a mut Plan,
    instr: &'a Instr,
    attributes: &'static Attributes,
    turn: Turn,
    /// Whether reads from now on must find a written register. Compilers freely move, spill and
    /// partly overwrite registers that hold nothing.
    checked: bool,
}

/// A kernel with its parameters.
#[derive(Clone, Copy)]
struct Run {
    kernels: Kernels,
    immediate: u32,
    variant: u32,
    earliest: u8,
}

impl Run {
    fn new(kernels: Kernels) -> Self {
        Self { kernels, immediate: 0, variant: 0, earliest: 1 }
    }

    fn portable(kernel: fn(&mut Machine<'_>, &Call)) -> Self {
        Self::new(Kernels::portable(kernel))
    }

    fn immediate(self, immediate: u32) -> Self {
        Self { immediate, ..self }
    }

    fn variant(self, variant: impl Into<u32>) -> Self {
        Self { variant: variant.into(), ..self }
    }

    fn not_before(self, earliest: u8) -> Self {
        Self { earliest, ..self }
    }
}

impl Lowering<'_> {
    fn access(&self, write: bool, wanted: impl Fn(&Access) -> bool) -> Option<Access> {
        self.instr.accesses().find(|access| access.write == write && wanted(access))
    }

    fn read_span(&mut self, access: Access, span: Span) -> Value {
        let (stage, bypass) = (access.timing.stage, access.timing.bypass);
        // An accumulator that a kernel reads last is never copied, which keeps frames small.
        let latch = if span.words == 64 && stage == 4 { 0 } else { self.plan.allocate(span.words) };
        self.plan.reads.push(Read {
            reg: access.reg,
            span,
            stage,
            bypass,
            checked: self.checked,
            last_use: stage,
            latch,
        });
        Value::Read(self.plan.reads.len() - 1)
    }

    /// A piece of a register operand, as [`registers::spans`] numbers them. Zero if there is no such thing.
    fn piece(&mut self, operand: usize, piece: usize) -> Value {
        let access = self.access(false, |access| access.operand == Some(operand as u8));
        let span = access.and_then(|access| registers::spans(access.reg).get(piece).copied());
        access.zip(span).map_or(Value::Zero, |(access, span)| self.read_span(access, span))
    }

    /// A register operand, or zero if the operand is an immediate or is absent.
    fn read(&mut self, operand: usize) -> Value {
        self.piece(operand, 0)
    }

    /// As [`Lowering::read`], for a register that may hold nothing.
    fn read_any(&mut self, operand: usize) -> Value {
        let checked = std::mem::replace(&mut self.checked, false);
        let value = self.read(operand);
        self.checked = checked;
        value
    }

    /// A register that the instruction reads without naming it, or zero if it does not.
    fn implicit(&mut self, reg: Reg) -> Value {
        let access = self.access(false, |access| access.reg == reg);
        access.map_or(Value::Zero, |access| self.read_span(access, registers::spans(reg)[0]))
    }

    /// An immediate operand, or zero if the operand is a register or is absent.
    fn immediate(&self, operand: usize) -> u32 {
        self.instr.imm(operand).unwrap_or(0) as u32
    }

    /// The words in the first piece of a register operand.
    fn words(&self, operand: usize) -> Word {
        self.instr.reg(operand).map_or(0, |reg| registers::spans(reg)[0].words)
    }

    /// Runs a kernel once its inputs are known, and gives its outputs, of the stated counts of words.
    fn run<const N: usize>(
        &mut self,
        run: Run,
        inputs: &[Value],
        output_words: [Word; N],
    ) -> [Value; N] {
        let outputs = output_words.map(|words| self.plan.allocate(words));
        let stage = self.run_into(run, inputs, &outputs);
        outputs.map(|word| Value::Latch { word, stage })
    }

    fn run_into(&mut self, run: Run, inputs: &[Value], outputs: &[Word]) -> u8 {
        let stage =
            inputs.iter().map(|&input| self.plan.stage_of(input)).fold(run.earliest, u8::max);
        inputs.iter().for_each(|&input| self.plan.keep_until(input, stage));
        let Run { kernels, immediate, variant, .. } = run;
        let (inputs, outputs) = (inputs.to_vec(), outputs.to_vec());
        self.plan.tasks.push(Task {
            kernels,
            stage,
            turn: self.turn,
            inputs,
            outputs,
            immediate,
            variant,
        });
        stage
    }

    /// Runs a kernel whose one output goes to operand 0.
    fn compute(&mut self, run: Run, inputs: &[Value], output_words: Word) {
        let [result] = self.run(run, inputs, [output_words]);
        self.write(0, result);
    }

    fn write_access(
        &mut self,
        access: Option<Access>,
        piece: usize,
        terms: [Value; 2],
        immediate: u32,
    ) {
        let Some(Access { reg, timing, .. }) = access else { return };
        let (span, stage) = (registers::spans(reg)[piece], timing.stage);
        terms.iter().for_each(|&term| self.plan.keep_until(term, stage));
        self.plan.writes.push(Write { reg, span, stage, bypass: timing.bypass, terms, immediate });
    }

    fn write_piece(&mut self, operand: usize, piece: usize, terms: [Value; 2], immediate: u32) {
        let access = self.access(true, |access| access.operand == Some(operand as u8));
        self.write_access(access, piece, terms, immediate);
    }

    fn write(&mut self, operand: usize, value: Value) {
        self.write_pieces(operand, &[value]);
    }

    fn write_pieces(&mut self, operand: usize, values: &[Value]) {
        for (piece, &value) in values.iter().enumerate() {
            self.write_piece(operand, piece, [value, Value::Zero], 0);
        }
    }

    fn write_sum(&mut self, operand: usize, terms: [Value; 2], immediate: u32) {
        self.write_piece(operand, 0, terms, immediate);
    }

    fn write_implicit(&mut self, reg: Reg, value: Value, immediate: u32) {
        let access = self.access(true, |access| access.reg == reg && access.operand.is_none());
        self.write_access(access, 0, [value, Value::Zero], immediate);
    }

    fn approximate(&mut self) {
        self.plan.faults.push(FaultKind::Approximated(self.instr.form().mnemonic()));
    }

    fn unsupported(&mut self, what: &'static str) {
        self.plan.faults.push(FaultKind::Unsupported(what));
    }
}
