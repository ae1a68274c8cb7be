//! What is known of each routine: the unit in which it counts, and about how long it takes.

use super::arithmetic::MULTIPLY_ADD_ARGUMENTS;
use super::functions::POLYNOMIAL_ARGUMENTS;
use super::{Expression, Instruction, VECTOR_BYTES, Value};

/// The shortest trip of a loop.
const LOOP_CYCLES: u64 = 6;
/// Cycles of a call beyond its steady state: the interpreter, the arguments and the pipeline.
const CALL_CYCLES: u64 = 100;
/// Cycles to start an inner loop again.
const RESTART_CYCLES: u64 = 30;

/// Simulated cycles for 64 elements, of the routines that count elements.
const BY_ELEMENTS: &[(&str, u64)] = &[
    ("add_bf16", 8),
    ("add_f32", 260),
    ("affine_bf16", 6),
    ("cast_bf16_f32", 6),
    ("cast_e4m3_bf16", 11),
    ("cast_e5m2_bf16", 9),
    ("cast_f16_f32", 60),
    ("cast_f32_bf16", 6),
    ("cast_f32_f16", 120),
    ("cast_f32_fp8", 120),
    ("cast_f32_i32", 80),
    ("cast_i16_i32", 6),
    ("cast_i32_f32", 50),
    ("cast_i32_f32_odd", 60),
    ("cast_i32_i16", 6),
    ("cast_i32_i8", 6),
    ("cast_i8_i32", 8),
    ("exp_range_bf16", 24),
    ("exp_range_f32", 60),
    ("multiply_add_i32", 24),
    ("times_bf16", 8),
    ("times_f32", 200),
    ("multiply_i32", 24),
    ("odd_range_bf16", 20),
    ("polynomial_i16", 6),
    ("reciprocal_range_bf16", 50),
    ("reciprocal_range_f32", 60),
    ("rescale_columns", 20),
    ("rescale_columns_biased", 20),
    ("rescale_tensor", 20),
    ("rescale_tensor_biased", 20),
    ("rsqrt_range_bf16", 70),
    ("rsqrt_range_f32", 80),
    ("scale_bf16", 20),
    ("truncate_f32_bf16", 24),
    ("truncation_error_f32", 36),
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
