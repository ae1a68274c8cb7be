//! The artifact's file format, as `layout.json` pins it.

use std::num::NonZeroU32;
use std::time::Duration;

use super::{
    Artifact, Buffer, ChosenRow, Command, Element, Indices, MAX_COMMANDS, MAX_FILE_BYTES,
    MAX_INDEX_RECORDS, MAX_NAME_BYTES, MAX_RANK, MAX_SLOTS, Numerics, Role, Slot, Stage,
};
use super::{Cut, State};
use crate::bytes::{Reader, join};
use crate::{FormatError, Op, stream};

const MAGIC: &[u8; 8] = b"XDNA-ART";
const NEWEST_VERSION: u32 = 3;
/// The device generation of XDNA2, as a stream's header gives it.
const TARGET: u32 = 4;
const CHECKSUM: usize = 12;
const TOTAL: usize = 16;
const NUMERICS: usize = 28;
const CONTRACTS: [Numerics; 3] = [Numerics::Exact, Numerics::BlockFloat, Numerics::Bf16];

impl Artifact {
    /// Whether `bytes` start as an artifact does.
    pub fn recognise(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// The numerical contract in a file's header, if it has one.
    pub fn numerics_of(bytes: &[u8]) -> Option<Numerics> {
        let code = u32::from_le_bytes(*bytes.get(NUMERICS..)?.first_chunk()?);
        CONTRACTS.get(code as usize).copied()
    }

    /// The oldest format that holds it, so that the most hosts can load it.
    fn version(&self) -> u32 {
        let is_first = self.indices.is_empty()
            && self.chosen_rows.is_empty()
            && self.numerics != Numerics::Bf16
            && self.slots.iter().all(|slot| Element::ALL.contains(&slot.element));
        let is_newer = |row: &ChosenRow| {
            let is_output = |slot: u16| usize::from(slot) >= self.slots_for(Role::Input).count();
            row.cut.is_some() || matches!(row.table, Buffer::Slot(slot) if is_output(slot))
        };
        let has_state = !self.states.is_empty()
            || self.state_commands > 0
            || self.chosen_rows.iter().any(is_newer);
        if has_state {
            3
        } else if is_first {
            1
        } else {
            2
        }
    }

    /// Serialises the artifact. Equal artifacts give equal bytes. It fails only past
    /// [`MAX_FILE_BYTES`].
    pub fn to_bytes(&self) -> Result<Vec<u8>, FormatError> {
        Ok([&self.head()?[..], &self.constants].concat())
    }

    /// The file up to its constants, which are the rest of it. A writer need not copy them.
    pub fn head(&self) -> Result<Vec<u8>, FormatError> {
        let (mut out, version) = (Writer(MAGIC.to_vec()), self.version());
        out.words([version, 0, 0, 0, TARGET, self.numerics as u32]);
        out.words([self.slots.len() as u32, self.commands.len() as u32]);
        out.long(self.scratch_bytes);
        out.long(self.constants.len() as u64);
        for slot in &self.slots {
            out.words([slot.role as u32, slot.element as u32, slot.shape.len() as u32]);
            slot.shape.iter().for_each(|&size| out.long(size));
            out.name(&slot.name);
        }
        out.0.extend(stream::write(&self.setup)?);
        for command in &self.commands {
            out.words([command.stages.len() as u32]);
            for stage in &command.stages {
                out.long(stage.estimate.as_nanos().try_into().unwrap_or(u64::MAX));
                out.name(&stage.name);
                out.0.extend(stream::write(&stage.ops)?);
            }
        }
        if version > 1 {
            out.words([self.indices.len() as u32, self.chosen_rows.len() as u32]);
            self.indices.iter().for_each(|indices| out.indices(indices));
            for row in &self.chosen_rows {
                out.indices(&row.index);
                out.words([row.table.argument(), row.step]);
                if version > 2 {
                    out.words(row.cut.map_or([0; 2], |cut| [cut.parts.get(), cut.rows.get()]));
                }
            }
        }
        if version > 2 {
            out.words([self.states.len() as u32, self.state_commands]);
            self.states
                .iter()
                .for_each(|state| out.words([state.input.into(), state.output.into()]));
        }
        let mut bytes = out.0;
        let total = (bytes.len() + self.constants.len()) as u64;
        if total > MAX_FILE_BYTES {
            let problem = format!("{total} bytes; the limit is {MAX_FILE_BYTES}: split the model");
            return Err(Reader::new("artifact", &bytes).at(TOTAL).error(problem));
        }
        bytes[TOTAL..TOTAL + 8].copy_from_slice(&total.to_le_bytes());
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&bytes[TOTAL..]);
        checksum.update(&self.constants);
        bytes[CHECKSUM..TOTAL].copy_from_slice(&checksum.finalize().to_le_bytes());
        Ok(bytes)
    }

