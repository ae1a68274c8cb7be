//! XRT's container, read as far as the PDI inside it.
//!
//! Documented in XRT's `xclbin.h`.

use crate::FormatError;
use crate::bytes::{Reader, join};

const SECTION_COUNT: usize = 0x1C0;
const SECTION_HEADERS: usize = 0x1C8;
const AIE_PARTITION: u32 = 32;
/// Offsets in the partition section, and in an entry of its list of PDIs.
const PARTITION_COLUMNS: usize = 32;
const PARTITION_PDIS: usize = 120;
const PDI_IMAGE: usize = 16;

/// What an xclbin holds for the array.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Xclbin<'a> {
    /// Columns that the design asks for.
    pub columns: u16,
    /// Its PDI.
    pub pdi: &'a [u8],
}

/// Whether `bytes` start as an xclbin does.
pub fn recognise(bytes: &[u8]) -> bool {
    bytes.starts_with(b"xclbin2\0")
}

/// Reads an xclbin that holds one PDI.
pub fn parse(bytes: &[u8]) -> Result<Xclbin<'_>, FormatError> {
    let file = Reader::new("xclbin", bytes);
    if !recognise(bytes) {
        return Err(file.error("the magic number is missing"));
    }
    let mut headers = file.at(SECTION_HEADERS);
    for _ in 0..file.at(SECTION_COUNT).word()? {
        let [kind, .., low, high, size_low, size_high] = headers.array::<10>()?;
        if kind == AIE_PARTITION {
            let start = join(low, high) as usize;
            let section = file.at(start).take(join(size_low, size_high) as usize)?;
            return partition(Reader::new("xclbin partition", section));
        }
    }
    Err(file.error("no section describes an AI Engine partition, so it is for an FPGA and no NPU"))
}

fn partition(section: Reader<'_>) -> Result<Xclbin<'_>, FormatError> {
    let columns = section.at(PARTITION_COLUMNS).word()? as u16;
    let [count, entry] = section.at(PARTITION_PDIS).array()?;
    if count != 1 {
        return Err(section.error(format!("{count} PDIs, where only one is supported")));
    }
    let [size, offset] = section.at(entry as usize + PDI_IMAGE).array()?;
    Ok(Xclbin { columns, pdi: section.at(offset as usize).take(size as usize)? })
}
