//! Sums and maxima: along rows or down columns.
//!
//! A reduction [lifts](Expression::lift) its elements to a state type, joins the states, and
//! [finishes](Expression::finish). The order of a sum depends only on the columns.

use xdna_graph::DType::{self, Bf16, Fp16, Fp32, Int8, Int16, Int32};
use xdna_graph::{NanMode, Op};

use super::compare::key_type;
use super::{Arg, Expression, Kind, Origin, VECTOR_BYTES, Value, pattern, sign_bit};

const VECTOR_WORDS: u32 = VECTOR_BYTES as u32 / 4;

/// How a REDUCE or a pool joins its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reduction {
    dtype: DType,
    /// `None` for a sum.
    maximum: Option<NanMode>,
    input_zp: i32,
    output_zp: i32,
}

impl Reduction {
    /// `None` if `op` reduces nothing, or not this type.
    pub fn of(op: &Op, dtype: DType) -> Option<Self> {
        let (maximum, input_zp, output_zp) = match *op {
            Op::ReduceSum { .. } if dtype != Int8 => (None, 0, 0),
            Op::AvgPool2d { input_zp, output_zp, .. } if dtype != Int32 => {
                (None, input_zp, output_zp)
            }
            Op::ReduceMax { nan, .. } | Op::MaxPool2d { nan, .. } => (Some(nan), 0, 0),
            _ => return None,
        };
        let reduction = Self { dtype, maximum, input_zp, output_zp };
        matches!(dtype, Int8 | Int32 | Bf16 | Fp16 | Fp32).then_some(reduction)
    }

    /// The type of a partial result.
    pub fn state_type(self) -> DType {
        match self.maximum {
            Some(_) => key_type(self.dtype),
            None if self.dtype.is_float() => Fp32,
            None => Int32,
        }
    }

    /// The state of no elements.
    pub fn identity(self) -> u32 {
        match self.maximum {
            Some(_) => sign_bit(self.dtype),
            None => 0,
        }
    }

    /// An element that changes no result, for a pool's padding.
    pub fn padding(self) -> u32 {
        self.dtype.encode(match self.maximum {
            Some(NanMode::Ignore) if self.dtype.is_float() => f64::NAN,
            Some(_) => f64::NEG_INFINITY,
            None => self.input_zp.into(),
        })
    }

    /// The routines that fold vectors, and that collapse each to one lane.
    fn routines(self) -> [&'static str; 2] {
        match (self.maximum, self.state_type()) {
            (None, Fp32) => ["fold_sum_f32", "collapse_sum_f32"],
            (None, _) => ["fold_sum_i32", "collapse_sum_i32"],
            (_, Int8) => ["fold_maximum_i8", "collapse_maximum_i8"],
            (_, Int16) => ["fold_maximum_i16", "collapse_maximum_i16"],
            _ => ["fold_maximum_i32", "collapse_maximum_i32"],
        }
    }
}

impl Expression {
    /// Each element of `x` as a state of its own.
    pub fn lift(&mut self, reduction: Reduction, x: Value) -> Value {
        match reduction.maximum {
            Some(nan) => self.keys(x, nan == NanMode::Propagate),
            None if reduction.dtype == Int8 => self.widen_int8(x, -reduction.input_zp),
            None => self.cast(x, reduction.state_type()),
        }
    }

    /// Joins the valid columns of each row of `states`, to a [`Kind::Row`].
    pub fn across(&mut self, reduction: Reduction, states: Value) -> Value {
        let (dtype, [fold, collapse]) = (reduction.state_type(), reduction.routines());
        let states = self.expand(states, Kind::Block);
        let (row_words, valid_bytes) = (self.row_words(states), self.columns * dtype.size());
        let bytes = valid_bytes.next_multiple_of(VECTOR_BYTES) as u32;
        if bytes > valid_bytes as u32 {
            let last = Arg::Padding(states, bytes - VECTOR_BYTES as u32);
            let identity = pattern(dtype, reduction.identity());
            let words = [row_words, bytes - valid_bytes as u32, identity];
            self.call("pad_rows", &[last, Arg::PerRow(1)], &words);
        }
        // A fold takes at least one step, so only a longer row can start from its own first vector.
        let (start, start_stride, skipped) = if bytes > VECTOR_BYTES as u32 {
            (states, row_words, VECTOR_BYTES as u32)
        } else {
            let identity = self.constant(dtype, reduction.identity());
            (self.stored(identity), 0, 0)
        };
        let work = self.node(dtype, Kind::Block, Origin::Workspace);
        let (from, words) = (Arg::Held(states, skipped), Arg::PerRow(VECTOR_WORDS));
        let steps =
            [start_stride, row_words, (bytes - skipped) / VECTOR_BYTES as u32, VECTOR_WORDS];
        self.call(fold, &[Arg::Write(work), Arg::Held(start, 0), from, words], &steps);
        let out = self.result(dtype, Kind::Row);
        let passes = (VECTOR_BYTES / dtype.size()).ilog2();
        let arrays = [Arg::Write(out), Arg::Held(work, 0), Arg::PerRow(1)];
        self.call(collapse, &arrays, &[passes]);
        out
    }

    /// Joins the rows of `states` to `start` one by one, so the result does not depend on where
    /// blocks end. `start` is a constant or a [`Kind::Column`], and so is the result.
    pub fn down(&mut self, reduction: Reduction, start: Value, states: Value) -> Value {
        let (start, states) = (self.expand(start, Kind::Column), self.expand(states, Kind::Block));
        let out = self.result(reduction.state_type(), Kind::Column);
        let stride = Arg::Word(VECTOR_WORDS);
        let arrays = [Arg::Write(out), Arg::Read(start), Arg::Held(states, 0), Arg::Words(out)];
        let args = [&arrays[..], &[stride, stride, Arg::PerRow(1)]].concat();
        let [fold, _] = reduction.routines();
        self.call(fold, &args, &[self.row_words(states)]);
        out
    }

    /// The result of a REDUCE or a MAX_POOL2D, from its final state.
    pub fn finish(&mut self, reduction: Reduction, state: Value) -> Value {
        match reduction.maximum {
            Some(_) => self.of_keys(state, reduction.dtype),
            None => self.cast(state, reduction.dtype),
        }
    }

    /// The result of an AVG_POOL2D, from its final state. `counts` holds the elements of the
    /// window at each index of `kind`; unless they are equal, they become [tables](Self::tables).
    pub fn average(
        &mut self,
        reduction: Reduction,
        sum: Value,
        counts: &[u32],
        kind: Kind,
    ) -> Value {
        if reduction.dtype == Int8 {
            let scales: Vec<_> = counts.iter().map(|&count| reciprocal_scale(count)).collect();
            return self.scale_to_int8(sum, &scales, kind, reduction.output_zp);
        }
        let bits: Vec<_> = counts.iter().map(|&n| Fp32.encode(1.0 / f64::from(n))).collect();
        let reciprocals = self.table(Fp32, kind, &bits);
        let mean = self.binary("times_f32", sum, reciprocals, &[]);
        self.cast(mean, reduction.dtype)
    }
}

/// TOSA's multiplier and shift for a division by `count`.
fn reciprocal_scale(count: u32) -> (u32, u32) {
    let bits = count.next_power_of_two().ilog2();
    (((((1 << 30) + 1) << bits) / u64::from(count)) as u32, 30 + bits)
}
