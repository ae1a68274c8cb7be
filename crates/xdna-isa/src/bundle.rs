//! Bundles: the instructions of one cycle, packed in one of 77 formats.

use crate::operand::ones;
use crate::table::table;
use crate::{BRANCH_ALIGNMENT, Error, Instr, Op, Slot};

pub(crate) struct Format {
    pub bytes: usize,
    pub fixed_mask: u128,
    pub fixed_bits: u128,
    /// Each slot with its lowest bit, highest first, which is the order of the assembly text.
    pub fields: Vec<(Slot, u32)>,
    /// A bit for each of those slots.
    pub slots: u8,
}

/// The instructions that issue in one cycle, and the format that holds them. The default is the two-byte `nop`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Bundle {
    format: u8,
    /// By slot, without nops.
    instrs: [Option<Instr>; Slot::ALL.len()],
}

/// The first format that has all of `slots` and whose size is `acceptable`. The table lists them by size.
fn first_format(slots: u8, acceptable: impl Fn(usize) -> bool) -> Option<u8> {
    (0..)
        .zip(&table().formats)
        .find(|(_, format)| slots & !format.slots == 0 && acceptable(format.bytes))
        .map(|(index, _)| index)
}

impl Bundle {
    /// The smallest bundle that holds `instrs`. A nop among them claims its slot.
    pub fn new(instrs: impl IntoIterator<Item = Instr>) -> Result<Bundle, Error> {
        let mut placed = [None::<Instr>; Slot::ALL.len()];
        let mut slots = 0;
        for instr in instrs {
            let slot = instr.form().slot();
            if let Some(rival) =
                placed.iter().flatten().find(|rival| rival.form().slot().mask() & slot.mask() != 0)
            {
                return Err(Error(format!("`{rival}` and `{instr}` need the same slot")));
            }
            placed[slot as usize] = Some(instr);
            slots |= 1 << slot as u8;
        }
        let format = first_format(slots, |_| true)
            .expect("the widest formats hold any slots that do not clash");
        Ok(Bundle {
            format,
            instrs: placed.map(|instr| instr.filter(|instr| instr.op() != Op::Nop)),
        })
    }

    /// The size of the bundle that starts with this byte. The lowest four bits of every format tell it.
    pub fn length(first_byte: u8) -> usize {
        if first_byte % 2 == 1 {
            16
        } else {
            [2, 8, 6, 12, 4, 10, 6, 14][usize::from(first_byte % 16 / 2)]
        }
    }

    /// The bundle at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Bundle, Error> {
        let length =
            Bundle::length(*bytes.first().ok_or_else(|| Error("the program ends here".into()))?);
        let bytes = bytes
            .get(..length)
            .ok_or_else(|| Error(format!("the program ends inside a bundle of {length} bytes")))?;
        let mut padded = [0; 16];
        padded[..length].copy_from_slice(bytes);
        let word = u128::from_le_bytes(padded);

        let matches = |format: &Format| {
            format.bytes == length && word & format.fixed_mask == format.fixed_bits
        };
        let (index, format) = (0..)
            .zip(&table().formats)
            .find(|(_, format)| matches(format))
            .ok_or_else(|| Error(format!("{} is in no bundle format", hex(bytes))))?;
        let mut bundle = Bundle { format: index, ..Bundle::default() };
        for &(slot, at) in &format.fields {
            let field = (word >> at) as u64 & ones(slot.bits());
            let instr = Instr::decode(slot, field).ok_or_else(|| {
                Error(format!(
                    "unknown instruction {field:#x} in the {slot:?} slot of {}",
                    hex(bytes)
                ))
            })?;
            bundle.instrs[slot as usize] = Some(instr).filter(|instr| instr.op() != Op::Nop);
        }
        Ok(bundle)
    }

    /// Appends its bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let format = self.format();
        let fields =
            self.filled().zip(&format.fields).map(|(instr, (_, at))| u128::from(instr.word) << at);
        let word = fields.fold(format.fixed_bits, |word, field| word | field);
        out.extend_from_slice(&word.to_le_bytes()[..format.bytes]);
    }

    fn format(&self) -> &'static Format {
        &table().formats[usize::from(self.format)]
    }

    /// What each slot of its format holds, nops included.
    pub(crate) fn filled(&self) -> impl Iterator<Item = Instr> {
        self.format()
            .fields
            .iter()
            .map(|&(slot, _)| self.instrs[slot as usize].unwrap_or_else(|| Instr::nop(slot)))
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.format().bytes
    }

    /// The same instructions in a format of exactly `size` bytes, if there is one. There always is one of 16.
    pub fn padded_to(&self, size: usize) -> Option<Bundle> {
        let slots = self.instrs().fold(0, |slots, instr| slots | 1 << instr.form().slot() as u8);
        let format = if size == self.size() {
            self.format
        } else {
            first_format(slots, |bytes| bytes == size)?
        };
        Some(Bundle { format, ..*self })
    }

    /// Its instructions in slot order, without nops.
    pub fn instrs(&self) -> impl Iterator<Item = &Instr> + Clone {
        self.instrs.iter().flatten()
    }

    /// The instruction in `slot`, unless that is idle.
    pub fn get(&self, slot: Slot) -> Option<&Instr> {
        self.instrs[slot as usize].as_ref()
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

/// Widens some of `bundles`, which start at `start`, so that they end where a branch may land. That costs no cycle.
///
/// Returns false, with nothing changed, if they cannot. From an aligned `start` they always can.
pub fn pad_to_alignment(bundles: &mut [Bundle], start: u32) -> bool {
    const ALIGNMENT: usize = BRANCH_ALIGNMENT as usize;
    let end = start as usize + bundles.iter().map(Bundle::size).sum::<usize>();
    let missing = end.next_multiple_of(ALIGNMENT) - end;

    // For each count of added bytes, the bundles to widen and their new sizes. Later bundles are tried first.
    let mut plans: [Option<Vec<(usize, Bundle)>>; 2 * ALIGNMENT] = Default::default();
    plans[0] = Some(Vec::new());
    for (index, bundle) in bundles.iter().enumerate().rev() {
        if plans[missing].is_some() {
            break;
        }
        let wider: Vec<_> =
            (bundle.size() + 1..=16).filter_map(|size| bundle.padded_to(size)).collect();
        for added in (0..plans.len()).rev() {
            for &wide in &wider {
                let total = added + wide.size() - bundle.size();
                if let (Some(plan), Some(None)) = (&plans[added], plans.get(total)) {
                    plans[total] = Some([plan.as_slice(), &[(index, wide)]].concat());
                }
            }
        }
    }
    let Some(plan) = plans.into_iter().skip(missing).step_by(ALIGNMENT).flatten().next() else {
        return false;
    };
    for (index, wide) in plan {
        bundles[index] = wide;
    }
    true
}