    /// Reads an artifact. The result is well formed; only [`super::Executable::new`] finds it safe.
    pub fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        let file = Reader::new("artifact", bytes);
        let mut reader = file;
        if reader.take(MAGIC.len())? != MAGIC {
            return Err(file.error("the magic number is missing"));
        }
        let [version, checksum] = reader.array()?;
        if !(1..=NEWEST_VERSION).contains(&version) {
            return Err(file.error(format!(
                "format version {version}, and this build reads versions 1 to {NEWEST_VERSION}: compile the graph again"
            )));
        }
        let total = long(&mut reader)?;
        if total != bytes.len() as u64 {
            let problem = if total > bytes.len() as u64 { "truncated" } else { "too long" };
            return Err(
                file.error(format!("{problem}: it declares {total} bytes and has {}", bytes.len()))
            );
        }
        if crc32fast::hash(&bytes[TOTAL..]) != checksum {
            return Err(file.at(CHECKSUM).error("the checksum is wrong: the file is damaged"));
        }
        if reader.word()? != TARGET {
            return Err(reader.error("it was compiled for another device than XDNA2"));
        }
        let numerics = choice(&mut reader, "numerical contract", &CONTRACTS)?;
        let slots = count(&mut reader, "slots", MAX_SLOTS)?;
        let commands = count(&mut reader, "commands", MAX_COMMANDS)?;
        let (scratch_bytes, constant_bytes) = (long(&mut reader)?, long(&mut reader)?);
        let slots = (0..slots).map(|_| slot(&mut reader)).collect::<Result<_, _>>()?;
        let setup = ops(&mut reader)?;
        let commands = (0..commands).map(|_| command(&mut reader)).collect::<Result<_, _>>()?;
        let mut records =
            |what| if version > 1 { count(&mut reader, what, MAX_INDEX_RECORDS) } else { Ok(0) };
        let (ranges, rows) = (records("ranges of indices")?, records("chosen rows")?);
        let indices = (0..ranges).map(|_| indices(&mut reader)).collect::<Result<_, _>>()?;
        let chosen_rows =
            (0..rows).map(|_| chosen_row(&mut reader, version)).collect::<Result<_, _>>()?;
        let (states, state_commands) =
            if version > 2 { states(&mut reader)? } else { (Vec::new(), 0) };
        if reader.remaining() as u64 != constant_bytes {
            return Err(reader.error(format!(
                "{} bytes of constants, not {constant_bytes}",
                reader.remaining()
            )));
        }
        let constants = bytes[reader.offset..].to_vec();
        let artifact = Self {
            numerics,
            slots,
            constants,
            scratch_bytes,
            setup,
            commands,
            indices,
            chosen_rows,
            states,
            state_commands,
        };
        if artifact.version() > version {
            return Err(
                file.error(format!("it has a type or a contract that version {version} lacks"))
            );
        }
        Ok(artifact.without_unused_steps())
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn words<const N: usize>(&mut self, words: [u32; N]) {
        self.0.extend(words.map(u32::to_le_bytes).as_flattened());
    }

    fn long(&mut self, value: u64) {
        self.0.extend(value.to_le_bytes());
    }

    fn indices(&mut self, indices: &Indices) {
        self.words([indices.slot.into(), indices.first, indices.count, indices.rows]);
    }

