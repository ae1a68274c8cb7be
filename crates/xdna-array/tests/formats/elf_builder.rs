//! Control ELFs laid out as mlir-aie's are. The command's tests share this file.

use xdna_array::{Op, stream};

pub const SHIM_ADDRESS: u32 = 5;
pub const PDI_ADDRESS: u32 = 8;

/// An offset in a stream, a kind, a symbol and an addend.
pub type Relocation = (usize, u32, String, u32);

pub struct Kernel {
    pub name: &'static str,
    pub stream: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

impl Kernel {
    /// Gives each load a relocation, and each patch one on the descriptor just before it. Buffer 0
    /// is the argument `first`.
    pub fn new(name: &'static str, ops: &[Op], first: u32) -> Self {
        let (mut relocations, mut previous, mut start) = (Vec::new(), 0, stream::HEADER_BYTES);
        for op in ops {
            relocations.extend(match *op {
                Op::LoadPdi { id, .. } => Some((start + 8, PDI_ADDRESS, format!(".pdi.{id}"), 0)),
                Op::Patch { argument, offset, .. } => Some((
                    previous + 16,
                    SHIM_ADDRESS,
                    (first + argument).to_string(),
                    offset as u32,
                )),
                _ => None,
            });
            (previous, start) = (start, start + stream::size(op));
        }
        Self { name, stream: stream::write(ops).unwrap(), relocations }
    }
}

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Every name is in section 1, and the two tables of symbols are sections 2 and 3.
#[derive(Default)]
struct Builder {
    strings: Vec<u8>,
    /// The name, type, link and info of each section, and its contents.
    sections: Vec<([u32; 4], Vec<u8>)>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u32 {
        let offset = self.strings.len() as u32;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    fn section(&mut self, name: &str, [kind, link, info]: [u32; 3], contents: Vec<u8>) -> u32 {
        let name = self.string(name);
        self.sections.push(([name, kind, link, info], contents));
        self.sections.len() as u32 - 1
    }

    fn symbol(&mut self, table: usize, name: &str, section: u32) -> u32 {
        let entry = bytes(&[self.string(name), 0, 0, section << 16]);
        self.sections[table].1.extend(entry);
        self.sections[table].1.len() as u32 / 16 - 1
    }

    fn finish(mut self, version: u32) -> Vec<u8> {
        self.sections[1].1 = self.strings;
        let (mut file, mut headers) = (vec![0; 52], Vec::new());
        for ([name, kind, link, info], contents) in &self.sections {
            let (offset, size) = (file.len() as u32, contents.len() as u32);
            headers.extend([*name, *kind, 0, 0, offset, size, *link, *info, 0, 0]);
            file.extend(contents);
            file.resize(file.len().next_multiple_of(4), 0);
        }
        let (table, count) = (file.len() as u32, self.sections.len() as u32);
        let identity = [0x464C_457F, 0x4501_0101, version, 0];
        let header = [1 << 16 | 2, 1, 0, 0, table, 0, 52, 40 << 16, 1 << 16 | count];
        file[..52].copy_from_slice(&bytes(&[&identity[..], &header].concat()));
        [file, bytes(&headers)].concat()
    }
}

/// An ELF of this ABI version. From 0x10 on it is a full ELF, whose kernels have names.
pub fn control_elf(version: u32, pdis: &[(u16, &[u8])], kernels: &[Kernel]) -> Vec<u8> {
    let mut elf = Builder::default();
    elf.section("", [0, 0, 0], Vec::new());
    elf.section(".strtab", [3, 0, 0], Vec::new());
    elf.section(".symtab", [2, 1, 0], vec![0; 16]);
    elf.section(".dynsym", [11, 1, 0], vec![0; 16]);
    let mut relocations = Vec::new();
    for (number, kernel) in kernels.iter().enumerate() {
        for (id, pdi) in pdis {
            elf.section(&format!(".pdi.{id}"), [1, 0, 0], pdi.to_vec());
        }
        let text = elf.section(&format!(".ctrltext.{number}"), [1, 0, 0], kernel.stream.clone());
        for &(offset, kind, ref symbol, addend) in &kernel.relocations {
            let (kind, addend) =
                if version == 1 { (0, addend << 4 | kind) } else { (kind, addend) };
            relocations.extend([offset as u32, elf.symbol(3, symbol, text) << 8 | kind, addend]);
        }
        if version >= 0x10 {
            let function = elf.symbol(2, &format!("_Z{}{}Pc", kernel.name.len(), kernel.name), 0);
            let instance = elf.symbol(2, "sequence", function);
            elf.section(&format!(".group.{number}"), [17, 2, instance], bytes(&[1, text]));
        }
    }
    elf.section(".rela.dyn", [4, 3, 0], bytes(&relocations));
    if version >= 0x10 {
        elf.section(".note.xrt.configuration", [7, 0, 0], bytes(&[4, 4, 6, 0x54_5258, 8]));
    }
    elf.finish(version)
}
