//! The hot loops of `kernels/`: exact results in every mode, and budgets of simulated cycles.

use xdna_codegen::Options;

use crate::harness::{MEMORY, compile, every_mode, optimised, run};

const LIBRARY: [&str; 4] = [
    include_str!("../../../../kernels/interpreter.mlir"),
    include_str!("../../../../kernels/matmul_float.mlir"),
    include_str!("../../../../kernels/matmul_int8.mlir"),
    include_str!("../../../../kernels/widen.mlir"),
];

/// Offsets in the core's memory. The sums start at 0.
const B: usize = 0x8000;
const WIDE: usize = 0xa000;
const ARGUMENTS: usize = 0xc000;
const A: usize = 0xd000;

/// Calls `routine` on a memory that holds `contents`. Gives that memory afterwards, and the cycles.
fn call(
    routine: &str,
    arguments: [u32; 4],
    contents: &[(usize, &[u8])],
    options: &Options,
) -> (Vec<u8>, u64) {
    let load = |at| {
        format!(
            "%c{at} = arith.constant {at} : index\n%a{at} = memref.load %arguments[%c{at}] : memref<?xi32>\n"
        )
    };
    let main = format!(
        r#"func.func @main() {{
          %address = arith.constant {} : i32
          %arguments = "aie.buffer"(%address) : (i32) -> memref<?xi32>
          {}func.call @{routine}(%a0, %a1, %a2, %a3) : (i32, i32, i32, i32) -> ()
          return
        }}"#,
        address(ARGUMENTS),
        [0, 1, 2, 3].map(load).concat()
    );
    let program =
        compile(&(main + &LIBRARY.concat()), options).unwrap_or_else(|error| panic!("{error}"));
    let mut memory = vec![0; 0xf800];
    let arguments = arguments.map(u32::to_le_bytes);
    for (at, bytes) in contents.iter().chain(&[(ARGUMENTS, arguments.as_flattened())]) {
        memory[*at..][..bytes.len()].copy_from_slice(bytes);
    }
    let bench = run(&program, &memory).unwrap();
    (bench.memory(MEMORY, memory.len()).to_vec(), bench.core.counters().cycles())
}

fn address(offset: usize) -> u32 {
    MEMORY + offset as u32
}

/// Word `word` of a block of sums.
fn sum(memory: &[u8], block: usize, word: usize) -> [u8; 4] {
    memory[block % 2 * 0x4000 + block / 2 * 1024 + 4 * word..][..4].try_into().unwrap()
}

fn small_integers(count: usize, seed: u64) -> Vec<i8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.i8(..)).collect()
}

/// The cycles of each further `unit` of work, and of a call with none, from calls with 16 and with 32 rows.
fn slope(name: &str, unit: u64, cycles: impl Fn(usize) -> u64) -> u64 {
    let (short, long) = (cycles(16), cycles(32));
    let each = ((long - short) * unit).div_ceil(16);
    println!(
        "{name}: {each} simulated cycles for each {unit} rows, and {} more for a program",
        2 * short - long
    );
    each
}

#[test]
fn bf16_blocks_are_exact_and_keep_the_multiplier_busy() {
    let (a, b) = (small_integers(32 * 64, 1), small_integers(64 * 64, 2));
    let bf16 = |values: &[i8]| {
        values
            .iter()
            .flat_map(|&value| ((f32::from(value).to_bits() >> 16) as u16).to_le_bytes())
            .collect::<Vec<u8>>()
    };
    let ones = 1f32.to_le_bytes().repeat(0x2000);
    let cycles = |rows: usize, options: &Options| {
        let contents = [(0, &ones[..]), (A, &bf16(&a)), (B, &bf16(&b))];
        let (memory, cycles) =
            call("multiply_bf16", [address(A), address(B), 0, rows as u32], &contents, options);
        for (row, column) in (0..40).flat_map(|row| (0..64).map(move |column| (row, column))) {
            let terms = (0..64)
                .filter(|_| row < rows)
                .map(|k| f32::from(a[row * 64 + k]) * f32::from(b[k * 64 + column]));
            assert_eq!(
                f32::from_le_bytes(sum(&memory, row / 4, row % 4 * 64 + column)),
                1.0 + terms.sum::<f32>()
            );
        }
        cycles
    };
    every_mode().iter().for_each(|options| _ = cycles(8, options));
    assert!(slope("BF16, 256 products a block", 4, |rows| cycles(rows, &optimised())) <= 272);
}

