//! The one form in which weights leave this crate.

use super::floats::{from_bf16, from_e4m3, from_f16};

/// How a matrix's [`Rows`] give its weights.
///
/// A weight is `(code * scale + minimum) * row_scale`, with whichever of those there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    /// The type of a code.
    pub codes: Codes,
    /// How many columns share a scale: 16, 32 or 64.
    pub group: Option<usize>,
    /// Whether each group has a minimum too.
    pub has_minima: bool,
    /// Whether each row has a scale.
    pub has_row_scales: bool,
}

/// The type of a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codes {
    /// Two bytes, little-endian.
    Bf16,
    /// FP8 with four bits of exponent and no infinity.
    Fp8E4M3,
    /// FP8 with five bits of exponent.
    Fp8E5M2,
    /// An `i8` each.
    Integers {
        /// No code is below this.
        lowest: i8,
        /// No code is above this.
        highest: i8,
    },
}

/// Rows of a matrix. Everything is row-major, and scales and minima are the bits of BF16.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    /// A code for each weight.
    pub codes: Vec<u8>,
    /// A scale for each group.
    pub scales: Vec<u16>,
    /// A minimum for each group.
    pub minima: Vec<u16>,
    /// A scale for each row.
    pub row_scales: Vec<u16>,
}

impl Rows {
    /// Removes the rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.codes.clear();
        self.scales.clear();
        self.minima.clear();
        self.row_scales.clear();
    }
}

impl Storage {
    pub(super) fn plain(codes: Codes) -> Self {
        Self { codes, group: None, has_minima: false, has_row_scales: false }
    }

    /// The weights of a single row.
    pub(super) fn widen(self, row: &Rows) -> Vec<f32> {
        let bytes = row.codes.iter();
        let mut weights: Vec<f32> = match self.codes {
            Codes::Bf16 => {
                row.codes.as_chunks().0.iter().map(|&b| from_bf16(u16::from_le_bytes(b))).collect()
            }
            Codes::Fp8E4M3 => bytes.map(|&code| from_e4m3(code)).collect(),
            Codes::Fp8E5M2 => bytes.map(|&code| from_f16(u16::from(code) << 8)).collect(),
            Codes::Integers { .. } => bytes.map(|&code| f32::from(code as i8)).collect(),
        };
        if let Some(group) = self.group {
            for (index, weights) in weights.chunks_mut(group).enumerate() {
                let scale = from_bf16(row.scales[index]);
                let minimum = if self.has_minima { from_bf16(row.minima[index]) } else { 0.0 };
                weights.iter_mut().for_each(|weight| *weight = *weight * scale + minimum);
            }
        }
        if self.has_row_scales {
            let scale = from_bf16(row.row_scales[0]);
            weights.iter_mut().for_each(|weight| *weight *= scale);
        }
        weights
    }
}
