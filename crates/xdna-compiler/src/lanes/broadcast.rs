//! Turning one kind of value into a larger one. A fused loop needs none of this: it reads each kind
//! in its own way.

use xdna_graph::DType;

use super::fuse::Map;
use super::{Arg, Cycles, Expression, Instruction, Kind, Origin, Value, pattern};

impl Expression {
    /// `value` in memory, broadcast to the join of its kind and `kind`.
    pub fn expand(&mut self, value: Value, kind: Kind) -> Value {
        let (dtype, from) = (self.dtype(value), self.kind(value));
        let kind = kind.join(from);
        if let Some(bits) = self.constant_bits(value) {
            let out = self.result(dtype, kind);
            let fill = ("fill_words", Cycles::each(6 * dtype.size() as u64));
            self.call(fill, &[Arg::Write(out), Arg::Words(out)], &[pattern(dtype, bits)]);
            return out;
        }
        if from == kind { value } else { self.copy(value, kind) }
    }

    /// `value` in memory.
    pub(super) fn stored(&mut self, value: Value) -> Value {
        self.expand(value, Kind::Scalar)
    }

    /// An array that gives `value` broadcast to `kind` when it is repeated.
    pub(super) fn periodic(&mut self, value: Value, kind: Kind) -> Value {
        match self.kind(value) {
            Kind::Row => self.expand(value, kind),
            Kind::Scalar if kind != Kind::Scalar && self.constant_bits(value).is_none() => {
                self.copy(value, Kind::Scalar)
            }
            _ => self.stored(value),
        }
    }

    /// A new array of `kind`. A scalar fills all of it, padding included.
    pub(super) fn copy(&mut self, value: Value, kind: Kind) -> Value {
        let out = self.result(self.dtype(value), kind);
        self.push(Instruction::Map(Map::copy(out, value)));
        out
    }

    /// A constant with one element for each index of `kind`, unless they are all the same.
    pub(super) fn table(&mut self, dtype: DType, kind: Kind, bits: &[u32]) -> Value {
        if bits.iter().all(|&element| element == bits[0]) {
            return self.constant(dtype, bits[0]);
        }
        self.varying_table(dtype, kind, bits)
    }

    pub(super) fn varying_table(&mut self, dtype: DType, kind: Kind, bits: &[u32]) -> Value {
        let table = xdna_graph::Value::from_bits(dtype, &[bits.len()], |index| bits[index]);
        self.node(dtype, kind, Origin::Table(table))
    }

    /// The words of one row of a block of `value`'s type.
    pub(super) fn row_words(&self, value: Value) -> u32 {
        (self.pitch() * self.dtype(value).size() / 4) as u32
    }
}
