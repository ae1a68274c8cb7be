//! The files of a design that another toolchain built.

mod programs;

use std::borrow::Cow;

use anyhow::{Result, bail};
pub(crate) use programs::Programs;
use xdna_array::{pdi, xclbin};

/// The largest xclbin, PDI or stream: the size of the driver's heap.
pub(crate) const MAX_DESIGN_BYTES: usize = 64 << 20;

/// What a design for the NPU before this one is called.
pub(crate) const NPU1: &str = "npu1 (XDNA1)";

/// The PDI that a file is, or holds.
pub(crate) fn pdi_in(file: &[u8]) -> Result<&[u8]> {
    if xclbin::recognise(file) {
        Ok(xclbin::parse(file)?.pdi)
    } else if pdi::recognise(file) {
        Ok(file)
    } else {
        bail!("this is neither an xclbin nor a PDI")
    }
}

/// The bytes of a stream. Older releases of mlir-aie write one as text, a hexadecimal word a line.
pub(crate) fn stream_in(file: &[u8]) -> Cow<'_, [u8]> {
    let word = |line: &str| u32::from_str_radix(line, 16).ok().filter(|_| line.len() == 8);
    let words = str::from_utf8(file).ok().and_then(|text| {
        let lines = text.trim_start_matches('\u{FEFF}').split_ascii_whitespace();
        lines.map(|line| word(line).map(u32::to_le_bytes)).collect::<Option<Vec<_>>>()
    });
    words.map_or(file.into(), |words| words.into_flattened().into())
}
