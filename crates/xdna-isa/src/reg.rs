//! Physical registers, their names, and which of them share storage.
//!
//! Source (documented): `core_machine_data.py` of ROCm/hrx-system at d2d8feae.

use std::collections::HashMap;
use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};
use std::sync::LazyLock;

/// A family of registers. Indices run in storage order, so register `i` of a narrow file lies at `i * bits` of the wide one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RegFile {
    /// `r0` to `r31`.
    R,
    /// The pairs `r1:r0` to `r31:r30`.
    L,
    /// The pointers `p0` to `p7`.
    P,
    /// The steps `m0` to `m7`.
    M,
    /// The dimension sizes `dn0` to `dn7`.
    Dn,
    /// The offsets and dimension strides `dj0` to `dj7`.
    Dj,
    /// The dimension counters `dc0` to `dc7`.
    Dc,
    /// `d0` to `d7` as two-dimensional counters: `m`, `dn`, `dj` and `dc` of that index.
    D2,
    /// `d0` to `d3` as three-dimensional counters: [`RegFile::D2`] `i` and `i + 4`.
    D3,
    /// The shift amounts `s0` to `s3`.
    S,
    /// `wl0, wh0, wl1, ...`: halves of [`RegFile::X`].
    W,
    /// The vectors `x0` to `x11`.
    X,
    /// `y0` to `y5`: pairs of [`RegFile::X`].
    Y,
    /// `bmll0, bmlh0, bmhl0, bmhh0, bmll1, ...`: quarters of [`RegFile::Dm`].
    Bm,
    /// `cml0, cmh0, cml1, ...`: halves of [`RegFile::Dm`].
    Cm,
    /// The accumulators `dm0` to `dm4`.
    Dm,
    /// `el0, eh0, el1, ...`: the exponents that go with [`RegFile::W`] of that index.
    E,
    /// `ex0` to `ex11`: a vector with its exponents.
    Ex,
    /// `ey0` to `ey5`: pairs of [`RegFile::Ex`].
    Ey,
    /// The sparsity masks `q0` to `q3`.
    Q,
    /// `qx0` to `qx3`: a vector with its mask.
    Qx,
    /// `qy0` and `qy1`: pairs of [`RegFile::Qx`].
    Qy,
    /// `qex0` to `qex3`: a vector with its exponents and mask.
    Qex,
    /// `qey0` and `qey1`: pairs of [`RegFile::Qex`].
    Qey,
    /// `lfl0, lfh0, lfl1, lfh1, sfl, sfh`, which are halves of [`RegFile::Fifo`], and `lfe`.
    FifoHalf,
    /// `lf0`, `lf1` and `sf`.
    Fifo,
    /// `sp`, `lr`, `lc`, `ls`, `le` and `core_id`.
    Special,
    /// Modes and exception masks, such as [`Reg::CR_RND`].
    Control,
    /// Flags, such as [`Reg::SR_CARRY`].
    Status,
}

use RegFile as F;

#[rustfmt::skip]
pub(crate) const FILES: [RegFile; 29] = [
    F::R, F::L, F::P, F::M, F::Dn, F::Dj, F::Dc, F::D2, F::D3, F::S, F::W, F::X, F::Y, F::Bm, F::Cm, F::Dm, F::E, F::Ex,
    F::Ey, F::Q, F::Qx, F::Qy, F::Qex, F::Qey, F::FifoHalf, F::Fifo, F::Special, F::Control, F::Status,
];

impl RegFile {
    /// The count of registers, the width of each, and the stem of their names.
    const fn shape(self) -> (u8, u16, &'static str) {
        match self {
            F::R => (32, 32, "r"),
            F::L => (16, 64, "l"),
            F::P => (8, 20, "p"),
            F::M => (8, 20, "m"),
            F::Dn => (8, 20, "dn"),
            F::Dj => (8, 20, "dj"),
            F::Dc => (8, 20, "dc"),
            F::D2 => (8, 80, "d"),
            F::D3 => (4, 160, "d"),
            F::S => (4, 32, "s"),
            F::W => (24, 256, "w"),
            F::X => (12, 512, "x"),
            F::Y => (6, 1024, "y"),
            F::Bm => (20, 512, "bm"),
            F::Cm => (10, 1024, "cm"),
            F::Dm => (5, 2048, "dm"),
            F::E => (24, 32, "e"),
            F::Ex => (12, 576, "ex"),
            F::Ey => (6, 1152, "ey"),
            F::Q => (4, 128, "q"),
            F::Qx => (4, 640, "qx"),
            F::Qy => (2, 1280, "qy"),
            F::Qex => (4, 704, "qex"),
            F::Qey => (2, 1408, "qey"),
            F::FifoHalf => (7, 512, ""),
            F::Fifo => (3, 1024, ""),
            F::Special => (6, 20, ""),
            F::Control => (25, 32, ""),
            F::Status => (15, 32, ""),
        }
    }

