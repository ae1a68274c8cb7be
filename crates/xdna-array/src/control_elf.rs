//! The ELFs in which mlir-aie ships streams: one alone, or a full ELF with its PDIs.
//!
//! Documented in XRT (`xrt_elf.cpp`, `elf_patcher.cpp`). XRT applies an ELF's relocations on the
//! host. Here they become the operations that have the same effect.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use object::elf::{EM_M32, FileHeader32, SHT_DYNSYM, SHT_SYMTAB};
use object::read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian, SectionIndex, SymbolIndex};

use crate::bytes::{Reader, join};
use crate::{DDR_BIAS, FIRMWARE_BIASED_ARGUMENTS, FormatError, Op, Register, TileKind, stream};

const FORMAT: &str = "control ELF";
const ENDIAN: LittleEndian = LittleEndian;

/// `EI_OSABI` of XRT's ELFs starts here, with AIE2PS.
const FIRST_ABI: u8 = 64;
/// That of npu1 and npu2. Early full ELFs have the next, which later devices took over.
const NPU_ABI: u8 = 69;
/// In this `EI_ABIVERSION`, a relocation's kind is in the low four bits of its addend.
const PACKED_ADDENDS: u8 = 1;

const SHIM_ADDRESS: u32 = 5;
const PDI_ADDRESS: u32 = 8;

/// An xclbin's kernel takes an opcode, a stream and its length before its buffers.
const ARGUMENTS_BEFORE_BUFFERS: u32 = 3;
/// Bytes of a block write before its words, and of a PDI load before its address.
const BLOCK_HEADER: usize = 16;
const LOAD_HEADER: usize = 8;
/// Longer names are cut.
const NAME_BYTES: usize = 256;

type Sections<'a> = SectionTable<'a, FileHeader32<LittleEndian>>;

/// What a control ELF holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ControlElf<'a> {
    /// Whether it is a full ELF, which needs no xclbin.
    pub full: bool,
    /// Its PDIs, by the id that loads them.
    pub pdis: BTreeMap<u16, &'a [u8]>,
    /// Its streams. There is at least one.
    pub sequences: Vec<Sequence>,
}

/// One stream of a control ELF.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sequence {
    /// `KERNEL:INSTANCE`, as XRT names it. It is empty if the ELF has no names.
    pub name: String,
    /// Whether it was built for npu1.
    pub for_npu1: bool,
    /// Its operations. Patches count buffers from 0, and loads name [`ControlElf::pdis`].
    pub ops: Vec<Op>,
    /// The symbols of relocations that no operation can stand for, such as `control-packet`.
    pub unresolved: BTreeSet<String>,
}

struct Relocation {
    kind: u32,
    symbol: String,
    addend: u32,
}

/// A section's relocations, by offset.
type Relocations = BTreeMap<usize, Relocation>;

fn error(problem: impl ToString) -> FormatError {
    Reader::new(FORMAT, &[]).error(problem.to_string())
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(NAME_BYTES)]).into_owned()
}

/// Whether `bytes` start as a control ELF does, for whichever device.
pub fn recognise(bytes: &[u8]) -> bool {
    crate::elf::recognise(bytes)
        && bytes.get(7).is_some_and(|&abi| abi >= FIRST_ABI)
        && bytes.get(18..20) == Some(&EM_M32.to_le_bytes())
}

