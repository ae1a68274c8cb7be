//! About how long each call takes.

use super::{Arg, Call, Expression, LANES, VECTOR_BYTES, Value};

/// The shortest trip of a loop.
const LOOP_CYCLES: u64 = 6;
/// Cycles of the interpreter for each call, with loading the arguments.
pub(super) const CALL_CYCLES: u64 = 60;
/// Cycles to start an inner loop again.
const RESTART_CYCLES: u64 = 20;

/// Simulated cycles of a routine.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cycles {
    /// So many to start, and so many for `each` [`LANES`] elements of its longest array.
    Loop { start: u64, each: u64 },
    /// The shortest loop over the vectors of its largest array, which it restarts for each row.
    Rows,
    /// So many for each group of four rows, and so many for `each` [`LANES`] elements.
    Groups { group: u64, each: u64 },
}

impl Cycles {
    /// A routine of the library that takes so many for [`LANES`] elements.
    pub const fn each(each: u64) -> Self {
        Self::Loop { start: 20, each }
    }
}

/// The estimated cycles of a call's own work, on a block of `rows`.
pub(super) fn cycles(expression: &Expression, call: &Call, rows: usize) -> u64 {
    let largest =
        |size: &dyn Fn(Value) -> usize| call.arrays().map(size).fold(0, usize::max) as u64;
    let needed = call.args.iter().find_map(|&arg| match arg {
        Arg::Needed(array) => Some(expression.needed(array, rows) as u64),
        _ => None,
    });
    let elements = needed.unwrap_or_else(|| largest(&|array| expression.elements(array, rows)));
    let vectors = largest(&|array| expression.bytes(array, rows) / VECTOR_BYTES);
    let (rows, lanes) = (rows as u64, LANES as u64);
    match call.cycles {
        Cycles::Loop { start, each } => start + each * elements / lanes,
        Cycles::Rows => LOOP_CYCLES * vectors + RESTART_CYCLES * rows,
        Cycles::Groups { group, each } => group * rows.div_ceil(4) + each * elements / lanes,
    }
}