    /// How many registers the file has.
    pub const fn count(self) -> u8 {
        self.shape().0
    }

    /// The width of one register.
    pub const fn bits(self) -> u16 {
        self.shape().1
    }

    /// The register at `index`, if the file has one.
    pub const fn get(self, index: u8) -> Option<Reg> {
        if index < self.count() { Some(Reg { file: self, index }) } else { None }
    }

    /// Every register of the file.
    pub fn regs(self) -> impl Iterator<Item = Reg> + Clone {
        (0..self.count()).map(move |index| Reg { file: self, index })
    }
}

/// A physical register.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg {
    file: RegFile,
    index: u8,
}

macro_rules! named_regs {
    ($($file:ident { $($index:literal $constant:ident $name:literal)* })*) => {
        impl Reg {
            $($(#[doc = concat!("`", $name, "`.")] pub const $constant: Reg = Reg::new(F::$file, $index);)*)*

            fn proper_name(self) -> Option<&'static str> {
                match self {
                    $($(Reg::$constant => Some($name),)*)*
                    _ => None,
                }
            }
        }
    };
}

named_regs! {
    FifoHalf { 0 LFL0 "lfl0" 1 LFH0 "lfh0" 2 LFL1 "lfl1" 3 LFH1 "lfh1" 4 SFL "sfl" 5 SFH "sfh" 6 LFE "lfe" }
    Fifo { 0 LF0 "lf0" 1 LF1 "lf1" 2 SF "sf" }
    Special { 0 SP "sp" 1 LR "lr" 2 LC "lc" 3 LS "ls" 4 LE "le" 5 CORE_ID "core_id" }
    Control {
        0 CR_SAT "crsat" 1 CR_RND "crrnd" 2 CR_SRS_MODE "crsrsmode" 3 CR_UPS_MODE "crupsmode"
        4 CR_PACK_SIZE "crpacksize" 5 CR_UNPACK_SIZE "crunpacksize" 6 CR_SCD_EN "crscden" 7 CR_MCD_EN "crmcden"
        8 VADD_SIGN0 "vaddsign0" 9 VADD_SIGN1 "vaddsign1" 10 UPS_SIGN0 "upssign0" 11 UPS_SIGN1 "upssign1"
        12 SRS_SIGN0 "srssign0" 13 SRS_SIGN1 "srssign1" 14 PACK_SIGN0 "packsign0" 15 PACK_SIGN1 "packsign1"
        16 UNPACK_SIGN0 "unpacksign0" 17 UNPACK_SIGN1 "unpacksign1"
        18 CR_FP_MASK "crfpmask" 19 CR_F2I_MASK "crf2imask" 20 CR_F2F_MASK "crf2fmask" 21 CR_F2B_MASK "crf2bmask"
        22 CR_NLF_MASK "crfpnlfmask" 23 CR_FL2FX_MASK "crfpcnvfl2fxmask" 24 CR_FX2FL_MASK "crfpcnvfx2flmask"
    }
    Status {
        0 SR_CARRY "srcarry" 1 SR_F2B_FLAGS "srf2bflags" 2 SR_F2F_FLAGS "srf2fflags" 3 SR_F2I_FLAGS "srf2iflags"
        4 SR_FL2FX "srfpcnvfl2fx" 5 SR_FX2FL "srfpcnvfx2fl" 6 SR_FP_FLAGS "srfpflags" 7 SR_NLF "srfpnlf"
        8 SR_FIFO_OF "srfifo_of" 9 SR_FIFO_UF "srfifo_uf" 10 SR_MS0 "srms0" 11 SR_SRS_OF "srsrs_of"
        12 SR_SS0 "srss0" 13 SR_SPARSE_OF "srsparse_of" 14 SR_UPS_OF "srups_of"
    }
}

impl Reg {
    /// The register at `index` of `file`. [`RegFile::get`] is the checked form.
    ///
    /// # Panics
    /// If the file has no such register.
    pub const fn new(file: RegFile, index: u8) -> Reg {
        file.get(index).expect("the register file is not that large")
    }

    /// The register that assembly text calls `name`. `d0` to `d3` give the two-dimensional counter.
    pub fn named(name: &str) -> Option<Reg> {
        static BY_NAME: LazyLock<HashMap<String, Reg>> = LazyLock::new(|| {
            let files = FILES.into_iter().filter(|&file| file != F::D3);
            files.flat_map(RegFile::regs).map(|reg| (reg.to_string(), reg)).collect()
        });
        BY_NAME.get(name).copied()
    }

    /// The file that holds it.
    pub const fn file(self) -> RegFile {
        self.file
    }

    /// Its place in the file.
    pub const fn index(self) -> u8 {
        self.index
    }

    /// Its width.
    pub const fn bits(self) -> u16 {
        if matches!(self, Reg::LC) { 32 } else { self.file.bits() }
    }

    /// The storage that it covers.
    pub fn units(self) -> Units {
        let index = self.index;
        let part = |file: RegFile, index: u8| Reg { file, index }.units();
        let pair = |file: RegFile| part(file, 2 * index) | part(file, 2 * index + 1);
        match self.file {
            F::L => pair(F::R),
            F::D2 => {
                part(F::M, index) | part(F::Dn, index) | part(F::Dj, index) | part(F::Dc, index)
            }
            F::D3 => part(F::D2, index) | part(F::D2, index + 4),
            F::X => pair(F::W),
            F::Y => pair(F::X),
            F::Cm => pair(F::Bm),
            F::Dm => pair(F::Cm),
            F::Ex => pair(F::W) | pair(F::E),
            F::Ey => pair(F::Ex),
            F::Qx => part(F::X, index) | part(F::Q, index),
            F::Qy => pair(F::Qx),
            F::Qex => part(F::Ex, index) | part(F::Q, index),
            F::Qey => pair(F::Qex),
            F::Fifo => pair(F::FifoHalf),
            file => Units::single(FIRST_UNIT[file as usize] + usize::from(index)),
        }
    }

    /// Whether writing one changes the other.
    pub fn overlaps(self, other: Reg) -> bool {
        self.units().intersects(other.units())
    }
}

impl fmt::Display for Reg {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.proper_name() {
            return out.write_str(name);
        }
        let (stem, index) = (self.file.shape().2, usize::from(self.index));
        match self.file {
            F::L => write!(out, "r{}:r{}", 2 * index + 1, 2 * index),
            F::W | F::Cm | F::E => write!(out, "{stem}{}{}", ["l", "h"][index % 2], index / 2),
            F::Bm => write!(out, "{stem}{}{}", ["ll", "lh", "hl", "hh"][index % 4], index / 4),
            _ => write!(out, "{stem}{index}"),
        }
    }
}

