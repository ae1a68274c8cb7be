//! The hot loops of `kernels/`: exact results in every mode, and budgets of simulated cycles.

use xdna_array::OWN_CORE_MEMORY as MEMORY;
use xdna_codegen::{Codegen, Options};
use xdna_sim::core::{Bench, Stop};

use super::library;

fn optimised() -> Options {
    Options { stack_address: 0x7_f800, stack_bytes: 2048, ..Options::default() }
}

fn every_mode() -> [Options; 3] {
    [
        optimised(),
        Options { conservative: true, ..optimised() },
        Options { force_spills: true, ..optimised() },
    ]
}

/// Offsets in the core's memory. The sums start at 0.
const B: usize = 0x8000;
const WIDE: usize = 0xa000;
const ARGUMENTS: usize = 0xc000;
const A: usize = 0xd000;

/// Calls `routine` on a memory that holds `contents`. Gives that memory afterwards, and the cycles.
fn call(
    routine: &str,
    arguments: &[u32],
    contents: &[(usize, &[u8])],
    options: &Options,
) -> (Vec<u8>, u64) {
    let load = |at| {
        format!(
            "%c{at} = arith.constant {at} : index\n%a{at} = memref.load %arguments[%c{at}] : memref<?xi32>\n"
        )
    };
    let result = if routine == "split_rows" { "i32" } else { "" };
    let main = format!(
        r#"func.func @main() {{
          %address = arith.constant {} : i32
          %arguments = "aie.buffer"(%address) : (i32) -> memref<?xi32>
          {}func.call @{routine}({}) : ({}) -> ({result})
          return
        }}"#,
        address(ARGUMENTS),
        (0..arguments.len()).map(load).collect::<String>(),
        Vec::from_iter((0..arguments.len()).map(|at| format!("%a{at}"))).join(", "),
        vec!["i32"; arguments.len()].join(", ")
    );
    let program = Codegen::new()
        .unwrap()
        .compile(&library::module(&main), options)
        .unwrap_or_else(|error| panic!("{error}"));
    let mut memory = vec![0; 0xf800];
    let arguments: Vec<u8> = arguments.iter().flat_map(|word| word.to_le_bytes()).collect();
    for (at, bytes) in contents.iter().chain(&[(ARGUMENTS, &arguments[..])]) {
        memory[*at..][..bytes.len()].copy_from_slice(bytes);
    }
    let mut bench = Bench::new(&program.text);
    bench.set_memory(MEMORY, &memory);
    assert_eq!(bench.run(10_000_000).unwrap(), Stop::Done);
    (bench.memory(MEMORY, memory.len()).to_vec(), bench.core.counters().cycles())
}

fn address(offset: usize) -> u32 {
    MEMORY + offset as u32
}