/// Reads a control ELF for npu1 or npu2.
pub fn parse(bytes: &[u8]) -> Result<ControlElf<'_>, FormatError> {
    let header = FileHeader32::<LittleEndian>::parse(bytes).map_err(error)?;
    header.endian().map_err(error)?;
    let abi = header.e_ident.os_abi;
    let foreign = || error(format!("built for AIE2PS or a later device (OS/ABI {abi}), not npu2"));
    if abi != NPU_ABI && abi != NPU_ABI + 1 {
        return Err(foreign());
    }
    let sections = header.sections(ENDIAN, bytes).map_err(error)?;
    let mut names = sequence_names(&sections, bytes)?;
    let packed = header.e_ident.abi_version == PACKED_ADDENDS;
    let mut relocations = relocations(&sections, bytes, packed)?;

    let full = sections.section_by_name(ENDIAN, b".note.xrt.configuration").is_some();
    let mut elf = ControlElf { full, pdis: BTreeMap::new(), sequences: Vec::new() };
    // Sections that overlap could otherwise make a small file take any amount of memory.
    let mut room = bytes.len();
    for (index, section) in sections.enumerate() {
        let name = text(sections.section_name(ENDIAN, section).map_err(error)?);
        let (id, is_stream) = (pdi_id(&name), name.starts_with(".ctrltext"));
        // Each kernel repeats every PDI.
        if !is_stream && id.is_none_or(|id| elf.pdis.contains_key(&id)) {
            continue;
        }
        let contents = section.data(ENDIAN, bytes).map_err(error)?;
        room = room.checked_sub(contents.len()).ok_or_else(|| error("its sections overlap"))?;
        if let Some(id) = id {
            elf.pdis.insert(id, contents);
            continue;
        }
        if abi != NPU_ABI && !stream::recognise(contents) {
            return Err(foreign());
        }
        let mut sequence = Sequence {
            name: names.remove(&index.0).unwrap_or_default(),
            for_npu1: stream::is_for_npu1(contents),
            ops: Vec::new(),
            unresolved: BTreeSet::new(),
        };
        let relocations = relocations.remove(&index.0).unwrap_or_default();
        let first_buffer = if full { 0 } else { ARGUMENTS_BEFORE_BUFFERS };
        sequence.relocate(contents, relocations, first_buffer).map_err(|inner| FormatError {
            format: FORMAT,
            offset: inner.offset + section.sh_offset(ENDIAN) as usize,
            problem: format!("{}: {}", name.escape_debug(), inner.problem),
        })?;
        elf.sequences.push(sequence);
    }
    if elf.sequences.is_empty() {
        return Err(error("no section holds a stream (.ctrltext)"));
    }
    Ok(elf)
}

/// The number in `.pdi.N`.
fn pdi_id(name: &str) -> Option<u16> {
    name.strip_prefix(".pdi.")?.parse().ok()
}

/// The name of each section that is in a group. A group's symbol names the instance, and its
/// section index is that of the kernel's symbol.
fn sequence_names(
    sections: &Sections<'_>,
    bytes: &[u8],
) -> Result<BTreeMap<usize, String>, FormatError> {
    let symbols = sections.symbols(ENDIAN, bytes, SHT_SYMTAB).map_err(error)?;
    let symbol = |index: u32| {
        let symbol = symbols.symbol(SymbolIndex(index as usize)).map_err(error)?;
        let name = text(symbols.symbol_name(ENDIAN, symbol).map_err(error)?);
        Ok::<_, FormatError>((name, symbol.st_shndx(ENDIAN)))
    };
    let mut names = BTreeMap::new();
    for section in sections.iter() {
        let Some((_, members)) = section.group(ENDIAN, bytes).map_err(error)? else { continue };
        let (instance, kernel) = symbol(section.sh_info(ENDIAN))?;
        let name = format!("{}:{instance}", demangle(&symbol(kernel.into())?.0));
        for member in members {
            let member = SectionIndex(member.get(ENDIAN) as usize);
            sections.section(member).map_err(error)?;
            if names.insert(member.0, name.clone()).is_some() {
                return Err(error(format!("section {} is in two groups", member.0)));
            }
        }
    }
    Ok(names)
}

/// The name in a C++ function's symbol: `_Z`, a length, the name and the parameters.
fn demangle(symbol: &str) -> &str {
    let name = symbol.strip_prefix("_Z").and_then(|rest| {
        let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        rest.get(..length.parse().ok()?)
    });
    name.unwrap_or(symbol)
}

