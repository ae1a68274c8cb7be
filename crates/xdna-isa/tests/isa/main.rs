//! Tests of the instruction table and the tools on it.

mod clones;
mod golden;
mod hazards;
mod listing;
mod published;
mod round_trip;
mod text;
mod timing;
mod vendor;

use xdna_isa::{Bundle, Instr};

fn instr(text: &str) -> Instr {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn bytes_of(bundle: &Bundle) -> Vec<u8> {
    let mut bytes = Vec::new();
    bundle.encode(&mut bytes);
    bytes
}
