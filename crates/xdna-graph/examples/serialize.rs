//! Writes each `NAME.mlir` that it is given as `NAME.tosa`. `make examples` runs it.

use std::{env, error::Error, fs, path::Path};

use xdna_graph::Graph;

fn main() -> Result<(), Box<dyn Error>> {
    for path in env::args().skip(1) {
        let graph = Graph::parse(fs::read(&path)?).map_err(|error| format!("{path}: {error}"))?;
        fs::write(Path::new(&path).with_extension("tosa"), graph.to_tosa())?;
    }
    Ok(())
}
