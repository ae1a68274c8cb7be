//! Sums, maxima and minima: along rows or down columns.
//!
//! A reduction [lifts](Expression::lift) its elements to a state type, joins the states, and
//! [finishes](Expression::finish). The order of a sum depends only on the columns.

use xdna_graph::DType::{self, Bf16, Bool, Fp8E4M3, Fp32, Int8, Int16, Int32};
use xdna_graph::{NanMode, Op};

use super::arithmetic::TIMES_F32;
use super::compare::key_type;
use super::{
    Arg, Cycles, Expression, Kind, Library, Origin, VECTOR_BYTES, Value, pattern, sign_bit,
};

const VECTOR_WORDS: u32 = VECTOR_BYTES as u32 / 4;

/// How a REDUCE or a pool joins its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reduction {
    dtype: DType,
    /// `None` for a sum.
    maximum: Option<NanMode>,
    /// Whether the maximum is of inverted keys, and so a minimum.
    is_inverted: bool,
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
            Op::ReduceMin { nan, .. } => (Some(nan), 0, 0),
            Op::ReduceAll { .. } | Op::ReduceAny { .. } => (Some(NanMode::Propagate), 0, 0),
            _ => return None,
        };
        let is_inverted = matches!(op, Op::ReduceMin { .. } | Op::ReduceAll { .. });
        (dtype.size() <= 4).then_some(Self { dtype, maximum, is_inverted, input_zp, output_zp })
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
            Some(_) => sign_bit(self.state_type()),
            None => 0,
        }
    }

    /// An element that changes no result, for a pool's padding.
    pub fn padding(self) -> u32 {
        self.dtype.encode(match self.maximum {
            Some(NanMode::Ignore) if self.dtype.is_float() => f64::NAN,
            Some(_) if self.is_inverted => f64::INFINITY,
            Some(_) if matches!(self.dtype, Bool | Fp8E4M3) => self.dtype.lowest(),
            Some(_) => f64::NEG_INFINITY,
            None => self.input_zp.into(),
        })
    }

    /// The routines that fold vectors, and that collapse each to one lane.
    fn routines(self) -> [Library; 2] {
        let names = match (self.maximum, self.state_type()) {
            (None, Fp32) => ["fold_sum_f32", "collapse_sum_f32"],
            (None, _) => ["fold_sum_i32", "collapse_sum_i32"],
            (_, Int8) => ["fold_maximum_i8", "collapse_maximum_i8"],
            (_, Int16) => ["fold_maximum_i16", "collapse_maximum_i16"],
            _ => ["fold_maximum_i32", "collapse_maximum_i32"],
        };
        names.map(|name| (name, Cycles::Rows))
    }

    /// The routine that goes from rows of elements straight to their states, if there is one.
    fn direct(self) -> Option<Library> {
        match (self.dtype, self.maximum) {
            (Bf16, None) => Some(("sum_rows_bf16", Cycles::Groups { group: 80, each: 3 })),
            (Bf16, Some(NanMode::Propagate)) if !self.is_inverted => {
                Some(("maximum_rows_bf16", Cycles::Groups { group: 60, each: 6 }))
            }
            _ => None,
        }
    }
}

impl Expression {
    /// Each element of `x` as a state of its own.
    pub fn lift(&mut self, reduction: Reduction, x: Value) -> Value {
        let states = match reduction.maximum {
            Some(nan) if reduction.is_inverted => {
                let keys = self.keys(x, nan == NanMode::Ignore);
                self.not(keys)
            }
            Some(nan) => self.keys(x, nan == NanMode::Propagate),
            None if reduction.dtype == Int8 => {
                let centred = self.offset_int8(x, -reduction.input_zp);
                self.cast(centred, Int32)
            }
            None => self.cast(x, reduction.state_type()),
        };
        if states != x {
            self.nodes[states.0].origin = Origin::Lifted(x);
        }
        states
    }

    /// Joins the valid columns of each row of `states`, to a [`Kind::Row`].
    pub fn across(&mut self, reduction: Reduction, states: Value) -> Value {
        if let (&Origin::Lifted(x), Some(routine)) = (self.origin(states), reduction.direct()) {
            let x = self.expand(x, Kind::Block);
            let bytes = self.pad_rows(x, reduction.padding());
            let out = self.result(reduction.state_type(), Kind::Row);
            let arrays = [Arg::Write(out), Arg::Held(x, 0), Arg::PerRow(1)];
            self.call(routine, &arrays, &[4 * self.row_words(x), bytes]);
            return out;
        }
        let (dtype, [fold, collapse]) = (reduction.state_type(), reduction.routines());
        let states = self.expand(states, Kind::Block);
        let (row_words, bytes) =
            (self.row_words(states), self.pad_rows(states, reduction.identity()));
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

    /// Fills each row of `block` up to a whole vector, and gives the bytes of that much.
    fn pad_rows(&mut self, block: Value, padding: u32) -> u32 {
        let (dtype, vector) = (self.dtype(block), VECTOR_BYTES as u32);
        let valid = (self.columns * dtype.size()) as u32;
        let bytes = valid.next_multiple_of(vector);
        if bytes > valid {
            let words = [self.row_words(block), bytes - valid, pattern(dtype, padding)];
            let routine = ("pad_rows", Cycles::Groups { group: 60, each: 0 });
            self.call(routine, &[Arg::Padding(block, bytes - vector), Arg::PerRow(1)], &words);
        }
        bytes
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
            Some(_) => {
                let keys = if reduction.is_inverted { self.not(state) } else { state };
                self.of_keys(keys, reduction.dtype)
            }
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
        if !reduction.dtype.is_float() {
            let scales: Vec<_> = counts.iter().map(|&count| reciprocal_scale(count)).collect();
            if reduction.dtype == Int8 {
                return self.scale_to_int8(sum, &scales, kind, reduction.output_zp);
            }
            let mean = self.scale(sum, &scales, kind);
            return self.saturate(mean, reduction.dtype);
        }
        let bits: Vec<_> = counts.iter().map(|&n| Fp32.encode(1.0 / f64::from(n))).collect();
        let reciprocals = self.table(Fp32, kind, &bits);
        let mean = self.binary(TIMES_F32, sum, reciprocals, &[]);
        self.cast(mean, reduction.dtype)
    }
}

/// TOSA's multiplier and shift for a division by `count`.
fn reciprocal_scale(count: u32) -> (u32, u32) {
    let bits = count.next_power_of_two().ilog2();
    (((((1 << 30) + 1) << bits) / u64::from(count)) as u32, 30 + bits)
}
