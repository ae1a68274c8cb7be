//! What is known of each routine: the unit in which it counts, and about how long it takes.

use super::arithmetic::MULTIPLY_ADD_ARGUMENTS;
use super::functions::POLYNOMIAL_ARGUMENTS;
use super::{Expression, Instruction, VECTOR_BYTES, Value};

/// The shortest trip of a loop.
const LOOP_CYCLES: u64 = 6;
/// Cycles of a call beyond its steady state: the interpreter, the arguments and the pipeline.
const CALL_CYCLES: u64 = 100;
/// Cycles to start an inner loop again.
const RESTART_CYCLES: u64 = 20;

/// Simulated cycles for 64 elements, of the routines that count elements.
const BY_ELEMENTS: &[(&str, u64)] = &[
    ("add_f32", 282),
    ("arithmetic_bf16", 8),
    ("band_bf16", 12),
    ("cast_bf16_f32", 6),
    ("cast_e4m3_bf16", 10),
    ("cast_e5m2_bf16", 8),
    ("cast_f16_f32", 44),
    ("cast_f32_bf16", 6),
    ("cast_f32_f16", 86),
    ("cast_f32_fp8", 86),
    ("cast_f32_i32", 156),
    ("cast_i16_i32", 6),
    ("cast_i32_f32", 72),
    ("cast_i32_f32_odd", 84),
    ("cast_i32_i16", 6),
    ("cast_i32_i8", 6),
    ("cast_i8_i32", 6),
    ("exp_range_bf16", 40),
    ("exp_range_f32", 100),
    ("multiply_add_i32", 32),
    ("multiply_i32", 32),
    ("odd_range_bf16", 20),
    ("polynomial_i16", 6),
    ("reciprocal_range_bf16", 48),
    ("reciprocal_range_f32", 66),
    ("rescale_columns", 18),
    ("rescale_columns_biased", 20),
    ("rescale_tensor", 16),
    ("rescale_tensor_biased", 20),
    ("rsqrt_range_bf16", 72),
    ("rsqrt_range_f32", 106),
    ("scale_bf16", 24),
    ("times_f32", 178),
    ("truncate_f32_bf16", 18),
    ("truncation_error_f32", 24),
];

fn cycles_for_64(routine: &str) -> Option<u64> {
    BY_ELEMENTS.iter().find(|entry| entry.0 == routine).map(|entry| entry.1)
}

/// Whether `routine` takes lengths in 32-bit words, as those that serve several types do.
pub(super) fn counts_words(routine: &str) -> bool {
    cycles_for_64(routine).is_none()
}

/// The estimated cycles of an instruction, on a block of `rows`.
pub(super) fn cycles(expression: &Expression, instruction: &Instruction, rows: usize) -> u64 {
    let Instruction { routine, args } = instruction;
    let arrays = args.iter().filter_map(|arg| arg.array());
    let largest =
        |size: &dyn Fn(Value) -> usize| arrays.clone().map(size).fold(0, usize::max) as u64;
    let vectors = largest(&|array| expression.bytes(array, rows) / VECTOR_BYTES);
    let elements = largest(&|array| expression.bytes(array, rows) / expression.dtype(array).size());
    let steady = match cycles_for_64(routine) {
        Some(cycles) => cycles * elements / 64,
        None if routine.starts_with("keys") || routine.starts_with("clamp_f") => 10 * vectors,
        None => LOOP_CYCLES * vectors,
    };
    let (passes, restarts) = match *routine {
        "polynomial_i16" => (args.len() - POLYNOMIAL_ARGUMENTS as usize, 1),
        "multiply_add_i32" => (args.len() - MULTIPLY_ADD_ARGUMENTS as usize, 1),
        "spread_rows" => (1, rows),
        _ if routine.starts_with("fold") || routine.starts_with("collapse") => (1, rows),
        _ => (1, 0),
    };
    CALL_CYCLES + passes as u64 * (steady + restarts as u64 * RESTART_CYCLES)
}
