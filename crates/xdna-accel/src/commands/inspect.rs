//! `inspect`: an artifact, xclbin, PDI, stream or ELF, in words.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xdna_array::artifact::{Artifact, Buffer, Executable, Role};
use xdna_array::control_elf::{self, ControlElf};
use xdna_array::{Op, Register, elf, pdi, stream, xclbin};
use xdna_isa::Rules;

use crate::design::{NPU1, Programs, pdi_in, stream_in};
use crate::program::read_program;
use crate::terminal::{counted, say, size};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An artifact, XDNP container, xclbin, PDI, transaction stream, full or stream ELF, or core ELF
    file: PathBuf,
    /// Leave out the operations and the disassembly
    #[arg(long)]
    summary: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let file = read_program(&args.file)?;
    let mut listing = Listing { full: !args.summary, ..Listing::default() };
    listing.file(&file).with_context(|| args.file.display().to_string())
}

#[derive(Default)]
struct Listing {
    full: bool,
    /// Whether patches name an artifact's buffers, rather than a command's arguments.
    relocations: bool,
    programs: Programs,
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
            let device = device(Programs::of(&ops).are_for_npu1());
            if let Ok(container) = xclbin::parse(file) {
                say!("xclbin for {}{device}", counted(container.columns.into(), "column"));
            }
            self.operations(&format!("PDI of {}{device}", size(image.len() as u64)), &ops);
        } else if control_elf::recognise(file) {
            self.control_elf(&control_elf::parse(file)?)?;
        } else if elf::recognise(file) {
            self.core_elf(&elf::parse(file)?);
        } else {
            let commands = stream_in(file);
            if !stream::recognise(&commands) {
                bail!("this is no artifact, xclbin, PDI, stream or ELF; for a graph, use `check`");
            }
            let ops = stream::parse_either(&commands)?;
            let (bytes, device) =
                (size(commands.len() as u64), device(stream::is_for_npu1(&commands)));
            self.operations(&format!("transaction stream of {bytes}{device}"), &ops);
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
        for state in &artifact.states {
            say!("state: slot {} may share the buffer of slot {}", state.output, state.input);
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

    fn control_elf(&mut self, elf: &ControlElf<'_>) -> Result<()> {
        let mut pdis = Vec::new();
        for (id, image) in &elf.pdis {
            let ops = pdi::parse(image).with_context(|| format!("PDI {id}"))?;
            pdis.push((format!("PDI {id} of {}", size(image.len() as u64)), ops));
        }
        say!(
            "{}{}: {}, {}",
            if elf.full { "full ELF" } else { "stream ELF" },
            device(elf.sequences.iter().any(|sequence| sequence.for_npu1)),
            counted(elf.sequences.len(), "stream"),
            counted(pdis.len(), "PDI")
        );
        pdis.iter().for_each(|(title, ops)| self.operations(title, ops));
        for sequence in &elf.sequences {
            let title = format!("stream {}", sequence.name.escape_debug());
            self.operations(title.trim_end(), &sequence.ops);
            for symbol in &sequence.unresolved {
                say!("it needs {symbol:?} from the runtime, which `sim` does not supply");
            }
        }
        Ok(())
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
        self.programs.add(ops);
        for (index, op) in ops.iter().enumerate().filter(|_| self.full) {
            self.describe(op).lines().for_each(|line| say!("{index:6}  {line}"));
        }
    }

    fn describe(&self, op: &Op) -> String {
        match *op {
            Op::Patch { argument, .. } if self.relocations => {
                let named = Buffer::from_argument(argument).map(|buffer| buffer.to_string());
                let numbered = format!("buffer {argument}");
                op.to_string().replace(&numbered, named.as_ref().unwrap_or(&numbered))
            }
            // One write may hold several descriptors, which then get a line each.
            Op::BlockWrite { address, ref words } if holds_descriptors(address, words) => {
                let each =
                    (address..).step_by(4 * DESCRIPTOR_WORDS).zip(words.chunks(DESCRIPTOR_WORDS));
                let line = |(address, words): (u32, &[u32])| {
                    Op::BlockWrite { address, words: words.into() }.to_string()
                };
                each.map(line).collect::<Vec<_>>().join("\n")
            }
            _ => op.to_string(),
        }
    }

    /// Lists each distinct program once, with the cores that get it.
    fn core_programs(&self) {
        for (number, (program, tiles)) in self.programs.list().into_iter().enumerate() {
            let places: Vec<_> =
                tiles.iter().map(|tile| format!("({},{})", tile.column(), tile.row())).collect();
            let (cores, places) = (counted(places.len(), "core"), places.join(" "));
            let (start, code) = (program.start(), program.code());
            let bytes = code.len() - start;
            say!("program {number}: {bytes} bytes at {start:#x}, on {cores}: {places}");
            if xdna_isa::is_older_code(&code) {
                say!("its code is for the AIE2 cores of {NPU1}, and is not disassembled");
            } else {
                self.code(&code, &program.parts(), &[]);
            }
        }
    }

    fn core_elf(&self, elf: &elf::CoreElf) {
        say!(
            "core ELF: {} bytes of code, {}",
            elf.code.len(),
            counted(elf.functions.len(), "function")
        );
        for (address, bytes) in &elf.data {
            say!("data at {address:#x}: {}", size(bytes.len() as u64));
        }
        self.code(&elf.code, &elf.code_parts, &elf.functions);
    }

    /// Disassembles code under its functions' names, and checks it if it starts at the entry point.
    fn code(&self, code: &[u8], parts: &[Range<usize>], functions: &[(u32, String)]) {
        let mut functions = functions.iter().peekable();
        let listed = if self.full { parts } else { &[] };
        for line in xdna_isa::disassemble_parts(code, listed).lines() {
            let address =
                line.split_once(':').and_then(|(hex, _)| u32::from_str_radix(hex.trim(), 16).ok());
            while let Some((_, name)) = functions.next_if(|function| Some(function.0) <= address) {
                say!("{}:", name.escape_debug());
            }
            say!("{line}");
        }
        if parts.iter().any(|part| part.start == 0) {
            let hazards = xdna_isa::check(code, Rules::Chip);
            hazards.iter().for_each(|hazard| say!("hazard: {hazard}"));
        }
    }
}

/// What a title says of the device, if it is not this one.
fn device(for_npu1: bool) -> String {
    if for_npu1 { format!(", built for {NPU1}") } else { String::new() }
}

/// The words from one descriptor to the next, in every kind of tile.
const DESCRIPTOR_WORDS: usize = 8;

fn holds_descriptors(address: u32, words: &[u32]) -> bool {
    matches!(Register::decode(address), Some((_, Register::Descriptor(_, 0))))
        && words.len() > DESCRIPTOR_WORDS
        && words.len().is_multiple_of(DESCRIPTOR_WORDS)
}
