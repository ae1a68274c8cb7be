//! Writes the tests' small GGUF files into a folder, for the fuzzer to start from.

#[path = "../tests/files/gguf_writer.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod gguf_writer;

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1).ok_or_else(|| io::Error::other("give a folder"))?;
    for (index, file) in gguf_writer::samples().iter().enumerate() {
        fs::write(PathBuf::from(&folder).join(format!("{index}.gguf")), file.bytes())?;
    }
    Ok(())
}
