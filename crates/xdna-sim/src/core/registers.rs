//! Where each register lives in a core's storage, an array of 32-bit words.

use xdna_isa::{Reg, RegFile};

/// The index of a word of storage.
pub(super) type Word = u16;

/// Words in 512 bits.
pub(super) const LINE: Word = 16;

/// Always holds zero, so that one kernel serves forms with and without an operand.
pub(super) const ZERO: Word = 0;
const VECTORS: Word = 64;
const ACCUMULATORS: Word = VECTORS + 12 * LINE;
const FIFOS: Word = ACCUMULATORS + 20 * LINE;
const EXPONENTS: Word = FIFOS + 7 * LINE;
const MASKS: Word = EXPONENTS + 24;
/// From here on, each register is one word, and [`tracking_bit`] follows the same order.
const SCALARS: Word = MASKS + 16;
const POINTERS: Word = SCALARS + 32;
const SHIFTS: Word = POINTERS + 40;
const SPECIALS: Word = SHIFTS + 4;
const CONTROLS: Word = SPECIALS + 6;
const STATUSES: Word = CONTROLS + 25;
/// The first word after the registers. Values in flight are kept from here on.
pub(super) const LATCHES: Word = (STATUSES + 15).next_multiple_of(LINE);

pub(super) const SP: Word = SPECIALS + Reg::SP.index() as Word;
pub(super) const LC: Word = SPECIALS + Reg::LC.index() as Word;
pub(super) const LS: Word = SPECIALS + Reg::LS.index() as Word;
pub(super) const LE: Word = SPECIALS + Reg::LE.index() as Word;

/// Addresses, and the registers that hold them, are 20 bits wide.
pub(super) const ADDRESS_MASK: u32 = 0xF_FFFF;

/// Consecutive words of storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub start: Word,
    pub words: Word,
}

impl Span {
    pub fn end(self) -> Word {
        self.start + self.words
    }

    pub fn bytes(self) -> std::ops::Range<usize> {
        4 * usize::from(self.start)..4 * usize::from(self.end())
    }

    /// The [`tracking_bit`] of each word.
    pub fn tracking_bits(self) -> u128 {
        (self.start..self.end()).fold(0, |bits, word| bits | tracking_bit(word))
    }

    pub fn overlap(self, other: Span) -> Option<Span> {
        let (start, end) = (self.start.max(other.start), self.end().min(other.end()));
        (start < end).then(|| Span { start, words: end - start })
    }
}

/// The pieces of a register. Most have one; a block-float vector has its mantissas and then its
/// exponents, a sparse one ends with its mask, and a counter has `m`, `dn`, `dj`, `dc` per dimension.
pub(super) fn spans(reg: Reg) -> Vec<Span> {
    let index = Word::from(reg.index());
    let at = |base: Word, words: Word| Span { start: base + index * words, words };
    let counter = |above: Word| (1..5).map(move |file| at(POINTERS + 8 * file + above, 1));
    match reg.file() {
        RegFile::R => vec![at(SCALARS, 1)],
        RegFile::L => vec![at(SCALARS, 2)],
        RegFile::P => vec![at(POINTERS, 1)],
        RegFile::M => vec![at(POINTERS + 8, 1)],
        RegFile::Dn => vec![at(POINTERS + 16, 1)],
        RegFile::Dj => vec![at(POINTERS + 24, 1)],
        RegFile::Dc => vec![at(POINTERS + 32, 1)],
        RegFile::D2 => counter(0).collect(),
        RegFile::D3 => counter(0).chain(counter(4)).collect(),
        RegFile::S => vec![at(SHIFTS, 1)],
        RegFile::W => vec![at(VECTORS, 8)],
        RegFile::X => vec![at(VECTORS, 16)],
        RegFile::Y => vec![at(VECTORS, 32)],
        RegFile::Bm => vec![at(ACCUMULATORS, 16)],
        RegFile::Cm => vec![at(ACCUMULATORS, 32)],
        RegFile::Dm => vec![at(ACCUMULATORS, 64)],
        RegFile::E => vec![at(EXPONENTS, 1)],
        RegFile::Ex => vec![at(VECTORS, 16), at(EXPONENTS, 2)],
        RegFile::Ey => vec![at(VECTORS, 32), at(EXPONENTS, 4)],
        RegFile::Q => vec![at(MASKS, 4)],
        RegFile::Qx => vec![at(VECTORS, 16), at(MASKS, 4)],
        RegFile::Qy => vec![at(VECTORS, 32), at(MASKS, 8)],
        RegFile::Qex => vec![at(VECTORS, 16), at(EXPONENTS, 2), at(MASKS, 4)],
        RegFile::Qey => vec![at(VECTORS, 32), at(EXPONENTS, 4), at(MASKS, 8)],
        RegFile::FifoHalf => vec![at(FIFOS, 16)],
        RegFile::Fifo => vec![at(FIFOS, 32)],
        RegFile::Special => vec![at(SPECIALS, 1)],
        RegFile::Control => vec![at(CONTROLS, 1)],
        RegFile::Status => vec![at(STATUSES, 1)],
    }
}

/// The first word of a register.
pub(super) fn word(reg: Reg) -> Word {
    spans(reg)[0].start
}

/// The bits that a one-word register keeps of what is written to it (documented: llvm-aie
/// `AIE2PRegisterInfo.cpp`).
pub(super) fn kept_bits(word: Word) -> u32 {
    match word {
        LC => u32::MAX,
        POINTERS..SHIFTS | SPECIALS..CONTROLS => ADDRESS_MASK,
        SHIFTS..SPECIALS => 63,
        CONTROLS..STATUSES => match Reg::new(RegFile::Control, (word - CONTROLS) as u8) {
            Reg::CR_SAT => 3,
            Reg::CR_RND => 15,
            reg if reg < Reg::CR_FP_MASK => 1,
            _ => 0xFF,
        },
        _ => u32::MAX,
    }
}

/// How many control registers select a mode that the program ought to set.
const MODES: Word = Reg::CR_UNPACK_SIZE.index() as Word + 1;
const TRACKED_SCALARS: Word = CONTROLS + MODES - SCALARS;

/// The bit that says whether a word has been written, or zero if that is not tracked. Vectors are
/// tracked by halves. Accumulators are not, since a mode word can discard the one that is read.
pub(super) fn tracking_bit(word: Word) -> u128 {
    match word {
        VECTORS..ACCUMULATORS => 1 << (TRACKED_SCALARS + (word - VECTORS) / 8),
        _ if (SCALARS..SCALARS + TRACKED_SCALARS).contains(&word) => 1 << (word - SCALARS),
        _ => 0,
    }
}

/// The registers that do not leave reset as garbage: modes are zero (measured for rounding:
/// virtio-accel's `bfp16ebs8` probes), no loop is armed, each `...sign1` is one, and the
/// cascade is enabled (inferred).
pub(super) fn reset_values() -> impl Iterator<Item = (Word, u32)> {
    let signs =
        [Reg::VADD_SIGN1, Reg::UPS_SIGN1, Reg::SRS_SIGN1, Reg::PACK_SIGN1, Reg::UNPACK_SIGN1];
    let zeros = (ZERO..VECTORS).chain(CONTROLS..LATCHES).chain([LC]).map(|word| (word, 0));
    let ones = signs.into_iter().chain([Reg::CR_SCD_EN, Reg::CR_MCD_EN]).map(|reg| (word(reg), 1));
    zeros.chain(ones).chain([(LE, ADDRESS_MASK)])
}
