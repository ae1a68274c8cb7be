//! The programs that a list of operations puts in its cores.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use xdna_array::{CORE_ENABLE, Op, Register, Tile};

/// What is written to a core's program memory before the core starts: each address, with its bytes.
#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Program(Vec<(usize, Vec<u8>)>);

impl Program {
    /// What each write covers.
    pub(crate) fn parts(&self) -> Vec<Range<usize>> {
        self.0.iter().map(|(start, bytes)| *start..start + bytes.len()).collect()
    }

    /// Program memory from address 0. Gaps are zero.
    pub(crate) fn code(&self) -> Vec<u8> {
        let mut code = Vec::new();
        for (start, bytes) in &self.0 {
            code.resize(code.len().max(start + bytes.len()), 0);
            code[*start..][..bytes.len()].copy_from_slice(bytes);
        }
        code
    }

    /// The lowest address that is written.
    pub(crate) fn start(&self) -> usize {
        self.0.iter().map(|(start, _)| *start).min().unwrap_or(0)
    }
}

/// Gathers each distinct program, with the cores that get it.
#[derive(Default)]
pub(crate) struct Programs {
    /// Those that are still being written.
    open: BTreeMap<Tile, Program>,
    /// The others, each with its place in the order met.
    closed: HashMap<Program, (usize, BTreeSet<Tile>)>,
}

impl Programs {
    /// The programs of one PDI or stream.
    pub(crate) fn of(ops: &[Op]) -> Self {
        let mut programs = Self::default();
        programs.add(ops);
        programs
    }

    /// Follows one PDI, stream or stage.
    pub(crate) fn add(&mut self, ops: &[Op]) {
        for op in ops {
            match *op {
                Op::Write { address, value } => self.write(address, &[value]),
                Op::MaskWrite { address, mask, value } => self.write(address, &[value & mask]),
                Op::BlockWrite { address, ref words } => self.write(address, words),
                Op::LoadPdi { .. } => self.close_all(),
                _ => {}
            }
        }
        self.close_all();
    }

    fn write(&mut self, address: u32, words: &[u32]) {
        match (Register::decode(address), words) {
            (Some((tile, Register::CoreControl)), [bits, ..]) if bits & CORE_ENABLE != 0 => {
                self.close(tile);
            }
            (Some((tile, Register::Program(offset))), [_, ..]) => {
                if offset == 0 && self.open.get(&tile).is_some_and(|open| open.start() == 0) {
                    self.close(tile);
                }
                let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
                self.open.entry(tile).or_default().0.push((offset as usize, bytes));
            }
            _ => {}
        }
    }

    fn close(&mut self, tile: Tile) {
        if let Some(program) = self.open.remove(&tile) {
            let place = self.closed.len();
            self.closed.entry(program).or_insert((place, BTreeSet::new())).1.insert(tile);
        }
    }

    fn close_all(&mut self) {
        while let Some((&tile, _)) = self.open.first_key_value() {
            self.close(tile);
        }
    }

    /// Each program in the order met, with its cores.
    pub(crate) fn list(&self) -> Vec<(&Program, &BTreeSet<Tile>)> {
        let mut all: Vec<_> = self.closed.iter().collect();
        all.sort_by_key(|(_, (place, _))| *place);
        all.into_iter().map(|(program, (_, tiles))| (program, tiles)).collect()
    }

    /// Whether there is code, and it is for npu1's cores. Nothing else in an image tells.
    pub(crate) fn are_for_npu1(&self) -> bool {
        self.closed.keys().any(|program| xdna_isa::is_older_code(&program.code()))
    }
}
