//! The PDI, an unsigned boot image, and the CDO inside it: what firmware loads once for a context.
//!
//! Documented in bootgen (`cdo_driver.c`, `imageheadertable-versal.h`,
//! `partitionheadertable-versal.h`). The header's values are those of hrx-system's `bootstrap.c`.

use crate::bytes::{Reader, to_bytes};
use crate::{FormatError, Op};

const PREAMBLE: [u32; 4] = [0xDD, 0x1122_3344, 0x5566_7788, 0x99AA_BBCC];
/// Word offsets of the image header, the partition header and the CDO.
const IMAGE: u32 = 0x24;
const PARTITION: u32 = 0x34;
const BODY: u32 = 0x54;

const CDO_MAGIC: [u32; 3] = [4, 0x004F_4443, 0x200];
const POLL: u32 = 0x101;
const MASK_WRITE: u32 = 0x102;
const WRITE: u32 = 0x103;
const BLOCK_WRITE: u32 = 0x105;
const POLL_64: u32 = 0x106;
const MASK_WRITE_64: u32 = 0x107;
const WRITE_64: u32 = 0x108;
const NOP: u32 = 0x111;
const MARKER: u32 = 0x119;
/// A length field of this value means that the next word holds the length.
const LONG: usize = 255;

fn checksum(words: &[u32]) -> u32 {
    !words.iter().fold(0u32, |sum, &word| sum.wrapping_add(word))
}

/// Appends a header of `length` words: the given ones, zeros, and the checksum.
fn push_header(out: &mut Vec<u32>, length: usize, fields: &[(usize, u32)]) {
    let mut header = vec![0; length];
    for &(byte, value) in fields {
        header[byte / 4] = value;
    }
    header[length - 1] = checksum(&header);
    out.extend(header);
}

/// Whether `bytes` start as a PDI does.
pub fn recognise(bytes: &[u8]) -> bool {
    bytes.starts_with(&to_bytes(&PREAMBLE))
}

/// Serialises operations as a PDI. It holds only writes, polls and no-ops.
pub fn write(ops: &[Op]) -> Result<Vec<u8>, FormatError> {
    let cdo = cdo_words(ops)?;
    let (exact, padded) = (cdo.len() as u32, cdo.len().next_multiple_of(4) as u32);
    let name = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    let mut out = PREAMBLE.to_vec();
    let table = [(0, 0x4_0000), (4, 1), (8, IMAGE), (0xC, 1), (0x10, PARTITION)];
    let identity =
        [(0x18, 0x14CA_8093), (0x28, name(b"IDPP")), (0x2C, 0x20_1020), (0x30, 0x30), (0x44, 1)];
    push_header(&mut out, 32, &[table, identity].concat());
    let image_name = [(0x10, name(b"aie_")), (0x14, name(b"imag")), (0x18, name(b"e\0\0\0"))];
    push_header(
        &mut out,
        16,
        &[[(0, PARTITION), (4, 1), (0x20, 0x1C00_0000)], image_name].concat(),
    );
    let lengths = [(0, padded), (4, exact), (8, padded), (0x20, BODY)];
    let loading = [(0x18, u32::MAX), (0x1C, u32::MAX), (0x24, 0x0200_0006), (0x28, 1)];
    push_header(&mut out, 32, &[lengths, loading].concat());
    out.extend(cdo);
    out.resize((BODY + padded) as usize, 0);
    Ok(to_bytes(&out))
}

/// Serialises operations as a bare CDO, which is what bootgen takes.
pub fn write_cdo(ops: &[Op]) -> Result<Vec<u8>, FormatError> {
    Ok(to_bytes(&cdo_words(ops)?))
}

