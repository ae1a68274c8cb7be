//! Packs known codes and scales bit by bit, and expects them back.

use half::{bf16, f16};
use xdna_checkpoint::{Codes, Part, Rows};

use crate::gguf_writer::{Gguf, HIDDEN, TYPES};

struct Row {
    bytes: Vec<u8>,
    expected: Rows,
    random: fastrand::Rng,
}

impl Row {
    fn half(&mut self, at: usize) -> f32 {
        let value = f16::from_f32(self.random.f32() - 0.5);
        self.bytes[at..at + 2].copy_from_slice(&value.to_le_bytes());
        value.to_f32()
    }

    /// A random number that is stored in fields of (byte, shift, width), lowest first.
    fn bits(&mut self, fields: &[(usize, usize, usize)]) -> u8 {
        fields.iter().rfold(0, |number, &(byte, shift, width)| {
            let field = self.random.u16(..1 << width);
            self.bytes[byte] |= (field << shift) as u8;
            number << width | field
        }) as u8
    }

    fn code(&mut self, fields: &[(usize, usize, usize)], zero: u8) {
        let code = self.bits(fields);
        self.expected.codes.push(code.wrapping_sub(zero));
    }

    fn group(&mut self, scale: f32, minimum: Option<f32>) {
        self.expected.scales.push(bf16::from_f32(scale).to_bits());
        self.expected.minima.extend(minimum.map(|minimum| bf16::from_f32(minimum).to_bits()));
    }

    fn small(&mut self, bits: usize, has_minimum: bool) {
        let size = self.bytes.len() / 8;
        for start in (0..8).map(|block| block * size) {
            let (scale, minimum) = (self.half(start), has_minimum.then(|| self.half(start + 2)));
            let zero = 1 << (bits - 1);
            self.group(scale, minimum.map(|minimum| minimum + f32::from(zero) * scale));
            for n in 0..32 {
                let nibble = (start + size - 16 + n % 16, n / 16 * 4, 4);
                match bits {
                    4 => self.code(&[nibble], zero),
                    5 => self.code(&[nibble, (start + size - 20 + n / 8, n % 8, 1)], zero),
                    _ => self.code(&[(start + 2 + n, 0, 8)], 0),
                }
            }
        }
    }

    fn large(&mut self, bits: usize) {
        let (factors, zero) = ([self.half(0), -self.half(2)], 1 << (bits - 1));
        for group in 0..8 {
            let [scale, minimum] = [0, 1].map(|side| {
                let number = match group {
                    0..4 => self.bits(&[(4 + 4 * side + group, 0, 6)]),
                    _ => self.bits(&[(8 + group, 4 * side, 4), (4 * side + group, 6, 2)]),
                };
                factors[side] * f32::from(number)
            });
            self.group(scale, Some(minimum + f32::from(zero) * scale));
        }
        for n in 0..256 {
            let nibble = (self.bytes.len() - 128 + n / 64 * 32 + n % 32, n / 32 % 2 * 4, 4);
            self.code(&[nibble, (16 + n % 32, n / 32, 1)][..bits - 3], zero);
        }
    }

    fn six(&mut self) {
        let factor = self.half(208);
        for group in 0..16 {
            let scale = self.bits(&[(192 + group, 0, 8)]) as i8;
            self.group(factor * f32::from(scale), None);
        }
        for n in 0..256 {
            let nibble = (n / 128 * 64 + n % 64, n / 64 % 2 * 4, 4);
            self.code(&[nibble, (128 + n / 128 * 32 + n % 32, n / 32 % 4 * 2, 2)], 32);
        }
    }
}

#[test]
fn every_block_type_gives_its_codes_and_scales() {
    for (kind, bytes) in &TYPES[3..] {
        let random = fastrand::Rng::with_seed((*kind).into());
        let mut row = Row { bytes: vec![0; *bytes], expected: Rows::default(), random };
        match kind {
            2 | 3 => row.small(4, *kind == 3),
            6 | 7 => row.small(5, *kind == 7),
            8 => row.small(8, false),
            12 => row.large(4),
            13 => row.large(5),
            _ => row.six(),
        }
        let file =
            Gguf::model("llama").tensor("blk.0.ffn_up.weight", &[1, HIDDEN], *kind, row.bytes);
        let matrix = crate::open(&file).unwrap().matrix(Part::Up(0), None).unwrap();
        let mut rows = Rows::default();
        matrix.read(0..1, &mut rows).unwrap();
        assert_eq!(rows, row.expected, "type {kind}");

        let storage = matrix.storage();
        let Codes::Integers { lowest, highest } = storage.codes else { panic!("{storage:?}") };
        assert!(rows.codes.iter().all(|&code| (lowest..=highest).contains(&(code as i8))));
        assert_eq!(storage.group, Some(HIDDEN / rows.scales.len()));
        assert_eq!(storage.has_minima, !rows.minima.is_empty());
    }
}