/// The relocations of each section. A relocation's symbol says which section it applies to.
fn relocations(
    sections: &Sections<'_>,
    bytes: &[u8],
    packed: bool,
) -> Result<BTreeMap<usize, Relocations>, FormatError> {
    let mut all = BTreeMap::<usize, Relocations>::new();
    let Some((_, table)) = sections.section_by_name(ENDIAN, b".rela.dyn") else { return Ok(all) };
    let entries = table.rela(ENDIAN, bytes).map_err(error)?;
    let (entries, _) = entries.ok_or_else(|| error(".rela.dyn holds no relocations"))?;
    let symbols = sections.symbols(ENDIAN, bytes, SHT_DYNSYM).map_err(error)?;
    for entry in entries {
        let symbol = symbols.symbol(SymbolIndex(entry.r_sym(ENDIAN) as usize)).map_err(error)?;
        let section = SectionIndex(symbol.st_shndx(ENDIAN).into());
        sections.section(section).map_err(error)?;
        let symbol = text(symbols.symbol_name(ENDIAN, symbol).map_err(error)?);
        let addend = entry.r_addend(ENDIAN).cast_unsigned();
        let (kind, addend) =
            if packed { (addend & 0xF, addend >> 4) } else { (entry.r_type(ENDIAN), addend) };
        let offset = entry.r_offset(ENDIAN) as usize;
        let relocation = Relocation { kind, symbol, addend };
        if all.entry(section.0).or_default().insert(offset, relocation).is_some() {
            return Err(error(format!("two relocations apply at {offset:#x}")));
        }
    }
    Ok(all)
}

impl Sequence {
    /// Takes the operations of a stream, with its relocations applied.
    fn relocate(
        &mut self,
        stream: &[u8],
        relocations: Relocations,
        first_buffer: u32,
    ) -> Result<(), FormatError> {
        let mut relocations = relocations.into_iter().peekable();
        let misplaced = |offset: usize, relocation: &Relocation| {
            let (symbol, kind) = (&relocation.symbol, relocation.kind);
            let problem =
                format!("the relocation of {symbol:?}, of kind {kind}, fits no operation");
            Reader::new(FORMAT, &[]).at(offset).error(problem)
        };
        // The stream still holds the patch that each relocation was made from.
        let mut relocated = HashSet::new();
        for (start, mut op) in stream::parse_located(stream)? {
            let (end, mut patches) = (start + stream::size(&op), Vec::new());
            while let Some((offset, relocation)) = relocations.next_if(|next| next.0 < end) {
                let argument = relocation.symbol.parse::<u32>().ok();
                let buffer = argument.and_then(|argument| argument.checked_sub(first_buffer));
                match (relocation.kind, buffer, pdi_id(&relocation.symbol), &mut op) {
                    (SHIM_ADDRESS, Some(buffer), ..) => {
                        let within = offset.checked_sub(start + BLOCK_HEADER);
                        let (address, held) = within
                            .and_then(|within| shim_address(&op, within))
                            .ok_or_else(|| misplaced(offset, &relocation))?;
                        let bias = if buffer < FIRMWARE_BIASED_ARGUMENTS { 0 } else { DDR_BIAS };
                        let offset = held + u64::from(relocation.addend) + bias;
                        patches.push(Op::Patch { address, argument: buffer, offset });
                        relocated.insert(address);
                    }
                    (PDI_ADDRESS, _, Some(pdi), Op::LoadPdi { id, address, .. })
                        if offset == start + LOAD_HEADER =>
                    {
                        (*id, *address) = (pdi, 0);
                    }
                    (PDI_ADDRESS, _, Some(_), _) => return Err(misplaced(offset, &relocation)),
                    _ => _ = self.unresolved.insert(relocation.symbol),
                }
            }
            if !matches!(op, Op::Patch { address, .. } if relocated.remove(&address)) {
                self.ops.push(op);
            }
            self.ops.extend(patches);
        }
        relocations
            .next()
            .map_or(Ok(()), |(offset, relocation)| Err(misplaced(offset, &relocation)))
    }
}

/// The address register of the shim descriptor that starts this many bytes into a block write,
/// and the address that is written there.
fn shim_address(op: &Op, within: usize) -> Option<(u32, u64)> {
    let Op::BlockWrite { address, words } = op else { return None };
    let &[_, low, high] = words.get(within / 4..)?.first_chunk()?;
    let first = address.checked_add(u32::try_from(within).ok()?)?;
    let (tile, register) = Register::decode(first)?;
    let fits = within.is_multiple_of(4)
        && tile.kind() == TileKind::Shim
        && matches!(register, Register::Descriptor(_, 0));
    fits.then(|| (first + 4, join(low, high & 0xFFFF)))
}