    fn name(&mut self, name: &str) {
        self.words([name.len() as u32]);
        self.0.extend(name.as_bytes());
        self.0.resize(self.0.len().next_multiple_of(4), 0);
    }
}

pub(super) fn long(reader: &mut Reader<'_>) -> Result<u64, FormatError> {
    reader.array().map(|[low, high]| join(low, high))
}

pub(super) fn count(
    reader: &mut Reader<'_>,
    what: &str,
    limit: usize,
) -> Result<usize, FormatError> {
    let start = *reader;
    match reader.word()? as usize {
        count if count <= limit => Ok(count),
        count => Err(start.error(format!("{count} {what}; the limit is {limit}"))),
    }
}

fn choice<T: Copy>(reader: &mut Reader<'_>, what: &str, choices: &[T]) -> Result<T, FormatError> {
    let start = *reader;
    let code = reader.word()?;
    choices.get(code as usize).copied().ok_or_else(|| start.error(format!("unknown {what} {code}")))
}

fn name(reader: &mut Reader<'_>) -> Result<String, FormatError> {
    let start = *reader;
    let bytes = count(reader, "bytes in a name", MAX_NAME_BYTES)?;
    let (text, padding) = reader.take(bytes.next_multiple_of(4))?.split_at(bytes);
    match std::str::from_utf8(text) {
        Ok(text) if padding.iter().all(|&byte| byte == 0) => Ok(text.to_owned()),
        _ => Err(start.error("a name is not UTF-8 padded with zeros")),
    }
}

fn slot(reader: &mut Reader<'_>) -> Result<Slot, FormatError> {
    let role = choice(reader, "role", &[Role::Input, Role::Output])?;
    let element = choice(reader, "element type", &[&Element::ALL[..], &Element::FURTHER].concat())?;
    let rank = count(reader, "dimensions", MAX_RANK)?;
    let shape = (0..rank).map(|_| long(reader)).collect::<Result<_, _>>()?;
    Ok(Slot { role, element, shape, name: name(reader)? })
}

fn indices(reader: &mut Reader<'_>) -> Result<Indices, FormatError> {
    let slot = count(reader, "slots", MAX_SLOTS)? as u16;
    reader.array().map(|[first, count, rows]| Indices { slot, first, count, rows })
}

fn chosen_row(reader: &mut Reader<'_>, version: u32) -> Result<ChosenRow, FormatError> {
    let (index, start, [table, step]) = (indices(reader)?, *reader, reader.array()?);
    let table = Buffer::from_argument(table)
        .ok_or_else(|| start.error(format!("unknown buffer {table:#x}")))?;
    let cut = match if version > 2 { reader.array()? } else { [0; 2] }.map(NonZeroU32::new) {
        [Some(parts), Some(rows)] => Some(Cut { parts, rows }),
        [None, None] => None,
        _ => return Err(start.error("a transfer is cut into no parts, or into empty ones")),
    };
    Ok(ChosenRow { index, table, step, cut })
}

fn states(reader: &mut Reader<'_>) -> Result<(Vec<State>, u32), FormatError> {
    let (states, commands) = (count(reader, "states", MAX_SLOTS)?, reader.word()?);
    let mut slot = || count(reader, "slots", MAX_SLOTS).map(|slot| slot as u16);
    let states = (0..states).map(|_| Ok(State { input: slot()?, output: slot()? }));
    Ok((states.collect::<Result<_, _>>()?, commands))
}

fn ops(reader: &mut Reader<'_>) -> Result<Vec<Op>, FormatError> {
    let start = *reader;
    let bytes = stream::declared_bytes({ start }.take(stream::HEADER_BYTES)?)?;
    stream::parse(reader.take(bytes)?)
        .map_err(|error| start.at(start.offset + error.offset).error(error.problem))
}

fn command(reader: &mut Reader<'_>) -> Result<Command, FormatError> {
    let stages = (0..reader.word()?).map(|_| {
        Ok(Stage {
            estimate: Duration::from_nanos(long(reader)?),
            name: name(reader)?,
            ops: ops(reader)?,
        })
    });
    Ok(Command { stages: stages.collect::<Result<_, _>>()? })
}
