//! Tests of the core, on programs assembled from text.

mod block_float;
mod convert;
mod faults;
mod float;
mod forms;
mod integer;
mod memory;
mod pipeline;
mod scalar;
mod speed;
mod vector;

use std::fmt::Debug;

use bytemuck::Pod;
use xdna_isa::{Form, Instr, Operand, OperandKind, Reg};

use super::simd::Level;
use super::{Bench, FaultKind, FloatModel, Program, Stop};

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

/// A bench for each family of host vector instructions, all of which must give the same bits.
fn benches(source: &str, float: FloatModel) -> impl Iterator<Item = Bench> + use<> {
    let bytes = assemble(source);
    Level::available().map(move |level| Bench::with(Program::for_level(&bytes, level), 0, float))
}

/// What a program leaves in a register, under every family of host vector instructions.
#[track_caller]
fn result<T: Pod + PartialEq + Debug>(
    source: &str,
    set_up: impl Fn(Bench) -> Bench,
    name: &str,
) -> T {
    let results: Vec<T> = benches(source, FloatModel::default())
        .map(|bench| set_up(bench).finish().get(name))
        .collect();
    assert!(results.iter().all(|result| *result == results[0]), "{source}: {results:?}");
    results[0]
}

fn random_bytes<T: Pod>(random: &mut fastrand::Rng) -> T {
    let mut value = T::zeroed();
    random.fill(bytemuck::bytes_of_mut(&mut value));
    value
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
