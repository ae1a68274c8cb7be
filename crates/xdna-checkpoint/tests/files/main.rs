//! Reads files that the tests write themselves.

mod blocks;
mod folder;
mod folder_writer;
mod gguf;
mod gguf_writer;
mod narrow;
mod sampler;
mod text;

use xdna_checkpoint::{Checkpoint, Decoder, Error, Matrix, Sampler, Tokenizer};

const _: () = {
    const fn shared<T: Send + Sync + 'static>() {}
    shared::<(Checkpoint, Decoder, Error, Matrix, Sampler, Tokenizer)>();
};

#[track_caller]
fn refused<T>(result: Result<T, Error>, cause: &str) {
    let Err(error) = result else { panic!("accepted, in spite of {cause:?}") };
    assert!(error.to_string().contains(cause), "{error}, and not {cause:?}");
}

fn open(file: &gguf_writer::Gguf) -> Result<Checkpoint, Error> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file.bytes()).unwrap();
    Checkpoint::open(path.path())
}
