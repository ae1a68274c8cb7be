//! Turning one kind of value into a larger one.

use xdna_graph::DType;

use super::{Arg, Expression, Instruction, Kind, Origin, Value, element_mask, pattern};

impl Expression {
    /// `value` in memory, broadcast to the join of its kind and `kind`.
    pub fn expand(&mut self, value: Value, kind: Kind) -> Value {
        let (dtype, from) = (self.dtype(value), self.kind(value));
        let kind = kind.join(from);
        if let Some(bits) = self.constant_bits(value) {
            let out = self.result(dtype, kind);
            self.call("fill_words", &[Arg::Write(out), Arg::Words(out)], &[pattern(dtype, bits)]);
            return out;
        }
        match from {
            _ if from == kind => value,
            Kind::Column => self.repeat(value, kind),
            _ => self.spread(value, kind),
        }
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
                self.spread(value, Kind::Scalar)
            }
            _ => self.stored(value),
        }
    }

    pub(super) fn repeat(&mut self, value: Value, kind: Kind) -> Value {
        let out = self.result(self.dtype(value), kind);
        self.instructions.push(copy(out, value));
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

    /// Fills each row of a block with its element of `value`, or a whole array with a scalar.
    fn spread(&mut self, value: Value, kind: Kind) -> Value {
        let dtype = self.dtype(value);
        let out = self.result(dtype, kind);
        let [rows, row] = match self.kind(value) {
            Kind::Row => [Arg::PerRow(1), Arg::Word(self.row_words(value))],
            _ => [Arg::Word(1), Arg::Words(out)],
        };
        let element = [8 * dtype.size() as u32, element_mask(dtype), pattern(dtype, 1)];
        let arrays = [Arg::Write(out), Arg::Held(value, 0), rows, row];
        self.call("spread_rows", &arrays, &element);
        out
    }
}

/// Fills `out` with as many copies of `from` as it takes.
pub(super) fn copy(out: Value, from: Value) -> Instruction {
    let args = vec![Arg::Write(out), Arg::Read(from), Arg::Words(out), Arg::Words(from)];
    Instruction { routine: "repeat_words", args }
}