impl fmt::Debug for Reg {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// The files whose registers have no parts.
const UNIT_FILES: [RegFile; 15] = [
    F::R,
    F::P,
    F::M,
    F::Dn,
    F::Dj,
    F::Dc,
    F::S,
    F::W,
    F::Bm,
    F::E,
    F::Q,
    F::FifoHalf,
    F::Special,
    F::Control,
    F::Status,
];

/// The number of each such file's first unit; the last entry is the total.
const FIRST_UNIT: [usize; FILES.len() + 1] = {
    let mut first = [0; FILES.len() + 1];
    let mut at = 0;
    while at < UNIT_FILES.len() {
        first[UNIT_FILES[at] as usize] = first[FILES.len()];
        first[FILES.len()] += UNIT_FILES[at].count() as usize;
        at += 1;
    }
    first
};

/// A set of register units: the smallest pieces of storage that an instruction can name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Units([u64; 4]);

impl Units {
    /// Units are numbered below this.
    pub const COUNT: usize = FIRST_UNIT[FILES.len()];

    pub(crate) const ALL: Units = Units([u64::MAX; 4]);

    fn single(unit: usize) -> Units {
        let mut words = [0; 4];
        words[unit / 64] = 1 << (unit % 64);
        Units(words)
    }

    fn zip(self, other: Units, combine: impl Fn(u64, u64) -> u64) -> Units {
        Units(std::array::from_fn(|word| combine(self.0[word], other.0[word])))
    }

    /// Whether the set has no unit.
    pub fn is_empty(self) -> bool {
        self.0 == [0; 4]
    }

    /// Whether the sets share a unit.
    pub fn intersects(self, other: Units) -> bool {
        !(self & other).is_empty()
    }

    /// The numbers of the units, in ascending order.
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let word = self.0.iter().position(|&word| word != 0)?;
            let bit = self.0[word].trailing_zeros() as usize;
            self.0[word] &= self.0[word] - 1;
            Some(word * 64 + bit)
        })
    }
}

impl BitOr for Units {
    type Output = Units;
    fn bitor(self, other: Units) -> Units {
        self.zip(other, |a, b| a | b)
    }
}

impl BitOrAssign for Units {
    fn bitor_assign(&mut self, other: Units) {
        *self = *self | other;
    }
}

impl BitAnd for Units {
    type Output = Units;
    fn bitand(self, other: Units) -> Units {
        self.zip(other, |a, b| a & b)
    }
}

impl Sub for Units {
    type Output = Units;
    fn sub(self, other: Units) -> Units {
        self.zip(other, |a, b| a & !b)
    }
}
