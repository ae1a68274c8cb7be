//! Graph files. Each reader gives a [`Source`], from which one importer makes the graph.

mod constants;
mod export;
mod flatbuffer;
mod import;
mod mlir;
mod operands;
mod recognise;
mod source;

use bytes::Bytes;
pub(crate) use flatbuffer::dtype_code;
use source::Source;

use crate::error::{Result, refusal, require};
use crate::limits::MAX_FILE_BYTES;
use crate::{Graph, Target};

impl Graph {
    /// Reads a TOSA flatbuffer, or TOSA-dialect MLIR as text or bytecode, whichever the bytes are,
    /// and admits it for [`Target::Full`].
    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self> {
        Self::parse_function(bytes, None)
    }

    /// The same, for the function of this name in MLIR. With no name, that is the only one, or
    /// else `main`.
    pub fn parse_function(bytes: impl Into<Bytes>, name: Option<&str>) -> Result<Self> {
        let bytes = bytes.into();
        require!(
            name.is_none() || !flatbuffer::has_identifier(&bytes),
            Invalid,
            "a TOSA flatbuffer has no functions to choose among; leave the name out"
        );
        if bytes.starts_with(mlir::bytecode::MAGIC) {
            check_file_size(bytes.len())?;
            return admitted(&mlir::bytecode::read(&bytes, name)?);
        }
        if flatbuffer::has_identifier(&bytes) || recognise::foreign(&bytes).is_some() {
            return Self::from_tosa(bytes);
        }
        match str::from_utf8(&bytes) {
            Ok(text) if !text.is_empty() && !text.contains('\0') => from_text(text, name),
            _ => Err(refusal!(
                Invalid,
                "these {} bytes are neither a TOSA flatbuffer nor MLIR, as bytecode or as text in UTF-8",
                bytes.len()
            )),
        }
    }

    /// Reads a TOSA flatbuffer, and admits it for [`Target::Full`]. Constants share the bytes.
    pub fn from_tosa(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        check_file_size(bytes.len())?;
        if !flatbuffer::has_identifier(&bytes) {
            let what = recognise::foreign(&bytes)
                .unwrap_or("this is not a TOSA flatbuffer: it lacks the identifier `TOSA`");
            return Err(refusal!(Invalid, "{what}"));
        }
        admitted(&flatbuffer::read(&bytes)?)
    }

    /// Reads one function of the TOSA dialect, in MLIR's generic or custom syntax, and admits it
    /// for [`Target::Full`].
    pub fn from_mlir(text: &str) -> Result<Self> {
        from_text(text, None)
    }

    /// The graph as a TOSA 1.0.0 flatbuffer. Repeated names get a numeric suffix.
    pub fn to_tosa(&self) -> Vec<u8> {
        flatbuffer::write(&export::export(self))
    }
}

fn from_text(text: &str, function: Option<&str>) -> Result<Graph> {
    check_file_size(text.len())?;
    admitted(&mlir::read(text, function)?)
}

fn check_file_size(bytes: usize) -> Result<()> {
    require!(
        bytes <= MAX_FILE_BYTES,
        TooLarge,
        "the graph takes {bytes} bytes, past the limit of {MAX_FILE_BYTES}; split the model"
    );
    Ok(())
}

fn admitted(source: &Source) -> Result<Graph> {
    let graph = import::import(source)?;
    Target::Full.admit(&graph)?;
    Ok(graph.pruned())
}
