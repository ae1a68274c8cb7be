//! `inspect`: an artifact, xclbin, PDI, stream or core ELF, in words.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xdna_array::artifact::{Artifact, Buffer, Executable, Role};
use xdna_array::{Op, Register, Tile, elf, pdi, stream, xclbin};
use xdna_graph::limits::MAX_FILE_BYTES;
use xdna_isa::Rules;

use crate::design::{pdi_in, stream_in};
use crate::files;
use crate::terminal::{counted, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An artifact, XDNP container, xclbin, PDI, transaction stream or core ELF
    file: PathBuf,
    /// Leave out the operations and the disassembly
    #[arg(long)]
    summary: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let file = files::read(&args.file, MAX_FILE_BYTES)?;
    let mut listing = Listing { full: !args.summary, ..Listing::default() };
    listing.file(&file).with_context(|| args.file.display().to_string())
}

/// Code that is written to consecutive addresses, and the first of them.
type Code = (u32, Vec<u8>);

#[derive(Default)]
struct Listing {
    full: bool,
    /// Whether patches name an artifact's buffers, rather than a command's arguments.
    relocations: bool,
    /// Each program in the order met, with its core.
    programs: Vec<(Tile, Code)>,
}

impl Listing {
    fn file(&mut self, file: &[u8]) -> Result<()> {
        if Artifact::recognise(file) {
            self.artifact("artifact", Artifact::parse(file)?);
        } else if Artifact::recognise_xdnp(file) {
            self.artifact("XDNP container, as it is loaded", Artifact::from_xdnp(file)?);
        } else if xclbin::recognise(file) || pdi::recognise(file) {
            let image = pdi_in(file)?;
            let ops = pdi::parse(image)?;
            if let Ok(container) = xclbin::parse(file) {
                say!("xclbin for {}", counted(container.columns.into(), "column"));
            }
            self.operations(&format!("PDI of {}", size(image.len() as u64)), &ops);
        } else if elf::recognise(file) {
            self.elf(&elf::parse(file)?);
        } else {
            let commands = stream_in(file);
            if !stream::recognise(&commands) {
                bail!(
                    "this is no artifact, xclbin, PDI, stream or core ELF; for a graph, use `check`"
                );
            }
            let ops = stream::parse(&commands)?;
            self.operations(
                &format!("transaction stream of {}", size(commands.len() as u64)),
                &ops,
            );
        }
        self.core_programs();
        Ok(())
    }

    fn artifact(&mut self, title: &str, artifact: Artifact) {
        self.relocations = true;
        say!(
            "{title}: {} numerics, {}",
            artifact.numerics,
            counted(artifact.commands.len(), "command")
        );
        for (index, slot) in artifact.slots.iter().enumerate() {
            let role = if slot.role == Role::Input { "input" } else { "output" };
            let (name, bytes) = (&slot.name, size(slot.bytes()));
            say!("slot {index}: {role} {name:?}, {:?} {:?}, {bytes}", slot.element, slot.shape);
        }
        let (constants, scratch) = (artifact.constants.len() as u64, artifact.scratch_bytes);
        say!("constants: {}; scratch: {}", size(constants), size(scratch));
        self.operations("set-up", &artifact.setup);
        for (index, command) in artifact.commands.iter().enumerate() {
            for stage in &command.stages {
                self.operations(&format!("command {index}, stage {:?}", stage.name), &stage.ops);
            }
        }
        match Executable::new(artifact) {
            Ok(executable) => {
                say!("the verifier accepts it; resident bytes: {}", executable.resident_bytes());
            }
            Err(violation) => say!("the verifier refuses it: {violation}"),
        }
    }

    fn operations(&mut self, title: &str, ops: &[Op]) {
        let pushes = |op: &&Op| match **op {
            Op::Write { address, .. } => {
                matches!(Register::decode(address), Some((_, Register::Queue(..))))
            }
            _ => false,
        };
        let waits = ops.iter().filter(|op| matches!(op, Op::WaitToken { .. })).count();
        let (tasks, waits) =
            (counted(ops.iter().filter(pushes).count(), "task"), counted(waits, "token wait"));
        say!("{title}: {}, with {tasks} and {waits}", counted(ops.len(), "operation"));
        for (index, op) in ops.iter().enumerate() {
            match *op {
                Op::Write { address, value } => self.collect(address, &[value]),
                Op::BlockWrite { address, ref words } => self.collect(address, words),
                _ => {}
            }
            if self.full {
                say!("{index:6}  {}", self.describe(op));
            }
        }
    }

    fn describe(&self, op: &Op) -> String {
        match *op {
            Op::Patch { argument, .. } if self.relocations => {
                let named = Buffer::from_argument(argument).map(|buffer| buffer.to_string());
                let numbered = format!("buffer {argument}");
                op.to_string().replace(&numbered, named.as_ref().unwrap_or(&numbered))
            }
            _ => op.to_string(),
        }
    }

    /// Keeps words that go to program memory.
    fn collect(&mut self, address: u32, words: &[u32]) {
        let Some((tile, Register::Program(offset))) = Register::decode(address) else { return };
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        match self.programs.last_mut() {
            Some((core, (start, code)))
                if *core == tile && *start as usize + code.len() == offset as usize =>
            {
                code.extend(bytes);
            }
            _ => self.programs.push((tile, (offset, bytes.collect()))),
        }
    }

    /// Lists each distinct program once, with the cores that get it.
    fn core_programs(&self) {
        let mut distinct = BTreeMap::<&Code, (usize, BTreeSet<Tile>)>::new();
        for (position, (tile, code)) in self.programs.iter().enumerate() {
            distinct.entry(code).or_insert((position, BTreeSet::new())).1.insert(*tile);
        }
        let mut distinct: Vec<_> = distinct.into_iter().collect();
        distinct.sort_by_key(|(_, (position, _))| *position);
        for (number, ((start, code), (_, tiles))) in distinct.into_iter().enumerate() {
            let places: Vec<_> =
                tiles.iter().map(|tile| format!("({},{})", tile.column(), tile.row())).collect();
            let (cores, places) = (counted(places.len(), "core"), places.join(" "));
            say!("program {number}: {} bytes at {start:#x}, on {cores}: {places}", code.len());
            self.code(code, *start == 0, &[]);
        }
    }

    fn elf(&self, elf: &elf::CoreElf) {
        say!(
            "core ELF: {} bytes of code, {}",
            elf.code.len(),
            counted(elf.functions.len(), "function")
        );
        for (address, bytes) in &elf.data {
            say!("data at {address:#x}: {}", size(bytes.len() as u64));
        }
        self.code(&elf.code, true, &elf.functions);
    }

    /// Disassembles code under its functions' names, and checks it if it starts at the entry point.
    fn code(&self, code: &[u8], whole: bool, functions: &[(u32, String)]) {
        let mut functions = functions.iter().peekable();
        let text = if self.full { xdna_isa::disassemble(code) } else { String::new() };
        for line in text.lines() {
            let address =
                line.split_once(':').and_then(|(hex, _)| u32::from_str_radix(hex.trim(), 16).ok());
            while let Some((_, name)) = functions.next_if(|function| Some(function.0) <= address) {
                say!("{}:", name.escape_debug());
            }
            say!("{line}");
        }
        if whole {
            xdna_isa::check(code, Rules::Chip).iter().for_each(|hazard| say!("hazard: {hazard}"));
        }
    }
}
