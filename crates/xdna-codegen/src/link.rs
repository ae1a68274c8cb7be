//! Lays functions out in program memory, and writes the bytes, the listing and the ELF.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::rc::Rc;

use object::elf;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use xdna_isa::{Bundle, Instr, pad_to_alignment};

use crate::machine::Label;
use crate::schedule::{Issue, Piece};
use crate::{Error, FunctionReport, LoopReport};

/// `EM_AIE`, and the flags that name AIE2P (documented: `BinaryFormat/ELF.h` of llvm-aie).
const MACHINE: u16 = 264;
const FLAGS: u32 = 3;

/// A function's code. Objects that give one symbol have the same code for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Symbol {
    pub name: String,
    /// Whether its object had to save stack, which changes its code.
    pub spare_stack: bool,
}

/// One function with its bundles sized. It starts and ends on a branch target's alignment.
pub(crate) struct Routine {
    pub symbol: Symbol,
    /// What its labels of functions stand for.
    callees: Rc<[Symbol]>,
    pub loops: Vec<LoopReport>,
    pub bytes: usize,
    bundles: Vec<(Issue, usize)>,
    /// Offsets from its start.
    labels: HashMap<Label, usize>,
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::Internal(error.to_string())
}

impl Routine {
    /// Aligns each label by widening the bundles before it, which costs no cycles.
    pub fn new(
        index: usize,
        callees: Rc<[Symbol]>,
        pieces: Vec<Piece>,
        loops: Vec<LoopReport>,
    ) -> Result<Routine, Error> {
        let symbol = callees[index].clone();
        let mut routine = Routine {
            symbol,
            callees,
            loops,
            bytes: 0,
            bundles: Vec::new(),
            labels: HashMap::new(),
        };
        let mut run = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Issue(issue) => run.push(issue),
                Piece::Label(label) => {
                    routine.append(std::mem::take(&mut run))?;
                    routine.labels.insert(label, routine.bytes);
                }
            }
        }
        routine.append(run)?;
        Ok(routine)
    }

    fn append(&mut self, run: Vec<Issue>) -> Result<(), Error> {
        let bundles = run.iter().map(|issue| Bundle::new(issue.iter().map(|(instr, _)| *instr)));
        let mut bundles: Vec<Bundle> = bundles.collect::<Result<_, _>>().map_err(internal)?;
        if !pad_to_alignment(&mut bundles, 0) {
            return Err(internal("a label cannot be aligned"));
        }
        self.bytes += bundles.iter().map(Bundle::size).sum::<usize>();
        self.bundles.extend(run.into_iter().zip(bundles.iter().map(Bundle::size)));
        Ok(())
    }

    pub fn report(&self) -> FunctionReport {
        FunctionReport { name: self.symbol.name.clone(), bytes: self.bytes }
    }
}

/// The first routine of each symbol.
pub(crate) fn distinct<'a>(routines: impl Iterator<Item = &'a Routine>) -> Vec<&'a Routine> {
    let mut seen = HashSet::new();
    routines.filter(|routine| seen.insert(&routine.symbol)).collect()
}

/// A routine and its address.
pub(crate) type Placed<'a> = (usize, &'a Routine);

/// `routines` one after another from `start`.
pub(crate) fn place<'a>(start: usize, routines: &[&'a Routine]) -> Vec<Placed<'a>> {
    let next = |end: &mut usize, &routine: &&'a Routine| {
        Some((std::mem::replace(end, *end + routine.bytes), routine))
    };
    routines.iter().scan(start, next).collect()
}

/// The bytes of `routines`, which are in order of address, and their listing. A gap is zeros.
pub(crate) fn encode(routines: &[Placed]) -> Result<(Vec<u8>, String), Error> {
    let starts: HashMap<_, _> =
        routines.iter().map(|&(start, routine)| (&routine.symbol, start)).collect();
    let (mut text, mut listing) = (Vec::new(), String::new());
    for &(start, routine) in routines {
        text.resize(start, 0);
        let address = |label| match label {
            Label::Function(index) => starts.get(&routine.callees[index]).copied(),
            Label::Local(_) => routine.labels.get(&label).map(|offset| start + offset),
        };
        let resolve = |&(instr, label): &(Instr, Option<Label>)| {
            let Some(label) = label else { return Ok(instr) };
            let address =
                address(label).ok_or_else(|| internal(format!("{label:?} is not placed")))?;
            let (_, others) =
                instr.operands().split_last().ok_or_else(|| internal("a label has no operand"))?;
            Instr::new(instr.form(), &[others, &[(address as i32).into()]].concat())
                .map_err(internal)
        };
        writeln!(listing, "{}:", routine.symbol.name).map_err(internal)?;
        for (issue, size) in &routine.bundles {
            let bundle = Bundle::new(issue.iter().map(resolve).collect::<Result<Vec<_>, _>>()?)
                .map_err(internal)?;
            let target = if routine.labels.values().any(|offset| start + offset == text.len()) {
                '>'
            } else {
                ' '
            };
            writeln!(listing, "{target} {:04x}: {bundle}", text.len()).map_err(internal)?;
            bundle
                .padded_to(*size)
                .ok_or_else(|| internal("a bundle changed its size"))?
                .encode(&mut text);
        }
    }
    Ok((text, listing))
}

/// An executable with one segment at address 0, and a symbol for each routine.
pub(crate) fn elf(text: &[u8], routines: &[Placed]) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(object::Endianness::Little, false, &mut bytes);
    let (size, alignment) = (text.len() as u64, xdna_isa::BRANCH_ALIGNMENT as usize);
    writer.reserve_file_header();
    writer.reserve_program_headers(1);
    let (section, section_name) =
        (writer.reserve_section_index(), writer.add_section_name(b".text"));
    let offset = writer.reserve(text.len(), alignment) as u64;
    let names: Vec<_> = routines
        .iter()
        .map(|(_, routine)| writer.add_string(routine.symbol.name.as_bytes()))
        .collect();
    names.iter().for_each(|_| _ = writer.reserve_symbol_index(Some(section)));
    writer.reserve_symtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab_section_index();
    writer.reserve_strtab();
    writer.reserve_shstrtab_section_index();
    writer.reserve_shstrtab();
    writer.reserve_section_headers();

    let header = FileHeader {
        os_abi: 0,
        abi_version: 0,
        e_type: elf::ET_EXEC,
        e_machine: MACHINE,
        e_entry: 0,
        e_flags: FLAGS,
    };
    writer.write_file_header(&header).map_err(internal)?;
    writer.write_align_program_headers();
    writer.write_program_header(&ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: offset,
        p_vaddr: 0,
        p_paddr: 0,
        p_filesz: size,
        p_memsz: size,
        p_align: alignment as u64,
    });
    writer.write_align(alignment);
    writer.write(text);
    writer.write_null_symbol();
    for (&(start, routine), name) in routines.iter().zip(names) {
        let (st_info, st_size) = (elf::STB_GLOBAL << 4 | elf::STT_FUNC, routine.bytes as u64);
        writer.write_symbol(&Sym {
            name: Some(name),
            section: Some(section),
            st_info,
            st_other: 0,
            st_shndx: 0,
            st_value: start as u64,
            st_size,
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_section_header(&SectionHeader {
        name: Some(section_name),
        sh_type: elf::SHT_PROGBITS,
        sh_flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
        sh_addr: 0,
        sh_offset: offset,
        sh_size: size,
        sh_link: 0,
        sh_info: 0,
        sh_addralign: alignment as u64,
        sh_entsize: 0,
    });
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(bytes)
}
