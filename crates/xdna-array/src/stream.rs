//! The transaction stream, version 0.1: what firmware runs for each command.
//!
//! Documented in mlir-aie's `TxnEncoding.h` and aie-rt's `xaiegbl.h`.

use crate::bytes::{Reader, join, to_bytes};
use crate::{COLUMNS, Channel, Direction, FormatError, Op, ROWS, Tile};

/// Bytes before the first operation.
pub const HEADER_BYTES: usize = 16;

const FORMAT: &str = "transaction stream";
const VERSION: [u8; 2] = [0, 1];
const GENERATION: u8 = 4;
const NPU1_GENERATION: u8 = 3;

const WRITE: u32 = 0;
const BLOCK_WRITE: u32 = 1;
const MASK_WRITE: u32 = 3;
const POLL: u32 = 4;
const NOP: u32 = 5;
const PREEMPT: u32 = 6;
const LOAD_PDI: u32 = 8;
const WAIT_TOKEN: u32 = 0x80;
const PATCH: u32 = 0x81;

/// Whether `bytes` start as a stream does, of whichever generation.
pub fn recognise(bytes: &[u8]) -> bool {
    bytes.starts_with(&VERSION) || bytes.starts_with(&[1, 0])
}

/// Bytes that an operation takes in a stream.
pub fn size(op: &Op) -> usize {
    match op {
        Op::Nop | Op::Preempt { .. } => 4,
        Op::WaitToken { .. } | Op::LoadPdi { .. } => 16,
        Op::BlockWrite { words, .. } => 16 + 4 * words.len(),
        Op::Write { .. } => 24,
        Op::MaskWrite { .. } => 28,
        Op::Poll { .. } => 32,
        Op::Patch { .. } => 48,
    }
}

/// Serialises operations for the whole array. It fails only past 4 GiB.
pub fn write(ops: &[Op]) -> Result<Vec<u8>, FormatError> {
    let total = HEADER_BYTES + ops.iter().map(size).sum::<usize>();
    let too_long = |_| Reader::new(FORMAT, &[]).error(format!("{total} bytes pass 4 GiB"));
    let mut out = vec![
        u32::from_le_bytes([VERSION[0], VERSION[1], GENERATION, ROWS]),
        u32::from_le_bytes([COLUMNS, 1, 0, 0]),
        ops.len() as u32,
        u32::try_from(total).map_err(too_long)?,
    ];
    for op in ops {
        let size = size(op) as u32;
        match *op {
            Op::Write { address, value } => out.extend([WRITE, 0, address, 0, value, size]),
            Op::BlockWrite { address, ref words } => {
                out.extend([BLOCK_WRITE, place(address), address, size]);
                out.extend(words);
            }
            Op::MaskWrite { address, mask, value } => {
                out.extend([MASK_WRITE, 0, address, 0, value, mask, size]);
            }
            Op::Poll { address, mask, value } => {
                out.extend([POLL, 0, address, 0, value, mask, size, 0]);
            }
            Op::WaitToken { channel: Channel { tile, direction, index }, columns, rows } => {
                let first = u32::from_le_bytes([direction as u8, tile.row(), tile.column(), 0]);
                out.extend([
                    WAIT_TOKEN,
                    size,
                    first,
                    u32::from_le_bytes([0, rows, columns, index]),
                ]);
            }
            Op::Patch { address, argument, offset } => {
                out.extend([PATCH, size, 0, 0, 0, 0, address, 0, argument, 0]);
                out.extend([offset as u32, (offset >> 32) as u32]);
            }
            Op::Nop => out.push(NOP),
            Op::Preempt { level } => out.push(PREEMPT | u32::from(level) << 8),
            Op::LoadPdi { id, bytes, address } => {
                let (low, high) = (address as u32, (address >> 32) as u32);
                out.extend([LOAD_PDI | u32::from(id) << 16, bytes, low, high]);
            }
        }
    }
    Ok(to_bytes(&out))
}

/// The column and row that a block write repeats beside its address.
fn place(address: u32) -> u32 {
    address >> 25 | (address >> 20 & 0x1F) << 8
}

/// The length that the stream at the start of `bytes` declares. Firmware goes by this one.
pub fn declared_bytes(bytes: &[u8]) -> Result<usize, FormatError> {
    Ok(Reader::new(FORMAT, bytes).array::<4>()?[3] as usize)
}

/// Reads a stream exactly: its counts and sizes agree, reserved words are zero, a repeated column
/// and row are zero or right, and nothing follows it.
pub fn parse(bytes: &[u8]) -> Result<Vec<Op>, FormatError> {
    if is_for_npu1(bytes) {
        let problem = "built for npu1 (XDNA1, device generation 3), not npu2 (XDNA2)";
        return Err(Reader::new(FORMAT, bytes).error(problem));
    }
    parse_either(bytes)
}

/// Whether `bytes` start as a stream for the NPU before this one does.
pub fn is_for_npu1(bytes: &[u8]) -> bool {
    recognise(bytes) && bytes.get(2) == Some(&NPU1_GENERATION)
}

