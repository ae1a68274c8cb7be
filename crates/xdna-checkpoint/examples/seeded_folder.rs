//! Writes a tiny Llama with random weights to a folder, for the Python package's tests.

fn main() -> std::io::Result<()> {
    let folder =
        std::env::args_os().nth(1).ok_or_else(|| std::io::Error::other("it takes a folder"))?;
    xdna_checkpoint::seeded::write(folder.as_ref(), xdna_checkpoint::Architecture::Llama, 1)
}
