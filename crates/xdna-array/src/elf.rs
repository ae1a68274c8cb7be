//! Core programs as ELF files, and the operations that load them.
//!
//! The device never sees an ELF. Segments go where aie-rt's `xaie_elfloader.c` puts them.

use std::ops::Range;

use object::LittleEndian;
use object::elf::{ELFCLASS64, FileHeader32, PT_LOAD, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, ProgramHeader, Sym};

use crate::bytes::Reader;
use crate::{CORE_DATA_BYTES, CORE_WINDOWS, FieldError, FormatError, Op, PROGRAM_BYTES, Tile};

/// `e_machine` of an AI Engine ELF.
pub const MACHINE: u16 = 264;
/// `e_flags` of an AIE2P ELF.
pub const FLAGS: u32 = 3;

/// What a core ELF puts in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoreElf {
    /// Program memory from address 0. Gaps are zero.
    pub code: Vec<u8>,
    /// The parts of `code` that a segment holds.
    pub code_parts: Vec<Range<usize>>,
    /// Data segments, each at its address as the core sees it, zero-filled to its full size.
    pub data: Vec<(u32, Vec<u8>)>,
    /// Functions, by address.
    pub functions: Vec<(u32, String)>,
}

/// Whether `bytes` start as an ELF does.
pub fn recognise(bytes: &[u8]) -> bool {
    bytes.starts_with(&object::elf::ELFMAG)
}

/// Reads a linked AIE2P ELF.
pub fn parse(bytes: &[u8]) -> Result<CoreElf, FormatError> {
    let file = Reader::new("core ELF", bytes);
    let malformed = |error: object::Error| file.error(error.to_string());
    if recognise(bytes) && bytes.get(4) == Some(&ELFCLASS64) {
        return Err(file.error("this is a 64-bit ELF, and so for no AI Engine"));
    }
    let header = FileHeader32::<LittleEndian>::parse(bytes).map_err(malformed)?;
    let endian = header.endian().map_err(malformed)?;
    let (machine, flags) = (header.e_machine(endian), header.e_flags(endian));
    if (machine, flags) != (MACHINE, FLAGS) {
        let target = match (machine, flags) {
            (MACHINE, 1) => "the first AI Engine (Versal)".into(),
            (MACHINE, 2) => "AIE2 (XDNA1, npu1)".into(),
            _ => format!("machine {machine} with flags {flags}"),
        };
        return Err(file.error(format!("built for {target}, which is not AIE2P (XDNA2, npu2)")));
    }
    let (mut elf, mut room) = (CoreElf::default(), 4 * CORE_DATA_BYTES);
    for segment in header.program_headers(endian, bytes).map_err(malformed)? {
        let (address, size) = (segment.p_paddr(endian), segment.p_memsz(endian));
        if segment.p_type(endian) != PT_LOAD || size == 0 {
            continue;
        }
        let misfit = || file.error(format!("the {size}-byte segment at {address:#x} does not fit"));
        let content = segment.data(endian, bytes).map_err(|()| misfit())?;
        let end = address.checked_add(size).filter(|_| content.len() <= size as usize);
        let end = end.ok_or_else(misfit)?;
        if end <= PROGRAM_BYTES {
            elf.code.resize(elf.code.len().max(end as usize), 0);
            elf.code[address as usize..][..content.len()].copy_from_slice(content);
            elf.code_parts.push(address as usize..end as usize);
        } else if address >= CORE_WINDOWS && end <= CORE_WINDOWS + 4 * CORE_DATA_BYTES {
            room = room.checked_sub(size).ok_or_else(misfit)?;
            let mut content = content.to_vec();
            content.resize(size as usize, 0);
            elf.data.push((address, content));
        } else {
            return Err(misfit());
        }
    }
    let sections = header.sections(endian, bytes).map_err(malformed)?;
    let symbols = sections.symbols(endian, bytes, SHT_SYMTAB).map_err(malformed)?;
    for symbol in symbols.iter().filter(|symbol| symbol.st_type() == STT_FUNC) {
        let name = symbols.symbol_name(endian, symbol).map_err(malformed)?;
        let name = String::from_utf8_lossy(&name[..name.len().min(256)]);
        elf.functions.push((symbol.st_value(endian), name.into_owned()));
    }
    elf.functions.sort();
    Ok(elf)
}

impl CoreElf {
    /// The writes that load the program into a core, which must be held in reset.
    pub fn load(&self, tile: Tile) -> Result<Vec<Op>, FieldError> {
        let mut ops = vec![Op::program(tile, 0, &self.code)?];
        for (address, bytes) in &self.data {
            let window = address.wrapping_sub(CORE_WINDOWS) / CORE_DATA_BYTES;
            let owner = u8::try_from(window).ok().and_then(|window| tile.core_window(window));
            let absent = || FieldError::Absent(format!("{tile} sees no memory at {address:#x}"));
            ops.push(Op::data(owner.ok_or_else(absent)?, address % CORE_DATA_BYTES, bytes)?);
        }
        Ok(ops)
    }
}