/// As [`parse`], but also reads a stream for npu1, which has the same operations.
pub fn parse_either(bytes: &[u8]) -> Result<Vec<Op>, FormatError> {
    Ok(parse_located(bytes)?.into_iter().map(|(_, op)| op).collect())
}

/// As [`parse_either`], with the offset of each operation.
pub(crate) fn parse_located(bytes: &[u8]) -> Result<Vec<(usize, Op)>, FormatError> {
    let start = Reader::new(FORMAT, bytes);
    let mut reader = start;
    let [device, shape, count, total] = reader.array()?;
    let ([major, minor, generation, rows], [columns, memory_rows, ..]) =
        (device.to_le_bytes(), shape.to_le_bytes());
    if [major, minor] != VERSION {
        return Err(start.error(format!("version {major}.{minor}, where only 0.1 is known")));
    }
    if generation != GENERATION && generation != NPU1_GENERATION {
        let problem = format!("built for device generation {generation}, not 4 (XDNA2, npu2)");
        return Err(start.error(problem));
    }
    if rows != ROWS || memory_rows != 1 || !(1..=COLUMNS).contains(&columns) {
        return Err(start.error(format!("no XDNA2 array has {columns} columns of {rows} rows")));
    }
    if total as usize != bytes.len() {
        let problem = format!("the header declares {total} bytes, but there are {}", bytes.len());
        return Err(start.error(problem));
    }
    let mut ops = Vec::new();
    while reader.remaining() > 0 {
        ops.push((reader.offset, parse_op(&mut reader)?));
    }
    if ops.len() != count as usize {
        let problem =
            format!("the header declares {count} operations, but there are {}", ops.len());
        return Err(start.error(problem));
    }
    Ok(ops)
}

fn parse_op(reader: &mut Reader<'_>) -> Result<Op, FormatError> {
    let start = *reader;
    let head = reader.word()?;
    let op = match head & 0xFF {
        WRITE => match (head, reader.array()?) {
            (WRITE, [0, address, 0, value, 24]) => Some(Op::Write { address, value }),
            _ => None,
        },
        BLOCK_WRITE => match (head, reader.array()?) {
            (BLOCK_WRITE, [at, address, size @ (16..)])
                if size % 4 == 0 && [0, place(address)].contains(&at) =>
            {
                Some(Op::BlockWrite { address, words: reader.words(size as usize / 4 - 4)? })
            }
            _ => None,
        },
        // aie-rt pads these two to 32 bytes, and mlir-aie does not.
        MASK_WRITE | POLL => match (head, reader.array()?) {
            (MASK_WRITE | POLL, [0, address, 0, value, mask, size @ (28 | 32)]) => {
                let op = match head {
                    POLL => Op::Poll { address, mask, value },
                    _ => Op::MaskWrite { address, mask, value },
                };
                (size == 28 || reader.word()? == 0).then_some(op)
            }
            _ => None,
        },
        NOP => (head == NOP).then_some(Op::Nop),
        PREEMPT => (head >> 16 == 0).then_some(Op::Preempt { level: (head >> 8) as u8 }),
        LOAD_PDI => {
            let [bytes, low, high] = reader.array()?;
            let op = Op::LoadPdi { id: (head >> 16) as u16, bytes, address: join(low, high) };
            (head & 0xFFFF == LOAD_PDI).then_some(op)
        }
        WAIT_TOKEN => match (head, reader.array()?) {
            (WAIT_TOKEN, [16, first, range]) => token_wait(first, range),
            _ => None,
        },
        PATCH => match (head, reader.array()?) {
            (PATCH, [48, 0, 0, 0, 0, address, 0, argument, 0, low, high]) => {
                Some(Op::Patch { address, argument, offset: join(low, high) })
            }
            _ => None,
        },
        code => {
            let problem = match unread_operation(code) {
                Some(name) => format!("operation {code:#x} ({name}) is not supported"),
                None => format!("unknown operation {code:#x}"),
            };
            return Err(start.error(problem));
        }
    };
    let problem =
        || format!("operation {:#x} has a wrong size, tile or reserved field", head & 0xFF);
    op.ok_or_else(|| start.error(problem()))
}

/// The operations that firmware has and this reader lacks.
fn unread_operation(code: u32) -> Option<&'static str> {
    Some(match code {
        7 => "a busy poll",
        9 => "loading program memory",
        10..=13 => "scratchpad parameters",
        14 | 15 => "setting up a shim descriptor",
        0x82 => "reading registers",
        0x83 => "recording the timer",
        0x84 => "a merged wait",
        _ => return None,
    })
}

fn token_wait(first: u32, range: u32) -> Option<Op> {
    let ([direction, row, column, 0], [0, rows @ (1..), columns @ (1..), index]) =
        (first.to_le_bytes(), range.to_le_bytes())
    else {
        return None;
    };
    let direction = *[Direction::S2mm, Direction::Mm2s].get(usize::from(direction))?;
    let tile = Tile::new(column, row)?;
    Tile::new(column.checked_add(columns - 1)?, row.checked_add(rows - 1)?)?;
    let channel = Channel { tile, direction, index };
    (index < tile.kind().channels()).then_some(Op::WaitToken { channel, columns, rows })
}
