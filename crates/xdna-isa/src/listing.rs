//! Listings of machine code, whoever built it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::bundle::hex;
use crate::program::split;
use crate::{Bundle, DELAY_SLOTS, Op};

/// A loader writes whole words, so it can follow code with this many bytes of anything.
const PADDING: usize = 2;

/// A listing with a line for each bundle: address, bytes and text. Bytes that do not decode get the reason instead.
pub fn disassemble(program: &[u8]) -> String {
    disassemble_parts(program, std::slice::from_ref(&(0..program.len())))
}

/// As [`disassemble`], for the `parts` of a program that were loaded. The gaps between them are left out.
///
/// AMD's Chess linker gives each function a part of its own, whose last word a loader fills with whatever follows in the
/// file. Those bytes are listed as padding, so that the next function is read from its start.
pub fn disassemble_parts(program: &[u8], parts: &[Range<usize>]) -> String {
    let ends: BTreeSet<usize> = parts.iter().map(|part| part.end).collect();
    let mut listing = String::new();
    for run in runs(parts) {
        let (mut address, end) = (run.start, run.end.min(program.len()));
        // How many more bundles issue, once a jump or a return has.
        let mut slots_left = None;
        while address < end {
            let rest = &program[address..end];
            let mut length = Bundle::length(rest[0]).min(rest.len());
            let decoded = Bundle::decode(rest);
            let is_empty = decoded.as_ref().is_ok_and(|bundle| bundle.instrs().next().is_none());
            let pads = slots_left == Some(0) && ends.contains(&(address + PADDING));
            let text = match &decoded {
                _ if pads && !(is_empty && Bundle::length(rest[0]) == PADDING) => {
                    length = length.min(PADDING);
                    "// padding".into()
                }
                Ok(bundle) => bundle.to_string(),
                Err(error) => format!("<{error}>"),
            };
            slots_left = match slots_left {
                _ if !pads && decoded.as_ref().is_ok_and(leaves) => Some(DELAY_SLOTS),
                Some(0) => (is_empty && !pads).then_some(0),
                other => other.map(|slots| slots - 1),
            };
            listing += &format!("{address:4x}: {:47}  {text}\n", hex(&rest[..length]));
            address += length;
        }
    }
    listing
}

/// Whether control never passes the delay slots of this bundle.
fn leaves(bundle: &Bundle) -> bool {
    bundle.instrs().any(|instr| matches!(instr.op(), Op::Jump | Op::Return))
}

/// The parts in order, with those that touch joined.
fn runs(parts: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut runs = parts.to_vec();
    runs.sort_by_key(|part| part.start);
    runs.dedup_by(|part, run| {
        let touches = part.start <= run.end;
        if touches {
            run.end = run.end.max(part.end);
        }
        touches
    });
    runs
}

/// Whether `program` is for an older core than AIE2P, such as the AIE2 of npu1. No image says which core its code is for.
///
/// Such code has the older cores' `nop` in its delay slots, and over a quarter of it is no AIE2P instruction.
pub fn is_older_code(program: &[u8]) -> bool {
    const THREE_NOPS: [u8; 6] = [1, 0, 1, 0, 1, 0];
    let unknown = || {
        let unknown = split(program).filter(|(_, bytes)| Bundle::decode(bytes).is_err());
        unknown.map(|(_, bytes)| bytes.len()).sum::<usize>()
    };
    program.windows(THREE_NOPS.len()).any(|bytes| bytes == THREE_NOPS)
        && 4 * unknown() > program.len()
}