#[test]
fn int8_blocks_are_exact_and_keep_the_multiplier_busy() {
    let (a, b) = (small_integers(32 * 128, 3), small_integers(128 * 64, 4));
    let bytes = |values: &[i8]| values.iter().map(|&value| value as u8).collect::<Vec<u8>>();
    let in_squares = |row: usize, column: usize, width: usize| {
        row / 8 * 8 * width + column / 8 * 64 + row % 8 * 8 + column % 8
    };
    let ones = 1i32.to_le_bytes().repeat(0x2000);
    let cycles = |rows: usize, options: &Options| {
        let contents = [(0, &ones[..]), (A, &bytes(&a)), (B, &bytes(&b))];
        let (memory, cycles) =
            call("multiply_int8", [address(A), address(B), 0, rows as u32], &contents, options);
        for (row, column) in (0..48).flat_map(|row| (0..64).map(move |column| (row, column))) {
            let term =
                |k| i32::from(a[in_squares(row, k, 128)]) * i32::from(b[in_squares(k, column, 64)]);
            let found =
                sum(&memory, row / 16 * 4 + column / 16, in_squares(row % 16, column % 16, 16));
            assert_eq!(
                i32::from_le_bytes(found),
                1 + (0..128).filter(|_| row < rows).map(term).sum::<i32>()
            );
        }
        cycles
    };
    every_mode().iter().for_each(|options| _ = cycles(16, options));
    assert!(slope("INT8, 64 products a block", 4, |rows| cycles(rows, &optimised())) <= 80);
}

/// The value of a code of E4M3 (format 1) or E5M2 (format 2).
fn fp8(code: u8, format: u32) -> f32 {
    let (fraction_bits, bias) = if format == 1 { (3, 7) } else { (2, 15) };
    let (exponent, fraction) =
        (i32::from(code & 0x7f) >> fraction_bits, f32::from(code & ((1 << fraction_bits) - 1)));
    let magnitude = match (format, code & 0x7f) {
        (1, 0x7f) | (2, 0x7d..) => f32::NAN,
        (2, 0x7c) => f32::INFINITY,
        _ => {
            (f32::from(exponent > 0) + fraction * 0.5f32.powi(fraction_bits))
                * 2f32.powi(exponent.max(1) - bias)
        }
    };
    if code < 0x80 { magnitude } else { -magnitude }
}

#[test]
fn every_fp8_code_widens_exactly_and_quickly() {
    let cycles = |codes: &[u8], format: u32, options: &Options| {
        let (memory, cycles) = call(
            "widen_fp8",
            [address(B), address(WIDE), codes.len() as u32 / 64, format],
            &[(B, codes)],
            options,
        );
        for (&code, wide) in codes.iter().zip(memory[WIDE..].chunks(2)) {
            let (found, expected) =
                (f32::from_le_bytes([0, 0, wide[0], wide[1]]), fp8(code, format));
            assert!(
                found == expected || found.is_nan() && expected.is_nan(),
                "{code:#x} of format {format} gave {found}"
            );
        }
        cycles
    };
    let every_code: Vec<u8> = (0..=255).cycle().take(512).collect();
    for options in every_mode() {
        [1, 2].into_iter().for_each(|format| _ = cycles(&every_code, format, &options));
    }
    let finite =
        |rows: usize| (0..0x7f).chain(0x80..0xff).cycle().take(64 * rows).collect::<Vec<u8>>();
    assert!(
        slope("FP8 to BF16, 64 codes a row", 2, |rows| cycles(&finite(rows), 1, &optimised()))
            <= 12
    );
}