/// Word `word` of a block of sums.
fn sum(memory: &[u8], block: usize, word: usize) -> [u8; 4] {
    memory[block % 2 * 0x4000 + block / 2 * 1024 + 4 * word..][..4].try_into().unwrap()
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

/// A routine that adds A x B to the sums. Small integers make every type's result exact.
struct Product {
    routine: &'static str,
    terms: usize,
    float: bool,
    /// Whether operands and sums lie in squares of 8 x 8.
    squares: bool,
}

impl Product {
    fn index(&self, row: usize, column: usize, width: usize) -> usize {
        if self.squares {
            row / 8 * 8 * width + column / 8 * 64 + row % 8 * 8 + column % 8
        } else {
            row * width + column
        }
    }

    fn word(&self, value: i32) -> [u8; 4] {
        if self.float { (value as f32).to_le_bytes() } else { value.to_le_bytes() }
    }

    fn operand(&self, values: &[i32]) -> Vec<u8> {
        values
            .iter()
            .flat_map(|&value| self.word(value)[if self.float { 2..4 } else { 0..1 }].to_vec())
            .collect()
    }

    /// Checks the sums of `rows`, and that the rows after them stay, and gives the cycles.
    fn cycles(&self, rows: usize, options: &Options) -> u64 {
        let mut random = fastrand::Rng::with_seed(1);
        let [a, b] = [32, 64].map(|lines| {
            (0..lines * self.terms).map(|_| random.i32(-127..128)).collect::<Vec<_>>()
        });
        let contents =
            [(0, &self.word(1).repeat(0x2000)[..]), (A, &self.operand(&a)), (B, &self.operand(&b))];
        let mut arguments = vec![address(A), address(B), 0, rows as u32];
        arguments.extend((!self.squares).then_some(self.terms as u32));
        let (memory, cycles) = call(self.routine, &arguments, &contents, options);
        let (height, width) = if self.squares { (16, 16) } else { (4, 64) };
        for (row, column) in (0..48).flat_map(|row| (0..64).map(move |column| (row, column))) {
            let term = |k| a[self.index(row, k, self.terms)] * b[self.index(k, column, 64)];
            let expected = 1 + (0..self.terms).filter(|_| row < rows).map(term).sum::<i32>();
            let block = row / height * (64 / width) + column / width;
            assert_eq!(
                sum(&memory, block, self.index(row % height, column % width, width)),
                self.word(expected)
            );
        }
        cycles
    }

    fn is_exact_within(&self, cycles_a_block: u64) {
        every_mode().iter().for_each(|options| _ = self.cycles(16, options));
        assert!(slope(self.routine, 4, |rows| self.cycles(rows, &optimised())) <= cycles_a_block);
    }
}

#[test]
fn bf16_blocks_are_exact_and_keep_the_multiplier_busy() {
    Product { routine: "multiply_bf16", terms: 64, float: true, squares: false }
        .is_exact_within(268);
}

#[test]
fn int8_blocks_are_exact_and_keep_the_multiplier_busy() {
    Product { routine: "multiply_int8", terms: 128, float: false, squares: true }
        .is_exact_within(76);
}

#[test]
fn block_float_blocks_are_exact_for_small_integers_and_quick() {
    Product { routine: "multiply_block", terms: 64, float: true, squares: true }
        .is_exact_within(66);
}

/// Each high part is the value on a grid of 2, and the low part what that leaves.
#[test]
fn parts_of_small_integers_multiply_exactly_and_quickly() {
    const PARTS: [usize; 2] = [WIDE + 0x400, B];
    let squares = Product { routine: "", terms: 64, float: true, squares: true };
    let mut random = fastrand::Rng::with_seed(3);
    let a: Vec<i32> = (0..64 * 64).map(|_| random.i32(-255..256)).collect();
    let b: Vec<i32> = (0..64 * 64).map(|_| random.i32(-127..128)).collect();
    let split = |values: &[i32], rows: usize, options: &Options| {
        let arguments = [address(A), address(B), rows as u32];
        let (memory, cycles) =
            call("split_rows", &arguments, &[(A, &squares.operand(values))], options);
        (memory[B..][..144 * rows].to_vec(), cycles)
    };
    let multiply = |rows: usize, options: &Options| {
        let parts = [split(&a, rows, options).0, split(&b, 64, options).0];
        let arguments = [address(PARTS[0]), address(PARTS[1]), 0, rows as u32];
        let contents = [(PARTS[0], &parts[0][..]), (PARTS[1], &parts[1])];
        let (memory, cycles) = call("multiply_parts", &arguments, &contents, options);
        for (row, column) in (0..rows).flat_map(|row| (0..64).map(move |column| (row, column))) {
            let term = |k| a[squares.index(row, k, 64)] * b[squares.index(column, k, 64)];
            let word = squares.index(row % 16, column % 16, 16);
            let found = sum(&memory, row / 16 * 4 + column / 16, word);
            assert_eq!(found, squares.word((0..64).map(term).sum()));
        }
        cycles
    };
    every_mode().iter().for_each(|options| _ = multiply(16, options));
    assert!(slope("multiply_parts", 4, |rows| multiply(rows, &optimised())) <= 96);
    assert!(slope("split_rows", 8, |rows| split(&a, 2 * rows, &optimised()).1) <= 58);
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
            &[address(B), address(WIDE), codes.len() as u32 / 64, format],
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
        slope("FP8 to BF16, 64 codes a row", 2, |rows| cycles(&finite(rows), 1, &optimised())) <= 8
    );
}

#[test]
fn odd_rows_are_shifted_out_of_their_windows() {
    let mut random = fastrand::Rng::with_seed(2);
    let windows: Vec<u8> = (0..32 * 144).map(|_| random.u8(..)).collect();
    let cycles = |rows: usize, shifts: [u8; 4], options: &Options| {
        let arguments = [address(B), rows as u32, u32::from_le_bytes(shifts)];
        let (memory, cycles) = call("align_rows", &arguments, &[(B, &windows)], options);
        for (row, found) in memory[B..].chunks(128).take(rows).enumerate() {
            let start = row * 144 + usize::from(shifts[row % 4]);
            assert_eq!(found, &windows[start..][..128], "{shifts:?} {row}");
        }
        cycles
    };
    for options in every_mode() {
        for shifts in [[0, 1, 2, 3], [7, 10, 13, 16]] {
            cycles(12, shifts, &options);
        }
    }
    assert!(slope("align_rows", 4, |rows| cycles(rows, [0, 2, 4, 6], &optimised())) <= 17);
}

#[test]
fn fp8_rows_widen_from_any_byte() {
    let mut random = fastrand::Rng::with_seed(3);
    let codes: Vec<u8> = (0..4096).map(|_| random.u8(..0x7f) | random.u8(..2) << 7).collect();
    // Rows are 83 bytes apart, and each four 320.
    let cycles = |rows: usize, last: usize, options: &Options| {
        let start = |row: usize| 5 + row / 4 * 320 + row % 4 * 83;
        let [from, limit] = [0, last].map(|row| address(B + start(row)));
        let arguments = [from, address(WIDE), rows as u32, 1, 83, 166, 320, limit];
        let (memory, cycles) = call("widen_scattered_fp8", &arguments, &[(B, &codes)], options);
        for (at, wide) in memory[WIDE..].chunks(2).take(64 * rows).enumerate() {
            let code = codes[start(last.min(at / 64)) + at % 64];
            assert_eq!(f32::from_le_bytes([0, 0, wide[0], wide[1]]), fp8(code, 1), "{at}");
        }
        cycles
    };
    every_mode().iter().for_each(|options| _ = cycles(12, 9, options));
    assert!(slope("widen_scattered_fp8", 2, |rows| cycles(rows, rows - 1, &optimised())) <= 10);
}
