//! The attributes of operators.

use super::DType;

/// What a comparison does with NaN. Integers ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum NanMode {
    /// Any NaN operand gives NaN.
    #[default]
    Propagate,
    /// A NaN operand loses to a number.
    Ignore,
}

/// The sliding window of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Height and width.
    pub kernel: [usize; 2],
    /// Vertical and horizontal step.
    pub stride: [usize; 2],
    /// Top, bottom, left and right. Padding takes no part in the maximum or the average.
    pub pad: [usize; 4],
}

/// The attributes of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv2d {
    /// Top, bottom, left and right. Padding adds nothing to the sum.
    pub pad: [usize; 4],
    /// Vertical and horizontal step.
    pub stride: [usize; 2],
    /// Vertical and horizontal distance between taps.
    pub dilation: [usize; 2],
    /// Subtracted from each input; 0 unless INT8.
    pub input_zp: i32,
    /// Subtracted from each weight; 0 unless INT8.
    pub weight_zp: i32,
    /// The narrowest type in which the sum may be kept.
    pub accumulator: DType,
    /// Whether the error bound follows each window's inputs, or the largest input of all.
    pub local_bound: bool,
}

impl Conv2d {
    /// Unit stride and dilation, with no padding and no zero points.
    pub const fn plain(accumulator: DType) -> Self {
        Self {
            pad: [0; 4],
            stride: [1; 2],
            dilation: [1; 2],
            input_zp: 0,
            weight_zp: 0,
            accumulator,
            local_bound: true,
        }
    }
}

/// How a CONV3D slides along its first axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Depth {
    /// Before and after.
    pub pad: [usize; 2],
    /// The step.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
}

/// `saturate((((x - input_zp) * multiplier + (1 << (shift - 1))) >> shift) + output_zp)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rescale {
    /// One for the tensor, or one for each index of the last axis. None is negative.
    pub multipliers: Vec<i32>,
    /// As many as there are multipliers, each from 2 to 62.
    pub shifts: Vec<u8>,
    /// 0 unless the input has 8 bits. An unsigned one of 16 may have 32,768.
    pub input_zp: i32,
    /// The same for the output.
    pub output_zp: i32,
    /// The output's type.
    pub to: DType,
    /// How it departs from signed tensors, 32-bit multipliers and one rounding.
    pub mode: RescaleMode,
}

/// The variants of a [`Rescale`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RescaleMode {
    /// The multipliers have 16 bits, and the input may then take its whole range.
    pub scale16: bool,
    /// A shift past 31 first rounds at bit 31, as TFLite does.
    pub double_round: bool,
    /// The input's bits are read as unsigned.
    pub input_unsigned: bool,
    /// The output saturates as unsigned.
    pub output_unsigned: bool,
}

impl Rescale {
    /// The least and the greatest result.
    pub fn bounds(&self) -> [i64; 2] {
        let half = 1 << (self.to.width().min(48) - 1);
        if self.mode.output_unsigned { [0, 2 * half - 1] } else { [-half, half - 1] }
    }
}

/// The test of EQUAL, GREATER or GREATER_EQUAL. Each is false for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `a == b`.
    Equal,
    /// `a > b`.
    Greater,
    /// `a >= b`.
    GreaterEqual,
}

/// How two bits combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Logic {
    /// Both.
    And,
    /// Either.
    Or,
    /// Just one.
    Xor,
}

/// Which way bits move. TOSA leaves an amount outside the type's width open; we take its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shift {
    /// Left.
    Left,
    /// Right, with zeros.
    LogicalRight,
    /// Right, with the sign.
    ArithmeticRight {
        /// Whether halves round up. Otherwise it rounds down.
        round: bool,
    },
}

/// The attributes of a RESIZE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resize {
    /// Down, and then across.
    pub axes: [Sampling; 2],
    /// Whether it blends four pixels. Otherwise it takes the nearest. Integers are left multiplied
    /// by both numerators.
    pub bilinear: bool,
}

/// Output `i` samples the input at `(i * denominator + offset) / numerator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sampling {
    /// Of the scale.
    pub numerator: i64,
    /// Of the scale.
    pub denominator: i64,
    /// Where the first sample lies, times the numerator.
    pub offset: i64,
    /// How far past the last input the last sample lies, times the numerator.
    pub border: i64,
}

impl Sampling {
    /// The two of `extent` inputs that an output lies between, and the weights that add up to the
    /// numerator.
    pub fn neighbours(&self, output: usize, extent: usize) -> [(usize, i64); 2] {
        let place = output as i64 * self.denominator + self.offset;
        let (whole, rest) = (place.div_euclid(self.numerator), place.rem_euclid(self.numerator));
        let inside = |index: i64| index.clamp(0, extent as i64 - 1) as usize;
        [(inside(whole), self.numerator - rest), (inside(whole + 1), rest)]
    }

    /// The nearer of them, or the later.
    pub fn nearest(&self, output: usize, extent: usize) -> usize {
        let [before, after] = self.neighbours(output, extent);
        if after.1 >= before.1 { after.0 } else { before.0 }
    }
}