fn cdo_words(ops: &[Op]) -> Result<Vec<u32>, FormatError> {
    let error = |words: usize, problem| Reader::new("CDO", &[]).at(4 * words).error(problem);
    let mut out = vec![0; 5];
    for op in ops {
        match *op {
            Op::Write { address, value } => push_command(&mut out, WRITE, &[address, value]),
            Op::MaskWrite { address, mask, value } => {
                push_command(&mut out, MASK_WRITE, &[address, mask, value]);
            }
            Op::Poll { address, mask, value } => {
                push_command(&mut out, POLL, &[address, mask, value, u32::MAX]);
            }
            Op::BlockWrite { address, ref words } => {
                // Firmware copies the data by DMA, from a 16-byte boundary.
                let head = if words.len() + 2 >= LONG { 4 } else { 3 };
                if let Some(padding) = ((out.len() + head).wrapping_neg() % 4).checked_sub(1) {
                    push_command(&mut out, NOP, &[0; 2][..padding]);
                }
                push_command(&mut out, BLOCK_WRITE, &[&[0, address], &words[..]].concat());
            }
            Op::Nop => push_command(&mut out, NOP, &[]),
            _ => return Err(error(out.len(), format!("only a stream can hold `{op}`"))),
        }
    }
    if out.len() >= 1 << 29 {
        return Err(error(0, "longer than 2 GiB".into()));
    }
    out[3] = out.len() as u32 - 5;
    out[..3].copy_from_slice(&CDO_MAGIC);
    out[4] = checksum(&out[..4]);
    Ok(out)
}

fn push_command(out: &mut Vec<u32>, id: u32, payload: &[u32]) {
    out.push((payload.len().min(LONG) as u32) << 16 | id);
    if payload.len() >= LONG {
        out.push(payload.len() as u32);
    }
    out.extend(payload);
}

/// Reads a header that ends in its checksum.
fn header<const N: usize>(mut reader: Reader<'_>, name: &str) -> Result<[u32; N], FormatError> {
    let start = reader;
    let words = reader.array::<N>()?;
    if checksum(&words) != 0 {
        return Err(start.error(format!("the {name} fails its checksum")));
    }
    Ok(words)
}

/// Reads the operations of a PDI with one partition, without its no-ops.
pub fn parse(bytes: &[u8]) -> Result<Vec<Op>, FormatError> {
    let file = Reader::new("PDI", bytes);
    if !recognise(bytes) {
        return Err(file.error("the preamble is missing"));
    }
    let at = |words: u32| file.at(4 * words as usize);
    let [_, images, image, partitions, partition, ..] = header::<32>(at(4), "header table")?;
    if (images, partitions) != (1, 1) {
        let problem = format!(
            "{images} images in {partitions} partitions, not one: this boots a Versal device, and \
             configures no NPU"
        );
        return Err(at(4).error(problem));
    }
    header::<16>(at(image), "image header")?;
    let partition = header::<32>(at(partition), "partition header")?;
    let (mut reader, words) = (at(partition[8]), partition[1] as usize);
    let [magic @ .., length, _] = header::<5>(reader, "CDO header")?;
    if magic != CDO_MAGIC || length as usize + 5 > words {
        return Err(reader.error("the partition does not hold a whole CDO of version 2.0"));
    }
    reader.take(20)?;
    let end = reader.offset + { reader }.take(4 * length as usize)?.len();
    let (mut reader, mut ops) = (Reader::new("PDI", &bytes[..end]).at(reader.offset), Vec::new());
    while reader.remaining() > 0 {
        ops.extend(parse_command(&mut reader)?);
    }
    Ok(ops)
}

fn parse_command(reader: &mut Reader<'_>) -> Result<Option<Op>, FormatError> {
    let start = *reader;
    let head = reader.word()?;
    let length = match (head >> 16 & 0xFF) as usize {
        LONG => reader.word()? as usize,
        short => short,
    };
    Ok(Some(match (head & 0xFF00_FFFF, &reader.words(length)?[..]) {
        (WRITE, &[address, value]) | (WRITE_64, &[0, address, value]) => {
            Op::Write { address, value }
        }
        (MASK_WRITE, &[address, mask, value]) | (MASK_WRITE_64, &[0, address, mask, value]) => {
            Op::MaskWrite { address, mask, value }
        }
        (POLL, &[address, mask, value, _, ..]) | (POLL_64, &[0, address, mask, value, _, ..]) => {
            Op::Poll { address, mask, value }
        }
        (BLOCK_WRITE, &[0, address, ref words @ ..]) => {
            Op::BlockWrite { address, words: words.to_vec() }
        }
        (NOP | MARKER, _) => return Ok(None),
        (id, _) => return Err(start.error(format!("unknown command {id:#x} of {length} words"))),
    }))
}
