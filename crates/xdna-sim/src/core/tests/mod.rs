//! Tests of the core, on programs assembled from text.

mod faults;
mod forms;
mod pipeline;
mod speed;

use bytemuck::Pod;
use xdna_isa::{Form, Instr, Operand, OperandKind, Reg};

use super::{Bench, FaultKind, Stop};

/// An instruction of a form, with the first register of each class and the immediate nearest to zero.
pub(super) fn sample(form: Form) -> Instr {
    let operands: Vec<Operand> = (form.operands().iter())
        .map(|spec| match spec.kind {
            OperandKind::Reg(class) => class.regs().next().unwrap().into(),
            OperandKind::Imm(range) => 0.clamp(range.min, range.max).into(),
        })
        .collect();
    Instr::new(form, &operands).unwrap()
}

/// Assembles bundles that are separated by `|` or by lines, where `wait N` is that many empty ones,
/// and ends them with `done`.
fn assemble(source: &str) -> Vec<u8> {
    let expand = |line: &str| match line.trim().strip_prefix("wait ") {
        Some(count) => "nop\n".repeat(count.parse().unwrap()),
        None => format!("{line}\n"),
    };
    let text: String = source.split(['|', '\n']).chain(["done"]).map(expand).collect();
    xdna_isa::assemble(&text).unwrap().bytes
}

fn bench(source: &str) -> Bench {
    Bench::new(&assemble(source))
}

/// Typed access to a bench's registers, by name.
trait Registers: Sized {
    fn set<T: Pod>(self, name: &str, value: T) -> Self;
    fn get<T: Pod>(&self, name: &str) -> T;
    /// Runs to `done`.
    fn finish(self) -> Self;
    fn fault(self) -> FaultKind;
}

impl Registers for Bench {
    fn set<T: Pod>(mut self, name: &str, value: T) -> Self {
        self.core.set_register(Reg::named(name).unwrap(), bytemuck::bytes_of(&value));
        self
    }

    fn get<T: Pod>(&self, name: &str) -> T {
        bytemuck::pod_read_unaligned(
            &self.core.register(Reg::named(name).unwrap())[..size_of::<T>()],
        )
    }

    #[track_caller]
    fn finish(mut self) -> Self {
        assert_eq!(self.run(1 << 32), Ok(Stop::Done));
        self
    }

    #[track_caller]
    fn fault(mut self) -> FaultKind {
        self.run(10_000).unwrap_err().kind
    }
}
