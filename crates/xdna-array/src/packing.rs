//! The layout of packed weights: the one form of a matrix that every kind of product reads, so that
//! programs can share it.
//!
//! A matrix has `depth` terms for each of its `columns`. It is stored a *panel* of 64 columns at a time,
//! and each panel a *step* of 64 terms at a time. A step has its codes, in a row of 64 for each term. Then
//! come its factors: for each kind in turn, 64 BF16 values for each group of terms.

/// The columns of a panel, and the terms of a step.
pub const SIDE: usize = 64;

/// How each weight is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Codes {
    Bf16,
    Fp8E4M3,
    Fp8E5M2,
    /// The weight is the integer less the zero point. A short range takes 4, 5 or 6 bits.
    Integers {
        lowest: i8,
        highest: i8,
        zero_point: i8,
    },
}

/// The form of one matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The terms of each sum.
    pub depth: usize,
    /// The sums.
    pub columns: usize,
    /// How each weight is stored.
    pub codes: Codes,
    /// The terms that share their factors: 16, 32 or 64.
    pub group: usize,
    /// Whether there are zero points to subtract, then scales to multiply by, and then minima to add.
    /// Each rounds to BF16.
    pub factors: [bool; 3],
}

impl Codes {
    /// The bits that each takes.
    pub fn bits(self) -> usize {
        let Self::Integers { lowest, highest, zero_point } = self else {
            return if self == Self::Bf16 { 16 } else { 8 };
        };
        let [lowest, highest, zero_point] = [lowest, highest, zero_point].map(i32::from);
        // The cores need 128 less the offset to be exact in BF16.
        let is_near = (-128..=64).contains(&(lowest - zero_point));
        [4, 5, 6].into_iter().find(|bits| is_near && highest - lowest < 1 << bits).unwrap_or(8)
    }

    /// What the cores add to an integer as it is stored. Only one of 8 bits is stored with its sign.
    pub fn offset(self) -> i32 {
        match self {
            Self::Integers { zero_point, .. } if self.bits() == 8 => -i32::from(zero_point),
            Self::Integers { lowest, zero_point, .. } => i32::from(lowest) - i32::from(zero_point),
            Self::Bf16 | Self::Fp8E4M3 | Self::Fp8E5M2 => 0,
        }
    }
}

impl Packing {
    /// With no factors.
    pub fn plain(depth: usize, columns: usize, codes: Codes) -> Self {
        Self { depth, columns, codes, group: SIDE, factors: [false; 3] }
    }

    /// The steps of a panel.
    pub fn steps(&self) -> usize {
        self.depth.div_ceil(SIDE)
    }

    /// The panels of the matrix.
    pub fn panels(&self) -> usize {
        self.columns.div_ceil(SIDE)
    }

    /// The size of a step.
    pub fn step_bytes(&self) -> usize {
        let kinds = self.factors.iter().filter(|&&is_there| is_there).count();
        SIDE * SIDE * self.codes.bits() / 8 + kinds * SIDE / self.group * SIDE * 2
    }

    /// The size of a panel.
    pub fn panel_bytes(&self) -> usize {
        self.steps() * self.step_bytes()
    }

    /// The size of the matrix.
    pub fn bytes(&self) -> usize {
        self.panels() * self.panel_bytes()
    }

    /// Appends a panel of up to 64 columns. For one column after another, `codes` has its terms, as bytes
    /// or little-endian BF16, and each kind of `factors` has the bits for its groups. An integer outside
    /// the range is clamped.
    pub fn pack_panel(&self, codes: &[u8], factors: [&[u16]; 3], packed: &mut Vec<u8>) {
        for first in (0..self.depth).step_by(SIDE) {
            match self.codes {
                Codes::Bf16 => {
                    packed.extend(self.step::<2>(codes, first).as_flattened().as_flattened())
                }
                Codes::Fp8E4M3 | Codes::Fp8E5M2 => {
                    packed.extend(self.step::<1>(codes, first).as_flattened().as_flattened())
                }
                Codes::Integers { lowest, highest, .. } => {
                    let (mut step, bits) = (self.step::<1>(codes, first), self.codes.bits());
                    let (step, base) = (
                        step.as_flattened_mut().as_flattened_mut(),
                        if bits == 8 { 0 } else { lowest },
                    );
                    for code in step.iter_mut() {
                        *code = code
                            .cast_signed()
                            .max(lowest)
                            .min(highest)
                            .wrapping_sub(base)
                            .cast_unsigned();
                    }
                    if bits == 8 { packed.extend(&*step) } else { pack_short(step, bits, packed) }
                }
            }
            // The cores add a zero point's negative.
            for (kind, sign) in
                [0x8000, 0, 0].into_iter().enumerate().filter(|&(kind, _)| self.factors[kind])
            {
                let each = self.depth.div_ceil(self.group);
                for group in first / self.group..(first + SIDE) / self.group {
                    let own =
                        |column| factors[kind].get(column * each + group).filter(|_| group < each);
                    packed.extend((0..SIDE).flat_map(|column| {
                        own(column).map_or(0, |bits| bits ^ sign).to_le_bytes()
                    }));
                }
            }
        }
    }

    /// The step from term `first` on, by term and then by column.
    fn step<const SIZE: usize>(&self, codes: &[u8], first: usize) -> [[[u8; SIZE]; SIDE]; SIDE] {
        let mut step = [[[0; SIZE]; SIDE]; SIDE];
        for (column, terms) in codes.as_chunks().0.chunks(self.depth).take(SIDE).enumerate() {
            for (row, code) in step.iter_mut().zip(&terms[first..]) {
                row[column] = *code;
            }
        }
        step
    }
}

/// Appends the low nibbles of a step's codes. Any further bits follow as nibbles too, each of which has
/// those of four or two rows, the first row's highest.
fn pack_short(step: &[u8], bits: usize, packed: &mut Vec<u8>) {
    let mut append = |nibbles: &[u8]| {
        packed.extend(nibbles.as_chunks().0.iter().map(|&[low, high]| low & 0xf | high << 4));
    };
    append(step);
    let further = bits - 4;
    for rows in step.chunks(4 / further.max(1) * SIDE).filter(|_| further > 0) {
        let mut nibbles = [0; SIDE];
        for row in rows.chunks(SIDE) {
            nibbles
                .iter_mut()
                .zip(row)
                .for_each(|(nibble, code)| *nibble = *nibble << further | code >> 4);
        }
        append(&nibbles);
    }
}
